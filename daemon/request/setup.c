/* From the configuration to the engine's options. */
#include "daemon/request/setup.h"

#include <string.h>

#include "base/util.h"

bool setup_limit_is_overruled(const struct config *config)
{
    return engine_cgroup_limit() < (uint64_t)config->memory.limit_bytes;
}

static uint64_t limit_bytes(const struct config *config)
{
    uint64_t stated_bytes = (uint64_t)config->memory.limit_bytes;
    return stated_bytes ? min_size(stated_bytes, engine_cgroup_limit()) : engine_machine_limit();
}

static int require_path(const char *path, struct error *err)
{
    return path ? 0 : error_set_blame(err, ERR_SETTING, "model.path", "is required");
}

int setup_open_file(struct engine **engine, const char *path, const struct config *config,
                    const struct bounds *bounds, struct error *err)
{
    if (require_path(path, err))
        return config_locate(config, err);
    struct engine_options options = {
        .model_path = path,
        .chat_format = config->model.chat_format,
        .context = (uint32_t)config->model.context,
        .kv_type = strcasecmp(config->model.kv_type, "q8_0") == 0 ? KV_TYPE_Q8_0 : KV_TYPE_F16,
        .n_threads = (uint32_t)config->model.n_threads,
        .n_parallel = (uint32_t)config->queue.n_parallel,
        .max_text_bytes = bounds->text_bytes,
        .limit_bytes = limit_bytes(config),
        .lock = config->memory.lock,
        .host = &bounds->plan,
    };
    int result = engine_open(engine, &options, err);
    if (result && err->code == ERR_SETTING && config->generation.raw && !options.chat_format) {
        options.raw_only = true; /* a base model has no chat format, and raw prompts need none */
        result = engine_open(engine, &options, err);
    }
    return result ? config_locate_model(config, err) : 0;
}

int setup_open_engine(struct engine **engine, const struct config *config, const struct bounds *bounds,
                      struct error *err)
{
    return setup_open_file(engine, config->model.path, config, bounds, err);
}

int setup_watch_model(struct model_watch *watch, const struct config *config, struct error *err)
{
    if (require_path(config->model.path, err) == 0) {
        if (model_watch_open(watch, config->model.path, err) == 0)
            return 0;
        error_blame(err, "model.path");
    }
    config_locate(config, err);
    return -1;
}

bool setup_keeps_engine(const struct engine *engine, const struct config *before, const struct config *now)
{
    const struct engine_info *info = engine_info(engine);
    return config_same_section(before, now, "model.") && before->memory.lock == now->memory.lock &&
           limit_bytes(now) == info->limit_bytes && (info->chat_format || now->generation.raw);
}
