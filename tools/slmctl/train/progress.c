/* A terminal gets one line that changes, and a log a new line now and then. */
#include "progress.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/util.h"

#define TERMINAL_PERIOD_MS 250
#define LOG_PERIOD_MS 10000
#define ERASE_LINE "\r\033[K"

static atomic_int n_interrupts;
static bool has_explained;

static void count_interrupt(int signal_number)
{
    (void)signal_number;
    n_interrupts++;
}

void progress_catch_interrupts(void)
{
    const struct sigaction action = { .sa_handler = count_interrupt, .sa_flags = SA_RESTART };
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool progress_was_interrupted(void)
{
    return n_interrupts > 0;
}

bool progress_is_hurried(double from_ms)
{
    return progress_was_interrupted() || monotonic_ms() >= from_ms;
}

struct progress progress_start(const char *name, double deadline_ms, bool is_needed)
{
    double now_ms = monotonic_ms();
    return (struct progress){ name, now_ms, deadline_ms, now_ms, is_needed };
}

double progress_share(const struct progress *progress, double done)
{
    double allowed_ms = fmax(progress->deadline_ms - progress->start_ms, 1e-3);
    return fmin(fmax(done, (monotonic_ms() - progress->start_ms) / allowed_ms), 1);
}

bool progress_update(struct progress *progress, double done, const char *detail)
{
    double now_ms = monotonic_ms(), share = progress_share(progress, done);
    bool is_terminal = isatty(STDERR_FILENO);
    if (share > 0 && now_ms - progress->shown_ms >= (is_terminal ? TERMINAL_PERIOD_MS : LOG_PERIOD_MS)) {
        long left_s = lround((now_ms - progress->start_ms) * (1 - share) / share / 1e3);
        fprintf(stderr, "%s%s: %.0f%%, %s%s%ld:%02ld left%s", is_terminal ? ERASE_LINE : "", progress->name,
                100 * share, detail, *detail ? ", " : "", left_s / 60, left_s % 60, is_terminal ? "" : "\n");
        progress->shown_ms = now_ms;
    }
    if (progress->is_needed && n_interrupts == 1 && !has_explained) {
        fprintf(stderr, "%sFinishing what it takes to judge the result. Another Ctrl-C ends that too.\n",
                is_terminal ? ERASE_LINE : "");
        has_explained = true;
    }
    return n_interrupts <= (progress->is_needed ? 1 : 0) && now_ms < progress->deadline_ms;
}

void progress_end(const struct progress *progress)
{
    if (progress->shown_ms > progress->start_ms && isatty(STDERR_FILENO))
        fputs(ERASE_LINE, stderr);
}
