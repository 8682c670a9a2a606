// Plans over pictures: their passes change no result, and leave the ops that they should.
#include "core/passes/minimize.h"
#include "core/passes/prune.h"
#include "tests/support/network.h"
#include "tests/support/sealed_device.h"

#define ROWS 5
#define CONV "{'conv2d': {'input': '$A', 'num_filters': 6, 'filter_size': 3, 'padding': 1"

// Each takes one or two values of shape [6, 4, 4] to another. $T names a value of its own.
static const char *const blocks[] = {
    // These keep the channels last throughout.
    CONV ", 'act': 'relu'}}",
    CONV "}}, {'batch_norm': {'act': 'relu'}}",
    CONV ", 'groups': 6, 'bias_attr': false}}, {'batch_norm': {'act': 'hard_swish'}}",
    CONV "}}, {'batch_norm': {}}, {'elementwise_add': {'y': '$B', 'act': 'relu'}}",
    CONV "}}, {'batch_norm': {'use_global_stats': true, 'act': 'leaky_relu'}}",
    CONV ", 'act': 'tanh'}}, {'pool2d': {'pool_size': 3, 'pool_stride': 1, 'pool_padding': 1}}",
    CONV ", 'stride': 2, 'name': '$T'}}, {'shortcut': {'input': '$B', 'like': '$T'}},"
         "{'elementwise_add': {'y': '$T', 'act': 'relu'}}, {'resize_nearest': {'scale': 2}}",
    "{'pool2d': {'input': '$A', 'pool_size': 2, 'pool_stride': 2, 'pool_type': 'avg'}},"
    "{'conv2d_transpose': {'num_filters': 6, 'filter_size': 2, 'stride': 2}}, {'batch_norm': {}}",
    "{'group_norm': {'input': '$A', 'groups': 2, 'act': 'sigmoid'}}",
    "{'pad2d': {'input': '$A', 'paddings': 1, 'mode': 'reflect'}},"
    "{'resize_bilinear': {'out_shape': 4}}",
    "{'pad2d': {'input': '$A', 'paddings': [1, 0, 0, 2]}},"
    "{'slice': {'axes': [2, -1], 'starts': [0, 2], 'ends': [4, 6]}}, {'reverse': {'axis': 1}}",
    "{'dropout': {'input': '$A', 'dropout_prob': 0.3}}",
    "{'softmax': {'input': '$A', 'axis': 1}}, {'assign': {}}",
    "{'elementwise_sub': {'input': '$A', 'y': '$B'}}",
    "{'create_parameter': {'shape': [6], 'dtype': 'float64'}}, {'assign': {'name': '$T'}},"
    "{'elementwise_mul': {'input': '$A', 'y': '$T', 'axis': 1}}",
    "{'create_parameter': {'shape': [1, 6, 1, 1], 'dtype': 'float64'}}, {'assign': {'name': "
    "'$T'}}," CONV ", 'bias_attr': false}}, {'elementwise_add': {'y': '$T'}}, {'batch_norm': {}}",
    "{'create_parameter': {'shape': [4, 4], 'dtype': 'float64'}}, {'elementwise_add': {'y': '$A'}}",
    "{'reduce_mean': {'input': '$A', 'dim': [2, 3]}}, {'fc': {'size': 6}},"
    "{'batch_norm': {'act': 'sigmoid', 'name': '$T'}},"
    "{'elementwise_mul': {'input': '$B', 'y': '$T', 'axis': 0}}",
    "{'pool2d': {'input': '$A', 'global_pooling': true}}, {'elementwise_max': {'y': '$B'}}",
    "{'reduce_max': {'input': '$A', 'dim': 1, 'keep_dim': true}}, {'elementwise_add': {'y': '$B'}}",
    "{'concat': {'input': ['$A', '$B'], 'axis': 1}}, {'reshape': {'shape': [-1, 2, 6, 4, 4]}},"
    "{'transpose': {'perm': [0, 2, 1, 3, 4]}}, {'reshape': {'shape': [0, 12, 4, 4]}},"
    "{'split': {'num_or_sections': 2, 'dim': 1, 'name': ['$T', '$T.b']}},"
    "{'elementwise_mul': {'input': '$T', 'y': '$T.b', 'act': 'tanh'}}",
#define CARRYING 21
    "{'transpose': {'input': '$A', 'perm': [0, 1, 3, 2]}}",
    "{'layer_norm': {'input': '$A', 'begin_norm_axis': 2}}",
    "{'reshape': {'input': '$A', 'shape': [0, 6, 16]}}, {'batch_norm': {}},"
    "{'reshape': {'shape': [0, 6, 4, 4]}}",
    "{'reshape': {'input': '$A', 'shape': [0, 2, 3, 4, 4]}}, {'batch_norm': {}},"
    "{'reshape': {'shape': [0, 6, 4, 4]}}",
    "{'reduce_sum': {'input': '$A', 'dim': 2}}, {'unsqueeze': {'axes': 3}},"
    "{'elementwise_min': {'y': '$B'}}",
    "{'create_parameter': {'shape': [6, 4, 4], 'dtype': 'float64'}}, {'elementwise_add': {'y': "
    "'$A'}}",
    "{'fill_constant': {'shape': [1], 'dtype': 'bool', 'value': true, 'name': '$T'}},"
    "{'assign': {'input': '$B', 'name': '$T.b'}},"
    "{'cond': {'cond': '$T', 'body': [" CONV ", 'act': 'tanh', 'out': '$T.b'}}]}},"
    "{'assign': {'input': '$T.b'}}",
};

static const char *add_block(Network *network, const char *block, const char *a, const char *b) {
    g_autoptr(FluidError) error = NULL;
    g_autoptr(GString) text = g_string_new(NULL);
    g_autofree char *own = g_strdup_printf("own%u", network->main->block->operators->len);
    g_string_printf(text, "[%s]", block);
    g_string_replace(text, "$A", a, 0);
    g_string_replace(text, "$B", b, 0);
    g_string_replace(text, "$T", own, 0);
    const FluidVariable *out = network_add(network, parse(text->str), &error);
    assert_ok(out);
    return out->name;
}

static Network *start_network(GRand *random) {
    Network *network = network_new();
    network_feed(network, "x", random_tensor(FLUID_FLOAT64, FLUID_SHAPE(ROWS, 6, 4, 4), 0, random));
    add_block(network, CONV ", 'name': 'stem'}}", "x", "x");
    return network;
}

static void finish_network(Network *network, const char *last) {
    g_autoptr(FluidError) error = NULL;
    g_autoptr(json_t) optimizer = parse("{'sgd': {'learning_rate': 0.05}}");
    add_block(network,
              "{'pool2d': {'input': '$A', 'global_pooling': true, 'pool_type': 'avg'}},"
              "{'fc': {'size': 2, 'name': 'out'}}, {'sin': {}}, {'mean': {'name': 'loss'}}",
              last, last);
    assert_ok(fluid_optimizer_minimize(network->builder, network_variable(network, "loss"),
                                       optimizer, (FluidHorizon){0}, &error));
}

// Each block is in one network at least. `*middle` gets the name of a picture to fetch.
static Network *random_network(int seed, const char **middle) {
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)seed);
    Network *network = start_network(random);
    const char *values[7] = {"x", "stem"};
    for (int count = 2; count < (int)G_N_ELEMENTS(values); count++) {
        const int index = count == 3 ? seed : g_rand_int_range(random, 0, G_N_ELEMENTS(blocks));
        values[count] = add_block(network, blocks[index % G_N_ELEMENTS(blocks)], values[count - 1],
                                  values[g_rand_int_range(random, 0, count)]);
    }
    *middle = values[g_rand_int_range(random, 1, G_N_ELEMENTS(values))];
    finish_network(network, values[G_N_ELEMENTS(values) - 1]);
    return network;
}

static bool step(const Network *network, FluidPlan *plan, int64_t rows, FluidError **error) {
    ((FluidTensor *)network->feeds->pdata[0])->shape.dims[0] = rows;
    return fluid_plan_run(plan, (FluidTensor **)network->feeds->pdata,
                          (FluidClock){1, (uint64_t)rows}, error);
}

// Trains on batches of several sizes, and then infers. Returns all that was fetched or stored.
static GPtrArray *exercise(const Network *network, const char *middle, FluidPlanOptions options) {
    static const int rows[] = {ROWS, 1, 0, 3};
    g_autoptr(FluidError) error = NULL;
    g_autoptr(FluidDevice) device = sealed_device_open();
    g_autoptr(FluidScope) scope = network_start(network, device);
    g_autoptr(FluidProgram) test = fluid_program_clone(network->main, true);
    GPtrArray *results = fluid_tensor_list_new();
    options.fetches = (const char *const[]){"out", middle, NULL};
    for (int infers = 0; infers < 2; infers++) {
        options.constant_parameters = infers;
        g_autoptr(FluidPlan) plan =
            network_plan(network, infers ? test : network->main, device, scope, options);
        for (size_t i = 0; i < 2 * G_N_ELEMENTS(rows); i++) {
            assert_ok(i % 2 || step(network, plan, rows[i / 2], &error));
            g_ptr_array_add(results,
                            fluid_tensor_to_host(fluid_plan_fetch(plan, i % 2, NULL), NULL));
        }
    }
    FLUID_EACH (FluidVariable, variable, network->main->block->variables)
        if (variable->persistable)
            g_ptr_array_add(results,
                            fluid_tensor_to_host(fluid_scope_find(scope, variable->name), NULL));
    return results;
}

START_TEST(passes_change_no_result) {
    const char *middle = NULL;
    g_autoptr(Network) network = random_network(_i, &middle);
    g_autoptr(GPtrArray) plain = exercise(
        network, middle, (FluidPlanOptions){.no_fusion = true, .no_memory_optimize = true});
    g_autoptr(GPtrArray) optimised = exercise(network, middle, (FluidPlanOptions){0});
    for (guint i = 0; i < plain->len; i++)
        assert_close(optimised->pdata[i], plain->pdata[i], 1e-9, "a result");
}
END_TEST

// The names of the plan's ops that work on pictures, each followed by a space.
static char *list_ops(const Network *network, bool infers) {
    g_autoptr(FluidDevice) device = open_cpu();
    g_autoptr(FluidScope) scope = network_start(network, device);
    g_autoptr(FluidProgram) program = fluid_program_clone(network->main, infers);
    g_autoptr(FluidPlan) plan = network_plan(network, program, device, scope,
                                             (FluidPlanOptions){.constant_parameters = infers});
    size_t count = 0;
    const FluidOpTime *times = fluid_plan_times(plan, &count);
    GString *names = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        const FluidOperand *source = fluid_operator_source(times[i].op);
        if (source && source->variable->shape.rank >= 4 && source->variable->shape.dims[0] < 0)
            g_string_append_printf(names, "%s ", fluid_operator_name(times[i].op));
    }
    return g_string_free(names, false);
}

START_TEST(only_the_edge_is_transposed) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(Network) network = start_network(random);
    const char *last = "stem";
    for (int i = 0; i < CARRYING; i++)
        last = add_block(network, blocks[i], last, "stem");
    finish_network(network, last);
    g_autofree char *names = list_ops(network, _i);
    g_auto(GStrv) pieces = g_strsplit(names, " transpose", -1);
    ck_assert(g_str_has_prefix(names, "transpose "));
    ck_assert_uint_eq(g_strv_length(pieces) - 1, _i ? 1 : 2); // the shuffle, and its gradient
}
END_TEST

static Network *residual_network(void) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    Network *network = start_network(random);
    const char *last = add_block(network, blocks[1], "stem", "");
    const char *copy = add_block(network, "{'assign': {'input': '$A'}}", "stem", "");
    last = add_block(network, blocks[3], last, copy);
    finish_network(network, add_block(network, blocks[5], last, ""));
    return network;
}

START_TEST(a_residual_block_is_fused) {
    g_autoptr(Network) network = residual_network();
    g_autofree char *training = list_ops(network, false), *inference = list_ops(network, true);
    ck_assert_str_eq(training,
                     "transpose convolve convolve batch_normalize+relu convolve "
                     "batch_normalize+add+relu convolve+tanh pool2d pool2d reshape mul+bias "
                     "reshape pool2d_grad+tanh_grad pool2d_grad convolve_grad+relu_grad "
                     "batch_normalize_grad convolve_grad batch_normalize_grad+relu_grad "
                     "convolve_grad+add convolve_grad ");
    ck_assert_str_eq(inference, "transpose convolve convolve+relu convolve+add+relu convolve+tanh "
                                "pool2d pool2d reshape mul+bias+sin ");
}
END_TEST

#define FIRST "{'conv2d': {'input': 'x', 'name': 'large', 'num_filters': 5, 'filter_size': "
#define SQUARES "{'pool2d': {'pool_size': 2, 'pool_stride': 2"

// First layers on pictures of [2, 9, 8], and how many of their ops pool as they convolve.
static const struct {
    const char *block;
    guint pooled;
} openings[] = {
    {FIRST "3, 'act': 'relu'}}," SQUARES "}}", 2},
    {FIRST "[4, 2], 'padding': 1, 'act': 'tanh', 'bias_attr': false}}," SQUARES "}}", 2},
    {FIRST "2, 'stride': 2}}," SQUARES ", 'padding_algorithm': 'SAME'}}", 2},
    {FIRST "2, 'dilation': 2, 'act': 'sigmoid'}}," SQUARES "}}", 2},
    {FIRST "3}}," SQUARES ", 'ceil_mode': true}}", 0},
    {FIRST "3}}," SQUARES ", 'pool_type': 'avg'}}", 0},
    {FIRST "3, 'act': 'abs'}}," SQUARES "}}", 0},
    {FIRST "3}}," SQUARES ", 'name': '$T'}}," SQUARES ", 'input': 'large'}},"
           "{'elementwise_mul': {'y': '$T'}}",
     0},
    {"{'batch_norm': {'input': 'x'}}, {'conv2d': {'num_filters': 5, 'filter_size': 3}}," SQUARES
     "}}",
     0},
};

START_TEST(a_first_layer_pools_as_it_convolves) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(Network) network = network_new();
    network_feed(network, "x", random_tensor(FLUID_FLOAT32, FLUID_SHAPE(ROWS, 2, 9, 8), 0, random));
    const char *last = add_block(network, openings[_i].block, "x", "");
    finish_network(network, last);
    g_autofree char *names = list_ops(network, false);
    g_auto(GStrv) pieces = g_strsplit(names, "+pool", -1);
    g_autoptr(FluidDevice) cpu = open_cpu();
    ck_assert_uint_eq(g_strv_length(pieces) - 1, cpu->pooled_channels ? openings[_i].pooled : 0);
    g_autoptr(GPtrArray) plain = exercise(network, last, (FluidPlanOptions){.no_fusion = true});
    g_autoptr(GPtrArray) optimised = exercise(network, last, (FluidPlanOptions){0});
    for (guint i = 0; i < plain->len; i++)
        assert_close(optimised->pdata[i], plain->pdata[i], 1e-5, "a result");
}
END_TEST

START_TEST(a_diverged_step_keeps_the_running_statistics) {
    g_autoptr(FluidError) error = NULL;
    g_autoptr(Network) network = residual_network();
    g_autoptr(FluidDevice) device = open_cpu();
    g_autoptr(FluidScope) scope = network_start(network, device);
    g_autoptr(FluidPlan) plan =
        network_plan(network, network->main, device, scope, (FluidPlanOptions){0});
    const FluidTensor *mean = fluid_scope_find(scope, "batch_norm_0.w_1");
    assert_ok(step(network, plan, ROWS, &error));
    g_autoptr(FluidTensor) before = fluid_tensor_to_host(mean, NULL);
    ck_assert(fluid_tensor_get(before, 0) != 0);
    fluid_tensor_set(fluid_scope_find(scope, "out.w_0"), 0, INFINITY);
    ck_assert(!step(network, plan, ROWS, &error));
    ck_assert_int_eq(error->code, FLUID_ERROR_DIVERGED);
    assert_close(mean, before, 0, "the running mean");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, passes_change_no_result, 0, 2 * G_N_ELEMENTS(blocks));
    tcase_add_loop_test(tests, only_the_edge_is_transposed, 0, 2);
    tcase_add_test(tests, a_residual_block_is_fused);
    tcase_add_loop_test(tests, a_first_layer_pools_as_it_convolves, 0, G_N_ELEMENTS(openings));
    tcase_add_test(tests, a_diverged_step_keeps_the_running_statistics);
}
