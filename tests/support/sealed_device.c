#include "tests/support/sealed_device.h"

#include <string.h>
#include <sys/mman.h>

// `handle` is a mapping with no access, and `bytes` the host memory that it stands for.
typedef struct {
    char *handle, *bytes;
    size_t size;
} Allocation;

typedef struct {
    FluidDevice device;
    FluidMemory memory;
    FluidDevice *cpu;
    GMutex lock;
    GArray *allocations;
} Sealed;

typedef struct {
    Sealed *sealed;
    FluidRoutine *inner;
    GPtrArray *handles; // every address in the launches
} SealedRoutine;

static Sealed *owner_of(const FluidMemory *memory) {
    return (void *)((char *)memory - offsetof(Sealed, memory));
}

// The host address of `size` bytes at `handle`.
static void *unseal(Sealed *sealed, const void *handle, size_t size) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&sealed->lock);
    for (guint i = 0; i < sealed->allocations->len; i++) {
        const Allocation *allocation = &g_array_index(sealed->allocations, Allocation, i);
        const size_t offset = (uintptr_t)handle - (uintptr_t)allocation->handle;
        if (offset <= allocation->size && size <= allocation->size - offset)
            return allocation->bytes + offset;
    }
    g_error("sealed device: %zu bytes at %p are not in its memory", size, handle);
}

static void *allocate(const FluidMemory *memory, size_t size, FluidError **error) {
    Sealed *sealed = owner_of(memory);
    Allocation allocation = {.bytes = fluid_host_memory.allocate(&fluid_host_memory, size, error)};
    if (!allocation.bytes)
        return NULL;
    allocation.size = (size + FLUID_ALIGNMENT - 1) / FLUID_ALIGNMENT * FLUID_ALIGNMENT;
    memset(allocation.bytes, 0xff, allocation.size);
    // One more byte, so that the end of this allocation is not the start of another.
    allocation.handle =
        mmap(NULL, allocation.size + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    g_assert_true(allocation.handle != MAP_FAILED);
    g_mutex_lock(&sealed->lock);
    g_array_append_val(sealed->allocations, allocation);
    g_mutex_unlock(&sealed->lock);
    return allocation.handle;
}

static void release(const FluidMemory *memory, void *handle) {
    Sealed *sealed = owner_of(memory);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&sealed->lock);
    for (guint i = 0; i < sealed->allocations->len; i++) {
        const Allocation allocation = g_array_index(sealed->allocations, Allocation, i);
        if (allocation.handle == handle) {
            munmap(handle, allocation.size + 1);
            fluid_host_memory.release(&fluid_host_memory, allocation.bytes);
            g_array_remove_index_fast(sealed->allocations, i);
            return;
        }
    }
    if (handle)
        g_error("sealed device: it did not allocate %p", handle);
}

static void copy(const FluidMemory *memory, void *to, const void *from, size_t size) {
    if (size > 0)
        memcpy(unseal(owner_of(memory), to, size), unseal(owner_of(memory), from, size), size);
}

static void upload(const FluidMemory *memory, void *handle, const void *host, size_t size) {
    if (size > 0)
        memcpy(unseal(owner_of(memory), handle, size), host, size);
}

static void download(const FluidMemory *memory, void *host, const void *handle, size_t size) {
    if (size > 0)
        memcpy(host, unseal(owner_of(memory), handle, size), size);
}

// Where the pointers are in a launch of each primitive. Each list ends with 0.
#define AT(member) offsetof(FluidLaunch, member)
// NOLINTBEGIN(bugprone-macro-parentheses): `of` is a member's name
#define EPILOGUE(of) AT(of.epilogue.addend), AT(of.epilogue.bias), AT(of.epilogue.saved)
#define SPARSE(of) AT(of.offsets), AT(of.indices), AT(of.weights), AT(of.table), AT(of.dense)
#define NORM(of)                                                                                   \
    AT(of.x), AT(of.gradient), AT(of.scale), AT(of.bias), AT(of.out), AT(of.scale_gradient),       \
        AT(of.bias_gradient)
// NOLINTEND(bugprone-macro-parentheses)
static const size_t pointers[FLUID_PRIMITIVE_COUNT][24] = {
    [FLUID_PRIMITIVE_GEMM] = {AT(gemm.a), AT(gemm.b), AT(gemm.c), EPILOGUE(gemm)},
    [FLUID_PRIMITIVE_CONV] = {AT(conv.x), AT(conv.w), AT(conv.y), AT(conv.choices), EPILOGUE(conv)},
    [FLUID_PRIMITIVE_MAP] = {AT(map.out.data), AT(map.x.data), AT(map.y.data),
                             AT(map.gradient.data)},
    [FLUID_PRIMITIVE_REDUCE] = {AT(reduce.x), AT(reduce.out)},
    [FLUID_PRIMITIVE_FOLD] = {AT(fold.x), AT(fold.out)},
    [FLUID_PRIMITIVE_SCAN] = {AT(scan.x), AT(scan.out)},
    [FLUID_PRIMITIVE_SORT] = {AT(sort.x), AT(sort.values), AT(sort.indices)},
    [FLUID_PRIMITIVE_INDEX] = {AT(index.indices), AT(index.table), AT(index.dense)},
    [FLUID_PRIMITIVE_SOFTMAX] = {AT(softmax.x), AT(softmax.gradient), AT(softmax.out)},
    [FLUID_PRIMITIVE_CROSS_ENTROPY] = {AT(cross_entropy.x), AT(cross_entropy.labels),
                                       AT(cross_entropy.soft_labels),
                                       AT(cross_entropy.loss_gradient), AT(cross_entropy.loss),
                                       AT(cross_entropy.out)},
    [FLUID_PRIMITIVE_RANK] = {AT(rank.scores), AT(rank.labels), AT(rank.hits)},
    [FLUID_PRIMITIVE_GATHER] = {SPARSE(gather), EPILOGUE(gather)},
    [FLUID_PRIMITIVE_SCATTER] = {SPARSE(scatter)},
    [FLUID_PRIMITIVE_ATTENTION] = {AT(attention.query_spans.offsets),
                                   AT(attention.key_spans.offsets), AT(attention.queries.data),
                                   AT(attention.keys.data), AT(attention.values.data),
                                   AT(attention.out), AT(attention.log_sums),
                                   AT(attention.out_gradient), AT(attention.query_gradient.data),
                                   AT(attention.key_gradient.data),
                                   AT(attention.value_gradient.data), AT(attention.cache.rows),
                                   AT(attention.cache.lineage), AT(attention.cache.position)},
    [FLUID_PRIMITIVE_SINUSOID] = {AT(sinusoid.spans.offsets), AT(sinusoid.position), AT(sinusoid.x),
                                  AT(sinusoid.out)},
    [FLUID_PRIMITIVE_LAYER_NORM] = {NORM(layer_norm), AT(layer_norm.addend),
                                    AT(layer_norm.moments)},
    [FLUID_PRIMITIVE_CHANNEL_NORM] = {NORM(channel_norm), AT(channel_norm.mean),
                                      AT(channel_norm.variance), AT(channel_norm.sums),
                                      AT(channel_norm.gradient_sums), EPILOGUE(channel_norm)},
    [FLUID_PRIMITIVE_POOL] = {AT(pool.x), AT(pool.y), AT(pool.choices), EPILOGUE(pool)},
    [FLUID_PRIMITIVE_RESAMPLE] = {AT(resample.x), AT(resample.y)},
    [FLUID_PRIMITIVE_DISTINCT] = {AT(distinct.sorted), AT(distinct.order), AT(distinct.distinct),
                                  AT(distinct.slots)},
    [FLUID_PRIMITIVE_PATTERN] = {AT(pattern.sequences.offsets), AT(pattern.indices)},
    [FLUID_PRIMITIVE_SEGMENT] = {AT(segment.sequences.offsets), AT(segment.x), AT(segment.saved),
                                 AT(segment.gradient), AT(segment.out)},
    [FLUID_PRIMITIVE_RECURRENT] = {AT(recurrent.sequences.offsets),
                                   AT(recurrent.x),
                                   AT(recurrent.weight),
                                   AT(recurrent.bias),
                                   AT(recurrent.first_hidden),
                                   AT(recurrent.first_cell),
                                   AT(recurrent.hidden),
                                   AT(recurrent.cells),
                                   AT(recurrent.gates),
                                   AT(recurrent.last_hidden),
                                   AT(recurrent.last_cell),
                                   AT(recurrent.hidden_gradient),
                                   AT(recurrent.cells_gradient),
                                   AT(recurrent.last_hidden_gradient),
                                   AT(recurrent.last_cell_gradient),
                                   AT(recurrent.x_gradient),
                                   AT(recurrent.first_hidden_gradient),
                                   AT(recurrent.first_cell_gradient),
                                   AT(recurrent.bias_terms),
                                   AT(recurrent.previous)},
    [FLUID_PRIMITIVE_CHAIN] = {AT(chain.sequences.offsets), AT(chain.emission),
                               AT(chain.transition), AT(chain.messages), AT(chain.path),
                               AT(chain.labels), AT(chain.loss), AT(chain.loss_gradient),
                               AT(chain.emission_gradient), AT(chain.transition_terms)},
    [FLUID_PRIMITIVE_RANDOM] = {AT(random.clock), AT(random.x), AT(random.out)},
    [FLUID_PRIMITIVE_CHECK] = {AT(check.x)},
    [FLUID_PRIMITIVE_SCHEDULE] = {AT(schedule.steps), AT(schedule.rate)},
    [FLUID_PRIMITIVE_UPDATE] = {AT(update.parameter), AT(update.gradient), AT(update.states[0]),
                                AT(update.states[1]), AT(update.states[2]), AT(update.rate),
                                AT(update.steps), AT(update.squared_norm), AT(update.rows)},
};

static FluidRoutine *create(FluidDevice *device) {
    Sealed *sealed = (Sealed *)device;
    SealedRoutine *routine = g_new(SealedRoutine, 1);
    *routine = (SealedRoutine){sealed, sealed->cpu->create(sealed->cpu), g_ptr_array_new()};
    return (FluidRoutine *)routine;
}

static bool prepare(FluidRoutine *outer, const FluidLaunch *launches, size_t count,
                    FluidError **error) {
    SealedRoutine *routine = (SealedRoutine *)outer;
    g_autofree FluidLaunch *unsealed = g_memdup2(launches, count * sizeof *launches);
    g_ptr_array_set_size(routine->handles, 0);
    for (size_t i = 0; i < count; i++) {
        for (const size_t *offset = pointers[launches[i].primitive]; *offset; offset++) {
            char *member = (char *)&unsealed[i] + *offset;
            void *address = NULL;
            memcpy(&address, member, sizeof address);
            if (!address)
                continue;
            g_ptr_array_add(routine->handles, address);
            address = unseal(routine->sealed, address, 0);
            memcpy(member, &address, sizeof address);
        }
    }
    return routine->sealed->cpu->prepare(routine->inner, unsealed, count, error);
}

static int64_t run(FluidRoutine *outer, double *seconds) {
    SealedRoutine *routine = (SealedRoutine *)outer;
    for (guint i = 0; i < routine->handles->len; i++) // none has been released since
        unseal(routine->sealed, routine->handles->pdata[i], 0);
    return routine->sealed->cpu->run(routine->inner, seconds);
}

static void destroy(FluidRoutine *outer) {
    SealedRoutine *routine = (SealedRoutine *)outer;
    routine->sealed->cpu->destroy(routine->inner);
    g_ptr_array_unref(routine->handles);
    g_free(routine);
}

static void close_device(FluidDevice *device) {
    Sealed *sealed = (Sealed *)device;
    if (sealed->allocations->len > 0)
        g_error("sealed device: %u allocations were not released", sealed->allocations->len);
    fluid_device_close(sealed->cpu);
    g_array_unref(sealed->allocations);
    g_mutex_clear(&sealed->lock);
    g_free(sealed);
}

FluidDevice *sealed_device_open(void) {
    Sealed *sealed = g_new0(Sealed, 1);
    sealed->cpu = fluid_device_open((FluidPlace){FLUID_PLACE_CPU, 0}, 1, NULL);
    g_assert_nonnull(sealed->cpu);
    sealed->memory = (FluidMemory){allocate, release, upload, download, copy};
    sealed->device = (FluidDevice){
        .memory = &sealed->memory,
        .threads = sealed->cpu->threads,
        .instruction_set = sealed->cpu->instruction_set,
        .pooled_channels = sealed->cpu->pooled_channels,
        .create = create,
        .prepare = prepare,
        .run = run,
        .destroy = destroy,
        .close = close_device,
    };
    g_mutex_init(&sealed->lock);
    sealed->allocations = g_array_new(false, false, sizeof(Allocation));
    return &sealed->device;
}
