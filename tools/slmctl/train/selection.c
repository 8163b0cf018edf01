/* A sign test for the choice, and Platt's scaling for the calibration. */
#include "selection.h"

#include <math.h>

#define MIN_GAIN 2
#define PRIOR_WEIGHT 1.0 /* of no calibration, against the log-likelihood of the verdicts */
#define N_ITERATIONS 500

struct selection selection_make(const struct verdict *classifier, const struct verdict *model, size_t n,
                                bool are_labels)
{
    static const float thresholds[] = { 0.3f, 0.4f, 0.5f, 0.6f, 0.7f, 0.8f, 0.9f, 0.95f, THRESHOLD_NEVER };
    struct selection best = { 0 };
    for (size_t i = 0; i < COUNT_OF(thresholds); i++) {
        size_t n_won = 0, n_lost = 0;
        for (size_t j = 0; j < n; j++) {
            bool differs =
                classifier[j].probability < thresholds[i] && classifier[j].is_right != model[j].is_right;
            n_won += differs && model[j].is_right;
            n_lost += differs && !model[j].is_right;
        }
        /* Between equals, the gain's standard deviation is the root of the number of differences. */
        size_t gain = n_won - min_size(n_won, n_lost);
        if (gain >= MIN_GAIN && (!are_labels || gain * gain > n_won + n_lost) && gain > best.gain)
            best = (struct selection){ thresholds[i], gain };
    }
    return best;
}

/* Newton's method with the curvature at its bound of 1/4, with which no step overshoots. */
struct calibration selection_calibrate(const struct verdict *verdicts, const struct verdict *classifier,
                                       size_t n, float low, float high)
{
    double slope = 1, intercept = 0;
    for (size_t iteration = 0; iteration < N_ITERATIONS; iteration++) {
        double d_slope = PRIOR_WEIGHT * (slope - 1), d_intercept = PRIOR_WEIGHT * intercept;
        double xx = PRIOR_WEIGHT, x1 = 0, ones = PRIOR_WEIGHT;
        for (size_t i = 0; i < n; i++) {
            if (verdicts[i].probability < 0 || classifier[i].probability < low ||
                classifier[i].probability >= high)
                continue;
            double x = log_odds(verdicts[i].probability),
                   error = 1 / (1 + exp(-slope * x - intercept)) - verdicts[i].is_right;
            d_slope += error * x;
            d_intercept += error;
            xx += x * x / 4;
            x1 += x / 4;
            ones += 1.0 / 4;
        }
        slope -= (ones * d_slope - x1 * d_intercept) / (xx * ones - x1 * x1);
        intercept -= (xx * d_intercept - x1 * d_slope) / (xx * ones - x1 * x1);
    }
    return (struct calibration){ (float)slope, (float)intercept };
}
