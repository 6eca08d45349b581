check = dependency('check', required: get_option('tests'))
if check.found()
  subdir('fuzz')
  subdir('unit')
  subdir('programs')
endif
