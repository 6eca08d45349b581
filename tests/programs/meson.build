# Applications for the tests to drive. They know libcrypto's public API and nothing of Keyward.
script = static_library(
  'script',
  'script.c',
  'steps_export.c',
  'steps_key.c',
  'steps_operation.c',
  'steps_parameter.c',
  'steps_process.c',
  dependencies: libcrypto,
)

foreach name : ['operate', 'share']
  executable(name, name + '.c', link_with: script, dependencies: [libcrypto, threads])
endforeach
