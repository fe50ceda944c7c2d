/* What the C tests share. Each object gets exactly the memory that it asks for, so that sanitizers see any
 * overrun. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "edgesv.h"

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
enum { RATE = 16000 };

void check(int condition, const char *text, const char *file, int line);

/* Filled with NaN patterns, so that reading what was never written shows in the results. */
void *memory(size_t bytes);
float *floats(int count);
void *zeros(size_t bytes);
void *copy_of(const void *bytes, size_t size);
void free_all(void);

void seed(uint32_t value);
float uniform(float low, float high);
float *random_floats(int count, float low, float high);
int close_to(const float *a, const float *b, int count, float tolerance);

/* Syllables from a formant synthesiser: enough like speech to pass. `phrase` sets the
 * formants' course and `take` the pitch's. It is silent from `pause_from` to `pause_to`. */
float *babble(int count, uint32_t phrase, uint32_t take, int pause_from, int pause_to);
esv_frontend_settings settings_for(int length, int shift, int bands, int cepstra);
esv_frontend *new_frontend(const esv_frontend_settings *settings, const esv_networks *networks,
                           esv_kernel kernel);
/* With a layer of each kind. The cleaner keeps every frame, and most of what it hears. */
esv_networks random_networks(void);

void test_parts(esv_kernel kernel);
void test_door(esv_kernel kernel);
void test_files(void);
