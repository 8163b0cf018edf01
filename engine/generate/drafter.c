/* Drafts from n-grams, and the reckoning of which of them pay. */
#include "generate/drafter.h"

#include "base/util.h"

#define LONG_MATCH 12    /* longer ones are no more reliable */
#define PRIOR_GUESSES 4  /* the weight of a class's prior, in guesses */
#define FADE 0.9f        /* of a class's record, at each of its guesses */
#define MIN_CHANCE 0.65f /* well above break-even, since chances are estimates */
#define TOKEN_COST 0.35f /* of one more in a pass */

/* The priors lie between the rates of free and of quoting answers in tests/recorded/answers.json. */
static const struct {
    uint32_t min_matched;
    float prior;
} classes[DRAFT_MATCH_CLASSES] = { { 1, 0.15f }, { 2, 0.4f }, { 3, 0.5f },
                                   { 4, 0.6f },  { 7, 0.8f }, { LONG_MATCH, 0.95f } };

static size_t class_of(uint32_t n_matched)
{
    size_t index = DRAFT_MATCH_CLASSES - 1;
    while (classes[index].min_matched > n_matched)
        index--;
    return index;
}

void drafter_start(struct drafter *drafter, uint32_t n_prompt_ids)
{
    *drafter = (struct drafter){ .n_seen = n_prompt_ids };
}

/* The longest match, and of those the latest. */
static void search(struct drafter *drafter, const int32_t *ids)
{
    uint32_t end = drafter->n_seen;
    drafter->n_matched = 0;
    for (uint32_t origin = end - 1; origin > 0 && drafter->n_matched < LONG_MATCH; origin--) {
        uint32_t n = 0;
        while (n < origin && n < LONG_MATCH && ids[origin - 1 - n] == ids[end - 1 - n])
            n++;
        if (n > drafter->n_matched) {
            drafter->n_matched = n;
            drafter->origin = origin;
        }
    }
}

/* Whether there was a guess, and it was `id`. */
static bool judge_guess(struct drafter *drafter, const int32_t *ids, int32_t id)
{
    if (drafter->n_matched == 0)
        return false;
    bool is_right = ids[drafter->origin] == id;
    size_t index = class_of(drafter->n_matched);
    drafter->n_guesses[index] = FADE * drafter->n_guesses[index] + 1;
    drafter->n_right[index] = FADE * drafter->n_right[index] + (float)is_right;
    return is_right;
}

void drafter_follow(struct drafter *drafter, const int32_t *ids, uint32_t n_ids)
{
    while (drafter->n_seen < n_ids) {
        if (judge_guess(drafter, ids, ids[drafter->n_seen++])) {
            drafter->origin++;
            drafter->n_matched++;
        } else {
            search(drafter, ids);
        }
    }
}

float drafter_chance(const struct drafter *drafter, uint32_t n_drafts)
{
    if (drafter->n_matched == 0 || TOKEN_COST * (float)n_drafts > drafter->budget)
        return 0;
    float chance = 1;
    for (uint32_t i = 0; i < n_drafts; i++) {
        size_t index = class_of(drafter->n_matched + i);
        chance *= (drafter->n_right[index] + PRIOR_GUESSES * classes[index].prior) /
                  (drafter->n_guesses[index] + PRIOR_GUESSES);
    }
    return chance;
}

void drafter_write(const struct drafter *drafter, int32_t *ids, uint32_t n_drafts)
{
    /* One by one: in text that repeats, a draft may be the origin of the next. */
    for (uint32_t i = 0; i < n_drafts; i++)
        ids[drafter->n_seen + i] = ids[drafter->origin + i];
}

void drafter_note_prompt(struct drafter *drafter, uint32_t n_tokens)
{
    drafter->budget += DRAFT_MAX_LOSS * DRAFT_PROMPT_TOKEN_COST * (float)n_tokens;
}

void drafter_note_pass(struct drafter *drafter, uint32_t n_plain, uint32_t n_drafts, uint32_t n_useful)
{
    float share = draft_pass_cost(n_plain) / (float)n_plain;
    drafter->budget +=
        share * ((float)n_useful + DRAFT_MAX_LOSS * (float)(1 + n_useful)) - TOKEN_COST * (float)n_drafts;
}

/* About 1.3 for 2 tokens, 2.0 for 4 and 3.4 for 8, as on Zen 3 with AVX2. */
float draft_pass_cost(uint32_t n_tokens)
{
    return n_tokens <= 1 ? 1 : 0.6f + TOKEN_COST * (float)n_tokens;
}

bool draft_pass_add(struct draft_pass *pass, float chance)
{
    float rate = pass->n_expected / draft_pass_cost(pass->n_tokens);
    if (chance < MIN_CHANCE || (pass->n_expected + chance) / draft_pass_cost(pass->n_tokens + 1) <= rate)
        return false;
    pass->n_tokens++;
    pass->n_expected += chance;
    return true;
}
