/* Preparing a request: it is parsed, searched for, tokenized and compiled here, once. The daemon, its checks
 * at a start or a reload, and slmctl all take this way. */
#ifndef SLMD_REQUEST_PREPARE_H
#define SLMD_REQUEST_PREPARE_H

#include "daemon/request/request.h"
#include "daemon/util/json_pool.h"

/* One thread at a time uses it, and any other that has the same pool. Set the first four, and zero the rest.
 */
struct preparer {
    const struct config *config;
    struct engine *engine;
    struct json_pool *pool;
    uint64_t model_digest;
    struct search_models *models; /* opened for the first task with documents, unless they were shared */
    struct prepared_task {
        /* The shortest request. What others have in common with it comes from the configuration, and is all
         * that different clients share in the prefix cache. May be NULL for the defaults. */
        struct engine_prepared *sample;
        struct engine_adapter *adapter; /* or NULL */
        uint64_t adapter_digest;        /* of its file, or 0 */
        struct documents *index;        /* or NULL */
        bool has_failed;                /* the latest search of that */
    } defaults, tasks[TASKS_MAX];
};

/* Opens the task's documents and adapter, and fails, with file, line and key, if no payload could make it
 * work. Once for each task that is to be used; NULL stands for the defaults. */
int preparer_add_task(struct preparer *preparer, const struct task *task, struct error *err);
int preparer_add_all(struct preparer *preparer, struct error *err);
/* Frees what those have added, and zeroes it. */
void preparer_close(struct preparer *preparer);
/* The memory that its open adapters hold. */
uint64_t preparer_adapter_bytes(const struct preparer *preparer);
/* What is worth having in the prefix cache before the task's first request, or NULL. */
const struct engine_prepared *preparer_fixed_prompt(struct preparer *preparer, const struct task *task);
/* Tries again each index whose latest search failed. Fails if one still does. */
int preparer_check_indexes(struct preparer *preparer, struct error *err);

/* The error's text is for the requester. Call request_release whatever the outcome. */
int request_prepare(struct request *request, struct preparer *preparer, struct error *err);
void request_release(struct request *request);

#endif
