/* slmctl ask: one question over MQTT. The answer goes to standard output, thoughts to standard error. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "requester.h"

#define MAX_PROMPT_BYTES (16 * MIB)

/* The answer or the thoughts, as far as they are printed. */
struct printed {
    const char *key;
    FILE *stream, *copy; /* the copy goes to `text` */
    char *text;
    size_t n_bytes;
    bool is_mid_line;
};

struct ask {
    struct requester requester;
    json_t *request; /* what is not given stays out of it, so that the daemon's own defaults hold */
    bool as_json, shows_stats;
    struct printed text, thinking;
};

static void end_line(struct printed *printed)
{
    if (printed->is_mid_line)
        fputc('\n', printed->stream);
    printed->is_mid_line = false;
    fflush(printed->stream);
}

/* How much of a final's text is printed already. After a retry it may be another text than was streamed. */
static size_t skip_printed(struct printed *printed, const char *text)
{
    fflush(printed->copy);
    size_t n_bytes = min_size(printed->n_bytes, strlen(text));
    if (strncmp(text, printed->text, n_bytes) == 0)
        return n_bytes;
    end_line(printed);
    fputs("The retry gave another answer, which follows in full.\n", stderr);
    return 0;
}

/* A token message holds the next piece; a final holds the whole, of which the rest is printed. */
static void print_part(struct printed *printed, const json_t *message, bool is_final)
{
    const char *text = member_string(message, printed->key);
    text += is_final ? skip_printed(printed, text) : 0;
    if (!*text)
        return;
    cli_put_plain(text, printed->stream);
    fflush(printed->stream);
    fputs(text, printed->copy);
    printed->is_mid_line = text[strlen(text) - 1] != '\n';
}

static void print_message(struct ask *ask, const json_t *message, bool is_final)
{
    print_part(&ask->thinking, message, is_final);
    if (is_final || *member_string(message, "text"))
        end_line(&ask->thinking);
    print_part(&ask->text, message, is_final);
}

/* The rest of the text, a line for each call and, as a remark, one for each source. */
static void print_result(struct ask *ask, const json_t *final)
{
    print_message(ask, final, true);
    end_line(&ask->text);
    size_t i;
    json_t *item;
    json_array_foreach (json_object_get(final, "tool_calls"), i, item)
        cli_print_json(item, JSON_REAL_PRECISION(15));
    fflush(stdout);
    json_array_foreach (json_object_get(final, "sources"), i, item) {
        fputs("source: ", stderr);
        cli_put_name(member_string(item, "document"), stderr);
        if (json_object_get(item, "page"))
            fprintf(stderr, ", page %.0f", member_number(item, "page", 0));
        fputs(*member_string(item, "section") ? ", " : "", stderr);
        cli_put_name(member_string(item, "section"), stderr);
        fputc('\n', stderr);
    }
    if (json_object_get(final, "certainty"))
        cli_remark("certainty: %.4f", member_number(final, "certainty", 0));
    if (json_is_true(json_object_get(final, "doubtful")))
        cli_remark("The answer is doubtful.");
    if (strcmp(member_string(final, "finish_reason"), "length") == 0)
        fputs("The answer was cut short by --max-tokens or the context.\n", stderr);
}

static int take_final(struct ask *ask, const json_t *final, struct error *err)
{
    if (ask->as_json)
        cli_print_json(final, JSON_REAL_PRECISION(15));
    else
        print_result(ask, final);
    fflush(stdout);
    const json_t *warnings = json_object_get(final, "warnings"), *error = json_object_get(final, "error");
    for (size_t i = 0; json_is_string(json_array_get(warnings, i)); i++)
        cli_remark("warning: %s", json_string_value(json_array_get(warnings, i)));
    if (error)
        return error_set(err, ERR_IO, "%s: %s", member_string(error, "code"),
                         member_string(error, "message"));
    if (ask->shows_stats)
        cli_remark(
            "%.0f prompt tokens, first token after %.0f ms, %.0f tokens at %.1f tok/s, peak RAM %.0f MiB",
            final_number(final, "usage", "prompt_tokens"), final_number(final, "timing", "ttft_ms"),
            final_number(final, "usage", "completion_tokens"), final_number(final, "timing", "decode_tok_s"),
            final_number(final, "memory", "peak_rss_bytes") / MIB);
    return 0;
}

static int converse(struct ask *ask, struct error *err)
{
    struct requester *requester = &ask->requester;
    double start_ms = monotonic_ms();
    if (!ask->text.copy || !ask->thinking.copy)
        return error_set(err, ERR_MEMORY, "out of memory");
    if (requester_open(requester, 0, err) != 0 ||
        requester_send(requester, requester->clients, ask->request, err) != 0)
        return -1;
    requester->clients->deadline_ms = start_ms + 1e3 * requester->timeout_s; /* finding the node counts too */
    const json_t *reply;
    for (const struct client *client; (client = requester_wait(requester, &reply, err));) {
        if (!client->payload)
            return reply ? take_final(ask, reply, err) : requester_fail_late(requester, err);
        if (!ask->as_json)
            print_message(ask, reply, false);
        if (ferror(stdout))
            return error_set(err, ERR_IO, "cannot write the answer to standard output");
    }
    return -1;
}

static int complete_request(struct ask *ask, const char *operand, struct error *err)
{
    char *input = NULL;
    if (strcmp(operand, "-") == 0 && !(input = cli_read_text("-", MAX_PROMPT_BYTES, err)))
        return -1;
    json_object_set_new(ask->request, "prompt", json_string_nocheck(input ? input : operand));
    json_object_set_new(ask->request, "stream", json_boolean(!ask->as_json));
    free(input);
    const char *key;
    json_t *value;
    json_object_foreach (ask->request, key, value) {
        if (json_dumpb(value, NULL, 0, JSON_ENCODE_ANY) == 0)
            return error_set(err, ERR_INVALID, "the %s text is not valid UTF-8", key);
    }
    return 0;
}

static void begin_printing(struct printed *printed, const char *key, FILE *stream)
{
    *printed = (struct printed){ .key = key, .stream = stream };
    printed->copy = open_memstream(&printed->text, &printed->n_bytes);
}

static void end_printing(struct printed *printed)
{
    end_line(printed);
    if (printed->copy)
        fclose(printed->copy);
    free(printed->text);
}

int ask_main(int argc, char **argv)
{
    json_t *flags = json_object(), *request = json_object();
    struct ask ask = { .requester = { .connection.flags = flags, .client_name = "slmctl" },
                       .request = request };
    const struct cli_option options[] = {
        { 0, "json", CLI_FLAG, &ask.as_json, .help = "print the final message instead of the text" },
        { 0, "stats", CLI_FLAG, &ask.shows_stats, .help = "report tokens, latency and memory" },
        { 0, "task", CLI_STRING, request, "NAME", "call this task, with TEXT as its payload", .key = "task" },
        { 0, "document", CLI_STRING, request, "NAME", "the only manual that it searches", .key = "document" },
        { 0, "priority", CLI_I64, request, "N", "0 to 9, higher first", .max = 9, .key = "priority" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "ask [OPTION]... TEXT",
        .about =
            "Asks a daemon or a pool over MQTT and streams the answer. With '-' for TEXT, reads standard\n"
            "input. Ctrl-C cancels the request.",
        .options = options,
        .n_options = COUNT_OF(options),
        .min_operands = 1,
        .max_operands = 1,
        .groups = { { cli_request_options, request },
                    { requester_options, flags },
                    { connection_options, flags } },
    };
    const char *operand = argv[cli_parse(&syntax, argc, argv)];
    begin_printing(&ask.text, "text", stdout);
    begin_printing(&ask.thinking, "thinking", stderr);
    struct error err;
    bool failed = complete_request(&ask, operand, &err) != 0 || converse(&ask, &err) != 0;
    end_printing(&ask.thinking);
    end_printing(&ask.text);
    json_decref(request);
    return requester_close(&ask.requester, failed ? &err : NULL);
}
