/* The options form a tree of tokens. A row of logits scores one step of all options that have come the same
 * way. The greedy way is followed to its end first; then the likeliest unfinished options, until the rest
 * cannot matter or the probes are used up. */
#include "schema/choice.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/util.h"

#define NEGLIGIBLE_SHARE 1e-4 /* of the values' probability */
#define MAX_PROBES                                                                                           \
    6 /* unless the greedy way needs more: so a long list costs little more than a short one                 \
       */
#define LOWEST_SCORE (-600) /* whose exponential is still a double */

/* The literals that are all that a state allows for its next value, or NULL. */
static const struct schema_node *next_literals(const struct schema *schema, const struct matcher_state *state)
{
    size_t index = state->node;
    if (state->mode == MODE_OPENED) {
        const struct schema_node *open = &schema->nodes[state->levels[state->depth - 1].node];
        if (open->kind != NODE_ARRAY || open->count.max == 0)
            return NULL;
        index = schema_item(schema, open, 0);
    } else if (state->mode != MODE_VALUE) {
        return NULL;
    }
    return schema_literals(schema, index);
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

static bool may_be_empty(const struct matcher *matcher)
{
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++)
        if (state->mode == MODE_OPENED &&
            matcher->schema->nodes[state->levels[state->depth - 1].node].count.min == 0)
            return true;
    return false;
}

static void add_option(struct choice *choice, struct slice text, bool is_value)
{
    for (size_t i = 0; i < choice->n_options; i++)
        if (slice_equals(choice->options[i].text, text))
            return;
    if (choice->n_options < CHOICE_MAX_OPTIONS)
        choice->options[choice->n_options++] =
            (struct option){ .text = text, .is_value = is_value, .is_greedy = true };
}

static void list_options(struct choice *choice, const struct matcher *matcher)
{
    const struct schema *schema = matcher->schema;
    choice->n_options = 0;
    choice->is_listed = false;
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++) {
        const struct schema_node *literals = next_literals(schema, state);
        for (size_t i = 0; i < literals->n_edges; i++)
            if (!matcher_is_literal_taken(schema, state, i))
                add_option(choice, schema_text(schema, &schema_edges(schema, literals)[i]), true);
        choice->is_listed |= literals->is_scored || literals->n_edges > 1;
    }
    choice->has_confidence = !choice->is_call && (choice->is_listed || choice->n_options > 1);
    if (may_be_empty(matcher))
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
    if (choice->is_call && choice->is_listed && (content.text[0] == '"' || isdigit(last)))
        return content.text[0] == '"' ? TAIL_TOKEN : TAIL_NUMBER;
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

/* Of the tokens just encoded, those that end before the option's first letter. */
static size_t count_lead(const struct choice *choice, const struct option *option,
                         const struct token_table *tokens)
{
    size_t n_lead_bytes = choice->pending.n_bytes + (option->text.text[0] == '"'), n_tokens = 0;
    for (size_t n_bytes = 0; n_tokens < tokens->encoded.n_ids; n_tokens++) {
        n_bytes += token_table_piece(tokens, tokens->encoded.ids[n_tokens]).n_bytes;
        if (n_bytes > n_lead_bytes)
            break;
    }
    return n_tokens;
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
        if (choice->is_call && choice->is_listed)
            n_shared = min_size(n_shared, count_lead(choice, option, tokens));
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

bool choice_open(struct choice *choice, const struct matcher *matcher, struct slice pending,
                 size_t max_tokens, struct token_table *tokens)
{
    choice->pending = pending;
    choice->n_probe = choice->depth = choice->way = choice->n_probes = 0;
    choice->departure_id = -1;
    list_options(choice, matcher);
    if (!encode_options(choice, tokens))
        return false;
    size_t max_steps = min_size(max_tokens - min_size(choice->n_common, max_tokens), CHOICE_MAX_PROBE) + 1;
    for (struct option *option = choice->options; option < choice->options + choice->n_options; option++) {
        option->n_steps =
            min_size(option->n_exact - choice->n_common + (option->tail != TAIL_NONE), max_steps);
    }
    return true;
}

static bool ends_number(uint16_t head)
{
    char first = (char)(head >> 8);
    return first != '.' && first != 'e' && first != 'E' && (first < '0' || first > '9');
}

/* Whether a token ends an option whose last token is `last`, or which is a number if that is empty. */
static bool is_tail(const struct token_table *tokens, int32_t id, struct slice last)
{
    if (last.n_bytes == 0)
        return ends_number(tokens->heads[id]);
    if (tokens->heads[id] >> 8 != (uint8_t)last.text[0])
        return false;
    struct slice piece = token_table_piece(tokens, id);
    return piece.n_bytes >= last.n_bytes && memcmp(piece.text, last.text, last.n_bytes) == 0;
}

static uint64_t go_on(uint64_t way, int32_t id)
{
    way = (way + (uint64_t)id + 1) * 0x9e3779b97f4a7c15;
    return way ^ way >> 32;
}

/* Returns whether the step is the model's likeliest token. */
static bool score_step(const struct choice *choice, struct option *option, const struct row *row,
                       struct token_table *tokens)
{
    size_t index = choice->n_common + option->n_scored++;
    choice_encode(choice, option, tokens);
    int32_t id = index < tokens->encoded.n_ids ? tokens->encoded.ids[index] : -1;
    double probability = index < option->n_exact ? row_probability(row, id) : 0;
    struct slice last = id >= 0 ? token_table_piece(tokens, id) : slice_of("");
    for (int32_t other = 0; index == option->n_exact && other < (int32_t)tokens->n_vocab; other++)
        probability += is_tail(tokens, other, last) ? row_probability(row, other) : 0;
    option->score = fmax(option->score + log(probability), LOWEST_SCORE);
    option->way = go_on(option->way, id);
    return index < option->n_exact ? id == row->best_id : is_tail(tokens, row->best_id, last);
}

const struct option *choice_greedy(const struct choice *choice)
{
    const struct option *option = choice->options;
    while (!option->is_greedy)
        option++;
    return option;
}

/* Without the white space and punctuation that come before a value. */
static struct slice letters_of(struct slice text)
{
    while (text.n_bytes > 0 && (json_is_space(text.text[0]) || strchr("\"[:,", text.text[0])))
        text = slice_from(text, 1);
    return text;
}

/* Whether the model's likeliest token is the greedy options' first step with other white space, or joined to
 * the start of one of them. Its chance then counts for that step. */
static bool differs_in_spelling(const struct choice *choice, const struct row *row,
                                struct token_table *tokens)
{
    const struct option *greedy = choice_greedy(choice);
    if (!choice_encode(choice, greedy, tokens) || choice->n_common >= tokens->encoded.n_ids)
        return false;
    struct slice piece = token_table_piece(tokens, row->best_id), wanted = letters_of(piece);
    if (count_lead(choice, greedy, tokens) <= choice->n_common)
        return wanted.n_bytes == 0
                   ? piece.n_bytes > 0 && json_is_space(piece.text[piece.n_bytes - 1])
                   : slice_equals(wanted, letters_of(token_table_piece(
                                              tokens, tokens->encoded.ids[choice->n_common])));
    for (const struct option *option = greedy; option < choice->options + choice->n_options; option++) {
        struct slice letters = letters_of(option->text);
        if (option->is_greedy &&
            memcmp(letters.text, wanted.text, min_size(letters.n_bytes, wanted.n_bytes)) == 0)
            return true;
    }
    return false;
}

/* Scores the options that have come the way of this row. Of the greedy ones among them, those stay so that
 * take the model's likeliest token, or else the likeliest that any takes. */
static void score_row(struct choice *choice, const struct row *row, struct token_table *tokens)
{
    float merits[CHOICE_MAX_OPTIONS], best = -INFINITY;
    for (size_t i = 0; i < choice->n_options; i++) {
        struct option *option = &choice->options[i];
        merits[i] = NAN;
        if (option->n_scored != choice->depth || option_is_scored(option) || option->way != choice->way)
            continue;
        bool is_likeliest = score_step(choice, option, row, tokens);
        if (option->is_greedy)
            best = fmaxf(best, merits[i] = is_likeliest ? INFINITY : (float)option->score);
    }
    for (size_t i = 0; i < choice->n_options; i++)
        choice->options[i].is_greedy &= !(merits[i] < best);
    if (isfinite(best) && choice->depth == 0 && differs_in_spelling(choice, row, tokens)) {
        double credit = log(exp(best) + row_probability(row, row->best_id)) - best;
        for (size_t i = 0; i < choice->n_options; i++)
            choice->options[i].score += credit;
    } else if (isfinite(best) && choice->departure_id < 0) {
        choice->departure_id = row->best_id;
        choice->departure_depth = choice->depth;
    }
}

/* Unfinished options that have come the same way share their score. */
static double sum_scores(const struct choice *choice, bool are_scored)
{
    double sum = 0;
    for (const struct option *option = choice->options; option < choice->options + choice->n_options;
         option++) {
        if (!option->is_value || option_is_scored(option) != are_scored)
            continue;
        const struct option *first = are_scored ? option : choice->options;
        while (first->way != option->way || option_is_scored(first) != are_scored)
            first++;
        sum += first == option ? exp(option->score) : 0;
    }
    return sum;
}

double choice_total(const struct choice *choice)
{
    return sum_scores(choice, true) + sum_scores(choice, false);
}

/* NULL if the scores are good enough. */
static const struct option *next_to_follow(const struct choice *choice)
{
    const struct option *best[2] = { NULL, NULL },
                        *greedy = choice_greedy(choice); /* unfinished, and scored */
    if (!option_is_scored(greedy))
        return greedy;
    for (const struct option *option = choice->options; option < choice->options + choice->n_options;
         option++) {
        const struct option **rival = &best[option_is_scored(option)];
        *rival = !*rival || option->score > (*rival)->score ? option : *rival;
    }
    if (!best[0] || !best[1] || choice->n_probes >= MAX_PROBES)
        return NULL;
    if (choice->is_call && !choice->is_drawn)
        return choice->departure_id >= 0 && best[0]->score > best[1]->score ? best[0] : NULL;
    return sum_scores(choice, false) < NEGLIGIBLE_SHARE * sum_scores(choice, true) ? NULL : best[0];
}

/* Of the unfinished options, the likeliest that has come none of the ways; NULL if there is none. */
static const struct option *find_rival(const struct choice *choice, const uint64_t *ways, size_t n_ways)
{
    const struct option *best = NULL;
    for (const struct option *option = choice->options; option < choice->options + choice->n_options;
         option++) {
        bool is_new = !option_is_scored(option);
        for (size_t i = 0; i < n_ways; i++)
            is_new &= option->way != ways[i];
        best = is_new && (!best || option->score > best->score) ? option : best;
    }
    return best;
}

/* What next_to_follow will give after `next`, if the later tokens of each option hold no surprise. */
static void foresee_probes(struct choice *choice, const struct option *next, struct token_table *tokens)
{
    uint64_t ways[1 + CHOICE_MAX_FORESEEN] = { next->way };
    choice->n_foreseen = 0;
    if (choice->is_call && !choice->is_drawn)
        return;
    double least = NEGLIGIBLE_SHARE * (sum_scores(choice, true) + exp(next->score));
    while (choice->n_foreseen < CHOICE_MAX_FORESEEN && choice->n_probes + choice->n_foreseen < MAX_PROBES) {
        const struct option *rival = find_rival(choice, ways, 1 + choice->n_foreseen);
        if (!rival || exp(rival->score) < least || rival->n_steps - 1 > CHOICE_MAX_FORESEEN_PROBE)
            return;
        struct foreseen_probe *probe = &choice->foreseen[choice->n_foreseen++];
        ways[choice->n_foreseen] = rival->way;
        choice_encode(choice, rival, tokens);
        probe->n_ids = rival->n_steps - 1;
        memcpy(probe->ids, tokens->encoded.ids + choice->n_common, probe->n_ids * sizeof *probe->ids);
    }
}

bool choice_score(struct choice *choice, const struct row *row, struct token_table *tokens)
{
    score_row(choice, row, tokens);
    if (choice->depth < choice->n_probe) {
        choice->way = go_on(choice->way, choice->probe[choice->depth++]);
        return false;
    }
    const struct option *next = next_to_follow(choice);
    if (!next)
        return true;
    choice_encode(choice, next, tokens);
    choice->n_probes++;
    choice->n_probe = next->n_steps - 1;
    memcpy(choice->probe, tokens->encoded.ids + choice->n_common, choice->n_probe * sizeof *choice->probe);
    choice->depth = next->n_scored;
    choice->way = next->way;
    foresee_probes(choice, next, tokens);
    return false;
}

void choice_write_departure(const struct choice *choice, struct token_table *tokens, char *out,
                            size_t capacity)
{
    size_t n_tokens = choice->n_common + choice->departure_depth, n_skipped = choice->pending.n_bytes;
    choice_encode(choice, choice_greedy(choice), tokens);
    out[0] = '\0';
    for (size_t i = 0; i <= n_tokens; i++) {
        struct slice piece =
            token_table_piece(tokens, i < n_tokens ? tokens->encoded.ids[i] : choice->departure_id);
        size_t n_same = 0, n_bytes = strlen(out);
        for (; n_same < piece.n_bytes && n_skipped > 0 &&
               piece.text[n_same] == choice->pending.text[choice->pending.n_bytes - n_skipped];
             n_skipped--)
            n_same++;
        snprintf(out + n_bytes, capacity - n_bytes, "%.*s", (int)(piece.n_bytes - n_same),
                 piece.text + n_same);
    }
}
