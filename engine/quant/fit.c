/* Scales by trial: round the values on a candidate grid, fit the grid to those codes by weighted least
 * squares, and keep the candidate that leaves the least error. */
#include "quant/fit.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#define NEGLIGIBLE 1e-12f /* far below the smallest step of any block type, 2^-24 */
#define SCALE_TRIALS 24

/* Sums run in four lanes on every processor, so that all of them write the same file. */
#define N_LANES 4
typedef float lanes __attribute__((vector_size(N_LANES * sizeof(float))));

/* Weighted sums over a run, where q is a value's code and r its rounding error, both in steps. */
struct moments {
    float r, q, rr, rq, qq;
};

static inline lanes load(const float *src)
{
    lanes v;
    memcpy(&v, src, sizeof v);
    return v;
}

static inline float sum(lanes v)
{
    return (v[0] + v[2]) + (v[1] + v[3]);
}

static inline lanes nearest_code(lanes steps, float low, float high)
{
    for (int k = 0; k < N_LANES; k++)
        steps[k] = steps[k] > low ? steps[k] : low;
    for (int k = 0; k < N_LANES; k++)
        steps[k] = steps[k] < high ? steps[k] : high;
    return (steps + 0x1.8p23f) - 0x1.8p23f; /* a float of that size has no bits for a fraction */
}

/* Rounds x * inverse + shift. */
__attribute__((always_inline)) static inline struct moments try_grid(const struct fit_run *run, float inverse,
                                                                     float shift)
{
    float low = (float)run->min_code, high = (float)run->max_code;
    lanes r = { 0 }, q = { 0 }, rr = { 0 }, rq = { 0 }, qq = { 0 };
    for (int i = 0; i < run->n_values; i += N_LANES) {
        lanes steps = load(run->x + i) * inverse + shift, weight = load(run->weight + i);
        lanes code = nearest_code(steps, low, high), residual = steps - code;
        r += weight * residual;
        q += weight * code;
        rr += weight * residual * residual;
        rq += weight * residual * code;
        qq += weight * code * code;
    }
    return (struct moments){ sum(r), sum(q), sum(rr), sum(rq), sum(qq) };
}

static void find_range(const struct fit_run *run, float *least, float *most)
{
    *least = *most = 0;
    for (int i = 0; i < run->n_values; i++) {
        *least = run->x[i] < *least ? run->x[i] : *least;
        *most = run->x[i] > *most ? run->x[i] : *most;
    }
}

float fit_scale(const struct fit_run *run)
{
    float least, most;
    find_range(run, &least, &most);
    float extreme = most > -least ? most : least;
    if (fabsf(extreme) < NEGLIGIBLE)
        return 0;
    /* The extreme goes to the negative side, which has the extra code. The trials run from clipping it by
     * a step and a half to leaving the outermost tenth of the codes unused. */
    float first = (float)run->min_code - 1.5f, last = 0.9f * (float)run->min_code + 0.5f;
    float best_scale = extreme / (float)run->min_code, best_error = INFINITY;
    for (int trial = 0; trial < SCALE_TRIALS; trial++) {
        float reach = first + (last - first) * (float)trial / (SCALE_TRIALS - 1);
        struct moments m = try_grid(run, reach / extreme, 0);
        float stretch = m.rq / m.qq, error = (m.rr - stretch * m.rq) / (reach * reach);
        if (error < best_error) {
            best_error = error;
            best_scale = (1 + stretch) * extreme / reach;
        }
    }
    return best_scale;
}

/* Moves the levels to the straight line that best fits their own codes, and returns the error then. */
static float refit_levels(const struct fit_run *run, float total_weight, struct fit_levels *levels)
{
    float step = levels->scale, shift = levels->minimum / step;
    struct moments m = try_grid(run, 1 / step, shift);
    float determinant = total_weight * m.qq - m.q * m.q;
    bool codes_vary = determinant > 1e-4f * total_weight * m.qq;
    float stretch = codes_vary ? (total_weight * m.rq - m.q * m.r) / determinant : 0;
    float lift = (m.r - stretch * m.q) / total_weight;
    if (lift > shift) { /* the format has no negative minimum */
        lift = shift;
        stretch = (m.rq - lift * m.q) / m.qq;
    }
    *levels = (struct fit_levels){ step * (1 + stretch), step * (shift - lift) };
    float gain = 2 * (stretch * m.rq + lift * m.r) -
                 (stretch * stretch * m.qq + 2 * stretch * lift * m.q + lift * lift * total_weight);
    return (m.rr - gain) * step * step;
}

struct fit_levels fit_scale_and_minimum(const struct fit_run *run)
{
    /* How many steps each end of the range lies beyond the outermost level. */
    static const float overhangs[] = { -0.4f, -0.1f, 0.2f, 0.5f, 0.8f };
    enum { N_OVERHANGS = sizeof overhangs / sizeof *overhangs };

    float least, most, total_weight = 0;
    find_range(run, &least, &most);
    if (most - least < NEGLIGIBLE)
        return (struct fit_levels){ 0, 0 };
    for (int i = 0; i < run->n_values; i++)
        total_weight += run->weight[i];
    struct fit_levels best = { (most - least) / (float)run->max_code, -least };
    float best_error = INFINITY;
    for (int trial = 0; trial < N_OVERHANGS * N_OVERHANGS; trial++) {
        float below = overhangs[trial / N_OVERHANGS], above = overhangs[trial % N_OVERHANGS];
        float step = (most - least) / ((float)run->max_code + below + above);
        struct fit_levels levels = { step, -least - below * step };
        float error = refit_levels(run, total_weight, &levels);
        if (error < best_error && levels.scale > 0) {
            best_error = error;
            best = levels;
        }
    }
    return best;
}

float fit_error(const struct fit_run *run, struct fit_levels levels)
{
    float inverse = levels.scale != 0 ? 1 / levels.scale : 0;
    lanes error = { 0 };
    for (int i = 0; i < run->n_values; i += N_LANES) {
        lanes x = load(run->x + i) + levels.minimum;
        lanes miss = x - levels.scale * nearest_code(x * inverse, (float)run->min_code, (float)run->max_code);
        error += load(run->weight + i) * miss * miss;
    }
    return sum(error);
}

void fit_codes(const struct fit_run *run, struct fit_levels levels, uint8_t *codes)
{
    float inverse = levels.scale != 0 ? 1 / levels.scale : 0;
    for (int i = 0; i < run->n_values; i += N_LANES) {
        lanes steps = (load(run->x + i) + levels.minimum) * inverse;
        lanes code = nearest_code(steps, (float)run->min_code, (float)run->max_code);
        for (int k = 0; k < N_LANES; k++)
            codes[i + k] = (uint8_t)((int)code[k] - run->min_code);
    }
}
