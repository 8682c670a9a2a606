#include "core/base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const char *const fluid_dtype_names[] = {"float32", "float64", "int32", "int64",
                                         "uint8",   "bool",    NULL};

size_t fluid_dtype_size(FluidDtype dtype) {
    static const size_t sizes[] = {4, 8, 4, 8, 1, 1};
    return sizes[dtype];
}

bool fluid_dtype_is_float(FluidDtype dtype) {
    return dtype == FLUID_FLOAT32 || dtype == FLUID_FLOAT64;
}

bool fluid_dtype_parse(const char *name, FluidDtype *dtype) {
    for (int i = 0; name && fluid_dtype_names[i]; i++) {
        if (strcmp(name, fluid_dtype_names[i]) == 0) {
            *dtype = (FluidDtype)i;
            return true;
        }
    }
    return false;
}

int64_t fluid_shape_product(const FluidShape *shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++) {
        if (shape->dims[axis] == FLUID_UNKNOWN)
            return FLUID_UNKNOWN;
        if (__builtin_mul_overflow(product, shape->dims[axis], &product))
            return INT64_MAX;
    }
    return product;
}

int64_t fluid_shape_count(const FluidShape *shape) {
    return fluid_shape_product(shape, 0, shape->rank);
}

FluidShapeText fluid_shape_text(const FluidShape *shape) {
    FluidShapeText result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        length += snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                           axis ? ", " : "", shape->dims[axis]);
    result.text[length] = ']';
    return result;
}
