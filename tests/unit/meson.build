unit_sources = files(
  'main.c',
  'test_bytes.c',
  'test_channel.c',
  'test_inproc.c',
  'test_keyfile.c',
  'test_log.c',
  'test_message.c',
  'test_round_trips.c',
  'test_spin.c',
)
unit_dependencies = [backends_dep, check]
if with_smm
  unit_sources += files('test_smm_handler.c') + smm_handler_sources
  unit_dependencies += smm_libraries
endif

test('unit', executable('unit', unit_sources, dependencies: unit_dependencies), timeout: 600)
