/* Making an MQTT connection: CONNECT in the best version that the broker speaks, then the subscriptions.
 * paho's own reconnection is not used: it is silent about failures, and stops when the wall clock steps back.
 */
#include "daemon/mqtt/client.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/mqtt/connection.h"
#include "daemon/util/wake.h"

#define ATTEMPT_TIMEOUT_S 10
#define PAHO_BYTES MIB /* its tables and the gaps between its blocks: measured, and about doubled */
#define PROTOCOL_MAX_PACKET_BYTES 268435455
#define REFUSED_VERSION_3_1_1 1 /* CONNACK's "unacceptable protocol version" */
#define REFUSED_SUBSCRIPTION "the broker refused the subscription to %s; check its ACL"

/* Keeps the first cause, which is the most telling. */
__attribute__((format(printf, 2, 3))) static void report_failure(struct mqtt *mqtt, const char *fmt, ...)
{
    pthread_mutex_lock(&mqtt->lock);
    if (!mqtt->news.cause[0]) {
        va_list args;
        va_start(args, fmt);
        vsnprintf(mqtt->news.cause, sizeof mqtt->news.cause, fmt, args);
        va_end(args);
    }
    mqtt->news.failed = true;
    pthread_mutex_unlock(&mqtt->lock);
    wake_signal(mqtt->wake_fd);
}

static const char *reason_text(int code)
{
    static const char *const before_version_5[] = {
        NULL,
        "Unsupported protocol version",
        "Client identifier not valid",
        "Server unavailable",
        "Bad user name or password",
        "Not authorized",
    };
    const char *text = code > 0 && code < (int)COUNT_OF(before_version_5)
                           ? before_version_5[code]
                           : MQTTReasonCode_toString((enum MQTTReasonCodes)code);
    return text ? text : "no reason given";
}

/* A line of OpenSSL's is "thread:error:code:library:function:reason:file:line:". */
static int on_tls_error(const char *line, size_t n_bytes, void *context)
{
    char copy[256], *rest = copy, *reason = NULL;
    snprintf(copy, sizeof copy, "%.*s", (int)n_bytes, line);
    for (int i = 0; i < 6 && rest; i++)
        reason = strsep(&rest, ":");
    report_failure(context, "TLS failed: %s", reason);
    return 1;
}

static void report_connect_failure(struct mqtt *mqtt, int code, const char *message)
{
    bool refused = message && strstr(message, "CONNACK");
    bool hung_up = message && (strstr(message, "completion failure") || strstr(message, "socket error"));
    bool tls = broker_uses_tls(mqtt->options.settings->broker);
    pthread_mutex_lock(&mqtt->lock);
    mqtt->news.refusal = refused ? code : 0;
    mqtt->news.hung_up = hung_up;
    pthread_mutex_unlock(&mqtt->lock);
    if (refused)
        report_failure(mqtt, "the broker refused the connection: %s", reason_text(code));
    else if (hung_up)
        report_failure(mqtt, "the broker hung up; does it want %s?", tls ? "a client certificate" : "TLS");
    else if (tls) /* paho reports a wrong name as it does a closed port */
        report_failure(mqtt, "nothing answers there, or its certificate is for another host name");
    else
        report_failure(mqtt, "nothing answers there");
}

static void on_connect_failure(void *context, MQTTAsync_failureData *data)
{
    report_connect_failure(context, data->code, data->message);
}

/* From paho 1.3.15 on, a refusal is in reasonCode. */
static void on_connect_failure5(void *context, MQTTAsync_failureData5 *data)
{
    report_connect_failure(context, data->code > 0 ? data->code : (int)data->reasonCode, data->message);
}

static void on_connect(void *context, MQTTAsync_successData *data)
{
    (void)data;
    struct mqtt *mqtt = context;
    if (mqtt->options.max_packet_bytes)
        paho_shim_attach(&mqtt->shim, mqtt, broker_uses_websocket(mqtt->name),
                         mqtt->options.max_packet_bytes);
    pthread_mutex_lock(&mqtt->lock);
    mqtt->news.connected = true;
    pthread_mutex_unlock(&mqtt->lock);
    wake_signal(mqtt->wake_fd);
}

static void lower_to(uint32_t *term, MQTTProperties *properties, enum MQTTPropertyCodes code)
{
    if (MQTTProperties_hasProperty(properties, code))
        *term = (uint32_t)min_size(*term, (uint32_t)MQTTProperties_getNumericValue(properties, code));
}

static void on_connect5(void *context, MQTTAsync_successData5 *data)
{
    struct mqtt *mqtt = context;
    pthread_mutex_lock(&mqtt->lock);
    struct mqtt_terms *terms = &mqtt->news.terms;
    lower_to(&terms->max_packet_bytes, &data->properties, MQTTPROPERTY_CODE_MAXIMUM_PACKET_SIZE);
    lower_to(&terms->max_in_flight, &data->properties, MQTTPROPERTY_CODE_RECEIVE_MAXIMUM);
    lower_to(&terms->keepalive_s, &data->properties, MQTTPROPERTY_CODE_SERVER_KEEP_ALIVE);
    lower_to(&terms->max_qos, &data->properties, MQTTPROPERTY_CODE_MAXIMUM_QOS);
    lower_to(&terms->may_retain, &data->properties, MQTTPROPERTY_CODE_RETAIN_AVAILABLE);
    pthread_mutex_unlock(&mqtt->lock);
    on_connect(context, NULL);
}

void mqtt_note_broken(struct mqtt *mqtt)
{
    report_failure(mqtt, "the connection broke");
}

static void on_connection_lost(void *context, char *cause)
{
    (void)cause;
    mqtt_note_broken(context);
}

/* A version 5 broker's DISCONNECT comes here, and not to on_connection_lost. */
static void on_disconnected(void *context, MQTTProperties *properties, enum MQTTReasonCodes code)
{
    (void)properties;
    report_failure(context, "the broker ended the connection: %s", reason_text((int)code));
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
        mqtt_note_broken(subscription->mqtt);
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

/* Nagle's algorithm would hold a first token back for 40 ms. paho neither switches it off nor shows its
 * socket, which is among a program's first descriptors; on anything but a TCP socket the call just fails. */
static void send_without_delay(void)
{
    const int on = 1;
    for (int fd = STDERR_FILENO + 1; fd < 64; fd++)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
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
    MQTTAsync_setCallbacks(mqtt->client, mqtt, on_connection_lost, mqtt_on_arrival, NULL);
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
    options.keepAliveInterval = (int)mqtt->terms.keepalive_s;
    options.username = settings->username;
    options.password = settings->password_file ? mqtt->password : NULL;

    MQTTAsync_willOptions will = MQTTAsync_willOptions_initializer;
    if (mqtt->options.will) {
        will.topicName = mqtt->options.will->topic;
        will.payload.data = mqtt->options.will->payload;
        will.payload.len = (int)mqtt->options.will->n_bytes;
        will.qos = mqtt->terms.max_qos ? mqtt->options.will->qos : 0;
        will.retained = mqtt->terms.may_retain && mqtt->options.will->retained;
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
    mqtt->state = MQTT_DOWN;
    mqtt->subscribing = false;
    pthread_mutex_lock(&mqtt->lock);
    for (size_t i = 0; i < mqtt->n_subscriptions; i++)
        mqtt->subscriptions[i].state = UNASKED;
    mqtt->news = (struct mqtt_news){ .terms = mqtt->terms };
    memset(mqtt->receipts, 0, sizeof mqtt->receipts);
    pthread_mutex_unlock(&mqtt->lock);
}

static void start_attempt(struct mqtt *mqtt)
{
    mqtt_disconnect(mqtt);
    mqtt->state = MQTT_CONNECTING;
    mqtt->deadline_ms = monotonic_ms() + ATTEMPT_TIMEOUT_S * 1e3;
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
    mqtt->terms = (struct mqtt_terms){
        .max_packet_bytes = PROTOCOL_MAX_PACKET_BYTES,
        .max_in_flight = MQTT_WINDOW_MESSAGES,
        .keepalive_s = (uint32_t)(settings->keepalive_ms / 1000),
        .max_qos = 1,
        .may_retain = 1,
    };
    start_attempt(mqtt);
}

/* A proxy also hangs up while the broker behind it is starting. So a hang-up stands for "no version 5" only
 * if it comes again once the broker is known to be there. */
static bool change_version(struct mqtt *mqtt, const struct mqtt_news *news)
{
    bool is_refused = news->hung_up || news->refusal == REFUSED_VERSION_3_1_1 ||
                      news->refusal == MQTTREASONCODE_UNSUPPORTED_PROTOCOL_VERSION;
    if (is_refused && mqtt->version == MQTT_5 && mqtt->options.settings->version == MQTT_AUTO) {
        mqtt->version = MQTT_3_1_1;
        mqtt->doubts_refusal = news->hung_up && !mqtt->has_asked_twice;
        return true;
    }
    if (!news->connected || !mqtt->doubts_refusal)
        return false;
    mqtt->version = MQTT_5;
    mqtt->doubts_refusal = false;
    mqtt->has_asked_twice = true;
    return true;
}

/* Gives up what the broker has objected to, if there is such a thing. Each can be given up only once. */
static bool make_concession(struct mqtt *mqtt, const struct mqtt_news *news)
{
    if (news->refusal == MQTTREASONCODE_RETAIN_NOT_SUPPORTED && mqtt->terms.may_retain)
        mqtt->terms.may_retain = 0;
    else if (news->refusal == MQTTREASONCODE_QOS_NOT_SUPPORTED && mqtt->terms.max_qos)
        mqtt->terms.max_qos = 0;
    else if (news->terms.keepalive_s > 0 && news->terms.keepalive_s < mqtt->terms.keepalive_s)
        mqtt->terms.keepalive_s = news->terms.keepalive_s;
    else
        return false;
    return true;
}

static void advance_attempt(struct mqtt *mqtt, const struct mqtt_news *news)
{
    if (news->connected && !mqtt->subscribing) {
        mqtt->subscribing = true;
        mqtt->terms = news->terms;
        send_without_delay();
        subscribe_to_rest(mqtt);
    }
    if (news->connected && !mqtt_is_subscribing(mqtt))
        mqtt->state = MQTT_UP;
    else if (monotonic_ms() > mqtt->deadline_ms)
        report_failure(mqtt, "no answer within %d s", ATTEMPT_TIMEOUT_S);
}

enum mqtt_state mqtt_poll(struct mqtt *mqtt, struct error *err)
{
    wake_clear(mqtt->wake_fd);
    pthread_mutex_lock(&mqtt->lock);
    struct mqtt_news news = mqtt->news;
    pthread_mutex_unlock(&mqtt->lock);

    if (mqtt->state == MQTT_CONNECTING && !mqtt->subscribing &&
        (change_version(mqtt, &news) || make_concession(mqtt, &news)))
        start_attempt(mqtt);
    else if (news.failed)
        mqtt->state = MQTT_DOWN;
    else if (mqtt->state == MQTT_CONNECTING)
        advance_attempt(mqtt, &news);
    if (mqtt->state == MQTT_DOWN)
        error_format(err, ERR_IO, "%s: %s", mqtt->name, news.failed ? news.cause : "not connected");
    return mqtt->state;
}

const char *mqtt_name(const struct mqtt *mqtt)
{
    return mqtt->name;
}

/* paho reads a packet into a buffer that never shrinks, and hands over a copy. A WebSocket frame is held
 * three more times on its way. */
size_t mqtt_heap_bytes(const struct mqtt_settings *settings, size_t max_packet_bytes)
{
    return PAHO_BYTES + (broker_uses_websocket(settings->broker) ? 5 : 2) * max_packet_bytes;
}

int mqtt_fd(const struct mqtt *mqtt)
{
    return mqtt->wake_fd;
}

struct mqtt_limits mqtt_limits(struct mqtt *mqtt)
{
    return (struct mqtt_limits){ mqtt->version, mqtt->terms.max_packet_bytes };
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
