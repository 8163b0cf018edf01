/* slmctl ask: turns its command line into a request for a daemon. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ask/exchange.h"
#include "base/bom.h"
#include "base/util.h"
#include "daemon/topic.h"
#include "link.h"

#define MAX_PROMPT_BYTES (16 * MIB)
#define DEFAULT_TIMEOUT_S 600
#define UNSET INT64_MIN

/* What is not given stays out of the request, so that the daemon's own defaults hold. */
struct fields {
    const char *system, *stop;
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

static int fill_request(const struct question *question, const struct fields *fields, const char *operand,
                        struct error *err)
{
    json_t *request = question->request;
    set_integer(request, "max_tokens", fields->max_tokens);
    set_integer(request, "top_k", fields->top_k);
    set_integer(request, "seed", fields->seed);
    set_integer(request, "priority", fields->priority);
    set_real(request, "temperature", fields->temperature);
    set_real(request, "top_p", fields->top_p);
    set_real(request, "min_p", fields->min_p);
    set_real(request, "repeat_penalty", fields->repeat_penalty);
    json_object_set_new(request, "stream", json_boolean(!question->as_json));
    if (fields->raw)
        json_object_set_new(request, "raw", json_true());
    if (fields->think)
        json_object_set_new(request, "think", json_true());
    if (set_text(request, "system", fields->system, err) != 0 ||
        set_text(request, "stop", fields->stop, err) != 0)
        return -1;
    return set_prompt(request, operand, err);
}

static int check_level(const char *flag, const char *level, struct error *err)
{
    const char *fault = level ? topic_level_fault(level, strlen(level)) : NULL;
    return fault ? error_set(err, ERR_SETTING, "--%s %s", flag, fault) : 0;
}

/* A file that names no node may be a daemon's on this host, or may only say how to reach the broker. */
static int take_node_from_file(struct question *question, struct error *err)
{
    struct config defaults;
    int status = config_load(&defaults, NULL, err);
    if (status == 0 && strcmp(defaults.node, question->config->node) == 0)
        question->preferred_node = question->config->node;
    else
        question->node = question->config->node;
    config_free(&defaults);
    return status;
}

/* Returns the index of the question's text. */
static int parse(int argc, char **argv, struct question *q, struct fields *f, struct link_flags *flags)
{
    const struct cli_option own[] = {
        { 0, "node", CLI_STRING, &q->node, "NAME", .help = "the daemon to ask (the only one there is)" },
        { 0, "json", CLI_FLAG, &q->as_json, .help = "print the final message instead of the text" },
        { 0, "stats", CLI_FLAG, &q->show_stats, .help = "report tokens, latency and memory" },
        { 0, "timeout", CLI_FLOAT, &q->timeout_s, "SECONDS", "cancel after so long (600)", .min = 0.01,
          .max = 1e6 },
        { 0, "client", CLI_STRING, &q->client, "NAME", .help = "the requester's topic level (slmctl)" },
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
    struct cli_option options[LINK_N_OPTIONS + COUNT_OF(own)];
    memcpy(options, own, sizeof own);
    link_describe_flags(flags, options + COUNT_OF(own));
    const struct cli_syntax syntax = {
        .synopsis = "ask [OPTION]... TEXT",
        .about = "Asks a daemon over MQTT and streams its answer. With '-' for TEXT, reads standard input.\n"
                 "Ctrl-C cancels the request.",
        .options = options,
        .n_options = COUNT_OF(options),
        .min_operands = 1,
        .max_operands = 1,
    };
    return cli_parse(&syntax, argc, argv);
}

int ask_main(int argc, char **argv)
{
    struct config config;
    struct question question = { .config = &config, .client = "slmctl", .timeout_s = DEFAULT_TIMEOUT_S };
    struct fields fields = { NULL, NULL, UNSET, UNSET, UNSET, UNSET, NAN, NAN, NAN, NAN, false, false };
    struct link_flags flags = { 0 };
    int first = parse(argc, argv, &question, &fields, &flags), status;

    struct error err;
    question.request = json_object();
    if (link_configure(&config, &flags, &err) != 0 || check_level("node", question.node, &err) != 0 ||
        check_level("client", question.client, &err) != 0 ||
        (link_has_file(&flags) && !question.node && take_node_from_file(&question, &err) != 0) ||
        fill_request(&question, &fields, argv[first], &err) != 0)
        status = err.code == ERR_SETTING ? cli_usage_error("%s", err.text) : cli_fail(&err);
    else
        status = exchange_run(&question);
    json_decref(question.request);
    config_free(&config);
    return status;
}
