/* Which kernels this processor can run. */
#include "internal.h"

#if defined(ESV_HAS_NEON) && !defined(__ARM_NEON)
#include <sys/auxv.h>
#endif

const esv_kernels *esv_find_kernels(esv_kernel kernel) {
#if defined(ESV_HAS_X86)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni");
    if (kernel == ESV_AVX2 && avx2) return &esv_kernels_avx2;
    if (kernel == ESV_AVX512 && avx512) return &esv_kernels_avx512;
#elif defined(__ARM_NEON)
    if (kernel == ESV_NEON) return &esv_kernels_neon;
#elif defined(ESV_HAS_NEON)
    unsigned long needed = HWCAP_ARM_NEON | HWCAP_ARM_VFPv4;
    if (kernel == ESV_NEON && (getauxval(AT_HWCAP) & needed) == needed) return &esv_kernels_neon;
#endif
    return kernel == ESV_PLAIN ? &esv_kernels_plain : NULL;
}

esv_kernel esv_best_kernel(void) {
    int kernel = ESV_KERNEL_COUNT - 1;
    while (!esv_find_kernels((esv_kernel)kernel)) kernel--;
    return (esv_kernel)kernel;
}

const char *esv_kernel_name(esv_kernel kernel) {
    const esv_kernels *kernels = esv_find_kernels(kernel);
    return kernels ? kernels->name : NULL;
}
