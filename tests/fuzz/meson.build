# With -Dfuzzers=true these are libFuzzer programs. Otherwise they are only compiled.
fuzz_targets = {}
if with_smm
  fuzz_targets += {'mailslot': [files('mailslot.c') + smm_handler_sources, smm_libraries]}
endif

foreach name, parts : fuzz_targets
  build_target(
    'fuzz_' + name,
    parts[0],
    target_type: get_option('fuzzers') ? 'executable' : 'static_library',
    include_directories: source_root,
    dependencies: parts[1],
    link_args: get_option('fuzzers') ? ['-fsanitize=fuzzer'] : [],
  )
endforeach
