check = dependency('check', required: get_option('tests'))
if check.found()
  subdir('fuzz')
  subdir('unit')
  subdir('programs')
  subdir('life_cycle')
endif
