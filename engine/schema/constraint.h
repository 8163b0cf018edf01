/* Generation under a schema: turns rows of logits into tokens, several at once where the schema leaves no
 * choice, and sees to it that the answer can always be closed with the tokens that are left. */
#ifndef SLM_SCHEMA_CONSTRAINT_H
#define SLM_SCHEMA_CONSTRAINT_H

#include "sample/sampler.h"
#include "schema/choice.h"
#include "schema/confidence.h"
#include "schema/mask.h"
#include "text/chat.h"

/* Where in an answer a schema holds. A request's own schema covers all of it; a tool call is one value
 * between markers, which the model may be free to write or not. The constraint writes open_id, `before`, the
 * value, `after` and close_id. */
struct schema_frame {
    int32_t open_id, close_id;  /* or -1 */
    const char *before, *after; /* static, of a few bytes; may be "" */
    /* The answer starts with the frame. Otherwise it is free text, in which open_id starts the frame, or
     * without one a brace that only whitespace precedes. */
    bool is_required;
    bool repeats; /* after the frame the model goes on, and may open another; otherwise the answer ends */
};

struct constraint_rules {
    const struct schema *schema; /* borrowed until the answer ends */
    struct schema_frame frame;
    /* A call is cut off rather than closed with arguments that the model did not mean, and has no confidence.
     */
    bool is_call;
    struct chat_thinking thinking;
    bool thinks;     /* the answer starts with a thought */
    bool adds_space; /* the model starts an answer with a space, which is dropped */
};

/* The shortest valid end of the answer. Its first n_pending bytes are certain: the matcher has had them. */
struct suffix {
    char text[TOKEN_TABLE_MAX_SUFFIX_BYTES];
    size_t n_bytes, n_pending, n_after;
};

enum constraint_phase {
    PHASE_START,
    PHASE_THOUGHT, /* before a frame that is required */
    PHASE_FREE,    /* before or after one that is not */
    PHASE_VALUE,
    PHASE_CHOICE,
    PHASE_DONE,
    PHASE_FAILED,
};

/* One job's. */
struct constraint {
    struct constraint_rules rules;
    enum constraint_phase phase;
    const char *failure; /* with PHASE_FAILED */
    bool was_cut;        /* lack of tokens has shaped the answer */
    bool is_closing;     /* nothing more is written than must be */
    bool in_thought, has_text;
    size_t n_reserved;     /* tokens that a thought must leave */
    size_t first_value_id; /* index of the value's first token */
    int32_t guess;         /* the likely next token, which is worth feeding ahead; or -1 */

    struct matcher matcher;
    struct suffix suffix;
    struct choice choice;

    struct engine_confidence confidences[ENGINE_MAX_CONFIDENCES];
    char pointers[ENGINE_MAX_POINTER_BYTES];
    size_t n_confidences, n_pointer_bytes;
    size_t n_next_pointer_bytes; /* of the open choice's pointer, after the others; 0 if there is no room */
};

/* Working memory that all jobs share. */
struct constraint_work {
    struct token_table tokens;
    struct sampler *sampler, option_sampler;
    struct mask *mask;
    struct suffix *suffix;
    float *scores; /* [CHOICE_MAX_OPTIONS] */
};

/* Takes the buffers from `arena`, and borrows the sampler. */
void constraint_lay_out(struct constraint_work *work, struct tokenizer *tokenizer, struct sampler *sampler,
                        struct arena *arena);
/* The tokens of the shortest answer; SIZE_MAX if the vocabulary cannot spell it. Needs no weights. */
size_t constraint_min_tokens(const struct constraint_rules *rules, struct constraint_work *work);
/* The answer must have room for constraint_min_tokens. */
void constraint_start(struct constraint *constraint, const struct constraint_rules *rules);

/* Takes the row that follows `ids`, or the next row of the probe, and may change it. Appends at least one
 * token, unless that ends the answer or leaves it probing. Only a call can exceed the list's capacity. */
void constraint_take(struct constraint *constraint, struct constraint_work *work, float *logits,
                     const struct engine_sampling *sampling, struct token_list *ids);

/* Whether the next rows are to come from feeding choice.probe after the ids. */
static inline bool constraint_is_probing(const struct constraint *constraint)
{
    return constraint->phase == PHASE_CHOICE && constraint->choice.depth > 0;
}

#endif
