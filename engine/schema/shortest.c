/* Shortest values: no optional property, no more items than needed, spaces to fill a string, and
 * one digit to stand for any number. */
#include "schema/shortest.h"

#include "base/util.h"
#include "schema/automaton.h"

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

static uint32_t measure_string(const struct schema *schema, const struct schema_node *node)
{
    const struct automaton *automaton = schema_automaton(schema, node);
    if (node->count.min > node->count.max ||
        (automaton && !automaton_can_end(automaton, 0, node->count.min, node->count.max)))
        return SCHEMA_IMPOSSIBLE;
    return capped(node->count.min + (uint64_t)2);
}

static uint32_t measure_scalar(const struct schema *schema, const struct schema_node *node)
{
    if (node->kind == NODE_LITERALS)
        return shortest_literal(schema, node)->n_bytes;
    if (node->kind == NODE_STRING)
        return measure_string(schema, node);
    bool is_empty = node->kind == NODE_INTEGER ? node->integer.min > node->integer.max
                                               : node->decimal.min > node->decimal.max;
    return is_empty ? SCHEMA_IMPOSSIBLE : 1;
}

/* Each member takes two more bytes: the brackets, or a comma and a space. */
static uint32_t measure_array(const struct schema *schema, const struct schema_node *node)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < min_size(node->count.min, node->n_edges + 1); i++) {
        uint64_t item_bytes = schema->nodes[schema_item(schema, node, i)].min_bytes;
        if (item_bytes == SCHEMA_IMPOSSIBLE)
            return SCHEMA_IMPOSSIBLE;
        sum += (i < node->n_edges ? 1 : node->count.min - i) * (item_bytes + 2);
    }
    return node->count.min > node->count.max ? SCHEMA_IMPOSSIBLE : sum == 0 ? 2 : capped(sum);
}

/* What minProperties asks for beyond the required ones is not counted. */
static uint32_t measure_object(const struct schema *schema, const struct schema_node *node)
{
    uint64_t sum = 0, n_required = 0,
             n_possible = schema->nodes[node->child].min_bytes != SCHEMA_IMPOSSIBLE ? UINT32_MAX : 0;
    for (size_t i = 0; i < node->n_edges; i++) {
        const struct schema_edge *edge = &schema_edges(schema, node)[i];
        uint64_t value_bytes = schema->nodes[edge->node].min_bytes;
        sum += edge->is_required ? edge->n_bytes + value_bytes + 2 : 0;
        n_required += edge->is_required;
        n_possible += value_bytes != SCHEMA_IMPOSSIBLE;
    }
    if (sum >= SCHEMA_IMPOSSIBLE || max_size(n_required, node->count.min) > node->count.max ||
        n_possible < node->count.min)
        return SCHEMA_IMPOSSIBLE;
    return sum == 0 ? 2 : capped(sum);
}

static bool has_alternatives(const struct schema_node *node)
{
    return node->kind == NODE_UNION || node->kind == NODE_KEYS;
}

static uint32_t measure_compound(const struct schema *schema, const struct schema_node *node)
{
    if (node->kind == NODE_KEY)
        return schema->nodes[node->child].min_bytes == SCHEMA_IMPOSSIBLE ? SCHEMA_IMPOSSIBLE
                                                                         : measure_string(schema, node);
    if (!has_alternatives(node))
        return node->kind == NODE_ARRAY ? measure_array(schema, node) : measure_object(schema, node);
    size_t least = SCHEMA_IMPOSSIBLE;
    for (size_t i = 0; i < node->n_edges; i++)
        least = min_size(least, schema->nodes[schema_edges(schema, node)[i].node].min_bytes);
    return least;
}

static bool is_scalar(const struct schema_node *node)
{
    return node->kind >= NODE_LITERALS && node->kind <= NODE_DECIMAL;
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
            uint32_t n_bytes = measure_compound(schema, node);
            has_changed |= n_bytes != node->min_bytes;
            node->min_bytes = n_bytes;
        }
    }
}

void shortest_sort(struct schema *schema)
{
    for (struct schema_node *node = schema->nodes; node < schema->nodes + schema->n_nodes; node++) {
        if (!has_alternatives(node))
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

static bool write_string(const struct schema_node *node, struct shortest_text *text)
{
    bool fits = put(text, "\"");
    for (size_t i = 0; fits && i < node->count.min; i++)
        fits = put(text, " ");
    return fits && put(text, "\"");
}

static bool write_value(const struct schema *schema, size_t index, size_t depth, struct shortest_text *text);

static bool write_members(const struct schema *schema, const struct schema_node *node, size_t depth,
                          struct shortest_text *text)
{
    bool is_array = node->kind == NODE_ARRAY;
    const char *separator = "";
    for (size_t i = 0; i < (is_array ? node->count.min : node->n_edges); i++) {
        const struct schema_edge *edge = is_array ? NULL : &schema_edges(schema, node)[i];
        if (edge && !edge->is_required)
            continue;
        if (!put(text, separator) || (edge && !shortest_append(text, schema_text(schema, edge))) ||
            !write_value(schema, edge ? edge->node : schema_item(schema, node, i), depth, text))
            return false;
        separator = ", ";
    }
    return true;
}

/* Of the union `index`, inside `depth` levels. */
static bool write_value(const struct schema *schema, size_t index, size_t depth, struct shortest_text *text)
{
    const struct schema_node *node = &schema->nodes[schema_edges(schema, &schema->nodes[index])->node];
    if (node->kind == NODE_LITERALS)
        return shortest_append(text, schema_text(schema, shortest_literal(schema, node)));
    if (node->kind == NODE_STRING)
        return write_string(node, text);
    if (is_scalar(node))
        return put(text, "0");
    return depth < SCHEMA_MAX_DEPTH && put(text, node->kind == NODE_ARRAY ? "[" : "{") &&
           write_members(schema, node, depth + 1, text) && put(text, node->kind == NODE_ARRAY ? "]" : "}");
}

bool shortest_write(const struct schema *schema, struct shortest_text *text)
{
    return write_value(schema, 0, 0, text);
}
