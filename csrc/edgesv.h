/* edgesv: speaker verification in fixed memory. This is the whole interface; firmware needs only its first
 * header. The Python binding is generated from them, in this order. */
#ifndef EDGESV_H
#define EDGESV_H

/* clang-format off */
#include "edgesv_door.h"
#include "edgesv_kernels.h"
#include "edgesv_parts.h"
#include "edgesv_training.h"
/* clang-format on */

#endif
