# Applications that start, stop and run out of memory. They know libcrypto's public API alone.
application = static_library('application', 'application.c', dependencies: libcrypto)

# The sanitizers call malloc while they start, before instrumented code can run.
heap = static_library(
  'heap',
  'heap.c',
  c_args: ['-fno-sanitize=all', '-fno-builtin', '-O2'],
  dependencies: libcrypto,
)

foreach name : ['ending', 'repeat', 'starve']
  executable(
    name,
    name + '.c',
    link_with: application,
    link_whole: name == 'ending' ? [] : heap,
    dependencies: [libcrypto, threads],
  )
endforeach
