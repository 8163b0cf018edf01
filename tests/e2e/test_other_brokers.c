/* The same daemon on Mosquitto, NATS and amqtt. */
#include <stdlib.h>
#include <string.h>

#include "daemon/front/intake.h"
#include "tests/support/any_broker.h"

static const char *write_settings(const struct rig *rig, const char *text)
{
    support_write_file(rig->broker.config_path, text, strlen(text));
    return rig->broker.config_path;
}

static void test_mosquitto(void **state)
{
    struct rig *rig = *state;
    rig->broker = broker_new(NULL);
    broker_start(&rig->broker);
    any_broker_check(rig, (struct broker_traits){ '.', ' ', .has_version_5 = true, .has_sharing = true });
}

static void test_nats(void **state)
{
    struct rig *rig = *state;
    rig->broker = broker_new(NULL);
    const char *settings =
        support_format("server_name: test\nlisten: 127.0.0.1:%d\njetstream {store_dir: '%s'}\n"
                       "mqtt {listen: 127.0.0.1:%d}\n",
                       rig->broker.second_port, support_scratch("nats"), rig->broker.port);
    any_broker_start(
        rig, support_format("env PATH=\"$PATH:/usr/sbin\" nats-server -c %s", write_settings(rig, settings)),
        "Server is ready");
    bool takes_dots = support_run("grep -q 'Version: *2\\.[0-9]\\.' %s", rig->broker.log_path).status != 0;
    any_broker_check(rig, (struct broker_traits){ .dot = takes_dots ? '.' : '_', .space = '_' });
}

static void test_amqtt(void **state)
{
    struct rig *rig = *state;
    rig->broker = broker_new(NULL);
    const char *settings = support_format(
        "listeners: {default: {type: tcp, bind: '127.0.0.1:%d'}}\n"
        "plugins: {amqtt.plugins.authentication.AnonymousAuthPlugin: {allow_anonymous: true}}\n",
        rig->broker.port);
    any_broker_start(rig,
                     support_format("%s -m amqtt.scripts.broker_script -c %s", support_python(),
                                    write_settings(rig, settings)),
                     "Starting session");
    any_broker_check(rig,
                     (struct broker_traits){ '.', ' ', .forgets_sessions = true /* of anonymous clients */,
                                             .is_slow_to_connect = true });
}

static bool has_bare_request_filter(const char *url)
{
    struct config config;
    struct error err;
    assert_int_equal(config_load(&config, daemon_configure("model.gguf", url, ""), &err), 0);
    size_t n_filters;
    struct mqtt_filter *filters = intake_filters(&config, &n_filters);
    bool is_there = false;
    for (size_t i = 0; i < n_filters; i++)
        is_there |= strcmp(filters[i].text, TEST_BASE "/request") == 0;
    free(filters);
    config_free(&config);
    return is_there;
}

/* This connects to nothing. */
static void test_only_aws_gets_a_filter_for_the_bare_topic(void **state)
{
    (void)state;
    assert_true(has_bare_request_filter("ssl://example-ats.iot.eu-west-1.amazonaws.com"));
    assert_false(has_bare_request_filter("ssl://example.mq.eu-west-1.amazonaws.com"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_mosquitto),
        RIG_TEST(test_nats),
        RIG_TEST(test_amqtt),
        cmocka_unit_test(test_only_aws_gets_a_filter_for_the_bare_topic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
