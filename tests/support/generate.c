/* Requests and their outcomes, for the tests of the engine. */
#include "tests/support/generate.h"

#include <string.h>

#include "base/utf8.h"
#include "tests/support/support.h"

struct engine *generate_open(struct engine_options options)
{
    struct engine *engine = NULL;
    struct error err;
    options.n_threads = options.n_threads ? options.n_threads : 1;
    if (engine_open(&engine, &options, &err) < 0 || engine_load(engine, &err) < 0)
        fail_msg("%s", err.text);
    return engine;
}

struct engine_request generate_request(const char *text, uint32_t max_tokens, uint64_t seed)
{
    static struct message messages[256];
    static size_t n_made;
    struct message *message = &messages[n_made++ % (sizeof messages / sizeof *messages)];
    *message = message_of(ROLE_USER, text, strlen(text));
    return (struct engine_request){
        .messages = message,
        .n_messages = 1,
        .max_tokens = max_tokens,
        .sampling = { .temperature = 1, .top_p = 1, .repeat_penalty = 1, .seed = seed },
    };
}

const char *generate_text(size_t n_bytes, uint64_t seed)
{
    char *text = support_format("%*s", (int)n_bytes, "");
    for (size_t i = 0; i < n_bytes; i++)
        text[i] = (char)('0' + support_random(&seed) % 10);
    return text;
}

static void join(char *joined, size_t capacity, const char *text, size_t n_bytes)
{
    assert_int_equal(utf8_valid_bytes(text, n_bytes), n_bytes);
    assert_null(memchr(text, '\0', n_bytes));
    assert_true(strlen(joined) + n_bytes < capacity);
    strncat(joined, text, n_bytes);
}

static void record(const struct engine_event *event)
{
    struct outcome *outcome = event->user;
    assert_int_equal(outcome->finish, FINISH_NONE);
    join(outcome->text, sizeof outcome->text, event->text, event->n_text_bytes);
    join(outcome->thinking, sizeof outcome->thinking, event->thinking, event->n_thinking_bytes);
    const uint8_t *bytes = (const void *)event->logits;
    for (size_t i = 0; i < event->n_logits * sizeof *event->logits; i++)
        outcome->logits_hash = (outcome->logits_hash ^ bytes[i]) * 0x100000001b3; /* FNV's prime */
    for (size_t i = 0; i < event->n_confidences; i++)
        outcome->confidences[outcome->n_confidences++] =
            (struct engine_confidence){ support_format("%s", event->confidences[i].pointer),
                                        event->confidences[i].probability };
    outcome->n_events++;
    outcome->finish = event->finish;
    outcome->failure = event->failure ? support_format("%s", event->failure) : NULL;
    outcome->certainty = event->certainty;
    outcome->usage = event->usage;
}

int generate_submit(struct engine *engine, struct engine_request request, struct outcome *outcome,
                    struct error *err)
{
    *outcome = (struct outcome){ 0 };
    request.user = outcome;
    return engine_submit(engine, &request, record, &outcome->job, err);
}

int generate_start(struct engine *engine, const struct engine_prepared *prepared, struct outcome *outcome,
                   struct error *err)
{
    *outcome = (struct outcome){ 0 };
    return engine_start(engine, prepared, record, outcome, &outcome->job, err);
}

void generate(struct engine *engine, struct engine_request request, struct outcome *outcome)
{
    struct error err;
    if (generate_submit(engine, request, outcome, &err) < 0)
        fail_msg("%s", err.text);
    while (engine_step(engine) > 0)
        continue;
    assert_int_not_equal(outcome->finish, FINISH_NONE);
}

void generate_assert_same(const struct outcome *a, const struct outcome *b)
{
    assert_string_equal(a->text, b->text);
    assert_string_equal(a->thinking, b->thinking);
    assert_int_equal(a->finish, b->finish);
    assert_int_equal(a->usage.n_completion_tokens, b->usage.n_completion_tokens);
    assert_int_equal(a->logits_hash, b->logits_hash);
    assert_true(a->certainty == b->certainty);
    assert_int_equal(a->n_confidences, b->n_confidences);
    for (size_t i = 0; i < a->n_confidences; i++)
        assert_true(a->confidences[i].probability == b->confidences[i].probability);
}
