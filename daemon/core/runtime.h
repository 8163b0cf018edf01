/* What requests are answered with: the model file, its engine, and the settings in use. The main thread opens
 * it, and from then on it is the worker's. */
#ifndef SLMD_CORE_RUNTIME_H
#define SLMD_CORE_RUNTIME_H

#include "daemon/core/core.h"
#include "daemon/core/model_file.h"

struct runtime {
    struct settings *settings; /* the newest */
    struct sizing sizing;
    struct model_file *file;
    struct engine *engine;
    struct json_pool pool; /* that the preparers of all settings take turns with */
    size_t n_cold_prompts; /* of the newest settings, still to be put in the prefix cache */
};

/* `running` is as for config_reload. */
int settings_load(struct settings **out, const char *path, const struct config *running, struct error *err);
/* Frees the older ones too. */
void settings_free(struct settings *settings);

/* Opens the newest settings' model, and checks the plan and the tasks: all that a start, --check and a change
 * of model share. It touches no weights. If the plan is what fails, the engine stays open for it to be shown.
 */
int runtime_open(struct runtime *runtime, struct error *err);
/* The same for the model at that path, and with the sizing as it is. */
int runtime_open_engine(struct runtime *runtime, const char *path, struct error *err);
/* Checks the tasks of those settings against the open engine, and readies their preparer. */
int runtime_add_settings(struct runtime *runtime, struct settings *settings, struct error *err);
/* Loads and warms the open engine, starts to hash its file, and sets PHASE_SERVING. */
int runtime_load(struct runtime *runtime, struct core *core, struct error *err);
/* Computes one cold prompt, with no job running, unless the daemon is stopped meanwhile. False if there is
 * none. */
bool runtime_warm_next(struct runtime *runtime, struct core *core);
/* Gives all the engine's memory back. The file and the settings stay. */
void runtime_close_engine(struct runtime *runtime);
void runtime_close(struct runtime *runtime);

#endif
