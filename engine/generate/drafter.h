/* Guesses how an answer goes on, from the last place where its latest tokens stood in the prompt or in the
 * answer itself. It checks each guess against the real token, whether or not the guess went into a pass, and
 * so learns for nothing how far this answer can be foreseen. It risks only the time that its drafts have
 * saved and DRAFT_MAX_LOSS of the request's so far, so no request loses more than that share. */
#ifndef SLM_GENERATE_DRAFTER_H
#define SLM_GENERATE_DRAFTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DRAFT_MAX_TOKENS 7
#define DRAFT_MATCH_CLASSES 6
#define DRAFT_MAX_LOSS 0.02f
#define DRAFT_PROMPT_TOKEN_COST 0.12f /* in passes of one token; on the low side */

struct drafter {
    uint32_t n_seen;    /* ids that it has followed */
    uint32_t origin;    /* the guess is the id at this position */
    uint32_t n_matched; /* ids before the origin that equal the latest ones; 0: no guess */
    /* By the length of the match. Old guesses fade. */
    float n_guesses[DRAFT_MATCH_CLASSES], n_right[DRAFT_MATCH_CLASSES];
    float budget; /* the time that it may risk, in passes of one token */
};

/* What a pass of generated tokens holds so far. */
struct draft_pass {
    uint32_t n_tokens;
    float n_expected; /* tokens of answers that it will yield */
};

void drafter_start(struct drafter *drafter, uint32_t n_prompt_ids);
/* Reads the ids that are new since the last call. */
void drafter_follow(struct drafter *drafter, const int32_t *ids, uint32_t n_ids);
/* The chance that the next n_drafts guesses are all right; 0 if it cannot afford so many. */
float drafter_chance(const struct drafter *drafter, uint32_t n_drafts);
/* Writes them after the ids that it has followed. */
void drafter_write(const struct drafter *drafter, int32_t *ids, uint32_t n_drafts);
/* After a pass that computed so many tokens of its prompt. */
void drafter_note_prompt(struct drafter *drafter, uint32_t n_tokens);
/* After a pass of n_plain tokens besides all drafts, in which n_useful of its own each saved it a pass. */
void drafter_note_pass(struct drafter *drafter, uint32_t n_plain, uint32_t n_drafts, uint32_t n_useful);

/* The time of a pass of generated tokens, where that of one token is 1. */
float draft_pass_cost(uint32_t n_tokens);
/* Adds a draft with that chance, if the pass then yields more for its time. */
bool draft_pass_add(struct draft_pass *pass, float chance);

#endif
