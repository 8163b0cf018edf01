/* What the files of the interpreter share. All memory is one block, with strings growing from its start and
 * all else from its end. Nothing needs releasing, so a failure jumps straight back to the entry point. */
#ifndef SLM_JINJA_INTERPRETER_H
#define SLM_JINJA_INTERPRETER_H

#include <setjmp.h>

#include "base/arena.h"
#include "jinja/jinja.h"

#define JINJA_MAX_ARGUMENTS 12
#define UNDEFINED ((struct jinja_value){ .kind = JINJA_UNDEFINED })

/* `a`, `b` and `c` are the children. Statements, items, arguments and names are lists, linked by `next`. */
enum node_kind {
    NODE_CONSTANT, /* a: the string literal before this one in the source */
    NODE_NAME,
    NODE_LIST,
    NODE_DICT,
    NODE_KEYWORD, /* name=a */
    NODE_ITEM,    /* a[b], a.b */
    NODE_SLICE,   /* a[b], with b a list of three */
    NODE_CALL,    /* name(b) */
    NODE_FILTER,  /* a | name(b), a.name(b) */
    NODE_TEST,    /* a is name(b); the comparisons too */
    NODE_ARITHMETIC,
    NODE_NOT,
    NODE_AND,
    NODE_OR,
    NODE_CHOICE, /* b if a else c */
    NODE_BLOCK,  /* the output of the statements a */
    NODE_PRINT,
    NODE_IF,    /* a, then b, else c */
    NODE_FOR,   /* a: the items, and then the condition; b: the names; c: the body and else, as two blocks */
    NODE_SET,   /* b = a */
    NODE_MACRO, /* name(b), with the body a */
    NODE_BREAK,
    NODE_CONTINUE,
};

struct jinja_node {
    enum node_kind kind;
    uint32_t line;
    struct jinja_value value; /* a constant, or else the name */
    struct jinja_node *a, *b, *c, *next;
};

struct jinja_scope {
    struct binding *bindings;
    struct jinja_scope *parent;
};

struct jinja {
    struct arena arena;
    char *memory;
    uint8_t *own_bits; /* one for each byte of memory */
    size_t n_bytes, low, high;
    size_t parsed_low, parsed_high;
    const struct jinja_node *body;
    struct jinja_node *last_literal;

    jmp_buf on_failure;
    struct error *err;
    uint32_t line, depth;
    uint64_t n_steps;
    struct jinja_scope *globals;
};

struct arguments {
    struct slice function;
    struct jinja_value values[JINJA_MAX_ARGUMENTS];
    const struct jinja_node *keywords[JINJA_MAX_ARGUMENTS]; /* NULL for a positional one */
    size_t n_values;
};

_Noreturn void jinja_fail(struct jinja *j, const char *format, ...) __attribute__((format(printf, 2, 3)));
void jinja_count_steps(struct jinja *j, uint64_t n_steps);
/* Guards a recursion; the caller lowers j->depth again. */
void jinja_descend(struct jinja *j);
void *jinja_allocate(struct jinja *j, size_t n_items, size_t item_bytes);
/* A string is built by noting j->low, appending, and then taking all since. */
void jinja_append(struct jinja *j, struct slice text);
void jinja_append_as(struct jinja *j, struct slice text, bool is_own);
struct jinja_value jinja_since(struct jinja *j, size_t start);

const struct jinja_node *jinja_parse(struct jinja *j, struct slice source);

bool value_is_true(struct jinja_value value);
bool value_is_number(struct jinja_value value);
double value_real(struct jinja *j, struct jinja_value value);
int64_t value_integer(struct jinja *j, struct jinja_value value);
bool value_equals(struct jinja *j, struct jinja_value a, struct jinja_value b);
int value_compare(struct jinja *j, struct jinja_value a, struct jinja_value b);
bool value_contains(struct jinja *j, struct jinja_value whole, struct jinja_value part);
/* What a loop would go through. None is empty, as it is to selectattr and map in Jinja. */
struct jinja_value value_list(struct jinja *j, struct jinja_value value);
size_t value_length(struct jinja *j, struct jinja_value value);
struct jinja_value value_item(struct jinja *j, struct jinja_value whole, struct jinja_value key);
struct jinja_value value_slice(struct jinja *j, struct jinja_value whole, const struct jinja_value bounds[3]);
/* As Python's str(). */
struct slice value_text(struct jinja *j, struct jinja_value value);
/* The offset of `part`, or SIZE_MAX. */
size_t text_find(struct jinja *j, struct slice text, struct slice part);

struct notation {
    bool is_json; /* or else Python's */
    struct slice comma, colon;
    int64_t indent; /* -1: all on one line */
    bool is_ascii;  /* JSON with escapes for all other characters */
};
void value_append(struct jinja *j, struct jinja_value value, const struct notation *notation, int64_t level);

void scope_set(struct jinja *j, struct jinja_scope *scope, struct slice name, struct jinja_value value);
struct jinja_value scope_get(struct jinja *j, const struct jinja_scope *scope, struct slice name);

/* The argument with this keyword, or else at this position; undefined if there is none. */
struct jinja_value argument(const struct arguments *args, size_t position, const char *keyword);
/* Filters and methods, whose subject is the first argument; and the global functions. */
struct jinja_value builtin_call(struct jinja *j, const struct arguments *args);
bool builtin_test(struct jinja *j, struct slice name, struct jinja_value subject, struct jinja_value other);

#endif
