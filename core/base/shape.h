// Element types and shapes, in plain C that device compilers can include.
#pragma once

#include "core/fluid.h"

// "float32" and so on, indexed by FluidDtype and ended by NULL.
extern const char *const fluid_dtype_names[];

size_t fluid_dtype_size(FluidDtype dtype);
bool fluid_dtype_is_float(FluidDtype dtype);
bool fluid_dtype_parse(const char *name, FluidDtype *dtype);

#define FLUID_MAX_ELEMENTS (INT64_C(1) << 40)

// The product of dims [first, end): FLUID_UNKNOWN if one of them is, and INT64_MAX on overflow.
int64_t fluid_shape_product(const FluidShape *shape, int first, int end);

// These are inline, because each step asks them of every variable that it is given.
static inline bool fluid_shape_equal(const FluidShape *a, const FluidShape *b) {
    bool equal = a->rank == b->rank;
    for (int axis = 0; equal && axis < a->rank; axis++)
        equal = a->dims[axis] == b->dims[axis];
    return equal;
}

// Equal wherever both are known.
static inline bool fluid_dims_agree(int64_t a, int64_t b) {
    return a == b || a == FLUID_UNKNOWN || b == FLUID_UNKNOWN;
}

static inline bool fluid_shapes_agree(const FluidShape *a, const FluidShape *b) {
    bool agree = a->rank == b->rank;
    for (int axis = 0; agree && axis < a->rank; axis++)
        agree = fluid_dims_agree(a->dims[axis], b->dims[axis]);
    return agree;
}

// "[-1, 784]", held by value so that it can be an argument: `fluid_shape_text(&shape).text`.
typedef struct {
    char text[FLUID_MAX_RANK * 22 + 3];
} FluidShapeText;
FluidShapeText fluid_shape_text(const FluidShape *shape);
