// Streams any source of data as chunks of rows, in bounded memory.
#pragma once

#include "core/base/schema.h"

// Rows are numbered in 32 bits while they are shuffled.
#define FLUID_MAX_ROWS INT64_C(4000000000)

// Options

// The keys of a source, for a field {.kind = FLUID_MAP, .fields = ..., .shorthand = "path"}. None
// has a default, so that what is absent can be inherited. `path` is a list; "-" is standard input.
// `window` is only carried here: it cuts tokens after any split, which is the data set's job.
extern const FluidField fluid_source_fields[];

// The default of `missing`, ended by NULL.
extern const char *const fluid_usual_missing[];

// The keys of one item of `data.join`: `key` and those of a table.
extern const FluidField fluid_join_fields[];

// Checks what the schema cannot, without reading data: that there is one of `path`, `files`,
// `command` and `random`, that the format is known, and that each option applies to it.
bool fluid_source_check(const json_t *options, FluidError **error);

// What other sources inherit from `train`, and a model stores: how to read, but not from where.
json_t *fluid_source_inheritable(const json_t *train);

// A copy of `options` with its absent keys taken from `inheritable`. A file's own extension wins
// over an inherited format, and options that do not apply to the resulting format are left out.
json_t *fluid_source_inherit(const json_t *options, const json_t *inheritable);

// Hashes the bytes of the source's files, not their names, dates or options. `*repeatable` is false
// for commands and pipes, which can be read only once and are left untouched.
bool fluid_source_fingerprint(const json_t *options, int threads, uint64_t *fingerprint,
                              bool *repeatable, FluidError **error);

// Rows

typedef enum {
    FLUID_CELL_MISSING, // null, absent or one of `missing`; `text` is how it was spelled
    FLUID_CELL_TEXT,
    FLUID_CELL_JSON, // a JSON number, true, false or object, as it was spelled
    FLUID_CELL_LIST, // `length` cells at `items`, nested to any depth
} FluidCellKind;

// Text is valid UTF-8, unquoted and unescaped, and has no NUL in it or at its end.
typedef struct FluidCell FluidCell;
struct FluidCell {
    union {
        const char *text;
        const FluidCell *items;
    };
    uint32_t length;
    FluidCellKind kind;
};

typedef enum {
    FLUID_COLUMN_ABSENT, // optional, and not in this source
    FLUID_COLUMN_CELLS,
    FLUID_COLUMN_ARRAY,  // IDX, npy and random
    FLUID_COLUMN_SPARSE, // libsvm's `features`
} FluidColumnForm;

// A picture that is yet to be decoded.
typedef struct {
    const char *path;
    GBytes *content; // if it came through a pipe, else NULL
} FluidPictureRow;

// Name, form, dtype and shape are fixed once the source is open; the rest changes with each chunk.
typedef struct {
    const char *name;
    FluidColumnForm form;

    const FluidCell *cells; // a row's is cells[row * stride]
    size_t stride;
    const FluidPictureRow *pictures; // of each row, if the source is picture files; else NULL

    FluidDtype dtype; // narrower and unsigned types are widened to one that holds them
    FluidShape shape; // of one row: rank 0 for a label
    const void *data; // [rows, shape...], aligned, row-major and in the host's byte order

    const int64_t *offsets; // [rows + 1], from 0, into the two below
    const int64_t *indices; // as written, from 0 or 1, and distinct within a row
    const float *values;
} FluidColumn;

typedef struct FluidSource FluidSource;

// Borrowed from the source until the next read.
typedef struct {
    FluidSource *source;
    int64_t rows;
    int column_count;
    const FluidColumn *columns; // those wanted in their order, then the rest in the file's
} FluidChunk;

static inline const FluidCell *fluid_chunk_cell(const FluidChunk *chunk, int column, int64_t row) {
    return &chunk->columns[column].cells[(size_t)row * chunk->columns[column].stride];
}

// Fills `values` [rows, count] from `count` columns that hold one number a row (cells, or arrays of
// one element), on all threads. Missing values become NaN; an infinity is an error. This is the
// fast way to read numbers: pass all of an input's columns at once.
bool fluid_chunk_numbers(const FluidChunk *chunk, const int *columns, int count, double *values,
                         FluidError **error);

// The same for one cell of that column and row, or an item nested in it.
bool fluid_chunk_number(const FluidChunk *chunk, int column, int64_t row, const FluidCell *cell,
                        double *value, FluidError **error);

// Where a row came from: the file, and its line (or the row of an array), counted from 1.
// The name lives as long as the source.
const char *fluid_chunk_locate(const FluidChunk *chunk, int column, int64_t row, int64_t *line);

// The file that a cell of text names, relative to the folder of its own file, or to that of its
// command. To be freed. NULL if the request's guard refuses it.
char *fluid_chunk_path(const FluidChunk *chunk, int column, int64_t row, FluidError **error);

// How many threads may share work that is heavy for each row.
int fluid_chunk_threads(const FluidChunk *chunk);

// Sets an input error `train.csv:1042: column "age": ...`, and is false.
bool fluid_chunk_reject(const FluidChunk *chunk, int column, int64_t row, FluidError **error,
                        const char *format, ...) G_GNUC_PRINTF(5, 6);

// Reading

typedef struct {
    const char *name; // matched exactly, else ignoring case, spaces, `_` and `-`
    bool optional;
    bool is_picture; // picture files give it, whatever its name; and as cells it keeps chunks short

    // What a `random` source should draw; other sources ignore these. It gives an array if
    // `lod_level` is 0, and nested lists otherwise.
    FluidDtype dtype;
    FluidShape shape; // of one row, or one item of a sequence
    int lod_level;
    int64_t classes; // if not 0, integers are drawn from [0, classes)
} FluidWanted;

typedef struct FluidJoins FluidJoins;

// Has a say on each file that a cell names, before it is read.
typedef struct FluidFileGuard FluidFileGuard;
struct FluidFileGuard {
    bool (*admits)(const FluidFileGuard *guard, const char *path, FluidError **error);
};

typedef struct {
    // Distinct names, by which the header and delimiter are found. A lone IDX or npy file gives
    // the one column that is not optional.
    const FluidWanted *wanted;
    int wanted_count;
    bool rest;                   // also give every other named column
    FluidJoins *joins;           // or NULL; it supplies the wanted columns that it holds
    uint64_t seed;               // of a `random` source
    int threads;                 // 0 takes as many as the process may use
    const FluidNotes *notes;     // hears of skipped lines; it must outlive the source
    const FluidFileGuard *guard; // or NULL; likewise

    // Those of `columns` that a file with no header may lack, all together, or NULL. Each is mapped
    // to the values that it takes: an object's keys, "number" or "text". It must outlive the
    // source.
    const json_t *targets;
} FluidRequest;

// `options` is in normal form. Reads as far as the header.
FluidSource *fluid_source_open(const json_t *options, const FluidRequest *request,
                               FluidError **error);

// Stops a reader command that still runs.
void fluid_source_free(FluidSource *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FluidSource, fluid_source_free)

// The next rows, about half a megabyte of them, or fewer if a pipe has no more yet: it waits only
// for the first. At the end there are 0 rows. NULL on failure, after which the source is only
// freed.
const FluidChunk *fluid_source_read(FluidSource *source, FluidError **error);

// The latest chunk; before the first read it describes the columns and has no rows.
const FluidChunk *fluid_source_chunk(const FluidSource *source);

// "csv", "tsv", "jsonl", "libsvm", "conll", "text", "idx", "npy", "image", "files" or "random".
const char *fluid_source_format(const FluidSource *source);

// Whether all that it reads are regular files, so that no read waits for another program.
bool fluid_source_is_stored(const FluidSource *source);

// Whether most of the work on its chunks is shared among threads: pictures, and wide tables.
bool fluid_source_is_threaded(const FluidSource *source);

// How many rows to make room for: a header's claim or an estimate from the first chunk, else 0.
int64_t fluid_source_expected_rows(const FluidSource *source);

// Side tables

// Reads the tables of `data.join` (a list in normal form) into memory, keeping those of the
// request's columns that they have, or all of them if it asks for the rest.
FluidJoins *fluid_joins_load(const json_t *list, const FluidRequest *request, FluidError **error);

// The keys, and only those columns that are among `used` (ended by NULL), for a model to store.
json_t *fluid_joins_save(const FluidJoins *joins, const char *const *used);
FluidJoins *fluid_joins_restore(const json_t *saved, FluidError **error);

void fluid_joins_free(FluidJoins *joins);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FluidJoins, fluid_joins_free)
