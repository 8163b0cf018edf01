/* Taking the tool calls out of an answer. What may be a call is held back until it is whole. It then becomes
 * either a call that the request's schema has passed, or text again and a fault that fails the answer. */
#ifndef SLM_GENERATE_TOOL_CALLS_H
#define SLM_GENERATE_TOOL_CALLS_H

#include "generate/detokenizer.h"
#include "generate/prompt.h"
#include "schema/constraint.h"

enum tool_calls_phase {
    TOOL_CALLS_OFF,     /* the request has no tools, or wants no call */
    TOOL_CALLS_TEXT,    /* only a marker starts a call */
    TOOL_CALLS_BETWEEN, /* at the start or after a call: white space and separators wait for what follows */
    TOOL_CALLS_INSIDE,
};

struct tool_calls {
    const struct tokenizer *tokenizer;
    const struct call_syntax *syntax;
    const struct schema *schema;
    int32_t marker_ids[CALL_N_MARKERS];
    int32_t banned_id; /* or -1 */
    bool is_single;

    enum tool_calls_phase phase;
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
    bool is_cut;     /* that was for lack of room */
};

/* Makes the one schema that all calls must satisfy, of tools that have passed prompt_encode. Returns 1 if the
 * answer is to be constrained as `frame` says, 0 if it is to have no call, and -1 for parameters
 * that cannot be compiled. */
int tool_calls_compile(const struct prompt_encoder *encoder, const struct toolset *tools, struct schema *out,
                       struct schema_frame *frame, struct error *err);

/* Takes the buffers from `arena`. */
void tool_calls_lay_out(struct tool_calls *calls, const struct tokenizer *tokenizer, struct arena *arena);
/* `schema` is what tool_calls_compile made of the tools, and is borrowed until the answer ends. Of the
 * toolset, the tools themselves are not read. */
void tool_calls_start(struct tool_calls *calls, const struct chat *chat, const struct toolset *tools,
                      const struct schema *schema);
/* Rules out the opening marker, if tool_choice wants no call. */
void tool_calls_mask(const struct tool_calls *calls, float *logits, uint32_t n_logits);
/* In place of detokenizer_add. */
void tool_calls_add_token(struct tool_calls *calls, int32_t id, struct detokenizer *detokenizer);
/* The same for text that is no token's. */
void tool_calls_add_text(struct tool_calls *calls, struct slice text, struct detokenizer *detokenizer);
/* Whether the answer has all the calls that it may have. */
bool tool_calls_are_full(const struct tool_calls *calls);
/* Before detokenizer_finish: decides on what is still held back. */
void tool_calls_finish(struct tool_calls *calls, struct detokenizer *detokenizer);

#endif
