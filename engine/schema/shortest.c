/* Shortest values: no optional property, no more items than needed, and spaces to fill a string. */
#include "schema/shortest.h"

#include "base/util.h"

#define TOO_LONG (SCHEMA_MAX_SHORTEST_BYTES + 1) /* sizes stop here, so that sums cannot overflow */

static const struct schema_link *shortest_literal(const struct schema *schema, const struct schema_node *node)
{
    const struct schema_link *links = schema_links(schema, node), *best = links;
    for (size_t i = 1; i < node->n_links; i++)
        best = links[i].n_bytes < best->n_bytes ? &links[i] : best;
    return best;
}

static uint32_t capped(uint64_t n_bytes)
{
    return n_bytes < TOO_LONG ? (uint32_t)n_bytes : TOO_LONG;
}

static uint32_t measure_scalar(const struct schema *schema, const struct schema_node *node)
{
    char text[NUMERAL_MAX_BYTES];
    if (node->kind == NODE_LITERALS)
        return shortest_literal(schema, node)->n_bytes;
    if (node->kind == NODE_STRING)
        return node->count.min <= node->count.max ? capped(node->count.min + (uint64_t)2) : SCHEMA_IMPOSSIBLE;
    int n_bytes = numeral_finish(&(struct numeral){ 0 }, node, text);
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

static uint32_t measure_links(const struct schema *schema, const struct schema_node *node)
{
    uint64_t sum = 0, least = SCHEMA_IMPOSSIBLE;
    for (size_t i = 0; i < node->n_links; i++) {
        const struct schema_link *link = &schema_links(schema, node)[i];
        uint64_t value_bytes = schema->nodes[link->node].min_bytes;
        least = value_bytes < least ? value_bytes : least;
        sum += link->is_required ? link->n_bytes + value_bytes + 2 : 0;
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
                node->kind == NODE_ARRAY ? measure_array(schema, node) : measure_links(schema, node);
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
        struct schema_link *links = schema->links + node->first_link;
        size_t n_kept = 0;
        for (size_t i = 0; i < node->n_links; i++) {
            struct schema_link link = links[i];
            uint32_t n_bytes = schema->nodes[link.node].min_bytes;
            if (n_bytes == SCHEMA_IMPOSSIBLE)
                continue;
            links[n_kept++] = link;
            if (n_bytes < schema->nodes[links[0].node].min_bytes) {
                links[n_kept - 1] = links[0];
                links[0] = link;
            }
        }
        node->n_links = n_kept;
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

static bool finish_number(const struct numeral *numeral, const struct schema_node *node,
                          struct shortest_text *text)
{
    char rest[NUMERAL_MAX_BYTES];
    int n_bytes = numeral_finish(numeral, node, rest);
    return n_bytes >= 0 && shortest_append(text, (struct slice){ rest, n_bytes });
}

/* *hash follows the bytes, for a key. */
static bool finish_character(struct quoted quoted, uint32_t *hash, struct shortest_text *text)
{
    while (quoted.part != QUOTED_BETWEEN) {
        char byte = quoted_next_byte(&quoted);
        *hash = reading_hash_key(*hash, byte);
        if (!quoted_add(&quoted, byte, false) || !shortest_append(text, (struct slice){ &byte, 1 }))
            return false;
    }
    return true;
}

static bool finish_string(struct quoted quoted, const struct schema_node *node, struct shortest_text *text)
{
    bool fits = finish_character(quoted, &(uint32_t){ 0 }, text);
    for (size_t i = quoted.n_characters; fits && i < node->count.min; i++)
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
    for (size_t i = level.count; i < (is_array ? node->count.min : node->n_links); i++) {
        const struct schema_link *link = is_array ? NULL : &schema_links(schema, node)[i];
        if (link && !link->is_required)
            continue;
        if (!put(text, is_empty ? "" : ", ") || (link && !shortest_append(text, schema_text(schema, link))) ||
            !write_value(schema, link ? link->node : node->child, depth, text))
            return false;
        is_empty = false;
    }
    return put(text, is_array ? "]" : "}");
}

/* Of the union `index`, inside `depth` levels. */
static bool write_value(const struct schema *schema, size_t index, size_t depth, struct shortest_text *text)
{
    uint16_t shortest = schema_links(schema, &schema->nodes[index])->node;
    const struct schema_node *node = &schema->nodes[shortest];
    if (node->kind == NODE_LITERALS)
        return shortest_append(text, schema_text(schema, shortest_literal(schema, node)));
    if (node->kind == NODE_STRING)
        return put(text, "\"") && finish_string((struct quoted){ 0 }, node, text);
    if (is_scalar(node))
        return finish_number(&(struct numeral){ 0 }, node, text);
    return depth < SCHEMA_MAX_DEPTH && put(text, node->kind == NODE_ARRAY ? "[" : "{") &&
           finish_level(schema, (struct level){ .node = shortest }, true, depth + 1, text);
}

bool shortest_write(const struct schema *schema, struct shortest_text *text)
{
    return write_value(schema, 0, 0, text);
}

/* A required key costs nothing, since it must come anyway. NULL if there is no candidate. */
static const struct schema_link *cheapest_candidate(const struct schema *schema,
                                                    const struct reading *reading)
{
    const struct schema_link *best = NULL;
    size_t best_bytes = SIZE_MAX;
    for (const struct schema_link *link = &schema->links[reading->link];
         (link = reading_next_candidate(reading, schema, link)); link++) {
        size_t n_bytes = link->is_required ? 0 : link->n_bytes + schema->nodes[link->node].min_bytes;
        if (n_bytes < best_bytes) {
            best = link;
            best_bytes = n_bytes;
        }
    }
    return best;
}

static bool finish_link(const struct schema *schema, struct reading *reading, struct shortest_text *text)
{
    const struct schema_link *link = cheapest_candidate(schema, reading);
    if (!link || !shortest_append(text, slice_from(schema_text(schema, link), reading->n_matched)))
        return false;
    if (reading->step == STEP_LITERAL)
        return true;
    reading->levels[reading->depth - 1].count =
        link + 1 - schema_links(schema, &schema->nodes[reading->node]);
    return write_value(schema, link->node, reading->depth, text);
}

static bool finish_free_key(const struct schema *schema, const struct reading *reading,
                            struct shortest_text *text)
{
    uint32_t hash = reading->key_hash;
    bool fits = finish_character(reading->quoted, &hash, text);
    for (; fits && reading_is_key_taken(reading, schema, hash); hash = reading_hash_key(hash, '_'))
        fits = put(text, "_");
    return fits && put(text, "\": ") && write_value(schema, reading->node, reading->depth, text);
}

/* After a comma, one more member has to come. */
static bool write_member(const struct schema *schema, struct reading *reading, struct shortest_text *text)
{
    struct level *level = &reading->levels[reading->depth - 1];
    const struct schema_node *node = &schema->nodes[level->node];
    if (node->kind == NODE_ARRAY) {
        level->count++;
        return write_value(schema, node->child, reading->depth, text);
    }
    reading->node = level->node;
    reading->link = node->first_link + level->count;
    reading->n_matched = 0;
    if (cheapest_candidate(schema, reading))
        return finish_link(schema, reading, text);
    reading->node = node->child;
    reading->quoted = (struct quoted){ 0 };
    reading->key_hash = 0;
    return put(text, "\"") && finish_free_key(schema, reading, text);
}

/* Up to the end of the value or the member that the reading is in. */
static bool finish_step(const struct schema *schema, struct reading *reading, struct shortest_text *text)
{
    switch (reading->step) {
    case STEP_LITERAL:
    case STEP_KEY:
        return finish_link(schema, reading, text);
    case STEP_STRING:
        return finish_string(reading->quoted, &schema->nodes[reading->node], text);
    case STEP_NUMBER:
        return finish_number(&reading->numeral, &schema->nodes[reading->node], text);
    case STEP_COMMA:
    case STEP_MEMBER:
        return put(text, reading->step == STEP_COMMA ? " " : "") && write_member(schema, reading, text);
    case STEP_FREE_KEY:
        return finish_free_key(schema, reading, text);
    case STEP_FREE_KEY_ENDED:
    case STEP_COLON:
        return put(text, reading->step == STEP_COLON ? " " : ": ") &&
               write_value(schema, reading->node, reading->depth, text);
    case STEP_VALUE:
        return write_value(schema, reading->node, reading->depth, text);
    default:
        return true;
    }
}

static bool close_reading(const struct schema *schema, struct reading reading, struct shortest_text *text)
{
    bool fits = finish_step(schema, &reading, text);
    for (size_t depth = reading.depth; fits && depth > 0; depth--)
        fits = finish_level(schema, reading.levels[depth - 1],
                            reading.step == STEP_OPENED && depth == reading.depth, depth, text);
    return fits;
}

bool shortest_close(const struct matcher *matcher, struct shortest_text *text)
{
    size_t best = 0, best_bytes = SIZE_MAX;
    for (size_t i = 0; i < matcher->n_readings && matcher->n_readings > 1; i++) {
        struct shortest_text count = { .capacity = min_size(text->capacity, best_bytes) };
        if (close_reading(matcher->schema, matcher->readings[i], &count) && count.n_bytes < best_bytes) {
            best = i;
            best_bytes = count.n_bytes;
        }
    }
    return matcher->n_readings > 0 && close_reading(matcher->schema, matcher->readings[best], text);
}
