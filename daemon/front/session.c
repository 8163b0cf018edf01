/* Reconnecting with a growing delay, and publishing what is due. */
#include "daemon/front/session.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/core/reply.h"
#include "daemon/front/bulletin.h"
#include "daemon/front/intake.h"
#include "daemon/front/probation.h"
#include "daemon/front/report.h"
#include "daemon/front/subscriptions.h"
#include "daemon/util/heap.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

#define TICK_MS 1000
#define FIRST_DELAY_MS 250
#define STEADY_MS 10000 /* a connection that ends sooner does not reset the delay */

struct link {
    struct service *service;
    struct mqtt *mqtt;
    char client_id[NAME_SIZE + 8], status_topic[TOPIC_SIZE];
    struct subscriptions *subscriptions;
    uint64_t n_changes; /* of the service's, that the link has followed */
    char *will_text;
    struct mqtt_message will;
    struct heap_guard heap;

    enum mqtt_state state;
    double connect_at_ms, delay_ms, up_since_ms, next_heap_check_ms;
    int n_brief_connections;
    struct error last_failure;
    struct error refusal;   /* of a subscription that the connection goes on without, as last told */
    double subscribe_at_ms; /* when that is asked for again; 0 if it is not yet set */
    size_t packet_bytes;    /* a copy for paho's thread, since a switch rewrites the bounds */

    struct bulletin bulletin;
    double next_size_log_ms, next_refusal_log_ms; /* under the service's lock */
};

static _Thread_local double charged_ms;

/* Counts as publishing all the CPU time that this thread has used since the last call. The caller holds the
 * lock. */
static void charge_thread(struct service *service)
{
    double used_ms = system_thread_cpu_ms();
    service->stats.publish_ms += used_ms - charged_ms;
    charged_ms = used_ms;
}

static void on_message(void *context, const struct mqtt_message *message)
{
    struct link *link = context;
    if (strcmp(message->topic, link->status_topic) == 0)
        bulletin_note_status(&link->bulletin, message);
    intake_message(link->service, message);
}

/* Gives up on a letter's content. A final becomes a short error if it can. The caller holds the lock. */
static void withdraw(struct link *link, struct letter *letter, const char *cause)
{
    struct service *service = link->service;
    log_seldom(&link->next_size_log_ms, "a reply is too large for the broker: %s", cause);
    bool goes_on = letter->is_final && !letter->bare_task &&
                   reply_shorten(service, letter, "the answer is too large for the broker");
    letter->state = goes_on ? LETTER_WAITING : LETTER_DONE;
    letter->n_strikes = 0;
    if (letter->bare_task)
        reply_disown(service, letter);
    else
        service->stats.n_dropped += letter->is_final && !goes_on;
}

static void on_published(void *context, uint64_t ticket, const char *refusal)
{
    struct link *link = context;
    struct service *service = link->service;
    service_lock(service);
    charge_thread(service);
    struct letter *letter = outbox_find(&service->outbox, ticket);
    if (letter)
        letter->state = LETTER_DONE;
    if (letter && refusal && strcmp(refusal, MQTT_TOO_LARGE) == 0) {
        withdraw(link, letter, "it has refused it");
    } else if (refusal) {
        service->stats.n_dropped += letter != NULL;
        log_seldom(&link->next_refusal_log_ms, "the broker refused %s: %s; check its ACL",
                   letter ? "a reply" : "the status or info", refusal);
    }
    service_unlock(service);
    bulletin_note_published(&link->bulletin, ticket);
    wake_signal(service->wake_fd);
}

/* A broker may hang up over a letter, and would do so at every repeat: for its size under 3.1.1, which has no
 * way to announce a limit, or for a topic that it does not allow. */
static void recall_letters(struct link *link, bool was_brief)
{
    struct service *service = link->service;
    service_lock(service);
    struct letter *suspect = outbox_first(&service->outbox, LETTER_SENT);
    bool is_guilty = suspect && was_brief && ++suspect->n_strikes == PROBATION_STRIKES;
    if (is_guilty && mqtt_limits(link->mqtt).version != MQTT_5) {
        withdraw(link, suspect, "it hangs up whenever that is sent");
    } else if (is_guilty) {
        suspect->state = LETTER_DONE;
        service->stats.n_dropped++;
        log_seldom(&link->next_refusal_log_ms,
                   "the broker hangs up at every reply to %s; check its ACL and its limits",
                   letter_message(suspect).topic);
    }
    outbox_rewind(&service->outbox);
    service_unlock(service);
}

static void note_up(struct link *link)
{
    struct service *service = link->service;
    const char *broker = mqtt_name(link->mqtt);
    log_line(LEVEL_INFO, "connected to %s with MQTT %s; requests go to %s/%s/request/<client>", broker,
             mqtt_limits(link->mqtt).version == MQTT_5 ? "5" : "3.1.1", service->config->prefix,
             service->config->node);
    if (service->config->pool)
        log_line(LEVEL_INFO, "serving the pool at %s/%s/request/<client>", service->config->prefix,
                 service->config->pool);
    system_set_status(PART_LINK, "connected to %s", broker);
    service_lock(service);
    service->stats.n_reconnects += link->up_since_ms > 0;
    service_unlock(service);
    link->up_since_ms = monotonic_ms();
    link->last_failure.text[0] = link->refusal.text[0] = '\0';
    bulletin_note_up(&link->bulletin);
}

/* A cause is logged once, however long it lasts. */
static void note_down(struct link *link, const struct error *cause)
{
    bool was_up = link->state == MQTT_UP;
    bool was_brief = monotonic_ms() - link->up_since_ms < STEADY_MS;
    if (strcmp(cause->text, link->last_failure.text) != 0) {
        log_line(LEVEL_WARNING, "%s %s; trying again", was_up ? "lost" : "cannot connect to", cause->text);
        system_set_status(PART_LINK, "no connection to %s", cause->text);
        link->last_failure = *cause;
    }
    if (was_up) {
        link->n_brief_connections = was_brief ? link->n_brief_connections + 1 : 0;
        if (link->n_brief_connections == 3)
            log_line(LEVEL_WARNING,
                     "connections keep ending early; has another daemon this node name or client id?");
        if (!was_brief)
            link->delay_ms = FIRST_DELAY_MS;
    }
    link->delay_ms = fmin(link->delay_ms, (double)link->service->config->mqtt.max_delay_ms);
    /* The jitter keeps a fleet from returning to a restarted broker all at once. */
    link->connect_at_ms = monotonic_ms() + link->delay_ms * (0.75 + (double)(system_random() % 256) / 1024);
    link->delay_ms *= 2;
    link->state = MQTT_DOWN;
    mqtt_disconnect(link->mqtt);
    recall_letters(link, was_up && was_brief);
    bulletin_note_down(&link->bulletin);
}

/* paho starts its threads inside these calls while it connects, and their stacks count against the limit. */
static void tend_connection(struct link *link)
{
    struct error cause;
    bool is_due = link->state == MQTT_DOWN && monotonic_ms() >= link->connect_at_ms;
    bool may_start_threads = is_due || link->state == MQTT_CONNECTING;
    if (may_start_threads)
        heap_lift(&link->heap);
    if (is_due) {
        mqtt_connect(link->mqtt);
        link->state = MQTT_CONNECTING;
    }
    enum mqtt_state state = mqtt_poll(link->mqtt, &cause);
    if (may_start_threads)
        heap_enforce(&link->heap);
    if (state == MQTT_UP && link->state != MQTT_UP)
        note_up(link);
    else if (state == MQTT_DOWN && link->state != MQTT_DOWN)
        note_down(link, &cause);
    link->state = state;
}

/* A new connection frees all that paho holds. If that does not help, a library has leaked, and only a new
 * process does. */
static void tend_heap(struct link *link, enum phase phase)
{
    if (phase != PHASE_SERVING || monotonic_ms() < link->next_heap_check_ms)
        return;
    if (link->next_heap_check_ms == 0)
        heap_arm(&link->heap, link->service->bounds->heap_bytes);
    link->next_heap_check_ms = monotonic_ms() + TICK_MS;
    if (!heap_is_crowded(&link->heap))
        return;
    struct error err;
    error_format(&err, ERR_MEMORY, "%s: the heap has outgrown its part of the memory plan",
                 mqtt_name(link->mqtt));
    if (link->state == MQTT_UP)
        note_down(link, &err);
    else if (link->state == MQTT_DOWN)
        service_stop(link->service, &err);
}

/* Returns whether the outbox is empty. */
static bool publish_letters(struct link *link)
{
    struct service *service = link->service;
    service_lock(service);
    for (struct letter *letter; (letter = outbox_first(&service->outbox, LETTER_WAITING));) {
        struct mqtt_message message = letter_message(letter);
        struct error err;
        letter->state = LETTER_SENT;
        service_unlock(service);
        int result = mqtt_publish(link->mqtt, &message, letter->ticket, &err);
        service_lock(service);
        if (result && err.code == ERR_INVALID) {
            withdraw(link, letter, err.text);
        } else if (result) {
            letter->state = LETTER_WAITING;
            break;
        }
    }
    outbox_sweep(&service->outbox);
    charge_thread(service);
    bool is_empty = service->outbox.used_bytes == 0;
    service_unlock(service);
    return is_empty;
}

/* After a reload, or when more is known of the model. What cannot be done now is tried at the next call. */
static void follow_changes(struct link *link)
{
    struct service *service = link->service;
    service_lock(service);
    uint64_t n_changes = service->n_changes;
    double interval_ms = (double)service->settings->telemetry_interval_ms;
    struct subscriptions *next = n_changes != link->n_changes ? subscriptions_new(service->settings) : NULL;
    service_unlock(service);
    if (!next || !mqtt_set_filters(link->mqtt, next->filters, next->n_filters)) {
        free(next);
        return;
    }
    free(link->subscriptions);
    link->subscriptions = next;
    link->n_changes = n_changes;
    bulletin_note_change(&link->bulletin, interval_ms);
}

/* One task's topic that the broker denies must not take the other tasks and the requests with it. */
static void tend_subscriptions(struct link *link)
{
    if (mqtt_is_subscribing(link->mqtt))
        return;
    const struct mqtt_settings *settings = &link->service->config->mqtt;
    struct error refusal = { 0 };
    bool lacks_one = mqtt_check_filters(link->mqtt, &refusal) != 0;
    if (strcmp(refusal.text, link->refusal.text) != 0) {
        if (lacks_one)
            log_line(LEVEL_WARNING, "%s; serving without it, and asking again", refusal.text);
        else
            log_line(LEVEL_INFO, "every subscription is granted");
        system_set_status(PART_LINK, "connected to %s%s%s", mqtt_name(link->mqtt), lacks_one ? ", but " : "",
                          refusal.text);
        link->refusal = refusal;
    }
    if (lacks_one && link->subscribe_at_ms == 0) {
        link->subscribe_at_ms = monotonic_ms() + (double)settings->max_delay_ms;
    } else if (lacks_one && monotonic_ms() >= link->subscribe_at_ms) {
        link->subscribe_at_ms = 0;
        mqtt_set_filters(link->mqtt, link->subscriptions->filters, link->subscriptions->n_filters);
    }
}

bool link_has_followed(struct link *link, uint64_t n_changes)
{
    return link->state != MQTT_UP || (link->n_changes >= n_changes && !mqtt_is_subscribing(link->mqtt));
}

int link_check_subscriptions(struct link *link, struct error *err)
{
    return mqtt_check_filters(link->mqtt, err);
}

void link_release_heap(struct link *link)
{
    heap_lift(&link->heap);
    link->heap = (struct heap_guard){ 0 };
    link->next_heap_check_ms = 0;
}

/* If the broker hangs up again, the one message that is on its way will be to blame. */
static bool seeks_culprit(const struct link *link)
{
    return link->n_brief_connections > 0 && monotonic_ms() - link->up_since_ms < STEADY_MS;
}

int link_run(struct link *link)
{
    enum phase phase = service_phase(link->service);
    tend_heap(link, phase);
    tend_connection(link);
    follow_changes(link);
    double next_ms = link->state == MQTT_DOWN ? link->connect_at_ms : INFINITY;
    if (link->state == MQTT_UP) {
        tend_subscriptions(link);
        mqtt_set_one_at_a_time(link->mqtt, seeks_culprit(link));
        next_ms = bulletin_publish(&link->bulletin, phase);
        if (publish_letters(link) && phase == PHASE_STOPPED)
            bulletin_sign_off(&link->bulletin);
    }
    return (int)ceil(fmax(0, fmin(next_ms - monotonic_ms(), TICK_MS)));
}

bool link_has_signed_off(const struct link *link)
{
    return link->bulletin.has_signed_off;
}

int link_fd(const struct link *link)
{
    return mqtt_fd(link->mqtt);
}

static int open_connection(struct link *link, struct error *err)
{
    const struct config *config = link->service->config;
    snprintf(link->client_id, sizeof link->client_id, "slmd-%s", config->node);
    route_node_topic(config, "status", link->status_topic);
    link->subscriptions = subscriptions_new(link->service->settings);
    link->bulletin.interval_ms = (double)link->service->settings->telemetry_interval_ms;
    link->will_text = report_status(link->service, "down", "connection lost");
    if (!link->will_text || !link->subscriptions)
        return error_set(err, ERR_MEMORY, "out of memory");
    link->will = (struct mqtt_message){ link->status_topic, link->will_text, strlen(link->will_text),
                                        .qos = 1, .retained = true };
    struct mqtt_options options = {
        .settings = &config->mqtt,
        .client_id = config->mqtt.client_id ? config->mqtt.client_id : link->client_id,
        .filters = link->subscriptions->filters,
        .n_filters = link->subscriptions->n_filters,
        .skip_retained = true,
        .will = &link->will,
        .max_packet_bytes = (uint32_t)link->packet_bytes,
        .context = link,
        .on_message = on_message,
        .on_published = on_published,
    };
    return mqtt_open(&link->mqtt, &options, err);
}

int link_open(struct link **out, struct service *service, struct error *err)
{
    struct link *link = calloc(1, sizeof *link);
    if (!link)
        return error_set(err, ERR_MEMORY, "out of memory");
    link->service = link->bulletin.service = service;
    link->packet_bytes = service->bounds->packet_bytes;
    link->delay_ms = FIRST_DELAY_MS;
    charged_ms = system_thread_cpu_ms(); /* what came before was the start */
    if (open_connection(link, err)) {
        link_close(link);
        return -1;
    }
    link->bulletin.mqtt = link->mqtt;
    *out = link;
    return 0;
}

void link_close(struct link *link)
{
    if (!link)
        return;
    heap_lift(&link->heap);
    mqtt_close(link->mqtt);
    free(link->will_text);
    free(link->subscriptions);
    free(link);
}
