/* Intervals, figures for each label, thresholds of certainty, and the comparison of two runs. */
#include "statistics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../alloc.h"
#include "../cli.h"
#include "base/util.h"
#include "daemon/request/result.h"

#define Z_95 1.959964
#define MAX_CONFUSIONS 10
#define N_BINS 10
#define MAX_RUN_BYTES (256 * MIB)
#define KEY_FLAGS (JSON_ENCODE_ANY | JSON_SORT_KEYS | JSON_REAL_PRECISION(12))

static json_t *interval_value(double low, double high)
{
    return json_pack("[ff]", round(low * 1e4) / 1e4, round(high * 1e4) / 1e4);
}

/* Wilson's interval, which also holds for few cases and near 0 or 1. */
json_t *statistics_share(size_t count, size_t n_all)
{
    json_t *value = json_pack("{sI sI}", "count", (json_int_t)count, "of", (json_int_t)n_all);
    if (n_all == 0)
        return value;
    double n = (double)n_all, share = (double)count / n, weight = n + Z_95 * Z_95;
    double centre = ((double)count + Z_95 * Z_95 / 2) / weight;
    double half = Z_95 * sqrt(n * share * (1 - share) + Z_95 * Z_95 / 4) / weight;
    json_object_set_new(value, "share", json_real(share));
    json_object_set_new(value, "interval", interval_value(fmax(centre - half, 0), fmin(centre + half, 1)));
    return value;
}

/* --- Labels --- */

struct count {
    json_t *value;
    size_t order, n_expected, n_given, n_right;
};

/* Different values, in order of appearance. */
struct counts {
    json_t *places;
    struct count *items;
    size_t n_items;
};

static struct count *count_of(struct counts *counts, json_t *value)
{
    char *key = alloc_check(json_dumps(value, KEY_FLAGS));
    const json_t *place = json_object_get(counts->places, key);
    size_t index = place ? (size_t)json_integer_value(place) : counts->n_items;
    if (!place) {
        json_object_set_new(counts->places, key, json_integer((json_int_t)index));
        counts->items = alloc_grow(counts->items, counts->n_items, sizeof *counts->items);
        counts->items[counts->n_items++] = (struct count){ json_incref(value), .order = index };
    }
    free(key);
    return &counts->items[index];
}

static int compare_counts(const void *a, const void *b)
{
    const struct count *x = a, *y = b;
    if (x->n_expected != y->n_expected)
        return x->n_expected < y->n_expected ? 1 : -1;
    return (x->order > y->order) - (x->order < y->order);
}

static json_t *label_value(const struct count *label)
{
    return json_pack("{sO so so}", "label", label->value, "recall",
                     statistics_share(label->n_right, label->n_expected), "precision",
                     statistics_share(label->n_right, label->n_given));
}

static json_t *confusion_value(const struct count *pair)
{
    json_object_set_new(pair->value, "count", json_integer((json_int_t)pair->n_expected));
    return json_incref(pair->value);
}

/* The commonest as a list. Frees the counts. */
static json_t *finish_counts(struct counts *counts, size_t max_items,
                             json_t *(*describe)(const struct count *))
{
    json_t *list = json_array();
    if (counts->n_items > 0)
        qsort(counts->items, counts->n_items, sizeof *counts->items, compare_counts);
    for (size_t i = 0; i < counts->n_items; i++) {
        if (i < max_items)
            json_array_append_new(list, describe(&counts->items[i]));
        json_decref(counts->items[i].value);
    }
    free(counts->items);
    json_decref(counts->places);
    return list;
}

void statistics_add_labels(json_t *object, const struct cases *cases, const char *field)
{
    struct counts labels = { .places = json_object() }, confusions = { .places = json_object() };
    for (const struct test_case *item = cases->items; item < cases->items + cases->n_items; item++) {
        json_t *expected = cases_part(cases->kind, item->expected, field);
        if (!expected)
            continue;
        json_t *answer = cases_part(cases->kind, item->answer, field);
        bool is_right = cases_satisfies(cases->kind, expected, answer);
        count_of(&labels, expected)->n_expected++;
        count_of(&labels, expected)->n_right += is_right;
        if (answer)
            count_of(&labels, is_right ? expected : answer)->n_given++;
        json_t *pair = json_pack("{so so*}", "expected", expected, "answer", answer);
        if (!is_right)
            count_of(&confusions, pair)->n_expected++;
        json_decref(pair);
    }
    json_object_set_new(object, "labels", finish_counts(&labels, SIZE_MAX, label_value));
    json_object_set_new(object, "confusions", finish_counts(&confusions, MAX_CONFUSIONS, confusion_value));
}

/* --- Certainty --- */

static json_t *threshold_value(const struct cases *cases, double threshold)
{
    size_t n_answered = 0, n_right = 0;
    for (const struct test_case *item = cases->items; item < cases->items + cases->n_items; item++) {
        bool is_answered = member_number(item->record, "certainty", -1) >= threshold;
        n_answered += is_answered;
        n_right += is_answered && cases_is_right(cases, item);
    }
    return json_pack("{sf so so}", "min_certainty", threshold, "answered",
                     statistics_share(n_answered, cases->n_items), "right",
                     statistics_share(n_right, n_answered));
}

/* The mean gap between certainty and the share right, over bins of equal width. NaN without a certainty. */
static double calibration_error(const struct cases *cases)
{
    double gaps[N_BINS] = { 0 }, sum = 0, n_answers = 0;
    for (const struct test_case *item = cases->items; item < cases->items + cases->n_items; item++) {
        double certainty = member_number(item->record, "certainty", -1);
        if (certainty < 0)
            continue;
        gaps[min_size((size_t)(certainty * N_BINS), N_BINS - 1)] += certainty - cases_is_right(cases, item);
        n_answers++;
    }
    for (size_t i = 0; i < N_BINS; i++)
        sum += fabs(gaps[i]);
    return n_answers > 0 ? sum / n_answers : NAN;
}

void statistics_add_thresholds(json_t *object, const struct cases *cases, double min_certainty)
{
    double error = calibration_error(cases),
           thresholds[] = { 0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, min_certainty };
    if (isnan(error))
        return;
    json_t *list = json_array();
    sort_doubles(thresholds, COUNT_OF(thresholds));
    for (size_t i = 0; i < COUNT_OF(thresholds); i++)
        if (i == 0 || thresholds[i] > thresholds[i - 1])
            json_array_append_new(list, threshold_value(cases, thresholds[i]));
    json_object_set_new(object, "thresholds", list);
    json_object_set_new(object, "calibration_error", json_real(error));
}

/* --- Two runs --- */

/* What was asked, so that cases may be added or moved between the runs. The caller frees it. */
static char *case_key(const json_t *object)
{
    json_t *asked = json_pack("[O? O? O?]", json_object_get(object, "input"),
                              json_object_get(object, "topic"), json_object_get(object, "item"));
    char *key = alloc_check(json_dumps(asked, KEY_FLAGS));
    json_decref(asked);
    return key;
}

static const json_t *find_earlier(const json_t *earlier, const struct test_case *item)
{
    char *key = case_key(item->object);
    const json_t *line = json_object_get(earlier, key);
    free(key);
    return line;
}

json_t *statistics_read_run(const char *path, const struct cases *cases, struct error *err)
{
    char *text = cli_read_text(path, MAX_RUN_BYTES, err), *rest = text;
    if (!text)
        return NULL;
    json_t *earlier = json_object();
    for (const char *line; (line = strsep(&rest, "\n"));) {
        json_t *object = json_loads(line, JSON_ALLOW_NUL, NULL);
        char *key = case_key(object);
        if (strcmp(member_string(object, "type"), "case") == 0)
            json_object_set(earlier, key, object);
        free(key);
        json_decref(object);
    }
    free(text);
    for (size_t i = 0; i < cases->n_items; i++)
        if (find_earlier(earlier, &cases->items[i]))
            return earlier;
    json_decref(earlier);
    error_format(err, ERR_INVALID, "%s: has none of these cases; give the output of an earlier score --json",
                 path);
    return NULL;
}

/* The interval is Agresti and Min's for paired shares. */
json_t *statistics_compare(const struct cases *cases, const json_t *earlier)
{
    json_t *gained = json_array(), *lost = json_array();
    size_t n_cases = 0, n_before = 0, n_now = 0;
    for (const struct test_case *item = cases->items; item < cases->items + cases->n_items; item++) {
        const json_t *line = find_earlier(earlier, item);
        if (!line)
            continue;
        bool was_right = cases_satisfies(cases->kind, item->expected, json_object_get(line, "answer"));
        bool is_right = cases_is_right(cases, item);
        n_cases++;
        n_before += was_right;
        n_now += is_right;
        if (is_right != was_right)
            json_array_append_new(is_right ? gained : lost, json_integer((json_int_t)item->line));
    }
    double n = (double)n_cases + 2, net = (double)n_now - (double)n_before;
    double n_changed = (double)(json_array_size(gained) + json_array_size(lost)) + 1;
    double half = Z_95 * sqrt(n_changed - net * net / n) / n;
    return json_pack("{so so sf so so so}", "before", statistics_share(n_before, n_cases), "now",
                     statistics_share(n_now, n_cases), "change", net / (double)n_cases, "interval",
                     interval_value(fmax(net / n - half, -1), fmin(net / n + half, 1)), "gained_lines",
                     gained, "lost_lines", lost);
}
