image_parts = static_library(
  'image',
  'complain.c',
  'digest.c',
  'key.c',
  'portable/format.c',
  'portable/tree.c',
  'portable/verifier.c',
  'signature.c',
  'sniff.c',
  dependencies: libcrypto,
)

executable(
  'keyward-image',
  'input.c',
  'inspect.c',
  'main.c',
  'options.c',
  'output.c',
  'pass.c',
  'progress.c',
  'sign.c',
  'verify.c',
  link_with: image_parts,
  dependencies: [libcrypto, threads],
  install: true,
)
