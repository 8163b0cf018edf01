/* Many requesters on one connection, each sending its next request when the last has ended. */
#ifndef SLMCTL_LOAD_DRIVE_H
#define SLMCTL_LOAD_DRIVE_H

#include <stdio.h>

#include "tally.h"
#include "tools/slmctl/requester.h"

struct load {
    struct requester requester;
    uint32_t n_clients, n_requests;
    uint32_t max_tokens; /* or 0 */
    json_t *prompts;     /* request objects, used in rotation */
    FILE *finals;        /* or NULL */
    struct tally tally;
};

/* Fails if the run cannot go on, and then cancels what is under way. Failed requests are only counted. */
int drive(struct load *load, struct error *err);

#endif
