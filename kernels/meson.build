sources += files(
  'cpu/conv_plan.c',
  'cpu/cost.c',
  'cpu/gemm_plan.c',
  'cpu/routine.c',
  'cpu/walk.c',
  'device.c',
  'views.c',
)

# The libraries are loaded on first need, so the build takes only their headers.
library_args = []
if compiler.has_header('dnnl.h', required: get_option('onednn'))
  library_args += '-DFLUID_ONEDNN'
endif
openblas = dependency('openblas', include_type: 'system')
dependencies += compiler.find_library('dl', required: false)
has_vectors = get_option('vectors') and host_machine.cpu_family() == 'x86_64'
library_args += has_vectors ? ['-DFLUID_X86_VARIANTS'] : []
objects += static_library('kernels_choices', 'cpu/libraries.c', 'cpu/variants.c',
  include_directories: root,
  c_args: library_args,
  dependencies: [common, openblas.partial_dependency(compile_args: true, includes: true)])

# These are compiled once for each variant: a dtype, a vector width and an instruction set.
variant_sources = files(
  'cpu/attention.c',
  'cpu/chain.c',
  'cpu/channel_norm.c',
  'cpu/conv.c',
  'cpu/conv_direct.c',
  'cpu/conv_tile.c',
  'cpu/conv_winograd.c',
  'cpu/crew.c',
  'cpu/gemm.c',
  'cpu/gemm_fetch.c',
  'cpu/gemm_library.c',
  'cpu/gemm_sparse.c',
  'cpu/layer_norm.c',
  'cpu/map.c',
  'cpu/planners.c',
  'cpu/pool.c',
  'cpu/recurrent.c',
  'cpu/reduce.c',
  'cpu/resample.c',
  'cpu/segment.c',
  'cpu/sinusoid.c',
  'cpu/softmax.c',
  'cpu/sparse.c',
  'cpu/tile.c',
  'cpu/update.c',
  'cpu/winograd_planes.c',
  'cpu/winograd_squares.c',
)

# These are too, and once more for each integer dtype.
element_sources = files(
  'cpu/copy.c',
  'cpu/exact.c',
  'cpu/fold.c',
  'cpu/index.c',
  'cpu/scan.c',
  'cpu/sort.c',
)

# What lets the formulas vectorise and fuse. None of it reorders a sum or assumes finite numbers.
variant_args = ['-ffp-contract=fast', '-fno-math-errno', '-fno-trapping-math']
variant_args += compiler.get_supported_arguments('-Wno-pass-failed', '-Wno-psabi')
# Copies of each tile for a stride of 1 would only take room and time.
variant_args += compiler.get_supported_arguments('-fno-version-loops-for-strides')

# name: [bits of a number, bytes of a vector, compiler options]
variants = {'float64': [64, 16, []], 'baseline': [32, 16, []]}
if has_vectors
  variants += {
    'avx2': [32, 32, ['-mavx2', '-mfma', '-mbmi', '-mprfchw', '-mtune=haswell']],
    'avx512': [32, 64, ['-mavx512f', '-mavx512vl', '-mavx512dq', '-mavx512bw', '-mfma', '-mbmi', '-mprfchw',
                        '-mtune=icelake-server', '-mprefer-vector-width=512']],
  }
endif

# For tests: AVX-512's vectors and tiles, in instructions that any processor has.
wide_kernels = []
if has_vectors and get_option('b_sanitize') == 'none'
  variants += {'wide': [32, 64, ['-O1']]}
endif

foreach name, variant : variants
  kernels = static_library('kernels_' + name, variant_sources, element_sources,
    include_directories: root,
    build_by_default: false,
    c_args: variant_args + variant[2] + [
      '-DFLUID_VARIANT=' + name,
      '-DFLUID_REAL_BITS=@0@'.format(variant[0]),
      '-DFLUID_VECTOR_BYTES=@0@'.format(variant[1]),
    ])
  if name == 'wide'
    wide_kernels += kernels
  else
    objects += kernels
  endif
endforeach

foreach name, bits : {'int32': 32, 'int64': 64, 'uint8': 8}
  objects += static_library('kernels_' + name, 'cpu/integers.c', element_sources,
    include_directories: root,
    c_args: variant_args + [
      '-fwrapv',
      '-DFLUID_VARIANT=' + name,
      '-DFLUID_INTEGER_BITS=@0@'.format(bits),
      '-DFLUID_REAL_BITS=64',
      '-DFLUID_VECTOR_BYTES=16',
    ])
endforeach
