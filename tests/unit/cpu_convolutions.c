// The CPU's convolutions, by every method, against the definition in double precision and PyTorch.
#include <math.h>

#include "core/base/schema.h"
#include "tests/support/epilogue.h"
#include "tests/support/main.h"

typedef struct {
    int64_t x, w, y;
} Counts;

static Counts counts_of(const FluidConv *c) {
    return (Counts){c->batch * c->height.input * c->width.input * c->channels,
                    c->filters * c->channels / c->groups * c->height.taps * c->width.taps,
                    c->batch * c->height.output * c->width.output * c->filters};
}

// The position of x that a tap of an output reads, or -1.
static int64_t position(const FluidConvAxis *axis, int64_t output, int64_t tap) {
    const int64_t at = output * axis->stride + tap * axis->dilation - axis->before;
    return at >= 0 && at < axis->input ? at : -1;
}

// Adds up the terms between one pixel of x and one of y that belong to element `index` of the
// result.
static double terms_of(const Rig *rig, const FluidConv *c, int64_t index, int64_t x_pixel,
                       int64_t y_pixel, int64_t tap) {
    const int64_t depth = c->channels / c->groups, share = c->filters / c->groups;
    const int64_t taps = c->height.taps * c->width.taps;
    const int64_t x = x_pixel * c->channels, y = y_pixel * c->filters;
    double sum = 0;
    if (c->pass == FLUID_CONV_FORWARD) {
        const int64_t f = index % c->filters;
        for (int64_t i = 0; i < depth; i++)
            sum += rig_get(rig, c->x, x + f / share * depth + i) *
                   rig_get(rig, c->w, (f * depth + i) * taps + tap);
    } else if (c->pass == FLUID_CONV_INPUT_GRADIENT) {
        const int64_t group = index % c->channels / depth;
        for (int64_t f = group * share; f < (group + 1) * share; f++)
            sum += rig_get(rig, c->y, y + f) *
                   rig_get(rig, c->w, (f * depth + index % depth) * taps + tap);
    } else {
        const int64_t f = index / taps / depth;
        sum = rig_get(rig, c->x, x + f / share * depth + index / taps % depth) *
              rig_get(rig, c->y, y + f);
    }
    return sum;
}

// The output whose tap reads position `at` of x, or -1.
static int64_t reader(const FluidConvAxis *axis, int64_t at, int64_t tap) {
    for (int64_t output = 0; output < axis->output; output++)
        if (position(axis, output, tap) == at)
            return output;
    return -1;
}

static double element_of(const Rig *rig, const FluidConv *c, int64_t index) {
    const FluidConvAxis *h = &c->height, *w = &c->width;
    const int64_t taps = h->taps * w->taps, area = h->output * w->output;
    const bool sums = c->pass == FLUID_CONV_FILTER_GRADIENT;
    double sum = 0;
    for (int64_t term = 0; term < (sums ? c->batch * area : taps); term++) {
        const int64_t tap = sums ? index % taps : term, r = tap / w->taps, s = tap % w->taps;
        int64_t n = 0, p = 0, q = 0;
        if (c->pass == FLUID_CONV_INPUT_GRADIENT) {
            const int64_t pixel = index / c->channels;
            n = pixel / w->input / h->input;
            p = reader(h, pixel / w->input % h->input, r);
            q = reader(w, pixel % w->input, s);
        } else {
            const int64_t pixel = sums ? term : index / c->filters;
            n = pixel / area;
            p = pixel % area / w->output;
            q = pixel % w->output;
        }
        if (p >= 0 && q >= 0 && position(h, p, r) >= 0 && position(w, q, s) >= 0)
            sum += terms_of(rig, c, index,
                            (n * h->input + position(h, p, r)) * w->input + position(w, q, s),
                            n * area + p * w->output + q, tap);
    }
    return sum;
}

static int64_t result_count(const FluidConv *conv) {
    const Counts counts = counts_of(conv);
    return (const int64_t[]){counts.y, counts.x, counts.w}[conv->pass];
}

// Gives the launch a result of its own, and returns it.
static void *add_result(Rig *rig, FluidConv *conv) {
    void **slots[] = {&conv->y, &conv->x, &conv->w};
    return *slots[conv->pass] = rig_array(rig, result_count(conv), -1, 1);
}

// A routine with an update in it is a training step, which chooses its method by the batch.
static void run(Rig *rig, const FluidConv *conv, bool training) {
    const FluidLaunch launches[] = {
        {FLUID_PRIMITIVE_CONV, .conv = *conv},
        {FLUID_PRIMITIVE_UPDATE, .update = {.dtype = rig->dtype, .rate = &(double){0}}},
    };
    ck_assert_int_eq(rig_run_all(rig, launches, training ? 2 : 1), FLUID_NO_FAULT);
}

// Winograd's errors are some tens of times those of a plain sum.
static double slack_of(const FluidConv *conv) {
    return 8 + 150 * sqrt(fluid_conv_products(conv) / (double)MAX(result_count(conv), 1));
}

// Of a large result, every `step`th element is checked.
static void try_pass(Rig *rig, FluidConv conv, bool training) {
    const bool sums = conv.pass == FLUID_CONV_FILTER_GRADIENT;
    const int64_t count = result_count(&conv);
    const int64_t columns = conv.pass == FLUID_CONV_FORWARD ? conv.filters : conv.channels;
    void *result = add_result(rig, &conv);
    conv.constant_w = !training && !sums && rig_flip(rig);
    if (!sums)
        conv.epilogue = draw_epilogue(rig, result, count, columns);
    if (rig_flip(rig))
        conv.epilogue.addend = conv.epilogue.bias = NULL;
    const FluidEpilogue epilogue = kept_epilogue(rig, conv.epilogue, count);
    run(rig, &conv, training);

    int64_t step = MAX((int64_t)(fluid_conv_products(&conv) / 8000), count / 200) | 1;
    while (columns % step == 0 && step > 1)
        step += 2;
    for (int64_t index = count - 1; index >= 0; index -= step)
        rig_expect(rig, rig_get(rig, result, index),
                   finished(rig, &epilogue, element_of(rig, &conv, index), index, index % columns),
                   slack_of(&conv));
}

// The formula of tests/record/convolutions.py. Bfloat16 holds these numbers exactly.
static void *filled(Rig *rig, int64_t salt, int64_t count) {
    void *array = rig_array(rig, count, 0, 0);
    for (int64_t i = 0; i < count; i++)
        rig_set(rig, array, i, (double)((i * i + salt * i) % 251 - 125) / 128);
    return array;
}

static void try_conv(Rig *rig, FluidConv conv) {
    const Counts counts = counts_of(&conv);
    conv.dtype = rig->dtype;
    const bool narrow = conv.precision == FLUID_BFLOAT16;
    conv.x = narrow ? filled(rig, 1, counts.x) : rig_array(rig, counts.x, -1, 1);
    conv.w = narrow ? filled(rig, 2, counts.w) : rig_array(rig, counts.w, -1, 1);
    conv.y = narrow ? filled(rig, 3, counts.y) : rig_array(rig, counts.y, -1, 1);
    conv.precision = rig->dtype == FLUID_FLOAT32 ? conv.precision : FLUID_AS_STORED;
    const int passes = rig->threads_change_bits ? 3 : 2;
    for (conv.pass = FLUID_CONV_FORWARD; (int)conv.pass < passes; conv.pass++)
        try_pass(rig, conv, rig->threads_change_bits);
}

static FluidConvAxis axis_of(int64_t input, int64_t taps, int64_t stride, int64_t dilation,
                             int64_t before, int64_t after) {
    const int64_t span = (taps - 1) * dilation + 1;
    input = MAX(input, span - before - after);
    return (FluidConvAxis){
        input, (input + before + after - span) / stride + 1, taps, stride, dilation, before};
}

static FluidConvAxis draw_axis(Rig *rig, int64_t taps, int64_t most_step) {
    const int64_t input = rig_integer(rig, 1, 11), stride = rig_integer(rig, 1, most_step);
    const int64_t dilation = rig_integer(rig, 1, most_step), before = rig_integer(rig, 0, 3);
    return axis_of(input, taps, stride, dilation, before, rig_integer(rig, 0, 3));
}

typedef enum { GENERAL, GROUPED, DEPTHWISE, THIN, WINOGRAD, POINTWISE, KINDS } Kind;

static FluidConv draw_conv(Rig *rig, Kind kind) {
    FluidConv conv = {.batch = rig_integer(rig, 1, 3), .groups = 1};
    const int64_t side = kind == WINOGRAD ? 3 + 2 * rig_integer(rig, 0, 1) : 0;
    conv.height = draw_axis(rig, side ? side : rig_integer(rig, 1, 4), side ? 1 : 3);
    conv.width = draw_axis(rig, side ? side : rig_integer(rig, 1, 4), side ? 1 : 3);
    conv.channels = rig_integer(rig, side ? 8 : 1, kind == GROUPED ? 9 : 36);
    conv.filters = rig_integer(rig, side ? 8 : 1, kind == GROUPED ? 20 : 70);
    if (kind == GROUPED || (kind == WINOGRAD && conv.filters < 20))
        conv.groups = rig_integer(rig, 2, 3);
    conv.channels *= conv.groups;
    conv.filters *= conv.groups;
    if (kind == DEPTHWISE)
        conv.channels = conv.groups = conv.filters;
    if (kind == THIN)
        *(rig_flip(rig) ? &conv.channels : &conv.filters) = rig_integer(rig, 1, 3);
    if (kind == POINTWISE)
        conv.height = conv.width = axis_of(conv.width.input, 1, 1, 1, 0, 0);
    return conv;
}

static void try_shapes(Rig *rig, int rounds) {
    // Batch, channels, filters, groups, side, taps, stride and padding: past a block, a slab and a
    // layer of depth, with the smallest tile, with fewer tiles in y than in x, and empty.
    static const int64_t shapes[][8] = {
        {2, 3, 5, 1, 30, 3, 1, 1},   {2, 16, 16, 1, 22, 3, 1, 1}, {7, 70, 136, 1, 2, 3, 1, 1},
        {1, 64, 64, 1, 9, 1, 2, 0},  {2, 1, 20, 1, 20, 5, 1, 0},  {1, 24, 24, 24, 33, 3, 2, 1},
        {7, 20, 50, 1, 12, 5, 1, 0}, {5, 40, 40, 2, 10, 3, 1, 0}, {5, 270, 270, 270, 10, 3, 1, 1},
        {0, 4, 4, 1, 5, 3, 1, 1},    {2, 16, 16, 1, 0, 3, 1, 2},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++) {
        const int64_t *s = shapes[i];
        const FluidConvAxis axis = axis_of(s[4], s[5], s[6], 1, s[7], s[7]);
        try_conv(rig, (FluidConv){.batch = s[0], s[1], s[2], s[3], axis, axis});
    }
    for (int round = 0; round < rounds * KINDS; round++)
        try_conv(rig, draw_conv(rig, (Kind)(round % KINDS)));
}

static void inference(Rig *rig) {
    try_shapes(rig, 4);
}

static void training(Rig *rig) {
    rig->threads_change_bits = true;
    try_shapes(rig, 5);
}

static void few(Rig *rig) {
    rig->threads_change_bits = true;
    for (int kind = 0; kind < KINDS; kind++)
        try_conv(rig, draw_conv(rig, (Kind)kind));
}

static void in_bfloat16(Rig *rig) {
    rig->threads_change_bits = true;
    for (int round = 0; round < 12; round++) {
        FluidConv conv = draw_conv(rig, GENERAL);
        conv.batch++;
        conv.channels += 15;
        conv.precision = FLUID_BFLOAT16;
        try_conv(rig, conv);
    }
}

// The element of the unpooled y that is the first greatest for element `index` of the pooled one.
static int64_t winner_of(const Rig *rig, const FluidConv *plain, int64_t index) {
    const int64_t filters = plain->filters, width = plain->width.output, pixel = index / filters;
    const int64_t first = pixel / (width / 2) * 2 * width + pixel % (width / 2) * 2;
    int64_t winner = first * filters + index % filters;
    for (int corner = 1; corner < 4; corner++) {
        const int64_t other = (first + corner / 2 * width + corner % 2) * filters + index % filters;
        if (element_of(rig, plain, other) > element_of(rig, plain, winner))
            winner = other;
    }
    return winner;
}

// `plain` has even sides. Its sums are exact, so rounding decides no choice.
static void try_pooled(Rig *rig, FluidConv plain, bool training) {
    const Counts counts = counts_of(&plain);
    plain.dtype = rig->dtype;
    plain.x = filled(rig, 1, counts.x);
    plain.w = filled(rig, 2, counts.w);
    plain.y = rig_array(rig, counts.y, 0, 0);
    FluidConv conv = plain;
    conv.pooled = true;
    conv.height.output /= 2;
    conv.width.output /= 2;
    conv.constant_w = !training;
    conv.choices = training ? rig_array(rig, counts.y / 4, 0, 0) : NULL;
    conv.epilogue = (FluidEpilogue){.bias = rig_array(rig, conv.filters, -1, 1)};
    conv.epilogue.activation.function = rig_flip(rig) ? FLUID_RELU : FLUID_TANH;
    add_result(rig, &conv);
    run(rig, &conv, training);
    for (int64_t i = 0; i < counts.y / 4; i++) {
        const int64_t winner = winner_of(rig, &plain, i);
        const double sum = element_of(rig, &plain, winner), y = rig_get(rig, conv.y, i);
        rig_expect(rig, y, finished(rig, &conv.epilogue, sum, i, i % conv.filters), 8);
        rig_set(rig, plain.y, winner, y); // which serves as its own gradient
    }
    if (!training)
        return;
    plain.pass = conv.pass = FLUID_CONV_FILTER_GRADIENT;
    conv.epilogue = (FluidEpilogue){0};
    add_result(rig, &conv);
    run(rig, &conv, true);
    for (int64_t i = 0; i < counts.w; i += 1 + counts.w / 60)
        rig_expect(rig, rig_get(rig, conv.w, i), element_of(rig, &plain, i), slack_of(&conv));
}

static void pooled(Rig *rig) {
    rig->threads_change_bits = true;
    if (rig->device->place.kind != FLUID_PLACE_CPU)
        return;
    // Past a block with and without padding, and with no pictures.
    for (int i = 0; i < 3; i++) {
        const FluidConvAxis axis = axis_of(36, 3, 1, 1, i % 2, i % 2);
        try_pooled(rig, (FluidConv){.batch = 2 - i, 1, 3, 1, axis, axis}, true);
    }
    for (int round = 0; round < 16; round++) {
        FluidConv conv = draw_conv(rig, GENERAL);
        conv.channels = 1 + round % 3;
        conv.height.output += conv.height.output % 2;
        conv.width.output += conv.width.output % 2;
        try_pooled(rig, conv, round % 4 > 0);
    }
}

// With more threads, the parts form a grid over cells and units, and some have nothing to do.
static void grids(Rig *rig) {
    FluidDevice *own = rig->device;
    const FluidCpuOptions options = {4 + 2 * own->threads, fluid_cpu_variant(0),
                                     FLUID_GEMM_BUILT_IN, true};
    rig->device = fluid_cpu_open(&options);
    few(rig);
    fluid_device_close(rig->device);
    rig->device = own;
}

static int64_t item(const json_t *row, const char *key, size_t index) {
    return json_integer_value(json_array_get(json_object_get(row, key), index));
}

static FluidConvAxis recorded_axis(const json_t *row, size_t i) {
    return axis_of(item(row, "input", i), item(row, "taps", i), item(row, "stride", i),
                   item(row, "dilation", i), item(row, "padding", 2 * i),
                   item(row, "padding", 2 * i + 1));
}

static void try_recorded(Rig *rig, const json_t *row) {
    FluidConv given = {.dtype = rig->dtype,
                       fluid_get_integer(row, "batch"),
                       fluid_get_integer(row, "channels"),
                       fluid_get_integer(row, "filters"),
                       fluid_get_integer(row, "groups"),
                       recorded_axis(row, 0),
                       recorded_axis(row, 1)};
    given.x = filled(rig, 1, counts_of(&given).x);
    given.w = filled(rig, 2, counts_of(&given).w);
    given.y = filled(rig, 3, counts_of(&given).y);
    for (; given.pass <= FLUID_CONV_FILTER_GRADIENT; given.pass++) {
        FluidConv conv = given;
        const void *result = add_result(rig, &conv);
        run(rig, &conv, true);
        size_t i = 0;
        const json_t *sample = NULL;
        json_array_foreach (json_array_get(json_object_get(row, "samples"), conv.pass), i, sample)
            rig_expect(rig, rig_get(rig, result, json_integer_value(json_array_get(sample, 0))),
                       json_number_value(json_array_get(sample, 1)), slack_of(&conv));
    }
}

static void recorded(Rig *rig) {
    rig->threads_change_bits = true;
    g_autofree char *text = NULL;
    ck_assert(g_file_get_contents("testdata/convolutions.jsonl", &text, NULL, NULL));
    g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", 0);
    for (guint i = 0; lines[i]; i++) {
        g_autoptr(json_t) row = json_loads(lines[i], 0, NULL);
        try_recorded(rig, row);
    }
}

START_TEST(outputs_and_gradients_match_pytorch) {
    static const FluidGemmProvider providers[] = {FLUID_GEMM_BUILT_IN, FLUID_GEMM_ONEDNN,
                                                  FLUID_GEMM_OPENBLAS};
    rig_try_everywhere(recorded, providers[_i]);
}
END_TEST

START_TEST(every_method_follows_the_definition) {
    rig_try_everywhere((Scenario *[]){inference, training, in_bfloat16, grids, pooled}[_i],
                       FLUID_GEMM_BUILT_IN);
}
END_TEST

START_TEST(libraries_follow_the_definition) {
    rig_try_everywhere(few, _i ? FLUID_GEMM_ONEDNN : FLUID_GEMM_OPENBLAS);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, outputs_and_gradients_match_pytorch, 0, 3);
    tcase_add_loop_test(tests, every_method_follows_the_definition, 0, 5);
    tcase_add_loop_test(tests, libraries_follow_the_definition, 0, 2);
}
