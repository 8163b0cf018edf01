/* The options form a tree of tokens. A row of logits scores one step of all options that have come the same
 * way; then the likeliest unfinished option is followed to its end, until the rest cannot matter. */
#include "schema/choice.h"

#include <ctype.h>
#include <math.h>

#include "base/util.h"
#include "sample/sampler.h"

#define NEGLIGIBLE_SHARE 1e-4 /* of the values' probability; the most that a confidence can be off */
#define NEGLIGIBLE_LOGIT 24   /* below the best: a whole vocabulary of such tokens weighs less than that */
#define LOWEST_SCORE (-1e4)

/* The literals that are all that a state allows for its next value, or NULL. */
static const struct schema_node *next_literals(const struct schema *schema, const struct matcher_state *state)
{
    size_t index = state->node;
    if (state->mode == MODE_OPENED) {
        const struct schema_node *open = &schema->nodes[state->levels[state->depth - 1].node];
        if (open->kind != NODE_ARRAY || open->count.max == 0)
            return NULL;
        index = open->child;
    } else if (state->mode != MODE_VALUE) {
        return NULL;
    }
    const struct schema_node *all = &schema->nodes[index];
    const struct schema_node *only =
        all->n_edges == 1 ? &schema->nodes[schema_edges(schema, all)->node] : NULL;
    return only && only->kind == NODE_LITERALS ? only : NULL;
}

bool choice_is_next(const struct matcher *matcher)
{
    bool is_worth_scoring = matcher->n_states > 1;
    for (size_t i = 0; i < matcher->n_states; i++) {
        const struct schema_node *literals = next_literals(matcher->schema, &matcher->states[i]);
        if (!literals)
            return false;
        is_worth_scoring |= literals->is_scored || literals->n_edges > 1;
    }
    return is_worth_scoring;
}

static void add_option(struct choice *choice, struct slice text, bool is_value)
{
    for (size_t i = 0; i < choice->n_options; i++)
        if (slice_equals(choice->options[i].text, text))
            return;
    if (choice->n_options < CHOICE_MAX_OPTIONS)
        choice->options[choice->n_options++] = (struct option){ .text = text, .is_value = is_value };
}

static void list_options(struct choice *choice, const struct matcher *matcher)
{
    const struct schema *schema = matcher->schema;
    bool may_be_empty = false;
    choice->n_options = 0;
    choice->has_confidence = false;
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++) {
        const struct schema_node *literals = next_literals(schema, state);
        for (size_t i = 0; i < literals->n_edges; i++)
            add_option(choice, schema_text(schema, &schema_edges(schema, literals)[i]), true);
        choice->has_confidence |= literals->is_scored || choice->n_options > 1;
        may_be_empty |=
            state->mode == MODE_OPENED && schema->nodes[state->levels[state->depth - 1].node].count.min == 0;
    }
    if (may_be_empty)
        add_option(choice, slice_of("]"), false);
}

/* Without the quote that closes a string, which belongs to the same token as the comma or brace after it. */
static struct slice content_of(const struct option *option)
{
    return (struct slice){ option->text.text, option->text.n_bytes - (option->text.text[0] == '"') };
}

static enum option_tail tail_of(const struct choice *choice, const struct option *option)
{
    struct slice content = content_of(option);
    uint8_t last = content.text[content.n_bytes - 1];
    if (last < 0x80 && !isalnum(last))
        return TAIL_TOKEN;
    for (const struct option *other = choice->options; other < choice->options + choice->n_options; other++)
        if (other->text.n_bytes > option->text.n_bytes &&
            memcmp(other->text.text, content.text, content.n_bytes) == 0)
            return content.text[0] == '"' ? TAIL_TOKEN : TAIL_NUMBER;
    return TAIL_NONE;
}

bool choice_encode(const struct choice *choice, const struct option *option, struct token_table *tokens)
{
    return token_table_encode(tokens, choice->pending,
                              option->tail == TAIL_TOKEN ? option->text : content_of(option));
}

/* Encodes every option, and counts the tokens that all have in common with the first. */
static bool encode_options(struct choice *choice, struct token_table *tokens)
{
    int32_t first[CHOICE_MAX_PROBE];
    const struct token_list *encoded = &tokens->encoded;
    for (struct option *option = choice->options; option < choice->options + choice->n_options; option++) {
        option->tail = tail_of(choice, option);
        if (!choice_encode(choice, option, tokens))
            return false;
        option->n_exact = encoded->n_ids - (option->tail == TAIL_TOKEN);
        /* Whichever is chosen has to add something to the answer. */
        size_t n_shared = option->n_exact - (option->tail == TAIL_NUMBER);
        if (option == choice->options) {
            choice->n_common = min_size(n_shared, CHOICE_MAX_PROBE);
            memcpy(first, encoded->ids, choice->n_common * sizeof *first);
        }
        size_t n_same = 0;
        while (n_same < min_size(choice->n_common, n_shared) && encoded->ids[n_same] == first[n_same])
            n_same++;
        choice->n_common = n_same;
    }
    return true;
}

static void find_next_id(const struct choice *choice, struct option *option, struct token_table *tokens)
{
    size_t index = choice->n_common + option->n_scored;
    choice_encode(choice, option, tokens);
    option->next_id = index < tokens->encoded.n_ids ? tokens->encoded.ids[index] : -1;
}

bool choice_open(struct choice *choice, const struct matcher *matcher, struct slice pending,
                 size_t max_tokens, struct token_table *tokens)
{
    choice->pending = pending;
    choice->n_probe = choice->depth = choice->way = 0;
    list_options(choice, matcher);
    if (!encode_options(choice, tokens) || choice->n_common > max_tokens)
        return false;
    size_t max_steps = min_size(max_tokens - choice->n_common, CHOICE_MAX_PROBE) + 1;
    for (struct option *option = choice->options; option < choice->options + choice->n_options; option++) {
        option->n_steps =
            min_size(option->n_exact - choice->n_common + (option->tail != TAIL_NONE), max_steps);
        find_next_id(choice, option, tokens);
    }
    return true;
}

struct row {
    const float *logits;
    const struct token_table *tokens;
    float best;
    double log_total; /* of exp(logit - best); NAN until needed */
};

static double log_total(struct row *row)
{
    if (!isnan(row->log_total))
        return row->log_total;
    double total = 0;
    float cutoff = row->best - NEGLIGIBLE_LOGIT;
    for (size_t id = 0; id < row->tokens->n_vocab; id++)
        if (row->logits[id] > cutoff)
            total += expf(row->logits[id] - row->best);
    return row->log_total = log(total);
}

static bool ends_number(uint16_t head)
{
    char first = (char)(head >> 8);
    return first != '.' && first != 'e' && first != 'E' && (first < '0' || first > '9');
}

static double log_tail_weight(const struct row *row, const struct option *option)
{
    const struct token_table *tokens = row->tokens;
    struct slice start =
        option->tail == TAIL_TOKEN ? token_table_piece(tokens, option->next_id) : slice_of("");
    double total = 0;
    for (int32_t id = 0; id < (int32_t)tokens->n_vocab; id++) {
        if (start.n_bytes > 0 ? tokens->heads[id] >> 8 != (uint8_t)start.text[0]
                              : !ends_number(tokens->heads[id]))
            continue;
        struct slice piece = token_table_piece(tokens, id);
        if (piece.n_bytes >= start.n_bytes && memcmp(piece.text, start.text, start.n_bytes) == 0)
            total += exp((double)row->logits[id] - row->best);
    }
    return log(total);
}

static uint64_t go_on(uint64_t way, int32_t id)
{
    way = (way + (uint64_t)id + 1) * 0x9e3779b97f4a7c15;
    return way ^ way >> 32;
}

static void score_step(const struct choice *choice, struct option *option, struct row *row,
                       struct token_table *tokens)
{
    bool is_tail = choice->n_common + option->n_scored == option->n_exact;
    option->score += is_tail ? log_tail_weight(row, option) : row->logits[option->next_id] - row->best;
    /* All options share the first row, so its total would cancel. */
    option->score -= choice->depth > 0 ? log_total(row) : 0;
    option->score = option->score < LOWEST_SCORE ? LOWEST_SCORE : option->score;
    option->way = go_on(option->way, option->next_id);
    if (++option->n_scored < option->n_steps)
        find_next_id(choice, option, tokens);
}

/* The likeliest unfinished option, or NULL if they are negligible together. */
static const struct option *next_to_follow(const struct choice *choice)
{
    const struct option *best = NULL;
    double finished = 0, unfinished = 0;
    for (const struct option *option = choice->options; option < choice->options + choice->n_options;
         option++) {
        if (option->n_scored == option->n_steps) {
            finished += option->is_value ? exp(option->score) : 0;
        } else {
            unfinished += exp(option->score);
            best = !best || option->score > best->score ? option : best;
        }
    }
    return unfinished < NEGLIGIBLE_SHARE * finished ? NULL : best;
}

bool choice_score(struct choice *choice, const float *logits, struct token_table *tokens)
{
    struct row row = { logits, tokens, sampler_maximum(logits, tokens->n_vocab), NAN };
    for (struct option *option = choice->options; option < choice->options + choice->n_options; option++)
        if (option->n_scored == choice->depth && option->n_scored < option->n_steps &&
            option->way == choice->way)
            score_step(choice, option, &row, tokens);
    if (choice->depth < choice->n_probe) {
        choice->way = go_on(choice->way, choice->probe[choice->depth++]);
        return false;
    }
    const struct option *next = next_to_follow(choice);
    if (!next)
        return true;
    choice_encode(choice, next, tokens);
    choice->n_probe = next->n_steps - 1;
    memcpy(choice->probe, tokens->encoded.ids + choice->n_common, choice->n_probe * sizeof *choice->probe);
    choice->depth = next->n_scored;
    choice->way = next->way;
    return false;
}

double choice_confidence(const struct choice *choice, const struct option *option)
{
    double total = 0;
    for (size_t i = 0; i < choice->n_options; i++)
        total += choice->options[i].is_value ? exp(choice->options[i].score - option->score) : 0;
    return total >= 1 ? 1 / total : 0;
}
