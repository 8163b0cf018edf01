/* Finding a phrase between the ends of words. In a script without spaces, a word may end anywhere. */
#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "daemon/search/terms.h"
#include "tools/slmctl/score/cases.h"

static void note_word(void *context, enum term_kind kind, const char *term)
{
    (void)term;
    *(bool *)context = kind == TERM_WORD;
}

/* Whether the character is a letter or digit of a script with spaces, as the search of manuals sees it. */
static bool is_of_word(const char *character)
{
    bool is_word = *character == '_';
    terms_scan(character, utf8_char_bytes(*character), note_word, &is_word);
    return is_word;
}

static bool is_digit(char c)
{
    return isdigit((unsigned char)c);
}

/* The point of 3.15, or the comma of 19,200. */
static bool is_within_number(const char *text, const char *at)
{
    return (*at == '.' || *at == ',') && at > text && is_digit(at[-1]) && is_digit(at[1]);
}

/* Whether `at` lies between words. A unit may touch its number, as in 18Nm. */
static bool is_boundary(const char *text, const char *at)
{
    if (at == text || !*at)
        return true;
    const char *before = at - 1;
    while (utf8_continues(0, (uint8_t)*before))
        before--;
    if (is_digit(*before))
        return !is_digit(*at) && !is_within_number(text, at);
    return !is_within_number(text, before) && !(is_of_word(before) && is_of_word(at));
}

/* By way of the capital, which the two small sigmas share. */
static int32_t fold(const char *character)
{
    return utf8proc_tolower(utf8proc_toupper(utf8_decode(character)));
}

/* Where the phrase ends in a text that starts with it; else NULL. */
static const char *skip_phrase(const char *phrase, const char *end, const char *text)
{
    for (; phrase < end; phrase += utf8_char_bytes(*phrase), text += utf8_char_bytes(*text)) {
        if (!*text || fold(phrase) != fold(text))
            return NULL;
    }
    return text;
}

bool phrase_is_in(const char *phrase, const char *text)
{
    size_t n_bytes = strlen(phrase);
    bool may_go_on = n_bytes > 1 && phrase[n_bytes - 1] == '*';
    for (const char *at = text; *at; at += utf8_char_bytes(*at)) {
        const char *end = skip_phrase(phrase, phrase + n_bytes - may_go_on, at);
        if (end && is_boundary(text, at) && (may_go_on || is_boundary(text, end)))
            return true;
    }
    return false;
}
