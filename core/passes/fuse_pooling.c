#include "core/passes/fuse_pooling.h"

#include "core/ops/picture.h"
#include "core/passes/uses.h"

// Of one filter. With more, the products outweigh the traffic that is saved.
#define MOST_WEIGHTS 50

// The ops that mention the convolution's result. The last two are NULL without a backward pass.
typedef struct {
    FluidOperator *convolution, *pool, *pool_gradient, *convolution_gradient;
} Layer;

static bool takes_maxima_of_squares(const FluidOperator *op) {
    const json_t *attributes = op->attributes;
    if (!fluid_operator_is(op, "pool2d") || op->is_gradient ||
        !g_str_equal(fluid_get_string(attributes, "pool_type"), "max") ||
        fluid_get_boolean(attributes, "global_pooling") ||
        fluid_get_boolean(attributes, "adaptive"))
        return false;
    const FluidVariable *out = fluid_operator_variable(op, "out");
    const FluidPicture given = fluid_picture_of(attributes, fluid_operator_variable(op, "input"));
    bool squares = !out->persistable;
    for (int axis = 0; axis < 2; axis++)
        squares &=
            given.size[axis] >= 2 && fluid_get_pair(attributes, "pool_size", axis) == 2 &&
            fluid_get_pair(attributes, "pool_stride", axis) == 2 &&
            fluid_get_padding(attributes, "pool_padding", axis, given.size[axis], 2, 2).before ==
                0 &&
            fluid_picture_of(attributes, out).size[axis] == given.size[axis] / 2;
    return squares;
}

// Its activation must keep the order of numbers, since it will follow the choice.
static bool can_pool(const FluidOperator *op, int most_channels) {
    if (!fluid_operator_is(op, "convolve") || op->is_gradient)
        return false;
    const FluidShape *filter = &fluid_operator_variable(op, "filter")->shape;
    return fluid_operator_variable(op, "out")->dtype == FLUID_FLOAT32 &&
           fluid_get_integer(op->attributes, "groups") == 1 && filter->dims[1] <= most_channels &&
           fluid_shape_product(filter, 1, filter->rank) <= MOST_WEIGHTS &&
           !fluid_operator_variable(op, FLUID_ADDEND) &&
           (!op->activation || fluid_operator_is(op->activation, "relu tanh sigmoid"));
}

// False if anything else mentions `large`.
static bool find_gradients(const FluidBlock *block, const FluidVariable *large, Layer *layer) {
    FLUID_EACH (FluidOperator, op, block->operators) {
        FLUID_EACH_OPERAND (operand, op) {
            if (operand->variable != large || op == layer->convolution || op == layer->pool)
                continue;
            FluidOperator **found = op->id == layer->pool->id ? &layer->pool_gradient
                                    : op->id == layer->convolution->id
                                        ? &layer->convolution_gradient
                                        : NULL;
            if (!found || *found || !op->is_gradient)
                return false;
            *found = op;
        }
    }
    return true;
}

// Whether there is no backward pass, or one in which the pool's gradient goes straight to the
// filters, and no further.
static bool gradients_can_pool(const FluidUses *uses, const Layer *layer) {
    const FluidVariable *choices = fluid_operator_variable(layer->pool, "choices");
    const FluidOperator *pool = layer->pool_gradient, *convolution = layer->convolution_gradient;
    if (!pool || !convolution)
        return !pool && !convolution && !choices;
    return uses->readers[choices->index] == 1 && !pool->activation &&
           !fluid_operator_variable(pool, FLUID_ADDEND) && !fluid_operator_result(convolution) &&
           fluid_uses_sole_producer(uses, fluid_operator_source(convolution)->variable) == pool;
}

static void take_over(FluidOperator *convolution, const FluidOperator *pool) {
    FluidVariable *choices = fluid_operator_variable(pool, "choices");
    convolution->pooled = true;
    fluid_operator_operand(convolution, "out", 0)->variable = fluid_operator_variable(pool, "out");
    if (choices)
        fluid_operator_add(convolution, "choices", choices,
                           pool->is_gradient ? FLUID_READS : FLUID_WRITES);
    if (pool->is_gradient)
        fluid_operator_source(convolution)->variable = fluid_operator_source(pool)->variable;
}

void fluid_program_fuse_pooling(FluidProgram *program, int most_channels, const char *const *kept) {
    FluidBlock *block = program->block;
    g_auto(FluidUses) uses = fluid_uses_find(block, kept);
    g_autoptr(GPtrArray) merged = g_ptr_array_new();
    FLUID_EACH (FluidOperator, op, block->operators) {
        if (!takes_maxima_of_squares(op))
            continue;
        const FluidVariable *large = fluid_operator_variable(op, "input");
        Layer layer = {fluid_uses_sole_producer(&uses, large), op};
        if (!can_pool(layer.convolution, most_channels) || !find_gradients(block, large, &layer) ||
            !gradients_can_pool(&uses, &layer))
            continue;
        take_over(layer.convolution, op);
        g_ptr_array_add(merged, op);
        if (layer.pool_gradient) {
            take_over(layer.convolution_gradient, layer.pool_gradient);
            g_ptr_array_add(merged, layer.pool_gradient);
        }
    }
    FLUID_EACH (FluidOperator, op, merged)
        g_ptr_array_remove(block->operators, op);
    fluid_block_drop_unused(block, kept);
}
