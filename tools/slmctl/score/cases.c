/* Reading cases, and checking them against their task. */
#include "cases.h"

#include <stdlib.h>
#include <string.h>

#include "../alloc.h"
#include "../cli.h"
#include "base/json_text.h"
#include "base/util.h"
#include "daemon/request/parse.h"
#include "schema/schema.h"
#include "sheet.h"

#define MAX_FILE_BYTES (64 * MIB)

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

const json_t *cases_tool_at(const json_t *tools, size_t index)
{
    const json_t *tool = json_array_get(tools, index), *function = json_object_get(tool, "function");
    return json_is_object(function) ? function : tool;
}

const json_t *cases_find_tool(const json_t *name, const json_t *tools)
{
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (json_equal(name, json_object_get(cases_tool_at(tools, i), "name")))
            return cases_tool_at(tools, i);
    return NULL;
}

static int check_call(const json_t *name, const json_t *arguments, const json_t *tools, struct error *err)
{
    if (!is_words(name) || (arguments && !json_is_object(arguments)))
        return error_set(
            err, ERR_INVALID,
            "the task has tools, so expected must be {\"name\", \"arguments\"} or a list of such");
    if (!cases_find_tool(name, tools))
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

static bool is_conversation(const json_t *input)
{
    bool has_roles = json_array_size(input) > 0;
    for (size_t i = 0; has_roles && i < json_array_size(input); i++)
        has_roles = json_is_string(json_object_get(json_array_get(input, i), "role"));
    return has_roles;
}

/* JSON in a string, as OpenAI has arguments and answers; any other value as it is. A new reference. */
static json_t *unquote(json_t *value)
{
    json_t *parsed =
        json_is_string(value) ? json_loads(json_string_value(value), JSON_DECODE_ANY, NULL) : NULL;
    return parsed ? parsed : json_incref(value);
}

static json_t *answer_of(const json_t *message, enum case_kind kind)
{
    json_t *content = json_object_get(message, "content"), *call;
    if (kind != CASES_CALLS)
        return kind == CASES_JSON ? unquote(content) : json_incref(content);
    json_t *calls = json_array();
    size_t index;
    json_array_foreach (json_object_get(message, "tool_calls"), index, call) {
        const json_t *function = cases_tool_at(json_object_get(message, "tool_calls"), index);
        json_array_append_new(calls, json_pack("{sO* so*}", "name", json_object_get(function, "name"),
                                               "arguments", unquote(json_object_get(function, "arguments"))));
    }
    return calls;
}

/* {"messages": [...]}, as data for fine-tuning is written, expects the assistant's last message. */
static void split_conversation(json_t *object, enum case_kind kind)
{
    json_t *messages = json_object_get(object, "messages");
    if (json_object_get(object, "input") || !is_conversation(messages))
        return;
    size_t last = json_array_size(messages) - 1;
    if (!json_object_get(object, "expected") && last > 0 &&
        strcmp(member_string(json_array_get(messages, last), "role"), "assistant") == 0) {
        json_object_set_new(object, "expected", answer_of(json_array_get(messages, last), kind));
        json_array_remove(messages, last);
    }
    json_object_set(object, "input", messages);
}

/* A caller's request for the task, with the settings that slmctl history has kept of it. */
static char *write_request(const json_t *object, const struct task *task)
{
    json_t *input = json_object_get(object, "input"), *request = json_pack("{ss}", "task", task->name);
    json_object_update_missing(request, json_object_get(object, "settings"));
    if (json_is_array(input) || json_string_length(input) > 0)
        json_object_set(request, json_is_array(input) ? "messages" : "prompt", input);
    char *text = alloc_check(json_dumps(request, JSON_REAL_PRECISION(15)));
    json_decref(request);
    return text;
}

/* JSON is taken from the line itself, so that a number keeps its digits, as it does in a message. */
static void read_input(struct test_case *item, struct slice line, const struct task *task)
{
    const json_t *object = item->object, *input = json_object_get(object, "input");
    const char *item_text = json_string_value(json_object_get(object, "item_text"));
    item->is_request =
        !item->topic && (is_conversation(input) ||
                         (json_is_string(input) && json_is_object(json_object_get(object, "settings"))));
    if (item->is_request)
        item->input = write_request(object, task);
    else
        item->input = alloc_copy(json_is_string(input) ? slice_of(json_string_value(input))
                                                       : json_text_find(line, slice_of(".input")));
    if (task->each && json_object_get(object, "item"))
        item->element = alloc_copy(item_text ? slice_of(item_text) : json_text_find(line, slice_of(".item")));
}

/* `line` is the JSON of item->object, or empty if that has only strings for its input. */
static int read_case(struct test_case *item, struct slice line, enum case_kind kind, const struct task *task,
                     struct error *err)
{
    split_conversation(item->object, kind);
    json_t *input = json_object_get(item->object, "input"), *topic = json_object_get(item->object, "topic");
    json_t *expected = json_object_get(item->object, "expected");
    if (!input || json_is_null(input) || !expected)
        return error_set(err, ERR_INVALID, "a case is an object with input and expected");
    if (topic && !json_is_string(topic))
        return error_set(err, ERR_INVALID, "topic must be a string");
    if (topic && input == json_object_get(item->object, "messages"))
        return error_set(err, ERR_INVALID, "a conversation is a caller's, and has no topic");
    item->topic = json_string_value(topic);
    read_input(item, line, task);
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

bool checker_allows(struct checker *checker, const json_t *schema, const json_t *value)
{
    struct error err;
    if (!checker->compiled)
        checker->compiled = alloc_check(malloc(sizeof *checker->compiled));
    if (schema != checker->source) {
        json_t *lenient = json_deep_copy(schema);
        drop_required(lenient);
        checker->source = schema;
        checker->is_usable = lenient && schema_compile_tree(checker->compiled, lenient, NULL, 0, &err) == 0;
        json_decref(lenient);
    }
    return !checker->is_usable || schema_validate_tree(checker->compiled, value, &err) == 0;
}

struct reader {
    struct cases *cases;
    const char *path;
    const struct task *task;
    struct checker checker;
    struct error *err;
};

/* A slip in a label would count as a miss of the model's. */
static bool is_possible(struct reader *r, const json_t *expected)
{
    const struct task *task = r->task;
    if (r->cases->kind == CASES_JSON)
        return (task->documents && json_is_null(expected)) ||
               checker_allows(&r->checker, task->settings.schema, expected);
    bool allows = true;
    for (size_t i = 0; allows && r->cases->kind == CASES_CALLS && i < json_array_size(expected); i++) {
        const json_t *call = json_array_get(expected, i);
        const json_t *tool = cases_find_tool(json_object_get(call, "name"), task->settings.tools);
        allows = checker_allows(&r->checker, parse_tool_parameters(tool), json_object_get(call, "arguments"));
    }
    return allows;
}

/* Takes the object, which is NULL after a failure that r->err tells of. */
static int add_case(struct reader *r, json_t *object, struct slice line, size_t number)
{
    struct cases *cases = r->cases;
    if (cases->n_items == MAX_CASES) {
        json_decref(object);
        return error_set(r->err, ERR_INVALID, "%s: has more than %d cases", r->path, MAX_CASES);
    }
    struct test_case *item = &cases->items[cases->n_items++];
    *item = (struct test_case){ .line = number, .object = object };
    if (!object || read_case(item, line, cases->kind, r->task, r->err))
        return error_prefix(r->err, "%s:%zu", r->path, number);
    if (!is_possible(r, item->expected))
        cli_remark("warning: %s:%zu: the task's schema does not allow what is expected", r->path, number);
    return 0;
}

static int read_lines(struct reader *r, const char *text)
{
    for (size_t number = 1; *text; number++) {
        size_t n_bytes = strcspn(text, "\r\n");
        struct slice line = payload_trim(payload_unwrap(text, n_bytes)); /* joined files have several marks */
        text += n_bytes + (strncmp(text + n_bytes, "\r\n", 2) == 0 ? 2 : text[n_bytes] != '\0');
        if (line.n_bytes == 0)
            continue;
        json_error_t error;
        json_t *object = json_loadb(line.text, line.n_bytes, JSON_REJECT_DUPLICATES, &error);
        if (!object)
            error_format(r->err, ERR_INVALID, "column %d: %s; each line is one JSON object, in UTF-8",
                         error.column, error.text);
        else if (json_text_check(line, r->err)) /* it nests less deeply than Jansson */
            json_decrefp(&object);
        if (add_case(r, object, line, number))
            return -1;
    }
    return 0;
}

static int read_rows(struct reader *r, const char *text)
{
    struct sheet sheet = { .task = r->task, .checker = &r->checker };
    int result = sheet_open(&sheet, text, r->err) ? error_prefix(r->err, "%s", r->path) : 0;
    for (size_t i = sheet.table.header + 1; result == 0 && i < sheet.table.n_rows; i++) {
        const struct csv_row *row = &sheet.table.rows[i];
        result = add_case(r, sheet_read_case(&sheet, row, r->err), slice_of(""), row->line);
    }
    csv_table_free(&sheet.table);
    return result;
}

static int read_text(struct reader *r, struct slice text)
{
    struct slice start = payload_trim(payload_unwrap(text.text, text.n_bytes));
    if (strlen(text.text) != text.n_bytes)
        return error_set(r->err, ERR_INVALID,
                         "%s: holds NUL bytes; save it as UTF-8 text, or as \"CSV UTF-8\"", r->path);
    const char *dot = strrchr(r->path, '.'), *suffix = dot ? dot : "";
    bool is_json = start.n_bytes == 0 || start.text[0] == '{' || strcasecmp(suffix, ".jsonl") == 0 ||
                   (start.text[0] == '[' && strcasecmp(suffix, ".csv") != 0);
    if ((is_json ? read_lines : read_rows)(r, text.text))
        return -1;
    return r->cases->n_items > 0 ? 0 : error_set(r->err, ERR_INVALID, "%s: holds no cases", r->path);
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
    struct reader reader = { cases, path, task, .err = err };
    int result = read_text(&reader, (struct slice){ text, n_bytes });
    free(reader.checker.compiled);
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
