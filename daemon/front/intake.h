/* Where messages from the broker enter: the filters that bring them, and what each topic means. */
#ifndef SLMD_FRONT_INTAKE_H
#define SLMD_FRONT_INTAKE_H

#include "daemon/core/core.h"
#include "daemon/mqtt/client.h"
#include "daemon/request/input.h"

/* Belongs to paho's thread. It starts zeroed, and input_reader_close ends it. */
struct intake {
    struct input_reader reader;
    uint64_t settings_number; /* that the reader is configured for */
};

/* The filters that the configuration subscribes to, as one block for free; NULL if there is no memory. */
struct mqtt_filter *intake_filters(const struct config *config, size_t *n_filters);
/* Queues a request, refuses it, or marks one as cancelled. It runs on paho's thread, so it only looks and
 * copies. */
void intake_message(struct intake *intake, struct core *core, const struct mqtt_message *message);
/* Between two connections, when no message can come. */
void intake_note_gap(struct intake *intake, struct core *core);

#endif
