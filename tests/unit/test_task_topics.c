/* Filters and templates. What is decided about sets of topics is compared with trying every short topic. */
#include <string.h>

#include "base/util.h"
#include "daemon/config/template.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/support.h"

#define MAX_WORDS 400

struct words {
    const char *texts[MAX_WORDS];
    size_t n_texts;
};

/* Every way to join up to max_levels of the levels, in which only the last may be "#". */
static void spell(struct words *words, const char *start, const char *const *levels, int max_levels)
{
    for (const char *const *level = levels; *level; level++) {
        const char *word = start ? support_format("%s/%s", start, *level) : *level;
        assert_true(words->n_texts < MAX_WORDS);
        words->texts[words->n_texts++] = word;
        if (max_levels > 1 && **level != '#')
            spell(words, word, levels, max_levels - 1);
    }
}

static bool matches(const char *filter, const char *topic)
{
    struct captures captures;
    return filter_match(filter, topic, &captures);
}

static void test_matching_follows_the_standard(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "plant/+/alarm", "plant/line1/alarm", "line1|" },
        { "plant/+/alarm", "plant//alarm", "|" },
        { "plant/+/alarm", "plant/a/b/alarm", NULL },
        { "plant/+/alarm", "plant/a/alarms", NULL },
        { "plant/+", "plant", NULL },
        { "+/x/#", "a/x/b/c", "a|b/c|" },
        { "plant/#", "plant", "|" },
        { "plant/#", "plants", NULL },
        { "#", "$SYS/load", NULL },
        { "+/load", "$SYS/load", NULL },
        { "$SYS/+", "$SYS/load", "load|" },
        { "Plant", "plant", NULL },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct captures captures;
        assert_int_equal(filter_match(cases[i][0], cases[i][1], &captures), cases[i][2] != NULL);
        const char *all = "";
        for (size_t j = 0; cases[i][2] && j < captures.n_texts; j++)
            all = support_format("%s%.*s|", all, (int)captures.texts[j].n_bytes, captures.texts[j].text);
        assert_string_equal(all, cases[i][2] ? cases[i][2] : "");
    }
}

static void test_overlaps_and_covers_agree_with_matching(void **state)
{
    (void)state;
    struct words filters = { 0 }, topics = { 0 };
    spell(&filters, NULL, (const char *[]){ "a", "b", "+", "#", NULL }, 3);
    spell(&topics, NULL, (const char *[]){ "a", "b", "c", NULL }, 4);
    for (size_t pair = 0; pair < filters.n_texts * filters.n_texts; pair++) {
        const char *a = filters.texts[pair / filters.n_texts], *b = filters.texts[pair % filters.n_texts];
        char cover[2 * FILTER_MAX_BYTES];
        filter_cover(a, b, cover);
        assert_null(filter_fault(cover));
        bool met = false;
        for (const char **topic = topics.texts; topic < topics.texts + topics.n_texts; topic++) {
            met |= matches(a, *topic) && matches(b, *topic);
            assert_true(matches(cover, *topic) || !(matches(a, *topic) || matches(b, *topic)));
        }
        assert_int_equal(filter_overlaps(a, b), met);
    }
}

static bool some_filling_matches(const char *filter, const char *template, const struct words *firsts,
                                 const struct words *seconds)
{
    for (size_t pair = 0; pair < firsts->n_texts * seconds->n_texts; pair++) {
        const char *one = firsts->texts[pair / seconds->n_texts],
                   *two = seconds->texts[pair % seconds->n_texts];
        struct template_values values = { .captures.texts = { { one, strlen(one) }, { two, strlen(two) } } };
        char topic[64];
        size_t n_bytes;
        struct error err;
        assert_int_equal(template_fill(template, &values, topic, sizeof topic, &n_bytes, &err), 0);
        if (matches(filter, topic))
            return true;
    }
    return false;
}

static void test_patterns_agree_with_their_fillings(void **state)
{
    (void)state;
    static const char *const templates[] = { "a",       "a/b",    "{1}",     "a/{1}",    "{1}/b/a", "a{1}/b",
                                             "a/{1}b",  "{1}c",   "{2}",     "a/{2}",    "{2}/b",   "a{2}b",
                                             "{1}/{2}", "{2}c/a", "b/{2}/a", "a/b/a/{1}" };
    struct words filters = { 0 }, levels = { 0 }, paths = { 0 };
    spell(&filters, NULL, (const char *[]){ "a", "ab", "+", "#", NULL }, 3);
    spell(&levels, NULL, (const char *[]){ "", "a", "b", "ab", NULL }, 1);
    spell(&paths, NULL, (const char *[]){ "", "a", "b", "ab", NULL }, 4);
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        struct words in_level = { { PATTERN_IN_LEVEL }, 1 }, any = { { PATTERN_ANY_LEVELS }, 1 };
        struct template_values values = { .captures.texts = { { in_level.texts[0], 1 },
                                                              { any.texts[0], 1 } } };
        char pattern[64];
        size_t n_bytes;
        struct error err;
        assert_int_equal(template_fill(templates[i], &values, pattern, sizeof pattern, &n_bytes, &err), 0);
        for (const char **filter = filters.texts; filter < filters.texts + filters.n_texts; filter++) {
            if (filter_meets_pattern(*filter, pattern) !=
                some_filling_matches(*filter, templates[i], &levels, &paths))
                fail_msg("%s and %s", *filter, templates[i]);
        }
    }
}

static const char *fill(const char *template, const char *payload, bool payload_only)
{
    static char text[256];
    static struct error err;
    payload = double_quotes(payload);
    struct template_values values = { .sources = { [SOURCE_NODE] = value_of_text("gw"),
                                                   [SOURCE_TOPIC] = value_of_text("plant/l1/alarm"),
                                                   [SOURCE_PAYLOAD] = value_of_payload(slice_of(payload)) },
                                      .captures = { { { "l1", 2 } }, 1 },
                                      .payload_only = payload_only };
    struct template_needs needs;
    size_t n_bytes;
    bool failed = template_check(template, &needs, &err) ||
                  template_fill(template, &values, text, sizeof text, &n_bytes, &err);
    return failed ? err.text : text;
}

static void test_templates_are_filled_once(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "{node} {1} {topic}: {payload}", "hot", "gw l1 plant/l1/alarm: hot" },
        { "<{payload}>", "{node} {{ %s {payload}", "<{node} {{ %s {payload}>" },
        { "{{a: {{b: {payload}}}}} }", "1", "{a: {b: 1}} }" },
        { "{payload.text}", "{'text': 'a\\n{1}'}", "a\n{1}" },
        { "{payload.d.v} {payload.on} {payload.n}", "{'d': {'v': 0.1}, 'on': true, 'n': 7}", "0.1 true 7" },
        { "{payload.list.1.x} {payload.list.0}", "{'list': [[2], {'x': 'y'}]}", "y [2]" },
        { "{payload.values.DB1.Temp.v}", "{'values': {'DB1.Temp': {'v': 81}}}", "81" },
        { "{payload.values[0].v} {payload.values[1][0]}", "{'values': [{'v': 81}, [2]]}", "81 2" },
        { "{payload[0]['a b']} {payload.[0][\"c.d\"]}", "[{'a b': 1, 'c.d': 2}]", "1 2" },
        { "{payload.DB1.x[3].v} {payload.T [K]}", "{'DB1.x[3]': {'v': 1}, 'T [K]': 2}", "1 2" },
        { "{payload.values[1]}", "{'values': [0]}", "the payload has no field values[1]" },
        { "{{{payload}}} {{ {payload} }} {{name}} {{payload: 1}}", "1", "{1} { 1 } {name} {payload: 1}" },
        { "{payload.0}", "['first']", "first" },
        { "{payload.text}", "{'txt': 1}", "the payload has no field text" },
        { "{payload.text}", "{'text': null}", "the payload has no field text" },
        { "{payload.a|payload.b.c|payload.d}", "{'a': null, 'b': {'c': 1}, 'd': 2}", "1" },
        { "{payload.a|'no unit'} {payload.a|1} {payload.x|y}", "{'x|y': 3}", "no unit l1 3" },
        { "{payload.text|payload}", "plain", "plain" },
        { "{payload.a|payload.b}", "{}", "the payload has no field a|payload.b" },
        { "{{text}} {{id}} {{item}}", "1", "{text} {id} {item}" },
        { "{payload.m.A/B.value}", "{'m': [1, {'name': 'A', 'value': 1}, {'value': 2, 'name': 'A/B'}]}",
          "2" },
        { "{payload.a}", "{'a': 1, 'a': 2}", "2" },
        { "{payload.msg}", "{'msg':'fan','n':18446744073709551616,'t':nan,'u':-Infinity,'p':'P\\u0000'}",
          "fan" },
        { "{payload.n} {payload.r} {payload.t}", "{'n':18446744073709551616,'r':2.50e-6,'t':NaN}",
          "18446744073709551616 2.50e-6 NaN" },
        { "{payload.o}", "{'o':{ 'a':[1,nan] }}", "{\"a\": [1, null]}" },
        { "<{payload.\xc3\xa9}>", "{'\\u00e9': 'P\\ud83d\\ude00\\ud83d\\u0000\\u0000'}",
          "<P\xf0\x9f\x98\x80\xef\xbf\xbd>" },
        { "{payload.p}", "{'p': 'P\\u0000;x'}", "p has text on both sides of \\u0000" },
        { "{payload}", "{ 'a':'\\u041c\\/\\u0022\\\\u0000\\u0000'}", "{ \"a\":\"\xd0\x9c/\\\"\\\\u0000\"}" },
        { "{payload}", "C:\\u041c", "C:\\u041c" },
        { "{payload.a}", "{'a': 01}", "the task takes fields from a JSON payload: invalid JSON at offset 6" },
        { "{payload.a.b}", "{'a': 'b'}", "the payload has no field a.b" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(fill(cases[i][0], cases[i][1], false), cases[i][2]);
    assert_string_equal(fill("Line {1}: {payload.a}, {payload.b}?", "{'a': 'x', 'b': 2}", true), "x\n2\n");
    static const char *const bad[] = { "{paylod}",
                                       "{payload",
                                       "{}",
                                       "{0}",
                                       "{10}",
                                       "{payload.}",
                                       "{payload.a }",
                                       "{payload.a[*]}",
                                       "{\"a\": 1}",
                                       "{'a'}",
                                       "{payload.a | payload.b}",
                                       "{topic.a}" };
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        support_assert_contains(fill(bad[i], "x", false), support_format("%s is none of {payload}", bad[i]));
    static const char *const foreign[] = { "{{ payload }}",        "{{payload.a}}", "{{msg.payload}}",
                                           "{{ payload | trim }}", "{{topic}}",     "{{ value }}" };
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        support_assert_contains(fill(foreign[i], "x", false),
                                support_format("%s would stay as text", foreign[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_matching_follows_the_standard),
        cmocka_unit_test(test_overlaps_and_covers_agree_with_matching),
        cmocka_unit_test(test_patterns_agree_with_their_fillings),
        cmocka_unit_test(test_templates_are_filled_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
