/* Reading a request: plain text, or an object whose every field is checked here, once. */
#include "daemon/request/parse.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/utf8.h"
#include "base/util.h"
#include "daemon/config/field.h"
#include "daemon/config/template.h"

struct parser {
    struct request *request;
    struct conversation *conversation;
    struct json_pool *pool;
    struct error *err;
};

void warnings_add(struct warnings *warnings, const char *fmt, ...)
{
    char text[sizeof warnings->texts[0]];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    for (size_t i = 0; i < warnings->n_texts; i++) {
        if (strcmp(warnings->texts[i], text) == 0)
            return;
    }
    if (warnings->n_texts < MAX_WARNINGS)
        memcpy(warnings->texts[warnings->n_texts++], text, sizeof text);
    else
        snprintf(warnings->texts[MAX_WARNINGS - 1], sizeof text, "and more warnings");
}

json_t *parse_member(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

bool parse_is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names;
}

static void note_exhausted(const struct json_pool *pool, struct error *err)
{
    error_format(err, ERR_LIMIT, "the request has too many JSON values: reading it takes over %zu KiB",
                 (size_t)(pool->n_bytes / KIB));
}

void *parse_take(struct json_pool *pool, size_t n_bytes, struct error *err)
{
    void *room = json_pool_take(pool, n_bytes);
    if (!room)
        note_exhausted(pool, err);
    return room;
}

json_t *parse_json(struct json_pool *pool, struct slice text, size_t flags, struct error *err)
{
    json_error_t error;
    size_t used_bytes = pool->used_bytes;
    json_t *root = json_pool_parse(pool, text.text, text.n_bytes, flags, &error);
    if (!root && !pool->exhausted && json_error_code(&error) == json_error_numeric_overflow) {
        pool->used_bytes = used_bytes;
        struct writer widened = { .text = json_pool_take(pool, 2 * text.n_bytes),
                                  .capacity = 2 * text.n_bytes };
        if (widened.text) {
            json_text_widen_bounds(&widened, text);
            root = json_pool_parse(pool, widened.text, widened.n_bytes, flags, &error);
        }
    }
    if (!root && pool->exhausted) {
        note_exhausted(pool, err);
    } else if (!root) {
        enum json_error_code code = json_error_code(&error);
        bool has_nul = code == json_error_null_character || code == json_error_null_byte_in_key;
        error_format(err, ERR_INVALID, "invalid JSON at line %d, column %d: %s", error.line, error.column,
                     has_nul ? "a string must not hold \\u0000" : error.text);
    }
    return root;
}

static void warn_of_keyword(void *warnings, const char *keyword)
{
    warnings_add(warnings, "unknown schema keyword: %s", keyword);
}

void parse_warn_of_keywords(const json_t *schema, struct warnings *warnings)
{
    engine_visit_unknown_keywords(schema, warn_of_keyword, warnings);
}

static int read_number(const struct field *field, const json_t *value, void *target, struct error *err)
{
    double number = json_number_value(value);
    if (field->type == FIELD_INTEGER && (!json_is_number(value) || number != floor(number)))
        return error_set(err, ERR_INVALID, "must be an integer");
    if (!json_is_number(value))
        return error_set(err, ERR_INVALID, "must be a number");
    if (field_check_number(field, number, err))
        return -1;
    if (field->type == FIELD_INTEGER)
        *(int64_t *)target = (int64_t)number;
    else
        *(double *)target = number;
    return 0;
}

static int read_text(const struct field *field, const json_t *value, const char **target, struct error *err)
{
    if (!json_is_string(value))
        return error_set(err, ERR_INVALID, "must be a string%s",
                         field->type == FIELD_LIST ? " or a list of strings" : "");
    *target = json_string_value(value);
    return field_check_text(field, *target, err);
}

static int read_list(const struct field *field, const json_t *value, struct string_list *list,
                     struct error *err)
{
    list->n_items = json_is_array(value) ? json_array_size(value) : 1;
    if (list->n_items > CONFIG_MAX_LIST)
        return error_set(err, ERR_INVALID, "must not have more than %d entries", CONFIG_MAX_LIST);
    for (size_t i = 0; i < list->n_items; i++) {
        if (read_text(field, json_is_array(value) ? json_array_get(value, i) : value, &list->items[i], err))
            return -1;
    }
    return 0;
}

static int read_setting(const struct field *field, const json_t *value, void *target, struct error *err)
{
    switch (field->type) {
    case FIELD_FLAG:
        *(bool *)target = json_is_true(value);
        return json_is_boolean(value) ? 0 : error_set(err, ERR_INVALID, "must be true or false");
    case FIELD_INTEGER:
    case FIELD_REAL:
        return read_number(field, value, target, err);
    case FIELD_TEXT:
        return read_text(field, value, target, err);
    case FIELD_LIST:
        return read_list(field, value, target, err);
    default:
        *(const json_t **)target = value;
        return 0;
    }
}

/* Any integer of 64 bits, signed or not. The tree holds those from 2^63 on only roughly. */
static int read_seed(struct parser *p, const json_t *value)
{
    double real = json_real_value(value);
    bool is_valid = json_is_integer(value) ||
                    (json_is_real(value) && real == floor(real) && fabs(real) <= MAX_EXACT_INTEGER);
    if (is_valid) {
        p->request->generation.seed = json_is_real(value) ? (int64_t)real : json_integer_value(value);
    } else if (real >= 0x1p63) {
        struct slice object =
            payload_trim(payload_unwrap(p->request->payload.text, p->request->payload.n_bytes));
        struct slice digits = json_text_find(object, slice_of(".seed"));
        char *end;
        errno = 0;
        p->request->generation.seed = digits.text ? (int64_t)strtoull(digits.text, &end, 10) : 0;
        is_valid = digits.text && errno == 0 && end == digits.text + digits.n_bytes;
        p->request->generation.seed -= p->request->generation.seed == -1; /* which would mean a random one */
    }
    return is_valid ? 0 : error_set(p->err, ERR_INVALID, "seed must be an integer of at most 64 bits");
}

/* What OpenAI's client sends for the service's own books, or has no bearing on the one answer. */
static bool is_harmless(const char *name, const json_t *value)
{
    static const char *const names[] = { "model",
                                         "user",
                                         "metadata",
                                         "store",
                                         "stream_options",
                                         "service_tier",
                                         "safety_identifier",
                                         "prompt_cache_key",
                                         NULL };
    return parse_is_among(name, names) || (strcmp(name, "n") == 0 && json_number_value(value) == 1) ||
           (strcmp(name, "logprobs") == 0 && json_is_false(value));
}

static int read_member(struct parser *p, const char *name, const json_t *value)
{
    char id[NAME_SIZE];
    const char *own_name = strcmp(name, "max_completion_tokens") == 0 ? "max_tokens" : name;
    if (strcmp(name, "seed") == 0)
        return read_seed(p, value);
    if (strcmp(name, "id") == 0)
        return payload_read_id(value, id, p->err);
    if (strcmp(name, "prompt") == 0 || strcmp(name, "messages") == 0 || is_harmless(name, value))
        return 0;
    for (const struct field *field = generation_fields; field < generation_fields + N_GENERATION_FIELDS;
         field++) {
        struct error fault;
        if (strcmp(own_name, field->name) != 0)
            continue;
        if (read_setting(field, value, (char *)&p->request->generation + field->offset, &fault))
            return error_set(p->err, fault.code, "%s %s", name, fault.text);
        return 0;
    }
    warnings_add(&p->request->warnings, "unknown field: %s", name);
    return 0;
}

/* Reads every member, so that an error still comes with all the warnings, and reports the first fault. */
static int read_members(struct parser *p, json_t *object)
{
    struct error later_fault;
    struct parser rest = { p->request, p->conversation, p->pool, &later_fault };
    int result = 0;
    for (void *it = json_object_iter(object); it; it = json_object_iter_next(object, it)) {
        const json_t *value = json_object_iter_value(it);
        if (!json_is_null(value) && read_member(result ? &rest : p, json_object_iter_key(it), value))
            result = -1;
    }
    return result;
}

/* OpenAI has renamed the role. */
static bool is_system(const json_t *role)
{
    return json_is_string(role) &&
           parse_is_among(json_string_value(role), (const char *[]){ "system", "developer", NULL });
}

static int read_role(const json_t *value, enum role *role, struct error *err)
{
    static const char *const names[] = {
        [ROLE_SYSTEM] = "system", [ROLE_USER] = "user", [ROLE_ASSISTANT] = "assistant", [ROLE_TOOL] = "tool"
    };
    for (size_t i = 0; json_is_string(value) && i < COUNT_OF(names); i++) {
        *role = (enum role)i;
        if (i == ROLE_SYSTEM ? is_system(value) : strcmp(json_string_value(value), names[i]) == 0)
            return 0;
    }
    return error_set(err, ERR_INVALID, "role must be system, user, assistant or tool");
}

/* OpenAI's other form of content: [{"type": "text", "text": ...}, ...], each text on a line of its own. */
static int read_parts(struct parser *p, const json_t *parts, struct message *message)
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *text = parse_member(json_array_get(parts, i), "text");
        if (!json_is_string(text))
            return error_set(p->err, ERR_UNSUPPORTED,
                             "content[%zu] is not a text part; only text is supported", i);
        n_bytes += json_string_length(text) + 1;
    }
    char *joined = parse_take(p->pool, n_bytes, p->err);
    if (!joined)
        return -1;
    message->text = joined;
    message->n_bytes = n_bytes - (n_bytes > 0);
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *text = parse_member(json_array_get(parts, i), "text");
        joined = mempcpy(joined, json_string_value(text), json_string_length(text));
        *joined++ = '\n';
    }
    return 0;
}

static int read_message(struct parser *p, json_t *object, struct message *message)
{
    static const char *const known[] = {
        "role", "content", "tool_calls", "tool_call_id", "annotations", NULL
    };
    if (!json_is_object(object))
        return error_set(p->err, ERR_INVALID, "must be an object with role and content");
    for (void *it = json_object_iter(object); it; it = json_object_iter_next(object, it)) {
        const char *name = json_object_iter_key(it);
        if (parse_member(object, name) && !parse_is_among(name, known))
            warnings_add(&p->request->warnings, "unknown field: messages[].%s", name);
    }
    *message = message_of(ROLE_USER, "", 0);
    if (read_role(parse_member(object, "role"), &message->role, p->err))
        return -1;
    const json_t *content = parse_member(object, "content");
    if (!content && json_array_size(parse_member(object, "tool_calls")) > 0)
        return 0;
    if (json_is_array(content))
        return read_parts(p, content, message);
    message->text = json_string_value(content);
    message->n_bytes = json_string_length(content);
    return message->text ? 0 : error_set(p->err, ERR_INVALID, "content must be a string");
}

static int append_messages(struct parser *p, const json_t *list, size_t first, size_t end)
{
    struct conversation *conversation = p->conversation;
    for (size_t i = first; i < end; i++) {
        if (read_message(p, json_array_get(list, i), &conversation->messages[conversation->n_messages++])) {
            error_format_prefix(p->err, "messages[%zu]", i);
            return error_about(p->err, "messages");
        }
    }
    return parse_past_calls(list, first, end, conversation->messages + conversation->n_messages - end,
                            p->pool, p->err);
}

/* Makes room for the messages, and puts in what goes before them: the system prompt, which is the first of
 * `own_system` if that list is given, and the task's messages. */
static int begin_chat(struct parser *p, size_t n_messages, const json_t *own_system)
{
    struct conversation *conversation = p->conversation;
    const char *system = p->request->generation.raw ? NULL : p->request->generation.system;
    const json_t *examples =
        p->request->task && !p->request->generation.raw ? p->request->task->messages : NULL;
    conversation->messages = parse_take(
        p->pool, (1 + json_array_size(examples) + n_messages) * sizeof *conversation->messages, p->err);
    if (!conversation->messages)
        return -1;
    if (!own_system && system && *system)
        conversation->messages[conversation->n_messages++] = message_of(ROLE_SYSTEM, system, strlen(system));
    if (append_messages(p, own_system, 0, own_system != NULL) ||
        append_messages(p, examples, 0, json_array_size(examples)))
        return -1;
    conversation->first_own = conversation->n_messages;
    return 0;
}

static int read_prompt(struct parser *p, struct slice prompt)
{
    if (begin_chat(p, 1, NULL))
        return -1;
    p->conversation->messages[p->conversation->n_messages++] =
        message_of(ROLE_USER, prompt.text, prompt.n_bytes);
    return 0;
}

static int read_messages(struct parser *p, const json_t *root, const json_t *list)
{
    if (json_array_size(list) == 0)
        return error_set(p->err, ERR_INVALID, "messages must be a list of at least one message");
    if (json_is_true(parse_member(root, "raw")))
        return error_set(p->err, ERR_INVALID, "raw completes a prompt, and cannot be used with messages");
    p->request->generation.raw = false;

    bool has_own_system = is_system(parse_member(json_array_get(list, 0), "role"));
    if (has_own_system && parse_member(root, "system"))
        return error_set(p->err, ERR_INVALID,
                         "system is given, and messages begins with a system message too");
    if (begin_chat(p, json_array_size(list), has_own_system ? list : NULL))
        return -1;
    return append_messages(p, list, has_own_system, json_array_size(list));
}

static void adopt_task(struct request *request, const struct task *task)
{
    request->task = task;
    request->generation = task->settings;
}

/* `root` is NULL for plain text, which may still have the configuration's default task. */
static int choose_task(struct parser *p, const json_t *root, const struct config *config)
{
    const json_t *value = parse_member(root, "task");
    if (value && !json_is_string(value))
        return error_set(p->err, ERR_INVALID, "task must be a string");
    const char *name = value ? json_string_value(value) : config->generation.task;
    if (!name)
        return 0;
    const char *client = p->request->route.client;
    const struct task *task = task_call(config->tasks, name, *client ? client : NULL, p->err);
    if (!task) {
        p->request->refusal = CODE_UNKNOWN_TASK;
        return -1;
    }
    adopt_task(p->request, task);
    return 0;
}

static bool is_same(const json_t *a, const json_t *b)
{
    return a == b || json_equal(a, b);
}

static int read_settings(struct parser *p, json_t *root)
{
    struct generation *settings = &p->request->generation, below = *settings;
    if (read_members(p, root))
        return -1;
    if (parse_member(root, "max_completion_tokens")) /* it replaces max_tokens, wherever that stands */
        settings->max_tokens = (int64_t)json_number_value(parse_member(root, "max_completion_tokens"));
    settings->keeps_temperature |= parse_member(root, "temperature") != NULL;
    if (parse_member(root, "stream"))
        settings->stream_asked = settings->stream;
    if (generation_settle(settings, &below, p->err))
        return -1;
    const struct task *task = p->request->task;
    if (task && (below.schema || below.tools) &&
        !(is_same(settings->schema, below.schema) && is_same(settings->tools, below.tools)))
        return error_set(p->err, ERR_INVALID, "task %s has its own %s, which a request cannot replace",
                         task->name, below.schema ? "schema" : "tools");
    return 0;
}

static bool has_fixed_prompt(const struct task *task)
{
    struct template_needs needs;
    struct error impossible;
    return task && template_check(task->prompt, &needs, &impossible) == 0 && !needs.payload;
}

static int read_object(struct parser *p, json_t *root)
{
    if (read_settings(p, root))
        return -1;
    const json_t *prompt = parse_member(root, "prompt"), *messages = parse_member(root, "messages");
    if (prompt && messages)
        return error_set(p->err, ERR_INVALID, "give either prompt or messages, not both");
    if (messages)
        return read_messages(p, root, messages);
    if (!prompt && has_fixed_prompt(p->request->task))
        return read_prompt(p, (struct slice){ "", 0 });
    if (!prompt)
        return error_set(p->err, ERR_INVALID, "the request has neither prompt nor messages");
    if (!json_is_string(prompt))
        return error_set(p->err, ERR_INVALID, "prompt must be a string");
    struct slice text = { json_string_value(prompt), json_string_length(prompt) };
    if ((p->request->generation.raw ? text : payload_trim(text)).n_bytes == 0)
        return error_set(p->err, ERR_INVALID, "prompt is empty");
    if (p->request->generation.raw && parse_member(root, "system"))
        return error_set(p->err, ERR_INVALID, "system has no place in a raw prompt");
    return read_prompt(p, text);
}

int parse_request(struct request *request, struct conversation *conversation, const struct config *config,
                  struct json_pool *pool, struct error *err)
{
    struct parser p = { request, conversation, pool, err };
    *conversation = (struct conversation){ 0 };
    request->generation = config->generation;
    request->refusal = CODE_BAD_REQUEST;
    struct slice payload = payload_unwrap(request->payload.text, request->payload.n_bytes);
    if (request->subscriber)
        adopt_task(request, request->subscriber);
    if (payload_check_text(payload, request->subscriber != NULL, err))
        return -1;
    json_pool_empty(pool);
    if (request->subscriber)
        return read_prompt(&p, payload);
    if (!payload_is_object(payload))
        return choose_task(&p, NULL, config) ? -1 : read_prompt(&p, payload);
    json_t *root = parse_json(pool, payload, JSON_REJECT_DUPLICATES, err);
    return !root || choose_task(&p, root, config) ? -1 : read_object(&p, root);
}
