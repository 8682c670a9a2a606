project('fluidctl', 'c',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=release'])

compiler = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DFLUID_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden', # the shared library exports only what core/fluid.h declares
  '-fopenmp-simd', # only its marks on loops, with no threads or runtime
  # Tables give their leading members by position and leave the rest zero.
  '-Wno-missing-field-initializers',
  language: 'c')

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link,address,undefined', '-fno-sanitize-recover=all',
    language: 'c')
  add_project_link_arguments('-fsanitize=fuzzer-no-link,address,undefined', language: 'c')
endif

root = include_directories('.')
common = [
  dependency('glib-2.0', version: '>=2.68', include_type: 'system'),
  dependency('jansson', version: '>=2.14'),
  dependency('threads'),
  compiler.find_library('m'),
]

# Each folder adds its part of libfluid to these.
sources = []
dependencies = common
objects = [] # static libraries that need compiler options of their own

subdir('core/base')
subdir('kernels')
subdir('core/collective')
subdir('core/program')
subdir('core/host')
subdir('core/ops')
subdir('core/passes')
subdir('core/exec')
subdir('core/formats')
subdir('core/data')
subdir('core/spec')
subdir('core/model')
subdir('core/infer')
subdir('core/train')
subdir('core/api')

# fluidctl and the tests link this archive. The shared library is made of the same objects.
archive = static_library('fluid', sources,
  include_directories: root, dependencies: dependencies, link_whole: objects)
libfluid = declare_dependency(
  link_with: archive, include_directories: root, dependencies: dependencies)

shared = shared_library('fluid',
  link_whole: archive,
  dependencies: dependencies,
  link_args: '-Wl,-z,nodelete', # its pool of threads outlives a dlclose
  version: meson.project_version(),
  install: true)
install_headers('core/fluid.h')
import('pkgconfig').generate(name: 'fluid', libraries: ['-L${libdir}', '-lfluid'],
  description: 'Builds, trains and runs Fluid Programs')

subdir('kernels/cuda')
if has_cuda
  cuda_module = shared_module('fluid-cuda', cuda_sources, cuda_images,
    include_directories: root,
    link_with: archive, # for the few functions of core/base that it calls
    link_args: ['-Wl,--exclude-libs,ALL', '-Wl,--no-undefined'],
    dependencies: [common, cuda_headers, cuda_driver, nvidia_libraries],
    install: true, install_dir: module_folder, install_rpath: cuda_libraries)
endif

if has_cuda
  nccl = compiler.find_library('nccl', dirs: cuda_libraries,
    has_headers: 'nccl.h', header_dependencies: cuda_headers, required: false)
  if nccl.found()
    shared_module('fluid-nccl', nccl_sources,
      include_directories: root,
      link_args: '-Wl,--no-undefined',
      dependencies: [common, cuda_headers, nccl,
                     compiler.find_library('cudart', dirs: cuda_libraries)],
      install: true, install_dir: module_folder, install_rpath: cuda_libraries)
  endif
endif

if mpi.found()
  shared_module('fluid-mpi', mpi_sources,
    include_directories: root, dependencies: [common, mpi], link_args: '-Wl,--no-undefined',
    install: true, install_dir: module_folder)
endif

subdir('cmd')
fluidctl = executable('fluidctl', command_sources, dependencies: libfluid, install: true)

subdir('examples')
subdir('man')
subdir('packaging')
subdir('tests')
if has_cuda
  subdir('tests/cuda')
endif
if get_option('fuzz')
  subdir('tests/fuzz')
endif
