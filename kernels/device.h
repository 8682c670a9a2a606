// The seam between the core and a processor: memory, and batches of primitive launches.
#pragma once

#include "core/base/place.h"
#include "kernels/primitives.h"

// A list of launches that a device has prepared to replay. It sees the whole list at once, so it
// can pick kernels and threads for it, and merge or overlap launches that do not depend on
// each other. The result is that of running them in order.
typedef struct FluidRoutine FluidRoutine;

#define FLUID_NO_FAULT (-1)
#define FLUID_DEVICE_FAILED (-2) // the `check` of its memory tells how

typedef struct FluidDevice FluidDevice;
struct FluidDevice {
    const FluidMemory *memory;
    int threads;                 // the most that a routine uses
    const char *instruction_set; // with `threads`, what the bits of a result depend on
    const char *make;            // of the processor, if they depend on that too; or NULL
    int pooled_channels; // the most for which a `pooled` FluidConv of float32 pays; may be 0

    FluidRoutine *(*create)(FluidDevice *device);

    // Replaces the routine's launches with a copy of these. It reads no tensor, and reuses the
    // routine's storage, because a plan over sequences prepares anew for each batch.
    bool (*prepare)(FluidRoutine *routine, const FluidLaunch *launches, size_t count,
                    FluidError **error);

    // Returns the index of the first launch that faulted, or FLUID_NO_FAULT. After a fault, no
    // later schedule, update, accumulating reduce or FLUID_NORM_TRACK takes effect, and other
    // results are undefined. Allocates nothing. If `seconds` is not NULL, each launch's time is
    // added to its item there.
    int64_t (*run)(FluidRoutine *routine, double *seconds);

    void (*destroy)(FluidRoutine *routine);
    void (*close)(FluidDevice *device);

    // The rest is set only by a device that works while the host does, and is zero for the CPU.
    FluidPlace place;
    void *stream;             // CUDA's, in the primary context; routines and copies queue on it
    const char *const *facts; // for people: a title and its text in turn, ended by NULL

    // As `run`, without waiting for the end, for launches that cannot fault.
    void (*start)(FluidRoutine *routine);

    // The next `run` calls `work` once, after starting its routine and before waiting for it. What
    // `work` uploads crosses meanwhile, so the routine must not touch it. NULL withdraws it.
    void (*overlap)(FluidDevice *device, void (*work)(void *context), void *context);
};

#define FLUID_MOST_THREADS 4096

// `threads` of 0 takes as many as the process may use. Routines of one device may run on several
// threads at once.
FluidDevice *fluid_device_open(FluidPlace place, int threads, FluidError **error);

static inline void fluid_device_close(FluidDevice *device) {
    device->close(device);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FluidDevice, fluid_device_close)
