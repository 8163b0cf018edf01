/* Most changes to the bytes of JSON only break its syntax. This changes its tree instead, with the values and
 * keys that earlier inputs held or that a dictionary put into them. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tests/fuzz/harness.h"

#define N_SPARES 512

size_t LLVMFuzzerMutate(uint8_t *data, size_t n_bytes, size_t max_bytes);

struct place {
    json_t *parent, *value;
    const char *key; /* NULL in an array */
    size_t index, n_seen;
};

/* Members of earlier inputs, as text, so that they hold no memory. */
static struct spare {
    char key[32], value[224];
} spares[N_SPARES];

static size_t below(unsigned *seed, size_t n)
{
    return (size_t)rand_r(seed) % n;
}

static void pick_within(json_t *parent, struct place *picked, unsigned *seed);

static void consider(struct place place, struct place *picked, unsigned *seed)
{
    place.n_seen = ++picked->n_seen;
    if (below(seed, place.n_seen) == 0)
        *picked = place;
    pick_within(place.value, picked, seed);
}

static void pick_within(json_t *parent, struct place *picked, unsigned *seed)
{
    for (void *it = json_object_iter(parent); it; it = json_object_iter_next(parent, it))
        consider((struct place){ .parent = parent,
                                 .value = json_object_iter_value(it),
                                 .key = json_object_iter_key(it) },
                 picked, seed);
    for (size_t i = 0; i < json_array_size(parent); i++)
        consider((struct place){ .parent = parent, .value = json_array_get(parent, i), .index = i }, picked,
                 seed);
}

static void keep_spare(struct place place, struct spare *spare)
{
    char text[sizeof spare->value] = "";
    if (!place.key || json_dumpb(place.value, text, sizeof text, JSON_ENCODE_ANY) >= sizeof text)
        return;
    snprintf(spare->key, sizeof spare->key, "%s", place.key);
    memcpy(spare->value, text, sizeof text);
}

static json_t *new_value(const json_t *old, const struct spare *spare, unsigned *seed)
{
    static const double edges[] = { 0,    0.1,  0.5,    1,      2,      3,      9.99, 10,   100,   1e-22,
                                    1e-7, 1e15, 0x1p31, 0x1p32, 0x1p53, 0x1p63, 1e19, 1e22, 1e308, 5e-324 };
    char text[64];
    if (json_is_number(old)) {
        double number = edges[below(seed, COUNT_OF(edges))] * (below(seed, 3) ? 1 : -1);
        bool fits = number > -0x1p63 && number < 0x1p63;
        return fits && below(seed, 2) ? json_integer((json_int_t)number + (json_int_t)below(seed, 3) - 1)
                                      : json_real(number);
    }
    if (!json_is_string(old) || below(seed, 2))
        return json_loads(spare->value, JSON_DECODE_ANY, NULL);
    size_t n_bytes = min_size(json_string_length(old), sizeof text);
    memcpy(text, json_string_value(old), n_bytes);
    return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, n_bytes, sizeof text));
}

/* Jansson ignores a new value that is NULL. */
static void change(json_t *root, unsigned *seed)
{
    struct place place = { 0 };
    pick_within(root, &place, seed);
    keep_spare(place, &spares[below(seed, N_SPARES)]);
    const struct spare *spare = &spares[below(seed, N_SPARES)];
    size_t kind = place.parent ? below(seed, 6) : 0;
    if (kind <= 1) {
        json_t *target = json_is_object(place.value) ? place.value : place.key ? place.parent : root;
        json_object_set_new(target, spare->key, json_loads(spare->value, JSON_DECODE_ANY, NULL));
    } else if (kind == 2) {
        (void)(place.key ? json_object_del(place.parent, place.key)
                         : json_array_remove(place.parent, place.index));
    } else if (kind == 3 && !place.key) {
        json_array_append_new(place.parent, json_deep_copy(place.value));
    } else {
        json_t *value = new_value(place.value, spare, seed);
        (void)(place.key ? json_object_set_new(place.parent, place.key, value)
                         : json_array_set_new(place.parent, place.index, value));
    }
}

size_t harness_mutate_json(uint8_t *data, size_t n_bytes, size_t max_bytes, size_t start, unsigned seed)
{
    char *text = (char *)data + start;
    size_t n_text_bytes = start < n_bytes ? strnlen(text, n_bytes - start) : 0;
    json_t *root = below(&seed, 3) ? json_loadb(text, n_text_bytes, 0, NULL) : NULL;
    if (!root)
        return LLVMFuzzerMutate(data, n_bytes, max_bytes);
    change(root, &seed);
    size_t n_new_bytes = json_dumpb(root, NULL, 0, JSON_COMPACT);
    if (n_bytes - n_text_bytes + n_new_bytes <= max_bytes) {
        memmove(text + n_new_bytes, text + n_text_bytes, n_bytes - start - n_text_bytes);
        n_bytes = n_bytes - n_text_bytes + json_dumpb(root, text, n_new_bytes, JSON_COMPACT);
    }
    json_decref(root);
    return n_bytes;
}
