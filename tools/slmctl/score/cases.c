/* Reading JSON lines of cases, and the three ways in which an answer can be right. */
#include "cases.h"

#include <stdlib.h>
#include <string.h>

#include "../cli.h"
#include "base/util.h"
#include "daemon/request/peek.h"
#include "phrase.h"
#include "reach.h"

#define MAX_FILE_BYTES (64 * MIB)
#define MAX_CASES 10000 /* the baseline compares each with each */

static bool is_words(const json_t *value)
{
    return json_string_length(value) > 0;
}

static json_t *expect_texts(json_t *value, struct error *err)
{
    json_t *list = json_is_array(value) ? json_incref(value) : json_pack("[O]", value);
    bool valid = json_array_size(list) > 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        valid = valid && is_words(json_array_get(list, i));
    if (valid)
        return list;
    json_decref(list);
    error_format(err, ERR_INVALID, "the task answers in text, so expected must be a text or a list of texts");
    return NULL;
}

/* NULL if no tool has that name. */
static const json_t *find_tool(const json_t *name, const json_t *tools)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *function = json_object_get(tool, "function");
        tool = json_is_object(function) ? function : tool;
        if (json_equal(name, json_object_get(tool, "name")))
            return tool;
    }
    return NULL;
}

static int check_call(const json_t *name, const json_t *arguments, const json_t *tools, struct error *err)
{
    if (!is_words(name) || (arguments && !json_is_object(arguments)))
        return error_set(
            err, ERR_INVALID,
            "the task has tools, so expected must be {\"name\", \"arguments\"} or a list of such");
    if (!find_tool(name, tools))
        return error_set(err, ERR_INVALID, "expected calls %.64s, which is not among the task's tools",
                         json_string_value(name));
    return 0;
}

static json_t *expect_calls(json_t *value, const json_t *tools, struct error *err)
{
    json_t *list = json_array();
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : !json_is_null(value)); i++) {
        json_t *call = json_is_array(value) ? json_array_get(value, i) : value;
        json_t *name = json_object_get(call, "name"), *arguments = json_object_get(call, "arguments");
        if (check_call(name, arguments, tools, err)) {
            json_decref(list);
            return NULL;
        }
        json_array_append_new(list, json_pack("{sO so}", "name", name, "arguments",
                                              arguments ? json_incref(arguments) : json_object()));
    }
    return list;
}

/* A misspelt field would count as a miss of the model's. */
static json_t *expect_json(json_t *value, const json_t *schema, struct error *err)
{
    const json_t *properties = json_object_get(schema, "properties");
    const json_t *others = json_object_get(schema, "additionalProperties");
    if (properties && !json_object_get(schema, "anyOf") && json_object_size(value) == 0) {
        error_format(err, ERR_INVALID, "expected must be an object with at least one field of the schema");
        return NULL;
    }
    for (void *it = json_object_iter(value); properties && it; it = json_object_iter_next(value, it)) {
        const char *key = json_object_iter_key(it);
        if (!json_object_get(properties, key) && (!others || json_is_false(others))) {
            error_format(err, ERR_INVALID, "expected has %.64s, which is not among the schema's properties",
                         key);
            return NULL;
        }
    }
    return json_incref(value);
}

static int read_case(struct test_case *item, struct slice line, enum case_kind kind, const struct task *task,
                     struct error *err)
{
    json_error_t error;
    item->object = json_loadb(line.text, line.n_bytes, JSON_REJECT_DUPLICATES, &error);
    if (!item->object)
        return error_set(err, ERR_INVALID, "column %d: %s; each line is one JSON object, in UTF-8",
                         error.column, error.text);
    json_t *input = json_object_get(item->object, "input"), *topic = json_object_get(item->object, "topic");
    json_t *expected = json_object_get(item->object, "expected");
    if (!input || json_is_null(input) || !expected)
        return error_set(err, ERR_INVALID, "a case is an object with input and expected");
    if (topic && !json_is_string(topic))
        return error_set(err, ERR_INVALID, "topic must be a string");
    item->topic = json_string_value(topic);
    item->input = json_is_string(input) ? strdup(json_string_value(input))
                                        : json_dumps(input, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (!item->input)
        return error_set(err, ERR_MEMORY, "out of memory");
    if (json_is_null(expected) && task->documents)
        item->expected = json_null();
    else if (kind == CASES_JSON)
        item->expected = expect_json(expected, task->settings.schema, err);
    else
        item->expected = kind == CASES_CALLS ? expect_calls(expected, task->settings.tools, err)
                                             : expect_texts(expected, err);
    return item->expected ? 0 : -1;
}

static bool is_in_reach(const json_t *expected, enum case_kind kind, const struct task *task)
{
    if (kind == CASES_JSON)
        return (task->documents && json_is_null(expected)) || reach_allows(task->settings.schema, expected);
    bool allows = true;
    for (size_t i = 0; allows && kind == CASES_CALLS && i < json_array_size(expected); i++) {
        const json_t *call = json_array_get(expected, i);
        const json_t *tool = find_tool(json_object_get(call, "name"), task->settings.tools);
        allows = reach_allows(json_object_get(tool, "parameters"), json_object_get(call, "arguments"));
    }
    return allows;
}

static int read_lines(struct cases *cases, const char *path, const char *text, const struct task *task,
                      struct error *err)
{
    for (size_t number = 1; *text; number++) {
        size_t n_bytes = strcspn(text, "\r\n");
        struct slice line = payload_trim(payload_unwrap(text, n_bytes)); /* joined files have several marks */
        text += n_bytes + (strncmp(text + n_bytes, "\r\n", 2) == 0 ? 2 : text[n_bytes] != '\0');
        if (line.n_bytes == 0)
            continue;
        if (cases->n_items == MAX_CASES)
            return error_set(err, ERR_INVALID, "%s: has more than %d cases", path, MAX_CASES);
        struct test_case *item = &cases->items[cases->n_items++];
        item->line = number;
        if (read_case(item, line, cases->kind, task, err))
            return error_prefix(err, "%s:%zu", path, number);
        if (!is_in_reach(item->expected, cases->kind, task))
            fprintf(stderr, "warning: %s:%zu: the task's schema does not allow what is expected\n", path,
                    number);
    }
    return cases->n_items > 0 ? 0 : error_set(err, ERR_INVALID, "%s: holds no cases", path);
}

int cases_read(struct cases *cases, const char *path, const struct task *task, struct error *err)
{
    *cases = (struct cases){ .kind = task->settings.tools ? CASES_CALLS : CASES_TEXT };
    if (task->settings.schema)
        cases->kind = CASES_JSON;
    cases->items = calloc(MAX_CASES, sizeof *cases->items);
    if (!cases->items)
        return error_set(err, ERR_MEMORY, "out of memory");
    char *text;
    size_t n_bytes;
    if (cli_read_file(path, MAX_FILE_BYTES, &text, &n_bytes, err))
        return -1;
    int result = strlen(text) == n_bytes
                     ? read_lines(cases, path, text, task, err)
                     : error_set(err, ERR_INVALID, "%s: holds NUL bytes; save it as UTF-8 text", path);
    free(text);
    return result;
}

void cases_free(struct cases *cases)
{
    for (size_t i = 0; i < cases->n_items; i++) {
        struct test_case *item = &cases->items[i];
        free(item->input);
        json_decref(item->object);
        json_decref(item->expected);
        json_decref(item->answer);
        json_decref(item->record);
    }
    free(cases->items);
}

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

static bool have_same_names(const json_t *calls, const json_t *others)
{
    bool same = json_is_array(others) && json_array_size(calls) == json_array_size(others);
    for (size_t i = 0; same && i < json_array_size(calls); i++)
        same = json_equal(json_object_get(json_array_get(calls, i), "name"),
                          json_object_get(json_array_get(others, i), "name"));
    return same;
}

static bool satisfies(enum case_kind kind, const json_t *expected, const json_t *answer, const char *field)
{
    if (json_is_null(expected))
        return json_is_null(answer);
    if (kind == CASES_CALLS)
        return field ? have_same_names(expected, answer) : agrees(expected, answer, false);
    if (kind == CASES_JSON)
        return field ? agrees(json_object_get(expected, field), json_object_get(answer, field), true)
                     : agrees(expected, answer, true);
    bool right = true;
    for (size_t i = 0; right && i < json_array_size(expected); i++)
        right = holds(answer, json_string_value(json_array_get(expected, i)));
    return right;
}

bool cases_is_right(const struct cases *cases, const struct test_case *item)
{
    return satisfies(cases->kind, item->expected, item->answer, NULL);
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

static bool has_say(const struct cases *cases, const struct test_case *item, const char *field)
{
    return !field || cases->kind != CASES_JSON || json_object_get(item->expected, field);
}

struct tally cases_tally(const struct cases *cases, const char *field)
{
    struct tally tally = { 0 };
    const struct test_case *end = cases->items + cases->n_items;
    for (const struct test_case *item = cases->items; item < end; item++) {
        if (!has_say(cases, item, field))
            continue;
        tally.n_cases++;
        tally.n_right += satisfies(cases->kind, item->expected, item->answer, field);
        size_t n_same = 0;
        for (const struct test_case *other = cases->items; other < end; other++)
            n_same += has_say(cases, other, field) &&
                      satisfies(cases->kind, other->expected, item->expected, field);
        tally.n_commonest = max_size(tally.n_commonest, n_same);
    }
    return tally;
}
