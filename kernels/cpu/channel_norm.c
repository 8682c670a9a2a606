// Batch norm and group norm. Each step is one sweep over memory, in order.
//
// Thin rows are laid end to end as lines of whole vectors, with the channels' coefficients repeated
// to match. A tile is a few lines, and a segment many tiles. Sums are taken in Real within a
// segment, and in float64 over the segments, which do not depend on the number of threads.
#include "kernels/cpu/span.h"

enum {
    LEAST_LINE = 4 * LANES, // elements: enough independent sums to hide their latency
    LONGEST_REPEATED = 1024,
    TILE_LINES = 8,
    LEAST_SEGMENT = 1 << 14, // elements
    LEAST_SEGMENT_LINES = 64,
};

// The arrays of a part's scratch, each with an item for each element of a line. The normalised x is
// (x - CENTRE) * GAIN + SHIFT, and its gradient is g * GAIN - (x - CENTRE) * TILT - LEVEL.
enum { CENTRE, GAIN, SHIFT, TILT, LEVEL, FIRST_SUM, SECOND_SUM, ARRAYS };

typedef struct {
    const FluidChannelNorm *norm;
    int64_t line, segment; // in elements
    int64_t segments;      // in each batch
    Real *arrays[ARRAYS];
    Real *tile; // room for one
} Sweep;

// `lines` lines from the element `first`, of which only the first `width` elements count.
typedef struct {
    int64_t first, lines, width;
} Tile;

static Sweep sweep_of(const FluidChannelNorm *norm) {
    int64_t line = norm->channels;
    while ((line < LEAST_LINE || line % LANES != 0) && line + norm->channels <= LONGEST_REPEATED)
        line += norm->channels;
    const int64_t least = LEAST_SEGMENT / line;
    const int64_t segment = line * (least > LEAST_SEGMENT_LINES ? least : LEAST_SEGMENT_LINES);
    return (Sweep){norm, line, segment, fluid_divide_up(norm->rows * norm->channels, segment)};
}

typedef struct {
    double mean, variance, count;
} Moments;

FLUID_FORMULA Moments moments_from(double total, double squares, double count) {
    const double share = count > 0 ? 1 / count : 0, mean = total * share;
    const double variance = squares * share - mean * mean;
    return (Moments){mean, variance < 0 ? 0 : variance, count};
}

// Of the group that starts at `channel`.
FLUID_FORMULA Moments moments_of(const FluidChannelNorm *norm, int64_t batch, int64_t channel) {
    if (!norm->sums)
        return (Moments){((const Real *)norm->mean)[channel],
                         ((const Real *)norm->variance)[channel]};
    const double *sums = norm->sums + batch * (2 * norm->channels + 1);
    double total = 0, squares = 0;
    for (int64_t c = channel; c < channel + norm->group; c++) {
        total += sums[c];
        squares += sums[norm->channels + c];
    }
    return moments_from(total, squares, sums[2 * norm->channels] * (double)norm->group);
}

FLUID_FORMULA double factor_of(double epsilon, Moments moments) {
    return 1 / sqrt(moments.variance + epsilon);
}

// For groups of one channel, in a loop that vectorises: a small batch spends most of its time here.
// `tilts` are the gradient's sums. Steps that have none pass any others, and ignore TILT and LEVEL.
static void set_single_coefficients(const Sweep *sweep, const double *sums, const double *tilts) {
    const FluidChannelNorm *norm = sweep->norm;
    const int64_t channels = norm->channels;
    const Real *scale = norm->scale;
    Real *centres = sweep->arrays[CENTRE], *gains = sweep->arrays[GAIN];
    Real *tilt = sweep->arrays[TILT], *level = sweep->arrays[LEVEL];
    const double count = sums[2 * channels], share = count > 0 ? 1 / count : 0;
    const double epsilon = norm->epsilon;
    EACH_LANE
    for (int64_t c = 0; c < channels; c++) {
        const Moments moments = moments_from(sums[c], sums[channels + c], count);
        const double factor = factor_of(epsilon, moments), gain = scale[c] * factor;
        centres[c] = (Real)moments.mean;
        gains[c] = (Real)gain;
        level[c] = (Real)(gain * share * tilts[c]);
        tilt[c] = (Real)(gain * share * tilts[channels + c] * factor);
    }
    memcpy(sweep->arrays[SHIFT], norm->bias, (size_t)channels * sizeof(Real));
}

static void set_coefficients(const Sweep *sweep, int64_t batch) {
    const FluidChannelNorm *norm = sweep->norm;
    const int64_t channels = norm->channels;
    const Real *scale = norm->scale, *bias = norm->bias;
    const bool tilted = norm->step == FLUID_NORM_APPLY_GRADIENT && norm->sums;
    const double *sums = tilted ? norm->gradient_sums + batch * 2 * channels : NULL;
    const bool single = norm->group == 1 && norm->sums && scale && bias;
    if (single) {
        const double *own = norm->sums + batch * (2 * channels + 1);
        set_single_coefficients(sweep, own, tilted ? sums : own);
    }
    for (int64_t first = 0; !single && first < channels; first += norm->group) {
        const Moments moments = moments_of(norm, batch, first);
        const double factor = factor_of(norm->epsilon, moments);
        double level = 0, tilt = 0;
        for (int64_t c = first; tilted && c < first + norm->group; c++) {
            const double weight = (scale ? scale[c] : 1) * factor / moments.count;
            level += weight * sums[c];
            tilt += weight * sums[channels + c] * factor;
        }
        for (int64_t c = first; c < first + norm->group; c++) {
            sweep->arrays[CENTRE][c] = (Real)moments.mean;
            sweep->arrays[GAIN][c] = (Real)((scale ? scale[c] : 1) * factor);
            sweep->arrays[SHIFT][c] = bias ? bias[c] : 0;
            sweep->arrays[TILT][c] = (Real)tilt;
            sweep->arrays[LEVEL][c] = (Real)level;
        }
    }
    for (int array = CENTRE; array <= LEVEL; array++)
        for (int64_t i = channels; i < sweep->line; i += channels)
            memcpy(sweep->arrays[array] + i, sweep->arrays[array], (size_t)channels * sizeof(Real));
}

// Runs the statements with `at` the offset of each vector within the tile, column by column.
#define EACH_LINE(...)                                                                             \
    for (int64_t at = i, end = i + tile.lines * line; at < end; at += line)                        \
    __VA_ARGS__
#define COEFFICIENT(array) load(sweep->arrays[array] + i)

FLUID_FORMULA void sum_tile(const Sweep *sweep, Tile tile) {
    const int64_t line = sweep->line;
    const Real *x = (const Real *)sweep->norm->x + tile.first;
    EACH_VECTOR(tile.width, {
        const Vector centre = COEFFICIENT(CENTRE);
        Vector sum = {0};
        Vector squares = {0};
        EACH_LINE({
            fetch_ahead(x + at);
            const Vector centred = load_lanes(x + at, lanes) - centre;
            sum += centred;
            squares += centred * centred;
        })
        add_lanes(sweep->arrays[FIRST_SUM] + i, sum, lanes);
        add_lanes(sweep->arrays[SECOND_SUM] + i, squares, lanes);
    });
}

// out = the normalised x plus `addend`, which may be NULL, and no less than `floor`.
FLUID_FORMULA void normalise_tile(const Sweep *sweep, Tile tile, const Real *addend, Real floor,
                                  Real *out) {
    const int64_t line = sweep->line;
    const Real *x = (const Real *)sweep->norm->x + tile.first;
    EACH_VECTOR(tile.width, {
        const Vector centre = COEFFICIENT(CENTRE);
        const Vector gain = COEFFICIENT(GAIN);
        const Vector shift = COEFFICIENT(SHIFT);
        EACH_LINE({
            Vector value = (load_lanes(x + at, lanes) - centre) * gain + shift;
            fetch_ahead(x + at);
            claim_ahead(out + at);
            if (addend) {
                fetch_ahead(addend + at);
                value += load_lanes(addend + at, lanes);
            }
            store_lanes(out + at, greater(splat(floor), value), lanes);
        })
    });
}

FLUID_FORMULA void apply_tile(const Sweep *sweep, Tile tile) {
    const FluidEpilogue *epilogue = &sweep->norm->epilogue;
    const bool relu = epilogue->activation.function == FLUID_RELU;
    const Real floor = relu ? 0 : -INFINITY;
    Real *out = sweep->norm->out;
    if (epilogue->addend)
        normalise_tile(sweep, tile, (const Real *)epilogue->addend + tile.first, floor,
                       out + tile.first);
    else
        normalise_tile(sweep, tile, NULL, floor, out + tile.first);
    if (!relu)
        VARIANT(finish)(epilogue, out, tile.first, tile.lines * tile.width);
}

// The tile's g, unless the activation is a relu, which the sweeps apply as they go.
FLUID_FORMULA const Real *gradient_of(const Sweep *sweep, Tile tile) {
    const FluidFormula *activation = &sweep->norm->epilogue.activation;
    const Real *gradient = (const Real *)sweep->norm->gradient + tile.first;
    const int64_t count = tile.lines * tile.width;
    if (activation->function == FLUID_IDENTITY || activation->function == FLUID_RELU)
        return gradient;
    normalise_tile(sweep, tile, NULL, -INFINITY, sweep->tile);
    if (fluid_slope_reads_output(activation->function))
        VARIANT(activate)(activation, count, sweep->tile, sweep->tile);
    VARIANT(slope)(activation, count, sweep->tile, sweep->tile, gradient);
    return sweep->tile;
}

// Adds the tile's gradient sums or, if `apply`, writes its gradient.
FLUID_FORMULA void backward_tile(const Sweep *sweep, Tile tile, bool apply, bool relu) {
    const int64_t line = sweep->line;
    const Real *x = (const Real *)sweep->norm->x + tile.first, *gradient = gradient_of(sweep, tile);
    Real *out = apply ? (Real *)sweep->norm->out + tile.first : NULL;
    EACH_VECTOR(tile.width, {
        const Vector centre = COEFFICIENT(CENTRE);
        const Vector gain = COEFFICIENT(GAIN);
        const Vector shift = COEFFICIENT(SHIFT);
        const Vector tilt = COEFFICIENT(TILT);
        const Vector level = COEFFICIENT(LEVEL);
        Vector sum = {0};
        Vector products = {0};
        EACH_LINE({
            const Vector centred = load_lanes(x + at, lanes) - centre;
            Vector g = load_lanes(gradient + at, lanes);
            fetch_ahead(x + at);
            fetch_ahead(gradient + at);
            if (apply)
                claim_ahead(out + at);
            if (relu)
                g = keep(centred * gain + shift > 0, g);
            if (apply)
                store_lanes(out + at, g * gain - level - centred * tilt, lanes);
            sum += g;
            products += g * centred;
        })
        if (!apply) {
            add_lanes(sweep->arrays[FIRST_SUM] + i, sum, lanes);
            add_lanes(sweep->arrays[SECOND_SUM] + i, products, lanes);
        }
    });
}

FLUID_FORMULA void run_tile(const Sweep *sweep, Tile tile) {
    const bool relu = sweep->norm->epilogue.activation.function == FLUID_RELU;
    const FluidNormStep step = sweep->norm->step;
    if (step == FLUID_NORM_SUM)
        sum_tile(sweep, tile);
    else if (step == FLUID_NORM_APPLY)
        apply_tile(sweep, tile);
    else if (step == FLUID_NORM_SUM_GRADIENT && relu)
        backward_tile(sweep, tile, false, true);
    else if (step == FLUID_NORM_SUM_GRADIENT)
        backward_tile(sweep, tile, false, false);
    else if (relu)
        backward_tile(sweep, tile, true, true);
    else
        backward_tile(sweep, tile, true, false);
}

static void run_tiles(const Sweep *sweep, int64_t first, int64_t count) {
    const int64_t line = sweep->line, end = first + count;
    for (Tile tile = {first, TILE_LINES, line}; tile.first < end;
         tile.first += tile.lines * tile.width) {
        const int64_t rest = end - tile.first;
        if (rest < TILE_LINES * line)
            tile =
                rest < line ? (Tile){tile.first, 1, rest} : (Tile){tile.first, rest / line, line};
        run_tile(sweep, tile);
    }
}

// Gives `totals` the segment's two sums for each channel. Those of x are taken around the segment's
// first line, so that a large mean costs their squares no precision.
static void sum_segment(const Sweep *sweep, int64_t first, int64_t count, double *totals) {
    const int64_t channels = sweep->norm->channels, width = fluid_min(sweep->line, count);
    const bool of_x = sweep->norm->step == FLUID_NORM_SUM;
    Real *const *arrays = sweep->arrays;
    if (of_x)
        memcpy(arrays[CENTRE], (const Real *)sweep->norm->x + first, (size_t)width * sizeof(Real));
    memset(arrays[FIRST_SUM], 0, (size_t)width * sizeof(Real));
    memset(arrays[SECOND_SUM], 0, (size_t)width * sizeof(Real));
    memset(totals, 0, 2 * (size_t)channels * sizeof(double));
    run_tiles(sweep, first, count);
    for (int64_t i = 0; i < width; i += channels) {
        const double terms = (double)fluid_divide_up(count - i, sweep->line);
        EACH_LANE
        for (int64_t c = 0; c < channels; c++) {
            const double centre = of_x ? arrays[CENTRE][i + c] : 0, sum = arrays[FIRST_SUM][i + c];
            totals[c] += sum + terms * centre;
            totals[channels + c] += arrays[SECOND_SUM][i + c] + centre * (2 * sum + terms * centre);
        }
    }
}

// Adds up a batch's segments, for the channels in `own`.
static void add_segments(const Sweep *sweep, const double *totals, FluidRange own, double *sums) {
    const int64_t channels = sweep->norm->channels;
    for (int64_t half = 0; half < 2 * channels; half += channels) {
        memset(sums + half + own.first, 0, (size_t)(own.end - own.first) * sizeof(double));
        for (int64_t segment = 0; segment < sweep->segments; segment++) {
            EACH_LANE
            for (int64_t c = half + own.first; c < half + own.end; c++)
                sums[c] += totals[segment * 2 * channels + c];
        }
    }
}

static void add_batches(const FluidChannelNorm *norm, int64_t half, FluidRange own, Real *out) {
    const int64_t step = 2 * norm->channels;
    const double *sums = norm->gradient_sums + half * norm->channels;
    for (int64_t first = own.first; out && first < own.end; first += FLUID_CHUNK) {
        const int64_t count = fluid_min(FLUID_CHUNK, own.end - first);
        double totals[FLUID_CHUNK] = {0};
        for (int64_t batch = 0; batch < norm->batches; batch++)
            for (int64_t c = 0; c < count; c++)
                totals[c] += sums[batch * step + first + c];
        for (int64_t c = 0; c < count; c++)
            out[first + c] = (Real)totals[c];
    }
}

// Turns a batch's sums of g * (x - mean) into those of g * unit.
static void scale_products(const FluidChannelNorm *norm, int64_t batch, FluidRange own,
                           double *products) {
    const int64_t channels = norm->channels;
    const double epsilon = norm->epsilon;
    if (norm->group == 1 && norm->sums) {
        const double *sums = norm->sums + batch * (2 * channels + 1), count = sums[2 * channels];
        EACH_LANE
        for (int64_t c = own.first; c < own.end; c++)
            products[c] *= factor_of(epsilon, moments_from(sums[c], sums[channels + c], count));
        return;
    }
    for (int64_t first = own.first; first < own.end; first += norm->group) {
        const double factor = factor_of(epsilon, moments_of(norm, batch, first));
        for (int64_t c = first; c < first + norm->group; c++)
            products[c] *= factor;
    }
}

static void finish_sums(const Sweep *sweep, const FluidPart *part) {
    const FluidChannelNorm *norm = sweep->norm;
    const int64_t channels = norm->channels;
    const bool of_x = norm->step == FLUID_NORM_SUM;
    const FluidRange own = fluid_share(channels, norm->group * LINE, part);
    for (int64_t batch = 0; batch < norm->batches; batch++) {
        double *sums = of_x ? norm->sums + batch * (2 * channels + 1)
                            : norm->gradient_sums + batch * 2 * channels;
        add_segments(sweep, (double *)part->shared + batch * sweep->segments * 2 * channels, own,
                     sums);
        if (of_x && part->index == 0)
            sums[2 * channels] = (double)norm->rows;
        if (!of_x)
            scale_products(norm, batch, own, sums + channels);
    }
    if (!of_x) {
        add_batches(norm, 0, own, norm->bias_gradient);
        add_batches(norm, 1, own, norm->scale_gradient);
    }
}

static bool takes_sums(const FluidChannelNorm *norm) {
    return norm->step == FLUID_NORM_SUM || norm->step == FLUID_NORM_SUM_GRADIENT;
}

static bool run_sweep(const FluidTask *task, const FluidPart *part) {
    const FluidChannelNorm *norm = &task->launch.channel_norm;
    Sweep sweep = sweep_of(norm);
    if (part->phase == 1) {
        finish_sums(&sweep, part);
        return true;
    }
    const int64_t room = fluid_round_up(sweep.line, LINE), size = norm->rows * norm->channels;
    for (int array = 0; array < ARRAYS; array++)
        sweep.arrays[array] = (Real *)part->scratch + array * room;
    sweep.tile = (Real *)part->scratch + ARRAYS * room;
    const FluidRange own = fluid_share(norm->batches * sweep.segments, 1, part);
    for (int64_t item = own.first; item < own.end; item++) {
        const int64_t batch = item / sweep.segments, start = item % sweep.segments * sweep.segment;
        const int64_t first = batch * size + start, count = fluid_min(sweep.segment, size - start);
        if (norm->step != FLUID_NORM_SUM && (item == own.first || start == 0))
            set_coefficients(&sweep, batch);
        if (takes_sums(norm))
            sum_segment(&sweep, first, count, (double *)part->shared + item * 2 * norm->channels);
        else
            run_tiles(&sweep, first, count);
    }
    return true;
}

static bool run_track(const FluidTask *task, const FluidPart *part) {
    const FluidChannelNorm *norm = &task->launch.channel_norm;
    const FluidRange own = fluid_share(norm->channels, LINE, part);
    const double kept = norm->momentum;
    Real *mean = norm->mean, *variance = norm->variance;
    const double *sums = norm->sums, *squares = sums + norm->channels,
                 count = squares[norm->channels];
    if (count == 0)
        return true;
    EACH_LANE
    for (int64_t c = own.first; c < own.end; c++) {
        const Moments moments = moments_from(sums[c], squares[c], count);
        mean[c] = (Real)(kept * mean[c] + (1 - kept) * moments.mean);
        variance[c] = (Real)(kept * variance[c] + (1 - kept) * moments.variance);
    }
    return true;
}

void VARIANT(plan_channel_norm)(FluidTask *task) {
    const FluidChannelNorm *norm = &task->launch.channel_norm;
    task->kernel = norm->step == FLUID_NORM_TRACK ? run_track : run_sweep;
    task->phases = norm->channels == 0 ? 0 : 1 + takes_sums(norm);
    if (norm->channels == 0 || norm->step == FLUID_NORM_TRACK)
        return;
    const Sweep sweep = sweep_of(norm);
    const int64_t segments = norm->batches * sweep.segments;
    task->parts = (int)fluid_min(task->parts, segments > 0 ? segments : 1);
    task->scratch_bytes =
        (size_t)((ARRAYS + TILE_LINES) * fluid_round_up(sweep.line, LINE)) * sizeof(Real);
    if (takes_sums(norm))
        task->shared_bytes = (size_t)(segments * 2 * norm->channels) * sizeof(double);
}
