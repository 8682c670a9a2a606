// How ops see a batch of pictures, and the windows that slide over one.
//
// An op with `data_format` has its shape rule in both formats, but is lowered only as NHWC: a plan
// turns it to that, and transposes its "input" and "out" where it must
// (core/passes/channels_last.h).
#pragma once

#include "core/ops/call.h"

#define FLUID_DATA_FORMAT_FIELD                                                                    \
    {                                                                                              \
        "data_format", FLUID_CHOICE, "Whether the channels follow the batch, or come last.",       \
            "NCHW", .alias = "data_layout", FLUID_CHOICES("NCHW", "NHWC")                          \
    }

typedef struct {
    int64_t batch, channels;
    int64_t size[2]; // the height and the width
} FluidPicture;

// Whether the `data_format` among `attributes` is NHWC, and the axis of `x` that has its channels.
bool fluid_is_channels_last(const json_t *attributes);
int fluid_channel_axis(const json_t *attributes, const FluidVariable *x);

// Rejects anything but floats with four axes.
bool fluid_expect_pictures(const FluidVariable *x, FluidError **error);

FluidPicture fluid_picture_of(const json_t *attributes, const FluidVariable *x);
FluidShape fluid_picture_shape(const json_t *attributes, const FluidPicture *picture);

// Makes room for which element each of the maxima in `pooled` was.
void fluid_shape_choices(FluidVariable *choices, const FluidVariable *pooled);

// An attribute with one number for both axes, or one for the height and one for the width.
#define FLUID_PAIR_FIELD(key, help, fallback, least, ...)                                          \
    { key, FLUID_INTEGER, help, fallback, .list = true, FLUID_RANGE(least, INT32_MAX), __VA_ARGS__ }
bool fluid_expect_pair(const json_t *attributes, const char *key, FluidError **error);
int64_t fluid_get_pair(const json_t *attributes, const char *key, int axis);

#define FLUID_PADDING_FIELDS(key)                                                                  \
    FLUID_PAIR_FIELD(key,                                                                          \
                     "On every side; or for the height and the width; or for the top, bottom, "    \
                     "left and right.",                                                            \
                     "0", 0),                                                                      \
    {                                                                                              \
        "padding_algorithm", FLUID_CHOICE,                                                         \
            "SAME pads so that the size is the input's over the stride, and VALID never pads.",    \
            "EXPLICIT", FLUID_CHOICES("EXPLICIT", "SAME", "VALID")                                 \
    }

typedef struct {
    int64_t before, after;
} FluidPadding;

bool fluid_expect_padding(const json_t *attributes, const char *key, FluidError **error);

// What FLUID_PADDING_FIELDS ask for along an axis of `size`, for windows that span `span`.
FluidPadding fluid_get_padding(const json_t *attributes, const char *key, int axis, int64_t size,
                               int64_t span, int64_t stride);
