/* Keeping the time up to which the daemon has heard everything. */
#include "daemon/front/absence.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "daemon/core/backlog.h"
#include "daemon/util/system.h"

#define NOTE "heard"
#define SAVE_MS 60000
#define UNKNOWN_MS 0x1p50
#define REPEATS_PER_TIMEOUT 5 /* so a fresh command may be taken for a fifth of its timeout old */
#define LEAST_REPEAT_MS 50
/* If the status never comes back, as under a narrow ACL, either of these ends the catching up. */
#define QUIET_MS 3000
#define LONGEST_MS 300000

void absence_init(struct absence *absence, struct core *core)
{
    char *rest;
    int64_t boot = strtoll(backlog_read_note(core->backlog, NOTE), &rest, 10);
    int64_t heard_ms = boot == system_boot_id() ? strtoll(rest, NULL, 10) : -1;
    *absence = (struct absence){ core, .heard_ms = heard_ms, .confirmed_ms = heard_ms };
}

static void advance(_Atomic int64_t *time_ms, int64_t to_ms)
{
    for (int64_t from_ms = *time_ms;
         from_ms < to_ms && !atomic_compare_exchange_weak(time_ms, &from_ms, to_ms);)
        continue;
}

/* Without commands nothing is confirmed, and what was heard has to do. */
static void note_heard(struct absence *absence, int64_t heard_ms)
{
    advance(&absence->heard_ms, heard_ms);
    if (absence->repeat_ms == 0)
        advance(&absence->confirmed_ms, heard_ms);
}

void absence_note_tasks(struct absence *absence, const struct config *config)
{
    const struct task_set *set = config->tasks;
    double shortest_ms = INFINITY;
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
        if (task_is_command(task) && task->subscribe.n_items > 0)
            shortest_ms = fmin(shortest_ms, fmin(task_timeout_ms(task, config), (double)task->max_age_ms));
    }
    double repeat_ms = fmin(shortest_ms / REPEATS_PER_TIMEOUT, (double)config->mqtt.keepalive_ms);
    absence->repeat_ms = isinf(shortest_ms) ? 0 : (int64_t)fmax(repeat_ms, LEAST_REPEAT_MS);
}

void absence_note_connecting(struct absence *absence)
{
    absence->is_catching_up = absence->core->config.state.session_expiry_ms > 0;
    absence->has_echo = false;
    absence->connecting_ms = system_boot_ms();
    absence->connected_ms = 0;
}

static double time_since(int64_t then_ms, int64_t now_ms)
{
    return then_ms < 0 ? UNKNOWN_MS : fmax(0, (double)(now_ms - then_ms));
}

void absence_note_message(struct absence *absence, struct mqtt_message *message, int64_t echo_ms)
{
    int64_t now_ms = system_boot_ms();
    absence->message_ms = now_ms;
    if (echo_ms > 0) {
        absence->has_echo = true;
        advance(&absence->confirmed_ms, echo_ms);
    }
    if (!message->is_session_present)
        advance(&absence->confirmed_ms, absence->connecting_ms);
    if (absence->confirmed_ms >= absence->connecting_ms)
        absence->is_catching_up = false;
    if (!absence->is_catching_up)
        note_heard(absence, now_ms);
    message->away_ms = time_since(absence->heard_ms, now_ms);
    message->unconfirmed_ms = time_since(absence->confirmed_ms, now_ms);
    double on_link_ms = fmin(message->unconfirmed_ms, time_since(absence->connecting_ms, now_ms));
    message->stalled_ms = absence->repeat_ms > 0 ? fmax(0, on_link_ms - (double)absence->repeat_ms) : 0;
}

void absence_save(struct absence *absence)
{
    char text[48];
    snprintf(text, sizeof text, "%" PRId64 " %" PRId64, system_boot_id(), (int64_t)absence->confirmed_ms);
    if (absence->core->config.state.session_expiry_ms > 0)
        backlog_write_note(absence->core->backlog, NOTE, text);
    absence->saved_ms = system_boot_ms();
}

void absence_note_connected(struct absence *absence, bool is_session_present, int64_t acknowledged_ms)
{
    int64_t now_ms = system_boot_ms();
    if (absence->connected_ms == 0)
        absence->message_ms = absence->connected_ms = now_ms;
    bool is_quiet = now_ms > absence->message_ms + QUIET_MS;
    if (!is_session_present || is_quiet || now_ms > absence->connected_ms + LONGEST_MS)
        absence->is_catching_up = false;
    if (absence->is_catching_up)
        return;
    /* An acknowledgement may overtake what the broker has queued, so the echo is the better proof. */
    if (acknowledged_ms > 0 && (!absence->has_echo || is_quiet))
        advance(&absence->confirmed_ms, acknowledged_ms);
    /* A dead link is noticed only after so long. */
    note_heard(absence, now_ms - absence->core->config.mqtt.keepalive_ms * 5 / 2);
    note_heard(absence, absence->connected_ms);
    if (absence->saved_ms < absence->connected_ms || now_ms > absence->saved_ms + SAVE_MS)
        absence_save(absence);
}
