/* Who asked, and where the replies go. */
#ifndef SLMD_REQUEST_ROUTE_H
#define SLMD_REQUEST_ROUTE_H

#include "base/slice.h"
#include "daemon/config/task.h"
#include "daemon/mqtt/topic.h"

/* Correlation Data up to this size is free; more of it counts towards a request's size. */
#define ROUTE_FREE_CORRELATION_BYTES 1024

struct route {
    char client[NAME_SIZE], id[NAME_SIZE];
    bool via_pool;                   /* it came under the pool's name, and is answered under that */
    bool is_task;                    /* the client is a task that subscribes */
    bool is_bare;                    /* its answer is published alone, in place of a done message */
    char response_topic[TOPIC_SIZE]; /* an allowed Response Topic, a task's `publish`, or empty */
    struct slice correlation;        /* its text may be NULL */
};

enum reply_kind { REPLY_TOKEN, REPLY_DONE, REPLY_ERROR };

/* Sets the client from what follows B/request or B/cancel in a topic. After a failure it is the nearest
 * usable name, for the error to go to. */
int route_set_client(struct route *route, const struct config *config, const char *rest, struct error *err);
/* For a job of a task that subscribes: sets the client, and the topics that follow from the message's topic
 * alone, so that the job can fail before it is prepared. It leaves the id and via_pool. */
void route_set_task(struct route *route, const struct config *config, const struct task *task,
                    const char *topic);
/* Takes a Response Topic, if this client may use it. */
int route_set_response_topic(struct route *route, const struct config *config, struct slice topic,
                             struct error *err);
void route_reply_topic(const struct route *route, const struct config *config, enum reply_kind kind,
                       char topic[TOPIC_SIZE]);
/* <prefix>/<node>/<leaf>, or the same under the pool's name. */
void route_own_topic(const struct config *config, bool of_pool, enum topic_leaf leaf, char topic[TOPIC_SIZE]);

#endif
