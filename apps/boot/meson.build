boot_headers = declare_dependency(include_directories: '..')
boot_layout = files('layout.c')

# scripts/riscv-boot builds the stages. This target only gives clang-tidy their flags.
static_library(
  'boot_for_lint',
  boot_layout,
  'console.c',
  'ed25519.c',
  'first.c',
  'handover.c',
  'hash.c',
  'libc.c',
  'load.c',
  'machine.c',
  'one_pass.c',
  'p256.c',
  'sbi.c',
  'stage.c',
  dependencies: boot_headers,
  c_args: '-ffreestanding',
  build_by_default: false,
)
