executable('soak', 'soak.c', dependencies: [libcrypto, threads])

# The programs that scripts/bench times.
measure = static_library('measure', 'measure.c')
timed = [
  executable('cross', 'cross.c', link_with: measure),
  executable('fetch', 'fetch.c', link_with: measure, dependencies: [libssl, libcrypto]),
  executable('sign', 'sign.c', link_with: measure, dependencies: libcrypto),
]
if with_tpm
  timed += executable('bare_tpm', 'bare_tpm.c', link_with: measure, dependencies: tss)
endif
if with_smm
  timed += executable('bare_smm', 'bare_smm.c', link_with: measure, dependencies: backends_dep)
endif
alias_target('bench-programs', timed)
