// Predictions as PNG files, for a model that draws pictures.
#pragma once

#include "core/infer/inferencer.h"

// Fails unless every output has rows of floats that are, or fill, a picture.
bool fluid_drawings_check(const FluidInferencer *inferencer, FluidError **error);

typedef bool FluidDrawingWriter(void *context, const char *path, GBytes *content,
                                FluidError **error);

// Has row `row` of the latest run written to "STEM.png" or, of several outputs, to "STEM_NAME.png".
// Black and white are the `range` of an image input of the same size; or else -1 and 1 after a
// tanh, and 0 and 1 otherwise.
bool fluid_drawings_write(const FluidInferencer *inferencer, int64_t row, const char *stem,
                          FluidDrawingWriter *write, void *context, FluidError **error);
