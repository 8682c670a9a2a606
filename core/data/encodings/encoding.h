// The descriptor of a way to turn cells into tensors, and what the descriptors share.
//
// Data is read once, before anything is known about it. So `read` stores each row compactly and
// unscaled, as a field of the row's record; `observe` and `fit` then learn from the training rows'
// fields; and `emit` applies what was learnt while it gathers a batch.
#pragma once

#include "core/data/buffer.h"
#include "core/data/inputs.h"
#include "core/data/source.h"

// Compiles a loop for each vector width, to be chosen when the program starts.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define FLUID_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FLUID_VECTORISED
#endif

// The most values in one row of one input.
#define FLUID_MAX_WIDTH (1 << 24)

// The field of an input whose rows differ in length: where its bytes are in the heap.
typedef struct {
    uint64_t offset; // a multiple of 4
    uint32_t size;
    uint32_t cut; // how many tokens `max_length` took off
} FluidExtent;

// One input's fields in some rows.
typedef struct {
    int64_t count;
    const uint8_t *const *records;
    size_t offset; // of the field in a record
    const uint8_t *heap;
    int threads;          // the most that fluid_rows_fill uses; 0 is as 1
    bool unsliced;        // an input's `slice` does not apply
    uint64_t augment_key; // 0 unless they are to train on; it changes with the seed and the epoch
    int64_t position;     // of the batch's first row in the epoch's order
} FluidRows;

// Writes a result of the same size for each of `rows`, which start at row `first` of the batch.
typedef void FluidRowsFiller(const void *context, const FluidRows *rows, int64_t first, void *out);

// Runs `fill` over all the rows, in parts on several threads if they are large.
void fluid_rows_fill(const FluidRows *rows, FluidRowsFiller *fill, const void *context, void *out,
                     size_t row_size);

static inline const void *fluid_rows_field(const FluidRows *rows, int64_t row) {
    return rows->records[row] + rows->offset;
}

// Asks for the field, of `size` bytes, that is some way after `row`. Shuffled rows lie far apart,
// and each ends before the processor has learnt to fetch along it. Inlined, because GCC drops a
// call that only prefetches.
__attribute__((always_inline)) static inline void fluid_rows_fetch_ahead(const FluidRows *rows,
                                                                         int64_t row, size_t size) {
    enum { LINE_BYTES = 64, LEAD_BYTES = 4096 };
    const size_t bytes = MIN(size + LINE_BYTES, LEAD_BYTES);
    row += (int64_t)(LEAD_BYTES / bytes);
    for (size_t at = 0; row < rows->count && at < bytes; at += LINE_BYTES)
        __builtin_prefetch((const char *)fluid_rows_field(rows, row) + at, 0, 2);
}

// The bytes that a FluidExtent field stands for.
static inline const void *fluid_rows_extent(const FluidRows *rows, int64_t row, size_t *size) {
    const FluidExtent *extent = fluid_rows_field(rows, row);
    *size = extent->size;
    return extent->size > 0 ? rows->heap + extent->offset : (const void *)extent;
}

// The sum of the sizes of FluidExtent fields.
int64_t fluid_rows_extent_total(const FluidRows *rows);

// What was replaced or left out in one input.
typedef struct {
    int64_t values, missing, unknown, folded, cut;
    int64_t *missing_by_element; // of a number input, or NULL
    char *example;               // of an unknown value, or NULL
    bool has_read_files;         // that cells name, and the source's fingerprint does not cover
} FluidTally;

// One input's share of turning a chunk into records.
typedef struct {
    const FluidChunk *chunk;
    const int *columns; // the chunk's column for each of the input's
    uint8_t *fields;    // zeroed; a row's is at fields + row * stride
    size_t stride;
    FluidBuffer *heap;
    bool *dropped; // to be set for each row in which a target is missing
    FluidTally *tally;
    FluidBuffer *scratch;
    bool is_training;  // the source is `train`
    bool is_random;    // its integers are drawn, and stand for ids
    bool is_windowed;  // each line is text, even one that looks missing
    bool across_lines; // line ends are characters
} FluidReading;

static inline void *fluid_reading_field(const FluidReading *reading, int64_t row) {
    return reading->fields + (size_t)row * reading->stride;
}

// Copies `size` bytes to the heap, and points the FluidExtent field of `row` at them.
bool fluid_reading_store(const FluidReading *reading, int64_t row, const void *bytes, size_t size,
                         FluidError **error);

// Fails with the place of `row` in the input's first column.
#define fluid_reading_reject(reading, row, ...)                                                    \
    fluid_chunk_reject((reading)->chunk, (reading)->columns[0], row, __VA_ARGS__)

typedef struct FluidEncoding FluidEncoding;

// An input at work. Each encoding's own struct starts with one.
typedef struct {
    FluidInput input;
    const FluidEncoding *encoding;
    GPtrArray *columns; // their names
    size_t field_size;
    bool has_extent; // the field is a FluidExtent
    bool is_fitted;
} FluidTransform;

// Hooks that an encoding has no use for are NULL.
struct FluidEncoding {
    const char *name; // in saved models
    size_t size;      // of its struct, which starts zeroed

    // Either of these sets the field's size. `create` sees the training source's first chunk.
    // `restore` trusts nothing; its state is from before or after `fit`, as `is_fitted` says.
    bool (*create)(FluidTransform *self, const FluidChunk *chunk, const int *columns,
                   FluidError **error);
    bool (*restore)(FluidTransform *self, const json_t *state, FluidError **error);
    json_t *(*save)(const FluidTransform *self);
    void (*clear)(FluidTransform *self);

    // Finds the other inputs that it depends on, once all exist.
    bool (*connect)(FluidTransform *self, const FluidInputs *inputs, FluidError **error);

    // Changes `self` only while it is not fitted.
    bool (*read)(FluidTransform *self, const FluidReading *reading, FluidError **error);

    // Sees each block of the `total` training rows in turn, and then `fit` ends the learning.
    bool (*observe)(FluidTransform *self, const FluidRows *rows, int64_t total, FluidError **error);
    bool (*fit)(FluidTransform *self, FluidError **error);

    // Fills in the feeds, classes and positive class of a fitted input.
    bool (*declare)(FluidTransform *self, FluidError **error);

    // `tensors` has one for each feed.
    bool (*emit)(const FluidTransform *self, const FluidRows *rows, FluidTensor *const *tensors,
                 FluidError **error);

    // `audit` counts what `emit` replaces, and `report` tells the counts.
    void (*audit)(const FluidTransform *self, const FluidRows *rows, FluidTally *tally);
    void (*report)(const FluidTransform *self, const FluidTally *tally, const FluidNotes *notes);

    // Whether a target's row has a class that no row given before it had.
    bool (*introduces)(FluidTransform *self, const FluidRows *rows, int64_t row);

    const char *(*label)(const FluidTransform *self, int64_t id);
};

extern const FluidEncoding fluid_number_encoding, fluid_sparse_encoding, fluid_category_encoding,
    fluid_text_encoding, fluid_tensor_encoding, fluid_image_encoding, fluid_noise_encoding;

static inline bool fluid_transform_is_target(const FluidTransform *self) {
    return self->input.role != FLUID_FEATURE;
}

// A feed with no name, whose rows have the shape `row`.
FluidFeed fluid_feed_of_rows(FluidDtype dtype, FluidShape row, int lod_level);

// Adds a feed called after the input and `suffix`.
void fluid_transform_add_feed(FluidTransform *self, const char *suffix, FluidDtype dtype,
                              FluidShape row, int lod_level);

// Gives the tensor of `feed` room for `rows` rows and an empty LoD, and returns its data.
void *fluid_feed_prepare(const FluidFeed *feed, FluidTensor *tensor, int64_t rows,
                         FluidError **error);

// The row shape in a list of positive sizes, with at most FLUID_MAX_WIDTH elements.
bool fluid_row_shape_from_json(const json_t *list, FluidShape *shape, FluidError **error);

// Converts `count` elements of an array column, from element `first` of the chunk.
void fluid_column_widen(const FluidColumn *column, int64_t first, int64_t count, double *values);

// Spells one element of an array column. `text` has FLUID_NUMBER_ROOM bytes. Returns the length.
size_t fluid_column_print(const FluidColumn *column, int64_t element, char *text);

// The first cell of a column that is not missing, or NULL.
const FluidCell *fluid_chunk_first_present(const FluidChunk *chunk, int column);
