/* The loop of slmctl load. An id is <nonce>-<client>-<request>, so a reply leads straight to its client. */
#include "drive.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

struct client {
    char name[NAME_SIZE], id[NAME_SIZE];
    char *payload; /* NULL while it has no request */
    struct retry retry;
    double start_ms, deadline_ms, first_token_ms;
};

struct driver {
    struct load *load;
    struct client *clients;
    size_t n_started;
    struct error *err;
};

static int publish(struct driver *d, const struct client *client, const char *kind, const char *payload)
{
    return requester_publish(&d->load->requester, kind, client->name, payload, d->err);
}

static int start_next(struct driver *d, struct client *client)
{
    const struct load *load = d->load;
    free(client->payload);
    client->payload = NULL;
    if (d->n_started == load->n_requests)
        return 0;
    json_t *request = json_array_get(load->prompts, d->n_started % json_array_size(load->prompts));
    snprintf(client->id, sizeof client->id, "%s-%td-%zu", load->requester.nonce, client - d->clients,
             d->n_started++);
    json_object_set_new(request, "id", json_string(client->id));
    if (load->max_tokens && !json_object_get(request, "max_tokens"))
        json_object_set_new(request, "max_tokens", json_integer(load->max_tokens));
    client->payload = json_dumps(request, JSON_COMPACT);
    if (!client->payload)
        return error_set(d->err, ERR_MEMORY, "out of memory");
    client->retry = retry_begin(&load->requester.policy);
    client->start_ms = monotonic_ms();
    client->deadline_ms = client->start_ms + 1e3 * load->requester.timeout_s;
    client->first_token_ms = 0;
    return publish(d, client, "request", client->payload);
}

/* `final` is NULL after a timeout. After a silence, another member of a pool may have the request too. */
static int end_request(struct driver *d, struct client *client, const json_t *final)
{
    tally_add(&d->load->tally, final, client->start_ms, client->first_token_ms);
    if (final && d->load->finals) {
        json_dumpf(final, d->load->finals, JSON_REAL_PRECISION(15));
        fputc('\n', d->load->finals);
    }
    if ((!final || client->retry.n_silences > 0) && publish(d, client, "cancel", client->id) != 0)
        return -1;
    return start_next(d, client);
}

/* NULL for a reply to another program, or to a request that has ended. */
static struct client *find_client(const struct driver *d, const char *id)
{
    const char *dash = strchr(id, '-');
    size_t index = dash ? strtoul(dash + 1, NULL, 10) : SIZE_MAX;
    struct client *client = index < d->load->n_clients ? &d->clients[index] : NULL;
    return client && client->payload && strcmp(client->id, id) == 0 ? client : NULL;
}

static int take_reply(struct driver *d, const json_t *reply)
{
    struct client *client = find_client(d, reply_string(reply, "id"));
    if (!client)
        return 0;
    if (reply_is_final(reply))
        return retry_after(&client->retry, reply) ? 0 : end_request(d, client, reply);
    retry_note_life(&client->retry);
    if (client->first_token_ms == 0)
        client->first_token_ms = monotonic_ms();
    return 0;
}

static double due_ms(const struct client *client)
{
    return fmin(client->deadline_ms, client->retry.due_ms);
}

/* NULL when all are through. */
static struct client *next_due(const struct driver *d)
{
    struct client *next = NULL;
    for (struct client *client = d->clients; client < d->clients + d->load->n_clients; client++) {
        if (client->payload && (!next || due_ms(client) < due_ms(next)))
            next = client;
    }
    return next;
}

static int act_on_time(struct driver *d, struct client *client)
{
    if (monotonic_ms() >= client->deadline_ms)
        return end_request(d, client, NULL);
    retry_note_resent(&client->retry);
    d->load->tally.n_retries++;
    return publish(d, client, "request", client->payload);
}

static void retry_all(const struct driver *d)
{
    for (struct client *client = d->clients; client < d->clients + d->load->n_clients; client++) {
        if (client->payload)
            retry_note_loss(&client->retry);
    }
}

static int run_clients(struct driver *d)
{
    struct requester *requester = &d->load->requester;
    int status = 0;
    for (size_t i = 0; i < d->load->n_clients && status == 0; i++) {
        snprintf(d->clients[i].name, sizeof d->clients[i].name, "%s-%zu", requester->client, i + 1);
        status = start_next(d, &d->clients[i]);
    }
    for (struct client *due; status == 0 && (due = next_due(d));) {
        struct link_message reply;
        enum link_event event = requester_next(requester, due_ms(due), &reply, d->err);
        if (event == LINK_FAILED)
            return -1;
        if (event == LINK_CONNECTED)
            retry_all(d);
        else if (event == LINK_TIMEOUT)
            status = act_on_time(d, due);
        else
            status = reply.json ? take_reply(d, reply.json) : requester_check(requester, d->err);
    }
    return status;
}

int drive(struct load *load, struct error *err)
{
    struct requester *requester = &load->requester;
    if (requester_connect(requester, "#", monotonic_ms() + 1e3 * requester->timeout_s, err) != 0)
        return -1;
    struct driver d = { .load = load, .clients = calloc(load->n_clients, sizeof *d.clients), .err = err };
    if (!d.clients)
        return error_set(err, ERR_MEMORY, "out of memory");
    int status = run_clients(&d);
    struct error ignored;
    for (struct client *client = d.clients; client < d.clients + load->n_clients; client++) {
        if (client->payload)
            requester_publish(requester, "cancel", client->name, client->id, &ignored);
        free(client->payload);
    }
    free(d.clients);
    return status;
}
