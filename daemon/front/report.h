/* What the daemon says about itself. The caller frees each result, which is NULL if memory is short. */
#ifndef SLMD_FRONT_REPORT_H
#define SLMD_FRONT_REPORT_H

#include "daemon/core/service.h"

/* `reason` may be NULL. */
char *report_status(const struct service *service, const char *status, const char *reason);
/* These two take the service's lock. */
char *report_info(struct service *service);
char *report_telemetry(struct service *service);

#endif
