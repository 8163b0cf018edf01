/* Asking the classifier, checking an answer, and tokenizing it by the chat format's own rules. */
#include "generate/known_answer.h"

#include <float.h>
#include <stdlib.h>

#include "adapter/adapter.h"
#include "base/utf8.h"
#include "base/util.h"

#define JSON_FLAGS (JSON_ENCODE_ANY | JSON_REAL_PRECISION(DBL_DIG))
#define MAX_CHAT_IDS 16384

static enum answer_kind kind_of(const struct engine_request *request)
{
    if (request->schema && (request->tools.n_tools == 0 || request->tools.choice == TOOL_CHOICE_NONE))
        return ANSWER_JSON;
    return request->tools.n_tools > 0 ? ANSWER_CALLS : ANSWER_TEXT;
}

/* Leaves *answer NULL where the model is to answer. */
static int classify(const struct engine_request *request, json_t **answer, double *certainty,
                    struct error *err)
{
    const struct engine_adapter *adapter = request->adapter;
    const struct message *last = &request->messages[request->n_messages - 1];
    if (!adapter || adapter->classifier.n_shapes == 0 || request->skips_classifier || request->raw ||
        adapter->kind != kind_of(request) || last->role != ROLE_USER ||
        (adapter->kind == ANSWER_CALLS && request->tools.choice == TOOL_CHOICE_NONE))
        return 0;
    double probability;
    json_t *found =
        classifier_answer(&adapter->classifier, (struct slice){ last->text, last->n_bytes }, &probability);
    if (!found)
        return error_set(err, ERR_MEMORY, "out of memory for the adapter's answer");
    if (probability >= adapter->threshold)
        *answer = found;
    else
        json_decref(found);
    *certainty = calibration_apply(adapter->classifier_calibration, probability);
    return 0;
}

static int read_call(struct past_call *out, json_t *call, const struct call_syntax *syntax,
                     const struct schema *schema, struct error *err)
{
    json_t *name = json_object_get(call, "name"), *arguments = json_object_get(call, "arguments");
    *out = (struct past_call){ json_string_value(name), arguments };
    if (!out->name || !json_is_object(arguments))
        return error_set(err, ERR_INVALID, "it is no call");
    json_t *written =
        json_pack(syntax->is_list ? "[{sO sO}]" : "{sO sO}", "name", name, syntax->arguments_key, arguments);
    bool fits = written && schema_validate_tree(schema, written, err) == 0;
    json_decref(written);
    return fits ? 0 : error_set(err, ERR_INVALID, "it fits no tool that may be called");
}

/* The message borrows from the answer, its JSON text and `calls`. */
static int make_message(struct message *message, struct past_call *calls, const json_t *answer,
                        const char *text, const struct engine_request *request, const struct chat *chat,
                        const struct schema *schema, struct error *err)
{
    enum answer_kind kind = kind_of(request);
    *message = message_of(ROLE_ASSISTANT, text, kind == ANSWER_JSON ? strlen(text) : 0);
    if (kind == ANSWER_JSON)
        return schema_validate_tree(schema, answer, err);
    if (kind == ANSWER_TEXT) {
        *message = message_of(ROLE_ASSISTANT, json_string_value(answer), json_string_length(answer));
        return message->text ? 0 : error_set(err, ERR_INVALID, "it is no text");
    }
    if (!json_is_array(answer) || json_array_size(answer) > TOOLS_MAX_CALLS)
        return error_set(err, ERR_INVALID, "it is no list of at most %d calls", TOOLS_MAX_CALLS);
    message->calls = calls;
    message->n_calls = json_array_size(answer);
    if (message->n_calls == 0 && request->tools.choice != TOOL_CHOICE_AUTO)
        return error_set(err, ERR_INVALID, "tool_choice requires a call");
    for (size_t i = 0; i < message->n_calls; i++)
        if (read_call(&calls[i], json_array_get(answer, i), chat_call_syntax(chat), schema, err) < 0)
            return -1;
    return 0;
}

/* The answer begins where a chat that has it parts from one that has another. Both have it once before, since
 * calls may change how all of a chat is written. */
static int encode(const struct prompt_encoder *encoder, struct message answer, struct token_list *other,
                  struct token_list *own, struct token_list *out, struct error *err)
{
    const struct message question = message_of(ROLE_USER, "?", 1);
    struct message chat[] = { question, answer, question, answer, question };
    if (chat_render(encoder->chat, chat, COUNT_OF(chat), NULL, false, own, err) < 0)
        return -1;
    struct slice text = utf8_trim((struct slice){ answer.text, answer.n_bytes });
    chat[3] = message_of(ROLE_ASSISTANT, text.n_bytes > 0 && *text.text == 'A' ? "B" : "A", 1);
    if (chat_render(encoder->chat, chat, COUNT_OF(chat), NULL, false, other, err) < 0)
        return -1;
    if (own->n_ids > own->capacity)
        return error_set(err, ERR_CONTEXT, "the answer is too long");
    size_t at = 0;
    while (at < other->n_ids && at < own->n_ids && other->ids[at] == own->ids[at])
        at++;
    for (; at < own->n_ids; at++) {
        token_list_add(out, own->ids[at]);
        if (tokenizer_is_end(encoder->tokenizer, own->ids[at]))
            return 0;
    }
    return error_set(err, ERR_UNSUPPORTED,
                     "the chat format ends no answer with a token that stops the model");
}

static int append(struct engine_prepared *prepared, struct message answer,
                  const struct prompt_encoder *encoder, uint32_t context, struct error *err)
{
    int32_t *ids = malloc((size_t)2 * MAX_CHAT_IDS * sizeof *ids);
    if (!ids)
        return error_set(err, ERR_MEMORY, "out of memory for the answer");
    struct token_list other = { ids, MAX_CHAT_IDS, 0 }, own = { ids + MAX_CHAT_IDS, MAX_CHAT_IDS, 0 };
    struct token_list all = { prepared->ids, context, prepared->n_ids };
    int result = encode(encoder, answer, &other, &own, &all, err);
    free(ids);
    if (result < 0)
        return -1;
    if (all.n_ids > context)
        return error_set(err, ERR_CONTEXT,
                         "the prompt has %u tokens and the answer %zu; the context holds %u", prepared->n_ids,
                         all.n_ids - prepared->n_ids, context);
    prepared->n_answer_ids = all.n_ids - prepared->n_ids;
    prepared->n_ids = all.n_ids;
    return prompt_check_ids(prepared->ids, prepared->n_ids, encoder->n_vocab, err);
}

static int add(struct engine_prepared *prepared, const json_t *answer, const struct engine_request *request,
               const struct prompt_encoder *encoder, const struct schema *schema, uint32_t context,
               struct error *err)
{
    char *text = json_dumps(answer, JSON_FLAGS);
    if (!text)
        return error_set(err, ERR_MEMORY, "out of memory for the answer");
    struct message message;
    struct past_call calls[TOOLS_MAX_CALLS];
    int result = make_message(&message, calls, answer, text, request, encoder->chat, schema, err);
    if (result < 0) {
        error_format_prefix(err, "the answer %.*s is not allowed",
                            (int)utf8_valid_bytes(text, strnlen(text, 256)), text);
        error_record_key(err, "answer", false);
    } else {
        result = append(prepared, message, encoder, context, err);
    }
    free(text);
    return result;
}

int known_answer_add(struct engine_prepared *prepared, const struct engine_request *request,
                     const struct prompt_encoder *encoder, const struct schema *schema, uint32_t context,
                     struct error *err)
{
    if (request->answer && request->raw)
        return error_set(err, ERR_INVALID, "a raw request takes no answer");
    json_t *answer = json_incref((json_t *)request->answer);
    double certainty = 1;
    if (!answer && classify(request, &answer, &certainty, err) < 0)
        return -1;
    prepared->known_certainty = schema ? certainty : -1;
    int result = answer ? add(prepared, answer, request, encoder, schema, context, err) : 0;
    json_decref(answer);
    return result;
}
