/* Follows the nodes' reports, and judges their health. */
#include "fleet.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tools/slmctl/requester.h"

#define DEFAULT_INTERVAL_MS 10000 /* of a node whose info has not come */
#define GRACE_MS 2000
#define MAX_DETAIL_BYTES (NODE_TEXT_SIZE - 32)
#define RECENT_MS 60000 /* for so long an error or a restart counts as trouble */

#define COPY(target, text) snprintf(target, sizeof(target), "%s", text)

static const struct telemetry no_telemetry = { NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN };

void fleet_free(struct fleet *fleet)
{
    free(fleet->nodes);
}

static double figure(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) && json_number_value(value) >= 0 ? json_number_value(value) : NAN;
}

static bool make_room(struct fleet *fleet)
{
    if (fleet->n_nodes < fleet->capacity)
        return true;
    size_t capacity = min_size(2 * fleet->capacity + 64, FLEET_MAX_NODES);
    struct node *nodes = capacity > fleet->capacity ? realloc(fleet->nodes, capacity * sizeof *nodes) : NULL;
    if (!nodes)
        return false;
    fleet->nodes = nodes;
    fleet->capacity = capacity;
    return true;
}

static struct node *find_node(const struct fleet *fleet, const char *name)
{
    for (size_t i = 0; i < fleet->n_nodes; i++) {
        if (strcmp(fleet->nodes[i].name, name) == 0)
            return &fleet->nodes[i];
    }
    return NULL;
}

static struct node *add_node(struct fleet *fleet, const char *name)
{
    if (!make_room(fleet)) {
        fleet->has_overflowed = true;
        return NULL;
    }
    struct node *node = &fleet->nodes[fleet->n_nodes++];
    *node = (struct node){ .max_waiting = NAN,
                           .interval_ms = NAN,
                           .telemetry = no_telemetry,
                           .reported_ms = NAN,
                           .expected_ms = NAN,
                           .restarted_ms = NAN,
                           .erred_ms = NAN };
    COPY(node->name, name);
    return node;
}

static bool has_status(const struct node *node, const char *status)
{
    return strcmp(node->status, status) == 0;
}

static void note_status(struct node *node, const json_t *status, double now_ms)
{
    const char *word = reply_string(status, "status"), *boot_id = reply_string(status, "boot_id");
    bool has_restarted = *node->boot_id && strncmp(node->boot_id, boot_id, sizeof node->boot_id - 1) != 0;
    if (has_restarted)
        node->restarted_ms = now_ms;
    if (has_restarted || !has_status(node, word))
        node->expected_ms = now_ms;
    COPY(node->status, *word ? word : "?");
    COPY(node->reason, reply_string(status, "reason"));
    COPY(node->boot_id, boot_id);
    if (has_restarted || has_status(node, "down"))
        node->telemetry = no_telemetry;
}

static void note_info(struct node *node, const json_t *info)
{
    const json_t *model = json_object_get(info, "model");
    COPY(node->model, reply_string(model, "name"));
    COPY(node->sha256, reply_string(model, "sha256"));
    COPY(node->pool, reply_string(info, "pool"));
    COPY(node->reload_error, reply_string(info, "reload_error"));
    node->max_waiting = figure(json_object_get(info, "limits"), "max_waiting");
    node->interval_ms = figure(info, "telemetry_interval_ms");
}

static void note_telemetry(struct node *node, const json_t *report, double now_ms)
{
    if (figure(report, "errors_total") > node->telemetry.n_errors)
        node->erred_ms = now_ms;
    node->telemetry = (struct telemetry){
        .rss_bytes = figure(report, "rss_bytes"),
        .limit_bytes = figure(report, "limit_bytes"),
        .n_waiting = figure(report, "queue_depth"),
        .n_running = figure(report, "active_requests"),
        .n_requests = figure(report, "requests_total"),
        .n_errors = figure(report, "errors_total"),
        .decode_tok_s = figure(report, "decode_tok_s"),
        .ttft_p50_ms = figure(report, "ttft_p50_ms"),
        .ttft_p95_ms = figure(report, "ttft_p95_ms"),
    };
    node->reported_ms = node->expected_ms = now_ms;
    if (!*node->status) /* a broker without retained messages shows only this of a node that is up already */
        COPY(node->status, "up");
    if (!*node->model)
        COPY(node->model, reply_string(report, "model"));
}

void fleet_note(struct fleet *fleet, const char *prefix, const struct link_message *message, double now_ms)
{
    struct slice level;
    const char *kind = link_split_topic(message->topic, prefix, &level);
    if (level.n_bytes == 0 || level.n_bytes >= NAME_SIZE)
        return;
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)level.n_bytes, level.text);
    bool is_status = strcmp(kind, "/status") == 0;
    struct node *node = find_node(fleet, name);
    if (node && is_status && !message->json)
        memmove(node, &fleet->nodes[--fleet->n_nodes], sizeof *node);
    if (!message->json || (!node && !(node = add_node(fleet, name))))
        return;
    if (is_status)
        note_status(node, message->json, now_ms);
    else if (strcmp(kind, "/info") == 0)
        note_info(node, message->json);
    else
        note_telemetry(node, message->json, now_ms);
}

bool node_exists(const struct node *node)
{
    return *node->status;
}

/* One lost message is no cause for alarm. */
static bool is_stale(const struct node *node, double now_ms)
{
    double interval_ms = node->interval_ms > 0 ? node->interval_ms : DEFAULT_INTERVAL_MS;
    return has_status(node, "up") && now_ms - node->expected_ms > 2 * interval_ms + GRACE_MS;
}

bool node_is_awaited(const struct node *node, double now_ms)
{
    return has_status(node, "up") && isnan(node->reported_ms) && !is_stale(node, now_ms);
}

const char *node_status(const struct node *node, double now_ms)
{
    return is_stale(node, now_ms) ? "stale" : node->status;
}

enum trouble node_trouble(const struct node *node, double now_ms, char text[NODE_TEXT_SIZE])
{
    const struct telemetry *now = &node->telemetry;
    const struct {
        bool holds;
        const char *what, *detail;
    } signs[] = {
        [TROUBLE_NONE] = { true, "", "" },
        [TROUBLE_RESTARTED] = { now_ms - node->restarted_ms < RECENT_MS, "restarted", "" },
        [TROUBLE_ERRORS] = { now_ms - node->erred_ms < RECENT_MS, "new errors", "" },
        [TROUBLE_QUEUE] = { now->n_waiting > 0 && now->n_waiting >= node->max_waiting, "queue full", "" },
        [TROUBLE_RELOAD] = { *node->reload_error, "reload failed: ", node->reload_error },
        [TROUBLE_MEMORY] = { now->limit_bytes > 0 && now->rss_bytes > now->limit_bytes, "over its limit",
                             "" },
        [TROUBLE_STALE] = { is_stale(node, now_ms), "no telemetry", "" },
        [TROUBLE_DOWN] = { has_status(node, "down"), *node->reason ? "" : "down", node->reason },
    };
    enum trouble worst = TROUBLE_DOWN;
    while (!signs[worst].holds)
        worst--;
    snprintf(text, NODE_TEXT_SIZE, "%s%.*s", signs[worst].what, MAX_DETAIL_BYTES, signs[worst].detail);
    return worst;
}
