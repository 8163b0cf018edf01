/* A command's connection to the broker: its flags, and one wait for messages, time and signals alike. */
#ifndef SLMCTL_LINK_H
#define SLMCTL_LINK_H

#include <jansson.h>

#include "cli.h"
#include "daemon/config/config.h"
#include "daemon/request/peek.h"

#define LINK_N_OPTIONS 9

/* The values of the connection flags; NULL where not given. */
struct link_flags {
    const char *values[LINK_N_OPTIONS];
};

/* Fills LINK_N_OPTIONS entries: -c, and the flags that override what it says. */
void link_describe_flags(struct link_flags *flags, struct cli_option *options);
/* Call config_free whatever the outcome. */
int link_configure(struct config *config, const struct link_flags *flags, struct error *err);
bool link_has_file(const struct link_flags *flags);

enum link_event {
    LINK_FAILED = -1,
    LINK_CONNECTED, /* before any message of that connection */
    LINK_LOST,      /* *err says why. The link connects again by itself */
    LINK_MESSAGE,
    LINK_TIMEOUT,
    LINK_INTERRUPTED,
    LINK_TERMINAL, /* a key can be read */
};

/* Borrowed until the next wait. Payloads that are neither a JSON object nor empty are passed over. */
struct link_message {
    const char *topic;
    const json_t *json; /* NULL for an empty payload, which clears a retained message */
    bool retained;
};

struct link_options {
    const struct mqtt_settings *settings;
    const char *const *filters;
    size_t n_filters;
    uint32_t max_message_bytes; /* larger ones are passed over; 0: no limit */
    bool has_terminal;          /* watch standard input, and take SIGHUP and SIGQUIT as events too */
};

struct link;

/* Starts connecting and subscribing; what the options point to is borrowed. From here on SIGINT and SIGTERM
 * are events. */
int link_open(struct link **out, const struct link_options *options, struct error *err);
void link_close(struct link *link);
/* The deadline is on the clock of monotonic_ms. It is a failure if the first connection cannot be made. */
enum link_event link_wait(struct link *link, double deadline_ms, struct link_message *message,
                          struct error *err);
/* The level after the prefix in a topic that has it. Returns the rest, such as "/status". */
const char *link_split_topic(const char *topic, const char *prefix, struct slice *node);
/* At QoS 1 and in order. What the broker cannot take yet goes out during later waits; what is on
 * its way when the connection breaks may be lost. */
int link_publish(struct link *link, const char *topic, const char *payload, struct error *err);
/* Waits until the broker has acknowledged every publish, passing over what arrives. */
void link_drain(struct link *link, double deadline_ms);

#endif
