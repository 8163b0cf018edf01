/* The JSON Schema Test Suite, drafts 4 to 2020-12, against the validator, the matcher and the tests' own
 * validator. */
#include <glob.h>
#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "schema/keywords.h"
#include "tests/support/schemas.h"
#include "tests/support/support.h"
#include "tests/support/validator.h"

struct tally {
    size_t n_refused_groups, n_invalid, n_valid, n_formats, n_let_through;
};

static json_t *list_spellings(const json_t *value, bool is_canonical);

/* Each of `starts`, followed by `middle` and each of `ends`. Releases `ends`. */
static json_t *combine(const json_t *starts, const char *middle, json_t *ends)
{
    json_t *all = json_array();
    for (size_t i = 0; i < json_array_size(starts); i++)
        for (size_t j = 0; j < json_array_size(ends); j++)
            json_array_append_new(all, json_sprintf("%s%s%s", json_string_value(json_array_get(starts, i)),
                                                    middle, json_string_value(json_array_get(ends, j))));
    json_decref(ends);
    return all;
}

static const char *dump(const json_t *value)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    const char *copy = support_format("%s", text);
    free(text);
    return copy;
}

/* Adds to `all` each of `starts` with the members of a container in turn: an object's in every order. */
static void add_members(json_t *all, const json_t *starts, const char *comma, const json_t *members,
                        bool is_canonical)
{
    size_t n_members = json_array_size(members) + json_object_size(members);
    if (n_members == 0) {
        json_t *whole = combine(starts, json_is_array(members) ? "]" : "}", json_pack("[s]", ""));
        json_array_extend(all, whole);
        json_decref(whole);
    }
    void *at = json_object_iter((json_t *)members);
    for (size_t i = 0; i < (json_is_array(members) ? min_size(n_members, 1) : n_members); i++) {
        json_t *others = json_copy((json_t *)members), *key = json_string(json_object_iter_key(at));
        const json_t *member = at ? json_object_iter_value(at) : json_array_get(members, 0);
        json_t *longer = combine(starts, at ? support_format("%s%s: ", comma, dump(key)) : comma,
                                 list_spellings(member, is_canonical));
        assert_int_equal(at ? json_object_del(others, json_string_value(key)) : json_array_remove(others, 0),
                         0);
        add_members(all, longer, ", ", others, is_canonical);
        at = json_object_iter_next((json_t *)members, at);
        json_decref(key);
        json_decref(others);
        json_decref(longer);
    }
}

/* In canonical form 1.0 is 1. Which order of keys is canonical depends on the schema, so all are tried. */
static json_t *list_spellings(const json_t *value, bool is_canonical)
{
    double real = json_real_value(value);
    if (json_is_real(value) && is_canonical && real == floor(real))
        return json_pack("[s]", support_format("%.0f", real + 0.0));
    if (!json_is_array(value) && !json_is_object(value))
        return json_pack("[s]", dump(value));
    json_t *all = json_array(), *start = json_pack("[s]", json_is_array(value) ? "[" : "{");
    add_members(all, start, "", value, is_canonical);
    json_decref(start);
    return all;
}

static bool matches(const struct schema *schema, const json_t *value, bool is_canonical)
{
    json_t *spellings = list_spellings(value, is_canonical);
    bool is_found = false;
    for (size_t i = 0; i < json_array_size(spellings); i++)
        is_found |= schemas_match(schema, json_string_value(json_array_get(spellings, i)));
    json_decref(spellings);
    return is_found;
}

/* The constraint writes no key or type that a schema leaves unsaid. This says them, and means the same. */
static bool spell_out(const json_t *subschema, void *may_open)
{
    json_t *schema = (json_t *)subschema;
    bool has_keys = json_object_get(schema, "properties") || json_object_get(schema, "patternProperties");
    if (*(bool *)may_open && has_keys && !json_object_get(schema, "additionalProperties"))
        json_object_set_new(schema, "additionalProperties", json_true());
    if (!json_object_get(schema, "type"))
        json_object_set_new(schema, "type",
                            json_pack("[ssssss]", "null", "boolean", "number", "string", "array", "object"));
    return keywords_visit_children(schema, spell_out, may_open);
}

static int compile(struct schema *schema, const json_t *source, struct error *err)
{
    char *text = json_dumps(source, JSON_ENCODE_ANY);
    int result = schema_compile(schema, text, err);
    free(text);
    return result;
}

/* `schemas`: as given, and spelled out; NULL if no value can satisfy them. A format is enforced, though the
 * standard's default is to ignore it. */
static void check_case(const json_t *group, const json_t *test, const struct schema *schemas,
                       struct tally *tally)
{
    const json_t *value = json_object_get(test, "data"), *source = json_object_get(group, "schema");
    const char *description = dump(json_object_get(test, "description"));
    bool is_valid = json_is_true(json_object_get(test, "valid"));
    struct error err;
    bool validates = schemas && schema_validate_tree(&schemas[0], value, &err) == 0;
    if (!validates && strstr(description, "only an annotation by default")) {
        tally->n_formats++;
        return;
    }
    bool is_matched = schemas && matches(&schemas[1], value, true);
    bool is_plain = validator_knows(source);
    bool may_be_shut_out = strstr(dump(source), "unevaluated") || strstr(dump(value), "u0000");
    if (validates != is_valid || (is_valid && !is_matched && !may_be_shut_out) ||
        (is_plain && (validator_accepts(source, value) != is_valid || is_matched != is_valid)))
        fail_msg("%s, %s: valid %d, validated %d, matched %d", dump(json_object_get(group, "description")),
                 description, is_valid, validates, is_matched);
    tally->n_invalid += !is_valid;
    tally->n_valid += is_valid;
    tally->n_let_through += !is_valid && is_matched;
}

static void check_group(const json_t *group, struct tally *tally)
{
    static struct schema schemas[2];
    const json_t *source = json_object_get(group, "schema"), *tests = json_object_get(group, "tests");
    struct error err;
    bool is_compiled = compile(&schemas[0], source, &err) == 0;
    if (!is_compiled && !strstr(err.text, "no value can satisfy")) {
        if (!strstr(err.text, "Ref\" is not supported") && !strstr(err.text, "must be local") &&
            !strstr(err.text, "u0000"))
            fail_msg("%s: %s", dump(json_object_get(group, "description")), err.text);
        tally->n_refused_groups++;
        return;
    }
    json_t *explicit = json_deep_copy(source);
    spell_out(explicit, &(bool){ !strstr(dump(source), "unevaluated") });
    assert_int_equal(compile(&schemas[1], explicit, &err) == 0, is_compiled);
    json_decref(explicit);
    for (size_t i = 0; i < json_array_size(tests); i++)
        check_case(group, json_array_get(tests, i), is_compiled ? schemas : NULL, tally);
}

/* The older drafts' cases do not name their draft. */
static void check_draft(const char *name, const char *uri, struct tally *tally)
{
    glob_t files;
    assert_int_equal(
        glob(support_format("%s/%s/*.json", support_download("json-schema-tests"), name), 0, NULL, &files),
        0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        /* These need remote schemas. */
        if (strstr(files.gl_pathv[i], "/vocabulary.json") || strstr(files.gl_pathv[i], "/refRemote.json"))
            continue;
        json_t *groups = json_load_file(files.gl_pathv[i], JSON_ALLOW_NUL, NULL);
        assert_non_null(groups);
        for (size_t j = 0; j < json_array_size(groups); j++) {
            if (uri)
                json_object_set_new(json_object_get(json_array_get(groups, j), "schema"), "$schema",
                                    json_string(uri));
            check_group(json_array_get(groups, j), tally);
        }
        json_decref(groups);
    }
    globfree(&files);
}

static void agrees_with_the_suite(void **state)
{
    (void)state;
    struct tally tally = { 0 };
    check_draft("draft4", "http://json-schema.org/draft-04/schema#", &tally);
    check_draft("draft6", "http://json-schema.org/draft-06/schema#", &tally);
    check_draft("draft7", "http://json-schema.org/draft-07/schema#", &tally);
    check_draft("draft2019-09", NULL, &tally);
    check_draft("draft2020-12", NULL, &tally);
    print_message("%zu valid instances accepted; %zu invalid ones refused, %zu of them only afterwards; %zu "
                  "refused for "
                  "their format; %zu schemas refused by name\n",
                  tally.n_valid, tally.n_invalid, tally.n_let_through, tally.n_formats,
                  tally.n_refused_groups);
    assert_true(tally.n_invalid >= 1700 && tally.n_valid >= 2400 && tally.n_refused_groups <= 40);
}

/* Each level doubles the ways to reach the next. */
static void validator_judges_a_branching_recursion(void **state)
{
    (void)state;
    json_t *schema = json_loads(
        "{\"type\": \"array\", \"items\": {\"$ref\": \"#\", \"anyOf\": [{\"$ref\": \"#\"}]}}", 0, NULL);
    json_t *arrays = json_array(), *number = json_integer(1);
    for (int i = 0; i < 60; i++) {
        arrays = json_pack("[o]", arrays);
        number = json_pack("[o]", number);
    }
    assert_true(validator_accepts(schema, arrays));
    assert_false(validator_accepts(schema, number));
    json_decref(schema);
    json_decref(arrays);
    json_decref(number);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_the_suite),
        cmocka_unit_test(validator_judges_a_branching_recursion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
