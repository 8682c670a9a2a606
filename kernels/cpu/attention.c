// Attention, for one head of one sequence and one block of queries at a time.
//
// A block's scores are held as [keys, queries]. So memory grows with a sequence's length and not
// with its square, and a softmax runs down the lanes of vectors and never across them. The backward
// pass computes the weights again.
#include "kernels/cpu/exponential.h"
#include "kernels/cpu/tile.h"

enum { BLOCK = 48 }; // the most queries; whole panels in every variant

// Element (i, j) is at data[i * down + j * across].
typedef struct {
    Real *data;
    int64_t down, across;
} Matrix;

// What `pack` made of a matrix [depth, columns].
typedef struct {
    const Real *data;
    int64_t depth, columns;
} Panels;

// One head of one sequence, and the memory to work on it in.
typedef struct {
    const FluidAttention *attention;
    int64_t index, first_query, first_key, queries, keys;
    Real *key_panels, *block_panels, *weights, *slopes;
    Wanted *wanted;
} Head;

// The queries from `first` on, and how many keys the last of them sees.
typedef struct {
    int64_t first, queries, keys;
    int64_t width; // of its scores: the queries, in whole vectors
} Block;

static Matrix turned(Matrix matrix) {
    return (Matrix){matrix.data, matrix.across, matrix.down};
}

static Matrix rows_from(const Head *head, FluidHeads heads, int64_t row) {
    const int64_t column = head->index * head->attention->head_size;
    return (Matrix){(Real *)heads.data + row * heads.stride + column, heads.stride, 1};
}

static Matrix key_rows(const Head *head, FluidHeads heads) {
    return rows_from(head, heads, head->first_key);
}

static Matrix query_rows(const Head *head, const Block *block, FluidHeads heads) {
    return rows_from(head, heads, head->first_query + block->first);
}

// Of `out` or its gradient.
static Matrix result_rows(const Head *head, const Block *block, const void *data) {
    const FluidAttention *attention = head->attention;
    return query_rows(head, block,
                      (FluidHeads){(void *)data, attention->heads * attention->head_size});
}

static Real *log_sum(const Head *head, int64_t query) {
    const FluidAttention *attention = head->attention;
    return (Real *)attention->log_sums + (head->first_query + query) * attention->heads +
           head->index;
}

static Panels pack(Real *to, Matrix b, int64_t depth, int64_t columns) {
    VARIANT(pack_panels)(to, b.data, depth, columns, b.down, b.across);
    return (Panels){to, depth, columns};
}

// c[rows, b.columns] = scale * a[rows, depth] * the first rows of b, plus what c held if `adds`.
static void multiply(const Head *head, Matrix c, Matrix a, Panels b, int64_t rows, int64_t depth,
                     double scale, bool adds) {
    Strip strip = {
        .columns = b.columns,
        .depth = depth,
        .a_row_stride = a.down,
        .a_depth_stride = a.across,
        .b = b.data,
        .b_depth_stride = PANEL,
        .b_panel_stride = PANEL * b.depth,
        .c_stride = c.down,
        .wanted = head->wanted,
        .scale = (Real)scale,
    };
    for (int64_t row = 0; row < rows; row += strip.rows) {
        // The last two strips share their rows, because a low one cannot keep the multipliers busy.
        const int64_t rest = rows - row;
        strip.rows = rest > TILE_ROWS && rest < (int64_t)2 * TILE_ROWS ? rest / 2
                                                                       : fluid_min(rest, TILE_ROWS);
        strip.a = a.data + row * a.down;
        strip.c = c.data + row * c.down;
        strip.addend = adds ? strip.c : NULL;
        VARIANT(multiply_strip)(&strip);
    }
}

// to[keys, width] = scale * the dot product of each row of `keys` with each of `queries`.
static Matrix compare(const Head *head, const Block *block, Real *to, Matrix keys, Matrix queries,
                      double scale) {
    const int64_t size = head->attention->head_size;
    Panels panels = pack(head->block_panels, turned(queries), size, block->queries);
    panels.columns = block->width;
    const Matrix result = {to, block->width, 1};
    multiply(head, result, keys, panels, block->keys, size, scale, false);
    return result;
}

static Matrix score(const Head *head, const Block *block) {
    const FluidAttention *attention = head->attention;
    const Matrix scores = compare(head, block, head->weights, key_rows(head, attention->keys),
                                  query_rows(head, block, attention->queries), attention->scale);
    for (int64_t key = block->first + 1; attention->causal && key < block->keys; key++) {
        Real *row = scores.data + key * block->width;
        for (int64_t j = 0; j < key - block->first; j += LANES)
            store(row + j,
                  choose(first_lanes(key - block->first - j), splat(-INFINITY), load(row + j)));
    }
    return scores;
}

// Turns a vector of columns of scores into exp(score - top), and returns their sums.
static Vector weigh(Real *column, const Block *block, Vector top) {
    const int64_t width = block->width;
    Vector sum = {0};
    for (int64_t keys = block->keys; keys > 0; keys--, column += width) {
        const Vector weight = exponential(load(column) - top);
        store(column, weight);
        sum += weight;
    }
    return sum;
}

static void scale_row(Real *row, int64_t count, Real factor) {
    for (int64_t j = 0; j < count; j += LANES) {
        const int64_t n = fluid_min(LANES, count - j);
        store_first(row + j, load_first(row + j, n) * factor, n);
    }
}

static void attend(const Head *head, const Block *block, Panels values) {
    const Matrix weights = score(head, block);
    Real tops[BLOCK], sums[BLOCK], inverses[BLOCK];
    for (int64_t j = 0; j < block->width; j += LANES) {
        Vector top = block->keys > 0 ? load(weights.data + j) : splat(0);
        for (int64_t key = 1; key < block->keys; key++)
            top = greater(top, load(weights.data + key * block->width + j));
        const Vector sum = block->keys > 0 ? weigh(weights.data + j, block, top) : splat(1);
        store(tops + j, top);
        store(sums + j, sum);
        store(inverses + j, 1 / sum);
    }
    VARIANT(activate)(&(FluidFormula){FLUID_LOG}, block->width, sums, sums);
    const Matrix out = result_rows(head, block, head->attention->out);
    multiply(head, out, turned(weights), values, block->queries, block->keys, 1, false);
    for (int64_t i = 0; i < block->queries; i++) {
        scale_row(out.data + i * out.down, values.columns, inverses[i]);
        *log_sum(head, block->first + i) = tops[i] + sums[i];
    }
}

// Turns scores into weights, and the weights' gradients into those of the scores.
static void differentiate_softmax(const Head *head, const Block *block) {
    Real logs[BLOCK] = {0};
    for (int64_t i = 0; i < block->queries; i++)
        logs[i] = *log_sum(head, block->first + i);
    const int64_t width = block->width, end = block->keys * width;
    for (int64_t j = 0; j < width; j += LANES) {
        Real *weights = head->weights + j, *slopes = head->slopes + j;
        const Vector top = load(logs + j);
        Vector mean = {0};
        for (int64_t at = 0; at < end; at += width) {
            const Vector weight = exponential(load(weights + at) - top);
            store(weights + at, weight);
            mean += weight * load(slopes + at);
        }
        for (int64_t at = 0; at < end; at += width)
            store(slopes + at, load(weights + at) * (load(slopes + at) - mean));
    }
}

// The last block sees every key. It comes first, so the others can add to what it wrote.
static void attend_backward(const Head *head, const Block *block, Panels keys) {
    const FluidAttention *attention = head->attention;
    const int64_t size = attention->head_size;
    const bool adds = block->first + block->queries < head->queries;
    const Matrix gradient = result_rows(head, block, attention->out_gradient);
    const Matrix queries = query_rows(head, block, attention->queries);
    const Matrix query_gradient = query_rows(head, block, attention->query_gradient);
    const Matrix key_gradient = key_rows(head, attention->key_gradient);
    const Matrix value_gradient = key_rows(head, attention->value_gradient);
    const Matrix weights = score(head, block);
    const Matrix slopes =
        compare(head, block, head->slopes, key_rows(head, attention->values), gradient, 1);
    differentiate_softmax(head, block);
    multiply(head, value_gradient, weights,
             pack(head->block_panels, gradient, block->queries, size), block->keys, block->queries,
             1, adds);
    multiply(head, key_gradient, slopes, pack(head->block_panels, queries, block->queries, size),
             block->keys, block->queries, attention->scale, adds);
    multiply(head, query_gradient, turned(slopes), keys, block->queries, block->keys,
             attention->scale, false);
}

static void run_head(const Head *head) {
    const FluidAttention *attention = head->attention;
    const bool backward = attention->out_gradient;
    if (head->queries == 0 && !backward)
        return;
    const Panels panels =
        pack(head->key_panels, key_rows(head, backward ? attention->keys : attention->values),
             head->keys, attention->head_size);
    // With no queries there is one empty block, which gives the keys gradients of zero.
    const int blocks = head->queries > 0 ? (int)fluid_divide_up(head->queries, BLOCK) : 1;
    for (int index = blocks; index-- > 0;) {
        const FluidRange range = fluid_piece(head->queries, LANES, index, blocks);
        const int64_t queries = range.end - range.first;
        const Block block = {range.first, queries, attention->causal ? range.end : head->keys,
                             fluid_round_up(queries, LANES)};
        (backward ? attend_backward : attend)(head, &block, panels);
    }
}

// Points a head into `scratch`, which may be NULL, and returns the elements that it takes there.
static int64_t lay_out(Head *head, Real *scratch) {
    const int64_t keys = head->attention->key_spans.longest;
    const int64_t columns = fluid_round_up(head->attention->head_size, PANEL);
    Real **const areas[] = {&head->key_panels, &head->block_panels, &head->weights, &head->slopes};
    const int64_t sizes[] = {keys * columns, BLOCK * columns, keys * BLOCK, keys * BLOCK};
    int64_t used = 0;
    for (int i = 0; i < 4; used += sizes[i++])
        *areas[i] = scratch ? scratch + used : NULL;
    return used;
}

// Moves to a sequence, and returns roughly the work of one of its heads, which is above 0.
static int64_t enter(Head *head, int64_t sequence) {
    const int64_t *queries = head->attention->query_spans.offsets + sequence;
    const int64_t *keys = head->attention->key_spans.offsets + sequence;
    head->first_query = queries[0];
    head->queries = queries[1] - queries[0];
    head->first_key = keys[0];
    head->keys = keys[1] - keys[0];
    return (fluid_round_up(head->queries, LANES) + 1) * (head->keys + 8);
}

static void want_rows(const Head *head, Matrix matrix, int64_t rows) {
    want(head->wanted, matrix.data, fluid_min(rows, 2 * (int64_t)BLOCK), head->attention->head_size,
         matrix.down);
}

// Has the tiles fetch the first rows of the head that follows. They are short and far apart, which
// hides them from the processor's own prefetching.
static void want_next(Head head, int64_t sequence) {
    const FluidAttention *attention = head.attention;
    const Block first = {0};
    want_nothing(head.wanted);
    if (++head.index == attention->heads) {
        if (sequence + 1 == attention->sequences)
            return;
        head.index = 0;
        enter(&head, sequence + 1);
    }
    want_rows(&head, query_rows(&head, &first, attention->queries), head.queries);
    want_rows(&head, key_rows(&head, attention->keys), head.keys);
    want_rows(&head, key_rows(&head, attention->values), head.keys);
    const void *result = attention->out_gradient ? attention->out_gradient : attention->out;
    want_rows(&head, result_rows(&head, &first, result), head.queries);
    if (!attention->out_gradient)
        return;
    want_rows(&head, query_rows(&head, &first, attention->query_gradient), head.queries);
    want_rows(&head, key_rows(&head, attention->key_gradient), head.keys);
    want_rows(&head, key_rows(&head, attention->value_gradient), head.keys);
}

// Parts take runs of heads of equal work, and so nearly the rows that the products gave them.
static bool run_attention(const FluidTask *task, const FluidPart *part) {
    const FluidAttention *attention = &task->launch.attention;
    const int64_t elements =
        4 * attention->query_spans.rows * attention->heads * attention->head_size;
    Wanted wanted;
    Head head = {attention,
                 .wanted = elements / part->count * (int64_t)sizeof(Real) > WORTH_FETCHING / 2
                               ? &wanted
                               : NULL};
    lay_out(&head, part->scratch);
    int64_t total = 0, before = 0;
    for (int64_t sequence = 0; sequence < attention->sequences; sequence++)
        total += enter(&head, sequence) * attention->heads;
    const FluidRange mine = fluid_share(total, 1, part);
    for (int64_t sequence = 0; sequence < attention->sequences && before < mine.end; sequence++) {
        const int64_t work = enter(&head, sequence);
        for (head.index = 0; head.index < attention->heads; head.index++, before += work) {
            if (before < mine.first || before >= mine.end)
                continue;
            if (head.wanted)
                want_next(head, sequence);
            run_head(&head);
        }
    }
    return true;
}

static Real dot(const Real *x, const Real *y, int64_t count) {
    Vector sum = {0};
    for (int64_t j = 0; j < count; j += LANES) {
        const int64_t n = fluid_min(LANES, count - j);
        sum += load_first(x + j, n) * load_first(y + j, n);
    }
    return sum_of_lanes(sum);
}

// The head's one query, against the keys of its own lineage.
static void attend_cached(const Head *head, Real *weights) {
    const FluidAttention *attention = head->attention;
    const FluidKeyCache *cache = &attention->cache;
    const int64_t size = attention->head_size, width = attention->heads * size;
    const int64_t row = head->first_query, steps = *cache->position + 1;
    const int64_t *lineage = cache->lineage + row * cache->capacity;
    Real *keys = (Real *)cache->rows + head->index * size, *values = keys + width;
    const int64_t newest = lineage[steps - 1] * 2 * width;
    memcpy(keys + newest, rows_from(head, attention->keys, row).data, (size_t)size * sizeof(Real));
    memcpy(values + newest, rows_from(head, attention->values, row).data,
           (size_t)size * sizeof(Real));

    const Real *query = rows_from(head, attention->queries, row).data;
    Real top = -INFINITY, sum = 0;
    for (int64_t t = 0; t < steps; t++) {
        weights[t] = (Real)attention->scale * dot(query, keys + lineage[t] * 2 * width, size);
        top = fluid_at_least(weights[t], top);
    }
    for (int64_t t = 0; t < steps; t += LANES) {
        const int64_t n = fluid_min(LANES, steps - t);
        const Vector weight = keep(first_lanes(n), exponential(load_first(weights + t, n) - top));
        store_first(weights + t, weight, n);
        sum += sum_of_lanes(weight);
    }
    Real *out = (Real *)attention->out + row * width + head->index * size;
    for (int64_t j = 0; j < size; j += LANES) {
        const int64_t n = fluid_min(LANES, size - j);
        Vector total = {0};
        for (int64_t t = 0; t < steps; t++)
            total += weights[t] * load_first(values + lineage[t] * 2 * width + j, n);
        store_first(out + j, total / sum, n);
    }
}

static bool run_step(const FluidTask *task, const FluidPart *part) {
    const FluidAttention *attention = &task->launch.attention;
    const int64_t heads = attention->heads;
    const FluidRange range = fluid_share(attention->query_spans.rows * heads, 1, part);
    for (int64_t item = range.first; item < range.end; item++)
        attend_cached(&(Head){attention, item % heads, item / heads}, part->scratch);
    return true;
}

void VARIANT(plan_attention)(FluidTask *task) {
    const FluidAttention *attention = &task->launch.attention;
    const bool steps = attention->cache.rows;
    const int64_t elements = steps ? attention->cache.capacity : lay_out(&(Head){attention}, NULL);
    task->kernel = steps ? run_step : run_attention;
    task->scratch_bytes = (size_t)elements * sizeof(Real);
}
