/* Finding out that a report is too large for a 3.1.1 broker. Such a broker cannot announce its packet limit:
 * it hangs up, and would do so at every repeat. */
#ifndef SLMD_FRONT_PROBATION_H
#define SLMD_FRONT_PROBATION_H

#include <stdatomic.h>
#include <stdbool.h>

/* Connections in a row that have to end over a message before it is blamed. */
#define PROBATION_STRIKES 3

struct probation {
    atomic_bool is_pending; /* sent, and not acknowledged */
    atomic_int n_strikes;
    double barred_until_ms;
};

/* On any thread. */
void probation_note_accepted(struct probation *probation);
/* After a lost connection. Returns whether the report is barred from now on, for ten minutes. */
bool probation_note_hang_up(struct probation *probation);
bool probation_is_barred(const struct probation *probation);

#endif
