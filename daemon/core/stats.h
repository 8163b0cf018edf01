/* What the daemon counts for its telemetry. Any thread may call these. */
#ifndef SLMD_CORE_STATS_H
#define SLMD_CORE_STATS_H

#include "daemon/request/result.h"

#define STATS_WINDOW 100 /* the latest answers, over which speeds are given */

enum counter {
    COUNT_REQUESTS,
    COUNT_DROPPED,
    COUNT_LOST,
    COUNT_REPLAYED,
    COUNT_RECONNECTS,
    COUNT_PROMPT_TOKENS,
    COUNT_CACHED_TOKENS,
    COUNT_COMPLETION_TOKENS,
    COUNT_DRAFTED_TOKENS,
    COUNT_ACCEPTED_TOKENS,
    COUNT_KV_USED_BYTES,
    COUNT_BACKLOG,
    COUNT_STEP_MS, /* this and the rest are times */
    COUNT_SAMPLE_MS,
    COUNT_PUBLISH_MS, /* CPU time: the worker's for writing replies, and all of the main thread's and paho's
                       */
    COUNT_MISSED_DRAFT_MS,
    N_COUNTERS
};

/* What becomes of a task's messages and calls. */
enum task_counter {
    TASK_RECEIVED,
    TASK_FILTERED,
    TASK_DONE,
    TASK_DOUBTFUL,
    TASK_FAILED,
    TASK_LOST,
    N_TASK_COUNTERS
};

/* For free; NULL if there is no memory. */
struct stats *stats_new(void);
/* Returns the new total. */
double stats_add(struct stats *stats, enum counter counter, double amount);
void stats_set(struct stats *stats, enum counter counter, double value);
void stats_add_error(struct stats *stats, enum result_code code);
void stats_add_result(struct stats *stats, const struct result *result);
void stats_count_task(struct stats *stats, const char *task, enum task_counter counter);
/* Gives each of these tasks its counters. Those of a task that stays go on; the others are dropped. */
void stats_set_tasks(struct stats *stats, const struct task_set *set);
/* Adds the keys of the telemetry. */
void stats_write(struct stats *stats, json_t *object);

#endif
