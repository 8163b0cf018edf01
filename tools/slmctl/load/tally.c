/* Times are on the requester's clock and run from the first sending, so they include the broker and retries.
 */
#include "tally.h"

#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/reply.h"
#include "tools/slmctl/requester.h"

int tally_open(struct tally *tally, size_t n_requests, struct error *err)
{
    double *series = malloc(4 * n_requests * sizeof *series);
    if (!series)
        return error_set(err, ERR_MEMORY, "out of memory");
    *tally = (struct tally){ .start_ms = INFINITY,
                             .ttft_ms = series,
                             .latency_ms = series + n_requests,
                             .decode_start_ms = series + 2 * n_requests,
                             .decode_end_ms = series + 3 * n_requests,
                             .errors = json_object(),
                             .nodes = json_object() };
    return 0;
}

void tally_close(struct tally *tally)
{
    free(tally->ttft_ms);
    json_decref(tally->errors);
    json_decref(tally->nodes);
}

static void count(json_t *counts, const char *key)
{
    json_object_set_new(counts, key, json_integer(json_integer_value(json_object_get(counts, key)) + 1));
}

static void add_failure(struct tally *tally, const char *code, const char *message)
{
    count(tally->errors, code);
    if (tally->n_failed++ == 0)
        snprintf(tally->first_failure, sizeof tally->first_failure, "%s: %s", code, message);
}

static void add_answer(struct tally *tally, const json_t *done, double start_ms, double first_token_ms)
{
    size_t i = tally->n_done++;
    double decode_ms = reply_number(done, "timing", "total_ms") - reply_number(done, "timing", "ttft_ms");
    tally->decode_start_ms[i] = tally->end_ms - decode_ms;
    tally->decode_end_ms[i] = tally->end_ms;
    tally->ttft_ms[i] = (first_token_ms > 0 ? first_token_ms : tally->decode_start_ms[i]) - start_ms;
    tally->latency_ms[i] = tally->end_ms - start_ms;
    tally->n_prompt_tokens += reply_number(done, "usage", "prompt_tokens");
    tally->n_cached_tokens += reply_number(done, "usage", "cached_tokens");
    tally->n_completion_tokens += reply_number(done, "usage", "completion_tokens");
    tally->peak_rss_bytes = fmax(tally->peak_rss_bytes, reply_number(done, "memory", "peak_rss_bytes"));
    count(tally->nodes, reply_string(done, "node"));
}

void tally_add(struct tally *tally, const json_t *final, double start_ms, double first_token_ms)
{
    const json_t *error = json_object_get(final, "error");
    tally->start_ms = fmin(tally->start_ms, start_ms);
    tally->end_ms = monotonic_ms();
    if (!final)
        add_failure(tally, "timeout", "no final came in time; see --timeout");
    else if (error)
        add_failure(tally, reply_string(error, "code"), reply_string(error, "message"));
    else
        add_answer(tally, final, start_ms, first_token_ms);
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
static void put_decode_rates(json_t *report, const struct tally *tally)
{
    double each_ms = 0, any_ms = 0, covered_from_ms = INFINITY;
    for (size_t i = tally->n_done; i-- > 0;) {
        each_ms += tally->decode_end_ms[i] - tally->decode_start_ms[i];
        any_ms += fmax(0, fmin(tally->decode_end_ms[i], covered_from_ms) - tally->decode_start_ms[i]);
        covered_from_ms = fmin(covered_from_ms, tally->decode_start_ms[i]);
    }
    double n_decoded = tally->n_completion_tokens - (double)tally->n_done;
    put_rate(report, "total_decode_tok_s", n_decoded, any_ms);
    put_rate(report, "stream_decode_tok_s", n_decoded, each_ms);
}

static json_t *percentiles(double *values, size_t n_values)
{
    if (n_values == 0)
        return json_null();
    return json_pack("{so so so so}", "p50", reply_figure(stats_percentile(values, n_values, 50)), "p95",
                     reply_figure(stats_percentile(values, n_values, 95)), "p99",
                     reply_figure(stats_percentile(values, n_values, 99)), "max",
                     reply_figure(stats_percentile(values, n_values, 100)));
}

static json_t *make_report(struct tally *tally)
{
    double wall_ms = tally->end_ms - tally->start_ms;
    json_t *report = json_object();
    put_count(report, "requests", (double)(tally->n_done + tally->n_failed));
    put_count(report, "done", (double)tally->n_done);
    put_count(report, "failed", (double)tally->n_failed);
    put_count(report, "retries", (double)tally->n_retries);
    json_object_set_new(report, "wall_s", json_real(round(wall_ms) / 1e3));
    put_rate(report, "requests_per_s", (double)tally->n_done, wall_ms);
    put_count(report, "prompt_tokens", tally->n_prompt_tokens);
    put_count(report, "cached_tokens", tally->n_cached_tokens);
    put_count(report, "completion_tokens", tally->n_completion_tokens);
    put_rate(report, "completion_tok_s", tally->n_completion_tokens, wall_ms);
    put_decode_rates(report, tally);
    put_count(report, "peak_rss_bytes", tally->peak_rss_bytes);
    json_object_set_new(report, "ttft_ms", percentiles(tally->ttft_ms, tally->n_done));
    json_object_set_new(report, "latency_ms", percentiles(tally->latency_ms, tally->n_done));
    json_object_set(report, "errors", tally->errors);
    json_object_set(report, "nodes", tally->nodes);
    return report;
}

/* A line for each figure, or group of figures. */
static void print_table(json_t *report)
{
    for (void *at = json_object_iter(report); at; at = json_object_iter_next(report, at)) {
        json_t *value = json_object_iter_value(at);
        if (!json_is_number(value) && json_object_size(value) == 0)
            continue;
        printf("%-20s", json_object_iter_key(at));
        if (json_is_number(value))
            printf("  %.12g", json_number_value(value));
        for (void *part = json_object_iter(value); part; part = json_object_iter_next(value, part)) {
            fputs("  ", stdout);
            cli_put_plain(json_object_iter_key(part), stdout);
            printf(" %.12g", json_number_value(json_object_iter_value(part)));
        }
        putchar('\n');
    }
}

void tally_report(struct tally *tally, bool as_json)
{
    json_t *report = make_report(tally);
    if (as_json) {
        json_dumpf(report, stdout, REPLY_JSON_FLAGS);
        putchar('\n');
    } else {
        print_table(report);
    }
    json_decref(report);
}
