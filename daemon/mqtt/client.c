/* An MQTT connection: CONNECT in the best version that the broker speaks, the subscriptions, and publishing.
 * paho's own reconnection is not used: it is silent about failures, and stops when the wall clock steps back.
 */
#include "daemon/mqtt/client.h"

#include <MQTTAsync.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/mqtt/paho_shim.h"
#include "daemon/mqtt/topic.h"
#include "daemon/util/wake.h"

#define ATTEMPT_TIMEOUT_S 10
#define PAHO_BYTES MIB          /* its tables and the gaps between its blocks: measured, and about doubled */
#define REFUSED_VERSION_3_1_1 1 /* CONNACK's "unacceptable protocol version" */
#define REFUSED_SUBSCRIPTION "the broker refused the subscription to %s; check its ACL"
/* The fixed header, the lengths of topic and properties, a packet id and the heads of three properties. */
#define MAX_FRAMING_BYTES 24

/* What the broker allows. paho ignores all of it, and the broker ends the connection over a breach. */
struct broker_limits {
    uint32_t max_packet_bytes, max_in_flight, keepalive_s, max_qos, may_retain;
};

/* What paho's callbacks have reported of the present attempt. */
struct events {
    bool connected, failed;
    struct broker_limits limits;
    char cause[256];
};

/* A publish whose outcome is awaited; free while its id is 0. */
struct in_flight_slot {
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
    MQTTAsync client; /* made anew for each attempt, since a client keeps its version */
    enum mqtt_state state;
    enum mqtt_version version;
    struct broker_limits limits;
    bool subscribing, one_at_a_time;
    bool doubts_refusal, has_asked_twice; /* of version 5, since mqtt_connect */
    double deadline_ms;

    pthread_mutex_t lock; /* for the rest. Never held across a call of paho, whose own lock callbacks hold. */
    struct events events;
    struct in_flight_slot slots[MQTT_WINDOW_MESSAGES];
};

/* Keeps the first cause, which is the most telling. */
__attribute__((format(printf, 2, 3))) static void report_failure(struct mqtt *mqtt, const char *fmt, ...)
{
    pthread_mutex_lock(&mqtt->lock);
    if (!mqtt->events.cause[0]) {
        va_list args;
        va_start(args, fmt);
        vsnprintf(mqtt->events.cause, sizeof mqtt->events.cause, fmt, args);
        va_end(args);
    }
    mqtt->events.failed = true;
    pthread_mutex_unlock(&mqtt->lock);
    wake_signal(mqtt->wake_fd);
}

static void on_failure(void *context, const char *cause)
{
    report_failure(context, "%s", cause);
}

static void on_message(void *context, const struct mqtt_message *message)
{
    const struct mqtt_options *options = &((struct mqtt *)context)->options;
    if (options->on_message && !(message->retained && options->skip_retained))
        options->on_message(options->context, message);
}

/* paho sees only stand-ins for the messages, which the shim has delivered. */
static int discard_message(void *context, char *topic, int n_topic_bytes, MQTTAsync_message *message)
{
    (void)context;
    (void)n_topic_bytes;
    MQTTAsync_freeMessage(&message);
    MQTTAsync_free(topic);
    return 1; /* anything else would put it on a list without bounds */
}

/* For the files of TLS. A line of OpenSSL's is "thread:error:code:library:function:reason:file:line:". */
static int on_tls_error(const char *line, size_t n_bytes, void *context)
{
    char copy[256], *rest = copy, *reason = NULL;
    snprintf(copy, sizeof copy, "%.*s", (int)n_bytes, line);
    for (int i = 0; i < 6 && rest; i++)
        reason = strsep(&rest, ":");
    report_failure(context, "TLS failed: %s", reason);
    return 1;
}

/* The shim has usually named the cause by now. */
static void on_connect_failure(void *context, MQTTAsync_failureData *data)
{
    report_failure(context, "the attempt failed: %s", data->message ? data->message : "no reason given");
}

static void on_connect_failure5(void *context, MQTTAsync_failureData5 *data)
{
    on_connect_failure(context, &(MQTTAsync_failureData){ .message = data->message });
}

static void on_connect(void *context, MQTTAsync_successData *data)
{
    (void)data;
    struct mqtt *mqtt = context;
    pthread_mutex_lock(&mqtt->lock);
    mqtt->events.connected = true;
    pthread_mutex_unlock(&mqtt->lock);
    wake_signal(mqtt->wake_fd);
}

static void lower_to(uint32_t *limit, MQTTProperties *properties, enum MQTTPropertyCodes code)
{
    if (MQTTProperties_hasProperty(properties, code))
        *limit = (uint32_t)min_size(*limit, (uint32_t)MQTTProperties_getNumericValue(properties, code));
}

static void on_connect5(void *context, MQTTAsync_successData5 *data)
{
    struct mqtt *mqtt = context;
    pthread_mutex_lock(&mqtt->lock);
    struct broker_limits *limits = &mqtt->events.limits;
    lower_to(&limits->max_packet_bytes, &data->properties, MQTTPROPERTY_CODE_MAXIMUM_PACKET_SIZE);
    lower_to(&limits->max_in_flight, &data->properties, MQTTPROPERTY_CODE_RECEIVE_MAXIMUM);
    lower_to(&limits->keepalive_s, &data->properties, MQTTPROPERTY_CODE_SERVER_KEEP_ALIVE);
    lower_to(&limits->max_qos, &data->properties, MQTTPROPERTY_CODE_MAXIMUM_QOS);
    lower_to(&limits->may_retain, &data->properties, MQTTPROPERTY_CODE_RETAIN_AVAILABLE);
    pthread_mutex_unlock(&mqtt->lock);
    on_connect(context, NULL);
}

static void on_connection_lost(void *context, char *cause)
{
    (void)cause;
    report_failure(context, "the connection broke");
}

/* A version 5 broker's DISCONNECT comes here, and not to on_connection_lost. */
static void on_disconnected(void *context, MQTTProperties *properties, enum MQTTReasonCodes code)
{
    (void)properties;
    report_failure(context, "the broker ended the connection: %s", paho_reason_text((int)code));
}

static void set_subscription_state(struct subscription *subscription, enum subscription_state state)
{
    struct mqtt *mqtt = subscription->mqtt;
    pthread_mutex_lock(&mqtt->lock);
    subscription->state = state;
    pthread_mutex_unlock(&mqtt->lock);
    wake_signal(mqtt->wake_fd);
}

static void on_subscribed(void *context, MQTTAsync_successData *data)
{
    (void)data;
    set_subscription_state(context, GRANTED);
}

static void on_subscribed5(void *context, MQTTAsync_successData5 *data)
{
    (void)data;
    set_subscription_state(context, GRANTED);
}

/* A negative code is paho's own, and means that the connection is going. */
static void report_subscribe_failure(struct subscription *subscription, int code)
{
    if (code < 0)
        on_connection_lost(subscription->mqtt, NULL);
    else if (subscription->is_optional)
        set_subscription_state(subscription, REFUSED);
    else
        report_failure(subscription->mqtt, REFUSED_SUBSCRIPTION, subscription->filter);
}

static void on_subscribe_failure(void *context, MQTTAsync_failureData *data)
{
    report_subscribe_failure(context, data->code);
}

static void on_subscribe_failure5(void *context, MQTTAsync_failureData5 *data)
{
    report_subscribe_failure(context, data->code);
}

/* One filter to a packet: of several, paho reports success even when all are refused. */
static void subscribe_to_rest(struct mqtt *mqtt)
{
    for (struct subscription *s = mqtt->subscriptions; s < mqtt->subscriptions + mqtt->n_subscriptions; s++) {
        if (s->state == GRANTED)
            continue;
        MQTTAsync_responseOptions response = MQTTAsync_responseOptions_initializer;
        response.context = s;
        if (mqtt->version == MQTT_5) {
            response.onSuccess5 = on_subscribed5;
            response.onFailure5 = on_subscribe_failure5;
            response.subscribeOptions.retainHandling = mqtt->options.skip_retained ? 2 : 0;
        } else {
            response.onSuccess = on_subscribed;
            response.onFailure = on_subscribe_failure;
        }
        s->state = ASKED;
        int code = MQTTAsync_subscribe(mqtt->client, s->filter, 1, &response);
        if (code != MQTTASYNC_SUCCESS)
            report_failure(mqtt, "cannot subscribe to %s: %s", s->filter, MQTTAsync_strerror(code));
    }
}

/* The filter of the first subscription in this state, or NULL. */
static const char *first_filter(struct mqtt *mqtt, enum subscription_state state)
{
    size_t i = 0;
    pthread_mutex_lock(&mqtt->lock);
    while (i < mqtt->n_subscriptions && mqtt->subscriptions[i].state != state)
        i++;
    pthread_mutex_unlock(&mqtt->lock);
    return i < mqtt->n_subscriptions ? mqtt->subscriptions[i].filter : NULL;
}

bool mqtt_is_subscribing(struct mqtt *mqtt)
{
    return first_filter(mqtt, ASKED) != NULL;
}

int mqtt_check_filters(struct mqtt *mqtt, struct error *err)
{
    const char *filter = first_filter(mqtt, REFUSED);
    return filter ? error_set(err, ERR_IO, REFUSED_SUBSCRIPTION, filter) : 0;
}

/* One block, with the texts at its end. */
static struct subscription *copy_filters(struct mqtt *mqtt, const struct mqtt_filter *filters,
                                         size_t n_filters)
{
    size_t n_bytes = 1;
    for (size_t i = 0; i < n_filters; i++)
        n_bytes += sizeof(struct subscription) + strlen(filters[i].text) + 1;
    struct subscription *copy = malloc(n_bytes);
    if (!copy)
        return NULL;
    char *text = (char *)(copy + n_filters);
    for (size_t i = 0; i < n_filters; i++) {
        copy[i] = (struct subscription){ mqtt, text, filters[i].is_optional, UNASKED };
        text = stpcpy(text, filters[i].text) + 1;
    }
    return copy;
}

/* The dropped filters are given up last, so that no message falls between one and its replacement. */
bool mqtt_set_filters(struct mqtt *mqtt, const struct mqtt_filter *filters, size_t n_filters)
{
    struct subscription *next = mqtt_is_subscribing(mqtt) ? NULL : copy_filters(mqtt, filters, n_filters);
    if (!next)
        return false;
    struct subscription *earlier = mqtt->subscriptions;
    size_t n_earlier = mqtt->n_subscriptions;
    for (size_t i = 0; i < n_earlier; i++) {
        for (size_t j = 0; j < n_filters && earlier[i].state == GRANTED; j++) {
            if (strcmp(earlier[i].filter, next[j].filter) == 0) {
                next[j].state = GRANTED;
                earlier[i].state = UNASKED;
            }
        }
    }
    mqtt->subscriptions = next;
    mqtt->n_subscriptions = n_filters;
    if (mqtt->subscribing)
        subscribe_to_rest(mqtt);
    for (size_t i = 0; i < n_earlier; i++) {
        if (earlier[i].state == GRANTED &&
            MQTTAsync_unsubscribe(mqtt->client, earlier[i].filter, NULL) != MQTTASYNC_SUCCESS)
            report_failure(mqtt, "cannot unsubscribe from %s", earlier[i].filter);
    }
    free(earlier);
    return true;
}

static int create_client(struct mqtt *mqtt)
{
    MQTTAsync_createOptions options = MQTTAsync_createOptions_initializer;
    options.MQTTVersion = (int)mqtt->version;
    int code =
        MQTTAsync_createWithOptions(&mqtt->client, mqtt->options.settings->broker, mqtt->options.client_id,
                                    MQTTCLIENT_PERSISTENCE_NONE, NULL, &options);
    if (code != MQTTASYNC_SUCCESS) {
        mqtt->client = NULL;
        return code;
    }
    MQTTAsync_setCallbacks(mqtt->client, mqtt, on_connection_lost, discard_message, NULL);
    return MQTTAsync_setDisconnected(mqtt->client, mqtt, on_disconnected);
}

/* Mosquitto loses a place in the receive window for each message that it discards as too large, so the window
 * is as wide as it can be. The caller frees the result. */
static MQTTProperties connect_properties(const struct mqtt *mqtt)
{
    MQTTProperties properties = MQTTProperties_initializer;
    MQTTProperty window = { MQTTPROPERTY_CODE_RECEIVE_MAXIMUM, .value.integer2 = UINT16_MAX };
    MQTTProperty size = { MQTTPROPERTY_CODE_MAXIMUM_PACKET_SIZE,
                          .value.integer4 = mqtt->options.max_packet_bytes };
    MQTTProperties_add(&properties, &window);
    if (mqtt->options.max_packet_bytes)
        MQTTProperties_add(&properties, &size);
    return properties;
}

/* Always a clean start: a kept session would repeat a publish that the broker disconnects for, for ever. */
static int send_connect(struct mqtt *mqtt)
{
    const struct mqtt_settings *settings = mqtt->options.settings;
    MQTTAsync_connectOptions options = MQTTAsync_connectOptions_initializer;
    options.MQTTVersion = (int)mqtt->version;
    options.context = mqtt;
    options.keepAliveInterval = (int)mqtt->limits.keepalive_s;
    options.username = settings->username;
    options.password = settings->password_file ? mqtt->password : NULL;

    MQTTAsync_willOptions will = MQTTAsync_willOptions_initializer;
    if (mqtt->options.will) {
        will.topicName = mqtt->options.will->topic;
        will.payload.data = mqtt->options.will->payload;
        will.payload.len = (int)mqtt->options.will->n_bytes;
        will.qos = mqtt->limits.max_qos ? mqtt->options.will->qos : 0;
        will.retained = mqtt->limits.may_retain && mqtt->options.will->retained;
        options.will = &will;
    }
    MQTTAsync_SSLOptions tls = MQTTAsync_SSLOptions_initializer;
    if (broker_uses_tls(settings->broker)) {
        tls.trustStore = settings->ca_file;
        tls.keyStore = settings->cert_file;
        tls.privateKey = settings->key_file;
        tls.privateKeyPassword = ""; /* or OpenSSL would ask for one on the terminal */
        tls.verify = 1;              /* the host name; off by default */
        tls.ssl_error_cb = on_tls_error;
        tls.ssl_error_context = mqtt;
        options.ssl = &tls;
    }
    MQTTProperties properties = connect_properties(mqtt);
    if (mqtt->version == MQTT_5) {
        options.cleansession = 0;
        options.cleanstart = 1;
        options.connectProperties = &properties;
        options.onSuccess5 = on_connect5;
        options.onFailure5 = on_connect_failure5;
    } else {
        options.onSuccess = on_connect;
        options.onFailure = on_connect_failure;
    }
    int code = MQTTAsync_connect(mqtt->client, &options);
    MQTTProperties_free(&properties);
    return code;
}

void mqtt_disconnect(struct mqtt *mqtt)
{
    if (mqtt->client)
        MQTTAsync_destroy(&mqtt->client);
    mqtt->client = NULL;
    paho_shim_detach(&mqtt->shim);
    mqtt->state = MQTT_DOWN;
    mqtt->subscribing = false;
    pthread_mutex_lock(&mqtt->lock);
    for (size_t i = 0; i < mqtt->n_subscriptions; i++)
        mqtt->subscriptions[i].state = UNASKED;
    mqtt->events = (struct events){ .limits = mqtt->limits };
    memset(mqtt->slots, 0, sizeof mqtt->slots);
    pthread_mutex_unlock(&mqtt->lock);
}

static void start_attempt(struct mqtt *mqtt)
{
    mqtt_disconnect(mqtt);
    mqtt->state = MQTT_CONNECTING;
    mqtt->deadline_ms = monotonic_ms() + ATTEMPT_TIMEOUT_S * 1e3;
    mqtt->shim.uses_tls = broker_uses_tls(mqtt->name);
    mqtt->shim.on_failure = on_failure;
    mqtt->shim.reader = (struct packet_reader){
        .is_version_5 = mqtt->version == MQTT_5,
        .uses_websocket = broker_uses_websocket(mqtt->name),
        .max_bytes = mqtt->options.max_packet_bytes ? mqtt->options.max_packet_bytes : PACKET_MAX_BYTES,
        .context = mqtt,
        .on_message = on_message,
    };
    paho_shim_attach(&mqtt->shim);
    int code = create_client(mqtt);
    if (code == MQTTASYNC_SUCCESS)
        code = send_connect(mqtt);
    if (code != MQTTASYNC_SUCCESS)
        report_failure(mqtt, "cannot start to connect: %s", MQTTAsync_strerror(code));
}

/* A file that is just being replaced leaves the old password in use. */
static void renew_password(struct mqtt *mqtt)
{
    char password[BROKER_MAX_PASSWORD] = "";
    struct error ignored;
    if (broker_check_login(mqtt->options.settings, password, &ignored) == 0)
        memcpy(mqtt->password, password, sizeof password);
    explicit_bzero(password, sizeof password);
}

void mqtt_connect(struct mqtt *mqtt)
{
    const struct mqtt_settings *settings = mqtt->options.settings;
    renew_password(mqtt);
    mqtt->doubts_refusal = mqtt->has_asked_twice = false;
    mqtt->version = settings->version == MQTT_3_1_1 ? MQTT_3_1_1 : MQTT_5;
    mqtt->limits = (struct broker_limits){
        .max_packet_bytes = PACKET_MAX_BYTES,
        .max_in_flight = MQTT_WINDOW_MESSAGES,
        .keepalive_s = (uint32_t)(settings->keepalive_ms / 1000),
        .max_qos = 1,
        .may_retain = 1,
    };
    start_attempt(mqtt);
}

/* A proxy also hangs up while the broker behind it is starting. So a hang-up stands for "no version 5" only
 * if it comes again once the broker is known to be there. */
static bool change_version(struct mqtt *mqtt, const struct events *events)
{
    bool is_refused = mqtt->shim.hung_up || mqtt->shim.refusal == REFUSED_VERSION_3_1_1 ||
                      mqtt->shim.refusal == MQTTREASONCODE_UNSUPPORTED_PROTOCOL_VERSION;
    if (is_refused && mqtt->version == MQTT_5 && mqtt->options.settings->version == MQTT_AUTO) {
        mqtt->version = MQTT_3_1_1;
        mqtt->doubts_refusal = mqtt->shim.hung_up && !mqtt->has_asked_twice;
        return true;
    }
    if (!events->connected || !mqtt->doubts_refusal)
        return false;
    mqtt->version = MQTT_5;
    mqtt->doubts_refusal = false;
    mqtt->has_asked_twice = true;
    return true;
}

/* Gives up what the broker has objected to, if there is such a thing. Each can be given up only once. */
static bool make_concession(struct mqtt *mqtt, const struct events *events)
{
    if (mqtt->shim.refusal == MQTTREASONCODE_RETAIN_NOT_SUPPORTED && mqtt->limits.may_retain)
        mqtt->limits.may_retain = 0;
    else if (mqtt->shim.refusal == MQTTREASONCODE_QOS_NOT_SUPPORTED && mqtt->limits.max_qos)
        mqtt->limits.max_qos = 0;
    else if (events->limits.keepalive_s > 0 && events->limits.keepalive_s < mqtt->limits.keepalive_s)
        mqtt->limits.keepalive_s = events->limits.keepalive_s;
    else
        return false;
    return true;
}

static void advance_attempt(struct mqtt *mqtt, const struct events *events)
{
    if (events->connected && !mqtt->subscribing) {
        mqtt->subscribing = true;
        mqtt->limits = events->limits;
        subscribe_to_rest(mqtt);
    }
    if (events->connected && !mqtt_is_subscribing(mqtt))
        mqtt->state = MQTT_UP;
    else if (monotonic_ms() > mqtt->deadline_ms)
        report_failure(mqtt, "no answer within %d s", ATTEMPT_TIMEOUT_S);
}

enum mqtt_state mqtt_poll(struct mqtt *mqtt, struct error *err)
{
    wake_clear(mqtt->wake_fd);
    pthread_mutex_lock(&mqtt->lock);
    struct events events = mqtt->events;
    pthread_mutex_unlock(&mqtt->lock);

    if (mqtt->state == MQTT_CONNECTING && !mqtt->subscribing &&
        (change_version(mqtt, &events) || make_concession(mqtt, &events)))
        start_attempt(mqtt);
    else if (events.failed)
        mqtt->state = MQTT_DOWN;
    else if (mqtt->state == MQTT_CONNECTING)
        advance_attempt(mqtt, &events);
    if (mqtt->state == MQTT_DOWN)
        error_format(err, ERR_IO, "%s: %s", mqtt->name, events.failed ? events.cause : "not connected");
    return mqtt->state;
}

const char *mqtt_name(const struct mqtt *mqtt)
{
    return mqtt->name;
}

/* The buffer for a packet, and the gap that a smaller one may have left. */
size_t mqtt_heap_bytes(const struct mqtt_settings *settings, size_t max_packet_bytes)
{
    (void)settings; /* TLS and WebSockets hold no further copy */
    return PAHO_BYTES + 2 * max_packet_bytes;
}

int mqtt_fd(const struct mqtt *mqtt)
{
    return mqtt->wake_fd;
}

struct mqtt_limits mqtt_limits(struct mqtt *mqtt)
{
    return (struct mqtt_limits){ mqtt->version, mqtt->limits.max_packet_bytes };
}

int mqtt_open(struct mqtt **out, const struct mqtt_options *options, struct error *err)
{
    struct mqtt *mqtt = calloc(1, sizeof *mqtt);
    if (!mqtt)
        return error_set(err, ERR_MEMORY, "out of memory");
    mqtt->options = *options;
    broker_name(options->settings->broker, mqtt->name);
    pthread_mutex_init(&mqtt->lock, NULL);
    mqtt->wake_fd = wake_open();
    int result = mqtt->wake_fd < 0 ? error_set(err, ERR_IO, "eventfd: %s", strerror(errno))
                                   : broker_check_login(options->settings, mqtt->password, err);
    if (!result && !mqtt_set_filters(mqtt, options->filters, options->n_filters))
        result = error_set(err, ERR_MEMORY, "out of memory");
    if (result) {
        mqtt_close(mqtt);
        return -1;
    }
    unsetenv("http_proxy");
    unsetenv("https_proxy");
    *out = mqtt;
    return 0;
}

void mqtt_close(struct mqtt *mqtt)
{
    if (!mqtt)
        return;
    mqtt_disconnect(mqtt);
    if (mqtt->wake_fd >= 0)
        close(mqtt->wake_fd);
    pthread_mutex_destroy(&mqtt->lock);
    explicit_bzero(mqtt->password, sizeof mqtt->password);
    free(mqtt->subscriptions);
    free(mqtt);
}

/* NULL while the window is full. paho's own queue counts messages but not bytes, and stalls for a second
 * whenever it reaches the broker's Receive Maximum. */
static struct in_flight_slot *take_slot(struct mqtt *mqtt, uint64_t id, size_t n_bytes)
{
    struct in_flight_slot *unused = NULL;
    size_t n_pending = 0, n_pending_bytes = 0;
    pthread_mutex_lock(&mqtt->lock);
    for (struct in_flight_slot *r = mqtt->slots; r < mqtt->slots + MQTT_WINDOW_MESSAGES; r++) {
        n_pending += r->id != 0;
        n_pending_bytes += r->n_bytes;
        if (!r->id)
            unused = r;
    }
    if (n_pending > 0 && (mqtt->one_at_a_time || n_pending >= mqtt->limits.max_in_flight ||
                          n_pending_bytes + n_bytes > MQTT_WINDOW_BYTES))
        unused = NULL;
    if (unused)
        *unused = (struct in_flight_slot){ mqtt, id, n_bytes };
    pthread_mutex_unlock(&mqtt->lock);
    return unused;
}

void mqtt_set_one_at_a_time(struct mqtt *mqtt, bool is_set)
{
    mqtt->one_at_a_time = is_set;
}

static uint64_t free_slot(struct in_flight_slot *slot)
{
    pthread_mutex_lock(&slot->mqtt->lock);
    uint64_t id = slot->id;
    slot->id = 0;
    slot->n_bytes = 0;
    pthread_mutex_unlock(&slot->mqtt->lock);
    return id;
}

static void report_outcome(struct in_flight_slot *slot, const char *refusal)
{
    const struct mqtt_options *options = &slot->mqtt->options;
    uint64_t id = free_slot(slot);
    if (options->on_published)
        options->on_published(options->context, id, refusal);
}

static void on_published(void *context, MQTTAsync_successData *data)
{
    (void)data;
    report_outcome(context, NULL);
}

static void on_published5(void *context, MQTTAsync_successData5 *data)
{
    (void)data;
    report_outcome(context, NULL);
}

/* A negative code is paho's own and means that the connection is going, which is reported elsewhere. */
static void on_publish_failure5(void *context, MQTTAsync_failureData5 *data)
{
    if (data->code < 0)
        return;
    bool is_too_large = data->reasonCode == MQTTREASONCODE_PACKET_TOO_LARGE;
    report_outcome(context, is_too_large ? MQTT_TOO_LARGE : paho_reason_text((int)data->reasonCode));
}

static void add_bytes(MQTTProperties *properties, enum MQTTPropertyCodes code, const char *data,
                      size_t n_bytes)
{
    MQTTProperty property = { code, .value.data = { (int)n_bytes, (char *)data } };
    if (data)
        MQTTProperties_add(properties, &property);
}

static int hand_to_paho(struct mqtt *mqtt, const struct mqtt_message *message, struct in_flight_slot *slot)
{
    MQTTAsync_responseOptions response = MQTTAsync_responseOptions_initializer;
    response.context = slot;
    if (mqtt->version == MQTT_5) {
        response.onSuccess5 = slot ? on_published5 : NULL;
        response.onFailure5 = slot ? on_publish_failure5 : NULL;
        add_bytes(&response.properties, MQTTPROPERTY_CODE_CORRELATION_DATA, message->correlation,
                  message->n_correlation_bytes);
        add_bytes(&response.properties, MQTTPROPERTY_CODE_RESPONSE_TOPIC, message->response_topic,
                  message->n_response_topic_bytes);
        MQTTProperty expiry = { MQTTPROPERTY_CODE_MESSAGE_EXPIRY_INTERVAL,
                                .value.integer4 = message->expiry_s };
        if (message->expires)
            MQTTProperties_add(&response.properties, &expiry);
    } else {
        response.onSuccess = slot ? on_published : NULL;
    }
    int code = MQTTAsync_send(mqtt->client, message->topic, (int)message->n_bytes, message->payload,
                              mqtt->limits.max_qos ? message->qos : 0,
                              mqtt->limits.may_retain && message->retained, &response);
    MQTTProperties_free(&response.properties);
    return code;
}

int mqtt_publish(struct mqtt *mqtt, const struct mqtt_message *message, uint64_t id, struct error *err)
{
    if (mqtt->state != MQTT_UP)
        return error_set(err, ERR_IO, "not connected");
    const char *fault = topic_fault(message->topic, strlen(message->topic));
    if (fault)
        return error_set(err, ERR_INVALID, "the topic %s", fault);
    size_t n_bytes = MAX_FRAMING_BYTES + strlen(message->topic) + message->n_correlation_bytes +
                     message->n_response_topic_bytes + message->n_bytes;
    if (n_bytes > mqtt->limits.max_packet_bytes)
        return error_set(err, ERR_INVALID, "the message has %zu bytes; the broker takes at most %u", n_bytes,
                         mqtt->limits.max_packet_bytes);

    struct in_flight_slot *slot = id ? take_slot(mqtt, id, n_bytes) : NULL;
    if (id && !slot)
        return error_set(err, ERR_IO, "too many messages are on their way");
    int code = hand_to_paho(mqtt, message, slot);
    if (code == MQTTASYNC_SUCCESS)
        return 0;
    if (slot)
        free_slot(slot);
    return error_set(err, ERR_IO, "cannot publish: %s", MQTTAsync_strerror(code));
}
