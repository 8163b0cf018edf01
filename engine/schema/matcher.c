/* The matcher: a nondeterministic pushdown automaton, run in all its states at once. A byte turns each state
 * into none, one or, where the schema has alternatives, several. */
#include "schema/matcher.h"

#include <stddef.h>

#define KEY_FRAME_BYTES 4 /* two quotes, a colon and a space */

void matcher_start(struct matcher *matcher, const struct schema *schema)
{
    matcher->schema = schema;
    matcher->n_states = 1;
    matcher->states[0] = (struct matcher_state){ .mode = MODE_VALUE };
}

void matcher_copy(struct matcher *to, const struct matcher *from)
{
    memcpy(to, from, offsetof(struct matcher, states) + from->n_states * sizeof *from->states);
}

/* A copy of the state in another mode, for the caller to adjust. A full matcher gives up its last. */
static struct matcher_state *add(struct matcher *to, const struct matcher_state *state,
                                 enum matcher_mode mode)
{
    to->n_states += to->n_states < MATCHER_MAX_STATES;
    struct matcher_state *added = &to->states[to->n_states - 1];
    memcpy(added, state, offsetof(struct matcher_state, keys) + state->n_keys * sizeof *state->keys);
    added->mode = mode;
    return added;
}

/* Alternatives that agree on a value must become one state, or a list of such values would double them. */
static void end_value(struct matcher *to, const struct matcher_state *state, size_t depth, size_t n_keys)
{
    for (const struct matcher_state *other = to->states; other < to->states + to->n_states; other++)
        if (other->mode == MODE_AFTER && other->depth == depth &&
            memcmp(other->levels, state->levels, depth * sizeof *other->levels) == 0)
            return;
    struct matcher_state *added = add(to, state, MODE_AFTER);
    added->depth = depth;
    added->n_keys = n_keys;
}

static void end_scalar(struct matcher *to, const struct matcher_state *state)
{
    end_value(to, state, state->depth, state->n_keys);
}

static const struct level *top(const struct matcher_state *state)
{
    return &state->levels[state->depth - 1];
}

static bool is_possible(const struct schema *schema, size_t node)
{
    return schema->nodes[node].min_bytes != SCHEMA_IMPOSSIBLE;
}

bool state_lacks_required(const struct schema *schema, const struct level *level)
{
    const struct schema_node *object = &schema->nodes[level->node];
    for (size_t i = level->count; i < object->n_edges; i++)
        if (schema_edges(schema, object)[i].is_required)
            return true;
    return false;
}

const struct schema_edge *state_next_candidate(const struct matcher_state *state, const struct schema *schema,
                                               const struct schema_edge *edge)
{
    const struct schema_node *node = &schema->nodes[state->node];
    const struct schema_edge *first = &schema->edges[state->edge];
    for (; edge < schema_edges(schema, node) + node->n_edges; edge++) {
        if (edge > first && edge[-1].is_required)
            break;
        if (edge->n_bytes > state->n_matched && is_possible(schema, edge->node) &&
            memcmp(schema->text + edge->text, schema->text + first->text, state->n_matched) == 0)
            return edge;
    }
    return NULL;
}

/* Goes on in a literal or a declared key. */
static void match_edge(struct matcher *to, const struct matcher_state *state, char byte)
{
    const struct schema *schema = to->schema;
    bool goes_on = false;
    for (const struct schema_edge *edge = &schema->edges[state->edge];
         (edge = state_next_candidate(state, schema, edge)); edge++) {
        if (schema->text[edge->text + state->n_matched] != byte)
            continue;
        if (edge->n_bytes > state->n_matched + 1) {
            if (goes_on)
                continue;
            struct matcher_state *added = add(to, state, state->mode);
            added->edge = edge - schema->edges;
            added->n_matched++;
            goes_on = true;
        } else if (state->mode == MODE_LITERAL) {
            end_scalar(to, state);
        } else {
            struct matcher_state *added = add(to, state, MODE_VALUE);
            added->levels[added->depth - 1].count =
                edge + 1 - schema_edges(schema, &schema->nodes[state->node]);
            added->node = edge->node;
        }
    }
}

static void match_number(struct matcher *to, const struct matcher_state *state, char byte)
{
    struct number_lexer number = state->number;
    char rest[NUMBER_MAX_BYTES];
    if (!number_lexer_add(&number, byte))
        return;
    int n_lacking = number_lexer_finish(&number, &to->schema->nodes[state->node], rest);
    if (n_lacking == 0)
        end_scalar(to, state);
    if (n_lacking >= 0)
        add(to, state, MODE_NUMBER)->number = number;
}

static void match_string(struct matcher *to, const struct matcher_state *state, char byte)
{
    const struct schema_node *node = &to->schema->nodes[state->node];
    struct string_lexer string = state->string;
    if (byte == '"' && string.state == STRING_BETWEEN) {
        if (string.n_characters >= node->count.min)
            end_scalar(to, state);
    } else if (string_lexer_add(&string, byte, false) && string.n_characters <= node->count.max) {
        add(to, state, MODE_STRING)->string = string;
    }
}

/* FNV-1a's step. The offset keeps a hash of zero from staying there. */
uint32_t state_hash_key(uint32_t hash, char byte)
{
    return ((hash + 1) ^ (uint8_t)byte) * 16777619;
}

bool state_is_key_taken(const struct matcher_state *state, const struct schema *schema, uint32_t hash)
{
    for (size_t i = top(state)->first_key; i < state->n_keys; i++)
        if (state->keys[i] == hash)
            return true;
    const struct schema_node *object = &schema->nodes[top(state)->node];
    for (size_t i = 0; i < object->n_edges; i++) {
        struct slice key = schema_text(schema, &schema_edges(schema, object)[i]);
        uint32_t declared = 0;
        for (size_t j = 0; j + KEY_FRAME_BYTES < key.n_bytes; j++)
            declared = state_hash_key(declared, key.text[j + 1]);
        if (declared == hash)
            return true;
    }
    return false;
}

static void match_additional_key(struct matcher *to, const struct matcher_state *state, char byte)
{
    struct string_lexer string = state->string;
    if (byte == '"' && string.state == STRING_BETWEEN) {
        if (state_is_key_taken(state, to->schema, state->key_hash))
            return;
        struct matcher_state *added = add(to, state, MODE_ADDITIONAL_KEY_ENDED);
        added->keys[added->n_keys++] = state->key_hash;
    } else if (string_lexer_add(&string, byte, true)) {
        struct matcher_state *added = add(to, state, MODE_ADDITIONAL_KEY);
        added->string = string;
        added->key_hash = state_hash_key(state->key_hash, byte);
    }
}

static void open_level(struct matcher *to, const struct matcher_state *state)
{
    if (state->depth == SCHEMA_MAX_DEPTH)
        return;
    struct matcher_state *added = add(to, state, MODE_OPENED);
    added->levels[added->depth++] = (struct level){ .node = state->node, .first_key = state->n_keys };
}

static void begin_value(struct matcher *to, const struct matcher_state *state, char byte)
{
    const struct schema *schema = to->schema;
    const struct schema_node *all = &schema->nodes[state->node];
    struct matcher_state begun = *state;
    for (size_t i = 0; i < all->n_edges; i++) {
        begun.node = schema_edges(schema, all)[i].node;
        const struct schema_node *node = &schema->nodes[begun.node];
        if (node->kind == NODE_LITERALS) {
            begun.mode = MODE_LITERAL;
            begun.edge = node->first_edge;
            begun.n_matched = 0;
            match_edge(to, &begun, byte);
        } else if (node->kind == NODE_INTEGER || node->kind == NODE_DECIMAL) {
            begun.number = (struct number_lexer){ 0 };
            match_number(to, &begun, byte);
        } else if (node->kind == NODE_STRING) {
            if (byte == '"')
                add(to, &begun, MODE_STRING)->string = (struct string_lexer){ 0 };
        } else if (byte == (node->kind == NODE_ARRAY ? '[' : '{')) {
            open_level(to, &begun);
        }
    }
}

static bool may_add_additional_key(const struct schema *schema, const struct matcher_state *state)
{
    return is_possible(schema, schema->nodes[top(state)->node].child) &&
           state->n_keys < MATCHER_MAX_ADDITIONAL_KEYS && !state_lacks_required(schema, top(state));
}

static bool may_add_member(const struct schema *schema, const struct matcher_state *state)
{
    const struct schema_node *node = &schema->nodes[top(state)->node];
    if (node->kind == NODE_ARRAY)
        return top(state)->count < node->count.max && is_possible(schema, node->child);
    for (size_t i = top(state)->count; i < node->n_edges; i++)
        if (is_possible(schema, schema_edges(schema, node)[i].node))
            return true;
    return may_add_additional_key(schema, state);
}

static void begin_key(struct matcher *to, const struct matcher_state *state, char byte)
{
    const struct schema_node *object = &to->schema->nodes[top(state)->node];
    if (byte != '"')
        return;
    struct matcher_state key = *state;
    key.mode = MODE_KEY;
    key.node = top(state)->node;
    key.edge = object->first_edge + top(state)->count;
    key.n_matched = 0;
    match_edge(to, &key, byte);
    if (!may_add_additional_key(to->schema, state))
        return;
    struct matcher_state *added = add(to, state, MODE_ADDITIONAL_KEY);
    added->levels[added->depth - 1].count = object->n_edges;
    added->node = object->child;
    added->string = (struct string_lexer){ 0 };
    added->key_hash = 0;
}

/* Readies a state for the next member of its object or array. */
static void expect_member(const struct schema *schema, struct matcher_state *state)
{
    const struct schema_node *node = &schema->nodes[top(state)->node];
    state->mode = node->kind == NODE_ARRAY ? MODE_VALUE : MODE_MEMBER;
    state->node = node->child;
    state->levels[state->depth - 1].count += node->kind == NODE_ARRAY;
}

static void close_level(struct matcher *to, const struct matcher_state *state, char byte)
{
    const struct level *level = top(state);
    const struct schema_node *node = &to->schema->nodes[level->node];
    if (node->kind == NODE_ARRAY ? byte == ']' && level->count >= node->count.min
                                 : byte == '}' && !state_lacks_required(to->schema, level))
        end_value(to, state, state->depth - 1, level->first_key);
}

static void match_opened(struct matcher *to, const struct matcher_state *state, char byte)
{
    close_level(to, state, byte);
    if (!may_add_member(to->schema, state))
        return;
    struct matcher_state member = *state;
    expect_member(to->schema, &member);
    (member.mode == MODE_VALUE ? begin_value : begin_key)(to, &member, byte);
}

static void match_after(struct matcher *to, const struct matcher_state *state, char byte)
{
    if (state->depth == 0)
        return;
    close_level(to, state, byte);
    if (byte == ',' && may_add_member(to->schema, state))
        add(to, state, MODE_COMMA);
}

static void match_comma(struct matcher *to, const struct matcher_state *state, char byte)
{
    if (byte == ' ')
        expect_member(to->schema, add(to, state, MODE_COMMA));
}

static void match_colon(struct matcher *to, const struct matcher_state *state, char byte)
{
    if (byte == (state->mode == MODE_COLON ? ' ' : ':'))
        add(to, state, state->mode == MODE_COLON ? MODE_VALUE : MODE_COLON);
}

bool matcher_step(const struct matcher *from, char byte, struct matcher *to)
{
    static void (*const match[])(struct matcher *, const struct matcher_state *, char) = {
        [MODE_VALUE] = begin_value,
        [MODE_LITERAL] = match_edge,
        [MODE_STRING] = match_string,
        [MODE_NUMBER] = match_number,
        [MODE_OPENED] = match_opened,
        [MODE_AFTER] = match_after,
        [MODE_COMMA] = match_comma,
        [MODE_MEMBER] = begin_key,
        [MODE_KEY] = match_edge,
        [MODE_ADDITIONAL_KEY] = match_additional_key,
        [MODE_ADDITIONAL_KEY_ENDED] = match_colon,
        [MODE_COLON] = match_colon,
    };
    to->schema = from->schema;
    to->n_states = 0;
    for (size_t i = 0; i < from->n_states; i++)
        match[from->states[i].mode](to, &from->states[i], byte);
    return to->n_states > 0;
}

bool matcher_may_end(const struct matcher *matcher)
{
    for (size_t i = 0; i < matcher->n_states; i++)
        if (matcher->states[i].mode == MODE_AFTER && matcher->states[i].depth == 0)
            return true;
    return false;
}

bool matcher_has_ended(const struct matcher *matcher)
{
    return matcher->n_states == 1 && matcher_may_end(matcher);
}

/* Marks at least the bytes that can come next. */
static void mark_bytes(const struct matcher_state *state, const struct schema *schema, bool *marks)
{
    if (state->mode == MODE_STRING || state->mode == MODE_ADDITIONAL_KEY) {
        memset(marks + ' ', true, 256 - ' ');
    } else if (state->mode == MODE_LITERAL || state->mode == MODE_KEY) {
        for (const struct schema_edge *edge = &schema->edges[state->edge];
             (edge = state_next_candidate(state, schema, edge)); edge++)
            marks[(uint8_t)schema->text[edge->text + state->n_matched]] = true;
    } else {
        for (const char *byte = "\"{}[],: -.0123456789tfn"; *byte; byte++)
            marks[(uint8_t)*byte] = true;
    }
}

bool matcher_is_forced(const struct matcher *matcher, char byte, struct matcher *spare)
{
    bool marks[256] = { false };
    for (size_t i = 0; i < matcher->n_states; i++)
        mark_bytes(&matcher->states[i], matcher->schema, marks);
    for (int other = 0; other < 256; other++)
        if (marks[other] && (char)other != byte && matcher_step(matcher, (char)other, spare))
            return false;
    return true;
}

void matcher_end_literal(struct matcher *matcher)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < matcher->n_states; i++)
        if (matcher->states[i].mode != MODE_LITERAL)
            matcher->states[n_kept++] = matcher->states[i];
    matcher->n_states = n_kept;
}
