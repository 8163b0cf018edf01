/* The lexer for strings. Each state that it accepts can still be brought to a valid end. */
#include "schema/quoted.h"

#include <string.h>

#include "base/utf8.h"

static bool move(struct quoted *quoted, enum quoted_part part, uint8_t n_more, uint16_t code)
{
    quoted->part = part;
    quoted->n_more = n_more;
    quoted->code = code;
    return true;
}

static bool begin_character(struct quoted *quoted, uint8_t byte)
{
    quoted->n_characters++;
    if (byte == '\\')
        return move(quoted, QUOTED_ESCAPE, 0, 0);
    if (byte < 0x80)
        return byte >= ' ' && byte != '"';
    return byte >= 0xc2 && byte <= 0xf4 && move(quoted, QUOTED_UTF8, utf8_char_bytes((char)byte) - 1, byte);
}

static bool continue_utf8(struct quoted *quoted, uint8_t byte)
{
    return utf8_continues(quoted->code, byte) &&
           move(quoted, quoted->n_more > 1 ? QUOTED_UTF8 : QUOTED_BETWEEN, quoted->n_more - 1, 0);
}

static bool continue_hex(struct quoted *quoted, char byte)
{
    static const char digits[] = "0123456789abcdefABCDEF";
    const char *digit = byte ? strchr(digits, byte) : NULL;
    if (!digit)
        return false;
    unsigned code = quoted->code << 4 | (digit - digits < 16 ? digit - digits : digit - digits - 6);
    if (quoted->n_more == 4 && quoted->is_low_half && code != 0xd)
        return false;
    if (quoted->n_more == 3 && quoted->is_low_half != (code >= 0xdc && code <= 0xdf))
        return false;
    if (quoted->n_more > 1)
        return move(quoted, QUOTED_HEX, quoted->n_more - 1, code);
    quoted->is_low_half = code >= 0xd800 && code <= 0xdbff;
    return code != 0 && move(quoted, quoted->is_low_half ? QUOTED_PAIR_SLASH : QUOTED_BETWEEN, 0, 0);
}

bool quoted_add(struct quoted *quoted, char byte, bool has_one_spelling)
{
    switch (quoted->part) {
    case QUOTED_BETWEEN:
        return begin_character(quoted, (uint8_t)byte);
    case QUOTED_UTF8:
        return continue_utf8(quoted, (uint8_t)byte);
    case QUOTED_ESCAPE:
        if (byte == 'u' || byte == '/')
            return !has_one_spelling && move(quoted, byte == 'u' ? QUOTED_HEX : QUOTED_BETWEEN, 4, 0);
        return byte && strchr("\"\\bfnrt", byte) && move(quoted, QUOTED_BETWEEN, 0, 0);
    case QUOTED_HEX:
        return continue_hex(quoted, byte);
    case QUOTED_PAIR_SLASH:
        return byte == '\\' && move(quoted, QUOTED_PAIR_U, 0, 0);
    default:
        return byte == 'u' && move(quoted, QUOTED_HEX, 4, 0);
    }
}

char quoted_next_byte(const struct quoted *quoted)
{
    const char *byte = "n01cd\\u\x80\xa0";
    for (struct quoted trial = *quoted; byte[1] && !quoted_add(&trial, *byte, false); trial = *quoted)
        byte++;
    return *byte;
}
