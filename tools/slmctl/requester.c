/* The broker's retained statuses tell which nodes there are, and their infos which pools. */
#include "requester.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/util/system.h"

/* MQTT does not say when the retained statuses have all come, so a silence has to. */
#define FIRST_STATUS_MS 2000
#define NEXT_STATUS_MS 250
#define RETURN_MS 15000 /* three of a daemon's longest pauses between attempts to connect, by default */
#define WILL_MS 2000    /* a broker that shuts down sends the nodes' wills just before it hangs up on us */
#define FIRST_PAUSE_MS 100
#define LONGEST_PAUSE_MS 5000
#define MAX_DOUBLINGS 16
#define NO_SEQ NAN

const struct cli_option requester_options[] = {
    { 0, "node", CLI_STRING, NULL, "NAME", "the daemon or pool to ask (the only daemon)", .key = "node" },
    { 0, "client", CLI_STRING, NULL, "NAME", "the requester's topic level", .key = "client" },
    { 0, "timeout", CLI_FLOAT, NULL, "SECONDS", "cancel after so long (600)", false, 0.01, 1e6, "timeout" },
    { 0, "retries", CLI_I64, NULL, "N", "send again at most so often (20)", false, 0, UINT32_MAX, "retries" },
    { 0, "silence", CLI_FLOAT, NULL, "SECONDS", "retry after so long without a reply; doubles (10)", false,
      0.01, 1e6, "silence" },
    { 0 },
};

double final_number(const json_t *final, const char *section, const char *key)
{
    return member_number(json_object_get(final, section), key, 0);
}

/* Lengthened by up to a half, so that requesters who were refused together do not return together. */
static void retry_after(const struct requester *r, struct client *client, double ms)
{
    double jitter = 1 + (double)(system_random() % 512) / 1024;
    bool may_retry = client->n_errors + client->n_silences < r->max_retries;
    client->retry_ms = may_retry ? monotonic_ms() + ms * jitter : INFINITY;
}

static double doubled(double ms, uint32_t count)
{
    return ldexp(ms, (int)min_size(count, MAX_DOUBLINGS));
}

static void begin_silence(const struct requester *r, struct client *client)
{
    client->is_pausing = false;
    retry_after(r, client, doubled(1e3 * r->silence_s, client->n_silences));
}

/* What was sent to that node, or with NULL to any, may be lost: the silence need not be waited out. */
static void retry_soon(struct requester *r, const char *streamer)
{
    for (struct client *client = r->clients; client < r->clients + r->n_clients; client++) {
        if (streamer && strcmp(client->streamer, streamer) != 0)
            continue;
        if (streamer)
            client->streamer[0] = '\0';
        if (!client->is_pausing)
            retry_after(r, client, FIRST_PAUSE_MS);
    }
}

/* Whether the node has that name, or is a member of that pool. */
static bool is_part_of(const struct requester *r, const char *node, const char *name)
{
    return strcmp(node, name) == 0 ||
           strcmp(member_string(json_object_get(r->infos, node), "pool"), name) == 0;
}

static bool says(const json_t *object, const char *key, const char *word)
{
    return strcmp(member_string(object, key), word) == 0;
}

/* Whether that node has the status, or a member of that pool. A NULL word is any. */
static bool has_status(const struct requester *r, const char *name, const char *word)
{
    const char *node;
    json_t *status;
    json_object_foreach (r->statuses, node, status) {
        if (is_part_of(r, node, name) && (!word || says(status, "status", word)))
            return true;
    }
    return false;
}

/* A broker may come back with old statuses or with none. The names stay, since r->node may be one. */
static void note_outage(struct requester *r, const struct error *cause)
{
    cli_remark("%s; reconnecting.", cause->text);
    for (void *at = json_object_iter(r->statuses); at; at = json_object_iter_next(r->statuses, at))
        json_object_iter_set_new(r->statuses, at,
                                 json_pack("{ss ss}", "status", "down", "reason", "not back at the broker"));
    r->is_cut_off = true;
    r->excused_until_ms = monotonic_ms() + 1e3 * r->timeout_s;
}

/* A node says that it is up whenever it connects. Of a pool, the first member to come back counts. */
static void note_status(struct requester *r, const struct received *message)
{
    const char *node = message->node;
    bool was_up = r->node && strcmp(node, r->node) != 0 && has_status(r, r->node, "up");
    json_object_set(r->statuses, node, message->json);
    if (!r->node || !is_part_of(r, node, r->node))
        return;
    if (r->excused_until_ms == 0 && !message->retained && says(message->json, "reason", "connection lost"))
        r->excused_until_ms = monotonic_ms() + WILL_MS;
    if (says(message->json, "status", "down"))
        retry_soon(r, node);
    else if (r->excused_until_ms > 0 && !was_up && has_status(r, r->node, "up"))
        retry_soon(r, NULL);
}

/* Waits for one event, and notes what it says of the broker and the nodes. Only a response stays in
 * message->json. The end of an excuse counts as a message. */
static enum event next_event(struct requester *r, double until_ms, struct received *message,
                             struct error *err)
{
    bool ends_excuse = r->excused_until_ms > 0 && r->excused_until_ms < until_ms;
    enum event event =
        connection_wait(&r->connection, ends_excuse ? r->excused_until_ms : until_ms, message, err);
    r->is_unheard &= !message->json || !r->node || !is_part_of(r, message->node, r->node);
    if (event == EVENT_LOST) {
        note_outage(r, err);
    } else if (event == EVENT_CONNECTED && r->is_cut_off) {
        double max_delay_ms = (double)r->connection.config.mqtt.max_delay_ms;
        r->excused_until_ms = monotonic_ms() + fmax(RETURN_MS, 3 * max_delay_ms);
        r->is_cut_off = false;
    } else if (event == EVENT_TIMEOUT && ends_excuse) {
        r->excused_until_ms = 0;
        return EVENT_MESSAGE;
    } else if (message->json && strcmp(message->leaf, "status") == 0) {
        note_status(r, message);
        message->json = NULL;
    } else if (message->json && strcmp(message->leaf, "info") == 0) {
        json_object_set(r->infos, message->node, message->json);
        message->json = NULL;
    }
    return event;
}

int requester_fail_late(const struct requester *r, struct error *err)
{
    return error_set(err, ERR_IO, "%s did not %s within %g s; see --timeout",
                     r->is_cut_off ? "the broker" : r->node,
                     r->is_cut_off ? "come back" : "finish its answer", r->timeout_s);
}

static int fail_for_status(const struct requester *r, const char *what, struct error *err)
{
    if (r->is_cut_off)
        return requester_fail_late(r, err);
    const json_t *status = json_object_get(r->statuses, r->node);
    const char *reason = member_string(status, "reason");
    return error_set(err, ERR_IO, "%s %s %s%s%s", status ? "node" : "every member of the pool", r->node, what,
                     *reason ? ": " : "", reason);
}

/* Ends early if the node that is wanted has shown itself, or a member of the pool that is up. */
static int survey(struct requester *r, const char *wanted, double deadline_ms, struct error *err)
{
    struct received message;
    enum event event = next_event(r, deadline_ms, &message, err);
    if (event == EVENT_TIMEOUT)
        return error_set(err, ERR_IO, "the broker at %s did not answer within %g s",
                         mqtt_name(r->connection.mqtt), r->timeout_s);
    double until_ms = monotonic_ms() + FIRST_STATUS_MS;
    while (event != EVENT_FAILED && event != EVENT_TIMEOUT &&
           !(wanted && (json_object_get(r->statuses, wanted) || has_status(r, wanted, "up")))) {
        event = next_event(r, fmin(until_ms, deadline_ms), &message, err);
        if (!message.json) /* a lively fleet is never silent, so only what is retained prolongs the wait */
            until_ms = fmin(message.retained ? INFINITY : until_ms, monotonic_ms() + NEXT_STATUS_MS);
    }
    return event == EVENT_FAILED ? -1 : 0;
}

/* A node that is down is the choice only where there is no other. */
static int choose_node(struct requester *r, struct error *err)
{
    char known[256] = "";
    const char *node, *only = NULL;
    json_t *status;
    size_t n_nodes = json_object_size(r->statuses), n_candidates = 0;
    if (n_nodes == 0)
        return connection_fail_no_node(
            &r->connection, " If the broker retains nothing, or nothing for wildcards, give --node.", err);
    json_object_foreach (r->statuses, node, status) {
        const char *pool = member_string(json_object_get(r->infos, node), "pool");
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s (%s%s%s)", *known ? ", " : "",
                 node, member_string(status, "status"), *pool ? ", in the pool " : "", pool);
        if (n_nodes == 1 || !says(status, "status", "down")) {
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
    enum event event = EVENT_MESSAGE;
    for (bool has_said = false; event != EVENT_FAILED && !has_status(r, r->node, "up");) {
        bool is_loading = has_status(r, r->node, "loading");
        if (!is_loading && (r->excused_until_ms == 0 || event == EVENT_TIMEOUT))
            return fail_for_status(r, "is down", err);
        if (event == EVENT_TIMEOUT)
            return error_set(err, ERR_IO, "%s is still loading after %g s", r->node, r->timeout_s);
        if (is_loading && !has_said)
            cli_remark("%s is loading its model; waiting.", r->node);
        has_said |= is_loading;
        struct received message;
        event = next_event(r, deadline_ms, &message, err);
    }
    return event == EVENT_FAILED ? -1 : 0;
}

static int read_level(const json_t *flags, const char *key, const char **level, struct error *err)
{
    if (!json_object_get(flags, key))
        return 0;
    *level = member_string(flags, key);
    const char *fault = topic_level_fault(*level, strlen(*level));
    return fault ? error_set(err, ERR_SETTING, "--%s %s", key, fault) : 0;
}

/* A file that names no node may be a daemon's on this host, or may only say how to reach the broker. Its node
 * is then only preferred. */
static int configure(struct requester *r, const char **wanted, struct error *err)
{
    const json_t *flags = r->connection.flags;
    r->timeout_s = member_number(flags, "timeout", 600);
    r->max_retries = member_number(flags, "retries", 20);
    r->silence_s = member_number(flags, "silence", 10);
    if (connection_configure(&r->connection, err) != 0 || read_level(flags, "node", &r->node, err) != 0 ||
        read_level(flags, "client", &r->client_name, err) != 0)
        return -1;
    *wanted = r->node;
    if (r->node || !json_object_get(flags, "config"))
        return 0;
    struct config defaults;
    *wanted = r->connection.config.node;
    int status = config_load(&defaults, NULL, err);
    if (status == 0 && strcmp(defaults.node, *wanted) != 0)
        r->node = *wanted;
    config_free(&defaults);
    return status;
}

static int add_clients(struct requester *r, size_t n_numbered, struct error *err)
{
    r->clients = calloc(max_size(n_numbered, 1), sizeof *r->clients);
    if (!r->clients)
        return error_set(err, ERR_MEMORY, "out of memory");
    r->n_clients = max_size(n_numbered, 1);
    snprintf(r->clients->name, NAME_SIZE, "%s", r->client_name);
    for (size_t i = 0; i < n_numbered; i++)
        if (snprintf(r->clients[i].name, NAME_SIZE, "%s-%zu", r->client_name, i + 1) >= NAME_SIZE)
            return error_set(err, ERR_SETTING, "--client leaves no room for the clients' numbers");
    return 0;
}

/* On AWS IoT Core "id/#" would miss the final. */
static void add_response_filters(struct requester *r, const char *node, bool is_numbered, bool is_optional)
{
    struct connection *c = &r->connection;
    if (is_numbered) {
        connection_add_filter(c, is_optional, "%s/response/#", node);
        return;
    }
    connection_add_filter(c, is_optional, "%s/response/%s/%s-0-0", node, r->client_name, r->nonce);
    connection_add_filter(c, is_optional, "%s/response/%s/%s-0-0/+", node, r->client_name, r->nonce);
}

/* Infos come before statuses, so that a node's pool is known by the time that it counts. The likeliest node
 * is asked for by name too: RabbitMQ and AWS IoT Core give nothing retained to a wildcard, and RabbitMQ's
 * matches no name with a dot. */
static void add_filters(struct requester *r, bool is_numbered)
{
    struct connection *c = &r->connection;
    const char *likeliest = r->node ? r->node : c->config.node;
    add_response_filters(r, r->node ? r->node : "+", is_numbered, false);
    if (!r->node && strchr(likeliest, '.'))
        add_response_filters(r, likeliest, is_numbered, true);
    connection_add_filter(c, false, "+/info");
    connection_add_filter(c, false, "+/status");
    connection_add_filter(c, true, "%s/info", likeliest);
    connection_add_filter(c, true, "%s/status", likeliest);
}

int requester_open(struct requester *r, size_t n_numbered, struct error *err)
{
    const char *wanted;
    snprintf(r->nonce, sizeof r->nonce, "%016" PRIx64, system_random());
    r->statuses = json_object();
    r->infos = json_object();
    if (configure(r, &wanted, err) != 0 || add_clients(r, n_numbered, err) != 0)
        return -1;
    add_filters(r, n_numbered > 0);
    double deadline_ms = monotonic_ms() + 1e3 * r->timeout_s;
    if (connection_open(&r->connection, err) != 0 || survey(r, wanted, deadline_ms, err) != 0)
        return -1;
    r->is_unheard = r->node && json_object_size(r->statuses) == 0;
    if (r->is_unheard)
        json_object_set_new(r->statuses, r->node, json_pack("{ss}", "status", "up"));
    if (wanted && has_status(r, wanted, NULL))
        r->node = wanted;
    else if (choose_node(r, err) != 0)
        return -1;
    return await_node(r, deadline_ms, err);
}

static int publish(struct requester *r, const struct client *client, const char *leaf, const char *payload,
                   struct error *err)
{
    char topic[TOPIC_SIZE];
    snprintf(topic, sizeof topic, "%s/%s/%s/%s", r->connection.config.prefix, r->node, leaf, client->name);
    return connection_publish(&r->connection, topic, payload, err);
}

/* After a silence, another member of a pool may have the request too. */
static struct client *end_request(struct requester *r, struct client *client, bool has_final)
{
    struct error ignored;
    if (client->payload && (!has_final || client->n_silences > 0))
        publish(r, client, "cancel", client->id, &ignored);
    free(client->payload);
    client->payload = NULL;
    return client;
}

int requester_close(struct requester *r, const struct error *failure)
{
    for (size_t i = 0; i < r->n_clients; i++)
        end_request(r, &r->clients[i], false);
    free(r->clients);
    json_decref(r->statuses);
    json_decref(r->infos);
    return connection_close(&r->connection, failure);
}

/* An id is <nonce>-<client>-<request>, so a response leads straight to its client. */
int requester_send(struct requester *r, struct client *client, json_t *request, struct error *err)
{
    snprintf(client->id, sizeof client->id, "%s-%td-%zu", r->nonce, client - r->clients, r->n_sent++);
    json_object_set_new(request, "id", json_string(client->id));
    if (r->is_unheard) /* for a sign of life before the end of a long answer */
        json_object_set_new(request, "stream", json_true());
    client->payload = json_dumps(request, JSON_COMPACT);
    if (!client->payload)
        return error_set(err, ERR_MEMORY, "out of memory");
    client->start_ms = monotonic_ms();
    client->deadline_ms = client->start_ms + 1e3 * r->timeout_s;
    client->first_token_ms = client->next_seq = 0;
    client->n_errors = client->n_silences = 0;
    client->streamer[0] = '\0';
    begin_silence(r, client);
    return publish(r, client, "request", client->payload, err);
}

/* A stream that begins again may be cut differently, so one that was begun is left for the final to end. */
static int send_again(struct requester *r, struct client *client, struct error *err)
{
    client->n_errors += client->is_pausing;
    client->n_silences += !client->is_pausing;
    client->next_seq = client->next_seq == 0 ? 0 : NO_SEQ;
    r->n_retries++;
    begin_silence(r, client);
    return publish(r, client, "request", client->payload, err);
}

/* NULL for a response to another program, or to a request that has ended. */
static struct client *find_client(const struct requester *r, const char *leaf)
{
    const char *id = strstr(leaf, r->nonce);
    size_t index = id && id[strlen(r->nonce)] ? strtoul(id + strlen(r->nonce) + 1, NULL, 10) : SIZE_MAX;
    if (index >= r->n_clients || !r->clients[index].payload)
        return NULL;
    size_t n_bytes = strcspn(id, "/");
    struct client *client = &r->clients[index];
    return n_bytes == strlen(client->id) && memcmp(id, client->id, n_bytes) == 0 ? client : NULL;
}

/* This and the next return whether the message is for the caller. */
static bool take_token(struct requester *r, struct client *client, const json_t *token)
{
    begin_silence(r, client);
    if (client->first_token_ms == 0)
        client->first_token_ms = monotonic_ms();
    if (member_number(token, "seq", NO_SEQ) != client->next_seq)
        return false;
    if (client->next_seq == 0)
        snprintf(client->streamer, sizeof client->streamer, "%s", member_string(token, "node"));
    bool is_followed = says(token, "node", client->streamer);
    client->next_seq += is_followed;
    return is_followed;
}

static bool take_response(struct requester *r, struct client *client, const json_t *response)
{
    if (!says(response, "type", "done") && !says(response, "type", "error"))
        return take_token(r, client, response);
    const json_t *error = json_object_get(response, "error");
    client->is_pausing = true;
    retry_after(r, client, fmin(doubled(FIRST_PAUSE_MS, client->n_errors), LONGEST_PAUSE_MS));
    if (!json_is_true(json_object_get(error, "retryable")) || isinf(client->retry_ms))
        return end_request(r, client, true);
    if (r->n_sent == 1 && r->n_retries == 0)
        cli_remark("%s; trying again.", member_string(error, "message"));
    return false;
}

static double due_ms(const struct client *client)
{
    return client->payload ? fmin(client->deadline_ms, client->retry_ms) : INFINITY;
}

struct client *requester_wait(struct requester *r, const json_t **reply, struct error *err)
{
    for (int status = 0; status == 0;) {
        struct client *client = r->clients;
        for (size_t i = 1; i < r->n_clients; i++)
            client = due_ms(&r->clients[i]) < due_ms(client) ? &r->clients[i] : client;
        struct received message;
        enum event event = next_event(r, due_ms(client), &message, err);
        *reply = message.json;
        if (event == EVENT_FAILED)
            break;
        if (event == EVENT_TIMEOUT && r->is_unheard) {
            connection_fail_no_node(&r->connection, " A request has had no answer either.", err);
            break;
        }
        if (event == EVENT_TIMEOUT && monotonic_ms() >= client->deadline_ms)
            return end_request(r, client, false);
        if (event == EVENT_TIMEOUT)
            status = send_again(r, client, err);
        else if (*reply && (client = find_client(r, message.leaf)) && take_response(r, client, *reply))
            return client;
        else if (!*reply && r->excused_until_ms == 0 && !has_status(r, r->node, "up") &&
                 !has_status(r, r->node, "loading"))
            status = fail_for_status(r, "went down before it finished its answer", err);
    }
    return NULL;
}
