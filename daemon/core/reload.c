/* Reading the configuration again, and choosing how it takes effect. */
#include "daemon/core/reload.h"

#include <string.h>

#include "daemon/core/trial.h"
#include "daemon/request/setup.h"
#include "daemon/util/log.h"

static bool has_requests(const struct queue *queue, const struct edition *edition)
{
    const struct request *request = queue->first;
    while (request && request->settings != &edition->config)
        request = request->next;
    return request != NULL;
}

/* Returns whether an earlier edition still has a request. A final in the outbox may point to its task. */
static bool retire_editions(struct reload *reload)
{
    struct service *service = reload->service;
    bool any_in_use = false;
    for (struct edition **link = &reload->stage->edition->older, *edition; (edition = *link);) {
        service_lock(service);
        bool in_use = has_requests(&service->queue, edition);
        bool is_needed = in_use || outbox_count_finals(&service->outbox) > 0;
        service_unlock(service);
        any_in_use |= in_use;
        if (!in_use)
            translator_close(&edition->translator);
        if (is_needed) {
            link = &edition->older;
            continue;
        }
        *link = edition->older;
        edition->older = NULL;
        edition_free(edition);
    }
    return any_in_use;
}

static bool fits_beside(const struct stage *stage, const struct config *config)
{
    size_t n_bytes = bounds_settings_bytes(config), n_indexes = bounds_count_indexes(config);
    for (const struct edition *edition = stage->edition; edition; edition = edition->older) {
        n_bytes += bounds_settings_bytes(&edition->config);
        n_indexes += edition->translator.config ? bounds_count_indexes(&edition->config) : 0;
    }
    return n_bytes <= stage->bounds.settings_bytes && n_indexes <= stage->bounds.n_indexes &&
           bounds_suffice(&stage->bounds, config);
}

/* Returns why the present engine will not do, or NULL. */
static const char *find_need_to_switch(const struct stage *stage, const struct config *config)
{
    if (!config->model.path || !model_watch_is_at(&stage->watch, config->model.path))
        return "the model file is another";
    if (!setup_keeps_engine(stage->engine, &stage->edition->config, config))
        return "the model's settings or the memory limit have changed";
    return fits_beside(stage, config) ? NULL : "the tasks need a new memory plan";
}

/* A cgroup counts the child's memory, and may have only the weights to take it from. */
static int try_unlocked(struct reload *reload, struct edition *edition, struct error *err)
{
    struct error lock_err;
    engine_set_locked(reload->stage->engine, false, &lock_err);
    int result = trial_run(reload->service, edition, &reload->bounds, err);
    if (engine_set_locked(reload->stage->engine, true, &lock_err))
        log_line(LEVEL_WARNING, "%s", lock_err.text);
    return result;
}

static int prepare_switch(struct reload *reload, struct edition *edition, struct error *err)
{
    const struct config *config = &edition->config;
    bounds_revise(&reload->bounds, config, &reload->stage->bounds);
    if (setup_watch_model(&reload->watch, config, err) || try_unlocked(reload, edition, err) ||
        model_watch_confirm(&reload->watch, config->model.path, err))
        return -1;
    reload->is_switching = true;
    return 0;
}

static void adopt(struct reload *reload, struct edition *edition)
{
    struct service *service = reload->service;
    edition->older = reload->stage->edition;
    reload->stage->edition = edition;
    pthread_mutex_lock(&service->settings_lock);
    service_lock(service);
    service->settings = &edition->config;
    service->queue.deferred = reload->is_switching ? service->settings : NULL;
    store_empty(&service->store);
    service_note_change(service);
    service_unlock(service);
    pthread_mutex_unlock(&service->settings_lock);
}

static int read_edition(struct reload *reload, struct error *err)
{
    struct stage *stage = reload->stage;
    struct edition *edition;
    if (edition_load(&edition, stage->edition->config.file, reload->service->config, err))
        return err->code == ERR_MEMORY
                   ? error_prefix(err, "the file is too large for a reload, and takes a restart")
                   : -1;
    const char *need = find_need_to_switch(stage, &edition->config);
    if (need ? prepare_switch(reload, edition, err) : stage_admit(stage, edition, err)) {
        edition_free(edition);
        return -1;
    }
    if (edition->config.kept_keys)
        log_line(LEVEL_WARNING, "only a restart applies the change of %s", edition->config.kept_keys);
    if (need)
        log_line(LEVEL_INFO, "%s; switching when the requests accepted so far have ended", need);
    adopt(reload, edition);
    return 0;
}

static bool take_order(struct service *service)
{
    service_lock(service);
    bool is_asked = service->reload.is_asked;
    service->reload.is_asked = false;
    service->reload.is_running = is_asked;
    service_unlock(service);
    return is_asked;
}

enum reload_news reload_tend(struct reload *reload)
{
    bool has_earlier_requests = retire_editions(reload);
    if (reload->is_switching)
        return has_earlier_requests ? RELOAD_NOTHING : RELOAD_SWITCH_DUE;
    if (!take_order(reload->service))
        return RELOAD_NOTHING;
    struct error err;
    if (read_edition(reload, &err)) {
        log_line(LEVEL_ERROR, "reload failed, so the model and the settings stay as they were: %s", err.text);
        reload_end(reload, &err);
        return RELOAD_NOTHING;
    }
    if (reload->is_switching)
        return retire_editions(reload) ? RELOAD_NOTHING : RELOAD_SWITCH_DUE;
    reload_end(reload, NULL);
    return RELOAD_APPLIED;
}

void reload_end(struct reload *reload, const struct error *failure)
{
    struct service *service = reload->service;
    model_watch_close(&reload->watch);
    reload->is_switching = false;
    service_lock(service);
    service->queue.deferred = NULL;
    service->reload.is_running = false;
    service->reload.n_applied += !failure;
    service->reload.failure = failure ? *failure : (struct error){ 0 };
    service_note_change(service);
    service_unlock(service);
}
