/* Reconnecting with a growing delay, and following the subscriptions. */
#include "daemon/front/session.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/outbox.h"
#include "daemon/core/stats.h"
#include "daemon/front/absence.h"
#include "daemon/front/intake.h"
#include "daemon/front/publisher.h"
#include "daemon/front/textfile.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"

#define FILTERS_NOTE "filters"
#define TICK_MS 1000
#define FIRST_DELAY_MS 250
#define STEADY_MS 10000 /* a connection that ends sooner does not reset the delay */

struct session {
    struct core *core;
    struct mqtt *mqtt;
    struct status status;
    struct intake intake;
    struct publisher publisher;
    struct textfile textfile;
    struct absence absence;
    _Atomic uint64_t last_sequence; /* of the messages that have come */
    uint64_t acknowledged_sequence;
    struct mqtt_settings settings;
    bool has_run_before; /* with a kept session */
    enum { FILTERS_NEW, FILTERS_ASKED, FILTERS_NOTED } filters_state;
    char client_id[NAME_SIZE + 8], status_topic[TOPIC_SIZE], probe_topic[TOPIC_SIZE];
    struct mqtt_message will;

    enum mqtt_state state;
    double connect_at_ms, delay_ms, up_since_ms, next_heap_check_ms;
    int n_brief_connections;
    struct error last_failure;
    uint64_t settings_number; /* whose filters the connection has */
    struct error refusal;     /* of a subscription that the connection goes on without, as last told */
    double subscribe_at_ms;   /* when that is asked for again; 0 if it is not yet set */
};

static void on_message(void *context, const struct mqtt_message *received)
{
    struct session *session = context;
    struct mqtt_message message = *received;
    bool is_status = !message.retained && strcmp(message.topic, session->status_topic) == 0;
    absence_note_message(&session->absence, &message,
                         is_status ? status_read_echo(&session->status, &message) : 0);
    if (is_status && !session->absence.is_catching_up) /* else it is that of an earlier run */
        status_note_message(&session->status, &message);
    intake_message(&session->intake, session->core, &message);
    if (message.sequence > 0)
        session->last_sequence = message.sequence;
    backlog_end_message(session->core->backlog, message.sequence);
}

static void on_published(void *context, uint64_t id, const char *refusal)
{
    publisher_note_outcome(&((struct session *)context)->publisher, id, refusal);
}

static void note_up(struct session *session)
{
    const struct config *config = &session->core->config;
    log_line(LEVEL_INFO, "connected to %s with MQTT %s; requests go to %s/%s/request/<client>",
             mqtt_name(session->mqtt), mqtt_limits(session->mqtt).version == MQTT_5 ? "5" : "3.1.1",
             config->prefix, config->node);
    const char *banned = mqtt_limits(session->mqtt).banned;
    if (*banned)
        log_line(LEVEL_INFO, "the broker takes no %s in a topic, so slmd writes %c in its place",
                 banned[1]        ? "dot or space"
                 : *banned == '.' ? "dot"
                                  : "space",
                 TOPIC_STAND_IN);
    bool had_session = session->up_since_ms > 0 || session->has_run_before;
    if (had_session && session->settings.session_expiry_ms > 0 &&
        !mqtt_limits(session->mqtt).is_session_present)
        log_line(LEVEL_WARNING,
                 "the broker has not kept the session, so what was published meanwhile is lost");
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
    intake_note_gap(&session->intake, session->core);
    if (was_brief && cause->code != ERR_BUSY)
        publisher_blame_oldest(&session->publisher);
    outbox_rewind(session->core->outbox);
}

static void follow_connection(struct session *session)
{
    struct error cause;
    if (session->state == MQTT_DOWN && monotonic_ms() >= session->connect_at_ms) {
        absence_note_connecting(&session->absence);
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

/* What cannot be done now is tried at the next call. */
static void follow_settings(struct session *session, bool asks_again)
{
    struct settings *settings = core_hold_settings(session->core);
    size_t n_filters;
    bool is_due = asks_again || settings->number != session->settings_number;
    struct mqtt_filter *filters = is_due ? intake_filters(&settings->config, &n_filters) : NULL;
    if (filters && mqtt_set_filters(session->mqtt, filters, n_filters) &&
        settings->number != session->settings_number) {
        session->settings_number = settings->number;
        session->filters_state = FILTERS_NEW;
        absence_note_tasks(&session->absence, &settings->config);
    }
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
            log_line(LEVEL_WARNING, "%s%s", refusal.text,
                     refusal.code == ERR_IO ? "; serving without it, and asking again" : "");
        else
            log_line(LEVEL_INFO, "every subscription is granted");
        system_set_status(PART_LINK, "connected to %s%s%s", mqtt_name(session->mqtt),
                          lacks_one ? ", but " : "", refusal.text);
        session->refusal = refusal;
    }
    core_set_trouble(session->core, TROUBLE_SUBSCRIPTION, refusal.text);
    if (lacks_one && session->subscribe_at_ms == 0) {
        session->subscribe_at_ms = monotonic_ms() + (double)session->core->config.mqtt.max_delay_ms;
    } else if (lacks_one && monotonic_ms() >= session->subscribe_at_ms) {
        session->subscribe_at_ms = 0;
        follow_settings(session, true);
    }
}

/* A kept session holds its filters beyond this run, so the next has to know which to give up. */
static void note_filters(struct session *session)
{
    char *text = NULL;
    size_t n_bytes;
    FILE *stream = open_memstream(&text, &n_bytes);
    const char *filter;
    for (size_t i = 0; stream && (filter = mqtt_held_filter(session->mqtt, i)); i++)
        fprintf(stream, "%s\n", filter);
    if (stream && fclose(stream) == 0)
        backlog_write_note(session->core->backlog, FILTERS_NOTE, text);
    free(text);
}

/* They are noted when they change, and again once the broker has let go of the earlier ones. */
static void follow_filters(struct session *session)
{
    if (session->filters_state == FILTERS_NOTED || session->settings.session_expiry_ms == 0)
        return;
    bool is_settled = session->state == MQTT_UP && !mqtt_is_subscribing(session->mqtt);
    if (is_settled || session->filters_state == FILTERS_NEW)
        note_filters(session);
    session->filters_state = is_settled ? FILTERS_NOTED : FILTERS_ASKED;
}

int session_run(struct session *session, const struct state *state)
{
    check_heap(session, state);
    follow_connection(session);
    follow_settings(session, false);
    follow_filters(session);
    struct backlog_mark safe = backlog_safe_mark(session->core->backlog);
    mqtt_acknowledge(session->mqtt, safe.sequence);
    session->acknowledged_sequence = safe.sequence;
    double next_ms = session->state == MQTT_DOWN ? session->connect_at_ms : INFINITY;
    if (session->state == MQTT_UP) {
        absence_note_connected(&session->absence, mqtt_limits(session->mqtt).is_session_present,
                               status_acknowledged_ms(&session->status));
        if (!mqtt_is_subscribing(session->mqtt))
            follow_refusals(session);
        struct mqtt_limits limits = mqtt_limits(session->mqtt);
        limits.may_retain &= !session->publisher.forgoes_retain;
        next_ms = status_post(&session->status, state, limits, session->absence.repeat_ms);
        /* If the broker hangs up again, the one message that is on its way will be to blame. */
        publisher_run(&session->publisher, safe.number,
                      session->n_brief_connections > 0 && is_connection_young(session));
    }
    next_ms =
        fmin(next_ms, textfile_update(&session->textfile, session->core, state, session->state == MQTT_UP));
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
    return status_has_signed_off(&session->status) && outbox_load(session->core->outbox).n_bytes == 0 &&
           session->acknowledged_sequence >= session->last_sequence;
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
    session->settings = config->mqtt;
    session->settings.session_expiry_ms = config->state.session_expiry_ms;
    char *note = strdup(backlog_read_note(session->core->backlog, FILTERS_NOTE));
    size_t n_earlier = 0;
    for (const char *c = note; c && *c; c++)
        n_earlier += *c == '\n';
    session->has_run_before = n_earlier > 0;
    const char **earlier = calloc(n_earlier + 1, sizeof *earlier);
    char *rest = note;
    for (size_t i = 0; earlier && i < n_earlier; i++)
        earlier[i] = strsep(&rest, "\n");
    struct mqtt_options options = {
        .settings = &session->settings,
        .earlier_filters = earlier,
        .n_earlier_filters = n_earlier,
        .defers_acks = true,
        .client_id = config->mqtt.client_id ? config->mqtt.client_id : session->client_id,
        .filters = filters,
        .n_filters = n_filters,
        .will = &session->will,
        .probe_topic = session->probe_topic,
        .max_packet_bytes = (uint32_t)state.sizing.packet_bytes,
        .context = session,
        .on_message = on_message,
        .on_published = on_published,
    };
    int result = note && earlier ? mqtt_open(&session->mqtt, &options, err)
                                 : error_set(err, ERR_MEMORY, "out of memory");
    free(earlier);
    free(note);
    return result;
}

int session_open(struct session **out, struct core *core, struct error *err)
{
    struct session *session = *out = malloc(sizeof *session);
    if (!session)
        return error_set(err, ERR_MEMORY, "out of memory");
    *session = (struct session){ core, .status.core = core, .delay_ms = FIRST_DELAY_MS };
    absence_init(&session->absence, core);
    snprintf(session->probe_topic, TOPIC_SIZE, "%s/%s/probe", core->config.prefix, core->config.node);
    route_own_topic(&core->config, false, LEAF_STATUS, session->status_topic);
    char *will = status_write_will(core);
    session->will = (struct mqtt_message){ session->status_topic, will, will ? strlen(will) : 0, .qos = 1,
                                           .retained = true };

    struct settings *settings = core_hold_settings(core);
    size_t n_filters;
    struct mqtt_filter *filters = intake_filters(&settings->config, &n_filters);
    absence_note_tasks(&session->absence, &settings->config);
    settings_release(settings);
    int result = will && filters ? open_client(session, filters, n_filters, err)
                                 : error_set(err, ERR_MEMORY, "out of memory");
    free(filters);
    publisher_init(&session->publisher, core, session->mqtt, &session->status);
    return result;
}

void session_close(struct session *session)
{
    if (!session)
        return;
    if (session->state == MQTT_UP)
        absence_save(&session->absence);
    mqtt_close(session->mqtt);
    input_reader_close(&session->intake.reader);
    free((char *)session->will.payload);
    free(session);
}
