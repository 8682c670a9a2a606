// Convolutions: hands each thread its cells, and keeps their filters packed.
#include "kernels/cpu/conv.h"

void VARIANT(transpose)(Real *to, int64_t to_stride, const Real *from, int64_t from_stride,
                        int64_t count, int64_t length, bool pads) {
    enum { ROWS = 32 };
    alignas(64) Real panel[ROWS][PANEL];
    for (int64_t i = 0; i < count; i += LANES) {
        const int64_t lanes = fluid_min(LANES, count - i);
        for (int64_t j = 0; j < length; j += ROWS) {
            const int64_t rows = fluid_min(ROWS, length - j);
            VARIANT(pack_panels)(*panel, from + i * from_stride + j, rows, lanes, 1, from_stride);
            for (int64_t r = 0; r < rows; r++)
                store_first(to + (j + r) * to_stride + i, load(panel[r]), pads ? LANES : lanes);
        }
    }
}

// What a cell touches of a picture. Its units are taken for equal stretches of the pixels.
typedef struct {
    int64_t pixels, lead; // the second is how far past its stretch a unit reaches
    int64_t channels, pitch;
} Footprint;

static void add_stream(Fetcher *fetcher, const Real *data, Footprint of, const double *shares,
                       int64_t portions) {
    const int64_t first = fluid_min(of.pixels, (int64_t)(shares[0] * (double)of.pixels) + of.lead);
    const int64_t end = fluid_min(of.pixels, (int64_t)(shares[1] * (double)of.pixels) + of.lead);
    if (!data || first == end)
        return;
    Stream stream = {data + first * of.pitch, 0, end - first, of.channels, of.pitch};
    if (of.pitch - of.channels < LINE)
        stream = (Stream){stream.data, 0, (stream.runs - 1) * of.pitch / LINE + 1, 1, LINE};
    stream.portion = fluid_divide_up(stream.runs, portions);
    fetcher->streams[fetcher->count++] = stream;
}

Fetcher VARIANT(fetcher_after)(const Cell *cell, FluidRange block, int64_t portions) {
    enum { CACHED = 1 << 17 }; // a thread's share of the pictures is then likely in its cache
    const FluidConvPlan *plan = cell->plan;
    const FluidSweep *down = &plan->down, *across = &plan->across;
    const int64_t more = pairs_pictures(cell);
    const Footprint source = {cell->conv->batch * down->source * across->source,
                              (plan->tile + down->span / 2 + more * down->source) * across->source,
                              plan->method == FLUID_CONV_DEPTHWISE ? cell->columns : cell->depth,
                              cell->source_channels};
    const Footprint target = {cell->conv->batch * down->target * across->target,
                              (plan->tile + more * down->target) * across->target, cell->columns,
                              cell->target_channels};
    const int64_t end = fluid_min(cell->units.end, 2 * block.end - block.first);
    const double shares[] = {(double)block.end / (double)plan->units,
                             (double)end / (double)plan->units};
    Fetcher fetcher = {0};
    if (source.pixels * source.pitch + target.pixels * target.pitch <
        (int64_t)CACHED * plan->unit_parts)
        return fetcher;
    add_stream(&fetcher, down->span >= down->step ? cell->source : NULL, source, shares, portions);
    add_stream(&fetcher, cell->target.c, target, shares, portions);
    add_stream(&fetcher, cell->target.addend, target, shares, portions);
    add_stream(&fetcher, cell->target.saved, target, shares, portions);
    return fetcher;
}

static const Method *method_of(const FluidTask *task) {
    return task->conv.method == FLUID_CONV_WINOGRAD ? &VARIANT(winograd_method)
                                                    : &VARIANT(direct_method);
}

static int64_t filter_count(const FluidConv *conv) {
    return conv->filters * (conv->channels / conv->groups) * conv->height.taps * conv->width.taps;
}

// A cell that is as large as any, and leads nowhere.
static Cell largest_cell(const FluidTask *task) {
    const FluidConv *conv = &task->launch.conv;
    const FluidConvPlan *plan = &task->conv;
    const bool backward = conv->pass == FLUID_CONV_INPUT_GRADIENT;
    const int64_t taps = conv->height.taps * conv->width.taps;
    const int64_t filter = conv->channels / conv->groups * taps;
    return (Cell){conv,
                  plan,
                  .taps = taps,
                  .depth = plan->slab_depth,
                  .columns = fluid_min(plan->slab, plan->columns),
                  .width = plan->slab,
                  .source_channels = backward ? conv->filters : conv->channels,
                  .target_channels = backward ? conv->channels : conv->filters,
                  .w_depth = backward ? filter : taps,
                  .w_column = backward ? taps : filter};
}

static const Real *advanced(const void *numbers, int64_t count) {
    return numbers ? (const Real *)numbers + count : NULL;
}

// Cell `index`, whose filters are in `w`.
static Cell cell_at(const FluidTask *task, int64_t index, Real *w) {
    const FluidConv *conv = &task->launch.conv;
    const FluidConvPlan *plan = &task->conv;
    const int64_t slabs = fluid_divide_up(plan->columns, plan->slab);
    const int64_t layers = fluid_divide_up(plan->depth, plan->slab_depth);
    const int64_t group = index / layers / slabs, column = index / layers % slabs * plan->slab;
    const int64_t channel = index % layers * plan->slab_depth;
    Cell cell = largest_cell(task);
    cell.depth = fluid_min(cell.depth, plan->depth - channel);
    cell.columns = fluid_min(cell.columns, plan->columns - column);
    cell.width = fluid_round_up(cell.columns, LANES);
    cell.w = w + group * plan->depth * plan->columns * cell.taps + channel * cell.w_depth +
             column * cell.w_column;

    const bool backward = conv->pass == FLUID_CONV_INPUT_GRADIENT;
    const FluidEpilogue *epilogue = &conv->epilogue;
    const bool relu = epilogue->activation.function == FLUID_RELU;
    const int64_t first = group * plan->columns + column;
    cell.source =
        advanced(backward ? conv->y : conv->x,
                 plan->method == FLUID_CONV_DEPTHWISE ? column : group * plan->depth + channel);
    cell.target =
        (Outlet){(Real *)advanced(backward ? conv->x : conv->y, first),
                 advanced(epilogue->addend, first), advanced(epilogue->bias, first),
                 relu ? advanced(epilogue->saved, first) : NULL, relu && !epilogue->saved};
    cell.choices = (Real *)advanced(conv->choices, first);
    return cell;
}

static int64_t packed_count(const FluidTask *task) {
    const Cell cell = largest_cell(task);
    return fluid_round_up(method_of(task)->packed_count(&cell), LINE);
}

// A part's scratch starts with room for one cell's packed filters, unless all are kept packed.
static int64_t own_count(const FluidTask *task) {
    return task->pack ? 0 : packed_count(task);
}

static bool pack_constant(const FluidTask *task, const FluidPart *part) {
    const FluidRange cells = fluid_share(task->conv.cells, 1, part);
    for (int64_t index = cells.first; index < cells.end; index++) {
        Cell cell = cell_at(task, index, task->launch.conv.w);
        cell.scratch = part->scratch;
        method_of(task)->pack(&cell, (Real *)task->packed + index * packed_count(task));
    }
    return true;
}

// Threads that share a cell of the filter gradient each write a whole w of their own.
static bool run_cells(const FluidTask *task, const FluidPart *part) {
    const FluidConv *conv = &task->launch.conv;
    const FluidConvPlan *plan = &task->conv;
    const Method *method = method_of(task);
    const bool sums = conv->pass == FLUID_CONV_FILTER_GRADIENT;
    const int seat = part->index / plan->cell_parts;
    const FluidRange cells =
        fluid_piece(plan->cells, 1, part->index % plan->cell_parts, plan->cell_parts);
    const FluidRange units = fluid_piece(
        plan->units, plan->scatters ? plan->units / conv->batch : 1, seat, plan->unit_parts);
    Real *w = sums && seat > 0 ? (Real *)part->shared + (seat - 1) * filter_count(conv) : conv->w;
    Real *own = part->scratch;
    bool succeeded = true;
    for (int64_t index = cells.first; index < cells.end; index++) {
        Cell cell = cell_at(task, index, w);
        cell.units = units;
        cell.scratch = (char *)(own + own_count(task));
        if (sums) {
            succeeded &= method->sum_gradient(&cell, own);
        } else if (task->pack) {
            succeeded &= method->convolve(&cell, (Real *)task->packed + index * packed_count(task));
        } else if (units.first < units.end) {
            method->pack(&cell, own);
            succeeded &= method->convolve(&cell, own);
        }
    }
    return succeeded;
}

static void add_gradients(const FluidTask *task, const FluidPart *part) {
    const int64_t count = filter_count(&task->launch.conv);
    const FluidRange own = fluid_share(count, LINE, part);
    Real *w = task->launch.conv.w;
    for (int seat = 1; seat < task->conv.unit_parts; seat++) {
        const Real *term = (const Real *)part->shared + (seat - 1) * count;
        EACH_LANE
        for (int64_t i = own.first; i < own.end; i++)
            w[i] += term[i];
    }
}

static void activate_target(const FluidTask *task, const FluidPart *part) {
    const FluidConv *conv = &task->launch.conv;
    const FluidConvPlan *plan = &task->conv;
    const int64_t pixels = conv->batch * plan->down.target * plan->across.target;
    const FluidRange own = fluid_share(pixels * plan->groups * plan->columns, FLUID_CHUNK, part);
    Real *target = conv->pass == FLUID_CONV_FORWARD ? conv->y : conv->x;
    VARIANT(finish)(&conv->epilogue, target, own.first, own.end - own.first);
}

static bool run_conv(const FluidTask *task, const FluidPart *part) {
    if (part->phase == 0)
        return run_cells(task, part);
    if (task->launch.conv.pass == FLUID_CONV_FILTER_GRADIENT)
        add_gradients(task, part);
    else
        activate_target(task, part);
    return true;
}

// With 1x1 filters, the three tensors are matrices.
static FluidGemm as_product(const FluidConv *conv) {
    const int64_t pixels = conv->batch * conv->height.output * conv->width.output;
    const bool forward = conv->pass == FLUID_CONV_FORWARD;
    if (conv->pass == FLUID_CONV_FILTER_GRADIENT)
        return (FluidGemm){conv->dtype,
                           1,
                           conv->filters,
                           conv->channels,
                           pixels,
                           conv->y,
                           conv->x,
                           conv->w,
                           .transpose_a = true,
                           .scale = 1,
                           .precision = conv->precision};
    return (FluidGemm){conv->dtype,
                       1,
                       pixels,
                       forward ? conv->filters : conv->channels,
                       forward ? conv->channels : conv->filters,
                       forward ? conv->x : conv->y,
                       conv->w,
                       forward ? conv->y : conv->x,
                       .transpose_b = forward,
                       .scale = 1,
                       .epilogue = conv->epilogue,
                       .constant_b = conv->constant_w,
                       .precision = conv->precision};
}

// Everything on which the packed filters' layout depends.
static FluidPackingKey key_of(const FluidConv *conv, const FluidConvPlan *plan) {
    const FluidConvAxis *h = &conv->height, *w = &conv->width;
    return (FluidPackingKey){conv->w,
                             {conv->dtype, plan->pairs ? -1 - (int)conv->pass : (int)conv->pass,
                              plan->method, plan->scatters ? -plan->tile : plan->tile, plan->slab,
                              plan->groups, plan->depth, plan->columns, h->taps, h->stride,
                              h->dilation, h->before, w->taps, w->stride, w->dilation, w->before}};
}

void VARIANT(plan_conv)(FluidTask *task) {
    const FluidConv *conv = &task->launch.conv;
    const FluidConvPlan plan = fluid_plan_conv(conv, task->gemm.provider, task->training,
                                               task->parts, LANES, WIDEST, multiplies_pairs());
    if (plan.method == FLUID_CONV_PRODUCT) {
        task->launch = (FluidLaunch){FLUID_PRIMITIVE_GEMM, .gemm = as_product(conv)};
        VARIANT(plan_gemm)(task);
        return;
    }
    task->conv = plan;
    task->kernel = run_conv;
    const FluidFunction function = conv->epilogue.activation.function;
    if (conv->pass == FLUID_CONV_FILTER_GRADIENT) {
        task->phases += plan.unit_parts > 1;
        task->shared_bytes = (size_t)((plan.unit_parts - 1) * filter_count(conv)) * sizeof(Real);
    } else if (plan.units == 0) {
        task->phases = 0;
        return;
    } else {
        task->phases += function != FLUID_IDENTITY && (function != FLUID_RELU || plan.scatters);
        task->pack = conv->constant_w ? pack_constant : NULL;
    }
    if (task->pack) {
        task->packed_bytes = (size_t)(plan.cells * packed_count(task)) * sizeof(Real);
        task->packing = key_of(conv, &plan);
    }
    const Cell cell = largest_cell(task);
    task->scratch_bytes =
        (size_t)own_count(task) * sizeof(Real) + method_of(task)->scratch_bytes(&cell);
}
