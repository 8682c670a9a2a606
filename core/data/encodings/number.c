#include "core/data/encodings/number.h"

#include <float.h>
#include <inttypes.h>

#include "core/base/random.h"
#include "core/data/encodings/cells.h"

// Bins are fitted to about this many training rows, or fewer if they are wide.
enum { SAMPLE_ROWS = 1 << 16, SAMPLE_VALUES = 1 << 22, COLUMNS_NAMED = 5 };

static const char *const kind_names[] = {"unseen", "number", "date", "datetime", "time", NULL};
static const char *const order_names[] = {"any", "day_first", "month_first", NULL};

// Each [width]. The sums are of differences from `shifts`, so that nothing large cancels.
struct FluidMoments {
    double *counts, *sums, *squares, *shifts, *lows, *highs;
    double storage[];
};

static bool normalizes_by(const FluidNumber *self, const char *method) {
    return g_strcmp0(fluid_get_string(self->base.input.options, "normalize"), method) == 0;
}

bool fluid_number_is_raw(const FluidNumber *self) {
    return self->base.input.role == FLUID_RAW_TARGET || normalizes_by(self, "none");
}

// Needs the columns' widths.
static bool lay_out(FluidNumber *self, FluidError **error) {
    for (guint i = 0; i < self->base.columns->len; i++) {
        FluidNumberColumn *column = &self->columns[i];
        if (column->width < 1 || column->width > FLUID_MAX_WIDTH - self->width)
            return fluid_reject(error, "a row has from 1 to %d numbers", FLUID_MAX_WIDTH);
        column->first = self->width;
        self->width += column->width;
    }
    const size_t width = (size_t)self->width;
    self->base.field_size = width * sizeof(float);
    self->origins = g_new0(double, width);
    self->means = g_new0(float, width);
    self->centers = g_new0(float, width);
    self->scales = g_new0(float, width);
    if (json_object_get(self->base.input.options, "bins"))
        self->bins = g_new0(FluidBins, width);
    return !self->bins || !fluid_transform_is_target(&self->base) ||
           fluid_reject(error, "`bins` encodes features, and this is a target");
}

static bool create(FluidTransform *base, const FluidChunk *chunk, const int *columns,
                   FluidError **error) {
    FluidNumber *self = (FluidNumber *)base;
    self->columns = g_new0(FluidNumberColumn, base->columns->len);
    const int order = fluid_get_choice(base->input.options, "date_order", order_names);
    for (guint i = 0; i < base->columns->len; i++) {
        const FluidShape shape = fluid_chunk_row_shape(chunk, columns[i], 0);
        self->columns[i].width = fluid_shape_count(&shape);
        self->columns[i].order = MAX(order, FLUID_DATE_ANY_ORDER);
    }
    if (!lay_out(self, error))
        return false;
    for (int64_t i = 0; i < self->width; i++)
        self->origins[i] = NAN;
    return true;
}

static void clear(FluidTransform *base) {
    FluidNumber *self = (FluidNumber *)base;
    for (int64_t i = 0; self->bins && i < self->width; i++)
        fluid_bins_clear(&self->bins[i]);
    g_clear_pointer(&self->sample, g_array_unref);
    void *owned[] = {self->columns, self->origins, self->means,  self->centers,
                     self->scales,  self->bins,    self->moments};
    for (size_t i = 0; i < G_N_ELEMENTS(owned); i++)
        g_free(owned[i]);
}

static json_t *save_floats(const float *values, int64_t count) {
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(values[i]));
    return list;
}

static json_t *save(const FluidTransform *base) {
    const FluidNumber *self = (const FluidNumber *)base;
    json_t *columns = json_array(), *origins = json_array(), *bins = json_array();
    for (const FluidNumberColumn *column = self->columns;
         column < self->columns + base->columns->len; column++)
        json_array_append_new(columns, json_pack("{sIssss}", "width", (json_int_t)column->width,
                                                 "kind", kind_names[column->kind], "order",
                                                 order_names[column->order]));
    for (int64_t i = 0; i < self->width; i++) {
        json_array_append_new(origins, json_real(isnan(self->origins[i]) ? 0 : self->origins[i]));
        if (self->bins)
            json_array_append_new(bins, fluid_bins_save(&self->bins[i]));
    }
    return json_pack("{sosososososo}", "columns", columns, "origins", origins, "means",
                     save_floats(self->means, self->width), "centers",
                     save_floats(self->centers, self->width), "scales",
                     save_floats(self->scales, self->width), "bins", bins);
}

static bool restore_floats(const json_t *list, int64_t count, float *values) {
    for (int64_t i = 0; i < count; i++) {
        const json_t *value = json_array_get(list, (size_t)i);
        if (!json_is_number(value) || fabs(json_number_value(value)) > FLT_MAX)
            return false;
        values[i] = (float)json_number_value(value);
    }
    return true;
}

static bool restore(FluidTransform *base, const json_t *state, FluidError **error) {
    FluidNumber *self = (FluidNumber *)base;
    const json_t *origins = json_object_get(state, "origins");
    self->columns = g_new0(FluidNumberColumn, base->columns->len);
    int64_t left = (int64_t)json_array_size(origins);
    for (guint i = 0; i < base->columns->len; i++) {
        const json_t *column = json_array_get(json_object_get(state, "columns"), i);
        const int64_t width = fluid_get_integer(column, "width");
        const int kind = fluid_get_choice(column, "kind", kind_names);
        const int order = fluid_get_choice(column, "order", order_names);
        if (kind < 0 || order < 0 || width < 1 || width > left ||
            (kind >= FLUID_NUMBER_DATE && width > 1))
            return fluid_reject(error, "the description of column %u is wrong", i + 1);
        self->columns[i] = (FluidNumberColumn){0, width, kind, order};
        left -= width;
    }
    if (!lay_out(self, error))
        return false;
    for (size_t i = 0; i < (size_t)self->width; i++) {
        self->origins[i] = json_number_value(json_array_get(origins, i));
        if (self->bins &&
            !fluid_bins_restore(&self->bins[i], json_array_get(json_object_get(state, "bins"), i)))
            return fluid_reject(error, "its bins are wrong");
    }
    return (restore_floats(json_object_get(state, "means"), self->width, self->means) &&
            restore_floats(json_object_get(state, "centers"), self->width, self->centers) &&
            restore_floats(json_object_get(state, "scales"), self->width, self->scales)) ||
           fluid_reject(error, "its statistics are wrong");
}

static FluidMoments *moments_new(int64_t width, const float *first_row) {
    FluidMoments *moments = g_malloc0(sizeof *moments + 6 * (size_t)width * sizeof(double));
    double *at = moments->storage;
    *moments = (FluidMoments){
        at, at + width, at + 2 * width, at + 3 * width, at + 4 * width, at + 5 * width};
    for (int64_t i = 0; i < width; i++) {
        moments->shifts[i] = isnan(first_row[i]) ? 0 : first_row[i];
        moments->lows[i] = INFINITY;
        moments->highs[i] = -INFINITY;
    }
    return moments;
}

FLUID_VECTORISED static void accumulate(const FluidMoments *moments, int64_t width,
                                        const FluidRows *rows) {
    double *counts = moments->counts, *sums = moments->sums, *squares = moments->squares;
    double *shifts = moments->shifts, *lows = moments->lows, *highs = moments->highs;
    for (int64_t row = 0; row < rows->count; row++) {
        const float *field = fluid_rows_field(rows, row);
#pragma omp simd
        for (int64_t i = 0; i < width; i++) {
            const double value = field[i], shift = shifts[i];
            const double low = lows[i], high = highs[i];
            const double difference = (value == value ? value : shift) - shift;
            counts[i] += value == value ? 1.0 : 0.0;
            sums[i] += difference;
            squares[i] += difference * difference;
            lows[i] = value < low ? value : low;
            highs[i] = value > high ? value : high;
        }
    }
}

static bool observe(FluidTransform *base, const FluidRows *rows, int64_t total,
                    G_GNUC_UNUSED FluidError **error) {
    FluidNumber *self = (FluidNumber *)base;
    if (!self->moments) {
        self->moments = moments_new(self->width, fluid_rows_field(rows, 0));
        self->sample = g_array_new(false, false, sizeof(float));
    }
    accumulate(self->moments, self->width, rows);
    for (guint i = 0; i < base->columns->len; i++) {
        FluidNumberColumn *column = &self->columns[i];
        for (int64_t row = 0; column->kind == FLUID_NUMBER_DATE && row < rows->count; row++) {
            const float days = ((const float *)fluid_rows_field(rows, row))[column->first];
            if (days > floorf(days))
                column->kind = FLUID_NUMBER_DATE_AND_TIME;
        }
    }
    const uint64_t wanted = (uint64_t)CLAMP(SAMPLE_VALUES / self->width, 256, SAMPLE_ROWS);
    for (int64_t row = 0; self->bins && row < rows->count; row++)
        if (fluid_random_below(0, (uint64_t)self->observed++, (uint64_t)total) < wanted)
            g_array_append_vals(self->sample, fluid_rows_field(rows, row), (guint)self->width);
    return true;
}

// An element with no value in any training row gets a scale of 0, and so never counts.
static void fit_element(FluidNumber *self, int64_t i, bool is_date) {
    const FluidMoments *moments = self->moments;
    const double count = moments->counts[i];
    if (isnan(self->origins[i]))
        self->origins[i] = 0;
    if (count == 0)
        return;
    const double offset = moments->sums[i] / count;
    self->means[i] = (float)(moments->shifts[i] + offset);
    self->scales[i] = 1;
    if (fluid_number_is_raw(self) && !is_date)
        return;
    const bool is_minmax = normalizes_by(self, "minmax");
    const double range = moments->highs[i] - moments->lows[i];
    const double spread =
        is_minmax ? range : sqrt(fmax(moments->squares[i] / count - offset * offset, 0));
    self->centers[i] = is_minmax ? (float)moments->lows[i] : self->means[i];
    if (range > 0 && spread > FLT_MIN)
        self->scales[i] = (float)(1 / spread);
}

static bool fit(FluidTransform *base, FluidError **error) {
    FluidNumber *self = (FluidNumber *)base;
    const size_t width = (size_t)self->width;
    for (guint i = 0; i < base->columns->len; i++) {
        const FluidNumberColumn *column = &self->columns[i];
        if (fluid_number_is_date(column) && fluid_transform_is_target(base))
            return fluid_reject(error, "column \"%s\" holds dates, which cannot be a target",
                                (const char *)base->columns->pdata[i]);
        for (int64_t at = column->first; at < column->first + column->width; at++)
            fit_element(self, at, fluid_number_is_date(column));
    }
    for (size_t i = 0; self->bins && self->sample->len > 0 && i < width; i++) {
        fluid_bins_clear(&self->bins[i]);
        fluid_bins_fit(&self->bins[i], &g_array_index(self->sample, float, i),
                       self->sample->len / width, width,
                       (int)fluid_get_integer(base->input.options, "bins"));
    }
    g_clear_pointer(&self->moments, g_free);
    g_clear_pointer(&self->sample, g_array_unref);
    return true;
}

static bool declare(FluidTransform *base, G_GNUC_UNUSED FluidError **error) {
    FluidNumber *self = (FluidNumber *)base;
    self->added = fluid_number_count_features(self);
    fluid_transform_add_feed(base, "", FLUID_FLOAT32, FLUID_SHAPE(self->width + self->added), 0);
    return true;
}

FLUID_VECTORISED static void normalize(const FluidNumber *self, const FluidRows *rows,
                                       float *restrict out) {
    const float *means = self->means, *centers = self->centers, *scales = self->scales;
    const int64_t width = self->width;
    for (int64_t row = 0; row < rows->count; row++, out += width + self->added) {
        const float *field = fluid_rows_field(rows, row);
        fluid_rows_fetch_ahead(rows, row, (size_t)width * sizeof *field);
#pragma omp simd
        for (int64_t i = 0; i < width; i++) {
            const float value = field[i], mean = means[i];
            out[i] = ((value == value ? value : mean) - centers[i]) * scales[i];
        }
    }
}

static void fill(const void *context, const FluidRows *rows, int64_t first G_GNUC_UNUSED,
                 void *out) {
    const FluidNumber *self = context;
    normalize(self, rows, out);
    if (self->added > 0)
        fluid_number_add_features(self, rows, (float *)out + self->width,
                                  self->width + self->added);
}

static bool emit(const FluidTransform *base, const FluidRows *rows, FluidTensor *const *tensors,
                 FluidError **error) {
    const FluidNumber *self = (const FluidNumber *)base;
    float *out = fluid_feed_prepare(&base->input.feeds[0], tensors[0], rows->count, error);
    if (out)
        fluid_rows_fill(rows, fill, self, out, (size_t)(self->width + self->added) * sizeof *out);
    return out;
}

FLUID_VECTORISED static void count_missing(const FluidRows *rows, int64_t width,
                                           int64_t *restrict counts) {
    for (int64_t row = 0; row < rows->count; row++) {
        const float *field = fluid_rows_field(rows, row);
        for (int64_t i = 0; i < width; i++)
            counts[i] += field[i] != field[i];
    }
}

static void audit(const FluidTransform *base, const FluidRows *rows, FluidTally *tally) {
    const FluidNumber *self = (const FluidNumber *)base;
    if (!tally->missing_by_element)
        tally->missing_by_element = g_new0(int64_t, (size_t)self->width);
    count_missing(rows, self->width, tally->missing_by_element);
}

static void report(const FluidTransform *base, const FluidTally *tally, const FluidNotes *notes) {
    const FluidNumber *self = (const FluidNumber *)base;
    g_autoptr(GString) list = g_string_new(NULL);
    int64_t total = 0, columns = 0;
    for (guint i = 0; tally->missing_by_element && i < base->columns->len; i++) {
        const FluidNumberColumn *column = &self->columns[i];
        const char *name = base->columns->pdata[i];
        int64_t count = 0;
        for (int64_t at = column->first; at < column->first + column->width; at++)
            count += tally->missing_by_element[at];
        total += count;
        if (count > 0 && columns++ < COLUMNS_NAMED)
            g_string_append_printf(list, "%s%" PRId64 " in \"%s\"", list->len ? ", " : "", count,
                                   name);
        if (column->width == 1 && self->scales[column->first] == 0)
            fluid_note(notes, "column \"%s\" has no value in any training row, so it is fed as 0",
                       name);
    }
    if (total > 0)
        fluid_note(notes, "%" PRId64 " missing value%s became the training mean (%s%s)", total,
                   fluid_plural(total), list->str, columns > COLUMNS_NAMED ? ", ..." : "");
}

void fluid_number_units(const FluidNumber *self, int64_t index, double *scale, double *offset) {
    if (index < 0 || index >= self->width || self->scales[index] == 0)
        return;
    *scale = 1.0 / self->scales[index];
    *offset = self->origins[index] + self->centers[index];
}

const char *fluid_number_column(const FluidNumber *self, int64_t index) {
    for (guint i = 0; index >= 0 && i < self->base.columns->len; i++)
        if (index < self->columns[i].first + self->columns[i].width)
            return self->base.columns->pdata[i];
    return NULL;
}

const FluidEncoding fluid_number_encoding = {
    "number",
    sizeof(FluidNumber),
    .create = create,
    .restore = restore,
    .save = save,
    .clear = clear,
    .read = fluid_number_read,
    .observe = observe,
    .fit = fit,
    .declare = declare,
    .emit = emit,
    .audit = audit,
    .report = report,
};
