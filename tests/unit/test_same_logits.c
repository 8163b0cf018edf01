/* Same request, same bits: a sequence's logits do not depend on chunking, threads or batch mates. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"
#include "tools/slmctl/runner.h"

#define MAX_SEQUENCES 12
#define MAX_POSITIONS 1024

/* The sequence under test has n_prompt tokens of prompt and then n_generated. */
struct subject {
    const char *path;
    uint32_t n_prompt, n_generated;
};

struct variation {
    uint32_t chunk, n_threads, n_mates;
    bool last_only; /* ask for no logits of the prompt but its last token's, as the engine does */
};

/* The first is what the others are compared with. */
static const struct variation variations[] = {
    { 128, 1, 0, false }, { 33, 2, 0, true }, { 7, 3, 2, false }, { 64, 5, MAX_SEQUENCES - 1, true },
    { 1, 1, 0, false },
};

struct trial {
    const struct subject *subject;
    const struct variation *variation;
    struct forward *forward;
    struct kv_sequence *sequences[MAX_SEQUENCES]; /* the subject's, then its mates' */
    uint32_t positions[MAX_SEQUENCES];
    uint64_t seed;
};

static int32_t ids[MAX_SEQUENCES][MAX_POSITIONS];

static struct span next_span(struct trial *trial, size_t i)
{
    uint32_t position = trial->positions[i], n_prompt = trial->subject->n_prompt;
    struct span span = { .ids = ids[i] + position, .n_tokens = 1, .first_position = position, .n_logits = 1 };
    span.is_prompt = i == 0 ? position < n_prompt : support_random(&trial->seed) % 4 == 0;
    if (span.is_prompt && i == 0) {
        span.n_tokens = min_size(trial->variation->chunk, n_prompt - position);
        span.n_logits = trial->variation->last_only ? position + span.n_tokens == n_prompt : span.n_tokens;
    } else if (span.is_prompt) {
        span.n_tokens = 1 + support_random(&trial->seed) % 5;
        span.n_logits = support_random(&trial->seed) % 2;
    }
    span.kv = kv_sequence_prepare(trial->sequences[i], position, span.n_tokens);
    trial->positions[i] += span.n_tokens;
    return span;
}

/* One pass, with the subject at a random place among its mates. */
static void run_pass(struct trial *trial, size_t n_vocab, float *expected)
{
    struct span spans[MAX_SEQUENCES];
    size_t n_spans = 1 + trial->variation->n_mates, place = support_random(&trial->seed) % n_spans, row = 0;
    for (size_t i = 0; i < n_spans; i++) {
        spans[i] = next_span(trial, (i + n_spans - place) % n_spans);
        row += i < place ? spans[i].n_logits : 0;
    }
    const float *logits = forward_run(trial->forward, spans, n_spans);
    assert_non_null(logits);
    size_t n_rows = spans[place].n_logits, n_bytes = n_rows * n_vocab * sizeof *logits;
    expected += (trial->positions[0] - n_rows) * n_vocab;
    if (trial->variation == variations)
        memcpy(expected, logits, n_bytes);
    else if (memcmp(expected, logits + row * n_vocab, n_bytes) != 0)
        fail_msg("%s differs before position %u with chunks of %u, %u threads and %u mates",
                 trial->subject->path, trial->positions[0], trial->variation->chunk,
                 trial->variation->n_threads, trial->variation->n_mates);
}

static void run_trial(const struct runner *runner, struct trial trial, enum cpu_level cpu, float *expected)
{
    struct forward_options options = { cpu, trial.variation->n_threads, FORWARD_MAX_TOKENS, NULL };
    struct kv_shape shape = kv_shape_for(runner->model, MAX_POSITIONS, MAX_SEQUENCES, SIZE_MAX);
    struct kv_pool *pool;
    struct error err;
    assert_int_equal(kv_pool_new(&pool, runner->model, &shape, &err), 0);
    assert_int_equal(forward_new(&trial.forward, runner->model, &options, &err), 0);
    for (size_t i = 0; i <= trial.variation->n_mates; i++)
        trial.sequences[i] = kv_sequence_open(pool, MAX_POSITIONS);
    while (trial.positions[0] < trial.subject->n_prompt + trial.subject->n_generated)
        run_pass(&trial, runner->model->n_vocab, expected);
    forward_free(trial.forward);
    kv_pool_free(pool);
}

static void check(const struct subject *subject, enum cpu_level lowest, size_t n_variations)
{
    struct runner runner = { 0 };
    struct error err;
    if (runner_open(&runner, subject->path, &err) < 0 ||
        model_load(runner.model, MAX_POSITIONS, false, &err) < 0)
        fail_msg("%s", err.text);
    size_t n_vocab = runner.model->n_vocab, n_rows = subject->n_prompt + subject->n_generated;
    uint64_t seed = 5;
    for (size_t i = 0; i < MAX_SEQUENCES; i++)
        for (size_t position = 0; position < MAX_POSITIONS; position++)
            ids[i][position] = (int32_t)(support_random(&seed) % n_vocab);
    float *expected = test_calloc(n_rows * n_vocab, sizeof *expected);
    for (enum cpu_level cpu = lowest; cpu < CPU_LEVELS; cpu++) {
        if (!cpu_supports(cpu))
            continue;
        for (size_t i = 0; i < n_variations; i++)
            run_trial(&runner, (struct trial){ .subject = subject, .variation = &variations[i], .seed = i },
                      cpu, expected);
        /* Rows of zeros or of NaN would be equal too. */
        const float *last = expected + (n_rows - 1) * n_vocab;
        assert_true(last[0] < last[1] || last[0] > last[1]);
    }
    test_free(expected);
    runner_close(&runner);
}

static void check_every_family(const char *type)
{
    for (const char *const *name = support_tiny_names; *name; name++)
        check(&(struct subject){ support_tiny_model(*name, type), 155, 10 }, CPU_SCALAR,
              COUNT_OF(variations));
}

static void in_f32(void **state)
{
    (void)state;
    check_every_family("f32");
}

static void quantized(void **state)
{
    (void)state;
    check_every_family("q4_k_m");
}

/* At the best level only, and without the chunks of one, which take long at this size. */
static void on_real_weights(void **state)
{
    (void)state;
    enum cpu_level best;
    struct error err;
    assert_int_equal(cpu_choose_level(&best, &err), 0);
    check(&(struct subject){ support_download("smollm2-135m-q4_k_m.gguf"), 70, 3 }, best,
          COUNT_OF(variations) - 1);
}

static const float *feed_unsure(struct runner *runner, const int32_t *text, uint32_t position,
                                uint32_t n_tokens, uint32_t n_unsure)
{
    struct span span = { .kv = kv_sequence_prepare(runner->sequence, position, n_tokens),
                         .ids = text,
                         .n_tokens = n_tokens,
                         .first_position = position,
                         .n_logits = 1,
                         .n_unsure = n_unsure };
    return forward_run(runner->forward, &span, 1);
}

/* A detour that is longer than the tiny windows, and drafts of which none, some or all are right. */
static void after_tokens_are_undone(void **state)
{
    (void)state;
    for (const char *const *name = support_tiny_names; *name; name++) {
        struct runner runner = { 0 };
        struct error err;
        int32_t text[200];
        static float expected[COUNT_OF(text)][TINY_VOCAB];
        if (runner_open(&runner, support_tiny_model(*name, "f32"), &err) < 0 ||
            runner_load(&runner, 256, 1, 1, &err) < 0)
            fail_msg("%s", err.text);
        for (uint32_t i = 0; i < COUNT_OF(text); i++) {
            text[i] = (int32_t)(3 * i % TINY_VOCAB);
            memcpy(expected[i], runner_feed(&runner, text + i, 1, 1, false, &err), sizeof *expected);
        }
        runner_restart(&runner);
        for (uint32_t at = 0, round = 0; round < 2 * (KV_MAX_UNDO + 1); round++, at++) {
            int32_t drafted[1 + KV_MAX_UNDO] = { 0 };
            uint32_t n_known = 1 + round / 2;
            feed_unsure(&runner, memcpy(drafted, text + at, n_known * sizeof *text), at, COUNT_OF(drafted),
                        KV_MAX_UNDO);
            at += n_known;
            if (round % 2) {
                kv_sequence_mark(runner.sequence, at);
                feed_unsure(&runner, text + 1, at, 100, 100);
                kv_sequence_rewind(runner.sequence);
            }
            assert_memory_equal(feed_unsure(&runner, text + at, at, 1, 0), expected[at], sizeof *expected);
        }
        runner_close(&runner);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_f32),
        cmocka_unit_test(quantized),
        cmocka_unit_test(after_tokens_are_undone),
        cmocka_unit_test(on_real_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
