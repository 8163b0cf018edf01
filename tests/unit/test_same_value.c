/* The constraint never turns one value into another. The model here is a script that knows which value it
 * means, writes it in a spelling of its own, and goes along with the white space and the keys that are
 * written for it. */
#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "schema/constraint.h"
#include "tests/support/schemas.h"
#include "tests/support/tiny.h"
#include "tests/support/validator.h"
#include "tests/support/vocabulary.h"

#define MAX_IDS 1024
#define MAX_TEXT_BYTES 8192
#define BERLIN "CET-1CEST,M3.5.0,M10.5.0/3"
#define IN_JANUARY 1768000000

struct text {
    char bytes[MAX_TEXT_BYTES];
    size_t n_bytes;
};

struct script {
    const char *prompt;
    const json_t *value; /* that it means, with the keys in the order that it likes */
    const char *text;    /* or else just this */
    const char *rival;   /* a text that it thinks a third as likely, or NULL */
    const char *space;   /* that it writes between tokens */
    bool is_call;
    bool chats; /* left to itself, it would begin with a word */
    size_t max_tokens;
};

static struct tokenizer *tokenizer;
static struct arena arena;
static struct sampler sampler;
static struct constraint_work work;
static struct constraint constraint;
static float *logits;

static void lay_out(void)
{
    sampler_lay_out(&sampler, tokenizer_used_size(tokenizer), &arena);
    constraint_lay_out(&work, tokenizer, &sampler, &arena);
    logits = arena_take(&arena, sampler.n_vocab * sizeof *logits);
}

static void open_vocabulary(const char *path)
{
    struct error err;
    tokenizer = vocabulary_open(path);
    work = (struct constraint_work){ 0 };
    arena = (struct arena){ 0 };
    lay_out();
    assert_int_equal(arena_open(&arena, arena.used_bytes, &err), 0);
    lay_out();
    token_table_fill(&work.tokens);
}

static void close_vocabulary(void)
{
    arena_close(&arena);
    tokenizer_close(tokenizer);
}

static void put(struct text *text, struct slice more)
{
    assert_true(text->n_bytes + more.n_bytes < sizeof text->bytes);
    memcpy(text->bytes + text->n_bytes, more.text, more.n_bytes);
    text->bytes[text->n_bytes += more.n_bytes] = '\0';
}

/* Copies a JSON text with `space` after each comma and colon, and after each bracket too if it breaks the
 * line. */
static void respace(const char *json, const char *space, bool in_string, struct text *out)
{
    for (const char *byte = json; *byte; byte++) {
        size_t n_bytes = in_string && byte[0] == '\\' && byte[1] ? 2 : 1;
        in_string ^= *byte == '"';
        if (in_string || !json_is_space(*byte))
            put(out, (struct slice){ byte, n_bytes });
        if (!in_string && strchr(space[0] == '\n' ? "{[,:" : ",:", *byte))
            put(out, slice_of(space));
        byte += n_bytes - 1;
    }
}

static void put_json(struct text *out, const json_t *value)
{
    char text[SCHEMA_MAX_LITERAL_BYTES];
    put(out, (struct slice){ text, schema_format_literal(value, text) });
}

static bool agrees(const struct text *text, const struct text *written)
{
    return memcmp(text->bytes, written->bytes, min_size(text->n_bytes, written->n_bytes)) == 0;
}

/* Without white space. Each key is the first of those left that agrees with what has been written. */
static void put_value(struct text *out, const json_t *value, const struct text *written)
{
    if (!json_is_array(value) && !json_is_object(value)) {
        put_json(out, value);
        return;
    }
    put(out, slice_of(json_is_array(value) ? "[" : "{"));
    for (size_t i = 0; i < json_array_size(value); i++) {
        put(out, slice_of(i > 0 ? "," : ""));
        put_value(out, json_array_get(value, i), written);
    }
    json_t *left = json_is_object(value) ? json_copy((json_t *)value) : NULL;
    for (void *at = json_object_iter(left); at;) {
        size_t n_bytes = out->n_bytes;
        json_t *key = json_string(json_object_iter_key(at));
        put(out, slice_of(json_object_size(left) < json_object_size(value) ? "," : ""));
        put_json(out, key);
        put(out, slice_of(":"));
        if (agrees(out, written) || !json_object_iter_next(left, at)) {
            put_value(out, json_object_iter_value(at), written);
            json_object_del(left, json_string_value(key));
            at = json_object_iter(left);
        } else {
            out->n_bytes = n_bytes;
            at = json_object_iter_next(left, at);
        }
        json_decref(key);
    }
    json_decref(left);
    put(out, slice_of(json_is_array(value) ? "]" : "}"));
}

/* Gives the tokens that go on from `written` to `meant` a high logit, and the tokenizer's own choice `base`.
 */
static void favour(const char *written, const char *meant, const char *space, float base)
{
    static struct text so_far, whole;
    so_far.n_bytes = whole.n_bytes = 0;
    put(&so_far, slice_of(""));
    respace(written, space, false, &so_far);
    respace(meant, space, false, &whole);
    if (!agrees(&whole, &so_far) || so_far.n_bytes > whole.n_bytes)
        return;
    size_t n_blank = 0,
           n_written = strlen(written); /* it finishes white space that has begun as its own does */
    while (n_blank < n_written && json_is_space(written[n_written - 1 - n_blank]))
        n_blank++;
    bool lacks_space = n_blank < strlen(space) && so_far.n_bytes > strlen(space) &&
                       strcmp(so_far.bytes + so_far.n_bytes - strlen(space), space) == 0 &&
                       strchr("{[,:", so_far.bytes[so_far.n_bytes - strlen(space) - 1]) &&
                       strncmp(written + n_written - n_blank, space, n_blank) == 0;
    struct slice rest = slice_of(whole.bytes + so_far.n_bytes - (lacks_space ? strlen(space) - n_blank : 0));
    assert_true(token_table_encode(&work.tokens, (struct slice){ rest.text, min_size(rest.n_bytes, 40) },
                                   slice_of("")));
    int32_t best = rest.n_bytes > 0 ? work.tokens.encoded.ids[0] : work.tokens.ends[0];
    logits[best] = fmaxf(logits[best], base);
    for (int32_t id = 0; id < (int32_t)sampler.n_vocab && rest.n_bytes > 0; id++) {
        if (work.tokens.heads[id] == 0 || work.tokens.heads[id] >> 8 != (uint8_t)rest.text[0])
            continue;
        struct slice piece = token_table_piece(&work.tokens, id);
        if (piece.n_bytes <= rest.n_bytes && memcmp(piece.text, rest.text, piece.n_bytes) == 0)
            logits[id] = fmaxf(logits[id], base - 12);
    }
}

static void predict(const struct script *script, const struct token_list *ids, size_t first)
{
    static struct text written, compact, meant;
    written.n_bytes = compact.n_bytes = meant.n_bytes = 0;
    put(&written, slice_of(""));
    for (size_t i = first; i < ids->n_ids; i++)
        put(&written, token_table_piece(&work.tokens, ids->ids[i]));
    for (size_t i = 0; constraint_is_probing(&constraint) && i < constraint.choice.depth; i++)
        put(&written, token_table_piece(&work.tokens, constraint.choice.probe[i]));
    respace(written.bytes, "", false, &compact);
    if (script->value)
        put_value(&meant, script->value, &compact);
    else
        put(&meant, slice_of(schemas_quote(script->text)));
    memset(logits, 0, sampler.n_vocab * sizeof *logits);
    favour(written.bytes, meant.bytes, script->space ? script->space : " ", 40);
    if (script->value) /* the usual spelling, which a literal has */
        favour(written.bytes, meant.bytes, " ", 39), favour(written.bytes, meant.bytes, "", 38);
    if (script->chats && written.n_bytes == 0)
        favour("", "Sure", " ", 41);
    if (script->rival)
        favour(written.bytes, schemas_quote(script->rival), " ", 40 - logf(3));
}

/* Returns the text, or the failure. */
static const char *answer(const struct schema *schema, const struct script *script)
{
    static const struct engine_sampling greedy = { .top_p = 1, .repeat_penalty = 4 };
    static struct text text;
    struct constraint_rules rules = {
        .schema = schema,
        .frame = { .open_id = -1, .close_id = -1, .before = "", .after = "", .is_required = true },
        .is_call = script->is_call,
        .now = IN_JANUARY,
        .thinking = { .open_id = -1, .close_id = -1, .label = "" },
    };
    struct token_list prompt =
        vocabulary_encode(tokenizer, slice_of(script->prompt ? script->prompt : "?"), ENCODE_TEXT);
    int32_t ids[MAX_IDS];
    struct token_list list = { ids, script->max_tokens ? prompt.n_ids + script->max_tokens : MAX_IDS,
                               prompt.n_ids };
    memcpy(ids, prompt.ids, prompt.n_ids * sizeof *ids);
    text.n_bytes = 0;
    constraint_start(&constraint, &rules);
    while (constraint.phase < PHASE_DONE) {
        size_t n_before = list.n_ids;
        predict(script, &list, prompt.n_ids);
        constraint_take(&constraint, &work, logits, &greedy, &list);
        assert_true(list.n_ids > n_before || constraint_is_probing(&constraint) ||
                    constraint.phase >= PHASE_DONE);
        put(&text, (struct slice){ constraint.printer.text, constraint.printer.n_ready });
        printer_drop_ready(&constraint.printer);
    }
    return constraint.phase == PHASE_DONE
               ? text.bytes
               : support_format("%s (after %.200s)", constraint.failure, text.bytes);
}

/* --- Any valid value --- */

static const json_t *any_of(const json_t *list, uint64_t *seed)
{
    return json_is_array(list) ? json_array_get(list, support_random(seed) % json_array_size(list)) : list;
}

static json_t *random_number(const json_t *schema, bool is_integer, uint64_t *seed)
{
    static const char *const bounds[] = { "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum" };
    const json_t *bound = json_object_get(schema, bounds[support_random(seed) % COUNT_OF(bounds)]);
    int step = (int)(support_random(seed) % 3) - 1;
    uint64_t beside = (uint64_t)json_integer_value(bound) + step; /* which may wrap */
    if (is_integer)
        return json_integer((json_int_t)beside);
    return json_real(bound ? json_number_value(bound) * (1 + step / 64.0) : step * 2.5e-6);
}

static json_t *random_value(const json_t *root, const json_t *schema, uint64_t *seed);

/* The keys come in the reverse of the schema's order. */
static json_t *random_object(const json_t *root, const json_t *schema, uint64_t *seed)
{
    json_t *object = json_object(), *property, *others = json_object_get(schema, "additionalProperties");
    const char *key;
    json_object_foreach (json_object_get(schema, "properties"), key, property) {
        if (key[0] == '\1') /* \u0001, which a key that one alternative does not declare cannot have */
            continue;
        json_t *first = support_random(seed) % 4 ? json_pack("{so}", key, random_value(root, property, seed))
                                                 : json_object();
        json_object_update(first, object);
        json_decref(object);
        object = first;
    }
    if (others && support_random(seed) % 2)
        json_object_set_new(object, "other", random_value(root, others, seed));
    return object;
}

/* Often valid. */
static json_t *random_value(const json_t *root, const json_t *schema, uint64_t *seed)
{
    static const char *const texts[] = {
        "", "a", "né", "a, b", "{\"x\"}", "pump 3\n", "泵 🔧 ok", "0042 rpm"
    };
    const char *ref = json_string_value(json_object_get(schema, "$ref"));
    const char *type = json_string_value(any_of(json_object_get(schema, "type"), seed));
    if (ref && !ref[1] && support_random(seed) % 8 > 0) /* a recursion has to end */
        return json_null();
    if (ref)
        return random_value(root, ref[1] ? json_object_get(json_object_get(root, "$defs"), "leaf") : root,
                            seed);
    if (json_object_get(schema, "anyOf"))
        return random_value(root, any_of(json_object_get(schema, "anyOf"), seed), seed);
    if (json_object_get(schema, "enum") || json_object_get(schema, "const"))
        return json_deep_copy(json_object_get(schema, "enum") ? any_of(json_object_get(schema, "enum"), seed)
                                                              : json_object_get(schema, "const"));
    if (!type || strcmp(type, "string") == 0)
        return json_string(texts[support_random(seed) % COUNT_OF(texts)]);
    if (strcmp(type, "integer") == 0 || strcmp(type, "number") == 0)
        return random_number(schema, type[0] == 'i', seed);
    if (strcmp(type, "object") == 0)
        return random_object(root, schema, seed);
    if (strcmp(type, "array") != 0)
        return type[0] == 'b' ? json_boolean(support_random(seed) % 2) : json_null();
    json_t *list = json_array();
    while (json_array_size(list) < 3 && support_random(seed) % 2)
        json_array_append_new(list, random_value(root, json_object_get(schema, "items"), seed));
    return list;
}

static void check_random_values(const char *path, int n_schemas)
{
    static const char *const spaces[] = { "", " ", "\n  " };
    static struct schema schema;
    uint64_t seed = 11;
    int n_checked = 0;
    open_vocabulary(path);
    for (int i = 0; i < n_schemas; i++) {
        json_t *source = schemas_random(&seed), *value = NULL;
        struct error err;
        assert_int_equal(schema_compile_tree(&schema, source, NULL, 0, &err), 0);
        for (int n_tries = 0; n_tries < 30 && !(value && validator_accepts(source, value)); n_tries++) {
            json_decref(value);
            value = random_value(source, source, &seed);
        }
        if (validator_accepts(source, value)) {
            struct script script = { .value = value,
                                     .space = spaces[i % COUNT_OF(spaces)],
                                     .is_call = i % 2 };
            const char *text = answer(&schema, &script);
            json_t *written = json_loads(text, JSON_DECODE_ANY, NULL);
            static struct text expected, found;
            expected.n_bytes = found.n_bytes = 0;
            put_json(&expected, value);
            if (written)
                put_json(&found, written);
            if (!written || strcmp(expected.bytes, found.bytes) != 0 || constraint.was_cut)
                fail_msg("schema %d: %s became %s under %s", i, expected.bytes, text, json_dumps(source, 0));
            json_decref(written);
            n_checked++;
        }
        json_decref(source);
        json_decref(value);
    }
    close_vocabulary();
    print_message("%d values stayed the same\n", n_checked);
    assert_true(n_checked > n_schemas * 3 / 4);
}

static void a_valid_value_stays_the_same(void **state)
{
    (void)state;
    check_random_values(support_tiny_model("llama", "f32"), 1500);
    check_random_values(support_tiny_model("phi3", "f32"), 1500);
}

static void a_valid_value_stays_the_same_in_a_real_vocabulary(void **state)
{
    (void)state;
    check_random_values(vocabulary_real_path("qwen2"), 150);
}

/* --- Values that do not fit --- */

static const char *field_schema(const char *field)
{
    return support_format("{'properties': {'a': %s}, 'required': ['a']}", field);
}

static void assert_answer(const char *schema, struct script script, enum constraint_phase phase,
                          const char *expected)
{
    const char *text = answer(schemas_compile(schema), &script);
    if (constraint.phase != phase || (phase == PHASE_DONE ? strcmp(text, schemas_quote(expected)) != 0
                                                          : !strstr(text, schemas_quote(expected))))
        fail_msg("%s gave %s in phase %d, not %s", script.text, text, constraint.phase, expected);
}

static int open_tiny(void **state)
{
    (void)state;
    open_vocabulary(support_tiny_model("qwen3", "f32"));
    return 0;
}

/* Whose tokens are words. */
static int open_real(void **state)
{
    (void)state;
    open_vocabulary(vocabulary_real_path("qwen2"));
    return 0;
}

static int close_any(void **state)
{
    (void)state;
    close_vocabulary();
    return 0;
}

static void a_pattern_changes_no_string_that_is_meant(void **state)
{
    (void)state;
    const char *tag = field_schema("{'type': 'string', 'pattern': '^P-[0-9]{3}$'}");
    static const char *const wrong[] = { "P-12345", "P-1", "P-101-A", "PX-101" };
    assert_answer(tag, (struct script){ "P-101", .text = "{'a': 'P-101'}", .is_call = true }, PHASE_DONE,
                  "{'a': 'P-101'}");
    for (size_t i = 0; i < 2 * COUNT_OF(wrong) - 1; i++) {
        bool is_call = i % 2 == 0;
        struct script script = { is_call ? "?" : wrong[i / 2],
                                 .text = support_format("{'a': '%s'}", wrong[i / 2]), .is_call = is_call };
        assert_answer(tag, script, PHASE_OUT_OF_RANGE, "/a: the model began to write 'P");
    }
    assert_answer(field_schema("{'anyOf': [{'const': 'none'}, {'type': 'string', 'pattern': '^P-[0-9]$'}]}"),
                  (struct script){ .text = "{'a': 'V-1'}", .rival = "{'a': 'P-1'}", .is_call = true },
                  PHASE_OUT_OF_RANGE, "began to write 'V");
    /* A word that merely starts alike is not the tag, unless the input has no other. */
    struct script word = { "Pinion P-101", .text = "{'a': 'Pinion'}", .rival = "{'a': 'P-101'}" };
    assert_answer(tag, word, PHASE_DONE, word.rival);
    word.prompt = "Pinion 101";
    assert_answer(tag, word, PHASE_OUT_OF_RANGE, "began to write 'Pin");
    assert_answer(field_schema("{'type': 'string', 'pattern': '^[a-z]+$'}"),
                  (struct script){ .text = "{'a': 'qzqzqzqzqzqzqzqzqzqzqzqzqzqzqzqz'}", .max_tokens = 14 },
                  PHASE_INCOMPLETE, "ran out");
}

static const char *in_field(const char *text)
{
    return support_format("{'a': '%s'}", text);
}

/* The rival is what the mask would lead the model to. */
static void a_led_string_keeps_the_codes_of_the_input(void **state)
{
    (void)state;
    static const char tag[] = "'pattern': '^P-[0-9]{3}$'";
    static const struct {
        const char *rule, *prompt, *text, *rival;
        bool is_kept;
    } cases[] = {
        { tag, "valve V-101", "V-101", "P-101", false },
        { tag, "valve V-101", "valve", "P-101", false },
        { tag, "pump 12345", "P-12345", "P-123", false },
        { tag, "pump 7", "P-7", "P-713", false },
        { tag, "pump 7", "P-7", "P-700", false },
        { "'pattern': '^E[0-9]{2}$'", "error F31", "F31", "E01", false },
        { "'pattern': '^[0-9]+$'", "1,500 parts", "1,500", "1", false },
        { "'pattern': '^[0-9]+$'", "at -25", "-25", "25", false },
        { "'pattern': '^[0-9]{2}:[0-9]{2}$'", "at 7:15", "7:15", "71:15", false },
        { "'pattern': '^[A-Z]{2}$'", "in Germany", "Germany", "GJ", false },
        { "'pattern': '^[a-z_]+$'", "Cooling Tower", "cooling tower", "cooling", false },
        { "'format': 'date'", "30 February 2026", "2026-02-30", "2026-02-28", false },
        { "'format': 'ipv4'", "at 300.0.2.17", "300.0.2.17", "30.0.2.17", false },
        { "'format': 'time'", "at 7:15", "x", "00:15:00Z", false },
        { "'pattern': '^[0-9]{2}V$'", "at 12,5 V", "12.5V", "12V", false },
        { "'format': 'time'", "at 25:10", "25:10", "00:25:10Z", false },
        { tag, "order 903", "order", "P-123", false },
        { "'minLength': 5", "zip 6270", "6270", "62701", false },
        { tag, "K808 tripped", "none", "P-001", false },
        { "'format': 'time'", "at 7:15 pm", "x", "07:15:00Z", false },
        { "'format': 'date'", "on May 3, 2026", "x", "2026-06-03", false },
        { "'anyOf': [{'pattern': '^P-[0-9]{3}$'}, {'const': 'none'}]", "valve V-101", "V-101", "P-101",
          false },
        { "'format': 'date'", "on May 3, 2026", "x", "2026-05-03", true },
        { "'format': 'date'", "by Sept. 3, 2026", "by", "2026-09-03", true },
        { tag, "plant/p-204/temperature", "p-204", "P-204", true },
        { tag, "p-204,high,7", "p-204", "P-204", true },
        { tag, "泵p-204坏了", "p-204", "P-204", true },
        { tag, "pump 550, line 2", "550", "P-550", true },
        { tag, "pump 7", "7", "P-007", true },
        { tag, "name a pump of line 22", "any", "P-123", true },
        { "'format': 'time'", "at 7:15 UTC", "at", "07:15:00Z", true },
        { "'format': 'date'", "due tomorrow", "tomorrow", "2023-10-01", false },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct script script = { cases[i].prompt, .text = in_field(cases[i].text),
                                 .rival = in_field(cases[i].rival) };
        assert_answer(field_schema(support_format("{'type': 'string', %s}", cases[i].rule)), script,
                      cases[i].is_kept ? PHASE_DONE : PHASE_OUT_OF_RANGE,
                      cases[i].is_kept ? script.rival : "/a: the model");
    }
}

static void a_lead_ends_with_its_value(void **state)
{
    (void)state;
    struct script script = { "-25 at 12 bar", .text = "{'a': '-25', 'b': 'up 1 from 12'}",
                             .rival = "{'a': null, 'b': 'up 1 from 12'}" };
    assert_answer("{'properties': {'a': {'type': ['string', 'null'], 'pattern': '^[0-9]+$'}, "
                  "'b': {'type': 'string'}}, 'required': ['a', 'b']}",
                  script, PHASE_DONE, script.rival);
}

static void times_and_durations_are_only_spelt_anew(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "duration", "PT2H30M", "PT2H30M" },
        { "duration", "2 hours and 30 minutes", "PT2H30M" },
        { "duration", "1h15m", "PT1H15M" },
        { "duration", "6 Months", "P6M" },
        { "duration", "1 day, 2 min 0.5 s", "P1DT2M0.5S" },
        { "duration", "45", NULL },
        { "duration", "45M", NULL },
        { "duration", "20 ms", NULL },
        { "duration", "1.5 hours", NULL },
        { "duration", "1,500 hours", NULL },
        { "duration", "2 hours and a half", NULL },
        { "duration", "5 minutes 2 months", NULL },
        { "duration", "an hour and 30 minutes", NULL },
        { "duration", "P2H", NULL },
        { "duration", "PT45", NULL },
        { "duration", "", NULL },
        { "duration", "1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 1 s 2 days", NULL },
        { "time", "22:00", "22:00:00+01:00" },
        { "time", "22:00:15", "22:00:15+01:00" },
        { "time", "22:00:15.25-05:00", "22:00:15.25-05:00" },
        { "time", "22:00:15+00:00", "22:00:15+00:00" },
        { "time", "7:15 utc", "07:15:00Z" },
        { "time", "10:00 pm", "22:00:00+01:00" },
        { "time", "12 a.m.", "00:00:00+01:00" },
        { "time", "22:00 CEST", "22:00:00+02:00" },
        { "time", "22:00 (GMT-3)", "22:00:00-03:00" },
        { "time", "22:00 IST", NULL },
        { "time", "22:00 Tokyo time", NULL },
        { "time", "08:00-12:00", NULL },
        { "time", "24:10", NULL },
        { "time", "13:00 am", NULL },
        { "time", "6", NULL },
        { "time", "2026-05-03", NULL },
        { "date-time", "2026-05-03T14:05", "2026-05-03T14:05:00+02:00" },
        { "date-time", "2026-01-17 08:30:12Z", "2026-01-17T08:30:12Z" },
        { "date-time", "2:05 pm on 3 January 2026.", "2026-01-03T14:05:00+01:00" },
        { "date-time", "2026-05-03", "2026-05-03T00:00:00+02:00" },
        { "date-time", "2026-02-30 10:00 UTC", NULL },
        { "date-time", "14:05", NULL },
        { "date", "May 3rd, 2026", "2026-05-03" },
        { "date", "3rd of May 2026", "2026-05-03" },
        { "date", "Tuesday, Aug. 4 2026", "2026-08-04" },
        { "date", "03-SEP-2026", "2026-09-03" },
        { "date", "3.5.2026", "2026-05-03" },
        { "date", "12/25/2026", "2026-12-25" },
        { "date", "25/12/2026", "2026-12-25" },
        { "date", "2026/5/3", "2026-05-03" },
        { "date", "2026-10-25T02:30", "2026-10-25" },
        { "date", "5/3/2026", NULL },
        { "date", "03.05.26", NULL },
        { "date", "May 2026", NULL },
        { "date", "May 3rd or 4th, 2026", NULL },
        { "date", "31 April 2026", NULL },
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const char *const *c = cases[i / 2];
        assert_answer(field_schema(support_format("{'type': 'string', 'format': '%s'}", c[0])),
                      (struct script){ c[1], .text = in_field(c[1]), .is_call = i % 2 },
                      c[2] ? PHASE_DONE : PHASE_OUT_OF_RANGE, c[2] ? in_field(c[2]) : "/a: the model");
    }
    assert_answer(field_schema("{'type': 'string', 'pattern': '^([0-9A-F]{2}:){5}[0-9A-F]{2}$'}"),
                  (struct script){ "00:1A:2B:33:44", .text = in_field("00:1A:2B:33:44") }, PHASE_OUT_OF_RANGE,
                  "/a: the model");
    /* The model goes on from its own words. */
    assert_answer("{'properties': {'a': {'format': 'duration'}, 'b': {'type': 'integer'}}}",
                  (struct script){ .text = "{'a': '3 days', 'b': 7}" }, PHASE_DONE, "{'a': 'P3D', 'b': 7}");
}

static void only_the_input_gives_a_year_or_a_zone(void **state)
{
    (void)state;
    static const char time[] = "'format': 'time'", date[] = "'format': 'date'",
                      both[] = "'format': 'date-time'", in_utc[] = "'format': 'date-time', 'pattern': 'Z$'";
    static const char *const cases[][4] = {
        /* The rule, the input, the model's text, and the value or after a ! the cause. */
        { time, "from 22:00", "22:00:00Z", "22:00:00+01:00" },
        { time, "um 22 Uhr", "22:00:00+00:00", "22:00:00+01:00" },
        { time, "on 2026-07-01 at 22:00", "22:00", "22:00:00+02:00" },
        { time, "at 22:00 UTC", "22:00", "22:00:00Z" },
        { time, "at 9 am EST", "09:00:00Z", "09:00:00-05:00" },
        { time, "at 09:00:07 +0530", "09:00:07Z", "09:00:07+05:30" },
        { time, "from 2 pm to 4 pm PST", "14:00", "14:00:00-08:00" },
        { time, "at 4 pm PST\nat 2 pm", "14:00", "14:00:00+01:00" },
        { time, "All times are UTC.\nat 22:00", "22:00", "22:00:00Z" },
        { time, "{'startUtc': '22:00'}", "22:00", "22:00:00Z" },
        { time, "the clutch at 22:00 PDT-101", "22:00", "22:00:00+01:00" },
        { time, "08:00-12:00", "08:00", "08:00:00+01:00" },
        { time, "08:00 +1000 rpm", "08:00", "08:00:00+01:00" },
        { time, "2026-01-10T10:00:00Z: stop at 22:00", "22:00:00Z", "22:00:00+01:00" },
        { time, "2026-01-10T10:00:00Z: stop in 2 hours", "12:00:00Z", "12:00:00Z" },
        { time, "at 22:00 in Tokyo", "22:00:00+09:00", "22:00:00+09:00" },
        { time, "at 22:00 IST", "22:00:00+05:30", "22:00:00+05:30" },
        { time, "at 22:00 IST", "22:00:00Z", "!zone is unclear in the input" },
        { time, "at 9 am EST", "09:00:00+01:00", "!whose zone is not the input" },
        { both, "2026-05-03 14:05 local (12:05 UTC)", "2026-05-03T14:05:00Z", "2026-05-03T14:05:00+02:00" },
        { time, "14:00-16:00 UTC", "14:00", "14:00:00Z" },
        { time, "leaves 10:00 CEST, arrives 10:00 EDT", "10:00:00+02:00", "10:00:00+02:00" },
        { time, "leaves 10:00 CEST, arrives 10:00 EDT", "10:00", "!zone is unclear in the input" },
        { time, "14:05 (GMT +08:00) stop", "14:05", "14:05:00+08:00" },
        { time, "14:05 UTC+5.5", "14:05", "!zone is unclear in the input" },
        { time, "14:05 UTC +8", "14:05", "14:05:00+08:00" },
        { time, "14:05 UTC\u22125", "14:05", "14:05:00-05:00" },
        { time, "14:05 UTC -5 \u00b0C", "14:05", "!zone is unclear in the input" },
        { time, "14:05:00 -1000 mbar", "14:05", "!zone is unclear in the input" },
        { time, "14:05:00 -0500 stop", "14:05", "14:05:00-05:00" },
        { time, "14:05 -05:00", "14:05", "!zone is unclear in the input" },
        { time, "14:05:00 Z", "14:05", "14:05:00Z" },
        { time, "14:05:00 Z axis fault", "14:05", "14:05:00+01:00" },
        { both, "20260503T140500Z", "2026-05-03T14:05:00", "2026-05-03T14:05:00Z" },
        { time, "2026-01-10T10:00:00-05:00: stop in 2 hours", "12:00:00", "12:00:00-05:00" },
        { both, "1768000000", "2026-01-09T23:06:40", "2026-01-09T23:06:40Z" },
        { date, "3 May 2026 at 2:05 pm", "2025-05-03", "!whose year is not the input" },
        { date, "calibrated 2026-05-03, valid for 2 years", "2028-05-03", "2028-05-03" },
        { date, "WO-20231: due May 3rd", "2023-05-03", "!whose year the input does not give" },
        { date, "due in 3 days", "2022-10-05", "!whose year the input does not give" },
        { date, "due May 3, 1500 units", "May 3", "!the input gives that day no year" },
        { date, "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\ndue tomorrow",
          "2024-07-27", "!whose year the input does not give" },
        { time, "at 6:40 pm", "06:40:00", "!the other half of the day" },
        { time, "from 6:40 am to 6:40 pm", "06:40:00", "06:40:00+01:00" },
        { both, "1768000000", "2026-01-09T23:06:40Z", "2026-01-09T23:06:40Z" },
        { both, "2026-03-29 01:59", "2026-03-29T01:59:00Z", "2026-03-29T01:59:00+01:00" },
        { both, "2026-03-29 02:00", "2026-03-29T02:00:00Z", "!the local clocks skip" },
        { both, "2026-03-29 03:00", "2026-03-29T03:00:00Z", "2026-03-29T03:00:00+02:00" },
        { both, "2026-10-25 02:30", "2026-10-25T02:30:00Z", "!the local clocks show twice" },
        { both, "2026-10-25 02:30 CET", "2026-10-25T02:30:00Z", "2026-10-25T02:30:00+01:00" },
        { both, "2026-05-03 at 14:05", "2026-05-03", "!which has no time" },
        { both, "at 14:05", "2023-06-08T14:05:00", "!whose year the input does not give" },
        { in_utc, "2026-01-01 00:30", "2026-01-01T00:30:00Z", "2025-12-31T23:30:00Z" },
        { "'format': 'time', 'pattern': '[.]...Z'", "22:00", "22:00", "21:00:00.000Z" },
        { "'pattern': '^[0-9]{2}:[0-9]{2}:[0-9]{2}Z$'", "at 10 pm", "22:00", "!which has no zone" },
        { "'pattern': '^[0-9]{2}:[0-9]{2}:[0-9]{2}$'", "at 10 pm", "22:00", "22:00:00" },
        { date, "due May 3rd", "May 3rd", "!the input gives that day no year" },
        { date, "due May 3rd", "2023-05-03", "!whose year the input does not give" },
        { date, "am 3. Mai, 2000 rpm", "2023-05-03", "!whose year the input does not give" },
        { date, "due tomorrow", "2023-10-01", "!whose year the input does not give" },
        { date, "Today is 2026-12-30. Due Jan 3rd", "2023-01-03", "!whose year the input does not give" },
        { date, "Today is 2026-12-30. Due Jan 3rd", "2027-01-03", "2027-01-03" },
        { date, "due May 3rd, 2026", "May 3", "2026-05-03" },
        { date, "on 24.12.25", "2025-12-24", "2025-12-24" },
        { date, "5 years after 2019-05-04", "2024-05-03", "2024-05-03" },
        { date, "the first landing on the moon", "1969-07-20", "1969-07-20" },
        { "'anyOf': [{'format': 'date'}, {'const': '0000-00-00'}]", "?", "0000-00-00", "0000-00-00" },
        { "'anyOf': [{'format': 'date'}, {'format': 'date-time'}]", "2026-05-03", "2026-05-03",
          "2026-05-03" },
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const char *const *c = cases[i / 2];
        bool is_refused = c[3][0] == '!';
        assert_answer(
            field_schema(support_format("{'type': ['string'%s], %s}", i % 2 ? ", 'null'" : "", c[0])),
            (struct script){ c[1], .text = in_field(c[2]), .is_call = i % 2 },
            is_refused ? PHASE_OUT_OF_RANGE : PHASE_DONE, is_refused ? c[3] + 1 : in_field(c[3]));
    }
    setenv("TZ", "Europe/Nowhere", 1);
    assert_answer(field_schema("{'format': 'time'}"), (struct script){ "22:00", .text = in_field("22:00") },
                  PHASE_OUT_OF_RANGE, "is not installed");
    setenv("TZ", BERLIN, 1);
    struct script led = { "at 7:15", .text = in_field("at"), .rival = in_field("07:15:00Z") };
    assert_answer(field_schema("{'format': 'time'}"), led, PHASE_DONE, in_field("07:15:00+01:00"));
    led = (struct script){ "um 22 Uhr", .text = in_field("um"), .rival = in_field("22") };
    assert_null(strchr(answer(schemas_compile(field_schema("{'format': 'time'}")), &led), 'Z'));
    /* The model's Z in the first item is no part of the input for the second. */
    assert_answer("{'items': {'format': 'time'}}",
                  (struct script){ "22:00", .text = "['22:00:00Z', '22:00:00Z', '7 am']" }, PHASE_DONE,
                  "['22:00:00+01:00', '22:00:00+01:00', '07:00:00+01:00']");
}

static void a_made_up_string_ends_soon_once_the_model_wants_to(void **state)
{
    (void)state;
    struct script script = { .text = in_field("q"), .rival = in_field("qqqqqqqq;"), .max_tokens = 30 };
    assert_answer(field_schema("{'type': 'string', 'pattern': '^q+;$'}"), script, PHASE_DONE, in_field("q;"));
    assert_false(constraint.was_cut);
}

static void numbers_are_written_freely_and_then_checked(void **state)
{
    (void)state;
    static const char rpm[] = "{'type': 'integer', 'minimum': 0, 'maximum': 3000}",
                      real[] = "{'type': 'number'}";
    static const char *const kept[][3] = {
        { rpm, "0042", "42" },
        { rpm, "+900", "900" },
        { rpm, "900.0", "900" },
        { rpm, "1.5e3", "1500" },
        { rpm, "900rpm", "900" },
        { real, "2.5e-6", "2.5e-6" },
        { real, "-.5", "-0.5" },
        { real, "007.50", "7.50" },
        { real, "7.", "7.0" },
        { real, "75%", "75" },
        { real, "123456789012345678901", "123456789012345678901.0" },
    };
    static const char *const refused[][3] = {
        { rpm, "4500", "4500," },    { rpm, "30000", "30000," },
        { rpm, "7.5", "7.5," },      { rpm, "-5", "-5," },
        { rpm, "1,500", "1,5" },     { real, "2,5", "2,5" },
        { real, "1/2", "1/" },       { real, "0x1F", "0x" },
        { real, "4.5k", "4.5k" },    { real, "1.500.000", "1.500." },
        { real, "1e400", "1e400," }, { real, "-inf", "-," },
    };
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        assert_answer(field_schema(kept[i][0]),
                      (struct script){ .text = support_format("{'a': %s}", kept[i][1]) }, PHASE_DONE,
                      support_format("{'a': %s}", kept[i][2]));
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_answer(
            field_schema(refused[i][0]),
            (struct script){ refused[i][1], .text = support_format("{'a': %s}", refused[i][1]), .space = "" },
            PHASE_OUT_OF_RANGE, support_format("/a: the model wrote %s", refused[i][2]));
    assert_answer(rpm, (struct script){ .text = "4500" }, PHASE_OUT_OF_RANGE, "the model wrote 4500");
    /* The same commas, where they part two numbers. */
    const char *pair = support_format("{'properties': {'a': %s, 'b': %s}, 'required': ['a', 'b']}", rpm, rpm);
    assert_answer(pair, (struct script){ "1,500", .text = "{'a': 1, 'b': 500}" }, PHASE_DONE,
                  "{'a': 1, 'b': 500}");
    assert_answer(field_schema(rpm), (struct script){ "1,500", .text = "{'a': 1, 'b': 500}" }, PHASE_DONE,
                  "{'a': 1}");
}

static void only_a_text_is_closed_early(void **state)
{
    (void)state;
    const char *note =
        "{'properties': {'a': {'type': 'string'}, 'b': {'type': 'integer'}}, 'required': ['a'%s]}";
    struct script script = { .text = "{'a': '泵泵泵泵泵泵泵泵泵泵泵泵', 'b': 900}" };
    for (script.max_tokens = 16; script.max_tokens < 19; script.max_tokens++) {
        json_t *value = json_loads(answer(schemas_compile(support_format(note, "")), &script), 0, NULL);
        assert_true(constraint.was_cut && json_object_size(value) == 1);
        assert_true(json_string_length(json_object_get(value, "a")) > 0);
        json_decref(value);
        assert_answer(support_format(note, ", 'b'"), script, PHASE_INCOMPLETE, "max_tokens");
    }
    script.text = "{'a': '', 'b': 900}";
    for (script.max_tokens = 1; script.max_tokens < 40; script.max_tokens++) {
        answer(schemas_compile(support_format(note, ", 'b'")), &script);
        if (constraint.phase != PHASE_INCOMPLETE)
            break;
    }
    assert_answer(support_format(note, ", 'b'"), script, PHASE_DONE, script.text);

    const char *brief = field_schema("{'type': 'string', 'minLength': 2, 'maxLength': 5}");
    assert_answer(brief, (struct script){ .text = "{'a': 'pump seal'}" }, PHASE_DONE, "{'a': 'pump '}");
    assert_true(constraint.was_cut);
    assert_answer(brief, (struct script){ .text = "{'a': 'valve', 'b': 1}" }, PHASE_DONE, "{'a': 'valve'}");
    assert_false(constraint.was_cut);
    assert_answer(brief, (struct script){ .text = "{'a': 'pump seal'}", .is_call = true }, PHASE_OUT_OF_RANGE,
                  "too long");
    assert_answer(brief, (struct script){ .text = "{'a': 'p'}", .is_call = true }, PHASE_OUT_OF_RANGE,
                  "too short");
}

static void a_list_is_not_shortened_in_silence(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "{'type': 'integer'}", "{'a': [1, 2]}", "{'a': [1, 2, 3]}" },
        { "{'type': 'string'}", "{'a': ['p', 'q']}", "{'a': ['p', 'q', 'r']}" },
        { "{'enum': ['p', 'q']}", "{'a': ['p', 'q']}", "{'a': ['p', 'q', 'p']}" },
        { "{'type': 'object'}", "{'a': [{}, {}]}", "{'a': [{}, {}, {}]}" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *schema = field_schema(support_format("{'items': %s, 'maxItems': 2}", cases[i][0]));
        for (size_t is_longer = 0; is_longer < 2; is_longer++) {
            assert_answer(schema, (struct script){ .text = cases[i][1 + is_longer] }, PHASE_DONE,
                          cases[i][1]);
            assert_int_equal(constraint.was_cut, is_longer);
        }
        assert_answer(schema, (struct script){ .text = cases[i][2], .is_call = true }, PHASE_OUT_OF_RANGE,
                      "too long");
    }
}

static const char *repeated(const char *text, size_t n_times)
{
    return n_times > 0 ? support_format("%s%s", text, repeated(text, n_times - 1)) : "";
}

/* The script forgets its text once that is cut, so each answer is complete without another value. */
static void only_a_loop_in_free_text_is_cut_short(void **state)
{
    (void)state;
    static const struct {
        const char *field, *start, *cycle, *end;
    } cases[] = {
        { "{'type': 'string'}", "'", "q7.", "'" },
        { "{'type': 'string', 'pattern': '^[q7.]+;$'}", "'", "q7.", ";'" },
        { "{'items': {'type': 'integer'}}", "[", "70, ", "70]" },
        { "{'items': {'items': {'const': 'q7'}, 'minItems': 1}}", "[", "['q7'], ", "['q7']]" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *schema = field_schema(cases[i].field), *loop = repeated(cases[i].cycle, 80);
        const char *text = support_format("{'a': %s%s%s}", cases[i].start, loop, cases[i].end);
        struct script script = { .text = text, .max_tokens = 200, .chats = true };
        const char *cut = answer(schemas_compile(schema), &script);
        if (i == 0 ? constraint.phase != PHASE_DONE || !constraint.was_cut
                   : constraint.phase != PHASE_INCOMPLETE)
            fail_msg("case %zu gave %s", i, cut);

        /* What is meant stands, however much of the room it takes. */
        struct script meant[] = { { .text = text },
                                  { .text = text, .chats = true, .is_call = true },
                                  { repeated(i == 2 ? "70;" : "q7 ", 40), .text = text, .chats = true } };
        for (size_t j = 0; j < COUNT_OF(meant); j++) {
            meant[j].max_tokens = strlen(text) + 10;
            assert_answer(schema, meant[j], PHASE_DONE, text);
            assert_false(constraint.was_cut);
        }
    }
}

static void a_call_is_not_led_to_a_name(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "['north', 'south']", "'west'", "'w" },
        { "['north', 'south']", "'north-east'", "'north-" },
        { "['pump 1', 'pump 2']", "'fan 1'", "'f" },
        { "['north']", "'west'", "'w" },
        { "[1, 2]", "12", "12" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *schema = field_schema(support_format("{'enum': %s}", cases[i][0]));
        struct script script = { .text = support_format("{'a': %s}", cases[i][1]), .is_call = true };
        assert_answer(schema, script, PHASE_OUT_OF_RANGE,
                      support_format("/a: the model began to write %s", cases[i][2]));
    }
    /* A label is, and its certainty tells. */
    answer(schemas_compile(field_schema("{'enum': ['north', 'south']}")),
           &(struct script){ .text = "{'a': 'west'}" });
    assert_true(constraint.phase == PHASE_DONE && constraint.certainty < 1e-6);
}

static void certainty_counts_values_and_not_spellings(void **state)
{
    (void)state;
    static const struct {
        const char *field, *text, *rival;
        double certainty;
    } cases[] = {
        { "{'type': 'integer'}", "{'a': 70}", "{'a': 80}", 0.75 },
        { "{'type': 'integer'}", "{'a': 70}", "{'a': 7}", 0.75 },
        { "{'type': 'integer'}", "{'a': 70}", "{'a': 70, 'b': 1}", 1 },
        { "{'type': 'integer'}", "{'a': 70}", "{'a': 70%}", 1 },
        { "{'type': 'string'}", "{'a': 'Q7'}", "{'a': 'Q8'}", 0.75 },
        { "{'type': 'string'}", "{'a': 'Q7'}", "{'a': 'Q7', 'b': 1}", 1 },
        { "{'enum': [7, 8, 9]}", "{'a': 7}", "{'a': 8}", 0.75 },
        { "{'items': {'type': 'integer'}}", "{'a': [7]}", "{'a': [7, 8]}", 0.75 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_answer(field_schema(cases[i].field),
                      (struct script){ .text = cases[i].text, .rival = cases[i].rival }, PHASE_DONE,
                      cases[i].text);
        if (fabs(constraint.certainty - cases[i].certainty) > 0.01)
            fail_msg("%s against %s: %g", cases[i].text, cases[i].rival, constraint.certainty);
    }
}

int main(void)
{
    setenv("TZ", BERLIN, 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_valid_value_stays_the_same),
        cmocka_unit_test(a_valid_value_stays_the_same_in_a_real_vocabulary),
        cmocka_unit_test_setup_teardown(a_pattern_changes_no_string_that_is_meant, open_tiny, close_any),
        cmocka_unit_test_setup_teardown(a_led_string_keeps_the_codes_of_the_input, open_real, close_any),
        cmocka_unit_test_setup_teardown(a_lead_ends_with_its_value, open_real, close_any),
        cmocka_unit_test_setup_teardown(times_and_durations_are_only_spelt_anew, open_real, close_any),
        cmocka_unit_test_setup_teardown(only_the_input_gives_a_year_or_a_zone, open_real, close_any),
        cmocka_unit_test_setup_teardown(only_the_input_gives_a_year_or_a_zone, open_tiny, close_any),
        cmocka_unit_test_setup_teardown(a_made_up_string_ends_soon_once_the_model_wants_to, open_tiny,
                                        close_any),
        cmocka_unit_test_setup_teardown(numbers_are_written_freely_and_then_checked, open_tiny, close_any),
        cmocka_unit_test_setup_teardown(only_a_text_is_closed_early, open_tiny, close_any),
        cmocka_unit_test_setup_teardown(a_list_is_not_shortened_in_silence, open_tiny, close_any),
        cmocka_unit_test_setup_teardown(only_a_loop_in_free_text_is_cut_short, open_tiny, close_any),
        cmocka_unit_test_setup_teardown(a_call_is_not_led_to_a_name, open_tiny, close_any),
        cmocka_unit_test_setup_teardown(certainty_counts_values_and_not_spellings, open_tiny, close_any),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
