/* The sampler, against a plain one that sorts the whole vocabulary and works in double precision. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "sample/sampler.h"
#include "tests/support/support.h"

#define MAX_VOCAB 20000

static const struct engine_sampling unfiltered = { .temperature = 1, .top_p = 1, .repeat_penalty = 1 };

static int32_t pick(const float *logits, uint32_t n_vocab, const struct engine_sampling *settings,
                    const int32_t *history, size_t n_history)
{
    static float row[MAX_VOCAB + 1];
    static _Alignas(64) char memory[MAX_VOCAB * 9]; /* reused, as between jobs */
    static uint32_t n_laid_out;
    if (n_laid_out != n_vocab)
        memset(memory, 0, sizeof memory);
    n_laid_out = n_vocab;
    struct sampler sampler;
    sampler_lay_out(&sampler, n_vocab, &(struct arena){ .base = memory, .n_bytes = sizeof memory });
    memcpy(row, logits, n_vocab * sizeof *row);
    row[n_vocab] = INFINITY; /* padding past the vocabulary, which would win if it were seen */
    return sampler_pick(&sampler, row, settings, history, n_history);
}

static int descending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x < y) - (x > y);
}

/* Weights relative to the best token, 0 for those filtered out. */
static void reference_weights(const float *logits, size_t n_vocab, const struct engine_sampling *settings,
                              const int32_t *history, size_t n_history, double *weights)
{
    static double sorted[MAX_VOCAB];
    for (size_t id = 0; id < n_vocab; id++)
        weights[id] = logits[id];
    for (size_t i = 0; i < n_history; i++) {
        float logit = logits[history[i]];
        weights[history[i]] = logit < 0 ? logit * settings->repeat_penalty : logit / settings->repeat_penalty;
    }
    memcpy(sorted, weights, n_vocab * sizeof *sorted);
    qsort(sorted, n_vocab, sizeof *sorted, descending);
    double best = sorted[0], total = 0, sum = 0;
    double cutoff = sorted[(settings->top_k ? min_size(settings->top_k, n_vocab) : n_vocab) - 1];
    for (size_t i = 0; i < n_vocab && sorted[i] >= cutoff; i++)
        total += exp((sorted[i] - best) / settings->temperature);
    for (size_t i = 0; settings->top_p < 1 && i < n_vocab && sorted[i] >= cutoff; i++) {
        sum += exp((sorted[i] - best) / settings->temperature);
        if (sum >= settings->top_p * total)
            cutoff = sorted[i];
    }
    for (size_t id = 0; id < n_vocab; id++) {
        double weight = exp((weights[id] - best) / settings->temperature);
        weights[id] = weights[id] >= cutoff && weight >= settings->min_p ? weight : 0;
    }
}

/* The token's stretch of the cumulative weights must hold the random number, up to float rounding. */
static void assert_drawn(const double *weights, size_t n_vocab, int32_t id, double random)
{
    assert_in_range(id, 0, n_vocab - 1);
    double before = 0, total = 0;
    for (size_t i = 0; i < n_vocab; i++) {
        before += i < (size_t)id ? weights[i] : 0;
        total += weights[i];
    }
    assert_true(weights[id] > 0);
    assert_true(random > before / total - 1e-6 && random < (before + weights[id]) / total + 1e-6);
}

#define ANY_OF(seed, ...)                                                                                    \
    ((float[]){ __VA_ARGS__ }[support_random(seed) % COUNT_OF(((float[]){ __VA_ARGS__ }))])

static void every_mix_of_settings_agrees_with_the_reference(void **state)
{
    (void)state;
    static float logits[MAX_VOCAB];
    static double weights[MAX_VOCAB];
    uint64_t seed = 2;
    for (int round = 0; round < 1500; round++) {
        uint32_t n_vocab = ANY_OF(&seed, 1, 2, 17, 255, 256, 257, 1000, 1000, 3001, MAX_VOCAB);
        float spread = ANY_OF(&seed, 0, 0.1f, 2, 8, 40), offset = ANY_OF(&seed, 0, -30, 20);
        bool has_ties = support_random(&seed) % 3 == 0;
        for (size_t id = 0; id < n_vocab; id++) {
            float logit = offset + spread * (support_random_float(&seed) + support_random_float(&seed));
            logits[id] = has_ties ? roundf(logit) : logit;
        }
        int32_t history[40];
        for (size_t i = 0; i < COUNT_OF(history); i++)
            history[i] = (int32_t)((uint64_t)support_random(&seed) * n_vocab >> 32);
        struct engine_sampling settings = {
            .temperature = ANY_OF(&seed, 0.1f, 0.6f, 1, 3),
            .top_k = ANY_OF(&seed, 0, 0, 1, 3, 40, 500, 1e6f),
            .top_p = ANY_OF(&seed, 1, 1, 0, 0.31f, 0.87f, 0.991f),
            .min_p = ANY_OF(&seed, 0, 0, 0.05f, 0.6f),
            .repeat_penalty = ANY_OF(&seed, 1, 1.3f, 0.8f),
        };
        reference_weights(logits, n_vocab, &settings, history, COUNT_OF(history), weights);
        for (settings.seed = 10 * round; settings.seed < 10u * round + 5; settings.seed++)
            assert_drawn(weights, n_vocab, pick(logits, n_vocab, &settings, history, COUNT_OF(history)),
                         sampler_random(settings.seed, COUNT_OF(history)));
    }
}

/* Over seeds at one position, and over positions with one seed. */
static void draws_follow_the_probabilities(void **state)
{
    (void)state;
    static const float probabilities[] = { 0.05f, 0.5f, 0.15f, 0.3f };
    enum { N_DRAWS = 40000, N_VOCAB = COUNT_OF(probabilities) };
    static const int32_t history[N_DRAWS];
    float logits[N_VOCAB];
    for (size_t id = 0; id < N_VOCAB; id++)
        logits[id] = logf(probabilities[id]);
    for (int by_seed = 0; by_seed < 2; by_seed++) {
        size_t counts[N_VOCAB] = { 0 };
        struct engine_sampling settings = unfiltered;
        for (size_t i = 0; i < N_DRAWS; i++) {
            settings.seed = by_seed ? i : 0;
            counts[pick(logits, N_VOCAB, &settings, history, by_seed ? 0 : i)]++;
        }
        for (size_t id = 0; id < N_VOCAB; id++)
            assert_float_equal((float)counts[id] / N_DRAWS, probabilities[id], 0.01f);
    }
}

static void greedy_takes_the_first_best_after_the_penalty(void **state)
{
    (void)state;
    static const float logits[] = { 1, 4, 3, 4, 1.5f };
    static const int32_t history[] = { 1, 3, 1, 1, 2 };
    struct engine_sampling greedy = { .top_p = 1, .repeat_penalty = 2 };
    assert_int_equal(pick(logits, 5, &greedy, history, 0), 1);
    assert_int_equal(pick(logits, 5, &greedy, history, 1), 3);
    assert_int_equal(pick(logits, 5, &greedy, history, 4), 2);
    assert_int_equal(pick(logits, 5, &greedy, history, 5), 1); /* halved once, not three times */
}

static void odd_logits_and_temperatures_are_survived(void **state)
{
    (void)state;
    static const struct {
        float filler, logit;
        int32_t expected;
    } cases[] = {
        { NAN, -5, 300 },       { -INFINITY, -FLT_MAX, 300 }, { FLT_MAX, INFINITY, 300 },
        { NAN, INFINITY, 300 }, { -FLT_MAX, FLT_MAX, 300 },   { NAN, NAN, -1 },
        { -INFINITY, NAN, -1 },
    };
    float logits[700];
    uint64_t seed = 3;
    for (size_t round = 0; round < 100 * COUNT_OF(cases); round++) {
        size_t i = round % COUNT_OF(cases);
        for (size_t id = 0; id < COUNT_OF(logits); id++)
            logits[id] = id == 300 ? cases[i].logit : cases[i].filler;
        struct engine_sampling settings = {
            .temperature = ANY_OF(&seed, 0, 1e-45f, 1, FLT_MAX),
            .top_k = ANY_OF(&seed, 0, 2, 40),
            .top_p = ANY_OF(&seed, 0, 0.9f, 1),
            .min_p = ANY_OF(&seed, 0, 1),
            .repeat_penalty = 1,
            .seed = round,
        };
        assert_int_equal(pick(logits, COUNT_OF(logits), &settings, NULL, 0), cases[i].expected);
    }
}

static void settings_out_of_range_are_named(void **state)
{
    (void)state;
    struct engine_sampling settings;
    const struct {
        const char *name;
        float *field, value;
    } cases[] = {
        { "temperature", &settings.temperature, -1 }, { "temperature", &settings.temperature, INFINITY },
        { "top_p", &settings.top_p, 1.5f },           { "top_p", &settings.top_p, NAN },
        { "min_p", &settings.min_p, -0.1f },          { "repeat_penalty", &settings.repeat_penalty, 0 },
    };
    struct error err;
    assert_int_equal(sampler_check(&unfiltered, &err), 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        settings = unfiltered;
        *cases[i].field = cases[i].value;
        assert_int_equal(sampler_check(&settings, &err), -1);
        support_assert_contains(err.text, cases[i].name);
    }
}

static void presence_counts_once_and_frequency_each_time(void **state)
{
    (void)state;
    float logits[] = { 1, 1, -1 };
    uint8_t penalized = 0;
    struct sampler small = { .n_vocab = 3, .penalized = &penalized };
    struct engine_sampling settings = { .presence_penalty = 0.5f, .frequency_penalty = 2 };
    sampler_penalize_answer(&small, logits, &settings, (int32_t[]){ 2, 1, 2, 2, 7 }, 5);
    assert_true(logits[0] == 1 && logits[1] == -1.5f && logits[2] == -7.5f && penalized == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(presence_counts_once_and_frequency_each_time),
        cmocka_unit_test(every_mix_of_settings_agrees_with_the_reference),
        cmocka_unit_test(draws_follow_the_probabilities),
        cmocka_unit_test(greedy_takes_the_first_best_after_the_penalty),
        cmocka_unit_test(odd_logits_and_temperatures_are_survived),
        cmocka_unit_test(settings_out_of_range_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
