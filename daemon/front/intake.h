/* Where messages from the broker enter. */
#ifndef SLMD_FRONT_INTAKE_H
#define SLMD_FRONT_INTAKE_H

#include "daemon/core/service.h"

/* Queues a request, refuses it, or marks one as cancelled. It runs on paho's thread, so it only copies:
 * reading the request is left to the worker. */
void intake_message(struct service *service, const struct mqtt_message *message);

#endif
