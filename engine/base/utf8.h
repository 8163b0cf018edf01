/* Checking and walking UTF-8. */
#ifndef SLM_BASE_UTF8_H
#define SLM_BASE_UTF8_H

#include <stddef.h>
#include <stdint.h>

#include "base/slice.h"

/* The length of the longest valid prefix: n_bytes if all of the text is valid. */
size_t utf8_valid_bytes(const char *text, size_t n_bytes);

/* Whether `byte` can go on with a character. `lead` is its first byte if this is its second, and else 0: the
 * range of the second rules out overlong forms, surrogates and values past U+10FFFF. */
static inline bool utf8_continues(uint8_t lead, uint8_t byte)
{
    uint8_t lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    return byte >= lowest && byte <= highest;
}

/* The functions below take valid text only. */

static inline size_t utf8_char_bytes(char lead)
{
    unsigned char byte = (unsigned char)lead;
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/* The code point of the character that starts at `text`. */
int32_t utf8_decode(const char *text);
/* Without its leading White_Space, as the tokenizers library strips after a marker. */
struct slice utf8_skip_space(struct slice slice);
/* Without its trailing White_Space. */
struct slice utf8_drop_space(struct slice slice);
/* Without blanks at either end, as Jinja's `trim` does: White_Space, and U+001C to U+001F. */
struct slice utf8_trim(struct slice slice);

#endif
