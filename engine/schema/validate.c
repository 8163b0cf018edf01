/* Checks a JSON text against the rules, in place: a tree of the longest answer would not fit in the plan. */
#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/utf8.h"
#include "base/util.h"
#include "schema/pattern.h"
#include "schema/rules.h"

#define MAX_STEPS 20000000 /* alternatives inside alternatives multiply the work */
#define BYTES_PER_STEP 4
#define STEPS_PER_NUMBER 16
#define STEPS_PER_PATTERN 10000 /* to compile the largest */
#define MAX_DEPTH 256           /* of subschemas inside each other */
#define MAX_NUMBER_BYTES 400
#define MAX_QUOTED_BYTES 80

/* Of all rules that a value broke, the one that was met furthest into the text. */
struct fault {
    const struct rule *rule;
    struct slice value;
    const char *position;
};

struct validator {
    const struct schema *schema;
    int64_t n_steps_left; /* negative: no verdict can be trusted */
    int depth;
    struct fault fault;
};

#define FOR_MEMBERS(cursor, validator, container)                                                            \
    for (struct json_cursor(cursor) = { .rest = (container) }; next_member(validator, &(cursor));)

static bool spend(struct validator *validator, size_t n_bytes)
{
    validator->n_steps_left -= (int64_t)(1 + n_bytes / BYTES_PER_STEP);
    return validator->n_steps_left >= 0;
}

static bool next_member(struct validator *validator, struct json_cursor *cursor)
{
    return json_text_next(cursor) && spend(validator, cursor->key.n_bytes + cursor->value.n_bytes);
}

/* --- Values --- */

long double rules_number(struct slice value)
{
    char text[MAX_NUMBER_BYTES];
    if (value.n_bytes >= sizeof text)
        return NAN;
    *(char *)mempcpy(text, value.text, value.n_bytes) = '\0';
    return strpbrk(text, ".eE") ? strtod(text, NULL) : strtold(text, NULL);
}

unsigned rules_type_of(struct slice value)
{
    if (strchr("\"[{", value.text[0]))
        return value.text[0] == '"' ? TYPE_STRING : value.text[0] == '[' ? TYPE_ARRAY : TYPE_OBJECT;
    if (value.text[0] == 't' || value.text[0] == 'f' || slice_is(value, "null"))
        return value.text[0] == 'n' ? TYPE_NULL : TYPE_BOOLEAN;
    long double number = rules_number(value);
    return isfinite(number) && number == floorl(number) ? TYPE_INTEGER : TYPE_DECIMAL;
}

static struct slice inside(struct slice string)
{
    return (struct slice){ string.text + 1, string.n_bytes - 2 };
}

static bool are_same_strings(struct slice a, struct slice b)
{
    a = inside(a);
    b = inside(b);
    while (a.n_bytes > 0 && b.n_bytes > 0)
        if (json_text_take_character(&a) != json_text_take_character(&b))
            return false;
    return a.n_bytes == b.n_bytes;
}

/* Characters, items or properties. */
static size_t count_parts(struct validator *validator, struct slice value)
{
    size_t count = 0;
    if (value.text[0] != '"') {
        FOR_MEMBERS (member, validator, value)
            count++;
        return count;
    }
    spend(validator, value.n_bytes);
    for (struct slice rest = inside(value); rest.n_bytes > 0; count++)
        json_text_take_character(&rest);
    return count;
}

/* Its text is NULL if there is none. */
static struct slice find_property(struct validator *validator, struct slice object, struct slice key)
{
    FOR_MEMBERS (member, validator, object)
        if (are_same_strings(member.key, key))
            return member.value;
    return (struct slice){ 0 };
}

static bool is_number(struct slice value)
{
    return value.text[0] == '-' || isdigit((unsigned char)value.text[0]);
}

/* Two such numbers are equal only if their texts are. */
static bool is_plain_integer(struct slice number)
{
    size_t i = number.text[0] == '-';
    while (i < number.n_bytes && isdigit((unsigned char)number.text[i]))
        i++;
    return i == number.n_bytes && !slice_is(number, "-0");
}

static bool are_same(struct validator *validator, struct slice a, struct slice b)
{
    if (!b.text || slice_equals(a, b))
        return b.text != NULL;
    if (is_number(a) && is_number(b))
        return !(is_plain_integer(a) && is_plain_integer(b)) &&
               spend(validator, STEPS_PER_NUMBER * BYTES_PER_STEP) && rules_number(a) == rules_number(b);
    if (a.text[0] != b.text[0] || !json_text_is_container(a))
        return a.text[0] == '"' && b.text[0] == '"' && are_same_strings(a, b);
    struct json_cursor other = { .rest = b };
    FOR_MEMBERS (member, validator, a)
        if (!next_member(validator, &other) ||
            !are_same(validator, member.value,
                      member.key.text ? find_property(validator, b, member.key) : other.value))
            return false;
    return !json_text_next(&other);
}

/* Whether one of the list's next items is the same as the value. */
static bool is_among(struct validator *validator, struct json_cursor list, struct slice value)
{
    while (next_member(validator, &list))
        if (are_same(validator, list.value, value))
            return true;
    return false;
}

/* A number's digits from the first to the last that is not 0, and that one's power of ten. */
static struct slice significant_digits(struct slice number, long *exponent)
{
    size_t end = 0, start = number.text[0] == '-';
    while (end < number.n_bytes && tolower(number.text[end]) != 'e')
        end++;
    char text[16] = "";
    if (end < number.n_bytes)
        memcpy(text, number.text + end + 1, min_size(number.n_bytes - end - 1, 9));
    const char *point = memchr(number.text, '.', end);
    *exponent = strtol(text, NULL, 10) - (point ? number.text + end - point - 1 : 0);
    for (; end > start && strchr("0.", number.text[end - 1]); end--)
        *exponent += number.text[end - 1] == '0';
    return (struct slice){ number.text + start, end - start };
}

/* In decimal, where 19.99 is a multiple of 0.01. The divisor has at most 18 digits. */
static bool is_multiple(struct slice value, struct slice divisor)
{
    long exponent, divisor_exponent;
    struct slice digits = significant_digits(value, &exponent);
    divisor = significant_digits(divisor, &divisor_exponent);
    uint64_t modulus = 0, rest = 0;
    for (size_t i = 0; i < divisor.n_bytes; i++)
        modulus = divisor.text[i] == '.' ? modulus : modulus * 10 + (uint64_t)(divisor.text[i] - '0');
    if (!is_number(value) || modulus == 0 || exponent < divisor_exponent)
        return digits.n_bytes == 0;
    for (size_t i = 0; i < digits.n_bytes; i++)
        rest = digits.text[i] == '.' ? rest : (rest * 10 + (uint64_t)(digits.text[i] - '0')) % modulus;
    /* Tens bring only twos and fives, of which the modulus has fewer than 64. */
    for (size_t i = min_size(exponent - divisor_exponent, 64); i > 0; i--)
        rest = rest * 10 % modulus;
    return rest == 0;
}

/* As pattern_search answers. */
static int is_pattern(struct validator *validator, struct slice text)
{
    struct pattern *pattern = NULL;
    struct error err;
    int result = pattern_new(&pattern, text, false, &err) == 0 ? 1 : err.code == ERR_INVALID ? 0 : -1;
    pattern_free(pattern);
    return spend(validator, STEPS_PER_PATTERN * BYTES_PER_STEP) ? result : -1;
}

/* A pattern without text matches the strings that are patterns. */
static bool matches(struct validator *validator, struct slice pattern, struct slice string)
{
    bool has_escapes = memchr(string.text, '\\', string.n_bytes) != NULL;
    struct writer plain = { .text = has_escapes ? malloc(string.n_bytes) : NULL, .capacity = string.n_bytes };
    if (plain.text)
        json_text_write_plain(&plain, string);
    struct slice subject = has_escapes ? (struct slice){ plain.text, plain.n_bytes } : inside(string);
    int result = -1;
    if (subject.text && spend(validator, string.n_bytes))
        result = pattern.text ? pattern_search_once(pattern, subject, &validator->n_steps_left)
                              : is_pattern(validator, subject);
    free(plain.text);
    validator->n_steps_left = result < 0 ? -1 : validator->n_steps_left;
    return result == 1;
}

/* --- Rules --- */

static bool accepts(struct validator *validator, size_t subschema, struct slice value);

/* For a subschema that the value need not satisfy, and so is not to be blamed. */
static bool holds(struct validator *validator, size_t subschema, struct slice value)
{
    struct fault fault = validator->fault;
    bool is_valid = accepts(validator, subschema, value);
    validator->fault = fault;
    return is_valid;
}

static bool has_key(struct validator *validator, const struct rule *rule, struct slice key)
{
    struct slice text = rule_text(validator->schema, rule);
    if (rule->kind == RULE_PATTERN_PROPERTY)
        return matches(validator, text, key);
    return rule->kind == RULE_PROPERTY && spend(validator, 0) && are_same_strings(text, key);
}

/* Whether the rule's child is for this member. `rules` are those that the rule stands among. */
static bool applies(struct validator *validator, const struct rule *rules, const struct rule *rule,
                    const struct json_cursor *member, size_t index)
{
    if (rule->kind == RULE_PREFIX_ITEM || rule->kind == RULE_ITEMS)
        return rule->kind == RULE_ITEMS ? index >= rule->number : index == rule->number;
    if (rule->kind != RULE_ADDITIONAL_PROPERTIES)
        return has_key(validator, rule, member->key);
    while (rules < rule && !has_key(validator, rules, member->key))
        rules++;
    return rules == rule;
}

static bool is_for_members(const struct rule *rule)
{
    return rule->kind == RULE_PREFIX_ITEM || rule->kind == RULE_ITEMS || rule->kind == RULE_PROPERTY ||
           rule->kind == RULE_PATTERN_PROPERTY || rule->kind == RULE_ADDITIONAL_PROPERTIES;
}

static bool is_for_the_rest(const struct rule *rule)
{
    return rule->kind == RULE_UNEVALUATED_ITEMS || rule->kind == RULE_UNEVALUATED_PROPERTIES;
}

/* Whether a subschema that holds for the container, or one that holds in its place, has a rule for the
 * member other than `asking`. */
static bool is_evaluated(struct validator *validator, const struct rule *rules, const struct rule *asking,
                         struct slice container, const struct json_cursor *member, size_t index)
{
    unsigned type = rules_type_of(container);
    for (const struct rule *rule = rules; rule->kind != RULE_END && spend(validator, 0); rule++) {
        if (!(rule_types(rule) & type) || rule == asking || rule->kind == RULE_NOT)
            continue;
        if (is_for_the_rest(rule) ||
            (is_for_members(rule) && applies(validator, rules, rule, member, index)) ||
            (rule->kind == RULE_CONTAINS && holds(validator, rule->child, member->value)))
            return true;
        bool is_taken = rule->kind == RULE_THEN   ? holds(validator, rule[-1].child, container)
                        : rule->kind == RULE_ELSE ? !holds(validator, rule[-2].child, container)
                                                  : rule->kind >= RULE_ALL_OF;
        if (is_taken && holds(validator, rule->child, container) &&
            is_evaluated(validator, validator->schema->rules + rule->child, NULL, container, member, index))
            return true;
    }
    return false;
}

static bool members_keep(struct validator *validator, const struct rule *rules, const struct rule *rule,
                         struct slice container)
{
    size_t index = 0;
    FOR_MEMBERS (member, validator, container) {
        const struct rule *next = rule;
        do {
            bool is_for_key = next->kind == RULE_PROPERTY_NAMES;
            bool is_due = is_for_the_rest(next)
                              ? !is_evaluated(validator, rules, next, container, &member, index)
                              : is_for_key || applies(validator, rules, next, &member, index);
            if (is_due && !accepts(validator, next->child, is_for_key ? member.key : member.value))
                return false;
        } while ((++next)->kind == rule->kind);
        index++;
    }
    return true;
}

static bool is_unique(struct validator *validator, struct slice array)
{
    FOR_MEMBERS (item, validator, array)
        if (is_among(validator, item, item.value))
            return false;
    return true;
}

static bool contains(struct validator *validator, const struct rule *rule, struct slice array)
{
    size_t count = 0;
    FOR_MEMBERS (item, validator, array)
        count += holds(validator, rule->child, item.value);
    return count >= rule[1].number && count <= rule[2].number;
}

static bool keeps_alternatives(struct validator *validator, const struct rule *first, struct slice value)
{
    struct fault fault = validator->fault;
    size_t n_kept = 0, enough = first->kind == RULE_ANY_OF ? 1 : 2;
    for (const struct rule *rule = first; rule->kind == first->kind && n_kept < enough; rule++)
        n_kept += accepts(validator, rule->child, value);
    validator->fault = n_kept > 0 ? fault : validator->fault;
    return n_kept == 1;
}

static bool keeps_bound(enum rule_kind kind, long double number, long double bound)
{
    return kind == RULE_MINIMUM             ? number >= bound
           : kind == RULE_MAXIMUM           ? number <= bound
           : kind == RULE_EXCLUSIVE_MINIMUM ? number > bound
                                            : number < bound;
}

/* The first of the rules for one list of subschemas speaks for all of them. */
static bool keeps(struct validator *validator, const struct rule *rules, const struct rule *rule,
                  struct slice value)
{
    struct slice text = rule_text(validator->schema, rule);
    bool is_first = rule == rules || rule[-1].kind != rule->kind;
    if (is_for_members(rule) || is_for_the_rest(rule) || rule->kind == RULE_PROPERTY_NAMES)
        return !is_first || members_keep(validator, rules, rule, value);
    switch (rule->kind) {
    case RULE_TYPE:
        return rule->number & rules_type_of(value);
    case RULE_ENUM:
    case RULE_CONST:
        /* The compiler asks about each of a list's own values. */
        return (uintptr_t)value.text - (uintptr_t)text.text < text.n_bytes ||
               is_among(validator, (struct json_cursor){ .rest = text }, value);
    case RULE_MINIMUM:
    case RULE_MAXIMUM:
    case RULE_EXCLUSIVE_MINIMUM:
    case RULE_EXCLUSIVE_MAXIMUM:
        return keeps_bound(rule->kind, rules_number(value), rules_number(text));
    case RULE_MULTIPLE_OF:
        return is_multiple(value, text);
    case RULE_MIN_LENGTH:
    case RULE_MIN_ITEMS:
    case RULE_MIN_PROPERTIES:
        return count_parts(validator, value) >= rule->number;
    case RULE_MAX_LENGTH:
    case RULE_MAX_ITEMS:
    case RULE_MAX_PROPERTIES:
        return count_parts(validator, value) <= rule->number;
    case RULE_PATTERN:
        return matches(validator, text, value);
    case RULE_FORMAT:
        return matches(validator,
                       formats[rule->number].is_regex ? (struct slice){ 0 }
                                                      : slice_of(formats[rule->number].pattern),
                       value);
    case RULE_UNIQUE_ITEMS:
        return is_unique(validator, value);
    case RULE_CONTAINS:
        return contains(validator, rule, value);
    case RULE_REQUIRED:
        return find_property(validator, value, text).text != NULL;
    case RULE_ALL_OF:
        return accepts(validator, rule->child, value);
    case RULE_ANY_OF:
    case RULE_ONE_OF:
        return !is_first || keeps_alternatives(validator, rule, value);
    case RULE_NOT:
        return !holds(validator, rule->child, value);
    case RULE_IF:
        return accepts(validator, rule[holds(validator, rule->child, value) ? 1 : 2].child, value);
    default:
        return true;
    }
}

/* Of alternatives that all fail, the one that came furthest is most likely the one that was meant. A wrong
 * type shows at a value's start, and any other fault only at its end. */
static void blame(struct validator *validator, const struct rule *rule, struct slice value)
{
    const char *position = value.text + (rule->kind == RULE_TYPE ? 0 : value.n_bytes);
    if (!validator->fault.rule || position > validator->fault.position)
        validator->fault = (struct fault){ rule, value, position };
}

static bool accepts(struct validator *validator, size_t subschema, struct slice value)
{
    const struct rule *rules = validator->schema->rules + subschema, *rule = rules;
    struct fault outer = validator->fault;
    unsigned type = rules_type_of(value);
    validator->fault = (struct fault){ 0 };
    validator->n_steps_left = ++validator->depth > MAX_DEPTH ? -1 : validator->n_steps_left;
    while (rule->kind != RULE_END &&
           spend(validator, type & TYPE_NUMBER ? STEPS_PER_NUMBER * BYTES_PER_STEP : 0) &&
           (!(rule_types(rule) & type) || keeps(validator, rules, rule, value)))
        rule++;
    validator->depth--;
    struct fault inner = validator->fault;
    validator->fault = outer;
    if (rule->kind != RULE_END)
        blame(validator, inner.rule ? inner.rule : rule, inner.rule ? inner.value : value);
    return rule->kind == RULE_END;
}

static int verdict(const struct validator *validator, bool is_valid, int64_t *n_steps_left)
{
    *n_steps_left = validator->n_steps_left;
    return validator->n_steps_left < 0 ? -1 : is_valid;
}

int rules_accept(const struct schema *schema, size_t subschema, struct slice value, int64_t *n_steps_left)
{
    struct validator validator = { .schema = schema, .n_steps_left = *n_steps_left };
    return verdict(&validator, accepts(&validator, subschema, value), n_steps_left);
}

int rule_has_key(const struct schema *schema, const struct rule *rule, struct slice key,
                 int64_t *n_steps_left)
{
    struct validator validator = { .schema = schema, .n_steps_left = *n_steps_left };
    return verdict(&validator, has_key(&validator, rule, key), n_steps_left);
}

/* --- Saying what is wrong --- */

static void write_pointer(struct writer *writer, struct slice value, const char *target)
{
    while (value.text != target && json_text_is_container(value)) {
        struct json_cursor member = { .rest = value };
        size_t index = 0;
        while (json_text_next(&member) && member.rest.text <= target)
            index++;
        if (!member.key.text)
            writer_print(writer, "/%zu", index);
        else
            writer_add(writer, slice_of("/"));
        for (size_t i = 1; i + 1 < member.key.n_bytes; i++) {
            const char *byte = member.key.text + i;
            writer_add(writer, *byte == '~'   ? slice_of("~0")
                               : *byte == '/' ? slice_of("~1")
                                              : (struct slice){ byte, 1 });
        }
        value = member.key.text == target ? member.key : member.value;
    }
}

static void write_quoted(struct writer *writer, struct slice text)
{
    size_t n_bytes = utf8_valid_bytes(text.text, min_size(text.n_bytes, MAX_QUOTED_BYTES));
    writer_add(writer, (struct slice){ text.text, n_bytes });
    writer_add(writer, slice_of(n_bytes < text.n_bytes ? "..." : ""));
}

static void write_fault(struct writer *writer, const struct schema *schema, const struct rule *rule)
{
    static const struct {
        const char *words;
        enum { NOTHING, TEXT, NUMBER } then;
    } faults[RULE_ELSE + 1] = {
        [RULE_TYPE] = { " has the wrong type", NOTHING },
        [RULE_ENUM] = { " is none of ", TEXT },
        [RULE_CONST] = { " is none of ", TEXT },
        [RULE_MINIMUM] = { " is below the minimum of ", TEXT },
        [RULE_MAXIMUM] = { " is above the maximum of ", TEXT },
        [RULE_EXCLUSIVE_MINIMUM] = { " is not above ", TEXT },
        [RULE_EXCLUSIVE_MAXIMUM] = { " is not below ", TEXT },
        [RULE_MULTIPLE_OF] = { " is no multiple of ", TEXT },
        [RULE_MIN_LENGTH] = { " breaks minLength ", NUMBER },
        [RULE_MAX_LENGTH] = { " breaks maxLength ", NUMBER },
        [RULE_PATTERN] = { " does not match the pattern ", TEXT },
        [RULE_FORMAT] = { " does not have the format ", NOTHING },
        [RULE_MIN_ITEMS] = { " breaks minItems ", NUMBER },
        [RULE_MAX_ITEMS] = { " breaks maxItems ", NUMBER },
        [RULE_UNIQUE_ITEMS] = { " breaks uniqueItems", NOTHING },
        [RULE_CONTAINS] = { " has too few or too many items that satisfy contains", NOTHING },
        [RULE_MIN_PROPERTIES] = { " breaks minProperties ", NUMBER },
        [RULE_MAX_PROPERTIES] = { " breaks maxProperties ", NUMBER },
        [RULE_REQUIRED] = { " lacks ", TEXT },
        [RULE_ONE_OF] = { " satisfies more than one schema of oneOf", NOTHING },
    };
    bool is_forbidden = !faults[rule->kind].words || (rule->kind == RULE_TYPE && rule->number == 0);
    writer_add(writer, slice_of(is_forbidden ? " is not allowed" : faults[rule->kind].words));
    if (rule->kind == RULE_FORMAT)
        writer_add(writer, slice_of(formats[rule->number].name));
    else if (faults[rule->kind].then == TEXT)
        write_quoted(writer, rule_text(schema, rule));
    else if (faults[rule->kind].then == NUMBER)
        writer_print(writer, "%u", rule->number);
}

int schema_validate(const struct schema *schema, struct slice value, struct error *err)
{
    struct validator validator = { .schema = schema, .n_steps_left = MAX_STEPS };
    bool is_valid = accepts(&validator, 0, value);
    if (validator.n_steps_left < 0)
        return error_set(err, ERR_LIMIT, "checking it against the schema takes too much time or memory");
    if (is_valid)
        return 0;
    char text[sizeof err->text];
    struct writer writer = { .text = text, .capacity = sizeof text / 2 };
    write_pointer(&writer, value, validator.fault.value.text);
    writer.n_bytes = utf8_valid_bytes(text, min_size(writer.n_bytes, writer.capacity));
    writer.capacity = sizeof text;
    writer_add(&writer, slice_of(writer.n_bytes > 0 ? ": " : ""));
    write_quoted(&writer, validator.fault.value);
    write_fault(&writer, schema, validator.fault.rule);
    return error_set(err, ERR_INVALID, "%.*s", (int)writer.n_bytes, text);
}

/* Only patterns allocate: PCRE2, and a string without its escapes. */
size_t schema_validate_bytes(const struct schema *schema, size_t n_value_bytes)
{
    for (const struct rule *rule = schema->rules; rule < schema->rules + schema->n_rules; rule++)
        if (rule->kind == RULE_PATTERN || rule->kind == RULE_FORMAT || rule->kind == RULE_PATTERN_PROPERTY)
            return PATTERN_HEAP_BYTES + n_value_bytes;
    return 0;
}

int schema_validate_tree(const struct schema *schema, const json_t *value, struct error *err)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(DBL_DIG));
    json_t *parsed = text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    if (!json_equal(parsed, value)) {
        free(text);
        text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(DBL_DECIMAL_DIG));
    }
    json_decref(parsed);
    int result =
        text ? schema_validate(schema, slice_of(text), err) : error_set(err, ERR_MEMORY, "out of memory");
    free(text);
    return result;
}
