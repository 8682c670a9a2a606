// What the methods of convolution share: a cell of the work, and the steps that each supplies.
#pragma once

#include "kernels/cpu/conv_tile.h"

// One thread's share of one cell. The pointers lead to the cell's first channel.
typedef struct {
    const FluidConv *conv;
    const FluidConvPlan *plan;
    FluidRange units;
    int64_t taps;
    int64_t depth, columns; // the cell's
    int64_t width;          // the columns, in whole vectors
    const Real *source;
    Outlet target; // which the filter gradient only reads
    Real *choices; // like the target, if that is pooled
    int64_t source_channels, target_channels;
    // Tap t between channel i of the source and column j is w[i * w_depth + j * w_column + t].
    Real *w;
    int64_t w_depth, w_column;
    char *scratch;
} Cell;

static inline bool pairs_pictures(const Cell *cell) {
    return cell->plan->pairs && cell->conv->pass == FLUID_CONV_FILTER_GRADIENT;
}

typedef struct {
    // What each cell needs at most: numbers for its packed filters, and bytes of scratch.
    int64_t (*packed_count)(const Cell *cell);
    size_t (*scratch_bytes)(const Cell *cell);
    void (*pack)(const Cell *cell, Real *packed);
    // These return false if a library ran out of memory.
    bool (*convolve)(const Cell *cell, const Real *packed);
    // Writes the cell's share of the gradient to w, with `sums` the size of the packed filters.
    bool (*sum_gradient)(const Cell *cell, Real *sums);
} Method;

extern const Method VARIANT(direct_method), VARIANT(winograd_method);

// to[j * to_stride + i] = from[i * from_stride + j], for i below `count` and j below `length`. If
// `pads`, zeros follow each of the `length` rows that are written, up to a whole vector.
void VARIANT(transpose)(Real *to, int64_t to_stride, const Real *from, int64_t from_stride,
                        int64_t count, int64_t length, bool pads);

// For the units that follow `block`, in that many portions.
Fetcher VARIANT(fetcher_after)(const Cell *cell, FluidRange block, int64_t portions);

// Hands out a cell's scratch, in whole cache lines. With no memory, it only counts the bytes.
typedef struct {
    char *memory;
    size_t used;
} Carver;

static inline void *carve(Carver *carver, int64_t count, size_t size) {
    void *piece = carver->memory ? carver->memory + carver->used : NULL;
    carver->used += (size_t)fluid_round_up(count * (int64_t)size, 64);
    return piece;
}

static inline void fill_steps(int64_t *table, int64_t count, int64_t first, int64_t step) {
    for (int64_t i = 0; i < count; i++, first += step)
        table[i] = first;
}

static inline int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : fluid_min(value, high);
}
