// A launch as the CPU runs it: planned once, then run in parts that threads share.
//
// No result depends on the thread that runs a part. Only the matrix products of a training step,
// those of a library, and filter gradients depend on the number of parts.
#pragma once

#include "core/base/arithmetic.h"
#include "kernels/cpu/conv_plan.h"
#include "kernels/cpu/libraries.h"
#include "kernels/primitives.h"

typedef struct FluidTask FluidTask;
typedef struct FluidVariant FluidVariant;

typedef struct {
    int index, count;
    int phase;
    void *scratch; // the part's own, of the task's `scratch_bytes`
    void *shared;  // the task's, of its `shared_bytes`
} FluidPart;

// Runs one part of one phase. False is a fault.
typedef bool FluidKernel(const FluidTask *task, const FluidPart *part);

// Fills `count` adjacent elements of a map's output from adjacent elements of its inputs.
typedef void FluidSpanKernel(const FluidMap *map, int64_t count, void *out, const void *x,
                             const void *y, const void *gradient);

// How a matrix product is cut up.
typedef struct {
    FluidGemmProvider provider;
    int batch_parts, row_parts, column_parts; // the depth has a part for each phase
    bool slices_rows; // what the phases hand round: slices of rows, or of columns
    int64_t block_depth, block_columns;
    bool b_stays; // it is as quick to read where it is
    bool pack_a, pack_b;
    bool paired;      // the tiles multiply pairs of bfloat16
    bool fetches;     // the operands are too large to be in the cache
    double term_cost; // when zeros are passed over, where the tiles' is 1; 0 if they never are
} FluidGemmPlan;

// Tasks with equal keys share what they pack.
typedef struct {
    const void *source;
    int64_t layout[16];
} FluidPackingKey;

struct FluidTask {
    FluidKernel *kernel;
    int parts;
    int phases; // all parts of one phase end before the next begins
    size_t scratch_bytes, shared_bytes;
    // If `packed_bytes` is set, `pack` runs once, before the first run, to fill `packed`.
    FluidKernel *pack;
    size_t packed_bytes;
    void *packed;
    FluidPackingKey packing;
    bool training; // the routine updates parameters
    bool checks;   // a product that also faults where a check of its result would
    union {
        FluidGemmPlan gemm;
        FluidConvPlan conv;
        FluidSpanKernel *span;
    };
    FluidLaunch launch;
};

// Completes a task whose launch and greatest number of parts are set.
typedef void FluidPlanner(FluidTask *task);

// The kernels for one dtype and instruction set.
struct FluidVariant {
    const char *name;
    int lanes;
    FluidPlanner *planners[FLUID_PRIMITIVE_COUNT];
};

typedef struct {
    int64_t first, end;
} FluidRange;

static inline int64_t fluid_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

// Piece `index` of `pieces` nearly equal ones of [0, total), cut at multiples of `unit`.
static inline FluidRange fluid_piece(int64_t total, int64_t unit, int index, int pieces) {
    if (pieces == 1)
        return (FluidRange){0, total};
    const int64_t units = fluid_divide_up(total, unit);
    return (FluidRange){fluid_min(total, units * index / pieces * unit),
                        fluid_min(total, units * (index + 1) / pieces * unit)};
}

static inline FluidRange fluid_share(int64_t total, int64_t unit, const FluidPart *part) {
    return fluid_piece(total, unit, part->index, part->count);
}

// Elementwise work is done in chunks of this many, which fit the stack and the first cache. Parts
// end on whole chunks, so an element is in the same place of a vector loop however many there are.
#define FLUID_CHUNK 256

// Roughly the cycles that a launch takes on one thread with vectors of `lanes` elements.
double fluid_launch_cycles(const FluidLaunch *launch, int lanes);

// Whether the first data cache has 48 KiB or more, and not the usual 32.
bool fluid_first_cache_is_large(void);

// Sets a product's provider, and how its parts divide it.
void fluid_plan_gemm_parts(FluidTask *task, int lanes);

// Plans a map that `span` evaluates, whatever its views' strides.
void fluid_plan_walk(FluidTask *task, FluidSpanKernel *span);
