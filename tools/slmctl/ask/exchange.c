/* The requester's side of the protocol. The answer goes to standard output, thoughts to standard error. */
#include "exchange.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define NO_SEQ (-1)

/* The answer or the thoughts, as far as they are printed. */
struct printed {
    const char *key;
    FILE *stream, *copy; /* the copy goes to `text` */
    char *text;
    size_t n_bytes;
    bool is_mid_line;
};

struct exchange {
    const struct inquiry *inquiry;
    struct requester *requester;
    char *payload;
    struct retry retry;
    double deadline_ms;
    char member[NAME_SIZE]; /* of a pool: the one whose stream is followed; else empty */
    json_int_t next_seq;
    struct printed text, thinking;
    struct error err;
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
    if (strncmp(text, printed->text, min_size(printed->n_bytes, strlen(text))) == 0)
        return min_size(printed->n_bytes, strlen(text));
    end_line(printed);
    fputs("The retry gave another answer, which follows in full.\n", stderr);
    return 0;
}

/* A token message holds the next piece; a final holds the whole, of which the rest is printed. */
static void print_part(struct printed *printed, const json_t *message, bool is_final)
{
    const char *text = reply_string(message, printed->key);
    text += is_final ? skip_printed(printed, text) : 0;
    if (!*text)
        return;
    if (isatty(fileno(printed->stream)))
        cli_put_plain(text, printed->stream);
    else
        fputs(text, printed->stream);
    fflush(printed->stream);
    fputs(text, printed->copy);
    printed->is_mid_line = text[strlen(text) - 1] != '\n';
}

static void print_message(struct exchange *x, const json_t *message, bool is_final)
{
    print_part(&x->thinking, message, is_final);
    if (*reply_string(message, "text"))
        end_line(&x->thinking);
    print_part(&x->text, message, is_final);
}

static void print_stats(const json_t *final)
{
    fprintf(stderr,
            "%.0f prompt tokens, first token after %.0f ms, %.0f tokens at %.1f tok/s, peak RAM %.0f MiB\n",
            reply_number(final, "usage", "prompt_tokens"), reply_number(final, "timing", "ttft_ms"),
            reply_number(final, "usage", "completion_tokens"), reply_number(final, "timing", "decode_tok_s"),
            reply_number(final, "memory", "peak_rss_bytes") / MIB);
}

/* A line for each call, as a result, and for each source, as a remark. */
static void print_findings(const json_t *final)
{
    const json_t *calls = json_object_get(final, "tool_calls"), *sources = json_object_get(final, "sources");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_dumpf(json_array_get(calls, i), stdout, JSON_REAL_PRECISION(15));
        putchar('\n');
    }
    fflush(stdout);
    for (size_t i = 0; i < json_array_size(sources); i++) {
        const json_t *source = json_array_get(sources, i), *page = json_object_get(source, "page");
        const char *section = reply_string(source, "section");
        fputs("source: ", stderr);
        cli_put_plain(reply_string(source, "document"), stderr);
        if (page)
            fprintf(stderr, ", page %.0f", json_number_value(page));
        cli_remark("%s%s", *section ? ", " : "", section);
    }
}

static int take_final(struct exchange *x, const json_t *final)
{
    if (x->inquiry->as_json) {
        json_dumpf(final, stdout, JSON_REAL_PRECISION(15));
        x->text.is_mid_line = true;
    } else {
        print_message(x, final, true);
    }
    end_line(&x->thinking);
    end_line(&x->text);
    if (!x->inquiry->as_json)
        print_findings(final);
    const json_t *warnings = json_object_get(final, "warnings"), *error = json_object_get(final, "error");
    for (size_t i = 0; json_is_string(json_array_get(warnings, i)); i++)
        cli_remark("warning: %s", json_string_value(json_array_get(warnings, i)));
    if (error)
        return error_set(&x->err, ERR_IO, "%s: %s", reply_string(error, "code"),
                         reply_string(error, "message"));
    if (!x->inquiry->as_json && strcmp(reply_string(final, "finish_reason"), "length") == 0)
        fputs("The answer was cut short by --max-tokens or the context.\n", stderr);
    if (x->inquiry->show_stats)
        print_stats(final);
    return 0;
}

/* After a lost message nothing more is printed, until the final fills in the rest. */
static void take_token(struct exchange *x, const json_t *message)
{
    const json_t *seq = json_object_get(message, "seq");
    retry_note_life(&x->retry);
    if (x->inquiry->as_json || !json_is_integer(seq) || json_integer_value(seq) != x->next_seq)
        return;
    if (x->next_seq == 0)
        snprintf(x->member, sizeof x->member, "%s", reply_string(message, "node"));
    if (strcmp(x->member, reply_string(message, "node")) != 0)
        return;
    x->next_seq++;
    print_message(x, message, false);
}

static int send_request(struct exchange *x)
{
    return requester_publish(x->requester, "request", x->requester->client, x->payload, &x->err);
}

/* A stream that begins again may be cut differently, so one that was begun is left for the final to end. */
static int send_again(struct exchange *x)
{
    retry_note_resent(&x->retry);
    x->next_seq = x->next_seq == 0 ? 0 : NO_SEQ;
    return send_request(x);
}

static void cancel(struct exchange *x)
{
    struct error ignored;
    requester_publish(x->requester, "cancel", x->requester->client, x->requester->nonce, &ignored);
}

/* Takes all but the last final. */
static int take_news(struct exchange *x, const json_t *reply)
{
    if (reply_is_final(reply) && x->retry.n_errors == 0)
        cli_remark("%s; trying again.", reply_string(json_object_get(reply, "error"), "message"));
    else if (reply && !reply_is_final(reply))
        take_token(x, reply);
    if (!x->requester->is_cut_off && requester_has_lost(x->requester, x->member)) {
        x->member[0] = '\0';
        retry_note_loss(&x->retry);
    }
    if (ferror(stdout))
        return error_set(&x->err, ERR_IO, "cannot write the answer to standard output");
    return requester_check(x->requester, &x->err);
}

/* NULL after a failure. The final is borrowed from the link. */
static const json_t *await_final(struct exchange *x)
{
    for (int status = send_request(x); status == 0;) {
        struct link_message reply;
        enum link_event event =
            requester_next(x->requester, fmin(x->deadline_ms, x->retry.due_ms), &reply, &x->err);
        if (event == LINK_FAILED)
            break;
        if (reply_is_final(reply.json) && !retry_after(&x->retry, reply.json))
            return reply.json;
        if (event == LINK_CONNECTED)
            retry_note_loss(&x->retry);
        else if (event == LINK_MESSAGE)
            status = take_news(x, reply.json);
        else if (monotonic_ms() < x->deadline_ms)
            status = send_again(x);
        else if (x->requester->is_cut_off)
            status = requester_fail_cut_off(x->requester, &x->err);
        else
            status = error_set(&x->err, ERR_IO, "%s did not finish its answer within %g s; see --timeout",
                               x->requester->node, x->requester->timeout_s);
    }
    return NULL;
}

static int converse(struct exchange *x)
{
    struct requester *requester = x->requester;
    char replies[2 * NAME_SIZE];
    snprintf(replies, sizeof replies, "%s/%s/#", requester->client, requester->nonce);
    if (!x->payload || !x->text.copy || !x->thinking.copy)
        return error_set(&x->err, ERR_MEMORY, "out of memory");
    if (requester_connect(requester, replies, x->deadline_ms, &x->err) != 0)
        return -1;
    x->retry = retry_begin(&requester->policy);
    const json_t *final = await_final(x);
    if (!final || x->retry.n_silences > 0) /* another member of a pool may have it too */
        cancel(x);
    return final ? take_final(x, final) : -1;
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

int exchange_run(struct inquiry *inquiry)
{
    struct requester *requester = &inquiry->requester;
    json_object_set_new(inquiry->request, "id", json_string(requester->nonce));
    struct exchange x = {
        .inquiry = inquiry,
        .requester = requester,
        .payload = json_dumps(inquiry->request, JSON_COMPACT | JSON_REAL_PRECISION(9)),
        .deadline_ms = monotonic_ms() + 1e3 * requester->timeout_s,
    };
    begin_printing(&x.text, "text", stdout);
    begin_printing(&x.thinking, "thinking", stderr);
    int status = converse(&x);
    end_printing(&x.thinking);
    end_printing(&x.text);
    free(x.payload);
    if (status != 0)
        status = cli_fail(&x.err);
    return requester->was_interrupted ? EXIT_INTERRUPTED : status;
}
