keyd_parts = files(
  'audit.c',
  'handles.c',
  'listener.c',
  'memory.c',
  'metrics.c',
  'peer.c',
  'private.c',
  'quota.c',
  'requests.c',
  'rules.c',
  'server.c',
  'service.c',
  'session.c',
  'stats.c',
  'systemd.c',
)

executable(
  'keyd',
  'confine.c',
  'main.c',
  keyd_parts,
  dependencies: [keyd_backends_dep, dependency('libseccomp', version: '>=2.5')],
  install: true,
  install_dir: keyd_dir,
)
