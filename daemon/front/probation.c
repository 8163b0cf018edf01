/* Counting the connections that end while a report is on its way. */
#include "daemon/front/probation.h"

#include "base/util.h"

#define BARRED_MS 600000

void probation_note_accepted(struct probation *probation)
{
    probation->is_pending = false;
    probation->n_strikes = 0;
}

/* The strikes outlast the bar, so that trying again costs one connection only. */
bool probation_note_hang_up(struct probation *probation)
{
    if (!atomic_exchange(&probation->is_pending, false) || ++probation->n_strikes < PROBATION_STRIKES)
        return false;
    probation->barred_until_ms = monotonic_ms() + BARRED_MS;
    return true;
}

bool probation_is_barred(const struct probation *probation)
{
    return monotonic_ms() < probation->barred_until_ms;
}
