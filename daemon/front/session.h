/* The daemon's MQTT session: keeping the connection up and subscribed, and publishing the outbox. Only the
 * main thread calls these. */
#ifndef SLMD_FRONT_SESSION_H
#define SLMD_FRONT_SESSION_H

#include "daemon/core/core.h"

struct session;

/* Checks the login and connects to nothing yet. Before threads start. Call session_close whatever the
 * outcome. */
int session_open(struct session **out, struct core *core, struct error *err);
void session_close(struct session *session);
int session_fd(const struct session *session);
/* Does all that is due, and returns the milliseconds until the next call, if no descriptor asks for one. */
int session_run(struct session *session, const struct state *state);
/* Whether the broker has answered the subscriptions of the newest settings, or there is no broker to ask. */
bool session_is_subscribed(struct session *session);
/* After that: fails if the broker has refused a task's subscription. */
int session_check_subscriptions(struct session *session, struct error *err);
/* Whether the broker has acknowledged every final and then the status `down`, and slmd every message, which
 * would else come again. */
bool session_has_signed_off(const struct session *session);

#endif
