/* Keeping the time up to which the daemon has heard everything. */
#include "daemon/front/absence.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/core/backlog.h"
#include "daemon/util/system.h"

#define NOTE "heard"
#define SAVE_MS 60000
#define UNKNOWN_MS ((int64_t)1 << 50)
/* If the status never comes back, as under a narrow ACL, either of these ends the catching up. */
#define QUIET_MS 3000
#define LONGEST_MS 300000

void absence_init(struct absence *absence, struct core *core)
{
    char *rest;
    int64_t boot = strtoll(backlog_read_note(core->backlog, NOTE), &rest, 10);
    *absence = (struct absence){ core, .heard_ms = boot == system_boot_id() ? strtoll(rest, NULL, 10) : -1 };
}

void absence_note_connecting(struct absence *absence)
{
    absence->is_catching_up = absence->core->config.state.session_expiry_ms > 0;
    absence->connected_ms = 0;
}

int64_t absence_note_message(struct absence *absence, bool ends_catching_up)
{
    int64_t now_ms = system_boot_ms();
    absence->message_ms = now_ms;
    if (ends_catching_up)
        absence->is_catching_up = false;
    if (!absence->is_catching_up)
        absence->heard_ms = now_ms;
    return absence->heard_ms < 0 ? UNKNOWN_MS : now_ms - absence->heard_ms;
}

void absence_save(struct absence *absence)
{
    char text[48];
    snprintf(text, sizeof text, "%" PRId64 " %" PRId64, system_boot_id(), (int64_t)absence->heard_ms);
    if (absence->core->config.state.session_expiry_ms > 0)
        backlog_write_note(absence->core->backlog, NOTE, text);
    absence->saved_ms = system_boot_ms();
}

void absence_note_connected(struct absence *absence, bool is_session_present)
{
    int64_t now_ms = system_boot_ms();
    if (absence->connected_ms == 0)
        absence->message_ms = absence->connected_ms = now_ms;
    if (!is_session_present || now_ms > absence->message_ms + QUIET_MS ||
        now_ms > absence->connected_ms + LONGEST_MS)
        absence->is_catching_up = false;
    if (absence->is_catching_up)
        return;
    /* A dead link is noticed only after so long. */
    int64_t alive_ms = now_ms - absence->core->config.mqtt.keepalive_ms * 5 / 2;
    alive_ms = alive_ms > absence->connected_ms ? alive_ms : absence->connected_ms;
    if (alive_ms > absence->heard_ms)
        absence->heard_ms = alive_ms;
    if (absence->saved_ms < absence->connected_ms || now_ms > absence->saved_ms + SAVE_MS)
        absence_save(absence);
}
