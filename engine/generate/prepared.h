/* A request that has been checked, tokenized and compiled, in one block of memory. */
#ifndef SLM_GENERATE_PREPARED_H
#define SLM_GENERATE_PREPARED_H

#include "generate/prompt.h"
#include "model/prefix_cache.h"
#include "schema/constraint.h"

struct engine_prepared {
    size_t n_bytes; /* of the block */
    struct prefix_key key;
    struct engine_sampling sampling;
    uint32_t max_tokens;
    bool continues; /* the prompt's text: it is raw, or ends with the start of the answer */
    bool think, speculate;

    size_t n_tools;
    enum tool_choice tool_choice;
    bool is_single_call;

    /* A schema without a constraint is that of tools whose tool_choice is none. */
    bool has_schema, is_constrained;
    struct constraint_rules rules; /* its schema is NULL; only `thinking` is set without a constraint */
    size_t n_fallback_bytes; /* of a second packed schema, for an answer that calls none of the tools; or 0 */

    size_t n_stops, n_stop_bytes;
    const struct engine_adapter *adapter; /* or NULL */
    double known_certainty;
    uint32_t n_answer_ids; /* of a known answer, with its end token; these are the last of n_ids */
    uint32_t n_ids;
    int32_t ids[]; /* then the terminated stop strings, then the packed schemas */
};

/* For the memory plan: the most that prepared_new takes for a block, also while it fills it. */
size_t prepared_max_bytes(uint32_t context);
/* Uses the tokenizer's working memory and `work`. The block is released with free. */
int prepared_new(struct engine_prepared **out, const struct engine_request *request,
                 const struct prompt_encoder *encoder, uint32_t context, struct constraint_work *work,
                 struct error *err);
/* Points the first n_stops of `stops` into the block. */
void prepared_list_stops(const struct engine_prepared *prepared, const char **stops);
/* The second schema, if there is one, follows the first one's schema_bytes. */
void prepared_copy_schema(const struct engine_prepared *prepared, struct schema *schema);

#endif
