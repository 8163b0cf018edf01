/* The results that the broker refuses. Each takes its job's place in the store, and is sent again until the
 * broker takes it or the task's max_age has passed. Later results for the same topic wait there behind it,
 * and no other topic waits. It belongs to the backlog's thread, except that any may read and set the marks.
 */
#ifndef SLMD_CORE_KEPT_RESULTS_H
#define SLMD_CORE_KEPT_RESULTS_H

#include "daemon/core/storage.h"

/* Zero it, and set the first two. */
struct kept_results {
    struct storage *storage;
    struct dispatcher *dispatcher;
    _Atomic uint64_t marks[256]; /* a bit for the hash of each topic that may have some */
    char last_topic[TOPIC_SIZE]; /* that was tried again */
};

void kept_results_mark(struct kept_results *kept, const char *topic);
bool kept_results_are_marked(const struct kept_results *kept, const char *topic);
/* Marks the topics of all that are in the store. */
void kept_results_mark_all(struct kept_results *kept);
void kept_results_clear_marks(struct kept_results *kept);
bool kept_results_exist(const struct kept_results *kept);

void kept_results_add(struct kept_results *kept, const struct job *result);
/* Removes a job or a kept result. After the latter, the next is sent. */
void kept_results_end(struct kept_results *kept, int64_t number);
/* Sends the oldest of the next few topics again. */
void kept_results_retry(struct kept_results *kept);

#endif
