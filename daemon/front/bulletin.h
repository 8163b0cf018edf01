/* What the daemon publishes about itself: status, info and telemetry. Only the main thread calls these,
 * unless it says otherwise. */
#ifndef SLMD_FRONT_BULLETIN_H
#define SLMD_FRONT_BULLETIN_H

#include "daemon/core/service.h"
#include "daemon/front/probation.h"

enum status { STATUS_NONE, STATUS_LOADING, STATUS_UP, STATUS_DOWN };

/* Zero it, and set the first three. */
struct bulletin {
    struct service *service;
    struct mqtt *mqtt;
    double interval_ms; /* between telemetry messages */

    enum status status; /* as published on this connection */
    bool has_sent_info;
    struct probation info, telemetry;
    size_t n_tried_telemetry_bytes; /* the longest so far on this connection */
    double telemetry_at_ms, next_size_log_ms;
    double next_twin_log_ms; /* belongs to paho's receiving thread */
    atomic_bool is_overwritten, has_signed_off;
};

void bulletin_note_up(struct bulletin *bulletin);
void bulletin_note_down(struct bulletin *bulletin);
/* After a reload, or when more is known of the model. */
void bulletin_note_change(struct bulletin *bulletin, double interval_ms);
/* On paho's threads: the broker has answered a publish that is no letter; a message came on the status topic.
 */
void bulletin_note_published(struct bulletin *bulletin, uint64_t ticket);
void bulletin_note_status(struct bulletin *bulletin, const struct mqtt_message *message);

/* Publishes what is due, and returns when the next thing is. */
double bulletin_publish(struct bulletin *bulletin, enum phase phase);
/* A polite disconnect discards the will, so the daemon says `down` itself, once. */
void bulletin_sign_off(struct bulletin *bulletin);

#endif
