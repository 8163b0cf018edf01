/* The three ways in which an answer can be right, and the counts of those that are. */
#include <stdlib.h>

#include "base/util.h"
#include "cases.h"

#define MAX_CANDIDATES 32 /* the commonest expected answers, which are tried as the baseline */

/* As json_equal, but 900 is 900.0; with `in_part`, the answer may have fields that are not expected. */
static bool agrees(const json_t *expected, const json_t *answer, bool in_part)
{
    if (json_is_number(expected) && json_is_number(answer) && json_typeof(expected) != json_typeof(answer))
        return json_number_value(expected) == json_number_value(answer);
    if (json_is_array(expected) && json_is_array(answer)) {
        bool equal = json_array_size(expected) == json_array_size(answer);
        for (size_t i = 0; equal && i < json_array_size(expected); i++)
            equal = agrees(json_array_get(expected, i), json_array_get(answer, i), in_part);
        return equal;
    }
    if (!json_is_object(expected) || !json_is_object(answer))
        return json_equal(expected, answer);
    bool equal = in_part || json_object_size(expected) == json_object_size(answer);
    json_t *object = (json_t *)expected; /* Jansson has no iterator over a constant */
    for (void *it = json_object_iter(object); equal && it; it = json_object_iter_next(object, it))
        equal =
            agrees(json_object_iter_value(it), json_object_get(answer, json_object_iter_key(it)), in_part);
    return equal;
}

/* The baseline answers with a list of texts. */
static bool holds(const json_t *answer, const char *text)
{
    bool found = json_is_string(answer) && phrase_is_in(text, json_string_value(answer));
    for (size_t i = 0; !found && i < json_array_size(answer); i++)
        found = holds(json_array_get(answer, i), text);
    return found;
}

json_t *cases_part(enum case_kind kind, json_t *answer, const char *field)
{
    if (field && kind == CASES_JSON)
        return json_incref(json_object_get(answer, field));
    if (!field || !json_is_array(answer))
        return json_incref(answer);
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(answer); i++)
        json_array_append(names, json_object_get(json_array_get(answer, i), field));
    return names;
}

bool cases_satisfies(enum case_kind kind, const json_t *expected, const json_t *answer)
{
    if (kind != CASES_TEXT || json_is_null(expected))
        return agrees(expected, answer, kind == CASES_JSON);
    bool right = true;
    for (size_t i = 0; right && i < json_array_size(expected); i++)
        right = holds(answer, json_string_value(json_array_get(expected, i)));
    return right;
}

bool cases_is_right(const struct cases *cases, const struct test_case *item)
{
    return cases_satisfies(cases->kind, item->expected, item->answer);
}

json_t *cases_fields(const struct cases *cases)
{
    json_t *fields = cases->kind == CASES_CALLS ? json_pack("{sn}", "name") : json_object();
    for (size_t i = 0; cases->kind == CASES_JSON && i < cases->n_items; i++) {
        if (json_is_object(cases->items[i].expected))
            json_object_update(fields, cases->items[i].expected);
    }
    return fields;
}

/* For each value in the list, at its first place, how often it occurs. */
static void count_alike(const json_t *values, uint32_t counts[MAX_CASES])
{
    json_t *places = json_object();
    for (size_t i = 0; i < json_array_size(values); i++) {
        char *text = json_dumps(json_array_get(values, i), JSON_ENCODE_ANY | JSON_SORT_KEYS);
        const json_t *first = json_object_get(places, text);
        counts[first ? (size_t)json_integer_value(first) : i]++;
        if (!first)
            json_object_set_new(places, text, json_integer((json_int_t)i));
        free(text);
    }
    json_decref(places);
}

/* An answer may also satisfy cases that expect less, so the commonest one need not score best. */
static size_t baseline(enum case_kind kind, const json_t *expected)
{
    uint32_t counts[MAX_CASES] = { 0 };
    size_t n_cases = json_array_size(expected), n_best = 0;
    count_alike(expected, counts);
    for (size_t n_tried = 0; n_tried < MAX_CANDIDATES; n_tried++) {
        size_t candidate = 0, n_right = 0;
        for (size_t i = 0; i < n_cases; i++)
            candidate = counts[i] > counts[candidate] ? i : candidate;
        if (counts[candidate] == 0)
            break;
        counts[candidate] = 0;
        for (size_t i = 0; i < n_cases; i++)
            n_right +=
                cases_satisfies(kind, json_array_get(expected, i), json_array_get(expected, candidate));
        n_best = max_size(n_best, n_right);
    }
    return n_best;
}

struct tally cases_tally(const struct cases *cases, const char *field)
{
    struct tally tally = { 0 };
    json_t *all_expected = json_array();
    for (const struct test_case *item = cases->items; item < cases->items + cases->n_items; item++) {
        json_t *expected = cases_part(cases->kind, item->expected, field);
        json_t *answer = cases_part(cases->kind, item->answer, field);
        tally.n_cases += expected != NULL;
        tally.n_right += expected && cases_satisfies(cases->kind, expected, answer);
        json_array_append_new(all_expected, expected);
        json_decref(answer);
    }
    tally.n_commonest = baseline(cases->kind, all_expected);
    json_decref(all_expected);
    return tally;
}
