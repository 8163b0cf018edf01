/* A request, from the bytes that arrived to what the engine can start. It is a caller's question, or a
 * message that a task subscribes to. */
#ifndef SLMD_REQUEST_REQUEST_H
#define SLMD_REQUEST_REQUEST_H

#include "daemon/request/route.h"
#include "daemon/search/documents.h"

#define MAX_WARNINGS 8
#define REQUEST_FAULT_MARK                                                                                   \
    '!' /* starts an item that is no JSON, but says why the message could not be read */

/* The errors of the protocol. */
enum result_code {
    CODE_BAD_REQUEST,
    CODE_TOO_LARGE,
    CODE_CONTEXT_OVERFLOW,
    CODE_UNKNOWN_TASK,
    CODE_FORBIDDEN_TOPIC,
    CODE_NO_SOURCES,
    CODE_OUT_OF_RANGE,
    CODE_INCOMPLETE,
    CODE_BUSY,
    CODE_EXPIRED,
    CODE_CANCELLED,
    CODE_SHUTTING_DOWN,
    CODE_INTERNAL,
    N_RESULT_CODES,
};

struct warnings {
    char texts[MAX_WARNINGS][96];
    size_t n_texts;
};

struct request {
    /* How it came. */
    struct slice payload;
    const struct task *subscriber; /* if set, the payload is data for this task, and never a request object */
    const char *topic;             /* that the subscriber got it on, or NULL */
    struct slice item;             /* of a subscriber with `each`, as JSON; or empty */
    bool clears;                   /* it asks nothing, and only clears the subscriber's retained result */
    struct route route;            /* its client is empty for the operator */
    bool has_own_id;               /* so it may come again */
    int priority;                  /* from a first look, until it is prepared */
    int64_t job;                   /* its number in the backlog, or 0 */
    uint64_t crash_key;            /* see core/crashes.h */
    bool is_barred;                /* it has crashed the daemon, so its payload must not be parsed */
    double arrival_ms, deadline_ms;
    double away_ms; /* that it may have waited at the broker before it arrived */

    /* What request_prepare adds. The first three are valid after a failure too. */
    const struct task *task; /* the subscriber, the task that it names, or NULL */
    struct warnings warnings;
    enum result_code refusal; /* after a failure */
    const char *node;
    /* The texts and trees of these two last only until the next request is prepared. */
    struct generation generation;
    struct engine_request input;
    struct passage *passages;
    size_t n_passages;
    struct engine_prepared *prepared;
    char revision[13]; /* of its task: a hash of the settings, the model and the adapter; or empty */

    /* What has been streamed. It outlasts an interruption, after which the same text comes again. */
    uint32_t n_token_messages;
    size_t n_streamed_bytes[2]; /* of the text and of the thoughts */
};

/* Whether it has an item of a task's `each`. Its payload is then what the templates use of the message. */
static inline bool request_has_item(const struct request *request)
{
    return request->item.n_bytes > 0 && request->item.text[0] != REQUEST_FAULT_MARK;
}

/* Repeats are dropped. When the list is full, its last entry says so. */
void warnings_add(struct warnings *warnings, const char *fmt, ...) __attribute__((format(printf, 2, 3)));

#endif
