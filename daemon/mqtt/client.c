/* Making an MQTT connection: CONNECT in the best version that the broker speaks, then the subscriptions.
 * paho's own reconnection is not used: it is silent about failures, and stops when the wall clock steps back.
 */
#include "daemon/mqtt/client.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/mqtt/connection.h"
#include "daemon/util/wake.h"

#define ATTEMPT_TIMEOUT_S 10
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
    if (mqtt->options.on_connected)
        mqtt->options.on_connected(mqtt->options.context);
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

static void on_subscribed(void *context, MQTTAsync_successData *data)
{
    (void)data;
    struct mqtt *mqtt = context;
    pthread_mutex_lock(&mqtt->lock);
    mqtt->news.n_subscribed++;
    pthread_mutex_unlock(&mqtt->lock);
    wake_signal(mqtt->wake_fd);
}

static void on_subscribed5(void *context, MQTTAsync_successData5 *data)
{
    (void)data;
    on_subscribed(context, NULL);
}

/* Acknowledgements come in order, so the count of those granted finds the one refused. */
static void report_subscribe_failure(struct mqtt *mqtt, int code)
{
    if (code < 0) {
        mqtt_note_broken(mqtt);
        return;
    }
    pthread_mutex_lock(&mqtt->lock);
    const char *filter = mqtt->options.filters[mqtt->news.n_subscribed];
    bool goes_on = mqtt->options.can_lack && mqtt->options.can_lack(mqtt->options.context, filter);
    if (goes_on && !mqtt->news.refused[0])
        snprintf(mqtt->news.refused, sizeof mqtt->news.refused, "%s", filter);
    pthread_mutex_unlock(&mqtt->lock);
    if (goes_on)
        on_subscribed(mqtt, NULL);
    else
        report_failure(mqtt, REFUSED_SUBSCRIPTION, filter);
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
static void subscribe(struct mqtt *mqtt, const char *filter)
{
    MQTTAsync_responseOptions response = MQTTAsync_responseOptions_initializer;
    response.context = mqtt;
    if (mqtt->version == MQTT_5) {
        response.onSuccess5 = on_subscribed5;
        response.onFailure5 = on_subscribe_failure5;
        response.subscribeOptions.retainHandling = mqtt->options.skip_retained ? 2 : 0;
    } else {
        response.onSuccess = on_subscribed;
        response.onFailure = on_subscribe_failure;
    }
    int code = MQTTAsync_subscribe(mqtt->client, filter, 1, &response);
    if (code != MQTTASYNC_SUCCESS)
        report_failure(mqtt, "cannot subscribe to %s: %s", filter, MQTTAsync_strerror(code));
}

bool mqtt_is_subscribing(struct mqtt *mqtt)
{
    pthread_mutex_lock(&mqtt->lock);
    bool is_short = mqtt->news.n_subscribed < mqtt->options.n_filters;
    pthread_mutex_unlock(&mqtt->lock);
    return mqtt->state != MQTT_DOWN && mqtt->subscribing && is_short;
}

int mqtt_check_filters(struct mqtt *mqtt, struct error *err)
{
    pthread_mutex_lock(&mqtt->lock);
    int result = mqtt->news.refused[0] ? error_set(err, ERR_IO, REFUSED_SUBSCRIPTION, mqtt->news.refused) : 0;
    pthread_mutex_unlock(&mqtt->lock);
    return result;
}

static bool is_among(const char *filter, const char *const *filters, size_t n_filters)
{
    while (n_filters > 0 && strcmp(filters[n_filters - 1], filter) != 0)
        n_filters--;
    return n_filters > 0;
}

/* The kept filters go first, as if they had just been granted. The dropped ones are given up last, so that no
 * message falls between a filter and the one that replaces it. */
bool mqtt_set_filters(struct mqtt *mqtt, const char **filters, size_t n_filters)
{
    if (mqtt_is_subscribing(mqtt))
        return false;
    const char *const *earlier = mqtt->options.filters;
    size_t n_earlier = mqtt->options.n_filters, n_kept = 0;
    bool is_live = mqtt->state != MQTT_DOWN && mqtt->subscribing;
    struct error refusal;
    bool keeps_some = is_live && mqtt_check_filters(mqtt, &refusal) == 0; /* else all are asked for again */
    for (size_t i = 0; keeps_some && i < n_filters; i++) {
        const char *filter = filters[i];
        if (is_among(filter, earlier, n_earlier)) {
            memmove(filters + n_kept + 1, filters + n_kept, (i - n_kept) * sizeof *filters);
            filters[n_kept++] = filter;
        }
    }
    pthread_mutex_lock(&mqtt->lock);
    mqtt->options.filters = filters;
    mqtt->options.n_filters = n_filters;
    mqtt->news.n_subscribed = n_kept;
    mqtt->news.refused[0] = '\0';
    pthread_mutex_unlock(&mqtt->lock);
    for (size_t i = n_kept; is_live && i < n_filters; i++)
        subscribe(mqtt, filters[i]);
    for (size_t i = 0; is_live && i < n_earlier; i++) {
        if (!is_among(earlier[i], filters, n_filters) &&
            MQTTAsync_unsubscribe(mqtt->client, earlier[i], NULL) != MQTTASYNC_SUCCESS)
            report_failure(mqtt, "cannot unsubscribe from %s", earlier[i]);
    }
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
    pthread_mutex_lock(&mqtt->lock);
    mqtt->news = (struct mqtt_news){ .terms = mqtt->terms };
    memset(mqtt->receipts, 0, sizeof mqtt->receipts);
    pthread_mutex_unlock(&mqtt->lock);
}

static void start_attempt(struct mqtt *mqtt)
{
    mqtt_disconnect(mqtt);
    mqtt->state = MQTT_CONNECTING;
    mqtt->subscribing = false;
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
        for (size_t i = 0; i < mqtt->options.n_filters; i++)
            subscribe(mqtt, mqtt->options.filters[i]);
    }
    if (news->connected && news->n_subscribed == mqtt->options.n_filters)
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
        error_format(err, ERR_IO, "%s: %s", mqtt->options.settings->broker,
                     news.failed ? news.cause : "not connected");
    return mqtt->state;
}

int mqtt_connect_and_wait(struct mqtt *mqtt, struct error *err)
{
    mqtt_connect(mqtt);
    while (mqtt_poll(mqtt, err) == MQTT_CONNECTING)
        poll(&(struct pollfd){ .fd = mqtt->wake_fd, .events = POLLIN }, 1, 1000);
    return mqtt->state == MQTT_UP ? 0 : -1;
}

int mqtt_fd(const struct mqtt *mqtt)
{
    return mqtt->wake_fd;
}

struct mqtt_session mqtt_session(struct mqtt *mqtt)
{
    return (struct mqtt_session){ mqtt->version, mqtt->terms.max_packet_bytes };
}

int mqtt_open(struct mqtt **out, const struct mqtt_options *options, struct error *err)
{
    struct mqtt *mqtt = calloc(1, sizeof *mqtt);
    if (!mqtt)
        return error_set(err, ERR_MEMORY, "out of memory");
    mqtt->options = *options;
    pthread_mutex_init(&mqtt->lock, NULL);
    mqtt->wake_fd = wake_open();
    int result = mqtt->wake_fd < 0 ? error_set(err, ERR_IO, "eventfd: %s", strerror(errno))
                                   : broker_check_login(options->settings, mqtt->password, err);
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
    free(mqtt);
}
