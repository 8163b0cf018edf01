/* The table of accuracies, the latency and the misses. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/slmctl/cli.h"
#include "tools/slmctl/score/cases.h"

#define JSON_FLAGS (JSON_ENCODE_ANY | JSON_REAL_PRECISION(12))

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* By nearest rank, over the cases that ran to an answer; 0 if none did. */
static double percentile(const struct cases *cases, double share, bool of_first_token)
{
    double times_ms[MAX_CASES];
    size_t n_times = 0;
    for (const struct test_case *item = cases->items; item < cases->items + cases->n_items; item++)
        if (item->total_ms > 0)
            times_ms[n_times++] = of_first_token ? item->ttft_ms : item->total_ms;
    qsort(times_ms, n_times, sizeof *times_ms, compare_times);
    return n_times ? round(times_ms[(size_t)ceil(share * (double)n_times) - 1]) : 0;
}

static void print_value(const char *label, const json_t *value)
{
    if (!value)
        return;
    printf("  %-11s", label);
    cli_print_json(value, JSON_FLAGS);
}

static void print_miss(const struct test_case *item)
{
    printf("Miss on line %zu\n", item->line);
    print_value("input", json_object_get(item->object, "input"));
    print_value("expected", json_object_get(item->object, "expected"));
    const json_t *error = json_object_get(item->record, "error");
    print_value(error ? "error" : "got", error ? error : item->answer);
    if (json_is_array(item->answer) && json_array_size(item->answer) == 0)
        print_value("text", json_object_get(item->record, "text"));
    print_value("confidence", json_object_get(item->record, "confidence"));
}

static void print_row(const char *label, struct tally tally)
{
    cli_put_name(label, stdout);
    printf("%*s %4zu of %-4zu %3.0f%%   %4zu %3.0f%%\n", 20 - (int)strnlen(label, 20), "", tally.n_right,
           tally.n_cases, 100.0 * (double)tally.n_right / (double)tally.n_cases, tally.n_commonest,
           100.0 * (double)tally.n_commonest / (double)tally.n_cases);
}

void summary_print(const struct cases *cases, const struct task *task, const struct engine_info *info)
{
    for (size_t i = 0; i < cases->n_items; i++) {
        if (!cases_is_right(cases, &cases->items[i]))
            print_miss(&cases->items[i]);
    }
    struct tally whole = cases_tally(cases, NULL);
    printf("%sTask %s on ", whole.n_right < whole.n_cases ? "\n" : "", task->name);
    cli_put_name(info->model_name, stdout);
    printf(" (%s)\n%-23s%-18s%s\n", info->quantization, "", "Right", "Commonest answer");
    print_row("Whole answer", whole);
    json_t *fields = cases_fields(cases);
    for (void *it = json_object_iter(fields); it; it = json_object_iter_next(fields, it)) {
        char label[80];
        snprintf(label, sizeof label, "  %s", json_object_iter_key(it));
        print_row(label, cases_tally(cases, json_object_iter_key(it)));
    }
    json_decref(fields);
    printf("Latency: median %.0f ms, 95th percentile %.0f ms; first token after %.0f ms; threads: %u\n",
           percentile(cases, 0.5, false), percentile(cases, 0.95, false), percentile(cases, 0.5, true),
           info->n_threads);
}

static json_t *tally_value(struct tally tally)
{
    return json_pack("{sI sI sf sf}", "cases", (json_int_t)tally.n_cases, "right", (json_int_t)tally.n_right,
                     "accuracy", (double)tally.n_right / (double)tally.n_cases, "baseline",
                     (double)tally.n_commonest / (double)tally.n_cases);
}

void summary_print_json(const struct cases *cases, const struct task *task, const struct engine_info *info)
{
    json_t *summary = json_pack("{ss ss so? ss si}", "type", "summary", "task", task->name, "model",
                                json_string(info->model_name), "quantization", info->quantization, "threads",
                                (int)info->n_threads);
    json_object_update_new(summary, tally_value(cases_tally(cases, NULL)));
    json_t *fields = cases_fields(cases);
    for (void *it = json_object_iter(fields); it; it = json_object_iter_next(fields, it))
        json_object_iter_set_new(fields, it, tally_value(cases_tally(cases, json_object_iter_key(it))));
    json_object_set_new(summary, "fields", fields);
    json_object_set_new(summary, "latency_p50_ms", json_real(percentile(cases, 0.5, false)));
    json_object_set_new(summary, "latency_p95_ms", json_real(percentile(cases, 0.95, false)));
    json_object_set_new(summary, "ttft_p50_ms", json_real(percentile(cases, 0.5, true)));
    cli_print_json(summary, JSON_FLAGS);
    json_decref(summary);
}
