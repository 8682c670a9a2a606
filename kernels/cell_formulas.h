// One element of one step of an LSTM or a GRU, forward and back, for every dtype and device.
#pragma once

#include "kernels/formulas.h"

// Any of a cell's four activations, as numbers, so that one loop with no branch serves them all.
typedef struct {
    Real span; // of a sigmoid that ends at 1: 1, or 2 for tanh. It is 0 for the other two,
    Real low;  // which are max(x, low). For a sigmoid, this is where it starts.
} FluidSquash;

typedef struct {
    FluidSquash gate, candidate, cell;
} FluidSquashes;

FLUID_FORMULA FluidSquash fluid_squash_of(FluidFunction function) {
    const Real span = function == FLUID_TANH ? 2 : function == FLUID_SIGMOID;
    const Real low = function == FLUID_TANH ? -1 : 0;
    const FluidSquash squash = {span, function == FLUID_IDENTITY ? -INFINITY : low};
    return squash;
}

FLUID_FORMULA FluidSquashes fluid_squashes_of(FluidFunction gate, FluidFunction candidate,
                                              FluidFunction cell) {
    const FluidSquashes all = {fluid_squash_of(gate), fluid_squash_of(candidate),
                               fluid_squash_of(cell)};
    return all;
}

FLUID_FORMULA Real fluid_squash(FluidSquash f, Real x) {
    const Real curved = f.span * fluid_sigmoid(f.span * x) + f.low;
    const Real straight = fluid_at_least(x, f.low);
    return f.span > 0 ? curved : straight;
}

// The slope where the value is y.
FLUID_FORMULA Real fluid_squash_slope(FluidSquash f, Real y) {
    const Real curved = (y - f.low) * (1 - y), straight = y > f.low ? 1 : 0;
    return f.span > 0 ? curved : straight;
}

// A number for each block of an LSTM. Peepholes have none for the candidate.
typedef struct {
    Real candidate, input, forget, output;
} FluidGates;

// The first half of a step: activates the sums in `z` but for the output's, and returns the new
// cell.
FLUID_FORMULA Real fluid_lstm_remember(FluidSquashes f, FluidGates peepholes, FluidGates *z,
                                       Real c) {
    z->candidate = fluid_squash(f.candidate, z->candidate);
    z->input = fluid_squash(f.gate, z->input + peepholes.input * c);
    z->forget = fluid_squash(f.gate, z->forget + peepholes.forget * c);
    c = z->forget * c + z->input * z->candidate;
    z->output += peepholes.output * c;
    return c;
}

// The second: activates the output's sum, and returns the new h.
FLUID_FORMULA Real fluid_lstm_show(FluidSquashes f, Real *output, Real c) {
    *output = fluid_squash(f.gate, *output);
    return *output * fluid_squash(f.cell, c);
}

FLUID_FORMULA Real fluid_lstm_step(FluidSquashes f, FluidGates peepholes, FluidGates *z, Real *c) {
    *c = fluid_lstm_remember(f, peepholes, z, *c);
    return fluid_lstm_show(f, &z->output, *c);
}

// The gradients of the sums, for a step with these activated gates that took the cell from `before`
// to `after`. `*dc` goes from the gradient of `after` to that of `before`.
FLUID_FORMULA FluidGates fluid_lstm_step_back(FluidSquashes f, FluidGates peepholes,
                                              FluidGates gates, Real before, Real after, Real dh,
                                              Real *dc) {
    const Real shown = fluid_squash(f.cell, after);
    FluidGates dz;
    dz.output = dh * shown * fluid_squash_slope(f.gate, gates.output);
    const Real total =
        *dc + dh * gates.output * fluid_squash_slope(f.cell, shown) + dz.output * peepholes.output;
    dz.candidate = total * gates.input * fluid_squash_slope(f.candidate, gates.candidate);
    dz.input = total * gates.candidate * fluid_squash_slope(f.gate, gates.input);
    dz.forget = total * before * fluid_squash_slope(f.gate, gates.forget);
    *dc = total * gates.forget + dz.input * peepholes.input + dz.forget * peepholes.forget;
    return dz;
}

// The candidate's share of a GRU's new h.
FLUID_FORMULA Real fluid_gru_share(bool origin_mode, Real update) {
    return origin_mode ? 1 - update : update;
}

FLUID_FORMULA Real fluid_gru_step(bool origin_mode, Real update, Real candidate, Real h) {
    return h + fluid_gru_share(origin_mode, update) * (candidate - h);
}

// Sets the gradients of the sums of the update gate and the candidate, and returns the part of the
// old h's gradient that passes through no weight.
FLUID_FORMULA Real fluid_gru_step_back(FluidSquashes f, bool origin_mode, Real update,
                                       Real candidate, Real h, Real dh, Real *d_update,
                                       Real *d_candidate) {
    const Real share = fluid_gru_share(origin_mode, update);
    *d_update = (origin_mode ? -dh : dh) * (candidate - h) * fluid_squash_slope(f.gate, update);
    *d_candidate = dh * share * fluid_squash_slope(f.candidate, candidate);
    return dh * (1 - share);
}
