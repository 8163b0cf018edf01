/* The classifier goes into keys, which llama.cpp ignores, so that it can still load the tensors. */
#include "adapter_file.h"

#include <unistd.h>

#include "format/gguf_writer.h"

static void put_classifier(struct gguf_writer *writer, const struct classifier *c)
{
    struct gguf_string shapes[CLASSIFIER_MAX_SHAPES];
    for (size_t i = 0; i < c->n_shapes; i++)
        shapes[i] = (struct gguf_string){ c->shapes[i].text, c->shapes[i].n_bytes };
    size_t n_rows = (size_t)c->n_ngrams + 1;
    gguf_put_array(writer, ADAPTER_KEY_SHAPES, GGUF_STRING, shapes, c->n_shapes);
    gguf_put_array(writer, ADAPTER_KEY_KEYS, GGUF_U32, c->keys, c->n_ngrams);
    gguf_put_array(writer, ADAPTER_KEY_IDF, GGUF_F32, c->idf, n_rows);
    gguf_put_array(writer, ADAPTER_KEY_WEIGHTS, GGUF_F32, c->weights, n_rows * c->n_shapes);
    if (c->spans.n_fields == 0)
        return;
    gguf_put_u32(writer, ADAPTER_KEY_SPAN_WORDS, c->spans.max_words);
    gguf_put_array(writer, ADAPTER_KEY_SPAN_FLAGS, GGUF_U8, c->spans.flags, c->spans.n_fields);
    gguf_put_array(writer, ADAPTER_KEY_SPAN_WEIGHTS, GGUF_F32, c->spans.weights, c->spans.table_size);
    gguf_put_array(writer, ADAPTER_KEY_SPAN_LEXICON, GGUF_U8, c->spans.lexicon, c->spans.table_size);
}

static void put_keys(struct gguf_writer *writer, const struct adapter_content *content)
{
    const struct calibration calibrations[] = { content->model_calibration, content->classifier_calibration };
    gguf_put_string(writer, "general.architecture", content->family);
    gguf_put_string(writer, "general.type", "adapter");
    gguf_put_string(writer, "adapter.type", "lora");
    gguf_put_f32(writer, "adapter.lora.alpha", TUNING_ALPHA);
    gguf_put_u32(writer, ADAPTER_KEY_VERSION, ADAPTER_VERSION);
    gguf_put_string(writer, ADAPTER_KEY_TASK, content->task);
    gguf_put_u32(writer, ADAPTER_KEY_KIND, content->kind);
    gguf_put_string(writer, ADAPTER_KEY_MODEL, content->model_name);
    gguf_put_u32(writer, ADAPTER_KEY_MODEL_DIGEST, content->model_digest);
    gguf_put_array(writer, ADAPTER_KEY_CALIBRATION, GGUF_F32, calibrations, 2 * COUNT_OF(calibrations));
    if (!content->classifier)
        return;
    gguf_put_f32(writer, ADAPTER_KEY_THRESHOLD, content->threshold);
    put_classifier(writer, content->classifier);
}

static int put_pairs(struct gguf_writer *writer, const struct tuned_pairs *pairs, struct error *err)
{
    for (const struct tuned_pair *pair = pairs->items; pair < pairs->items + pairs->n_items; pair++) {
        char name[64];
        snprintf(name, sizeof name, "%s.lora_a", pair->name);
        gguf_put_tensor(writer, name, QUANT_F16, 2, (const uint64_t[]){ pair->n_cols, TUNING_RANK });
        snprintf(name, sizeof name, "%s.lora_b", pair->name);
        gguf_put_tensor(writer, name, QUANT_F16, 2, (const uint64_t[]){ TUNING_RANK, pair->n_rows });
    }
    return gguf_put_data(writer, pairs->values, pairs->n_values * sizeof *pairs->values, err);
}

int adapter_file_draft(struct output *output, const struct adapter_content *content, uint64_t n_spare_bytes,
                       struct error *err)
{
    struct gguf_writer *writer;
    if (fseek(output->stream, 0, SEEK_SET) != 0)
        return output_error(output, err);
    if (gguf_writer_open(&writer, output->stream, output->name, err))
        return -1;
    put_keys(writer, content);
    bool failed =
        (content->pairs && put_pairs(writer, content->pairs, err)) || gguf_writer_finish(writer, err);
    gguf_writer_close(writer);
    if (failed)
        return -1;
    while (n_spare_bytes > 0 && putc(0, output->stream) != EOF)
        n_spare_bytes--;
    return n_spare_bytes > 0 || fflush(output->stream) != 0 ? output_error(output, err) : 0;
}

int adapter_file_commit(struct output *output, const struct adapter_content *content, struct error *err)
{
    if (adapter_file_draft(output, content, 0, err))
        return -1;
    if (ftruncate(fileno(output->stream), ftello(output->stream)) != 0)
        return output_error(output, err);
    return output_commit(output, err);
}
