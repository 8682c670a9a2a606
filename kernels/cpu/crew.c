// One step of a crew: a small product with the packed weight, and the cells' formulas.
#include "kernels/cpu/crew.h"

#include "kernels/cpu/span.h"
#include "kernels/cpu/tile.h"

// Rows for each seat, `stride` apart.
typedef struct {
    Real *data;
    int64_t stride;
} Rows;

static void want_row(Wanted *wanted, const void *matrix, int64_t row, int64_t width) {
    if (matrix)
        want(wanted, row_of(matrix, row, width), 1, width, 0);
}

// Lists what the formulas will touch after a product: in this step or, going back, in the next.
// The seats' rows are far apart, so the processor would not fetch them by itself.
static Wanted *want_rows(Wanted *wanted, const Crew *crew) {
    const FluidRecurrent *launch = crew->launch;
    const bool back = launch->x_gradient;
    const void *input = back ? launch->x_gradient : launch->x;
    const int64_t ahead = back ? crew->stride : 0;
    want_nothing(wanted);
    for (const Seat *seat = crew->seats; seat < crew->seats + crew->count; seat++) {
        if (back && seat->left < 3)
            continue;
        const int64_t row = seat->row + ahead;
        want_row(wanted, input, row, crew->gates);
        want_row(wanted, launch->gates != input ? launch->gates : NULL, row, crew->gates);
        want_row(wanted, launch->hidden, row + ahead, crew->width);
        want_row(wanted, launch->cells, row + ahead, crew->width);
        want_row(wanted, launch->hidden_gradient, row, crew->width);
        want_row(wanted, launch->previous, row, crew->width);
    }
    return wanted;
}

// to = from * weight + bias, plus what it held if `adds`.
static void multiply(const Crew *crew, Rows from, const Weight *weight, const Real *bias, Rows to,
                     bool adds) {
    const int64_t block = fluid_round_up(BLOCK_BYTES / sizeof(Real) / weight->depth + 1, PANEL);
    const int strips = (int)fluid_divide_up(crew->count, TILE_ROWS);
    Wanted wanted;
    Strip strip = {.depth = weight->depth,
                   .a_row_stride = from.stride,
                   .a_depth_stride = 1,
                   .b_depth_stride = PANEL,
                   .b_panel_stride = PANEL * weight->depth,
                   .c_stride = to.stride,
                   .wanted =
                       crew->fetches && weight == crew->weights ? want_rows(&wanted, crew) : NULL,
                   .scale = 1};
    for (int64_t column = 0; column < weight->columns; column += block) {
        strip.columns = fluid_min(block, weight->columns - column);
        strip.b = weight->panels + column * weight->depth;
        strip.bias = bias ? bias + column : NULL;
        for (int index = 0; index < strips; index++) {
            const FluidRange seats = fluid_piece(crew->count, 1, index, strips);
            strip.rows = seats.end - seats.first;
            strip.a = from.data + seats.first * from.stride;
            strip.c = to.data + seats.first * to.stride + column;
            strip.addend = adds ? strip.c : NULL;
            VARIANT(multiply_strip)(&strip);
        }
    }
}

// The formulas take one lane at a time of vectors, which are loaded and stored whole. A compiler's
// own loop over a row would finish it one element at a time.
typedef struct {
    alignas(Vector) Real at[LANES];
} Lanes;

// NOLINTBEGIN(bugprone-macro-parentheses): OpenMP allows none
#define EACH_OF(l)                                                                                 \
    EACH_LANE                                                                                      \
    for (int l = 0; l < LANES; l++)
// NOLINTEND(bugprone-macro-parentheses)

// Within EACH_VECTOR: READ declares `name`, and WRITE stores it unless the row is missing.
#define READ(name, row)                                                                            \
    Lanes name;                                                                                    \
    store((name).at, load_lanes((row) + i, lanes))
#define WRITE(row, name) ((row) ? store_lanes((row) + i, load((name).at), lanes) : (void)0)

// Adds to the vector at `sums` the products of a's lanes and b's.
FLUID_FORMULA void add_products(Real *sums, const Lanes *a, const Lanes *b, int64_t lanes) {
    add_lanes(sums, load(a->at) * load(b->at), lanes);
}

// A vector from each of `count` blocks of a row, which are `width` apart.
FLUID_FORMULA void read_blocks(Lanes *blocks, int count, const Real *from, int64_t width,
                               int64_t lanes) {
    EACH_SUM (count, 1)
        store(blocks[r].at, load_lanes(from + r * width, lanes));
}

FLUID_FORMULA void write_blocks(Real *to, int64_t width, const Lanes *blocks, int count,
                                int64_t lanes) {
    EACH_SUM (count, 1)
        store_lanes(to + r * width, load(blocks[r].at), lanes);
}

FLUID_FORMULA FluidGates gates_at(const Lanes *blocks, int l) {
    return (FluidGates){blocks[0].at[l], blocks[1].at[l], blocks[2].at[l], blocks[3].at[l]};
}

FLUID_FORMULA FluidGates peepholes_at(const Lanes *blocks, int l) {
    return (FluidGates){0, blocks[0].at[l], blocks[1].at[l], blocks[2].at[l]};
}

FLUID_FORMULA void set_gates(Lanes *blocks, int l, FluidGates gates) {
    blocks[0].at[l] = gates.candidate;
    blocks[1].at[l] = gates.input;
    blocks[2].at[l] = gates.forget;
    blocks[3].at[l] = gates.output;
}

FLUID_FORMULA Real remember(FluidSquashes f, const Lanes *peepholes, Lanes *sums, int l, Real c) {
    FluidGates gates = gates_at(sums, l);
    c = fluid_lstm_remember(f, peepholes_at(peepholes, l), &gates, c);
    set_gates(sums, l, gates);
    return c;
}

static void step_lstm(const Crew *crew) {
    const FluidRecurrent *launch = crew->launch;
    const FluidSquashes f = crew->squashes;
    const int64_t width = crew->width, gates = crew->gates;
    multiply(crew, (Rows){crew->h, width}, &crew->weights[0], launch->bias, (Rows){crew->z, gates},
             false);
    for (int seat = 0; seat < crew->count; seat++) {
        const int64_t row = crew->seats[seat].row;
        const Real *x = row_of(launch->x, row, gates);
        Real *h = crew->h + seat * width, *c = crew->c + seat * width, *z = crew->z + seat * gates;
        Real *saved = launch->gates ? row_of(launch->gates, row, gates) : z;
        Real *hidden = row_of(launch->hidden, row, width);
        Real *cells = row_of(launch->cells, row, width);
        // In two loops, whose shorter chains the processor can overlap.
        EACH_VECTOR(width, {
            Lanes sums[4], peepholes[3];
            EACH_SUM (4, 1)
                store(sums[r].at,
                      load_lanes(x + r * width + i, lanes) + load_lanes(z + r * width + i, lanes));
            read_blocks(peepholes, 3, crew->peepholes + i, width, lanes);
            READ(cell, c);
            EACH_OF (l)
                cell.at[l] = remember(f, peepholes, sums, l, cell.at[l]);
            write_blocks(saved + i, width, sums, 4, lanes);
            WRITE(c, cell);
            WRITE(cells, cell);
        });
        EACH_VECTOR(width, {
            READ(output, saved + 3 * width);
            READ(state, c);
            EACH_OF (l)
                state.at[l] = fluid_lstm_show(f, &output.at[l], state.at[l]);
            write_blocks(saved + 3 * width + i, 0, &output, 1, lanes);
            WRITE(h, state);
            WRITE(hidden, state);
        });
    }
}

// Going back: the row of `states` that the seat's step began with.
static const Real *state_before(const Crew *crew, const Seat *seat, const void *states,
                                const void *first) {
    return seat->left > 1 ? row_of(states, seat->row + crew->stride, crew->width)
                          : row_or_zeros(crew, first, seat->sequence);
}

// Hands out what a step has left in the seat's row of z.
static void store_gradients(const Crew *crew, int index) {
    const FluidRecurrent *launch = crew->launch;
    const Seat *seat = &crew->seats[index];
    const Real *dz = crew->z + index * crew->gates;
    const Real *before = state_before(crew, seat, launch->hidden, launch->first_hidden);
    Real *x_gradient = row_of(launch->x_gradient, seat->row, crew->gates);
    Real *previous = row_of(launch->previous, seat->row, crew->width);
    Real *terms = row_of(launch->bias_terms, seat->sequence, bias_terms_size(crew));
    const int64_t gates = crew->gates, width = previous ? crew->width : 0;
    EACH_VECTOR(gates, {
        const Vector gradient = load_lanes(dz + i, lanes);
        store_lanes(x_gradient + i, gradient, lanes);
        if (terms)
            add_lanes(terms + i, gradient, lanes);
    });
    EACH_VECTOR(width, store_lanes(previous + i, load_lanes(before + i, lanes), lanes););
}

static void step_lstm_back(const Crew *crew) {
    const FluidRecurrent *launch = crew->launch;
    const FluidSquashes f = crew->squashes;
    const int64_t width = crew->width, gates = crew->gates;
    for (int index = 0; index < crew->count; index++) {
        const Seat *seat = &crew->seats[index];
        const Real *saved = row_of(launch->gates, seat->row, gates);
        const Real *old_cells = state_before(crew, seat, launch->cells, launch->first_cell);
        const Real *cells = row_of(launch->cells, seat->row, width);
        const Real *hidden_gradient = row_or_zeros(crew, launch->hidden_gradient, seat->row);
        const Real *cells_gradient = row_or_zeros(crew, launch->cells_gradient, seat->row);
        Real *h = crew->h + index * width, *c = crew->c + index * width;
        Real *terms = row_of(launch->peepholes ? launch->bias_terms : NULL, seat->sequence,
                             bias_terms_size(crew));
        EACH_VECTOR(width, {
            Lanes z[4], peepholes[3], dh, dc;
            read_blocks(z, 4, saved + i, width, lanes);
            read_blocks(peepholes, 3, crew->peepholes + i, width, lanes);
            READ(before, old_cells);
            READ(after, cells);
            store(dh.at, load_lanes(h + i, lanes) + load_lanes(hidden_gradient + i, lanes));
            store(dc.at, load_lanes(c + i, lanes) + load_lanes(cells_gradient + i, lanes));
            EACH_OF (l)
                set_gates(z, l,
                          fluid_lstm_step_back(f, peepholes_at(peepholes, l), gates_at(z, l),
                                               before.at[l], after.at[l], dh.at[l], &dc.at[l]));
            write_blocks(crew->z + index * gates + i, width, z, 4, lanes);
            WRITE(c, dc);
            if (terms) {
                add_products(terms + gates + i, &z[1], &before, lanes);
                add_products(terms + gates + width + i, &z[2], &before, lanes);
                add_products(terms + gates + 2 * width + i, &z[3], &after, lanes);
            }
        });
        store_gradients(crew, index);
    }
    multiply(crew, (Rows){crew->z, gates}, &crew->weights[0], NULL, (Rows){crew->h, width}, false);
}

static void step_gru(const Crew *crew) {
    const FluidRecurrent *launch = crew->launch;
    const FluidSquashes f = crew->squashes;
    const int64_t width = crew->width, gates = crew->gates;
    const Real *bias = launch->bias;
    const bool origin_mode = launch->origin_mode;
    multiply(crew, (Rows){crew->h, width}, &crew->weights[0], bias, (Rows){crew->z, gates}, false);
    for (int seat = 0; seat < crew->count; seat++) {
        const Real *x = row_of(launch->x, crew->seats[seat].row, gates);
        Real *h = crew->h + seat * width, *gated = crew->c + seat * width;
        Real *z = crew->z + seat * gates;
        EACH_VECTOR(2 * width, {
            Lanes gate;
            store(gate.at, load_lanes(z + i, lanes) + load_lanes(x + i, lanes));
            EACH_OF (l)
                gate.at[l] = fluid_squash(f.gate, gate.at[l]);
            WRITE(z, gate);
        });
        EACH_VECTOR(width, {
            const Vector reset = load_lanes(z + width + i, lanes);
            store_lanes(gated + i, reset * load_lanes(h + i, lanes), lanes);
        });
    }
    multiply(crew, (Rows){crew->c, width}, &crew->weights[1], bias ? bias + 2 * width : NULL,
             (Rows){crew->z + 2 * width, gates}, false);
    for (int seat = 0; seat < crew->count; seat++) {
        const int64_t row = crew->seats[seat].row;
        const Real *x = row_of(launch->x, row, gates) + 2 * width, *z = crew->z + seat * gates;
        Real *h = crew->h + seat * width, *hidden = row_of(launch->hidden, row, width);
        Real *saved = row_of(launch->gates, row, gates);
        EACH_VECTOR(width, {
            Lanes sums[3]; // the update gate, the reset gate and the candidate
            read_blocks(sums, 3, z + i, width, lanes);
            READ(given, x);
            READ(state, h);
            EACH_OF (l)
                sums[2].at[l] = fluid_squash(f.candidate, sums[2].at[l] + given.at[l]);
            EACH_OF (l)
                state.at[l] =
                    fluid_gru_step(origin_mode, sums[0].at[l], sums[2].at[l], state.at[l]);
            WRITE(h, state);
            WRITE(hidden, state);
            if (saved)
                write_blocks(saved + i, width, sums, 3, lanes);
        });
    }
}

static void step_gru_back(const Crew *crew) {
    const FluidRecurrent *launch = crew->launch;
    const FluidSquashes f = crew->squashes;
    const int64_t width = crew->width, gates = crew->gates;
    const bool origin_mode = launch->origin_mode;
    for (int index = 0; index < crew->count; index++) {
        const Seat *seat = &crew->seats[index];
        const Real *saved = row_of(launch->gates, seat->row, gates);
        const Real *old = state_before(crew, seat, launch->hidden, launch->first_hidden);
        const Real *hidden_gradient = row_or_zeros(crew, launch->hidden_gradient, seat->row);
        Real *h = crew->h + index * width, *z = crew->z + index * gates;
        EACH_VECTOR(width, {
            Lanes dh, given[2], dz[2]; // of the update gate and the candidate
            read_blocks(given, 2, saved + i, 2 * width, lanes);
            READ(before, old);
            store(dh.at, load_lanes(h + i, lanes) + load_lanes(hidden_gradient + i, lanes));
            EACH_OF (l)
                dh.at[l] = fluid_gru_step_back(f, origin_mode, given[0].at[l], given[1].at[l],
                                               before.at[l], dh.at[l], &dz[0].at[l], &dz[1].at[l]);
            write_blocks(z + i, 2 * width, dz, 2, lanes);
            WRITE(h, dh);
        });
    }
    multiply(crew, (Rows){crew->z + 2 * width, gates}, &crew->weights[1], NULL,
             (Rows){crew->c, width}, false);
    for (int index = 0; index < crew->count; index++) {
        const Seat *seat = &crew->seats[index];
        const Real *resets = row_of(launch->gates, seat->row, gates) + width;
        const Real *old = state_before(crew, seat, launch->hidden, launch->first_hidden);
        Real *h = crew->h + index * width, *d_resets = crew->z + index * gates + width;
        EACH_VECTOR(width, {
            READ(reset, resets);
            READ(d_gated, crew->c + index * width);
            READ(before, old);
            add_products(h + i, &d_gated, &reset, lanes);
            EACH_OF (l)
                d_gated.at[l] *= before.at[l] * fluid_squash_slope(f.gate, reset.at[l]);
            WRITE(d_resets, d_gated);
        });
        store_gradients(crew, index);
    }
    multiply(crew, (Rows){crew->z, gates}, &crew->weights[0], NULL, (Rows){crew->h, width}, true);
}

void VARIANT(step_crew)(const Crew *crew) {
    static void (*const steps[2][2])(const Crew *) = {{step_lstm, step_lstm_back},
                                                      {step_gru, step_gru_back}};
    steps[crew->launch->gru][crew->launch->x_gradient != NULL](crew);
}
