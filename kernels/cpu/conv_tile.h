// The innermost level of a convolution: products whose left matrix lies scattered over a picture.
#pragma once

#include "kernels/cpu/fetcher.h"
#include "kernels/cpu/pairs.h"
#include "kernels/cpu/tile.h"

// The vectors across a register tile.
enum { WIDEST = FLUID_VECTOR_BYTES == 64 ? 4 : 3 };

// Eight sums keep the multipliers busy, and eight rows' addresses leave the loop a few registers.
enum { TALLEST_TILE = 8 };

// The width of the next panel, when that many vectors are left. One vector alone is slow.
FLUID_FORMULA int64_t panel_width(int64_t left) {
    return left == WIDEST + 1 ? WIDEST - 1 : fluid_min(left, WIDEST);
}

// Where sums go, and the part of an epilogue that is applied on the way.
typedef struct {
    Real *c;
    const Real *addend, *bias;
    const Real *saved; // multiply by ReLU's slope at these outputs
    bool rectify;      // apply ReLU
} Outlet;

// Stores row r of `sums` from c[offsets[r] + column]. Its last vector has `rest` lanes. Where
// offsets repeat, the first of those rows is the one that stays.
FLUID_FORMULA void pour(const Outlet *outlet, int rows, int vectors, Vector sums[][WIDEST],
                        const int64_t *offsets, int64_t column, int64_t rest) {
#define AT(from) load_first((from) + column + v * LANES, v == vectors - 1 ? rest : LANES)
    if (outlet->addend) {
        EACH_SUM (rows, vectors)
            sums[r][v] += AT(outlet->addend + offsets[r]);
    }
    if (outlet->bias) {
        EACH_SUM (rows, vectors)
            sums[r][v] += AT(outlet->bias);
    }
    if (outlet->rectify) {
        EACH_SUM (rows, vectors)
            sums[r][v] = greater((Vector){0}, sums[r][v]);
    }
    if (outlet->saved) {
        EACH_SUM (rows, vectors)
            sums[r][v] = keep(AT(outlet->saved + offsets[r]) > 0, sums[r][v]);
    }
#undef AT
    Real *c = outlet->c + column;
    if (rest == LANES) {
        EACH_SUM (rows, vectors)
            store(c + offsets[rows - 1 - r] + v * LANES, sums[rows - 1 - r][v]);
    } else {
        EACH_SUM (rows, vectors)
            store_first(c + offsets[rows - 1 - r] + v * LANES, sums[rows - 1 - r][v],
                        v == vectors - 1 ? rest : LANES);
    }
}

typedef enum {
    BROADCAST,
    LANEWISE, // j is added to the index of a too, which is then read in whole vectors
    PAIRED,   // a and b hold pairs of bfloat16
    POOLED,   // each row of c is the greatest of four sums, whose a lie at the `corners`
    CHOSEN,   // each element of a is four, of which the choice beside b's element takes one
    READINGS
} Reading;

// c[c_rows[i] + j] = the sum over k of a[a_rows[i] + a_depths[k]] * b[k * b_stride + j].
// With pixels for rows and taps for depths this is a convolution, and the other way round it is the
// filter gradient. b is read in whole vectors.
typedef struct {
    int64_t rows, columns, depth;
    const Real *a;
    const int64_t *a_rows, *a_depths;
    const Real *b;
    int64_t b_stride;
    const int64_t *c_rows;
    Outlet outlet;
    Reading reading;
    Fetcher *fetcher; // gives a portion for every TALLEST_TILE sums, or more
    int64_t corners[4];
    Real *choices; // laid out like c if POOLED, where it may be NULL, and like b if CHOSEN
} Scattered;

void VARIANT(multiply_scattered)(const Scattered *product);

// Gathers a into a matrix (im2col), and has a library multiply it. `room` holds
// rows * (depth + columns) numbers. False if the library ran out of memory.
bool VARIANT(multiply_gathered)(const Scattered *product, FluidGemmProvider library, Real *room);
