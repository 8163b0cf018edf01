/* systemd's watchdog, fed only while the daemon makes progress. A thread of its own sends the pings, since
 * the main thread can sit in a name lookup and the worker in reading a model, and neither is a fault. */
#ifndef SLMD_CORE_WATCHDOG_H
#define SLMD_CORE_WATCHDOG_H

#include <stdbool.h>

#include "base/error.h"

struct watchdog;

/* Without a service manager *out is NULL, which all the other functions accept. */
int watchdog_start(struct watchdog **out, struct error *err);
void watchdog_stop(struct watchdog *watchdog);

/* The worker has finished a round. An idle one must do so every watchdog_round_ms. */
void watchdog_note_round(struct watchdog *watchdog);
double watchdog_round_ms(const struct watchdog *watchdog);
/* While the worker loads a model it has no rounds, and reading from storage counts as its progress. */
void watchdog_note_loading(struct watchdog *watchdog, bool is_loading);
/* The main loop has turned. */
void watchdog_note_turn(struct watchdog *watchdog);

#endif
