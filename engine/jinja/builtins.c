/* Filters, methods, functions and tests. A method is looked up as a filter of its object. */
#include <stdio.h>
#include <strings.h>
#include <time.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "base/util.h"
#include "jinja/interpreter.h"

#define MAX_INDENT 64

struct jinja_value argument(const struct arguments *args, size_t position, const char *keyword)
{
    for (size_t i = 0; i < args->n_values; i++)
        if (args->keywords[i] && slice_is(args->keywords[i]->value.string, keyword))
            return args->values[i];
    return position < args->n_values && !args->keywords[position] ? args->values[position] : UNDEFINED;
}

static bool is_called(const struct arguments *args, const char *name)
{
    return slice_is(args->function, name);
}

static struct slice text_at(struct jinja *j, const struct arguments *args, size_t position)
{
    return value_text(j, argument(args, position, ""));
}

static void refuse_arguments(struct jinja *j, const struct arguments *args, bool is_refused)
{
    if (is_refused)
        jinja_fail(j, "%.*s is not supported with these arguments", (int)args->function.n_bytes,
                   args->function.text);
}

/* --- Strings --- */

static struct jinja_value to_string(struct jinja *j, const struct arguments *args)
{
    return jinja_string(text_at(j, args, 0));
}

static bool is_stripped(struct jinja *j, const char *character, struct jinja_value set)
{
    struct slice text = { character, utf8_char_bytes(*character) };
    jinja_count_steps(j, 1);
    return set.kind == JINJA_STRING ? text_find(j, set.string, text) != SIZE_MAX
                                    : utf8_trim(text).n_bytes == 0;
}

static struct jinja_value strip(struct jinja *j, const struct arguments *args)
{
    struct slice text = text_at(j, args, 0);
    struct jinja_value set = argument(args, 1, "chars");
    while (!is_called(args, "rstrip") && text.n_bytes > 0 && is_stripped(j, text.text, set))
        text = slice_from(text, utf8_char_bytes(*text.text));
    while (!is_called(args, "lstrip") && text.n_bytes > 0) {
        size_t last = text.n_bytes - 1;
        while (utf8_continues(0, (uint8_t)text.text[last]))
            last--;
        if (!is_stripped(j, text.text + last, set))
            break;
        text.n_bytes = last;
    }
    return jinja_string(text);
}

static struct jinja_value has_affix(struct jinja *j, const struct arguments *args)
{
    struct slice text = text_at(j, args, 0);
    const struct jinja_value *given = &args->values[1];
    for (size_t i = 0; i < (given->kind == JINJA_LIST ? given->n_items : 1); i++) {
        struct slice affix = value_text(j, given->kind == JINJA_LIST ? given->items[i] : *given);
        if (affix.n_bytes > text.n_bytes)
            continue;
        size_t start = is_called(args, "endswith") ? text.n_bytes - affix.n_bytes : 0;
        if (value_equals(j, jinja_string((struct slice){ text.text + start, affix.n_bytes }),
                         jinja_string(affix)))
            return jinja_bool(true);
    }
    return jinja_bool(false);
}

/* Cuts at most `limit` times, if that is given. */
static struct jinja_value split_at(struct jinja *j, struct slice text, struct slice separator,
                                   struct jinja_value limit)
{
    if (separator.n_bytes == 0)
        jinja_fail(j, "a text cannot be cut at an empty string");
    size_t n_cuts = 0, max_cuts = limit.kind <= JINJA_NONE ? SIZE_MAX : (size_t)value_integer(j, limit), at;
    for (struct slice rest = text; n_cuts < max_cuts && (at = text_find(j, rest, separator)) != SIZE_MAX;
         n_cuts++)
        rest = slice_from(rest, at + separator.n_bytes);
    struct jinja_value parts = jinja_container(j, JINJA_LIST, n_cuts + 1);
    for (; n_cuts > 0; n_cuts--) {
        at = text_find(j, text, separator);
        jinja_add(&parts, jinja_string((struct slice){ text.text, at }));
        text = slice_from(text, at + separator.n_bytes);
    }
    jinja_add(&parts, jinja_string(text));
    return parts;
}

static struct jinja_value split(struct jinja *j, const struct arguments *args)
{
    refuse_arguments(j, args, argument(args, 1, "sep").kind != JINJA_STRING);
    return split_at(j, text_at(j, args, 0), argument(args, 1, "sep").string, argument(args, 2, "maxsplit"));
}

static struct jinja_value join_with(struct jinja *j, struct jinja_value list, struct slice separator)
{
    struct jinja_value joined = jinja_string(slice_of("")),
                       texts = jinja_container(j, JINJA_LIST, list.n_items);
    for (size_t i = 0; i < list.n_items; i++)
        jinja_add(&texts, jinja_string(value_text(j, list.items[i])));
    for (size_t i = 0; i < texts.n_items; i++)
        joined = jinja_concatenate(j, i > 0 ? jinja_concatenate(j, joined, jinja_string(separator)) : joined,
                                   texts.items[i]);
    return joined;
}

/* The filter has the list first, and the method the separator. */
static struct jinja_value join(struct jinja *j, const struct arguments *args)
{
    bool is_method = args->values[0].kind == JINJA_STRING && args->values[1].kind == JINJA_LIST;
    return join_with(j, value_list(j, args->values[is_method]), text_at(j, args, !is_method));
}

static struct jinja_value replace(struct jinja *j, const struct arguments *args)
{
    return join_with(j, split_at(j, text_at(j, args, 0), text_at(j, args, 1), argument(args, 3, "count")),
                     text_at(j, args, 2));
}

static struct jinja_value change_case(struct jinja *j, const struct arguments *args)
{
    struct slice text = text_at(j, args, 0);
    size_t start = j->low;
    for (bool is_upper = !is_called(args, "lower"); text.n_bytes > 0;) {
        int32_t code = utf8_decode(text.text);
        utf8proc_uint8_t bytes[4];
        ssize_t n_bytes =
            utf8proc_encode_char(is_upper ? utf8proc_toupper(code) : utf8proc_tolower(code), bytes);
        struct slice changed = { (char *)bytes, (size_t)n_bytes };
        jinja_append_as(j, is_upper && code == 0xDF ? slice_of("SS") : changed, jinja_is_own(j, text.text));
        bool is_letter = utf8proc_islower(code) || utf8proc_isupper(code);
        is_upper = is_called(args, "upper") || (is_called(args, "title") && !is_letter);
        text = slice_from(text, utf8_char_bytes(*text.text));
    }
    return jinja_since(j, start);
}

static struct jinja_value to_json(struct jinja *j, const struct arguments *args)
{
    struct jinja_value indent = argument(args, 2, "indent"), separators = argument(args, 3, "separators");
    struct notation notation = { true, slice_of(indent.kind > JINJA_NONE ? "," : ", "), slice_of(": "),
                                 indent.kind > JINJA_NONE ? value_integer(j, indent) : -1,
                                 value_is_true(argument(args, 1, "ensure_ascii")) };
    refuse_arguments(j, args,
                     value_is_true(argument(args, 4, "sort_keys")) || notation.indent > MAX_INDENT ||
                         notation.indent < -1);
    if (separators.kind == JINJA_LIST && separators.n_items == 2) {
        notation.comma = value_text(j, separators.items[0]);
        notation.colon = value_text(j, separators.items[1]);
    }
    size_t start = j->low;
    value_append(j, args->values[0], &notation, 0);
    return jinja_since(j, start);
}

/* --- Lists and dicts --- */

static struct jinja_value length(struct jinja *j, const struct arguments *args)
{
    return jinja_integer((int64_t)value_length(j, args->values[0]));
}

static struct jinja_value to_list(struct jinja *j, const struct arguments *args)
{
    return value_list(j, args->values[0]);
}

static struct jinja_value to_integer(struct jinja *j, const struct arguments *args)
{
    return jinja_integer(value_integer(j, args->values[0]));
}

static struct jinja_value first_or_last(struct jinja *j, const struct arguments *args)
{
    return value_item(j, to_list(j, args), jinja_integer(is_called(args, "first") ? 0 : -1));
}

static struct jinja_value reverse(struct jinja *j, const struct arguments *args)
{
    return value_slice(j, args->values[0], (struct jinja_value[]){ UNDEFINED, UNDEFINED, jinja_integer(-1) });
}

static struct jinja_value extreme(struct jinja *j, const struct arguments *args)
{
    struct jinja_value list = to_list(j, args), best = UNDEFINED;
    jinja_count_steps(j, list.n_items);
    for (size_t i = 0; i < list.n_items; i++)
        if (i == 0 || (value_real(j, list.items[i]) > value_real(j, best)) == is_called(args, "max"))
            best = list.items[i];
    return best;
}

static struct jinja_value get(struct jinja *j, const struct arguments *args)
{
    refuse_arguments(j, args, args->values[0].kind != JINJA_DICT);
    struct jinja_value value = value_item(j, args->values[0], args->values[1]);
    if (value.kind != JINJA_UNDEFINED)
        return value;
    return args->n_values > 2 ? args->values[2] : (struct jinja_value){ .kind = JINJA_NONE };
}

static struct jinja_value entries(struct jinja *j, const struct arguments *args)
{
    struct jinja_value dict = args->values[0];
    refuse_arguments(j, args, dict.kind != JINJA_DICT && dict.kind != JINJA_UNDEFINED);
    size_t n_pairs = value_length(j, dict);
    struct jinja_value list = jinja_container(j, JINJA_LIST, n_pairs);
    for (size_t i = 0; i < n_pairs; i++) {
        struct jinja_value pair = { JINJA_LIST, .items = &dict.items[2 * i], .n_items = 2 };
        jinja_add(&list, is_called(args, "values") ? pair.items[1] : pair);
    }
    return list;
}

static bool sorts_before(struct jinja *j, struct jinja_value left, struct jinja_value right)
{
    struct slice a = value_text(j, left.items[0]), b = value_text(j, right.items[0]);
    size_t n_bytes = min_size(a.n_bytes, b.n_bytes);
    jinja_count_steps(j, 1 + n_bytes / 8);
    int order = strncasecmp(a.text, b.text, n_bytes);
    return order != 0 ? order < 0 : a.n_bytes < b.n_bytes;
}

/* By key, whatever its case. */
static struct jinja_value sort_dict(struct jinja *j, const struct arguments *args)
{
    struct jinja_value list = entries(j, args);
    for (size_t i = 1; i < list.n_items; i++) {
        struct jinja_value pair = list.items[i];
        size_t at = i;
        for (; at > 0 && sorts_before(j, pair, list.items[at - 1]); at--)
            list.items[at] = list.items[at - 1];
        list.items[at] = pair;
    }
    return list;
}

static struct jinja_value map(struct jinja *j, const struct arguments *args)
{
    struct jinja_value list = to_list(j, args), mapped = jinja_container(j, JINJA_LIST, list.n_items);
    struct jinja_value key = argument(args, SIZE_MAX, "attribute");
    for (size_t i = 0; i < list.n_items; i++) {
        struct arguments one = { .function = text_at(j, args, 1),
                                 .values = { list.items[i] },
                                 .n_values = 1 };
        jinja_add(&mapped,
                  key.kind == JINJA_UNDEFINED ? builtin_call(j, &one) : value_item(j, list.items[i], key));
    }
    return mapped;
}

/* select, reject, selectattr and rejectattr. */
static struct jinja_value pick(struct jinja *j, const struct arguments *args)
{
    struct jinja_value list = to_list(j, args), kept = jinja_container(j, JINJA_LIST, list.n_items);
    size_t test = slice_contains(args->function, "attr") ? 2 : 1;
    for (size_t i = 0; i < list.n_items; i++) {
        struct jinja_value item = test == 2 ? value_item(j, list.items[i], args->values[1]) : list.items[i];
        bool passes = args->n_values > test
                          ? builtin_test(j, text_at(j, args, test), item, args->values[test + 1])
                          : value_is_true(item);
        if (passes == slice_contains(args->function, "select"))
            jinja_add(&kept, list.items[i]);
    }
    return kept;
}

/* --- The rest --- */

static struct jinja_value or_default(struct jinja *j, const struct arguments *args)
{
    (void)j;
    bool is_missing = value_is_true(argument(args, 2, "boolean")) ? !value_is_true(args->values[0])
                                                                  : args->values[0].kind == JINJA_UNDEFINED;
    return !is_missing ? args->values[0] : args->n_values > 1 ? args->values[1] : jinja_string(slice_of(""));
}

static struct jinja_value range(struct jinja *j, const struct arguments *args)
{
    int64_t start = args->n_values > 1 ? value_integer(j, args->values[0]) : 0;
    int64_t stop = value_integer(j, args->values[args->n_values > 1]);
    int64_t step = args->n_values > 2 ? value_integer(j, args->values[2]) : 1;
    refuse_arguments(j, args,
                     step == 0 || start != (int32_t)start || stop != (int32_t)stop || step != (int32_t)step);
    int64_t count = (stop - start + step + (step > 0 ? -1 : 1)) / step;
    struct jinja_value list = jinja_container(j, JINJA_LIST, count > 0 ? (size_t)count : 0);
    for (int64_t i = 0; i < count; i++)
        jinja_add(&list, jinja_integer(start + i * step));
    return list;
}

static struct jinja_value new_namespace(struct jinja *j, const struct arguments *args)
{
    struct jinja_scope *scope = jinja_allocate(j, 1, sizeof *scope);
    for (size_t i = 0; i < args->n_values; i++) {
        refuse_arguments(j, args, !args->keywords[i]);
        scope_set(j, scope, args->keywords[i]->value.string, args->values[i]);
    }
    return (struct jinja_value){ JINJA_NAMESPACE, .scope = scope };
}

static struct jinja_value raise_exception(struct jinja *j, const struct arguments *args)
{
    struct slice cause = text_at(j, args, 0);
    error_format(j->err, ERR_INVALID, "the model's chat template refuses this chat: %.*s",
                 (int)utf8_valid_bytes(cause.text, min_size(cause.n_bytes, 160)), cause.text);
    longjmp(j->on_failure, 1);
}

/* Always the day that Llama's templates fall back on, so that a request gives the same answer every day. */
static struct jinja_value format_today(struct jinja *j, const struct arguments *args)
{
    static const struct tm today = {
        .tm_year = 124, .tm_mon = 6, .tm_mday = 26, .tm_wday = 5, .tm_yday = 207
    };
    struct slice given = text_at(j, args, 0);
    char format[64], text[256];
    refuse_arguments(j, args, given.n_bytes >= sizeof format);
    snprintf(format, sizeof format, "%.*s", (int)given.n_bytes, given.text);
    size_t start = j->low;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t n_bytes = strftime(text, sizeof text, format, &today);
#pragma GCC diagnostic pop
    jinja_append(j, (struct slice){ text, utf8_valid_bytes(text, n_bytes) });
    return jinja_since(j, start);
}

static const struct builtin {
    const char *names; /* each between spaces */
    struct jinja_value (*call)(struct jinja *j, const struct arguments *args);
    size_t max_arguments; /* with the subject */
} builtins[] = {
    { " trim strip lstrip rstrip ", strip, 2 },
    { " length count ", length, 1 },
    { " string safe ", to_string, 1 },
    { " startswith endswith ", has_affix, 2 },
    { " split ", split, 3 },
    { " join ", join, 2 },
    { " replace ", replace, 4 },
    { " upper lower capitalize title ", change_case, 1 },
    { " tojson ", to_json, 5 },
    { " list keys ", to_list, 1 },
    { " int ", to_integer, 1 },
    { " first last ", first_or_last, 1 },
    { " reverse ", reverse, 1 },
    { " min max ", extreme, 1 },
    { " get ", get, 3 },
    { " items values ", entries, 1 },
    { " dictsort ", sort_dict, 1 },
    { " map ", map, 2 },
    { " select reject selectattr rejectattr ", pick, 4 },
    { " default d ", or_default, 3 },
    { " range ", range, 3 },
    { " namespace ", new_namespace, JINJA_MAX_ARGUMENTS },
    { " raise_exception ", raise_exception, 1 },
    { " strftime_now ", format_today, 1 },
};

static bool is_among(struct slice name, const char *names)
{
    for (const char *at = names; at[1]; at = strchr(at + 1, ' '))
        if (slice_equals(name, (struct slice){ at + 1, strcspn(at + 1, " ") }))
            return true;
    return false;
}

struct jinja_value builtin_call(struct jinja *j, const struct arguments *args)
{
    jinja_count_steps(j, 8);
    for (const struct builtin *builtin = builtins; builtin < builtins + COUNT_OF(builtins); builtin++) {
        if (is_among(args->function, builtin->names)) {
            refuse_arguments(j, args, args->n_values > builtin->max_arguments);
            return builtin->call(j, args);
        }
    }
    jinja_fail(j, "%.*s is not supported", (int)args->function.n_bytes, args->function.text);
}

#define KIND(name) (1u << JINJA_##name)

bool builtin_test(struct jinja *j, struct slice name, struct jinja_value subject, struct jinja_value other)
{
    static const struct {
        const char *names;
        unsigned kinds;
    } kind_tests[] = {
        { " defined ", ~KIND(UNDEFINED) },
        { " undefined ", KIND(UNDEFINED) },
        { " none ", KIND(NONE) },
        { " string ", KIND(STRING) },
        { " mapping ", KIND(DICT) },
        { " iterable sequence ", KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(DICT) },
        { " boolean ", KIND(BOOL) },
        { " integer ", KIND(INTEGER) },
        { " float ", KIND(REAL) },
        { " number ", KIND(BOOL) | KIND(INTEGER) | KIND(REAL) },
    };
    if (is_among(name, " == eq equalto != ne "))
        return value_equals(j, subject, other) != is_among(name, " != ne ");
    if (slice_is(name, "in"))
        return value_contains(j, other, subject);
    if (is_among(name, " < >= "))
        return (value_compare(j, subject, other) < 0) == slice_is(name, "<");
    if (is_among(name, " > <= "))
        return (value_compare(j, subject, other) > 0) == slice_is(name, ">");
    for (size_t i = 0; i < COUNT_OF(kind_tests); i++)
        if (is_among(name, kind_tests[i].names))
            return kind_tests[i].kinds >> subject.kind & 1;
    if (is_among(name, " true false "))
        return subject.kind == JINJA_BOOL && subject.integer == slice_is(name, "true");
    if (is_among(name, " odd even "))
        return (value_integer(j, subject) % 2 == 0) == slice_is(name, "even");
    jinja_fail(j, "the test %.*s is not supported", (int)name.n_bytes, name.text);
}
