/* A ring of packet ids, by sequence. */
#include "daemon/mqtt/acks.h"

#include "daemon/util/wake.h"

uint64_t acks_add(struct acks *acks, uint16_t packet_id)
{
    uint64_t sequence = acks->last_added + 1;
    if (sequence - acks->last_taken > ACKS_MAX_PENDING)
        return 0;
    acks->packet_ids[sequence % ACKS_MAX_PENDING] = packet_id;
    acks->last_added = sequence;
    return sequence;
}

void acks_release(struct acks *acks, uint64_t sequence)
{
    if (sequence <= acks->last_released || sequence > acks->last_added)
        return;
    acks->last_released = sequence;
    wake_signal(acks->wake_fd);
}

bool acks_are_due(const struct acks *acks)
{
    return acks->last_taken < acks->last_released;
}

uint16_t acks_take(struct acks *acks)
{
    return acks->packet_ids[++acks->last_taken % ACKS_MAX_PENDING];
}

void acks_clear(struct acks *acks)
{
    acks->last_taken = acks->last_released = acks->last_added;
}
