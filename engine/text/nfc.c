/* NFC from utf8proc's decomposition and composition. The step between them is ours, because utf8proc orders
 * combining marks by exchanging neighbours, which takes minutes on a request made of nothing else. */
#include "text/nfc.h"

#include <assert.h>
#include <string.h>

#include <utf8proc.h>

#define N_CLASSES 256
#define OPTIONS (UTF8PROC_STABLE | UTF8PROC_COMPOSE)
/* A vowel that utf8proc 2.8 takes for an empty final consonant, and deletes after a syllable. */
#define HANGUL_O_YAE 0x11A7

/* Normalization leaves text below U+0300 alone, and every other character has a byte of 0xCC or more. */
static bool is_plain_latin(struct slice text)
{
    for (size_t i = 0; i < text.n_bytes; i++)
        if ((unsigned char)text.text[i] >= 0xCC)
            return false;
    return true;
}

static size_t decompose(struct slice text, int32_t *codes, size_t capacity)
{
    size_t n_codes = 0;
    for (size_t at = 0; at < text.n_bytes; at += utf8_char_bytes(text.text[at])) {
        n_codes += (size_t)utf8proc_decompose_char(utf8_decode(text.text + at), codes + n_codes,
                                                   (utf8proc_ssize_t)(capacity - n_codes), OPTIONS, NULL);
        assert(n_codes <= capacity);
    }
    return n_codes;
}

static uint8_t combining_class(int32_t code)
{
    return (uint8_t)utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort by combining class. */
static void sort_marks(int32_t *marks, size_t n_marks, int32_t *spare)
{
    uint32_t next[N_CLASSES + 1] = { 0 };
    for (size_t i = 0; i < n_marks; i++)
        next[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < N_CLASSES; i++)
        next[i] += next[i - 1];
    for (size_t i = 0; i < n_marks; i++)
        spare[next[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, spare, n_marks * sizeof *marks);
}

static void order_marks(int32_t *codes, size_t n_codes, int32_t *spare)
{
    for (size_t begin = 0, end = 0; begin < n_codes; begin = ++end) {
        while (end < n_codes && combining_class(codes[end]) != 0)
            end++;
        if (end - begin > 1)
            sort_marks(codes + begin, end - begin, spare);
    }
}

static size_t compose(int32_t *codes, size_t n_codes, char *out)
{
    size_t n_bytes = 0;
    for (size_t begin = 0, end = 1; begin < n_codes; begin = end++) {
        while (end < n_codes && codes[end] != HANGUL_O_YAE)
            end++;
        utf8proc_ssize_t n_left =
            utf8proc_normalize_utf32(codes + begin, (utf8proc_ssize_t)(end - begin), OPTIONS);
        for (utf8proc_ssize_t i = 0; i < n_left; i++)
            n_bytes += (size_t)utf8proc_encode_char(codes[begin + (size_t)i], (uint8_t *)out + n_bytes);
    }
    return n_bytes;
}

struct slice nfc_normalize(struct slice text, char *out, uint32_t *work)
{
    if (is_plain_latin(text))
        return text;
    /* Two bytes decompose into three code points at most (U+0390), which leaves half of `work` for sorting.
     */
    int32_t *codes = (int32_t *)work;
    size_t n_codes = decompose(text, codes, text.n_bytes * NFC_MAX_GROWTH / 2);
    order_marks(codes, n_codes, codes + n_codes);
    return (struct slice){ out, compose(codes, n_codes, out) };
}
