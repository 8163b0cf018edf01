/* What the two halves of an MQTT connection share: mqtt.c makes it, and mqtt_message.c carries messages. */
#ifndef SLMD_MQTT_CONNECTION_H
#define SLMD_MQTT_CONNECTION_H

#include <MQTTAsync.h>
#include <pthread.h>

#include "daemon/mqtt/client.h"
#include "daemon/mqtt/paho_shim.h"
#include "daemon/mqtt/url.h"

/* What the broker allows. paho ignores all of it, and the broker ends the connection over a breach. */
struct mqtt_terms {
    uint32_t max_packet_bytes, max_in_flight, keepalive_s, max_qos, may_retain;
};

/* What paho's callbacks have reported of the present attempt. */
struct mqtt_news {
    bool connected, failed;
    bool hung_up; /* the broker closed the socket instead of answering CONNECT */
    int refusal;  /* the code of a refusing CONNACK */
    struct mqtt_terms terms;
    char cause[256];
};

/* A publish whose outcome is awaited; free while its id is 0. */
struct mqtt_receipt {
    struct mqtt *mqtt;
    uint64_t id;
    size_t n_bytes;
};

struct subscription {
    struct mqtt *mqtt;
    const char *filter;
    bool is_optional;
    enum subscription_state { UNASKED, ASKED, GRANTED, REFUSED } state;
};

struct mqtt {
    struct paho_shim shim;
    char name[BROKER_MAX_URL];
    struct subscription *subscriptions;
    size_t n_subscriptions;
    struct mqtt_options options;
    char password[BROKER_MAX_PASSWORD];
    int wake_fd;
    MQTTAsync client; /* made anew for each attempt: a client keeps its version, and its largest buffer */
    enum mqtt_state state;
    enum mqtt_version version;
    struct mqtt_terms terms;
    bool subscribing, one_at_a_time;
    bool doubts_refusal, has_asked_twice; /* of version 5, since mqtt_connect */
    double deadline_ms;

    pthread_mutex_t lock; /* for the rest. Never held across a call of paho, whose own lock callbacks hold. */
    struct mqtt_news news;
    struct mqtt_receipt receipts[MQTT_WINDOW_MESSAGES];
};

void mqtt_note_broken(struct mqtt *mqtt);
int mqtt_on_arrival(void *context, char *topic, int n_topic_bytes, MQTTAsync_message *arrived);

#endif
