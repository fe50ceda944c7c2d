/* For tests and benchmarks: the same code is compiled for each instruction set, and an object is bound to
 * one of them when it is initialised. */
#ifndef EDGESV_KERNELS_H
#define EDGESV_KERNELS_H

#include "edgesv_door.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { ESV_PLAIN, ESV_NEON, ESV_AVX2, ESV_AVX512, ESV_KERNEL_COUNT } esv_kernel;

esv_kernel esv_best_kernel(void);
/* NULL if this build or this CPU lacks the kernel. */
const char *esv_kernel_name(esv_kernel kernel);

#ifdef __cplusplus
}
#endif
#endif
