/* Codes are compared in one spelling, in which P-007 is p<7> and -1,500 is -<1><500>. */
#include "schema/input.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "schema/date.h"

#define MAX_CODE_BYTES (3 * INPUT_MAX_SOUGHT_BYTES)

struct code {
    char text[MAX_CODE_BYTES + 1];
    size_t n_bytes;
    bool in_number;
};

struct reader {
    const struct input *input;
    size_t n_read_ids;
    struct slice piece;
    bool reads_months; /* by their English names, as codes */
};

/* -1 at the end. A marker reads as a space. */
static int read_byte(struct reader *reader)
{
    if (reader->piece.n_bytes == 0) {
        if (reader->n_read_ids == reader->input->n_ids)
            return -1;
        int32_t id = reader->input->ids[reader->n_read_ids++];
        const struct token_table *tokens = reader->input->tokens;
        reader->piece = tokens->heads[id] != 0 ? token_table_piece(tokens, id) : slice_of(" ");
    }
    uint8_t byte = reader->piece.text[0];
    reader->piece = slice_from(reader->piece, 1);
    return byte;
}

void input_scan(const struct input *input, const char *(*take)(void *context, const char *text),
                void *context)
{
    struct reader reader = { .input = input };
    char ahead[INPUT_MAX_SOUGHT_BYTES + 1];
    for (size_t n_bytes = 0;;) {
        for (int byte; n_bytes < INPUT_MAX_SOUGHT_BYTES && (byte = read_byte(&reader)) >= 0;)
            ahead[n_bytes++] = (char)(byte ? byte : ' ');
        if (n_bytes == 0)
            return;
        ahead[n_bytes] = '\0';
        const char *rest = take(context, ahead);
        n_bytes -= (size_t)(rest - ahead);
        memmove(ahead, rest, n_bytes);
    }
}

bool input_contains(const struct input *input, struct slice text)
{
    struct reader reader = { .input = input };
    char latest[INPUT_MAX_SOUGHT_BYTES] = "";
    for (int byte; (byte = read_byte(&reader)) >= 0;) {
        memmove(latest, latest + 1, text.n_bytes - 1);
        latest[text.n_bytes - 1] = (char)byte;
        if (strncasecmp(latest, text.text, text.n_bytes) == 0)
            return true;
    }
    return false;
}

static void put(struct code *code, int byte)
{
    if (code->n_bytes < MAX_CODE_BYTES)
        code->text[code->n_bytes++] = (char)byte;
}

static void add_byte(struct code *code, int byte)
{
    bool is_digit = isdigit(byte);
    if (is_digit != code->in_number)
        put(code, is_digit ? '<' : '>');
    else if (is_digit && strcmp(code->text + code->n_bytes - 2, "<0") == 0)
        code->n_bytes--;
    if (isalnum(byte) || (byte == '-' && code->n_bytes == 0))
        put(code, tolower(byte));
    code->in_number = is_digit;
}

/* Its last number is left open. */
static struct code code_of(struct slice text)
{
    struct code code = { 0 };
    for (size_t i = 0; i < text.n_bytes; i++)
        add_byte(&code, (uint8_t)text.text[i]);
    return code;
}

/* After a number, a code goes on in 1,500, 7:15 and 7 pm, and ends in p-101,high and p-101/flow. */
static bool continues_number(struct reader ahead, int byte)
{
    if (byte != ' ')
        return strchr(",./:", byte) && isdigit(read_byte(&ahead));
    for (const char *letter = "pm"; *letter; letter++)
        if (tolower(read_byte(&ahead)) != *letter)
            return false;
    return !isalnum(read_byte(&ahead));
}

/* May is the 5 of a date. */
static void number_month(struct code *code)
{
    const char *rest = code->text;
    int month = date_read_month(&rest);
    if (month > 0 && *rest == '\0')
        code->n_bytes = (size_t)snprintf(code->text, sizeof code->text, "<%d>", month);
}

static bool read_code(struct reader *reader, struct code *code)
{
    for (int byte = 0; byte >= 0;) {
        *code = (struct code){ 0 };
        while ((byte = read_byte(reader)) > 0 && (isalnum(byte) || byte == '-' || byte == '_' ||
                                                  (code->in_number && continues_number(*reader, byte))))
            add_byte(code, byte);
        add_byte(code, ' ');
        if (reader->reads_months)
            number_month(code);
        if (strchr(code->text, '<'))
            return true;
    }
    return false;
}

bool input_is_begun(const struct input *input, struct slice text)
{
    struct reader reader = { .input = input };
    struct code begun = code_of(text), code;
    const char *number = strrchr(begun.text, '<');
    if (number && !begun.in_number)
        strchr(number, '>')[1] = '\0';
    while (begun.n_bytes > 0 && read_code(&reader, &code))
        if (number ? strstr(code.text, number) != NULL
                   : strcspn(code.text, "<") == begun.n_bytes &&
                         memcmp(code.text, begun.text, begun.n_bytes) == 0)
            return true;
    return false;
}

/* One of two digits or more. */
static bool share_number(const struct code *code, const struct code *other)
{
    for (const char *number = code->text; (number = strchr(number, '<')); number++) {
        size_t n_bytes = strcspn(number, ">") + 1;
        if (n_bytes > strlen("<0>") && memmem(other->text, other->n_bytes, number, n_bytes))
            return true;
    }
    return false;
}

bool input_is_altered(const struct input *input, struct slice text, bool was_copying)
{
    struct reader reader = { .input = input };
    struct code whole = code_of(text), code;
    add_byte(&whole, ' ');
    reader.reads_months = *whole.text == '<' && strcspn(whole.text, ">") == strlen("<2026");
    struct code left = whole; /* of which the input's codes are struck out */
    bool has_source = false;
    while (read_code(&reader, &code)) {
        bool are_tags = isalpha((uint8_t)*code.text) && isalpha((uint8_t)*whole.text);
        has_source |= was_copying || are_tags || share_number(&code, &whole);
        for (const char *at = whole.text; (at = strstr(at, code.text)); at++)
            memset(left.text + (at - whole.text), ' ', code.n_bytes);
    }
    const char *last_struck = strrchr(left.text, ' '), *zero = strchr(left.text, '0');
    return has_source && (!last_struck || strpbrk(left.text, "123456789") || (zero && zero < last_struck));
}
