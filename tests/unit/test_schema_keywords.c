/* Patterns, formats and the keywords that combine schemas: what the matcher guides the model to, and what
 * only the check afterwards finds. */
#include <stdlib.h>

#include "base/util.h"
#include "schema/keywords.h"
#include "tests/support/automata.h"
#include "tests/support/generate.h"
#include "tests/support/schemas.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

static struct error err;

static bool is_valid(const struct schema *schema, const char *text)
{
    return schema_validate(schema, slice_of(text), &err) == 0;
}

/* The texts end with NULL. One that the matcher refuses too starts with '!', and one that only the check does
 * with '?'. */
static void assert_texts(const char *schema_text, const char *const *texts)
{
    const struct schema *schema = schemas_compile(schema_text);
    for (; *texts; texts++) {
        const char *text = schemas_quote(*texts + (**texts == '!' || **texts == '?'));
        if (schemas_match(schema, text) != (**texts != '!') ||
            is_valid(schema, text) != (**texts != '!' && **texts != '?'))
            fail_msg("%s: wrong about %s", schema_text, *texts);
    }
}

#define ASSERT_TEXTS(schema, ...) assert_texts(schema, (const char *const[]){ __VA_ARGS__, NULL })
#define ASSERT_PATTERN(pattern, ...) ASSERT_TEXTS("{'type': 'string', 'pattern': '" pattern "'}", __VA_ARGS__)
#define ASSERT_FORMAT(format, ...) ASSERT_TEXTS("{'type': 'string', 'format': '" format "'}", __VA_ARGS__)

static void patterns_are_read_as_in_ecmascript(void **state)
{
    (void)state;
    ASSERT_PATTERN("^P-\\\\d{3}$", "'P-101'", "!'P-1011'", "!'P-10'", "!'P-101\\n'", "!'P-١٠١'");
    ASSERT_PATTERN("[a-z]=", "'X a= Y'", "!'A='");
    ASSERT_PATTERN("^[\\\\w-.]+$", "'a-b.c'", "!'é'");
    ASSERT_PATTERN("^\\\\S+$", "'泵'", "!'a b'", "!'a\\u00a0b'");
    ASSERT_PATTERN("^(°[CF]|[А-Я]|🔧|\\\\u00b5|/)+$", "'°CЖ🔧µ'", "'\\u00b0F\\ud83d\\udd27\\/'", "!'°K'",
                   "!'ж'", "!'🔨'", "!'\\ud83d\\udd28'");
    ASSERT_PATTERN("^\\\\u{x}$", "'u{x}'", "?'x'");
    ASSERT_PATTERN("(?i)^on$", "'oN'", "!'off'");
    ASSERT_PATTERN("^(?=.*\\\\d)\\\\p{L}(.)\\\\1$", "'é11'", "?'abb'", "?'a12'", "!'111'");
    ASSERT_PATTERN("^a{2,400}$", "'aa'", "!'a'",
                   support_format("?'%s'", (char *)memset(support_format("%401s", ""), 'a', 401)));
    ASSERT_TEXTS("{'type': 'string', 'pattern': '^(a|bbb|cccc+)$', 'minLength': 2, 'maxLength': 3}", "'bbb'",
                 "!'a'");
    const struct schema *schema =
        schemas_compile("{'pattern': '^(a|bbb|cccc+)$', 'minLength': 2, 'maxLength': 3}");
    assert_null(schemas_follow(schema, slice_of("\"a")));
    assert_null(schemas_follow(schema, slice_of("\"c")));
}

static void formats_are_enforced(void **state)
{
    (void)state;
    ASSERT_FORMAT("date", "'2024-02-29'", "'2000-02-29'", "!'2100-02-29'", "!'2026-04-31'", "?'0000-01-01'");
    ASSERT_FORMAT("time", "'14:05:00.5+02:00'", "!'14:05:00'", "!'24:00:00Z'");
    ASSERT_FORMAT("date-time", "'2026-05-03T14:05:00Z'", "!'2026-05-03 14:05:00Z'", "!'2026-05-03'");
    ASSERT_FORMAT("duration", "'P1DT2H'", "'PT1.5S'", "'P2W'", "!'P'", "!'PT1D'", "!'P1YT'");
    ASSERT_FORMAT("uuid", "'2EB8AA08-aa98-11ea-b4aa-73b441d16380'", "!'2eb8aa08aa9811eab4aa73b441d16380'");
    ASSERT_FORMAT("email", "'a.b+c@example.com'", "!'a..b@example.com'", "!'a@b'", "!'a b@example.com'");
    ASSERT_FORMAT("hostname", "'plc-1.example'", "!'-a'", "!'a_b'", support_format("?'%064d'", 0));
    ASSERT_FORMAT("ipv4", "'10.0.255.1'", "!'10.0.256.1'", "!'10.00.0.1'");
    ASSERT_FORMAT("ipv6", "'::'", "'fe80::1:2'", "'1:2:3:4:5:6:7:8'", "'::ffff:1.2.3.4'", "!'1::2::3'",
                  "!'1:2:3:4:5:6:7::8'");
    ASSERT_FORMAT("ipv6", "'64:ff9b::192.0.2.1'", "'1:2:3:4:5:6:1.2.3.4'", "!'1:2:3:4:5::6:1.2.3.4'");
    ASSERT_FORMAT("uri-template", "'/a/{term:1}{?b.c,d*}'", "!'/a/{term:0}'", "!'/a/{term'");
    ASSERT_FORMAT("uri", "'opc.tcp://u@[::1]:4840/a%20b?c#d'", "'urn:a:b'", "!'/a'", "!'http://a b'",
                  "?'a://[1]'");
    ASSERT_FORMAT("regex", "'^P-\\\\d+$'", "''", "?'(a'", "?'*.txt'", "?'a\\\\'");
    ASSERT_FORMAT("base64", "'cHVtcA=='", "!'cHVtcA='");
    ASSERT_TEXTS("{'type': 'integer', 'format': 'uint8'}", "255", "!256", "!-1");
    ASSERT_TEXTS("{'type': 'integer', 'minimum': 0, 'maximum': 18446744073709551615}", "9223372036854775807",
                 "!-1");
}

static void objects_and_arrays_are_guided(void **state)
{
    (void)state;
    const struct schema *pair =
        schemas_compile("{'properties': {'a': {}, 'b': {}, 'c': {}}, 'required': ['c'], 'maxProperties': 2}");
    assert_true(schemas_match(pair, schemas_quote("{'b': 1, 'c': 1}")));
    assert_null(schemas_follow(pair, slice_of(schemas_quote("{'a': 1, 'b")))); /* c would have no room */
    ASSERT_TEXTS("{'enum': ['a'], 'nullable': true}", "null", "'a'", "!'b'");
    ASSERT_TEXTS("{'type': 'number', 'multipleOf': 0.01}", "19.99", "0.07", "1e30", "?0.015");
    ASSERT_TEXTS("{'items': [{'type': 'null'}, {'const': 1}], 'additionalItems': false}", "[null, 1]", "![1]",
                 "![null, 1, 1]");
    ASSERT_TEXTS("{'items': {'enum': [1, 12, 'a']}, 'uniqueItems': true}", "[12, 1, 'a']", "![1, 1]",
                 "!['a', 12, 12]");
    ASSERT_TEXTS("{'uniqueItems': true}", "[1, '1']", "?[1, 1.0]",
                 "?[{'a': 'a', 'b': 2}, {'b': 2, 'a': '\\u0061'}]");
    ASSERT_TEXTS("{'patternProperties': {'^n': {'type': 'null'}}, 'additionalProperties': {'const': 1}, "
                 "'maxProperties': 2}",
                 "{'no': null, 'a': 1}", "!{'no': 1}", "!{'a': null}", "!{'a': 1, 'b': 1, 'c': 1}");
    ASSERT_TEXTS("{'propertyNames': {'enum': ['a', 'b', 'a']}, 'properties': {'b': {'const': 1}}}",
                 "{'b': 1, 'a': 2}", "!{'b': 2}");
    ASSERT_TEXTS("{'propertyNames': {'enum': ['a', 'b']}, 'minProperties': 1}", "{'b': 1}", "!{'c': 1}",
                 "!{}");
    ASSERT_TEXTS(
        "{'allOf': [{'properties': {'a': {'minimum': 1}}}, {'properties': {'a': {'maximum': 2}, 'b': {}}}]}",
        "{'b': 0, 'a': 2}", "!{'a': 0}", "!{'a': 3}");
    ASSERT_TEXTS("{'properties': {'r': {}, 'l': {}, 'w': {}}, 'oneOf': [{'required': ['r']}, {'required': "
                 "['l', 'w']}]}",
                 "{'r': 1, 'l': 1}", "{'r': 1, 'w': 1}", "{'l': 1, 'w': 1}", "!{'r': 1, 'l': 1, 'w': 1}",
                 "!{'l': 1}");
    ASSERT_TEXTS("{'properties': {'k': {'enum': [1, 2]}, 'v': {}}, 'if': {'properties': {'k': {'const': "
                 "1}}}, 'then': {'required': ['v']}}",
                 "{'k': 2}", "{'k': 1, 'v': 0}", "!{'k': 1}", "!{}");
    ASSERT_TEXTS("{'properties': {'a': {}, 'b': {}}, 'dependentRequired': {'a': ['b']}}", "{'b': 1}",
                 "{'a': 1, 'b': 1}", "!{'a': 1}");
    ASSERT_TEXTS("{'name': 'x', 'strict': true, 'schema': {'$ref': '#n', '$defs': {'a': {'$anchor': 'n', "
                 "'type': 'null'}}}}",
                 "null", "!1");
    ASSERT_TEXTS("{'properties': {'line1': {}, 'name': {}}, 'required': ['line2', 'name', 'names'], '_enum': "
                 "[], 'note': 1}",
                 "{'line2': 1, 'name': 1, 'names': 1}");
}

static void add_word(void *list, const char *word)
{
    *(const char **)list = support_format("%s%s;", *(const char **)list, word);
}

static void what_has_no_effect_is_listed(void **state)
{
    (void)state;
    const char *list = "",
               *text =
                   "{'name': 'x', 'schema': {'$schema': 'http://json-schema.org/draft-07/schema#', 'x-a': 1, "
                   "'oneOf': [{'unit': "
                   "'bar'}, {'not': {'format': 'tag'}}, {'$ref': '#/oneOf/0', 'maximum': 1, 'title': ''}]}}";
    json_t *schema = json_loads(schemas_quote(text), 0, NULL);
    keywords_visit_unknown(schema, add_word, &list);
    assert_string_equal(list, "unit;format tag;maximum beside $ref, in draft 7;");
    json_decref(schema);
}

static void a_fault_names_its_place(void **state)
{
    (void)state;
    const struct schema *schema = schemas_compile(
        "{'items': {'oneOf': [{'type': 'null'}, {'properties': {'k': {'const': 1}}}, "
        "{'properties': {'k': {'const': 2}, 'a/b': {'multipleOf': 5}}}], 'type': ['object', 'boolean']}}");
    assert_false(is_valid(schema, schemas_quote("[{'k': 1}, {'k': 2, 'a/b': 7}]")));
    assert_string_equal(err.text, "/1/a~1b: 7 is no multiple of 5");
    assert_false(is_valid(schema, "[{}]"));
    assert_string_equal(err.text, "/0: {} satisfies more than one schema of oneOf");
    /* Giving up is no verdict, which `not` could turn round. */
    assert_false(
        is_valid(schemas_compile("{'not': {'pattern': '^( *)*[xy]'}}"), support_format("\"%99s\"", "")));
    assert_int_equal(err.code, ERR_LIMIT);
}

/* --- Properties --- */

#define ANY_OF(seed, list) (list)[support_random(seed) % COUNT_OF(list)]

static const char *random_pattern(uint64_t *seed, int depth)
{
    static const char *const atoms[] = { "a", "b", "é", ".", "[^a]", "[a-é]", "\\d", "\\W", "\\s" };
    static const char *const counts[] = { "", "", "", "*", "+", "?", "{2}", "{0,2}", "{2,}", "{0}", "+?" };
    const char *text = "";
    for (uint32_t i = support_random(seed) % 4; i > 0; i--) {
        uint32_t kind = support_random(seed) % 8;
        const char *atom = kind < 2 && depth < 2 ? support_format("(%s|%s)", random_pattern(seed, depth + 1),
                                                                  random_pattern(seed, depth + 1))
                                                 : ANY_OF(seed, atoms);
        text = support_format("%s%s%s%s%s", text, kind == 2 ? "^" : "", atom, ANY_OF(seed, counts),
                              kind == 3 ? "$" : "");
    }
    return text;
}

static void automata_agree_with_pcre2(void **state)
{
    (void)state;
    static const char *const letters[] = { "a", "a", "b", "é", "1", " ", "\n", "泵", "\xc2\xa0" };
    uint64_t seed = 1;
    size_t n_verdicts[2] = { 0 };
    for (int round = 0; round < 1500; round++) {
        const char *text = support_format(round % 3 ? "^(%s)$" : "%s", random_pattern(&seed, 0));
        const struct automaton *automaton = automata_build(text, round % 2);
        struct pattern *pattern;
        assert_int_equal(pattern_new(&pattern, slice_of(text), false, &err), 0);
        for (int i = 0; automaton && i < 40; i++) {
            char subject[32] = "";
            for (char *end = subject; end - subject < i % 8;)
                end = stpcpy(end, ANY_OF(&seed, letters));
            bool holds = pattern_search(pattern, slice_of(subject), &(int64_t){ INT32_MAX }) != round % 2;
            if (automata_accept(automaton, slice_of(subject)) != holds)
                fail_msg("round %d: %s and '%s'", round, text, subject);
            n_verdicts[holds]++;
        }
        pattern_free(pattern);
    }
    assert_true(n_verdicts[0] > 20000 && n_verdicts[1] > 20000);
}

/* It leaves no type and no key unsaid, so that the matcher has to allow every valid value. */
static const char *random_schema(uint64_t *seed, int depth)
{
    static const char *const leaves[] = {
        "'required': ['a']",   "'required': ['a', 'b']", "'enum': [1, 'a', {'a': 1}]",
        "'minimum': 2",        "'pattern': '^a'",        "'maxProperties': 1",
        "'uniqueItems': true", "'minLength': 2",         "'dependencies': {'b': ['a']}",
        "'nullable': true"
    };
    static const char *const forms[] = { "'oneOf': [%s, %s]",
                                         "'anyOf': [%s, %s]",
                                         "'allOf': [%s], 'not': %s",
                                         "'if': %s, 'then': %s",
                                         "'if': %s, 'else': %s",
                                         "'properties': {'a': %s, 'b': %s}",
                                         "'prefixItems': [%s], 'items': %s",
                                         "'patternProperties': {'a': %s}, 'propertyNames': %s" };
    static const char *const types[] = { "'object'", "['object', 'string']",
                                         "['null', 'integer', 'string', 'array', 'object']" };
    const char *form =
        depth == 3 || support_random(seed) % 4 < (uint32_t)depth ? "'title': ''" : ANY_OF(seed, forms);
    bool is_leaf = !strchr(form, '%');
    const char *first = is_leaf ? "" : random_schema(seed, depth + 1),
               *second = is_leaf ? "" : random_schema(seed, depth + 1);
    const char *type = ANY_OF(seed, types), *leaf = ANY_OF(seed, leaves);
    return support_format("{'type': %s, 'additionalProperties': true, %s, %s}", type, leaf,
                          support_format(form, first, second));
}

static void the_matcher_shuts_out_no_valid_value(void **state)
{
    (void)state;
    static const char *const values[] = { "null",
                                          "1",
                                          "2",
                                          "'a'",
                                          "'ba'",
                                          "[]",
                                          "[1, 1]",
                                          "['a', 2]",
                                          "{}",
                                          "{'a': 1}",
                                          "{'b': 'a'}",
                                          "{'a': {'a': 1}}",
                                          "{'a': 'ab', 'b': {}}",
                                          "{'a': {'a': 2, 'b': 1}, 'b': null}" };
    static struct schema schema;
    uint64_t seed = 2;
    size_t n_valid = 0, n_guided = 0;
    for (int round = 0; round < 2000; round++) {
        const char *text = random_schema(&seed, 0);
        /* With more alternatives the matcher may run out of states. */
        if (schema_compile(&schema, schemas_quote(text), &err) < 0 ||
            schema.nodes[0].n_edges > MATCHER_MAX_STATES / 3)
            continue;
        for (size_t i = 0; i < COUNT_OF(values); i++) {
            bool holds = is_valid(&schema, schemas_quote(values[i])),
                 is_matched = schemas_match(&schema, schemas_quote(values[i]));
            if (holds && !is_matched)
                fail_msg("round %d: %s under %s", round, values[i], text);
            n_valid += holds;
            n_guided += !is_matched;
        }
    }
    assert_true(n_valid > 3000 && n_guided > 3000);
}

/* The model is not guided through a lookahead, which here asks for an odd number. */
static void an_answer_that_breaks_its_schema_is_an_error(void **state)
{
    (void)state;
    static struct outcome outcome;
    struct engine *engine = generate_open(
        (struct engine_options){ .model_path = support_tiny_model("llama", "f32"), .context = 128 });
    size_t n_done = 0, n_refused = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        struct engine_request request = generate_request("?", 60, seed);
        request.schema = schemas_quote("{'required': ['a'], 'properties': {'a': {'type': 'string', "
                                       "'pattern': '^(?!.[02468])[0-9]{2}$'}}}");
        generate(engine, request, &outcome);
        bool is_odd = outcome.text[strlen("{'a': '0")] % 2;
        assert_int_equal(outcome.finish == FINISH_OUT_OF_RANGE, !is_odd);
        n_done += is_odd;
        n_refused += !is_odd;
    }
    assert_true(n_done > 0 && n_refused > 0);
    engine_close(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_are_read_as_in_ecmascript),
        cmocka_unit_test(formats_are_enforced),
        cmocka_unit_test(objects_and_arrays_are_guided),
        cmocka_unit_test(what_has_no_effect_is_listed),
        cmocka_unit_test(a_fault_names_its_place),
        cmocka_unit_test(automata_agree_with_pcre2),
        cmocka_unit_test(the_matcher_shuts_out_no_valid_value),
        cmocka_unit_test(an_answer_that_breaks_its_schema_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
