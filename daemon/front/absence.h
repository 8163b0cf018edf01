/* How long a message may have waited at the broker. A kept session brings, right after the connect, all that
 * came while the daemon was away, with no sign of its age. The daemon's own status comes back behind those,
 * and so tells when it has caught up. Only the main thread calls these, unless it says otherwise. */
#ifndef SLMD_FRONT_ABSENCE_H
#define SLMD_FRONT_ABSENCE_H

#include "daemon/core/core.h"

struct absence {
    struct core *core;
    atomic_bool is_catching_up;
    _Atomic int64_t heard_ms;   /* by system_boot_ms, up to which all has arrived; negative if unknown */
    _Atomic int64_t message_ms; /* when the latest message came */
    int64_t connected_ms, saved_ms;
};

/* Before the backlog is started. */
void absence_init(struct absence *absence, struct core *core);
void absence_note_connecting(struct absence *absence);
/* On paho's thread, for every message. Returns the most that it may have waited. */
int64_t absence_note_message(struct absence *absence, bool ends_catching_up);
/* Now and then, while the connection is up. */
void absence_note_connected(struct absence *absence, bool is_session_present);
/* For the next start. */
void absence_save(struct absence *absence);

#endif
