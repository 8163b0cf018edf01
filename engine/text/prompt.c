/* Collects text until a marker comes, then encodes it. */
#include "text/prompt.h"

#include <stdio.h>

static void flush(struct prompt *prompt)
{
    struct span text = { prompt->text, prompt->n_bytes };
    if (prompt->strips)
        text = utf8_skip_space(text);
    if (!prompt->failed)
        prompt->failed = tokenizer_encode(prompt->tokenizer, text.text, text.n_bytes, ENCODE_TEXT,
                                          prompt->list, prompt->err) < 0;
    prompt->n_bytes = 0;
}

void prompt_marker(struct prompt *prompt, int32_t id)
{
    flush(prompt);
    token_list_add(prompt->list, id);
    prompt->strips = tokenizer_strips_after(prompt->tokenizer, id);
}

void prompt_markup(struct prompt *prompt, const char *markup)
{
    while (*markup) {
        size_t n_bytes;
        int32_t id = tokenizer_match_marker(prompt->tokenizer, markup, &n_bytes);
        if (id >= 0) {
            prompt_marker(prompt, id);
        } else {
            n_bytes = utf8_char_bytes(*markup);
            prompt_text(prompt, (struct span){ markup, n_bytes });
        }
        markup += n_bytes;
    }
}

void prompt_text(struct prompt *prompt, struct span text)
{
    size_t capacity = tokenizer_capacity_bytes(prompt->tokenizer);
    if (text.n_bytes > capacity - prompt->n_bytes)
        prompt_refuse(prompt, "a turn of the chat is longer than %zu bytes once it is formatted",
                      capacity - TOKENIZER_SLACK_BYTES);
    if (prompt->failed || text.n_bytes == 0)
        return;
    memcpy(prompt->text + prompt->n_bytes, text.text, text.n_bytes);
    prompt->n_bytes += text.n_bytes;
}

/* Not Jansson's encoder, which would allocate, and writes upper-case hex where the templates write lower. */
void prompt_json_string(struct prompt *prompt, struct span text)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    prompt_text(prompt, span_of("\""));
    for (; text.n_bytes > 0; text = span_from(text, utf8_char_bytes(*text.text))) {
        const char *found = memchr(special, *text.text, strlen(special));
        char escape[8] = "";
        if (found)
            snprintf(escape, sizeof escape, "\\%c", letters[found - special]);
        else if ((unsigned char)*text.text < ' ')
            snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)*text.text);
        prompt_text(prompt,
                    *escape ? span_of(escape) : (struct span){ text.text, utf8_char_bytes(*text.text) });
    }
    prompt_text(prompt, span_of("\""));
}

void prompt_trim_since(struct prompt *prompt, size_t start)
{
    struct span kept = utf8_trim((struct span){ prompt->text + start, prompt->n_bytes - start });
    memmove(prompt->text + start, kept.text, kept.n_bytes);
    prompt->n_bytes = start + kept.n_bytes;
}

int prompt_finish(struct prompt *prompt)
{
    flush(prompt);
    return prompt->failed ? -1 : 0;
}
