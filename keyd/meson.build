executable(
  'keyd',
  'access.c',
  'handles.c',
  'listener.c',
  'main.c',
  'server.c',
  'session.c',
  'stats.c',
  dependencies: backends_dep,
  install: true,
  install_dir: keyd_dir,
)
