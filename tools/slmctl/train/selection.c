/* A sign test for the choice, and Platt's scaling for the calibration. */
#include "selection.h"

#include <math.h>

#define MIN_GAIN 2
#define PRIOR_WEIGHT 1.0 /* of no calibration, against the log-likelihood of the verdicts */
#define N_ITERATIONS 500

/* How one selection does against another, on the cases where they differ or may. */
struct duel {
    size_t n_won, n_lost;
    size_t n_open; /* that it may yet lose, since a model has not been tried on them */
};

/* NULL if it is not known. */
static const struct verdict *verdict_of(const struct evidence *e, struct selection s, size_t index)
{
    if (e->classifier[index].probability >= s.threshold)
        return &e->classifier[index];
    return index < s.trial->n_verdicts ? &s.trial->verdicts[index] : NULL;
}

static struct duel compare(const struct evidence *e, struct selection a, struct selection b)
{
    struct duel duel = { 0 };
    for (size_t i = 0; i < e->n_cases; i++) {
        const struct verdict *x = verdict_of(e, a, i), *y = verdict_of(e, b, i);
        bool may_lose = (!x || !x->is_right) && (!y || y->is_right);
        duel.n_won += x && y && x->is_right && !y->is_right;
        duel.n_lost += x && y && may_lose;
        duel.n_open += !(x && y) && may_lose;
    }
    return duel;
}

static size_t lead(struct duel duel)
{
    return duel.n_won - min_size(duel.n_won, duel.n_lost);
}

/* Between equals, the lead's standard deviation is the root of the number of differences. */
static bool leads_by(struct duel duel, size_t n_deviations)
{
    return lead(duel) * lead(duel) > n_deviations * n_deviations * (duel.n_won + duel.n_lost);
}

static bool cannot_lose(struct duel duel)
{
    return duel.n_won >= duel.n_lost + duel.n_open;
}

/* A trial that was cut short counts only with a lead that chance hardly ever gives. */
static bool is_no_worse(const struct evidence *e, struct selection a, struct selection b)
{
    struct duel duel = compare(e, a, b);
    return cannot_lose(duel) || leads_by(duel, 3);
}

static struct selection classifier_alone(const struct evidence *e)
{
    return (struct selection){ &e->plain, 0 };
}

static struct selection plain_alone(const struct evidence *e)
{
    return (struct selection){ &e->plain, THRESHOLD_NEVER };
}

/* Returns the most that the model gains over the classifier alone, and sets the threshold for that. With mere
 * labels, at which the classifier is hard to beat, it must gain more than chance easily gives. */
static size_t find_threshold(const struct evidence *e, struct selection *best)
{
    static const float thresholds[] = { 0.3f, 0.4f, 0.5f, 0.6f, 0.7f, 0.8f, 0.9f, 0.95f, THRESHOLD_NEVER };
    size_t gain = 0;
    for (size_t i = 0; i < COUNT_OF(thresholds); i++) {
        struct duel duel = compare(e, (struct selection){ best->trial, thresholds[i] }, classifier_alone(e));
        if (lead(duel) >= MIN_GAIN && (!e->are_labels || leads_by(duel, 1)) && lead(duel) > gain) {
            best->threshold = thresholds[i];
            gain = lead(duel);
        }
    }
    return gain;
}

bool selection_choose(const struct evidence *e, struct selection *selection)
{
    if (is_no_worse(e, classifier_alone(e), plain_alone(e)))
        *selection = classifier_alone(e);
    else if (is_no_worse(e, plain_alone(e), classifier_alone(e)))
        *selection = plain_alone(e);
    else
        return false;
    struct selection candidates[] = { { &e->plain, 0 }, { &e->tuned, 0 } }, simple = *selection;
    size_t best_gain = 0;
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        size_t gain = find_threshold(e, &candidates[i]);
        if (gain > best_gain && lead(compare(e, candidates[i], simple)) > 0 &&
            is_no_worse(e, candidates[i], simple)) {
            *selection = candidates[i];
            best_gain = gain;
        }
    }
    return true;
}

bool selection_is_plain_beaten(const struct evidence *e)
{
    return find_threshold(e, &(struct selection){ &e->plain, 0 }) == 0 &&
           cannot_lose(compare(e, classifier_alone(e), plain_alone(e)));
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
