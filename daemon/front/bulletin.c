/* When status, info and telemetry go out, and what is done if the broker will not take them. */
#include "daemon/front/bulletin.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/front/report.h"
#include "daemon/util/log.h"
#include "daemon/util/wake.h"

#define WINDOW_POLL_MS 50 /* while telemetry waits for a place in the window */

/* Tickets that no letter reaches. */
#define TICKET_STATUS UINT64_MAX
#define TICKET_FAREWELL (UINT64_MAX - 1)
#define TICKET_INFO (UINT64_MAX - 2)
#define TICKET_TELEMETRY (UINT64_MAX - 3)

/* A restarted broker has forgotten status and info, and the will may have fired. */
void bulletin_note_up(struct bulletin *bulletin)
{
    bulletin->status = STATUS_NONE;
    bulletin->has_sent_info = false;
    bulletin->n_tried_telemetry_bytes = 0;
}

static void judge_report(struct bulletin *bulletin, struct probation *probation, const char *leaf)
{
    if (mqtt_limits(bulletin->mqtt).version == MQTT_5)
        probation_note_accepted(probation);
    else if (probation_note_hang_up(probation))
        log_line(LEVEL_WARNING, "the %s is too large for the broker, which hangs up whenever it is sent",
                 leaf);
}

void bulletin_note_down(struct bulletin *bulletin)
{
    judge_report(bulletin, &bulletin->info, "info");
    judge_report(bulletin, &bulletin->telemetry, "telemetry");
}

void bulletin_note_change(struct bulletin *bulletin, double interval_ms)
{
    bulletin->interval_ms = interval_ms;
    bulletin->telemetry_at_ms = fmin(bulletin->telemetry_at_ms, monotonic_ms() + interval_ms);
    bulletin->has_sent_info = false;
}

void bulletin_note_published(struct bulletin *bulletin, uint64_t ticket)
{
    if (ticket == TICKET_FAREWELL)
        bulletin->has_signed_off = true;
    if (ticket == TICKET_INFO || ticket == TICKET_TELEMETRY)
        probation_note_accepted(ticket == TICKET_INFO ? &bulletin->info : &bulletin->telemetry);
}

static bool holds(const struct mqtt_message *message, const char *text)
{
    return memmem(message->payload, message->n_bytes, text, strlen(text)) != NULL;
}

/* Only another daemon's `down` is put right, or two that are both up would answer each other for ever. */
void bulletin_note_status(struct bulletin *bulletin, const struct mqtt_message *message)
{
    if (!holds(message, "\"boot_id\"") || holds(message, bulletin->service->boot_id))
        return;
    if (holds(message, "\"status\": \"down\"")) {
        bulletin->is_overwritten = true;
        wake_signal(bulletin->service->wake_fd);
    } else {
        log_seldom(&bulletin->next_twin_log_ms,
                   "another daemon has this node name, and answers the same requests");
    }
}

/* Publishes and frees the text. Returns false if it should be tried again later. */
static bool publish_report(struct bulletin *bulletin, const char *leaf, char *text, uint64_t ticket)
{
    char topic[TOPIC_SIZE];
    route_node_topic(bulletin->service->config, leaf, topic);
    struct mqtt_message message = { topic, text, text ? strlen(text) : 0, .qos = ticket != 0,
                                    .retained = ticket != 0 && ticket != TICKET_TELEMETRY };
    struct error err = { .code = ERR_MEMORY };
    bool sent = text && mqtt_publish(bulletin->mqtt, &message, ticket, &err) == 0;
    if (!sent && err.code == ERR_INVALID)
        log_seldom(&bulletin->next_size_log_ms, "cannot publish the %s: %s", leaf, err.text);
    free(text);
    return sent || err.code == ERR_INVALID;
}

static void publish_info(struct bulletin *bulletin)
{
    bulletin->info.is_pending = true;
    bulletin->has_sent_info = publish_report(bulletin, "info", report_info(bulletin->service), TICKET_INFO);
    if (!bulletin->has_sent_info)
        bulletin->info.is_pending = false;
}

/* Under 3.1.1 the longest so far goes at QoS 1, or nothing would show that the broker hangs up over it. */
static bool publish_telemetry(struct bulletin *bulletin)
{
    char *text = report_telemetry(bulletin->service);
    size_t n_bytes = text ? strlen(text) : 0;
    if (mqtt_limits(bulletin->mqtt).version == MQTT_5 || n_bytes <= bulletin->n_tried_telemetry_bytes)
        return publish_report(bulletin, "telemetry", text, 0);
    bulletin->telemetry.is_pending = true;
    bool sent = publish_report(bulletin, "telemetry", text, TICKET_TELEMETRY);
    if (sent)
        bulletin->n_tried_telemetry_bytes = n_bytes;
    else
        bulletin->telemetry.is_pending = false;
    return sent;
}

double bulletin_publish(struct bulletin *bulletin, enum phase phase)
{
    struct service *service = bulletin->service;
    enum status status = phase == PHASE_LOADING ? STATUS_LOADING : STATUS_UP;
    if (phase > PHASE_SERVING)
        return INFINITY;
    if (atomic_exchange(&bulletin->is_overwritten, false))
        bulletin_note_up(bulletin);
    if (!bulletin->has_sent_info && !probation_is_barred(&bulletin->info))
        publish_info(bulletin);
    if (bulletin->status != status &&
        publish_report(bulletin, "status",
                       report_status(service, status == STATUS_UP ? "up" : "loading", NULL), TICKET_STATUS))
        bulletin->status = status;
    if (phase == PHASE_SERVING && monotonic_ms() >= bulletin->telemetry_at_ms) {
        double interval_ms = bulletin->interval_ms;
        bool on_time = monotonic_ms() < bulletin->telemetry_at_ms + interval_ms;
        bulletin->telemetry_at_ms = (on_time ? bulletin->telemetry_at_ms : monotonic_ms()) + interval_ms;
        if (!probation_is_barred(&bulletin->telemetry) && !publish_telemetry(bulletin))
            bulletin->telemetry_at_ms = monotonic_ms() + WINDOW_POLL_MS;
    }
    return phase == PHASE_SERVING ? bulletin->telemetry_at_ms : INFINITY;
}

void bulletin_sign_off(struct bulletin *bulletin)
{
    if (bulletin->status == STATUS_DOWN)
        return;
    const struct error *failure = &bulletin->service->failure;
    char *text = report_status(bulletin->service, "down", failure->code ? failure->text : "stopped");
    if (publish_report(bulletin, "status", text, TICKET_FAREWELL))
        bulletin->status = STATUS_DOWN;
}
