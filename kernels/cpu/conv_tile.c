#include "kernels/cpu/conv_tile.h"

#include "kernels/cpu/maximum.h"

// The low tiles take the rows that are left over, and repeat the last if there are too few.
enum { LOW = 4 };

// The sums that make one row of c.
#define SUMS_OF_ROW(reading) ((reading) == POOLED ? 4 : 1)

FLUID_FORMULA void add_term(Reading reading, const Scattered *product, int rows, int vectors,
                            const Real *const *a, int64_t k, int64_t in_b, Vector sums[][WIDEST]) {
    EACH_SUM (rows, vectors) {
        const Vector b = load(product->b + in_b + v * LANES);
        if (reading == PAIRED)
            sums[r][v] = add_dots(sums[r][v], a[r] + k, b);
        else if (reading == LANEWISE)
            sums[r][v] += load(a[r] + k + v * LANES) * b;
        else if (reading == CHOSEN)
            sums[r][v] += chosen(a[r] + 4 * k, (Mask)load(product->choices + in_b + v * LANES)) * b;
        else
            sums[r][v] += a[r][k] * b;
    }
}

// Leaves the greatest of every four rows of sums in the first rows, and stores the choices.
FLUID_FORMULA void pool_sums(Real *choices, int rows, int vectors, Vector sums[][WIDEST],
                             const int64_t *offsets, int64_t column, int64_t rest) {
    Vector positions[TALLEST_TILE][WIDEST];
    EACH_SUM (rows, vectors) {
        Maximum maximum = no_maximum();
        UNROLLED
        for (int corner = 0; corner < 4; corner++)
            offer(&maximum, sums[4 * r + corner][v]);
        sums[r][v] = value_of(&maximum);
        positions[r][v] = (Vector)maximum.choice;
    }
    if (choices)
        pour(&(Outlet){choices}, rows, vectors, positions, offsets, column, rest);
}

FLUID_FORMULA void multiply_tile(const Scattered *product, int height, int vectors, Reading reading,
                                 int64_t row, int64_t column) {
    fetch_portion(product->fetcher);
    const int each = SUMS_OF_ROW(reading), rows = height / each;
    const int64_t last = height == LOW ? product->rows - 1 - row : rows - 1;
    const Real *a[TALLEST_TILE];
    EACH_SUM (height, 1)
        a[r] = product->a +
               product->a_rows[row + fluid_min(r / each, last)] * (reading == CHOSEN ? 4 : 1) +
               (reading == LANEWISE ? column : 0) +
               (reading == POOLED ? product->corners[r % 4] : 0);
    Vector sums[TALLEST_TILE][WIDEST];
    EACH_SUM (height, vectors)
        sums[r][v] = (Vector){0};
    const int64_t *depths = product->a_depths, *end = depths + product->depth;
    for (int64_t in_b = column; depths != end; depths++, in_b += product->b_stride)
        add_term(reading, product, height, vectors, a, *depths, in_b, sums);
    int64_t offsets[TALLEST_TILE];
    EACH_SUM (rows, 1)
        offsets[r] = product->c_rows[row + fluid_min(r, last)];
    const int64_t rest =
        fluid_min(LANES, product->columns - column - (int64_t)(vectors - 1) * LANES);
    if (reading == POOLED)
        pool_sums(product->choices, rows, vectors, sums, offsets, column, rest);
    pour(&product->outlet, rows, vectors, sums, offsets, column, rest);
}

// Multiplies one panel of columns by the rows from `row` on, as far as the tile fits, and returns
// where it stopped.
typedef int64_t Tiles(const Scattered *product, int64_t row, int64_t column);

#define DEFINE_TILES(height, vectors, reading)                                                     \
    static int64_t tiles_##height##_##vectors##_##reading(const Scattered *restrict product,       \
                                                          int64_t row, int64_t column) {           \
        const int rows = (height) / SUMS_OF_ROW(reading);                                          \
        for (; row + ((height) == LOW ? 1 : rows) <= product->rows; row += rows)                   \
            multiply_tile(product, height, vectors, reading, row, column);                         \
        return row;                                                                                \
    }
#define TILES_ENTRY(height, vectors, reading)                                                      \
    [reading][(vectors)-1][(height) == LOW] = tiles_##height##_##vectors##_##reading,

#define COMMON_TILES(X, reading) X(8, 1, reading) X(4, 1, reading) X(4, 2, reading) X(4, 3, reading)
#if FLUID_VECTOR_BYTES == 64
#define LOW_TILES(X, reading) COMMON_TILES(X, reading) X(4, 4, reading)
#define POOL_TILES(X, reading) LOW_TILES(X, reading) X(8, 2, reading)
#define ALL_TILES(X, reading) POOL_TILES(X, reading) X(8, 3, reading) X(6, 4, reading)
#else
#define LOW_TILES COMMON_TILES
#define POOL_TILES COMMON_TILES
#define ALL_TILES(X, reading) LOW_TILES(X, reading) X(6, 2, reading)
#endif
#define REAL_TILES(X)                                                                              \
    ALL_TILES(X, BROADCAST) LOW_TILES(X, LANEWISE) POOL_TILES(X, POOLED) POOL_TILES(X, CHOSEN)
#ifdef HAS_PAIRS
#define EVERY_TILE(X) REAL_TILES(X) ALL_TILES(X, PAIRED)
#else
#define EVERY_TILE REAL_TILES
#endif

EVERY_TILE(DEFINE_TILES)
static Tiles *const tiles[READINGS][WIDEST][2] = {EVERY_TILE(TILES_ENTRY)};

void VARIANT(multiply_scattered)(const Scattered *product) {
    int64_t left = fluid_divide_up(product->columns, LANES);
    for (int64_t column = 0; left > 0;) {
        const int64_t vectors = panel_width(left);
        Tiles *const *heights = tiles[product->reading][vectors - 1];
        const int64_t row = heights[0] ? heights[0](product, 0, column) : 0;
        if (row < product->rows)
            heights[1](product, row, column);
        column += vectors * LANES;
        left -= vectors;
    }
}

bool VARIANT(multiply_gathered)(const Scattered *product, FluidGemmProvider library, Real *room) {
    const int64_t rows = product->rows, columns = product->columns, depth = product->depth;
    Real *c = room + rows * depth;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t k = 0; k < depth; k++)
            room[i * depth + k] = product->a[product->a_rows[i] + product->a_depths[k]];
    const FluidLibraryGemm gemm = {
        .dtype = FLUID_REAL_BITS == 64 ? FLUID_FLOAT64 : FLUID_FLOAT32,
        .rows = rows,
        .columns = columns,
        .depth = depth,
        .a = room,
        .b = product->b,
        .c = c,
        .a_stride = depth,
        .b_stride = product->b_stride,
        .c_stride = columns,
        .scale = 1,
    };
    if (!fluid_library_gemm(library, &gemm))
        return false;
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j += LANES) {
            const int64_t rest = fluid_min(LANES, columns - j);
            Vector sum[1][WIDEST] = {{load_first(c + i * columns + j, rest)}};
            pour(&product->outlet, 1, 1, sum, product->c_rows + i, j, rest);
        }
    }
    return true;
}
