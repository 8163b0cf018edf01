/* Collects text until a marker comes, then encodes it. */
#include "text/transcript.h"

#include <stdio.h>

static void flush(struct transcript *out, bool strips_end)
{
    struct slice text = { out->text + out->start, out->n_bytes - out->start };
    if (out->strips)
        text = utf8_skip_space(text);
    if (strips_end)
        text = utf8_drop_space(text);
    out->n_bytes = out->start;
    if (!out->list)
        transcript_text(out, text);
    else if (!out->failed)
        out->failed =
            tokenizer_encode(out->tokenizer, text.text, text.n_bytes, ENCODE_TEXT, out->list, out->err) < 0;
}

void transcript_marker(struct transcript *out, int32_t id)
{
    flush(out, tokenizer_strips_before(out->tokenizer, id));
    if (out->list) {
        token_list_add(out->list, id);
    } else {
        const struct slice bracket = { &(char){ TRANSCRIPT_MARKER }, 1 };
        transcript_text(out, bracket);
        transcript_text(out, tokenizer_text(out->tokenizer, id));
        transcript_text(out, bracket);
    }
    out->start = out->n_bytes;
    out->strips = tokenizer_strips_after(out->tokenizer, id);
}

void transcript_markup_slice(struct transcript *out, struct slice markup)
{
    while (markup.n_bytes > 0) {
        size_t n_bytes;
        int32_t id = tokenizer_match_marker(out->tokenizer, markup, &n_bytes);
        if (id >= 0)
            transcript_marker(out, id);
        else
            transcript_text(out, (struct slice){ markup.text, 1 });
        markup = slice_from(markup, id >= 0 ? n_bytes : 1);
    }
}

void transcript_markup(struct transcript *out, const char *markup)
{
    transcript_markup_slice(out, slice_of(markup));
}

void transcript_text(struct transcript *out, struct slice text)
{
    if (text.n_bytes > out->capacity - out->n_bytes)
        transcript_refuse(out, "a turn of the chat is longer than %zu bytes once it is formatted",
                          out->capacity - TOKENIZER_SLACK_BYTES);
    if (out->failed || text.n_bytes == 0)
        return;
    memmove(out->text + out->n_bytes, text.text, text.n_bytes);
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
    flush(out, false);
    return out->failed ? -1 : 0;
}
