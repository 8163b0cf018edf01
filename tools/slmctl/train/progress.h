/* Showing how far training has got, and telling when it must stop. */
#ifndef SLMCTL_TRAIN_PROGRESS_H
#define SLMCTL_TRAIN_PROGRESS_H

#include <stdbool.h>

/* One stage of the work. */
struct progress {
    const char *name;
    double start_ms, deadline_ms; /* the second may be infinite */
    double shown_ms;
};

/* From now on Ctrl-C and SIGTERM each end one stage: the one that is running, or the next. */
void progress_catch_interrupts(void);
bool progress_was_interrupted(void);

struct progress progress_start(const char *name, double deadline_ms);
/* The larger of that share and the share of its time that has passed. */
double progress_share(const struct progress *progress, double done);
/* `done` is from 0 to 1, and `detail` may be empty. False if the stage must stop. */
bool progress_update(struct progress *progress, double done, const char *detail);
void progress_end(const struct progress *progress);

#endif
