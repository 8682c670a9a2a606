// The scalar formulas that functions.h names, written once for every dtype and device.

// Callers pass the function or rule as a constant, so that each loop holds only its own formula.
#pragma once

#include "kernels/elementary.h"
#include "kernels/primitives.h"

FLUID_FORMULA Real fluid_softplus(Real x) {
    return fluid_at_least(x, 0) + fluid_log1p(fluid_modest_exp(-fluid_abs(x)));
}

FLUID_FORMULA Real fluid_unary_value(FluidFunction function, Real alpha, Real beta, Real x) {
    switch (function) {
    case FLUID_SCALE:
        return alpha * x + beta;
    case FLUID_RELU:
        return fluid_at_least(x, 0);
    case FLUID_CLIP:
        return fluid_within(x, alpha, beta);
    case FLUID_LEAKY_RELU:
        return x > 0 ? x : alpha * x;
    case FLUID_ELU:
        return beta * (x > 0 ? x : alpha * fluid_expm1(x));
    case FLUID_GELU:
        return x * fluid_normal_cdf(x);
    case FLUID_SIGMOID:
        return fluid_sigmoid(x);
    case FLUID_LOGSIGMOID:
        return -fluid_softplus(-x);
    case FLUID_HARD_SIGMOID:
        return fluid_within(alpha * x + beta, 0, 1);
    case FLUID_TANH:
        return fluid_tanh(x);
    case FLUID_SOFTPLUS:
        return fluid_softplus(x);
    case FLUID_SOFTSIGN:
        return x / (1 + fluid_abs(x));
    case FLUID_SWISH:
        return x * fluid_sigmoid(alpha * x);
    case FLUID_HARD_SWISH:
        return x * fluid_within(alpha * x + beta, 0, 1);
    case FLUID_EXP:
        return fluid_exp(x);
    case FLUID_LOG:
        return fluid_log(x);
    case FLUID_SQRT:
        return fluid_sqrt(x);
    case FLUID_ABS:
        return fluid_abs(x);
    case FLUID_SQUARE:
        return x * x;
    case FLUID_RECIPROCAL:
        return 1 / x;
    case FLUID_RSQRT:
        return 1 / fluid_sqrt(x);
    case FLUID_POW:
        return fluid_pow(x, alpha);
    case FLUID_SIN:
        return FLUID_LIBM(sin)(x);
    case FLUID_COS:
        return fluid_cos(x);
    case FLUID_ASIN:
        return FLUID_LIBM(asin)(x);
    case FLUID_ACOS:
        return FLUID_LIBM(acos)(x);
    case FLUID_ATAN:
        return FLUID_LIBM(atan)(x);
    case FLUID_ERF:
        return FLUID_LIBM(erf)(x);
    case FLUID_SIGN:
        return isnan(x) ? x : fluid_sign(x);
    case FLUID_FLOOR:
        return FLUID_LIBM(floor)(x);
    case FLUID_CEIL:
        return FLUID_LIBM(ceil)(x);
    case FLUID_ROUND:
        return FLUID_LIBM(rint)(x);
    default:
        return x;
    }
}

// `gradient` times the slope. `s` is the saved output or input: see fluid_slope_reads_output.
FLUID_FORMULA Real fluid_unary_slope(FluidFunction function, Real alpha, Real beta, Real s,
                                     Real gradient) {
    switch (function) {
    case FLUID_SCALE:
        return gradient * alpha;
    case FLUID_RELU:
        return s > 0 ? gradient : 0;
    case FLUID_CLIP:
        return s > alpha && s < beta ? gradient : 0;
    case FLUID_LEAKY_RELU:
        return s > 0 ? gradient : gradient * alpha;
    case FLUID_ELU:
        return gradient * (s > 0 ? beta : s + alpha * beta);
    case FLUID_GELU: // the exponential is written as in fluid_normal_cdf, and so computed once
        return gradient * (fluid_normal_cdf(s) + s * fluid_modest_exp(-0.5F * s * s) *
                                                     (Real)(M_2_SQRTPI * M_SQRT1_2 / 2));
    case FLUID_SIGMOID:
        return gradient * s * (1 - s);
    case FLUID_LOGSIGMOID:
        return gradient * fluid_sigmoid(-s);
    case FLUID_HARD_SIGMOID:
        return s > 0 && s < 1 ? gradient * alpha : 0;
    case FLUID_TANH:
        return gradient * (1 - s * s);
    case FLUID_SOFTPLUS:
        return gradient * fluid_sigmoid(s);
    case FLUID_SOFTSIGN:
        return gradient * (1 - fluid_abs(s)) * (1 - fluid_abs(s));
    case FLUID_SWISH: {
        const Real gate = fluid_sigmoid(alpha * s);
        return gradient * gate * (1 + alpha * s * (1 - gate));
    }
    case FLUID_HARD_SWISH: {
        const Real gate = alpha * s + beta;
        return gradient * (gate <= 0 ? 0 : gate >= 1 ? 1 : gate + alpha * s);
    }
    case FLUID_EXP:
        return gradient * s;
    case FLUID_LOG:
        return gradient / s;
    case FLUID_SQRT:
        return gradient / (2 * s);
    case FLUID_ABS:
        return gradient * fluid_sign(s);
    case FLUID_SQUARE:
        return gradient * 2 * s;
    case FLUID_RECIPROCAL:
        return -gradient * s * s;
    case FLUID_RSQRT:
        return -gradient * s * s * s / 2;
    case FLUID_POW:
        return alpha == 0 ? 0 : gradient * alpha * fluid_pow(s, alpha - 1);
    case FLUID_SIN:
        return gradient * fluid_cos(s);
    case FLUID_COS:
        return -gradient * FLUID_LIBM(sin)(s);
    case FLUID_ASIN:
        return gradient / fluid_sqrt(1 - s * s);
    case FLUID_ACOS:
        return -gradient / fluid_sqrt(1 - s * s);
    case FLUID_ATAN:
        return gradient / (1 + s * s);
    case FLUID_ERF:
        return gradient * (Real)M_2_SQRTPI * fluid_exp(-s * s);
    case FLUID_SIGN:
    case FLUID_FLOOR:
    case FLUID_CEIL:
    case FLUID_ROUND:
        return 0;
    default:
        return gradient;
    }
}

FLUID_FORMULA Real fluid_modulo(Real x, Real y) {
    const Real rest = FLUID_LIBM(fmod)(x, y);
    return fluid_copysign(rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest, y);
}

// Agrees with fluid_modulo, which the floor of a rounded quotient would not: 1 over 0.1 gives 9.
FLUID_FORMULA Real fluid_floor_divide(Real x, Real y) {
    const Real rest = FLUID_LIBM(fmod)(x, y);
    const Real whole = FLUID_LIBM(rint)((x - rest) / y);
    return y == 0 ? x / y : whole - (Real)(rest != 0 && (rest < 0) != (y < 0));
}

FLUID_FORMULA Real fluid_binary_value(FluidFunction function, Real alpha, Real x, Real y) {
    switch (function) {
    case FLUID_ADD:
        return x + y;
    case FLUID_SUBTRACT:
        return x - y;
    case FLUID_MULTIPLY:
        return x * y;
    case FLUID_DIVIDE:
        return x / y;
    case FLUID_MAXIMUM:
        return isnan(y) ? y : fluid_at_least(x, y);
    case FLUID_MINIMUM:
        return isnan(y) ? y : fluid_at_most(x, y);
    case FLUID_POWER:
        return fluid_pow(x, y);
    case FLUID_MODULO:
        return fluid_modulo(x, y);
    case FLUID_FLOOR_DIVIDE:
        return fluid_floor_divide(x, y);
    case FLUID_SQUARED_ERROR:
        return (x - y) * (x - y);
    default:
        return y == alpha ? 0 : fluid_at_least(x, 0) - x * y + fluid_softplus(-fluid_abs(x));
    }
}

FLUID_FORMULA Real fluid_binary_slope_x(FluidFunction function, Real alpha, Real x, Real y,
                                        Real gradient) {
    switch (function) {
    case FLUID_ADD:
    case FLUID_SUBTRACT:
    case FLUID_MODULO:
        return gradient;
    case FLUID_FLOOR_DIVIDE:
        return 0;
    case FLUID_MULTIPLY:
        return gradient * y;
    case FLUID_DIVIDE:
        return gradient / y;
    case FLUID_MAXIMUM:
        return x > y ? gradient : 0;
    case FLUID_MINIMUM:
        return x < y ? gradient : 0;
    case FLUID_POWER:
        return y == 0 ? 0 : gradient * y * fluid_pow(x, y - 1);
    case FLUID_SQUARED_ERROR:
        return gradient * 2 * (x - y);
    default:
        return y == alpha ? 0 : gradient * (fluid_sigmoid(x) - y);
    }
}

FLUID_FORMULA Real fluid_binary_slope_y(FluidFunction function, Real alpha, Real x, Real y,
                                        Real gradient) {
    switch (function) {
    case FLUID_ADD:
        return gradient;
    case FLUID_SUBTRACT:
        return -gradient;
    case FLUID_MULTIPLY:
        return gradient * x;
    case FLUID_DIVIDE:
        return -gradient * (x / y) / y;
    case FLUID_MAXIMUM:
        return x > y ? 0 : gradient;
    case FLUID_MINIMUM:
        return x < y ? 0 : gradient;
    case FLUID_POWER:
        return x == 0 && y >= 0 ? 0 : gradient * fluid_pow(x, y) * fluid_log(x);
    case FLUID_MODULO:
        return -gradient * fluid_floor_divide(x, y);
    case FLUID_FLOOR_DIVIDE:
        return 0;
    case FLUID_SQUARED_ERROR:
        return gradient * 2 * (y - x);
    default:
        return y == alpha ? 0 : -gradient * x;
    }
}

// Box and Muller's transform.
FLUID_FORMULA Real fluid_random_normal(uint64_t key, uint64_t element) {
    const Real radius = 1 - fluid_random_uniform(key, 2 * element);
    const Real angle = (Real)(2 * M_PI) * fluid_random_uniform(key, 2 * element + 1);
    return fluid_sqrt(-2 * fluid_log(radius)) * fluid_cos(angle);
}

// The key of a launch's draws.
FLUID_FORMULA uint64_t fluid_random_stream(const FluidClock *clock, uint64_t stream) {
    return fluid_random_key(fluid_random_key(clock->seed, clock->step), stream);
}

// Only dropout reads `x`.
FLUID_FORMULA Real fluid_random_draw(FluidDistribution distribution, Real alpha, Real beta,
                                     uint64_t key, uint64_t element, Real x) {
    switch (distribution) {
    case FLUID_UNIFORM: {
        const Real draw = alpha + (beta - alpha) * fluid_random_uniform(key, element);
        return draw < beta ? draw : alpha; // rounding can reach the open end
    }
    case FLUID_NORMAL:
        return alpha + beta * fluid_random_normal(key, element);
    case FLUID_TRUNCATED_NORMAL: {
        Real draw = fluid_random_normal(key, element);
        for (uint64_t attempt = 1; fluid_abs(draw) > 2; attempt++)
            draw = fluid_random_normal(fluid_random_key(key, attempt), element);
        return alpha + beta * draw;
    }
    default:
        return x * (fluid_random_uniform(key, element) < alpha ? 0 : beta);
    }
}

// The learning rate at step `s`, counted from 0.
FLUID_FORMULA double fluid_curve_rate(const FluidCurve *curve, double s) {
    if (s < curve->warmup_steps)
        return curve->warmup_start +
               (curve->warmup_end - curve->warmup_start) * s / curve->warmup_steps;
    const double periods = s / curve->steps;
    const double q = curve->variant ? floor(periods) : periods;
    switch (curve->kind) {
    case FLUID_EXPONENTIAL:
        return curve->rate * pow(curve->decay, q);
    case FLUID_NATURAL_EXP:
        return curve->rate * exp(-curve->decay * q);
    case FLUID_INVERSE_TIME:
        return curve->rate / (1 + curve->decay * q);
    case FLUID_POLYNOMIAL: {
        const double n = curve->steps * (curve->variant ? fmax(1.0, ceil(periods)) : 1);
        return (curve->rate - curve->end) * pow(1 - fmin(s, n) / n, curve->decay) + curve->end;
    }
    case FLUID_PIECEWISE: {
        int piece = 0;
        while (piece < curve->pieces - 1 && s >= curve->boundaries[piece])
            piece++;
        return curve->values[piece];
    }
    case FLUID_NOAM:
        return curve->rate * fmin(1 / sqrt(s + 1), (s + 1) * pow(curve->steps, -1.5));
    case FLUID_COSINE:
        return curve->rate * (1 + cos(M_PI * fmin(floor(periods), curve->end) / curve->end)) / 2;
    default:
        return curve->rate;
    }
}

// What an update's elements share at one step, worked out in double precision.
typedef struct {
    Real rate;  // with the rule's bias correction
    Real decay; // the share of the parameter that weight decay takes
    Real beta1, beta2;
    Real gain1, gain2; // 1 - beta1, 1 - beta2
    Real epsilon, power;
    Real norm_scale; // from clipping by norm
    Real minimum, maximum;
    Real l1, l2;
    bool multiplies_roots; // where that is quicker than the processor's own root
} FluidCoefficients;

// 1 - beta^steps. The power is slow, and in a long run too small to change the result.
FLUID_FORMULA double fluid_moment_weight(double beta, double steps) {
    return (1 - beta) * steps > 40 ? 1 : 1 - pow(beta, steps);
}

FLUID_FORMULA FluidCoefficients fluid_update_coefficients(const FluidUpdate *update) {
    const FluidRule *rule = &update->rule;
    const double rate = update->rate_scale * *update->rate;
    double corrected = rate, norm_scale = 1;
    if (rule->kind == FLUID_ADAM || rule->kind == FLUID_ADAMAX)
        corrected /= fluid_moment_weight(rule->beta1, (double)*update->steps);
    if (rule->kind == FLUID_ADAM)
        corrected *= sqrt(fluid_moment_weight(rule->beta2, (double)*update->steps));
    if (update->squared_norm && sqrt(*update->squared_norm) > update->max_norm)
        norm_scale = update->max_norm / sqrt(*update->squared_norm);
    const FluidCoefficients coefficients = {
        .rate = (Real)corrected,
        .decay = (Real)(rate * rule->weight_decay),
        .beta1 = (Real)rule->beta1,
        .beta2 = (Real)rule->beta2,
        .gain1 = (Real)(1 - rule->beta1),
        .gain2 = (Real)(1 - rule->beta2),
        .epsilon = (Real)rule->epsilon,
        .power = (Real)rule->power,
        .norm_scale = (Real)norm_scale,
        .minimum = (Real)update->minimum,
        .maximum = (Real)update->maximum,
        .l1 = (Real)update->l1,
        .l2 = (Real)update->l2,
    };
    return coefficients;
}

// The gradient `g` of parameter `p`, clipped and regularised.
FLUID_FORMULA Real fluid_adjusted_gradient(const FluidCoefficients *c, Real p, Real g) {
    return fluid_within(g * c->norm_scale, c->minimum, c->maximum) + c->l1 * fluid_sign(p) +
           c->l2 * p;
}

FLUID_FORMULA Real fluid_moment_root(const FluidCoefficients *c, Real x) {
    return c->multiplies_roots ? fluid_multiplied_root(x) : fluid_sqrt(x);
}

// The parameter's new value. Its states, in the order of functions.h, are updated at index `i`.
FLUID_FORMULA Real fluid_rule_step(FluidRuleKind kind, bool variant, const FluidCoefficients *c,
                                   Real p, Real g, Real *first, Real *second, Real *third,
                                   int64_t i) {
    switch (kind) {
    case FLUID_MOMENTUM: {
        const Real v = first[i] = c->beta1 * first[i] + g;
        return p - c->rate * (variant ? g + c->beta1 * v : v);
    }
    case FLUID_ADAM: {
        const Real m = first[i] = c->beta1 * first[i] + c->gain1 * g;
        const Real v = second[i] = c->beta2 * second[i] + c->gain2 * g * g;
        return p - c->decay * p - c->rate * (m / (fluid_moment_root(c, v) + c->epsilon));
    }
    case FLUID_ADAGRAD: {
        const Real a = first[i] += g * g;
        return p - c->rate * (g / (fluid_moment_root(c, a) + c->epsilon));
    }
    case FLUID_ADAMAX: {
        const Real m = first[i] = c->beta1 * first[i] + c->gain1 * g;
        const Real u = second[i] = fluid_at_least(fluid_abs(g), c->beta2 * second[i] + c->epsilon);
        return p - c->rate * (m / u);
    }
    case FLUID_DECAYED_ADAGRAD: {
        const Real a = first[i] = c->beta2 * first[i] + c->gain2 * g * g;
        return p - c->rate * (g / (fluid_moment_root(c, a) + c->epsilon));
    }
    case FLUID_ADADELTA: {
        const Real a = first[i] = c->beta2 * first[i] + c->gain2 * g * g;
        const Real d = -g * fluid_moment_root(c, (second[i] + c->epsilon) / (a + c->epsilon));
        second[i] = c->beta2 * second[i] + c->gain2 * d * d;
        return p + c->rate * d;
    }
    case FLUID_RMSPROP: {
        Real spread = first[i] = c->beta2 * first[i] + c->gain2 * g * g;
        if (variant) {
            const Real m = third[i] = c->beta2 * third[i] + c->gain2 * g;
            spread = fluid_at_least(spread - m * m, 0); // rounding can take it below zero
        }
        const Real v = second[i] =
            c->beta1 * second[i] + c->rate * (g / fluid_moment_root(c, spread + c->epsilon));
        return p - v;
    }
    case FLUID_FTRL: {
        if (c->rate == 0) // a schedule may start or end there, and the rule divides by it
            return p;
        const Real before = fluid_pow(first[i], c->power);
        const Real after = fluid_pow(first[i] += g * g, c->power);
        const Real z = second[i] += g - p * (after - before) / c->rate;
        return fluid_abs(z) > c->beta1
                   ? (fluid_copysign(c->beta1, z) - z) / (after / c->rate + 2 * c->beta2)
                   : 0;
    }
    default:
        return p - c->rate * g;
    }
}
