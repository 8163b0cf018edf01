/* From the bytes of generated tokens to text that is safe to stream: whole characters, thoughts apart from
 * the answer, and nothing that may yet turn out to be a stop string. */
#ifndef SLM_GENERATE_DETOKENIZER_H
#define SLM_GENERATE_DETOKENIZER_H

#include "base/arena.h"
#include "engine.h"

#define DETOKENIZER_MAX_LABEL_BYTES 32

struct detokenizer_rules {
    const char *const *stops; /* valid UTF-8, within the engine's limits; copied */
    size_t n_stops;
    const char *thought_label; /* ASCII that opens a thought without being part of it; static, may be "" */
    bool starts_in_thought;
    bool drops_first_space;
};

/* bytes[0, n_ready) is final and goes out with this token; the rest is held back. */
struct detokenizer_stream {
    char *bytes;
    size_t n_bytes, n_ready;
};

struct detokenizer {
    struct detokenizer_stream text, thinking;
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
void detokenizer_lay_out(struct detokenizer *detokenizer, size_t max_piece_bytes, struct arena *arena);
void detokenizer_start(struct detokenizer *detokenizer, const struct detokenizer_rules *rules);

/* One of these per token, after which the ready bytes of both streams are to be passed on and then dropped.
 */
void detokenizer_add(struct detokenizer *detokenizer, const char *piece, size_t n_bytes);
void detokenizer_open_thought(struct detokenizer *detokenizer);
void detokenizer_close_thought(struct detokenizer *detokenizer);
/* Something that is no text has come between. White space after it is dropped, unless it parts two words. */
void detokenizer_skip_markup(struct detokenizer *detokenizer);
/* Makes ready all that was held back. May follow the last token's call with no drop between them. */
void detokenizer_finish(struct detokenizer *detokenizer);
void detokenizer_drop_ready(struct detokenizer *detokenizer);

#endif
