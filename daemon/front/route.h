/* Who asked, and where the replies go. */
#ifndef SLMD_FRONT_ROUTE_H
#define SLMD_FRONT_ROUTE_H

#include "daemon/config/task.h"
#include "daemon/request/peek.h"

#define SHARED_FILTER_SIZE (sizeof "$share/" + NAME_SIZE + TOPIC_SIZE)
/* Correlation Data up to this size is free; more of it counts towards a request's size. */
#define ROUTE_FREE_CORRELATION_BYTES 1024

struct route {
    char client[NAME_SIZE], id[NAME_SIZE];
    bool via_pool;                   /* it came under the pool's name, and is answered under that */
    bool has_own_id;                 /* so it may come again, and its answer is stored */
    uint64_t digest;                 /* of the payload, with has_own_id */
    char response_topic[TOPIC_SIZE]; /* an allowed Response Topic, a task's `publish`, or empty */
    const char *correlation;         /* or NULL */
    size_t n_correlation_bytes;
    /* Of a message that a task subscribes to; the task is NULL for a request. */
    const struct task *subscriber;
    char input_topic[TOPIC_SIZE];
    struct slice input;
};

enum reply_kind { REPLY_TOKEN, REPLY_DONE, REPLY_ERROR };

/* Sets the client from what follows B/request or B/cancel in a topic. After a failure it is the nearest
 * usable name, for the error to go to. */
int route_set_client(struct route *route, const char *rest, struct error *err);
/* Takes a Response Topic, if this client may use it. */
int route_set_response_topic(struct route *route, const struct config *config, const char *topic,
                             size_t n_bytes, struct error *err);
/* Whether the answer is published alone, in place of a done message. */
bool route_is_bare(const struct route *route);
void route_reply_topic(const struct route *route, const struct config *config, enum reply_kind kind,
                       char topic[TOPIC_SIZE]);
/* B/<leaf> */
void route_node_topic(const struct config *config, const char *leaf, char topic[TOPIC_SIZE]);
/* The same under the pool's name. */
void route_pool_topic(const struct config *config, const char *leaf, char topic[TOPIC_SIZE]);
/* The filter as a subscription that the members of the pool share. */
void route_shared_filter(const struct config *config, const char *filter, char shared[SHARED_FILTER_SIZE]);

#endif
