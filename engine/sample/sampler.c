/* Sampling without sorting. Every filter comes down to a cut-off value, and keeps all tokens that tie with
 * it. One pass over the logits finds the maximum of each block; after that only the blocks that reach the
 * cut-off are read again, and only the tokens that reach it are exponentiated. */
#include "sample/sampler.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "base/util.h"

#define BLOCK_TOKENS 256
#define LANES 16
/* Relative to the best token. A whole vocabulary of lesser weights is lost in the rounding of a float sum. */
#define NEGLIGIBLE_WEIGHT 1e-13f

void sampler_lay_out(struct sampler *sampler, uint32_t n_vocab, struct arena *arena)
{
    sampler->n_vocab = n_vocab;
    sampler->block_maxima = arena_take(arena, div_up(n_vocab, BLOCK_TOKENS) * sizeof(float));
    sampler->penalized = arena_take(arena, div_up(n_vocab, 8));
    sampler->ids = arena_take(arena, n_vocab * sizeof(int32_t));
    sampler->values = arena_take(arena, n_vocab * sizeof(float));
}

int sampler_check(const struct engine_sampling *settings, struct error *err)
{
    if (!isfinite(settings->temperature) || settings->temperature < 0)
        return error_set(err, ERR_INVALID, "temperature must be 0 or more, not %g", settings->temperature);
    if (!(settings->top_p >= 0 && settings->top_p <= 1))
        return error_set(err, ERR_INVALID, "top_p must be from 0 to 1, not %g", settings->top_p);
    if (!(settings->min_p >= 0 && settings->min_p <= 1))
        return error_set(err, ERR_INVALID, "min_p must be from 0 to 1, not %g", settings->min_p);
    if (!isfinite(settings->repeat_penalty) || settings->repeat_penalty <= 0)
        return error_set(err, ERR_INVALID, "repeat_penalty must be above 0, not %g",
                         settings->repeat_penalty);
    if (!isfinite(settings->presence_penalty) || !isfinite(settings->frequency_penalty))
        return error_set(err, ERR_INVALID, "presence_penalty and frequency_penalty must be finite");
    return 0;
}

/* The constants are those of the SplitMix64 generator. */
static uint64_t scramble(uint64_t bits)
{
    bits += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

double sampler_random(uint64_t seed, size_t position)
{
    return (double)(scramble(scramble(seed) + position) >> 11) * 0x1p-53;
}

static bool is_first_time(struct sampler *sampler, uint32_t id)
{
    bool is_first = !(sampler->penalized[id / 8] & (1 << id % 8));
    sampler->penalized[id / 8] |= 1 << id % 8;
    return is_first;
}

void sampler_penalize_answer(struct sampler *sampler, float *logits, const struct engine_sampling *settings,
                             const int32_t *answer, size_t n_answer)
{
    if (settings->presence_penalty == 0 && settings->frequency_penalty == 0)
        return;
    for (size_t i = 0; i < n_answer; i++) {
        uint32_t id = answer[i];
        if (id < sampler->n_vocab)
            logits[id] -=
                settings->frequency_penalty + (is_first_time(sampler, id) ? settings->presence_penalty : 0);
    }
    memset(sampler->penalized, 0, div_up(sampler->n_vocab, 8));
}

/* Once per distinct token, however often it occurs. */
static void penalize(struct sampler *sampler, float *logits, float penalty, const int32_t *history,
                     size_t n_history)
{
    for (size_t i = 0; i < n_history; i++) {
        uint32_t id = history[i];
        if (id < sampler->n_vocab && is_first_time(sampler, id))
            logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
    }
    memset(sampler->penalized, 0, div_up(sampler->n_vocab, 8));
}

/* Ignores a NaN in `value`. Unlike fmaxf, this is one vector instruction. */
static float larger(float value, float best)
{
    return value > best ? value : best;
}

float sampler_maximum(const float *values, size_t n_values)
{
    float lanes[LANES], best = -INFINITY;
    for (size_t lane = 0; lane < LANES; lane++)
        lanes[lane] = -INFINITY;
    size_t i = 0;
    for (; i + LANES <= n_values; i += LANES)
#pragma GCC unroll 4
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] = larger(values[i + lane], lanes[lane]);
    for (; i < n_values; i++)
        best = larger(values[i], best);
    for (size_t lane = 0; lane < LANES; lane++)
        best = larger(lanes[lane], best);
    return best;
}

/* Returns the maximum of all. */
static float find_block_maxima(struct sampler *sampler, const float *logits)
{
    size_t n_blocks = 0;
    for (size_t first = 0; first < sampler->n_vocab; first += BLOCK_TOKENS)
        sampler->block_maxima[n_blocks++] =
            sampler_maximum(logits + first, min_size(BLOCK_TOKENS, sampler->n_vocab - first));
    return sampler_maximum(sampler->block_maxima, n_blocks);
}

/* Makes candidates of the tokens whose logit is at least `cutoff`. */
static void collect(struct sampler *sampler, const float *logits, float cutoff)
{
    size_t n_found = 0;
    for (size_t first = 0; first < sampler->n_vocab; first += BLOCK_TOKENS) {
        if (sampler->block_maxima[first / BLOCK_TOKENS] < cutoff)
            continue;
        size_t end = min_size(first + BLOCK_TOKENS, sampler->n_vocab);
        for (size_t id = first; id < end; id++) {
            if (logits[id] >= cutoff) {
                sampler->ids[n_found] = (int32_t)id;
                sampler->values[n_found++] = logits[id];
            }
        }
    }
    sampler->n_candidates = n_found;
}

static void keep_from(struct sampler *sampler, float cutoff)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < sampler->n_candidates; i++) {
        sampler->ids[n_kept] = sampler->ids[i];
        sampler->values[n_kept] = sampler->values[i];
        n_kept += sampler->values[i] >= cutoff;
    }
    sampler->n_candidates = n_kept;
}

/* An integer that sorts as the float does. */
static uint32_t sort_key(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

static float from_sort_key(uint32_t key)
{
    uint32_t bits = key >> 31 ? key & 0x7fffffff : ~key;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

enum measure { BY_COUNT, BY_SUM };

/* The largest of the values such that those from it upward amount to `needed`; the smallest if all of them
 * fall short. A radix selection: each round settles one byte of the answer. */
static float find_cutoff(const float *values, size_t n_values, enum measure measure, double needed)
{
    uint32_t known = 0, known_mask = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        double amounts[256] = { 0 };
        for (size_t i = 0; i < n_values; i++) {
            uint32_t key = sort_key(values[i]);
            if ((key & known_mask) == known)
                amounts[(key >> shift) & 255] += measure == BY_SUM ? values[i] : 1;
        }
        uint32_t lowest = 0, digit = 255;
        while (lowest < 255 && amounts[lowest] == 0)
            lowest++;
        for (; digit > lowest && (amounts[digit] == 0 || amounts[digit] < needed); digit--)
            needed -= amounts[digit];
        known |= digit << shift;
        known_mask |= 255u << shift;
    }
    return from_sort_key(known);
}

/* Leaves the top_k best tokens as candidates, less those whose weight would be under min_weight. */
static void collect_top_k(struct sampler *sampler, const float *logits, float best, float min_weight,
                          const struct engine_sampling *settings)
{
    size_t top_k = settings->top_k, n_blocks = div_up(sampler->n_vocab, BLOCK_TOKENS);
    /* Rounded outward: this cut only saves work, and the weights decide the close cases. */
    float cutoff = nextafterf(best + settings->temperature * (logf(min_weight) - 1e-3f), -INFINITY);
    cutoff = best == INFINITY ? best : larger(cutoff, -FLT_MAX);
    /* If k blocks reach a value, then k tokens do. */
    if (top_k > 0 && top_k <= n_blocks)
        cutoff = larger(find_cutoff(sampler->block_maxima, n_blocks, BY_COUNT, (double)top_k), cutoff);
    collect(sampler, logits, cutoff);
    if (top_k > 0 && top_k < sampler->n_candidates)
        keep_from(sampler, find_cutoff(sampler->values, sampler->n_candidates, BY_COUNT, (double)top_k));
}

/* From logits to probabilities relative to the best token's. */
static void weigh(struct sampler *sampler, float best, float temperature)
{
    for (float *value = sampler->values; value < sampler->values + sampler->n_candidates; value++)
        *value = *value == best ? 1 : expf((*value - best) / temperature);
}

static double total_weight(const struct sampler *sampler)
{
    double total = 0;
    for (size_t i = 0; i < sampler->n_candidates; i++)
        total += sampler->values[i];
    return total;
}

static void keep_top_p(struct sampler *sampler, float top_p)
{
    double total = total_weight(sampler);
    /* Weights under this bound cannot add up to the share that is left out, so they are all part of it. */
    keep_from(sampler, (float)(0.5 * (1 - top_p) * total / (double)sampler->n_candidates));
    keep_from(sampler, find_cutoff(sampler->values, sampler->n_candidates, BY_SUM, top_p * total));
}

static int32_t draw(const struct sampler *sampler, double random)
{
    double target = random * total_weight(sampler), sum = 0;
    size_t i = 0;
    for (; i + 1 < sampler->n_candidates; i++) {
        sum += sampler->values[i];
        if (sum > target)
            break;
    }
    return sampler->ids[i];
}

int32_t sampler_pick(struct sampler *sampler, float *logits, const struct engine_sampling *settings,
                     const int32_t *history, size_t n_history)
{
    if (settings->repeat_penalty != 1)
        penalize(sampler, logits, settings->repeat_penalty, history, n_history);
    float best = find_block_maxima(sampler, logits);
    if (best == -INFINITY)
        return -1;
    if (settings->temperature == 0) {
        collect(sampler, logits, best);
        return sampler->ids[0];
    }
    /* top_p is a share of the weight before min_p, so with it min_p cannot cut early. */
    bool has_top_p = settings->top_p < 1;
    float min_weight = larger(settings->min_p, NEGLIGIBLE_WEIGHT);
    collect_top_k(sampler, logits, best, has_top_p ? NEGLIGIBLE_WEIGHT : min_weight, settings);
    weigh(sampler, best, settings->temperature);
    if (has_top_p)
        keep_top_p(sampler, settings->top_p);
    keep_from(sampler, min_weight);
    return draw(sampler, sampler_random(settings->seed, n_history));
}
