/* Collects text until a marker comes, then encodes it. */
#include "text/transcript.h"

#include <stdio.h>

static void flush(struct transcript *out)
{
    struct slice text = { out->text, out->n_bytes };
    if (out->strips)
        text = utf8_skip_space(text);
    if (!out->failed)
        out->failed =
            tokenizer_encode(out->tokenizer, text.text, text.n_bytes, ENCODE_TEXT, out->list, out->err) < 0;
    out->n_bytes = 0;
}

void transcript_marker(struct transcript *out, int32_t id)
{
    flush(out);
    token_list_add(out->list, id);
    out->strips = tokenizer_strips_after(out->tokenizer, id);
}

void transcript_markup(struct transcript *out, const char *markup)
{
    while (*markup) {
        size_t n_bytes;
        int32_t id = tokenizer_match_marker(out->tokenizer, markup, &n_bytes);
        if (id >= 0) {
            transcript_marker(out, id);
        } else {
            n_bytes = utf8_char_bytes(*markup);
            transcript_text(out, (struct slice){ markup, n_bytes });
        }
        markup += n_bytes;
    }
}

void transcript_text(struct transcript *out, struct slice text)
{
    size_t capacity = tokenizer_capacity_bytes(out->tokenizer);
    if (text.n_bytes > capacity - out->n_bytes)
        transcript_refuse(out, "a turn of the chat is longer than %zu bytes once it is formatted",
                          capacity - TOKENIZER_SLACK_BYTES);
    if (out->failed || text.n_bytes == 0)
        return;
    memcpy(out->text + out->n_bytes, text.text, text.n_bytes);
    out->n_bytes += text.n_bytes;
}

void transcript_enclose(struct transcript *out, const char *before, struct slice text, const char *after)
{
    transcript_markup(out, before);
    transcript_text(out, text);
    transcript_markup(out, after);
}

/* Not Jansson's encoder, which would allocate, and writes upper-case hex where the templates write lower. */
void transcript_json_string(struct transcript *out, struct slice text)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    transcript_text(out, slice_of("\""));
    for (; text.n_bytes > 0; text = slice_from(text, utf8_char_bytes(*text.text))) {
        const char *found = memchr(special, *text.text, sizeof special - 1);
        char escape[8] = "";
        if (found)
            snprintf(escape, sizeof escape, "\\%c", letters[found - special]);
        else if ((unsigned char)*text.text < ' ')
            snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)*text.text);
        transcript_text(out, *escape ? slice_of(escape)
                                     : (struct slice){ text.text, utf8_char_bytes(*text.text) });
    }
    transcript_text(out, slice_of("\""));
}

void transcript_trim_since(struct transcript *out, size_t start)
{
    struct slice kept = utf8_trim((struct slice){ out->text + start, out->n_bytes - start });
    memmove(out->text + start, kept.text, kept.n_bytes);
    out->n_bytes = start + kept.n_bytes;
}

int transcript_finish(struct transcript *out)
{
    flush(out);
    return out->failed ? -1 : 0;
}
