/* What a request asks for, read from its payload. */
#ifndef SLMD_REQUEST_PARSE_H
#define SLMD_REQUEST_PARSE_H

#include "daemon/config/task.h"
#include "daemon/core/stats.h"
#include "daemon/request/peek.h"
#include "daemon/search/documents.h"
#include "daemon/util/json_pool.h"

#define MAX_WARNINGS 8

struct warnings {
    char texts[MAX_WARNINGS][96];
    size_t n_texts;
};

/* A payload, and how it came. */
struct source {
    struct slice payload;
    const char *client;      /* NULL for the operator */
    const struct task *task; /* if set, the payload is data for it, and never a request object */
    const char *topic;       /* that the task got it on, or NULL */
    bool is_sample;          /* the payload stands for all that the task's prompt takes in */
};

/* Its texts lie in the payload, the configuration or the pool. */
struct question {
    struct generation settings;
    const struct task *task;  /* or NULL */
    struct message *messages; /* with the system prompt, if there is one, and the task's */
    size_t n_messages;
    size_t first_own; /* of the messages: where those of the payload begin */
    struct passage *passages;
    size_t n_passages;
    struct warnings warnings;
    enum reply_code refusal; /* what an ERR_INVALID comes to */
};

/* ERR_LIMIT: the tree does not fit the pool. Other errors name the field. The warnings, the task and the
 * refusal are valid either way. A task's prompt template is not applied yet. */
int question_parse(struct question *question, const struct source *source, const struct config *config,
                   struct json_pool *pool, struct error *err);
/* After json_pool_take or json_pool_parse has failed: says why. `error` is NULL for the first. Yields -1. */
int question_fail_json(const struct json_pool *pool, const json_error_t *error, struct error *err);

/* Repeats are dropped. When the list is full, its last entry says so. */
void warnings_add(struct warnings *warnings, const char *fmt, ...) __attribute__((format(printf, 2, 3)));

#endif
