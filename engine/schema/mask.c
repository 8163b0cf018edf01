/* Masking without running the matcher on most of the vocabulary. In a string, a table says which tokens are
 * plain text of what length. Elsewhere few tokens have two first bytes that can come next. */
#include "schema/mask.h"

#include <math.h>

#include "base/util.h"
#include "schema/choice.h"

#define BLOCK_TOKENS 16
#define ANY_LENGTH (TOKEN_TABLE_NOT_PLAIN - 1)

enum verdict { VERDICT_NO = 0, VERDICT_UNKNOWN, VERDICT_MAYBE };

static bool enters_choice(const struct matcher *matcher, char byte)
{
    return choice_is_next(matcher) &&
           !((byte == ']' || json_is_space(byte)) && matcher_modes(matcher) & 1 << MODE_OPENED);
}

size_t mask_follow(struct mask *mask, const struct mask_rule *rule, struct slice text, struct mask_rule *left)
{
    size_t n_bytes = 0;
    while (n_bytes < min_size(text.n_bytes, rule->pending.n_bytes) &&
           text.text[n_bytes] == rule->pending.text[n_bytes])
        n_bytes++;
    *left = (struct mask_rule){ slice_from(rule->pending, n_bytes), rule->matcher };
    for (; left->pending.n_bytes == 0 && n_bytes < text.n_bytes; n_bytes++) {
        struct matcher *next = &mask->matchers[n_bytes % 2];
        if (enters_choice(left->matcher, text.text[n_bytes]) ||
            !matcher_step(left->matcher, text.text[n_bytes], next))
            break;
        left->matcher = next;
    }
    return n_bytes;
}

static bool allows_text(struct mask *mask, const struct mask_rule *rule, struct slice text)
{
    struct mask_rule left;
    return mask_follow(mask, rule, text, &left) == text.n_bytes;
}

static bool may_end(const struct mask_rule *rule)
{
    return rule->pending.n_bytes == 0 && matcher_may_end(rule->matcher);
}

bool mask_allows(struct mask *mask, const struct token_table *tokens, const struct mask_rule *rule,
                 int32_t id)
{
    for (size_t i = 0; i < tokens->n_ends; i++)
        if (id == tokens->ends[i])
            return may_end(rule);
    return tokens->heads[id] != 0 && allows_text(mask, rule, token_table_piece(tokens, id));
}

static void judge_first_bytes(struct mask *mask, const struct mask_rule *rule)
{
    for (int byte = 0; byte < 256; byte++) {
        bool may_start = allows_text(mask, rule, (struct slice){ &(char){ (char)byte }, 1 });
        memset(mask->verdicts + (byte << 8), may_start ? VERDICT_UNKNOWN : VERDICT_NO, 256);
    }
}

static bool is_between_characters(const struct matcher_state *state)
{
    return (state->mode == MODE_STRING || state->mode == MODE_ADDITIONAL_KEY) &&
           state->string.state == STRING_BETWEEN;
}

/* Under a pattern most tokens are plain ASCII, which needs the automaton and not the matcher. */
static enum verdict judge_ascii(const struct matcher *matcher, struct slice text)
{
    enum verdict verdict = VERDICT_NO;
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++) {
        if (!is_between_characters(state))
            verdict = VERDICT_UNKNOWN;
        else if (string_lexer_takes_ascii(&state->string, text, matcher->schema,
                                          &matcher->schema->nodes[state->node]))
            return VERDICT_MAYBE;
    }
    return verdict;
}

/* For a token whose head has not been ruled out. */
static bool passes(struct mask *mask, const struct token_table *tokens, const struct mask_rule *rule,
                   int32_t id)
{
    struct slice piece = token_table_piece(tokens, id);
    bool is_ascii = tokens->plain_lengths[id] == piece.n_bytes && piece.n_bytes <= ANY_LENGTH;
    enum verdict plain =
        is_ascii && rule->pending.n_bytes == 0 ? judge_ascii(rule->matcher, piece) : VERDICT_UNKNOWN;
    if (plain != VERDICT_UNKNOWN)
        return plain == VERDICT_MAYBE;
    uint8_t *verdict = &mask->verdicts[tokens->heads[id]];
    /* A head that ends in zero stands for one byte. */
    if (*verdict == VERDICT_UNKNOWN && (tokens->heads[id] & 255) != 0)
        *verdict = allows_text(mask, rule, (struct slice){ piece.text, 2 }) ? VERDICT_MAYBE : VERDICT_NO;
    return *verdict != VERDICT_NO && allows_text(mask, rule, piece);
}

/* How many plain characters some state has room for. *is_all: longer plain tokens cannot pass otherwise. */
static uint8_t plain_room(const struct mask_rule *rule, bool *is_all)
{
    const struct matcher *matcher = rule->matcher;
    size_t room = 0, n_strings = 0;
    for (size_t i = 0; i < matcher->n_states && rule->pending.n_bytes == 0; i++) {
        const struct matcher_state *state = &matcher->states[i];
        const struct schema_node *node = &matcher->schema->nodes[state->node];
        if (!is_between_characters(state) || node->automaton)
            continue;
        room = max_size(room, node->count.max - state->string.n_characters);
        n_strings++;
    }
    *is_all = n_strings == matcher->n_states || room >= ANY_LENGTH;
    return min_size(room, ANY_LENGTH);
}

static void mask_string(struct mask *mask, const struct token_table *tokens, const struct mask_rule *rule,
                        uint8_t room, float *logits)
{
    const uint8_t *lengths = tokens->plain_lengths, *end = lengths + tokens->n_vocab;
    if (room < ANY_LENGTH) {
#pragma omp simd
        for (size_t id = 0; id < (size_t)(end - lengths); id++)
            logits[id] += ((lengths[id] > room) & (lengths[id] != TOKEN_TABLE_NOT_PLAIN)) ? -INFINITY : 0;
    }
    for (const uint8_t *at = lengths; (at = memchr(at, TOKEN_TABLE_NOT_PLAIN, end - at)); at++) {
        int32_t id = (int32_t)(at - lengths);
        if (mask->verdicts[tokens->heads[id]] == VERDICT_NO || !passes(mask, tokens, rule, id))
            logits[id] = -INFINITY;
    }
}

/* Masks a block if all its heads are ruled out, as most are: one branch, and vector stores. */
static bool drop_block(const struct mask *mask, const uint16_t *heads, float *logits)
{
    unsigned verdicts = VERDICT_NO;
#pragma GCC unroll 16
    for (size_t i = 0; i < BLOCK_TOKENS; i++)
        verdicts |= mask->verdicts[heads[i]];
    if (verdicts != VERDICT_NO)
        return false;
#pragma GCC unroll 16
    for (size_t i = 0; i < BLOCK_TOKENS; i++)
        logits[i] = -INFINITY;
    return true;
}

static void mask_by_heads(struct mask *mask, const struct token_table *tokens, const struct mask_rule *rule,
                          uint8_t room, float *logits)
{
    for (int32_t first = 0, n_vocab = (int32_t)tokens->n_vocab; first < n_vocab; first += BLOCK_TOKENS) {
        if (first + BLOCK_TOKENS <= n_vocab && drop_block(mask, tokens->heads + first, logits + first))
            continue;
        for (int32_t id = first; id < first + BLOCK_TOKENS && id < n_vocab; id++)
            if (mask->verdicts[tokens->heads[id]] == VERDICT_NO ||
                (tokens->plain_lengths[id] > room && !passes(mask, tokens, rule, id)))
                logits[id] = -INFINITY;
    }
}

void mask_apply(struct mask *mask, const struct token_table *tokens, const struct mask_rule *rule,
                float *logits)
{
    float end_logits[TOKEN_TABLE_MAX_ENDS];
    size_t n_ends = may_end(rule) ? tokens->n_ends : 0;
    for (size_t i = 0; i < n_ends; i++)
        end_logits[i] = logits[tokens->ends[i]];
    judge_first_bytes(mask, rule);
    bool is_string;
    uint8_t room = plain_room(rule, &is_string);
    (is_string ? mask_string : mask_by_heads)(mask, tokens, rule, room, logits);
    for (size_t i = 0; i < n_ends; i++)
        logits[tokens->ends[i]] = end_logits[i];
}
