/* Listing the node's, the pool's and the tasks' filters. */
#include "daemon/front/subscriptions.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/front/route.h"
#include "daemon/mqtt/topic.h"

#define MAX_OWN_FILTERS 5

/* Room for one more filter. */
static char *add_filter(struct subscriptions *list, char *texts, bool is_optional)
{
    char *text = texts + list->n_filters * SHARED_FILTER_SIZE;
    list->filters[list->n_filters++] = (struct mqtt_filter){ text, is_optional };
    return text;
}

/* Two daemons of one name evict each other, unless they were given different client ids. Then only the status
 * topic shows the other. A second subscription to it would bring a task each message twice. */
static void watch_own_status(struct subscriptions *list, char *texts, const struct config *config)
{
    char status[TOPIC_SIZE];
    route_node_topic(config, "status", status);
    bool is_wanted = config->mqtt.client_id != NULL;
    for (size_t i = 0; i < config->tasks->n_filters; i++)
        is_wanted = is_wanted && !filter_overlaps(config->tasks->filters[i], status);
    if (is_wanted)
        snprintf(add_filter(list, texts, true), SHARED_FILTER_SIZE, "%s", status);
}

/* "#" also matches the bare topic. Cancels come first, so that no request can outrun them. Every member of a
 * pool hears its cancels, since only the broker knows which of them has the request. */
struct subscriptions *subscriptions_new(const struct config *config)
{
    size_t max_filters = MAX_OWN_FILTERS + config->tasks->n_filters;
    struct subscriptions *list =
        calloc(1, sizeof *list + max_filters * (sizeof *list->filters + SHARED_FILTER_SIZE));
    if (!list)
        return NULL;
    char *texts = (char *)(list->filters + max_filters);
    route_node_topic(config, "cancel/#", add_filter(list, texts, false));
    route_node_topic(config, "request/#", add_filter(list, texts, false));
    for (size_t i = 0; i < config->tasks->n_filters; i++) {
        if (config->pool)
            route_shared_filter(config, config->tasks->filters[i], add_filter(list, texts, true));
        else
            snprintf(add_filter(list, texts, true), SHARED_FILTER_SIZE, "%s", config->tasks->filters[i]);
    }
    watch_own_status(list, texts, config);
    if (!config->pool)
        return list;
    char requests[TOPIC_SIZE];
    route_pool_topic(config, "cancel/#", add_filter(list, texts, false));
    route_pool_topic(config, "request/#", requests);
    route_shared_filter(config, requests, add_filter(list, texts, false));
    return list;
}
