// The greatest of a window's pixels, in each lane, and the choice: its position in the window.
#pragma once

#include "kernels/cpu/variant.h"

typedef struct {
    Vector best;
    Mask choice, position, unordered;
} Maximum;

FLUID_FORMULA Maximum no_maximum(void) {
    return (Maximum){splat(-INFINITY)};
}

// Takes the window's next pixel, in row-major order. Among equals, the first stays chosen.
FLUID_FORMULA void offer(Maximum *maximum, Vector value) {
    maximum->choice =
        (Mask)choose(value > maximum->best, (Vector)maximum->position, (Vector)maximum->choice);
    maximum->best = greater(value, maximum->best);
    maximum->unordered |= value != value; // NOLINT(misc-redundant-expression)
    maximum->position += 1;
}

FLUID_FORMULA Vector value_of(const Maximum *maximum) {
    return (Vector)((Mask)maximum->best | maximum->unordered); // all ones is a NaN
}

// Each lane's choice among four numbers.
FLUID_FORMULA Vector chosen(const Real *four, Mask choice) {
#if defined(__AVX512F__) && FLUID_VECTOR_BYTES == 64
    return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(four)), (__m512i)choice);
#elif defined(__AVX2__) && FLUID_VECTOR_BYTES == 32
    return _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128 *)four), (__m256i)choice);
#else
    Vector vector;
    for (int i = 0; i < LANES; i++)
        vector[i] = four[choice[i]];
    return vector;
#endif
}
