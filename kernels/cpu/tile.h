// The innermost level of a matrix product: tiles of the result that are summed in registers.
#pragma once

#include "kernels/cpu/wanted.h"

// A tile's sums, one row of b and one element of a fill the registers: 8 * 3 + 3 + 1 of AVX-512's
// 32, and 6 * 2 + 2 + 1 of the others' 16.
#if FLUID_VECTOR_BYTES == 64
enum { TILE_ROWS = 8, TILE_VECTORS = 3 };
#else
enum { TILE_ROWS = 6, TILE_VECTORS = 2 };
#endif
enum { MAX_BLOCK_DEPTH = 512 };
// Of b, as much as stays in the second cache while strips cross it: half of that cache on most
// processors with vectors of this width.
enum { BLOCK_BYTES = FLUID_VECTOR_BYTES == 64 ? 512 << 10 : 256 << 10 };
enum { PANEL = TILE_VECTORS * LANES }; // the columns of a tile

// With `rows` and `vectors` constant, these loops unroll and the sums stay in registers.
#define EACH_SUM(rows, vectors)                                                                    \
    UNROLLED                                                                                       \
    for (int64_t r = 0; r < (rows); r++)                                                           \
        UNROLLED                                                                                   \
    for (int64_t v = 0; v < (vectors); v++)

// A strip of tiles side by side: c[rows, columns] = epilogue(scale * a[rows, depth] * b).
// b is read in whole vectors, so it must have room for `columns` rounded up to one.
typedef struct {
    int64_t rows; // at most TILE_ROWS
    int64_t columns, depth;
    bool paired; // each element of a and b is a pair of bfloat16, as in pairs.h
    bool summed; // there is no a, and b is the product itself, [rows, columns]
    const Real *a;
    int64_t a_row_stride, a_depth_stride;
    const Real *b;
    int64_t b_depth_stride, b_panel_stride;
    Real *c;
    int64_t c_stride; // also of `addend` and `saved`
    int64_t ahead;    // rows of c below the strip to fetch meanwhile, as another core may hold them
    Wanted *wanted;   // may be NULL
    Real scale;
    const Real *addend, *bias;
    bool rectify;      // apply ReLU
    const Real *saved; // multiply by ReLU's slope at these outputs
    bool skips_zeros;  // a is one row, and b is finite panels, so a's zeros need no row of b
    bool checks;       // add the probes of the results to `probes`
    Vector probes;
} Strip;

void VARIANT(multiply_strip)(Strip *strip);

// Copies b[depth, columns], whose element (k, j) is at b[k * depth_stride + j * column_stride], to
// panels [depth, PANEL], one after another. One of the strides is 1. The last panel is filled with
// zeros to a whole vector.
void VARIANT(pack_panels)(Real *panels, const Real *b, int64_t depth, int64_t columns,
                          int64_t depth_stride, int64_t column_stride);

// The same, but the panels have a row of pairs for every two of b's, which are at most
// MAX_BLOCK_DEPTH.
void VARIANT(pair_panels)(Real *panels, const Real *b, int64_t depth, int64_t columns,
                          int64_t depth_stride, int64_t column_stride);
