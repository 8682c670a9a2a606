// LSTMs and GRUs, forward and back.
//
// Each part takes whole sequences through all their steps, so threads never meet between steps. It
// keeps a crew of them going at once, whose states are the rows of one small product with the
// packed weight. When a sequence ends, the next takes its seat.
#include "kernels/cpu/crew.h"
#include "kernels/cpu/sequences.h"
#include "kernels/cpu/tile.h"

static int64_t gates_of(const FluidRecurrent *launch) {
    return (launch->gru ? 3 : 4) * launch->width;
}

static Weight weight_of(const FluidRecurrent *launch, int64_t first_gate, int64_t end_gate) {
    const int64_t width = launch->width, gates = end_gate - first_gate;
    return (Weight){(const Real *)launch->weight + first_gate * width, NULL,
                    launch->x_gradient ? gates : width, launch->x_gradient ? width : gates};
}

static int64_t packed_size(const Weight *weight) {
    return weight->depth * fluid_round_up(weight->columns, PANEL);
}

// An LSTM's second weight is empty.
static void find_weights(const FluidRecurrent *launch, Weight *weights) {
    const int64_t cut = (launch->gru ? 2 : 4) * launch->width;
    weights[0] = weight_of(launch, 0, cut);
    weights[1] = weight_of(launch, cut, gates_of(launch));
}

static void place_weights(const FluidTask *task, const FluidPart *part, Weight *weights) {
    find_weights(&task->launch.recurrent, weights);
    weights[0].panels = task->packed ? task->packed : part->shared;
    weights[1].panels = weights[0].panels + packed_size(&weights[0]);
}

static bool pack_weights(const FluidTask *task, const FluidPart *part) {
    const bool turned = task->launch.recurrent.x_gradient;
    Weight weights[2];
    place_weights(task, part, weights);
    for (const Weight *weight = weights; weight < weights + 2; weight++) {
        const FluidRange own = fluid_share(weight->columns, PANEL, part);
        const int64_t down = turned ? 1 : weight->columns, across = turned ? weight->depth : 1;
        if (own.first == own.end || weight->depth == 0)
            continue;
        VARIANT(pack_panels)
        (weight->panels + own.first * weight->depth, weight->source + own.first * across,
         weight->depth, own.end - own.first, down, across);
    }
    return true;
}

static void store_row(void *matrix, int64_t row, const Real *values, int64_t width) {
    if (matrix)
        memcpy(row_of(matrix, row, width), values, (size_t)width * sizeof(Real));
}

static void take_seat(Crew *crew, int64_t sequence) {
    const FluidRecurrent *launch = crew->launch;
    const FluidRange rows = fluid_rows_of(&launch->sequences, sequence);
    const bool back = launch->x_gradient;
    const void *h = back ? launch->last_hidden_gradient : launch->first_hidden;
    const void *c = back ? launch->last_cell_gradient : launch->first_cell;
    store_row(crew->h, crew->count, row_or_zeros(crew, h, sequence), crew->width);
    store_row(crew->c, crew->count, row_or_zeros(crew, c, sequence), crew->width);
    const int64_t size = bias_terms_size(crew);
    Real *terms = row_of(launch->bias_terms, sequence, size);
    if (terms)
        memset(terms, 0, (size_t)size * sizeof(Real));
    crew->seats[crew->count++] =
        (Seat){sequence, crew->stride > 0 ? rows.first : rows.end - 1, rows.end - rows.first};
}

// Stores the sequence's last state, and moves the last seat up into the gap.
static void leave_seat(Crew *crew, int index) {
    const FluidRecurrent *launch = crew->launch;
    const bool back = launch->x_gradient;
    const int64_t width = crew->width, sequence = crew->seats[index].sequence;
    store_row(back ? launch->first_hidden_gradient : launch->last_hidden, sequence,
              crew->h + index * width, width);
    store_row(back ? launch->first_cell_gradient : launch->last_cell, sequence,
              crew->c + index * width, width);
    if (index == --crew->count)
        return;
    crew->seats[index] = crew->seats[crew->count];
    store_row(crew->h, index, crew->h + crew->count * width, width);
    store_row(crew->c, index, crew->c + crew->count * width, width);
}

static void run_crew(Crew *crew, FluidRange waiting) {
    while (true) {
        while (crew->count < SEATS && waiting.first < waiting.end) {
            take_seat(crew, waiting.first++);
            if (crew->seats[crew->count - 1].left == 0)
                leave_seat(crew, crew->count - 1);
        }
        if (crew->count == 0)
            return;
        VARIANT(step_crew)(crew);
        for (int i = crew->count; i-- > 0;) {
            crew->seats[i].row += crew->stride;
            if (--crew->seats[i].left == 0)
                leave_seat(crew, i);
        }
    }
}

static bool run_recurrent(const FluidTask *task, const FluidPart *part) {
    if (part->phase < task->phases - 1)
        return pack_weights(task, part);
    const FluidRecurrent *launch = &task->launch.recurrent;
    const int64_t width = launch->width, gates = gates_of(launch);
    const int64_t bytes = launch->sequences.rows * (gates + 2 * width) * (int64_t)sizeof(Real);
    Real *h = part->scratch, *c = h + SEATS * width, *z = c + SEATS * width;
    Real *zeros = memset(z + SEATS * gates, 0, (size_t)gates * sizeof(Real));
    Crew crew = {launch,
                 fluid_squashes_of(launch->gate, launch->candidate, launch->cell),
                 .width = width,
                 .gates = gates,
                 .stride = launch->reverse == (launch->x_gradient != NULL) ? 1 : -1,
                 .h = h,
                 .c = c,
                 .z = z,
                 .zeros = zeros,
                 .peepholes = launch->peepholes ? (const Real *)launch->bias + gates : zeros,
                 .fetches = bytes / part->count > WORTH_FETCHING};
    place_weights(task, part, crew.weights);
    run_crew(&crew, fluid_share_sequences(&launch->sequences, part));
    return true;
}

void VARIANT(plan_recurrent)(FluidTask *task) {
    const FluidRecurrent *launch = &task->launch.recurrent;
    const int64_t gates = gates_of(launch);
    Weight weights[2];
    find_weights(launch, weights);
    const size_t bytes =
        (size_t)(packed_size(&weights[0]) + packed_size(&weights[1])) * sizeof(Real);
    task->kernel = run_recurrent;
    task->parts =
        launch->sequences.count > 0 ? (int)fluid_min(task->parts, launch->sequences.count) : 1;
    task->scratch_bytes = (size_t)(SEATS * (2 * launch->width + gates) + gates) * sizeof(Real);
    if (launch->width == 0 || launch->sequences.count == 0) {
        task->phases = 0;
    } else if (launch->constant_weight && !launch->x_gradient) {
        task->pack = pack_weights;
        task->packed_bytes = bytes;
        task->packing =
            (FluidPackingKey){launch->weight, {-FLUID_PRIMITIVE_RECURRENT, launch->width, gates}};
    } else {
        task->phases = 2;
        task->shared_bytes = bytes;
    }
}
