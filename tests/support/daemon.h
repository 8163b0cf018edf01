/* The real slmd, as a child process that is stopped at exit if a test leaves it running. */
#ifndef TESTS_DAEMON_H
#define TESTS_DAEMON_H

#include "tests/support/broker.h"

#define TEST_NODE "gw"
#define TEST_BASE "slm/gw"

struct test_daemon {
    pid_t pid; /* 0 once it has ended */
    const char *config_path, *log_path;
};

/* Writes a configuration with TEST_NODE, the model, one thread and the broker's URL, followed by `yaml`. That
 * may begin with another `node:`, and add to those sections with dotted keys: "model.context:
 * 64\nmqtt.version: 3.1.1\n". */
const char *daemon_configure(const char *model, const char *url, const char *yaml);
/* Starts it and waits for nothing. `environment` is NULL, or NAME=VALUE words for the shell. Each
 * configuration file has a state directory of its own. */
struct test_daemon daemon_spawn(const char *config_path, const char *environment);
/* Waits for that retained status: "up" or "down". */
struct test_message daemon_await_node(const struct test_broker *broker, const char *node, const char *status);
/* The same of TEST_NODE. */
struct test_message daemon_await_status(const struct test_broker *broker, const char *status);
/* All three, on the broker's first port. */
struct test_daemon daemon_start(const struct test_broker *broker, const char *model, const char *yaml);
/* Waits until the log holds the text. */
void daemon_await_log(const struct test_daemon *daemon, const char *text);
/* Sends the signal, unless it is 0, and returns the exit status, or 128 plus the signal that ended it. */
int daemon_end(struct test_daemon *daemon, int signal_number);
/* SIGTERM, which must end it with status 0. Does nothing if it has ended. */
void daemon_stop(struct test_daemon *daemon);

#endif
