/* Reconnecting with a growing delay, and publishing what is due. */
#include "daemon/front/session.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/outbox.h"
#include "daemon/core/stats.h"
#include "daemon/front/intake.h"
#include "daemon/front/status.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

#define TICK_MS 1000
#define FIRST_DELAY_MS 250
#define STEADY_MS 10000 /* a connection that ends sooner does not reset the delay */
#define MAX_STRIKES 3   /* connections in a row that have to end over a message before it is blamed */

struct session {
    struct core *core;
    struct mqtt *mqtt;
    struct status status;
    struct intake intake;
    char client_id[NAME_SIZE + 8], status_topic[TOPIC_SIZE];
    struct mqtt_message will;

    enum mqtt_state state;
    double connect_at_ms, delay_ms, up_since_ms, next_heap_check_ms;
    int n_brief_connections;
    struct error last_failure;
    uint64_t settings_number; /* whose filters the connection has */
    struct error refusal;     /* of a subscription that the connection goes on without, as last told */
    double subscribe_at_ms;   /* when that is asked for again; 0 if it is not yet set */
    double next_size_log_ms, next_hang_up_log_ms;
    double next_refusal_log_ms; /* belongs to paho's receiving thread */
};

static _Thread_local double charged_ms;

/* Counts as publishing all the CPU time that this thread has used since the last call. */
static void charge_thread(struct core *core)
{
    double used_ms = system_thread_cpu_ms();
    stats_add(core->stats, COUNT_PUBLISH_MS, used_ms - charged_ms);
    charged_ms = used_ms;
}

static void on_message(void *context, const struct mqtt_message *message)
{
    struct session *session = context;
    if (!message->retained && strcmp(message->topic, session->status_topic) == 0)
        status_note_message(&session->status, message);
    intake_message(&session->intake, session->core, message);
}

static void on_published(void *context, uint64_t id, const char *refusal)
{
    struct session *session = context;
    struct core *core = session->core;
    bool is_too_large = refusal && strcmp(refusal, MQTT_TOO_LARGE) == 0;
    enum entry_kind kind = outbox_set_state(core->outbox, id, is_too_large ? ENTRY_TOO_LARGE : ENTRY_DONE);
    if (refusal && !is_too_large) {
        stats_add(core->stats, COUNT_DROPPED, kind != ENTRY_REPORT);
        log_seldom(&session->next_refusal_log_ms, "the broker refused %s: %s; check its ACL",
                   kind == ENTRY_REPORT ? "the status or info" : "a reply", refusal);
    }
    charge_thread(core);
    wake_signal(core->main_fd);
}

/* A final becomes an error, if that is shorter or goes elsewhere. */
static void give_up_for_size(struct session *session, const struct outbox_entry *entry, const char *cause)
{
    struct core *core = session->core;
    outbox_set_state(core->outbox, entry->id, ENTRY_DONE);
    if (entry->kind == ENTRY_REPORT) {
        log_line(LEVEL_WARNING, "the %s is too large for the broker: %s",
                 status_bar(&session->status, entry->id), cause);
        return;
    }
    log_seldom(&session->next_size_log_ms, "a reply is too large for the broker: %s", cause);
    if (entry->kind == ENTRY_TOKEN)
        return;
    char message[TOPIC_SIZE + 64];
    snprintf(message, sizeof message, "the answer is too large for the broker%s%s",
             entry->error_topic ? "; it was meant for " : "", entry->error_topic ? entry->topic : "");
    struct outbox_entry error = { .kind = ENTRY_FINAL,
                                  .qos = 1,
                                  .topic = entry->error_topic ? entry->error_topic : entry->topic,
                                  .correlation = entry->correlation,
                                  .request_id = entry->request_id };
    error.payload =
        result_write_error(entry->request_id, core->config.node, entry->task, CODE_TOO_LARGE, message);
    if (error.payload && !entry->error_topic && strlen(error.payload) >= strlen(entry->payload)) {
        free(error.payload);
        error.payload = NULL;
    }
    if (outbox_add(core->outbox, &error, false))
        stats_add_error(core->stats, CODE_TOO_LARGE);
    else
        stats_add(core->stats, COUNT_DROPPED, 1);
}

/* A broker may hang up over a message, and would do so at every repeat: for its size under 3.1.1, which has
 * no way to announce a limit, or for a topic that it does not allow. */
static void blame_oldest_sent(struct session *session)
{
    struct outbox *outbox = session->core->outbox;
    struct outbox_entry *suspect = outbox_first(outbox, ENTRY_SENT);
    if (!suspect || ++suspect->n_strikes < MAX_STRIKES)
        return;
    if (mqtt_limits(session->mqtt).version != MQTT_5) {
        give_up_for_size(session, suspect, "it hangs up whenever that is sent");
        return;
    }
    outbox_set_state(outbox, suspect->id, ENTRY_DONE);
    stats_add(session->core->stats, COUNT_DROPPED, 1);
    log_seldom(&session->next_hang_up_log_ms,
               "the broker hangs up at every reply to %s; check its ACL and its limits", suspect->topic);
}

static void note_up(struct session *session)
{
    const struct config *config = &session->core->config;
    log_line(LEVEL_INFO, "connected to %s with MQTT %s; requests go to %s/%s/request/<client>",
             mqtt_name(session->mqtt), mqtt_limits(session->mqtt).version == MQTT_5 ? "5" : "3.1.1",
             config->prefix, config->node);
    if (config->pool)
        log_line(LEVEL_INFO, "serving the pool at %s/%s/request/<client>", config->prefix, config->pool);
    system_set_status(PART_LINK, "connected to %s", mqtt_name(session->mqtt));
    stats_add(session->core->stats, COUNT_RECONNECTS, session->up_since_ms > 0);
    session->up_since_ms = monotonic_ms();
    session->last_failure.text[0] = session->refusal.text[0] = '\0';
    status_note_connected(&session->status);
}

static bool is_connection_young(const struct session *session)
{
    return monotonic_ms() - session->up_since_ms < STEADY_MS;
}

/* A cause is logged once, however long it lasts. */
static void note_down(struct session *session, const struct error *cause)
{
    bool was_up = session->state == MQTT_UP, was_brief = was_up && is_connection_young(session);
    if (strcmp(cause->text, session->last_failure.text) != 0) {
        log_line(LEVEL_WARNING, "%s %s; trying again", was_up ? "lost" : "cannot connect to", cause->text);
        system_set_status(PART_LINK, "no connection to %s", cause->text);
        session->last_failure = *cause;
    }
    if (was_brief && ++session->n_brief_connections == 3)
        log_line(LEVEL_WARNING,
                 "connections keep ending early; has another daemon this node name or client id?");
    if (was_up && !was_brief) {
        session->n_brief_connections = 0;
        session->delay_ms = FIRST_DELAY_MS;
    }
    session->delay_ms = fmin(session->delay_ms, (double)session->core->config.mqtt.max_delay_ms);
    /* The jitter keeps a fleet from returning to a restarted broker all at once. */
    session->connect_at_ms =
        monotonic_ms() + session->delay_ms * (0.75 + (double)(system_random() % 256) / 1024);
    session->delay_ms *= 2;
    session->state = MQTT_DOWN;
    mqtt_disconnect(session->mqtt);
    if (was_brief)
        blame_oldest_sent(session);
    outbox_rewind(session->core->outbox);
}

static void follow_connection(struct session *session)
{
    struct error cause;
    if (session->state == MQTT_DOWN && monotonic_ms() >= session->connect_at_ms) {
        mqtt_connect(session->mqtt);
        session->state = MQTT_CONNECTING;
    }
    enum mqtt_state state = mqtt_poll(session->mqtt, &cause);
    if (state == MQTT_UP && session->state != MQTT_UP)
        note_up(session);
    else if (state == MQTT_DOWN && session->state != MQTT_DOWN)
        note_down(session, &cause);
    session->state = state;
}

/* All that is allocated has its bound, so only a leak can outgrow the plan. A new connection frees what paho
 * holds; if that does not help, only a new process does. */
static void check_heap(struct session *session, const struct state *state)
{
    if (state->phase != PHASE_SERVING || monotonic_ms() < session->next_heap_check_ms)
        return;
    session->next_heap_check_ms = monotonic_ms() + TICK_MS;
    malloc_trim(0); /* gaps between blocks are not in the plan */
    if (system_heap_bytes() <= state->max_heap_bytes || state->is_reloading)
        return;
    struct error err;
    error_format(&err, ERR_MEMORY, "%s: the heap has outgrown its part of the memory plan",
                 mqtt_name(session->mqtt));
    if (session->state == MQTT_UP)
        note_down(session, &err);
    else if (session->state == MQTT_DOWN)
        core_stop(session->core, &err);
}

static void publish_outbox(struct session *session)
{
    struct outbox *outbox = session->core->outbox;
    struct outbox_entry *entry;
    while ((entry = outbox_first(outbox, ENTRY_TOO_LARGE)))
        give_up_for_size(session, entry, "it has refused it");
    /* If the broker hangs up again, the one message that is on its way will be to blame. */
    mqtt_set_one_at_a_time(session->mqtt, session->n_brief_connections > 0 && is_connection_young(session));
    while ((entry = outbox_first(outbox, ENTRY_WAITING))) {
        struct mqtt_message message = { entry->topic,
                                        entry->payload,
                                        strlen(entry->payload),
                                        .qos = entry->qos,
                                        .retained = entry->retained,
                                        .correlation = entry->correlation.text,
                                        .n_correlation_bytes = entry->correlation.n_bytes };
        struct error err;
        outbox_set_state(outbox, entry->id, ENTRY_SENT);
        if (mqtt_publish(session->mqtt, &message, entry->id, &err) == 0)
            continue;
        if (err.code != ERR_INVALID) {
            outbox_set_state(outbox, entry->id, ENTRY_WAITING);
            break;
        }
        give_up_for_size(session, entry, err.text);
    }
    charge_thread(session->core);
}

/* What cannot be done now is tried at the next call. */
static void follow_settings(struct session *session, bool asks_again)
{
    struct settings *settings = core_hold_settings(session->core);
    size_t n_filters;
    bool is_due = asks_again || settings->number != session->settings_number;
    struct mqtt_filter *filters = is_due ? intake_filters(&settings->config, &n_filters) : NULL;
    if (filters && mqtt_set_filters(session->mqtt, filters, n_filters))
        session->settings_number = settings->number;
    free(filters);
    settings_release(settings);
}

/* One task's topic that the broker denies must not take the other tasks and the requests with it. */
static void follow_refusals(struct session *session)
{
    struct error refusal = { 0 };
    bool lacks_one = mqtt_check_filters(session->mqtt, &refusal) != 0;
    if (strcmp(refusal.text, session->refusal.text) != 0) {
        if (lacks_one)
            log_line(LEVEL_WARNING, "%s; serving without it, and asking again", refusal.text);
        else
            log_line(LEVEL_INFO, "every subscription is granted");
        system_set_status(PART_LINK, "connected to %s%s%s", mqtt_name(session->mqtt),
                          lacks_one ? ", but " : "", refusal.text);
        session->refusal = refusal;
    }
    if (lacks_one && session->subscribe_at_ms == 0) {
        session->subscribe_at_ms = monotonic_ms() + (double)session->core->config.mqtt.max_delay_ms;
    } else if (lacks_one && monotonic_ms() >= session->subscribe_at_ms) {
        session->subscribe_at_ms = 0;
        follow_settings(session, true);
    }
}

int session_run(struct session *session, const struct state *state)
{
    check_heap(session, state);
    follow_connection(session);
    follow_settings(session, false);
    double next_ms = session->state == MQTT_DOWN ? session->connect_at_ms : INFINITY;
    if (session->state == MQTT_UP) {
        if (!mqtt_is_subscribing(session->mqtt))
            follow_refusals(session);
        next_ms = status_post(&session->status, state, mqtt_limits(session->mqtt).version);
        publish_outbox(session);
    }
    return (int)ceil(fmax(0, fmin(next_ms - monotonic_ms(), TICK_MS)));
}

bool session_is_subscribed(struct session *session)
{
    struct settings *settings = core_hold_settings(session->core);
    bool has_newest = settings->number == session->settings_number;
    settings_release(settings);
    return session->state != MQTT_UP || (has_newest && !mqtt_is_subscribing(session->mqtt));
}

int session_check_subscriptions(struct session *session, struct error *err)
{
    return mqtt_check_filters(session->mqtt, err);
}

bool session_has_signed_off(const struct session *session)
{
    return status_has_signed_off(&session->status) && outbox_load(session->core->outbox).n_bytes == 0;
}

int session_fd(const struct session *session)
{
    return mqtt_fd(session->mqtt);
}

static int open_client(struct session *session, const struct mqtt_filter *filters, size_t n_filters,
                       struct error *err)
{
    const struct config *config = &session->core->config;
    struct state state;
    core_read_state(session->core, &state);
    snprintf(session->client_id, sizeof session->client_id, "slmd-%s", config->node);
    struct mqtt_options options = {
        .settings = &config->mqtt,
        .client_id = config->mqtt.client_id ? config->mqtt.client_id : session->client_id,
        .filters = filters,
        .n_filters = n_filters,
        .will = &session->will,
        .max_packet_bytes = (uint32_t)state.sizing.packet_bytes,
        .context = session,
        .on_message = on_message,
        .on_published = on_published,
    };
    return mqtt_open(&session->mqtt, &options, err);
}

int session_open(struct session **out, struct core *core, struct error *err)
{
    struct session *session = *out = malloc(sizeof *session);
    if (!session)
        return error_set(err, ERR_MEMORY, "out of memory");
    *session = (struct session){ core, .status.core = core, .delay_ms = FIRST_DELAY_MS };
    charged_ms = system_thread_cpu_ms(); /* what came before was the start */
    route_own_topic(&core->config, false, LEAF_STATUS, session->status_topic);
    char *will = status_write_will(core);
    session->will = (struct mqtt_message){ session->status_topic, will, will ? strlen(will) : 0, .qos = 1,
                                           .retained = true };

    struct settings *settings = core_hold_settings(core);
    size_t n_filters;
    struct mqtt_filter *filters = intake_filters(&settings->config, &n_filters);
    settings_release(settings);
    int result = will && filters ? open_client(session, filters, n_filters, err)
                                 : error_set(err, ERR_MEMORY, "out of memory");
    free(filters);
    return result;
}

void session_close(struct session *session)
{
    if (!session)
        return;
    mqtt_close(session->mqtt);
    input_reader_close(&session->intake.reader);
    free((char *)session->will.payload);
    free(session);
}
