/* The broker's retained statuses tell which nodes there are, and their infos which pools. */
#include "requester.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "daemon/mqtt/url.h"
#include "daemon/util/system.h"

/* MQTT does not say when the retained statuses have all come, so a silence has to. */
#define FIRST_STATUS_MS 2000
#define NEXT_STATUS_MS 250
#define DRAIN_MS 2000
#define RETURN_MS 15000 /* three of a daemon's longest pauses between attempts to connect, by default */
#define WILL_MS 2000    /* a broker that shuts down sends the nodes' wills just before it hangs up on us */

const char *reply_string(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double reply_number(const json_t *final, const char *section, const char *key)
{
    return json_number_value(json_object_get(json_object_get(final, section), key));
}

bool reply_is_final(const json_t *reply)
{
    const char *type = reply_string(reply, "type");
    return strcmp(type, "done") == 0 || strcmp(type, "error") == 0;
}

void requester_describe_flags(struct requester *r, const char *client, struct cli_option *options)
{
    *r = (struct requester){ .client = client, .timeout_s = 600 };
    const struct cli_option own[] = {
        { 0, "node", CLI_STRING, &r->node, "NAME",
          .help = "the daemon or pool to ask (the only daemon there is)" },
        { 0, "client", CLI_STRING, &r->client, "NAME", .help = "the requester's topic level" },
        { 0, "timeout", CLI_FLOAT, &r->timeout_s, "SECONDS", "cancel a request after so long (600)",
          .min = 0.01, .max = 1e6 },
    };
    memcpy(options, own, sizeof own);
    retry_describe_flags(&r->policy, options + COUNT_OF(own));
    link_describe_flags(&r->flags, options + COUNT_OF(own) + RETRY_N_OPTIONS);
}

static int check_level(const char *flag, const char *level, struct error *err)
{
    const char *fault = level ? topic_level_fault(level, strlen(level)) : NULL;
    return fault ? error_set(err, ERR_SETTING, "--%s %s", flag, fault) : 0;
}

/* A file that names no node may be a daemon's on this host, or may only say how to reach the broker. */
static int take_node_from_file(struct requester *r, struct error *err)
{
    struct config defaults;
    int status = config_load(&defaults, NULL, err);
    if (status == 0 && strcmp(defaults.node, r->config.node) == 0)
        r->preferred_node = r->config.node;
    else
        r->node = r->config.node;
    config_free(&defaults);
    return status;
}

int requester_configure(struct requester *r, struct error *err)
{
    snprintf(r->nonce, sizeof r->nonce, "%016" PRIx64, system_random());
    r->statuses = json_object();
    r->infos = json_object();
    if (link_configure(&r->config, &r->flags, err) != 0 || check_level("node", r->node, err) != 0 ||
        check_level("client", r->client, err) != 0)
        return -1;
    return link_has_file(&r->flags) && !r->node ? take_node_from_file(r, err) : 0;
}

void requester_close(struct requester *r)
{
    if (r->link)
        link_drain(r->link, monotonic_ms() + DRAIN_MS);
    link_close(r->link);
    json_decref(r->statuses);
    json_decref(r->infos);
    config_free(&r->config);
}

int requester_publish(struct requester *r, const char *kind, const char *client, const char *payload,
                      struct error *err)
{
    char topic[TOPIC_SIZE];
    snprintf(topic, sizeof topic, "%s/%s/%s/%s", r->config.prefix, r->node, kind, client);
    return link_publish(r->link, topic, payload, err);
}

/* Whether the node has that name, or is a member of that pool. */
static bool is_part_of(const struct requester *r, const char *node, const char *name)
{
    return strcmp(node, name) == 0 ||
           strcmp(reply_string(json_object_get(r->infos, node), "pool"), name) == 0;
}

/* Whether that node has the status, or a member of that pool. A NULL status is any. */
static bool has_status(const struct requester *r, const char *name, const char *status)
{
    for (void *at = json_object_iter(r->statuses); at; at = json_object_iter_next(r->statuses, at)) {
        if (is_part_of(r, json_object_iter_key(at), name) &&
            (!status || strcmp(reply_string(json_object_iter_value(at), "status"), status) == 0))
            return true;
    }
    return false;
}

static bool is_will(const json_t *status)
{
    return strcmp(reply_string(status, "reason"), "connection lost") == 0;
}

static void excuse_until(struct requester *r, double until_ms)
{
    r->is_excused = true;
    r->excused_until_ms = until_ms;
}

/* A broker may come back with old statuses or with none. The names stay, since r->node may be one. */
static void note_loss(struct requester *r, const struct error *cause)
{
    fprintf(stderr, "%s; reconnecting.\n", cause->text);
    for (void *at = json_object_iter(r->statuses); at; at = json_object_iter_next(r->statuses, at))
        json_object_iter_set_new(r->statuses, at,
                                 json_pack("{ss ss}", "status", "down", "reason", "not back at the broker"));
    r->is_cut_off = true;
    excuse_until(r, monotonic_ms() + 1e3 * r->timeout_s);
}

/* A node says that it is up whenever it connects. Of a pool, the first member counts. */
static enum link_event note_status(struct requester *r, const char *node, const json_t *status, bool is_old)
{
    bool was_up = r->node && strcmp(node, r->node) != 0 && has_status(r, r->node, "up");
    bool is_ours = r->node && is_part_of(r, node, r->node);
    json_object_set(r->statuses, node, (json_t *)status);
    if (is_ours && !r->is_excused && is_will(status) && !is_old)
        excuse_until(r, monotonic_ms() + WILL_MS);
    bool is_back = r->is_excused && is_ours && !was_up && has_status(r, r->node, "up");
    return is_back ? LINK_CONNECTED : LINK_MESSAGE;
}

static enum link_event note_message(struct requester *r, struct link_message *message)
{
    struct slice level;
    const char *kind = link_split_topic(message->topic, r->config.prefix, &level);
    const json_t *json = message->json;
    if (!json || (strcmp(kind, "/status") != 0 && strcmp(kind, "/info") != 0))
        return LINK_MESSAGE;
    char node[NAME_SIZE];
    snprintf(node, sizeof node, "%.*s", (int)level.n_bytes, level.text);
    message->json = NULL;
    if (strcmp(kind, "/status") == 0)
        return note_status(r, node, json, message->retained);
    json_object_set(r->infos, node, (json_t *)json);
    return LINK_MESSAGE;
}

enum link_event requester_next(struct requester *r, double until_ms, struct link_message *reply,
                               struct error *err)
{
    *reply = (struct link_message){ 0 };
    bool ends_excuse = r->is_excused && r->excused_until_ms < until_ms;
    enum link_event event = link_wait(r->link, ends_excuse ? r->excused_until_ms : until_ms, reply, err);
    switch (event) {
    case LINK_INTERRUPTED:
        r->was_interrupted = true;
        return error_set(err, ERR_IO, "cancelled");
    case LINK_LOST:
        note_loss(r, err);
        return LINK_MESSAGE;
    case LINK_CONNECTED:
        if (r->is_cut_off)
            excuse_until(r, monotonic_ms() + fmax(RETURN_MS, 3 * (double)r->config.mqtt.max_delay_ms));
        r->is_cut_off = false;
        return LINK_MESSAGE;
    case LINK_TIMEOUT:
        r->is_excused &= !ends_excuse;
        return ends_excuse ? LINK_MESSAGE : LINK_TIMEOUT;
    case LINK_MESSAGE:
        return note_message(r, reply);
    default:
        return event;
    }
}

bool requester_has_lost(const struct requester *r, const char *node)
{
    return strcmp(reply_string(json_object_get(r->statuses, node), "status"), "down") == 0;
}

int requester_fail_cut_off(const struct requester *r, struct error *err)
{
    return error_set(err, ERR_IO, "the broker did not come back within %g s; see --timeout", r->timeout_s);
}

static int fail_for_status(const struct requester *r, const char *what, struct error *err)
{
    if (r->is_cut_off)
        return requester_fail_cut_off(r, err);
    const json_t *status = json_object_get(r->statuses, r->node);
    const char *reason = reply_string(status, "reason");
    return error_set(err, ERR_IO, "%s %s %s%s%s", status ? "node" : "every member of the pool", r->node, what,
                     *reason ? ": " : "", reason);
}

int requester_check(const struct requester *r, struct error *err)
{
    bool lives = r->is_excused || has_status(r, r->node, "up") || has_status(r, r->node, "loading");
    return lives ? 0 : fail_for_status(r, "went down before it finished its answer", err);
}

/* Ends early if the node that is wanted has shown itself, or a member of the pool that is up. */
static int survey(struct requester *r, const char *wanted, double deadline_ms, struct error *err)
{
    struct link_message reply;
    enum link_event event = requester_next(r, deadline_ms, &reply, err);
    if (event == LINK_TIMEOUT)
        return error_set(err, ERR_IO, "the broker at %s did not answer within %g s",
                         broker_name(r->config.mqtt.broker, (char[BROKER_MAX_URL]){ 0 }), r->timeout_s);
    double until_ms = monotonic_ms() + FIRST_STATUS_MS;
    while (event != LINK_FAILED && event != LINK_TIMEOUT &&
           !(wanted && (json_object_get(r->statuses, wanted) || has_status(r, wanted, "up")))) {
        event = requester_next(r, fmin(until_ms, deadline_ms), &reply, err);
        if (!reply.json) /* a lively fleet is never silent, so only what is retained prolongs the wait */
            until_ms = fmin(reply.retained ? INFINITY : until_ms, monotonic_ms() + NEXT_STATUS_MS);
    }
    return event == LINK_FAILED ? -1 : 0;
}

/* A node that is down is the choice only where there is no other. */
static int choose_node(struct requester *r, struct error *err)
{
    char known[256] = "";
    const char *only = NULL;
    size_t n_nodes = json_object_size(r->statuses), n_candidates = 0;
    if (n_nodes == 0)
        return error_set(err, ERR_IO, "no node has announced itself on %s/+/status at %s; is slmd running?",
                         r->config.prefix, broker_name(r->config.mqtt.broker, (char[BROKER_MAX_URL]){ 0 }));
    for (void *at = json_object_iter(r->statuses); at; at = json_object_iter_next(r->statuses, at)) {
        const char *node = json_object_iter_key(at),
                   *pool = reply_string(json_object_get(r->infos, node), "pool");
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s (%s%s%s)", *known ? ", " : "",
                 node, reply_string(json_object_iter_value(at), "status"), *pool ? ", in the pool " : "",
                 pool);
        if (n_nodes == 1 || !requester_has_lost(r, node)) {
            only = node;
            n_candidates++;
        }
    }
    if (r->node)
        return error_set(err, ERR_IO, "there is no node %s; the broker knows %s", r->node, known);
    if (n_candidates != 1)
        return error_set(err, ERR_IO, "%s: %s",
                         n_candidates ? "choose a node with --node" : "every node is down", known);
    r->node = only;
    return 0;
}

static int await_node(struct requester *r, double deadline_ms, struct error *err)
{
    for (bool has_said = false; !has_status(r, r->node, "up");) {
        bool is_loading = has_status(r, r->node, "loading");
        if (!is_loading && !r->is_excused)
            return fail_for_status(r, "is down", err);
        if (is_loading && !has_said)
            cli_remark("%s is loading its model; waiting.", r->node);
        has_said |= is_loading;
        struct link_message reply;
        enum link_event event = requester_next(r, deadline_ms, &reply, err);
        if (event == LINK_FAILED)
            return -1;
        if (event == LINK_TIMEOUT)
            return is_loading
                       ? error_set(err, ERR_IO, "%s is still loading after %g s", r->node, r->timeout_s)
                       : fail_for_status(r, "is down", err);
    }
    return 0;
}

/* Infos come before statuses, so that a node's pool is known by the time that it counts. */
int requester_connect(struct requester *r, const char *replies, double deadline_ms, struct error *err)
{
    const char *prefix = r->config.prefix, *wanted = r->node ? r->node : r->preferred_node;
    snprintf(r->filter_texts[0], TOPIC_SIZE, "%s/%s/response/%s", prefix, r->node ? r->node : "+", replies);
    snprintf(r->filter_texts[1], TOPIC_SIZE, "%s/+/info", prefix);
    snprintf(r->filter_texts[2], TOPIC_SIZE, "%s/+/status", prefix);
    for (size_t i = 0; i < COUNT_OF(r->filters); i++)
        r->filters[i] = r->filter_texts[i];
    const struct link_options options = { &r->config.mqtt, r->filters, .n_filters = COUNT_OF(r->filters) };
    if (link_open(&r->link, &options, err) != 0 || survey(r, wanted, deadline_ms, err) != 0)
        return -1;
    if (wanted && has_status(r, wanted, NULL))
        r->node = wanted;
    else if (choose_node(r, err) != 0)
        return -1;
    return await_node(r, deadline_ms, err);
}
