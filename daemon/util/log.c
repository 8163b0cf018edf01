/* Writing log lines. The journal adds the time and the program's name, and takes "<3>" for a level. */
#include "daemon/util/log.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/util.h"

#define SELDOM_MS 60000
#define WINDOW_MS 10000
#define WINDOW_LINES 100

static bool to_journal, to_socket, is_muted;
static int log_fd = STDERR_FILENO;

static struct {
    pthread_mutex_t lock;
    double end_ms;
    size_t n_warnings, n_notes; /* apart, so that a flood of the one does not hide "ready" or "reloaded" */
    size_t n_left_out;          /* in this window, for being too many */
    size_t n_dropped;           /* not yet told of: those of earlier windows, and those that found no room */
} window = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* A pipe or a terminal is opened anew, since O_NONBLOCK on the inherited descriptor would reach the parent
 * too. Children inherit JOURNAL_STREAM, so it counts only if it names our standard error. */
void log_init(void)
{
    struct stat status;
    if (fstat(STDERR_FILENO, &status) != 0)
        return;
    to_socket = S_ISSOCK(status.st_mode);
    if (S_ISFIFO(status.st_mode) || isatty(STDERR_FILENO)) {
        int fd = open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        log_fd = fd >= 0 ? fd : STDERR_FILENO;
    }
    const char *stream = getenv("JOURNAL_STREAM");
    char own[64];
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    to_journal = stream && strcmp(stream, own) == 0;
}

/* One write, or none if it would wait. The poll is for another user's pipe, which cannot be opened anew. */
static bool write_line(enum log_level level, const char *text)
{
    char journal_prefix[] = { '<', (char)('0' + level), '>', '\0' };
    const char *prefix = to_journal ? journal_prefix : level == LEVEL_WARNING ? "slmd: warning: " : "slmd: ";
    struct iovec parts[] = { { (char *)prefix, strlen(prefix) },
                             { (char *)text, strlen(text) },
                             { "\n", 1 } };
    struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT_OF(parts) };
    if (to_socket)
        return sendmsg(log_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    struct pollfd room = { .fd = log_fd, .events = POLLOUT };
    return poll(&room, 1, 0) == 1 && writev(log_fd, parts, COUNT_OF(parts)) > 0;
}

static bool is_within_rate(enum log_level level)
{
    if (monotonic_ms() >= window.end_ms) {
        window.n_dropped += window.n_left_out;
        window.n_warnings = window.n_notes = window.n_left_out = 0;
        window.end_ms = monotonic_ms() + WINDOW_MS;
    }
    size_t *n_lines = level == LEVEL_WARNING ? &window.n_warnings : &window.n_notes;
    bool passes = level == LEVEL_ERROR || ++*n_lines <= WINDOW_LINES;
    window.n_left_out += !passes;
    return passes;
}

static void tell_of_dropped_lines(void)
{
    char text[64];
    snprintf(text, sizeof text, "%zu lines were left out of the log", window.n_dropped);
    if (window.n_dropped > 0 && write_line(LEVEL_WARNING, text))
        window.n_dropped = 0;
}

__attribute__((format(printf, 2, 0))) static void format_line(enum log_level level, const char *fmt,
                                                              va_list args)
{
    if (is_muted)
        return;
    char text[1024];
    vsnprintf(text, sizeof text, fmt, args);
    for (char *c = text; *c; c++) {
        if ((unsigned char)*c < ' ')
            *c = '?';
    }
    pthread_mutex_lock(&window.lock);
    if (is_within_rate(level)) {
        tell_of_dropped_lines();
        window.n_dropped += !write_line(level, text);
    }
    pthread_mutex_unlock(&window.lock);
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
