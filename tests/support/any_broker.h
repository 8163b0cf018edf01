/* What has to work on every broker, with default settings and names that some brokers do not like. */
#ifndef TESTS_SUPPORT_ANY_BROKER_H
#define TESTS_SUPPORT_ANY_BROKER_H

#include "tests/support/rig.h"

struct broker_traits {
    char dot, space; /* as a subscriber sees them */
    bool has_version_5, has_sharing, forgets_sessions;
    bool is_slow_to_connect; /* so the runs after the first name their version */
};

/* Starts the rig's broker by that command, in place of Mosquitto, and returns when its log has the text. */
void any_broker_start(struct rig *rig, const char *command, const char *ready_text);
/* Requests, slmctl ask and top, a task, its alarms across a restart, and a pool or the sentence that says why
 * there is none. */
void any_broker_check(struct rig *rig, struct broker_traits traits);

#endif
