/* Writing log lines. The journal adds the time and the program's name, and takes "<3>" for a level. */
#include "daemon/util/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/util.h"

#define SELDOM_MS 60000
#define WINDOW_MS 10000
#define WINDOW_LINES 100

static bool to_journal, is_muted;

static struct {
    pthread_mutex_t lock;
    double end_ms;
    size_t n_warnings, n_notes; /* apart, so that a flood of the one does not hide "ready" or "reloaded" */
    size_t n_left_out;
} window = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* Children inherit JOURNAL_STREAM, so it counts only if it names our standard error. */
void log_init(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[64];
    if (!stream || fstat(STDERR_FILENO, &status) != 0)
        return;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    to_journal = strcmp(stream, own) == 0;
}

/* One write, so that the lines of two threads do not mix. */
static void write_line(enum log_level level, const char *text)
{
    char journal_prefix[] = { '<', (char)('0' + level), '>', '\0' };
    const char *prefix = to_journal ? journal_prefix : level == LEVEL_WARNING ? "slmd: warning: " : "slmd: ";
    struct iovec parts[] = { { (char *)prefix, strlen(prefix) },
                             { (char *)text, strlen(text) },
                             { "\n", 1 } };
    ssize_t ignored = writev(STDERR_FILENO, parts, COUNT_OF(parts));
    (void)ignored;
}

static bool is_within_rate(enum log_level level)
{
    pthread_mutex_lock(&window.lock);
    size_t n_left_out = 0;
    if (monotonic_ms() >= window.end_ms) {
        n_left_out = window.n_left_out;
        window.n_warnings = window.n_notes = window.n_left_out = 0;
        window.end_ms = monotonic_ms() + WINDOW_MS;
    }
    size_t *n_lines = level == LEVEL_WARNING ? &window.n_warnings : &window.n_notes;
    bool passes = level == LEVEL_ERROR || ++*n_lines <= WINDOW_LINES;
    window.n_left_out += !passes;
    pthread_mutex_unlock(&window.lock);
    if (n_left_out > 0) {
        char text[64];
        snprintf(text, sizeof text, "%zu lines were left out of the log", n_left_out);
        write_line(LEVEL_WARNING, text);
    }
    return passes;
}

__attribute__((format(printf, 2, 0))) static void format_line(enum log_level level, const char *fmt,
                                                              va_list args)
{
    if (is_muted || !is_within_rate(level))
        return;
    char text[1024];
    vsnprintf(text, sizeof text, fmt, args);
    for (char *c = text; *c; c++) {
        if ((unsigned char)*c < ' ')
            *c = '?';
    }
    write_line(level, text);
}

void log_line(enum log_level level, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    format_line(level, fmt, args);
    va_end(args);
}

void log_seldom(double *next_ms, const char *fmt, ...)
{
    if (monotonic_ms() < *next_ms)
        return;
    *next_ms = monotonic_ms() + SELDOM_MS;
    va_list args;
    va_start(args, fmt);
    format_line(LEVEL_WARNING, fmt, args);
    va_end(args);
}

void log_mute(void)
{
    is_muted = true;
}

void log_from_signal(const char *text)
{
    write_line(LEVEL_ERROR, text);
}
