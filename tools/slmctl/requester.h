/* What every requester does: connecting, finding the node or pool to ask, and watching that it stays up. */
#ifndef SLMCTL_REQUESTER_H
#define SLMCTL_REQUESTER_H

#include "daemon/front/route.h"
#include "link.h"
#include "retry.h"

#define EXIT_INTERRUPTED 130
#define REQUESTER_N_OPTIONS (3 + RETRY_N_OPTIONS + LINK_N_OPTIONS)

struct requester {
    /* From the command line. */
    struct link_flags flags;
    struct config config;
    const char *node; /* or a pool; NULL until found, if not given */
    const char *client;
    float timeout_s;
    struct retry_policy policy;

    const char *preferred_node; /* taken if there are several; or NULL */
    char nonce[17];             /* for ids that no other run uses */
    char filter_texts[3][TOPIC_SIZE];
    const char *filters[3];
    struct link *link;
    json_t *statuses, *infos; /* the latest of each node, by its name */
    bool was_interrupted;
    bool is_cut_off; /* the broker is away */
    bool is_excused; /* a node that is missing may only be on its way back to the broker */
    double excused_until_ms;
};

/* Sets the defaults, and fills REQUESTER_N_OPTIONS entries. */
void requester_describe_flags(struct requester *requester, const char *client, struct cli_option *options);
/* After the flags are parsed; ERR_SETTING blames one. Call requester_close whatever the outcome. */
int requester_configure(struct requester *requester, struct error *err);
/* Subscribes to B/response/<replies>, and returns when there is somebody up to ask. */
int requester_connect(struct requester *requester, const char *replies, double deadline_ms,
                      struct error *err);
/* Waits a moment for the broker to take what was published. */
void requester_close(struct requester *requester);

/* Waits for one event; a signal fails. LINK_MESSAGE with a NULL reply->json is news that it has noted itself,
 * after which requester_check is due. LINK_CONNECTED: after an outage, the node can be reached again, and
 * what was sent before may be lost. */
enum link_event requester_next(struct requester *requester, double until_ms, struct link_message *reply,
                               struct error *err);
/* To B/<kind>/<client>. */
int requester_publish(struct requester *requester, const char *kind, const char *client, const char *payload,
                      struct error *err);
/* Fails if the node is down, or every member of the pool. */
int requester_check(const struct requester *requester, struct error *err);
/* Whether this node, such as the member that was answering, has announced that it is down. */
bool requester_has_lost(const struct requester *requester, const char *node);

/* Parts of a reply: "" and 0 where there is none. */
const char *reply_string(const json_t *object, const char *key);
double reply_number(const json_t *final, const char *section, const char *key);
bool reply_is_final(const json_t *reply);
/* Fails, saying that the broker has stayed away. */
int requester_fail_cut_off(const struct requester *requester, struct error *err);

#endif
