/* A number is held back until it ends, so that one that is refused has not been streamed. */
#include "schema/printer.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

void printer_start(struct printer *printer)
{
    printer->n_bytes = printer->n_ready = 0;
    printer->in_string = false;
}

struct slice printer_held(const struct printer *printer)
{
    return (struct slice){ printer->text + printer->n_ready, printer->n_bytes - printer->n_ready };
}

static void put(struct printer *printer, char byte)
{
    printer->text[printer->n_bytes++] = byte;
}

/* Keeps the digits, with one before the point and at least one after it. An integer that is too long for 64
 * bits gets a point, without which many readers refuse it. */
static void put_decimal(struct printer *printer, const char *text)
{
    if (*text == '-')
        put(printer, '-');
    text += *text == '-' || *text == '+';
    text += strspn(text, "0");
    if (!isdigit((unsigned char)*text))
        put(printer, '0');
    const char *point = text + strspn(text, "0123456789");
    for (; text < point; text++)
        put(printer, *text);
    if (*point == '\0' || (*point == '.' && !isdigit((unsigned char)point[1]))) {
        put(printer, '.');
        put(printer, '0');
        text += *point == '.';
    }
    for (; *text; text++)
        put(printer, *text);
}

/* The lexer of a state in which the number fits a node of this kind, or NULL. */
static const struct number_lexer *find_fitting(const struct matcher *matcher, enum node_kind kind)
{
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++) {
        const struct schema_node *node = &matcher->schema->nodes[state->node];
        if (state->mode == MODE_NUMBER && node->kind == kind && number_lexer_fits(&state->number, node))
            return &state->number;
    }
    return NULL;
}

/* A number that fits neither kind is one of an enum, and spelt rightly. */
void printer_end_number(struct printer *printer, const struct matcher *matcher)
{
    struct slice held = printer_held(printer);
    const struct number_lexer *number = find_fitting(matcher, NODE_INTEGER);
    int64_t integer;
    if (find_fitting(matcher, NODE_DECIMAL)) {
        char text[NUMBER_MAX_BYTES + 1];
        snprintf(text, sizeof text, "%.*s", (int)held.n_bytes, held.text);
        printer->n_bytes = printer->n_ready;
        put_decimal(printer, text);
    } else if (number && number_lexer_to_integer(number, &integer)) {
        printer->n_bytes = printer->n_ready + sprintf(printer->text + printer->n_ready, "%" PRId64, integer);
    }
    printer->n_ready = printer->n_bytes;
}

static void add_to_string(struct printer *printer, char byte)
{
    put(printer, byte);
    printer->in_string = string_lexer_add(&printer->string, byte, false);
    if (printer->string.state == STRING_BETWEEN)
        printer->n_ready = printer->n_bytes;
}

void printer_add(struct printer *printer, const struct matcher *before, char byte,
                 const struct matcher *after)
{
    if (printer->in_string) {
        add_to_string(printer, byte);
        return;
    }
    if (matcher_modes(after) & 1 << MODE_NUMBER) {
        put(printer, byte);
        return;
    }
    printer_end_number(printer, before);
    if (!json_is_space(byte))
        put(printer, byte);
    if (byte == ',' || byte == ':')
        put(printer, ' ');
    printer->in_string = byte == '"';
    printer->string = (struct string_lexer){ 0 };
    printer->n_ready = printer->n_bytes;
}

void printer_drop_partial_character(struct printer *printer)
{
    printer->n_bytes = printer->n_ready;
    printer->string = (struct string_lexer){ 0 };
}

void printer_drop_ready(struct printer *printer)
{
    printer->n_bytes -= printer->n_ready;
    memmove(printer->text, printer->text + printer->n_ready, printer->n_bytes);
    printer->n_ready = 0;
}
