/* A JSON Schema, a NUL, and bytes that steer a walk through its constraint. Whatever the constraint lets
 * through must parse. Under the keywords that it enforces in full, it must satisfy both the engine's
 * validator and the tests' independent one, and these must agree on the bytes too, where those are JSON. The
 * first of the bytes may name another kind of walk than that by bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "schema/constraint.h"
#include "tests/fuzz/harness.h"
#include "tests/support/validator.h"

#define MAX_STEPS 256
#define MAX_TOKENS 96
#define MAX_ANSWER_BYTES (MAX_TOKENS * PRINTER_MAX_BYTES)

enum walk { BY_TOKENS = 1, BY_TEXT, BY_ARGUMENT, BY_NOTATION };

static const struct call_syntax *const notations[] = { &call_syntax_gemma4, &call_syntax_lfm,
                                                       &call_syntax_tagged, &call_syntax_xml };
static const struct engine_sampling greedy = { .top_p = 1, .repeat_penalty = 1 };
static struct schema compiled;
static struct constraint constraint;
static char printed[MAX_ANSWER_BYTES + 1];
static const struct constraint_rules whole_answer = {
    .schema = &compiled,
    .frame = { .open_id = -1, .close_id = -1, .before = "", .after = "", .is_required = true },
    .thinking = { .open_id = -1, .close_id = -1, .label = "" },
};
static struct sampler sampler;
static struct constraint_work work;
static float *logits;

static void lay_out(struct tokenizer *tokenizer, struct arena *arena)
{
    sampler_lay_out(&sampler, tokenizer_used_size(tokenizer), arena);
    constraint_lay_out(&work, tokenizer, &sampler, arena);
    logits = arena_take(arena, sampler.n_vocab * sizeof *logits);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    json_object_seed(1);
    struct harness_text text = harness_open_text(HARNESS_QWEN3, TOKEN_TABLE_MAX_TEXT_BYTES);
    struct tokenizer *tokenizer = text.tokenizer;
    chat_close(text.chat);
    static struct arena measure, arena;
    struct error err;
    lay_out(tokenizer, &measure);
    REQUIRE(arena_open(&arena, measure.used_bytes, &err) == 0, err.text);
    lay_out(tokenizer, &arena);
    return 0;
}

static void judge(const json_t *schema, char *answer, size_t n_bytes)
{
    struct error err;
    answer[n_bytes] = '\0';
    json_t *value = json_loadb(answer, n_bytes, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    REQUIRE(value, answer);
    bool is_valid = schema_validate(&compiled, slice_of(answer), &err) == 0;
    if (validator_knows(schema))
        REQUIRE(validator_accepts(schema, value) && (is_valid || err.code == ERR_LIMIT), answer);
    json_decref(value);
}

static void compare_validators(const json_t *schema, struct slice text)
{
    struct error err;
    json_t *value = json_loadb(text.text, text.n_bytes, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    bool is_valid = value && schema_validate_tree(&compiled, value, &err) == 0;
    if (value && validator_knows(schema) && (is_valid || err.code != ERR_LIMIT))
        REQUIRE(validator_accepts(schema, value) == is_valid, "the validators disagree");
    json_decref(value);
}

/* Writes each steering byte that the matcher allows, and for any other the byte that is forced or that
 * closes. */
static void walk_bytes(const json_t *schema, struct slice steering)
{
    static struct matcher matchers[2];
    static struct printer printer;
    struct matcher *now = &matchers[0], *next = &matchers[1];
    matcher_start(now, &compiled);
    printer_start(&printer);
    for (size_t n = 0; n < MAX_STEPS && (n < steering.n_bytes || !matcher_may_end(now)); n++) {
        int forced = matcher_forced_byte(now);
        REQUIRE(forced < 0 || matcher_step(now, (char)forced, next), "the forced byte is refused");
        char bytes[] = {
            n < steering.n_bytes ? steering.text[n] : '\0', (char)forced, '}', ']', '"', ',', '1'
        };
        size_t i = 0;
        while (i < sizeof bytes && !matcher_step(now, bytes[i], next))
            i++;
        if (i == sizeof bytes)
            break;
        printer_add(&printer, now, bytes[i], next);
        matcher_copy(now, next);
    }
    if (matcher_may_end(now)) {
        printer_end_number(&printer, now);
        judge(schema, printer.text, printer.n_ready);
    }
}

/* As the scheduler does, for a model that likes this token best. Returns the end of what is printed. */
static char *take_row(int32_t id, struct token_list *list, char *end)
{
    memset(logits, 0, sampler.n_vocab * sizeof *logits);
    logits[id] = 12;
    constraint_take(&constraint, &work, logits, &greedy, list);
    REQUIRE(list->n_ids <= list->capacity, "the answer is longer than max_tokens");
    REQUIRE(constraint.phase != PHASE_FAILED, constraint.failure);
    end = mempcpy(end, constraint.printer.text, constraint.printer.n_ready);
    printer_drop_ready(&constraint.printer);
    return end;
}

/* Each steering byte names a token. */
static void walk_tokens(const json_t *schema, struct slice steering)
{
    int32_t ids[MAX_TOKENS];
    struct token_list list = { .ids = ids, .capacity = constraint_min_tokens(&whole_answer, &work) };
    REQUIRE(list.capacity != SIZE_MAX, "the shortest answer cannot be spelt");
    if (list.capacity + steering.n_bytes > MAX_TOKENS)
        return;
    list.capacity += steering.n_bytes - 1;
    constraint_start(&constraint, &whole_answer);
    char *end = printed;
    for (size_t row = 0; constraint.phase < PHASE_DONE; row++)
        end = take_row((uint8_t)steering.text[row % steering.n_bytes] * sampler.n_vocab / 256, &list, end);
    if (constraint.phase == PHASE_DONE)
        judge(schema, printed, (size_t)(end - printed));
}

/* The text is the prompt, and the model wants to write it again. It skips what is written for it. */
static void walk_text(const json_t *schema, const struct constraint_rules *rules, struct slice text)
{
    int32_t ids[2 * MAX_TOKENS];
    token_table_fill(&work.tokens);
    if (constraint_min_tokens(rules, &work) > MAX_TOKENS || text.n_bytes == 0 ||
        !token_table_encode(&work.tokens, text, slice_of("")))
        return;
    size_t n_meant = min_size(work.tokens.encoded.n_ids, MAX_TOKENS);
    struct token_list list = { memcpy(ids, work.tokens.encoded.ids, n_meant * sizeof *ids),
                               n_meant + MAX_TOKENS, n_meant };
    constraint_start(&constraint, rules);
    char *end = printed;
    for (size_t at = 0; constraint.phase < PHASE_DONE && list.n_ids < list.capacity && at < n_meant;) {
        size_t n_before = list.n_ids, first = at;
        end = take_row(ids[at], &list, end);
        for (size_t i = n_before; i < list.n_ids && at < n_meant; i++)
            at += ids[i] == ids[at];
        at += at == first && !rules->frame.syntax && n_before > n_meant;
    }
    if (constraint.phase == PHASE_DONE && !rules->frame.syntax)
        judge(schema, printed, (size_t)(end - printed));
}

/* The schema is that of the argument `a` of a tool `f`. */
static void walk_notation(const char *schema, const struct call_syntax *syntax, struct slice text)
{
    struct tokenizer *tokenizer = work.tokens.tokenizer;
    struct constraint_rules rules = whole_answer;
    struct error err;
    char *call;
    REQUIRE(asprintf(&call,
                     "{\"type\":\"object\",\"required\":[\"name\",\"arguments\"],\"properties\":{\"name\":"
                     "{\"const\":\"f\"},\"arguments\":{\"type\":\"object\",\"properties\":{\"a\":%s}}}}",
                     schema) > 0,
            "out of memory");
    rules.is_call = rules.frame.repeats = true;
    rules.frame.syntax = syntax;
    rules.frame.open_id = tokenizer_find_marker(tokenizer, "<tool_call>");
    rules.frame.close_id = tokenizer_find_marker(tokenizer, "</tool_call>");
    if (schema_compile(&compiled, call, &err) == 0)
        walk_text(NULL, &rules, text);
    free(call);
}

static void walk(const char *text, const json_t *schema, struct slice steering)
{
    size_t kind = steering.n_bytes > 0 ? (uint8_t)steering.text[0] : 0;
    struct constraint_rules rules = whole_answer;
    rules.is_call = kind == BY_ARGUMENT;
    if (kind == BY_TOKENS)
        walk_tokens(schema, steering);
    else if (kind == BY_TEXT || kind == BY_ARGUMENT)
        walk_text(schema, &rules, slice_from(steering, 1));
    else if (kind >= BY_NOTATION && kind < BY_NOTATION + COUNT_OF(notations))
        walk_notation(text, notations[kind - BY_NOTATION], slice_from(steering, 1));
    else
        walk_bytes(schema, steering);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t n_bytes, size_t max_bytes, unsigned seed)
{
    return harness_mutate_json(data, n_bytes, max_bytes, 0, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    struct slice input = { (const char *)data, n_bytes };
    char *text = strndup(input.text, n_bytes);
    struct slice steering = slice_from(input, min_size(strlen(text) + 1, n_bytes));
    struct error err = { 0 };
    if (schema_compile(&compiled, text, &err) == 0) {
        json_error_t error;
        json_t *schema = json_loads(text, JSON_DECODE_ANY, &error);
        REQUIRE(schema || json_error_code(&error) == json_error_numeric_overflow,
                "what is not JSON was compiled");
        compare_validators(schema, steering);
        walk(text, schema, steering);
        json_decref(schema);
    } else {
        harness_check_refusal(&err);
    }
    free(text);
    return 0;
}
