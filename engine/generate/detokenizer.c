/* The text of an answer. Bytes are gathered into characters, each character goes to the thought or to the
 * answer, and after each token the tail that is still in doubt is held back. */
#include "generate/detokenizer.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"
#include "base/util.h"

#define REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */
#define REPLACEMENT_BYTES (sizeof REPLACEMENT - 1)
/* Whitespace that ends a thought is dropped, so it waits for what follows; a longer run goes out in part. */
#define MAX_HELD_WHITESPACE 32
#define MAX_MARKER_BYTES 32 /* of a call, spelt out */

void answer_lay_out(struct answer *answer, size_t max_piece_bytes, struct arena *arena)
{
    /* Each byte of a token, and a character that the token before left unfinished, may be replaced. */
    size_t n_new_bytes = (max_piece_bytes + 1) * REPLACEMENT_BYTES;
    /* So may those of a tool call that was held back, and proves to be none. */
    answer->text.bytes = arena_take(arena, ENGINE_MAX_STOP_BYTES + n_new_bytes +
                                               (TOOL_MAX_CALL_BYTES + MAX_MARKER_BYTES) * REPLACEMENT_BYTES);
    answer->thinking.bytes = arena_take(arena, MAX_HELD_WHITESPACE + ANSWER_MAX_LABEL_BYTES + n_new_bytes);
    answer->stops = arena_take(arena, ENGINE_MAX_STOPS * sizeof *answer->stops);
}

void answer_start(struct answer *answer, const struct answer_rules *rules)
{
    assert(rules->n_stops <= ENGINE_MAX_STOPS && strlen(rules->thought_label) <= ANSWER_MAX_LABEL_BYTES);
    *answer = (struct answer){
        .text.bytes = answer->text.bytes,
        .thinking.bytes = answer->thinking.bytes,
        .stops = answer->stops,
        .n_stops = rules->n_stops,
        .label = rules->thought_label,
        .in_thought = rules->starts_in_thought,
        .drops_whitespace = rules->starts_in_thought,
        .drops_first_space = rules->drops_first_space,
    };
    for (size_t i = 0; i < rules->n_stops; i++)
        snprintf(answer->stops[i], sizeof answer->stops[i], "%s", rules->stops[i]);
}

static bool is_whitespace(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static void append(struct answer_stream *stream, const char *bytes, size_t n_bytes)
{
    memcpy(stream->bytes + stream->n_bytes, bytes, n_bytes);
    stream->n_bytes += n_bytes;
}

/* What looked like the start of the label was the thought itself. */
static void abandon_label(struct answer *answer)
{
    if (answer->in_label && answer->n_label_bytes_seen > 0) {
        append(&answer->thinking, answer->label, answer->n_label_bytes_seen);
        answer->drops_whitespace = false;
    }
    answer->in_label = false;
}

static void put_character(struct answer *answer, const char *bytes, size_t n_bytes)
{
    bool is_added_space = answer->drops_first_space && bytes[0] == ' ';
    answer->drops_first_space = false;
    if (answer->in_label && bytes[0] == answer->label[answer->n_label_bytes_seen]) {
        answer->in_label = answer->label[++answer->n_label_bytes_seen] != '\0';
        return;
    }
    abandon_label(answer);
    if (is_added_space || (answer->drops_whitespace && is_whitespace(bytes[0])))
        return;
    answer->drops_whitespace = false;
    answer->has_begun |= !answer->in_thought && !is_whitespace(bytes[0]);
    append(answer->in_thought ? &answer->thinking : &answer->text, bytes, n_bytes);
}

/* One U+FFFD for the valid start of a character, as the Unicode standard recommends. */
static void abandon_character(struct answer *answer)
{
    if (answer->n_partial > 0)
        put_character(answer, REPLACEMENT, REPLACEMENT_BYTES);
    answer->n_partial = 0;
}

/* 0 for a byte that starts no character, and for NUL, which would cut a C string short. */
static size_t character_bytes(uint8_t first)
{
    if (first < 0x80)
        return first != 0;
    if (first < 0xc2 || first > 0xf4)
        return 0;
    return first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

static void put_byte(struct answer *answer, char byte)
{
    if (!utf8_continues(answer->n_partial == 1 ? (uint8_t)answer->partial[0] : 0, (uint8_t)byte))
        abandon_character(answer);
    answer->partial[answer->n_partial++] = byte;
    size_t n_needed = character_bytes((uint8_t)answer->partial[0]);
    if (n_needed == 0) {
        abandon_character(answer);
    } else if (answer->n_partial == n_needed) {
        put_character(answer, answer->partial, n_needed);
        answer->n_partial = 0;
    }
}

/* Finds the first place where a stop string starts: one that is complete if there is any, and else one that
 * the end of the text cuts short. Stop strings are valid UTF-8, so that place is between characters. */
static void settle_text(struct answer *answer)
{
    struct answer_stream *text = &answer->text;
    size_t first_doubt = text->n_bytes;
    for (size_t at = text->n_ready; at < text->n_bytes; at++) {
        for (size_t i = 0; i < answer->n_stops; i++) {
            size_t n_stop_bytes = strlen(answer->stops[i]), n_left = text->n_bytes - at;
            if (memcmp(text->bytes + at, answer->stops[i], min_size(n_stop_bytes, n_left)) != 0)
                continue;
            if (n_stop_bytes <= n_left) {
                text->n_ready = text->n_bytes = at;
                answer->stopped = true;
                return;
            }
            first_doubt = min_size(first_doubt, at);
        }
    }
    text->n_ready = first_doubt;
}

static void settle(struct answer *answer)
{
    struct answer_stream *thinking = &answer->thinking;
    size_t end = thinking->n_bytes;
    while (end > thinking->n_ready && thinking->n_bytes - end < MAX_HELD_WHITESPACE &&
           is_whitespace(thinking->bytes[end - 1]))
        end--;
    thinking->n_ready = end;
    settle_text(answer);
}

/* Before a marker or the end, neither of which can complete a character or a label. */
static void break_off(struct answer *answer)
{
    abandon_character(answer);
    abandon_label(answer);
    settle(answer);
}

void answer_add(struct answer *answer, const char *piece, size_t n_bytes)
{
    for (size_t i = 0; i < n_bytes; i++)
        put_byte(answer, piece[i]);
    settle(answer);
}

void answer_open_thought(struct answer *answer)
{
    break_off(answer);
    if (answer->in_thought)
        return;
    answer->in_thought = answer->drops_whitespace = true;
    answer->in_label = answer->label[0] != '\0';
    answer->n_label_bytes_seen = 0;
}

void answer_close_thought(struct answer *answer)
{
    break_off(answer);
    answer->thinking.n_bytes = answer->thinking.n_ready;
    answer->in_thought = false;
    answer_skip_markup(answer);
}

void answer_skip_markup(struct answer *answer)
{
    answer->drops_whitespace = !answer->has_begun;
}

void answer_finish(struct answer *answer)
{
    if (!answer->stopped)
        break_off(answer);
    answer->text.n_ready = answer->text.n_bytes;
    answer->thinking.n_ready = answer->thinking.n_bytes;
}

static void drop_ready(struct answer_stream *stream)
{
    stream->n_bytes -= stream->n_ready;
    memmove(stream->bytes, stream->bytes + stream->n_ready, stream->n_bytes);
    stream->n_ready = 0;
}

void answer_drop_ready(struct answer *answer)
{
    drop_ready(&answer->text);
    drop_ready(&answer->thinking);
}
