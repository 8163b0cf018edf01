/* The checks that a start, --check and a change of model share. */
#include "daemon/core/stage.h"

#include <malloc.h>

#include "daemon/request/setup.h"

static int check_plan(const struct engine *engine, const struct config *config, struct error *err)
{
    if (engine_check_limit(engine, err) == 0)
        return 0;
    if (setup_limit_is_overruled(config))
        return error_prefix(err, "the cgroup's limit, which is below memory.limit");
    if (config->memory.limit_bytes) /* else the limit is the machine's, which may change */
        err->code = ERR_SETTING;
    return error_blame(err, "memory.limit");
}

int stage_admit(struct stage *stage, struct edition *edition, struct error *err)
{
    translator_borrow(&edition->translator, &edition->config, &stage->lender);
    return translator_admit_all(&edition->translator, err);
}

int stage_open_engine(struct stage *stage, const char *model_path, struct error *err)
{
    const struct config *config = &stage->edition->config;
    if (setup_open_file(&stage->engine, model_path, config, &stage->bounds, err))
        return -1;
    if (check_plan(stage->engine, config, err))
        return config_locate(config, err);
    if (translator_open(&stage->lender, NULL, &stage->bounds, stage->engine, err))
        return -1;
    return stage_admit(stage, stage->edition, err);
}

int stage_open(struct stage *stage, struct error *err)
{
    const struct config *config = &stage->edition->config;
    if (setup_watch_model(&stage->watch, config, err))
        return -1;
    int result = stage_open_engine(stage, config->model.path, err);
    /* What a changing file seemed to be must not pass for a mistake in the configuration. */
    return model_watch_confirm(&stage->watch, config->model.path, err) ? -1 : result;
}

void stage_close_engine(struct stage *stage)
{
    for (struct edition *edition = stage->edition; edition; edition = edition->older)
        translator_close(&edition->translator);
    translator_close(&stage->lender);
    engine_close(stage->engine);
    stage->engine = NULL;
    malloc_trim(0);
}

void stage_close(struct stage *stage)
{
    stage_close_engine(stage);
    model_watch_close(&stage->watch);
    edition_free(stage->edition);
    stage->edition = NULL;
}
