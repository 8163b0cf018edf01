/* The requester's side of the protocol. The answer goes to standard output, thoughts to standard error. */
#include "exchange.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/util.h"
#include "daemon/topic.h"
#include "tools/slmctl/link.h"

/* MQTT does not say when the retained statuses have all come, so a silence has to. */
#define FIRST_STATUS_MS 2000
#define NEXT_STATUS_MS 250
#define CANCEL_MS 2000
#define MAX_TOPIC (TOPIC_MAX_BYTES + 4 * TOPIC_MAX_LEVEL_BYTES)

/* The answer or the thoughts, as far as they are printed. */
struct printed {
    const char *key;
    FILE *stream;
    size_t n_bytes;
    bool is_mid_line;
};

struct exchange {
    const struct question *question;
    struct link *link;
    char id[17];
    const char *node;
    json_t *statuses; /* the latest of each node, by its name */
    double deadline_ms;
    json_int_t next_seq;
    struct printed text, thinking;
    bool was_interrupted;
    struct error err;
};

static const char *string_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool has_status(const struct exchange *x, const char *node, const char *status)
{
    return strcmp(string_at(json_object_get(x->statuses, node), "status"), status) == 0;
}

/* Waits for one event and notes a status. A message is left in *reply if it is one, else reply->json is NULL.
 */
static enum link_event next_event(struct exchange *x, double until_ms, struct link_message *reply)
{
    *reply = (struct link_message){ 0 };
    enum link_event event =
        link_wait(x->link, until_ms < x->deadline_ms ? until_ms : x->deadline_ms, reply, &x->err);
    if (event == LINK_INTERRUPTED) {
        x->was_interrupted = true;
        return error_set(&x->err, ERR_IO, "cancelled");
    }
    if (event != LINK_MESSAGE)
        return event;
    const char *levels = reply->topic + strlen(x->question->config->prefix) + 1;
    size_t length = strcspn(levels, "/");
    if (strcmp(levels + length, "/status") == 0) {
        char node[TOPIC_MAX_LEVEL_BYTES + 1];
        snprintf(node, sizeof node, "%.*s", (int)length, levels);
        json_object_set(x->statuses, node, (json_t *)reply->json);
        reply->json = NULL;
    }
    return event;
}

static int connect_and_survey(struct exchange *x)
{
    struct link_message reply;
    enum link_event event = next_event(x, x->deadline_ms, &reply);
    if (event == LINK_TIMEOUT)
        return error_set(&x->err, ERR_IO, "the broker at %s did not answer within %g s",
                         x->question->config->mqtt.broker, x->question->timeout_s);
    const char *wanted = x->question->node ? x->question->node : x->question->preferred_node;
    for (int wait_ms = FIRST_STATUS_MS; event != LINK_FAILED && event != LINK_TIMEOUT;
         wait_ms = NEXT_STATUS_MS) {
        if (wanted && json_object_get(x->statuses, wanted)) {
            x->node = wanted;
            break;
        }
        event = next_event(x, monotonic_ms() + wait_ms, &reply);
    }
    return event == LINK_FAILED ? -1 : 0;
}

/* A node that is down is the choice only where there is no other. */
static int choose_node(struct exchange *x)
{
    char known[256] = "";
    const char *only = NULL;
    size_t n_nodes = json_object_size(x->statuses), n_candidates = 0;
    if (n_nodes == 0)
        return error_set(&x->err, ERR_IO,
                         "no node has announced itself on %s/+/status at %s; is slmd running?",
                         x->question->config->prefix, x->question->config->mqtt.broker);
    for (void *at = json_object_iter(x->statuses); at; at = json_object_iter_next(x->statuses, at)) {
        const char *node = json_object_iter_key(at);
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s (%s)", *known ? ", " : "", node,
                 string_at(json_object_iter_value(at), "status"));
        if (n_nodes == 1 || !has_status(x, node, "down")) {
            only = node;
            n_candidates++;
        }
    }
    if (x->question->node)
        return error_set(&x->err, ERR_IO, "there is no node %s; the broker knows %s", x->question->node,
                         known);
    if (n_candidates != 1)
        return error_set(&x->err, ERR_IO, "%s: %s",
                         n_candidates ? "choose a node with --node" : "every node is down", known);
    x->node = only;
    return 0;
}

static int fail_for_status(struct exchange *x, const char *what)
{
    const char *reason = string_at(json_object_get(x->statuses, x->node), "reason");
    return error_set(&x->err, ERR_IO, "node %s %s%s%s", x->node, what, *reason ? ": " : "", reason);
}

static int await_node(struct exchange *x)
{
    if (has_status(x, x->node, "loading"))
        fprintf(stderr, "Node %s is loading its model; waiting.\n", x->node);
    while (has_status(x, x->node, "loading")) {
        struct link_message reply;
        enum link_event event = next_event(x, x->deadline_ms, &reply);
        if (event == LINK_FAILED)
            return -1;
        if (event == LINK_TIMEOUT)
            return error_set(&x->err, ERR_IO, "node %s is still loading after %g s", x->node,
                             x->question->timeout_s);
    }
    return has_status(x, x->node, "up") ? 0 : fail_for_status(x, "is down");
}

static int publish(struct exchange *x, const char *kind, const char *payload, struct error *err)
{
    char topic[MAX_TOPIC];
    snprintf(topic, sizeof topic, "%s/%s/%s/%s", x->question->config->prefix, x->node, kind,
             x->question->client);
    return link_publish(x->link, topic, payload, err);
}

static int send_request(struct exchange *x)
{
    json_object_set_new(x->question->request, "id", json_string(x->id));
    char *payload = json_dumps(x->question->request, JSON_COMPACT | JSON_REAL_PRECISION(9));
    int status =
        payload ? publish(x, "request", payload, &x->err) : error_set(&x->err, ERR_MEMORY, "out of memory");
    free(payload);
    return status;
}

static void end_line(struct printed *printed)
{
    if (printed->is_mid_line)
        fputc('\n', printed->stream);
    printed->is_mid_line = false;
    fflush(printed->stream);
}

/* A token message holds the next piece; a final holds the whole, of which the rest is printed. */
static void print_part(struct printed *printed, const json_t *message, bool is_final)
{
    const char *text = string_at(message, printed->key);
    text += is_final ? min_size(printed->n_bytes, strlen(text)) : 0;
    if (!*text)
        return;
    fputs(text, printed->stream);
    fflush(printed->stream);
    printed->n_bytes += strlen(text);
    printed->is_mid_line = text[strlen(text) - 1] != '\n';
}

static void print_message(struct exchange *x, const json_t *message, bool is_final)
{
    print_part(&x->thinking, message, is_final);
    if (*string_at(message, "text"))
        end_line(&x->thinking);
    print_part(&x->text, message, is_final);
}

static double number_at(const json_t *final, const char *section, const char *key)
{
    return json_number_value(json_object_get(json_object_get(final, section), key));
}

static void print_stats(const json_t *final)
{
    fprintf(stderr,
            "%.0f prompt tokens, first token after %.0f ms, %.0f tokens at %.1f tok/s, peak RAM %.0f MiB\n",
            number_at(final, "usage", "prompt_tokens"), number_at(final, "timing", "ttft_ms"),
            number_at(final, "usage", "completion_tokens"), number_at(final, "timing", "decode_tok_s"),
            number_at(final, "memory", "peak_rss_bytes") / MIB);
}

static int take_final(struct exchange *x, const json_t *final)
{
    if (x->question->as_json) {
        json_dumpf(final, stdout, JSON_REAL_PRECISION(15));
        x->text.is_mid_line = true;
    } else {
        print_message(x, final, true);
    }
    end_line(&x->thinking);
    end_line(&x->text);
    const json_t *warnings = json_object_get(final, "warnings"), *error = json_object_get(final, "error");
    for (size_t i = 0; json_is_string(json_array_get(warnings, i)); i++)
        fprintf(stderr, "warning: %s\n", json_string_value(json_array_get(warnings, i)));
    if (error)
        return error_set(&x->err, ERR_IO, "%s: %s", string_at(error, "code"), string_at(error, "message"));
    if (!x->question->as_json && strcmp(string_at(final, "finish_reason"), "length") == 0)
        fputs("The answer was cut short by --max-tokens or the context.\n", stderr);
    if (x->question->show_stats)
        print_stats(final);
    return 0;
}

static bool is_final(const struct link_message *reply)
{
    const char *type = string_at(reply->json, "type");
    return strcmp(type, "done") == 0 || strcmp(type, "error") == 0;
}

/* After a lost message nothing more is printed, until the final fills in the rest. */
static void take_token(struct exchange *x, const json_t *message)
{
    const json_t *seq = json_object_get(message, "seq");
    if (x->question->as_json || !json_is_integer(seq) || json_integer_value(seq) != x->next_seq)
        return;
    x->next_seq++;
    print_message(x, message, false);
}

/* Waits a moment for the node's word that it has stopped, so that leaving does not lose the cancel. */
static int cancel(struct exchange *x)
{
    struct error ignored;
    struct link_message reply = { 0 };
    double until_ms = monotonic_ms() + CANCEL_MS;
    if (publish(x, "cancel", x->id, &ignored) == 0)
        while (!is_final(&reply) && link_wait(x->link, until_ms, &reply, &ignored) == LINK_MESSAGE)
            continue;
    return -1;
}

static int follow_answer(struct exchange *x)
{
    for (;;) {
        struct link_message reply;
        enum link_event event = next_event(x, x->deadline_ms, &reply);
        if (event == LINK_TIMEOUT)
            error_format(&x->err, ERR_IO, "node %s did not finish its answer within %g s; see --timeout",
                         x->node, x->question->timeout_s);
        if (event != LINK_MESSAGE)
            return event == LINK_TIMEOUT || x->was_interrupted ? cancel(x) : -1;
        if (is_final(&reply))
            return take_final(x, reply.json);
        if (!has_status(x, x->node, "up"))
            return fail_for_status(x, "went down before it finished its answer");
        take_token(x, reply.json);
        if (ferror(stdout)) {
            error_format(&x->err, ERR_IO, "cannot write the answer to standard output");
            return cancel(x);
        }
    }
}

static int converse(struct exchange *x)
{
    if (connect_and_survey(x) != 0 || (!x->node && choose_node(x) != 0) || await_node(x) != 0 ||
        send_request(x) != 0)
        return -1;
    return follow_answer(x);
}

int exchange_run(const struct question *question)
{
    struct exchange x = {
        .question = question,
        .statuses = json_object(),
        .deadline_ms = monotonic_ms() + 1e3 * question->timeout_s,
        .text = { .key = "text", .stream = stdout },
        .thinking = { .key = "thinking", .stream = stderr },
    };
    uint64_t nonce;
    if (getrandom(&nonce, sizeof nonce, 0) != sizeof nonce)
        nonce = (uint64_t)(1e6 * monotonic_ms());
    const char *prefix = question->config->prefix;
    char client_id[32], statuses[MAX_TOPIC], replies[MAX_TOPIC];
    snprintf(x.id, sizeof x.id, "%016" PRIx64, nonce);
    snprintf(client_id, sizeof client_id, "slmctl-%s", x.id);
    snprintf(statuses, sizeof statuses, "%s/+/status", prefix);
    snprintf(replies, sizeof replies, "%s/%s/response/%s/%s/#", prefix, question->node ? question->node : "+",
             question->client, x.id);
    const char *const filters[] = { replies, statuses };

    int status = link_open(&x.link, &question->config->mqtt, client_id, filters, COUNT_OF(filters), &x.err);
    if (status == 0)
        status = converse(&x);
    end_line(&x.thinking);
    end_line(&x.text);
    if (status != 0)
        status = cli_fail(&x.err);
    link_close(x.link);
    json_decref(x.statuses);
    return x.was_interrupted ? EXIT_INTERRUPTED : status;
}
