/* The schema compiler, the matcher, the printer and the mask, without a model. */
#include <malloc.h>
#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "schema/mask.h"
#include "schema/pointer.h"
#include "schema/printer.h"
#include "schema/rules.h"
#include "tests/support/schemas.h"
#include "tests/support/tiny.h"
#include "tests/support/validator.h"
#include "tests/support/vocabulary.h"

static void assert_refused(const char *text, const char *part)
{
    static struct schema schema;
    struct error err;
    if (schema_compile(&schema, schemas_quote(text), &err) == 0)
        fail_msg("accepted: %.200s", text);
    assert_int_equal(err.code, ERR_INVALID);
    support_assert_contains(err.text, schemas_quote(part));
}

static void refusals_name_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "{'properties': {'id': {'pattern': '(x'}}}",
          "schema at /properties/id: the pattern is not valid: missing" },
        { "{'anyOf': [true, {'multipleOf': 0}]}", "at /anyOf/1: 'multipleOf' must be" },
        { "{'type': 'integer', 'maximun': 9}", "'maximun' is no keyword; did you mean 'maximum'?" },
        { "{'type': 'integer', 'max': 9}", "did you mean 'maximum'?" },
        { "{'items': {'max_length': 9}}",
          "at /items: 'max_length' is no keyword; did you mean 'maxLength'?" },
        { "{'oneof': [true]}", "did you mean 'oneOf'?" },
        { "{'rpm': {'type': 'integer'}}", "'rpm' is no keyword; a property belongs under 'properties'" },
        { "{'title': {'type': 'string'}}", "belongs under" },
        { "{'type': 'object', 'rpm': 'integer'}", "belongs under" },
        { "{'properties': {'speed': {}}, 'required': ['sped']}",
          "'sped', which is no property; did you mean 'speed'?" },
        { "{'properties': {'rpm': {}}, 'required': ['rmp']}", "did you mean 'rpm'?" },
        { "{'properties': {'id': {}}, 'required': ['ID']}", "did you mean 'id'?" },
        { "{'$dynamicRef': '#a', '$defs': {'a': {'$dynamicAnchor': 'a'}, 'b': {'$id': 'b', '$dynamicAnchor': "
          "'a'}}}",
          "'$dynamicRef' is not supported" },
        { "{'not': {'$ref': '#'}}", "circle" },
        { "{'type': 'string', 'format': 'date', 'maxLength': 9}", "no value can satisfy" },
        { "{'type': 'string', 'pattern': '^a', 'not': {'pattern': 'a'}}", "no value can satisfy" },
        { "{'items': {'type': 'boolean'}, 'uniqueItems': true, 'minItems': 3}", "no value can satisfy" },
        { "{'const': 18446744073709551615}", "too big integer" },
        { "{'type': 'text'}", "'type' must be" },
        { "{'type': null}", "'type' must be" },
        { "{'maxLength': -1}", "'maxLength' must be" },
        { "{'required': true}", "'required' must be" },
        { "{'properties': {'a': 'string'}}", "at /properties/a: a schema must be an object" },
        { "{'enum': [{}], 'required': ['a']}", "no value can satisfy" },
        { "{'$ref': 'other.json'}", "must be local" },
        { "{'$ref': '#/$defs/x'}", "'#/$defs/x' leads nowhere" },
        { "{'$ref': '#'}", "circle" },
        { "{'anyOf': [{'$ref': '#'}, true]}", "circle" },
        { "{'type': 'null', 'type': 'null'}", "duplicate" },
        { "{'type': ", "not valid JSON" },
        { "false", "no value can satisfy" },
        { "{'enum': []}", "no value can satisfy" },
        { "{'type': 'string', 'enum': [1]}", "no value can satisfy" },
        { "{'type': 'integer', 'minimum': 1.2, 'maximum': 1.8}", "no value can satisfy" },
        { "{'type': 'number', 'minimum': 1, 'exclusiveMaximum': 1}", "no value can satisfy" },
        { "{'required': ['a'], 'additionalProperties': false}", "no value can satisfy it: 'a' is required" },
        { "{'required': ['a'], 'properties': {'a': {'$ref': '#'}}}", "no value can satisfy" },
        { "{'required': ['a'], 'properties': {'a': {'type': 'string', 'minLength': 3, 'maxLength': 2}}}",
          "at /properties/a: no value can satisfy" },
        { "{'type': 'string', 'minLength': 1e12}", "8192 bytes for its shortest answer" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

/* `format` takes the index. */
static const char *repeat(const char *format, int n_times)
{
    char *text = support_format("%*s", n_times * ((int)strlen(format) + 8), "");
    for (int i = 0, n_bytes = 0; i < n_times; i++)
        n_bytes += sprintf(text + n_bytes, format, i);
    return text;
}

static const char *nested_arrays(int depth)
{
    return support_format("%s{}%s", repeat("{'minItems': 1, 'items': ", depth), repeat("}", depth));
}

static void limits_hold_on_both_sides(void **state)
{
    (void)state;
    schemas_compile(nested_arrays(SCHEMA_MAX_DEPTH));
    assert_refused(nested_arrays(SCHEMA_MAX_DEPTH + 1), "too deep");
    assert_refused(nested_arrays(1000), "too deep");
    schemas_compile(support_format("{'enum': [%s-1]}", repeat("%d, ", SCHEMA_MAX_LITERALS - 1)));
    assert_refused(support_format("{'enum': [%s-1]}", repeat("%d, ", SCHEMA_MAX_LITERALS)), "1024 values");
    assert_refused(support_format("{'title': [%s0]}", repeat("{},", 3000)), "4096 values");
    assert_refused(support_format("{'title': '%65536s'}", ""), "the limit is 65536");
    assert_refused(support_format("{'const': '%2047s'}", ""), "2048 bytes");
    assert_refused(support_format("{'anyOf': [%sfalse]}", repeat("{'type': 'integer', 'minimum': %d}, ", 65)),
                   "64 alternatives");
    assert_refused(support_format("{'properties': {%s'z': {}}}",
                                  repeat("'%1$d': {'type': 'number', 'minimum': %1$d}, ", 700)),
                   "2048 nodes");
    schemas_compile(support_format("{'properties': {%s'z': {}}, 'required': [%s'z']}",
                                   repeat("'%d': {'type': 'string'}, ", 1000), repeat("'%d', ", 600)));
    /* 40 to the power of four combinations, none of which makes a node. */
    const char *many = support_format("'anyOf': [%strue]", repeat("true, ", 39));
    assert_refused(support_format("{'type': 'null', '$ref': '#/a', %s, 'a': {'$ref': '#/b', %s}, "
                                  "'b': {'$ref': '#/c', %s}, 'c': {%s}}",
                                  many, many, many, many),
                   "steps");
}

static size_t heap_bytes, peak_heap_bytes;

static void *counted_malloc(size_t n_bytes)
{
    void *block = malloc(n_bytes);
    heap_bytes += malloc_usable_size(block) + sizeof(size_t);
    peak_heap_bytes = max_size(peak_heap_bytes, heap_bytes);
    return block;
}

static void counted_free(void *block)
{
    heap_bytes -= malloc_usable_size(block) + sizeof(size_t);
    free(block);
}

/* An object with one member is the dearest value, and a literal is copied. */
static void the_worst_text_is_within_the_plan(void **state)
{
    (void)state;
    const char *chain = support_format("%s0%s, ", repeat("{'':", 100), repeat("}", 100));
    json_set_alloc_funcs(counted_malloc, counted_free);
    assert_refused(
        support_format("{'const': [%s0], 'title': [%s'%40000s']}", repeat(chain, 6), repeat(chain, 34), ""),
        "2048 bytes");
    json_set_alloc_funcs(malloc, free);
    assert_int_equal(heap_bytes, 0);
    assert_in_range(peak_heap_bytes + RULES_READER_BYTES, SCHEMA_COMPILER_BYTES / 2, SCHEMA_COMPILER_BYTES);
}

/* The texts end with NULL; those that are to be refused start with '!'. */
static void assert_texts(const char *schema_text, const char *const *texts)
{
    const struct schema *schema = schemas_compile(schema_text);
    for (; *texts; texts++) {
        bool is_valid = **texts != '!';
        if (schemas_match(schema, schemas_quote(*texts + !is_valid)) != is_valid)
            fail_msg("%s: wrong about %s", schema_text, *texts);
    }
}

#define ASSERT_TEXTS(schema, ...) assert_texts(schema, (const char *const[]){ __VA_ARGS__, NULL })

static void strings_count_code_points(void **state)
{
    (void)state;
    ASSERT_TEXTS("{'type': 'string', 'minLength': 2, 'maxLength': 2}", "'ab'", "'é泵'", "'🔧\\n'",
                 "'\\ud83d\\uDD27\\u00e9'", "'\\/\\''", "!'🔧'", "!'abc'", "!'a\n'", "!'a\\x'", "!'a\\u0000'",
                 "!'a\\ud83d'", "!'a\\udd27'", "!'\\ud83d\\u0041'", "!'a\xc0\x80'", "!'a\xed\xa0\x80'",
                 "!'a\xf4\x90\x80\x80'", "!'a\xe6\xb3'");
}

static void objects_take_keys_in_any_order(void **state)
{
    (void)state;
    ASSERT_TEXTS("{'properties': {'a': {}, 'ab': {}, 'c': false}, 'required': ['ab']}", "{'ab': 1}",
                 "{'a': [], 'ab': {'x': null}}", "!{'a': 1}", "{'ab': 1, 'a': 1}", "{'ab':1}",
                 " {\n\t'ab' : 1\r\n} ", "!{'ab': 1, 'c': 1}", "!{'ab': 1, 'x': 1}", "!{'ab': 1, }",
                 "!{'ab': 1, 'ab': 1}", "!{'ab': 1 2}", "!7");
    ASSERT_TEXTS("{'properties': {'a': {'type': 'null'}}, 'additionalProperties': true}",
                 "{'a': null, 'b': {'b': 1}, '': 2}", "!{'a': 1}", "!{'b': 1, 'b': 2}", "{'b': 1, 'a': null}",
                 "!{'b': 1, '\\u0062': 2}", "!{'/': 1, '\\/': 2}");
    ASSERT_TEXTS("{'properties': {'a': {}, 'b': {}}, 'anyOf': [{'required': ['a']}, {'required': ['b']}]}",
                 "{'a': 1}", "{'b': 1}", "{'a': 1, 'b': 1}", "!{}");
    /* Each item has two readings, which must not add up. */
    ASSERT_TEXTS("{'items': {'anyOf': [{'type': 'integer'}, {'type': 'number'}]}}",
                 support_format("[%s0.5]", repeat("%d, ", 200)));
}

static void numbers_reach_their_ends(void **state)
{
    (void)state;
    ASSERT_TEXTS("{'type': 'integer'}", "0", "9223372036854775807", "-9223372036854775808",
                 "!9223372036854775808", "!-9223372036854775809", "-0", "01", "1.0", "1e3", "120e-1", "!1.5",
                 "!1e-1", "!1e19", "!1e", "!-", "!1.00000000000000000000001");
    ASSERT_TEXTS("{'type': 'number', 'exclusiveMinimum': 0, 'exclusiveMaximum': 1}", "0.999999999999999",
                 "0.0000000000000000000001", "!0.99999999999999999", "!0", "!0.0", "!1", "!1.0", "!0.", ".5",
                 "2.5e-6", "!1e-999", "!0.1e1");
    ASSERT_TEXTS("{'type': 'number', 'minimum': 2, 'exclusiveMinimum': true}", "2.01", "3", "!2", "!2.0");
    ASSERT_TEXTS("{'type': 'integer', 'exclusiveMaximum': -1e18}", "-1000000000000000001",
                 "!-1000000000000000000");
    json_t *schema = json_pack("{sf}", "exclusiveMaximum", -1e18), *next = json_integer(-1000000000000000001);
    assert_true(validator_accepts(schema, next));
    json_decref(schema);
    json_decref(next);
    ASSERT_TEXTS("{'type': 'number', 'minimum': 1e30}", "1e30", "!5", "!1e309");
    ASSERT_TEXTS("{'enum': [1, 12, 0.1, 2.0]}", "1", "12", "0.1", "2", "!120", "!0");
}

static void ranges_are_exact(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 60; round++) {
        int min = (int)(support_random(&seed) % 2400) - 1200,
            max = min + 2 + (int)(support_random(&seed) % 300);
        int is_open = round % 2;
        const struct schema *schema = schemas_compile(support_format(
            "{'type': 'number', '%s': %.2f, '%s': %.2f}", is_open ? "exclusiveMinimum" : "minimum",
            min / 100.0, is_open ? "exclusiveMaximum" : "maximum", max / 100.0));
        for (int hundredths = -1600; hundredths <= 1600; hundredths++) {
            char text[16];
            snprintf(text, sizeof text, "%g", hundredths / 100.0);
            assert_int_equal(schemas_match(schema, text),
                             hundredths >= min + is_open && hundredths <= max - is_open);
        }
    }
}

static void takes_what_pydantic_emits(void **state)
{
    (void)state;
    json_t *recorded = recording_load("schemas.json");
    assert_true(json_array_size(recorded) >= 2);
    for (size_t i = 0; i < json_array_size(recorded); i++) {
        static struct schema schema;
        const json_t *entry = json_array_get(recorded, i);
        struct error err;
        if (schema_compile_tree(&schema, json_object_get(entry, "schema"), NULL, 0, &err) < 0)
            fail_msg("%s", err.text);
        const char *answer = json_string_value(json_object_get(entry, "answer"));
        assert_true(schemas_match(&schema, answer));
        assert_int_equal(schema_validate(&schema, slice_of(answer), &err), 0);
    }
    json_decref(recorded);
}

static void takes_the_idioms_of_zod_and_older_pydantic(void **state)
{
    (void)state;
    ASSERT_TEXTS(
        "{'$schema': 'https://json-schema.org/draft/2020-12/schema', 'type': 'object', 'properties': {"
        "'line': {'type': 'integer', 'minimum': -9007199254740991, 'maximum': 9007199254740991}, "
        "'kind': {'type': 'string', 'const': 'alarm'}, 'readings': {'type': 'object', 'propertyNames': "
        "{'type': 'string'}, 'additionalProperties': {'type': 'number'}}, 'next': {'anyOf': [{'$ref': "
        "'#'}, {'type': 'null'}]}, 'again': {'$ref': '#/properties/line'}}, 'required': ['line'], "
        "'additionalProperties': false}",
        "{'line': -3, 'kind': 'alarm', 'readings': {'bar': 2.5}, 'next': {'line': 1}, 'again': 2}",
        "!{'line': 9007199254740992}", "!{'line': 1, 'next': {}}", "!{'line': 1, 'again': 0.5}");
    ASSERT_TEXTS("{'allOf': [{'$ref': '#/definitions/Level'}], 'default': 'low', 'definitions': {'Level': "
                 "{'title': 'Level', 'enum': ['low', 'high'], 'type': 'string'}}}",
                 "'high'", "!'other'");
}

/* A byte that the matcher allows, with the structure more often than its share; or -1. */
static int random_byte(const struct matcher *matcher, uint64_t *seed, struct matcher *next)
{
    static const char common[] = "\"\"\"\\\\uudD,, \n::{}}}[]]]-+.e0019abc";
    int forced = matcher_forced_byte(matcher);
    assert_true(forced < 0 || matcher_step(matcher, (char)forced, next));
    uint32_t first = support_random(seed);
    for (uint32_t i = 0; i < 8 + 256; i++) {
        uint8_t byte = i < 8 ? (uint32_t)common[support_random(seed) % strlen(common)] : first + i;
        if (matcher_step(matcher, (char)byte, next))
            return byte;
    }
    return -1;
}

/* False if the walk does not come to an end, as when it writes a number that is out of range. */
static bool walk(const struct schema *schema, uint64_t *seed, struct printer *printer)
{
    static struct matcher matchers[2];
    matcher_start(matchers, schema);
    printer_start(printer);
    for (size_t i = 0; i < 200; i++) {
        struct matcher *now = &matchers[i % 2], *next = &matchers[1 - i % 2];
        if (matcher_may_end(now) && support_random(seed) % 3 == 0) {
            printer_end_number(printer, now);
            return true;
        }
        int byte = random_byte(now, seed, next);
        if (byte < 0) {
            assert_true(matcher_modes(now) & 1 << MODE_NUMBER);
            return false;
        }
        printer_add(printer, now, (char)byte, next);
    }
    return false;
}

static void every_walk_prints_a_valid_answer(void **state)
{
    (void)state;
    static struct schema schema;
    static struct printer printer;
    uint64_t seed = 2;
    size_t n_ended = 0;
    for (int round = 0; round < 1500; round++) {
        json_t *source = schemas_random(&seed);
        struct error err;
        assert_int_equal(schema_compile_tree(&schema, source, NULL, 0, &err), 0);
        for (int i = 0; i < 8; i++) {
            if (!walk(&schema, &seed, &printer))
                continue;
            const char *text = support_format("%.*s", (int)printer.n_ready, printer.text);
            json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
            if (!value || !validator_accepts(source, value) || !schemas_match(&schema, text) ||
                schema_validate_tree(&schema, value, &err) < 0)
                fail_msg("round %d: %s for %s", round, text, json_dumps(source, 0));
            json_decref(value);
            n_ended++;
        }
        json_decref(source);
    }
    assert_true(n_ended > 6000);
}

static void pointers_name_the_place(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "", "" },
        { "{'a': 'x,[\\'', 'b': ", "/b" },
        { "{'a': [{}, [1], {'c': [", "/a/2/c/0" },
        { "{'a/~\\'\\n\\u0001é': {'': ", "/a~1~0'\n\001é/" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[64] = "";
        struct pointer pointer = { .text = { .bytes = text, .capacity = sizeof text - 1 } };
        pointer_follow(&pointer, slice_of(schemas_quote(cases[i][0])));
        text[pointer.text.n_bytes] = '\0';
        assert_string_equal(text, schemas_quote(cases[i][1]));
    }
}

/* After each of `starts`, with and without a pending byte. */
static void compare_masks(struct token_table *tokens, const struct schema *schema, const char *const *starts)
{
    static struct mask mask;
    float *logits = malloc(tokens->n_vocab * sizeof *logits);
    for (size_t i = 0; starts[i / 2]; i++) {
        struct slice start = slice_of(schemas_quote(starts[i / 2]));
        struct mask_rule rule = { slice_from(start, start.n_bytes - i % 2), schemas_follow(schema, start) };
        memset(logits, 0, tokens->n_vocab * sizeof *logits);
        mask_apply(&mask, tokens, &rule, logits);
        size_t n_allowed = 0;
        for (int32_t id = 0; id < (int32_t)tokens->n_vocab; id++) {
            bool is_allowed = mask_allows(&mask, tokens, &rule, id);
            if (logits[id] != (is_allowed ? 0 : -INFINITY))
                fail_msg("token %d after %s", id, start.text);
            n_allowed += is_allowed;
        }
        assert_in_range(n_allowed, 1, tokens->n_vocab - 1);
    }
    free(logits);
}

static void check_masks(const char *path)
{
    struct tokenizer *tokenizer = vocabulary_open(path);
    struct token_table tokens = { 0 };
    struct arena arena = { 0 };
    struct error err;
    token_table_lay_out(&tokens, tokenizer, tokenizer_used_size(tokenizer), &arena);
    assert_int_equal(arena_open(&arena, arena.used_bytes, &err), 0);
    token_table_lay_out(&tokens, tokenizer, tokenizer_used_size(tokenizer), &arena);
    token_table_fill(&tokens);
    const char *object = "{'properties': {'a': {'type': 'string', 'maxLength': 4}, 'b': {'anyOf': [{'const': "
                         "'pressure'}, {'type': 'string', 'maxLength': 2}]}}, 'additionalProperties': true}";
    compare_masks(&tokens, schemas_compile(object),
                  (const char *const[]){ "{", "{'", "{'a': '", "{'a': 'abcd", "{'a': '\\u", "{'a': '\xe6",
                                         "{'b': 'p", "{'x': ", "{'x': 'y", "{'x': [1", "{'a': '',", NULL });
    const char *patterns =
        "{'patternProperties': {'^x': {'anyOf': [{'type': 'string', 'format': 'date'}, {'const': '2 a'}]}, "
        "'é': {'type': 'string', 'pattern': '^[a-zé /]+$', 'minLength': 3, 'maxLength': 6}}}";
    compare_masks(
        &tokens, schemas_compile(patterns),
        (const char *const[]){ "{'", "{'x': '", "{'x': '2", "{'é': '", "{'é': 'abc", "{'é': '\xc3", NULL });
    compare_masks(&tokens, schemas_compile("{'type': 'integer', 'maximum': 120}"),
                  (const char *const[]){ "1", "-", NULL });
    arena_close(&arena);
    tokenizer_close(tokenizer);
}

static void masks_equal_trying_every_token(void **state)
{
    (void)state;
    check_masks(support_tiny_model("phi3", "f32"));
    check_masks(vocabulary_real_path("qwen2"));
    check_masks(vocabulary_real_path("gemma-4"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refusals_name_the_cause),
        cmocka_unit_test(limits_hold_on_both_sides),
        cmocka_unit_test(the_worst_text_is_within_the_plan),
        cmocka_unit_test(strings_count_code_points),
        cmocka_unit_test(objects_take_keys_in_any_order),
        cmocka_unit_test(numbers_reach_their_ends),
        cmocka_unit_test(ranges_are_exact),
        cmocka_unit_test(takes_what_pydantic_emits),
        cmocka_unit_test(takes_the_idioms_of_zod_and_older_pydantic),
        cmocka_unit_test(every_walk_prints_a_valid_answer),
        cmocka_unit_test(pointers_name_the_place),
        cmocka_unit_test(masks_equal_trying_every_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
