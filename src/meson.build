source_root = include_directories('.')

core = static_library(
  'core',
  'core/bytes.c',
  'core/config.c',
  'core/crypto.c',
  'core/der.c',
  'core/file.c',
  'core/holder.c',
  'core/key_type.c',
  'core/keyfile.c',
  'core/log.c',
  'core/pem.c',
  'core/request.c',
  'core/root.c',
  'core/settings.c',
  'core/status.c',
  'core/user.c',
  dependencies: [libcrypto, threads],
)

protocol = static_library(
  'protocol',
  'protocol/channel.c',
  'protocol/counters.c',
  'protocol/map.c',
  'protocol/message.c',
  dependencies: [libcrypto, libcbor],
)

backends = static_library(
  'backends',
  'backends/backend.c',
  'backends/inproc/inproc.c',
  'backends/inproc/operation.c',
  'backends/ipc/connection.c',
  'backends/ipc/ipc.c',
  'backends/ipc/pool.c',
  dependencies: [libcrypto, threads],
)

backends_dep = declare_dependency(
  include_directories: source_root,
  link_with: [backends, protocol, core],
  dependencies: [libcrypto, libcbor, threads],
)
