/* Running a template's tree. */
#include "base/util.h"
#include "jinja/interpreter.h"

/* Output is gathered as a list, since other strings are made between its pieces. */
struct piece {
    struct slice text;
    struct piece *next;
};

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

static struct jinja_value evaluate(struct jinja *j, const struct jinja_node *node, struct jinja_scope *scope);
static enum flow execute(struct jinja *j, const struct jinja_node *node, struct jinja_scope *scope,
                         struct piece **last);

static size_t count_nodes(const struct jinja_node *node)
{
    size_t n_nodes = 0;
    for (; node; node = node->next)
        n_nodes++;
    return n_nodes;
}

static struct jinja_value evaluate_items(struct jinja *j, enum jinja_kind kind, const struct jinja_node *node,
                                         struct jinja_scope *scope)
{
    struct jinja_value container = jinja_container(j, JINJA_LIST, count_nodes(node));
    for (; node; node = node->next)
        jinja_add(&container, evaluate(j, node, scope));
    container.kind = kind;
    return container;
}

static struct jinja_value capture(struct jinja *j, const struct jinja_node *block, struct jinja_scope *scope)
{
    struct piece head = { 0 }, *last = &head;
    execute(j, block->a, scope, &last);
    if (head.next == last)
        return jinja_string(last->text);
    size_t start = j->low;
    for (const struct piece *piece = head.next; piece; piece = piece->next)
        jinja_append(j, piece->text);
    return jinja_since(j, start);
}

static struct jinja_value call_macro(struct jinja *j, const struct jinja_node *macro,
                                     const struct arguments *args)
{
    struct jinja_scope scope = { .parent = j->globals };
    size_t position = 0;
    for (const struct jinja_node *parameter = macro->b; parameter; parameter = parameter->next, position++) {
        if (parameter->kind != NODE_NAME && parameter->kind != NODE_KEYWORD)
            jinja_fail(j, "a macro's parameter is not a name");
        struct jinja_value value = UNDEFINED;
        if (position < args->n_values && !args->keywords[position])
            value = args->values[position];
        else if (parameter->a)
            value = evaluate(j, parameter->a, &scope);
        scope_set(j, &scope, parameter->value.string, value);
    }
    for (size_t i = 0; i < args->n_values; i++)
        if (args->keywords[i])
            scope_set(j, &scope, args->keywords[i]->value.string, args->values[i]);
    return capture(j, macro->a, &scope);
}

/* Not inlined, to keep the arguments out of every frame of evaluate. */
static __attribute__((noinline)) struct jinja_value call(struct jinja *j, const struct jinja_node *node,
                                                         struct jinja_scope *scope)
{
    struct arguments args = { .function = node->value.string };
    if (node->a)
        args.values[args.n_values++] = evaluate(j, node->a, scope);
    for (const struct jinja_node *given = node->b; given; given = given->next) {
        if (args.n_values == JINJA_MAX_ARGUMENTS)
            jinja_fail(j, "a call has more than %d arguments", JINJA_MAX_ARGUMENTS);
        args.keywords[args.n_values] = given->kind == NODE_KEYWORD ? given : NULL;
        args.values[args.n_values++] = evaluate(j, given->kind == NODE_KEYWORD ? given->a : given, scope);
    }
    struct jinja_value callee = node->a ? UNDEFINED : scope_get(j, scope, args.function);
    return callee.kind == JINJA_MACRO ? call_macro(j, callee.macro, &args) : builtin_call(j, &args);
}

static struct jinja_value join_lists(struct jinja *j, struct jinja_value a, struct jinja_value b)
{
    struct jinja_value list = jinja_container(j, JINJA_LIST, a.n_items + b.n_items);
    for (size_t i = 0; i < a.n_items + b.n_items; i++)
        jinja_add(&list, i < a.n_items ? a.items[i] : b.items[i - a.n_items]);
    return list;
}

static struct jinja_value repeat(struct jinja *j, struct slice text, int64_t count)
{
    size_t start = j->low;
    for (; count > 0 && text.n_bytes > 0; count--)
        jinja_append(j, text);
    return jinja_since(j, start);
}

/* Division rounds down, as in Python. */
static int64_t calculate_integers(struct jinja *j, char sign, int64_t a, int64_t b)
{
    if (a != (int32_t)a || b != (int32_t)b)
        jinja_fail(j, "a number is too large to calculate with");
    if (sign != '/' && sign != '%')
        return sign == '+' ? a + b : sign == '-' ? a - b : a * b;
    if (b == 0)
        jinja_fail(j, "it divides by zero");
    int64_t remainder = (a % b + b) % b;
    return sign == '%' ? remainder : (a - remainder) / b;
}

static struct jinja_value calculate(struct jinja *j, struct slice sign, struct jinja_value a,
                                    struct jinja_value b)
{
    bool adds = slice_is(sign, "+");
    if (slice_is(sign, "~") || (adds && a.kind == JINJA_STRING && b.kind == JINJA_STRING))
        return jinja_concatenate(j, a, b);
    if (adds && a.kind == JINJA_LIST && b.kind == JINJA_LIST)
        return join_lists(j, a, b);
    if (slice_is(sign, "*") && a.kind == JINJA_STRING)
        return repeat(j, a.string, value_integer(j, b));
    if (!value_is_number(a) || !value_is_number(b))
        jinja_fail(j, "%s does not take these values", sign.text);
    if (slice_is(sign, "/"))
        return (struct jinja_value){ JINJA_REAL, .real = value_real(j, a) / value_real(j, b) };
    return jinja_integer(calculate_integers(j, *sign.text, value_integer(j, a), value_integer(j, b)));
}

/* Of a node whose first child has the value `a`. */
static struct jinja_value apply(struct jinja *j, const struct jinja_node *node, struct jinja_value a,
                                struct jinja_scope *scope)
{
    switch (node->kind) {
    case NODE_ITEM:
        return value_item(j, a, evaluate(j, node->b, scope));
    case NODE_SLICE:
        return value_slice(j, a, evaluate_items(j, JINJA_LIST, node->b, scope).items);
    case NODE_TEST:
        return jinja_bool(builtin_test(j, node->value.string, a, evaluate(j, node->b, scope)));
    case NODE_ARITHMETIC:
        return calculate(j, node->value.string, a, evaluate(j, node->b, scope));
    case NODE_NOT:
        return jinja_bool(!value_is_true(a));
    case NODE_AND:
    case NODE_OR:
        return value_is_true(a) == (node->kind == NODE_OR) ? a : evaluate(j, node->b, scope);
    case NODE_CHOICE:
        return evaluate(j, value_is_true(a) ? node->b : node->c, scope);
    default:
        jinja_fail(j, "a keyword stands outside a call");
    }
}

static struct jinja_value evaluate(struct jinja *j, const struct jinja_node *node, struct jinja_scope *scope)
{
    if (!node)
        return UNDEFINED;
    jinja_descend(j);
    j->line = node->line;
    struct jinja_value value = node->value;
    if (node->kind == NODE_NAME)
        value = scope_get(j, scope, node->value.string);
    else if (node->kind == NODE_LIST || node->kind == NODE_DICT)
        value = evaluate_items(j, node->kind == NODE_LIST ? JINJA_LIST : JINJA_DICT, node->a, scope);
    else if (node->kind == NODE_CALL || node->kind == NODE_FILTER)
        value = call(j, node, scope);
    else if (node->kind == NODE_BLOCK)
        value = capture(j, node, &(struct jinja_scope){ .parent = scope });
    else if (node->kind != NODE_CONSTANT)
        value = apply(j, node, evaluate(j, node->a, scope), scope);
    j->depth--;
    return value;
}

static void assign_one(struct jinja *j, const struct jinja_node *target, struct jinja_value value,
                       struct jinja_scope *scope)
{
    struct jinja_value owner = target->kind == NODE_ITEM ? evaluate(j, target->a, scope) : UNDEFINED;
    if (target->kind == NODE_NAME)
        scope_set(j, scope, target->value.string, value);
    else if (owner.kind == JINJA_NAMESPACE)
        scope_set(j, owner.scope, value_text(j, evaluate(j, target->b, scope)), value);
    else
        jinja_fail(j, "only a variable or a member of a namespace can be set");
}

static void assign(struct jinja *j, const struct jinja_node *targets, struct jinja_value value,
                   struct jinja_scope *scope)
{
    if (!targets->next) {
        assign_one(j, targets, value, scope);
        return;
    }
    struct jinja_value list = value_list(j, value);
    if (list.n_items != count_nodes(targets))
        jinja_fail(j, "there are not as many values as names");
    for (size_t i = 0; targets; targets = targets->next)
        assign_one(j, targets, list.items[i++], scope);
}

static struct jinja_value loop_items(struct jinja *j, const struct jinja_node *node,
                                     struct jinja_scope *scope)
{
    struct jinja_value all = value_list(j, evaluate(j, node->a, scope));
    if (!node->a->next)
        return all;
    struct jinja_value kept = jinja_container(j, JINJA_LIST, all.n_items);
    struct jinja_scope inner = { .parent = scope };
    for (size_t i = 0; i < all.n_items; i++) {
        assign(j, node->b, all.items[i], &inner);
        if (value_is_true(evaluate(j, node->a->next, &inner)))
            jinja_add(&kept, all.items[i]);
    }
    return kept;
}

#define N_LOOP_MEMBERS 9

static void describe_loop(struct jinja_value *loop, struct jinja_value list, size_t index)
{
    int64_t at = (int64_t)index, length = (int64_t)list.n_items;
    loop->n_items = 0;
    jinja_put(loop, "index0", jinja_integer(at));
    jinja_put(loop, "index", jinja_integer(at + 1));
    jinja_put(loop, "first", jinja_bool(at == 0));
    jinja_put(loop, "last", jinja_bool(at + 1 == length));
    jinja_put(loop, "length", jinja_integer(length));
    jinja_put(loop, "revindex", jinja_integer(length - at));
    jinja_put(loop, "revindex0", jinja_integer(length - at - 1));
    jinja_put(loop, "previtem", at > 0 ? list.items[index - 1] : UNDEFINED);
    jinja_put(loop, "nextitem", at + 1 < length ? list.items[index + 1] : UNDEFINED);
}

/* What one round sets, the next does not see. */
static void execute_loop(struct jinja *j, const struct jinja_node *node, struct jinja_scope *scope,
                         struct piece **last)
{
    struct jinja_value list = loop_items(j, node, scope);
    struct jinja_value loop = jinja_container(j, JINJA_DICT, list.n_items > 0 ? N_LOOP_MEMBERS : 0);
    struct jinja_scope names = { .parent = scope };
    for (size_t i = 0; i < list.n_items; i++) {
        describe_loop(&loop, list, i);
        scope_set(j, &names, slice_of("loop"), loop);
        assign(j, node->b, list.items[i], &names);
        if (execute(j, node->c->a, &(struct jinja_scope){ .parent = &names }, last) == FLOW_BREAK)
            break;
    }
    if (list.n_items == 0 && node->c->next)
        execute(j, node->c->next->a, &names, last);
}

static void print(struct jinja *j, struct jinja_value value, struct piece **last)
{
    struct slice text = value_text(j, value);
    if (text.n_bytes == 0)
        return;
    (*last)->next = jinja_allocate(j, 1, sizeof **last);
    *last = (*last)->next;
    (*last)->text = text;
}

static enum flow execute(struct jinja *j, const struct jinja_node *node, struct jinja_scope *scope,
                         struct piece **last)
{
    enum flow flow = FLOW_ON;
    jinja_descend(j);
    for (; node && flow == FLOW_ON; node = node->next) {
        jinja_count_steps(j, 1);
        if (node->kind == NODE_PRINT)
            print(j, evaluate(j, node->a, scope), last);
        else if (node->kind == NODE_IF)
            flow = execute(j, value_is_true(evaluate(j, node->a, scope)) ? node->b : node->c, scope, last);
        else if (node->kind == NODE_FOR)
            execute_loop(j, node, scope, last);
        else if (node->kind == NODE_SET)
            assign(j, node->b, evaluate(j, node->a, scope), scope);
        else if (node->kind == NODE_MACRO)
            scope_set(j, scope, node->value.string, (struct jinja_value){ JINJA_MACRO, .macro = node });
        else
            flow = node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
    j->depth--;
    return flow;
}

int jinja_render(struct jinja *j, void (*define)(struct jinja *j, const void *context), const void *context,
                 struct slice *output, struct error *err)
{
    j->err = err;
    j->low = j->parsed_low;
    j->high = j->parsed_high;
    j->n_steps = j->depth = 0;
    j->line = 1;
    if (setjmp(j->on_failure))
        return -1;
    j->globals = jinja_allocate(j, 1, sizeof *j->globals);
    jinja_define(j, "strftime_now", jinja_bool(true)); /* templates ask whether it is defined */
    define(j, context);
    *output = capture(j, j->body, j->globals).string;
    return 0;
}
