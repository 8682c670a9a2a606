#include "core/exec/stage.h"

#include "core/base/capacity.h"
#include "core/exec/inlet.h"
#include "core/ops/append.h"
#include "core/ops/call.h"
#include "core/passes/fuse.h"
#include "core/passes/fuse_pooling.h"
#include "core/passes/memory_optimize.h"
#include "core/passes/sparse_gradients.h"

// Each ties a variable of the stage to its index in the whole program.
typedef struct {
    FluidInlet inlet;
    guint index;
} Input;

typedef struct {
    const FluidVariable *variable;
    FluidTensor view;
    guint index;
} Output;

struct FluidStage {
    FluidDevice *device;
    FluidProgram *program;
    FluidPrecision precision;
    bool constant_parameters, bound;
    GArray *inputs, *outputs;
    FluidLayout *layout;
    FluidTensor arena, clock;
    GPtrArray *constants; // of FluidTensor, or NULL, for each op
    GArray *launches;     // of FluidLaunch
    GArray *owners;       // for each launch, the position of its op
    FluidRoutine *routine;
    GArray *times, *launch_seconds; // the second is NULL unless the plan profiles
};

bool fluid_blame_op(FluidError **error, const FluidOperator *op) {
    return fluid_blame(error, "%s: ", op->origin ? op->origin : fluid_operator_name(op));
}

static void clear_input(void *input) {
    fluid_inlet_clear(&((Input *)input)->inlet);
}

static void clear_output(void *output) {
    fluid_tensor_clear(&((Output *)output)->view);
}

static GArray *new_array(size_t item_size, GDestroyNotify clear) {
    GArray *array = g_array_new(false, true, item_size);
    g_array_set_clear_func(array, clear);
    return array;
}

// By index, the variables that get their values inside a block.
static bool *find_temporaries(const FluidBlock *block) {
    bool *temporary = g_new0(bool, block->variables->len);
    FLUID_EACH (FluidOperator, op, block->operators)
        FLUID_EACH_OPERAND (operand, op)
            temporary[operand->variable->index] |=
                operand->access == FLUID_WRITES && !operand->variable->persistable;
    return temporary;
}

static GStrv name_outputs(const FluidBlock *block, const FluidBlock *whole, const bool *kept) {
    g_autofree bool *temporary = find_temporaries(block);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    FLUID_EACH (FluidVariable, variable, block->variables)
        if (temporary[variable->index] && kept[fluid_block_find(whole, variable->name)->index])
            g_strv_builder_add(names, variable->name);
    return g_strv_builder_end(names);
}

static void tie_variables(FluidStage *stage, const FluidBlock *whole, const bool *kept) {
    const FluidBlock *block = stage->program->block;
    const FluidMemory *memory = stage->device->memory;
    g_autofree bool *temporary = find_temporaries(block);
    FLUID_EACH (FluidVariable, variable, block->variables) {
        const FluidVariable *original = fluid_block_find(whole, variable->name);
        if (!original) // a pass has added it
            continue;
        const guint index = original->index;
        if (!temporary[variable->index]) {
            Input input = {.index = index};
            fluid_inlet_init(&input.inlet, variable, memory);
            g_array_append_val(stage->inputs, input);
        } else if (kept[index]) {
            const Output output = {variable, {.memory = memory}, index};
            g_array_append_val(stage->outputs, output);
        }
    }
}

static bool upload_constants(FluidStage *stage, FluidError **error) {
    FLUID_EACH (FluidOperator, op, stage->program->block->operators) {
        FluidTensor *constant = op->type->constant ? g_new0(FluidTensor, 1) : NULL;
        g_ptr_array_add(stage->constants, constant);
        if (!constant)
            continue;
        constant->memory = stage->device->memory;
        const FluidVariable *like = fluid_operator_result(op)->variable;
        g_autoptr(FluidTensor) host =
            fluid_tensor_new(&fluid_host_memory, like->dtype, like->shape, error);
        if (!host)
            return false;
        op->type->constant(op, host);
        if (!fluid_tensor_copy(constant, host, error))
            return false;
    }
    return true;
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FluidStage, fluid_stage_free)

FluidStage *fluid_stage_new(FluidDevice *device, const FluidProgram *program, guint first,
                            guint end, const bool *kept, const FluidPlanOptions *options,
                            FluidError **error) {
    g_autoptr(FluidStage) stage = g_new(FluidStage, 1);
    *stage = (FluidStage){
        device,
        fluid_program_slice(program, first, end),
        options->precision,
        options->constant_parameters,
        .inputs = new_array(sizeof(Input), clear_input),
        .outputs = new_array(sizeof(Output), clear_output),
        .arena.memory = device->memory,
        .clock.memory = device->memory,
        .constants = fluid_tensor_list_new(),
        .launches = new_array(sizeof(FluidLaunch), NULL),
        .owners = new_array(sizeof(guint), NULL),
        .routine = device->create(device),
        .times = new_array(sizeof(FluidOpTime), NULL),
        .launch_seconds = options->profile ? new_array(sizeof(double), NULL) : NULL,
    };
    const FluidBlock *block = stage->program->block;
    g_auto(GStrv) outputs = name_outputs(block, program->block, kept);
    if (!options->no_fusion) {
        fluid_program_make_gradients_sparse(stage->program, (const char *const *)outputs);
        fluid_program_fuse(stage->program, (const char *const *)outputs);
        fluid_program_fuse_pooling(stage->program, device->pooled_channels,
                                   (const char *const *)outputs);
    }
    FluidSharing sharing = options->equal_sizes_only ? FLUID_SHARE_EQUAL : FLUID_SHARE_ANY;
    sharing = options->no_memory_optimize ? FLUID_SHARE_NOTHING : sharing;
    stage->layout =
        fluid_layout_new(block, (const char *const *)outputs, sharing, options->skip_opt_set);
    tie_variables(stage, program->block, kept);
    FLUID_EACH (FluidOperator, op, block->operators)
        g_array_append_vals(stage->times, &(FluidOpTime){op}, 1);
    return upload_constants(stage, error) &&
                   fluid_tensor_resize(&stage->clock, FLUID_UINT8, FLUID_SHAPE(sizeof(FluidClock)),
                                       error)
               ? g_steal_pointer(&stage)
               : NULL;
}

void fluid_stage_free(FluidStage *stage) {
    stage->device->destroy(stage->routine);
    g_clear_pointer(&stage->launch_seconds, g_array_unref);
    g_array_unref(stage->times);
    g_array_unref(stage->owners);
    g_array_unref(stage->launches);
    g_ptr_array_unref(stage->constants);
    fluid_tensor_clear(&stage->clock);
    fluid_tensor_clear(&stage->arena);
    fluid_layout_free(stage->layout);
    g_array_unref(stage->outputs);
    g_array_unref(stage->inputs);
    fluid_program_free(stage->program);
    g_free(stage);
}

// Carries the inputs' shapes through the ops. A persistable variable's memory is its scope's, so
// no op may give it another shape.
static bool infer_shapes(const FluidStage *stage, FluidError **error) {
    FLUID_EACH (FluidOperator, op, stage->program->block->operators) {
        const FluidOperand *result = op->is_gradient ? NULL : fluid_operator_result(op);
        const FluidVariable before = result ? *result->variable : (FluidVariable){0};
        if (!fluid_op_infer(op, error))
            return fluid_blame_op(error, op);
        if (before.persistable && !fluid_shape_equal(&before.shape, &result->variable->shape)) {
            fluid_reject(error, "\"%s\" has shape %s, so it cannot take a value of shape %s",
                         before.name, fluid_shape_text(&before.shape).text,
                         fluid_shape_text(&result->variable->shape).text);
            result->variable->shape = before.shape;
            return fluid_blame_op(error, op);
        }
    }
    return true;
}

static void set_precision(FluidLaunch *launch, FluidPrecision precision) {
    if (launch->primitive == FLUID_PRIMITIVE_GEMM && launch->gemm.dtype == FLUID_FLOAT32)
        launch->gemm.precision = precision;
    if (launch->primitive == FLUID_PRIMITIVE_CONV && launch->conv.dtype == FLUID_FLOAT32)
        launch->conv.precision = precision;
}

static bool blame_largest(const FluidStage *stage, FluidError **error) {
    const FluidVariable *variable = NULL;
    const FluidOperator *op = fluid_layout_largest(stage->layout, &variable);
    if (variable)
        g_prefix_error(error, "with a result of shape %s, ",
                       fluid_shape_text(&variable->shape).text);
    return fluid_blame_op(error, op);
}

static bool fit_arena(FluidStage *stage, FluidError **error) {
    const size_t bytes = fluid_layout_fit(stage->layout);
    const bool grows_on_host = bytes > stage->arena.capacity && !stage->device->memory->available;
    if ((!grows_on_host || fluid_memory_admits((double)bytes, "a step", error)) &&
        fluid_tensor_resize(&stage->arena, FLUID_UINT8, FLUID_SHAPE((int64_t)bytes), error))
        return true;
    return bytes > 0 && blame_largest(stage, error);
}

static bool bind(FluidStage *stage, FluidError **error) {
    if (!infer_shapes(stage, error) || !fit_arena(stage, error))
        return false;
    fluid_layout_place(stage->layout, stage->arena.data);
    g_array_set_size(stage->launches, 0);
    g_array_set_size(stage->owners, 0);
    const GPtrArray *operators = stage->program->block->operators;
    for (guint i = 0; i < operators->len; i++) {
        const FluidOperator *op = g_ptr_array_index(operators, i);
        const FluidTensor *constant = g_ptr_array_index(stage->constants, i);
        FluidCall call = {op,
                          stage->launches,
                          stage->clock.data,
                          fluid_layout_scratch(stage->layout, stage->arena.data, i),
                          constant ? constant->data : NULL,
                          stage->constant_parameters};
        (op->is_gradient ? op->type->lower_gradient : op->type->lower)(&call);
        for (guint next = stage->owners->len; next < stage->launches->len; next++) {
            set_precision(&g_array_index(stage->launches, FluidLaunch, next), stage->precision);
            g_array_append_val(stage->owners, i);
        }
    }
    for (guint i = 0; i < stage->outputs->len; i++) {
        Output *output = &g_array_index(stage->outputs, Output, i);
        output->view.dtype = output->variable->dtype;
        output->view.shape = output->variable->shape;
        output->view.data = output->variable->data;
    }
    return stage->device->prepare(stage->routine, (FluidLaunch *)stage->launches->data,
                                  stage->launches->len, error);
}

static void add_times(const FluidStage *stage) {
    for (guint i = 0; i < stage->launches->len; i++) {
        const FluidLaunch *launch = &g_array_index(stage->launches, FluidLaunch, i);
        const FluidGemm *gemm = &launch->gemm;
        FluidOpTime *time =
            &g_array_index(stage->times, FluidOpTime, g_array_index(stage->owners, guint, i));
        time->seconds += g_array_index(stage->launch_seconds, double, i);
        if (launch->primitive == FLUID_PRIMITIVE_GEMM)
            time->flops +=
                2 * (double)(gemm->batches * gemm->rows * gemm->columns) * (double)gemm->depth;
        if (launch->primitive == FLUID_PRIMITIVE_CONV)
            time->flops += 2 * fluid_conv_products(&launch->conv);
    }
}

static bool report_fault(const FluidStage *stage, int64_t launch, FluidError **error) {
    const FluidOperator *op = g_ptr_array_index(stage->program->block->operators,
                                                g_array_index(stage->owners, guint, launch));
    if (op->type->fault) {
        fluid_reject(error, "%s", op->type->fault);
        return fluid_blame_op(error, op);
    }
    const char *message = fluid_get_string(op->attributes, "message");
    return fluid_fail(error, FLUID_ERROR_DIVERGED, "%s",
                      message ? message : "the loss or a gradient is not finite");
}

static void copy_lod(Output *output) {
    const FluidVariable *variable = output->variable;
    fluid_lod_reset(&output->view.lod, variable->lod_level);
    for (int level = 0; level < variable->lod_level; level++) {
        const int64_t *offsets = variable->levels[level].host_offsets;
        for (int64_t i = 0; i < variable->levels[level].sequences; i++)
            fluid_lod_append(&output->view.lod, level, offsets[i + 1] - offsets[i]);
    }
}

bool fluid_stage_run(FluidStage *stage, FluidTensor **values, FluidClock clock,
                     FluidError **error) {
    bool moved = !stage->bound;
    stage->bound = false;
    for (guint i = 0; i < stage->inputs->len; i++) {
        Input *input = &g_array_index(stage->inputs, Input, i);
        if (!fluid_inlet_take(&input->inlet, values[input->index], &moved, error))
            return false;
    }
    if (moved && !bind(stage, error))
        return false;
    stage->bound = true;

    const FluidMemory *memory = stage->device->memory;
    GArray *seconds = stage->launch_seconds;
    if (seconds)
        g_array_set_size(g_array_set_size(seconds, 0), stage->launches->len);
    memory->upload(memory, stage->clock.data, &clock, sizeof clock);
    const int64_t fault =
        stage->device->run(stage->routine, seconds ? (double *)seconds->data : NULL);
    if (fault == FLUID_DEVICE_FAILED)
        return memory->check(memory, error);
    if (fault != FLUID_NO_FAULT)
        return report_fault(stage, fault, error);
    if (seconds)
        add_times(stage);
    for (guint i = 0; i < stage->outputs->len; i++) {
        Output *output = &g_array_index(stage->outputs, Output, i);
        if (output->variable->lod_level > 0)
            copy_lod(output);
        values[output->index] = &output->view;
    }
    return true;
}

void fluid_stage_release(FluidStage *stage) {
    fluid_tensor_clear(&stage->arena);
    stage->bound = false;
}

bool fluid_stage_footprint(FluidStage *stage, int64_t rows, FluidFootprint *footprint,
                           FluidError **error) {
    stage->bound = false;
    for (guint i = 0; i < stage->inputs->len; i++)
        fluid_inlet_suppose(&g_array_index(stage->inputs, Input, i).inlet, rows);
    if (!infer_shapes(stage, error))
        return false;
    footprint->arena += fluid_layout_fit(stage->layout);
    footprint->unshared += fluid_layout_unshared(stage->layout);
    return true;
}

const GArray *fluid_stage_times(const FluidStage *stage) {
    return stage->times;
}
