/* Shortest values: no optional property, no more items than needed, and spaces to fill a string. */
#include "schema/shortest.h"

#include "base/util.h"

#define TOO_LONG (SCHEMA_MAX_SHORTEST_BYTES + 1) /* sizes stop here, so that sums cannot overflow */

static const struct schema_edge *shortest_literal(const struct schema *schema, const struct schema_node *node)
{
    const struct schema_edge *edges = schema_edges(schema, node), *best = edges;
    for (size_t i = 1; i < node->n_edges; i++)
        best = edges[i].n_bytes < best->n_bytes ? &edges[i] : best;
    return best;
}

static uint32_t capped(uint64_t n_bytes)
{
    return n_bytes < TOO_LONG ? (uint32_t)n_bytes : TOO_LONG;
}

static uint32_t measure_scalar(const struct schema *schema, const struct schema_node *node)
{
    char text[NUMBER_MAX_BYTES];
    if (node->kind == NODE_LITERALS)
        return shortest_literal(schema, node)->n_bytes;
    if (node->kind == NODE_STRING)
        return node->count.min <= node->count.max ? capped(node->count.min + (uint64_t)2) : SCHEMA_IMPOSSIBLE;
    int n_bytes = number_lexer_finish(&(struct number_lexer){ 0 }, node, text);
    return n_bytes < 0 ? SCHEMA_IMPOSSIBLE : (uint32_t)n_bytes;
}

/* Each member takes two more bytes: the brackets, or a comma and a space. */
static uint32_t measure_array(const struct schema *schema, const struct schema_node *node)
{
    uint64_t item_bytes = schema->nodes[node->child].min_bytes;
    if (node->count.min == 0)
        return 2;
    if (node->count.min > node->count.max || item_bytes == SCHEMA_IMPOSSIBLE)
        return SCHEMA_IMPOSSIBLE;
    return capped(node->count.min * (item_bytes + 2));
}

static uint32_t measure_edges(const struct schema *schema, const struct schema_node *node)
{
    uint64_t sum = 0, least = SCHEMA_IMPOSSIBLE;
    for (size_t i = 0; i < node->n_edges; i++) {
        const struct schema_edge *edge = &schema_edges(schema, node)[i];
        uint64_t value_bytes = schema->nodes[edge->node].min_bytes;
        least = value_bytes < least ? value_bytes : least;
        sum += edge->is_required ? edge->n_bytes + value_bytes + 2 : 0;
    }
    if (node->kind == NODE_UNION)
        return (uint32_t)least;
    return sum >= SCHEMA_IMPOSSIBLE ? SCHEMA_IMPOSSIBLE : sum == 0 ? 2 : capped(sum);
}

static bool is_scalar(const struct schema_node *node)
{
    return node->kind != NODE_UNION && node->kind != NODE_ARRAY && node->kind != NODE_OBJECT;
}

/* Sizes only fall, until a round changes none. What needs itself stays impossible. */
void shortest_measure(struct schema *schema)
{
    for (struct schema_node *node = schema->nodes; node < schema->nodes + schema->n_nodes; node++)
        node->min_bytes = is_scalar(node) ? measure_scalar(schema, node) : SCHEMA_IMPOSSIBLE;
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (size_t i = schema->n_nodes; i-- > 0;) {
            struct schema_node *node = &schema->nodes[i];
            if (is_scalar(node))
                continue;
            uint32_t n_bytes =
                node->kind == NODE_ARRAY ? measure_array(schema, node) : measure_edges(schema, node);
            has_changed |= n_bytes != node->min_bytes;
            node->min_bytes = n_bytes;
        }
    }
}

void shortest_sort(struct schema *schema)
{
    for (struct schema_node *node = schema->nodes; node < schema->nodes + schema->n_nodes; node++) {
        if (node->kind != NODE_UNION)
            continue;
        struct schema_edge *edges = schema->edges + node->first_edge;
        size_t n_kept = 0;
        for (size_t i = 0; i < node->n_edges; i++) {
            struct schema_edge edge = edges[i];
            uint32_t n_bytes = schema->nodes[edge.node].min_bytes;
            if (n_bytes == SCHEMA_IMPOSSIBLE)
                continue;
            edges[n_kept++] = edge;
            if (n_bytes < schema->nodes[edges[0].node].min_bytes) {
                edges[n_kept - 1] = edges[0];
                edges[0] = edge;
            }
        }
        node->n_edges = n_kept;
    }
}

bool shortest_append(struct shortest_text *text, struct slice more)
{
    if (text->n_bytes + more.n_bytes > text->capacity)
        return false;
    if (text->bytes)
        memcpy(text->bytes + text->n_bytes, more.text, more.n_bytes);
    text->n_bytes += more.n_bytes;
    return true;
}

static bool put(struct shortest_text *text, const char *more)
{
    return shortest_append(text, slice_of(more));
}

static bool finish_number(const struct number_lexer *number, const struct schema_node *node,
                          struct shortest_text *text)
{
    char rest[NUMBER_MAX_BYTES];
    int n_bytes = number_lexer_finish(number, node, rest);
    return n_bytes >= 0 && shortest_append(text, (struct slice){ rest, n_bytes });
}

/* *hash follows the bytes, for a key. */
static bool finish_character(struct string_lexer string, uint32_t *hash, struct shortest_text *text)
{
    while (string.state != STRING_BETWEEN) {
        char byte = string_lexer_next_byte(&string);
        *hash = state_hash_key(*hash, byte);
        if (!string_lexer_add(&string, byte, false) || !shortest_append(text, (struct slice){ &byte, 1 }))
            return false;
    }
    return true;
}

static bool finish_string(struct string_lexer string, const struct schema_node *node,
                          struct shortest_text *text)
{
    bool fits = finish_character(string, &(uint32_t){ 0 }, text);
    for (size_t i = string.n_characters; fits && i < node->count.min; i++)
        fits = put(text, " ");
    return fits && put(text, "\"");
}

static bool write_value(const struct schema *schema, size_t index, size_t depth, struct shortest_text *text);

/* The members that a level at this depth still needs, and its bracket. */
static bool finish_level(const struct schema *schema, struct level level, bool is_empty, size_t depth,
                         struct shortest_text *text)
{
    const struct schema_node *node = &schema->nodes[level.node];
    bool is_array = node->kind == NODE_ARRAY;
    for (size_t i = level.count; i < (is_array ? node->count.min : node->n_edges); i++) {
        const struct schema_edge *edge = is_array ? NULL : &schema_edges(schema, node)[i];
        if (edge && !edge->is_required)
            continue;
        if (!put(text, is_empty ? "" : ", ") || (edge && !shortest_append(text, schema_text(schema, edge))) ||
            !write_value(schema, edge ? edge->node : node->child, depth, text))
            return false;
        is_empty = false;
    }
    return put(text, is_array ? "]" : "}");
}

/* Of the union `index`, inside `depth` levels. */
static bool write_value(const struct schema *schema, size_t index, size_t depth, struct shortest_text *text)
{
    uint16_t shortest = schema_edges(schema, &schema->nodes[index])->node;
    const struct schema_node *node = &schema->nodes[shortest];
    if (node->kind == NODE_LITERALS)
        return shortest_append(text, schema_text(schema, shortest_literal(schema, node)));
    if (node->kind == NODE_STRING)
        return put(text, "\"") && finish_string((struct string_lexer){ 0 }, node, text);
    if (is_scalar(node))
        return finish_number(&(struct number_lexer){ 0 }, node, text);
    return depth < SCHEMA_MAX_DEPTH && put(text, node->kind == NODE_ARRAY ? "[" : "{") &&
           finish_level(schema, (struct level){ .node = shortest }, true, depth + 1, text);
}

bool shortest_write(const struct schema *schema, struct shortest_text *text)
{
    return write_value(schema, 0, 0, text);
}

/* A required key costs nothing, since it must come anyway. NULL if there is no candidate. */
static const struct schema_edge *cheapest_candidate(const struct schema *schema,
                                                    const struct matcher_state *state)
{
    const struct schema_edge *best = NULL;
    size_t best_bytes = SIZE_MAX;
    for (const struct schema_edge *edge = &schema->edges[state->edge];
         (edge = state_next_candidate(state, schema, edge)); edge++) {
        size_t n_bytes = edge->is_required ? 0 : edge->n_bytes + schema->nodes[edge->node].min_bytes;
        if (n_bytes < best_bytes) {
            best = edge;
            best_bytes = n_bytes;
        }
    }
    return best;
}

static bool finish_edge(const struct schema *schema, struct matcher_state *state, struct shortest_text *text)
{
    const struct schema_edge *edge = cheapest_candidate(schema, state);
    if (!edge || !shortest_append(text, slice_from(schema_text(schema, edge), state->n_matched)))
        return false;
    if (state->mode == MODE_LITERAL)
        return true;
    state->levels[state->depth - 1].count = edge + 1 - schema_edges(schema, &schema->nodes[state->node]);
    return write_value(schema, edge->node, state->depth, text);
}

static bool finish_additional_key(const struct schema *schema, const struct matcher_state *state,
                                  struct shortest_text *text)
{
    uint32_t hash = state->key_hash;
    bool fits = finish_character(state->string, &hash, text);
    for (; fits && state_is_key_taken(state, schema, hash); hash = state_hash_key(hash, '_'))
        fits = put(text, "_");
    return fits && put(text, "\": ") && write_value(schema, state->node, state->depth, text);
}

/* After a comma, one more member has to come. */
static bool write_member(const struct schema *schema, struct matcher_state *state, struct shortest_text *text)
{
    struct level *level = &state->levels[state->depth - 1];
    const struct schema_node *node = &schema->nodes[level->node];
    if (node->kind == NODE_ARRAY) {
        level->count++;
        return write_value(schema, node->child, state->depth, text);
    }
    state->node = level->node;
    state->edge = node->first_edge + level->count;
    state->n_matched = 0;
    if (cheapest_candidate(schema, state))
        return finish_edge(schema, state, text);
    state->node = node->child;
    state->string = (struct string_lexer){ 0 };
    state->key_hash = 0;
    return put(text, "\"") && finish_additional_key(schema, state, text);
}

/* Up to the end of the value or the member that the state is in. */
static bool finish_member_or_value(const struct schema *schema, struct matcher_state *state,
                                   struct shortest_text *text)
{
    switch (state->mode) {
    case MODE_LITERAL:
    case MODE_KEY:
        return finish_edge(schema, state, text);
    case MODE_STRING:
        return finish_string(state->string, &schema->nodes[state->node], text);
    case MODE_NUMBER:
        return finish_number(&state->number, &schema->nodes[state->node], text);
    case MODE_COMMA:
    case MODE_MEMBER:
        return put(text, state->mode == MODE_COMMA ? " " : "") && write_member(schema, state, text);
    case MODE_ADDITIONAL_KEY:
        return finish_additional_key(schema, state, text);
    case MODE_ADDITIONAL_KEY_ENDED:
    case MODE_COLON:
        return put(text, state->mode == MODE_COLON ? " " : ": ") &&
               write_value(schema, state->node, state->depth, text);
    case MODE_VALUE:
        return write_value(schema, state->node, state->depth, text);
    default:
        return true;
    }
}

static bool close_state(const struct schema *schema, struct matcher_state state, struct shortest_text *text)
{
    bool fits = finish_member_or_value(schema, &state, text);
    for (size_t depth = state.depth; fits && depth > 0; depth--)
        fits = finish_level(schema, state.levels[depth - 1],
                            state.mode == MODE_OPENED && depth == state.depth, depth, text);
    return fits;
}

bool shortest_close(const struct matcher *matcher, struct shortest_text *text)
{
    size_t best = 0, best_bytes = SIZE_MAX;
    for (size_t i = 0; i < matcher->n_states && matcher->n_states > 1; i++) {
        struct shortest_text count = { .capacity = min_size(text->capacity, best_bytes) };
        if (close_state(matcher->schema, matcher->states[i], &count) && count.n_bytes < best_bytes) {
            best = i;
            best_bytes = count.n_bytes;
        }
    }
    return matcher->n_states > 0 && close_state(matcher->schema, matcher->states[best], text);
}
