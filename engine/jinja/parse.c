/* From a template's source to its tree, by recursive descent over the characters. */
#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "base/util.h"
#include "jinja/interpreter.h"

#define BLANKS " \t\n\v\f"

struct parser {
    struct jinja *j;
    const char *source, *at; /* terminated, and in the template's memory */
    const char *counted;     /* j->line is that of this place */
};

static void count_lines(struct parser *p)
{
    for (; p->counted < p->at; p->counted++)
        p->j->line += *p->counted == '\n';
}

static _Noreturn void refuse(struct parser *p, const char *expected)
{
    count_lines(p);
    jinja_fail(p->j, "expected %s at \"%.*s\"", expected, (int)min_size(strcspn(p->at, "\n"), 24), p->at);
}

static struct jinja_node *new_node(struct parser *p, enum node_kind kind, struct jinja_node *a)
{
    struct jinja_node *node = jinja_allocate(p->j, 1, sizeof *node);
    count_lines(p);
    *node = (struct jinja_node){ .kind = kind, .line = p->j->line, .a = a };
    return node;
}

static struct jinja_node *new_leaf(struct parser *p, enum node_kind kind, struct jinja_value value)
{
    struct jinja_node *node = new_node(p, kind, NULL);
    node->value = value;
    return node;
}

static struct jinja_node *new_pair(struct parser *p, enum node_kind kind, const char *name,
                                   struct jinja_node *a, struct jinja_node *b)
{
    struct jinja_node *node = new_leaf(p, kind, jinja_string(slice_of(name)));
    node->a = a;
    node->b = b;
    return node;
}

/* --- Words and signs --- */

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_name_byte(char byte)
{
    return isalnum((unsigned char)byte) || byte == '_';
}

static char peek(struct parser *p)
{
    p->at += strspn(p->at, BLANKS);
    return *p->at;
}

static bool at_tag_end(struct parser *p)
{
    bool has_sign = peek(p) == '-' || *p->at == '+';
    return starts_with(p->at + has_sign, "%}") || starts_with(p->at + has_sign, "}}");
}

static bool looks_at(struct parser *p, const char *word)
{
    peek(p);
    return starts_with(p->at, word) && !(is_name_byte(*word) && is_name_byte(p->at[strlen(word)]));
}

static bool accept(struct parser *p, const char *word)
{
    if (!looks_at(p, word))
        return false;
    p->at += strlen(word);
    return true;
}

static void expect(struct parser *p, const char *word)
{
    if (!accept(p, word))
        refuse(p, word);
}

static struct jinja_value parse_name(struct parser *p)
{
    if (!is_name_byte(peek(p)))
        refuse(p, "a name");
    struct slice name = { p->at, 0 };
    for (; is_name_byte(*p->at); p->at++)
        name.n_bytes++;
    return jinja_string(name);
}

static void parse_code_point(struct parser *p, size_t n_digits)
{
    char digits[9] = "";
    utf8proc_uint8_t bytes[4];
    if (strspn(p->at, "0123456789abcdefABCDEF") < n_digits)
        refuse(p, "hexadecimal digits");
    int32_t code = (int32_t)min_size(strtoul(memcpy(digits, p->at, n_digits), NULL, 16), INT32_MAX);
    if (code == 0 || !utf8proc_codepoint_valid(code))
        refuse(p, "the code of a character");
    jinja_append_as(p->j, (struct slice){ (char *)bytes, (size_t)utf8proc_encode_char(code, bytes) }, true);
    p->at += n_digits;
}

/* After a backslash. One that starts no escape stands for itself. */
static void parse_escape(struct parser *p)
{
    static const char letters[] = "\\'\"abfnrtv", bytes[] = "\\'\"\a\b\f\n\r\t\v";
    const char *found = memchr(letters, *p->at, sizeof letters - 1);
    size_t n_digits = *p->at == 'x' ? 2 : *p->at == 'u' ? 4 : *p->at == 'U' ? 8 : 0;
    if (isdigit((unsigned char)*p->at))
        refuse(p, "an escape that is not octal");
    bool is_line_end = *p->at == '\n';
    p->at += found || n_digits > 0 || is_line_end;
    if (n_digits > 0)
        parse_code_point(p, n_digits);
    else if (!is_line_end)
        jinja_append_as(p->j, (struct slice){ found ? &bytes[found - letters] : "\\", 1 }, true);
}

/* Adjacent literals are one. */
static struct jinja_node *parse_string(struct parser *p)
{
    size_t start = p->j->low;
    while (peek(p) == '"' || *p->at == '\'') {
        for (char quote = *p->at++; *p->at != quote;) {
            if (!*p->at)
                refuse(p, "the end of a string");
            if (*p->at++ == '\\')
                parse_escape(p);
            else
                jinja_append(p->j, (struct slice){ p->at - 1, 1 });
        }
        p->at++;
    }
    struct jinja_node *node = new_leaf(p, NODE_CONSTANT, jinja_since(p->j, start));
    node->a = p->j->last_literal;
    return p->j->last_literal = node;
}

static struct jinja_value parse_number(struct parser *p)
{
    const char *rest = p->at + strspn(p->at, "0123456789");
    if (*rest == '.' && isdigit((unsigned char)rest[1]))
        return (struct jinja_value){ JINJA_REAL, .real = strtod(p->at, (char **)&p->at) };
    return jinja_integer(strtoll(p->at, (char **)&p->at, 10));
}

/* --- Expressions --- */

static struct jinja_node *parse_expression(struct parser *p);

static struct jinja_node *parse_argument(struct parser *p)
{
    struct jinja_node *node = parse_expression(p);
    if (node->kind == NODE_NAME && accept(p, "=")) {
        node->kind = NODE_KEYWORD;
        node->a = parse_expression(p);
    }
    return node;
}

/* Up to the closing bracket. A dict's keys and values take turns. */
static struct jinja_node *parse_items(struct parser *p, const char *close)
{
    struct jinja_node *first = NULL, **link = &first;
    while (!accept(p, close)) {
        *link = parse_argument(p);
        link = &(*link)->next;
        if (*close == '}') {
            expect(p, ":");
            *link = parse_expression(p);
            link = &(*link)->next;
        }
        if (!looks_at(p, close))
            expect(p, ",");
    }
    return first;
}

static struct jinja_node *parse_arguments(struct parser *p)
{
    return accept(p, "(") ? parse_items(p, ")") : NULL;
}

/* A tuple is taken for a list. */
static struct jinja_node *parse_parenthesis(struct parser *p)
{
    struct jinja_node *first = looks_at(p, ")") ? NULL : parse_expression(p);
    if (first && accept(p, ",")) {
        first->next = parse_items(p, ")");
        return new_node(p, NODE_LIST, first);
    }
    expect(p, ")");
    return first ? first : new_node(p, NODE_LIST, NULL);
}

static struct jinja_node *parse_primary(struct parser *p)
{
    if (peek(p) == '"' || *p->at == '\'')
        return parse_string(p);
    if (isdigit((unsigned char)*p->at))
        return new_leaf(p, NODE_CONSTANT, parse_number(p));
    if (accept(p, "("))
        return parse_parenthesis(p);
    if (accept(p, "["))
        return new_node(p, NODE_LIST, parse_items(p, "]"));
    if (accept(p, "{"))
        return new_node(p, NODE_DICT, parse_items(p, "}"));
    bool is_true = accept(p, "true") || accept(p, "True");
    if (is_true || accept(p, "false") || accept(p, "False"))
        return new_leaf(p, NODE_CONSTANT, jinja_bool(is_true));
    if (accept(p, "none") || accept(p, "None"))
        return new_leaf(p, NODE_CONSTANT, (struct jinja_value){ .kind = JINJA_NONE });
    struct jinja_node *node = new_leaf(p, NODE_NAME, parse_name(p));
    if (peek(p) == '(') {
        node->kind = NODE_CALL;
        node->b = parse_arguments(p);
    }
    return node;
}

static struct jinja_node *parse_bound(struct parser *p)
{
    return peek(p) == ':' || *p->at == ']' ? new_leaf(p, NODE_CONSTANT, UNDEFINED) : parse_expression(p);
}

static struct jinja_node *parse_subscript(struct parser *p, struct jinja_node *whole)
{
    struct jinja_node *node = new_node(p, NODE_ITEM, whole);
    node->b = parse_bound(p);
    if (accept(p, ":")) {
        node->kind = NODE_SLICE;
        node->b->next = parse_bound(p);
        accept(p, ":");
        node->b->next->next = parse_bound(p);
    }
    expect(p, "]");
    return node;
}

static struct jinja_node *parse_filter(struct parser *p, struct jinja_node *subject, struct jinja_value name)
{
    struct jinja_node *node = new_leaf(p, NODE_FILTER, name);
    node->a = subject;
    node->b = parse_arguments(p);
    return node;
}

static struct jinja_node *parse_postfix(struct parser *p)
{
    if (accept(p, "-"))
        return new_pair(p, NODE_ARITHMETIC, "*", parse_primary(p),
                        new_leaf(p, NODE_CONSTANT, jinja_integer(-1)));
    for (struct jinja_node *node = parse_primary(p);;) {
        if (accept(p, "[")) {
            node = parse_subscript(p, node);
        } else if (accept(p, ".")) {
            struct jinja_value key = isdigit((unsigned char)*p->at) ? parse_number(p) : parse_name(p);
            node = peek(p) == '(' && key.kind == JINJA_STRING
                       ? parse_filter(p, node, key)
                       : new_pair(p, NODE_ITEM, "", node, new_leaf(p, NODE_CONSTANT, key));
        } else {
            return node;
        }
    }
}

static struct jinja_node *parse_test(struct parser *p, struct jinja_node *subject)
{
    bool is_negated = accept(p, "not");
    struct jinja_node *node = new_leaf(p, NODE_TEST, parse_name(p));
    node->a = subject;
    if (peek(p) == '(')
        node->b = parse_arguments(p);
    else if ((is_name_byte(*p->at) || (*p->at && strchr("'\"[", *p->at))) && !looks_at(p, "and") &&
             !looks_at(p, "or") && !looks_at(p, "else") && !looks_at(p, "if"))
        node->b = parse_postfix(p);
    return is_negated ? new_node(p, NODE_NOT, node) : node;
}

static struct jinja_node *parse_filters(struct parser *p, struct jinja_node *node)
{
    for (;;) {
        if (accept(p, "|"))
            node = parse_filter(p, node, parse_name(p));
        else if (accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

/* From the loosest to the tightest. */
static const struct level {
    enum node_kind kind;
    const char *signs[9];
} levels[] = {
    { NODE_OR, { "or" } },
    { NODE_AND, { "and" } },
    { NODE_TEST, { "==", "!=", "<=", ">=", "<", ">", "in", "not" } },
    { NODE_ARITHMETIC, { "+", "-" } },
    { NODE_ARITHMETIC, { "~" } },
    { NODE_ARITHMETIC, { "*", "//", "/", "%" } },
};

static const char *accept_sign(struct parser *p, const struct level *level)
{
    for (const char *const *sign = level->signs; *sign && !at_tag_end(p); sign++)
        if (accept(p, *sign))
            return *sign;
    return NULL;
}

static struct jinja_node *parse_level(struct parser *p, const struct level *level)
{
    if (level == levels + COUNT_OF(levels))
        return parse_filters(p, parse_postfix(p));
    jinja_descend(p->j);
    struct jinja_node *node = level->kind == NODE_TEST && accept(p, "not")
                                  ? new_node(p, NODE_NOT, parse_level(p, level))
                                  : parse_level(p, level + 1);
    for (const char *sign; (sign = accept_sign(p, level));) {
        bool is_negated = strcmp(sign, "not") == 0;
        if (is_negated)
            expect(p, sign = "in");
        node = new_pair(p, level->kind, sign, node, parse_level(p, level + 1));
        if (is_negated)
            node = new_node(p, NODE_NOT, node);
        if (level->kind == NODE_TEST && accept_sign(p, level))
            refuse(p, "no chain of comparisons");
    }
    p->j->depth--;
    return node;
}

static struct jinja_node *parse_expression(struct parser *p)
{
    jinja_descend(p->j);
    struct jinja_node *node = parse_level(p, levels);
    while (accept(p, "if")) {
        node = new_pair(p, NODE_CHOICE, "", parse_level(p, levels), node);
        node->c = accept(p, "else") ? parse_expression(p) : NULL;
    }
    p->j->depth--;
    return node;
}

/* --- Statements --- */

/* A minus takes all the white space that follows, and a statement or a comment the end of its line. */
static void close_tag(struct parser *p, const char *close)
{
    char sign = peek(p) == '-' || *p->at == '+' ? *p->at++ : '\0';
    expect(p, close);
    if (sign == '-')
        p->at = utf8_skip_space(slice_of(p->at)).text;
    else if (!sign && *close != '}' && *p->at == '\n')
        p->at++;
}

static struct jinja_node *parse_statements(struct parser *p);

/* From the end of the opening tag to just after the word of the closing one. */
static struct jinja_node *parse_block(struct parser *p, const char *end)
{
    close_tag(p, "%}");
    struct jinja_node *block = new_node(p, NODE_BLOCK, parse_statements(p));
    if (end)
        expect(p, end);
    return block;
}

static struct jinja_node *parse_if(struct parser *p)
{
    jinja_descend(p->j);
    struct jinja_node *node = new_node(p, NODE_IF, parse_expression(p));
    close_tag(p, "%}");
    node->b = parse_statements(p);
    if (accept(p, "elif"))
        node->c = parse_if(p);
    else if (accept(p, "else"))
        node->c = parse_block(p, "endif")->a;
    else
        expect(p, "endif");
    p->j->depth--;
    return node;
}

static struct jinja_node *parse_targets(struct parser *p)
{
    bool is_enclosed = accept(p, "(");
    struct jinja_node *first = parse_postfix(p);
    for (struct jinja_node *last = first; accept(p, ","); last = last->next)
        last->next = parse_postfix(p);
    if (is_enclosed)
        expect(p, ")");
    return first;
}

static struct jinja_node *parse_for(struct parser *p)
{
    struct jinja_node *node = new_pair(p, NODE_FOR, "", NULL, parse_targets(p));
    expect(p, "in");
    node->a = parse_level(p, levels);
    node->a->next = accept(p, "if") ? parse_expression(p) : NULL;
    node->c = parse_block(p, NULL);
    node->c->next = accept(p, "else") ? parse_block(p, NULL) : NULL;
    expect(p, "endfor");
    return node;
}

static struct jinja_node *parse_statement(struct parser *p)
{
    if (accept(p, "if"))
        return parse_if(p);
    if (accept(p, "for"))
        return parse_for(p);
    if (accept(p, "set")) {
        struct jinja_node *targets = parse_targets(p);
        return new_pair(p, NODE_SET, "", accept(p, "=") ? parse_expression(p) : parse_block(p, "endset"),
                        targets);
    }
    if (accept(p, "macro")) {
        struct jinja_node *node = new_leaf(p, NODE_MACRO, parse_name(p));
        node->b = parse_arguments(p);
        node->a = parse_block(p, "endmacro");
        return node;
    }
    if (accept(p, "filter")) {
        struct jinja_node *first = parse_filter(p, NULL, parse_name(p)), *last = parse_filters(p, first);
        first->a = parse_block(p, "endfilter");
        return new_node(p, NODE_PRINT, last);
    }
    if (accept(p, "generation")) /* marks the replies, for training */
        return new_node(p, NODE_PRINT, parse_block(p, "endgeneration"));
    if (accept(p, "break"))
        return new_node(p, NODE_BREAK, NULL);
    if (accept(p, "continue"))
        return new_node(p, NODE_CONTINUE, NULL);
    refuse(p, "if, for, set or macro");
}

/* Up to the next tag, less the white space that the tag takes. */
static struct slice parse_text(struct parser *p)
{
    struct slice text = { p->at, 0 };
    while (*p->at && !(*p->at == '{' && p->at[1] && strchr("{%#", p->at[1])))
        p->at++;
    const char *end = p->at;
    if (*end && end[2] == '-') {
        struct slice kept = utf8_trim((struct slice){ text.text, (size_t)(end - text.text) });
        end = kept.n_bytes > 0 ? kept.text + kept.n_bytes : text.text;
    } else if (*end && end[1] != '{' && end[2] != '+') {
        while (end > text.text && (end[-1] == ' ' || end[-1] == '\t'))
            end--;
        if (end > p->source && end[-1] != '\n')
            end = p->at;
    }
    text.n_bytes = (size_t)(end - text.text);
    return text;
}

static void skip_comment(struct parser *p)
{
    const char *end = strstr(p->at, "#}");
    if (!end)
        refuse(p, "the end of a comment");
    p->at = end - (end > p->at && strchr("+-", end[-1]));
    close_tag(p, "#}");
}

/* Stops at the end of the source, or inside a tag that ends a block. */
static struct jinja_node *parse_statements(struct parser *p)
{
    struct jinja_node *first = NULL, **link = &first;
    jinja_descend(p->j);
    while (*p->at) {
        struct slice text = parse_text(p);
        if (text.n_bytes > 0) {
            *link = new_node(p, NODE_PRINT, new_leaf(p, NODE_CONSTANT, jinja_string(text)));
            link = &(*link)->next;
        }
        if (!*p->at)
            break;
        char tag = p->at[1];
        p->at += p->at[2] == '-' || p->at[2] == '+' ? 3 : 2;
        if (tag == '#') {
            skip_comment(p);
            continue;
        }
        if (tag == '%' && peek(p) && (starts_with(p->at, "end") || starts_with(p->at, "el")))
            break;
        *link = tag == '%' ? parse_statement(p) : new_node(p, NODE_PRINT, parse_expression(p));
        link = &(*link)->next;
        close_tag(p, tag == '%' ? "%}" : "}}");
    }
    p->j->depth--;
    return first;
}

/* Jinja reads every kind of line end as a newline, and drops one at the end of the source. */
const struct jinja_node *jinja_parse(struct jinja *j, struct slice source)
{
    for (const char *byte = source.text, *end = byte + source.n_bytes; byte < end; byte++) {
        if (!*byte)
            jinja_fail(j, "it has a NUL byte");
        if (*byte != '\r' || byte + 1 == end || byte[1] != '\n')
            jinja_append_as(j, (struct slice){ *byte == '\r' ? "\n" : byte, 1 }, true);
    }
    j->low -= j->low > 0 && j->memory[j->low - 1] == '\n';
    jinja_append(j, (struct slice){ "", 1 });
    j->line = 1;
    struct parser p = { j, j->memory, j->memory, j->memory };
    struct jinja_node *block = new_node(&p, NODE_BLOCK, parse_statements(&p));
    if (*p.at)
        refuse(&p, "no more ends of blocks");
    return block;
}
