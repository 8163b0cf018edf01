/* What requests are answered with: the model, its engine, and the editions of the configuration in use. The
 * main thread sets it up, and from then on it is the worker's. */
#ifndef SLMD_CORE_STAGE_H
#define SLMD_CORE_STAGE_H

#include "daemon/core/edition.h"
#include "daemon/core/model_watch.h"

struct stage {
    struct edition *edition; /* the newest */
    struct bounds bounds;
    struct model_watch watch;
    struct engine *engine;
    struct translator lender; /* owns the pool that the editions' translators take turns with */
};

/* Opens that file as the newest edition's model, inside the bounds, and checks the plan and the tasks. It
 * touches no weights. If the plan is what fails, the engine stays open for it to be shown. */
int stage_open_engine(struct stage *stage, const char *model_path, struct error *err);
/* The same for the configured path, which `watch` then watches. */
int stage_open(struct stage *stage, struct error *err);
/* Checks an edition's tasks against the open engine, and readies its translator. */
int stage_admit(struct stage *stage, struct edition *edition, struct error *err);
/* Gives all the engine's memory back. The watch and the editions stay. */
void stage_close_engine(struct stage *stage);
void stage_close(struct stage *stage);

#endif
