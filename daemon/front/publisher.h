/* Taking the outbox to the broker, and dealing with what the broker will not take. Only the main thread calls
 * these, unless it says otherwise. */
#ifndef SLMD_FRONT_PUBLISHER_H
#define SLMD_FRONT_PUBLISHER_H

#include "daemon/front/status.h"

struct publisher {
    struct core *core;
    struct mqtt *mqtt;
    struct status *status;
    bool forgoes_retain;
    double resume_at_ms, quota_until_ms; /* or 0 */

    const char *_Atomic refusal;    /* the broker's latest words */
    char refused_topic[TOPIC_SIZE]; /* without an id; empty unless that trouble stands */
    double refused_until_ms;
    _Atomic uint64_t trial_id; /* of the latest final for that topic, which ends the trouble if it passes */
    atomic_bool has_trial_passed;

    _Atomic size_t largest_bytes; /* of the results that the broker has taken */
    _Atomic size_t awaited_bytes;
    _Atomic uint64_t awaited_id; /* of the latest that was larger */

    double next_size_log_ms, next_hang_up_log_ms, next_refusal_log_ms, next_quota_log_ms;
};

void publisher_init(struct publisher *publisher, struct core *core, struct mqtt *mqtt, struct status *status);
/* On paho's threads, as on_published. */
void publisher_note_outcome(struct publisher *publisher, uint64_t id, const char *refusal);
/* While the connection is up, and at least once a second. The result of a later job than last_job waits. */
void publisher_run(struct publisher *publisher, int64_t last_job, bool one_at_a_time);
/* After a connection that has ended early. */
void publisher_blame_oldest(struct publisher *publisher);

#endif
