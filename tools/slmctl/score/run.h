/* Running one case through the daemon's own preparer and the engine, for score and train. */
#ifndef SLMCTL_SCORE_RUN_H
#define SLMCTL_SCORE_RUN_H

#include "cases.h"
#include "daemon/request/prepare.h"
#include "daemon/request/sizing.h"

/* Ready for request_prepare. */
struct request case_request(const struct test_case *item, const struct task *task);
/* Sets the item's answer and record. The engine is loaded. */
int case_run(struct preparer *preparer, const struct sizing *sizing, const struct task *task,
             enum case_kind kind, struct test_case *item, struct error *err);
/* Adds to the record, and takes the value, which may be NULL. */
void case_note(struct test_case *item, const char *key, json_t *value);

#endif
