/* A task's `when`. */
#ifndef SLMD_REQUEST_CONDITION_H
#define SLMD_REQUEST_CONDITION_H

#include "daemon/config/task.h"
#include "daemon/config/template.h"
#include "daemon/util/json_pool.h"

/* Of several conditions, the lowest counts. */
enum verdict {
    VERDICT_ERROR = -1,
    VERDICT_FAILS,
    VERDICT_SILENT, /* the field is missing, as in a keep-alive: that makes no job, but ends no alarm either
                     */
    VERDICT_HOLDS,
};

static inline enum verdict verdict_of_both(enum verdict a, enum verdict b)
{
    return a < b ? a : b;
}

/* Judges those on an item, or all the others. The pool is left as it was. */
enum verdict conditions_judge(const struct task *task, bool of_item, const struct template_values *values,
                              const struct json_pool *pool, struct error *err);

#endif
