/* A task's `when`. */
#ifndef SLMD_REQUEST_CONDITION_H
#define SLMD_REQUEST_CONDITION_H

#include "daemon/config/task.h"
#include "daemon/config/template.h"
#include "daemon/util/json_pool.h"

/* Returns 1 if all of those on an item hold, or all of the others; 0 if not; and -1 if the payload cannot be
 * read. The pool is left as it was. */
int conditions_hold(const struct task *task, bool of_item, const struct template_values *values,
                    struct json_pool *pool, struct error *err);

#endif
