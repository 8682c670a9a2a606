#include "kernels/cpu/tile.h"

#include "kernels/cpu/pairs.h"
#include "kernels/cpu/square.h"

typedef Vector Sums[TILE_ROWS][TILE_VECTORS];

// Only a tile's last vector may be short, with `rest` lanes.
FLUID_FORMULA Vector load_vector(const Real *row, int64_t v, int vectors, int64_t rest) {
    return v == vectors - 1 ? load_first(row + v * LANES, rest) : load(row + v * LANES);
}

FLUID_FORMULA void finish_tile(Strip *strip, int rows, int vectors, Sums sums, int64_t column,
                               int64_t rest) {
    const int64_t stride = strip->c_stride;
    if (strip->scale != 1) {
        EACH_SUM (rows, vectors)
            sums[r][v] *= strip->scale;
    }
    if (strip->addend) {
        EACH_SUM (rows, vectors)
            sums[r][v] += load_vector(strip->addend + r * stride + column, v, vectors, rest);
    }
    if (strip->bias) {
        EACH_SUM (rows, vectors)
            sums[r][v] += load_vector(strip->bias + column, v, vectors, rest);
    }
    if (strip->rectify) {
        EACH_SUM (rows, vectors)
            sums[r][v] = greater((Vector){0}, sums[r][v]);
    }
    if (strip->saved) {
        EACH_SUM (rows, vectors)
            sums[r][v] = keep(load_vector(strip->saved + r * stride + column, v, vectors, rest) > 0,
                              sums[r][v]);
    }
    if (strip->checks) {
        Vector probes[TILE_VECTORS] = {0};
        EACH_SUM (rows, vectors)
            probes[v] += probe(sums[r][v]);
        probes[vectors - 1] = keep(first_lanes(rest), probes[vectors - 1]);
        EACH_SUM (1, vectors)
            strip->probes += probes[v];
    }
    Real *c = strip->c + column;
    if (rest == LANES) {
        EACH_SUM (rows, vectors)
            store(c + r * stride + v * LANES, sums[r][v]);
    } else {
        EACH_SUM (rows, vectors - 1)
            store(c + r * stride + v * LANES, sums[r][v]);
        EACH_SUM (rows, 1)
            store_first(c + r * stride + (int64_t)(vectors - 1) * LANES, sums[r][vectors - 1],
                        rest);
    }
}

FLUID_FORMULA void fetch_ahead(const Strip *strip, int rows, int vectors, int64_t column) {
    const Real *c = strip->c + rows * strip->c_stride + column;
    for (int64_t r = 0; r < strip->ahead; r++, c += strip->c_stride)
        for (int64_t j = 0; j < (int64_t)vectors * LANES; j += LINE)
            __builtin_prefetch(c + j, 1);
}

FLUID_FORMULA void add_term(int rows, int vectors, const Real *a, int64_t row_stride, const Real *b,
                            Sums sums) {
    EACH_SUM (rows, vectors)
        sums[r][v] += a[r * row_stride] * load(b + v * LANES);
}

FLUID_FORMULA void sum_tile(const Strip *strip, int rows, int vectors, const Real *b, Sums sums) {
    if (strip->summed) {
        EACH_SUM (rows, vectors)
            sums[r][v] = load(b + r * strip->b_depth_stride + v * LANES);
        return;
    }
    EACH_SUM (rows, vectors)
        sums[r][v] = (Vector){0};
    const Real *a = strip->a;
    const int64_t row_stride = strip->a_row_stride;
    const int64_t a_stride = strip->a_depth_stride, b_stride = strip->b_depth_stride;
#ifdef HAS_PAIRS
    if (strip->paired) {
        for (int64_t k = strip->depth; k > 0; k--, a += a_stride, b += b_stride) {
            EACH_SUM (rows, vectors)
                sums[r][v] = add_dots(sums[r][v], a + r * row_stride, load(b + v * LANES));
        }
        return;
    }
#endif
    int64_t left = strip->depth;
    if (strip->wanted) {
        const Real **line = strip->wanted->next;
        const Real **end = strip->wanted->next += fluid_min(left, strip->wanted->end - line);
        for (left -= end - line; line != end; line++, a += a_stride, b += b_stride) {
            __builtin_prefetch(*line, 0, 2);
            add_term(rows, vectors, a, row_stride, b, sums);
        }
    }
    for (; left > 0; left--, a += a_stride, b += b_stride)
        add_term(rows, vectors, a, row_stride, b, sums);
}

// Multiplies the tiles from `column` to `end`, of which all but the last are whole panels.
FLUID_FORMULA void multiply_tiles(Strip *restrict strip, int rows, int vectors, int64_t column,
                                  int64_t end) {
    const Real *b = strip->b + column / PANEL * strip->b_panel_stride + column % PANEL;
    do {
        Sums sums;
        fetch_ahead(strip, rows, vectors, column);
        sum_tile(strip, rows, vectors, b, sums);
        finish_tile(strip, rows, vectors, sums, column,
                    fluid_min(LANES, end - column - (int64_t)(vectors - 1) * LANES));
        column += PANEL;
        b += strip->b_panel_stride;
    } while (vectors == TILE_VECTORS && column < end);
}

typedef void Tiles(Strip *strip, int64_t column, int64_t end);

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##_##vectors(Strip *restrict strip, int64_t column, int64_t end) {      \
        multiply_tiles(strip, rows, vectors, column, end);                                         \
    }
#define TILE_ENTRY(rows, vectors) [(rows)-1][(vectors)-1] = tile_##rows##_##vectors,

#define SIX_HEIGHTS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v)
#define EIGHT_HEIGHTS(X, v) SIX_HEIGHTS(X, v) X(7, v) X(8, v)
#if FLUID_VECTOR_BYTES == 64
#define TILES(X) EIGHT_HEIGHTS(X, 1) EIGHT_HEIGHTS(X, 2) EIGHT_HEIGHTS(X, 3)
#else
#define TILES(X) SIX_HEIGHTS(X, 1) SIX_HEIGHTS(X, 2)
#endif

TILES(DEFINE_TILE)
static Tiles *const tiles[TILE_ROWS][TILE_VECTORS] = {TILES(TILE_ENTRY)};

// Lists the elements of a's one row that are not zero, and returns their number.
static int64_t list_terms(const Strip *strip, uint16_t *terms) {
    int64_t count = 0;
    for (int64_t k = 0; k < strip->depth; k++) {
        terms[count] = (uint16_t)k;
        count += strip->a[k * strip->a_depth_stride] != 0;
    }
    return count;
}

// Multiplies whole panels up to `end` by those terms alone. False if they are too many to gain.
static bool multiply_sparse_row(Strip *restrict strip, int64_t end) {
    uint16_t terms[MAX_BLOCK_DEPTH];
    const int64_t count = list_terms(strip, terms);
    if (4 * count > 3 * strip->depth)
        return false;
    const Real *b = strip->b;
    for (int64_t column = 0; column < end; column += PANEL, b += strip->b_panel_stride) {
        Sums sums;
        EACH_SUM (1, TILE_VECTORS)
            sums[r][v] = (Vector){0};
        for (int64_t i = 0; i < count; i++) {
            const int64_t k = terms[i];
            add_term(1, TILE_VECTORS, strip->a + k * strip->a_depth_stride, 0, b + k * PANEL, sums);
        }
        finish_tile(strip, 1, TILE_VECTORS, sums, column, LANES);
    }
    return true;
}

void VARIANT(multiply_strip)(Strip *strip) {
    Tiles *const *widths = tiles[strip->rows - 1];
    const int64_t vectors = fluid_divide_up(strip->columns, LANES);
    // A tile of one vector is slow. Where b is read in place, the last four go two by two.
    const bool in_place = strip->b_panel_stride == PANEL && strip->depth > 1;
    const bool halves = in_place && TILE_VECTORS == 3 && vectors % 3 == 1 && vectors > 1;
    const int64_t wide = fluid_min(strip->columns, (vectors / TILE_VECTORS - halves) * PANEL);
    const int64_t whole = strip->columns / PANEL * PANEL;
    const int64_t done = strip->skips_zeros && multiply_sparse_row(strip, whole) ? whole : 0;
    if (done < wide)
        widths[TILE_VECTORS - 1](strip, done, wide);
    if (halves) {
        widths[1](strip, wide, wide + 2 * (int64_t)LANES);
        widths[1](strip, wide + 2 * (int64_t)LANES, strip->columns);
    } else if (wide < strip->columns) {
        widths[vectors % TILE_VECTORS - 1](strip, wide, strip->columns);
    }
}

static void pack_transposed(Real *panels, const Real *b, int64_t depth, int64_t columns,
                            int64_t stride) {
    for (int64_t j = 0; j < columns; j += LANES)
        transpose_columns(panels + j / PANEL * PANEL * depth + j % PANEL, PANEL, b + j * stride,
                          stride, depth, columns - j);
}

// A few rows at a time, so that both the reads and the writes are of adjacent cache lines.
static void pack_rows(Real *panels, const Real *b, int64_t depth, int64_t columns, int64_t stride) {
    enum { ROWS = 8 };
    const int64_t whole = columns / PANEL * PANEL;
    for (int64_t first = 0; first < depth; first += ROWS) {
        const int64_t end = fluid_min(depth, first + ROWS);
        for (int64_t j = 0; j < whole; j += PANEL)
            for (int64_t k = first; k < end; k++)
                EACH_SUM (1, TILE_VECTORS)
                    store(panels + j * depth + k * PANEL + v * LANES,
                          load(b + k * stride + j + v * LANES));
        for (int64_t j = whole; j < columns; j += LANES)
            for (int64_t k = first; k < end; k++)
                store(panels + whole * depth + k * PANEL + (j - whole),
                      load_first(b + k * stride + j, fluid_min(LANES, columns - j)));
    }
}

void VARIANT(pack_panels)(Real *panels, const Real *b, int64_t depth, int64_t columns,
                          int64_t depth_stride, int64_t column_stride) {
    if (column_stride == 1)
        pack_rows(panels, b, depth, columns, depth_stride);
    else
        pack_transposed(panels, b, depth, columns, column_stride);
}

static void pair_transposed(Real *panels, const Real *b, int64_t depth, int64_t columns,
                            int64_t stride) {
    const int64_t pairs = (depth + 1) / 2;
    alignas(Vector) Real lines[LANES][MAX_BLOCK_DEPTH / 2];
    for (int64_t j = 0; j < columns; j += LANES) {
        const int64_t count = fluid_min(LANES, columns - j);
        for (int64_t i = 0; i < count; i++)
            pair_line(lines[i], b + (j + i) * stride, depth);
        pack_transposed(panels + j / PANEL * PANEL * pairs + j % PANEL, (const Real *)lines, pairs,
                        count, MAX_BLOCK_DEPTH / 2);
    }
}

static void pair_rows(Real *panels, const Real *b, int64_t depth, int64_t columns, int64_t stride) {
    enum { ROWS = 16 };
    const int64_t pairs = (depth + 1) / 2;
    for (int64_t first = 0; first < depth; first += ROWS) {
        const int64_t end = fluid_min(depth, first + ROWS);
        for (int64_t j = 0; j < columns; j += LANES) {
            Real *panel = panels + j / PANEL * PANEL * pairs + j % PANEL;
            const int64_t count = fluid_min(LANES, columns - j);
            for (int64_t k = first; k < end; k += 2)
                store(panel + k / 2 * PANEL,
                      load_pairs(b + k * stride + j, count, stride, k + 1 < depth));
        }
    }
}

void VARIANT(pair_panels)(Real *panels, const Real *b, int64_t depth, int64_t columns,
                          int64_t depth_stride, int64_t column_stride) {
    if (column_stride == 1)
        pair_rows(panels, b, depth, columns, depth_stride);
    else
        pair_transposed(panels, b, depth, columns, column_stride);
}
