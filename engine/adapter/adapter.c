/* Reading and checking an adapter's file. */
#include "adapter/adapter.h"

#include <errno.h>
#include <math.h>

#include "base/hash.h"
#include "base/util.h"
#include "engine.h"
#include "model/storage.h"

#define LEAST_PROBABILITY 1e-6

/* After a failure it reads nothing more, and its arrays are empty. */
struct reader {
    const struct gguf *file;
    struct arena *arena;
    bool failed;
    struct error *err;
};

double log_odds(double probability)
{
    probability = fmin(fmax(probability, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY);
    return log(probability / (1 - probability));
}

double calibration_apply(struct calibration calibration, double probability)
{
    if (calibration.slope == 1 && calibration.intercept == 0)
        return probability;
    return 1 / (1 + exp(-calibration.slope * log_odds(probability) - calibration.intercept));
}

int adapter_digest_model(const struct model *model, uint32_t *digest, struct error *err)
{
    uint64_t hash = 0;
    int result = storage_hash_vector(model->storage, model->output_norm, &hash, err);
    *digest = (uint32_t)hash;
    return result;
}

static void require(struct reader *r, bool is_sound, const char *key)
{
    if (!is_sound && !r->failed)
        error_format(r->err, ERR_INVALID, "its key %s is missing or damaged", key);
    r->failed |= !is_sound;
}

/* A copy of the array. An absent one is empty. */
static void *read_array(struct reader *r, const char *key, enum gguf_type type, uint32_t *n_items)
{
    const struct gguf_value *value = gguf_find(r->file, key);
    require(r, !value || value->type == type, key);
    *n_items = value && !r->failed ? (uint32_t)value->n_items : 0;
    for (size_t i = 0; type == GGUF_F32 && i < *n_items; i++)
        require(r, fabsf(gguf_f32_at(value, i)) < 1e6f, key);
    size_t n_bytes = *n_items * gguf_type_bytes(type);
    return n_bytes ? memcpy(arena_take(r->arena, n_bytes), value->data, n_bytes) : NULL;
}

static void *read_exactly(struct reader *r, const char *key, enum gguf_type type, size_t n_items)
{
    uint32_t n_found;
    void *items = read_array(r, key, type, &n_found);
    require(r, n_found == n_items, key);
    return items;
}

static void read_shapes(struct reader *r, struct classifier *classifier, const struct gguf_value *shapes)
{
    require(r, shapes->type == GGUF_STRING && shapes->n_items > 0 && shapes->n_items <= CLASSIFIER_MAX_SHAPES,
            ADAPTER_KEY_SHAPES);
    classifier->n_shapes = r->failed ? 0 : (uint32_t)shapes->n_items;
    classifier->shapes = arena_take(r->arena, classifier->n_shapes * sizeof *classifier->shapes);
    const uint8_t *cursor = shapes->data;
    for (size_t i = 0; i < classifier->n_shapes; i++) {
        struct gguf_string text = gguf_next_string(&cursor);
        json_t *shape =
            text.n_bytes <= CLASSIFIER_MAX_SHAPE_BYTES ? json_loadb(text.text, text.n_bytes, 0, NULL) : NULL;
        require(r, json_object_get(shape, SHAPE_ANSWER), ADAPTER_KEY_SHAPES);
        json_decref(shape);
        classifier->shapes[i] =
            (struct slice){ memcpy(arena_take(r->arena, text.n_bytes), text.text, text.n_bytes),
                            text.n_bytes };
    }
}

static void read_spans(struct reader *r, struct span_model *spans)
{
    const uint8_t *flags = read_array(r, ADAPTER_KEY_SPAN_FLAGS, GGUF_U8, &spans->n_fields);
    require(r, spans->n_fields <= SPANS_MAX_FIELDS, ADAPTER_KEY_SPAN_FLAGS);
    if (!flags || r->failed)
        return;
    memcpy(spans->flags, flags, spans->n_fields);
    r->failed = gguf_get_u32(r->file, ADAPTER_KEY_SPAN_WORDS, &spans->max_words, r->err) < 0;
    require(r, spans->max_words > 0 && spans->max_words <= SPANS_MAX_WORDS, ADAPTER_KEY_SPAN_WORDS);
    spans->weights = read_array(r, ADAPTER_KEY_SPAN_WEIGHTS, GGUF_F32, &spans->table_size);
    require(r, __builtin_popcount(spans->table_size) == 1, ADAPTER_KEY_SPAN_WEIGHTS);
    spans->lexicon = read_exactly(r, ADAPTER_KEY_SPAN_LEXICON, GGUF_U8, spans->table_size);
}

static void read_classifier(struct reader *r, struct classifier *classifier, const struct gguf_value *shapes)
{
    read_shapes(r, classifier, shapes);
    classifier->keys = read_array(r, ADAPTER_KEY_KEYS, GGUF_U32, &classifier->n_ngrams);
    size_t n_rows = (size_t)classifier->n_ngrams + 1;
    classifier->idf = read_exactly(r, ADAPTER_KEY_IDF, GGUF_F32, n_rows);
    classifier->weights = read_exactly(r, ADAPTER_KEY_WEIGHTS, GGUF_F32, n_rows * classifier->n_shapes);
    read_spans(r, &classifier->spans);
}

static int read_trained(struct engine_adapter *adapter, const struct gguf *file, struct error *err)
{
    struct reader r = { file, &adapter->arena, .err = err };
    uint32_t kind = UINT32_MAX;
    r.failed = gguf_get_u32(file, ADAPTER_KEY_KIND, &kind, err) < 0 ||
               gguf_get_f32(file, ADAPTER_KEY_THRESHOLD, &adapter->threshold, err) < 0;
    require(&r, kind <= ANSWER_TEXT, ADAPTER_KEY_KIND);
    const struct calibration *calibrations = read_exactly(&r, ADAPTER_KEY_CALIBRATION, GGUF_F32, 4);
    const struct gguf_value *shapes = gguf_find(file, ADAPTER_KEY_SHAPES);
    if (shapes)
        read_classifier(&r, &adapter->classifier, shapes);
    if (r.failed)
        return -1;
    adapter->kind = kind;
    adapter->model_calibration = calibrations[0];
    adapter->classifier_calibration = calibrations[1];
    adapter->replaces_prompt = adapter->lora.n_pairs > 0;
    return 0;
}

/* An empty string if the key is absent, or of another type. */
static struct gguf_string string_of(const struct gguf *file, const char *key)
{
    struct gguf_string string = { "", 0 };
    struct error ignored;
    gguf_get_string(file, key, &string, &ignored);
    return string;
}

static int check_origin(const struct gguf *file, const struct model *model, const char *task,
                        struct error *err)
{
    uint32_t version = 0, trained_digest = 0, digest;
    if (gguf_get_u32(file, ADAPTER_KEY_VERSION, &version, err) < 0)
        return -1;
    if (version != ADAPTER_VERSION)
        return error_set(err, ERR_UNSUPPORTED, "its format has version %u, and this release reads version %d",
                         version, ADAPTER_VERSION);
    if (gguf_get_u32(file, ADAPTER_KEY_MODEL_DIGEST, &trained_digest, err) < 0 ||
        adapter_digest_model(model, &digest, err) < 0)
        return -1;
    if (trained_digest != digest)
        return error_set(err, ERR_INVALID,
                         "it was trained for the model %s, whose weights are not those of %s; train it again",
                         gguf_label(string_of(file, ADAPTER_KEY_MODEL)).text, model->name);
    if (task && !gguf_string_is(string_of(file, ADAPTER_KEY_TASK), task))
        return error_set(err, ERR_INVALID, "it was trained for the task %s, not for %s",
                         gguf_label(string_of(file, ADAPTER_KEY_TASK)).text, task);
    return 0;
}

static int check_file(const struct gguf *file, const struct model *model, const char *task, struct error *err)
{
    if (!gguf_string_is(string_of(file, "general.type"), "adapter") ||
        !gguf_string_is(string_of(file, "adapter.type"), "lora"))
        return error_set(err, ERR_INVALID, "it is no adapter; `slmctl train` makes one");
    if (gguf_find(file, ADAPTER_KEY_VERSION))
        return check_origin(file, model, task, err);
    struct gguf_string family = string_of(file, "general.architecture");
    if (!gguf_string_is(family, model->family))
        return error_set(err, ERR_INVALID, "it is for a %s model, and this one is %s",
                         gguf_label(family).text, model->family);
    return gguf_tensor_count(file) > 0 ? 0 : error_set(err, ERR_INVALID, "it has no weights");
}

static int digest_file(const struct gguf *file, uint64_t *digest, struct error *err)
{
    uint8_t bytes[16 * KIB];
    for (uint64_t at = 0; at < gguf_file_bytes(file); at += sizeof bytes) {
        size_t n_bytes = min_size(gguf_file_bytes(file) - at, sizeof bytes);
        if (!gguf_read_at(gguf_fd(file), bytes, n_bytes, at))
            return error_set(err, ERR_IO, "cannot read it: %s", strerror(errno));
        *digest = hash_bytes(*digest, bytes, n_bytes);
    }
    return 0;
}

/* What is copied of the metadata is no larger than that, but for the arena's padding and the list of shapes.
 */
static size_t arena_bytes(const struct gguf *file)
{
    uint64_t metadata_bytes = gguf_file_bytes(file);
    for (size_t i = 0; i < gguf_tensor_count(file); i++)
        metadata_bytes = min_size(metadata_bytes, gguf_tensor_at(file, i)->offset);
    return lora_bytes(file) + metadata_bytes + CLASSIFIER_MAX_SHAPES * (64 + sizeof(struct slice)) + 4 * KIB;
}

static int read_file(struct engine_adapter **out, const struct gguf *file, const struct model *model,
                     struct error *err)
{
    struct arena arena;
    if (arena_open(&arena, arena_bytes(file), err) < 0)
        return -1;
    struct engine_adapter *adapter = arena_take(&arena, sizeof *adapter);
    adapter->arena = arena;
    adapter->model_calibration = CALIBRATION_NONE;
    if (lora_read(&adapter->lora, file, model, &adapter->arena, err) < 0 ||
        (gguf_find(file, ADAPTER_KEY_VERSION) && read_trained(adapter, file, err) < 0) ||
        digest_file(file, &adapter->digest, err) < 0) {
        arena_close(&arena);
        return -1;
    }
    *out = adapter;
    return 0;
}

int adapter_open(struct engine_adapter **out, const struct model *model, const char *path, const char *task,
                 struct error *err)
{
    struct gguf *file;
    if (gguf_open(&file, path, err) < 0)
        return -1;
    bool failed = check_file(file, model, task, err) < 0 || read_file(out, file, model, err) < 0;
    gguf_close(file);
    return failed ? error_prefix(err, "%s", path) : 0;
}

void engine_adapter_close(struct engine_adapter *adapter)
{
    if (!adapter)
        return;
    struct arena arena = adapter->arena;
    arena_close(&arena);
}

uint64_t engine_adapter_digest(const struct engine_adapter *adapter)
{
    return adapter->digest;
}

uint64_t engine_adapter_bytes(const struct engine_adapter *adapter)
{
    return adapter->arena.n_bytes;
}

uint64_t engine_adapter_file_bytes(const char *path)
{
    struct gguf *file;
    struct error ignored;
    if (gguf_open(&file, path, &ignored) < 0)
        return 0;
    bool is_adapter = gguf_string_is(string_of(file, "general.type"), "adapter");
    uint64_t n_bytes = is_adapter ? arena_bytes(file) + gguf_resident_bytes(file) : 0;
    gguf_close(file);
    return n_bytes;
}
