// The convolution primitive: a product of pictures and filters, and its two transposes.
#pragma once

#include "kernels/epilogue.h"

// One of the two axes of a picture. Tap t of output position o reads input position
// o * stride + t * dilation - before, or a zero if that is outside [0, input). So padding after the
// last position follows from `output`, and trailing input positions may be read by none.
typedef struct {
    int64_t input, output;
    int64_t taps, stride, dilation; // each at least 1
    int64_t before;                 // at least 0
} FluidConvAxis;

// Which of the three tensors a launch writes. It reads the other two.
typedef enum {
    FLUID_CONV_FORWARD,         // y = epilogue(x convolved with w); the bias is [filters]
    FLUID_CONV_INPUT_GRADIENT,  // x = epilogue(the gradient, given y's); the bias is [channels]
    FLUID_CONV_FILTER_GRADIENT, // w = the gradient, given y's; no epilogue
} FluidConvPass;

// y[n, p, q, f] = sum over c, r, s of x[n, row of (p, r), column of (q, s), first + c] * w[f, c, r,
// s], where `first` is the first channel of f's group. A transposed convolution is the input
// gradient. A device may sum in any fixed order and transform the operands (Winograd), so an
// infinity or a NaN may spread to the neighbours of the results that it belongs in.
typedef struct {
    FluidConvPass pass;
    FluidDtype dtype;
    int64_t batch;
    int64_t channels, filters, groups; // each at least 1; groups divides the other two
    FluidConvAxis height, width;
    void *x; // [batch, height.input, width.input, channels]
    void *w; // [filters, channels / groups, height.taps, width.taps]
    void *y; // [batch, height.output, width.output, filters]
    FluidEpilogue epilogue;
    bool constant_w; // w holds its final values at the first run, so it may be packed once
    FluidPrecision precision;
    // Only on the CPU, with one group, and not in the input gradient.
    // Pixel (p, q) of y then stands for the greatest of the four sums at (2p, 2q) to (2p + 1,
    // 2q + 1). The epilogue follows that choice, and has no addend. `choices` is as in FluidPool.
    bool pooled;
    void *choices;
} FluidConv;

// The multiplications that the definition above takes, padding included, in any of the passes.
static inline double fluid_conv_products(const FluidConv *conv) {
    const int64_t depth = conv->channels / conv->groups * conv->height.taps * conv->width.taps;
    const int64_t pixels =
        conv->batch * conv->height.output * conv->width.output * (conv->pooled ? 4 : 1);
    return (double)pixels * (double)conv->filters * (double)depth;
}
