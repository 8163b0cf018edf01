/* Brings what paho's threads receive, the state of the connection and signals into the command's one thread.
 */
#include "link.h"

#include <errno.h>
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

#define MAX_POLL_MS 1000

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
    bool is_connected;
    int arrival_fd, signal_fd;
    json_t *current; /* the entry that the caller holds */
    json_t *outbox;  /* [topic, payload], oldest first */
    atomic_size_t n_unacknowledged;
    pthread_mutex_t lock;
    json_t *inbox; /* under the lock: [topic, message] or [null, why a publish was refused], oldest first */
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

static void on_message(void *context, const struct mqtt_message *message)
{
    json_t *json = json_loadb(message->payload, message->n_bytes, 0, NULL);
    if (json_is_object(json))
        deliver(context, json_pack("[so]", message->topic, json));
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
static int catch_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

int link_open(struct link **out, const struct mqtt_settings *settings, const char *client_id,
              const char *const *filters, size_t n_filters, struct error *err)
{
    struct link *link = *out = malloc(sizeof *link);
    if (!link)
        return error_set(err, ERR_MEMORY, "out of memory");
    *link = (struct link){
        .options = { .settings = settings,
                     .client_id = client_id,
                     .filters = filters,
                     .n_filters = n_filters,
                     .context = link,
                     .on_message = on_message,
                     .on_published = on_published },
        .arrival_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .signal_fd = catch_signals(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .inbox = json_array(),
        .outbox = json_array(),
    };
    if (link->arrival_fd < 0 || link->signal_fd < 0 || !link->inbox)
        return error_set(err, ERR_IO, "cannot set up the connection: %s", strerror(errno));
    if (mqtt_open(&link->mqtt, &link->options, err) != 0)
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
    *message = (struct link_message){ json_string_value(json_array_get(entry, 0)), json_array_get(entry, 1) };
    if (message->topic)
        return LINK_MESSAGE;
    return error_set(err, ERR_IO, "the broker refused the message: %s", json_string_value(message->json));
}

/* Sends as many as may be on their way at once. A lost connection is for mqtt_poll to report. */
static int send_waiting(struct link *link, struct error *err)
{
    for (const json_t *entry; (entry = json_array_get(link->outbox, 0));) {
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

static void sleep_until_news(const struct link *link, double limit_ms, bool heeds_signals)
{
    struct pollfd fds[] = {
        { .fd = heeds_signals ? link->signal_fd : -1, .events = POLLIN },
        { .fd = mqtt_fd(link->mqtt), .events = POLLIN },
        { .fd = link->is_connected ? link->arrival_fd : -1, .events = POLLIN },
    };
    poll(fds, COUNT_OF(fds), limit_ms < MAX_POLL_MS ? (int)limit_ms + 1 : MAX_POLL_MS);
}

enum link_event link_wait(struct link *link, double deadline_ms, struct link_message *message,
                          struct error *err)
{
    for (;;) {
        struct signalfd_siginfo signal_info;
        if (read(link->signal_fd, &signal_info, sizeof signal_info) > 0)
            return LINK_INTERRUPTED;
        double left_ms = deadline_ms - monotonic_ms();
        if (left_ms <= 0)
            return LINK_TIMEOUT;
        bool has_entry = link->is_connected && take_entry(link);
        if (send_waiting(link, err) != 0)
            return LINK_FAILED;
        if (has_entry)
            return read_entry(link->current, message, err);
        enum mqtt_state state = mqtt_poll(link->mqtt, err);
        if (state == MQTT_DOWN)
            return error_prefix(err, link->is_connected ? "lost the broker" : "cannot connect to the broker");
        if (state == MQTT_UP && !link->is_connected) {
            link->is_connected = true;
            return LINK_CONNECTED;
        }
        sleep_until_news(link, left_ms, true);
    }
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
        sleep_until_news(link, deadline_ms - monotonic_ms(), false);
    }
}
