/* Figures about cases that have been run, as JSON. A share is {"count", "of", "share", "interval"}, with a
 * 95% interval; it has neither of the last two if "of" is 0. */
#ifndef SLMCTL_SCORE_STATISTICS_H
#define SLMCTL_SCORE_STATISTICS_H

#include "cases.h"

json_t *statistics_share(size_t count, size_t n_all);
/* Adds "labels", with the shares "recall" and "precision" of each, and "confusions", both with the commonest
 * first. `field` is NULL for whole answers. */
void statistics_add_labels(json_t *object, const struct cases *cases, const char *field);
/* Adds "thresholds", with the shares "answered" and "right" at each, and "calibration_error", if any answer
 * has a certainty. */
void statistics_add_thresholds(json_t *object, const struct cases *cases, double min_certainty);

/* The answers in a file that `score --json` wrote, for statistics_compare. NULL after a failure. */
json_t *statistics_read_run(const char *path, const struct cases *cases, struct error *err);
/* Over the cases that both runs have. Earlier answers are judged by what is expected now. */
json_t *statistics_compare(const struct cases *cases, const json_t *earlier);

#endif
