/* Running Mosquitto, and making the files that its logins need. */
#include "tests/support/broker.h"

#include <pwd.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/process.h"

struct test_broker broker_new(const char *settings)
{
    struct test_broker broker = {
        .port = support_free_port(),
        .second_port = support_free_port(),
        .config_path = process_new_file("mosquitto.conf"),
        .log_path = process_new_file("mosquitto.log"),
    };
    broker.url = support_format("tcp://127.0.0.1:%d", broker.port);
    broker_configure(&broker, settings);
    return broker;
}

void broker_configure(struct test_broker *broker, const char *settings)
{
    /* Started by root, it would become another user, who could not read the scratch directory. */
    const struct passwd *user = getpwuid(geteuid());
    const char *text =
        support_format("user %s\nper_listener_settings true\nset_tcp_nodelay true\n"
                       "max_queued_messages 100000\nlistener %d 127.0.0.1\nallow_anonymous true\n"
                       "listener %d 127.0.0.1\n%s\n",
                       user ? user->pw_name : "nobody", broker->port, broker->second_port,
                       settings ? settings : "allow_anonymous true");
    support_write_file(broker->config_path, text, strlen(text));
}

void broker_start(struct test_broker *broker)
{
    support_write_file(broker->log_path, "", 0);
    broker->pid =
        process_spawn(support_format("env PATH=\"$PATH:/usr/sbin\" mosquitto -c %s", broker->config_path),
                      broker->log_path);
    for (double start_ms = monotonic_ms(); !strstr(support_read_file(broker->log_path, NULL), " running");) {
        if (waitpid(broker->pid, NULL, WNOHANG) != 0 || !process_keep_waiting(start_ms))
            fail_msg("mosquitto does not start:\n%s", support_read_file(broker->log_path, NULL));
    }
}

void broker_stop(struct test_broker *broker)
{
    if (broker->pid)
        process_end(broker->pid, SIGKILL);
    broker->pid = 0;
}

static void run_or_fail(const char *command)
{
    struct support_result result = support_run("cd %s && %s", support_scratch("."), command);
    if (result.status != 0)
        fail_msg("%s:\n%s", command, result.err);
}

static void make_certificate(const char *name, const char *options)
{
    run_or_fail(support_format("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
                               "-subj /CN=%s -keyout %s.key -out %s.pem %s",
                               name, name, name, options));
}

void broker_make_certificates(void)
{
#define SIGNED "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    if (access(support_scratch("ca.pem"), F_OK) == 0)
        return;
    make_certificate("ca", "");
    make_certificate("other_ca", "");
    make_certificate("server", SIGNED " -addext subjectAltName=DNS:localhost,IP:127.0.0.1");
    make_certificate("stranger", SIGNED " -addext subjectAltName=DNS:stranger.invalid");
    make_certificate("client", SIGNED);
}

const char *broker_tls_settings(const char *name)
{
    broker_make_certificates();
    const char *stem = support_scratch(name);
    return support_format("allow_anonymous true\ncafile %s\ncertfile %s.pem\nkeyfile %s.key\n",
                          support_scratch("ca.pem"), stem, stem);
}

const char *broker_make_passwords(const char *users, const char *password)
{
    const char *path = process_new_file("passwords");
    support_write_file(path, "", 0);
    run_or_fail(support_format("for user in %s; do mosquitto_passwd -b %s $user '%s' || exit; done", users,
                               path, password));
    return path;
}
