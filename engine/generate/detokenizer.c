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

void detokenizer_lay_out(struct detokenizer *detokenizer, size_t max_piece_bytes, struct arena *arena)
{
    /* Each byte of a token, and a character that the token before left unfinished, may be replaced. */
    size_t n_new_bytes = (max_piece_bytes + 1) * REPLACEMENT_BYTES;
    /* So may those of a tool call that was held back, and proves to be none. */
    detokenizer->text.bytes =
        arena_take(arena, ENGINE_MAX_STOP_BYTES + n_new_bytes +
                              (TOOL_MAX_CALL_BYTES + MAX_MARKER_BYTES) * REPLACEMENT_BYTES);
    detokenizer->thinking.bytes =
        arena_take(arena, MAX_HELD_WHITESPACE + DETOKENIZER_MAX_LABEL_BYTES + n_new_bytes);
    detokenizer->stops = arena_take(arena, ENGINE_MAX_STOPS * sizeof *detokenizer->stops);
}

void detokenizer_start(struct detokenizer *detokenizer, const struct detokenizer_rules *rules)
{
    assert(rules->n_stops <= ENGINE_MAX_STOPS && strlen(rules->thought_label) <= DETOKENIZER_MAX_LABEL_BYTES);
    *detokenizer = (struct detokenizer){
        .text.bytes = detokenizer->text.bytes,
        .thinking.bytes = detokenizer->thinking.bytes,
        .stops = detokenizer->stops,
        .n_stops = rules->n_stops,
        .label = rules->thought_label,
        .in_thought = rules->starts_in_thought,
        .drops_whitespace = rules->starts_in_thought,
        .drops_first_space = rules->drops_first_space,
    };
    for (size_t i = 0; i < rules->n_stops; i++)
        snprintf(detokenizer->stops[i], sizeof detokenizer->stops[i], "%s", rules->stops[i]);
}

static bool is_whitespace(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static void append(struct detokenizer_stream *stream, const char *bytes, size_t n_bytes)
{
    memcpy(stream->bytes + stream->n_bytes, bytes, n_bytes);
    stream->n_bytes += n_bytes;
}

/* What looked like the start of the label was the thought itself. */
static void abandon_label(struct detokenizer *detokenizer)
{
    if (detokenizer->in_label && detokenizer->n_label_bytes_seen > 0) {
        append(&detokenizer->thinking, detokenizer->label, detokenizer->n_label_bytes_seen);
        detokenizer->drops_whitespace = false;
    }
    detokenizer->in_label = false;
}

static void put_character(struct detokenizer *detokenizer, const char *bytes, size_t n_bytes)
{
    bool is_added_space = detokenizer->drops_first_space && bytes[0] == ' ';
    detokenizer->drops_first_space = false;
    if (detokenizer->in_label && bytes[0] == detokenizer->label[detokenizer->n_label_bytes_seen]) {
        detokenizer->in_label = detokenizer->label[++detokenizer->n_label_bytes_seen] != '\0';
        return;
    }
    abandon_label(detokenizer);
    if (is_added_space || (detokenizer->drops_whitespace && is_whitespace(bytes[0])))
        return;
    detokenizer->drops_whitespace = false;
    detokenizer->has_begun |= !detokenizer->in_thought && !is_whitespace(bytes[0]);
    append(detokenizer->in_thought ? &detokenizer->thinking : &detokenizer->text, bytes, n_bytes);
}

/* One U+FFFD for the valid start of a character, as the Unicode standard recommends. */
static void abandon_character(struct detokenizer *detokenizer)
{
    if (detokenizer->n_partial > 0)
        put_character(detokenizer, REPLACEMENT, REPLACEMENT_BYTES);
    detokenizer->n_partial = 0;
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

static void put_byte(struct detokenizer *detokenizer, char byte)
{
    if (!utf8_continues(detokenizer->n_partial == 1 ? (uint8_t)detokenizer->partial[0] : 0, (uint8_t)byte))
        abandon_character(detokenizer);
    detokenizer->partial[detokenizer->n_partial++] = byte;
    size_t n_needed = character_bytes((uint8_t)detokenizer->partial[0]);
    if (n_needed == 0) {
        abandon_character(detokenizer);
    } else if (detokenizer->n_partial == n_needed) {
        put_character(detokenizer, detokenizer->partial, n_needed);
        detokenizer->n_partial = 0;
    }
}

/* Finds the first place where a stop string starts: one that is complete if there is any, and else one that
 * the end of the text cuts short. Stop strings are valid UTF-8, so that place is between characters. */
static void settle_text(struct detokenizer *detokenizer)
{
    struct detokenizer_stream *text = &detokenizer->text;
    size_t first_doubt = text->n_bytes;
    for (size_t at = text->n_ready; at < text->n_bytes; at++) {
        for (size_t i = 0; i < detokenizer->n_stops; i++) {
            size_t n_stop_bytes = strlen(detokenizer->stops[i]), n_left = text->n_bytes - at;
            if (memcmp(text->bytes + at, detokenizer->stops[i], min_size(n_stop_bytes, n_left)) != 0)
                continue;
            if (n_stop_bytes <= n_left) {
                text->n_ready = text->n_bytes = at;
                detokenizer->stopped = true;
                return;
            }
            first_doubt = min_size(first_doubt, at);
        }
    }
    text->n_ready = first_doubt;
}

static void settle(struct detokenizer *detokenizer)
{
    struct detokenizer_stream *thinking = &detokenizer->thinking;
    size_t end = thinking->n_bytes;
    while (end > thinking->n_ready && thinking->n_bytes - end < MAX_HELD_WHITESPACE &&
           is_whitespace(thinking->bytes[end - 1]))
        end--;
    thinking->n_ready = end;
    settle_text(detokenizer);
}

/* Before a marker or the end, neither of which can complete a character or a label. */
static void break_off(struct detokenizer *detokenizer)
{
    abandon_character(detokenizer);
    abandon_label(detokenizer);
    settle(detokenizer);
}

void detokenizer_add(struct detokenizer *detokenizer, const char *piece, size_t n_bytes)
{
    for (size_t i = 0; i < n_bytes; i++)
        put_byte(detokenizer, piece[i]);
    settle(detokenizer);
}

void detokenizer_open_thought(struct detokenizer *detokenizer)
{
    break_off(detokenizer);
    if (detokenizer->in_thought)
        return;
    detokenizer->in_thought = detokenizer->drops_whitespace = true;
    detokenizer->in_label = detokenizer->label[0] != '\0';
    detokenizer->n_label_bytes_seen = 0;
}

void detokenizer_close_thought(struct detokenizer *detokenizer)
{
    break_off(detokenizer);
    detokenizer->thinking.n_bytes = detokenizer->thinking.n_ready;
    detokenizer->in_thought = false;
    detokenizer_skip_markup(detokenizer);
}

void detokenizer_skip_markup(struct detokenizer *detokenizer)
{
    detokenizer->drops_whitespace = !detokenizer->has_begun;
}

void detokenizer_finish(struct detokenizer *detokenizer)
{
    if (!detokenizer->stopped)
        break_off(detokenizer);
    detokenizer->text.n_ready = detokenizer->text.n_bytes;
    detokenizer->thinking.n_ready = detokenizer->thinking.n_bytes;
}

static void drop_ready(struct detokenizer_stream *stream)
{
    stream->n_bytes -= stream->n_ready;
    memmove(stream->bytes, stream->bytes + stream->n_ready, stream->n_bytes);
    stream->n_ready = 0;
}

void detokenizer_drop_ready(struct detokenizer *detokenizer)
{
    drop_ready(&detokenizer->text);
    drop_ready(&detokenizer->thinking);
}
