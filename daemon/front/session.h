/* The daemon's side of the broker connection: keeping it up, and publishing the outbox, status, info and
 * telemetry. Only the main thread calls these. */
#ifndef SLMD_FRONT_SESSION_H
#define SLMD_FRONT_SESSION_H

#include "daemon/core/service.h"

struct link;

/* Checks the login and connects to nothing yet. Before threads start. */
int link_open(struct link **out, struct service *service, struct error *err);
void link_close(struct link *link);
int link_fd(const struct link *link);
/* Does all that is due, and returns the milliseconds until the next call, if no descriptor asks for one. */
int link_run(struct link *link);
/* Whether so many of the service's changes have reached the broker, or there is no broker to tell. */
bool link_has_followed(struct link *link, uint64_t n_changes);
/* After that: fails if the broker has refused a task's subscription. */
int link_check_subscriptions(struct link *link, struct error *err);
/* Lifts the bound on the heap while a model loads. It is measured anew when the service serves again. */
void link_release_heap(struct link *link);
/* Whether the broker has acknowledged every final and then the status `down`. */
bool link_has_signed_off(const struct link *link);

#endif
