/* From the bytes of generated tokens to text that is safe to stream: whole characters, thoughts apart from
 * the answer, and nothing that may yet turn out to be a stop string. */
#ifndef SLM_GENERATE_DETOKENIZER_H
#define SLM_GENERATE_DETOKENIZER_H

#include "base/arena.h"
#include "engine.h"

#define ANSWER_MAX_LABEL_BYTES 32

struct answer_rules {
    const char *const *stops; /* valid UTF-8, within the engine's limits; copied */
    size_t n_stops;
    const char *thought_label; /* ASCII that opens a thought without being part of it; static, may be "" */
    bool starts_in_thought;
    bool drops_first_space;
};

/* bytes[0, n_ready) is final and goes out with this token; the rest is held back. */
struct answer_stream {
    char *bytes;
    size_t n_bytes, n_ready;
};

struct answer {
    struct answer_stream text, thinking;
    char (*stops)[ENGINE_MAX_STOP_BYTES + 1];
    size_t n_stops;
    bool stopped; /* a stop string has matched, and the text ends before it */

    char partial[4]; /* the first bytes of a character */
    size_t n_partial;
    const char *label;
    size_t n_label_bytes_seen;
    bool in_thought, in_label;
    bool drops_first_space, drops_whitespace;
    bool has_begun; /* the text holds more than whitespace */
};

/* Takes the buffers from `arena`, for tokens of at most max_piece_bytes. */
void answer_lay_out(struct answer *answer, size_t max_piece_bytes, struct arena *arena);
void answer_start(struct answer *answer, const struct answer_rules *rules);

/* One of these per token, after which the ready bytes of both streams are to be passed on and then dropped.
 */
void answer_add(struct answer *answer, const char *piece, size_t n_bytes);
void answer_open_thought(struct answer *answer);
void answer_close_thought(struct answer *answer);
/* Something that is no text has come between. White space after it is dropped, unless it parts two words. */
void answer_skip_markup(struct answer *answer);
/* Makes ready all that was held back. May follow the last token's call with no drop between them. */
void answer_finish(struct answer *answer);
void answer_drop_ready(struct answer *answer);

#endif
