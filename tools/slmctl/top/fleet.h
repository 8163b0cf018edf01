/* What is known of each node, from its status, info and telemetry. All texts are as the network gave them. */
#ifndef SLMCTL_TOP_FLEET_H
#define SLMCTL_TOP_FLEET_H

#include "tools/slmctl/link.h"

#define FLEET_MAX_NODES 10000
#define NODE_TEXT_SIZE 256

/* From none to the worst. */
enum trouble {
    TROUBLE_NONE,
    TROUBLE_RESTARTED,
    TROUBLE_ERRORS,
    TROUBLE_QUEUE,
    TROUBLE_RELOAD,
    TROUBLE_MEMORY,
    TROUBLE_STALE,
    TROUBLE_DOWN,
};

/* A figure that is not known is NAN. */
struct telemetry {
    double rss_bytes, limit_bytes, n_waiting, n_running, n_requests, n_errors;
    double decode_tok_s, ttft_p50_ms, ttft_p95_ms;
};

/* Times are on the clock of monotonic_ms, since the nodes' own clocks may be wrong; NAN is never. */
struct node {
    char name[NAME_SIZE], status[16], reason[NODE_TEXT_SIZE], boot_id[32];
    char model[NODE_TEXT_SIZE], sha256[65], pool[NAME_SIZE], reload_error[NODE_TEXT_SIZE];
    double max_waiting, interval_ms;
    struct telemetry telemetry;
    double reported_ms; /* the last telemetry */
    double expected_ms; /* that, or when its status last changed */
    double restarted_ms, erred_ms;
};

struct fleet {
    struct node *nodes;
    size_t n_nodes, capacity;
    bool has_overflowed; /* there are nodes that found no room */
};

void fleet_free(struct fleet *fleet);
/* Takes any message on <prefix>/+/status, info or telemetry. */
void fleet_note(struct fleet *fleet, const char *prefix, const struct link_message *message, double now_ms);

/* An info alone, as is left of a node whose status was cleared, does not make one. */
bool node_exists(const struct node *node);
/* Whether it is up, has sent no telemetry yet, and is not overdue. */
bool node_is_awaited(const struct node *node, double now_ms);
/* Its own word, or "stale". */
const char *node_status(const struct node *node, double now_ms);
/* The worst that it has, and a description. */
enum trouble node_trouble(const struct node *node, double now_ms, char text[NODE_TEXT_SIZE]);

#endif
