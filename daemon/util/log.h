/* The log: one line to standard error for each event. It never holds a prompt, an answer or a secret. */
#ifndef SLMD_UTIL_LOG_H
#define SLMD_UTIL_LOG_H

enum log_level { LEVEL_ERROR = 3, LEVEL_WARNING = 4, LEVEL_INFO = 6 }; /* syslog's numbers */

/* Finds out what standard error is. Before threads start. */
void log_init(void);
/* Never waits for the reader. A line that finds no room is left out, as are all but errors past 100 lines in
 * 10 s, and a later line says how many. */
void log_line(enum log_level level, const char *fmt, ...) __attribute__((format(printf, 2, 3)));
/* For what can happen in floods: silent for a minute after each line. *next_ms starts at 0. */
void log_seldom(double *next_ms, const char *fmt, ...) __attribute__((format(printf, 2, 3)));
/* For a forked child: nothing more is written. */
void log_mute(void);
/* An error line from a signal handler. */
void log_from_signal(const char *text);

#endif
