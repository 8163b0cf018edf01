/* The same daemon on RabbitMQ, which `make test-slow` fetches from conda-forge. */
#include <signal.h>
#include <string.h>

#include "tests/support/any_broker.h"
#include "tests/support/process.h"

static void write_text(const char *name, const char *text)
{
    support_write_file(support_scratch(name), text, strlen(text));
}

/* Erlang would leave a port mapper of its own behind, so one is started here. */
static void test_rabbitmq(void **state)
{
    struct rig *rig = *state;
    const char *root = support_download("rabbitmq"), *home = support_scratch(".");
    rig->broker = broker_new(NULL);
    write_text("plugins", "[rabbitmq_mqtt].\n");
    write_text("rabbitmq.conf", support_format("listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:%d\n"
                                               "distribution.listener.interface = 127.0.0.1\n",
                                               rig->broker.port));
    const char *env =
        support_format("env -C %s HOME=%s PATH=%s/bin:\"$PATH\" ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=%d "
                       "RABBITMQ_DIST_PORT=%d "
                       "RABBITMQ_NODENAME=test@localhost RABBITMQ_CONFIG_FILE=rabbitmq.conf "
                       "RABBITMQ_ENABLED_PLUGINS_FILE=plugins "
                       "RABBITMQ_MNESIA_BASE=data RABBITMQ_LOG_BASE=. RABBITMQ_LOGS=- RABBITMQ_ALLOW_INPUT=1 "
                       "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+S 1:1 +sbwt none -start_epmd false -noinput'",
                       home, home, root, support_free_port(), rig->broker.second_port);
    pid_t mapper = process_spawn(support_format("%s epmd", env), process_new_file("epmd.log"));
    any_broker_start(rig, support_format("%s %s/lib/rabbitmq/sbin/rabbitmq-server", env, root),
                     "Server startup complete");
    any_broker_check(rig, (struct broker_traits){ '/', ' ', .has_version_5 = true });
    process_end(mapper, SIGKILL);
}

int main(void)
{
    const struct CMUnitTest tests[] = { RIG_TEST(test_rabbitmq) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
