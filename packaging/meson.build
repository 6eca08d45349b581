# Every folder here is relative, so that nothing lands outside the prefix.

paths = {
  'VERSION': meson.project_version(),
  'KEYD': get_option('prefix') / keyd_dir / 'keyd',
  'MODULE': get_option('prefix') / module_dir / 'keyward.so',
  'DATA': get_option('prefix') / get_option('datadir') / 'keyward',
}

pages = ['keyward.1', 'keyward-image.1', 'keyward-attach.8', 'keyd.8', 'provider-keyward.7']
foreach page : pages
  install_man(configure_file(input: 'man' / page + '.in', output: page, configuration: paths))
endforeach

install_data(
  'completion.sh',
  rename: 'keyward',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)

unit_dir = 'lib/systemd/system'
install_data('systemd/keyward-keyd.socket', install_dir: unit_dir)
configure_file(
  input: 'systemd/keyward-keyd.service.in',
  output: 'keyward-keyd.service',
  configuration: paths,
  install_dir: unit_dir,
)
install_data('systemd/drop-in.conf', install_dir: paths['DATA'])
configure_file(
  input: 'keyward-attach.in',
  output: 'keyward-attach',
  configuration: paths,
  install_dir: get_option('sbindir'),
  install_mode: 'rwxr-xr-x',
)
