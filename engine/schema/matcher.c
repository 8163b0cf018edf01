/* The matcher: a nondeterministic pushdown automaton, run in all its states at once. A byte turns each state
 * into none, one or, where the schema has alternatives, several. */
#include "schema/matcher.h"

#include <stddef.h>

#include "base/util.h"
#include "schema/automaton.h"

#define KEY_FRAME_BYTES 4 /* two quotes, a colon and a space */
#define WORD_BITS 32

void matcher_start(struct matcher *matcher, const struct schema *schema)
{
    matcher->schema = schema;
    matcher->last_byte = '\0';
    matcher->is_guiding = false;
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

static bool is_written(const struct matcher_state *state, size_t property)
{
    return state->keys[top(state)->first_key + property / WORD_BITS] >> property % WORD_BITS & 1;
}

/* Whether the open level is an array that may have each of its literals once. */
static bool is_in_set(const struct schema *schema, const struct matcher_state *state)
{
    return state->depth > 0 && schema->nodes[top(state)->node].is_unique;
}

bool matcher_is_literal_taken(const struct schema *schema, const struct matcher_state *state, size_t literal)
{
    return is_in_set(schema, state) && is_written(state, literal);
}

/* Whether the open object can still take a declared property that is required, or one that is not. */
static bool lacks(const struct schema *schema, const struct matcher_state *state, bool is_required)
{
    const struct schema_node *object = &schema->nodes[top(state)->node];
    const struct schema_edge *edges = schema_edges(schema, object);
    for (size_t i = 0; i < object->n_edges; i++)
        if (edges[i].is_required == is_required && !is_written(state, i) &&
            is_possible(schema, edges[i].node))
            return true;
    return false;
}

/* Whether maxProperties leaves room for the member that has begun only if that is a required one. */
static bool is_room_reserved(const struct schema *schema, const struct matcher_state *state)
{
    const struct schema_node *object = &schema->nodes[top(state)->node];
    size_t n_later = object->count.max - top(state)->count, n_missing = 0;
    for (size_t i = 0; n_later < object->n_edges && i < object->n_edges; i++)
        n_missing += schema_edges(schema, object)[i].is_required && !is_written(state, i);
    return n_missing > n_later;
}

/* A key's text ends with a colon and a space, which have modes of their own. */
static size_t edge_bytes(const struct matcher_state *state, const struct schema_edge *edge)
{
    return edge->n_bytes - (state->mode == MODE_KEY ? strlen(": ") : 0);
}

/* From `edge` on, the next of the node's literals or keys that a state can still turn out to be. */
static const struct schema_edge *
next_candidate(const struct schema *schema, const struct matcher_state *state, const struct schema_edge *edge)
{
    const struct schema_node *node = &schema->nodes[state->node];
    const struct schema_edge *edges = schema_edges(schema, node);
    const char *matched = schema->text + schema->edges[state->edge].text;
    bool is_reserved = state->mode == MODE_KEY && is_room_reserved(schema, state);
    for (; edge < edges + node->n_edges; edge++) {
        bool is_open = state->mode == MODE_LITERAL
                           ? !matcher_is_literal_taken(schema, state, edge - edges)
                           : is_possible(schema, edge->node) && !is_written(state, edge - edges);
        if (is_open && (!is_reserved || edge->is_required) && edge_bytes(state, edge) > state->n_matched &&
            memcmp(schema->text + edge->text, matched, state->n_matched) == 0)
            return edge;
    }
    return NULL;
}

static void end_edge(struct matcher *to, const struct matcher_state *state, const struct schema_edge *edge)
{
    size_t index = edge - schema_edges(to->schema, &to->schema->nodes[state->node]);
    struct matcher_state ended = *state;
    if (state->mode == MODE_KEY || is_in_set(to->schema, state))
        ended.keys[top(state)->first_key + index / WORD_BITS] |= 1u << index % WORD_BITS;
    if (state->mode == MODE_KEY)
        add(to, &ended, MODE_KEY_ENDED)->node = edge->node;
    else
        end_scalar(to, &ended);
}

/* Goes on in a literal or a declared key. A model that is being guided is led to no optional key while a
 * required one is missing, since it would then have to invent a value. */
static void match_edge(struct matcher *to, const struct matcher_state *state, char byte)
{
    const struct schema *schema = to->schema;
    bool needs_required =
        to->is_guiding && state->mode == MODE_KEY && state->n_matched == 1 && lacks(schema, state, true);
    bool goes_on = false;
    for (const struct schema_edge *edge = &schema->edges[state->edge];
         (edge = next_candidate(schema, state, edge)); edge++) {
        if (schema->text[edge->text + state->n_matched] != byte || (needs_required && !edge->is_required))
            continue;
        if (edge_bytes(state, edge) > state->n_matched + 1u) {
            if (goes_on)
                continue;
            struct matcher_state *added = add(to, state, state->mode);
            added->edge = edge - schema->edges;
            added->n_matched++;
            goes_on = true;
        } else {
            end_edge(to, state, edge);
        }
    }
}

/* Any number may be written, but only one that fits can be followed by anything. */
static void match_number(struct matcher *to, const struct matcher_state *state, char byte)
{
    struct number_lexer number = state->number;
    if ((to->is_guiding && (byte == '+' || byte == '.')) || !number_lexer_add(&number, byte))
        return;
    if (number_lexer_fits(&number, &to->schema->nodes[state->node]))
        end_scalar(to, state);
    add(to, state, MODE_NUMBER)->number = number;
}

static void match_string(struct matcher *to, const struct matcher_state *state, char byte)
{
    const struct schema_node *node = &to->schema->nodes[state->node];
    struct string_lexer string = state->string;
    if (byte == '"' && string.state == STRING_BETWEEN) {
        if (string_lexer_may_end(&string, to->schema, node))
            end_scalar(to, state);
    } else if (string_lexer_follow(&string, byte, to->schema, node)) {
        add(to, state, MODE_STRING)->string = string;
    }
}

/* FNV-1a's step. The offset keeps a hash of zero from staying there. */
static uint32_t hash_key(uint32_t hash, char byte)
{
    return ((hash + 1) ^ (uint8_t)byte) * 16777619;
}

static bool is_key_taken(const struct matcher_state *state, const struct schema *schema, uint32_t hash)
{
    const struct schema_node *object = &schema->nodes[top(state)->node];
    for (size_t i = top(state)->first_key + div_up(object->n_edges, WORD_BITS); i < state->n_keys; i++)
        if (state->keys[i] == hash)
            return true;
    for (size_t i = 0; i < object->n_edges; i++) {
        struct slice key = schema_text(schema, &schema_edges(schema, object)[i]);
        uint32_t declared = 0;
        for (size_t j = 0; j + KEY_FRAME_BYTES < key.n_bytes; j++)
            declared = hash_key(declared, key.text[j + 1]);
        if (declared == hash)
            return true;
    }
    return false;
}

static void match_additional_key(struct matcher *to, const struct matcher_state *state, char byte)
{
    const struct schema_node *node = &to->schema->nodes[state->node];
    struct string_lexer string = state->string;
    if (byte == '"' && string.state == STRING_BETWEEN) {
        if (!string_lexer_may_end(&string, to->schema, node) ||
            is_key_taken(state, to->schema, state->key_hash))
            return;
        struct matcher_state *added = add(to, state, MODE_KEY_ENDED);
        added->keys[added->n_keys++] = state->key_hash;
        added->node = node->child;
    } else if (string_lexer_follow(&string, byte, to->schema, node)) {
        struct matcher_state *added = add(to, state, MODE_ADDITIONAL_KEY);
        added->string = string;
        added->key_hash = hash_key(state->key_hash, byte);
    }
}

static void open_level(struct matcher *to, const struct matcher_state *state)
{
    const struct schema_node *node = &to->schema->nodes[state->node];
    size_t n_bits = node->kind == NODE_OBJECT ? node->n_edges
                    : node->is_unique         ? schema_literals(to->schema, node->child)->n_edges
                                              : 0;
    size_t n_words = div_up(n_bits, WORD_BITS);
    if (state->depth == SCHEMA_MAX_DEPTH || state->n_keys + n_words > MATCHER_MAX_KEY_WORDS)
        return;
    struct matcher_state *added = add(to, state, MODE_OPENED);
    added->levels[added->depth++] = (struct level){ .node = state->node, .first_key = state->n_keys };
    memset(added->keys + added->n_keys, 0, n_words * sizeof *added->keys);
    added->n_keys += n_words;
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
           state->n_keys < MATCHER_MAX_KEY_WORDS && !lacks(schema, state, true);
}

static bool may_add_member(const struct schema *schema, const struct matcher_state *state)
{
    const struct schema_node *node = &schema->nodes[top(state)->node];
    if (node->kind == NODE_ARRAY || top(state)->count >= node->count.max)
        return top(state)->count < node->count.max &&
               is_possible(schema, schema_item(schema, node, top(state)->count));
    return lacks(schema, state, true) || lacks(schema, state, false) || may_add_additional_key(schema, state);
}

static bool may_close(const struct schema *schema, const struct matcher_state *state)
{
    const struct schema_node *node = &schema->nodes[top(state)->node];
    return top(state)->count >= node->count.min && (node->kind == NODE_ARRAY || !lacks(schema, state, true));
}

static char closer_of(const struct schema *schema, const struct level *level)
{
    return schema->nodes[level->node].kind == NODE_ARRAY ? ']' : '}';
}

static void begin_key(struct matcher *to, const struct matcher_state *state, char byte)
{
    const struct schema_node *object = &to->schema->nodes[top(state)->node];
    if (byte != '"')
        return;
    struct matcher_state key = *state;
    key.mode = MODE_KEY;
    key.node = top(state)->node;
    key.edge = object->first_edge;
    key.n_matched = 0;
    match_edge(to, &key, byte);
    if (!may_add_additional_key(to->schema, state))
        return;
    const struct schema_node *keys = &to->schema->nodes[object->child];
    for (size_t i = 0; i < keys->n_edges; i++) {
        struct matcher_state *added = add(to, state, MODE_ADDITIONAL_KEY);
        added->node = schema_edges(to->schema, keys)[i].node;
        added->string = (struct string_lexer){ 0 };
        added->key_hash = 0;
    }
}

/* Readies a state for the next member of its object or array. */
static void expect_member(const struct schema *schema, struct matcher_state *state)
{
    const struct schema_node *node = &schema->nodes[top(state)->node];
    state->mode = node->kind == NODE_ARRAY ? MODE_VALUE : MODE_MEMBER;
    state->node = node->kind == NODE_ARRAY ? schema_item(schema, node, top(state)->count) : node->child;
    state->levels[state->depth - 1].count++;
}

static void close_level(struct matcher *to, const struct matcher_state *state, char byte)
{
    if (byte == closer_of(to->schema, top(state)) && may_close(to->schema, state))
        end_value(to, state, state->depth - 1, top(state)->first_key);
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
        expect_member(to->schema, add(to, state, MODE_MEMBER));
}

static void match_colon(struct matcher *to, const struct matcher_state *state, char byte)
{
    if (byte == ':')
        add(to, state, MODE_VALUE);
}

static bool follows_separator(const struct matcher *matcher)
{
    return matcher->last_byte == ',' || matcher->last_byte == ':';
}

bool matcher_step(const struct matcher *from, char byte, struct matcher *to)
{
    static void (*const match[])(struct matcher *, const struct matcher_state *, char) = {
        [MODE_VALUE] = begin_value,     [MODE_OPENED] = match_opened,
        [MODE_AFTER] = match_after,     [MODE_MEMBER] = begin_key,
        [MODE_KEY_ENDED] = match_colon, [MODE_LITERAL] = match_edge,
        [MODE_STRING] = match_string,   [MODE_NUMBER] = match_number,
        [MODE_KEY] = match_edge,        [MODE_ADDITIONAL_KEY] = match_additional_key,
    };
    bool is_space = from->is_guiding ? byte == ' ' && follows_separator(from) : json_is_space(byte);
    to->schema = from->schema;
    to->last_byte = byte;
    to->is_guiding = from->is_guiding;
    to->n_states = 0;
    for (const struct matcher_state *state = from->states; state < from->states + from->n_states; state++) {
        if (is_space && MODES_BETWEEN & 1 << state->mode)
            add(to, state, state->mode);
        else
            match[state->mode](to, state, byte);
    }
    return to->n_states > 0;
}

unsigned matcher_modes(const struct matcher *matcher)
{
    unsigned modes = 0;
    for (size_t i = 0; i < matcher->n_states; i++)
        modes |= 1 << matcher->states[i].mode;
    return modes;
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

bool matcher_end_scalar(struct matcher *matcher)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < matcher->n_states; i++)
        if (matcher->states[i].mode != MODE_LITERAL && matcher->states[i].mode != MODE_NUMBER)
            matcher->states[n_kept++] = matcher->states[i];
    matcher->n_states = n_kept;
    return n_kept > 0;
}

bool matcher_is_string_full(const struct matcher *matcher)
{
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++)
        if (state->mode != MODE_STRING || state->string.state != STRING_BETWEEN ||
            state->string.n_characters < matcher->schema->nodes[state->node].count.max)
            return false;
    return true;
}

static bool is_list_full(const struct schema *schema, const struct matcher_state *state)
{
    return state->mode == MODE_AFTER && state->depth > 0 &&
           schema->nodes[top(state)->node].kind == NODE_ARRAY && !may_add_member(schema, state);
}

bool matcher_is_list_full(const struct matcher *matcher)
{
    for (size_t i = 0; i < matcher->n_states; i++)
        if (!is_list_full(matcher->schema, &matcher->states[i]))
            return false;
    return true;
}

bool matcher_is_in_pattern(const struct matcher *matcher)
{
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++)
        if (state->mode == MODE_STRING && matcher->schema->nodes[state->node].automaton == 0)
            return false;
    return matcher_modes(matcher) & 1 << MODE_STRING;
}

unsigned matcher_respelt_formats(const struct matcher *matcher)
{
    unsigned formats = 0;
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++) {
        if (state->mode != MODE_STRING)
            continue;
        if (matcher->schema->nodes[state->node].respelt == 0)
            return 0;
        formats |= matcher->schema->nodes[state->node].respelt;
    }
    return formats;
}

size_t matcher_string_length(const struct matcher *matcher)
{
    for (size_t i = 0; i < matcher->n_states; i++)
        if (matcher->states[i].mode == MODE_STRING)
            return matcher->states[i].string.n_characters;
    return 0;
}

void matcher_shorten_pattern(struct matcher *matcher)
{
    for (struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++) {
        const struct schema_node *node = &matcher->schema->nodes[state->node];
        const struct automaton *automaton =
            state->mode == MODE_STRING ? schema_automaton(matcher->schema, node) : NULL;
        if (!automaton || state->string.state != STRING_BETWEEN)
            continue;
        uint32_t n_needed = automaton_row(automaton, state->string.position)[AUTOMATON_FEWEST];
        if (state->string.n_characters + n_needed >= node->count.min)
            state->string.n_characters = node->count.max - n_needed;
    }
}

bool matcher_fill_text(struct matcher *matcher)
{
    bool is_filled = false;
    for (struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++) {
        const struct schema_node *node = &matcher->schema->nodes[state->node];
        if (state->mode != MODE_STRING || node->automaton || state->string.state != STRING_BETWEEN ||
            state->string.n_characters < node->count.min)
            continue;
        state->string.n_characters = node->count.max;
        is_filled = true;
    }
    return is_filled;
}

bool matcher_drop_partial_character(struct matcher *matcher)
{
    for (struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++) {
        if (state->mode != MODE_STRING || matcher->schema->nodes[state->node].automaton)
            return false;
        size_t n_characters = state->string.n_characters - (state->string.state != STRING_BETWEEN);
        state->string = (struct string_lexer){ .n_characters = n_characters };
        if (n_characters == 0)
            return false;
    }
    return true;
}

/* --- What needs no model --- */

/* `byte` where all ways agree, else -1. `agreed` starts as NO_BYTE_YET. */
#define NO_BYTE_YET 256
static int agree(int agreed, int byte)
{
    return agreed == NO_BYTE_YET || agreed == byte ? byte : -1;
}

static int first_byte(const struct schema *schema, size_t index)
{
    const struct schema_node *all = &schema->nodes[index];
    int byte = NO_BYTE_YET;
    for (size_t i = 0; i < all->n_edges; i++) {
        const struct schema_node *node = &schema->nodes[schema_edges(schema, all)[i].node];
        for (size_t j = 0; node->kind == NODE_LITERALS && j < node->n_edges; j++)
            byte = agree(byte, (uint8_t)schema->text[schema_edges(schema, node)[j].text]);
        if (node->kind != NODE_LITERALS)
            byte = agree(byte, node->kind == NODE_STRING   ? '"'
                               : node->kind == NODE_ARRAY  ? '['
                               : node->kind == NODE_OBJECT ? '{'
                                                           : -1);
    }
    return byte;
}

/* Where only required keys are left, their order changes no value, so they come in the schema's. */
static int next_edge_byte(const struct schema *schema, const struct matcher_state *state)
{
    bool is_in_order = state->mode == MODE_KEY && !lacks(schema, state, false);
    int byte = NO_BYTE_YET;
    for (const struct schema_edge *edge = &schema->edges[state->edge];
         (edge = next_candidate(schema, state, edge)); edge++) {
        byte = agree(byte, (uint8_t)schema->text[edge->text + state->n_matched]);
        if (is_in_order || byte < 0)
            break;
    }
    return byte;
}

/* A full list is not closed unasked, since the model may have meant a longer one. */
static int next_member_byte(const struct schema *schema, const struct matcher_state *state)
{
    const struct schema_node *node = &schema->nodes[top(state)->node];
    if (may_close(schema, state))
        return may_add_member(schema, state) || is_list_full(schema, state) ? -1
                                                                            : closer_of(schema, top(state));
    if (state->mode == MODE_AFTER)
        return ',';
    return node->kind == NODE_ARRAY ? first_byte(schema, schema_item(schema, node, 0)) : '"';
}

static int next_byte(const struct matcher *matcher, const struct matcher_state *state)
{
    switch (state->mode) {
    case MODE_VALUE:
        return follows_separator(matcher) ? ' ' : first_byte(matcher->schema, state->node);
    case MODE_MEMBER:
        return follows_separator(matcher) ? ' ' : '"';
    case MODE_KEY_ENDED:
        return ':';
    case MODE_LITERAL:
    case MODE_KEY:
        return next_edge_byte(matcher->schema, state);
    case MODE_OPENED:
    case MODE_AFTER:
        return state->depth > 0 ? next_member_byte(matcher->schema, state) : -1;
    default:
        return -1;
    }
}

int matcher_forced_byte(const struct matcher *matcher)
{
    int byte = NO_BYTE_YET;
    for (size_t i = 0; i < matcher->n_states; i++)
        byte = agree(byte, next_byte(matcher, &matcher->states[i]));
    return byte;
}
