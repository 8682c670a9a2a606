// Convolutions of pictures, and their transposes.
#include "core/ops/parameter.h"
#include "core/ops/picture.h"

#define MOST_STEP 4096 // of a stride, a dilation or a padding, which all size working memory

static const char *const axis_names[] = {"height", "width"};

static bool check_steps(const json_t *attributes, FluidError **error) {
    static const char *const keys[] = {"stride", "dilation", "padding"};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        const json_t *list = json_object_get(attributes, keys[i]);
        for (size_t j = 0; j < json_array_size(list); j++)
            if (json_integer_value(json_array_get(list, j)) > MOST_STEP)
                return fluid_reject(error, "%s is at most %d", keys[i], MOST_STEP);
    }
    return fluid_expect_pair(attributes, "stride", error) &&
           fluid_expect_pair(attributes, "dilation", error) &&
           fluid_expect_padding(attributes, "padding", error) &&
           (!json_object_get(attributes, "output_size") ||
            fluid_expect_pair(attributes, "output_size", error));
}

static int64_t span_of(const FluidConvAxis *axis) {
    return (axis->taps - 1) * axis->dilation + 1;
}

// Completes an axis from its input.
static bool measure_output(const json_t *attributes, int index, FluidConvAxis *axis,
                           FluidError **error) {
    const FluidPadding padding =
        fluid_get_padding(attributes, "padding", index, axis->input, span_of(axis), axis->stride);
    const int64_t padded = axis->input + padding.before + padding.after;
    axis->before = padding.before;
    axis->output = (padded - span_of(axis)) / axis->stride + 1;
    return padded >= span_of(axis) ||
           fluid_reject(error,
                        "the filter spans %" PRId64 " pixels, but the input's %s is only %" PRId64
                        " with its padding",
                        span_of(axis), axis_names[index], padded);
}

// Completes an axis from its output, which is the input of the transposed op.
static bool measure_input(const json_t *attributes, int index, FluidConvAxis *axis,
                          FluidError **error) {
    const int64_t wanted = fluid_get_pair(attributes, "output_size", index);
    const int64_t full = axis->output * axis->stride;
    const FluidPadding padding = fluid_get_padding(
        attributes, "padding", index, wanted ? wanted : full, span_of(axis), axis->stride);
    const bool same = g_strcmp0(fluid_get_string(attributes, "padding_algorithm"), "SAME") == 0;
    const int64_t least =
        full - axis->stride + (same ? 1 : span_of(axis) - padding.before - padding.after);
    axis->before = padding.before;
    axis->input = wanted ? wanted : same ? full : least;
    if (axis->input < 1)
        return fluid_reject(error, "the padding leaves nothing of the output's %s",
                            axis_names[index]);
    return (axis->input >= least && axis->input < least + axis->stride) ||
           fluid_reject(error,
                        "output_size asks for a %s of %" PRId64
                        ", but these filters and strides give from %" PRId64 " to %" PRId64,
                        axis_names[index], wanted, least, least + axis->stride - 1);
}

static bool is_transposed(const FluidOperator *op) {
    return op->type->detail != NULL;
}

static bool measure_axis(const FluidOperator *op, int index, int64_t size, FluidConvAxis *axis,
                         FluidError **error) {
    *axis =
        (FluidConvAxis){size, size, fluid_operator_variable(op, "filter")->shape.dims[2 + index],
                        fluid_get_pair(op->attributes, "stride", index),
                        fluid_get_pair(op->attributes, "dilation", index)};
    if (size == FLUID_UNKNOWN)
        return true;
    if (!(is_transposed(op) ? measure_input : measure_output)(op->attributes, index, axis, error))
        return false;
    axis->output /= op->pooled ? 2 : 1;
    return true;
}

// The op's launch, but for its pass and its addresses. A transposed op's input is the launch's y.
static bool measure(const FluidOperator *op, FluidConv *conv, FluidError **error) {
    const FluidVariable *input = fluid_operator_variable(op, "input");
    const int64_t *filter = fluid_operator_variable(op, "filter")->shape.dims;
    const FluidPicture picture = fluid_picture_of(op->attributes, input);
    const int64_t groups = fluid_get_integer(op->attributes, "groups");
    *conv = (FluidConv){.dtype = input->dtype,
                        picture.batch,
                        filter[1] * groups,
                        filter[0],
                        groups,
                        .pooled = op->pooled};
    return measure_axis(op, 0, picture.size[0], &conv->height, error) &&
           measure_axis(op, 1, picture.size[1], &conv->width, error);
}

static bool check_filter(const FluidOperator *op, FluidError **error) {
    const FluidVariable *x = fluid_operator_variable(op, "input");
    const FluidVariable *filter = fluid_operator_variable(op, "filter");
    const int64_t groups = fluid_get_integer(op->attributes, "groups"), *dims = filter->shape.dims;
    if (!fluid_expect_dtype(filter, x->dtype, error))
        return false;
    if (filter->shape.rank != 4 || fluid_shape_count(&filter->shape) < 1)
        return fluid_reject_shapes(error, x, filter, "a filter needs four axes of known sizes");
    if (dims[0] % groups != 0)
        return fluid_reject_shapes(error, x, filter, "groups must divide the filter's first axis");
    const int64_t channels = fluid_picture_of(op->attributes, x).channels;
    if (dims[1] > FLUID_MAX_ELEMENTS / groups ||
        !fluid_dims_agree(channels, is_transposed(op) ? dims[0] : dims[1] * groups))
        return fluid_reject_shapes(
            error, x, filter,
            is_transposed(op) ? "the filter's first axis must be the channels"
                              : "the filter's second axis must be the channels of a group");
    return true;
}

static bool infer(const FluidOperator *op, FluidError **error) {
    const FluidVariable *x = fluid_operator_variable(op, "input");
    const FluidVariable *bias = fluid_operator_variable(op, "bias");
    FluidConv conv;
    if (!fluid_expect_pictures(x, error) || !check_steps(op->attributes, error) ||
        !check_filter(op, error) || !measure(op, &conv, error))
        return false;
    const FluidPicture out =
        is_transposed(op)
            ? (FluidPicture){conv.batch, conv.channels, {conv.height.input, conv.width.input}}
            : (FluidPicture){conv.batch, conv.filters, {conv.height.output, conv.width.output}};
    fluid_operator_variable(op, "out")->shape = fluid_picture_shape(op->attributes, &out);
    FluidVariable *choices = fluid_operator_variable(op, "choices");
    if (choices)
        fluid_shape_choices(choices, fluid_operator_variable(op, "out"));
    return !bias || (fluid_expect_dtype(bias, x->dtype, error) &&
                     (fluid_shape_equal(&bias->shape, &FLUID_SHAPE(out.channels)) ||
                      fluid_reject_shapes(error, fluid_operator_variable(op, "filter"), bias,
                                          "the bias needs a number for each output channel")));
}

// An op that has a bias of its own takes no other.
static int64_t columns(const FluidOperator *op) {
    const FluidVariable *out = fluid_operator_variable(op, "out");
    return fluid_operator_variable(op, "bias") ? 0 : out->shape.dims[3];
}

// Emits a pass between the variables in these slots, each of which may be a gradient.
static void emit(FluidCall *call, FluidConvPass pass, const char *input, const char *filter,
                 const char *out, FluidEpilogue epilogue) {
    const bool transposed = is_transposed(call->op);
    FluidConv conv;
    measure(call->op, &conv, NULL);
    conv.pass = pass;
    if (transposed && pass != FLUID_CONV_FILTER_GRADIENT)
        conv.pass = pass == FLUID_CONV_FORWARD ? FLUID_CONV_INPUT_GRADIENT : FLUID_CONV_FORWARD;
    conv.x = fluid_call_data(call, transposed ? out : input);
    conv.w = fluid_call_data(call, filter);
    conv.y = fluid_call_data(call, transposed ? input : out);
    conv.epilogue = epilogue;
    conv.choices = fluid_call_data(call, "choices");
    conv.constant_w = call->constant_parameters && fluid_call_variable(call, filter)->parameter;
    fluid_emit(call, CONV, .conv = conv);
}

static void lower(FluidCall *call) {
    FluidEpilogue epilogue = fluid_call_epilogue(call);
    if (!epilogue.bias)
        epilogue.bias = fluid_call_data(call, "bias");
    emit(call, FLUID_CONV_FORWARD, "input", "filter", "out", epilogue);
}

static void lower_gradient(FluidCall *call) {
    const FluidVariable *gradient = fluid_call_variable(call, "out@GRAD");
    if (fluid_call_variable(call, "bias@GRAD"))
        fluid_emit(call, REDUCE,
                   .reduce = {FLUID_SUM, gradient->dtype, gradient->dtype, gradient->shape, 7,
                              gradient->data, fluid_call_data(call, "bias@GRAD"), 1});
    if (fluid_call_variable(call, "filter@GRAD"))
        emit(call, FLUID_CONV_FILTER_GRADIENT, "input", "filter@GRAD", "out@GRAD",
             (FluidEpilogue){0});
    if (fluid_call_variable(call, "input@GRAD"))
        emit(call, FLUID_CONV_INPUT_GRADIENT, "input@GRAD", "filter", "out@GRAD",
             fluid_call_epilogue(call));
}

// Fluid's transposed layer may leave its filter's size to follow from output_size.
static bool find_filter_size(const json_t *arguments, const FluidPicture *picture, int64_t *size,
                             FluidError **error) {
    const bool given = json_object_get(arguments, "filter_size");
    if (given && !fluid_expect_pair(arguments, "filter_size", error))
        return false;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t stride = fluid_get_pair(arguments, "stride", axis);
        const FluidPadding padding = fluid_get_padding(arguments, "padding", axis, 1, 1, 1);
        const int64_t span = fluid_get_pair(arguments, "output_size", axis) + padding.before +
                             padding.after - (picture->size[axis] - 1) * stride;
        if (!given &&
            (span < 1 || picture->size[axis] < 1 || !json_object_get(arguments, "output_size")))
            return fluid_reject(error, "give a filter_size, or an output_size that leaves room for "
                                       "a filter");
        size[axis] = given ? fluid_get_pair(arguments, "filter_size", axis)
                           : (span - 1) / fluid_get_pair(arguments, "dilation", axis) + 1;
    }
    return true;
}

static bool find_filter_shape(const FluidVariable *x, const json_t *arguments, bool transposed,
                              FluidShape *shape, FluidError **error) {
    const FluidPicture picture = fluid_picture_of(arguments, x);
    const int64_t filters = fluid_get_integer(arguments, "num_filters");
    const int64_t groups = fluid_get_integer(arguments, "groups");
    if (picture.channels < 1)
        return fluid_reject(error, "\"%s\" has shape %s, but this needs a known number of channels",
                            x->name, fluid_shape_text(&x->shape).text);
    if (picture.channels % groups != 0 || filters % groups != 0)
        return fluid_reject(error,
                            "groups is %" PRId64 ", but must divide both the %" PRId64
                            " channels of \"%s\" and num_filters, %" PRId64,
                            groups, picture.channels, x->name, filters);
    *shape = transposed ? FLUID_SHAPE(picture.channels, filters / groups, 0, 0)
                        : FLUID_SHAPE(filters, picture.channels / groups, 0, 0);
    return find_filter_size(arguments, &picture, shape->dims + 2, error);
}

// A filter that is new starts from Fluid's default for conv2d.
static void default_to_normal(const FluidBuilder *builder, json_t *attr, double fan_in) {
    const FluidBlock *block = fluid_program_global_block(builder->main);
    const char *name = fluid_get_string(attr, "name");
    g_autofree char *direction = name ? g_strconcat(name, "_v", NULL) : NULL; // under weight_norm
    if (name && (fluid_block_find(block, name) || fluid_block_find(block, direction)))
        return;
    json_object_update_missing_new(attr,
                                   json_pack("{s{s{sf sf si}}}", "initializer", "normal", "loc",
                                             0.0, "scale", sqrt(2 / fan_in), "seed", 0));
}

static FluidVariable *build(FluidBuilder *builder, const json_t *arguments, bool transposed,
                            FluidError **error) {
    const FluidVariable *x = fluid_builder_argument(builder, arguments, "input");
    FluidShape shape;
    if (!fluid_expect_pictures(x, error) || !check_steps(arguments, error) ||
        !find_filter_shape(x, arguments, transposed, &shape, error))
        return NULL;
    g_autoptr(json_t) attr = json_copy(json_object_get(arguments, "param_attr"));
    if (!transposed)
        default_to_normal(builder, attr,
                          (double)fluid_shape_product(&shape, 1, 4) *
                              (double)fluid_get_integer(arguments, "groups"));
    const FluidVariable *filter =
        fluid_builder_parameter(builder, attr, x->dtype, shape, false, error);
    const json_t *bias_attr = json_object_get(arguments, "bias_attr");
    const FluidVariable *bias = NULL;
    if (filter && !json_is_false(bias_attr))
        bias = fluid_builder_bias_parameter(builder, bias_attr, x->dtype,
                                            fluid_get_integer(arguments, "num_filters"), error);
    if (!filter || (!bias && !json_is_false(bias_attr)))
        return NULL;

    json_t *op = json_pack("{ss ss*}", "filter", filter->name, "bias", bias ? bias->name : NULL);
    const char *type = transposed ? "convolve_transpose" : "convolve";
    for (const FluidField *field = fluid_op_field(fluid_op_find(type))->fields; field->name;
         field++)
        if (json_object_get(arguments, field->name))
            json_object_set(op, field->name, json_object_get(arguments, field->name));
    return fluid_builder_op(builder, builder->main, type, op, error);
}

static FluidVariable *build_conv2d(FluidBuilder *builder, json_t *arguments, FluidError **error) {
    return build(builder, arguments, false, error);
}

static FluidVariable *build_conv2d_transpose(FluidBuilder *builder, json_t *arguments,
                                             FluidError **error) {
    return build(builder, arguments, true, error);
}

#define GEOMETRY_FIELDS                                                                            \
    FLUID_PAIR_FIELD("stride",                                                                     \
                     "From one window to the next; at most 4096, as are the padding and "          \
                     "the dilation.",                                                              \
                     "1", 1),                                                                      \
        FLUID_PADDING_FIELDS("padding"),                                                           \
        FLUID_PAIR_FIELD("dilation", "From one tap of the filter to the next.", "1", 1),           \
        {"groups", FLUID_INTEGER,                                                                  \
         "Cuts the channels into groups with filters of their own; one for each is depthwise.",    \
         "1", FLUID_RANGE(1, INT32_MAX)},                                                          \
        FLUID_DATA_FORMAT_FIELD
#define OUTPUT_SIZE_FIELD                                                                          \
    FLUID_PAIR_FIELD("output_size",                                                                \
                     "Chooses among the sizes that the stride allows; by default, the least.",     \
                     NULL, 1)
#define LAYER(...)                                                                                 \
    FLUID_OP_TAKES_ACT, FLUID_SLOTS(FLUID_INPUT(0)),                                               \
        .attributes = FLUID_FIELDS({"num_filters", FLUID_SIZE, "The channels of the output.",      \
                                    .required = true, FLUID_RANGE(1, INT32_MAX)},                  \
                                   __VA_ARGS__, GEOMETRY_FIELDS,                                   \
                                   {"param_attr", FLUID_MAP, "The filter's ParamAttr.", "{}",      \
                                    .fields = fluid_param_attr_fields, .shorthand = "name"},       \
                                   FLUID_BIAS_ATTR_FIELD)
#define CONVOLUTION(filter_help)                                                                   \
    FLUID_OP_EPILOGUE | FLUID_OP_GRADIENT_EPILOGUE | FLUID_OP_OVER_ADDEND,                         \
        FLUID_SLOTS(FLUID_INPUT(FLUID_GRADIENT_SAVED),                                             \
                    {"filter", FLUID_GRADIENT_SAVED, filter_help},                                 \
                    {"bias", FLUID_SLOT_GRADIENT | FLUID_SLOT_OPTIONAL,                            \
                     "A number for each channel of the output."}),                                 \
        FLUID_OUT(FLUID_SLOT_GRADIENT), .infer = infer, .lower = lower,                            \
                                        .lower_gradient = lower_gradient, .columns = columns

static const FluidOpType types[] = {
    {"conv2d",
     "Slides filters over pictures, and adds a bias. Filters start as normal numbers of variance "
     "2 / (their pixels * the input's channels).",
     LAYER(FLUID_PAIR_FIELD("filter_size", "One number, or the height and the width.", NULL, 1,
                            .required = true)),
     .build = build_conv2d},
    {"conv2d_transpose",
     "The transpose of conv2d, which enlarges a side to (size - 1) * stride - 2 * padding + "
     "dilation * (filter_size - 1) + 1.",
     LAYER(FLUID_PAIR_FIELD("filter_size", "By default, what output_size needs.", NULL, 1),
           OUTPUT_SIZE_FIELD),
     .build = build_conv2d_transpose},
    {"convolve", "conv2d, with a variable for its filter.",
     CONVOLUTION("[output channels, input channels / groups, height, width]"),
     .attributes = FLUID_FIELDS(GEOMETRY_FIELDS)},
    {"convolve_transpose", "conv2d_transpose, with a variable for its filter.",
     CONVOLUTION("[input channels, output channels / groups, height, width]"),
     .attributes = FLUID_FIELDS(GEOMETRY_FIELDS, OUTPUT_SIZE_FIELD), .detail = "transposed"},
    {0},
};

const FluidOpFamily fluid_convolution_ops = {"Convolutions", types};
