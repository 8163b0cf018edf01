/* Brings what paho's threads receive, the state of the connection and signals into the command's one thread.
 */
#include "link.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/util/system.h"

#define MAX_POLL_MS 1000
#define RECONNECT_PAUSE_MS 1000 /* hosted brokers allow a client one CONNECT a second */
#define MAX_BACKLOG 10000 /* messages; beyond it those of QoS 0 are dropped, as when the output blocks */

static const struct {
    const char *name, *key, *value_name, *help;
} link_options[LINK_N_OPTIONS] = {
    { "config", NULL, "FILE", "take the connection's settings from this file" },
    { "broker", "mqtt.broker", "URL", "the broker (tcp://127.0.0.1:1883)" },
    { "prefix", "mqtt.prefix", "TOPIC", "the topics' prefix (slm)" },
    { "mqtt-version", "mqtt.version", "V", "5 or 3.1.1 (whichever the broker speaks)" },
    { "username", "mqtt.username", "NAME", "log in as this user" },
    { "password-file", "mqtt.password_file", "FILE", "with the password in this file" },
    { "ca-file", "mqtt.tls.ca_file", "FILE", "the authority that signed the broker's certificate" },
    { "cert-file", "mqtt.tls.cert_file", "FILE", "a client certificate" },
    { "key-file", "mqtt.tls.key_file", "FILE", "and its key" },
};

struct link {
    struct mqtt *mqtt;
    struct mqtt_options options;
    char client_id[32];
    bool is_connected, was_connected;
    double reconnect_ms; /* when the next attempt is due; infinite while one is under way */
    int terminal_fd;     /* or -1 */
    int arrival_fd, signal_fd;
    json_t *current; /* the entry that the caller holds */
    json_t *outbox;  /* [topic, payload], oldest first */
    atomic_size_t n_unacknowledged;
    pthread_mutex_t lock;
    json_t *inbox; /* under the lock: [topic, message, retained] or [null, why a publish was refused] */
};

void link_describe_flags(struct link_flags *flags, struct cli_option *options)
{
    for (size_t i = 0; i < LINK_N_OPTIONS; i++)
        options[i] = (struct cli_option){ .letter = i == 0 ? 'c' : 0,
                                          .name = link_options[i].name,
                                          .type = CLI_STRING,
                                          .target = &flags->values[i],
                                          .value_name = link_options[i].value_name,
                                          .help = link_options[i].help };
}

bool link_has_file(const struct link_flags *flags)
{
    return flags->values[0] != NULL;
}

int link_configure(struct config *config, const struct link_flags *flags, struct error *err)
{
    if (config_load(config, flags->values[0], err) != 0)
        return -1;
    for (size_t i = 1; i < LINK_N_OPTIONS; i++)
        if (flags->values[i] && config_set(config, link_options[i].key, flags->values[i], err) != 0)
            return error_prefix(err, "--%s", link_options[i].name);
    return 0;
}

static void deliver(struct link *link, json_t *entry)
{
    pthread_mutex_lock(&link->lock);
    json_array_append_new(link->inbox, entry);
    pthread_mutex_unlock(&link->lock);
    eventfd_write(link->arrival_fd, 1);
}

static bool has_room(struct link *link, const struct mqtt_message *message)
{
    pthread_mutex_lock(&link->lock);
    size_t n_waiting = json_array_size(link->inbox);
    pthread_mutex_unlock(&link->lock);
    return (message->qos > 0 || n_waiting < MAX_BACKLOG) && message->n_cut_bytes == 0;
}

static void on_message(void *context, const struct mqtt_message *message)
{
    if (!has_room(context, message))
        return;
    json_t *json = message->n_bytes ? json_loadb(message->payload, message->n_bytes, 0, NULL) : NULL;
    if (json_is_object(json) || message->n_bytes == 0)
        deliver(context, json_pack("[so?b]", message->topic, json, message->retained));
    else
        json_decref(json);
}

static void on_published(void *context, uint64_t ticket, const char *refusal)
{
    (void)ticket;
    struct link *link = context;
    link->n_unacknowledged--;
    if (refusal)
        deliver(link, json_pack("[ns]", refusal));
    else
        eventfd_write(link->arrival_fd, 1);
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

int link_open(struct link **out, const struct link_options *options, struct error *err)
{
    struct link *link = *out = malloc(sizeof *link);
    if (!link)
        return error_set(err, ERR_MEMORY, "out of memory");
    *link = (struct link){
        .options = { .settings = options->settings,
                     .client_id = link->client_id,
                     .max_packet_bytes = options->max_message_bytes,
                     .context = link,
                     .on_message = on_message,
                     .on_published = on_published },
        .arrival_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .signal_fd = catch_signals(options->has_terminal),
        .terminal_fd = options->has_terminal ? STDIN_FILENO : -1,
        .reconnect_ms = INFINITY,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .inbox = json_array(),
        .outbox = json_array(),
    };
    snprintf(link->client_id, sizeof link->client_id, "slmctl-%016" PRIx64, system_random());
    if (link->arrival_fd < 0 || link->signal_fd < 0 || !link->inbox)
        return error_set(err, ERR_IO, "cannot set up the connection: %s", strerror(errno));
    struct mqtt_filter *filters = calloc(options->n_filters + 1, sizeof *filters);
    if (!filters)
        return error_set(err, ERR_MEMORY, "out of memory");
    for (size_t i = 0; i < options->n_filters; i++)
        filters[i].text = options->filters[i];
    link->options.filters = filters;
    link->options.n_filters = options->n_filters;
    int result = mqtt_open(&link->mqtt, &link->options, err);
    free(filters);
    if (result != 0)
        return -1;
    mqtt_connect(link->mqtt);
    return 0;
}

void link_close(struct link *link)
{
    if (!link)
        return;
    mqtt_close(link->mqtt);
    if (link->arrival_fd >= 0)
        close(link->arrival_fd);
    if (link->signal_fd >= 0)
        close(link->signal_fd);
    json_decref(link->current);
    json_decref(link->inbox);
    json_decref(link->outbox);
    free(link);
}

static bool take_entry(struct link *link)
{
    eventfd_t count;
    eventfd_read(link->arrival_fd, &count);
    json_decref(link->current);
    pthread_mutex_lock(&link->lock);
    link->current = json_incref(json_array_get(link->inbox, 0));
    json_array_remove(link->inbox, 0);
    pthread_mutex_unlock(&link->lock);
    return link->current != NULL;
}

static enum link_event read_entry(const json_t *entry, struct link_message *message, struct error *err)
{
    const json_t *body = json_array_get(entry, 1);
    *message = (struct link_message){ .topic = json_string_value(json_array_get(entry, 0)),
                                      .json = json_is_object(body) ? body : NULL,
                                      .retained = json_is_true(json_array_get(entry, 2)) };
    if (message->topic)
        return LINK_MESSAGE;
    return error_set(err, ERR_IO, "the broker refused the message: %s", json_string_value(body));
}

/* Sends as many as may be on their way at once. A lost connection is for mqtt_poll to report. */
static int send_waiting(struct link *link, struct error *err)
{
    for (const json_t *entry; link->is_connected && (entry = json_array_get(link->outbox, 0));) {
        const json_t *payload = json_array_get(entry, 1);
        struct mqtt_message message = { json_string_value(json_array_get(entry, 0)),
                                        json_string_value(payload), json_string_length(payload), .qos = 1 };
        struct error cause;
        int status = mqtt_publish(link->mqtt, &message, 1, &cause);
        if (status != 0 && cause.code != ERR_INVALID)
            break;
        json_array_remove(link->outbox, 0);
        if (status != 0)
            return error_set(err, cause.code, "%s", cause.text);
        link->n_unacknowledged++;
    }
    return 0;
}

static void sleep_until_news(const struct link *link, double until_ms, bool heeds_user)
{
    struct pollfd fds[] = {
        { .fd = heeds_user ? link->signal_fd : -1, .events = POLLIN },
        { .fd = heeds_user && link->was_connected ? link->terminal_fd : -1, .events = POLLIN },
        { .fd = mqtt_fd(link->mqtt), .events = POLLIN },
        { .fd = link->is_connected ? link->arrival_fd : -1, .events = POLLIN },
    };
    poll(fds, COUNT_OF(fds), (int)fmin(fmax(until_ms - monotonic_ms(), 0) + 1, MAX_POLL_MS));
}

/* This and the next return LINK_TIMEOUT for no news. */
static enum link_event check_user(const struct link *link)
{
    struct signalfd_siginfo signal_info;
    struct pollfd terminal = { .fd = link->was_connected ? link->terminal_fd : -1, .events = POLLIN };
    if (terminal.fd >= 0)
        poll(&terminal, 1, 0);
    if (read(link->signal_fd, &signal_info, sizeof signal_info) > 0 || (terminal.revents & ~POLLIN))
        return LINK_INTERRUPTED;
    return terminal.revents ? LINK_TERMINAL : LINK_TIMEOUT;
}

static enum link_event check_connection(struct link *link, struct error *err)
{
    if (monotonic_ms() >= link->reconnect_ms) {
        link->reconnect_ms = INFINITY;
        mqtt_connect(link->mqtt);
    }
    enum mqtt_state state = mqtt_poll(link->mqtt, err);
    if (state == MQTT_DOWN && !link->was_connected)
        return error_prefix(err, "cannot connect to the broker");
    if (state == MQTT_DOWN && isinf(link->reconnect_ms)) {
        mqtt_disconnect(link->mqtt);
        link->n_unacknowledged = 0;
        link->reconnect_ms = monotonic_ms() + RECONNECT_PAUSE_MS;
    }
    if (link->is_connected == (state == MQTT_UP))
        return LINK_TIMEOUT;
    link->is_connected = state == MQTT_UP;
    link->was_connected = true;
    if (link->is_connected)
        return LINK_CONNECTED;
    error_prefix(err, "lost the broker");
    return LINK_LOST;
}

enum link_event link_wait(struct link *link, double deadline_ms, struct link_message *message,
                          struct error *err)
{
    for (;;) {
        enum link_event event = check_user(link);
        if (event != LINK_TIMEOUT || monotonic_ms() >= deadline_ms)
            return event;
        bool has_entry = link->is_connected && take_entry(link);
        if (send_waiting(link, err) != 0)
            return LINK_FAILED;
        if (has_entry)
            return read_entry(link->current, message, err);
        event = check_connection(link, err);
        if (event != LINK_TIMEOUT)
            return event;
        sleep_until_news(link, fmin(deadline_ms, link->reconnect_ms), true);
    }
}

const char *link_split_topic(const char *topic, const char *prefix, struct slice *node)
{
    node->text = topic + min_size(strlen(prefix) + 1, strlen(topic));
    node->n_bytes = strcspn(node->text, "/");
    return node->text + node->n_bytes;
}

int link_publish(struct link *link, const char *topic, const char *payload, struct error *err)
{
    if (json_array_append_new(link->outbox, json_pack("[ss]", topic, payload)) != 0)
        return error_set(err, ERR_MEMORY, "out of memory");
    return send_waiting(link, err);
}

void link_drain(struct link *link, double deadline_ms)
{
    struct error ignored;
    while (link->is_connected && mqtt_poll(link->mqtt, &ignored) == MQTT_UP && monotonic_ms() < deadline_ms) {
        while (take_entry(link))
            continue;
        if (send_waiting(link, &ignored) != 0 || link->n_unacknowledged + json_array_size(link->outbox) == 0)
            return;
        sleep_until_news(link, deadline_ms, false);
    }
}
