/* Publishing within the broker's limits, and reporting the outcome. */
#include <string.h>

#include "daemon/mqtt/connection.h"

/* The fixed header, the lengths of topic and properties, a packet id and the heads of three properties. */
#define MAX_FRAMING_BYTES 24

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
    if (n_pending > 0 &&
        (n_pending >= mqtt->limits.max_in_flight || n_pending_bytes + n_bytes > MQTT_WINDOW_BYTES))
        unused = NULL;
    if (unused)
        *unused = (struct in_flight_slot){ mqtt, id, n_bytes };
    pthread_mutex_unlock(&mqtt->lock);
    return unused;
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
    enum MQTTReasonCodes code = data->reasonCode;
    report_outcome(context, code == MQTTREASONCODE_PACKET_TOO_LARGE ? MQTT_TOO_LARGE
                            : mqtt_is_passing_refusal(code)         ? MQTT_OVER_QUOTA
                                                                    : paho_reason_text((int)code));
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
    char topic[TOPIC_SIZE];
    snprintf(topic, sizeof topic, "%s", message->topic);
    topic_replace(topic, mqtt->banned);
    int code = MQTTAsync_send(mqtt->client, topic, (int)message->n_bytes, message->payload,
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
