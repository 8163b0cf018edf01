/* From an opened engine to a serving one, and from one engine to the next. */
#include "daemon/core/loading.h"

#include <inttypes.h>

#include "base/util.h"
#include "daemon/core/warm.h"
#include "daemon/request/setup.h"
#include "daemon/util/log.h"

static void log_load(const struct stage *stage)
{
    const struct engine_info *info = engine_info(stage->engine);
    if (setup_limit_is_overruled(&stage->edition->config))
        log_line(LEVEL_WARNING, "the cgroup's limit of %.0f MiB is below memory.limit, and takes its place",
                 (double)info->limit_bytes / MIB);
    log_line(LEVEL_INFO,
             "version %s loads %s (%s, %s): context %" PRIu32 ", %" PRIu32
             " threads, %s, at most %.0f of %.0f MiB",
             SLM_VERSION, info->model_name, info->family, info->quantization, info->context, info->n_threads,
             info->cpu, (double)plan_total(&info->plan) / MIB, (double)info->limit_bytes / MIB);
}

static int load(struct service *service, struct stage *stage, const struct model_watch *watch,
                struct error *err)
{
    log_load(stage);
    int result = engine_load(stage->engine, err);
    struct translator *translator = &stage->edition->translator;
    for (size_t i = 0;
         result == 0 && i < warm_count_prompts(translator) && service_phase(service) == PHASE_LOADING; i++)
        warm_prompt(service, translator, i);
    return model_watch_check(watch, err) ? -1 : result;
}

void loading_finish(struct service *service)
{
    watchdog_note_loading(service->watchdog, false);
    service_advance(service, PHASE_LOADING, PHASE_SERVING);
}

int loading_start(struct service *service, struct stage *stage, struct model_hash **hash, struct error *err)
{
    watchdog_note_loading(service->watchdog, true);
    if (load(service, stage, &stage->watch, err))
        return -1;
    *hash = model_hash_start(service, &stage->watch);
    return 0;
}

static int replace_engine(struct service *service, struct stage *stage, const struct model_watch *watch,
                          struct error *err)
{
    stage_close_engine(stage);
    if (model_watch_check(watch, err) || stage_open_engine(stage, watch->path, err))
        return -1;
    service_lock(service);
    service_set_info(service, engine_info(stage->engine));
    service_note_change(service);
    service_unlock(service);
    return load(service, stage, watch, err);
}

int loading_switch(struct reload *reload, struct model_hash **hash, struct error *err)
{
    struct service *service = reload->service;
    struct stage *stage = reload->stage;
    service_advance(service, PHASE_SERVING, PHASE_LOADING);
    watchdog_note_loading(service->watchdog, true);
    model_hash_stop(*hash);
    *hash = NULL;
    stage->bounds = reload->bounds;
    service_await_bounds(service, &stage->bounds);
    if (service_phase(service) != PHASE_LOADING)
        return 0;

    struct error failure;
    bool failed = replace_engine(service, stage, &reload->watch, &failure) != 0;
    if (failed) {
        log_line(LEVEL_ERROR,
                 "reload failed, so the earlier model is loaded again, with the new settings: %s",
                 failure.text);
        if (replace_engine(service, stage, &stage->watch, err)) {
            err->code = ERR_IO; /* it is for the next start to judge the configuration */
            return -1;
        }
    } else {
        model_watch_close(&stage->watch);
        stage->watch = reload->watch;
        reload->watch = (struct model_watch){ 0 };
    }
    *hash = model_hash_start(service, &stage->watch);
    reload_end(reload, failed ? &failure : NULL);
    return 0;
}
