/* An MQTT connection: CONNECT in the best version that the broker speaks, and on its terms.
 * paho's own reconnection is not used: it is silent about failures, and stops when the wall clock steps back.
 */
#include "daemon/mqtt/client.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/mqtt/connection.h"
#include "daemon/util/wake.h"

#define ATTEMPT_TIMEOUT_S 10
#define FIRST_PATIENCE_MS 2500
#define LEAST_PATIENCE_MS 500
#define LAST_ACKS_MS 200
#define TABLE_BYTES                                                                                          \
    MIB /* struct acks, and nearly twice what paho's tables and their gaps were measured at                  \
         */
#define REFUSED_AUTHORITY_3_1_1 5
#define REFUSED_VERSION_3_1_1 1 /* CONNACK's "unacceptable protocol version" */

void mqtt_fail(struct mqtt *mqtt, const char *fmt, ...)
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
    mqtt_fail(context, "%s", cause);
}

static void on_message(void *context, const struct mqtt_message *received)
{
    struct mqtt *mqtt = context;
    struct mqtt_message message = *received;
    mqtt->progress_ms = monotonic_ms();
    if (probe_take_message(mqtt, message.topic) && !message.sequence)
        return;
    pthread_mutex_lock(&mqtt->lock);
    message.is_session_present = mqtt->events.is_session_present && mqtt->is_session_present;
    pthread_mutex_unlock(&mqtt->lock);
    subscriptions_restore_topic(mqtt, (char *)message.topic); /* which lies in the reader's buffer */
    if (mqtt->options.on_message)
        mqtt->options.on_message(mqtt->options.context, &message);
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
    mqtt_fail(context, "TLS failed: %s", reason);
    return 1;
}

/* The shim has usually named the cause by now. */
static void on_connect_failure(void *context, MQTTAsync_failureData *data)
{
    mqtt_fail(context, "the attempt failed: %s", data->message ? data->message : "no reason given");
}

static void on_connect_failure5(void *context, MQTTAsync_failureData5 *data)
{
    on_connect_failure(context, &(MQTTAsync_failureData){ .message = data->message });
}

static bool wants_shorter_keepalive(const struct mqtt *mqtt, const struct events *events)
{
    return events->limits.keepalive_s > 0 && events->limits.keepalive_s < mqtt->limits.keepalive_s;
}

/* This runs before the next packet is read. What a session has queued is left to the broker if this
 * connection is about to be replaced. */
static void note_connected(struct mqtt *mqtt, bool is_session_present)
{
    pthread_mutex_lock(&mqtt->lock);
    mqtt->shim.reader.ignores_qos_1 = mqtt->doubts_refusal || wants_shorter_keepalive(mqtt, &mqtt->events);
    mqtt->events.connected = true;
    mqtt->events.is_session_present = is_session_present;
    pthread_mutex_unlock(&mqtt->lock);
    wake_signal(mqtt->wake_fd);
}

static void on_connect(void *context, MQTTAsync_successData *data)
{
    note_connected(context, data->alt.connect.sessionPresent);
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
    lower_to(&limits->may_share, &data->properties, MQTTPROPERTY_CODE_SHARED_SUBSCRIPTION_AVAILABLE);
    pthread_mutex_unlock(&mqtt->lock);
    note_connected(mqtt, data->alt.connect.sessionPresent);
}

static void on_connection_lost(void *context, char *cause)
{
    (void)cause;
    mqtt_fail(context, "the connection broke");
}

/* A version 5 broker's DISCONNECT comes here, and not to on_connection_lost. */
static void on_disconnected(void *context, MQTTProperties *properties, enum MQTTReasonCodes code)
{
    (void)properties;
    struct mqtt *mqtt = context;
    pthread_mutex_lock(&mqtt->lock);
    mqtt->events.is_over_quota = mqtt_is_passing_refusal(code);
    pthread_mutex_unlock(&mqtt->lock);
    mqtt_fail(context, "the broker ended the connection: %s", paho_reason_text((int)code));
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

/* The receive window is as wide as it can be, since acknowledgements wait for the disk. No Maximum Packet
 * Size is announced, or the broker would discard larger messages and tell nobody. The caller frees the
 * result. */
static MQTTProperties connect_properties(const struct mqtt *mqtt)
{
    MQTTProperties properties = MQTTProperties_initializer;
    MQTTProperty window = { MQTTPROPERTY_CODE_RECEIVE_MAXIMUM, .value.integer2 = UINT16_MAX };
    MQTTProperty expiry = { MQTTPROPERTY_CODE_SESSION_EXPIRY_INTERVAL,
                            .value.integer4 =
                                (unsigned)((mqtt->options.settings->session_expiry_ms + 999) / 1000) };
    MQTTProperties_add(&properties, &window);
    if (expiry.value.integer4)
        MQTTProperties_add(&properties, &expiry);
    return properties;
}

/* The will's topic on a broker that bans those characters; empty without a will. */
static char *will_topic(const struct mqtt *mqtt, const char *banned, char topic[TOPIC_SIZE])
{
    bool has_will = mqtt->options.will && mqtt->options.settings->may_retain;
    snprintf(topic, TOPIC_SIZE, "%s", has_will ? mqtt->options.will->topic : "");
    topic_replace(topic, banned);
    return topic;
}

/* Only the broker's side of a session is kept. paho's would repeat a publish that the broker disconnects for.
 */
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
    char topic[TOPIC_SIZE];
    if (*will_topic(mqtt, mqtt->banned, topic)) {
        will.topicName = topic;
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
        options.cleanstart = settings->session_expiry_ms == 0;
        options.connectProperties = &properties;
        options.onSuccess5 = on_connect5;
        options.onFailure5 = on_connect_failure5;
    } else {
        options.cleansession = settings->session_expiry_ms == 0;
        options.onSuccess = on_connect;
        options.onFailure = on_connect_failure;
    }
    int code = MQTTAsync_connect(mqtt->client, &options);
    MQTTProperties_free(&properties);
    return code;
}

void mqtt_acknowledge(struct mqtt *mqtt, uint64_t sequence)
{
    acks_release(mqtt->acks, sequence);
}

/* Or the broker would send those messages again. */
static void await_last_acks(struct mqtt *mqtt)
{
    double end_ms = monotonic_ms() + LAST_ACKS_MS;
    while (mqtt->acks && mqtt->state == MQTT_UP && acks_are_due(mqtt->acks) && monotonic_ms() < end_ms)
        usleep(1000);
}

void mqtt_disconnect(struct mqtt *mqtt)
{
    await_last_acks(mqtt);
    if (mqtt->client)
        MQTTAsync_destroy(&mqtt->client);
    mqtt->client = NULL;
    paho_shim_detach(&mqtt->shim);
    mqtt->state = MQTT_DOWN;
    mqtt->subscribing = false;
    if (mqtt->acks)
        acks_clear(mqtt->acks);
    subscriptions_reset(mqtt);
    probe_reset(&mqtt->probe, mqtt->options.probe_topic);
    pthread_mutex_lock(&mqtt->lock);
    mqtt->events = (struct events){ .limits = mqtt->limits };
    memset(mqtt->slots, 0, sizeof mqtt->slots);
    pthread_mutex_unlock(&mqtt->lock);
}

static void start_attempt(struct mqtt *mqtt)
{
    mqtt_disconnect(mqtt);
    mqtt->state = MQTT_CONNECTING;
    mqtt->progress_ms = monotonic_ms();
    mqtt->shim.uses_tls = broker_uses_tls(mqtt->name);
    mqtt->shim.on_failure = on_failure;
    mqtt->shim.reader = (struct packet_reader){
        .is_version_5 = mqtt->version == MQTT_5,
        .uses_websocket = broker_uses_websocket(mqtt->name),
        .max_bytes = mqtt->options.max_packet_bytes ? mqtt->options.max_packet_bytes : PACKET_MAX_BYTES,
        .acks = mqtt->acks,
        .context = mqtt,
        .on_message = on_message,
    };
    paho_shim_attach(&mqtt->shim);
    int code = create_client(mqtt);
    if (code == MQTTASYNC_SUCCESS)
        code = send_connect(mqtt);
    if (code != MQTTASYNC_SUCCESS)
        mqtt_fail(mqtt, "cannot start to connect: %s", MQTTAsync_strerror(code));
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
    mqtt->patience_ms = FIRST_PATIENCE_MS;
    mqtt->may_probe = mqtt->options.probe_topic != NULL;
    mqtt->banned = "";
    mqtt->is_session_present = true; /* until one of the attempts says otherwise */
    mqtt->version = settings->version == MQTT_3_1_1 ? MQTT_3_1_1 : MQTT_5;
    mqtt->limits = (struct broker_limits){
        .max_packet_bytes =
            settings->max_packet_bytes ? (uint32_t)settings->max_packet_bytes : PACKET_MAX_BYTES,
        .max_in_flight = MQTT_WINDOW_MESSAGES,
        .keepalive_s = (uint32_t)(settings->keepalive_ms / 1000),
        .max_qos = 1,
        .may_retain = settings->may_retain,
        .may_share = 1,
    };
    start_attempt(mqtt);
}

/* A proxy also hangs up while the broker behind it is starting, and a link may be slow. So a hang-up or a
 * silence stands for "no version 5" only if it comes again once the broker is known to be there. */
static bool change_version(struct mqtt *mqtt, const struct events *events)
{
    double waited_ms = mqtt->shim.connect_ms > 0 ? monotonic_ms() - mqtt->shim.connect_ms : 0;
    bool is_silent = !events->connected && !events->failed && waited_ms > mqtt->patience_ms;
    bool is_refused = mqtt->shim.refusal == REFUSED_VERSION_3_1_1 ||
                      mqtt->shim.refusal == MQTTREASONCODE_UNSUPPORTED_PROTOCOL_VERSION;
    if ((is_refused || is_silent || mqtt->shim.hung_up) && mqtt->version == MQTT_5 &&
        mqtt->options.settings->version == MQTT_AUTO) {
        mqtt->version = MQTT_3_1_1;
        mqtt->doubts_refusal = !is_refused && !mqtt->has_asked_twice;
        return true;
    }
    if (!events->connected || !mqtt->doubts_refusal)
        return false;
    mqtt->version = MQTT_5;
    mqtt->patience_ms = fmin(LEAST_PATIENCE_MS + 3 * waited_ms, ATTEMPT_TIMEOUT_S * 1e3);
    mqtt->doubts_refusal = false;
    mqtt->has_asked_twice = true;
    return true;
}

static bool is_probing(const struct mqtt *mqtt)
{
    return mqtt->may_probe && mqtt->version == MQTT_3_1_1;
}

/* Returns whether that changes the will's topic, which takes a new connection. */
static bool set_banned(struct mqtt *mqtt, const char *banned)
{
    char earlier[TOPIC_SIZE], topic[TOPIC_SIZE];
    will_topic(mqtt, mqtt->banned, earlier);
    mqtt->banned = banned;
    return strcmp(earlier, will_topic(mqtt, banned, topic)) != 0;
}

/* Gives up what the broker has objected to, if there is such a thing. Each can be given up only once. A
 * hang-up may be over the will's topic, which the probe then confirms or takes back. */
static bool make_concession(struct mqtt *mqtt, const struct events *events)
{
    if (mqtt->shim.refusal == MQTTREASONCODE_RETAIN_NOT_SUPPORTED && mqtt->limits.may_retain)
        mqtt->limits.may_retain = 0;
    else if (mqtt->shim.refusal == MQTTREASONCODE_QOS_NOT_SUPPORTED && mqtt->limits.max_qos)
        mqtt->limits.max_qos = 0;
    else if (wants_shorter_keepalive(mqtt, events))
        mqtt->limits.keepalive_s = events->limits.keepalive_s;
    else if (is_probing(mqtt) && events->connected && events->failed) {
        mqtt->may_probe = false;
        mqtt->banned = "";
    } else
        return is_probing(mqtt) && mqtt->shim.hung_up && set_banned(mqtt, TOPIC_AWKWARD);
    return true;
}

/* Returns whether the connection is ready for the subscriptions. */
static bool finish_probe(struct mqtt *mqtt)
{
    if (!is_probing(mqtt))
        return true;
    if (!probe_advance(mqtt))
        return false;
    if (!set_banned(mqtt, probe_banned_characters(&mqtt->probe)))
        return true;
    mqtt->may_probe = false;
    start_attempt(mqtt);
    return false;
}

static void advance_attempt(struct mqtt *mqtt, const struct events *events)
{
    if (events->connected && !mqtt->subscribing && finish_probe(mqtt)) {
        mqtt->subscribing = true;
        mqtt->limits = events->limits;
        subscriptions_ask(mqtt);
    }
    if (mqtt->subscribing && !mqtt_is_subscribing(mqtt))
        mqtt->state = MQTT_UP;
    else if (monotonic_ms() > mqtt->progress_ms + ATTEMPT_TIMEOUT_S * 1e3)
        mqtt_fail(mqtt, "no answer within %d s", ATTEMPT_TIMEOUT_S);
}

/* Azure's Event Grid and AWS IoT Core may refuse a will, and tell no more than this. */
static bool may_have_refused_will(const struct mqtt *mqtt)
{
    char topic[TOPIC_SIZE];
    int code = mqtt->shim.refusal;
    return *will_topic(mqtt, "", topic) &&
           (mqtt->shim.hung_up || code == REFUSED_AUTHORITY_3_1_1 || code == MQTTREASONCODE_NOT_AUTHORIZED ||
            code == MQTTREASONCODE_IMPLEMENTATION_SPECIFIC_ERROR);
}

enum mqtt_state mqtt_poll(struct mqtt *mqtt, struct error *err)
{
    wake_clear(mqtt->wake_fd);
    pthread_mutex_lock(&mqtt->lock);
    struct events events = mqtt->events;
    pthread_mutex_unlock(&mqtt->lock);

    if (events.connected && !events.is_session_present)
        mqtt->is_session_present = false;
    if (mqtt->state == MQTT_CONNECTING && !mqtt->subscribing &&
        (change_version(mqtt, &events) || make_concession(mqtt, &events)))
        start_attempt(mqtt);
    else if (events.failed)
        mqtt->state = MQTT_DOWN;
    else if (mqtt->state == MQTT_CONNECTING)
        advance_attempt(mqtt, &events);
    if (mqtt->state == MQTT_DOWN)
        error_format(err, events.is_over_quota ? ERR_BUSY : ERR_IO, "%s: %s%s", mqtt->name,
                     events.failed ? events.cause : "not connected",
                     may_have_refused_will(mqtt) ? " (if it takes no will, set mqtt.retain: false)" : "");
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
    return TABLE_BYTES + 2 * max_packet_bytes;
}

int mqtt_fd(const struct mqtt *mqtt)
{
    return mqtt->wake_fd;
}

struct mqtt_limits mqtt_limits(struct mqtt *mqtt)
{
    return (struct mqtt_limits){ mqtt->version, mqtt->limits.max_packet_bytes, mqtt->limits.may_retain,
                                 mqtt->banned, mqtt->is_session_present };
}

int mqtt_open(struct mqtt **out, const struct mqtt_options *options, struct error *err)
{
    struct mqtt *mqtt = calloc(1, sizeof *mqtt);
    if (!mqtt)
        return error_set(err, ERR_MEMORY, "out of memory");
    mqtt->options = *options;
    mqtt->banned = "";
    broker_name(options->settings->broker, mqtt->name);
    pthread_mutex_init(&mqtt->lock, NULL);
    mqtt->wake_fd = wake_open();
    mqtt->acks = options->defers_acks ? calloc(1, sizeof *mqtt->acks) : NULL;
    if (mqtt->acks)
        mqtt->acks->wake_fd = wake_open();
    int result = mqtt->wake_fd < 0 || (mqtt->acks && mqtt->acks->wake_fd < 0)
                     ? error_set(err, ERR_IO, "eventfd: %s", strerror(errno))
                     : broker_check_login(options->settings, mqtt->password, err);
    if (!result && (!subscriptions_init(mqtt) || (options->defers_acks && !mqtt->acks)))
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
    if (mqtt->acks && mqtt->acks->wake_fd >= 0)
        close(mqtt->acks->wake_fd);
    free(mqtt->acks);
    pthread_mutex_destroy(&mqtt->lock);
    explicit_bzero(mqtt->password, sizeof mqtt->password);
    free(mqtt->subscriptions);
    free(mqtt);
}
