// The instruction sets that this machine offers.
#include <unistd.h>

#include "kernels/cpu/cpu.h"

extern const FluidVariant fluid_variant_baseline, fluid_variant_avx2, fluid_variant_avx512;

const FluidVariant *fluid_cpu_variant(int index) {
#ifdef FLUID_X86_VARIANTS
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi");
    if (index == 1 && avx2)
        return &fluid_variant_avx2;
    if (index == 2 && avx2 && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw"))
        return &fluid_variant_avx512;
#endif
    return index == 0 ? &fluid_variant_baseline : NULL;
}

bool fluid_cpu_choose_variant(const FluidVariant **variant, FluidError **error) {
    static const char *const names[] = {"baseline", "avx2", "avx512", NULL};
    const char *cap = g_getenv("FLUIDCTL_ISA");
    if (cap && *cap && !g_strv_contains(names, cap))
        return fluid_reject(error, "FLUIDCTL_ISA is \"%s\" (expected baseline, avx2 or avx512)",
                            cap);
    for (int index = 0; fluid_cpu_variant(index); index++) {
        *variant = fluid_cpu_variant(index);
        if (g_strcmp0(cap, (*variant)->name) == 0)
            break;
    }
    return true;
}

bool fluid_first_cache_is_large(void) {
    return sysconf(_SC_LEVEL1_DCACHE_SIZE) >= 48 << 10;
}

const char *fluid_cpu_make(const FluidVariant *variant G_GNUC_UNUSED) {
#ifdef FLUID_X86_VARIANTS
    static const char *const makes[2][2] = {{"Intel, with a small first cache", "Intel"},
                                            {"AMD, with a small first cache", "AMD"}};
    if (variant == &fluid_variant_avx512)
        return makes[__builtin_cpu_is("amd") != 0][fluid_first_cache_is_large()];
#endif
    return NULL;
}
