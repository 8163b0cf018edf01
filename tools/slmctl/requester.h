/* The requester's side of the protocol, for ask and load: it finds the node or pool, sends requests, and
 * sends them again after a retryable error or a silence. The id stays the same, so a node that has the
 * request joins the two, and one that has answered it replays the answer. */
#ifndef SLMCTL_REQUESTER_H
#define SLMCTL_REQUESTER_H

#include "connection.h"

/* A client has one request out at a time. Times are on the clock of monotonic_ms. */
struct client {
    char name[NAME_SIZE], id[NAME_SIZE];
    char *payload;                                /* NULL while it has no request */
    double start_ms, first_token_ms, deadline_ms; /* first_token_ms is 0 without a stream */
    double retry_ms;                              /* when to send it again; infinite for never */
    uint32_t n_errors, n_silences;                /* the retries so far, by cause */
    bool is_pausing;                              /* after an error */
    char streamer[NAME_SIZE];                     /* the node whose stream is followed, or empty */
    double next_seq;
};

struct requester {
    struct connection connection;
    const char *node;        /* or a pool; NULL until found, if not given */
    const char *client_name; /* the caller sets the default */
    double timeout_s, silence_s, max_retries;
    char nonce[17];           /* for ids that no other run uses */
    json_t *statuses, *infos; /* the latest of each node, by its name */
    bool is_unheard;          /* the broker has no status at all, so the node counts as up until a silence */
    bool is_cut_off;          /* the broker is away */
    double excused_until_ms;  /* or 0: so long a missing node may only be on its way back to the broker */
    struct client *clients;
    size_t n_clients, n_sent, n_retries;
};

/* A group whose values are connection.flags. */
extern const struct cli_option requester_options[];

/* Returns when there is somebody up to ask. With n_numbered 0 there is one client, for one request; else so
 * many, with numbers after their name. Call requester_close whatever the outcome. */
int requester_open(struct requester *requester, size_t n_numbered, struct error *err);
/* Cancels the requests that are out, and goes on as connection_close does. */
int requester_close(struct requester *requester, const struct error *failure);
/* Gives the request its id. */
int requester_send(struct requester *requester, struct client *client, json_t *request, struct error *err);
/* Waits for the next token of a stream that has had no gap, or for a request's end, after which the client
 * has no payload and *reply is the final, or NULL after a timeout. The reply is borrowed until the next wait.
 * Returns its client, or NULL after a failure or a signal. */
struct client *requester_wait(struct requester *requester, const json_t **reply, struct error *err);
/* Fails, saying what is late: the broker, or the node. */
int requester_fail_late(const struct requester *requester, struct error *err);

/* 0 where there is none. */
double final_number(const json_t *final, const char *section, const char *key);

#endif
