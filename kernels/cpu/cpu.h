// The CPU device, with the choices that fluid_device_open makes for everyone but tests.
#pragma once

#include "kernels/cpu/task.h"
#include "kernels/device.h"

typedef struct {
    int threads;                 // 0: as many as the process may use
    const FluidVariant *variant; // the float32 kernels
    FluidGemmProvider provider;  // of matrix products; zero leaves each to the rule
    bool always_split;           // share every launch among the threads, however small it is
} FluidCpuOptions;

FluidDevice *fluid_cpu_open(const FluidCpuOptions *options);

// The float32 variants that this processor can run, from the baseline up; NULL past the last.
const FluidVariant *fluid_cpu_variant(int index);

// The last of those, or the one that FLUIDCTL_ISA names if that comes sooner.
bool fluid_cpu_choose_variant(const FluidVariant **variant, FluidError **error);

// What the variant's rules ask of the processor, in words. NULL if they ask nothing.
const char *fluid_cpu_make(const FluidVariant *variant);

// What multiplies large matrices on a CPU device: "built-in", "onednn" or "openblas".
const char *fluid_cpu_gemm_name(const FluidDevice *device, FluidDtype dtype);
