// Reads the numbers in a chunk, and says where its rows came from.
#include "core/data/readers/decimal.h"
#include "core/data/readers/state.h"

#include <inttypes.h>

#include "core/base/number.h"
#include "core/base/short_number.h"
#include "core/base/tensor.h"

#define SMALLEST_PART 4096 // cells that are worth a thread
#define TILE_ROWS 16       // read a column at a time, while they are in the nearest cache
#define UNREAD INFINITY    // stands for a cell that the quick pass left

const char *fluid_chunk_locate(const FluidChunk *chunk, int column, int64_t row, int64_t *line) {
    const FluidSupply *supply = &chunk->source->bindings[column].current;
    *line = supply->lines ? supply->lines[row] : supply->first_line + row;
    return g_string_chunk_insert_const(chunk->source->texts, supply->file);
}

bool fluid_chunk_reject(const FluidChunk *chunk, int column, int64_t row, FluidError **error,
                        const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (chunk->columns[column].pictures)
        return fluid_reject(error, "%s: column \"%s\": %s",
                            chunk->columns[column].pictures[row].path, chunk->columns[column].name,
                            cause);
    int64_t line;
    const char *file = fluid_chunk_locate(chunk, column, row, &line);
    return fluid_reject(error, "%s:%" PRId64 ": column \"%s\": %s", file, line,
                        chunk->columns[column].name, cause);
}

char *fluid_chunk_path(const FluidChunk *chunk, int column, int64_t row, FluidError **error) {
    const FluidCell *cell = fluid_chunk_cell(chunk, column, row);
    const char *table = chunk->source->bindings[column].current.file;
    const char *directory = fluid_get_string(chunk->source->options, "directory");
    g_autofree char *name = g_strndup(cell->text, cell->length);
    const bool has_folder = !directory && strchr(table, '/') && !g_str_has_prefix(table, "/dev/");
    g_autofree char *folder = has_folder ? g_path_get_dirname(table) : g_strdup(directory);
    g_autofree char *path =
        g_build_filename(folder && !g_path_is_absolute(name) ? folder : "", name, NULL);
    const FluidFileGuard *guard = chunk->source->request.guard;
    return !guard || guard->admits(guard, path, error) ? g_steal_pointer(&path) : NULL;
}

int fluid_chunk_threads(const FluidChunk *chunk) {
    return fluid_crew_parts(&chunk->source->crew, (size_t)chunk->rows, 1);
}

static char survey_column(const FluidChunk *chunk, int index) {
    const FluidColumn *column = &chunk->columns[index];
    if (column->form != FLUID_COLUMN_CELLS)
        return 0;
    return fluid_decimal_survey(column->cells, column->stride, chunk->rows);
}

// The mark that the column proves, or else that all other columns agree on, or 0.
static char find_mark(const FluidChunk *chunk, int column) {
    FluidSource *source = chunk->source;
    const char own = survey_column(chunk, column);
    if (own)
        return own;
    for (int i = 0; !source->has_surveyed && i < chunk->column_count; i++) {
        const char mark = (char)(source->bindings[i].decimal ? source->bindings[i].decimal
                                                             : survey_column(chunk, i));
        source->has_point |= mark == '.';
        source->has_comma |= mark == ',';
    }
    source->has_surveyed = true;
    return (char)(source->has_point ? '.' : source->has_comma ? ',' : 0);
}

// NumPy writes "nan", and people "n/a": no number is mistaken for those.
static bool spells_missing(const FluidMissing *missing, FluidSubstring text) {
    const size_t length = fluid_substring_length(text);
    for (guint i = 0; missing && i < missing->words->len; i++) {
        const char *word = missing->words->pdata[i];
        if (strlen(word) == length && g_ascii_strncasecmp(word, text.start, length) == 0)
            return true;
    }
    return length == 0;
}

// Reads text that is not a plain number with the mark in force, if there is one yet.
static bool read_unusual(const FluidChunk *chunk, int column, int64_t row, FluidSubstring text,
                         double *value, FluidError **error) {
    FluidBinding *binding = &chunk->source->bindings[column];
    const size_t length = fluid_substring_length(text);
    const FluidExcerpt excerpt = fluid_excerpt(text.start, length);
    double with_point, with_comma;
    const bool point = fluid_decimal_parse(text.start, length, '.', &with_point);
    const bool comma = fluid_decimal_parse(text.start, length, ',', &with_comma);
    if (!point && !comma)
        return fluid_chunk_reject(chunk, column, row, error, "\"%s\" is not a number",
                                  excerpt.text);
    const gunichar unit = fluid_decimal_unit(text.start, length);
    if (unit && binding->unit && unit != binding->unit)
        return fluid_chunk_reject(chunk, column, row, error,
                                  "\"%s\" is in another unit than the cells before it",
                                  excerpt.text);
    binding->unit = unit ? unit : binding->unit;
    if (point && comma && with_point == with_comma) {
        *value = with_point;
        return true;
    }
    if (!binding->decimal)
        binding->decimal = (char)(point == comma ? find_mark(chunk, column) : point ? '.' : ',');
    if (!binding->decimal && !memchr(text.start, ',', length))
        binding->decimal = '.';
    if (binding->decimal && !(binding->decimal == '.' ? point : comma))
        return fluid_chunk_reject(chunk, column, row, error,
                                  "\"%s\" is not a number with the decimal mark \"%c\" that %s",
                                  excerpt.text, binding->decimal,
                                  binding->current.decimal ? "`decimal` sets" : "other cells have");
    // Only the option can say that the one sign in a number groups thousands.
    *value = binding->decimal == ',' ? with_comma : with_point;
    return point != comma || binding->current.decimal ||
           (binding->decimal && memchr(text.start, binding->decimal, length)) ||
           fluid_chunk_reject(chunk, column, row, error,
                              "\"%s\" is ambiguous; set `decimal` or --decimal to \".\" to read it "
                              "as %g, or to \",\" to read it as %g",
                              excerpt.text, with_point, with_comma);
}

// What the inner loop needs of a column; `cells` is NULL for an array.
typedef struct {
    const FluidCell *cells;
    size_t stride;
    bool is_padded;
    char decimal;
} Lane;

static Lane lane_of(const FluidChunk *chunk, int index) {
    const FluidColumn *column = &chunk->columns[index];
    const FluidBinding *binding = &chunk->source->bindings[index];
    return (Lane){column->form == FLUID_COLUMN_CELLS ? column->cells : NULL, column->stride,
                  binding->current.is_padded, binding->decimal};
}

static inline bool read_quickly(const Lane *lane, const FluidCell *cell, double *value) {
    if (cell->kind == FLUID_CELL_MISSING || cell->kind == FLUID_CELL_LIST) {
        *value = NAN;
        return cell->kind == FLUID_CELL_MISSING;
    }
    const char mark = (char)(cell->kind == FLUID_CELL_JSON ? '.' : lane->decimal);
    return (lane->is_padded && fluid_short_number_parse(cell->text, cell->length, mark, value)) ||
           fluid_number_parse(cell->text, cell->length, mark, value);
}

bool fluid_chunk_number(const FluidChunk *chunk, int column, int64_t row, const FluidCell *cell,
                        double *value, FluidError **error) {
    const FluidBinding *binding = &chunk->source->bindings[column];
    const Lane lane = lane_of(chunk, column);
    if (!read_quickly(&lane, cell, value)) {
        if (cell->kind == FLUID_CELL_LIST)
            return fluid_chunk_reject(chunk, column, row, error, "a list is not a number");
        const FluidSubstring text =
            fluid_substring_trim((FluidSubstring){cell->text, cell->text + cell->length});
        if (cell->kind == FLUID_CELL_JSON && *cell->text != '{')
            *value = *cell->text == 't'; // true or false
        else if (spells_missing(binding->current.missing, text))
            *value = NAN;
        else if (!read_unusual(chunk, column, row, text, value, error))
            return false;
    }
    return !isinf(*value) || fluid_chunk_reject(chunk, column, row, error, "\"%s\" is too large",
                                                fluid_excerpt(cell->text, cell->length).text);
}

typedef struct {
    const Lane *lanes;
    int count, parts;
    int64_t rows;
    double *values;
} Job;

// Both are false if they left anything UNREAD.
static inline bool read_lane(const Lane lane, int64_t first, int64_t end, double *value, int step) {
    bool complete = true;
    for (int64_t row = first; row < end; row++, value += step) {
        const FluidCell *cell = lane.cells ? &lane.cells[(size_t)row * lane.stride] : NULL;
        if (lane.is_padded && cell && cell->kind == FLUID_CELL_TEXT &&
            fluid_short_number_parse(cell->text, cell->length, lane.decimal, value))
            continue;
        if (!cell || !read_quickly(&lane, cell, value))
            *value = UNREAD;
        complete &= !isinf(*value);
    }
    return complete;
}

static bool read_part(const void *context, int part) {
    const Job job = *(const Job *)context;
    const int64_t end = job.rows * (part + 1) / job.parts;
    bool complete = true;
    for (int64_t row = job.rows * part / job.parts; row < end; row += TILE_ROWS) {
        for (int i = 0; i < job.count; i++)
            complete &= read_lane(job.lanes[i], row, MIN(row + TILE_ROWS, end),
                                  &job.values[row * job.count + i], job.count);
    }
    return complete;
}

static bool read_slowly(const FluidChunk *chunk, int index, int64_t row, double *value,
                        FluidError **error) {
    const FluidColumn *column = &chunk->columns[index];
    if (column->form == FLUID_COLUMN_CELLS)
        return fluid_chunk_number(chunk, index, row, fluid_chunk_cell(chunk, index, row), value,
                                  error);
    if (column->form != FLUID_COLUMN_ARRAY || fluid_shape_count(&column->shape) != 1)
        return fluid_chunk_reject(chunk, index, row, error, "it does not hold one number a row");
    const FluidTensor array = {
        .dtype = column->dtype, .memory = &fluid_host_memory, .data = (void *)column->data};
    *value = fluid_tensor_get(&array, row);
    return !isinf(*value) || fluid_chunk_reject(chunk, index, row, error, "the value is infinite");
}

bool fluid_chunk_numbers(const FluidChunk *chunk, const int *columns, int count, double *values,
                         FluidError **error) {
    if (count == 0)
        return true;
    FluidSource *source = chunk->source;
    g_autofree Lane *lanes = g_new(Lane, (size_t)count);
    for (int i = 0; i < count; i++)
        lanes[i] = lane_of(chunk, columns[i]);
    const int parts = fluid_crew_parts(&source->crew, (size_t)(chunk->rows * count), SMALLEST_PART);
    const Job job = {lanes, count, parts, chunk->rows, values};
    if (fluid_parallel(parts, read_part, &job))
        return true;
    // In order, since a cell may settle the decimal mark, and the first fault is the one to report.
    for (int64_t row = 0; row < chunk->rows; row++) {
        for (int i = 0; i < count; i++, values++) {
            if (isinf(*values) && !read_slowly(chunk, columns[i], row, values, error))
                return false;
        }
    }
    return true;
}
