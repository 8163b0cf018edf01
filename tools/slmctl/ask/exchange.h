/* One question over MQTT: finding the node, sending the request, and printing what comes back. */
#ifndef SLMCTL_ASK_EXCHANGE_H
#define SLMCTL_ASK_EXCHANGE_H

#include <jansson.h>

#include "daemon/config.h"

#define EXIT_INTERRUPTED 130

struct question {
    const struct config *config; /* the broker and the prefix */
    const char *node;            /* NULL: the only one there is */
    const char *preferred_node;  /* taken if there are several; or NULL */
    const char *client;
    json_t *request; /* gets its id here */
    float timeout_s;
    bool as_json, show_stats;
};

/* Reports failures itself, and returns the exit status. */
int exchange_run(const struct question *question);

#endif
