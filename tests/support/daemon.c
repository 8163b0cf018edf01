/* Running slmd under test. */
#include "tests/support/daemon.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/util.h"
#include "tests/support/process.h"

const char *daemon_configure(const char *model, const char *url, const char *yaml)
{
    char *absolute = realpath(model, NULL);
    const char *text = support_format("%smodel.path: %s\n%smqtt.broker: %s\n%s\n",
                                      strncmp(yaml, "node:", 5) == 0 ? "" : "node: " TEST_NODE "\n",
                                      absolute ? absolute : model,
                                      strstr(yaml, "model.threads") ? "" : "model.threads: 1\n", url, yaml);
    free(absolute);
    const char *path = process_new_file("slmd.yaml");
    support_write_file(path, text, strlen(text));
    return path;
}

struct test_daemon daemon_spawn(const char *config_path, const char *environment)
{
    struct test_daemon daemon = { .config_path = config_path, .log_path = process_new_file("slmd.log") };
    daemon.pid =
        process_spawn(support_format("env XDG_STATE_HOME=%s.state %s %s -c %s", config_path,
                                     environment ? environment : "", support_program("slmd"), config_path),
                      daemon.log_path);
    return daemon;
}

struct test_message daemon_await_node(const struct test_broker *broker, const char *node, const char *status)
{
    struct test_client client = client_open(broker, true, support_format("slm/%s/status", node));
    struct test_message message;
    do
        message = client_receive(&client);
    while (strcmp(message_string(&message, "status"), status) != 0);
    client_close(&client);
    return message;
}

struct test_message daemon_await_status(const struct test_broker *broker, const char *status)
{
    return daemon_await_node(broker, TEST_NODE, status);
}

struct test_daemon daemon_start(const struct test_broker *broker, const char *model, const char *yaml)
{
    struct test_daemon daemon = daemon_spawn(daemon_configure(model, broker->url, yaml), NULL);
    daemon_await_log(&daemon, "ready");
    daemon_await_status(broker, "up");
    return daemon;
}

static bool has_ended(pid_t pid)
{
    siginfo_t info = { .si_pid = 0 };
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

void daemon_await_log(const struct test_daemon *daemon, const char *text)
{
    /* A real model reads its tasks' prompts before it is ready, which takes long on a busy machine. */
    for (double start_ms = monotonic_ms() + (strcmp(text, "ready") == 0 ? PATIENCE_MS : 0);;) {
        bool ended = has_ended(daemon->pid);
        const char *log = support_read_file(daemon->log_path, NULL);
        if (strstr(log, text))
            return;
        if (ended || !process_keep_waiting(start_ms))
            fail_msg("slmd never logged '%s':\n%s", text, log);
    }
}

int daemon_end(struct test_daemon *daemon, int signal_number)
{
    int status = process_end(daemon->pid, signal_number);
    daemon->pid = 0;
    const char *log = support_read_file(daemon->log_path, NULL);
    if (strstr(log, "Sanitizer") || strstr(log, "runtime error:"))
        fail_msg("%s", log);
    return status;
}

void daemon_stop(struct test_daemon *daemon)
{
    int status = daemon->pid ? daemon_end(daemon, SIGTERM) : 0;
    if (status != 0)
        fail_msg("slmd ended with status %d:\n%s", status, support_read_file(daemon->log_path, NULL));
}
