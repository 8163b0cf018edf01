/* Printing the outcome of cases that have been run. */
#ifndef SLMCTL_SCORE_SUMMARY_H
#define SLMCTL_SCORE_SUMMARY_H

#include "cases.h"

void summary_print(const struct cases *cases, const struct task *task, const struct engine_info *info);
/* On one line. */
void summary_print_json(const struct cases *cases, const struct task *task, const struct engine_info *info);

#endif
