/* The log: one line to standard error for each event. It never holds a prompt, an answer or a secret. */
#ifndef SLMD_UTIL_LOG_H
#define SLMD_UTIL_LOG_H

enum log_level { LEVEL_ERROR = 3, LEVEL_WARNING = 4, LEVEL_INFO = 6 }; /* syslog's numbers */

/* Finds out whether the journal is listening. Before threads start. */
void log_init(void);
/* Past 100 lines in 10 s, all but errors are left out, and the next line says how many. */
void log_line(enum log_level level, const char *fmt, ...) __attribute__((format(printf, 2, 3)));
/* For what can happen in floods: silent for a minute after each line. *next_ms starts at 0. */
void log_seldom(double *next_ms, const char *fmt, ...) __attribute__((format(printf, 2, 3)));
/* For a forked child: nothing more is written. */
void log_mute(void);
/* An error line from a signal handler. */
void log_from_signal(const char *text);

#endif
