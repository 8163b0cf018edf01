/* Generation under a schema: turns rows of logits into tokens, several at once where the schema leaves no
 * choice, and never writes a value that the model did not choose. It may guide the model to a spelling, a key
 * or a label. Where the model wants a value that is not allowed, or has too few tokens, the answer fails. */
#ifndef SLM_SCHEMA_CONSTRAINT_H
#define SLM_SCHEMA_CONSTRAINT_H

#include "sample/sampler.h"
#include "schema/choice.h"
#include "schema/confidence.h"
#include "schema/printer.h"
#include "schema/translation.h"
#include "text/chat.h"

/* Where in an answer a schema holds. A request's own schema covers all of it; a tool call is one value
 * between markers, which the model may be free to write or not. The constraint writes open_id, `before`, the
 * value, `after` and close_id. */
struct schema_frame {
    int32_t open_id, close_id;  /* or -1 */
    const char *before, *after; /* static, of a few bytes; may be "". `after` is white space */
    /* The answer starts with the frame. Otherwise it is free text, in which open_id starts the frame, or
     * without one a brace that only whitespace precedes. */
    bool is_required;
    bool repeats; /* after the frame the model goes on, and may open another; otherwise the answer ends */
    const struct call_syntax *syntax; /* if set, the value is a call in this notation, and not JSON */
};

/* That of a request's own schema. */
#define WHOLE_ANSWER_FRAME ((struct schema_frame){ -1, -1, "", "", .is_required = true })

struct constraint_rules {
    const struct schema *schema; /* borrowed until the answer ends */
    struct schema_frame frame;
    bool is_call; /* it is never cut short nor led to an argument, and has no confidence */
    struct chat_thinking thinking;
    bool thinks;     /* the answer starts with a thought */
    bool adds_space; /* the model starts an answer with a space, which is dropped */
    int64_t now;     /* as in engine_request */
};

#define CONSTRAINT_MAX_RUN_BYTES 1024 /* that are printed without the model, and then one literal more */
#define CONSTRAINT_MAX_PENDING_BYTES (CONSTRAINT_MAX_RUN_BYTES + SCHEMA_MAX_LITERAL_BYTES + 1024)

enum constraint_phase {
    PHASE_START,
    PHASE_THOUGHT, /* before a frame that is required */
    PHASE_FREE,    /* before or after one that is not */
    PHASE_NOTATION,
    PHASE_VALUE,
    PHASE_COMMA,   /* after a number and a comma, which may be in the middle of it */
    PHASE_RESPELT, /* in a date, time or duration that the model writes freely, and the matcher has not had */
    PHASE_CHOICE,
    PHASE_DONE,
    PHASE_FAILED,
    PHASE_OUT_OF_RANGE,
    PHASE_INCOMPLETE,
};

/* How the model has been overruled in the string that is open. */
struct string_lead {
    bool is_led;
    bool has_begun_code;  /* while it wrote a number or a code of the input */
    bool has_copied_word; /* while it wrote other text of the input */
    bool has_cut_word;    /* after that, between two letters */
    bool is_shortened;    /* it wanted to end, and has only the room that the pattern needs */
};

/* One job's. */
struct constraint {
    struct constraint_rules rules;
    enum constraint_phase phase;
    char failure[256]; /* from PHASE_FAILED on */
    bool was_cut;      /* a string, a list or the thought was ended before the model had ended it */
    bool has_strayed;  /* left to itself, the model would not have written a valid answer */
    bool in_thought, has_text;
    size_t n_reserved; /* tokens that a thought must leave */
    size_t n_prompt_ids;
    size_t first_value_id,
        end_value_id; /* the indexes of the latest value's tokens; no end while it is open */
    int32_t guess;    /* the likely next token, which is worth feeding ahead; or -1 */
    double certainty; /* of the answer so far */

    struct matcher matcher;
    struct printer printer;
    /* What the matcher and the printer have had, and no token holds yet. */
    char pending[CONSTRAINT_MAX_PENDING_BYTES];
    size_t n_pending_bytes;
    uint8_t indents[SCHEMA_MAX_DEPTH +
                    1]; /* by depth: the line break and spaces that the model put after a bracket */
    struct string_lead lead;
    struct choice choice;
    struct call_position position;

    struct engine_confidence confidences[ENGINE_MAX_CONFIDENCES];
    char pointers[ENGINE_MAX_POINTER_BYTES];
    size_t n_confidences, n_pointer_bytes;
};

/* Working memory that all jobs share. */
struct constraint_work {
    struct token_table tokens;
    struct sampler *sampler, option_sampler;
    struct mask *mask;
    struct row *row;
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
 * token, unless that ends the answer or leaves it probing. The text of the value comes from the printer,
 * whose ready bytes the caller takes before it calls again. */
void constraint_take(struct constraint *constraint, struct constraint_work *work, float *logits,
                     const struct engine_sampling *sampling, struct token_list *ids);

/* Whether the next rows are to come from feeding choice.probe after the ids. */
static inline bool constraint_is_probing(const struct constraint *constraint)
{
    return constraint->phase == PHASE_CHOICE && constraint->choice.depth > 0;
}

#endif
