/* Messages into and out of an MQTT connection, within the terms that the broker has set. */
#include <string.h>

#include "daemon/mqtt/connection.h"
#include "daemon/mqtt/topic.h"

/* The fixed header, the lengths of topic and properties, a packet id and the heads of three properties. */
#define MAX_FRAMING_BYTES 24

static const char *find_bytes(MQTTProperties *properties, enum MQTTPropertyCodes code, size_t *n_bytes)
{
    const MQTTProperty *property = MQTTProperties_getProperty(properties, code);
    if (!property || !property->value.data.data)
        return NULL;
    *n_bytes = (size_t)property->value.data.len;
    return property->value.data.data;
}

int mqtt_on_arrival(void *context, char *topic, int n_topic_bytes, MQTTAsync_message *arrived)
{
    const struct mqtt_options *options = &((struct mqtt *)context)->options;
    MQTTProperties *properties = &arrived->properties;
    const MQTTProperty *expiry =
        MQTTProperties_getProperty(properties, MQTTPROPERTY_CODE_MESSAGE_EXPIRY_INTERVAL);
    struct mqtt_message message = {
        .topic = topic,
        .payload = arrived->payload ? arrived->payload : "",
        .n_bytes = (size_t)arrived->payloadlen,
        .n_cut_bytes = ((struct mqtt *)context)->shim.trim.n_cut_bytes,
        .qos = arrived->qos,
        .retained = arrived->retained,
        .expires = expiry != NULL,
        .expiry_s = expiry ? expiry->value.integer4 : 0,
    };
    message.correlation =
        find_bytes(properties, MQTTPROPERTY_CODE_CORRELATION_DATA, &message.n_correlation_bytes);
    message.response_topic =
        find_bytes(properties, MQTTPROPERTY_CODE_RESPONSE_TOPIC, &message.n_response_topic_bytes);
    bool topic_holds_nul = (size_t)n_topic_bytes > strlen(topic);
    if (options->on_message && !topic_holds_nul && !(message.retained && options->skip_retained))
        options->on_message(options->context, &message);
    MQTTAsync_freeMessage(&arrived);
    MQTTAsync_free(topic);
    return 1; /* anything else would put the message on a list without bounds */
}

/* NULL while the window is full. paho's own queue counts messages but not bytes, and stalls for a second
 * whenever it reaches the broker's Receive Maximum. */
static struct mqtt_receipt *take_receipt(struct mqtt *mqtt, uint64_t id, size_t n_bytes)
{
    struct mqtt_receipt *unused = NULL;
    size_t n_pending = 0, n_pending_bytes = 0;
    pthread_mutex_lock(&mqtt->lock);
    for (struct mqtt_receipt *r = mqtt->receipts; r < mqtt->receipts + MQTT_WINDOW_MESSAGES; r++) {
        n_pending += r->id != 0;
        n_pending_bytes += r->n_bytes;
        if (!r->id)
            unused = r;
    }
    if (n_pending > 0 && (mqtt->one_at_a_time || n_pending >= mqtt->terms.max_in_flight ||
                          n_pending_bytes + n_bytes > MQTT_WINDOW_BYTES))
        unused = NULL;
    if (unused)
        *unused = (struct mqtt_receipt){ mqtt, id, n_bytes };
    pthread_mutex_unlock(&mqtt->lock);
    return unused;
}

void mqtt_set_one_at_a_time(struct mqtt *mqtt, bool is_set)
{
    mqtt->one_at_a_time = is_set;
}

static uint64_t return_receipt(struct mqtt_receipt *receipt)
{
    pthread_mutex_lock(&receipt->mqtt->lock);
    uint64_t id = receipt->id;
    receipt->id = 0;
    receipt->n_bytes = 0;
    pthread_mutex_unlock(&receipt->mqtt->lock);
    return id;
}

static void report_outcome(struct mqtt_receipt *receipt, const char *refusal)
{
    const struct mqtt_options *options = &receipt->mqtt->options;
    uint64_t id = return_receipt(receipt);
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
    const char *reason = MQTTReasonCode_toString(data->reasonCode);
    if (data->reasonCode == MQTTREASONCODE_PACKET_TOO_LARGE)
        reason = MQTT_TOO_LARGE;
    report_outcome(context, reason ? reason : "no reason given");
}

static void add_bytes(MQTTProperties *properties, enum MQTTPropertyCodes code, const char *data,
                      size_t n_bytes)
{
    MQTTProperty property = { code, .value.data = { (int)n_bytes, (char *)data } };
    if (data)
        MQTTProperties_add(properties, &property);
}

static int hand_to_paho(struct mqtt *mqtt, const struct mqtt_message *message, struct mqtt_receipt *receipt)
{
    MQTTAsync_responseOptions response = MQTTAsync_responseOptions_initializer;
    response.context = receipt;
    if (mqtt->version == MQTT_5) {
        response.onSuccess5 = receipt ? on_published5 : NULL;
        response.onFailure5 = receipt ? on_publish_failure5 : NULL;
        add_bytes(&response.properties, MQTTPROPERTY_CODE_CORRELATION_DATA, message->correlation,
                  message->n_correlation_bytes);
        add_bytes(&response.properties, MQTTPROPERTY_CODE_RESPONSE_TOPIC, message->response_topic,
                  message->n_response_topic_bytes);
        MQTTProperty expiry = { MQTTPROPERTY_CODE_MESSAGE_EXPIRY_INTERVAL,
                                .value.integer4 = message->expiry_s };
        if (message->expires)
            MQTTProperties_add(&response.properties, &expiry);
    } else {
        response.onSuccess = receipt ? on_published : NULL;
    }
    int code = MQTTAsync_send(mqtt->client, message->topic, (int)message->n_bytes, message->payload,
                              mqtt->terms.max_qos ? message->qos : 0,
                              mqtt->terms.may_retain && message->retained, &response);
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
    if (n_bytes > mqtt->terms.max_packet_bytes)
        return error_set(err, ERR_INVALID, "the message has %zu bytes; the broker takes at most %u", n_bytes,
                         mqtt->terms.max_packet_bytes);

    struct mqtt_receipt *receipt = id ? take_receipt(mqtt, id, n_bytes) : NULL;
    if (id && !receipt)
        return error_set(err, ERR_IO, "too many messages are on their way");
    int code = hand_to_paho(mqtt, message, receipt);
    if (code == MQTTASYNC_SUCCESS)
        return 0;
    if (receipt)
        return_receipt(receipt);
    return error_set(err, ERR_IO, "cannot publish: %s", MQTTAsync_strerror(code));
}
