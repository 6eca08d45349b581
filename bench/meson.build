executable('soak', 'soak.c', dependencies: [libcrypto, threads])
