/* Who asked, and where the replies go. */
#ifndef SLMD_REQUEST_ROUTE_H
#define SLMD_REQUEST_ROUTE_H

#include "base/slice.h"
#include "daemon/config/task.h"
#include "daemon/config/template.h"

/* Correlation Data up to this size is free; more of it counts towards a request's size. */
#define ROUTE_FREE_CORRELATION_BYTES 1024

struct route {
    char client[NAME_SIZE], id[NAME_SIZE];
    bool via_pool;                   /* it came under the pool's name, and is answered under that */
    bool is_task;                    /* the client is a task that subscribes */
    bool is_for_review;              /* its result is doubtful, and kept from `publish` */
    char response_topic[TOPIC_SIZE]; /* an allowed Response Topic, or empty */
    struct slice correlation;        /* its text may be NULL */
};

struct request;
enum reply_kind { REPLY_TOKEN, REPLY_DONE, REPLY_ERROR };

/* Sets the client from what follows B/request or B/cancel in a topic. After a failure it is the nearest
 * usable name, for the error to go to. */
int route_set_client(struct route *route, const struct config *config, const char *rest, struct error *err);
/* The client of a job is its task. */
void route_set_task(struct route *route, const struct task *task);
/* Takes a Response Topic, if this client may use it. */
int route_set_response_topic(struct route *route, const struct config *config, struct slice topic,
                             struct error *err);
/* What the templates of a subscriber's job are filled with. */
void route_job_values(const struct request *job, const char *node, struct template_values *values);
/* A job's error goes among the daemon's own topics if its payload cannot fill in the task's. */
void route_reply_topic(const struct request *request, const struct config *config, enum reply_kind kind,
                       char topic[TOPIC_SIZE]);
bool route_retains(const struct request *request, enum reply_kind kind);
/* <prefix>/<node>/<leaf>, or the same under the pool's name. */
void route_own_topic(const struct config *config, bool of_pool, enum topic_leaf leaf, char topic[TOPIC_SIZE]);

#endif
