/* From a payload to what the engine is given: the one way for the daemon's requests, its checks and warming,
 * and slmctl score. One thread at a time uses a translator. */
#ifndef SLMD_REQUEST_BUILD_H
#define SLMD_REQUEST_BUILD_H

#include "daemon/core/sizing.h"
#include "daemon/request/parse.h"

struct translator {
    const struct config *config;
    struct engine *engine;
    struct json_pool pool;
    bool borrows_pool;
    struct documents *indexes[TASKS_MAX]; /* by task; NULL for one without */
};

/* Both results point into the translator, until its next use. */
struct translation {
    struct question question;
    struct engine_request request;
};

/* Call translator_close whatever the outcome. */
int translator_open(struct translator *translator, const struct config *config, const struct bounds *bounds,
                    struct engine *engine, struct error *err);
/* For another configuration, with the lender's engine and pool. A use of either ends the other's results. */
void translator_borrow(struct translator *translator, const struct config *config,
                       const struct translator *lender);
void translator_close(struct translator *translator);
/* Opens the task's documents, and fails, with file, line and key, if no payload could make it work. Once for
 * each task that is to be used. */
int translator_admit_task(struct translator *translator, const struct task *task, struct error *err);
/* That for every task, and the like for a schema or tools under `generation`. */
int translator_admit_all(struct translator *translator, struct error *err);
/* Starts a job that leaves in the prefix cache what all of the task's requests begin with; see engine_warm.
 */
int translator_warm(struct translator *translator, const struct task *task, struct error *err);

int translate(struct translator *translator, const struct source *source, struct translation *out,
              struct error *err);
/* How to report a failure of translate, or of the engine with its result. */
enum reply_code translation_refusal(const struct translation *translation, const struct error *err);

#endif
