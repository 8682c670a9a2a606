// Products that pass over the zeros of one factor. ReLU leaves half of a layer's outputs zero at
// the start of training and most of them later, and the same share of their gradients.
//
// Each row of the sparse factor sums only its own terms, so nearly every multiplication reads the
// dense factor. That keeps pace only from the first cache, so the dense factor is taken in slabs
// that fit there.
//
// In training with AVX-512, two rows first add the terms that they have in common, and share those
// reads. Otherwise terms are added in the same order as in the tiles, so a row's result does not
// depend on which way its batch took. Only a zero's sign may differ: a sum that has underflowed to
// -0 stays so here, where a tile may add +0 to it.
#include "kernels/cpu/fetcher.h"
#include "kernels/cpu/gemm_strip.h"
#include "kernels/cpu/square.h"

typedef uint64_t Terms; // a bit for each element of a row's part of a slab that is not zero

enum {
    SLAB_DEPTH = 64,
    SLAB_VECTORS = 9,
    TOGETHER = FLUID_VECTOR_BYTES == 64 ? 2 : 1, // rows whose sums fit the registers
    SLAB_WIDTH = SLAB_VECTORS * LANES,
    MOST_SLABS = MAX_BLOCK_DEPTH / SLAB_DEPTH,
    MOST_ROWS = 256,          // that are packed at once
    LEAST_PRODUCTS = 1 << 18, // that repay a look for zeros
    LEAST_ROWS = 24,          // that repay packing a slab
};

typedef struct {
    alignas(Vector) Real slab[SLAB_DEPTH * SLAB_WIDTH];
    Real sums[MOST_ROWS * SLAB_WIDTH];
    Terms terms[MOST_SLABS * MOST_ROWS];
    Real rows[MAX_BLOCK_DEPTH * MOST_ROWS]; // [slabs, rows, SLAB_DEPTH]
} Scratch;

// sparse[rows, depth] * dense[depth, columns]. If it is `turned`, they are b's transpose and a's,
// and it is the transpose of the result.
typedef struct {
    Matrix sparse, dense;
    FluidRange rows, columns;
    bool turned;
} Product;

static Matrix from(Matrix m, int64_t row, int64_t column) {
    m.data += row * m.row_stride + column * m.column_stride;
    return m;
}

static Matrix transposed(Matrix m) {
    return (Matrix){m.data, m.column_stride, m.row_stride};
}

static Product product_of(const FluidGemm *gemm, const Block *block, bool turned) {
    const Matrix a = matrix_a(gemm, block->batch, 0, 0), b = matrix_b(gemm, block->batch, 0, 0);
    return turned ? (Product){transposed(b), transposed(a), block->columns, block->rows, true}
                  : (Product){a, b, block->rows, block->columns, false};
}

// Copies m[rows, columns] to rows that start `pitch` apart, and are filled to a whole vector.
static void copy_rows(Real *to, int64_t pitch, Matrix m, int64_t rows, int64_t columns) {
    if (m.column_stride == 1) {
        for (int64_t i = 0; i < rows; i++, to += pitch, m.data += m.row_stride) {
            int64_t j = 0;
            for (; j + LANES <= columns; j += LANES)
                store(to + j, load(m.data + j));
            if (j < columns)
                store(to + j, load_first(m.data + j, columns - j));
        }
        return;
    }
    for (int64_t j = 0; j < columns; j += LANES)
        transpose_columns(to + j, pitch, from(m, 0, j).data, m.column_stride, rows, columns - j);
}

static void pack_sparse(Matrix sparse, int64_t rows, int64_t depth, Scratch *scratch) {
    for (int64_t first = 0; first < rows; first += LANES) {
        const int64_t count = fluid_min(LANES, rows - first);
        for (int64_t k = 0; k < depth; k += SLAB_DEPTH) {
            const int64_t at = k / SLAB_DEPTH * rows + first;
            const int64_t width = fluid_min(SLAB_DEPTH, depth - k);
            Real *row = scratch->rows + at * SLAB_DEPTH;
            copy_rows(row, SLAB_DEPTH, from(sparse, first, k), count, width);
            for (int64_t i = 0; i < count; i++, row += SLAB_DEPTH) {
                Terms terms = 0;
                for (int64_t j = 0; j < width; j += LANES)
                    terms |= (Terms)nonzero_lanes(load(row + j)) << j;
                scratch->terms[at + i] = terms;
            }
        }
    }
}

static bool shares_terms(const FluidTask *task) {
    return TOGETHER > 1 && task->training;
}

// What some rows add to their sums from one slab.
typedef struct {
    const Real *slab, *rows;
    const Terms *terms;
    Terms always, shareable;
    Real *sums;
    bool opens;
} Pass;

// Adds the same terms to the sums of `rows` rows.
FLUID_FORMULA void add_terms(const Real *slab, int rows, int vectors, const Real *row, Terms terms,
                             Vector sums[][SLAB_VECTORS]) {
    for (; terms; terms &= terms - 1) {
        const uint64_t k = (unsigned)__builtin_ctzll(terms);
        const Real *line = slab + k * vectors * LANES;
        __asm__("" : "+r"(line)); // or each load gets an index, and more instructions
        UNROLLED
        for (int64_t v = 0; v < vectors; v++) {
            const Vector term = load(line + v * LANES);
            sums[0][v] += row[k] * term;
            if (rows > 1)
                sums[1][v] += row[SLAB_DEPTH + k] * term;
        }
    }
}

// A row that has no partner is given one with no terms.
FLUID_FORMULA void sum_rows(const Pass *restrict pass, int vectors, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i += TOGETHER) {
        const Real *row = pass->rows + i * SLAB_DEPTH;
        Real *kept = pass->sums + i * vectors * LANES;
        const Terms upper = pass->terms[i] | pass->always;
        const Terms lower = TOGETHER > 1 && i + 1 < end ? pass->terms[i + 1] | pass->always : 0;
        const Terms shared = upper & lower & pass->shareable;
        Vector sums[2][SLAB_VECTORS];
        EACH_SUM (TOGETHER, vectors)
            sums[r][v] = pass->opens ? (Vector){0} : load(kept + (r * vectors + v) * LANES);
        add_terms(pass->slab, 2, vectors, row, shared, sums);
        add_terms(pass->slab, 1, vectors, row, upper & ~shared, sums);
        add_terms(pass->slab, 1, vectors, row + SLAB_DEPTH, lower & ~shared, sums + 1);
        EACH_SUM (TOGETHER, vectors)
            store(kept + (r * vectors + v) * LANES, sums[r][v]);
    }
}

#define WIDTHS(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
#define DEFINE_WIDTH(vectors)                                                                      \
    static void sum_rows_##vectors(const Pass *restrict pass, int64_t first, int64_t end) {        \
        sum_rows(pass, vectors, first, end);                                                       \
    }
#define WIDTH_ENTRY(vectors) sum_rows_##vectors,
WIDTHS(DEFINE_WIDTH)
static void (*const summers[SLAB_VECTORS])(const Pass *, int64_t, int64_t) = {WIDTHS(WIDTH_ENTRY)};

// Puts sums, whose rows start `pitch` apart, through the epilogue. `rows` count from the block's.
static bool finish_sums(const FluidTask *task, const Block *block, Strip *strip, FluidRange rows,
                        const Real *sums, int64_t pitch) {
    strip->summed = true;
    strip->b_depth_stride = pitch;
    strip->b_panel_stride = PANEL;
    bool finite = true;
    for (int64_t row = rows.first; row < rows.end; row += TILE_ROWS) {
        strip->rows = fluid_min(TILE_ROWS, rows.end - row);
        strip->ahead = fluid_min(TILE_ROWS, length(block->rows) - row - strip->rows);
        strip->b = sums + (row - rows.first) * pitch;
        finite &= run_strip(task, block, block->rows.first + row, strip);
    }
    return finite;
}

// The same for a turned product's sums, which are turned back in the room of the slab.
static bool finish_turned(const FluidTask *task, const Block *block, Strip *strip,
                          Scratch *scratch) {
    const Matrix sums = {scratch->sums, 1, fluid_round_up(length(block->rows), LANES)};
    const int64_t pitch = fluid_round_up(length(block->columns), LANES);
    bool finite = true;
    for (int64_t row = 0; row < length(block->rows); row += LANES) {
        const FluidRange rows = {row, fluid_min(length(block->rows), row + LANES)};
        copy_rows(scratch->slab, pitch, from(sums, row, 0), length(rows), length(block->columns));
        finite &= finish_sums(task, block, strip, rows, scratch->slab, pitch);
    }
    return finite;
}

// Fetches a share of the block's part of the result, as another core may hold it.
FLUID_FORMULA void fetch_result(const FluidGemm *gemm, const Block *block, int index, int shares) {
    const FluidRange rows = slice_of(block->rows, 1, index, shares);
    for (int64_t row = rows.first; row < rows.end; row++) {
        Real *c = (Real *)gemm->c + offset_of(gemm, block, row);
        for (int64_t j = 0; j < length(block->columns); j += LINE)
            __builtin_prefetch(c + j, 1);
        __builtin_prefetch(c + length(block->columns) - 1, 1);
    }
}

// Fetches as much of m[rows, columns] as makes a slab, in that many portions.
static Fetcher slab_fetcher(Matrix m, int64_t rows, int64_t columns, int portions) {
    rows = fluid_min(rows, SLAB_DEPTH);
    const bool turned = m.column_stride != 1;
    const int64_t runs = turned ? columns : rows;
    const Stream stream = {m.data,
                           0,
                           runs,
                           (turned ? rows : columns) + LINE - 1,
                           turned ? m.column_stride : m.row_stride,
                           fluid_divide_up(runs, portions)};
    return (Fetcher){columns > 0, {stream}};
}

// Multiplies the packed rows by a column of slabs, over the block's depth. `more` columns follow.
static bool run_slabs(const FluidTask *task, Block block, const Product *product, int64_t more,
                      Scratch *scratch) {
    const int64_t rows = length(product->rows), depth = length(block.depth);
    const int64_t width = length(product->columns), pitch = fluid_round_up(width, LANES);
    const Matrix dense = from(product->dense, block.depth.first, product->columns.first);
    const int groups = (int)fluid_divide_up(rows, TILE_ROWS);
    block.rows = product->turned ? product->columns : product->rows;
    block.columns = product->turned ? product->rows : product->columns;
    Strip strip = strip_of(task, &block);
    bool finite = true;
    for (int64_t k = 0; k < depth; k += SLAB_DEPTH) {
        const int64_t lines = fluid_min(SLAB_DEPTH, depth - k), at = k / SLAB_DEPTH * rows;
        const bool last = k + lines == depth;
        copy_rows(scratch->slab, pitch, from(dense, k, 0), lines, width);
        Fetcher fetcher =
            last ? slab_fetcher(from(dense, 0, more ? width : 0), depth, fluid_min(more, width),
                                groups)
                 : slab_fetcher(from(dense, k + lines, 0), depth - k - lines, width, groups);
        // Zero times an infinity is NaN, so only a finite slab's lines may be passed over.
        const bool skips = VARIANT(all_finite)(scratch->slab, lines * pitch);
        const Pass pass = {.slab = scratch->slab,
                           .rows = scratch->rows + at * SLAB_DEPTH,
                           .terms = scratch->terms + at,
                           .always = skips ? 0 : ~(Terms)0 >> (SLAB_DEPTH - lines),
                           .shareable = shares_terms(task) ? ~(Terms)0 : 0,
                           .sums = scratch->sums,
                           .opens = k == 0};
        for (int group = 0; group < groups; group++) {
            const FluidRange own = {(int64_t)group * TILE_ROWS,
                                    fluid_min(rows, (group + 1) * (int64_t)TILE_ROWS)};
            if (last && product->turned && task->parts > 1)
                fetch_result(&task->launch.gemm, &block, group, groups);
            fetch_portion(&fetcher);
            summers[pitch / LANES - 1](&pass, own.first, own.end);
            if (last && !product->turned)
                finite &= finish_sums(task, &block, &strip, own, scratch->sums + own.first * pitch,
                                      pitch);
        }
    }
    if (product->turned)
        finite &= finish_turned(task, &block, &strip, scratch);
    return finite && passes_check(&strip);
}

static int slabs_across(FluidRange columns) {
    return (int)fluid_divide_up(length(columns), SLAB_WIDTH);
}

// The share of elements that are not zero, in a few vectors from all over m[rows, columns].
static double density_of(Matrix m, int64_t rows, int64_t columns) {
    enum { SAMPLES = 256 / LANES };
    if (m.column_stride != 1)
        return density_of(transposed(m), columns, rows);
    const int64_t width = fluid_min(LANES, columns);
    int count = 0;
    for (int64_t i = 0; i < SAMPLES; i++) {
        const Matrix sample = from(m, rows * i / SAMPLES, (columns - width) * i / SAMPLES);
        count += __builtin_popcount(nonzero_lanes(load_first(sample.data, width)));
    }
    return count / (double)(SAMPLES * width);
}

// About how long the product takes, where the tiles take 1.
static double cost_of(const FluidTask *task, const Product *product, FluidRange depth) {
    const int64_t rows = length(product->rows), columns = length(product->columns);
    if (rows < LEAST_ROWS || columns <= 4 * LANES || length(depth) < SLAB_DEPTH / 2)
        return 1;
    // With fewer vectors a term is no quicker, since each sum waits for the last.
    const int vectors = shares_terms(task) ? 6 : 7;
    const double filled =
        fmin(1, (double)columns / (slabs_across(product->columns) * vectors * LANES));
    const double density =
        density_of(from(product->sparse, product->rows.first, depth.first), rows, length(depth));
    const double packing = 10 / (double)rows + (product->turned ? 14 : 8) / (double)length(depth);
    return task->gemm.term_cost * density / filled + packing;
}

Sparse VARIANT(sparse_factor)(const FluidTask *task, const Block *block) {
    const FluidGemm *gemm = &task->launch.gemm;
    if (task->gemm.term_cost == 0)
        return SPARSE_NEITHER;
    const Product plain = product_of(gemm, block, false), turned = product_of(gemm, block, true);
    const double of_a = cost_of(task, &plain, block->depth);
    const double of_b = gemm->transpose_a ? cost_of(task, &turned, block->depth) : 1;
    if (of_b < fmin(of_a, 1))
        return SPARSE_B;
    return of_a < 1 ? SPARSE_A : SPARSE_NEITHER;
}

bool VARIANT(run_sparse)(const FluidTask *task, const Block *whole, Sparse factor, void *scratch) {
    const Product all = product_of(&task->launch.gemm, whole, factor == SPARSE_B);
    const int bands = (int)fluid_divide_up(length(all.rows), MOST_ROWS);
    const int across = slabs_across(all.columns);
    Product product = all;
    bool finite = true;
    for (int band = 0; band < bands; band++) {
        product.rows = slice_of(all.rows, LANES, band, bands);
        for (Block block = before_depth(whole); next_depth(task, whole, &block);) {
            pack_sparse(from(all.sparse, product.rows.first, block.depth.first),
                        length(product.rows), length(block.depth), scratch);
            for (int j = 0; j < across; j++) {
                product.columns = slice_of(all.columns, LANES, j, across);
                finite &= run_slabs(task, block, &product, all.columns.end - product.columns.end,
                                    scratch);
            }
        }
    }
    return finite;
}

void VARIANT(plan_sparse)(FluidTask *task) {
    const FluidGemm *gemm = &task->launch.gemm;
    if (gemm->precision != FLUID_AS_STORED ||
        gemm->rows * gemm->columns * gemm->depth < LEAST_PRODUCTS)
        return;
    const bool fits =
        sizeof(Real) * SLAB_DEPTH * SLAB_WIDTH <= 32 << 10 || fluid_first_cache_is_large();
    task->gemm.term_cost = !fits ? 2.5 : shares_terms(task) ? 1.2 : 1.35;
    if (task->scratch_bytes < sizeof(Scratch))
        task->scratch_bytes = sizeof(Scratch);
}
