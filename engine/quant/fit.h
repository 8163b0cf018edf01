/* The search for a block's scales: which evenly spaced levels lie closest to a run of values. */
#ifndef SLM_QUANT_FIT_H
#define SLM_QUANT_FIT_H

#include <stdint.h>

/* Values that share one scale, and the codes that they may take. */
struct fit_run {
    const float *x;
    const float *weight; /* of each squared error; positive */
    int n_values;        /* 16 or 32 */
    int min_code, max_code;
};

/* Code q stands for scale * q - minimum. */
struct fit_levels {
    float scale, minimum;
};

/* The best levels that include zero, for codes of both signs. The scale may be negative. */
float fit_scale(const struct fit_run *run);
/* The best levels for codes from 0 up. Neither field is negative. */
struct fit_levels fit_scale_and_minimum(const struct fit_run *run);
/* The weighted squared error that is left when each value takes its nearest level. */
float fit_error(const struct fit_run *run, struct fit_levels levels);
/* The codes of those nearest levels, counted from min_code. */
void fit_codes(const struct fit_run *run, struct fit_levels levels, uint8_t *codes);

#endif
