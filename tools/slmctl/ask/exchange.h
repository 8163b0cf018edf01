/* One question over MQTT: sending the request, again if need be, and printing what comes back. */
#ifndef SLMCTL_ASK_EXCHANGE_H
#define SLMCTL_ASK_EXCHANGE_H

#include "tools/slmctl/requester.h"

struct inquiry {
    struct requester requester;
    json_t *request; /* gets its id here */
    bool as_json, show_stats;
};

/* Reports failures itself, and returns the exit status. */
int exchange_run(struct inquiry *inquiry);

#endif
