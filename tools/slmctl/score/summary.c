/* The figures of a run, as JSON and as tables, and its misses. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/request/result.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/score/statistics.h"

#define JSON_FLAGS (JSON_ENCODE_ANY | JSON_REAL_PRECISION(12))
#define MAX_SHOWN 20 /* of a field's labels, and of lines that went wrong; the JSON has all */
#define LABEL_WIDTH 24

/* Over the cases that ran to an answer; 0 if none did. */
static double time_percentile(const struct cases *cases, size_t percent, bool of_first_token)
{
    double times_ms[MAX_CASES];
    size_t n_times = 0;
    for (const struct test_case *item = cases->items; item < cases->items + cases->n_items; item++)
        if (item->total_ms > 0)
            times_ms[n_times++] = of_first_token ? item->ttft_ms : item->total_ms;
    return n_times ? round(percentile(times_ms, n_times, percent)) : 0;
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
    print_value("certainty", json_object_get(item->record, "certainty"));
    print_value("confidence", json_object_get(item->record, "confidence"));
}

static double percent(const json_t *object, const char *key)
{
    return 100 * member_number(object, key, 0);
}

static double bound(const json_t *object, size_t index)
{
    return 100 * json_number_value(json_array_get(json_object_get(object, "interval"), index));
}

static void print_name(const char *name, size_t width)
{
    size_t n_characters = 0;
    for (const char *byte = name; *byte; byte++)
        n_characters += (*byte & 0xc0) != 0x80;
    cli_put_name(name, stdout);
    printf("%*s", n_characters < width ? (int)(width - n_characters) : 0, "");
}

static void print_row(const char *indent, const char *name, const json_t *tally)
{
    double n_cases = member_number(tally, "cases", 0);
    fputs(indent, stdout);
    print_name(name, 20 - strlen(indent));
    printf(" %4.0f of %-4.0f %3.0f%%   %4.0f %3.0f%%          %3.0f-%.0f%%\n",
           member_number(tally, "right", 0), n_cases, percent(tally, "accuracy"),
           n_cases * member_number(tally, "baseline", 0), percent(tally, "baseline"), bound(tally, 0),
           bound(tally, 1));
}

/* Two shares of an object, which end a row. */
static void print_shares(const json_t *object, const char *first, const char *second)
{
    for (size_t i = 0; i < 2; i++) {
        const json_t *share = json_object_get(object, i ? second : first);
        char figures[64] = "   -";
        if (json_object_get(share, "share"))
            snprintf(figures, sizeof figures, "%3.0f%% (%.0f-%.0f%%)", percent(share, "share"),
                     bound(share, 0), bound(share, 1));
        printf(" %4.0f of %-4.0f %-*s", member_number(share, "count", 0), member_number(share, "of", 0),
               i ? 0 : 15, figures);
    }
    putchar('\n');
}

/* A list of one, such as a call's name, stands for its element. */
static void print_label(const json_t *label, size_t width)
{
    label = json_array_size(label) == 1 ? json_array_get(label, 0) : label;
    char *json = json_dumps(label, JSON_FLAGS);
    const char *text = json_string_length(label) > 0 ? json_string_value(label) : json;
    print_name(text ? text : "(no answer)", width);
    free(json);
}

static void print_labels(const char *field, const json_t *figures)
{
    const json_t *labels = json_object_get(figures, "labels"), *row;
    size_t index;
    if (!labels)
        return;
    putchar('\n');
    print_name(field, LABEL_WIDTH + 2);
    printf("    %-29s%s\n", "Recall", "Precision");
    size_t n_expected = 0; /* labels that no case expects come last, and show among the confusions */
    while (member_number(json_object_get(json_array_get(labels, n_expected), "recall"), "of", 0) > 0)
        n_expected++;
    for (size_t i = 0; i < n_expected && i < MAX_SHOWN; i++) {
        fputs("  ", stdout);
        print_label(json_object_get(json_array_get(labels, i), "label"), LABEL_WIDTH);
        print_shares(json_array_get(labels, i), "recall", "precision");
    }
    if (n_expected > MAX_SHOWN)
        printf("  and %zu rarer labels, which --json lists\n", n_expected - MAX_SHOWN);
    json_array_foreach (json_object_get(figures, "confusions"), index, row) {
        printf("%s  %4.0f  ", index ? "" : "  Commonest confusions\n", member_number(row, "count", 0));
        print_label(json_object_get(row, "expected"), 0);
        fputs(" taken for ", stdout);
        print_label(json_object_get(row, "answer"), 0);
        putchar('\n');
    }
}

static void print_thresholds(const json_t *summary)
{
    const json_t *thresholds = json_object_get(summary, "thresholds"), *row;
    size_t index;
    if (!thresholds)
        return;
    printf("\n%-*s    %-29s%s\n", LABEL_WIDTH + 2, "min_certainty", "Answered", "Right, of those");
    json_array_foreach (thresholds, index, row) {
        printf("  %-*g", LABEL_WIDTH, member_number(row, "min_certainty", 0));
        print_shares(row, "answered", "right");
    }
    printf("On average, certainty is %.1f points off the share that is right.\n",
           percent(summary, "calibration_error"));
}

static void print_comparison(const json_t *comparison)
{
    const json_t *lost = json_object_get(comparison, "lost_lines");
    printf("\n%-*s    %-29s%s\n  %-*s", LABEL_WIDTH + 2, "Cases of both runs", "Right before", "Right now",
           LABEL_WIDTH, "");
    print_shares(comparison, "before", "now");
    printf("The change of %+.0f points (%+.0f to %+.0f) %s. Now right: %zu. Now wrong: %zu",
           percent(comparison, "change"), bound(comparison, 0), bound(comparison, 1),
           bound(comparison, 0) > 0   ? "is a gain"
           : bound(comparison, 1) < 0 ? "is a loss"
                                      : "may be chance",
           json_array_size(json_object_get(comparison, "gained_lines")), json_array_size(lost));
    for (size_t i = 0; i < json_array_size(lost) && i < MAX_SHOWN; i++)
        printf(", %s%.0f", i ? "" : "on lines ", json_number_value(json_array_get(lost, i)));
    puts(json_array_size(lost) > MAX_SHOWN ? " and more." : ".");
}

void summary_print(const struct cases *cases, const json_t *summary)
{
    json_t *fields = json_object_get(summary, "fields"), *figures;
    const char *field;
    for (size_t i = 0; i < cases->n_items; i++) {
        if (!cases_is_right(cases, &cases->items[i]))
            print_miss(&cases->items[i]);
    }
    printf("%sTask %s on ", member_number(summary, "accuracy", 0) < 1 ? "\n" : "",
           member_string(summary, "task"));
    cli_put_name(member_string(summary, "model"), stdout);
    printf(" (%s)\n%-23s%-18s%-18s%s\n", member_string(summary, "quantization"), "", "Right",
           "Commonest answer", "95% interval of Right");
    print_row("", "Whole answer", summary);
    json_object_foreach (fields, field, figures)
        print_row("  ", field, figures);
    print_labels("Whole answer", summary);
    json_object_foreach (fields, field, figures)
        print_labels(field, figures);
    print_thresholds(summary);
    if (json_object_get(summary, "comparison"))
        print_comparison(json_object_get(summary, "comparison"));
    printf("\nLatency: median %.0f ms, 95th percentile %.0f ms; first token after %.0f ms; threads: %.0f\n",
           member_number(summary, "latency_p50_ms", 0), member_number(summary, "latency_p95_ms", 0),
           member_number(summary, "ttft_p50_ms", 0), member_number(summary, "threads", 0));
}

static json_t *tally_value(struct tally tally)
{
    json_t *right = statistics_share(tally.n_right, tally.n_cases);
    json_t *value = json_pack("{sI sI sO sf sO}", "cases", (json_int_t)tally.n_cases, "right",
                              (json_int_t)tally.n_right, "accuracy", json_object_get(right, "share"),
                              "baseline", (double)tally.n_commonest / (double)tally.n_cases, "interval",
                              json_object_get(right, "interval"));
    json_decref(right);
    return value;
}

json_t *summary_make(const struct cases *cases, const struct task *task, const struct engine_info *info,
                     const json_t *earlier)
{
    json_t *summary = json_pack("{ss ss so? ss si}", "type", "summary", "task", task->name, "model",
                                json_string(info->model_name), "quantization", info->quantization, "threads",
                                (int)info->n_threads);
    json_object_update_new(summary, tally_value(cases_tally(cases, NULL)));
    json_t *fields = cases_fields(cases);
    for (void *it = json_object_iter(fields); it; it = json_object_iter_next(fields, it)) {
        json_object_iter_set_new(fields, it, tally_value(cases_tally(cases, json_object_iter_key(it))));
        statistics_add_labels(json_object_iter_value(it), cases, json_object_iter_key(it));
    }
    if (cases->kind == CASES_JSON && json_object_size(fields) == 0)
        statistics_add_labels(summary, cases, NULL);
    json_object_set_new(summary, "fields", fields);
    statistics_add_thresholds(summary, cases, task->min_certainty);
    if (earlier)
        json_object_set_new(summary, "comparison", statistics_compare(cases, earlier));
    json_object_set_new(summary, "latency_p50_ms", json_real(time_percentile(cases, 50, false)));
    json_object_set_new(summary, "latency_p95_ms", json_real(time_percentile(cases, 95, false)));
    json_object_set_new(summary, "ttft_p50_ms", json_real(time_percentile(cases, 50, true)));
    return summary;
}
