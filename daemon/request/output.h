/* What a subscribing task publishes in place of a done message. */
#ifndef SLMD_REQUEST_OUTPUT_H
#define SLMD_REQUEST_OUTPUT_H

#include "daemon/request/result.h"

/* For a job that is done: routes it to review if it is doubtful, and fails it if the task's template cannot
 * be filled in. */
void output_settle(struct result *result);
bool output_is_bare(const struct request *request);
/* The caller frees it. NULL if memory is short. */
char *output_write(const struct result *result);

#endif
