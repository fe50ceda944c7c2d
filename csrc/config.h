/* Compile-time maxima. Define them on the compiler's command line to fit a small board. */
#ifndef ESV_CONFIG_H
#define ESV_CONFIG_H

#ifndef ESV_MAX_FFT
#define ESV_MAX_FFT 512 /* a power of two */
#endif
#ifndef ESV_MAX_BANDS
#define ESV_MAX_BANDS 80
#endif
#ifndef ESV_MAX_DIMS
#define ESV_MAX_DIMS 128
#endif
#ifndef ESV_MAX_SEGMENT_FRAMES
#define ESV_MAX_SEGMENT_FRAMES 3000
#endif
#ifndef ESV_MAX_COMPONENTS
#define ESV_MAX_COMPONENTS 4096
#endif
#ifndef ESV_MAX_SUPERVECTORS
#define ESV_MAX_SUPERVECTORS 2048 /* of a background, or of one person */
#endif

#endif
