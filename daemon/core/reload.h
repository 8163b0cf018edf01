/* SIGHUP, as the worker sees it. New tasks and defaults that fit the plan apply at once. Anything else takes
 * a switch: the requests accepted so far end on the present engine, and later ones wait for the next. */
#ifndef SLMD_CORE_RELOAD_H
#define SLMD_CORE_RELOAD_H

#include "daemon/core/runtime.h"

struct reload {
    struct core *core;
    struct runtime *runtime;
    struct model_file *file; /* of the switch that is waiting, or NULL */
};

/* In every round: frees the settings that are done with, and tells whether reload_advance has work. */
bool reload_is_due(struct reload *reload);
/* Reads the configuration, or switches engines. No request may be prepared meanwhile. A reload that fails is
 * logged and reported; this fails only if it leaves no model to serve with. */
int reload_advance(struct reload *reload, struct error *err);

#endif
