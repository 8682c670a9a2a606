// What the tiles of a large matrix product fetch while they multiply.
//
// That is whatever has a row for each sample or token. A layer's weights are read in long runs,
// which the processor fetches by itself.
#include "kernels/cpu/gemm_strip.h"

// In a weight's gradient the samples are the depth. Each strip takes a share of the next block's.
static void want_depth(Wanted *wanted, const FluidGemm *gemm, const Block *block, FluidRange rows,
                       int64_t last_depth) {
    const int64_t depth = fluid_min(length(block->depth), last_depth - block->depth.end);
    const int64_t first = depth * (rows.first - block->rows.first) / length(block->rows);
    const int64_t end = depth * (rows.end - block->rows.first) / length(block->rows);
    if (first == end)
        return;
    const int64_t k = block->depth.end + first;
    want(wanted, matrix_a(gemm, block->batch, block->rows.first, k).data, end - first,
         length(block->rows), gemm->rows);
    if (!gemm->transpose_b)
        want(wanted, matrix_b(gemm, block->batch, k, block->columns.first).data, end - first,
             length(block->columns), gemm->columns);
}

void VARIANT(want_operands)(Wanted *wanted, const FluidGemm *gemm, const Block *block,
                            FluidRange rows, FluidRange below, int64_t last_depth) {
    want_nothing(wanted);
    if (gemm->transpose_a)
        want_depth(wanted, gemm, block, rows, last_depth);
    if (length(below) == 0)
        return;
    if (!gemm->transpose_a)
        want(wanted, matrix_a(gemm, block->batch, below.first, block->depth.first).data,
             length(below), length(block->depth), gemm->depth);
    const Real *others[] = {block->opens ? gemm->epilogue.addend : NULL,
                            block->closes ? gemm->epilogue.saved : NULL};
    for (int i = 0; i < 2; i++)
        if (others[i])
            want(wanted, others[i] + offset_of(gemm, block, below.first), length(below),
                 length(block->columns), gemm->columns);
}
