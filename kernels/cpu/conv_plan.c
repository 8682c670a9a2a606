// The rules that choose a convolution's method and share it among threads. Costs are estimated in
// vector multiplications, and never timed, so that a run repeats its bits.
#include <math.h>

#include "kernels/cpu/task.h"

enum {
    NOMINAL_BATCH = 2,       // stands for the batch outside training
    FEW_WEIGHTS = 100 * 100, // of 1x1 filters
    LEAST_PAIRED_SUM = 128,
    GRADIENT_SLAB = 64,  // each way, so that a cell's sums stay in the second cache
    WINOGRAD_SLAB = 128, // the source is transformed again for each slab,
    WIDE_SLAB = 256,     // or gathered again for a library, or if depthwise is read in pieces
    BLOCK_PIXELS = 192,  // a multiple of every register tile's height
};

static int64_t divide_down(int64_t a, int64_t b) {
    return a >= 0 ? a / b : -fluid_divide_up(-a, b);
}

static FluidSweep sweep_of(const FluidConv *conv, const FluidConvAxis *axis) {
    const int64_t reach = (axis->taps - 1) * axis->dilation, more = conv->pooled ? axis->stride : 0;
    if (conv->pass != FLUID_CONV_INPUT_GRADIENT)
        return (FluidSweep){axis->input, axis->output,  axis->output,    axis->stride + more,
                            1,           -axis->before, reach + more + 1};
    const int64_t first = -divide_down(reach - axis->before, axis->stride);
    const int64_t last = fluid_divide_up(axis->before, axis->stride);
    return (FluidSweep){
        axis->output, axis->input,     fluid_divide_up(axis->input, axis->stride), 1, axis->stride,
        first,        last - first + 1};
}

static bool is_pointwise(const FluidConvAxis *axis) {
    return axis->taps == 1 && axis->stride == 1 && axis->before == 0 && axis->input == axis->output;
}

// The gradient of a few 1x1 filters is a small, deep product, which the direct method shares
// better.
static bool is_product(const FluidConv *conv) {
    return conv->groups == 1 && is_pointwise(&conv->height) && is_pointwise(&conv->width) &&
           (conv->pass != FLUID_CONV_FILTER_GRADIENT ||
            conv->channels * conv->filters > FEW_WEIGHTS);
}

static bool suits_winograd(const FluidConv *conv) {
    const FluidConvAxis *height = &conv->height, *width = &conv->width;
    return conv->dtype == FLUID_FLOAT32 && height->taps == width->taps &&
           (height->taps == 3 || height->taps == 5) && height->stride * width->stride == 1 &&
           height->dilation * width->dilation == 1;
}

static int64_t tiles_in_picture(const FluidConvPlan *plan, int64_t tile, bool of_source) {
    return fluid_divide_up(of_source ? plan->down.source : plan->down.target, tile) *
           fluid_divide_up(of_source ? plan->across.source : plan->across.target, tile);
}

// Threads then share whole pictures, and the target starts as zeros.
static bool should_scatter(const FluidConv *conv, const FluidConvPlan *plan, int parts) {
    const int64_t tiles = plan->tile ? tiles_in_picture(plan, plan->tile, true) : 0;
    return conv->pass == FLUID_CONV_INPUT_GRADIENT && tiles > 0 && conv->batch >= parts &&
           !conv->epilogue.addend && !conv->epilogue.bias &&
           5 * tiles < 4 * tiles_in_picture(plan, plan->tile, false);
}

// The tile with which Winograd is cheapest, or 0 if it does not beat the direct method.
static int64_t choose_tile(const FluidConvPlan *plan, int64_t taps, int64_t batch, int lanes) {
    // Preparing or fetching the filters costs as much as multiplying this many rows by them.
    enum { FILTER_ROWS = 6, TRANSFORM = 4 };
    const double vectors = (double)fluid_divide_up(plan->columns, lanes);
    const double product = (double)plan->depth * vectors;
    const double transforms = TRANSFORM * (vectors + (double)fluid_divide_up(plan->depth, lanes));
    const double pixels = (double)(batch * plan->down.target * plan->across.target);
    double least = 0.85 * (double)(taps * taps) * product * (pixels + FILTER_ROWS);
    int64_t best = 0;
    for (int64_t tile = taps == 3 ? 2 : 4; tile <= 4; tile += 2) {
        const double side = (double)(tile + taps - 1);
        const double tiles = (double)(batch * tiles_in_picture(plan, tile, false));
        const double cost = side * side * (product * (tiles + FILTER_ROWS) + transforms * tiles);
        if (cost < least) {
            least = cost;
            best = tile;
        }
    }
    return best;
}

// What would compute the product of the windows, as rows of a matrix, and the filters.
static FluidGemmProvider choose_provider(const FluidConv *conv, const FluidConvPlan *plan,
                                         int64_t batch, int lanes) {
    FluidTask product = {.parts = 1, .gemm.provider = plan->provider};
    product.launch.gemm =
        (FluidGemm){conv->dtype, 1, batch * plan->down.target * plan->across.target, plan->columns,
                    plan->depth * conv->height.taps * conv->width.taps};
    fluid_plan_gemm_parts(&product, lanes);
    return product.gemm.provider;
}

static FluidConvMethod choose_method(const FluidConv *conv, FluidConvPlan *plan, int64_t batch,
                                     int lanes) {
    if (conv->pooled) {
        plan->provider = FLUID_GEMM_BUILT_IN;
        return FLUID_CONV_DIRECT;
    }
    if (is_product(conv))
        return FLUID_CONV_PRODUCT;
    if (conv->groups > 1 && plan->depth * plan->columns == 1) {
        plan->provider = FLUID_GEMM_BUILT_IN;
        plan->columns = plan->groups;
        plan->groups = 1;
        return FLUID_CONV_DEPTHWISE;
    }
    plan->provider = choose_provider(conv, plan, batch, lanes);
    if (plan->provider != FLUID_GEMM_BUILT_IN)
        return FLUID_CONV_DIRECT;
    if (conv->pass != FLUID_CONV_FILTER_GRADIENT && plan->depth >= lanes &&
        4 * plan->columns <= lanes)
        return FLUID_CONV_THIN;
    plan->tile = suits_winograd(conv) ? choose_tile(plan, conv->height.taps, batch, lanes) : 0;
    return plan->tile ? FLUID_CONV_WINOGRAD : FLUID_CONV_DIRECT;
}

// Short sums do not repay the rounding. Winograd's float32 is faster still, and would magnify it.
static bool should_pair(const FluidConv *conv, const FluidConvPlan *plan) {
    return conv->precision == FLUID_BFLOAT16 && plan->method == FLUID_CONV_DIRECT &&
           !conv->pooled && plan->provider == FLUID_GEMM_BUILT_IN &&
           plan->depth * conv->height.taps * conv->width.taps >= LEAST_PAIRED_SUM &&
           plan->depth >= 8 && (conv->pass != FLUID_CONV_FILTER_GRADIENT || conv->batch % 2 == 0);
}

// The size of the fewest equal pieces, each a multiple of `unit`, that hold about `most` or less.
static int64_t even_piece(int64_t total, int64_t most, int64_t unit) {
    return fluid_round_up(fluid_divide_up(total, fluid_divide_up(total, most)), unit);
}

static int64_t cells_of(const FluidConvPlan *plan, int64_t slab) {
    return plan->groups * fluid_divide_up(plan->columns, slab) *
           fluid_divide_up(plan->depth, plan->slab_depth);
}

// Tries each grid of threads. Threads that share a cell each fetch its filters, and those that
// share units each fetch their windows.
static void share(FluidConvPlan *plan, int64_t most_columns, int64_t unit_rows, int parts,
                  int lanes) {
    const double filter_rows = 8, window_vectors = plan->tile ? 0.5 : 0.25;
    const int64_t slabs = fluid_divide_up(plan->columns, most_columns);
    double least = INFINITY;
    for (int cell_parts = 1; cell_parts <= parts; cell_parts++) {
        if (parts % cell_parts != 0)
            continue;
        const int64_t pieces = plan->groups > 1 ? slabs : fluid_round_up(slabs, cell_parts);
        const int64_t slab = fluid_round_up(fluid_divide_up(plan->columns, pieces), lanes);
        const double rows = (double)(fluid_divide_up(plan->units, parts / cell_parts) * unit_rows);
        const double cost = (double)fluid_divide_up(cells_of(plan, slab), cell_parts) *
                            ((double)slab / lanes * (rows + filter_rows) + window_vectors * rows);
        if (cost < least) {
            least = cost;
            plan->slab = slab;
            plan->cell_parts = cell_parts;
        }
    }
    plan->unit_parts = parts / plan->cell_parts;
    plan->cells = cells_of(plan, plan->slab);
}

static int64_t widest_slab(const FluidConv *conv, const FluidConvPlan *plan, int64_t panel) {
    if (plan->provider != FLUID_GEMM_BUILT_IN || plan->method == FLUID_CONV_DEPTHWISE)
        return WIDE_SLAB;
    if (plan->method != FLUID_CONV_WINOGRAD)
        return panel;
    return conv->pass == FLUID_CONV_FILTER_GRADIENT ? GRADIENT_SLAB : WINOGRAD_SLAB;
}

// A band has enough rows that few are fetched twice.
static int64_t rows_in_block(const FluidConvPlan *plan) {
    const int64_t rows = fluid_divide_up(BLOCK_PIXELS, plan->across.positions);
    const int64_t overlap = (plan->down.span - 1) / plan->down.step;
    return rows > overlap ? rows : overlap;
}

FluidConvPlan fluid_plan_conv(const FluidConv *conv, FluidGemmProvider provider, bool training,
                              int parts, int lanes, int widest, bool has_pairs) {
    const bool backward = conv->pass == FLUID_CONV_INPUT_GRADIENT;
    FluidConvPlan plan = {
        .provider = provider,
        .down = sweep_of(conv, &conv->height),
        .across = sweep_of(conv, &conv->width),
        .groups = conv->groups,
        .depth = (backward ? conv->filters : conv->channels) / conv->groups,
        .columns = (backward ? conv->channels : conv->filters) / conv->groups,
    };
    plan.method = choose_method(conv, &plan, training ? conv->batch : NOMINAL_BATCH, lanes);
    plan.scatters = training && should_scatter(conv, &plan, parts);
    plan.pairs = has_pairs && should_pair(conv, &plan);
    const int64_t pictures =
        plan.pairs && conv->pass == FLUID_CONV_FILTER_GRADIENT ? conv->batch / 2 : conv->batch;
    plan.units = pictures * (plan.tile ? tiles_in_picture(&plan, plan.tile, plan.scatters)
                                       : plan.down.positions * (plan.across.positions > 0));
    plan.slab_depth = conv->pass == FLUID_CONV_FILTER_GRADIENT
                          ? fluid_min(plan.depth, even_piece(plan.depth, GRADIENT_SLAB, lanes))
                          : plan.depth;
    share(&plan, widest_slab(conv, &plan, (int64_t)widest * lanes),
          plan.tile ? 1 : plan.across.positions, parts, lanes);
    if (plan.units > 0)
        plan.block = fluid_min(fluid_divide_up(plan.units, plan.unit_parts),
                               plan.tile ? FLUID_WINOGRAD_TILES : rows_in_block(&plan));
    return plan;
}
