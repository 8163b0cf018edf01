/* slmctl ask: turns its command line into a request for a daemon. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ask/exchange.h"
#include "base/bom.h"
#include "base/util.h"

#define MAX_PROMPT_BYTES (16 * MIB)
#define UNSET INT64_MIN

/* What is not given stays out of the request, so that the daemon's own defaults hold. */
struct fields {
    const char *system, *stop, *task;
    int64_t max_tokens, top_k, seed, priority;
    float temperature, top_p, min_p, repeat_penalty; /* NaN where not given */
    bool raw, think;
};

static int set_text(json_t *request, const char *key, const char *text, struct error *err)
{
    if (text && json_object_set_new(request, key, json_string(text)) != 0)
        return error_set(err, ERR_INVALID, "the %s text is not valid UTF-8", key);
    return 0;
}

static void set_integer(json_t *request, const char *key, int64_t value)
{
    if (value != UNSET)
        json_object_set_new(request, key, json_integer(value));
}

static void set_real(json_t *request, const char *key, float value)
{
    if (!isnan(value))
        json_object_set_new(request, key, json_real(value));
}

static int set_prompt(json_t *request, const char *operand, struct error *err)
{
    if (strcmp(operand, "-") != 0)
        return set_text(request, "prompt", operand, err);
    char *text;
    size_t n_bytes;
    if (cli_read_file("-", MAX_PROMPT_BYTES, &text, &n_bytes, err) != 0)
        return -1;
    int status = strlen(text) == n_bytes
                     ? set_text(request, "prompt", text + bom_bytes(text, n_bytes), err)
                     : error_set(err, ERR_INVALID, "standard input holds a NUL byte; it must be UTF-8 text");
    free(text);
    return status;
}

static int fill_request(const struct inquiry *inquiry, const struct fields *fields, const char *operand,
                        struct error *err)
{
    json_t *request = inquiry->request;
    set_integer(request, "max_tokens", fields->max_tokens);
    set_integer(request, "top_k", fields->top_k);
    set_integer(request, "seed", fields->seed);
    set_integer(request, "priority", fields->priority);
    set_real(request, "temperature", fields->temperature);
    set_real(request, "top_p", fields->top_p);
    set_real(request, "min_p", fields->min_p);
    set_real(request, "repeat_penalty", fields->repeat_penalty);
    json_object_set_new(request, "stream", json_boolean(!inquiry->as_json));
    if (fields->raw)
        json_object_set_new(request, "raw", json_true());
    if (fields->think)
        json_object_set_new(request, "think", json_true());
    if (set_text(request, "system", fields->system, err) != 0 ||
        set_text(request, "task", fields->task, err) != 0 ||
        set_text(request, "stop", fields->stop, err) != 0)
        return -1;
    return set_prompt(request, operand, err);
}

/* Returns the index of the question's text. */
static int parse(int argc, char **argv, struct inquiry *q, struct fields *f)
{
    const struct cli_option own[] = {
        { 0, "task", CLI_STRING, &f->task, "NAME", .help = "call this task, with TEXT as its payload" },
        { 0, "json", CLI_FLAG, &q->as_json, .help = "print the final message instead of the text" },
        { 0, "stats", CLI_FLAG, &q->show_stats, .help = "report tokens, latency and memory" },
        { 0, "system", CLI_STRING, &f->system, "TEXT", .help = "replace the system prompt" },
        { 0, "think", CLI_FLAG, &f->think, .help = "let the model reason; thoughts go to standard error" },
        { 0, "raw", CLI_FLAG, &f->raw, .help = "complete TEXT as it is, with no chat format" },
        { 'n', "max-tokens", CLI_I64, &f->max_tokens, "N", "the longest answer", .min = 1, .max = INT32_MAX },
        { 0, "stop", CLI_STRING, &f->stop, "TEXT", .help = "end the answer before this text" },
        { 0, "temperature", CLI_FLOAT, &f->temperature, "T", "0 is greedy", .max = 100 },
        { 0, "top-k", CLI_I64, &f->top_k, "N", "draw from the N likeliest tokens", .max = INT32_MAX },
        { 0, "top-p", CLI_FLOAT, &f->top_p, "P", "draw from the likeliest that add up to P", .max = 1 },
        { 0, "min-p", CLI_FLOAT, &f->min_p, "P", "drop tokens below P times the likeliest", .max = 1 },
        { 0, "repeat-penalty", CLI_FLOAT, &f->repeat_penalty, "X", "1 is none", .max = 100 },
        { 0, "seed", CLI_I64, &f->seed, "N", "-1 is random", .min = -1, .max = (double)INT64_MAX },
        { 0, "priority", CLI_I64, &f->priority, "N", "0 to 9, higher first", .max = 9 },
    };
    struct cli_option options[REQUESTER_N_OPTIONS + COUNT_OF(own)];
    memcpy(options, own, sizeof own);
    requester_describe_flags(&q->requester, "slmctl", options + COUNT_OF(own));
    const struct cli_syntax syntax = {
        .synopsis = "ask [OPTION]... TEXT",
        .about =
            "Asks a daemon or a pool over MQTT and streams the answer. With '-' for TEXT, reads standard\n"
            "input. Ctrl-C cancels the request.",
        .options = options,
        .n_options = COUNT_OF(options),
        .min_operands = 1,
        .max_operands = 1,
    };
    return cli_parse(&syntax, argc, argv);
}

int ask_main(int argc, char **argv)
{
    struct inquiry inquiry = { .request = json_object() };
    struct fields fields = { .max_tokens = UNSET,
                             .top_k = UNSET,
                             .seed = UNSET,
                             .priority = UNSET,
                             .temperature = NAN,
                             .top_p = NAN,
                             .min_p = NAN,
                             .repeat_penalty = NAN };
    int first = parse(argc, argv, &inquiry, &fields), status;

    struct error err;
    if (requester_configure(&inquiry.requester, &err) != 0 ||
        fill_request(&inquiry, &fields, argv[first], &err) != 0)
        status = err.code == ERR_SETTING ? cli_usage_error("%s", err.text) : cli_fail(&err);
    else
        status = exchange_run(&inquiry);
    json_decref(inquiry.request);
    requester_close(&inquiry.requester);
    return status;
}
