// Cache lines that a kernel needs next, which its tiles fetch meanwhile.
//
// A processor drops requests that come many at once, so a tile makes one in each step of its depth.
#pragma once

#include "kernels/cpu/variant.h"

enum {
    MOST_WANTED = 2048,
    WORTH_FETCHING = 3 << 19, // bytes of one thread's operands, which no second cache would hold
};

typedef struct {
    const Real **next, **end;
    const Real *lines[MOST_WANTED];
} Wanted;

static inline void want_nothing(Wanted *wanted) {
    wanted->next = wanted->end = wanted->lines;
}

// Adds `rows` runs of `columns` elements, which start `pitch` apart, as far as there is room.
static inline void want(Wanted *wanted, const Real *first, int64_t rows, int64_t columns,
                        int64_t pitch) {
    const int64_t lines = fluid_divide_up(columns, LINE);
    // The inner loop takes the longer way.
    const bool down = rows > lines;
    const int64_t inner = down ? rows : lines, step = down ? pitch : LINE;
    for (int64_t outer = down ? lines : rows; outer > 0; outer--, first += down ? LINE : pitch) {
        const Real **end = wanted->end;
        const int64_t count = fluid_min(inner, wanted->lines + MOST_WANTED - end);
        for (int64_t i = 0; i < count; i++)
            end[i] = first + i * step;
        wanted->end = end + count;
    }
}
