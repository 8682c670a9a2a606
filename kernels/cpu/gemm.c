// Matrix products, cut into blocks that fit the caches.
//
// A block of b stays in the second cache while strips of a, one at a time in the first, cross it.
// Outside training, blocks of depth depend on the depth alone, so neither the other rows of a batch
// nor the number of threads changes the order in which an element of the result is summed.
#include "kernels/cpu/gemm_strip.h"
#include "kernels/cpu/pairs.h"

enum {
    // A b this small stays in the first cache however it is laid out.
    UNPACKED_BYTES = 16 << 10,
    // A single row is held up by fetching a b this large, and ReLU's zeros spare half of that.
    DISTANT_BYTES = 2 << 20,
    // Strips of a transposed a that are packed together, so that whole cache lines are used.
    GROUP_STRIPS = 8,
    PACKED_STRIP_WIDTH = 8,
};

// A constant b is packed as one set of panels for each block of depth.
static Real *packed_block(const FluidTask *task, FluidRange depth, int64_t column) {
    return (Real *)task->packed + depth.first * fluid_round_up(task->launch.gemm.columns, PANEL) +
           column * steps_of(task, depth);
}

// After all the blocks comes a byte for each panel's columns, which tells whether they are finite.
static bool *finite_panels(const FluidTask *task, int64_t column) {
    const FluidGemm *gemm = &task->launch.gemm;
    return (bool *)((Real *)task->packed + gemm->depth * fluid_round_up(gemm->columns, PANEL)) +
           column / PANEL;
}

// Copies `lines` runs of `count` elements, which start `stride` apart, to adjacent ones of the
// product's precision. `to` may be `from`.
static void round_lines(const FluidGemm *gemm, Real *to, const Real *from, int64_t lines,
                        int64_t count, int64_t stride) {
    const int dropped = gemm->precision == FLUID_TF32 ? 13 : 16;
    for (int64_t line = 0; line < lines; line++, to += count, from += stride) {
        EACH_LANE
        for (int64_t i = 0; i < count; i++) {
            const uint32_t bits = fluid_rounded_bits((float)from[i], dropped);
            memcpy(to + i, &bits, sizeof bits);
        }
    }
}

static void pack_block(const FluidTask *task, const Block *block, Real *panels) {
    const FluidGemm *gemm = &task->launch.gemm;
    const int64_t depth = length(block->depth), columns = length(block->columns);
    const Matrix b = matrix_b(gemm, block->batch, block->depth.first, block->columns.first);
    if (task->gemm.paired) {
        VARIANT(pair_panels)(panels, b.data, depth, columns, b.row_stride, b.column_stride);
        return;
    }
    VARIANT(pack_panels)(panels, b.data, depth, columns, b.row_stride, b.column_stride);
    if (gemm->precision != FLUID_AS_STORED)
        round_lines(gemm, panels, panels, 1, depth * fluid_round_up(columns, PANEL), 0);
}

static bool pack_constant(const FluidTask *task, const FluidPart *part) {
    const FluidGemm *gemm = &task->launch.gemm;
    Block block = {.columns = fluid_share(gemm->columns, PANEL, part)};
    if (length(block.columns) == 0)
        return true;
    const int64_t whole = task->gemm.paired ? 0 : length(block.columns) / PANEL;
    bool *finite = finite_panels(task, block.columns.first);
    memset(finite, false, (size_t)fluid_divide_up(length(block.columns), PANEL));
    memset(finite, true, (size_t)whole);
    for (int64_t k = 0; k < gemm->depth; k += task->gemm.block_depth) {
        block.depth = (FluidRange){k, fluid_min(gemm->depth, k + task->gemm.block_depth)};
        Real *panels = packed_block(task, block.depth, block.columns.first);
        pack_block(task, &block, panels);
        const int64_t size = length(block.depth) * PANEL;
        for (int64_t i = 0; i < whole; i++)
            finite[i] &= VARIANT(all_finite)(panels + i * size, size);
    }
    return true;
}

// Points the strip at the block's b, which is packed into `scratch` if the plan says so.
static void place_b(const FluidTask *task, const Block *block, Real *scratch, Strip *strip) {
    const FluidGemm *gemm = &task->launch.gemm;
    strip->b_depth_stride = PANEL;
    strip->b_panel_stride = PANEL * strip->depth;
    if (task->packed) {
        strip->b = packed_block(task, block->depth, block->columns.first);
    } else if (task->gemm.pack_b || length(block->columns) % LANES != 0) {
        pack_block(task, block, scratch);
        strip->b = scratch;
    } else {
        strip->b = matrix_b(gemm, block->batch, block->depth.first, block->columns.first).data;
        strip->b_depth_stride = gemm->columns;
        strip->b_panel_stride = PANEL;
    }
}

// Copies the strips that start at `starts`, of a transposed a, to [strips, depth, WIDTH].
static void pack_strips(const FluidGemm *gemm, const Block *block, const int64_t *starts,
                        int strips, Real *packed) {
    const int64_t depth = length(block->depth);
    const size_t bytes = PACKED_STRIP_WIDTH * sizeof(Real);
    const Real *a = matrix_a(gemm, block->batch, 0, block->depth.first).data;
    for (int64_t k = 0; k < depth; k++, a += gemm->rows) {
        for (int s = 0; s < strips; s++) {
            Real *to = packed + (s * depth + k) * PACKED_STRIP_WIDTH;
            if (starts[s] + PACKED_STRIP_WIDTH <= gemm->rows)
                memcpy(to, a + starts[s], bytes);
            else
                memcpy(to, a + starts[s], (size_t)(starts[s + 1] - starts[s]) * sizeof(Real));
        }
    }
}

// The same, to pairs.
static void pair_strips(const FluidGemm *gemm, const Block *block, const int64_t *starts,
                        int strips, Real *packed) {
    const int64_t depth = length(block->depth), pairs = (depth + 1) / 2;
    const Real *a = matrix_a(gemm, block->batch, 0, block->depth.first).data;
    for (int64_t k = 0; k < pairs; k++)
        for (int s = 0; s < strips; s++)
            store_first(packed + (s * pairs + k) * PACKED_STRIP_WIDTH,
                        load_pairs(a + 2 * k * gemm->rows + starts[s], starts[s + 1] - starts[s],
                                   gemm->rows, 2 * k + 1 < depth),
                        PACKED_STRIP_WIDTH);
}

// Zero times an infinity is NaN, so only finite panels may be passed over.
static bool may_skip_zeros(const FluidTask *task, const Block *block) {
    const FluidGemm *gemm = &task->launch.gemm;
    return gemm->rows == 1 && task->pack == pack_constant &&
           gemm->depth * gemm->columns * (int64_t)sizeof(Real) >= DISTANT_BYTES &&
           !memchr(finite_panels(task, block->columns.first), false,
                   (size_t)(length(block->columns) / PANEL));
}

// A strip's a, in `packed` if it has been packed there or has to be rounded.
static Matrix strip_of_a(const FluidTask *task, const Block *block, int64_t row, int64_t rows,
                         Real *packed) {
    const FluidGemm *gemm = &task->launch.gemm;
    const int64_t depth = length(block->depth);
    const bool rounds = gemm->precision != FLUID_AS_STORED;
    if (task->gemm.pack_a) {
        if (rounds && !task->gemm.paired)
            round_lines(gemm, packed, packed, 1, depth * PACKED_STRIP_WIDTH, 0);
        return (Matrix){packed, 1, PACKED_STRIP_WIDTH};
    }
    const Matrix a = matrix_a(gemm, block->batch, row, block->depth.first);
    if (!rounds)
        return a;
    if (!task->gemm.paired)
        round_lines(gemm, packed, a.data, rows, depth, a.row_stride);
    for (int64_t r = 0; task->gemm.paired && r < rows; r++)
        pair_line(packed + r * depth, a.data + r * a.row_stride, depth);
    return (Matrix){packed, depth, 1};
}

// The thread's later blocks go on to `last_depth`.
static bool run_block(const FluidTask *task, const Block *block, int64_t last_depth,
                      Real *scratch) {
    const FluidGemm *gemm = &task->launch.gemm;
    Strip strip = strip_of(task, block);
    Wanted wanted;
    strip.wanted = task->gemm.fetches ? &wanted : NULL;
    strip.skips_zeros = may_skip_zeros(task, block);
    Real *packed_a = scratch;
    place_b(task, block, scratch + task->gemm.block_depth * GROUP_STRIPS * PACKED_STRIP_WIDTH,
            &strip);

    // Strips differ in height by at most one, because a low one cannot keep the multipliers busy.
    const int64_t strips = fluid_divide_up(length(block->rows), TILE_ROWS);
    const int64_t height = length(block->rows) / strips, taller = length(block->rows) % strips;
    bool finite = true;
    for (int64_t first = 0; first < strips; first += GROUP_STRIPS) {
        const int count = (int)fluid_min(GROUP_STRIPS, strips - first);
        int64_t starts[GROUP_STRIPS + 1];
        for (int s = 0; s <= count; s++)
            starts[s] = block->rows.first + (first + s) * height + fluid_min(first + s, taller);
        if (task->gemm.pack_a)
            (strip.paired ? pair_strips : pack_strips)(gemm, block, starts, count, packed_a);
        for (int s = 0; s < count; s++) {
            strip.rows = starts[s + 1] - starts[s];
            const Matrix a = strip_of_a(task, block, starts[s], strip.rows,
                                        packed_a + (task->gemm.pack_a ? s : 0) * strip.depth *
                                                       PACKED_STRIP_WIDTH);
            strip.a = a.data;
            const FluidRange below = {starts[s + 1],
                                      fluid_min(block->rows.end, starts[s + 1] + height + 1)};
            strip.ahead = task->parts > 1 ? length(below) : 0;
            if (strip.wanted) {
                const FluidRange rows = {starts[s], below.first};
                VARIANT(want_operands)(&wanted, gemm, block, rows, below, last_depth);
            }
            strip.a_row_stride = a.row_stride;
            strip.a_depth_stride = a.column_stride;
            finite &= run_strip(task, block, starts[s], &strip);
        }
    }
    return finite && passes_check(&strip);
}

// Tiles read whole vectors, so a b that is read in place leaves a ragged end to a block of its own.
static FluidRange columns_from(const FluidTask *task, int64_t first, int64_t end) {
    const int64_t count = fluid_min(end - first, task->gemm.block_columns);
    const bool in_place =
        task->gemm.provider == FLUID_GEMM_BUILT_IN && !task->gemm.pack_b && !task->packed;
    const bool parts = in_place && count % LANES != 0 && count > PANEL;
    return (FluidRange){first, first + count - (parts ? count % PANEL : 0)};
}

static bool run_blocks(const FluidTask *task, const Block *whole, Real *scratch) {
    const FluidGemmPlan *plan = &task->gemm;
    const Sparse factor = VARIANT(sparse_factor)(task, whole);
    if (factor != SPARSE_NEITHER)
        return VARIANT(run_sparse)(task, whole, factor, scratch);
    Block band = *whole;
    bool succeeded = true;
    for (int64_t j = whole->columns.first; j < whole->columns.end; j = band.columns.end) {
        band.columns = columns_from(task, j, whole->columns.end);
        for (Block block = before_depth(&band); next_depth(task, &band, &block);)
            succeeded &= plan->provider == FLUID_GEMM_BUILT_IN
                             ? run_block(task, &block, whole->depth.end, scratch)
                             : VARIANT(run_library)(task, block, scratch);
    }
    return succeeded;
}

// Parts that share a cell of the result each take a piece of the depth. They hand slices of the
// cell round a ring, one step in each phase, and each adds its share to the slice that it holds.
static bool run_gemm(const FluidTask *task, const FluidPart *part) {
    const FluidGemm *gemm = &task->launch.gemm;
    const FluidGemmPlan *plan = &task->gemm;
    Block block = {.rows = {0, gemm->rows},
                   .columns = {0, gemm->columns},
                   .depth = {0, gemm->depth},
                   .opens = part->phase == 0,
                   .closes = part->phase == task->phases - 1};
    FluidRange batches = {0, gemm->batches};
    if (part->count > 1) {
        const int ring = task->phases, seat = part->index % ring, cell = part->index / ring;
        const int line = cell / plan->column_parts, slice = (seat + part->phase + 1) % ring;
        const int64_t unit = task->packed ? PANEL : LANES;
        batches = slice_of(batches, 1, line / plan->row_parts, plan->batch_parts);
        block.rows = slice_of(block.rows, 1, line % plan->row_parts, plan->row_parts);
        block.columns =
            slice_of(block.columns, unit, cell % plan->column_parts, plan->column_parts);
        block.depth = slice_of(block.depth, 1, seat, ring);
        if (plan->slices_rows)
            block.rows = slice_of(block.rows, 1, slice, ring);
        else
            block.columns = slice_of(block.columns, unit, slice, ring);
    }
    if (length(block.rows) == 0 || length(block.columns) == 0)
        return true;
    bool succeeded = true;
    for (block.batch = batches.first; block.batch < batches.end; block.batch++)
        succeeded &= run_blocks(task, &block, part->scratch);
    return succeeded;
}

// Whether tiles read rows of this length as fast in place as packed. AMD's wide processors fetch
// along long strides, unless those crowd a few sets of the second cache.
static bool reads_in_place(const FluidGemm *gemm, int64_t row_length) {
    const int64_t stride = row_length * (int64_t)sizeof(Real);
    if (gemm->precision != FLUID_AS_STORED)
        return false;
    return is_wide_amd() && stride <= 16 << 10 && stride % (8 << 10) != 0;
}

void VARIANT(plan_gemm)(FluidTask *task) {
    const FluidGemm *gemm = &task->launch.gemm;
    FluidGemmPlan *plan = &task->gemm;
    task->kernel = run_gemm;
    plan->paired = gemm->precision == FLUID_BFLOAT16 && plan->provider != FLUID_GEMM_ONEDNN &&
                   multiplies_pairs();
    if (plan->paired)
        plan->provider = FLUID_GEMM_BUILT_IN;
    plan->b_stays = !gemm->transpose_b && reads_in_place(gemm, gemm->columns);
    fluid_plan_gemm_parts(task, LANES);
    if (plan->provider != FLUID_GEMM_BUILT_IN) {
        VARIANT(plan_library_blocks)(task);
        return;
    }

    const bool rounds = gemm->precision != FLUID_AS_STORED;
    const int64_t size = sizeof(Real);
    const int64_t rows = fluid_divide_up(gemm->rows, plan->row_parts);
    const int64_t columns = fluid_round_up(
        fluid_divide_up(gemm->columns, plan->column_parts * (plan->slices_rows ? 1 : task->phases)),
        PANEL);
    const int64_t depth = fluid_divide_up(gemm->depth, task->phases);
    // Both factors of a long batch's gradient go by, and the next block needs room beside this one.
    const bool streams = gemm->transpose_a && depth > MAX_BLOCK_DEPTH && !plan->paired;
    plan->block_depth = even_block(depth, MAX_BLOCK_DEPTH / (streams ? 3 : 1), 1);
    plan->fetches =
        !plan->paired &&
        (gemm->transpose_a ? depth * (rows + columns) : rows * (depth + columns)) * size >
            WORTH_FETCHING;
    plan->block_columns = even_block(
        columns, BLOCK_BYTES / size / steps_of(task, (FluidRange){0, plan->block_depth}), PANEL);
    plan->pack_a =
        gemm->transpose_a && !reads_in_place(gemm, gemm->rows) &&
        (rounds || (columns > PANEL &&
                    plan->block_depth * fluid_min(gemm->rows * size, 256) > UNPACKED_BYTES));
    plan->pack_b =
        rounds || gemm->transpose_b ||
        (gemm->depth * gemm->columns * size > UNPACKED_BYTES ? rows > TILE_ROWS && !plan->b_stays
                                                             : gemm->columns % LANES != 0);
    if (gemm->constant_b && (gemm->batches == 1 || gemm->b_step == 0)) {
        task->pack = pack_constant;
        task->packing = (FluidPackingKey){
            gemm->b, {gemm->dtype, gemm->depth, gemm->columns, gemm->transpose_b, gemm->precision}};
        task->packed_bytes =
            (size_t)(fluid_divide_up(gemm->columns, PANEL) * (gemm->depth * PANEL * size + 1));
    }
    task->scratch_bytes =
        (size_t)(plan->block_depth * size *
                 ((int64_t)GROUP_STRIPS * PACKED_STRIP_WIDTH + plan->block_columns));
    VARIANT(plan_sparse)(task);
}
