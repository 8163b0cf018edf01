/* Where a request enters the engine: all of it is checked here, and nowhere later. */
#include "generate/prompt.h"

#include <string.h>

#include "adapter/adapter.h"
#include "base/utf8.h"
#include "base/util.h"
#include "sample/sampler.h"
#include "text/toolset.h"

static int check_messages(const struct engine_request *request, size_t max_text_bytes, struct error *err)
{
    const struct message *messages = request->messages;
    size_t n_messages = request->n_messages, n_bytes = 0;
    /* A tool may have nothing to say, but a question must. */
    if (n_messages == 0 || (messages[n_messages - 1].n_bytes == 0 &&
                            messages[n_messages - 1].role != ROLE_TOOL && !prompt_is_continued(request)))
        return error_set(err, ERR_INVALID, "the prompt is empty");
    if (request->schema && prompt_is_continued(request) && messages[n_messages - 1].n_bytes > 0)
        return error_set(err, ERR_INVALID,
                         "a last message of the assistant's cannot be continued under a schema");
    if (request->raw && n_messages > 1)
        return error_set(err, ERR_INVALID, "a raw request takes one prompt, not %zu messages", n_messages);
    for (size_t i = 0; i < n_messages; i++)
        n_bytes += messages[i].n_bytes;
    if (n_bytes > max_text_bytes)
        return error_set(err, ERR_INVALID, "the prompt has %zu bytes; the limit is %zu", n_bytes,
                         max_text_bytes);
    for (size_t i = 0; i < n_messages; i++) {
        size_t n_valid = utf8_valid_bytes(messages[i].text, messages[i].n_bytes);
        if (n_valid == messages[i].n_bytes)
            continue;
        if (i + 1 == n_messages)
            return error_set(err, ERR_INVALID, "the prompt is not valid UTF-8 at byte %zu", n_valid);
        return error_set(err, ERR_INVALID, "message %zu is not valid UTF-8 at byte %zu", i + 1, n_valid);
    }
    return 0;
}

static int check_tools(const struct engine_request *request, struct error *err)
{
    if (request->tools.n_tools > 0 && request->raw)
        return error_set_about(err, ERR_INVALID, "tools", "tools have no place in a raw prompt");
    return toolset_check(&request->tools, request->messages, request->n_messages, err);
}

static int check_stops(const struct engine_request *request, struct error *err)
{
    if (request->n_stops > ENGINE_MAX_STOPS)
        return error_set(err, ERR_INVALID, "there are %zu stop strings; the limit is %d", request->n_stops,
                         ENGINE_MAX_STOPS);
    for (size_t i = 0; i < request->n_stops; i++) {
        size_t n_bytes = strlen(request->stops[i]);
        if (n_bytes == 0)
            return error_set_about(err, ERR_INVALID, "stop", "stop string %zu is empty", i + 1);
        if (n_bytes > ENGINE_MAX_STOP_BYTES)
            return error_set_about(err, ERR_INVALID, "stop", "stop string %zu has %zu bytes; the limit is %d",
                                   i + 1, n_bytes, ENGINE_MAX_STOP_BYTES);
        if (utf8_valid_bytes(request->stops[i], n_bytes) != n_bytes)
            return error_set_about(err, ERR_INVALID, "stop", "stop string %zu is not valid UTF-8", i + 1);
    }
    return 0;
}

/* Puts the model's BOS first, unless the text starts with it already. */
static int encode_raw(struct tokenizer *tokenizer, const struct message *message, struct token_list *list,
                      struct error *err)
{
    if (tokenizer_encode(tokenizer, message->text, message->n_bytes, ENCODE_MARKERS, list, err) < 0)
        return -1;
    if (list->n_ids == 0)
        return error_set(err, ERR_INVALID, "the prompt is empty: the vocabulary has no token for its text");
    int32_t bos = tokenizer_bos(tokenizer);
    if (bos >= 0 && list->ids[0] != bos) {
        memmove(list->ids + 1, list->ids, min_size(list->n_ids, list->capacity - 1) * sizeof *list->ids);
        list->ids[0] = bos;
        list->n_ids++;
    }
    return 0;
}

bool prompt_is_replaced(const struct engine_request *request)
{
    return request->answer || (request->adapter && request->adapter->replaces_prompt);
}

bool prompt_is_continued(const struct engine_request *request)
{
    const struct message *last = &request->messages[request->n_messages - 1];
    return !request->raw && request->n_messages > 1 && last->role == ROLE_ASSISTANT && last->n_calls == 0;
}

/* The prompt has opened the assistant's turn, and with some models a thought, which stays empty. */
static int begin_answer(const struct prompt_encoder *encoder, const struct message *start,
                        struct token_list *list, struct error *err)
{
    struct chat_thinking thinking = chat_thinking(encoder->chat, false);
    if (thinking.starts_open) {
        token_list_add(list, thinking.close_id);
        if (tokenizer_encode(encoder->tokenizer, "\n\n", 2, ENCODE_TEXT, list, err) < 0)
            return -1;
    }
    return tokenizer_encode(encoder->tokenizer, start->text, start->n_bytes, ENCODE_TEXT, list, err);
}

static int encode(const struct prompt_encoder *encoder, const struct engine_request *request,
                  struct token_list *list, struct error *err)
{
    if (request->raw)
        return encode_raw(encoder->tokenizer, request->messages, list, err);
    if (!encoder->chat)
        return error_set(err, ERR_INVALID, "this engine has no chat format, so it takes raw requests only");
    bool is_continued = prompt_is_continued(request), is_replaced = prompt_is_replaced(request);
    size_t end = request->n_messages - is_continued;
    size_t first = is_replaced ? min_size(request->n_fixed_messages, end) : 0;
    if (chat_render(encoder->chat, request->messages + first, end - first,
                    is_replaced ? NULL : &request->tools, request->think && !is_replaced && !is_continued,
                    list, err) < 0)
        return -1;
    return is_continued ? begin_answer(encoder, &request->messages[end], list, err) : 0;
}

int prompt_check_ids(const int32_t *ids, size_t n_ids, uint32_t n_vocab, struct error *err)
{
    for (size_t i = 0; i < n_ids; i++)
        if ((uint32_t)ids[i] >= n_vocab)
            return error_set(err, ERR_INVALID, "the text holds token %d, for which the model has no weights",
                             ids[i]);
    return 0;
}

int prompt_encode(const struct prompt_encoder *encoder, const struct engine_request *request,
                  struct token_list *list, struct error *err)
{
    if (request->max_tokens == 0)
        return error_set(err, ERR_INVALID, "max_tokens must be at least 1");
    if (check_messages(request, encoder->max_text_bytes, err) < 0 || check_stops(request, err) < 0 ||
        check_tools(request, err) < 0 || sampler_check(&request->sampling, err) < 0 ||
        encode(encoder, request, list, err) < 0)
        return -1;
    if (list->n_ids >= list->capacity)
        return error_set(err, ERR_CONTEXT, "the prompt has %zu tokens; the context holds %zu%s", list->n_ids,
                         list->capacity, list->n_ids == list->capacity ? ", the answer included" : "");
    return prompt_check_ids(list->ids, list->n_ids, encoder->n_vocab, err);
}
