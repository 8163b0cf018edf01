/* A JSON Schema, a NUL, and bytes that steer a walk through its constraint. Whatever the constraint lets
 * through must parse. Under the keywords that it enforces in full, it must satisfy both the engine's
 * validator and the tests' independent one, and these must agree on the bytes too, where those are JSON. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "schema/constraint.h"
#include "tests/fuzz/harness.h"
#include "tests/support/validator.h"

#define MAX_STEPS 256
#define MAX_TOKENS 96
#define MAX_ANSWER_BYTES (MAX_TOKENS * PRINTER_MAX_BYTES)

static struct schema compiled;
static struct constraint_rules rules = {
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

/* As the scheduler does, with each steering byte naming the token that the model likes best. */
static void walk_tokens(const json_t *schema, struct slice steering)
{
    static const struct engine_sampling greedy = { .top_p = 1, .repeat_penalty = 1 };
    static struct constraint constraint;
    static char answer[MAX_ANSWER_BYTES + 1];
    int32_t ids[MAX_TOKENS];
    struct token_list list = { .ids = ids, .capacity = constraint_min_tokens(&rules, &work) };
    REQUIRE(list.capacity != SIZE_MAX, "the shortest answer cannot be spelt");
    if (list.capacity + steering.n_bytes > MAX_TOKENS)
        return;
    list.capacity += steering.n_bytes - 1;
    constraint_start(&constraint, &rules);
    char *end = answer;
    for (size_t row = 0; constraint.phase < PHASE_DONE; row++) {
        memset(logits, 0, sampler.n_vocab * sizeof *logits);
        logits[(uint8_t)steering.text[row % steering.n_bytes] * sampler.n_vocab / 256] = 4;
        constraint_take(&constraint, &work, logits, &greedy, &list);
        REQUIRE(list.n_ids <= list.capacity, "the answer is longer than max_tokens");
        end = mempcpy(end, constraint.printer.text, constraint.printer.n_ready);
        printer_drop_ready(&constraint.printer);
    }
    REQUIRE(constraint.phase != PHASE_FAILED, constraint.failure);
    if (constraint.phase == PHASE_DONE)
        judge(schema, answer, (size_t)(end - answer));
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
        bool by_tokens = steering.n_bytes > 0 && steering.text[0] == '\1';
        (by_tokens ? walk_tokens : walk_bytes)(schema, steering);
        json_decref(schema);
    } else {
        harness_check_refusal(&err);
    }
    free(text);
    return 0;
}
