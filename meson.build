project(
  'pyspde-inference', 'c', 'fortran',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['buildtype=release'],
)

py = import('python').find_installation(pure: false)
includes = run_command(
  py, '-c', 'import numpy, numpy.f2py; print(numpy.get_include()); print(numpy.f2py.get_include())',
  check: true,
).stdout().splitlines()

fortran = meson.get_compiler('fortran')
# -fwrapv: the generator's sums wrap. -frecursive: no static locals, as threads share the kernels.
flags = fortran.get_supported_arguments('-fwrapv', '-frecursive', '-fopenmp-simd')
# The hot loop needs the generator inlined from another file.
inlining = fortran.get_supported_arguments(
  '-flto', '-fno-semantic-interposition', '--param=ipa-cp-eval-threshold=10',
)

# Without OpenMP, one large path uses one core.
openmp = dependency('openmp', language: 'fortran', required: false)

# One source, several instruction sets; pyspde/_kernels.py chooses at import.
levels = {'baseline': []}
if host_machine.cpu_family() == 'x86_64' and fortran.has_argument('-march=x86-64-v4')
  levels += {
    'avx2': ['-march=x86-64-v3'],
    'avx512': ['-march=x86-64-v4', '-mprefer-vector-width=512'],
  }
endif

widths = {'baseline': 2, 'avx2': 4, 'avx512': 8}

interface = files('fortran/kernels.f90')
sources = interface + files(
  'fortran/adaptive.f90',
  'fortran/advection.f90',
  'fortran/by_terms.f90',
  'fortran/diagonal.f90',
  'fortran/drift.f90',
  'fortran/exponentials.f90',
  'fortran/field_step.f90',
  'fortran/fourier.f90',
  'fortran/functionals.f90',
  'fortran/fused.f90',
  'fortran/interleaved.f90',
  'fortran/likelihood.f90',
  'fortran/points.f90',
  'fortran/random.f90',
  'fortran/rows.f90',
  'fortran/stencil.f90',
  'fortran/step.f90',
  'fortran/strips.f90',
  'fortran/sums.f90',
  'fortran/tape.f90',
  'fortran/transform.f90',
  'fortran/transition.f90',
  'fortran/variations.f90',
)

foreach level, level_flags : levels
  name = '_fortran_' + level
  wrappers = custom_target(
    input: interface,
    output: [name + 'module.c', name + '-f2pywrappers2.f90'],
    command: [
      py, '-m', 'numpy.f2py', '@INPUT@', '-m', name, '--lower', '--quiet',
      '--f2cmap', files('fortran/f2cmap'), '--build-dir', '@OUTDIR@',
    ],
  )
  vector = configure_file(
    input: 'fortran/vector.f90.in',
    output: 'vector_' + level + '.f90',
    configuration: {'WIDTH': widths[level]},
  )
  py.extension_module(
    name, sources, vector, wrappers, includes[1] / 'fortranobject.c',
    c_args: ['-I' + includes[0], '-I' + includes[1]],
    fortran_args: flags + inlining + level_flags,
    link_args: inlining,
    dependencies: openmp,
    install: true,
    subdir: 'pyspde',
  )
endforeach

caches = run_command(
  py, '-c',
  'import pathlib; [print(f.parent.relative_to("pyspde") / "__pycache__") for f in pathlib.Path("pyspde").rglob("__init__.py")]',
  check: true,
).stdout().splitlines()
install_subdir('pyspde', install_dir: py.get_install_dir(), exclude_directories: caches)
