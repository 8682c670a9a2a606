// The sequences that one thread takes through an LSTM or a GRU together.
#pragma once

#include "kernels/cell_formulas.h"
#include "kernels/cpu/variant.h"

enum { SEATS = 32 };

// The weight, or one of a GRU's two, as the right side of a product: turned when going back.
typedef struct {
    const Real *source;
    Real *panels;
    int64_t depth, columns;
} Weight;

typedef struct {
    int64_t sequence, row;
    int64_t left; // steps, this one included
} Seat;

typedef struct {
    const FluidRecurrent *launch;
    FluidSquashes squashes;
    Weight weights[2];
    int64_t width, gates; // the columns of h, and of x
    int64_t stride;       // from a step's row to that of the next
    int count;
    Seat seats[SEATS];
    // A row for each seat. Going back, each holds the gradient of what it holds going forward.
    Real *h, *c;           // a GRU has r * h in place of c
    Real *z;               // the gates' sums
    const Real *zeros;     // [gates]
    const Real *peepholes; // [3 * width]
    bool fetches;          // the rows are too many to be in the cache
} Crew;

// A row of a matrix that may be missing.
static inline Real *row_of(const void *matrix, int64_t row, int64_t width) {
    return matrix ? (Real *)matrix + row * width : NULL;
}

static inline const Real *row_or_zeros(const Crew *crew, const void *matrix, int64_t row) {
    return matrix ? row_of(matrix, row, crew->width) : crew->zeros;
}

// Of a sequence's row of the launch's `bias_terms`.
static inline int64_t bias_terms_size(const Crew *crew) {
    return crew->gates + (crew->launch->peepholes ? 3 * crew->width : 0);
}

// Computes the row at which each seat is, forward or back.
void VARIANT(step_crew)(const Crew *crew);
