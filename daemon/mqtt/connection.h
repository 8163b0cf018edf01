/* What client.c, subscriptions.c and publish.c share. */
#ifndef SLMD_MQTT_CONNECTION_H
#define SLMD_MQTT_CONNECTION_H

#include <MQTTAsync.h>
#include <pthread.h>

#include "daemon/mqtt/paho_shim.h"

/* What the broker allows. paho ignores all of it, and the broker ends the connection over a breach. */
struct broker_limits {
    uint32_t max_packet_bytes, max_in_flight, keepalive_s, max_qos, may_retain;
};

/* What paho's callbacks have reported of the present attempt. */
struct events {
    bool connected, failed, is_session_present;
    struct broker_limits limits;
    char cause[256];
};

/* A publish whose outcome is awaited; free while its id is 0. */
struct in_flight_slot {
    struct mqtt *mqtt;
    uint64_t id;
    size_t n_bytes;
};

struct mqtt {
    struct paho_shim shim;
    struct acks *acks; /* NULL unless they are deferred */
    char name[BROKER_MAX_URL];
    struct subscription *subscriptions;
    size_t n_subscriptions;
    struct mqtt_options options;
    char password[BROKER_MAX_PASSWORD];
    int wake_fd;
    MQTTAsync client; /* made anew for each attempt, since a client keeps its version */
    enum mqtt_state state;
    enum mqtt_version version;
    struct broker_limits limits;
    bool subscribing, one_at_a_time, is_session_present;
    bool doubts_refusal, has_asked_twice; /* of version 5, since mqtt_connect */
    double deadline_ms;

    pthread_mutex_t lock; /* for the rest. Never held across a call of paho, whose own lock callbacks hold. */
    struct events events;
    struct in_flight_slot slots[MQTT_WINDOW_MESSAGES];
};

/* Ends the connection. The first cause is kept, which is the most telling. */
__attribute__((format(printf, 2, 3))) void mqtt_fail(struct mqtt *mqtt, const char *fmt, ...);

/* Takes the options' filters; false if there is no memory. */
bool subscriptions_init(struct mqtt *mqtt);
/* Sends what the broker has not yet granted. */
void subscriptions_ask(struct mqtt *mqtt);
/* Between two connections. */
void subscriptions_reset(struct mqtt *mqtt);

#endif
