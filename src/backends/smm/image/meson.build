# The driver as a file for a firmware build, and inside a copy of OVMF for QEMU.

smm_insert = [find_program('python3'), files('insert.py'), '@INPUT0@', '@OUTPUT@']
smm_image_dir = get_option('datadir') / 'keyward'

custom_target(
  input: smm_driver,
  output: 'keyward-smm.ffs',
  command: smm_insert,
  install: true,
  install_dir: smm_image_dir,
)

if import('fs').is_file(get_option('ovmf'))
  custom_target(
    input: [smm_driver, get_option('ovmf')],
    output: 'OVMF_CODE.fd',
    command: [smm_insert, '--into', '@INPUT1@'],
    install: true,
    install_dir: smm_image_dir,
  )
else
  message('No firmware for QEMU is built, because there is no', get_option('ovmf'))
endif
