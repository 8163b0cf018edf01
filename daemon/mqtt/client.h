/* One MQTT connection, over paho's asynchronous client: login, TLS with host name checking, version 5 falling
 * back to 3.1.1, and subscriptions made anew on every connect. When to connect again is the caller's choice.
 * A process has one at a time. One thread makes all these calls; the handlers run on paho's threads, and must
 * neither block nor call back.
 */
#ifndef SLMD_MQTT_CLIENT_H
#define SLMD_MQTT_CLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/mqtt/url.h"

/* Publishes with an id that may be on their way at once; one message may be larger by itself. */
#define MQTT_WINDOW_MESSAGES 16
#define MQTT_WINDOW_BYTES (128 << 10)

/* Among the refusals that on_published is given. */
#define MQTT_TOO_LARGE "Packet too large"
#define MQTT_OVER_QUOTA "Quota exceeded" /* which may pass */

/* Only the topic has a terminator. Under 3.1.1 properties are neither sent nor received. */
struct mqtt_message {
    const char *topic;
    const char *payload;
    size_t n_bytes;
    size_t n_cut_bytes; /* that the payload has lost on arrival, for being too long */
    int qos;
    bool retained;
    const char *correlation, *response_topic; /* or NULL */
    size_t n_correlation_bytes, n_response_topic_bytes;
    bool expires;
    uint32_t expiry_s;
    bool is_duplicate;       /* the broker may have sent it before, with the same packet id */
    uint16_t packet_id;      /* 0 at QoS 0 */
    uint64_t sequence;       /* with defers_acks and at QoS 1, greater than any before; else 0 */
    bool is_session_present; /* so it may have waited at the broker */
    /* The receiver's to set: how long it may have waited there, the same if the link may have stalled, and by
     * how much the link is behind. */
    double away_ms, unconfirmed_ms, stalled_ms;
};

struct mqtt_filter {
    const char *text;
    bool is_optional;    /* the connection is of use though the broker refuses it */
    bool skips_retained; /* asks for no replay of retained messages; under 3.1.1 they come all the same */
};

/* The filters are copied; the rest is borrowed until mqtt_close. */
struct mqtt_options {
    const struct mqtt_settings *settings;
    const char *client_id;
    const struct mqtt_filter *filters; /* subscribed in this order, at QoS 1 */
    size_t n_filters;
    const char *const
        *earlier_filters; /* that a kept session may hold. Those not among `filters` are given up */
    size_t n_earlier_filters;
    bool defers_acks;                /* a message with a sequence is acknowledged only by mqtt_acknowledge */
    const struct mqtt_message *will; /* or NULL */
    const char *probe_topic;   /* below which it may try out what a broker of version 3.1.1 lacks; or NULL */
    uint32_t max_packet_bytes; /* a longer one is cut, though not below 64 KiB. 0: no limit */
    void *context;
    void (*on_message)(void *context, const struct mqtt_message *message);
    /* A publish with an id was written (QoS 0) or acknowledged (QoS 1); `refusal` is NULL, or says why the
     * broker rejected it. Nothing is reported of publishes that a lost connection took with it. May be NULL.
     */
    void (*on_published)(void *context, uint64_t id, const char *refusal);
};

enum mqtt_state { MQTT_DOWN, MQTT_CONNECTING, MQTT_UP };

/* What the broker agreed to; valid while the connection is up. */
struct mqtt_limits {
    enum mqtt_version version;
    uint32_t max_packet_bytes;
    bool may_retain;
    const char *banned;      /* characters for which topics have TOPIC_STAND_IN on the wire; often none */
    bool is_session_present; /* the broker has kept it from an earlier connection */
};

struct mqtt;

/* What a connection may hold on the heap for incoming packets and for paho's tables. Outgoing messages and
 * OpenSSL come on top. */
size_t mqtt_heap_bytes(const struct mqtt_settings *settings, size_t max_packet_bytes);

/* Checks the settings and their files, and connects to nothing yet. It removes the proxy variables from the
 * environment, since paho would send even a loopback connection there, so call it before starting threads. */
int mqtt_open(struct mqtt **out, const struct mqtt_options *options, struct error *err);
/* Disconnects politely, which discards the will. */
void mqtt_close(struct mqtt *mqtt);

/* Drops the connection, politely if it is up, and frees all that paho holds for it. */
void mqtt_disconnect(struct mqtt *mqtt);
/* Starts one attempt, dropping any earlier connection. The password and the TLS files are read anew. */
void mqtt_connect(struct mqtt *mqtt);
/* The broker's URL, fit for a log: without the path and query, which may hold a token. */
const char *mqtt_name(const struct mqtt *mqtt);
/* Readable when mqtt_poll has something to do. While connecting, poll at least once a second all the same. */
int mqtt_fd(const struct mqtt *mqtt);
/* Moves the attempt on. MQTT_UP: connected and subscribed. With MQTT_DOWN, *err says why: ERR_BUSY if it was
 * over a quota. */
enum mqtt_state mqtt_poll(struct mqtt *mqtt, struct error *err);
/* Whether the broker has yet to answer a subscription. */
bool mqtt_is_subscribing(struct mqtt *mqtt);
/* Copies these in place of the earlier filters. The connection stays, and so does each subscription that is
 * in both lists. Does nothing, and returns false, while mqtt_is_subscribing or if there is no memory. */
bool mqtt_set_filters(struct mqtt *mqtt, const struct mqtt_filter *filters, size_t n_filters);
/* Fails if the connection lacks a filter, which the broker has refused or cannot serve. mqtt_set_filters then
 * asks anew. */
int mqtt_check_filters(struct mqtt *mqtt, struct error *err);
/* The filters that a kept session may hold, to be stored as the next run's earlier_filters. NULL past the
 * last.
 */
const char *mqtt_held_filter(struct mqtt *mqtt, size_t index);
struct mqtt_limits mqtt_limits(struct mqtt *mqtt);

/* Has the messages up to that sequence acknowledged, at once and without blocking. Those of an earlier
 * connection are passed over: a kept session gets them again. */
void mqtt_acknowledge(struct mqtt *mqtt, uint64_t sequence);

/* Copies the message and queues it. An id other than 0 is handed to on_published. ERR_INVALID: the broker
 * would end the connection over this message (its topic, or its size). ERR_IO: not now. */
int mqtt_publish(struct mqtt *mqtt, const struct mqtt_message *message, uint64_t id, struct error *err);

#endif
