/* Reading JSON lines of cases, and the three ways in which an answer can be right. */
#include "cases.h"

#include <stdlib.h>
#include <string.h>

#include "../cli.h"
#include "base/util.h"
#include "daemon/request/peek.h"
#include "schema/schema.h"

#define MAX_FILE_BYTES (64 * MIB)
#define MAX_CANDIDATES 32 /* the commonest expected answers, which are tried as the baseline */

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
    json_t *element = task->each ? json_object_get(item->object, "item") : NULL;
    item->element = json_dumps(element, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (!item->input || (element && !item->element))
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

/* A property that is named "required" has a schema for its value, never a list. Without their required
 * fields, the schemas of a oneOf overlap, and conditions change their meaning. */
static void drop_required(json_t *part)
{
    const char *key;
    json_t *member;
    if (json_is_array(json_object_get(part, "required")))
        json_object_del(part, "required");
    if (json_is_array(json_object_get(part, "oneOf")) &&
        json_object_set(part, "anyOf", json_object_get(part, "oneOf")) == 0)
        json_object_del(part, "oneOf");
    json_object_foreach (part, key, member)
        if (strcmp(key, "not") != 0 && strcmp(key, "if") != 0)
            drop_required(member);
    for (size_t i = 0; i < json_array_size(part); i++)
        drop_required(json_array_get(part, i));
}

/* The value may lack required fields. A schema that does not compile is the engine's to report. */
static bool schema_allows(const json_t *schema, const json_t *value)
{
    struct schema *compiled = malloc(sizeof *compiled);
    json_t *lenient = json_deep_copy(schema);
    drop_required(lenient);
    struct error err;
    bool allows = !compiled || !lenient || schema_compile_tree(compiled, lenient, NULL, 0, &err) < 0 ||
                  schema_validate_tree(compiled, value, &err) == 0;
    json_decref(lenient);
    free(compiled);
    return allows;
}

/* A slip in a label would count as a miss of the model's. */
static bool is_possible(const json_t *expected, enum case_kind kind, const struct task *task)
{
    if (kind == CASES_JSON)
        return (task->documents && json_is_null(expected)) || schema_allows(task->settings.schema, expected);
    bool allows = true;
    for (size_t i = 0; allows && kind == CASES_CALLS && i < json_array_size(expected); i++) {
        const json_t *call = json_array_get(expected, i);
        const json_t *tool = find_tool(json_object_get(call, "name"), task->settings.tools);
        allows = schema_allows(json_object_get(tool, "parameters"), json_object_get(call, "arguments"));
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
        if (!is_possible(item->expected, cases->kind, task))
            cli_remark("warning: %s:%zu: the task's schema does not allow what is expected", path, number);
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
        free(item->element);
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

/* A new reference to what a field stands for in an answer; for calls, that is the list of their names. */
static json_t *part_of(enum case_kind kind, json_t *answer, const char *field)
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

static bool satisfies(enum case_kind kind, const json_t *expected, const json_t *answer)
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
    return satisfies(cases->kind, item->expected, item->answer);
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
            n_right += satisfies(kind, json_array_get(expected, i), json_array_get(expected, candidate));
        n_best = max_size(n_best, n_right);
    }
    return n_best;
}

struct tally cases_tally(const struct cases *cases, const char *field)
{
    struct tally tally = { 0 };
    json_t *all_expected = json_array();
    for (const struct test_case *item = cases->items; item < cases->items + cases->n_items; item++) {
        json_t *expected = part_of(cases->kind, item->expected, field);
        json_t *answer = part_of(cases->kind, item->answer, field);
        tally.n_cases += expected != NULL;
        tally.n_right += expected && satisfies(cases->kind, expected, answer);
        json_array_append_new(all_expected, expected);
        json_decref(answer);
    }
    tally.n_commonest = baseline(cases->kind, all_expected);
    json_decref(all_expected);
    return tally;
}
