/* From a configuration to a serving engine. */
#include "daemon/core/runtime.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/watchdog.h"
#include "daemon/search/models.h"
#include "daemon/util/log.h"

int settings_load(struct settings **out, const char *path, const struct config *running, struct error *err)
{
    struct settings *settings = calloc(1, sizeof *settings);
    if (!settings)
        return error_set(err, ERR_MEMORY, "out of memory for the configuration");
    if (config_reload(&settings->config, path, running, err)) {
        settings_free(settings);
        return -1;
    }
    *out = settings;
    return 0;
}

void settings_free(struct settings *settings)
{
    for (struct settings *older; settings; settings = older) {
        older = settings->older;
        preparer_close(&settings->preparer);
        config_free(&settings->config);
        free(settings);
    }
}

static bool is_limit_overruled(const struct config *config)
{
    return engine_cgroup_limit() < (uint64_t)config->memory.limit_bytes;
}

static int check_plan(const struct engine *engine, const struct config *config, struct error *err)
{
    if (engine_check_limit(engine, err) == 0)
        return 0;
    if (is_limit_overruled(config))
        return error_prefix(err, "the cgroup's limit, which is below memory.limit");
    if (config->memory.limit_bytes) /* else the limit is the machine's, which may change */
        err->code = ERR_SETTING;
    error_blame(err, "memory.limit");
    return config_locate(config, err);
}

int runtime_add_settings(struct runtime *runtime, struct settings *settings, struct error *err)
{
    struct search_models *models = search_models_share(runtime->settings->preparer.models);
    settings->preparer = (struct preparer){
        .config = &settings->config, .engine = runtime->engine, .pool = &runtime->pool, .models = models
    };
    if (runtime->file && settings->config.tasks->n_tasks > 0)
        settings->preparer.model_digest = model_file_digest(runtime->file);
    if (preparer_add_all(&settings->preparer, err))
        return -1;
    runtime->n_cold_prompts = 1 + settings->config.tasks->n_tasks;
    return 0;
}

int runtime_open_engine(struct runtime *runtime, const char *path, struct error *err)
{
    const struct config *config = &runtime->settings->config;
    if (sizing_open_engine(&runtime->engine, path, config, &runtime->sizing, err) ||
        check_plan(runtime->engine, config, err) ||
        json_pool_open(&runtime->pool, runtime->sizing.json_bytes, err))
        return -1;
    return runtime_add_settings(runtime, runtime->settings, err);
}

int runtime_open(struct runtime *runtime, struct error *err)
{
    const struct config *config = &runtime->settings->config;
    sizing_init(&runtime->sizing, config);
    if (model_file_open(&runtime->file, config, err))
        return -1;
    int result = runtime_open_engine(runtime, config->model.path, err);
    /* What a changing file seemed to be must not pass for a mistake in the configuration. */
    return model_file_confirm(runtime->file, config->model.path, err) ? -1 : result;
}

bool runtime_warm_next(struct runtime *runtime, struct core *core)
{
    if (runtime->n_cold_prompts == 0)
        return false;
    struct preparer *preparer = &runtime->settings->preparer;
    const struct task_set *set = preparer->config->tasks;
    size_t index = set->n_tasks + 1 - runtime->n_cold_prompts--;
    const struct engine_prepared *prompt =
        preparer_fixed_prompt(preparer, index ? &set->tasks[index - 1] : NULL);
    struct error ignored; /* with no job running there is room */
    if (prompt && engine_start_warm(runtime->engine, prompt, &ignored) == 0) {
        while (core_phase(core) < PHASE_STOPPING && engine_step(runtime->engine) > 0)
            watchdog_note_round(core->watchdog);
    }
    return true;
}

static void log_load(const struct runtime *runtime)
{
    const struct engine_info *info = engine_info(runtime->engine);
    if (is_limit_overruled(&runtime->settings->config))
        log_line(LEVEL_WARNING, "the cgroup's limit of %.0f MiB is below memory.limit, and takes its place",
                 (double)info->limit_bytes / MIB);
    log_line(LEVEL_INFO,
             "version %s loads %s (%s, %s): context %" PRIu32 ", %" PRIu32
             " threads, %s, at most %.0f of %.0f MiB",
             SLM_VERSION, info->model_name, info->family, info->quantization, info->context, info->n_threads,
             info->cpu, (double)plan_total(&info->plan) / MIB, (double)info->limit_bytes / MIB);
}

int runtime_load(struct runtime *runtime, struct core *core, struct error *err)
{
    watchdog_note_loading(core->watchdog, true);
    log_load(runtime);
    int result = engine_load(runtime->engine, err);
    while (result == 0 && core_phase(core) == PHASE_LOADING && runtime_warm_next(runtime, core))
        continue;
    if (model_file_check(runtime->file, err) || result)
        return -1;
    model_file_start_hash(runtime->file, core->worker_fd);
    watchdog_note_loading(core->watchdog, false);
    core_advance(core, PHASE_LOADING, PHASE_SERVING);
    return 0;
}

void runtime_close_engine(struct runtime *runtime)
{
    for (struct settings *settings = runtime->settings; settings; settings = settings->older)
        preparer_close(&settings->preparer);
    json_pool_close(&runtime->pool);
    engine_close(runtime->engine);
    runtime->engine = NULL;
    malloc_trim(0);
}

void runtime_close(struct runtime *runtime)
{
    runtime_close_engine(runtime);
    model_file_close(runtime->file);
    settings_free(runtime->settings);
}
