/* Finding out whether another model would start, while this one stays loaded. A child process does that,
 * since even a file's vocabulary is more than the plan has to spare. */
#ifndef SLMD_CORE_TRIAL_H
#define SLMD_CORE_TRIAL_H

#include "daemon/core/edition.h"
#include "daemon/core/service.h"

/* Fails as a start with these would, short of reading the weights. On the worker's thread, which waits: so no
 * page that it shares with the child gets copied. It gives up when the service stops. */
int trial_run(struct service *service, struct edition *edition, const struct bounds *bounds,
              struct error *err);

#endif
