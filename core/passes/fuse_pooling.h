// Merges a convolution of few channels with the max pooling that follows it.
#pragma once

#include "core/program/program.h"

// Such a layer spends its time moving its large result, and the gradient of that, three quarters
// of which is zeros. Afterwards neither exists. It follows fluid_program_fuse, on a device that
// `pools_convolutions`. The variables named in `kept` (ended by NULL) keep their values.
void fluid_program_fuse_pooling(FluidProgram *program, const char *const *kept);
