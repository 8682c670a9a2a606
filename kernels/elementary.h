// The type Real and its elementary functions.
//
// Code that includes this is compiled once for each floating-point dtype, with FLUID_REAL_BITS set
// to 32 or 64. The float32 functions have no branches or calls, so loops over them vectorise. They
// take subnormal numbers for zero, as the devices do.
#pragma once

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/base/random.h"

#if FLUID_REAL_BITS == 64
typedef double Real;
#define FLUID_REAL_MIN DBL_MIN
#define FLUID_LIBM(name) name
#else
typedef float Real;
#define FLUID_REAL_MIN FLT_MIN
#define FLUID_LIBM(name) name##f
#endif

#define fluid_abs FLUID_LIBM(fabs)
#define fluid_copysign FLUID_LIBM(copysign)
#define fluid_cos FLUID_LIBM(cos)
#define fluid_pow FLUID_LIBM(pow)
#define fluid_sqrt FLUID_LIBM(sqrt)

// These three keep a NaN in x.
FLUID_FORMULA Real fluid_at_least(Real x, Real low) {
    return x < low ? low : x;
}

FLUID_FORMULA Real fluid_at_most(Real x, Real high) {
    return x > high ? high : x;
}

FLUID_FORMULA Real fluid_within(Real x, Real low, Real high) {
    return fluid_at_most(fluid_at_least(x, low), high);
}

FLUID_FORMULA Real fluid_sign(Real x) {
    return x == 0 ? 0 : fluid_copysign(1, x);
}

#if FLUID_REAL_BITS == 64

#define fluid_exp exp
#define fluid_modest_exp exp
#define fluid_expm1 expm1
#define fluid_log log
#define fluid_log1p log1p
#define fluid_tanh tanh
#define fluid_multiplied_root sqrt

FLUID_FORMULA double fluid_sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

FLUID_FORMULA double fluid_normal_cdf(double x) {
    return erfc(-x * M_SQRT1_2) / 2;
}

#else

FLUID_FORMULA uint32_t fluid_float_bits(float x) {
    uint32_t bits = 0;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

FLUID_FORMULA float fluid_bits_float(uint32_t bits) {
    float x = 0;
    memcpy(&x, &bits, sizeof x);
    return x;
}

// log(2) in two pieces, the first of which times a small integer is exact.
#define FLUID_LN2_HIGH 0.693359375F
#define FLUID_LN2_LOW (-2.12194440e-4F)

// exp(r) - 1 for abs(r) <= log(2) / 2, by Taylor's series.
FLUID_FORMULA float fluid_expm1_near_zero(float r) {
    float sum = 1.0F / 5040;
    sum = sum * r + 1.0F / 720;
    sum = sum * r + 1.0F / 120;
    sum = sum * r + 1.0F / 24;
    sum = sum * r + 1.0F / 6;
    sum = sum * r + 1.0F / 2;
    return sum * (r * r) + r;
}

// exp(x) = 2^n * exp(r). The power is applied in two halves, so that it can overflow and underflow.
FLUID_FORMULA float fluid_exp(float x) {
    const float rounder = 0x1.8p23F; // adding this leaves the nearest integer in the low bits
    const float held = fluid_within(x, -105, 89);
    const float shifted = held * (float)M_LOG2E + rounder;
    const float n = shifted - rounder;
    const float r = held - n * FLUID_LN2_HIGH - n * FLUID_LN2_LOW;
    const uint32_t exponents = fluid_float_bits(shifted) - fluid_float_bits(rounder) + 2 * 127;
    const uint32_t half = exponents >> 1;
    return (fluid_expm1_near_zero(r) + 1) * fluid_bits_float(half << 23) *
           fluid_bits_float((exponents - half) << 23);
}

// exp(x) = power * (1 + rest), which is quicker, for x up to 89. The power is 0 from -88 down, and
// infinite from 88.4.
typedef struct {
    float power, rest;
} FluidPower;

FLUID_FORMULA FluidPower fluid_power_of(float x) {
    const float rounder = 0x1.8p23F + 127; // leaves the power's exponent in the low bits
    const float held = fluid_at_least(x, -88);
    const float shifted = held * (float)M_LOG2E + rounder, n = shifted - rounder;
    const FluidPower parts = {fluid_bits_float(fluid_float_bits(shifted) << 23),
                              fluid_expm1_near_zero(held - n * FLUID_LN2_HIGH - n * FLUID_LN2_LOW)};
    return parts;
}

FLUID_FORMULA float fluid_modest_exp(float x) {
    const FluidPower parts = fluid_power_of(x);
    return (1 + parts.rest) * parts.power;
}

// For x up to 88.
FLUID_FORMULA float fluid_expm1(float x) {
    const FluidPower parts = fluid_power_of(x);
    return parts.rest * parts.power + (parts.power - 1);
}

FLUID_FORMULA float fluid_sigmoid(float x) {
    return 1 / (1 + fluid_modest_exp(fluid_at_most(-x, 89)));
}

// x = 2^n * m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 * atanh((m - 1) / (m + 1)).
FLUID_FORMULA float fluid_log(float x) {
    const uint32_t least = fluid_float_bits((float)M_SQRT1_2);
    const uint32_t moved = fluid_float_bits(x) + (fluid_float_bits(1) - least);
    const float n = (float)((int32_t)(moved >> 23) - 127);
    const float m = fluid_bits_float((moved & 0x7fffff) + least);
    const float s = (m - 1) / (m + 1), square = s * s;
    float sum = 2.0F / 9;
    sum = sum * square + 2.0F / 7;
    sum = sum * square + 2.0F / 5;
    sum = sum * square + 2.0F / 3;
    float result = n * FLUID_LN2_HIGH + (2 * s + (sum * square * s + n * FLUID_LN2_LOW));
    result = x < FLT_MIN ? -INFINITY : result;
    result = x < 0 ? NAN : result;
    return x < INFINITY ? result : x;
}

// For x in [0, 1]. The second term restores what rounding the sum lost.
FLUID_FORMULA float fluid_log1p(float x) {
    const float sum = 1 + x;
    return fluid_log(sum) + (x - (sum - 1)) / sum;
}

FLUID_FORMULA float fluid_tanh(float x) {
    const float grown = fluid_expm1(2 * fluid_at_most(fabsf(x), 10));
    return copysignf(grown / (grown + 2), x);
}

// (1 + erf(x / sqrt(2))) / 2. The tail is exp(-x^2 / 2) * t * P(t), with t = 1 / (1 + 0.3 * abs(x))
// and P a least-squares fit of the relative error for abs(x) up to 14.
FLUID_FORMULA float fluid_normal_cdf(float x) {
    const float t = 1 / (1 + 0.3F * fabsf(x));
    const float fit[] = {0.0360789953F, -0.158741765F, 0.208743164F, -0.0556343827F,
                         0.129459594F,  0.0996820085F, 0.120784691F, 0.119627687F};
    float sum = fit[0];
#ifndef __CUDACC__
#pragma GCC unroll 8
#endif
    for (int i = 1; i < 8; i++)
        sum = sum * t + fit[i];
    const float tail = fluid_modest_exp(-0.5F * x * x) * t * sum;
    return x < 0 ? tail : 1 - tail;
}

// sqrt(x) for x >= 0, from multiplications: a guess at 1 / sqrt(x) from the exponent, and three of
// Newton's steps.
FLUID_FORMULA float fluid_multiplied_root(float x) {
    const float held = x < FLT_MAX ? x : FLT_MAX;
    const float guess = fluid_bits_float(0x5f375a86 - (fluid_float_bits(held) >> 1));
    float root = held * guess, half_inverse = 0.5F * guess;
    const float shortfall = 0.5F - root * half_inverse;
    root += root * shortfall;
    half_inverse += half_inverse * shortfall;
    root += (held - root * root) * half_inverse;
    return root + (held - root * root) * half_inverse;
}

#endif
