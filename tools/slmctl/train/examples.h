/* The cases as they are learned from: with the text and the tokens that the daemon would make of them. */
#ifndef SLMCTL_TRAIN_EXAMPLES_H
#define SLMCTL_TRAIN_EXAMPLES_H

#include "../score/run.h"
#include "network.h"

#define EXAMPLES_MIN 10
#define EXAMPLES_MAX_TEXT_BYTES (3 * MIB) /* of all together */
#define N_FOLDS 7

struct example {
    const struct test_case *item;
    struct slice text; /* the last message */
    json_t *answer;    /* as struct engine_request takes it */
    struct sequence sequence;
    uint64_t hash; /* of the prompt and the seed */
    size_t fold;   /* equal prompts share one */
};

/* In the order of their hashes, which is that of their folds too. */
struct examples {
    const struct cases *cases;
    struct example *items;
    size_t n_items, n_text_bytes;
    size_t n_held_out; /* the first so many, all of fold 0, which LoRA never sees */
    uint64_t seed;
};

/* What a method made of an example that it had not seen. */
struct verdict {
    bool is_right;
    double probability; /* that it gave its answer; negative if none */
};

size_t verdicts_count_right(const struct verdict *verdicts, size_t n_verdicts);

/* Leaves out, with a warning, what the task could never answer, and warns of too few cases and of those that
 * disagree. Call examples_free whatever the outcome. */
int examples_make(struct examples *examples, const struct cases *cases, struct preparer *preparer,
                  const struct task *task, uint64_t seed, struct error *err);
void examples_free(struct examples *examples);
/* By the rules of slmctl score. The answer may be NULL. */
bool example_is_right(const struct examples *examples, const struct example *example, json_t *answer);
/* Adds one to a member of an object of counts, and returns that. */
json_int_t count_up(json_t *counts, const char *key);
/* The answer that most of the examples that are not held out have. Borrowed. */
json_t *examples_find_commonest(const struct examples *examples);
/* Puts the indexes in an order that depends on the seed and the round. */
void examples_shuffle(const struct examples *examples, size_t *indexes, size_t n_indexes, uint64_t round);

#endif
