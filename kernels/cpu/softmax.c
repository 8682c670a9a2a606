// The primitives over rows of class scores: softmax, cross-entropy and rank.
//
// Rows are often shorter than a vector, so exponentials and logarithms are taken over a block of
// rows at once. A long row, such as one over a vocabulary, is taken by itself in fewer passes.
#include "kernels/cpu/exponential.h"

enum { MAX_BLOCK_ROWS = 32, BLOCK_ELEMENTS = 2048, LONG_ROW = 256 };

static int64_t block_rows(int64_t classes) {
    return classes > BLOCK_ELEMENTS / MAX_BLOCK_ROWS ? fluid_divide_up(BLOCK_ELEMENTS, classes)
                                                     : MAX_BLOCK_ROWS;
}

static void apply(FluidFunction function, Real *x, int64_t count) {
    VARIANT(activate)(&(FluidFormula){.function = function}, count, x, x);
}

// Runs `statement` for each vector of a row, with its offset as `i` and its length as `n`.
// NOLINTBEGIN(bugprone-macro-parentheses): a statement takes none
#define EACH_VECTOR(count, statement)                                                              \
    do {                                                                                           \
        int64_t i = 0, n = LANES;                                                                  \
        for (; i + LANES <= (count); i += LANES)                                                   \
            statement;                                                                             \
        n = (count)-i;                                                                             \
        if (n > 0)                                                                                 \
            statement;                                                                             \
    } while (0)
// NOLINTEND(bugprone-macro-parentheses)

FLUID_FORMULA Vector load_some(const Real *from, int64_t count) {
    return count == LANES ? load(from) : load_first(from, count);
}

FLUID_FORMULA Real row_maximum(const Real *x, int64_t count) {
    Vector top = splat(-INFINITY);
    EACH_VECTOR(count, top = greater(top, choose(first_lanes(n), load_some(x + i, n), top)));
    return greatest_lane(top);
}

FLUID_FORMULA Real row_sum(const Real *x, int64_t count) {
    Vector sum = {0};
    EACH_VECTOR(count, sum += load_some(x + i, n));
    return sum_of_lanes(sum);
}

FLUID_FORMULA Real row_dot(const Real *x, const Real *y, int64_t count) {
    Vector sum = {0};
    EACH_VECTOR(count, sum += load_some(x + i, n) * load_some(y + i, n));
    return sum_of_lanes(sum);
}

// out = x less its row's maximum, for a block of rows.
static void shift_rows(const Real *x, Real *out, int64_t rows, int64_t classes) {
    Real tops[MAX_BLOCK_ROWS];
    for (int64_t row = 0; row < rows; row++)
        tops[row] = row_maximum(x + row * classes, classes);
    for (int64_t row = 0; row < rows; row++, x += classes, out += classes)
        EACH_VECTOR(classes, store_first(out + i, load_some(x + i, n) - tops[row], n));
}

// Turns shifted rows, which it overwrites, into probabilities. `sums` gets each row's divisor.
static void normalize_rows(Real *x, Real *out, int64_t rows, int64_t classes, Real *sums) {
    apply(FLUID_EXP, x, rows * classes);
    for (int64_t row = 0; row < rows; row++)
        sums[row] = row_sum(x + row * classes, classes);
    for (int64_t row = 0; row < rows; row++, x += classes, out += classes) {
        const Real inverse = 1 / sums[row];
        EACH_VECTOR(classes, store_first(out + i, load_some(x + i, n) * inverse, n));
    }
}

// The maximum of at least LONG_ROW elements, in chains enough to keep the processor busy.
FLUID_FORMULA Real long_row_maximum(const Real *x, int64_t count) {
    enum { CHAINS = 4, STEP = CHAINS * LANES };
    Vector tops[CHAINS];
    UNROLLED
    for (int64_t chain = 0; chain < CHAINS; chain++)
        tops[chain] = load(x + count - STEP + chain * LANES);
    for (int64_t i = 0; i + STEP <= count; i += STEP) {
        UNROLLED
        for (int64_t chain = 0; chain < CHAINS; chain++)
            tops[chain] = greater(tops[chain], load(x + i + chain * LANES));
    }
    return greatest_lane(greater(greater(tops[0], tops[1]), greater(tops[2], tops[3])));
}

// out = softmax(x), through `powers`, which has room for whole vectors. Meanwhile it asks for the
// row that is `ahead` elements further, which another core may hold. Returns the logit `picked`
// less the logarithm of the divisor.
static Real normalize_long_row(const Real *x, Real *out, int64_t classes, int64_t picked,
                               int64_t ahead, Real *powers) {
    const Real top = long_row_maximum(x, classes), shifted = x[picked] - top;
    Vector sum = {0};
    EACH_VECTOR(classes, {
        const Vector power = exponential(load_some(x + i, n) - top);
        store(powers + i, power);
        sum += n == LANES ? power : keep(first_lanes(n), power);
        __builtin_prefetch(x + ahead + i);
        __builtin_prefetch(out + ahead + i, 1);
    });
    const Real total = sum_of_lanes(sum), inverse = 1 / total;
    EACH_VECTOR(classes, store_first(out + i, load(powers + i) * inverse, n));
    return shifted - fluid_log(total);
}

static size_t block_bytes(int64_t classes) {
    return (size_t)(block_rows(classes) * classes + LANES) * sizeof(Real);
}

static bool run_softmax(const FluidTask *task, const FluidPart *part) {
    const FluidSoftmax *softmax = &task->launch.softmax;
    const int64_t classes = softmax->classes, block = block_rows(classes);
    const FluidRange range = fluid_share(softmax->outer, 1, part);
    for (int64_t row = range.first; row < range.end; row += block) {
        const int64_t rows = fluid_min(block, range.end - row);
        Real sums[MAX_BLOCK_ROWS];
        shift_rows((const Real *)softmax->x + row * classes, part->scratch, rows, classes);
        normalize_rows(part->scratch, (Real *)softmax->out + row * classes, rows, classes, sums);
    }
    return true;
}

static bool run_long_softmax(const FluidTask *task, const FluidPart *part) {
    const FluidSoftmax *softmax = &task->launch.softmax;
    const int64_t classes = softmax->classes;
    const FluidRange range = fluid_share(softmax->outer, 1, part);
    for (int64_t row = range.first; row < range.end; row++)
        normalize_long_row((const Real *)softmax->x + row * classes,
                           (Real *)softmax->out + row * classes, classes, 0,
                           row + 1 < range.end ? classes : 0, part->scratch);
    return true;
}

static bool run_softmax_gradient(const FluidTask *task, const FluidPart *part) {
    const FluidSoftmax *softmax = &task->launch.softmax;
    const int64_t classes = softmax->classes;
    const FluidRange range = fluid_share(softmax->outer, 1, part);
    for (int64_t row = range.first; row < range.end; row++) {
        const Real *x = (const Real *)softmax->x + row * classes;
        const Real *gradient = (const Real *)softmax->gradient + row * classes;
        Real *out = (Real *)softmax->out + row * classes;
        const Real mean = row_dot(x, gradient, classes);
        EACH_VECTOR(
            classes,
            store_first(out + i, load_some(x + i, n) * (load_some(gradient + i, n) - mean), n));
    }
    return true;
}

// Softmax down `n` adjacent columns, at most a vector, of a matrix [classes, stride].
static void softmax_columns(const Real *x, Real *out, int64_t classes, int64_t stride, int64_t n,
                            Real *scratch) {
    Vector top = splat(-INFINITY), sum = {0};
    for (int64_t c = 0; c < classes; c++)
        top = greater(top, load_first(x + c * stride, n));
    for (int64_t c = 0; c < classes; c++)
        store(scratch + c * LANES, load_first(x + c * stride, n) - top);
    apply(FLUID_EXP, scratch, classes * LANES);
    for (int64_t c = 0; c < classes; c++)
        sum += load(scratch + c * LANES);
    for (int64_t c = 0; c < classes; c++)
        store_first(out + c * stride, load(scratch + c * LANES) / sum, n);
}

static void softmax_gradient_columns(const Real *x, const Real *gradient, Real *out,
                                     int64_t classes, int64_t stride, int64_t n) {
    Vector mean = {0};
    for (int64_t at = 0; at < classes * stride; at += stride)
        mean += load_first(x + at, n) * load_first(gradient + at, n);
    for (int64_t at = 0; at < classes * stride; at += stride)
        store_first(out + at, load_first(x + at, n) * (load_first(gradient + at, n) - mean), n);
}

static bool run_inner_softmax(const FluidTask *task, const FluidPart *part) {
    const FluidSoftmax *softmax = &task->launch.softmax;
    const int64_t classes = softmax->classes, inner = softmax->inner;
    const int64_t vectors = fluid_divide_up(inner, LANES);
    const FluidRange range = fluid_share(softmax->outer * vectors, 1, part);
    for (int64_t item = range.first; item < range.end; item++) {
        const int64_t column = item % vectors * LANES, n = fluid_min(LANES, inner - column);
        const int64_t at = item / vectors * classes * inner + column;
        const Real *x = (const Real *)softmax->x + at;
        Real *out = (Real *)softmax->out + at;
        if (softmax->gradient)
            softmax_gradient_columns(x, (const Real *)softmax->gradient + at, out, classes, inner,
                                     n);
        else
            softmax_columns(x, out, classes, inner, n, part->scratch);
    }
    return true;
}

void VARIANT(plan_softmax)(FluidTask *task) {
    const FluidSoftmax *softmax = &task->launch.softmax;
    if (softmax->inner != 1) {
        task->kernel = run_inner_softmax;
        task->scratch_bytes = (size_t)softmax->classes * sizeof(Vector);
    } else {
        FluidKernel *forward = softmax->classes >= LONG_ROW ? run_long_softmax : run_softmax;
        task->kernel = softmax->gradient ? run_softmax_gradient : forward;
        task->scratch_bytes = block_bytes(softmax->classes);
    }
}

static bool labels_are_valid(const FluidCrossEntropy *entropy, FluidRange range) {
    bool valid = true;
    for (int64_t row = range.first; entropy->labels && row < range.end; row++)
        valid &= (uint64_t)entropy->labels[row] < (uint64_t)entropy->classes ||
                 entropy->labels[row] == entropy->ignored_label;
    return valid;
}

// The sum of labels * logs, where a label of 0 cancels even an infinite logarithm.
static Real weighted_logs(const Real *labels, const Real *logs, int64_t classes) {
    Vector sum = {0};
    EACH_VECTOR(classes, sum += keep(load_some(labels + i, n) != 0,
                                     load_some(labels + i, n) * load_some(logs + i, n)));
    return sum_of_lanes(sum);
}

// With z the shifted logits, a row's loss is sum(labels) * log(sum(exp(z))) - sum(labels * z).
static void loss_from_logits(const FluidCrossEntropy *entropy, int64_t first, int64_t rows,
                             Real *shifted) {
    const int64_t classes = entropy->classes;
    Real weights[MAX_BLOCK_ROWS], picked[MAX_BLOCK_ROWS], sums[MAX_BLOCK_ROWS];
    shift_rows((const Real *)entropy->x + first * classes, shifted, rows, classes);
    for (int64_t row = 0; row < rows; row++) {
        if (entropy->labels) {
            const int64_t label = entropy->labels[first + row];
            weights[row] = label != entropy->ignored_label;
            picked[row] = label != entropy->ignored_label ? shifted[row * classes + label] : 0;
        } else {
            const Real *labels = (const Real *)entropy->soft_labels + (first + row) * classes;
            weights[row] = row_sum(labels, classes);
            picked[row] = weighted_logs(labels, shifted + row * classes, classes);
        }
    }
    normalize_rows(shifted, (Real *)entropy->out + first * classes, rows, classes, sums);
    apply(FLUID_LOG, sums, rows);
    Real *loss = (Real *)entropy->loss + first;
    for (int64_t row = 0; row < rows; row += LANES) {
        const int64_t n = fluid_min(LANES, rows - row);
        const Vector weight = load_first(weights + row, n);
        const Vector total = keep(weight != 0, weight * load_first(sums + row, n));
        store_first(loss + row, total - load_first(picked + row, n), n);
    }
}

static void loss_from_probabilities(const FluidCrossEntropy *entropy, int64_t first, int64_t rows,
                                    Real *logs) {
    const int64_t classes = entropy->classes;
    const Real *x = (const Real *)entropy->x + first * classes;
    Real *loss = (Real *)entropy->loss + first;
    const int64_t count = entropy->labels ? rows : rows * classes;
    for (int64_t i = 0; i < count; i++) {
        const int64_t label = entropy->labels ? entropy->labels[first + i] : 0;
        if (!entropy->labels)
            logs[i] = x[i];
        else
            logs[i] = label != entropy->ignored_label ? x[i * classes + label] : 1;
        logs[i] = fluid_at_least(logs[i], FLUID_REAL_MIN);
    }
    apply(FLUID_LOG, logs, count);
    const Real *labels = entropy->soft_labels;
    for (int64_t row = 0; row < rows; row++)
        loss[row] = 0 - (entropy->labels ? logs[row]
                                         : weighted_logs(labels + (first + row) * classes,
                                                         logs + row * classes, classes));
}

static void loss_from_long_rows(const FluidCrossEntropy *entropy, FluidRange range, Real *powers) {
    const int64_t classes = entropy->classes;
    for (int64_t row = range.first; row < range.end; row++) {
        const bool counts = entropy->labels[row] != entropy->ignored_label;
        const Real logarithm = normalize_long_row(
            (const Real *)entropy->x + row * classes, (Real *)entropy->out + row * classes, classes,
            counts ? entropy->labels[row] : 0, row + 1 < range.end ? classes : 0, powers);
        ((Real *)entropy->loss)[row] = counts ? 0 - logarithm : 0;
    }
}

static bool run_loss(const FluidTask *task, const FluidPart *part) {
    const FluidCrossEntropy *entropy = &task->launch.cross_entropy;
    const FluidRange range = fluid_share(entropy->rows, 1, part);
    if (!labels_are_valid(entropy, range))
        return false;
    if (entropy->from_logits && entropy->labels && entropy->classes >= LONG_ROW) {
        loss_from_long_rows(entropy, range, part->scratch);
        return true;
    }
    const int64_t block = block_rows(entropy->classes);
    for (int64_t row = range.first; row < range.end; row += block)
        (entropy->from_logits ? loss_from_logits : loss_from_probabilities)(
            entropy, row, fluid_min(block, range.end - row), part->scratch);
    return true;
}

static void hard_gradient(const FluidCrossEntropy *entropy, int64_t label, Real gradient,
                          const Real *x, Real *out) {
    const int64_t classes = entropy->classes;
    if (label == entropy->ignored_label) {
        memset(out, 0, (size_t)classes * sizeof(Real));
        return;
    }
    const Real probability = x[label];
    if (entropy->from_logits) {
        EACH_VECTOR(classes, store_first(out + i, load_some(x + i, n) * gradient, n));
        out[label] = (probability - 1) * gradient;
    } else {
        memset(out, 0, (size_t)classes * sizeof(Real));
        out[label] = -gradient / fluid_at_least(probability, FLUID_REAL_MIN);
    }
}

static void soft_gradient(const FluidCrossEntropy *entropy, const Real *labels, Real gradient,
                          const Real *x, Real *out) {
    const int64_t classes = entropy->classes;
    if (entropy->from_logits) {
        const Real weight = row_sum(labels, classes);
        EACH_LANE
        for (int64_t i = 0; i < classes; i++)
            out[i] = (x[i] * weight - labels[i]) * gradient;
    } else {
        EACH_LANE
        for (int64_t i = 0; i < classes; i++)
            out[i] = -gradient * labels[i] / fluid_at_least(x[i], FLUID_REAL_MIN);
    }
}

static bool run_loss_gradient(const FluidTask *task, const FluidPart *part) {
    const FluidCrossEntropy *entropy = &task->launch.cross_entropy;
    const FluidRange range = fluid_share(entropy->rows, 1, part);
    if (!labels_are_valid(entropy, range))
        return false;
    for (int64_t row = range.first; row < range.end; row++) {
        const int64_t at = row * entropy->classes;
        const Real gradient = ((const Real *)entropy->loss_gradient)[row];
        const Real *x = (const Real *)entropy->x + at;
        Real *out = (Real *)entropy->out + at;
        if (entropy->labels)
            hard_gradient(entropy, entropy->labels[row], gradient, x, out);
        else
            soft_gradient(entropy, (const Real *)entropy->soft_labels + at, gradient, x, out);
    }
    return true;
}

void VARIANT(plan_cross_entropy)(FluidTask *task) {
    const FluidCrossEntropy *entropy = &task->launch.cross_entropy;
    task->kernel = entropy->loss_gradient ? run_loss_gradient : run_loss;
    task->scratch_bytes = block_bytes(entropy->classes) + MAX_BLOCK_ROWS * sizeof(Real);
}

// How many of the first `count` lanes are in the mask.
FLUID_FORMULA int count_lanes(Mask mask, int64_t count) {
    return __builtin_popcount(nonzero_lanes((Vector)mask) & ((1U << count) - 1));
}

// How many classes come before `label` when they are ordered by score, and then by index.
FLUID_FORMULA int64_t classes_ahead(const Real *scores, int64_t classes, int64_t label) {
    const Real score = scores[label];
    const int64_t own = label / LANES * LANES, width = fluid_min(LANES, classes - own);
    const Vector near = load_first(scores + own, width);
    int64_t ahead =
        count_lanes((near > score) | ((near == score) & first_lanes(label - own)), width);
    for (int64_t i = 0; i < own; i += LANES)
        ahead += count_lanes(load(scores + i) >= score, LANES);
    const Real *later = scores + own + width;
    EACH_VECTOR(classes - own - width, ahead += count_lanes(load_some(later + i, n) > score, n));
    return ahead;
}

static bool run_rank(const FluidTask *task, const FluidPart *part) {
    const FluidRank rank = task->launch.rank;
    const FluidRange range = fluid_share(rank.rows, 1, part);
    static const Real hits[] = {0, 1}; // a branch would often be mispredicted
    for (int64_t row = range.first; row < range.end; row++) {
        const Real *scores = (const Real *)rank.scores + row * rank.classes;
        const int64_t label = rank.labels[row];
        const bool counts = (uint64_t)label < (uint64_t)rank.classes && !isnan(scores[label]);
        const int64_t ahead = counts ? classes_ahead(scores, rank.classes, label) : rank.k;
        ((Real *)rank.hits)[row] = hits[ahead < rank.k];
    }
    return true;
}

void VARIANT(plan_rank)(FluidTask *task) {
    task->kernel = run_rank;
}
