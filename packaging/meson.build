# Every folder here is relative, so that nothing lands outside the prefix.

paths = {
  'KEYD': get_option('prefix') / keyd_dir / 'keyd',
  'DATA': get_option('prefix') / get_option('datadir') / 'keyward',
}

install_data(
  'completion.sh',
  rename: 'keyward',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)

unit_dir = 'lib/systemd/system'
install_data(
  'systemd/keyward-keyd.socket',
  'systemd/keyward-keyd-abstract.socket',
  install_dir: unit_dir,
)
configure_file(
  input: 'systemd/keyward-keyd.service.in',
  output: 'keyward-keyd.service',
  configuration: paths,
  install_dir: unit_dir,
)
install_data('systemd/drop-in.conf', install_dir: paths['DATA'])
configure_file(
  input: 'keyward-attach.in',
  output: 'keyward-attach',
  configuration: paths,
  install_dir: get_option('sbindir'),
  install_mode: 'rwxr-xr-x',
)
