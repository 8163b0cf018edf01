/* How long a message may have been on its way, of which it bears no sign. A kept session brings, right after
 * the connect, all that came while the daemon was away. The daemon's own status comes back behind those, and
 * so tells when it has caught up. A link may also stall without breaking, so a daemon that takes commands
 * keeps repeating its status. Only the main thread calls these, unless it says otherwise. */
#ifndef SLMD_FRONT_ABSENCE_H
#define SLMD_FRONT_ABSENCE_H

#include "daemon/core/core.h"
#include "daemon/mqtt/client.h"

/* Its times are by system_boot_ms, and negative if unknown. */
struct absence {
    struct core *core;
    atomic_bool is_catching_up, has_echo;
    _Atomic int64_t repeat_ms;    /* between two statuses; 0 without commands */
    _Atomic int64_t heard_ms;     /* up to which all has arrived, unless the link has stalled */
    _Atomic int64_t confirmed_ms; /* the same, even if it has */
    _Atomic int64_t message_ms;   /* when the latest message came */
    _Atomic int64_t connecting_ms;
    int64_t connected_ms, saved_ms;
};

/* Before the backlog is started. */
void absence_init(struct absence *absence, struct core *core);
void absence_note_tasks(struct absence *absence, const struct config *config);
void absence_note_connecting(struct absence *absence);
/* On paho's thread, for every message, whose ages it sets. If it is the daemon's own status, echo_ms is when
 * that was written, and else 0. */
void absence_note_message(struct absence *absence, struct mqtt_message *message, int64_t echo_ms);
/* Now and then, while the connection is up. The broker has acknowledged the status of that time. */
void absence_note_connected(struct absence *absence, bool is_session_present, int64_t acknowledged_ms);
/* For the next start. */
void absence_save(struct absence *absence);

#endif
