#include "core/data/stream.h"

#include <string.h>

#include "core/base/number.h"
#include "core/base/parallel.h"
#include "core/data/encoder.h"
#include "core/data/readers/names.h"
#include "core/data/window.h"

// The rows of one of the source's chunks.
typedef struct {
    FluidTable chunk, windows;
    int branches; // that have batches in it
} Block;

struct FluidStream {
    const FluidStream *trunk; // itself, unless it is a branch
    Block *block;             // where its batches come from
    int64_t first, next, end; // in that: the batch's first row, the next batch's, and the limit
    int64_t earlier;          // rows in the blocks before
    FluidSelection selection;
    FluidBatch batch;
    GPtrArray *texts; // of GString, that spell kept cells of this batch
    guint texts_used;

    // A branch has none of the rest.
    FluidLayout layout;
    FluidJoins *joins;
    json_t *targets; // as in FluidRequest
    FluidEncoder *encoder;
    FluidWindow *window; // or NULL
    GPtrArray *blocks;
    int64_t batch_size;
    int64_t source_rows, chunk_rows; // that the source gave: in all, and in its latest chunk
    FluidAudit audit;
    const FluidNotes *notes;
    bool has_ended, is_stored;
    bool reads_ahead; // the source may be read while branches have batches
    GArray *kept;     // of int: the chunk's index of each kept column
};

static GPtrArray *needed_inputs(const FluidInputs *inputs, const char *const *feeds) {
    g_autoptr(GHashTable) named = g_hash_table_new(NULL, NULL);
    for (const char *const *feed = feeds; feed && *feed; feed++)
        g_hash_table_add(named, (void *)fluid_inputs_find(inputs, *feed));
    GPtrArray *needed = g_ptr_array_new();
    FLUID_EACH (FluidTransform, transform, inputs->transforms)
        if (!feeds || g_hash_table_contains(named, transform))
            g_ptr_array_add(needed, transform);
    return needed;
}

// The source's options, in which a file that is given to an input is given to its column.
static json_t *source_options(const FluidInputs *inputs, const json_t *given) {
    json_t *options = fluid_source_inherit(given, inputs->source);
    json_t *files = json_object_get(options, "files");
    if (!files)
        return options;
    json_t *renamed = json_object(), *file = NULL;
    const char *key = NULL;
    json_object_foreach (files, key, file) {
        const FluidTransform *transform = (const FluidTransform *)fluid_inputs_find(inputs, key);
        const bool is_input = transform && transform->columns->len == 1;
        json_object_set(renamed, is_input ? transform->columns->pdata[0] : key, file);
    }
    json_object_set_new(options, "files", renamed);
    return options;
}

static json_t *values_of(const FluidInput *target) {
    if (g_str_equal(target->type, "text"))
        return json_string("text");
    if (!fluid_input_label(target, 0))
        return json_string("number");
    json_t *values = json_object();
    json_object_update(values, json_object_get(target->options, "map"));
    for (int64_t id = 0; id < target->classes; id++)
        json_object_set_new(values, fluid_input_label(target, id), json_true());
    return values;
}

// Those of the inherited `columns` that hold a target and are not wanted.
static json_t *list_spare_targets(const FluidInputs *inputs, const FluidEncoder *encoder) {
    g_autoptr(json_t) spare = json_object();
    FLUID_EACH (const FluidTransform, transform, inputs->transforms) {
        if (transform->input.role == FLUID_FEATURE)
            continue;
        g_autoptr(json_t) values = values_of(&transform->input);
        FLUID_EACH (const char, column, transform->columns) {
            g_autofree char *folded = fluid_name_fold(column, strlen(column));
            json_object_set(spare, folded, values);
        }
    }
    const FluidRequest request = fluid_encoder_request(encoder, (FluidRequest){0});
    for (int i = 0; i < request.wanted_count; i++) {
        const char *column = request.wanted[i].name;
        g_autofree char *folded = fluid_name_fold(column, strlen(column));
        json_object_del(spare, folded);
    }
    json_t *targets = json_object();
    size_t index = 0;
    const json_t *name = NULL;
    json_array_foreach (json_object_get(inputs->source, "columns"), index, name) {
        g_autofree char *folded =
            fluid_name_fold(json_string_value(name), json_string_length(name));
        json_object_set(targets, json_string_value(name), json_object_get(spare, folded));
    }
    return targets;
}

static void free_text(void *text) {
    g_string_free(text, true);
}

static void free_block(void *data) {
    Block *block = data;
    fluid_table_clear(&block->chunk);
    fluid_table_clear(&block->windows);
    g_free(block);
}

static bool open_source(FluidStream *stream, const FluidInputs *inputs,
                        const FluidStreamRequest *request, FluidError **error) {
    g_autoptr(json_t) options = source_options(inputs, request->source);
    if (request->prompts)
        json_object_del(options, "window");
    stream->selection.unsliced = request->prompts;
    const json_t *window = json_object_get(options, "window");
    if (window && stream->kept->len > 0)
        return fluid_reject(error, "no column can be kept, as the model reads windows of tokens");
    if (window && !(stream->window = fluid_window_new(window, &stream->layout, error)))
        return false;
    stream->selection.threads = fluid_thread_count(request->threads);
    if (inputs->joins && !(stream->joins = fluid_joins_restore(inputs->joins, error)))
        return false;
    if (json_object_get(options, "columns") && !json_object_get(request->source, "columns"))
        stream->targets = list_spare_targets(inputs, stream->encoder);
    const FluidRequest base = {.joins = stream->joins,
                               .threads = request->threads,
                               .notes = request->notes,
                               .guard = request->guard,
                               .targets = stream->targets};
    if (!fluid_encoder_open(stream->encoder, options, base, error))
        return false;
    // Kept cells are the source's, and last until its next chunk.
    const FluidSource *source = fluid_encoder_source(stream->encoder);
    stream->is_stored = fluid_source_is_stored(source);
    stream->reads_ahead =
        stream->is_stored && stream->kept->len == 0 && !fluid_source_is_threaded(source);
    return fluid_encoder_bind(stream->encoder, &stream->layout, false, &stream->audit, error);
}

FluidStream *fluid_stream_open(const FluidInputs *inputs, const FluidStreamRequest *request,
                               FluidError **error) {
    g_autoptr(FluidStream) stream = g_new0(FluidStream, 1);
    g_autoptr(GPtrArray) needed = needed_inputs(inputs, request->feeds);
    stream->trunk = stream;
    stream->blocks = g_ptr_array_new_with_free_func(free_block);
    fluid_layout_init(&stream->layout, needed);
    fluid_batch_init(&stream->batch, &stream->layout);
    fluid_audit_init(&stream->audit, &stream->layout);
    stream->batch_size = inputs->single_rows ? 1 : MAX(request->batch_size, 1);
    stream->notes = request->notes;
    stream->encoder = fluid_encoder_new();
    stream->kept = g_array_new(false, false, sizeof(int));
    stream->texts = g_ptr_array_new_with_free_func(free_text);
    FLUID_EACH (const FluidTransform, transform, needed)
        fluid_encoder_want_input(stream->encoder, transform);
    for (const char *const *name = request->keep; name && *name; name++) {
        const int column = fluid_encoder_want(stream->encoder, *name, NULL, FLUID_FEATURE);
        g_array_append_val(stream->kept, column);
    }
    return open_source(stream, inputs, request, error) ? g_steal_pointer(&stream) : NULL;
}

FluidStream *fluid_stream_branch(FluidStream *trunk) {
    FluidStream *branch = g_new0(FluidStream, 1);
    branch->trunk = trunk;
    branch->selection.unsliced = trunk->selection.unsliced;
    branch->texts = g_ptr_array_new_with_free_func(free_text);
    fluid_batch_init(&branch->batch, &trunk->layout);
    return branch;
}

void fluid_stream_free(FluidStream *stream) {
    if (!stream)
        return;
    fluid_encoder_free(stream->encoder);
    g_clear_pointer(&stream->joins, fluid_joins_free);
    json_decref(stream->targets);
    fluid_window_free(stream->window);
    g_clear_pointer(&stream->blocks, g_ptr_array_unref);
    fluid_selection_clear(&stream->selection);
    fluid_batch_clear(&stream->batch);
    fluid_audit_clear(&stream->audit);
    fluid_layout_clear(&stream->layout);
    g_clear_pointer(&stream->kept, g_array_unref);
    g_ptr_array_unref(stream->texts);
    g_free(stream);
}

const FluidBatch *fluid_stream_batch(const FluidStream *stream) {
    return &stream->batch;
}

static const FluidTable *table_of(const FluidStream *stream) {
    return stream->trunk->window ? &stream->block->windows : &stream->block->chunk;
}

// A block that no branch has: `favourite` if that is one, as the reader's cache holds it.
static Block *spare_block(FluidStream *stream, Block *favourite) {
    if (favourite && favourite->branches == 0)
        return favourite;
    FLUID_EACH (Block, block, stream->blocks)
        if (block->branches == 0)
            return block;
    Block *block = g_new0(Block, 1);
    g_ptr_array_add(stream->blocks, block);
    return block;
}

static bool read_chunk(FluidStream *stream, Block *block, FluidError **error) {
    const FluidChunk *chunk = fluid_source_read(fluid_encoder_source(stream->encoder), error);
    if (!chunk)
        return false;
    fluid_table_reset(&block->chunk);
    fluid_table_reset(&block->windows);
    stream->block = block;
    stream->earlier += stream->end;
    stream->next = stream->end = 0;
    if ((stream->has_ended = chunk->rows == 0)) {
        fluid_audit_report(&stream->audit, &stream->layout, NULL, stream->notes);
        return true;
    }
    if (!fluid_encoder_encode(stream->encoder, &block->chunk, error) ||
        !fluid_table_select_range(&block->chunk, &stream->layout, 0, block->chunk.rows,
                                  &stream->selection, error))
        return false;
    fluid_audit_add(&stream->audit, &stream->layout, &stream->selection);
    if (stream->window && !fluid_window_cut(stream->window, &stream->selection, &block->windows,
                                            &stream->audit, error))
        return false;
    stream->end = table_of(stream)->rows;
    stream->source_rows += stream->chunk_rows = chunk->rows;
    return true;
}

static bool fill(FluidStream *stream, Block *favourite, FluidError **error) {
    while (fluid_stream_drained(stream) && !stream->has_ended)
        if (!read_chunk(stream, spare_block(stream, favourite), error))
            return false;
    return true;
}

bool fluid_stream_fill(FluidStream *stream, FluidError **error) {
    return stream->trunk != stream || fill(stream, stream->block, error);
}

bool fluid_stream_next(FluidStream *stream, FluidError **error) {
    if (!fluid_stream_fill(stream, error))
        return false;
    const FluidLayout *layout = &stream->trunk->layout;
    const int64_t rows = fluid_stream_next_rows(stream);
    stream->first = stream->next;
    stream->next += rows;
    stream->texts_used = 0;
    return fluid_table_select_range(table_of(stream), layout, stream->first, rows,
                                    &stream->selection, error) &&
           fluid_batch_fill(&stream->batch, layout, &stream->selection, error);
}

static int64_t batches_in(const FluidStream *trunk, int64_t rows) {
    return rows / trunk->batch_size + (rows % trunk->batch_size > 0);
}

bool fluid_stream_lend(FluidStream *trunk, FluidStream *branch, int64_t batches,
                       FluidError **error) {
    Block *const before = g_steal_pointer(&branch->block);
    branch->next = branch->end;
    if (before)
        before->branches--;
    if (trunk->reads_ahead && !fill(trunk, before, error))
        return false;
    if (fluid_stream_drained(trunk))
        return true;
    branch->block = trunk->block;
    branch->block->branches++;
    branch->earlier = trunk->earlier;
    branch->next = trunk->next;
    const bool takes_all = batches >= batches_in(trunk, trunk->end - trunk->next);
    trunk->next = branch->end = takes_all ? trunk->end : trunk->next + batches * trunk->batch_size;
    return true;
}

int64_t fluid_stream_batches_ahead(const FluidStream *trunk) {
    const int64_t expected = fluid_source_expected_rows(fluid_encoder_source(trunk->encoder));
    // Rows beyond those expected are another file's, which is taken to be as long.
    const int64_t read = trunk->source_rows <= expected ? trunk->source_rows : 0;
    const int64_t unread = trunk->reads_ahead ? expected - read : 0;
    return batches_in(trunk, trunk->end - trunk->next) +
           unread / MAX(trunk->chunk_rows, 1) * batches_in(trunk, trunk->end);
}

bool fluid_stream_drained(const FluidStream *stream) {
    return stream->next == stream->end;
}

bool fluid_stream_may_wait(const FluidStream *stream) {
    return fluid_stream_drained(stream) && !stream->is_stored;
}

int64_t fluid_stream_position(const FluidStream *stream) {
    return stream->earlier + stream->first;
}

int64_t fluid_stream_rows(const FluidStream *stream) {
    return stream->earlier + stream->next;
}

int64_t fluid_stream_next_rows(const FluidStream *stream) {
    return MIN(stream->trunk->batch_size, stream->end - stream->next);
}

bool fluid_stream_is_table(const FluidStream *stream) {
    const char *format = fluid_source_format(fluid_encoder_source(stream->encoder));
    return strcmp(format, "csv") == 0 || strcmp(format, "tsv") == 0;
}

static void spell_cell(const FluidCell *cell, GString *text) {
    if (cell->kind == FLUID_CELL_LIST) {
        g_string_append_c(text, '[');
        for (uint32_t i = 0; i < cell->length; i++)
            spell_cell(&cell->items[i], i > 0 ? g_string_append_c(text, ',') : text);
        g_string_append_c(text, ']');
    } else if (cell->kind == FLUID_CELL_TEXT) {
        g_autoptr(json_t) string = json_stringn(cell->text, cell->length);
        g_autofree char *quoted = json_dumps(string, JSON_ENCODE_ANY);
        g_string_append(text, quoted);
    } else if (cell->kind == FLUID_CELL_JSON) {
        g_string_append_len(text, cell->text, cell->length);
    } else {
        g_string_append(text, "null");
    }
}

// The dimensions of a row from `axis` on, which start at `*element`.
static void spell_array(const FluidColumn *column, int axis, int64_t *element, GString *text) {
    if (axis == column->shape.rank) {
        char number[FLUID_NUMBER_ROOM];
        const size_t length = fluid_column_print(column, (*element)++, number);
        g_string_append(text, g_ascii_isdigit(number[length - 1]) ? number : "null");
        return;
    }
    g_string_append_c(text, '[');
    for (int64_t i = 0; i < column->shape.dims[axis]; i++)
        spell_array(column, axis + 1, element, i > 0 ? g_string_append_c(text, ',') : text);
    g_string_append_c(text, ']');
}

static void spell_sparse(const FluidColumn *column, int64_t row, GString *text) {
    for (int64_t i = column->offsets[row]; i < column->offsets[row + 1]; i++) {
        char number[FLUID_NUMBER_ROOM];
        fluid_number_print_float(column->values[i], number);
        g_string_append_printf(text, "%s%" G_GINT64_FORMAT ":%s", text->len > 0 ? " " : "",
                               column->indices[i], number);
    }
}

FluidKept fluid_stream_kept(FluidStream *stream, size_t column, int64_t row) {
    const FluidStream *trunk = stream->trunk;
    const FluidChunk *chunk = fluid_source_chunk(fluid_encoder_source(trunk->encoder));
    const int index = g_array_index(trunk->kept, int, column);
    const FluidColumn *source = &chunk->columns[index];
    row = fluid_encoder_origin(trunk->encoder, stream->first + row);
    const FluidCell *cell =
        source->form == FLUID_COLUMN_CELLS ? fluid_chunk_cell(chunk, index, row) : NULL;
    if (cell && cell->kind == FLUID_CELL_MISSING &&
        strcmp(fluid_source_format(chunk->source), "jsonl") == 0 &&
        (cell->length == 0 || (cell->length == 4 && memcmp(cell->text, "null", 4) == 0)))
        return (FluidKept){"null", 4, true};
    if (cell && cell->kind != FLUID_CELL_LIST)
        return (FluidKept){cell->length > 0 ? cell->text : "", cell->length,
                           cell->kind == FLUID_CELL_JSON};
    if (stream->texts_used == stream->texts->len)
        g_ptr_array_add(stream->texts, g_string_new(NULL));
    GString *text = g_string_truncate(stream->texts->pdata[stream->texts_used++], 0);
    if (cell)
        spell_cell(cell, text);
    else if (source->form == FLUID_COLUMN_ARRAY)
        spell_array(source, 0, &(int64_t){row * fluid_shape_count(&source->shape)}, text);
    else
        spell_sparse(source, row, text);
    return (FluidKept){text->str, text->len, source->form != FLUID_COLUMN_SPARSE};
}
