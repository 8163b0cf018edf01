/* Taking the tool calls out of an answer. What may be a call is held back until it is whole. It then becomes
 * either a call that the request's schema has passed, or text again. */
#ifndef SLM_GENERATE_TOOL_CALLS_H
#define SLM_GENERATE_TOOL_CALLS_H

#include "generate/detokenizer.h"
#include "schema/schema.h"
#include "text/chat.h"

enum calls_phase {
    CALLS_OFF,     /* the request has no tools, or wants no call */
    CALLS_TEXT,    /* only a marker starts a call */
    CALLS_BETWEEN, /* at the start or after a call: white space and separators wait for what follows */
    CALLS_INSIDE,
};

struct calls {
    const struct tokenizer *tokenizer;
    const struct call_syntax *syntax;
    const struct schema *schema;
    int32_t marker_ids[CALL_N_MARKERS];
    int32_t banned_id, thought_id; /* or -1; the second may come before a call that is required */
    bool must_call, is_named;
    char head[TOOL_MAX_NAME_BYTES + 8]; /* how the call of a named tool begins, where no schema sees to it */

    enum calls_phase phase;
    bool is_marked;                     /* the opening marker has come, and the closing one has not */
    bool follows_call;                  /* nothing but separators has come since a call */
    char *held;                         /* [TOOL_MAX_CALL_BYTES] */
    size_t n_held_bytes, n_spelt_bytes; /* the second with the markers spelt out */
    size_t start;                       /* of the call within `held` */
    struct json_scan {
        size_t depth;
        bool in_string, is_escaped;
    } scan;

    struct engine_call found[TOOLS_MAX_CALLS];
    size_t n_found;
    char *texts; /* of the names and arguments found */
    size_t n_argument_bytes;
    char fault[160]; /* why a call was first turned back into text; or "" */
};

/* Takes the buffers from `arena`. */
void calls_lay_out(struct calls *calls, const struct tokenizer *tokenizer, struct arena *arena);
/* `schema` is what calls_constrain made of the tools, and is borrowed until the answer ends. Of the
 * toolset, only the count and the choice are read. */
void calls_start(struct calls *calls, const struct chat *chat, const struct toolset *tools, bool think,
                 const struct schema *schema);
/* Rules out the tokens that tool_choice forbids next, as far as the schema's constraint does not. */
void calls_mask(const struct calls *calls, const struct answer *answer, float *logits, uint32_t n_logits);
/* In place of answer_add. */
void calls_add_token(struct calls *calls, int32_t id, struct answer *answer);
/* Whether the answer has all the calls that it may have. */
bool calls_are_full(const struct calls *calls);
/* Before answer_finish: decides on what is still held back. */
void calls_finish(struct calls *calls, struct answer *answer);

/* -1 for a marker that the family does without. */
int32_t calls_marker_id(const struct call_syntax *syntax, const struct tokenizer *tokenizer,
                        enum call_marker marker);

#endif
