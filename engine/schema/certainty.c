/* Two tokens agree if they differ only in white space, in quotes, or in how far they reach into the
 * punctuation after a value. Inside a value every other token is a doubt. Between values only those are that
 * the schema allows, since the model cannot know which keys it has. */
#include "schema/certainty.h"

#include <math.h>

#include "base/util.h"
#include "sample/sampler.h"
#include "schema/choice.h"

#define NEGLIGIBLE_LOGIT 24 /* below the best: a whole vocabulary of such tokens weighs less than 1e-4 */
#define MAX_GIST_BYTES 32
#define MODES_OF_VALUES (1 << MODE_VALUE | 1 << MODE_LITERAL | 1 << MODE_STRING | 1 << MODE_NUMBER)

bool row_open(struct row *row, const float *logits, uint32_t n_vocab)
{
    float best = sampler_maximum(logits, n_vocab), cutoff = best - NEGLIGIBLE_LOGIT;
    if (!isfinite(best))
        return false;
    double total = 0;
    for (uint32_t id = 0; id < n_vocab; id++)
        if (logits[id] >= cutoff)
            total += expf(logits[id] - best);
    row->logits = logits;
    row->n_vocab = n_vocab;
    row->log_total = best + log(total);
    row->n_likely = 0;
    row->best_id = -1;
    cutoff = fminf(best, (float)(row->log_total - log(ROW_MAX_LIKELY)));
    for (int32_t id = 0; id < (int32_t)n_vocab; id++) {
        if (!(logits[id] >= cutoff))
            continue;
        if (row->best_id < 0 && logits[id] == best)
            row->best_id = id;
        if (row->n_likely < ROW_MAX_LIKELY)
            row->likely[row->n_likely++] = (struct likely_token){ id, (float)row_probability(row, id) };
    }
    return true;
}

double row_probability(const struct row *row, int32_t id)
{
    return (uint32_t)id < row->n_vocab && row->logits[id] > -INFINITY ? exp(row->logits[id] - row->log_total)
                                                                      : 0;
}

bool text_says_null(struct slice text)
{
    while (text.n_bytes > 0 && json_is_space(text.text[0]))
        text = slice_from(text, 1);
    return slice_is(text, "null") || slice_is(text, "None") || slice_is(text, "NaN");
}

/* Sets `gist` to what a token says of the value. False if the rule allows no more of it than white space. */
static bool find_gist(struct mask *mask, const struct token_table *tokens, const struct mask_rule *rule,
                      int32_t id, char *gist)
{
    struct slice piece = tokens->heads[id] != 0 ? token_table_piece(tokens, id) : slice_of("");
    struct mask_rule left;
    size_t n_allowed = mask_follow(mask, rule, piece, &left), n_gist_bytes = 0;
    bool is_allowed = n_allowed > 0 && n_allowed == piece.n_bytes;
    /* Where a number is whole, a unit or a comma ends it as well as a brace does. */
    bool is_rival =
        !(matcher_modes(left.matcher) & (1 << MODE_AFTER | 1 << MODE_STRING)) || text_says_null(piece);
    size_t n_bytes = is_rival && !choice_is_next(left.matcher) ? piece.n_bytes : n_allowed;
    for (size_t i = 0; i < n_bytes && n_gist_bytes + 1 < MAX_GIST_BYTES; i++) {
        is_allowed |= i < n_allowed && !json_is_space(piece.text[i]);
        if (!json_is_space(piece.text[i]) && piece.text[i] != '"')
            gist[n_gist_bytes++] = piece.text[i];
    }
    gist[n_gist_bytes] = '\0';
    return is_allowed;
}

static bool gists_agree(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    const char *rest = *a ? a : b;
    return !(*a && *b) && rest[strspn(rest, "{}[],:")] == '\0';
}

double certainty_in_value(const struct row *row, int32_t id, struct mask *mask,
                          const struct token_table *tokens, const struct mask_rule *rule)
{
    char gist[MAX_GIST_BYTES], other[MAX_GIST_BYTES];
    find_gist(mask, tokens, rule, id, gist);
    double agreeing = row_probability(row, id), allowed = agreeing;
    for (const struct likely_token *token = row->likely; token < row->likely + row->n_likely; token++) {
        if (token->id == id)
            continue;
        bool is_allowed = find_gist(mask, tokens, rule, token->id, other), agrees = gists_agree(gist, other);
        agreeing += agrees ? token->probability : 0;
        allowed += agrees || is_allowed ? token->probability : 0;
    }
    if (matcher_modes(rule->matcher) & MODES_OF_VALUES)
        return fmin(agreeing, 1);
    return allowed > 0 ? agreeing / allowed : 1;
}
