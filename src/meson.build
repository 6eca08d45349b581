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
  'core/software.c',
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
  'backends/ipc/connection.c',
  'backends/ipc/endpoint.c',
  'backends/ipc/ipc.c',
  'backends/ipc/pool.c',
  'backends/ipc/turn.c',
  dependencies: [libcrypto, threads],
)

backends_dep = declare_dependency(
  include_directories: source_root,
  link_with: [backends, protocol, core],
  dependencies: [libcrypto, libcbor, threads],
)

# nodelete: the library context and the fork handlers last as long as the process.
shared_module(
  'keyward',
  'provider/algorithm.c',
  'provider/cipher.c',
  'provider/context.c',
  'provider/decoder.c',
  'provider/encoder.c',
  'provider/exchange.c',
  'provider/generation.c',
  'provider/init.c',
  'provider/key.c',
  'provider/keymgmt.c',
  'provider/provider.c',
  'provider/secret.c',
  'provider/signature.c',
  name_prefix: '',
  dependencies: backends_dep,
  link_args: '-Wl,-z,nodelete',
  install: true,
  install_dir: module_dir,
)
