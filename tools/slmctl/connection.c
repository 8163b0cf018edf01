/* Brings what paho's threads receive, the state of the connection and signals into the command's one thread.
 */
#include "connection.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/util/system.h"

#define EXIT_INTERRUPTED 130
#define MAX_POLL_MS 1000
#define DRAIN_MS 2000
#define RECONNECT_PAUSE_MS 1000 /* hosted brokers allow a client one CONNECT a second */
#define MAX_BACKLOG 10000 /* messages; beyond it those of QoS 0 are dropped, as when the output blocks */

/* After the first, the keys are those of the configuration. */
const struct cli_option connection_options[] = {
    { 'c', "config", CLI_STRING, NULL, "FILE", "take the connection's settings from here", .key = "config" },
    { 0, "broker", CLI_STRING, NULL, "URL", "the broker (tcp://127.0.0.1:1883)", .key = "mqtt.broker" },
    { 0, "prefix", CLI_STRING, NULL, "TOPIC", "the topics' prefix (slm)", .key = "mqtt.prefix" },
    { 0, "mqtt-version", CLI_STRING, NULL, "V", "5 or 3.1.1 (as the broker speaks)", .key = "mqtt.version" },
    { 0, "username", CLI_STRING, NULL, "NAME", "log in as this user", .key = "mqtt.username" },
    { 0, "password-file", CLI_STRING, NULL, "FILE", "with this password", .key = "mqtt.password_file" },
    { 0, "ca-file", CLI_STRING, NULL, "FILE", "who signed the broker's certificate",
      .key = "mqtt.tls.ca_file" },
    { 0, "cert-file", CLI_STRING, NULL, "FILE", "a client certificate", .key = "mqtt.tls.cert_file" },
    { 0, "key-file", CLI_STRING, NULL, "FILE", "and its key", .key = "mqtt.tls.key_file" },
    { 0 },
};

int connection_configure(struct connection *c, struct error *err)
{
    if (config_load(&c->config, json_string_value(json_object_get(c->flags, "config")), err) != 0)
        return -1;
    for (const struct cli_option *option = connection_options + 1; option->name; option++) {
        const char *value = json_string_value(json_object_get(c->flags, option->key));
        if (value && config_set(&c->config, option->key, value, err) != 0)
            return error_prefix(err, "--%s", option->name);
    }
    return 0;
}

static void deliver(struct connection *c, json_t *entry, bool may_drop)
{
    pthread_mutex_lock(&c->lock);
    if (may_drop && json_array_size(c->inbox) >= MAX_BACKLOG)
        json_decref(entry);
    else
        json_array_append_new(c->inbox, entry);
    pthread_mutex_unlock(&c->lock);
    eventfd_write(c->arrival_fd, 1);
}

/* amqtt sends a new client what is retained for the filters of others. */
static bool is_asked_for(const struct connection *c, const char *topic)
{
    struct captures captures;
    for (size_t i = 0; i < c->n_filters; i++) {
        if (filter_match(c->filters[i].text, topic, &captures))
            return true;
    }
    return false;
}

static void on_message(void *context, const struct mqtt_message *message)
{
    struct connection *c = context;
    if (message->n_cut_bytes > 0 || !is_asked_for(c, message->topic))
        return;
    json_t *json = message->n_bytes ? json_loadb(message->payload, message->n_bytes, 0, NULL) : NULL;
    if (json_is_object(json) || message->n_bytes == 0)
        deliver(c, json_pack("[so?b]", message->topic, json, message->retained), message->qos == 0);
    else
        json_decref(json);
}

static void on_published(void *context, uint64_t id, const char *refusal)
{
    (void)id;
    struct connection *c = context;
    c->n_unacknowledged--;
    deliver(c, refusal ? json_pack("[ns]", refusal) : NULL, false);
}

/* Before paho starts its threads, which inherit the mask. */
static int catch_signals(bool has_terminal)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    if (has_terminal) {
        sigaddset(&signals, SIGHUP);
        sigaddset(&signals, SIGQUIT);
    }
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

void connection_add_filter(struct connection *c, bool is_optional, const char *fmt, ...)
{
    assert(c->n_filters < CONNECTION_MAX_FILTERS);
    char *text = c->filter_texts[c->n_filters];
    size_t n_bytes = (size_t)snprintf(text, TOPIC_SIZE, "%s/", c->config.prefix);
    va_list args;
    va_start(args, fmt);
    vsnprintf(text + n_bytes, TOPIC_SIZE - n_bytes, fmt, args);
    va_end(args);
    c->filters[c->n_filters++] = (struct mqtt_filter){ .text = text, .is_optional = is_optional };
}

int connection_open(struct connection *c, struct error *err)
{
    snprintf(c->client_id, sizeof c->client_id, "slmctl-%016" PRIx64, system_random());
    c->options = (struct mqtt_options){ .settings = &c->config.mqtt,
                                        .client_id = c->client_id,
                                        .filters = c->filters,
                                        .n_filters = c->n_filters,
                                        .max_packet_bytes = c->max_message_bytes,
                                        .context = c,
                                        .on_message = on_message,
                                        .on_published = on_published };
    c->arrival_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    c->signal_fd = catch_signals(c->has_terminal);
    c->reconnect_ms = INFINITY;
    c->inbox = json_array();
    c->outbox = json_array();
    pthread_mutex_init(&c->lock, NULL);
    if (c->arrival_fd < 0 || c->signal_fd < 0 || !c->inbox)
        return error_set(err, ERR_IO, "cannot set up the connection: %s", strerror(errno));
    if (mqtt_open(&c->mqtt, &c->options, err) != 0)
        return -1;
    mqtt_connect(c->mqtt);
    return 0;
}

static bool take_entry(struct connection *c)
{
    eventfd_t count;
    eventfd_read(c->arrival_fd, &count);
    json_decref(c->current);
    pthread_mutex_lock(&c->lock);
    c->current = json_incref(json_array_get(c->inbox, 0));
    json_array_remove(c->inbox, 0);
    pthread_mutex_unlock(&c->lock);
    return c->current != NULL;
}

static enum event read_entry(const struct connection *c, struct received *message, struct error *err)
{
    const char *topic = json_string_value(json_array_get(c->current, 0));
    json_t *body = json_array_get(c->current, 1);
    if (!topic)
        return error_set(err, ERR_IO, "the broker refused the message: %s", json_string_value(body));
    const char *node = topic + strnlen(topic, strlen(c->config.prefix) + 1), *end = strchrnul(node, '/');
    if (end - node < NAME_SIZE)
        memcpy(message->node, node, (size_t)(end - node));
    message->leaf = end + (*end != '\0');
    message->json = json_is_object(body) && *message->node ? body : NULL;
    message->retained = json_is_true(json_array_get(c->current, 2));
    return EVENT_MESSAGE;
}

/* Sends as many as may be on their way at once. A lost connection is for mqtt_poll to report. */
static int send_waiting(struct connection *c, struct error *err)
{
    for (const json_t *entry; c->is_connected && (entry = json_array_get(c->outbox, 0));) {
        const json_t *payload = json_array_get(entry, 1);
        struct mqtt_message message = { json_string_value(json_array_get(entry, 0)),
                                        json_string_value(payload), json_string_length(payload), .qos = 1 };
        struct error cause;
        int status = mqtt_publish(c->mqtt, &message, 1, &cause);
        if (status != 0 && cause.code != ERR_INVALID)
            break;
        json_array_remove(c->outbox, 0);
        if (status != 0)
            return error_set(err, cause.code, "%s", cause.text);
        c->n_unacknowledged++;
    }
    return 0;
}

int connection_publish(struct connection *c, const char *topic, const char *payload, struct error *err)
{
    if (json_array_append_new(c->outbox, json_pack("[ss]", topic, payload)) != 0)
        return error_set(err, ERR_MEMORY, "out of memory");
    return send_waiting(c, err);
}

/* Sleeps until there may be news, and says what the user did. This and the next return EVENT_TIMEOUT for no
 * news. */
static enum event sleep_until(struct connection *c, double until_ms, struct error *err)
{
    struct pollfd fds[] = {
        { .fd = c->has_terminal && c->was_connected ? STDIN_FILENO : -1, .events = POLLIN },
        { .fd = c->signal_fd, .events = POLLIN },
        { .fd = mqtt_fd(c->mqtt), .events = POLLIN },
        { .fd = c->is_connected ? c->arrival_fd : -1, .events = POLLIN },
    };
    poll(fds, COUNT_OF(fds), (int)fmin(fmax(until_ms - monotonic_ms() + 1, 0), MAX_POLL_MS));
    struct signalfd_siginfo signal_info;
    if (read(c->signal_fd, &signal_info, sizeof signal_info) > 0 || (fds[0].revents & ~POLLIN)) {
        c->was_interrupted = true;
        return error_set(err, ERR_IO, "cancelled");
    }
    return fds[0].revents ? EVENT_KEY : EVENT_TIMEOUT;
}

static enum event check_connection(struct connection *c, struct error *err)
{
    if (monotonic_ms() >= c->reconnect_ms) {
        c->reconnect_ms = INFINITY;
        mqtt_connect(c->mqtt);
    }
    enum mqtt_state state = mqtt_poll(c->mqtt, err);
    if (state == MQTT_DOWN && !c->was_connected)
        return error_prefix(err, "cannot connect to the broker");
    if (state == MQTT_DOWN && isinf(c->reconnect_ms)) {
        mqtt_disconnect(c->mqtt);
        c->n_unacknowledged = 0;
        c->reconnect_ms = monotonic_ms() + RECONNECT_PAUSE_MS;
    }
    if (c->is_connected == (state == MQTT_UP))
        return EVENT_TIMEOUT;
    c->is_connected = state == MQTT_UP;
    c->was_connected = true;
    if (c->is_connected)
        return EVENT_CONNECTED;
    error_prefix(err, "lost the broker");
    return EVENT_LOST;
}

enum event connection_wait(struct connection *c, double deadline_ms, struct received *message,
                           struct error *err)
{
    *message = (struct received){ .leaf = "" };
    for (double until_ms = 0;; until_ms = fmin(deadline_ms, c->reconnect_ms)) {
        enum event event = sleep_until(c, until_ms, err);
        if (event != EVENT_TIMEOUT || monotonic_ms() >= deadline_ms)
            return event;
        bool has_entry = c->is_connected && take_entry(c);
        if (send_waiting(c, err) != 0)
            return EVENT_FAILED;
        event = has_entry ? read_entry(c, message, err) : check_connection(c, err);
        if (event != EVENT_TIMEOUT)
            return event;
    }
}

static void drain(struct connection *c)
{
    struct error ignored;
    double deadline_ms = monotonic_ms() + DRAIN_MS;
    while (c->is_connected && mqtt_poll(c->mqtt, &ignored) == MQTT_UP && monotonic_ms() < deadline_ms) {
        while (take_entry(c))
            continue;
        if (send_waiting(c, &ignored) != 0 || c->n_unacknowledged + json_array_size(c->outbox) == 0)
            return;
        sleep_until(c, deadline_ms, &ignored);
    }
}

int connection_close(struct connection *c, const struct error *failure)
{
    int status = EXIT_SUCCESS;
    if (failure) {
        cli_fail(failure);
        status = c->was_interrupted             ? EXIT_INTERRUPTED
                 : failure->code == ERR_SETTING ? EXIT_USAGE
                                                : EXIT_FAILURE;
    }
    drain(c);
    mqtt_close(c->mqtt);
    json_t *const owned[] = { c->flags, c->current, c->inbox, c->outbox };
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        json_decref(owned[i]);
    config_free(&c->config);
    return status;
}

int connection_fail_no_node(const struct connection *c, const char *advice, struct error *err)
{
    return error_set(err, ERR_IO, "no node has announced itself on %s/+/status at %s; is slmd running?%s",
                     c->config.prefix, mqtt_name(c->mqtt), advice);
}
