/* Compile-time maxima. A board's profile in firmware_config/ defines them on the compiler's command line.
 * They size the front end's tables and arrays on the stack. A model past them gets ESV_INVALID. */
#ifndef ESV_CONFIG_H
#define ESV_CONFIG_H

#ifndef ESV_MAX_FFT
#define ESV_MAX_FFT 512 /* samples in a frame */
#endif
#ifndef ESV_MAX_BANDS
#define ESV_MAX_BANDS 80
#endif
#ifndef ESV_MAX_DIMS
#define ESV_MAX_DIMS 128 /* features of a frame */
#endif
#ifndef ESV_MAX_SEGMENT_FRAMES
#define ESV_MAX_SEGMENT_FRAMES 3000
#endif
#ifndef ESV_MAX_COMPONENTS
#define ESV_MAX_COMPONENTS 4096 /* Gaussians in a mixture */
#endif
#ifndef ESV_MAX_SUPERVECTORS
#define ESV_MAX_SUPERVECTORS 2048 /* of a background, or of one person */
#endif

_Static_assert(ESV_MAX_FFT >= 64 && ESV_MAX_FFT <= 65536 && !(ESV_MAX_FFT & (ESV_MAX_FFT - 1)),
               "ESV_MAX_FFT is a power of two from 64 to 65536");
_Static_assert(ESV_MAX_COMPONENTS <= 65536, "an alignment numbers the Gaussians in 16 bits");
_Static_assert(ESV_MAX_BANDS <= 256 && ESV_MAX_DIMS <= 256 && ESV_MAX_SEGMENT_FRAMES <= 100000 &&
                   ESV_MAX_SUPERVECTORS <= 16384,
               "every object's size must fit 31 bits");

#endif
