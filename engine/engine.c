/* The public interface: opens the model and its tokenizer, and hands requests to the scheduler. */
#include "engine.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "adapter/adapter.h"
#include "base/machine.h"
#include "base/util.h"
#include "generate/batch.h"
#include "generate/budget.h"
#include "model/storage.h"
#include "sample/sampler.h"
#include "schema/keywords.h"

#define DEFAULT_TEXT_BYTES (256 * KIB)

/* Code, libraries, stack and heap of a program like slmctl. */
static const struct plan small_program = { .items = { { "program", 16 * MIB } }, .n_items = 1 };

struct engine {
    struct model *model;
    struct scheduler_setup setup; /* owns the tokenizer and the chat format */
    struct scheduler *scheduler;  /* NULL until loaded */
    struct engine_info info;
    bool lock;
};

static int fill_defaults(struct engine_options *options, struct error *err)
{
    if (options->n_threads > ENGINE_MAX_THREADS)
        return error_set_blame(err, ERR_SETTING, "threads", "%u are too many; the limit is %d",
                               options->n_threads, ENGINE_MAX_THREADS);
    if (options->n_parallel > ENGINE_MAX_PARALLEL)
        return error_set_blame(err, ERR_SETTING, "parallel", "%u requests are too many; the limit is %d",
                               options->n_parallel, ENGINE_MAX_PARALLEL);
    if (options->n_threads == 0)
        options->n_threads = min_size(machine_cores(), ENGINE_MAX_THREADS);
    if (options->n_parallel == 0)
        options->n_parallel = 1;
    if (options->max_text_bytes == 0)
        options->max_text_bytes = DEFAULT_TEXT_BYTES;
    if (options->limit_bytes == 0)
        options->limit_bytes = engine_machine_limit();
    if (!options->host)
        options->host = &small_program;
    return 0;
}

/* What the file recommends over our defaults, unless a request with its values would be refused. */
static struct engine_sampling default_sampling(const struct model_sampling *file)
{
    static const struct engine_sampling built_in = {
        .temperature = 0.6f, .top_k = 40, .top_p = 0.95f, .min_p = 0, .repeat_penalty = 1, .seed = 42
    };
    struct engine_sampling advised = {
        .temperature = file->temperature >= 0 ? file->temperature : built_in.temperature,
        .top_k = file->top_k >= 0 ? (uint32_t)file->top_k : built_in.top_k,
        .top_p = file->top_p >= 0 ? file->top_p : built_in.top_p,
        .min_p = file->min_p >= 0 ? file->min_p : built_in.min_p,
        .repeat_penalty = file->repeat_penalty > 0 ? file->repeat_penalty : built_in.repeat_penalty,
        .seed = built_in.seed,
    };
    struct error ignored;
    return sampler_check(&advised, &ignored) == 0 ? advised : built_in;
}

static int open_text(struct prompt_encoder *encoder, const struct gguf *file, const struct model *model,
                     const struct engine_options *options, struct error *err)
{
    encoder->max_text_bytes = options->max_text_bytes;
    encoder->n_vocab = model->n_vocab;
    if (tokenizer_open(&encoder->tokenizer, file, options->max_text_bytes, err) < 0)
        return -1;
    if (options->raw_only)
        return 0;
    return chat_open(&encoder->chat, file, encoder->tokenizer, options->chat_format, err);
}

static void describe(struct engine *engine)
{
    const struct chat *chat = engine->setup.encoder.chat;
    struct engine_info *info = &engine->info;
    info->model_name = engine->model->name;
    info->family = engine->model->family;
    info->quantization = engine->model->quantization;
    info->model_bytes = engine->model->file_bytes;
    info->cpu = cpu_level_name(engine->setup.forward.cpu);
    info->chat_format = chat ? chat_name(chat) : NULL;
    info->n_threads = engine->setup.forward.n_threads;
    info->n_parallel = engine->setup.kv.n_sequences;
    info->can_think = chat && chat_thinking(chat, true).open_id >= 0;
    info->sampling = info->thinking_sampling = default_sampling(&engine->model->sampling);
    /* Qwen3's files hold the advice for thinking. Its makers have other advice for plain answers. */
    if (info->can_think && strncmp(info->family, "qwen3", strlen("qwen3")) == 0 &&
        !chat_thinking(chat, false).starts_open && info->sampling.temperature == 0.6f &&
        info->sampling.top_p == 0.95f) {
        info->sampling.temperature = 0.7f;
        info->sampling.top_p = 0.8f;
    }
}

static int read_file(struct engine *engine, const struct gguf *file, const struct engine_options *options,
                     struct error *err)
{
    struct scheduler_setup *setup = &engine->setup;
    if (model_open(&engine->model, file, options->kv_type == KV_TYPE_Q8_0 ? QUANT_Q8_0 : QUANT_F16, err) < 0)
        return -1;
    setup->model = engine->model;
    if (open_text(&setup->encoder, file, engine->model, options, err) < 0)
        return -1;
    return budget_settle(options, gguf_resident_bytes(file), setup, &engine->info, err);
}

int engine_open(struct engine **out, const struct engine_options *options, struct error *err)
{
    struct engine_options filled = *options;
    enum cpu_level cpu;
    if (fill_defaults(&filled, err) < 0 || cpu_choose_level(&cpu, err) < 0)
        return -1;
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return error_set(err, ERR_MEMORY, "out of memory for the engine");
    engine->lock = filled.lock;
    engine->setup.forward = (struct forward_options){
        .cpu = cpu, .n_threads = filled.n_threads, .max_logits = max_size(filled.n_parallel, BATCH_MIN_LOGITS)
    };

    struct gguf *file = NULL;
    bool failed = gguf_open(&file, filled.model_path, err) < 0 || read_file(engine, file, &filled, err) < 0;
    gguf_close(file);
    if (failed) {
        engine_close(engine);
        return -1;
    }
    describe(engine);
    *out = engine;
    return 0;
}

void engine_close(struct engine *engine)
{
    if (!engine)
        return;
    scheduler_free(engine->scheduler);
    chat_close(engine->setup.encoder.chat);
    tokenizer_close(engine->setup.encoder.tokenizer);
    model_close(engine->model);
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine)
{
    return &engine->info;
}

int engine_check_limit(const struct engine *engine, struct error *err)
{
    const struct engine_info *info = &engine->info;
    if (plan_total(&info->plan) <= info->limit_bytes)
        return 0;
    return error_set(err, ERR_LIMIT,
                     "the memory limit of %.10g MiB is too small for this model with a context of %u tokens; "
                     "the smallest limit that works is %" PRIu64 " MiB",
                     floor(10 * (double)info->limit_bytes / MIB) / 10, info->context,
                     info->min_limit_bytes / MIB);
}

static int need_scheduler(struct engine *engine, struct error *err)
{
    return engine->scheduler ? 0 : scheduler_new(&engine->scheduler, &engine->setup, err);
}

int engine_load(struct engine *engine, struct error *err)
{
    if (engine_check_limit(engine, err) < 0 ||
        model_load(engine->model, engine->info.context, engine->lock, err) < 0 ||
        need_scheduler(engine, err) < 0)
        return -1;
    return scheduler_load(engine->scheduler, err);
}

int engine_set_locked(struct engine *engine, bool is_locked, struct error *err)
{
    return engine->lock ? storage_set_locked(engine->model->storage, is_locked, err) : 0;
}

int engine_adapter_open(struct engine_adapter **out, const struct engine *engine, const char *path,
                        const char *task, struct error *err)
{
    return adapter_open(out, engine->model, path, task, err);
}

int engine_prepare(struct engine *engine, const struct engine_request *request, struct engine_prepared **out,
                   struct error *err)
{
    return need_scheduler(engine, err) < 0 ? -1 : scheduler_prepare(engine->scheduler, request, out, err);
}

void engine_prepared_free(struct engine_prepared *prepared)
{
    free(prepared);
}

const int32_t *engine_prepared_ids(const struct engine_prepared *prepared, size_t *n_ids)
{
    *n_ids = prepared->n_ids;
    return prepared->ids;
}

const char *engine_token_text(const struct engine *engine, int32_t id, size_t *n_bytes)
{
    struct slice text = tokenizer_text(engine->setup.encoder.tokenizer, id);
    *n_bytes = text.n_bytes;
    return text.text;
}

size_t engine_prepared_bytes(const struct engine_prepared *prepared)
{
    return prepared->n_bytes;
}

int engine_start(struct engine *engine, const struct engine_prepared *prepared, engine_listener *listener,
                 void *user, struct engine_job **job, struct error *err)
{
    return scheduler_start(engine->scheduler, prepared, listener, user, job, err);
}

int engine_start_warm(struct engine *engine, const struct engine_prepared *prepared, struct error *err)
{
    return scheduler_start(engine->scheduler, prepared, NULL, NULL, NULL, err);
}

int engine_validate(struct engine *engine, const struct engine_request *request, struct error *err)
{
    struct engine_prepared *prepared = NULL;
    int result = engine_prepare(engine, request, &prepared, err);
    engine_prepared_free(prepared);
    return result;
}

int engine_submit(struct engine *engine, const struct engine_request *request, engine_listener *listener,
                  struct engine_job **job, struct error *err)
{
    struct engine_prepared *prepared;
    if (engine_prepare(engine, request, &prepared, err) < 0)
        return -1;
    int result = engine_start(engine, prepared, listener, request->user, job, err);
    engine_prepared_free(prepared);
    return result;
}

int engine_warm(struct engine *engine, const struct engine_request *request, struct error *err)
{
    struct engine_request shortest = *request;
    shortest.max_tokens = 1;
    shortest.schema = NULL;
    shortest.skips_classifier = true;
    if (shortest.tools.choice != TOOL_CHOICE_NONE) /* the same prompt, with no call to find room for */
        shortest.tools.choice = TOOL_CHOICE_AUTO;
    return engine_submit(engine, &shortest, NULL, NULL, err);
}

size_t engine_step(struct engine *engine)
{
    return scheduler_step(engine->scheduler);
}

void engine_cancel(struct engine *engine, struct engine_job *job)
{
    scheduler_cancel(engine->scheduler, job);
}

uint64_t engine_kv_used_bytes(const struct engine *engine)
{
    return engine->scheduler ? scheduler_kv_used_bytes(engine->scheduler) : 0;
}

int engine_compile_schema(const char *schema, struct schema **compiled, size_t *n_bytes, struct error *err)
{
    if (!(*compiled = malloc(sizeof **compiled)))
        return error_set(err, ERR_MEMORY, "out of memory for the schema");
    if (schema_compile(*compiled, schema, err) < 0)
        return -1;
    *n_bytes = schema_bytes(*compiled);
    struct schema *shrunk = realloc(*compiled, *n_bytes);
    *compiled = shrunk ? shrunk : *compiled;
    schema_copy(*compiled, *compiled);
    return 0;
}

int engine_validate_json(const struct schema *schema, const char *json, size_t n_bytes, struct error *err)
{
    return schema_validate(schema, (struct slice){ json, n_bytes }, err);
}

size_t engine_validate_json_bytes(const struct schema *schema, size_t n_bytes)
{
    return schema_validate_bytes(schema, n_bytes);
}

int engine_check_schema(const char *schema, struct error *err)
{
    struct schema *compiled;
    size_t n_bytes;
    int result = engine_compile_schema(schema, &compiled, &n_bytes, err);
    free(compiled);
    return result;
}

void engine_visit_unknown_keywords(const struct json_t *schema,
                                   void (*visit)(void *context, const char *keyword), void *context)
{
    keywords_visit_unknown(schema, visit, context);
}

const char *engine_chat_format_name(size_t index)
{
    return chat_format_name(index);
}

uint64_t engine_machine_limit(void)
{
    return machine_memory_limit("");
}

uint64_t engine_cgroup_limit(void)
{
    return machine_cgroup_memory("");
}

void engine_read_rss(uint64_t *rss_bytes, uint64_t *peak_rss_bytes)
{
    machine_read_rss("", rss_bytes, peak_rss_bytes);
}
