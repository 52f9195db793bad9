project(
  'kpca',
  'c', 'cython',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.13.0',
  default_options: {
    'buildtype': 'release',
    'c_std': 'gnu11,c11',
    # Free-threaded Python has no abi3. meson-python defines the program 'python'.
    'python.allow_limited_api': run_command(
      find_program('python', 'python3', native: true), '-c',
      'import sysconfig; print(sysconfig.get_config_var("Py_GIL_DISABLED"))',
      check: true,
    ).stdout().strip() != '1',
  },
)

py = import('python').find_installation(pure: false)

# Running the source in place leaves bytecode, which must stay out of a wheel.
caches = run_command(
  py, '-c',
  'import glob; print(*glob.glob("**/__pycache__", root_dir="src/kpca", recursive=True))',
  check: true,
).stdout().split()
install_subdir(
  'src/kpca',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: ['_native'] + caches,
)
subdir('src/kpca/_native')
