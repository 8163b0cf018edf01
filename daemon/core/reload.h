/* SIGHUP, as the worker sees it. New tasks and defaults that fit the plan apply at once. Anything else takes
 * a switch: the requests accepted so far end on the present engine, and later ones wait for the next. */
#ifndef SLMD_CORE_RELOAD_H
#define SLMD_CORE_RELOAD_H

#include "daemon/core/service.h"
#include "daemon/core/stage.h"

struct reload {
    struct service *service;
    struct stage *stage;
    bool is_switching;
    /* For the switch: */
    struct model_watch watch;
    struct bounds bounds;
};

enum reload_news {
    RELOAD_NOTHING,
    RELOAD_APPLIED,    /* the newest edition runs on the present engine */
    RELOAD_SWITCH_DUE, /* the present engine has no request left; switch, and call reload_end */
};

/* In every round: frees the editions that are done with, and reloads if that is asked for. */
enum reload_news reload_tend(struct reload *reload);
/* `failure` is NULL after a success. */
void reload_end(struct reload *reload, const struct error *failure);

#endif
