cc = meson.get_compiler('c')
openmp = dependency(
  'openmp',
  language: 'c',
  required: get_option('openmp'),
  not_found_message: 'kpca needs OpenMP. With clang, install libomp. For a ' +
    'single-threaded build, pass -Csetup-args=-Dopenmp=disabled to pip.',
)

tuning = ['-O3', '-ffp-contract=fast', '-fno-trapping-math', '-fno-math-errno']
if cc.get_id() == 'gcc'
  # GCC unrolls the micro-kernel fully only with these two limits raised.
  tuning += [
    '--param=max-completely-peeled-insns=2000',
    '--param=max-completely-peel-times=32',
    '-Wno-psabi',
  ]
else
  if cc.get_id() == 'clang-cl'
    tuning = ('/clang:' + ' /clang:'.join(tuning)).split()
  endif
  # LLVM's instruction scheduler hoists the micro-kernel's loads, and so spills its
  # accumulators. That halves the speed with AVX2.
  tuning += ['-mllvm', '-enable-misched=false', '-Wno-psabi', '-Wno-unused-function']
endif
directives = [
  '-Xboundscheck=False',
  '-Xwraparound=False',
  '-Xcdivision=True',
  '-Xinitializedcheck=False',
  '-Xauto_pickle=False',
  '-Xfreethreading_compatible=True',
]

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': [
      '-mavx512f', '-mavx512dq', '-mavx512bw', '-mfma', '-mprefer-vector-width=512',
    ],
  }
endif

modules = {'system': ['system.pyx', []]}
foreach name, flags : instruction_sets
  foreach bits : ['32', '64']
    modules += {f'@name@_float@bits@': ['products.pyx', flags + f'-DKPCA_BITS=@bits@']}
  endforeach
endforeach

foreach name, recipe : modules
  py.extension_module(
    name,
    recipe[0],
    c_args: tuning + recipe[1],
    cython_args: directives + ['--module-name', f'kpca._native.@name@'],
    dependencies: [openmp, cc.find_library('m', required: false)],
    limited_api: '3.14',
    subdir: 'kpca/_native',
    install: true,
  )
endforeach

py.install_sources(
  '__init__.py', 'affinity.py', 'products.pyi', 'system.pyi',
  subdir: 'kpca/_native',
)
