/* A command's connection to the broker: its options, and one wait for messages, time and signals alike. */
#ifndef SLMCTL_CONNECTION_H
#define SLMCTL_CONNECTION_H

#include <pthread.h>
#include <stdatomic.h>

#include "cli.h"
#include "daemon/config/config.h"
#include "daemon/mqtt/client.h"
#include "daemon/mqtt/topic.h"

#define CONNECTION_MAX_FILTERS 8

struct connection {
    /* The caller sets these, and zeroes the rest. */
    json_t *flags;              /* the values of the options; closing frees them */
    uint32_t max_message_bytes; /* larger ones are passed over; 0: no limit */
    bool has_terminal;          /* watch standard input, and take SIGHUP as an event too */

    struct config config;
    struct mqtt *mqtt;
    struct mqtt_options options;
    struct mqtt_filter filters[CONNECTION_MAX_FILTERS];
    char filter_texts[CONNECTION_MAX_FILTERS][TOPIC_SIZE];
    size_t n_filters;
    char client_id[32];
    bool is_connected, was_connected, was_interrupted;
    double reconnect_ms; /* when the next attempt is due; infinite while one is under way */
    int arrival_fd, signal_fd;
    json_t *current; /* the entry that the caller holds */
    json_t *outbox;  /* [topic, payload], oldest first */
    atomic_size_t n_unacknowledged;
    pthread_mutex_t lock;
    json_t *inbox; /* under the lock: [topic, message, retained] or [null, why a publish was refused] */
};

enum event {
    EVENT_FAILED = -1, /* a signal too, and a first connection that cannot be made */
    EVENT_CONNECTED,   /* before any message of that connection */
    EVENT_LOST,        /* *err says why. It connects again by itself */
    EVENT_MESSAGE,
    EVENT_TIMEOUT,
    EVENT_KEY, /* can be read from the terminal */
};

/* A message on <prefix>/<node>/<leaf>, borrowed until the next wait. Payloads that are neither a JSON object
 * nor empty are passed over. */
struct received {
    char node[NAME_SIZE];
    const char *leaf;
    json_t *json; /* NULL for an empty payload, which clears a retained message */
    bool retained;
};

/* A group: -c, and the options that override what it says. */
extern const struct cli_option connection_options[];

int connection_configure(struct connection *connection, struct error *err);
/* Adds a filter below the prefix, before connection_open. The command goes on if the broker refuses an
 * optional one. */
__attribute__((format(printf, 3, 4))) void connection_add_filter(struct connection *connection,
                                                                 bool is_optional, const char *fmt, ...);
/* Starts connecting and subscribing. From here on SIGINT and SIGTERM are events. */
int connection_open(struct connection *connection, struct error *err);
/* Ends the command, however far it came: reports the failure if there is one, waits a moment for the broker
 * to take what was published, and returns the exit status. */
int connection_close(struct connection *connection, const struct error *failure);
/* The deadline is on the clock of monotonic_ms. *message is zeroed, except with EVENT_MESSAGE. */
enum event connection_wait(struct connection *connection, double deadline_ms, struct received *message,
                           struct error *err);
/* At QoS 1 and in order. What the broker cannot take yet goes out during later waits; what is on
 * its way when the connection breaks may be lost. */
int connection_publish(struct connection *connection, const char *topic, const char *payload,
                       struct error *err);
/* The advice is added to the message. */
int connection_fail_no_node(const struct connection *connection, const char *advice, struct error *err);

#endif
