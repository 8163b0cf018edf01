/* Finding the members of the answers that are copied from the text, and the shapes that remain without them.
 */
#include "labels.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "../cli.h"
#include "base/hash.h"

#define JSON_FLAGS (JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(DBL_DIG))
#define MAX_MEMBERS 256
#define MAX_LIKENED_SHAPES 128
#define MAX_LIKENESS 0.8f     /* of two that differ */
#define MIN_FOUND_SHARE 0.8   /* of a field's values, in their texts */
#define MIN_SINGLE_SHARE 0.02 /* of them occur just once, so that new ones must be expected */

/* A place in the answers, and what has stood there. */
struct member {
    uint64_t path;
    json_t *counts; /* of the values that were found in their text */
    size_t n_values, n_found, n_numbers, n_singles;
};

struct labeller {
    struct labels *labels;
    struct member members[MAX_MEMBERS]; /* after choose_fields, the fields */
    size_t n_members;
    struct label *label; /* at hand */
};

typedef void member_visitor(struct labeller *l, uint64_t path, json_t *object, const char *key);

/* Visits each member that holds no others. The visitor may replace it. */
static void walk(struct labeller *l, json_t *value, uint64_t path, member_visitor *visit)
{
    const char *key;
    json_t *child;
    size_t index;
    json_object_foreach (value, key, child) {
        uint64_t child_path = hash_bytes(hash_add(path, UINT32_MAX), key, strlen(key));
        if (json_is_object(child) || json_is_array(child))
            walk(l, child, child_path, visit);
        else
            visit(l, child_path, value, key);
    }
    json_array_foreach (value, index, child)
        walk(l, child, hash_add(path, index), visit);
}

static bool spells(struct slice text, const json_t *value)
{
    if (json_is_string(value))
        return slice_equals(text, (struct slice){ json_string_value(value), json_string_length(value) });
    json_t *number =
        json_is_number(value) ? json_loadb(text.text, text.n_bytes, JSON_DECODE_ANY, NULL) : NULL;
    bool is_equal = json_is_number(number) && json_number_value(number) == json_number_value(value);
    json_decref(number);
    return is_equal;
}

/* Empty if the text lacks the value. */
static struct word_span find_span(const struct label *label, const json_t *value)
{
    size_t max_words = json_is_string(value) ? SPANS_MAX_WORDS : 1;
    for (struct word_span span = { 0 }; span.begin < min_size(label->n_words, SPANS_MAX_BEGIN); span.begin++)
        for (span.end = span.begin + 1; span.end <= min_size(span.begin + max_words, label->n_words);
             span.end++)
            if (spells(spans_text(label->words, span), value))
                return span;
    return (struct word_span){ 0 };
}

static struct member *find_member(struct labeller *l, uint64_t path)
{
    for (size_t i = 0; i < l->n_members; i++)
        if (l->members[i].path == path)
            return &l->members[i];
    return NULL;
}

static void count_value(struct labeller *l, uint64_t path, json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    if (!find_member(l, path) && l->n_members < MAX_MEMBERS)
        l->members[l->n_members++] = (struct member){ .path = path, .counts = json_object() };
    struct member *member = find_member(l, path);
    if (!member || json_is_null(value))
        return;
    member->n_values++;
    if (find_span(l->label, value).end == 0)
        return;
    char *text = json_dumps(value, JSON_FLAGS);
    json_int_t count = count_up(member->counts, text);
    free(text);
    member->n_found++;
    member->n_numbers += json_is_number(value);
    member->n_singles += (count == 1) - (count == 2);
}

static bool is_number(const struct member *member)
{
    return 2 * member->n_numbers > member->n_values;
}

/* As a class, a number that stands in the text would turn into the nearest one that the cases have. */
static bool is_field(const struct member *member)
{
    double n_values = (double)member->n_values;
    return is_number(member) ||
           (member->n_singles > 1 && (double)member->n_singles >= MIN_SINGLE_SHARE * n_values &&
            (double)member->n_found >= MIN_FOUND_SHARE * n_values);
}

/* A field with fewer values is the easier to find, and then helps to find the others. */
static int compare_members(const void *a, const void *b)
{
    const struct member *x = a, *y = b;
    size_t n_x = is_field(x) ? json_object_size(x->counts) : SIZE_MAX,
           n_y = is_field(y) ? json_object_size(y->counts) : SIZE_MAX;
    return n_x != n_y ? (n_x > n_y) - (n_x < n_y) : (x->path > y->path) - (x->path < y->path);
}

static void choose_fields(struct labeller *l)
{
    struct span_model *spans = &l->labels->spans;
    qsort(l->members, l->n_members, sizeof *l->members, compare_members);
    for (size_t i = 0; i < l->n_members; i++) {
        if (i < SPANS_MAX_FIELDS && is_field(&l->members[i]))
            spans->flags[spans->n_fields++] =
                SPAN_MAY_BE_ABSENT | (is_number(&l->members[i]) ? SPAN_IS_NUMBER : 0);
        json_decref(l->members[i].counts);
    }
    l->n_members = spans->n_fields;
}

/* A value that the text lacks stays, as part of the shape. */
static void mark_field(struct labeller *l, uint64_t path, json_t *object, const char *key)
{
    const struct member *member = find_member(l, path);
    if (!member)
        return;
    struct span_model *spans = &l->labels->spans;
    size_t field = (size_t)(member - l->members);
    const json_t *value = json_object_get(object, key);
    struct word_span span = l->label->spans[field] = find_span(l->label, value);
    spans->max_words = max_size(spans->max_words, span.end - span.begin);
    if (json_is_null(value))
        spans->flags[field] &= ~SPAN_MAY_BE_ABSENT;
    if (span.end > 0 || json_is_null(value))
        json_object_set_new(object, key, json_pack("{si}", SHAPE_SPAN, (int)field));
}

/* Removes the fields from `shape`, and adds them to `merged`, which is equal but for its fields. Returns
 * their bits. */
static uint32_t move_fields(json_t *shape, json_t *merged)
{
    const char *key;
    json_t *child;
    void *next;
    size_t index;
    uint32_t fields = 0;
    json_object_foreach_safe(shape, next, key, child)
    {
        const json_t *field = json_object_get(child, SHAPE_SPAN);
        fields |= field ? 1u << json_integer_value(field) % SPANS_MAX_FIELDS
                        : move_fields(child, json_object_get(merged, key));
        if (field && merged)
            json_object_set(merged, key, child);
        if (field)
            json_object_del(shape, key);
    }
    json_array_foreach (shape, index, child)
        fields |= move_fields(child, json_array_get(merged, index));
    return fields;
}

/* Returns the shape's entry in `found`: {"shape", "fields", "cases"}, under its text without the fields. */
static json_t *enter_shape(json_t *found, json_t *shape)
{
    json_t *bare = json_deep_copy(shape);
    uint32_t fields = move_fields(bare, NULL);
    char *key = json_dumps(bare, JSON_FLAGS | JSON_SORT_KEYS);
    if (key && !json_object_get(found, key))
        json_object_set_new(found, key, json_pack("{so}", "shape", json_deep_copy(shape)));
    json_t *entry = json_object_get(found, key);
    move_fields(shape, json_object_get(entry, "shape"));
    json_object_set_new(entry, "fields",
                        json_integer(fields | json_integer_value(json_object_get(entry, "fields"))));
    count_up(entry, "cases");
    free(key);
    json_decref(bare);
    return entry;
}

/* Gives the commonest entries an "index". */
static void keep_shapes(struct labels *labels, json_t *found)
{
    for (json_int_t level = (json_int_t)labels->n_items, next = 0; level > 0; level = next, next = 0) {
        const char *key;
        json_t *entry;
        json_object_foreach (found, key, entry) {
            json_int_t n_cases = json_integer_value(json_object_get(entry, "cases"));
            next = n_cases < level && n_cases > next ? n_cases : next;
            bool has_room = n_cases == level && labels->n_shapes < CLASSIFIER_MAX_SHAPES;
            char *text = has_room ? json_dumps(json_object_get(entry, "shape"), JSON_FLAGS) : NULL;
            if (!text || strlen(text) > CLASSIFIER_MAX_SHAPE_BYTES) {
                free(text);
                continue;
            }
            json_object_set_new(entry, "index", json_integer(labels->n_shapes));
            labels->shape_fields[labels->n_shapes] = (uint32_t)member_number(entry, "fields", 0);
            labels->shapes[labels->n_shapes++] = slice_of(text);
            labels->n_repeated += n_cases > 1 ? (size_t)n_cases : 0;
        }
    }
}

/* The labels that two shapes have in common. */
static size_t count_alike(json_t *a, json_t *b)
{
    const char *key;
    json_t *child;
    size_t index, n_alike = 0;
    if (json_object_get(a, SHAPE_SPAN))
        return 0;
    if (!json_is_object(a) && !json_is_array(a))
        return json_equal(a, b);
    json_object_foreach (a, key, child)
        n_alike += count_alike(child, json_object_get(b, key));
    json_array_foreach (a, index, child)
        n_alike += count_alike(child, json_array_get(b, index));
    return n_alike;
}

/* What even the least alike have in common tells nothing. */
static void liken_shapes(struct labels *labels)
{
    size_t n = labels->n_shapes, least = SIZE_MAX;
    json_t *shapes[MAX_LIKENED_SHAPES];
    if (n == 0 || n > MAX_LIKENED_SHAPES || !(labels->likeness = calloc(n * n, sizeof *labels->likeness)))
        return;
    for (size_t i = 0; i < n; i++)
        shapes[i] = json_loadb(labels->shapes[i].text, labels->shapes[i].n_bytes, 0, NULL);
    for (size_t i = 0; i < n * n; i++)
        least = min_size(least, count_alike(shapes[i / n], shapes[i % n]));
    for (size_t i = 0; i < n * n; i++) {
        json_t *a = shapes[i / n], *b = shapes[i % n];
        size_t product = max_size((count_alike(a, a) - least) * (count_alike(b, b) - least), 1);
        labels->likeness[i] =
            a == b ? 1 : MAX_LIKENESS * (float)(count_alike(a, b) - least) / sqrtf((float)product);
    }
    for (size_t i = 0; i < n; i++)
        json_decref(shapes[i]);
}

static json_t *wrap(const struct example *example)
{
    return json_pack("{so}", SHAPE_ANSWER, json_deep_copy(example->answer));
}

static int find_fields(struct labeller *l, const struct examples *examples, struct error *err)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < examples->n_items; i++) {
        l->label = &l->labels->items[i];
        l->label->words = words_split(examples->items[i].text, &l->label->n_words);
        json_t *answer = wrap(&examples->items[i]);
        if (l->label->words)
            walk(l, answer, 0, count_value);
        else
            result = error_set(err, ERR_MEMORY, "out of memory");
        json_decref(answer);
    }
    choose_fields(l);
    return result;
}

int labels_make(struct labels *labels, const struct examples *examples, bool has_fields, struct error *err)
{
    struct labeller l = { .labels = labels };
    if (!(labels->items = calloc(examples->n_items, sizeof *labels->items)))
        return error_set(err, ERR_MEMORY, "out of memory");
    labels->n_items = examples->n_items;
    if (has_fields && find_fields(&l, examples, err))
        return -1;
    json_t *found = json_object(), *entries = json_array();
    for (size_t i = 0; i < examples->n_items; i++) {
        json_t *shape = wrap(&examples->items[i]);
        l.label = &labels->items[i];
        walk(&l, shape, 0, mark_field);
        json_array_append(entries, enter_shape(found, shape));
        json_decref(shape);
    }
    keep_shapes(labels, found);
    liken_shapes(labels);
    bool is_whole = json_array_size(entries) == examples->n_items;
    for (size_t i = 0; i < examples->n_items; i++) {
        const json_t *index = json_object_get(json_array_get(entries, i), "index");
        labels->items[i].shape = index ? (size_t)json_integer_value(index) : SIZE_MAX;
    }
    json_decref(entries);
    json_decref(found);
    if (!is_whole)
        return error_set(err, ERR_MEMORY, "out of memory");
    return labels->n_shapes > 0 ? 0
                                : error_set(err, ERR_INVALID, "every answer is longer than %d bytes",
                                            CLASSIFIER_MAX_SHAPE_BYTES);
}

void labels_free(struct labels *labels)
{
    for (size_t i = 0; i < labels->n_items; i++)
        free(labels->items[i].words);
    for (size_t i = 0; i < labels->n_shapes; i++)
        free((void *)labels->shapes[i].text);
    free(labels->likeness);
    free(labels->items);
}
