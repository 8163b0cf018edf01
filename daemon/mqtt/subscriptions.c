/* Bringing the broker's subscriptions in line with the caller's filters. A filter that is no longer wanted
 * stays in the list until the broker has let go of it, since a kept session outlives the connection. */
#include <stdlib.h>
#include <string.h>

#include "daemon/mqtt/connection.h"
#include "daemon/util/text.h"
#include "daemon/util/wake.h"

#define REFUSED_SUBSCRIPTION "the broker refused the subscription to %s; check its ACL"

/* The unwanted stand last, so that no message falls between a filter and its replacement. */
struct subscription {
    struct mqtt *mqtt;
    struct mqtt_filter filter;
    bool is_wanted;
    enum subscription_state { UNASKED, ASKED, GRANTED, REFUSED, GONE } state;
};

static enum subscription_state get_state(const struct subscription *subscription)
{
    pthread_mutex_lock(&subscription->mqtt->lock);
    enum subscription_state state = subscription->state;
    pthread_mutex_unlock(&subscription->mqtt->lock);
    return state;
}

static void set_state(struct subscription *subscription, enum subscription_state state)
{
    struct mqtt *mqtt = subscription->mqtt;
    pthread_mutex_lock(&mqtt->lock);
    subscription->state = state;
    pthread_mutex_unlock(&mqtt->lock);
    wake_signal(mqtt->wake_fd);
}

static void on_success(void *context, MQTTAsync_successData *data)
{
    (void)data;
    struct subscription *subscription = context;
    set_state(subscription, subscription->is_wanted ? GRANTED : GONE);
}

static void on_success5(void *context, MQTTAsync_successData5 *data)
{
    (void)data;
    on_success(context, NULL);
}

/* A negative code is paho's own, and means that the connection is going. */
static void note_failure(struct subscription *subscription, int code)
{
    if (code < 0)
        mqtt_fail(subscription->mqtt, "the connection broke");
    else if (subscription->filter.is_optional)
        set_state(subscription, REFUSED);
    else
        mqtt_fail(subscription->mqtt, REFUSED_SUBSCRIPTION, subscription->filter.text);
}

static void on_failure(void *context, MQTTAsync_failureData *data)
{
    note_failure(context, data->code);
}

static void on_failure5(void *context, MQTTAsync_failureData5 *data)
{
    note_failure(context, data->code);
}

/* One filter to a packet: of several, paho reports success even when all are refused. */
static void ask(struct subscription *subscription)
{
    struct mqtt *mqtt = subscription->mqtt;
    char text[2 * TOPIC_SIZE];
    snprintf(text, sizeof text, "%s", subscription->filter.text);
    topic_replace(text, mqtt->banned);
    if (!mqtt->limits.may_share && starts_with(text, SHARE)) {
        subscription->state = subscription->is_wanted ? REFUSED : GONE;
        return;
    }
    MQTTAsync_responseOptions response = MQTTAsync_responseOptions_initializer;
    response.context = subscription;
    if (mqtt->version == MQTT_5) {
        response.onSuccess5 = on_success5;
        response.onFailure5 = on_failure5;
        response.subscribeOptions.retainHandling = subscription->filter.skips_retained ? 2 : 0;
    } else {
        response.onSuccess = on_success;
        response.onFailure = on_failure;
    }
    subscription->state = ASKED;
    int code = subscription->is_wanted ? MQTTAsync_subscribe(mqtt->client, text, 1, &response)
                                       : MQTTAsync_unsubscribe(mqtt->client, text, &response);
    if (code != MQTTASYNC_SUCCESS)
        mqtt_fail(mqtt, "cannot change the subscription to %s: %s", text, MQTTAsync_strerror(code));
}

void subscriptions_ask(struct mqtt *mqtt)
{
    for (struct subscription *s = mqtt->subscriptions; s < mqtt->subscriptions + mqtt->n_subscriptions; s++) {
        if (s->state == UNASKED)
            ask(s);
    }
}

void subscriptions_reset(struct mqtt *mqtt)
{
    bool is_kept = mqtt->options.settings->session_expiry_ms > 0;
    for (struct subscription *s = mqtt->subscriptions; s < mqtt->subscriptions + mqtt->n_subscriptions; s++)
        s->state = s->is_wanted || (is_kept && s->state != GONE) ? UNASKED : GONE;
}

/* The filter of the first subscription in this state, or NULL. */
static const char *first_filter(struct mqtt *mqtt, enum subscription_state state)
{
    for (size_t i = 0; i < mqtt->n_subscriptions; i++) {
        if (get_state(&mqtt->subscriptions[i]) == state)
            return mqtt->subscriptions[i].filter.text;
    }
    return NULL;
}

bool mqtt_is_subscribing(struct mqtt *mqtt)
{
    return first_filter(mqtt, ASKED) != NULL;
}

bool subscriptions_are_shared(const struct mqtt *mqtt)
{
    for (size_t i = 0; i < mqtt->n_subscriptions; i++) {
        if (mqtt->subscriptions[i].is_wanted && starts_with(mqtt->subscriptions[i].filter.text, SHARE))
            return true;
    }
    return false;
}

static const char *unshared(const char *filter)
{
    const char *slash = starts_with(filter, SHARE) ? strchr(filter + strlen(SHARE), '/') : NULL;
    return slash ? slash + 1 : filter;
}

void subscriptions_restore_topic(struct mqtt *mqtt, char *topic)
{
    struct captures captures;
    bool is_done = false;
    pthread_mutex_lock(&mqtt->lock);
    for (size_t i = 0; i < mqtt->n_subscriptions && !is_done && !*mqtt->banned; i++)
        is_done = filter_match(unshared(mqtt->subscriptions[i].filter.text), topic, &captures);
    for (size_t i = 0; i < mqtt->n_subscriptions && !is_done; i++)
        filter_restore(unshared(mqtt->subscriptions[i].filter.text), topic);
    pthread_mutex_unlock(&mqtt->lock);
}

int mqtt_check_filters(struct mqtt *mqtt, struct error *err)
{
    if ((!mqtt->limits.may_share || probe_lacks_sharing(&mqtt->probe)) && subscriptions_are_shared(mqtt))
        return error_set(
            err, ERR_UNSUPPORTED,
            "the broker has no shared subscriptions, so nothing arrives for the pool or the tasks; "
            "remove mqtt.pool");
    const char *filter = first_filter(mqtt, REFUSED);
    return filter ? error_set(err, ERR_IO, REFUSED_SUBSCRIPTION, filter) : 0;
}

const char *mqtt_held_filter(struct mqtt *mqtt, size_t index)
{
    for (size_t i = 0; i < mqtt->n_subscriptions; i++) {
        if (get_state(&mqtt->subscriptions[i]) != GONE && index-- == 0)
            return mqtt->subscriptions[i].filter.text;
    }
    return NULL;
}

static const struct subscription *find(const struct subscription *list, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(list[i].filter.text, text) == 0)
            return &list[i];
    }
    return NULL;
}

/* Makes the list anew, as one block with the texts at its end. */
static bool merge(struct mqtt *mqtt, const struct mqtt_filter *filters, size_t n_filters,
                  const struct subscription *earlier, size_t n_earlier)
{
    size_t n_bytes = 1, count = 0;
    for (size_t i = 0; i < n_filters + n_earlier; i++) {
        const char *text = i < n_filters ? filters[i].text : earlier[i - n_filters].filter.text;
        n_bytes += sizeof(struct subscription) + strlen(text) + 1;
    }
    struct subscription *list = malloc(n_bytes);
    if (!list)
        return false;
    for (; count < n_filters; count++) {
        const struct subscription *same = find(earlier, n_earlier, filters[count].text);
        bool is_granted =
            same && same->state == GRANTED && same->filter.skips_retained == filters[count].skips_retained;
        list[count] = (struct subscription){ mqtt, filters[count], true, is_granted ? GRANTED : UNASKED };
    }
    for (const struct subscription *s = earlier; s < earlier + n_earlier; s++) {
        if (s->state != GONE && s->state != REFUSED && !find(list, count, s->filter.text))
            list[count++] = (struct subscription){ mqtt, s->filter, false, UNASKED };
    }
    char *text = (char *)(list + count);
    for (size_t i = 0; i < count; i++) {
        const char *original = list[i].filter.text;
        list[i].filter.text = text;
        text = stpcpy(text, original) + 1;
    }
    pthread_mutex_lock(&mqtt->lock);
    free(mqtt->subscriptions);
    mqtt->subscriptions = list;
    mqtt->n_subscriptions = count;
    pthread_mutex_unlock(&mqtt->lock);
    return true;
}

bool mqtt_set_filters(struct mqtt *mqtt, const struct mqtt_filter *filters, size_t n_filters)
{
    if (mqtt_is_subscribing(mqtt) ||
        !merge(mqtt, filters, n_filters, mqtt->subscriptions, mqtt->n_subscriptions))
        return false;
    if (mqtt->subscribing)
        subscriptions_ask(mqtt);
    return true;
}

bool subscriptions_init(struct mqtt *mqtt)
{
    const struct mqtt_options *options = &mqtt->options;
    struct subscription *earlier = calloc(options->n_earlier_filters + 1, sizeof *earlier);
    for (size_t i = 0; earlier && i < options->n_earlier_filters; i++)
        earlier[i].filter.text = options->earlier_filters[i];
    bool is_done =
        earlier && merge(mqtt, options->filters, options->n_filters, earlier, options->n_earlier_filters);
    free(earlier);
    return is_done;
}
