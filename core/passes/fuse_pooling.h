// Merges a convolution of few channels with the max pooling that follows it.
#pragma once

#include "core/program/program.h"

// Such a layer spends its time moving its large result, and the gradient of that, three quarters
// of which is zeros. Afterwards neither exists. It follows fluid_program_fuse, and leaves alone
// layers of over `most_channels`. The variables named in `kept` (ended by NULL) keep their values.
void fluid_program_fuse_pooling(FluidProgram *program, int most_channels, const char *const *kept);
