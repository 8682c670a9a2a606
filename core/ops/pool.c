// Pooling over the windows of pictures.
#include "core/ops/picture.h"

static bool is_average(const FluidOperator *op) {
    return g_str_equal(fluid_get_string(op->attributes, "pool_type"), "avg");
}

static bool slides(const json_t *attributes) {
    return !fluid_get_boolean(attributes, "global_pooling") &&
           !fluid_get_boolean(attributes, "adaptive");
}

// The output has extent 0 if no window fits.
static FluidPoolAxis measure_axis(const json_t *attributes, int axis, int64_t input) {
    if (fluid_get_boolean(attributes, "global_pooling"))
        return (FluidPoolAxis){input, 1};
    const int64_t size = fluid_get_pair(attributes, "pool_size", axis);
    if (!slides(attributes))
        return (FluidPoolAxis){input, size};
    if (input == FLUID_UNKNOWN)
        return (FluidPoolAxis){input, input};
    const int64_t stride = fluid_get_pair(attributes, "pool_stride", axis);
    const FluidPadding padding =
        fluid_get_padding(attributes, "pool_padding", axis, input, size, stride);
    const int64_t room = input + padding.before + padding.after - size +
                         (fluid_get_boolean(attributes, "ceil_mode") ? stride - 1 : 0);
    return (FluidPoolAxis){input, room < 0 ? 0 : room / stride + 1, size, stride, padding.before};
}

static bool check_arguments(const json_t *attributes, FluidError **error) {
    if (fluid_get_boolean(attributes, "global_pooling"))
        return true;
    if (!json_object_get(attributes, "pool_size"))
        return fluid_reject(error, "pool_size is missing; give it, or global_pooling: true");
    if (!fluid_expect_pair(attributes, "pool_size", error))
        return false;
    if (!slides(attributes))
        return true;
    if (!json_object_get(attributes, "pool_stride"))
        return fluid_reject(error, "pool_stride is missing; give it the value of pool_size for "
                                   "windows that do not overlap");
    return fluid_expect_pair(attributes, "pool_stride", error) &&
           fluid_expect_padding(attributes, "pool_padding", error);
}

static bool infer(const FluidOperator *op, FluidError **error) {
    const FluidVariable *x = fluid_operator_variable(op, "input");
    if (!fluid_expect_pictures(x, error) || !check_arguments(op->attributes, error))
        return false;
    const FluidPicture given = fluid_picture_of(op->attributes, x);
    FluidPicture pooled = given;
    for (int axis = 0; axis < 2; axis++) {
        pooled.size[axis] = measure_axis(op->attributes, axis, given.size[axis]).output;
        if (pooled.size[axis] == 0 || given.size[axis] == 0)
            return fluid_reject(error,
                                "the pictures of \"%s\" are %" PRId64 " by %" PRId64
                                ", which is smaller than one window",
                                x->name, given.size[0], given.size[1]);
    }
    FluidVariable *out = fluid_operator_variable(op, "out");
    FluidVariable *choices = fluid_operator_variable(op, "choices");
    out->shape = fluid_picture_shape(op->attributes, &pooled);
    if (choices)
        fluid_shape_choices(choices, out);
    if (choices && is_average(op))
        choices->shape = FLUID_SHAPE(0);
    return true;
}

static void lower(FluidCall *call) {
    const FluidOperator *op = call->op;
    const FluidVariable *x = fluid_call_variable(call, op->is_gradient ? "input@GRAD" : "input");
    const FluidPicture picture = fluid_picture_of(op->attributes, x);
    const FluidPoolAxis down = measure_axis(op->attributes, 0, picture.size[0]);
    const FluidPoolAxis across = measure_axis(op->attributes, 1, picture.size[1]);
    const bool exclusive = fluid_get_boolean(op->attributes, "exclusive");
    fluid_emit(call, POOL,
               .pool = {x->dtype,
                        picture.batch,
                        picture.channels,
                        {down, across},
                        is_average(op),
                        op->is_gradient,
                        exclusive ? 0 : down.size * across.size,
                        x->data,
                        fluid_call_data(call, op->is_gradient ? "out@GRAD" : "out"),
                        is_average(op) ? NULL : fluid_call_data(call, "choices"),
                        fluid_call_epilogue(call)});
}

// An argument that would have no effect is a mistake. Imported ops may have such attributes.
static FluidVariable *build_pool(FluidBuilder *builder, json_t *arguments, FluidError **error) {
    const json_t *padding = json_object_get(arguments, "pool_padding");
    bool pads = fluid_get_boolean(arguments, "ceil_mode") ||
                g_str_equal(fluid_get_string(arguments, "padding_algorithm"), "SAME");
    for (size_t i = 0; i < json_array_size(padding); i++)
        pads |= json_integer_value(json_array_get(padding, i)) != 0;
    if (pads && !slides(arguments)) {
        fluid_reject(
            error,
            "global and adaptive pooling take no pool_padding, padding_algorithm or ceil_mode");
        return NULL;
    }
    if (fluid_get_boolean(arguments, "adaptive") && json_object_get(arguments, "pool_stride")) {
        fluid_reject(error, "adaptive pooling takes no pool_stride");
        return NULL;
    }
    return fluid_builder_op(builder, builder->main, "pool2d", json_incref(arguments), error);
}

static FluidVariable *build_adaptive(FluidBuilder *builder, json_t *arguments, FluidError **error) {
    json_object_set_new(arguments, "adaptive", json_true());
    return fluid_builder_op(builder, builder->main, "pool2d", json_incref(arguments), error);
}

#define TYPE_FIELD                                                                                 \
    {                                                                                              \
        "pool_type", FLUID_CHOICE, "What to take of each window.", "max",                          \
            FLUID_CHOICES("max", "avg")                                                            \
    }

static const FluidOpType types[] = {
    {"pool2d", "The maximum or the average of each window of each channel of pictures.",
     FLUID_OP_GRADIENT_EPILOGUE, FLUID_SLOTS(FLUID_INPUT(FLUID_SLOT_GRADIENT)),
     FLUID_SLOTS({"out", FLUID_SLOT_GRADIENT}, {"choices", FLUID_SLOT_HIDDEN | FLUID_SLOT_SAVED}),
     FLUID_FIELDS(
         FLUID_PAIR_FIELD("pool_size", "Of a window: one number, or its height and width.", NULL,
                          1),
         TYPE_FIELD,
         FLUID_PAIR_FIELD("pool_stride",
                          "From one window to the next. Required, unless global or adaptive.", NULL,
                          1),
         FLUID_PADDING_FIELDS("pool_padding"),
         {"global_pooling", FLUID_BOOLEAN,
          "The one window is the whole picture, whatever its size and stride.", "false"},
         {"ceil_mode", FLUID_BOOLEAN, "Keeps a last window that reaches past the padding.",
          "false"},
         {"exclusive", FLUID_BOOLEAN,
          "An average counts only what lies in the picture; false counts the whole window.",
          "true"},
         {"adaptive", FLUID_BOOLEAN, "pool_size is that of the result, as in adaptive_pool2d.",
          "false"},
         FLUID_DATA_FORMAT_FIELD),
     .infer = infer, .lower = lower, .lower_gradient = lower, .build = build_pool},
    {"adaptive_pool2d", "Pools pictures of any size to a given one.", 0,
     FLUID_SLOTS(FLUID_INPUT(0)),
     .attributes = FLUID_FIELDS(
         FLUID_PAIR_FIELD("pool_size", "Of the result: one number, or its height and width.", NULL,
                          1, .required = true),
         TYPE_FIELD, FLUID_DATA_FORMAT_FIELD),
     .build = build_adaptive},
    {0},
};

const FluidOpFamily fluid_pool_ops = {"Pooling", types};
