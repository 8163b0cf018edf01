/* Showing how far training has got, and telling when it must stop. */
#ifndef SLMCTL_TRAIN_PROGRESS_H
#define SLMCTL_TRAIN_PROGRESS_H

#include <stdbool.h>

/* One stage of the work. */
struct progress {
    const char *name;
    double start_ms, deadline_ms; /* the second may be infinite */
    double shown_ms;
    bool is_needed; /* for any result, so that it outlasts the first interrupt */
};

/* From now on Ctrl-C or SIGTERM ends the stages that are not needed, and a second one all. */
void progress_catch_interrupts(void);
bool progress_was_interrupted(void);
/* Whether to leave out what can be: after an interrupt, or from that time on. */
bool progress_is_hurried(double from_ms);

struct progress progress_start(const char *name, double deadline_ms, bool is_needed);
/* The larger of that share and the share of its time that has passed. */
double progress_share(const struct progress *progress, double done);
/* `done` is from 0 to 1, and `detail` may be empty. False if the stage must stop. */
bool progress_update(struct progress *progress, double done, const char *detail);
void progress_end(const struct progress *progress);

#endif
