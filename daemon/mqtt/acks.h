/* The QoS 1 messages whose PUBACK is put off until the caller has stored them. The protocol wants the PUBACKs
 * in the order of arrival. All but acks_release and acks_are_due belongs to the thread that reads packets. */
#ifndef SLMD_MQTT_ACKS_H
#define SLMD_MQTT_ACKS_H

#include <stdbool.h>
#include <stdint.h>

#define ACKS_MAX_PENDING 65536 /* more than there are packet ids */

/* Zero it, and set the first. The numbers are sequences, which count messages from 1. */
struct acks {
    int wake_fd; /* signalled when some may have become due */
    _Atomic uint64_t last_added, last_released, last_taken;
    uint16_t packet_ids[ACKS_MAX_PENDING];
};

/* Gives the message's sequence, or 0 if there is no room. */
uint64_t acks_add(struct acks *acks, uint16_t packet_id);
/* Makes all up to that one due. */
void acks_release(struct acks *acks, uint64_t sequence);
bool acks_are_due(const struct acks *acks);
/* The packet id of the first that is due. */
uint16_t acks_take(struct acks *acks);
/* Forgets all that are pending, between two connections. */
void acks_clear(struct acks *acks);

#endif
