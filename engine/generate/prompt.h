/* Checks a request and turns it into the token ids of its prompt. */
#ifndef SLM_GENERATE_PROMPT_H
#define SLM_GENERATE_PROMPT_H

#include "engine.h"
#include "text/chat.h"

struct prompt_encoder {
    struct tokenizer *tokenizer;
    struct chat *chat; /* NULL: raw requests only */
    size_t max_text_bytes;
    uint32_t n_vocab; /* the model's */
};

/* Fills `list`, which is empty and has the context as its capacity. ERR_CONTEXT if that leaves no room for
 * an answer, ERR_INVALID for any other fault of the request. */
int prompt_encode(const struct prompt_encoder *encoder, const struct engine_request *request,
                  struct token_list *list, struct error *err);

/* Whether the answer goes on from a last message of the assistant's. */
bool prompt_is_continued(const struct engine_request *request);

/* Whether the model is given the conversation alone, because it has been or is to be trained on the task. */
bool prompt_is_replaced(const struct engine_request *request);

/* ERR_INVALID for an id of n_vocab or more: some published files list tokens that have no weights. */
int prompt_check_ids(const int32_t *ids, size_t n_ids, uint32_t n_vocab, struct error *err);

#endif
