// The CPU's dense and sparse matrix products, against plain loops in double precision.
#include <math.h>

#include "tests/support/epilogue.h"
#include "tests/support/main.h"

static FluidGemm draw_gemm(Rig *rig, int64_t batches, int64_t rows, int64_t columns,
                           int64_t depth) {
    FluidGemm gemm = {rig->dtype, batches, rows, columns, depth};
    gemm.transpose_a = rig_flip(rig);
    gemm.transpose_b = rig_flip(rig);
    gemm.constant_b = rig_integer(rig, 0, 3) == 0;
    gemm.a_step = rig_flip(rig) ? rows * depth : 0;
    gemm.b_step = rig_flip(rig) ? depth * columns : 0;
    gemm.scale = rig_flip(rig) ? 1 : -0.75;
    gemm.a = rig_array(rig, gemm.a_step * (batches - 1) + rows * depth, -1, 1);
    gemm.b = rig_array(rig, gemm.b_step * (batches - 1) + depth * columns, -1, 1);
    gemm.c = rig_array(rig, batches * rows * columns, -1, 1);
    gemm.epilogue = draw_epilogue(rig, gemm.c, batches * rows * columns, columns);
    return gemm;
}

// An element of an operand, with as many significant bits as the product's precision has.
static double operand(const Rig *rig, const FluidGemm *gemm, const void *array, int64_t index) {
    const int bits[] = {[FLUID_AS_STORED] = 53, [FLUID_TF32] = 11, [FLUID_BFLOAT16] = 8};
    int exponent = 0;
    const double fraction = frexp(rig_get(rig, array, index), &exponent);
    return ldexp(rint(ldexp(fraction, bits[gemm->precision])), exponent - bits[gemm->precision]);
}

// Of a large result, every `step`th element is checked.
static void expect_product(Rig *rig, const FluidGemm *g, const FluidEpilogue *epilogue) {
    const int64_t count = g->batches * g->rows * g->columns, step = (count * g->depth / 100000) | 1;
    for (int64_t index = count - 1; index >= 0; index -= step) {
        const int64_t j = index % g->columns, i = index / g->columns % g->rows;
        const int64_t batch = index / g->columns / g->rows;
        double sum = 0;
        for (int64_t k = 0; k < g->depth; k++) {
            const int64_t in_a = g->transpose_a ? k * g->rows + i : i * g->depth + k;
            const int64_t in_b = g->transpose_b ? j * g->depth + k : k * g->columns + j;
            sum += operand(rig, g, g->a, batch * g->a_step + in_a) *
                   operand(rig, g, g->b, batch * g->b_step + in_b);
        }
        rig_expect(rig, rig_get(rig, g->c, index),
                   finished(rig, epilogue, g->scale * sum, index, j), 8 + (double)g->depth);
    }
}

// A routine with an update in it is a training step, whose products are shared differently.
static void try_gemm(Rig *rig, FluidGemm gemm, bool training) {
    const int64_t count = gemm.batches * gemm.rows * gemm.columns;
    const FluidEpilogue epilogue = kept_epilogue(rig, gemm.epilogue, count);
    const FluidLaunch launches[] = {
        {FLUID_PRIMITIVE_GEMM, .gemm = gemm},
        {FLUID_PRIMITIVE_CHECK, .check = {rig->dtype, count, gemm.c}},
        {FLUID_PRIMITIVE_UPDATE, .update = {.dtype = rig->dtype, .rate = &(double){0}}},
    };
    ck_assert_int_eq(rig_run_all(rig, launches, training ? 3 : 1), FLUID_NO_FAULT);
    expect_product(rig, &gemm, &epilogue);
}

static void try_shapes(Rig *rig, bool training) {
    // Past a block of depth, of columns and of strips, and with nothing in them.
    static const int64_t shapes[][3] = {{9, 35, 1100}, {7, 530, 500}, {150, 100, 140}, {1, 64, 300},
                                        {32, 64, 32},  {0, 5, 5},     {5, 0, 5},       {5, 21, 0}};
    for (size_t i = 0; i < 3 * G_N_ELEMENTS(shapes); i++) {
        const int64_t *shape = shapes[i / 3];
        try_gemm(rig, draw_gemm(rig, 1, shape[0], shape[1], shape[2]), training);
    }
    for (int round = 0; round < 100; round++) {
        const int64_t batches = round % 4 == 0 ? rig_integer(rig, 2, 4) : 1;
        const int64_t rows = rig_integer(rig, 1, 26), columns = rig_integer(rig, 1, 100);
        try_gemm(rig, draw_gemm(rig, batches, rows, columns, rig_integer(rig, 1, 70)), training);
    }
}

static void products(Rig *rig) {
    try_shapes(rig, false);
}

static void training_products(Rig *rig) {
    rig->threads_change_bits = true;
    try_shapes(rig, true);
}

// So many samples that the tiles fetch ahead: forward, and into a weight's gradient.
static void long_products(Rig *rig) {
    rig->threads_change_bits = true;
    for (int turned = 0; turned < 2; turned++) {
        const int64_t samples = 2500;
        FluidGemm gemm = draw_gemm(rig, 1, turned ? 141 : samples, 19, turned ? samples : 141);
        gemm.transpose_a = turned;
        try_gemm(rig, gemm, true);
    }
}

// With more threads, the parts form a grid along every axis at once.
static void grids(Rig *rig) {
    FluidDevice *own = rig->device;
    for (int threads = 4; threads <= 24; threads += 10) {
        const FluidCpuOptions options = {threads, fluid_cpu_variant(0), FLUID_GEMM_BUILT_IN, true};
        g_autoptr(FluidDevice) device = fluid_cpu_open(&options);
        rig->device = device;
        for (int round = 0; round < 4; round++)
            try_gemm(rig, draw_gemm(rig, 1, 23, round % 2 ? 150 : 19, 41), round > 0);
    }
    rig->device = own;
}

static void rounded_products(Rig *rig) {
    static const int64_t shapes[][3] = {{530, 40, 33}, {33, 530, 40}, {40, 33, 1100}, {5, 21, 9}};
    rig->threads_change_bits = true;
    for (size_t i = 0; i < 4 * G_N_ELEMENTS(shapes) && rig->dtype == FLUID_FLOAT32; i++) {
        FluidGemm gemm = draw_gemm(rig, 1, shapes[i / 4][0], shapes[i / 4][1], shapes[i / 4][2]);
        gemm.precision = i % 4 == 0 ? FLUID_TF32 : FLUID_BFLOAT16;
        try_gemm(rig, gemm, i % 2);
    }
    for (int round = 0; round < 24 && rig->dtype == FLUID_FLOAT32; round++) {
        const int64_t rows = rig_integer(rig, 1, 26), columns = rig_integer(rig, 1, 100);
        FluidGemm gemm = draw_gemm(rig, 1 + round % 3 / 2, rows, columns, 3 * round);
        gemm.precision = FLUID_BFLOAT16;
        try_gemm(rig, gemm, round % 4 < 2);
    }
}

static void library_products(Rig *rig) {
    rig->threads_change_bits = true;
    for (int round = 0; round < 24; round++) {
        const int64_t rows = rig_integer(rig, 1, 40), columns = rig_integer(rig, 1, 70);
        try_gemm(rig, draw_gemm(rig, 1 + round % 2, rows, columns, round * 3), round % 3 == 0);
    }
}

// Large enough for the rule to choose a library where the vectors are narrow.
static void chosen_products(Rig *rig) {
    rig->threads_change_bits = true;
    try_gemm(rig, draw_gemm(rig, 1, 70, 90, 110), true);
}

static void overflowing_product(Rig *rig) {
    for (int round = 0; round < 12; round++) {
        FluidGemm gemm = draw_gemm(rig, 1, 13, 37, 29);
        gemm.epilogue.activation.function = round % 2 ? FLUID_RELU : FLUID_IDENTITY;
        gemm.epilogue.saved = NULL;
        gemm.epilogue.addend = gemm.c;
        rig_set(rig, gemm.c, rig_integer(rig, 0, 13 * 37 - 1), round % 3 ? NAN : INFINITY);
        const FluidLaunch launches[] = {
            {FLUID_PRIMITIVE_GEMM, .gemm = gemm},
            {FLUID_PRIMITIVE_CHECK, .check = {rig->dtype, 13 * 37, gemm.c}},
        };
        ck_assert_int_eq(rig_run_all(rig, launches, 2), 1);
    }
}

// After the first run, b is spoilt: only the packed copy can give the right results.
static void constant_is_packed_once(Rig *rig) {
    FluidGemm gemm = draw_gemm(rig, 1, 20, 50, 600);
    gemm.constant_b = true;
    gemm.transpose_a = false;
    gemm.epilogue = (FluidEpilogue){0};
    const void *whole = NULL;
    FluidRoutine *routine = rig->device->create(rig->device);
    for (; gemm.rows > 0; gemm.rows -= 19) {
        const FluidLaunch launch = {FLUID_PRIMITIVE_GEMM, .gemm = gemm};
        ck_assert(rig->device->prepare(routine, &launch, 1, NULL));
        ck_assert_int_eq(rig->device->run(routine, NULL), FLUID_NO_FAULT);
        if (!whole) {
            expect_product(rig, &gemm, &gemm.epilogue);
            whole = rig_copy(rig, gemm.c, 50);
            rig_set(rig, (void *)gemm.b, 0, NAN);
            rig_set(rig, gemm.c, 0, NAN);
        }
    }
    ck_assert_mem_eq(gemm.c, whole, 50 * fluid_dtype_size(rig->dtype)); // a row alone, to the bit
    rig->device->destroy(routine);
}

// Neighbouring rows keep some terms in common.
static void zero_most(Rig *rig, const void *array, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (rig_integer(rig, 0, 4) > 0)
            rig_set(rig, (void *)array, i, 0);
}

// Past a band of rows, a slab and a block of depth, with the zeros in a or in a gradient's b.
static void products_with_zeros(Rig *rig) {
    static const int64_t shapes[][3] = {
        {300, 70, 33}, {70, 300, 65}, {97, 150, 530}, {81, 83, 128}};
    rig->threads_change_bits = true;
    for (size_t i = 0; i < 6 * G_N_ELEMENTS(shapes); i++) {
        const int64_t *shape = shapes[i / 6];
        FluidGemm gemm = draw_gemm(rig, 1, shape[0], shape[1], shape[2]);
        gemm.transpose_a |= i % 3 == 0;
        zero_most(rig, i % 3 ? gemm.a : gemm.b, shape[i % 3 == 0] * shape[2]);
        try_gemm(rig, gemm, i % 2);
    }
}

// A few rows are too few to pass over zeros, and must get the bits that they do among many.
static void zeros_change_no_bits(Rig *rig) {
    enum { ROWS = 120, FEW = 9, COLUMNS = 200, DEPTH = 600 };
    FluidGemm gemm = draw_gemm(rig, 1, ROWS, COLUMNS, DEPTH);
    gemm.transpose_a = false;
    gemm.epilogue = (FluidEpilogue){.bias = rig_array(rig, COLUMNS, -1, 1)};
    zero_most(rig, gemm.a, ROWS * DEPTH);
    ck_assert_int_eq(rig_run(rig, GEMM, gemm, gemm), FLUID_NO_FAULT);
    const void *among_many = rig_copy(rig, gemm.c, FEW * COLUMNS);
    gemm.rows = FEW;
    ck_assert_int_eq(rig_run(rig, GEMM, gemm, gemm), FLUID_NO_FAULT);
    ck_assert_mem_eq(gemm.c, among_many, FEW * COLUMNS * fluid_dtype_size(rig->dtype));
}

// The same for a few columns of a gradient, whose zeros are in b.
static void zeros_of_b_change_no_bits(Rig *rig) {
    enum { ROWS = 200, COLUMNS = 120, FEW = 9, DEPTH = 600 };
    const size_t size = fluid_dtype_size(rig->dtype);
    FluidGemm gemm = draw_gemm(rig, 1, ROWS, COLUMNS, DEPTH);
    gemm.transpose_a = gemm.transpose_b = true;
    gemm.epilogue = (FluidEpilogue){0};
    zero_most(rig, gemm.b, COLUMNS * DEPTH);
    ck_assert_int_eq(rig_run(rig, GEMM, gemm, gemm), FLUID_NO_FAULT);
    const char *among_many = rig_copy(rig, gemm.c, ROWS * COLUMNS);
    gemm.columns = FEW;
    ck_assert_int_eq(rig_run(rig, GEMM, gemm, gemm), FLUID_NO_FAULT);
    for (size_t row = 0; row < ROWS; row++)
        ck_assert_mem_eq((char *)gemm.c + row * FEW * size, among_many + row * COLUMNS * size,
                         FEW * size);
}

static void zeros_hide_no_infinity(Rig *rig) {
    enum { SIDE = 160 };
    for (int turned = 0; turned < 2; turned++) {
        FluidGemm gemm = draw_gemm(rig, 1, SIDE, SIDE, SIDE);
        gemm.transpose_a = turned;
        gemm.epilogue = (FluidEpilogue){0};
        memset((void *)(turned ? gemm.b : gemm.a), 0, SIDE * SIDE * fluid_dtype_size(rig->dtype));
        rig_set(rig, (void *)(turned ? gemm.a : gemm.b), rig_integer(rig, 0, SIDE * SIDE - 1),
                INFINITY);
        const FluidLaunch launches[] = {
            {FLUID_PRIMITIVE_GEMM, .gemm = gemm},
            {FLUID_PRIMITIVE_CHECK, .check = {rig->dtype, SIDE * SIDE, gemm.c}},
        };
        ck_assert_int_eq(rig_run_all(rig, launches, 2), 1);
    }
}

static FluidSparse draw_sparse(Rig *rig) {
    FluidSparse sparse = {rig->dtype, .skipped_index = rig_flip(rig) ? 2 : INT64_MIN};
    sparse.entries = sparse.rows = rig_integer(rig, 0, 20);
    sparse.pooling = (FluidPooling)rig_integer(rig, 0, 2);
    if (rig_flip(rig)) {
        int64_t *offsets = rig_array_of(rig, FLUID_INT64, sparse.rows + 1, 0, 0);
        for (int64_t row = 0; row < sparse.rows; row++)
            offsets[row + 1] = offsets[row] + rig_integer(rig, 0, 4);
        sparse.offsets = offsets;
        sparse.entries = offsets[sparse.rows];
    }
    sparse.table_rows = sparse.entries;
    if (rig_flip(rig)) {
        sparse.table_rows = 9;
        sparse.indices = rig_array_of(rig, FLUID_INT64, sparse.entries, 0, 8.9);
    }
    sparse.weights = rig_flip(rig) ? rig_array(rig, sparse.entries, -1, 1) : NULL;
    sparse.width = rig_flip(rig) ? sparse.table_rows : rig_integer(rig, 1, 40);
    sparse.table = rig_array(rig, sparse.table_rows * sparse.width, -1, 1);
    sparse.dense = rig_array(rig, sparse.rows * sparse.width, -1, 1);
    return sparse;
}

// The element (row, index) of the matrix that the launch describes.
static double sparse_element(const Rig *rig, const FluidSparse *s, int64_t row, int64_t index) {
    const int64_t first = s->offsets ? s->offsets[row] : row;
    const int64_t end = s->offsets ? s->offsets[row + 1] : row + 1;
    const double divisors[] = {1, (double)(end - first), sqrt((double)(end - first))};
    double sum = 0;
    for (int64_t entry = first; entry < end; entry++)
        if ((s->indices ? s->indices[entry] : entry) == index && index != s->skipped_index)
            sum += (s->weights ? rig_get(rig, s->weights, entry) : 1) / divisors[s->pooling];
    return sum;
}

static void gathers(Rig *rig) {
    for (int round = 0; round < 40; round++) {
        FluidSparse s = draw_sparse(rig);
        s.epilogue = draw_epilogue(rig, s.dense, s.rows * s.width, s.width);
        s.table = s.width == s.table_rows ? NULL : s.table;
        const FluidEpilogue epilogue = kept_epilogue(rig, s.epilogue, s.rows * s.width);
        ck_assert_int_eq(rig_run(rig, GATHER, gather, s), FLUID_NO_FAULT);
        for (int64_t i = 0; i < s.rows * s.width; i++) {
            double sum = 0;
            for (int64_t k = 0; k < s.table_rows; k++)
                sum +=
                    sparse_element(rig, &s, i / s.width, k) *
                    (s.table ? rig_get(rig, s.table, k * s.width + i % s.width) : k == i % s.width);
            rig_expect(rig, rig_get(rig, s.dense, i), finished(rig, &epilogue, sum, i, i % s.width),
                       16);
        }
    }
}

static void scatters(Rig *rig) {
    for (int round = 0; round < 40; round++) {
        const FluidSparse s = draw_sparse(rig);
        const void *before = rig_copy(rig, s.table, s.table_rows * s.width);
        ck_assert_int_eq(rig_run(rig, SCATTER, scatter, s), FLUID_NO_FAULT);
        for (int64_t i = 0; i < s.table_rows * s.width; i++) {
            double sum = rig_get(rig, before, i);
            for (int64_t row = 0; row < s.rows; row++)
                sum += sparse_element(rig, &s, row, i / s.width) *
                       rig_get(rig, s.dense, row * s.width + i % s.width);
            rig_expect(rig, rig_get(rig, s.table, i), sum, 32);
        }
    }
}

static void bad_indices(Rig *rig) {
    for (int64_t bad = -1; bad <= 3; bad += 4) {
        const FluidSparse sparse = {rig->dtype,
                                    3,
                                    3,
                                    3,
                                    2,
                                    .indices = (int64_t[]){0, 1, bad},
                                    .skipped_index = INT64_MIN,
                                    .table = rig_array(rig, 6, 0, 1),
                                    .dense = rig_array(rig, 6, 0, 1)};
        ck_assert_int_eq(rig_run(rig, GATHER, gather, sparse), 0);
        ck_assert_int_eq(rig_run(rig, SCATTER, scatter, sparse), 0);
    }
}

static const struct {
    Scenario *scenario;
    FluidGemmProvider provider;
} cases[] = {
    {products, FLUID_GEMM_BUILT_IN},
    {training_products, FLUID_GEMM_BUILT_IN},
    {library_products, FLUID_GEMM_ONEDNN}, // OpenBLAS stands in, in builds without it
    {library_products, FLUID_GEMM_OPENBLAS},
    {rounded_products, FLUID_GEMM_BUILT_IN},
    {rounded_products, FLUID_GEMM_ONEDNN}, // the tiles stand in, with no bfloat16 instructions
    {long_products, FLUID_GEMM_BUILT_IN},
    {chosen_products},
    {grids},
    {overflowing_product, FLUID_GEMM_BUILT_IN},
    {overflowing_product, FLUID_GEMM_OPENBLAS},
    {constant_is_packed_once, FLUID_GEMM_BUILT_IN},
    {products_with_zeros, FLUID_GEMM_BUILT_IN},
    {zeros_change_no_bits, FLUID_GEMM_BUILT_IN},
    {zeros_of_b_change_no_bits, FLUID_GEMM_BUILT_IN},
    {zeros_hide_no_infinity, FLUID_GEMM_BUILT_IN},
    {gathers},
    {scatters},
    {bad_indices},
};

START_TEST(every_variant) {
    rig_try_everywhere(cases[_i].scenario, cases[_i].provider);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_variant, 0, G_N_ELEMENTS(cases));
}
