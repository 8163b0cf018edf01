/* The filters that a configuration subscribes to. */
#ifndef SLMD_FRONT_SUBSCRIPTIONS_H
#define SLMD_FRONT_SUBSCRIPTIONS_H

#include "daemon/config/config.h"

struct subscriptions {
    size_t n_filters;
    struct mqtt_filter filters[]; /* their texts follow */
};

/* One block for free, which does not point into the configuration; NULL if there is no memory. */
struct subscriptions *subscriptions_new(const struct config *config);

#endif
