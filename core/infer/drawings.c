#include "core/infer/drawings.h"

#include "core/data/pictures/picture.h"

typedef struct {
    FluidShape shape; // [C, H, W]
    double black, white;
} Canvas;

static FluidShape row_of(const FluidShape *shape) {
    FluidShape row = {shape->rank - 1};
    for (int axis = 1; axis < shape->rank; axis++)
        row.dims[axis - 1] = shape->dims[axis];
    return row;
}

static bool is_tanh(const FluidVariable *variable) {
    const FluidOperator *op = fluid_variable_producer(variable);
    if (op && op->type->flags & FLUID_OP_VIEW)
        return is_tanh(fluid_operator_source(op)->variable);
    return fluid_operator_is(op, "tanh");
}

// A flat row takes its shape from the input too.
static Canvas canvas_of(const FluidInputs *inputs, const FluidVariable *variable) {
    Canvas canvas = {row_of(&variable->shape), is_tanh(variable) ? -1 : 0, 1};
    if (canvas.shape.rank == 2)
        canvas.shape = FLUID_SHAPE(1, canvas.shape.dims[0], canvas.shape.dims[1]);
    for (size_t i = 0; i < fluid_inputs_count(inputs); i++) {
        const FluidInput *input = fluid_inputs_at(inputs, i);
        const FluidShape shape = row_of(&input->feeds[0].shape);
        const json_t *range = json_object_get(input->options, "range");
        if (g_str_equal(input->type, "image") &&
            fluid_shape_count(&shape) == fluid_shape_count(&canvas.shape))
            return (Canvas){canvas.shape.rank == 3 ? canvas.shape : shape,
                            json_number_value(json_array_get(range, 0)),
                            json_number_value(json_array_get(range, 1))};
    }
    return canvas;
}

bool fluid_drawings_check(const FluidInferencer *inferencer, FluidError **error) {
    size_t count = 0;
    const FluidOutput *outputs = fluid_inferencer_outputs(inferencer, &count);
    for (const FluidOutput *output = outputs; output < outputs + count; output++) {
        const FluidVariable *variable = output->variable;
        const Canvas canvas = canvas_of(fluid_inferencer_model(inferencer)->inputs, variable);
        if (!fluid_dtype_is_float(variable->dtype) || variable->lod_level > 0 ||
            canvas.shape.rank != 3 || fluid_shape_count(&canvas.shape) < 1 ||
            canvas.shape.dims[0] > FLUID_PICTURE_MOST_CHANNELS)
            return fluid_reject(error,
                                "the output \"%s\" is %s %s, but a picture is floats of shape [-1, "
                                "channels, height, width], with 1 to 4 channels",
                                output->name, fluid_dtype_names[variable->dtype],
                                fluid_shape_text(&variable->shape).text);
    }
    return true;
}

static GBytes *draw(const Canvas *canvas, const FluidTensor *value, int64_t row,
                    FluidError **error) {
    const int64_t count = fluid_shape_count(&canvas->shape);
    g_autofree uint8_t *pixels = g_malloc((size_t)count);
    for (int64_t i = 0; i < count; i++) {
        const double level = (fluid_tensor_get(value, row * count + i) - canvas->black) /
                             (canvas->white - canvas->black);
        pixels[i] = (uint8_t)lround(255 * fmin(fmax(level, 0), 1)); // NaN is black
    }
    return fluid_picture_encode(pixels, &canvas->shape, error);
}

bool fluid_drawings_write(const FluidInferencer *inferencer, int64_t row, const char *stem,
                          FluidDrawingWriter *write, void *context, FluidError **error) {
    size_t count = 0;
    const FluidOutput *outputs = fluid_inferencer_outputs(inferencer, &count);
    for (const FluidOutput *output = outputs; output < outputs + count; output++) {
        const Canvas canvas =
            canvas_of(fluid_inferencer_model(inferencer)->inputs, output->variable);
        g_autofree char *name = g_uri_escape_string(count > 1 ? output->name : "", NULL, true);
        g_autofree char *path = g_strconcat(stem, *name ? "_" : "", name, ".png", NULL);
        g_autoptr(GBytes) content = draw(&canvas, output->value, row, error);
        if (!content || !write(context, path, content, error))
            return false;
    }
    return true;
}
