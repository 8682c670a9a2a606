// Batches straight from a source, in its order and in constant memory, for `infer` and `eval`.
#pragma once

#include "core/data/inputs.h"
#include "core/data/source.h"

// Enough rows to keep matrix products efficient, and few enough to keep them in the cache.
#define FLUID_STREAM_BATCH_SIZE 256

typedef struct {
    // The keys of a source that the user gave, such as path or files, format and delimiter. The
    // rest are inherited from the training source. A key of `files` may be an input's name.
    const json_t *source;
    const char *const *feeds; // the feeds or inputs that are needed, ended by NULL; NULL for all
    const char *const *keep;  // columns to pass through, ended by NULL; may be NULL
    int64_t batch_size;
    const FluidNotes *notes;     // hears the counts of dropped rows and replaced values, at the end
    int threads;                 // for parsing; 0 for the default
    bool prompts;                // the texts are prompts, which no window or slice cuts
    const FluidFileGuard *guard; // may be NULL
} FluidStreamRequest;

typedef struct FluidStream FluidStream;

// `inputs` and the request's notes must outlive the stream. Rows are dropped only if a target is
// among the feeds and is missing.
FluidStream *fluid_stream_open(const FluidInputs *inputs, const FluidStreamRequest *request,
                               FluidError **error);
void fluid_stream_free(FluidStream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FluidStream, fluid_stream_free)

// The stream's one batch. Its names and tensors exist from the start, to make a plan with.
const FluidBatch *fluid_stream_batch(const FluidStream *stream);

// Refills the batch, with no rows at the end. It waits for the first row only.
bool fluid_stream_next(FluidStream *stream, FluidError **error);

// Reads the source if the stream is drained, which it then is only at the end.
bool fluid_stream_fill(FluidStream *stream, FluidError **error);

// Whether all the rows that have been read have been given out.
bool fluid_stream_drained(const FluidStream *stream);

// Whether the next batch may have to wait for another program: the time to flush answers.
bool fluid_stream_may_wait(const FluidStream *stream);

// How many rows came before the batch, how many have been given out, and how many the next batch
// has if the stream is not drained.
int64_t fluid_stream_position(const FluidStream *stream);
int64_t fluid_stream_rows(const FluidStream *stream);
int64_t fluid_stream_next_rows(const FluidStream *stream);

// A stream for another thread, which has only the batches that are lent to it. Free it first.
FluidStream *fluid_stream_branch(FluidStream *trunk);

// Gives the branch the trunk's next batches, at most `batches`, in place of those that it had.
// It reads the source only if that disturbs no branch and gains from being done beside them.
// Otherwise, and at the end, a drained trunk leaves the branch drained.
bool fluid_stream_lend(FluidStream *trunk, FluidStream *branch, int64_t batches,
                       FluidError **error);

// About how many batches could be lent from here on.
int64_t fluid_stream_batches_ahead(const FluidStream *trunk);

// Whether the source is a CSV or TSV table.
bool fluid_stream_is_table(const FluidStream *stream);

// The cell of the kept column `column` in row `row` of the batch. Valid until the next batch.
typedef struct {
    const char *text; // not terminated
    size_t length;
    bool is_json; // the text is a JSON value, such as a list, and not a string's content
} FluidKept;
FluidKept fluid_stream_kept(FluidStream *stream, size_t column, int64_t row);
