/* What the daemon publishes about itself: status, info and telemetry. They go through the outbox, one of each
 * at a time. Only the main thread calls these, unless it says otherwise. */
#ifndef SLMD_FRONT_STATUS_H
#define SLMD_FRONT_STATUS_H

#include "daemon/core/core.h"
#include "daemon/mqtt/client.h"

/* Zero it, and set the first. */
struct status {
    struct core *core;
    struct report {
        bool is_current;        /* the broker has it, or will, as it is now */
        uint64_t id;            /* of the latest, in the outbox */
        double barred_until_ms; /* since the broker hangs up over it */
    } reports[N_LEAVES];
    uint64_t n_changes; /* of the state, as reported */
    enum phase phase;
    int64_t clock_ms, acknowledged_ms; /* of the latest status, and of one that the broker has */
    double telemetry_ms;               /* when the latest was due */
    size_t longest_bytes;              /* of the telemetry on this connection */
    double next_twin_log_ms;           /* belongs to paho's receiving thread */
    atomic_bool is_overwritten;
};

/* The payload of the will, for free; NULL if memory is short. */
char *status_write_will(const struct core *core);
/* A new flat object. */
json_t *status_telemetry(const struct core *core, const struct state *state);
bool status_has_trouble(const struct state *state);
/* A restarted broker has forgotten status and info, and the will may have fired. */
void status_note_connected(struct status *status);
/* On paho's thread: a message has come on the daemon's own status topic. */
void status_note_message(struct status *status, const struct mqtt_message *message);
/* Likewise: when this daemon wrote that status, by system_boot_ms; 0 if it is `down`, or another daemon's. */
int64_t status_read_echo(const struct status *status, const struct mqtt_message *message);
/* The same of the latest status that the broker has acknowledged. */
int64_t status_acknowledged_ms(struct status *status);
/* The broker hangs up over that entry, so its like is withheld for a while. Returns the report's name. */
const char *status_bar(struct status *status, uint64_t id);
/* Posts what is due, and returns when the next thing is. Once the daemon has stopped, that is `down`. Unless
 * repeat_ms is 0, the status is repeated that often. */
double status_post(struct status *status, const struct state *state, struct mqtt_limits limits,
                   int64_t repeat_ms);
/* Whether `down` has been posted. */
bool status_has_signed_off(const struct status *status);

#endif
