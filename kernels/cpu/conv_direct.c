// Convolution as its definition has it, for any geometry.
//
// A block is some rows of positions. The band of the source that their windows cover is copied,
// with its padding, so that every tap lies at a fixed distance from its window's corner.
#include "kernels/cpu/conv.h"

typedef struct {
    bool in_place;             // no window needs padding, so the source serves as the band
    int64_t channels;          // that are read of each pixel
    int64_t pixels;            // in a line of the band
    int64_t pitch, line_pitch; // from one pixel of the band to the next, and one line to the next
    int64_t tap_depth, stride; // a tap's steps through the depth, and the distance between two
    Real *band, *spare, *gathered;
    Real *choices, *fours;      // of a pooled filter gradient
    int64_t corners[4];         // from a pooled position's first window to each
    int64_t *lines;             // where the first window of each of the block's rows starts
    int64_t *windows, *targets; // of each position
    int64_t *taps;              // the distances of all the taps' channels, phase after phase
    int64_t *slots;             // the place of each tap in that order
    size_t bytes;
} Room;

static int64_t covered(const FluidSweep *sweep, int64_t positions) {
    return (positions - 1) * sweep->step + sweep->span;
}

static bool is_inside(const FluidSweep *sweep) {
    return sweep->origin >= 0 && sweep->origin + covered(sweep, sweep->positions) <= sweep->source;
}

static bool is_thin(const Cell *cell) {
    return cell->plan->method == FLUID_CONV_THIN;
}

static Reading reading_of(const Cell *cell) {
    if (cell->plan->pairs)
        return PAIRED;
    if (cell->conv->pooled)
        return cell->conv->pass == FLUID_CONV_FORWARD ? POOLED : CHOSEN;
    return cell->plan->method == FLUID_CONV_DIRECT ? BROADCAST : LANEWISE;
}

static Room measure_band(const Cell *cell) {
    const FluidConvPlan *plan = cell->plan;
    Room room = {.channels = plan->method == FLUID_CONV_DEPTHWISE ? cell->columns : cell->depth,
                 .pixels = covered(&plan->across, plan->across.positions),
                 .tap_depth = is_thin(cell) ? fluid_divide_up(cell->depth, LANES) : cell->depth,
                 .stride = is_thin(cell) ? LANES : 1};
    if (plan->pairs && !pairs_pictures(cell))
        room.channels = room.tap_depth = fluid_divide_up(cell->depth, 2);
    if (reading_of(cell) == LANEWISE) {
        room.pitch = fluid_round_up(room.channels, LANES);
    } else if (!plan->pairs && is_inside(&plan->down) && is_inside(&plan->across)) {
        room.in_place = true;
        room.pitch = cell->source_channels;
        room.pixels = plan->across.source;
    } else { // pixels a large power of two apart would crowd a few sets of the cache
        room.pitch = room.channels + (room.channels % 64 == 0 ? LINE : 0);
    }
    room.line_pitch = room.pixels * room.pitch;
    room.corners[1] = cell->conv->width.stride * room.pitch;
    room.corners[2] = cell->conv->height.stride * room.line_pitch;
    room.corners[3] = room.corners[1] + room.corners[2];
    return room;
}

static Room room_of(const Cell *cell) {
    const FluidConvPlan *plan = cell->plan;
    const int64_t positions = plan->block * plan->across.positions,
                  depth = cell->taps * cell->depth;
    const int64_t height = fluid_min(plan->block, plan->down.positions);
    const int64_t lines = height > 0 ? plan->block / height * covered(&plan->down, height) : 0;
    const bool sums = cell->conv->pass == FLUID_CONV_FILTER_GRADIENT;
    Carver carver = {cell->scratch};
    Room room = measure_band(cell);
    room.band = carve(&carver, room.in_place ? 0 : lines * room.line_pitch + LANES, sizeof(Real));
    const int64_t spare =
        sums ? positions * cell->width : cell->taps * room.tap_depth * room.stride;
    room.spare =
        carve(&carver, spare + 2 * cell->taps * cell->width + positions * LANES, sizeof(Real));
    if (plan->provider != FLUID_GEMM_BUILT_IN)
        room.gathered =
            carve(&carver, positions * depth + (positions + depth) * cell->width, sizeof(Real));
    if (reading_of(cell) == CHOSEN) {
        const int64_t pictures = height > 0 ? plan->block / height : 0;
        const int64_t reach = room.in_place && pictures > 1 ? pictures * plan->down.source : lines;
        room.choices = carve(&carver, positions * cell->width + LANES, sizeof(Real));
        room.fours = carve(&carver, 4 * reach * room.line_pitch, sizeof(Real));
    }
    room.lines = carve(&carver, plan->block, sizeof(int64_t));
    room.windows = carve(&carver, positions, sizeof(int64_t));
    room.targets = carve(&carver, sums ? depth : 2 * positions, sizeof(int64_t));
    room.taps = carve(&carver, depth, sizeof(int64_t));
    room.slots = carve(&carver, cell->taps, sizeof(int64_t));
    room.bytes = carver.used;
    return room;
}

static size_t scratch_bytes(const Cell *cell) {
    return room_of(cell).bytes;
}

// [taps, depth, width], or for a thin target [columns, taps, depth in whole vectors].
static int64_t packed_count(const Cell *cell) {
    return cell->taps * (is_thin(cell) ? cell->columns * fluid_round_up(cell->depth, LANES)
                                       : cell->depth * cell->width);
}

// How far into its window a tap reads for the targets of a phase, or -1 if they do not take it.
static int64_t place_of(const Cell *cell, bool down, int64_t tap, int64_t phase) {
    const FluidConvAxis *axis = down ? &cell->conv->height : &cell->conv->width;
    if (cell->conv->pass != FLUID_CONV_INPUT_GRADIENT)
        return tap * axis->dilation;
    const int64_t distance = phase + axis->before - tap * axis->dilation;
    const int64_t origin = (down ? cell->plan->down : cell->plan->across).origin;
    return distance % axis->stride == 0 ? distance / axis->stride - origin : -1;
}

static int64_t taps_in_phase(const Cell *cell, bool down, int64_t phase) {
    int64_t count = 0;
    for (int64_t tap = (down ? cell->conv->height : cell->conv->width).taps; tap-- > 0;)
        count += place_of(cell, down, tap, phase) >= 0;
    return count;
}

// Lists the taps of one phase from `slot` on, and returns the slot after them.
static int64_t list_phase(const Cell *cell, const Room *room, int64_t phase_y, int64_t phase_x,
                          int64_t slot) {
    const int64_t rows = cell->conv->height.taps, columns = cell->conv->width.taps;
    for (int64_t i = 0; i < rows; i++) {
        const int64_t y = place_of(cell, true, i, phase_y);
        for (int64_t j = 0; j < columns && y >= 0; j++) {
            const int64_t x = place_of(cell, false, j, phase_x);
            if (x < 0)
                continue;
            fill_steps(room->taps + slot * room->tap_depth, room->tap_depth,
                       y * room->line_pitch + x * room->pitch, room->stride);
            room->slots[i * columns + j] = slot++;
        }
    }
    return slot;
}

static Room room_with_taps(const Cell *cell) {
    const Room room = room_of(cell);
    for (int64_t y = 0, slot = 0; y < cell->plan->down.phases && slot < cell->taps; y++)
        for (int64_t x = 0; x < cell->plan->across.phases; x++)
            slot = list_phase(cell, &room, y, x, slot);
    return room;
}

// Where the numbers are that a pixel's are paired with, and how many. A distance of 0 pairs none.
typedef struct {
    int64_t distance, channels;
} Partner;

// Zeros follow each pixel's channels up to a whole vector, and may spill into the next pixel.
static void copy_pixels(Real *to, int64_t pitch, const Real *from, int64_t from_pitch,
                        int64_t channels, int64_t count, Partner partner) {
    if (partner.distance) {
        for (; count > 0; count--, to += pitch, from += from_pitch)
            for (int64_t j = 0; j < channels; j += LANES)
                store(to + j, pair_up(load_first(from + j, fluid_min(LANES, channels - j)),
                                      load_first(from + partner.distance + j,
                                                 clamp(partner.channels - j, 0, LANES))));
        return;
    }
    if (pitch == channels && from_pitch == channels) {
        memcpy(to, from, (size_t)(count * channels) * sizeof(Real));
        return;
    }
    const int64_t whole = (channels - 1) / LANES * LANES;
    for (; count > 0; count--, to += pitch, from += from_pitch) {
        for (int64_t j = 0; j < whole; j += LANES)
            store(to + j, load(from + j));
        store(to + whole, load_first(from + whole, channels - whole));
    }
}

static void pack(const Cell *cell, Real *packed) {
    const Room room = room_with_taps(cell);
    // The filters are cut into sheets of [taps, lanes], across the axis that is not in the lanes.
    const bool thin = is_thin(cell);
    const int64_t sheets = thin ? cell->columns : cell->depth;
    const int64_t kept = thin ? sheets : room.tap_depth; // the others are their partners
    const int64_t lanes = thin ? cell->depth : cell->columns, width = fluid_round_up(lanes, LANES);
    const int64_t size = cell->taps * width;
    for (int64_t i = 0; i < kept; i++) {
        for (int64_t sheet = i; sheet < sheets; sheet += kept) {
            VARIANT(transpose)
            (room.spare + (sheet > i) * size, width,
             cell->w + sheet * (thin ? cell->w_column : cell->w_depth),
             thin ? cell->w_depth : cell->w_column, lanes, cell->taps, true);
        }
        for (int64_t tap = 0; tap < cell->taps; tap++) {
            const int64_t row =
                thin ? i * cell->taps + room.slots[tap] : room.slots[tap] * kept + i;
            copy_pixels(packed + row * width, width, room.spare + tap * width, width, width, 1,
                        (Partner){cell->plan->pairs ? size : 0, i + kept < sheets ? width : 0});
        }
    }
}

static void copy_line(const Cell *cell, const Room *room, Real *to, int64_t picture, int64_t y) {
    const FluidSweep *down = &cell->plan->down, *across = &cell->plan->across;
    const int64_t first = clamp(-across->origin, 0, room->pixels), pitch = room->pitch;
    const int64_t end = y < 0 || y >= down->source
                            ? first
                            : clamp(across->source - across->origin, first, room->pixels);
    memset(to, 0, (size_t)(first * pitch) * sizeof(Real));
    if (first < end) {
        Partner partner = {cell->plan->pairs ? room->channels : 0, cell->depth - room->channels};
        if (pairs_pictures(cell)) {
            partner = (Partner){down->source * across->source * cell->source_channels, cell->depth};
            picture *= 2;
        }
        const int64_t pixel =
            (picture * down->source + y) * across->source + across->origin + first;
        copy_pixels(to + first * pitch, pitch, cell->source + pixel * cell->source_channels,
                    cell->source_channels, room->channels, end - first, partner);
    }
    memset(to + end * pitch, 0, (size_t)((room->pixels - end) * pitch) * sizeof(Real));
}

// The block that starts at row `first`: whole pictures if it can be, or else part of one.
static FluidRange block_at(const Cell *cell, int64_t first) {
    const int64_t height = cell->plan->down.positions, into = first % height;
    const int64_t most = fluid_min(cell->plan->block, cell->units.end - first);
    if (into == 0 && most >= height)
        return (FluidRange){first, first + most / height * height};
    const int64_t left = fluid_min(height - into, cell->units.end - first);
    return (FluidRange){first, first + fluid_divide_up(left, fluid_divide_up(left, most))};
}

// Fills the room's lines, and returns the band in which they lie.
static const Real *fetch_band(const Cell *cell, const Room *room, FluidRange rows) {
    const FluidSweep *down = &cell->plan->down;
    int64_t used = 0;
    for (int64_t row = rows.first; row < rows.end;) {
        const int64_t picture = row / down->positions, into = row % down->positions;
        const int64_t count = fluid_min(down->positions - into, rows.end - row);
        const int64_t top = down->origin + into * down->step;
        const int64_t corner = room->in_place ? (picture * down->source + top) * room->line_pitch +
                                                    cell->plan->across.origin * room->pitch
                                              : used;
        fill_steps(room->lines + row - rows.first, count, corner, down->step * room->line_pitch);
        for (int64_t i = 0; !room->in_place && i < covered(down, count); i++) {
            copy_line(cell, room, room->band + used, picture, top + i);
            used += room->line_pitch;
        }
        row += count;
    }
    return room->in_place ? cell->source : room->band;
}

// Lists the windows of a block's targets in one phase, and those targets if `targets` is set.
static int64_t list_positions(const Cell *cell, const Room *room, FluidRange rows, int64_t phase_y,
                              int64_t phase_x, int64_t *targets) {
    const FluidSweep *down = &cell->plan->down, *across = &cell->plan->across;
    const int64_t length = fluid_divide_up(across->target - phase_x, across->phases);
    int64_t count = 0, picture = rows.first / down->positions, into = rows.first % down->positions;
    for (int64_t i = 0; i < rows.end - rows.first; i++) {
        const int64_t y = into * down->phases + phase_y;
        const int64_t pixel = (picture * down->target + y) * across->target + phase_x;
        if (y < down->target) {
            fill_steps(room->windows + count, length, room->lines[i], across->step * room->pitch);
            if (targets)
                fill_steps(targets + count, length, pixel * cell->target_channels,
                           across->phases * cell->target_channels);
            count += length;
        }
        into = into + 1 < down->positions ? into + 1 : 0;
        picture += into == 0;
    }
    return count;
}

static bool multiply(const Cell *cell, const Room *room, const Scattered *product) {
    if (room->gathered && product->rows > 0 && product->depth > 0)
        return VARIANT(multiply_gathered)(product, cell->plan->provider, room->gathered);
    VARIANT(multiply_scattered)(product);
    return true;
}

// Fetches ahead over products that have this many rows in all.
static Fetcher fetcher_for(const Cell *cell, FluidRange block, int64_t rows) {
    const int64_t panels = fluid_divide_up(cell->width, (int64_t)WIDEST * LANES);
    return VARIANT(fetcher_after)(cell, block, fluid_divide_up(rows, TALLEST_TILE) * panels);
}

// For each column in turn, sums a vector for each position, and then that vector's lanes.
static void multiply_thin(const Cell *cell, const Room *room, const Scattered *whole) {
    int64_t *places = room->targets + whole->rows;
    fill_steps(places, whole->rows, 0, LANES);
    Scattered product = *whole;
    product.columns = product.b_stride = LANES;
    product.c_rows = places;
    product.outlet = (Outlet){room->spare};
    for (int64_t j = 0; j < cell->columns; j++) {
        product.b = whole->b + j * cell->taps * room->tap_depth * LANES;
        VARIANT(multiply_scattered)(&product);
        for (int64_t i = 0; i < whole->rows; i++) {
            Vector sum[1][WIDEST] = {{splat(sum_of_lanes(load(room->spare + i * LANES)))}};
            pour(&whole->outlet, 1, 1, sum, whole->c_rows + i, j, 1);
        }
    }
}

static bool convolve(const Cell *cell, const Real *packed) {
    const FluidSweep *down = &cell->plan->down, *across = &cell->plan->across;
    const Room room = room_with_taps(cell);
    Fetcher fetcher;
    Scattered product = {.columns = cell->columns,
                         .a_rows = room.windows,
                         .b_stride = is_thin(cell) ? LANES : cell->width,
                         .c_rows = room.targets,
                         .outlet = cell->target,
                         .reading = reading_of(cell),
                         .fetcher = &fetcher,
                         .choices = cell->choices};
    memcpy(product.corners, room.corners, sizeof room.corners);
    bool succeeded = true;
    for (FluidRange rows = {.end = cell->units.first}; rows.end < cell->units.end;) {
        rows = block_at(cell, rows.end);
        product.a = fetch_band(cell, &room, rows);
        const int64_t targets = (rows.end - rows.first) * down->phases * across->target;
        fetcher = fetcher_for(cell, rows, targets * (cell->conv->pooled ? 4 : 1));
        for (int64_t y = 0, done = 0; y < fluid_min(down->phases, down->target); y++) {
            const int64_t height = taps_in_phase(cell, true, y);
            for (int64_t x = 0; x < across->phases; x++, done += product.depth) {
                product.rows = list_positions(cell, &room, rows, y, x, room.targets);
                product.depth = height * taps_in_phase(cell, false, x) * room.tap_depth;
                product.a_depths = room.taps + done;
                product.b = packed + done * product.b_stride;
                if (is_thin(cell))
                    multiply_thin(cell, &room, &product);
                else
                    succeeded &= multiply(cell, &room, &product);
            }
        }
    }
    return succeeded;
}

// A block of the targets, or of their choices, as a matrix [positions, width] that may be in
// `spare`.
static Real *fetch_targets(const Cell *cell, Real *targets, FluidRange rows, Real *spare) {
    const int64_t height = cell->plan->down.target, length = cell->plan->across.target;
    const int64_t line = length * cell->target_channels, pairs = cell->plan->pairs;
    if (!pairs && cell->target_channels == cell->width && cell->columns == cell->width)
        return targets + rows.first * line;
    for (int64_t row = rows.first; row < rows.end; row++)
        copy_pixels(spare + (row - rows.first) * length * cell->width, cell->width,
                    targets + (pairs ? row + row / height * height : row) * line,
                    cell->target_channels, cell->columns, length,
                    (Partner){pairs * height * line, cell->columns});
    return spare;
}

// Gives the product, for each number that it reads of the band, the four that a choice may mean.
static void spread_corners(const Room *room, Scattered *product) {
    const int64_t first = room->windows[0];
    const int64_t count =
        room->windows[product->depth - 1] + room->taps[product->rows - 1] + 1 - first;
    const Real *band = product->a + first, *corners[4];
    for (int corner = 0; corner < 4; corner++)
        corners[corner] = band + room->corners[corner];
    Real *fours = room->fours;
    EACH_LANE
    for (int64_t i = 0; i < count; i++) {
        UNROLLED
        for (int corner = 0; corner < 4; corner++)
            fours[4 * i + corner] = corners[corner][i];
    }
    for (int64_t i = 0; i < product->depth; i++)
        room->windows[i] -= first;
    product->a = fours;
}

// The sums are [depth, taps, width], which is w transposed. They are taken tap by tap, so that the
// rows of a register tile read adjacent channels.
static bool sum_gradient(const Cell *cell, Real *sums) {
    const Room room = room_with_taps(cell);
    const int64_t count = cell->taps * cell->depth;
    for (int64_t tap = 0; tap < cell->taps; tap++)
        fill_steps(room.targets + tap * cell->depth, cell->depth, tap * cell->width,
                   cell->taps * cell->width);
    memset(sums, 0, (size_t)(count * cell->width) * sizeof(Real));
    Fetcher fetcher;
    Scattered product = {.rows = count,
                         .columns = cell->width,
                         .a_rows = room.taps,
                         .a_depths = room.windows,
                         .b_stride = cell->width,
                         .c_rows = room.targets,
                         .outlet = {sums, sums},
                         .reading = reading_of(cell),
                         .fetcher = &fetcher};
    bool succeeded = true;
    for (FluidRange rows = {.end = cell->units.first}; rows.end < cell->units.end;) {
        rows = block_at(cell, rows.end);
        product.a = fetch_band(cell, &room, rows);
        product.depth = list_positions(cell, &room, rows, 0, 0, NULL);
        product.b = fetch_targets(cell, cell->target.c, rows, room.spare);
        if (product.reading == CHOSEN) {
            product.choices = fetch_targets(cell, cell->choices, rows, room.choices);
            spread_corners(&room, &product);
        }
        fetcher = fetcher_for(cell, rows, count);
        succeeded &= multiply(cell, &room, &product);
    }
    VARIANT(transpose)(cell->w, cell->w_column, sums, cell->width, count, cell->columns, false);
    return succeeded;
}

const Method VARIANT(direct_method) = {packed_count, scratch_bytes, pack, convolve, sum_gradient};
