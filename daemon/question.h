/* What a request asks for, read from its payload. */
#ifndef SLMD_QUESTION_H
#define SLMD_QUESTION_H

#include "daemon/config.h"
#include "daemon/json_pool.h"
#include "daemon/payload.h"

#define MAX_WARNINGS 8

struct warnings {
    char texts[MAX_WARNINGS][96];
    size_t n_texts;
};

/* Its texts lie in the payload, the defaults or the pool. */
struct question {
    struct generation settings;
    bool stream_asked;        /* the request itself says "stream": true */
    struct message *messages; /* with the system prompt, if there is one */
    size_t n_messages;
    struct warnings warnings;
};

/* ERR_LIMIT: the tree does not fit the pool. Other errors name the field. The warnings are valid either way.
 */
int question_parse(struct question *question, struct payload payload, const struct generation *defaults,
                   struct json_pool *pool, struct error *err);

/* Repeats are dropped. When the list is full, its last entry says so. */
void warnings_add(struct warnings *warnings, const char *fmt, ...) __attribute__((format(printf, 2, 3)));

#endif
