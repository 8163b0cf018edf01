/* Splitting a text into words, and counting its n-grams. */
#include "adapter/features.h"

#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/hash.h"
#include "base/utf8.h"
#include "base/util.h"

#define MAX_NGRAM_CHARS 5
#define NGRAMS_PER_BYTE (MAX_NGRAM_CHARS - 1 + 2) /* the runs that end there, a word and a pair */
#define AFFIX_CHARS 3

enum char_kind { CHAR_OTHER, CHAR_LOWER, CHAR_UPPER, CHAR_DIGIT };

/* Scripts of wide characters put no spaces between words, so each character is one. */
static enum char_kind kind_at(struct slice text, size_t at)
{
    int32_t c = at < text.n_bytes ? utf8_decode(text.text + at) : ' ';
    utf8proc_category_t category = utf8proc_category(c);
    if (category == UTF8PROC_CATEGORY_ND)
        return CHAR_DIGIT;
    if (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_ME || utf8proc_charwidth(c) > 1)
        return CHAR_OTHER;
    return category == UTF8PROC_CATEGORY_LU ? CHAR_UPPER : CHAR_LOWER;
}

static bool is_letter(enum char_kind kind)
{
    return kind == CHAR_LOWER || kind == CHAR_UPPER;
}

/* So that no part of -5, of 0.5 or of 1,500 passes for a number of its own. */
static bool leads_digit(struct slice text, size_t at, const char *marks)
{
    return at < text.n_bytes && text.text[at] && strchr(marks, text.text[at]) &&
           kind_at(text, at + 1) == CHAR_DIGIT;
}

static size_t measure_word(struct slice text, bool follows_word)
{
    size_t end = utf8_char_bytes(*text.text);
    bool is_number = kind_at(text, 0) == CHAR_DIGIT || (!follows_word && leads_digit(text, 0, "-."));
    while (is_number ? kind_at(text, end) == CHAR_DIGIT || leads_digit(text, end, ".,")
                     : is_letter(kind_at(text, 0)) && is_letter(kind_at(text, end)))
        end += utf8_char_bytes(text.text[end]);
    return end;
}

static struct word describe_word(struct slice text)
{
    struct word word = { .text = text };
    int32_t last[AFFIX_CHARS] = { 0 };
    enum char_kind previous = CHAR_OTHER;
    for (size_t at = 0, n_chars = 0; at < text.n_bytes; at += utf8_char_bytes(text.text[at])) {
        int32_t c = utf8proc_tolower(utf8_decode(text.text + at));
        word.lower = hash_add(word.lower, (uint64_t)c);
        if (n_chars++ <= AFFIX_CHARS)
            word.prefix = word.lower;
        memmove(last + 1, last, sizeof last - sizeof *last);
        last[0] = c;
        if (at == 0 || kind_at(text, at) != previous)
            word.shape = hash_add(word.shape, previous = kind_at(text, at));
    }
    for (size_t i = 0; i < AFFIX_CHARS; i++)
        word.suffix = hash_add(word.suffix, (uint64_t)last[i]);
    return word;
}

static struct slice part_read(struct slice text)
{
    return (struct slice){ text.text,
                           utf8_valid_bytes(text.text, min_size(text.n_bytes, FEATURES_MAX_BYTES)) };
}

struct word *words_split(struct slice text, size_t *n_words)
{
    struct slice rest = part_read(text);
    bool is_cut = rest.n_bytes < text.n_bytes;
    struct word *words = malloc((rest.n_bytes + 1) * sizeof *words);
    if (!words)
        return NULL;
    size_t n = 0;
    for (const char *word_end = ""; (rest = utf8_skip_space(rest)).n_bytes > 0; n++) {
        words[n] = describe_word((struct slice){ rest.text, measure_word(rest, rest.text == word_end) });
        bool is_mark = words[n].text.n_bytes == 1 && kind_at(rest, 0) == CHAR_OTHER;
        rest = slice_from(rest, words[n].text.n_bytes);
        word_end = is_mark ? word_end : rest.text;
    }
    *n_words = n - (is_cut && n > 0); /* the last may be only the start of one */
    words[*n_words] = (struct word){ 0 };
    return words;
}

/* Those that end with this character. `window` has the characters since the last space, the latest first. */
static struct ngram *add_char(struct ngram *out, int32_t *window, int32_t c)
{
    memmove(window + 1, window, (MAX_NGRAM_CHARS - 1) * sizeof *window);
    window[0] = c;
    uint64_t hash = hash_add(0, (uint64_t)c);
    for (size_t i = 1; i < MAX_NGRAM_CHARS && window[i]; i++) {
        hash = hash_add(hash, (uint64_t)window[i]);
        out++->key = (uint32_t)hash;
    }
    return out;
}

static struct ngram *add_chars(struct ngram *out, struct slice text)
{
    while ((text = utf8_skip_space(text)).n_bytes > 0) {
        int32_t window[MAX_NGRAM_CHARS] = { ' ' };
        while (text.n_bytes > 0 && utf8_skip_space(text).text == text.text) {
            out = add_char(out, window, utf8proc_tolower(utf8_decode(text.text)));
            text = slice_from(text, utf8_char_bytes(*text.text));
        }
        out = add_char(out, window, ' ');
    }
    return out;
}

/* The first and the last word each make a pair with the text's edge. NULL without memory. */
static struct ngram *add_words(struct ngram *out, struct slice text)
{
    size_t n_words;
    struct word *words = words_split(text, &n_words);
    if (!words)
        return NULL;
    for (size_t i = 0; i <= n_words; i++) {
        out++->key = (uint32_t)hash_add(hash_add(2, i > 0 ? words[i - 1].lower : 0), words[i].lower);
        if (i < n_words)
            out++->key = (uint32_t)hash_add(1, words[i].lower);
    }
    free(words);
    return out;
}

static int compare_keys(const void *a, const void *b)
{
    uint32_t x = ((const struct ngram *)a)->key, y = ((const struct ngram *)b)->key;
    return (x > y) - (x < y);
}

/* Merges equal keys in place, and returns how many remain. */
static size_t count_keys(struct ngram *ngrams, const struct ngram *end)
{
    size_t n = 0;
    qsort(ngrams, (size_t)(end - ngrams), sizeof *ngrams, compare_keys);
    for (const struct ngram *first = ngrams, *next = first; first < end; first = next) {
        while (next < end && next->key == first->key)
            next++;
        ngrams[n++] = (struct ngram){ first->key, 1 + logf((float)(next - first)) };
    }
    return n;
}

struct ngrams ngrams_count(struct slice text)
{
    struct slice part = part_read(text);
    struct ngram *items = malloc(NGRAMS_PER_BYTE * (part.n_bytes + 1) * sizeof *items);
    if (!items)
        return (struct ngrams){ 0 };
    size_t n_runs = count_keys(items, add_chars(items, part));
    const struct ngram *end = add_words(items + n_runs, text);
    if (end)
        return (struct ngrams){ items, n_runs + count_keys(items + n_runs, end), n_runs };
    free(items);
    return (struct ngrams){ 0 };
}
