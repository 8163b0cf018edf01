/* A template's memory, its limits and its variables. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "base/util.h"
#include "jinja/interpreter.h"

#define MAX_DEPTH 160
#define MAX_STEPS 20000000
/* Real templates take up to 12 bytes for each of their source, and one without blanks 25. */
#define TREE_BYTES(source_bytes) (4 * KIB + 32 * (source_bytes))

struct binding {
    struct slice name;
    struct jinja_value value;
    struct binding *next;
};

_Noreturn void jinja_fail(struct jinja *j, const char *format, ...)
{
    char cause[160];
    va_list list;
    va_start(list, format);
    vsnprintf(cause, sizeof cause, format, list);
    va_end(list);
    error_format(j->err, ERR_UNSUPPORTED, "line %u of the chat template: %.*s", j->line,
                 (int)utf8_valid_bytes(cause, strlen(cause)), cause);
    longjmp(j->on_failure, 1);
}

void jinja_count_steps(struct jinja *j, uint64_t n_steps)
{
    j->n_steps += n_steps;
    if (j->n_steps > MAX_STEPS)
        jinja_fail(j, "it takes too many steps");
}

void jinja_descend(struct jinja *j)
{
    jinja_count_steps(j, 1);
    if (++j->depth > MAX_DEPTH)
        jinja_fail(j, "it is nested too deeply");
}

static void check_room(struct jinja *j, size_t n_items, size_t item_bytes)
{
    if (n_items > (j->high - j->low) / item_bytes)
        jinja_fail(j, "it needs more than its %zu KiB of memory", (size_t)(j->n_bytes / KIB));
}

void *jinja_allocate(struct jinja *j, size_t n_items, size_t item_bytes)
{
    check_room(j, n_items, item_bytes);
    j->high -= n_items * item_bytes;
    return memset(j->memory + j->high, 0, n_items * item_bytes);
}

bool jinja_is_own(const struct jinja *j, const char *byte)
{
    uintptr_t offset = (uintptr_t)byte - (uintptr_t)j->memory;
    return offset < j->low && j->own_bits[offset / 8] >> offset % 8 & 1;
}

static void append_byte(struct jinja *j, char byte, bool is_own)
{
    uint8_t *bits = &j->own_bits[j->low / 8], bit = (uint8_t)(1 << j->low % 8);
    *bits = is_own ? *bits | bit : *bits & ~bit;
    j->memory[j->low++] = byte;
}

void jinja_append(struct jinja *j, struct slice text)
{
    check_room(j, text.n_bytes, 1);
    for (size_t i = 0; i < text.n_bytes; i++)
        append_byte(j, text.text[i], jinja_is_own(j, text.text + i));
}

void jinja_append_as(struct jinja *j, struct slice text, bool is_own)
{
    check_room(j, text.n_bytes, 1);
    for (size_t i = 0; i < text.n_bytes; i++)
        append_byte(j, text.text[i], is_own);
}

struct jinja_value jinja_since(struct jinja *j, size_t start)
{
    return jinja_string((struct slice){ j->memory + start, j->low - start });
}

struct jinja_value jinja_own(struct jinja *j, struct slice text)
{
    size_t start = j->low;
    jinja_append_as(j, text, true);
    return jinja_since(j, start);
}

/* The newest string grows in place, so a chain of additions copies each part once. */
struct jinja_value jinja_concatenate(struct jinja *j, struct jinja_value left, struct jinja_value right)
{
    struct slice second = value_text(j, right), first = value_text(j, left);
    if (first.n_bytes == 0 || second.n_bytes == 0)
        return jinja_string(first.n_bytes > 0 ? first : second);
    if (first.text + first.n_bytes != j->memory + j->low)
        jinja_append(j, first);
    jinja_append(j, second);
    return jinja_since(j, j->low - second.n_bytes - first.n_bytes);
}

struct jinja_value jinja_container(struct jinja *j, enum jinja_kind kind, size_t capacity)
{
    size_t item_bytes = (kind == JINJA_DICT ? 2 : 1) * sizeof(struct jinja_value);
    return (struct jinja_value){ kind, .items = jinja_allocate(j, capacity, item_bytes) };
}

static struct binding *find_binding(struct jinja *j, const struct jinja_scope *scope, struct slice name)
{
    struct binding *binding = scope->bindings;
    size_t n_passed = 0;
    for (; binding && !slice_equals(binding->name, name); binding = binding->next)
        n_passed++;
    jinja_count_steps(j, n_passed / 4);
    return binding;
}

void scope_set(struct jinja *j, struct jinja_scope *scope, struct slice name, struct jinja_value value)
{
    struct binding *binding = find_binding(j, scope, name);
    if (!binding) {
        binding = jinja_allocate(j, 1, sizeof *binding);
        *binding = (struct binding){ .name = name, .next = scope->bindings };
        scope->bindings = binding;
    }
    binding->value = value;
}

struct jinja_value scope_get(struct jinja *j, const struct jinja_scope *scope, struct slice name)
{
    for (; scope; scope = scope->parent) {
        const struct binding *binding = find_binding(j, scope, name);
        if (binding)
            return binding->value;
    }
    return UNDEFINED;
}

void jinja_define(struct jinja *j, const char *name, struct jinja_value value)
{
    scope_set(j, j->globals, slice_of(name), value);
}

struct slice jinja_literal(const struct jinja *j, size_t index)
{
    const struct jinja_node *node = j->last_literal;
    for (; node && index > 0; index--)
        node = node->a;
    return node ? node->value.string : (struct slice){ NULL, 0 };
}

static int parse(struct jinja *j, struct slice source, struct error *err)
{
    j->err = err;
    if (setjmp(j->on_failure))
        return -1;
    j->body = jinja_parse(j, source);
    j->parsed_low = j->low;
    j->parsed_high = j->high;
    return 0;
}

static void lay_out(struct jinja *j, struct arena *arena)
{
    j->own_bits = arena_take(arena, j->n_bytes / 8);
    j->memory = arena_take(arena, j->n_bytes);
}

int jinja_open(struct jinja **out, struct slice source, size_t work_bytes, struct error *err)
{
    if (source.n_bytes > JINJA_MAX_SOURCE_BYTES)
        return error_set(err, ERR_UNSUPPORTED, "the chat template has more than %d bytes",
                         JINJA_MAX_SOURCE_BYTES);
    if (utf8_valid_bytes(source.text, source.n_bytes) < source.n_bytes)
        return error_set(err, ERR_UNSUPPORTED, "the chat template is not UTF-8");
    struct jinja *j = calloc(1, sizeof *j);
    if (!j)
        return error_set(err, ERR_MEMORY, "no memory for the chat template");
    j->n_bytes = j->high = (TREE_BYTES(source.n_bytes) + work_bytes) / 8 * 8;
    struct arena measure = { 0 };
    lay_out(j, &measure);
    if (arena_open(&j->arena, measure.used_bytes, err) == 0) {
        lay_out(j, &j->arena);
        if (parse(j, source, err) == 0) {
            *out = j;
            return 0;
        }
    }
    jinja_close(j);
    return -1;
}

void jinja_close(struct jinja *j)
{
    if (j)
        arena_close(&j->arena);
    free(j);
}

uint64_t jinja_bytes(const struct jinja *j)
{
    return sizeof *j + j->arena.n_bytes;
}
