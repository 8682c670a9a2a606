// The `tensor` input, which is fed as it is; also a `number` input that holds class ids.
//
// Without LoD the field holds the elements. With it, the extent holds the lengths of each level in
// turn, as uint32_t, and then the elements.
#include <inttypes.h>
#include <string.h>

#include "core/data/encodings/cells.h"
#include "core/data/encodings/encoding.h"

typedef struct {
    FluidTransform base;
    FluidShape shape; // of a row, or of an item of a sequence
    FluidDtype dtype;
    int lod_level;
    size_t row_size;
    int64_t classes; // one more than the largest integer in the training source
} Tensor;

static void lay_out(Tensor *self) {
    self->lod_level = (int)fluid_get_integer(self->base.input.options, "lod_level");
    self->row_size = (size_t)fluid_shape_count(&self->shape) * fluid_dtype_size(self->dtype);
    self->base.has_extent = self->lod_level > 0;
    self->base.field_size = self->base.has_extent ? sizeof(FluidExtent) : self->row_size;
}

static FluidDtype choose_dtype(const FluidInput *input, const FluidColumn *column) {
    const bool is_class = input->role == FLUID_CLASS_TARGET;
    if (json_object_get(input->options, "dtype")) {
        const FluidDtype dtype = fluid_get_dtype(input->options, "dtype");
        return is_class && !fluid_dtype_is_float(dtype) ? FLUID_INT64 : dtype;
    }
    const bool holds_ids = input->role == FLUID_FEATURE && column->form == FLUID_COLUMN_ARRAY &&
                           (column->dtype == FLUID_INT32 || column->dtype == FLUID_INT64);
    return is_class || holds_ids ? FLUID_INT64 : FLUID_FLOAT32;
}

static bool create(FluidTransform *base, const FluidChunk *chunk, const int *columns,
                   FluidError **error) {
    Tensor *self = (Tensor *)base;
    const json_t *options = base->input.options;
    const FluidColumn *column = &chunk->columns[columns[0]];
    if (base->columns->len != 1)
        return fluid_reject(error, "class ids come from one column, not %u", base->columns->len);
    const int levels = (int)fluid_get_integer(options, "lod_level");
    const FluidShape found = fluid_chunk_row_shape(chunk, columns[0], levels);
    const json_t *given = json_object_get(options, "shape");
    g_autoptr(json_t) shape =
        json_array_size(given) ? json_deep_copy(given) : fluid_shape_to_json(&found);
    if (!fluid_row_shape_from_json(shape, &self->shape, error))
        return false;
    self->dtype = choose_dtype(&base->input, column);
    lay_out(self);
    return true;
}

static json_t *save(const FluidTransform *base) {
    const Tensor *self = (const Tensor *)base;
    return json_pack("{sosssI}", "shape", fluid_shape_to_json(&self->shape), "dtype",
                     fluid_dtype_names[self->dtype], "classes", (json_int_t)self->classes);
}

static bool restore(FluidTransform *base, const json_t *state, FluidError **error) {
    Tensor *self = (Tensor *)base;
    const char *dtype = fluid_get_string(state, "dtype");
    self->classes = fluid_get_integer(state, "classes");
    if (!dtype || !fluid_dtype_parse(dtype, &self->dtype) || self->classes < 0)
        return fluid_reject(error, "its dtype or classes are wrong");
    if (!fluid_row_shape_from_json(json_object_get(state, "shape"), &self->shape, error))
        return false;
    lay_out(self);
    return true;
}

// Checks the ids of a row, and counts those of the training source.
static bool take_ids(Tensor *self, const FluidReading *reading, int64_t row, const void *data,
                     size_t size, FluidError **error) {
    if (self->dtype != FLUID_INT64 && self->dtype != FLUID_INT32)
        return true;
    const int64_t limit = fluid_get_integer(self->base.input.options, "classes");
    const bool is_id = limit > 0 || self->base.input.role == FLUID_CLASS_TARGET;
    for (size_t i = 0; i < size / fluid_dtype_size(self->dtype); i++) {
        const int64_t id =
            self->dtype == FLUID_INT64 ? ((const int64_t *)data)[i] : ((const int32_t *)data)[i];
        if (is_id && (id < 0 || (limit > 0 && id >= limit)))
            return fluid_reading_reject(reading, row, error,
                                        "%" PRId64 " is not a class id, as those count from 0%s; "
                                        "a category input takes any labels",
                                        id, limit > 0 ? " and stay below `classes`" : "");
        if (reading->is_training && !self->base.is_fitted && id < INT64_MAX)
            self->classes = MAX(self->classes, id + 1);
    }
    return true;
}

static bool store(Tensor *self, const FluidReading *reading, int64_t row, const FluidLod *lod,
                  const void *data, size_t size, FluidError **error) {
    if (!take_ids(self, reading, row, data, size, error))
        return false;
    if (self->lod_level == 0)
        return memcpy(fluid_reading_field(reading, row), data, size);
    FluidBuffer *bytes = reading->scratch;
    bytes->used = 0;
    for (int level = 0; level < lod->levels; level++) {
        const int64_t count = fluid_lod_sequences(lod, level);
        const int64_t *offsets = fluid_lod_offsets(lod, level);
        uint32_t *lengths = fluid_buffer_extend(bytes, (size_t)count * sizeof *lengths, error);
        if (!lengths)
            return false;
        for (int64_t i = 0; i < count; i++)
            lengths[i] = (uint32_t)(offsets[i + 1] - offsets[i]);
    }
    void *elements = fluid_buffer_extend(bytes, size, error);
    if (elements && size > 0)
        memcpy(elements, data, size);
    return elements && fluid_reading_store(reading, row, bytes->data, bytes->used, error);
}

FLUID_VECTORISED static bool all_finite(const float *values, int64_t count) {
    int faults = 0;
    for (int64_t i = 0; i < count; i++)
        faults |= !(fabsf(values[i]) < INFINITY);
    return !faults;
}

// The conversions that are common enough for a loop of their own. False if this is none of them, or
// if an element may not fit.
FLUID_VECTORISED static bool convert_quickly(const void *from, FluidDtype have, int64_t count,
                                             void *restrict to, FluidDtype want) {
#define CONVERT(From, To)                                                                          \
    for (int64_t i = 0; i < count; i++)                                                            \
    ((To *)to)[i] = (To)((const From *)from)[i]
    if (want == FLUID_INT64 && have == FLUID_INT32)
        CONVERT(int32_t, int64_t);
    else if (want == FLUID_INT64 && have == FLUID_UINT8)
        CONVERT(uint8_t, int64_t);
    else if (want == FLUID_FLOAT32 && have == FLUID_UINT8)
        CONVERT(uint8_t, float);
    else if (want == FLUID_FLOAT32 && have == FLUID_FLOAT64)
        CONVERT(double, float);
    else
        return false;
#undef CONVERT
    return have != FLUID_FLOAT64 || all_finite(to, count);
}

// A row of an array column as elements of `dtype`, converted into `room` if they have to be.
static const void *convert(const FluidColumn *column, int64_t row, int64_t count, FluidDtype dtype,
                           uint8_t *room, FluidError **error) {
    const void *data =
        (const uint8_t *)column->data + (size_t)(row * count) * fluid_dtype_size(column->dtype);
    if (column->dtype == dtype &&
        (!fluid_dtype_is_float(dtype) || (dtype == FLUID_FLOAT32 && all_finite(data, count))))
        return data;
    if (convert_quickly(data, column->dtype, count, room, dtype))
        return room;
    for (int64_t i = 0; i < count; i++) {
        FluidScalar scalar = {0};
        fluid_column_widen(column, row * count + i, 1, &scalar.real);
        if (!fluid_scalar_store(scalar, dtype, room + (size_t)i * fluid_dtype_size(dtype), error))
            return NULL;
    }
    return room;
}

// Takes a whole chunk at once if it is finite float32 that fills the records.
static bool copy_floats(const Tensor *self, const FluidReading *reading,
                        const FluidColumn *column) {
    const size_t size = (size_t)reading->chunk->rows * self->row_size;
    return self->dtype == FLUID_FLOAT32 && column->dtype == FLUID_FLOAT32 && self->lod_level == 0 &&
           reading->stride == self->row_size &&
           all_finite(column->data, (int64_t)(size / sizeof(float))) &&
           memcpy(reading->fields, column->data, size);
}

// With LoD, each row of the array is one sequence.
static bool read_array(Tensor *self, const FluidReading *reading, FluidFeeder *feeder,
                       FluidError **error) {
    const FluidColumn *column = &reading->chunk->columns[reading->columns[0]];
    const int64_t count = fluid_shape_count(&column->shape),
                  width = fluid_shape_count(&self->shape);
    if (self->lod_level > 1 || (self->lod_level == 1 ? count % width != 0 : count != width))
        return fluid_reading_reject(reading, 0, error,
                                    "its rows have shape %s, but the input has shape %s and "
                                    "lod_level %d",
                                    fluid_shape_text(&column->shape).text,
                                    fluid_shape_text(&self->shape).text, self->lod_level);
    if (copy_floats(self, reading, column))
        return true;
    fluid_lod_reset(&feeder->lod, 1);
    fluid_lod_append(&feeder->lod, 0, count / width);
    const size_t size = (size_t)count * fluid_dtype_size(self->dtype);
    uint8_t *room = fluid_buffer_extend(&feeder->values, size, error);
    for (int64_t row = 0; room && row < reading->chunk->rows; row++) {
        g_autoptr(FluidError) cause = NULL;
        const void *data = convert(column, row, count, self->dtype, room, &cause);
        if (!data)
            return fluid_reading_reject(reading, row, error, "%s", cause->message);
        if (!store(self, reading, row, &feeder->lod, data, size, error))
            return false;
    }
    return room;
}

static bool read_rows(FluidTransform *base, const FluidReading *reading, FluidError **error) {
    Tensor *self = (Tensor *)base;
    const FluidChunk *chunk = reading->chunk;
    const int column = reading->columns[0];
    g_auto(FluidFeeder) feeder = {0};
    if (chunk->columns[column].form == FLUID_COLUMN_ARRAY)
        return read_array(self, reading, &feeder, error);
    const FluidFeed feed = fluid_feed_of_rows(self->dtype, self->shape, self->lod_level);
    for (int64_t row = 0; row < chunk->rows; row++) {
        if (fluid_transform_is_target(base) &&
            fluid_chunk_cell(chunk, column, row)->kind == FLUID_CELL_MISSING)
            reading->dropped[row] = true;
        else if (!fluid_feeder_read_cell(&feeder, &feed, chunk, column, row, error) ||
                 !store(self, reading, row, &feeder.lod, feeder.values.data, feeder.values.used,
                        error))
            return false;
    }
    return true;
}

static bool declare(FluidTransform *base, G_GNUC_UNUSED FluidError **error) {
    const Tensor *self = (const Tensor *)base;
    const int64_t given = fluid_get_integer(base->input.options, "classes");
    base->input.classes = given > 0 ? given : self->classes;
    fluid_transform_add_feed(base, "", self->dtype, self->shape, self->lod_level);
    return true;
}

// The elements of a sequence. Its lengths are appended to `lod`, unless that is NULL.
static const void *unpack(const Tensor *self, const FluidRows *rows, int64_t row, FluidLod *lod,
                          int64_t *items) {
    size_t size = 0;
    const uint32_t *lengths = fluid_rows_extent(rows, row, &size);
    *items = 1;
    for (int level = 0; level < self->lod_level; level++) {
        const int64_t sequences = *items;
        *items = 0;
        for (int64_t i = 0; i < sequences; i++, lengths++) {
            *items += *lengths;
            if (lod)
                fluid_lod_append(lod, level, *lengths);
        }
    }
    return lengths;
}

static void copy_rows(const void *context, const FluidRows *rows, int64_t first G_GNUC_UNUSED,
                      void *out) {
    const size_t size = ((const Tensor *)context)->row_size;
    for (int64_t row = 0; row < rows->count; row++) {
        fluid_rows_fetch_ahead(rows, row, size);
        out = mempcpy(out, fluid_rows_field(rows, row), size);
    }
}

static bool emit(const FluidTransform *base, const FluidRows *rows, FluidTensor *const *tensors,
                 FluidError **error) {
    const Tensor *self = (const Tensor *)base;
    int64_t total = base->has_extent ? 0 : rows->count, items = 1;
    for (int64_t row = 0; base->has_extent && row < rows->count; row++) {
        unpack(self, rows, row, NULL, &items);
        total += items;
    }
    uint8_t *data = fluid_feed_prepare(&base->input.feeds[0], tensors[0], total, error);
    if (data && !base->has_extent)
        fluid_rows_fill(rows, copy_rows, self, data, self->row_size);
    for (int64_t row = 0; data && base->has_extent && row < rows->count; row++) {
        const void *elements = unpack(self, rows, row, &tensors[0]->lod, &items);
        data = mempcpy(data, elements, (size_t)items * self->row_size);
    }
    return data;
}

const FluidEncoding fluid_tensor_encoding = {
    "tensor",     sizeof(Tensor),    .create = create,   .restore = restore,
    .save = save, .read = read_rows, .declare = declare, .emit = emit,
};
