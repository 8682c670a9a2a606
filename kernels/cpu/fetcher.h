// Fetches what a kernel reads next into the second cache, while its products leave memory idle.
//
// A processor drops requests that come too many at once, so each register tile makes a few.
#pragma once

#include "kernels/cpu/variant.h"

// `runs` runs of `length` numbers, which are `pitch` apart, and `portion` of which go at once.
typedef struct {
    const Real *data;
    int64_t next, runs, length, pitch, portion;
} Stream;

typedef struct {
    int count;
    Stream streams[4];
} Fetcher;

FLUID_FORMULA void fetch_portion(Fetcher *fetcher) {
    for (int i = 0; i < fetcher->count; i++) {
        Stream *stream = &fetcher->streams[i];
        const int64_t end = fluid_min(stream->runs, stream->next + stream->portion);
        for (int64_t run = stream->next; run < end; run++)
            for (int64_t j = 0; j < stream->length; j += LINE)
                __builtin_prefetch(stream->data + run * stream->pitch + j, 0, 2);
        stream->next = end;
    }
}
