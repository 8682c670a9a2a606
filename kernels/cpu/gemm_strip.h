// How a block of a matrix product becomes strips of tiles, whether or not it skips zeros.
#pragma once

#include "kernels/cpu/gemm_block.h"
#include "kernels/cpu/tile.h"

// The elements that a packed a or b has along this much depth.
static inline int64_t steps_of(const FluidTask *task, FluidRange depth) {
    return task->gemm.paired ? (length(depth) + 1) / 2 : length(depth);
}

// The tiles apply ReLU themselves. Other activations follow each strip while it is in the cache.
static inline bool tiles_finish(const FluidGemm *gemm) {
    const FluidFunction function = gemm->epilogue.activation.function;
    return function == FLUID_IDENTITY || function == FLUID_RELU;
}

// What all the strips of a block share, but for b.
static inline Strip strip_of(const FluidTask *task, const Block *block) {
    const FluidGemm *gemm = &task->launch.gemm;
    const FluidEpilogue *epilogue = &gemm->epilogue;
    const Real *bias = block->closes ? epilogue->bias : NULL;
    return (Strip){
        .columns = length(block->columns),
        .depth = steps_of(task, block->depth),
        .paired = task->gemm.paired,
        .c_stride = gemm->columns,
        .scale = (Real)gemm->scale,
        .bias = bias ? bias + block->columns.first : NULL,
        .rectify = block->closes && epilogue->activation.function == FLUID_RELU && !epilogue->saved,
        .checks = block->closes && task->checks && tiles_finish(gemm),
    };
}

// Multiplies the strip, whose a and b are set, into the result from `row` down.
static inline bool run_strip(const FluidTask *task, const Block *block, int64_t row, Strip *strip) {
    const FluidGemm *gemm = &task->launch.gemm;
    const FluidEpilogue *epilogue = &gemm->epilogue;
    const int64_t offset = offset_of(gemm, block, row);
    const Real *addend = block->opens ? epilogue->addend : gemm->c;
    strip->c = (Real *)gemm->c + offset;
    strip->addend = addend ? addend + offset : NULL;
    if (block->closes && epilogue->saved && epilogue->activation.function == FLUID_RELU)
        strip->saved = (const Real *)epilogue->saved + offset;
    VARIANT(multiply_strip)(strip);
    return !block->closes || tiles_finish(gemm) ||
           finish_rows(task, offset, strip->rows, strip->columns);
}

// Whether all that the strip's tiles have checked was finite.
static inline bool passes_check(const Strip *strip) {
    return !strip->checks || sum_of_lanes(strip->probes) == 0;
}

// Lists what the strip of `rows` should fetch, for the strip `below` it or for the next block of
// depth, which ends by `last_depth`.
void VARIANT(want_operands)(Wanted *wanted, const FluidGemm *gemm, const Block *block,
                            FluidRange rows, FluidRange below, int64_t last_depth);

// Lets a product that is planned for the tiles pass over zeros, if it could gain by that.
FluidPlanner VARIANT(plan_sparse);

typedef enum { SPARSE_NEITHER, SPARSE_A, SPARSE_B } Sparse;

// The factor whose zeros are worth passing over, to judge by a sample.
Sparse VARIANT(sparse_factor)(const FluidTask *task, const Block *block);

// False if a check fails.
bool VARIANT(run_sparse)(const FluidTask *task, const Block *whole, Sparse factor, void *scratch);
