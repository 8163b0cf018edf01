/* slmctl load: its command line and its file of prompts. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "load/drive.h"

#define MAX_FILE_BYTES (256 * MIB)
#define MAX_CLIENTS 4096

static const char default_prompts[] =
    "Pump 3 reports a bearing temperature of 92 C. What should the operator check first?\n"
    "The filler stopped with a low air pressure alarm. Name two likely causes.\n"
    "Conveyor drive 7 tripped on overcurrent twice within an hour. What does that suggest?\n"
    "The level in tank 2 rises although its inlet valve is reported closed. What could be wrong?\n";

/* A line is a request as the daemon reads one: an object, or the prompt itself. */
static int add_prompt(json_t *prompts, struct slice line, struct error *err)
{
    json_error_t fault;
    json_t *request = payload_is_object(line)
                          ? json_loadb(line.text, line.n_bytes, JSON_REJECT_DUPLICATES, &fault)
                          : json_pack_ex(&fault, 0, "{ss%}", "prompt", line.text, line.n_bytes);
    if (!request)
        return error_set(err, ERR_INVALID, "%s",
                         json_error_code(&fault) == json_error_invalid_utf8 ? "not valid UTF-8" : fault.text);
    return json_array_append_new(prompts, request) == 0 ? 0 : error_set(err, ERR_MEMORY, "out of memory");
}

/* Not a prompt such as "[ALARM] Pump 3". */
static bool is_json_list(struct slice file)
{
    if (file.n_bytes == 0 || file.text[0] != '[')
        return false;
    char next = file.text[1 + strspn(file.text + 1, " \t\r\n")];
    return next == '{' || next == '"' || next == ']';
}

static int add_list(json_t *prompts, const char *name, struct slice file, struct error *err)
{
    json_error_t fault;
    json_t *list = json_loadb(file.text, file.n_bytes, JSON_REJECT_DUPLICATES, &fault);
    int status = list ? 0 : error_set(err, ERR_INVALID, "%s:%d: %s", name, fault.line, fault.text);
    for (size_t i = 0; i < json_array_size(list) && status == 0; i++) {
        json_t *item = json_array_get(list, i);
        if (!json_is_object(item) && !json_is_string(item))
            status = error_set(err, ERR_INVALID, "%s: entry %zu is no prompt or request object", name, i + 1);
        else if (json_array_append_new(prompts, json_is_object(item) ? json_incref(item)
                                                                     : json_pack("{sO}", "prompt", item)))
            status = error_set(err, ERR_MEMORY, "out of memory");
    }
    json_decref(list);
    return status;
}

static int add_lines(json_t *prompts, const char *name, const char *text, struct error *err)
{
    const char *line_end = strchr(text, '\n') ? "\n" : "\r";
    for (size_t number = 1; *text; number++) {
        size_t n_line_bytes = strcspn(text, line_end);
        struct slice line = payload_trim(payload_unwrap(text, n_line_bytes));
        if (line.n_bytes > 0 && add_prompt(prompts, line, err) != 0)
            return error_prefix(err, "%s:%zu", name, number);
        text += n_line_bytes + (text[n_line_bytes] != '\0');
    }
    return 0;
}

static int add_prompts(json_t *prompts, const char *name, const char *text, size_t n_bytes, struct error *err)
{
    if (strlen(text) != n_bytes)
        return error_set(err, ERR_INVALID, "%s holds a NUL byte; it must be UTF-8 text", name);
    struct slice file = payload_unwrap(text, n_bytes);
    if (is_json_list(payload_trim(file)) ? add_list(prompts, name, file, err)
                                         : add_lines(prompts, name, text, err))
        return -1;
    return json_array_size(prompts) > 0 ? 0 : error_set(err, ERR_INVALID, "%s holds no prompt", name);
}

static int read_prompts(json_t *prompts, const char *path, struct error *err)
{
    if (!path)
        return add_prompts(prompts, "", default_prompts, strlen(default_prompts), err);
    char *text;
    size_t n_bytes;
    if (cli_read_file(path, MAX_FILE_BYTES, &text, &n_bytes, err) != 0)
        return -1;
    int status = add_prompts(prompts, path, text, n_bytes, err);
    free(text);
    return status;
}

struct arguments {
    const char *prompts_path, *finals_path;
    bool as_json;
};

static void parse(int argc, char **argv, struct load *load, struct arguments *a)
{
    const struct cli_option own[] = {
        { 0, "clients", CLI_U32, &load->n_clients, "N", "requesters, each with one request out at a time (4)",
          .min = 1, .max = MAX_CLIENTS },
        { 0, "requests", CLI_U32, &load->n_requests, "N", "in all (32)", .min = 1, .max = 1e7 },
        { 0, "prompts", CLI_STRING, &a->prompts_path, "FILE",
          .help = "a prompt or a request object on each line, or a JSON list; used in rotation" },
        { 'n', "max-tokens", CLI_U32, &load->max_tokens, "N", "the longest answer, where a line does not say",
          .min = 1, .max = INT32_MAX },
        { 0, "finals", CLI_STRING, &a->finals_path, "FILE",
          .help = "write each request's final there, one on a line" },
        { 0, "json", CLI_FLAG, &a->as_json, .help = "report as one JSON object" },
    };
    struct cli_option options[COUNT_OF(own) + REQUESTER_N_OPTIONS];
    memcpy(options, own, sizeof own);
    requester_describe_flags(&load->requester, "load", options + COUNT_OF(own));
    const struct cli_syntax syntax = {
        .synopsis = "load [OPTION]...",
        .about =
            "Drives a node or a pool, and reports throughput and latency percentiles. The clients are named\n"
            "load-1, load-2 and so on. Fails if any request is left without an answer.",
        .options = options,
        .n_options = COUNT_OF(options),
    };
    cli_parse(&syntax, argc, argv);
}

static int prepare(struct load *load, const struct arguments *a, struct error *err)
{
    if (requester_configure(&load->requester, err) != 0)
        return -1;
    if (strlen(load->requester.client) > TOPIC_MAX_LEVEL_BYTES - sizeof "-4096")
        return error_set(err, ERR_SETTING, "--client leaves no room for the clients' numbers");
    if (read_prompts(load->prompts, a->prompts_path, err) != 0 ||
        tally_open(&load->tally, load->n_requests, err) != 0)
        return -1;
    load->finals = a->finals_path ? fopen(a->finals_path, "we") : NULL;
    if (a->finals_path && !load->finals)
        return error_set(err, ERR_IO, "cannot write %s: %s", a->finals_path, strerror(errno));
    return 0;
}

/* What was measured is reported even if the run was cut short. */
static int run(struct load *load, const struct arguments *a, struct error *err)
{
    int status = drive(load, err);
    const struct tally *tally = &load->tally;
    if (tally->n_done + tally->n_failed > 0)
        tally_report(&load->tally, a->as_json);
    if (load->finals && (fflush(load->finals) != 0 || ferror(load->finals)))
        return error_set(err, ERR_IO, "cannot write %s: %s", a->finals_path, strerror(errno));
    if (status == 0 && tally->n_failed > 0)
        return error_set(err, ERR_IO, "%zu of %u requests failed, the first with %s", tally->n_failed,
                         load->n_requests, tally->first_failure);
    return status;
}

int load_main(int argc, char **argv)
{
    struct load load = { .n_clients = 4, .n_requests = 32, .prompts = json_array() };
    struct arguments arguments = { 0 };
    parse(argc, argv, &load, &arguments);

    struct error err;
    int status = EXIT_SUCCESS;
    if (prepare(&load, &arguments, &err) != 0 || run(&load, &arguments, &err) != 0)
        status = err.code == ERR_SETTING ? cli_usage_error("%s", err.text) : cli_fail(&err);
    if (load.finals)
        fclose(load.finals);
    tally_close(&load.tally);
    json_decref(load.prompts);
    requester_close(&load.requester);
    return load.requester.was_interrupted ? EXIT_INTERRUPTED : status;
}
