// The CPU device: turns launches into tasks, decides how many threads each gets, and runs them.
#include <time.h>

#include "core/base/parallel.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/subnormals.h"

// Below this, moving data between the threads' caches costs a routine more than they save it.
// Far less moves when there are no gradients to sum over a batch.
#define LEAST_SHARED_TRAINING_CYCLES 200e3
#define LEAST_SHARED_CYCLES 60e3
// What each part adds to a launch: the caller hands them over in turn, and data must follow.
#define PART_CYCLES 1e3
// Unused bytes after each part's scratch. A processor that follows a long stride fetches past the
// end, and would take from the next thread the lines that it is writing.
#define SCRATCH_GAP (128 << 10)

extern const FluidVariant fluid_variant_float64, fluid_variant_int32, fluid_variant_int64,
    fluid_variant_uint8;

typedef struct {
    FluidDevice device;
    FluidCpuOptions options;
} Cpu;

// Memory that only grows.
typedef struct {
    char *data;
    size_t bytes;
} Buffer;

// A constant tensor in the order in which a kernel reads it.
typedef struct {
    FluidPackingKey key;
    Buffer buffer;
    bool filled, used;
} Packing;

struct FluidRoutine {
    Cpu *cpu;
    GArray *tasks;    // of FluidTask, one for each launch
    GArray *packings; // of Packing
    bool packed;
    Buffer workspace; // the shared bytes of whichever task is running, then each part's scratch
    size_t shared_bytes, scratch_bytes;
};

static bool reserve(Buffer *buffer, size_t bytes, FluidError **error) {
    if (bytes <= buffer->bytes)
        return true;
    fluid_host_memory.release(&fluid_host_memory, buffer->data);
    buffer->data = fluid_host_memory.allocate(&fluid_host_memory, bytes, error);
    buffer->bytes = buffer->data ? bytes : 0;
    return buffer->data != NULL;
}

static void clear_packing(void *item) {
    fluid_host_memory.release(&fluid_host_memory, ((Packing *)item)->buffer.data);
}

static FluidRoutine *create(FluidDevice *device) {
    FluidRoutine *routine = g_new0(FluidRoutine, 1);
    routine->cpu = (Cpu *)device;
    routine->tasks = g_array_new(false, false, sizeof(FluidTask));
    routine->packings = g_array_new(false, true, sizeof(Packing));
    g_array_set_clear_func(routine->packings, clear_packing);
    return routine;
}

static void destroy(FluidRoutine *routine) {
    g_array_unref(routine->tasks);
    g_array_unref(routine->packings);
    fluid_host_memory.release(&fluid_host_memory, routine->workspace.data);
    g_free(routine);
}

static FluidDtype dtype_of(const FluidLaunch *launch) {
    switch (launch->primitive) {
    case FLUID_PRIMITIVE_GEMM:
        return launch->gemm.dtype;
    case FLUID_PRIMITIVE_CONV:
        return launch->conv.dtype;
    case FLUID_PRIMITIVE_MAP:
        return launch->map.x.data ? launch->map.x.dtype : launch->map.out.dtype;
    case FLUID_PRIMITIVE_REDUCE:
        return launch->reduce.dtype;
    case FLUID_PRIMITIVE_FOLD:
        return launch->fold.dtype;
    case FLUID_PRIMITIVE_SCAN:
        return launch->scan.dtype;
    case FLUID_PRIMITIVE_SORT:
        return launch->sort.dtype;
    case FLUID_PRIMITIVE_INDEX:
        return launch->index.dtype;
    case FLUID_PRIMITIVE_SOFTMAX:
        return launch->softmax.dtype;
    case FLUID_PRIMITIVE_CROSS_ENTROPY:
        return launch->cross_entropy.dtype;
    case FLUID_PRIMITIVE_RANK:
        return launch->rank.dtype;
    case FLUID_PRIMITIVE_GATHER:
        return launch->gather.dtype;
    case FLUID_PRIMITIVE_SCATTER:
        return launch->scatter.dtype;
    case FLUID_PRIMITIVE_ATTENTION:
        return launch->attention.dtype;
    case FLUID_PRIMITIVE_SINUSOID:
        return launch->sinusoid.dtype;
    case FLUID_PRIMITIVE_LAYER_NORM:
        return launch->layer_norm.dtype;
    case FLUID_PRIMITIVE_CHANNEL_NORM:
        return launch->channel_norm.dtype;
    case FLUID_PRIMITIVE_POOL:
        return launch->pool.dtype;
    case FLUID_PRIMITIVE_RESAMPLE:
        return launch->resample.dtype;
    case FLUID_PRIMITIVE_SEGMENT:
        return launch->segment.dtype;
    case FLUID_PRIMITIVE_RECURRENT:
        return launch->recurrent.dtype;
    case FLUID_PRIMITIVE_CHAIN:
        return launch->chain.dtype;
    case FLUID_PRIMITIVE_RANDOM:
        return launch->random.dtype;
    case FLUID_PRIMITIVE_CHECK:
        return launch->check.dtype;
    case FLUID_PRIMITIVE_UPDATE:
        return launch->update.dtype;
    default:
        return FLUID_FLOAT64;
    }
}

static const FluidVariant *variant_for(const Cpu *cpu, const FluidLaunch *launch) {
    const FluidVariant *const variants[] = {
        [FLUID_FLOAT32] = cpu->options.variant, [FLUID_FLOAT64] = &fluid_variant_float64,
        [FLUID_INT32] = &fluid_variant_int32,   [FLUID_INT64] = &fluid_variant_int64,
        [FLUID_UINT8] = &fluid_variant_uint8,   [FLUID_BOOL] = &fluid_variant_uint8,
    };
    return variants[dtype_of(launch)];
}

static double cycles_of(const Cpu *cpu, const FluidLaunch *launch) {
    return fluid_launch_cycles(launch, variant_for(cpu, launch)->lanes);
}

// n parts take about cycles / n + n * PART_CYCLES. Short of all the threads, n is a power of two,
// which cuts well along several axes.
static int parts_worth(double cycles, int threads) {
    if ((double)threads * threads * PART_CYCLES <= cycles)
        return threads;
    int parts = 1;
    while (4.0 * parts * parts * PART_CYCLES <= cycles)
        parts *= 2;
    return parts;
}

static void plan(const Cpu *cpu, const FluidLaunch *launch, int threads, bool training,
                 FluidTask *task) {
    *task = (FluidTask){.launch = *launch, .parts = threads, .phases = 1, .training = training};
    if (threads > 1 && !cpu->options.always_split)
        task->parts = parts_worth(cycles_of(cpu, launch), threads);
    task->gemm.provider = cpu->options.provider;
    variant_for(cpu, launch)->planners[launch->primitive](task);
}

// Leaves a check of a product to the product, which makes it while each tile is in the cache.
static void fold_check(FluidTask *product, FluidTask *check) {
    if (product->launch.primitive != FLUID_PRIMITIVE_GEMM ||
        check->launch.primitive != FLUID_PRIMITIVE_CHECK)
        return;
    const FluidGemm *gemm = &product->launch.gemm;
    if (product->gemm.provider == FLUID_GEMM_BUILT_IN && check->launch.check.x == gemm->c &&
        check->launch.check.dtype == gemm->dtype &&
        check->launch.check.count == gemm->batches * gemm->rows * gemm->columns) {
        product->checks = true;
        check->phases = 0;
    }
}

// Finds or adds the task's packing.
static Packing *packing_of(FluidRoutine *routine, const FluidTask *task) {
    GArray *packings = routine->packings;
    for (guint i = 0; i < packings->len; i++) {
        Packing *packing = &g_array_index(packings, Packing, i);
        if (memcmp(&packing->key, &task->packing, sizeof packing->key) == 0)
            return packing;
    }
    g_array_append_val(packings, (Packing){.key = task->packing});
    return &g_array_index(packings, Packing, packings->len - 1);
}

// Gives each task its packing, and drops those that no task uses any more.
static bool assign_packings(FluidRoutine *routine, FluidError **error) {
    for (guint i = 0; i < routine->tasks->len; i++) {
        FluidTask *task = &g_array_index(routine->tasks, FluidTask, i);
        if (task->packed_bytes == 0)
            continue;
        Packing *packing = packing_of(routine, task);
        if (!reserve(&packing->buffer, task->packed_bytes, error))
            return false;
        packing->used = true;
        task->packed = packing->buffer.data;
    }
    for (guint i = routine->packings->len; i-- > 0;) {
        Packing *packing = &g_array_index(routine->packings, Packing, i);
        if (packing->used)
            packing->used = false;
        else
            g_array_remove_index_fast(routine->packings, i);
    }
    routine->packed = routine->packings->len == 0;
    return true;
}

static bool prepare(FluidRoutine *routine, const FluidLaunch *launches, size_t count,
                    FluidError **error) {
    const Cpu *cpu = routine->cpu;
    double cycles = 0;
    bool training = false;
    for (size_t i = 0; i < count; i++) {
        cycles += cycles_of(cpu, &launches[i]);
        training |= launches[i].primitive == FLUID_PRIMITIVE_UPDATE;
    }
    const double least = training ? LEAST_SHARED_TRAINING_CYCLES : LEAST_SHARED_CYCLES;
    const int threads = cycles >= least || cpu->options.always_split ? cpu->device.threads : 1;

    g_array_set_size(routine->tasks, (guint)count);
    size_t shared = 0, scratch = 0;
    int parts = 1;
    for (size_t i = 0; i < count; i++) {
        FluidTask *task = &g_array_index(routine->tasks, FluidTask, i);
        plan(cpu, &launches[i], threads, training, task);
        if (i > 0)
            fold_check(task - 1, task);
        shared = MAX(shared, task->shared_bytes);
        scratch = MAX(scratch, task->scratch_bytes);
        parts = MAX(parts, task->parts);
    }
    routine->shared_bytes = (size_t)fluid_round_up((int64_t)shared, FLUID_ALIGNMENT);
    scratch += parts > 1 && scratch > 0 ? SCRATCH_GAP : 0;
    routine->scratch_bytes = (size_t)fluid_round_up((int64_t)scratch, FLUID_ALIGNMENT);
    const size_t bytes = routine->shared_bytes + (size_t)parts * routine->scratch_bytes;
    if (reserve(&routine->workspace, MAX(bytes, 1), error) && assign_packings(routine, error))
        return true;
    g_array_set_size(routine->tasks, 0);
    return false;
}

typedef struct {
    const FluidRoutine *routine;
    const FluidTask *task;
    FluidKernel *kernel;
    int phase;
} Job;

static bool run_part(const Job *job, int index) {
    const FluidRoutine *routine = job->routine;
    const FluidPart part = {
        .index = index,
        .count = job->task->parts,
        .phase = job->phase,
        .shared = routine->workspace.data,
        .scratch = routine->workspace.data + routine->shared_bytes +
                   (size_t)index * routine->scratch_bytes,
    };
    return job->kernel(job->task, &part);
}

static bool run_shared_part(const void *job, int index) {
    const uint64_t mode = fluid_flush_subnormals();
    const bool succeeded = run_part(job, index);
    fluid_set_float_mode(mode);
    return succeeded;
}

static bool run_job(const Job *job) {
    const int parts = job->task->parts;
    return parts == 1 ? run_part(job, 0) : fluid_parallel(parts, run_shared_part, job);
}

static bool run_task(FluidRoutine *routine, const FluidTask *task) {
    if (!routine->packed && task->packed_bytes > 0) {
        Packing *packing = packing_of(routine, task);
        if (!packing->filled)
            packing->filled = run_job(&(Job){routine, task, task->pack, 0});
    }
    for (int phase = 0; phase < task->phases; phase++)
        if (!run_job(&(Job){routine, task, task->kernel, phase}))
            return false;
    return true;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int64_t run(FluidRoutine *routine, double *seconds) {
    const uint64_t mode = fluid_flush_subnormals();
    int64_t fault = FLUID_NO_FAULT;
    for (guint i = 0; i < routine->tasks->len && fault == FLUID_NO_FAULT; i++) {
        const FluidTask *task = &g_array_index(routine->tasks, FluidTask, i);
        const double start = seconds ? now() : 0;
        if (!run_task(routine, task))
            fault = task->checks ? i + 1 : i;
        if (seconds)
            seconds[i] += now() - start;
    }
    routine->packed |= fault == FLUID_NO_FAULT;
    fluid_set_float_mode(mode);
    return fault;
}

static void close_device(FluidDevice *device) {
    g_free(device);
}

// With more, Winograd's method is quicker; or with narrow vectors, a library.
static int pooled_channels(const FluidVariant *variant) {
    return variant->lanes >= 16 ? 5 : variant->lanes >= 8 ? 2 : 0;
}

FluidDevice *fluid_cpu_open(const FluidCpuOptions *options) {
    Cpu *cpu = g_new(Cpu, 1);
    cpu->options = *options;
    cpu->device = (FluidDevice){
        .memory = &fluid_host_memory,
        .threads = fluid_thread_count(options->threads),
        .instruction_set = options->variant->name,
        .make = fluid_cpu_make(options->variant),
        .pooled_channels = pooled_channels(options->variant),
        .create = create,
        .prepare = prepare,
        .run = run,
        .destroy = destroy,
        .close = close_device,
    };
    return &cpu->device;
}

const char *fluid_cpu_gemm_name(const FluidDevice *device, FluidDtype dtype) {
    static const char *const names[] = {[FLUID_GEMM_BUILT_IN] = "built-in",
                                        [FLUID_GEMM_ONEDNN] = "onednn",
                                        [FLUID_GEMM_OPENBLAS] = "openblas"};
    const FluidLaunch large = {FLUID_PRIMITIVE_GEMM, .gemm = {dtype, 1, 1024, 1024, 1024}};
    FluidTask task;
    plan((const Cpu *)device, &large, 1, false, &task);
    return names[task.gemm.provider];
}
