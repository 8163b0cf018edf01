/* The matcher: a pushdown automaton without backtracking. A byte turns each reading into none, one or, where
 * the schema has alternatives, several. */
#include "schema/matcher.h"

#include <stddef.h>

#define KEY_FRAME_BYTES 4 /* two quotes, a colon and a space */

void matcher_start(struct matcher *matcher, const struct schema *schema)
{
    matcher->schema = schema;
    matcher->n_readings = 1;
    matcher->readings[0] = (struct reading){ .step = STEP_VALUE };
}

void matcher_copy(struct matcher *to, const struct matcher *from)
{
    memcpy(to, from, offsetof(struct matcher, readings) + from->n_readings * sizeof *from->readings);
}

/* A copy of the reading at another step, for the caller to adjust. A full matcher gives up its last. */
static struct reading *add(struct matcher *to, const struct reading *reading, enum reading_step step)
{
    to->n_readings += to->n_readings < MATCHER_MAX_READINGS;
    struct reading *added = &to->readings[to->n_readings - 1];
    memcpy(added, reading, offsetof(struct reading, keys) + reading->n_keys * sizeof *reading->keys);
    added->step = step;
    return added;
}

/* Alternatives that agree on a value must become one reading, or a list of such values would double them. */
static void end_value(struct matcher *to, const struct reading *reading, size_t depth, size_t n_keys)
{
    for (const struct reading *other = to->readings; other < to->readings + to->n_readings; other++)
        if (other->step == STEP_AFTER && other->depth == depth &&
            memcmp(other->levels, reading->levels, depth * sizeof *other->levels) == 0)
            return;
    struct reading *added = add(to, reading, STEP_AFTER);
    added->depth = depth;
    added->n_keys = n_keys;
}

static void end_scalar(struct matcher *to, const struct reading *reading)
{
    end_value(to, reading, reading->depth, reading->n_keys);
}

static const struct level *top(const struct reading *reading)
{
    return &reading->levels[reading->depth - 1];
}

static bool is_possible(const struct schema *schema, size_t node)
{
    return schema->nodes[node].min_bytes != SCHEMA_IMPOSSIBLE;
}

bool reading_lacks_required(const struct schema *schema, const struct level *level)
{
    const struct schema_node *object = &schema->nodes[level->node];
    for (size_t i = level->count; i < object->n_links; i++)
        if (schema_links(schema, object)[i].is_required)
            return true;
    return false;
}

const struct schema_link *reading_next_candidate(const struct reading *reading, const struct schema *schema,
                                                 const struct schema_link *link)
{
    const struct schema_node *node = &schema->nodes[reading->node];
    const struct schema_link *first = &schema->links[reading->link];
    for (; link < schema_links(schema, node) + node->n_links; link++) {
        if (link > first && link[-1].is_required)
            break;
        if (link->n_bytes > reading->n_matched && is_possible(schema, link->node) &&
            memcmp(schema->text + link->text, schema->text + first->text, reading->n_matched) == 0)
            return link;
    }
    return NULL;
}

/* Goes on in a literal or a declared key. */
static void match_link(struct matcher *to, const struct reading *reading, char byte)
{
    const struct schema *schema = to->schema;
    bool goes_on = false;
    for (const struct schema_link *link = &schema->links[reading->link];
         (link = reading_next_candidate(reading, schema, link)); link++) {
        if (schema->text[link->text + reading->n_matched] != byte)
            continue;
        if (link->n_bytes > reading->n_matched + 1) {
            if (goes_on)
                continue;
            struct reading *added = add(to, reading, reading->step);
            added->link = link - schema->links;
            added->n_matched++;
            goes_on = true;
        } else if (reading->step == STEP_LITERAL) {
            end_scalar(to, reading);
        } else {
            struct reading *added = add(to, reading, STEP_VALUE);
            added->levels[added->depth - 1].count =
                link + 1 - schema_links(schema, &schema->nodes[reading->node]);
            added->node = link->node;
        }
    }
}

static void match_number(struct matcher *to, const struct reading *reading, char byte)
{
    struct numeral numeral = reading->numeral;
    char rest[NUMERAL_MAX_BYTES];
    if (!numeral_add(&numeral, byte))
        return;
    int n_lacking = numeral_finish(&numeral, &to->schema->nodes[reading->node], rest);
    if (n_lacking == 0)
        end_scalar(to, reading);
    if (n_lacking >= 0)
        add(to, reading, STEP_NUMBER)->numeral = numeral;
}

static void match_string(struct matcher *to, const struct reading *reading, char byte)
{
    const struct schema_node *node = &to->schema->nodes[reading->node];
    struct quoted quoted = reading->quoted;
    if (byte == '"' && quoted.part == QUOTED_BETWEEN) {
        if (quoted.n_characters >= node->count.min)
            end_scalar(to, reading);
    } else if (quoted_add(&quoted, byte, false) && quoted.n_characters <= node->count.max) {
        add(to, reading, STEP_STRING)->quoted = quoted;
    }
}

/* FNV-1a's step. The offset keeps a hash of zero from staying there. */
uint32_t reading_hash_key(uint32_t hash, char byte)
{
    return ((hash + 1) ^ (uint8_t)byte) * 16777619;
}

bool reading_is_key_taken(const struct reading *reading, const struct schema *schema, uint32_t hash)
{
    for (size_t i = top(reading)->first_key; i < reading->n_keys; i++)
        if (reading->keys[i] == hash)
            return true;
    const struct schema_node *object = &schema->nodes[top(reading)->node];
    for (size_t i = 0; i < object->n_links; i++) {
        struct slice key = schema_text(schema, &schema_links(schema, object)[i]);
        uint32_t declared = 0;
        for (size_t j = 0; j + KEY_FRAME_BYTES < key.n_bytes; j++)
            declared = reading_hash_key(declared, key.text[j + 1]);
        if (declared == hash)
            return true;
    }
    return false;
}

static void match_free_key(struct matcher *to, const struct reading *reading, char byte)
{
    struct quoted quoted = reading->quoted;
    if (byte == '"' && quoted.part == QUOTED_BETWEEN) {
        if (reading_is_key_taken(reading, to->schema, reading->key_hash))
            return;
        struct reading *added = add(to, reading, STEP_FREE_KEY_ENDED);
        added->keys[added->n_keys++] = reading->key_hash;
    } else if (quoted_add(&quoted, byte, true)) {
        struct reading *added = add(to, reading, STEP_FREE_KEY);
        added->quoted = quoted;
        added->key_hash = reading_hash_key(reading->key_hash, byte);
    }
}

static void open_level(struct matcher *to, const struct reading *reading)
{
    if (reading->depth == SCHEMA_MAX_DEPTH)
        return;
    struct reading *added = add(to, reading, STEP_OPENED);
    added->levels[added->depth++] = (struct level){ .node = reading->node, .first_key = reading->n_keys };
}

static void begin_value(struct matcher *to, const struct reading *reading, char byte)
{
    const struct schema *schema = to->schema;
    const struct schema_node *all = &schema->nodes[reading->node];
    struct reading begun = *reading;
    for (size_t i = 0; i < all->n_links; i++) {
        begun.node = schema_links(schema, all)[i].node;
        const struct schema_node *node = &schema->nodes[begun.node];
        if (node->kind == NODE_LITERALS) {
            begun.step = STEP_LITERAL;
            begun.link = node->first_link;
            begun.n_matched = 0;
            match_link(to, &begun, byte);
        } else if (node->kind == NODE_INTEGER || node->kind == NODE_DECIMAL) {
            begun.numeral = (struct numeral){ 0 };
            match_number(to, &begun, byte);
        } else if (node->kind == NODE_STRING) {
            if (byte == '"')
                add(to, &begun, STEP_STRING)->quoted = (struct quoted){ 0 };
        } else if (byte == (node->kind == NODE_ARRAY ? '[' : '{')) {
            open_level(to, &begun);
        }
    }
}

static bool may_add_free_key(const struct schema *schema, const struct reading *reading)
{
    return is_possible(schema, schema->nodes[top(reading)->node].child) &&
           reading->n_keys < MATCHER_MAX_FREE_KEYS && !reading_lacks_required(schema, top(reading));
}

static bool may_add_member(const struct schema *schema, const struct reading *reading)
{
    const struct schema_node *node = &schema->nodes[top(reading)->node];
    if (node->kind == NODE_ARRAY)
        return top(reading)->count < node->count.max && is_possible(schema, node->child);
    for (size_t i = top(reading)->count; i < node->n_links; i++)
        if (is_possible(schema, schema_links(schema, node)[i].node))
            return true;
    return may_add_free_key(schema, reading);
}

static void begin_key(struct matcher *to, const struct reading *reading, char byte)
{
    const struct schema_node *object = &to->schema->nodes[top(reading)->node];
    if (byte != '"')
        return;
    struct reading key = *reading;
    key.step = STEP_KEY;
    key.node = top(reading)->node;
    key.link = object->first_link + top(reading)->count;
    key.n_matched = 0;
    match_link(to, &key, byte);
    if (!may_add_free_key(to->schema, reading))
        return;
    struct reading *added = add(to, reading, STEP_FREE_KEY);
    added->levels[added->depth - 1].count = object->n_links;
    added->node = object->child;
    added->quoted = (struct quoted){ 0 };
    added->key_hash = 0;
}

/* Readies a reading for the next member of its object or array. */
static void expect_member(const struct schema *schema, struct reading *reading)
{
    const struct schema_node *node = &schema->nodes[top(reading)->node];
    reading->step = node->kind == NODE_ARRAY ? STEP_VALUE : STEP_MEMBER;
    reading->node = node->child;
    reading->levels[reading->depth - 1].count += node->kind == NODE_ARRAY;
}

static void close_level(struct matcher *to, const struct reading *reading, char byte)
{
    const struct level *level = top(reading);
    const struct schema_node *node = &to->schema->nodes[level->node];
    if (node->kind == NODE_ARRAY ? byte == ']' && level->count >= node->count.min
                                 : byte == '}' && !reading_lacks_required(to->schema, level))
        end_value(to, reading, reading->depth - 1, level->first_key);
}

static void match_opened(struct matcher *to, const struct reading *reading, char byte)
{
    close_level(to, reading, byte);
    if (!may_add_member(to->schema, reading))
        return;
    struct reading member = *reading;
    expect_member(to->schema, &member);
    (member.step == STEP_VALUE ? begin_value : begin_key)(to, &member, byte);
}

static void match_after(struct matcher *to, const struct reading *reading, char byte)
{
    if (reading->depth == 0)
        return;
    close_level(to, reading, byte);
    if (byte == ',' && may_add_member(to->schema, reading))
        add(to, reading, STEP_COMMA);
}

static void match_comma(struct matcher *to, const struct reading *reading, char byte)
{
    if (byte == ' ')
        expect_member(to->schema, add(to, reading, STEP_COMMA));
}

static void match_colon(struct matcher *to, const struct reading *reading, char byte)
{
    if (byte == (reading->step == STEP_COLON ? ' ' : ':'))
        add(to, reading, reading->step == STEP_COLON ? STEP_VALUE : STEP_COLON);
}

bool matcher_step(const struct matcher *from, char byte, struct matcher *to)
{
    static void (*const match[])(struct matcher *, const struct reading *, char) = {
        [STEP_VALUE] = begin_value,       [STEP_LITERAL] = match_link,         [STEP_STRING] = match_string,
        [STEP_NUMBER] = match_number,     [STEP_OPENED] = match_opened,        [STEP_AFTER] = match_after,
        [STEP_COMMA] = match_comma,       [STEP_MEMBER] = begin_key,           [STEP_KEY] = match_link,
        [STEP_FREE_KEY] = match_free_key, [STEP_FREE_KEY_ENDED] = match_colon, [STEP_COLON] = match_colon,
    };
    to->schema = from->schema;
    to->n_readings = 0;
    for (size_t i = 0; i < from->n_readings; i++)
        match[from->readings[i].step](to, &from->readings[i], byte);
    return to->n_readings > 0;
}

bool matcher_may_end(const struct matcher *matcher)
{
    for (size_t i = 0; i < matcher->n_readings; i++)
        if (matcher->readings[i].step == STEP_AFTER && matcher->readings[i].depth == 0)
            return true;
    return false;
}

bool matcher_has_ended(const struct matcher *matcher)
{
    return matcher->n_readings == 1 && matcher_may_end(matcher);
}

/* Marks at least the bytes that can come next. */
static void mark_bytes(const struct reading *reading, const struct schema *schema, bool *marks)
{
    if (reading->step == STEP_STRING || reading->step == STEP_FREE_KEY) {
        memset(marks + ' ', true, 256 - ' ');
    } else if (reading->step == STEP_LITERAL || reading->step == STEP_KEY) {
        for (const struct schema_link *link = &schema->links[reading->link];
             (link = reading_next_candidate(reading, schema, link)); link++)
            marks[(uint8_t)schema->text[link->text + reading->n_matched]] = true;
    } else {
        for (const char *byte = "\"{}[],: -.0123456789tfn"; *byte; byte++)
            marks[(uint8_t)*byte] = true;
    }
}

bool matcher_is_forced(const struct matcher *matcher, char byte, struct matcher *spare)
{
    bool marks[256] = { false };
    for (size_t i = 0; i < matcher->n_readings; i++)
        mark_bytes(&matcher->readings[i], matcher->schema, marks);
    for (int other = 0; other < 256; other++)
        if (marks[other] && (char)other != byte && matcher_step(matcher, (char)other, spare))
            return false;
    return true;
}

void matcher_end_literal(struct matcher *matcher)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < matcher->n_readings; i++)
        if (matcher->readings[i].step != STEP_LITERAL)
            matcher->readings[n_kept++] = matcher->readings[i];
    matcher->n_readings = n_kept;
}
