/* Reading the configuration again, choosing how it takes effect, and switching engines. */
#include "daemon/core/reload.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/core/watchdog.h"
#include "daemon/search/models.h"
#include "daemon/util/log.h"
#include "daemon/util/sqlite_heap.h"

#define CHECK_PATIENCE_S 60
#define CHECK_POLL_MS 100

bool reload_is_due(struct reload *reload)
{
    struct settings *newest = reload->runtime->settings;
    for (struct settings **link = &newest->older, *settings; (settings = *link);) {
        if (settings->n_users > 0) {
            link = &settings->older;
            continue;
        }
        *link = settings->older;
        settings->older = NULL;
        settings_free(settings);
    }
    return reload->file ? !newest->older : core_wants_reload(reload->core);
}

static bool fits_beside(const struct runtime *runtime, const struct config *config)
{
    size_t n_bytes = sizing_settings_bytes(config), n_indexes = sizing_count_indexes(config);
    size_t adapter_bytes = sizing_adapter_bytes(config);
    for (const struct settings *settings = runtime->settings; settings; settings = settings->older) {
        adapter_bytes += preparer_adapter_bytes(&settings->preparer);
        n_bytes += sizing_settings_bytes(&settings->config);
        n_indexes += sizing_count_indexes(&settings->config);
    }
    return n_bytes <= runtime->sizing.settings_bytes && n_indexes <= runtime->sizing.n_indexes &&
           adapter_bytes <= runtime->sizing.adapter_bytes && sizing_suffices(&runtime->sizing, config);
}

/* Returns why the present engine will not do, or NULL. */
static const char *find_need_to_switch(const struct runtime *runtime, const struct config *config)
{
    const struct config *before = &runtime->settings->config;
    const struct engine_info *info = engine_info(runtime->engine);
    if (!config->model.path || !model_file_is_at(runtime->file, config->model.path))
        return "the model file is another";
    if (!config_same_section(before, config, "model.") || before->memory.lock != config->memory.lock ||
        sizing_memory_limit(config) != info->limit_bytes || !(info->chat_format || config->generation.raw))
        return "the model's settings or the memory limit have changed";
    if (!config_same_section(before, config, "search.") ||
        !search_models_are_at(runtime->settings->preparer.models, config->search.encoder,
                              config->search.reranker))
        return "the encoder or the reranker is another";
    return fits_beside(runtime, config) ? NULL : "the tasks need a new memory plan";
}

static _Noreturn void check_in_child(struct settings *settings, int verdict_fd)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    log_mute(); /* the tasks' warnings are logged when they take effect */
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (score) { /* if memory runs out, this process should die first */
        fputs("1000", score);
        fclose(score);
    }
    struct runtime runtime = { .settings = settings };
    struct error verdict = { 0 };
    sizing_init(&runtime.sizing, &settings->config);
    if (runtime_open_engine(&runtime, settings->config.model.path, &verdict) == 0 &&
        engine_set_locked(runtime.engine, true, &verdict) == 0)
        verdict.code = ERR_NONE;
    _exit(write(verdict_fd, &verdict, sizeof verdict) == sizeof verdict ? EXIT_SUCCESS : EXIT_FAILURE);
}

static int await_verdict(struct core *core, int fd, struct error *err)
{
    double end_ms = monotonic_ms() + CHECK_PATIENCE_S * 1e3;
    while (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, CHECK_POLL_MS) <= 0) {
        watchdog_note_round(core->watchdog);
        if (core_phase(core) >= PHASE_STOPPING)
            return error_set(err, ERR_IO, "the daemon is stopping");
        if (monotonic_ms() > end_ms)
            return error_set(err, ERR_IO, "the model could not be checked within %d s", CHECK_PATIENCE_S);
    }
    if (read(fd, err, sizeof *err) != sizeof *err)
        return error_set(err, ERR_MEMORY, "the process that checks the model died; is memory short?");
    return err->code ? -1 : 0;
}

/* Fails as a start with these settings would, short of reading the weights. A child process finds out, since
 * even a file's vocabulary is more than the plan has to spare. The worker waits, so no page of the two gets
 * copied. */
static int check_model(struct core *core, struct settings *settings, struct error *err)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) != 0)
        return error_set(err, ERR_IO, "cannot check the model: %s", strerror(errno));
    pid_t child = sqlite_heap_fork();
    if (child == 0)
        check_in_child(settings, fds[1]);
    int result = child < 0 ? error_set(err, ERR_MEMORY, "cannot check the model: %s", strerror(errno)) : 0;
    close(fds[1]);
    if (child > 0) {
        result = await_verdict(core, fds[0], err);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    close(fds[0]);
    return result;
}

/* A cgroup counts the child's memory, and may have only the weights to take it from; so they are unlocked. */
static int prepare_switch(struct reload *reload, struct settings *settings, struct error *err)
{
    struct runtime *runtime = reload->runtime;
    struct error lock_err;
    if (model_file_open(&reload->file, &settings->config, err))
        return -1;
    engine_set_locked(runtime->engine, false, &lock_err);
    int result = check_model(reload->core, settings, err);
    if (engine_set_locked(runtime->engine, true, &lock_err))
        log_line(LEVEL_WARNING, "%s", lock_err.text);
    if (result || model_file_confirm(reload->file, settings->config.model.path, err))
        return -1;
    runtime->n_cold_prompts = 0;
    return 0;
}

static int read_settings(struct reload *reload, struct error *err)
{
    struct runtime *runtime = reload->runtime;
    struct settings *settings;
    json_pool_trim(
        &runtime->pool); /* its part of the plan is for reading the file, while no request is read */
    if (settings_load(&settings, runtime->settings->config.file, &reload->core->config, err))
        return -1;
    const char *need = find_need_to_switch(runtime, &settings->config);
    if (need ? prepare_switch(reload, settings, err) : runtime_add_settings(runtime, settings, err)) {
        settings_free(settings);
        return -1;
    }
    if (settings->config.kept_keys)
        log_line(LEVEL_WARNING, "only a restart applies the change of %s", settings->config.kept_keys);
    if (need)
        log_line(LEVEL_INFO, "%s; switching when the requests accepted so far have ended", need);
    settings->older = runtime->settings;
    settings->number = settings->older->number + 1;
    runtime->settings = settings;
    core_set_settings(reload->core, settings);
    return 0;
}

static int replace_engine(struct runtime *runtime, struct core *core, struct error *err)
{
    runtime_close_engine(runtime);
    if (model_file_check(runtime->file, err) ||
        runtime_open_engine(runtime, model_file_path(runtime->file), err))
        return -1;
    core_set_model(core, engine_info(runtime->engine), &runtime->sizing);
    return runtime_load(runtime, core, err);
}

/* If the new model fails after all, the earlier one comes back. */
static int switch_engine(struct reload *reload, struct error *err)
{
    struct core *core = reload->core;
    struct runtime *runtime = reload->runtime;
    struct model_file *spare = runtime->file;
    runtime->file = reload->file;
    reload->file = NULL;
    core_advance(core, PHASE_SERVING, PHASE_LOADING);
    watchdog_note_loading(core->watchdog, true);
    sizing_init(&runtime->sizing, &runtime->settings->config);

    struct error failure;
    bool failed = replace_engine(runtime, core, &failure) != 0;
    model_file_close(failed ? runtime->file : spare);
    if (failed) {
        log_line(LEVEL_ERROR,
                 "reload failed, so the earlier model is loaded again, with the new settings: %s",
                 failure.text);
        runtime->file = spare;
        if (replace_engine(runtime, core, err)) {
            err->code = ERR_IO; /* it is for the next start to judge the configuration */
            return -1;
        }
    }
    core_end_reload(core, failed ? &failure : NULL);
    return 0;
}

int reload_advance(struct reload *reload, struct error *err)
{
    if (reload->file)
        return switch_engine(reload, err);
    core_begin_reload(reload->core);
    struct error failure;
    if (read_settings(reload, &failure)) {
        log_line(LEVEL_ERROR, "reload failed, so the model and the settings stay as they were: %s",
                 failure.text);
        model_file_close(reload->file);
        reload->file = NULL;
        core_end_reload(reload->core, &failure);
    } else if (!reload->file) {
        core_end_reload(reload->core, NULL);
    }
    return reload->file && reload_is_due(reload) ? switch_engine(reload, err) : 0;
}
