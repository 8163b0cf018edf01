/* slmctl load: many clients on one connection, each sending its next request when the last has ended. Times
 * run from a request's first sending, so they include the broker and retries. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/bom.h"
#include "base/util.h"
#include "daemon/request/result.h"
#include "output.h"
#include "requester.h"

#define MAX_FILE_BYTES (256 * MIB)
#define MAX_CLIENTS 4096
#define BLANKS " \t\r\n"

static const char default_prompts[] =
    "Pump 3 reports a bearing temperature of 92 C. What should the operator check first?\n"
    "The filler stopped with a low air pressure alarm. Name two likely causes.\n"
    "Conveyor drive 7 tripped on overcurrent twice within an hour. What does that suggest?\n"
    "The level in tank 2 rises although its inlet valve is reported closed. What could be wrong?\n";

struct load {
    struct requester requester;
    uint32_t n_clients, n_requests, max_tokens;
    const char *prompts_path, *finals_path;
    bool as_json;
    json_t *prompts; /* request objects, used in rotation */
    struct output finals;
    bool has_finals;

    size_t n_done, n_failed;
    double start_ms, end_ms;
    double n_prompt_tokens, n_cached_tokens, n_completion_tokens, peak_rss_bytes;
    double *ttft_ms, *latency_ms, *decode_start_ms, *decode_end_ms; /* each [n_done] */
    json_t *errors, *nodes; /* counts by code, and of answers by node */
    char first_failure[200];
};

/* A line is a request as the daemon reads one: an object, or the prompt itself. */
static int add_lines(json_t *prompts, const char *name, const char *text, struct error *err)
{
    const char *line_end = strchr(text, '\n') ? "\n" : "\r";
    for (size_t number = 1; *text; number++) {
        const char *start = text + bom_bytes(text, strnlen(text, 3)), *end = text + strcspn(text, line_end);
        text = end + (*end != '\0');
        while (start < end && strchr(BLANKS, *start))
            start++;
        while (start < end && strchr(BLANKS, end[-1]))
            end--;
        if (start == end)
            continue;
        json_error_t fault;
        json_t *request = *start == '{'
                              ? json_loadb(start, end - start, JSON_REJECT_DUPLICATES, &fault)
                              : json_pack_ex(&fault, 0, "{ss%}", "prompt", start, (size_t)(end - start));
        if (!request)
            return error_set(err, ERR_INVALID, "%s:%zu: %s", name, number,
                             json_error_code(&fault) == json_error_invalid_utf8 ? "not valid UTF-8"
                                                                                : fault.text);
        json_array_append_new(prompts, request);
    }
    return 0;
}

static int add_list(json_t *prompts, const char *name, const char *text, struct error *err)
{
    json_error_t fault;
    json_t *list = json_loads(text, JSON_REJECT_DUPLICATES, &fault);
    int status = list ? 0 : error_set(err, ERR_INVALID, "%s:%d: %s", name, fault.line, fault.text);
    for (size_t i = 0; i < json_array_size(list) && status == 0; i++) {
        json_t *item = json_array_get(list, i);
        if (json_is_object(item))
            json_array_append(prompts, item);
        else if (json_is_string(item))
            json_array_append_new(prompts, json_pack("{sO}", "prompt", item));
        else
            status = error_set(err, ERR_INVALID, "%s: entry %zu is no prompt or request object", name, i + 1);
    }
    json_decref(list);
    return status;
}

/* Not a prompt such as "[ALARM] Pump 3". */
static bool is_json_list(const char *text)
{
    text += strspn(text, BLANKS);
    return *text == '[' && strspn(text + 1 + strspn(text + 1, BLANKS), "{\"]") > 0;
}

static int read_prompts(json_t *prompts, const char *path, struct error *err)
{
    if (!path)
        return add_lines(prompts, "", default_prompts, err);
    char *text = cli_read_text(path, MAX_FILE_BYTES, err);
    if (!text)
        return -1;
    int status =
        is_json_list(text) ? add_list(prompts, path, text, err) : add_lines(prompts, path, text, err);
    free(text);
    if (status == 0 && json_array_size(prompts) == 0)
        return error_set(err, ERR_INVALID, "%s holds no prompt", path);
    return status;
}

static void count(json_t *counts, const char *key)
{
    json_object_set_new(counts, key, json_integer(json_integer_value(json_object_get(counts, key)) + 1));
}

static void note_failure(struct load *load, const char *code, const char *message)
{
    count(load->errors, code);
    if (load->n_failed++ == 0)
        snprintf(load->first_failure, sizeof load->first_failure, "%s: %s", code, message);
}

static void note_answer(struct load *load, const struct client *client, const json_t *done)
{
    size_t i = load->n_done++;
    double decode_ms = final_number(done, "timing", "total_ms") - final_number(done, "timing", "ttft_ms");
    load->decode_start_ms[i] = load->end_ms - decode_ms;
    load->decode_end_ms[i] = load->end_ms;
    double first_token_ms = client->first_token_ms > 0 ? client->first_token_ms : load->decode_start_ms[i];
    load->ttft_ms[i] = first_token_ms - client->start_ms;
    load->latency_ms[i] = load->end_ms - client->start_ms;
    load->n_prompt_tokens += final_number(done, "usage", "prompt_tokens");
    load->n_cached_tokens += final_number(done, "usage", "cached_tokens");
    load->n_completion_tokens += final_number(done, "usage", "completion_tokens");
    load->peak_rss_bytes = fmax(load->peak_rss_bytes, final_number(done, "memory", "peak_rss_bytes"));
    count(load->nodes, member_string(done, "node"));
}

static void note_end(struct load *load, const struct client *client, const json_t *final)
{
    const json_t *error = json_object_get(final, "error");
    load->end_ms = monotonic_ms();
    if (!final)
        note_failure(load, "timeout", "no final came in time; see --timeout");
    else if (error)
        note_failure(load, member_string(error, "code"), member_string(error, "message"));
    else
        note_answer(load, client, final);
    if (final && load->finals.stream) {
        json_dumpf(final, load->finals.stream, JSON_REAL_PRECISION(15));
        fputc('\n', load->finals.stream);
        fflush(load->finals.stream); /* for the reader of a pipe */
        load->has_finals = true;
    }
}

static void put_count(json_t *report, const char *key, double value)
{
    json_object_set_new(report, key, json_integer((json_int_t)value));
}

static void put_rate(json_t *report, const char *key, double count, double ms)
{
    json_object_set_new(report, key, json_real(ms > 0 ? round(count * 1e5 / ms) / 100 : 0));
}

/* The first token of an answer comes out of its prefill. The ends are in order, so one pass from the last
 * finds the time in which any request was decoding. */
static void put_decode_rates(json_t *report, const struct load *load)
{
    double each_ms = 0, any_ms = 0, covered_from_ms = INFINITY;
    for (size_t i = load->n_done; i-- > 0;) {
        each_ms += load->decode_end_ms[i] - load->decode_start_ms[i];
        any_ms += fmax(0, fmin(load->decode_end_ms[i], covered_from_ms) - load->decode_start_ms[i]);
        covered_from_ms = fmin(covered_from_ms, load->decode_start_ms[i]);
    }
    double n_decoded = load->n_completion_tokens - (double)load->n_done;
    put_rate(report, "total_decode_tok_s", n_decoded, any_ms);
    put_rate(report, "stream_decode_tok_s", n_decoded, each_ms);
}

static json_t *percentiles(double *values, size_t n_values)
{
    static const struct {
        const char *key;
        size_t percent;
    } ranks[] = { { "p50", 50 }, { "p95", 95 }, { "p99", 99 }, { "max", 100 } };
    json_t *figures = n_values ? json_object() : json_null();
    for (size_t i = 0; n_values && i < COUNT_OF(ranks); i++)
        json_object_set_new(figures, ranks[i].key,
                            json_figure(percentile(values, n_values, ranks[i].percent)));
    return figures;
}

/* A line for each figure, or group of figures. */
static void print_table(json_t *report)
{
    const char *key, *name;
    json_t *value, *part;
    json_object_foreach (report, key, value) {
        if (!json_is_number(value) && json_object_size(value) == 0)
            continue;
        printf("%-20s", key);
        if (json_is_number(value))
            printf("  %.12g", json_number_value(value));
        json_object_foreach (value, name, part) {
            fputs("  ", stdout);
            cli_put_name(name, stdout);
            printf(" %.12g", json_number_value(part));
        }
        putchar('\n');
    }
}

static void print_report(struct load *load)
{
    double wall_ms = load->end_ms - load->start_ms;
    json_t *report = json_object();
    put_count(report, "requests", (double)(load->n_done + load->n_failed));
    put_count(report, "done", (double)load->n_done);
    put_count(report, "failed", (double)load->n_failed);
    put_count(report, "retries", (double)load->requester.n_retries);
    json_object_set_new(report, "wall_s", json_real(round(wall_ms) / 1e3));
    put_rate(report, "requests_per_s", (double)load->n_done, wall_ms);
    put_count(report, "prompt_tokens", load->n_prompt_tokens);
    put_count(report, "cached_tokens", load->n_cached_tokens);
    put_count(report, "completion_tokens", load->n_completion_tokens);
    put_rate(report, "completion_tok_s", load->n_completion_tokens, wall_ms);
    put_decode_rates(report, load);
    put_count(report, "peak_rss_bytes", load->peak_rss_bytes);
    json_object_set_new(report, "ttft_ms", percentiles(load->ttft_ms, load->n_done));
    json_object_set_new(report, "latency_ms", percentiles(load->latency_ms, load->n_done));
    json_object_set(report, "errors", load->errors);
    json_object_set(report, "nodes", load->nodes);
    if (load->as_json)
        cli_print_json(report, JSON_REAL_PRECISION(15));
    else
        print_table(report);
    json_decref(report);
}

static int send_next(struct load *load, struct client *client, struct error *err)
{
    size_t n_sent = load->requester.n_sent;
    if (n_sent == load->n_requests)
        return 0;
    json_t *request = json_array_get(load->prompts, n_sent % json_array_size(load->prompts));
    if (load->max_tokens && !json_object_get(request, "max_tokens"))
        json_object_set_new(request, "max_tokens", json_integer(load->max_tokens));
    return requester_send(&load->requester, client, request, err);
}

/* Fails if the run cannot go on. Failed requests are only counted. */
static int drive(struct load *load, struct error *err)
{
    load->start_ms = monotonic_ms();
    for (size_t i = 0; i < load->n_clients; i++)
        if (send_next(load, &load->requester.clients[i], err) != 0)
            return -1;
    while (load->n_done + load->n_failed < load->n_requests) {
        const json_t *reply;
        struct client *client = requester_wait(&load->requester, &reply, err);
        if (!client)
            return -1;
        if (client->payload)
            continue;
        note_end(load, client, reply);
        if (send_next(load, client, err) != 0)
            return -1;
    }
    return 0;
}

/* What was measured is reported, and its finals are kept, even if the run was cut short. */
static int run(struct load *load, struct error *err)
{
    const char *const inputs[] = { load->prompts_path,
                                   member_string(load->requester.connection.flags, "config") };
    load->ttft_ms = calloc(load->n_requests, 4 * sizeof(double));
    if (!load->ttft_ms)
        return error_set(err, ERR_MEMORY, "out of memory");
    load->latency_ms = load->ttft_ms + load->n_requests;
    load->decode_start_ms = load->latency_ms + load->n_requests;
    load->decode_end_ms = load->decode_start_ms + load->n_requests;
    if (read_prompts(load->prompts, load->prompts_path, err) != 0 ||
        (load->finals_path && output_open(&load->finals, load->finals_path, OUTPUT_JSON_LINES, inputs,
                                          COUNT_OF(inputs), err) != 0) ||
        requester_open(&load->requester, load->n_clients, err) != 0)
        return -1;
    int status = drive(load, err);
    if (load->n_done + load->n_failed == 0)
        return status;
    print_report(load);
    if (load->has_finals && output_commit(&load->finals, err) != 0)
        return -1;
    if (status == 0 && load->n_failed > 0)
        return error_set(err, ERR_IO, "%zu of %u requests failed, the first with %s", load->n_failed,
                         load->n_requests, load->first_failure);
    return status;
}

int load_main(int argc, char **argv)
{
    json_t *flags = json_object();
    struct load load = { .requester = { .connection.flags = flags, .client_name = "load" },
                         .n_clients = 4,
                         .n_requests = 32,
                         .prompts = json_array(),
                         .errors = json_object(),
                         .nodes = json_object() };
    const struct cli_option options[] = {
        { 0, "clients", CLI_U32, &load.n_clients, "N", "requesters, each with one request out at a time (4)",
          .min = 1, .max = MAX_CLIENTS },
        { 0, "requests", CLI_U32, &load.n_requests, "N", "in all (32)", .min = 1, .max = 1e7 },
        { 0, "prompts", CLI_STRING, &load.prompts_path, "FILE",
          .help = "a prompt or a request object on each line, or a JSON list; used in rotation" },
        { 'n', "max-tokens", CLI_U32, &load.max_tokens, "N", "the longest answer, where a line does not say",
          .min = 1, .max = INT32_MAX },
        { 0, "finals", CLI_STRING, &load.finals_path, "FILE",
          .help = "write the finals there, one on a line" },
        { 0, "json", CLI_FLAG, &load.as_json, .help = "report as one JSON object" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "load [OPTION]...",
        .about =
            "Drives a node or a pool, and reports throughput and latency percentiles. The clients are named\n"
            "load-1, load-2 and so on. Fails if any request is left without an answer.",
        .options = options,
        .n_options = COUNT_OF(options),
        .groups = { { requester_options, flags }, { connection_options, flags } },
    };
    cli_parse(&syntax, argc, argv);
    struct error err;
    int status = run(&load, &err);
    output_close(&load.finals);
    free(load.ttft_ms);
    json_decref(load.prompts);
    json_decref(load.errors);
    json_decref(load.nodes);
    return requester_close(&load.requester, status != 0 ? &err : NULL);
}
