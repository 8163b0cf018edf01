/* Starting and failing: the command line, --check, exit statuses, the service manager and the model file. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/fake_systemd.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

static const char *configure_without_broker(const char *model, const char *yaml)
{
    return daemon_configure(model, broker_new(NULL).url, yaml);
}

static struct support_result check(const char *model, const char *yaml)
{
    return support_run("%s -c %s --check", support_program("slmd"), configure_without_broker(model, yaml));
}

static void test_command_line(void **state)
{
    (void)state;
    const char *slmd = support_program("slmd");
    support_assert_contains(support_run("%s --help", slmd).out, "--check");
    support_assert_contains(support_run("%s --version", slmd).out, "slmd 0.");
    assert_int_equal(support_run("%s", slmd).status, 2);
    assert_int_equal(support_run("%s -c a b", slmd).status, 2);
    assert_int_equal(support_run("%s -c a --chick", slmd).status, 2);
    assert_int_equal(support_run("%s -c %s", slmd, support_scratch("absent.yaml")).status, 78);
    struct support_result result = support_run("%s -c /dev/null", slmd);
    assert_int_equal(result.status, 78);
    support_assert_contains(result.err, "model.path: is required");
}

static const char *edited_model(const char *name, const char *filter)
{
    const char *path = support_scratch(name);
    assert_int_equal(
        support_run("LC_ALL=C %s <%s >%s", filter, support_tiny_model("qwen3", "f32"), path).status, 0);
    return path;
}

static void test_check_exits_as_a_start_does(void **state)
{
    (void)state;
    const char *model = support_tiny_model("qwen3", "f32");
    const struct {
        const char *model, *yaml;
        int status;
        const char *message;
    } cases[] = {
        { model, "memory.limt: 1G", 78,
          "slmd.yaml:5: memory.limt: unknown key; the nearest known key is memory.limit" },
        { model, "memory.limit: 8MiB", 78, "slmd.yaml:5: memory.limit: " },
        { model, "model.context: 100000", 78, "slmd.yaml:5: model.context: " },
        { model, support_format("generation.system: '%0500d'\nmodel.context: 64", 0), 78,
          "slmd.yaml:5: generation.system: the prompt has " },
        { model, "mqtt.pool: " TEST_NODE, 78, "slmd.yaml:5: mqtt.pool: must differ" },
        { model, "mqtt.tls.ca_file: ca.pem", 78, "slmd.yaml:5: mqtt.tls.ca_file: is set, but" },
        { model, "mqtt.username: a\nmqtt.password_file: absent", 1,
          "slmd.yaml:6: mqtt.password_file: cannot read" },
        { support_scratch("absent.gguf"), "", 1, "No such file" },
        { edited_model("half.gguf", "head -c 200000"), "", 1, "slmd.yaml:2: model.path: " },
        { "Makefile", "", 1, "GGUF" },
        { edited_model("mamba.gguf", "sed s/qwen3/mamba/g"), "", 1, "mamba" },
        { edited_model("odd.gguf", "sed s/endfor/endfur/g"), "", 78, "chat_format" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *path = configure_without_broker(cases[i].model, cases[i].yaml);
        for (int starts = 0; starts < 2; starts++) {
            struct support_result result =
                support_run("timeout 60 %s -c %s %s", support_program("slmd"), path, starts ? "" : "--check");
            support_assert_contains(result.err, cases[i].message);
            assert_int_equal(result.status, cases[i].status);
        }
    }
    assert_int_equal(check(support_scratch("odd.gguf"), "generation.raw: true").status, 0);
}

static long number_after(const char *text, const char *label)
{
    support_assert_contains(text, label);
    return strtol(strstr(text, label) + strlen(label), NULL, 10);
}

static void test_smallest_limit_is_exact_and_context_shrinks(void **state)
{
    (void)state;
    const char *model = support_tiny_model("qwen3", "f32");
    const char *plan = check(model, "model.context: 4096").out;
    support_assert_contains(plan, "outbox");
    long smallest_mib = number_after(plan, "with these settings is ");
    assert_int_equal(
        check(model, support_format("model.context: 4096\nmemory.limit: %ldM", smallest_mib)).status, 0);
    const char *too_small = support_format("memory.limit: %ldM\n", smallest_mib - 1);
    assert_int_equal(check(model, support_format("%smodel.context: 4096", too_small)).status, 78);

    struct support_result shrunk = check(model, too_small);
    assert_int_equal(shrunk.status, 0);
    assert_in_range(number_after(shrunk.out, "context "), 512, 4095);
}

static void test_ready_without_a_broker(void **state)
{
    struct rig *rig = *state;
    for (int is_abstract = 0; is_abstract < 2; is_abstract++) {
        struct fake_systemd manager = fake_systemd_open(is_abstract);
        rig->daemon = daemon_spawn(configure_without_broker(support_tiny_model("qwen3", "f32"), ""),
                                   manager.environment);
        fake_systemd_await(&manager, "READY=1");
        kill(rig->daemon.pid, SIGHUP);
        fake_systemd_await(&manager, "RELOADING=1");
        fake_systemd_await(&manager, "READY=1");
        kill(rig->daemon.pid, SIGTERM);
        fake_systemd_await(&manager, "STOPPING=1");
        daemon_stop(&rig->daemon);
        fake_systemd_close(&manager);
    }
}

static void test_journal_gets_levels(void **state)
{
    (void)state;
    const char *log = support_scratch("journal");
    support_run("touch %s; JOURNAL_STREAM=$(stat -c %%d:%%i %s) %s -c /dev/null 2>>%s", log, log,
                support_program("slmd"), log);
    assert_string_equal(support_read_file(log, NULL), "<3>/dev/null: model.path: is required\n");
}

static void test_model_may_be_renamed_but_not_overwritten(void **state)
{
    const char *model = support_endless_model(false), *kept = support_scratch("kept.gguf");
    struct rig *rig = rig_start(state, model, "");
    assert_int_equal(link(model, kept), 0);
    assert_int_equal(rename(support_endless_model(true), model), 0);
    rig_assert_serving(rig);

    assert_int_equal(support_run("cp %s %s", model, kept).status, 0);
    rig_send(rig, "1", "\"prompt\": \"hi\"");
    assert_int_equal(daemon_end(&rig->daemon, 0), 1);
    support_assert_contains(daemon_await_status(&rig->broker, "down").payload, "the model file was changed");
}

/* systemd-analyze only warns of a misspelt key, so it must say nothing at all. */
static void test_unit_is_valid_and_sandboxed(void **state)
{
    (void)state;
    if (support_run("command -v systemd-analyze").status != 0) {
        print_message("skipped: systemd-analyze is not installed\n");
        skip();
    }
    const char *unit = support_scratch("slmd.service");
    support_run("sed \"s|/usr/local/bin/slmd|$(realpath %s)|\" systemd/slmd.service >%s",
                support_program("slmd"), unit);
    assert_string_equal(support_run("systemd-analyze verify --man=no %s 2>&1 | grep slmd", unit).out, "");
    assert_int_equal(support_run("systemd-analyze security --offline=true --threshold=20 %s", unit).status,
                     0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_command_line),
        cmocka_unit_test(test_check_exits_as_a_start_does),
        cmocka_unit_test(test_smallest_limit_is_exact_and_context_shrinks),
        RIG_TEST(test_ready_without_a_broker),
        cmocka_unit_test(test_journal_gets_levels),
        RIG_TEST(test_model_may_be_renamed_but_not_overwritten),
        cmocka_unit_test(test_unit_is_valid_and_sandboxed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
