#include "core/ops/picture.h"

bool fluid_is_channels_last(const json_t *attributes) {
    return g_strcmp0(fluid_get_string(attributes, "data_format"), "NHWC") == 0;
}

int fluid_channel_axis(const json_t *attributes, const FluidVariable *x) {
    return fluid_is_channels_last(attributes) ? x->shape.rank - 1 : 1;
}

bool fluid_expect_pictures(const FluidVariable *x, FluidError **error) {
    return fluid_expect_float(x, error) &&
           (x->shape.rank == 4 ||
            fluid_reject(error,
                         "\"%s\" has shape %s, but this needs pictures, [batch, channels, height, "
                         "width]; reshape it first",
                         x->name, fluid_shape_text(&x->shape).text));
}

FluidPicture fluid_picture_of(const json_t *attributes, const FluidVariable *x) {
    const int64_t *dims = x->shape.dims;
    return fluid_is_channels_last(attributes)
               ? (FluidPicture){dims[0], dims[3], {dims[1], dims[2]}}
               : (FluidPicture){dims[0], dims[1], {dims[2], dims[3]}};
}

FluidShape fluid_picture_shape(const json_t *attributes, const FluidPicture *picture) {
    const int64_t height = picture->size[0], width = picture->size[1];
    return fluid_is_channels_last(attributes)
               ? FLUID_SHAPE(picture->batch, height, width, picture->channels)
               : FLUID_SHAPE(picture->batch, picture->channels, height, width);
}

void fluid_shape_choices(FluidVariable *choices, const FluidVariable *pooled) {
    choices->dtype = pooled->dtype == FLUID_FLOAT64 ? FLUID_INT64 : FLUID_INT32;
    choices->shape = FLUID_SHAPE(fluid_shape_count(&pooled->shape));
    choices->lod_level = 0;
}

bool fluid_expect_pair(const json_t *attributes, const char *key, FluidError **error) {
    const size_t count = json_array_size(json_object_get(attributes, key));
    return count == 1 || count == 2 ||
           fluid_reject(error, "%s has %zu items; give one number, or the height's and the width's",
                        key, count);
}

// Item `index` of the list once it is stretched to `length` items.
static int64_t stretched_item(const json_t *list, int index, int length) {
    return json_integer_value(json_array_get(list, index * json_array_size(list) / length));
}

int64_t fluid_get_pair(const json_t *attributes, const char *key, int axis) {
    return stretched_item(json_object_get(attributes, key), axis, 2);
}

bool fluid_expect_padding(const json_t *attributes, const char *key, FluidError **error) {
    const json_t *list = json_object_get(attributes, key);
    const size_t count = json_array_size(list);
    if (count != 1 && count != 2 && count != 4)
        return fluid_reject(error, "%s has %zu items, but needs 1, 2 or 4", key, count);
    const char *algorithm = fluid_get_string(attributes, "padding_algorithm");
    for (int side = 0; side < 4 && algorithm && !g_str_equal(algorithm, "EXPLICIT"); side++)
        if (stretched_item(list, side, 4) != 0)
            return fluid_reject(error, "padding_algorithm %s chooses the padding, so leave %s out",
                                algorithm, key);
    return true;
}

FluidPadding fluid_get_padding(const json_t *attributes, const char *key, int axis, int64_t size,
                               int64_t span, int64_t stride) {
    if (g_strcmp0(fluid_get_string(attributes, "padding_algorithm"), "SAME") == 0) {
        const int64_t total = MAX(span - 1 - (size + stride - 1) % stride, 0);
        return (FluidPadding){total / 2, total - total / 2};
    }
    const json_t *list = json_object_get(attributes, key);
    return (FluidPadding){stretched_item(list, 2 * axis, 4), stretched_item(list, 2 * axis + 1, 4)};
}
