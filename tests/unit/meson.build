unit = executable(
  'unit',
  'main.c',
  'test_bytes.c',
  'test_channel.c',
  'test_keyfile.c',
  'test_log.c',
  'test_message.c',
  dependencies: [backends_dep, check],
)
test('unit', unit, timeout: 600)
