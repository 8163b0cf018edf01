/* A block starts with room for the longest prompt and the largest schema. The request is tokenized and
 * compiled into that room, and the block is then packed and shrunk. */
#include "generate/prepared.h"

#include <malloc.h>
#include <stdalign.h>
#include <stdlib.h>

#include "adapter/adapter.h"
#include "base/util.h"
#include "generate/known_answer.h"
#include "generate/tool_calls.h"

/* Where the schema is compiled: past all that precedes its packed tables. */
static size_t schema_offset(uint32_t context)
{
    size_t n_bytes = sizeof(struct engine_prepared) + context * sizeof(int32_t) +
                     ENGINE_MAX_STOPS * (ENGINE_MAX_STOP_BYTES + 1);
    return round_up(n_bytes, alignof(struct schema));
}

size_t prepared_max_bytes(uint32_t context)
{
    return schema_offset(context) + sizeof(struct schema);
}

/* Completes the rules, whose frame is set, and checks that the shortest answer has room. */
static int constrain(struct engine_prepared *prepared, const struct schema *schema, uint32_t context,
                     struct constraint_work *work, struct error *err)
{
    struct constraint_rules *rules = &prepared->rules;
    rules->is_call = prepared->n_tools > 0;
    rules->thinks = rules->thinking.starts_open || (prepared->think && rules->thinking.open_id >= 0);
    rules->adds_space = !prepared->continues && tokenizer_adds_space(work->tokens.tokenizer);
    rules->schema = schema;
    size_t n_needed = constraint_min_tokens(rules, work);
    rules->schema = NULL;
    if (n_needed == SIZE_MAX)
        return error_set_blame(err, ERR_INVALID, "schema",
                               "the model's vocabulary cannot spell its shortest answer");
    if (prepared->max_tokens < n_needed)
        return error_set_about(err, ERR_INVALID, "max_tokens",
                               "max_tokens is %u, but the shortest valid answer has %zu tokens",
                               prepared->max_tokens, n_needed);
    if (context - prepared->n_ids < n_needed)
        return error_set(err, ERR_CONTEXT,
                         "the prompt has %u tokens and the shortest valid answer %zu; the context holds %u",
                         prepared->n_ids, n_needed, context);
    prepared->is_constrained = true;
    return 0;
}

/* `schema` holds the request's own, which moves behind that of the tools. */
static int compile_both(struct engine_prepared *prepared, const struct engine_request *request,
                        const struct prompt_encoder *encoder, struct schema *schema, struct error *err)
{
    size_t n_bytes = schema_bytes(schema);
    void *fallback = malloc(n_bytes);
    if (!fallback)
        return error_set(err, ERR_MEMORY, "out of memory for the schema");
    memcpy(fallback, schema, n_bytes);
    int result = tool_calls_compile(encoder, &request->tools, schema, &prepared->rules.frame, err);
    if (result >= 0 && schema_bytes(schema) + n_bytes > sizeof *schema)
        result = error_set(err, ERR_INVALID, "the schema and the tools together compile to more than %zu KiB",
                           sizeof *schema >> 10);
    if (result >= 0) {
        memcpy((char *)schema + schema_bytes(schema), fallback, n_bytes);
        prepared->n_fallback_bytes = n_bytes;
    }
    free(fallback);
    return result;
}

/* For a request with a schema or tools. Returns what tool_calls_compile does. */
static int compile(struct engine_prepared *prepared, const struct engine_request *request,
                   const struct prompt_encoder *encoder, struct schema *schema, struct error *err)
{
    if (!request->schema || (prepared->n_tools > 0 && request->tools.choice != TOOL_CHOICE_AUTO))
        return tool_calls_compile(encoder, &request->tools, schema, &prepared->rules.frame, err);
    if (request->n_stops > 0)
        return error_set_about(err, ERR_INVALID, "stop",
                               "stop cannot be used with a schema: it would cut the JSON short");
    prepared->rules.frame = WHOLE_ANSWER_FRAME;
    if (schema_compile(schema, request->schema, err) < 0)
        return -1;
    return prepared->n_tools > 0 ? compile_both(prepared, request, encoder, schema, err) : 1;
}

static uint32_t count_shared(const struct engine_prepared *prepared, const struct engine_prepared *shared)
{
    uint32_t n_ids = shared ? min_size(prepared->n_ids, shared->n_ids) : 0, n_equal = 0;
    while (n_equal < n_ids && prepared->ids[n_equal] == shared->ids[n_equal])
        n_equal++;
    return n_equal;
}

/* The request has passed prompt_encode, and its ids are in the block. */
static void copy_settings(struct engine_prepared *prepared, const struct engine_request *request,
                          const struct chat *chat)
{
    static const struct chat_thinking undivided = { .open_id = -1, .close_id = -1, .label = "" };
    const struct engine_adapter *adapter = prepared->adapter = request->adapter;
    prepared->key = (struct prefix_key){ request->owner, count_shared(prepared, request->shared),
                                         adapter && adapter->lora.n_pairs > 0 ? adapter->digest : 0 };
    prepared->sampling = request->sampling;
    prepared->max_tokens = request->max_tokens;
    prepared->continues = request->raw || prompt_is_continued(request);
    prepared->think = request->think && !prompt_is_replaced(request) && !prepared->continues;
    prepared->speculate = request->speculate;
    prepared->rules.thinking = request->raw ? undivided : chat_thinking(chat, request->think);
    prepared->rules.thinking.starts_open &= !prepared->continues;
    prepared->rules.now = request->now;
    prepared->n_tools =
        request->schema && request->tools.choice == TOOL_CHOICE_NONE ? 0 : request->tools.n_tools;
    prepared->is_single_call = request->tools.is_single;
    prepared->tool_choice = request->tools.choice;
}

static char *append(char *end, const void *bytes, size_t n_bytes)
{
    memmove(end, bytes, n_bytes);
    return end + n_bytes;
}

/* Returns the bytes of the block that are in use. The schema lies further on in it, and is overwritten. */
static size_t pack(struct engine_prepared *prepared, const struct engine_request *request,
                   const struct schema *schema)
{
    char *stops = (char *)(prepared->ids + prepared->n_ids), *end = stops;
    for (size_t i = 0; i < request->n_stops; i++)
        end = append(end, request->stops[i], strlen(request->stops[i]) + 1);
    prepared->n_stops = request->n_stops;
    prepared->n_stop_bytes = end - stops;
    return (schema ? append(end, schema, schema_bytes(schema) + prepared->n_fallback_bytes) : end) -
           (char *)prepared;
}

/* `schema` is NULL for a request that needs none. */
static int fill(struct engine_prepared *prepared, struct schema *schema, const struct engine_request *request,
                const struct prompt_encoder *encoder, uint32_t context, struct constraint_work *work,
                struct error *err)
{
    struct token_list prompt = { .ids = prepared->ids, .capacity = context };
    if (prompt_encode(encoder, request, &prompt, err) < 0)
        return -1;
    prepared->n_ids = prompt.n_ids;
    copy_settings(prepared, request, encoder->chat);
    int result = schema ? compile(prepared, request, encoder, schema, err) : 0;
    if (result < 0 || known_answer_add(prepared, request, encoder, schema, context, err) < 0)
        return -1;
    return result == 1 && prepared->n_answer_ids == 0 ? constrain(prepared, schema, context, work, err) : 0;
}

int prepared_new(struct engine_prepared **out, const struct engine_request *request,
                 const struct prompt_encoder *encoder, uint32_t context, struct constraint_work *work,
                 struct error *err)
{
    bool has_schema = request->schema || request->tools.n_tools > 0;
    struct engine_prepared *prepared =
        malloc(has_schema ? prepared_max_bytes(context) : schema_offset(context));
    if (!prepared)
        return error_set(err, ERR_MEMORY, "out of memory for the request");
    *prepared = (struct engine_prepared){ .has_schema = has_schema };
    struct schema *schema = has_schema ? (void *)((char *)prepared + schema_offset(context)) : NULL;
    if (fill(prepared, schema, request, encoder, context, work, err) < 0) {
        free(prepared);
        return -1;
    }
    struct engine_prepared *shrunk =
        realloc(prepared, max_size(pack(prepared, request, schema), sizeof *shrunk));
    *out = shrunk ? shrunk : prepared;
    (*out)->n_bytes = malloc_usable_size(*out);
    return 0;
}

void prepared_list_stops(const struct engine_prepared *prepared, const char **stops)
{
    const char *stop = (const char *)(prepared->ids + prepared->n_ids);
    for (size_t i = 0; i < prepared->n_stops; i++, stop += strlen(stop) + 1)
        stops[i] = stop;
}

void prepared_copy_schema(const struct engine_prepared *prepared, struct schema *schema)
{
    const char *packed = (const char *)(prepared->ids + prepared->n_ids) + prepared->n_stop_bytes;
    schema_copy(schema, packed);
    memcpy((char *)schema + schema_bytes(schema), packed + schema_bytes(schema), prepared->n_fallback_bytes);
}
