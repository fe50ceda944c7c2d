/* Whether two recordings follow the same course of sounds, in any language. */
#include "records.h"

#define GAP_COST 0.1f
#define LEAST_SHARE 0.8f /* of the shortest enrolled take: an attempt cannot match on a part alone */
#define SCRAP_SHARE 0.6f /* below this, even a perfect match fades fast */
#define END_SHARE 0.75f  /* of the whole's likeness, that the end reaches once it has been said */
enum {
    END_PARTS = 5,
    PARTS = 24,
    WORD_PARTS = 7, /* a little under a third */
    SYLLABLE = 6,   /* steps */
    SLACK = 3       /* steps by which a syllable may lie off the alignment */
};

int esv_take_outline(const esv_take *take, float *outline) {
    int steps = take->kept / ESV_OUTLINE_FRAMES;
    for (int step = 0; step < steps; step++)
        esv_take_step(take, step * ESV_OUTLINE_FRAMES, ESV_OUTLINE_FRAMES, ESV_OUTLINE_DIMS,
                      outline + step * ESV_OUTLINE_DIMS);
    return steps;
}

static float larger(float a, float b) { return a > b ? a : b; }

/* The steps of an attempt (rows) against those of one enrolled take (columns). */
typedef struct {
    int rows, columns;
    float (*likeness)[ESV_OUTLINE_STEPS];
    float (*earned)[ESV_OUTLINE_STEPS + 1]; /* after a row and a column of zeros */
    int last_row, last_column;              /* of the best alignment, counted in `earned` */
} grid;

static grid compare_steps(const esv_kernels *kernels, const esv_person *person, int take, int steps,
                          const esv_work *work) {
    const int8_t *packed = (const int8_t *)person->outlines[take];
    for (int i = 0; i < ESV_OUTLINE_DIMS * ESV_OUTLINE_STEPS; i++)
        work->pattern[i] = packed[i] * (1.f / INT8_MAX);
    kernels->multiply(&(esv_product){.rows = steps,
                                     .depth = ESV_OUTLINE_DIMS,
                                     .columns = esv_pad(person->steps[take]),
                                     .left = work->outline,
                                     .left_step = ESV_OUTLINE_DIMS,
                                     .right = work->pattern,
                                     .right_step = ESV_OUTLINE_STEPS,
                                     .out = work->likeness,
                                     .out_step = ESV_OUTLINE_STEPS});
    return (grid){steps, person->steps[take], (void *)work->likeness, (void *)work->earned, 0, 0};
}

/* Smith and Waterman's local alignment: a pair of steps earns its cosine, and a step left out costs a
 * little. The ends are free, so noise that passed for speech around the phrase does no harm. */
static float align_steps(grid *g) {
    float best = 0;
    memset(g->earned[0], 0, sizeof g->earned[0]);
    for (int i = 1; i <= g->rows; i++) {
        const float *likeness = g->likeness[i - 1], *above = g->earned[i - 1];
        float *earned = g->earned[i], before = earned[0] = 0, peak = 0;
        for (int j = 1; j <= g->columns; j++) {
            float fresh = larger(larger(above[j - 1] + likeness[j - 1], above[j] - GAP_COST), 0);
            peak = larger(peak, earned[j] = before = larger(before - GAP_COST, fresh));
        }
        if (peak > best) best = peak, g->last_row = i;
    }
    while (g->last_column < g->columns && g->earned[g->last_row][g->last_column] != best) g->last_column++;
    return best;
}

/* Walks the alignment back. Writes the likeness at each column and the column of each row, which stay 0 and
 * -1 outside it. */
static void trace_back(const grid *g, float *likeness, int8_t *columns) {
    memset(likeness, 0, (size_t)g->columns * sizeof(float));
    memset(columns, -1, (size_t)g->rows);
    for (int i = g->last_row, j = g->last_column; g->earned[i][j] > 0;) {
        float paired = g->earned[i - 1][j - 1] + g->likeness[i - 1][j - 1];
        float row_left_out = g->earned[i - 1][j] - GAP_COST, column_left_out = g->earned[i][j - 1] - GAP_COST;
        columns[i - 1] = (int8_t)(j - 1);
        if (row_left_out > larger(paired, column_left_out)) {
            i--;
        } else {
            likeness[j - 1] = g->likeness[i - 1][j - 1];
            i -= paired >= column_left_out, j--;
        }
    }
}

/* Takes differ in length, so each adds its likeness to so many equal parts of the phrase. */
static void add_to_parts(const float *likeness, int columns, float *parts) {
    for (int at = 0; at < PARTS * columns;) {
        int part = at / columns, column = at / PARTS;
        int end = esv_min((part + 1) * columns, (column + 1) * PARTS);
        parts[part] += likeness[column] * (float)(end - at) / (float)columns;
        at = end;
    }
}

/* Adds how much better each syllable of the attempt fits some other place in the phrase than its own. */
static void add_misplacement(const esv_kernels *kernels, const grid *g, const int8_t *columns, float *rows) {
    for (int i = 0; i + SYLLABLE / 2 < g->rows; i++) {
        if (columns[i] < 0 || columns[i + SYLLABLE / 2] < 0) continue;
        float fit[ESV_OUTLINE_STEPS] = {0}, anywhere = -SYLLABLE, here = anywhere;
        for (int k = 0; k < esv_min(SYLLABLE, esv_min(g->rows - i, g->columns)); k++)
            kernels->add_scaled(fit, 1, g->likeness[i + k] + k, g->columns - k);
        for (int j = 0; j < g->columns; j++) anywhere = larger(anywhere, fit[j]);
        for (int j = esv_max(columns[i] - SLACK, 0); j <= columns[i] + SLACK && j < g->columns; j++)
            here = larger(here, fit[j]);
        rows[i] += (anywhere - here) / SYLLABLE;
    }
}

/* The highest mean of `span` neighbours, times `sign`. */
static float highest_mean(const float *values, int count, int span, float sign) {
    float sum = 0, highest = -INFINITY;
    for (int i = 0; i < count; i++) {
        sum += sign * (values[i] - (i < span ? 0 : values[i - span]));
        if (i + 1 >= esv_min(span, count)) highest = larger(highest, sum);
    }
    return sign * highest / (float)span;
}

esv_phrase_match esv_match_phrase(const esv_kernels *kernels, const esv_person *person, int steps,
                                  const esv_work *work) {
    int shortest = ESV_OUTLINE_STEPS, spare = steps;
    for (int k = 0; k < person->kept; k++) shortest = esv_min(shortest, person->steps[k]);
    float sum = 0, parts[PARTS] = {0}, misplacement[ESV_TAKE_STEPS] = {0}, likeness[ESV_OUTLINE_STEPS];
    for (int k = 0; k < person->kept; k++) {
        grid g = compare_steps(kernels, person, k, steps, work);
        float possible = larger((float)esv_min(steps, g.columns), LEAST_SHARE * (float)shortest);
        sum += align_steps(&g) / larger(possible, 1);
        int8_t columns[ESV_TAKE_STEPS];
        trace_back(&g, likeness, columns);
        add_to_parts(likeness, g.columns, parts);
        add_misplacement(kernels, &g, columns, misplacement);
        int outside = 0;
        for (int i = 0; i < steps; i++) outside += columns[i] < 0;
        spare = esv_min(spare, outside);
    }
    float whole = fminf(1, (float)steps / larger(SCRAP_SHARE * (float)shortest, 1)),
          takes = (float)person->kept;
    bool ended = highest_mean(parts + PARTS - END_PARTS, END_PARTS, END_PARTS, 1) >= END_SHARE * sum;
    return (esv_phrase_match){whole * whole * sum / takes,
                              highest_mean(parts, PARTS, WORD_PARTS, -1) / takes,
                              highest_mean(misplacement, steps, SYLLABLE - 1, 1) / takes,
                              spare,
                              ended ? ESV_WHOLE : ESV_UNSURE,
                              whole * whole * sum / takes};
}
