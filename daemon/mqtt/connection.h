/* What the files of the MQTT client share. */
#ifndef SLMD_MQTT_CONNECTION_H
#define SLMD_MQTT_CONNECTION_H

#include <MQTTAsync.h>
#include <pthread.h>

#include "daemon/mqtt/paho_shim.h"
#include "daemon/mqtt/topic.h"

#define SHARE "$share/"

/* What the broker allows. paho ignores all of it, and the broker ends the connection over a breach. */
struct broker_limits {
    uint32_t max_packet_bytes, max_in_flight, keepalive_s, max_qos, may_retain, may_share;
};

/* What paho's callbacks have reported of the present attempt. */
struct events {
    bool connected, failed, is_session_present, is_over_quota;
    struct broker_limits limits;
    char cause[256];
};

/* A publish whose outcome is awaited; free while its id is 0. */
struct in_flight_slot {
    struct mqtt *mqtt;
    uint64_t id;
    size_t n_bytes;
};

enum probe_kind { ASK_PLAIN, ASK_DOT, ASK_SPACE, ASK_SHARED, SEND_SHARED, SEND_PLAIN, N_QUESTIONS };
enum probe_answer { ANSWER_NONE, ANSWER_AWAITED, ANSWER_YES, ANSWER_NO };

struct probe {
    char topic[TOPIC_SIZE / 2];
    struct probe_question {
        _Atomic enum probe_answer answer;
        int wake_fd;
    } questions[N_QUESTIONS];
    _Atomic bool has_plain_echo, has_shared_echo;
};

struct mqtt {
    struct paho_shim shim;
    struct acks *acks; /* NULL unless they are deferred */
    char name[BROKER_MAX_URL];
    struct mqtt_options options;
    char password[BROKER_MAX_PASSWORD];
    int wake_fd;
    MQTTAsync client; /* made anew for each attempt, since a client keeps its version */
    enum mqtt_state state;
    enum mqtt_version version;
    struct broker_limits limits;
    bool subscribing;
    _Atomic bool is_session_present; /* at every attempt since mqtt_connect, so none of them has begun it */
    bool doubts_refusal, has_asked_twice; /* of version 5, since mqtt_connect */
    double patience_ms;                   /* for an answer to version 5, before 3.1.1 is tried */
    _Atomic double progress_ms; /* of the attempt: the latest step or message, since answers wait behind
                                   queued messages */
    struct probe probe;
    bool may_probe;
    const char *_Atomic banned; /* characters that this broker takes in no topic */

    pthread_mutex_t lock; /* for the rest. Never held across a call of paho, whose own lock callbacks hold. */
    struct events events;
    struct subscription *subscriptions;
    size_t n_subscriptions;
    struct in_flight_slot slots[MQTT_WINDOW_MESSAGES];
};

/* Ends the connection. The first cause is kept, which is the most telling. */
__attribute__((format(printf, 2, 3))) void mqtt_fail(struct mqtt *mqtt, const char *fmt, ...);

static inline bool mqtt_is_passing_refusal(enum MQTTReasonCodes code)
{
    return code == MQTTREASONCODE_QUOTA_EXCEEDED || code == MQTTREASONCODE_MESSAGE_RATE_TOO_HIGH ||
           code == MQTTREASONCODE_SERVER_BUSY;
}

/* Takes the options' filters; false if there is no memory. */
bool subscriptions_init(struct mqtt *mqtt);
/* Sends what the broker has not yet granted. */
void subscriptions_ask(struct mqtt *mqtt);
/* Between two connections. */
void subscriptions_reset(struct mqtt *mqtt);
bool subscriptions_are_shared(const struct mqtt *mqtt);
/* On paho's thread: spells the topic as the filter does that brought it. */
void subscriptions_restore_topic(struct mqtt *mqtt, char *topic);

/* Between two connections. The topic may be NULL. */
void probe_reset(struct probe *probe, const char *topic);
/* Sends what is due, and returns whether the probe is over. */
bool probe_advance(struct mqtt *mqtt);
const char *probe_banned_characters(const struct probe *probe);
/* On paho's thread: whether the message was the probe's. */
bool probe_take_message(struct mqtt *mqtt, const char *topic);
/* This may turn true a moment after the probe is over. */
bool probe_lacks_sharing(const struct probe *probe);

#endif
