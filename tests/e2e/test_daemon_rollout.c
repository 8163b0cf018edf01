/* Another model file: renamed into place and reloaded, or written over the one in use. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"
#include "tests/support/reloading.h"

#define ONE_AT_A_TIME ENDLESS_CONFIG "queue.parallel: 1\n"
#define OLD_NAME "tiny-qwen3"
#define NEW_NAME "tiny-newer"
#define RENAMING "sed s/" OLD_NAME "/" NEW_NAME "/"

/* Renames an endless model, passed through the filter, into that place. */
static void put_in_place(const char *model, const char *filter)
{
    assert_int_equal(support_run("LC_ALL=C %s <%s >%s.new && mv %s.new %s", filter,
                                 support_endless_model(false), model, model, model)
                         .status,
                     0);
}

static void expect_from(struct rig *rig, const char *id, const char *name)
{
    struct test_message final = rig_expect(rig, id, NULL);
    assert_string_equal(message_string(&final, "model"), name);
}

static const char *hash_of(const char *model)
{
    const char *line = support_run("sha256sum %s", model).out;
    assert_true(strlen(line) > 64);
    return support_format("%.64s", line);
}

static struct rig *start_occupied(void **state, const char *model)
{
    struct rig *rig = rig_start(state, model, ONE_AT_A_TIME);
    rig_occupy(rig, "long");
    return rig;
}

static void begin_rollout(struct rig *rig, const char *model)
{
    put_in_place(model, RENAMING);
    kill(rig->daemon.pid, SIGHUP);
    daemon_await_log(&rig->daemon, "the model file is another; switching");
}

static void test_earlier_requests_end_on_the_old_model(void **state)
{
    const char *model = support_endless_model(false), *old_hash = hash_of(model);
    struct rig *rig = start_occupied(state, model);
    rig_send(rig, "before", SHORT);
    rig_await_reading(rig);
    begin_rollout(rig, model);
    rig_send(rig, "after", SHORT ", \"priority\": 9");
    reloading_await_info(rig, "model.sha256", old_hash);

    rig_cancel(rig, "long");
    expect_from(rig, "before", OLD_NAME);
    expect_from(rig, "after", NEW_NAME);
    rig_send(rig, "before", SHORT);
    expect_from(rig, "before", NEW_NAME);
    struct test_message info = reloading_await_info(rig, "model.sha256", hash_of(model));
    assert_string_equal(message_string(&info, "model.name"), NEW_NAME);
    int pid = (int)rig->daemon.pid;
    const char *held = support_run("cat /proc/%d/maps; ls -l /proc/%d/fd", pid, pid).out;
    support_assert_contains(held, model);
    assert_null(strstr(held, ".gguf (deleted)"));
}

static void test_link_and_model_keys_are_followed(void **state)
{
    const char *model = support_endless_model(false), *link = process_new_file("model.gguf");
    struct rig *rig = rig_start_broker(state, NULL);
    const char *config = daemon_configure(link, rig->broker.url, "");
    assert_int_equal(symlink(model, link), 0);
    rig->daemon = daemon_spawn(config, NULL);
    daemon_await_status(&rig->broker, "up");
    const char *other = process_new_file("other.gguf");
    put_in_place(other, RENAMING);
    assert_int_equal(support_run("ln -sf %s %s", other, link).status, 0);
    kill(rig->daemon.pid, SIGHUP);
    reloading_await_info(rig, "model.sha256", hash_of(other));

    reloading_apply(rig, model, "model.context: 100000");
    struct test_message info = reloading_await_info(rig, "model.name", OLD_NAME);
    assert_int_equal(message_number(&info, "context"), 100000);
    rig_assert_serving(rig);
}

static void test_bad_model_leaves_the_old_one_serving(void **state)
{
    const char *model = support_endless_model(false);
    struct rig *rig = rig_start(state, model, ENDLESS_CONFIG);
    rig_occupy(rig, "long");
    const char *const cases[][2] = {
        { "head -c 200000", "model.path: " },
        { "sed s/qwen3/mamba/g", "mamba" },
        { "sed s/endfor/endfur/g", "chat_format" },
        { NULL, "No such file" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (cases[i][0])
            put_in_place(model, cases[i][0]);
        else
            assert_int_equal(unlink(model), 0);
        kill(rig->daemon.pid, SIGHUP);
        reloading_await_lines(rig, "reload failed, so the model and the settings stay", (int)i + 1);
        reloading_await_info(rig, "reload_error", cases[i][1]);
        rig_assert_serving(rig);
    }
    rig_cancel(rig, "long");
}

static void test_old_model_returns_if_the_new_one_is_spoilt_after_its_check(void **state)
{
    const char *model = support_endless_model(false), *old_hash = hash_of(model);
    struct rig *rig = start_occupied(state, model);
    begin_rollout(rig, model);
    rig_send(rig, "after", SHORT);
    assert_int_equal(truncate(model, 100000), 0);
    rig_cancel(rig, "long");
    expect_from(rig, "after", OLD_NAME);
    daemon_await_log(&rig->daemon, "the earlier model is loaded again");
    reloading_await_info(rig, "reload_error", "changed");
    reloading_await_info(rig, "model.sha256", old_hash);
}

static void test_stop_during_a_rollout_gives_every_final(void **state)
{
    const char *model = support_endless_model(false);
    struct rig *rig = start_occupied(state, model);
    begin_rollout(rig, model);
    rig_send(rig, "after", SHORT);
    rig_send(rig, "unwanted", "\"prompt\": \"hi\"");
    client_publish(&rig->client, MY_CANCELS, "unwanted");
    rig_expect(rig, "unwanted", "cancelled");
    daemon_stop(&rig->daemon);
    rig_expect(rig, "long", "shutting_down");
    rig_expect(rig, "after", "shutting_down");
}

static void skip_without_mlock(void)
{
    if (!rig_has_sanitizer())
        return;
    print_message("skipped: the sanitizer turns mlock into a no-op\n");
    skip();
}

/* The file is bad, so only the check can have unlocked them. */
static void test_locked_weights_make_room_for_the_check(void **state)
{
    skip_without_mlock();
    const char *model = support_endless_model(false);
    struct rig *rig = rig_start(state, model, "memory.lock: true");
    uint64_t locked_bytes = rig_memory(rig, "VmLck");
    assert_true(locked_bytes > 0);
    put_in_place(model, "sed s/endfor/endfur/g");
    pid_t reloader =
        process_spawn(support_format("sh -c 'while kill -HUP %d; do :; done'", (int)rig->daemon.pid),
                      process_new_file("reloader.log"));
    for (double start_ms = monotonic_ms(); rig_memory(rig, "VmLck") > 0;)
        assert_true(process_keep_waiting(start_ms));
    process_end(reloader, SIGKILL);
    daemon_await_log(&rig->daemon, "reload failed");
    for (double start_ms = monotonic_ms(); rig_memory(rig, "VmLck") != locked_bytes;)
        assert_true(process_keep_waiting(start_ms));
    rig_assert_serving(rig);
}

static void test_lock_that_is_not_allowed_fails_only_the_reload(void **state)
{
    skip_without_mlock();
    const char *model = support_endless_model(false);
    struct rig *rig = rig_start_broker(state, NULL);
    rig->daemon = daemon_spawn(daemon_configure(model, rig->broker.url, ""),
                               support_format("prlimit --memlock=4096 %s",
                                              geteuid() == 0 ? "setpriv --bounding-set=-ipc_lock" : ""));
    daemon_await_status(&rig->broker, "up");
    reloading_send(rig, model, "memory.lock: true");
    daemon_await_log(&rig->daemon, "the model and the settings stay as they were: cannot lock");
    rig_assert_serving(rig);
}

/* Size and time are as they were, as after `cp -p` of a file from a reproducible build. */
static void test_overwriting_is_noticed_though_the_time_is_put_back(void **state)
{
    const char *model = support_endless_model(false), *other = support_endless_model(true);
    struct rig *rig = rig_start(state, model, "");
    kill(rig->daemon.pid, SIGSTOP);
    assert_int_equal(support_run("touch -r %s %s && cp -p %s %s", model, other, other, model).status, 0);
    kill(rig->daemon.pid, SIGCONT);
    rig_send(rig, "1", SHORT);
    assert_int_equal(daemon_end(&rig->daemon, 0), 1);
    support_assert_contains(daemon_await_status(&rig->broker, "down").payload, "the model file was changed");
}

/* First with no hash to go by, if the machine is slow, and then with one. */
static void test_only_changed_content_matters(void **state)
{
    const char *model = support_endless_model(false);
    struct rig *rig = rig_start(state, model, "");
    assert_int_equal(support_run("touch %s", model).status, 0);
    rig_assert_serving(rig);
    reloading_await_info(rig, "model.sha256", hash_of(model));
    assert_int_equal(
        support_run("f=%s; chmod 600 $f && touch -m -d yesterday $f && printf GGUF 1<>$f", model).status, 0);
    rig_assert_serving(rig);
    assert_int_equal(support_run("printf X 1<>%s", model).status, 0);
    rig_send(rig, "1", SHORT);
    assert_int_equal(daemon_end(&rig->daemon, 0), 1);
}

/* A reload from a FIFO holds the worker between its look at the file and the next pass, so that pass runs on
 * the harmed file. The text so far must be what the whole file gives. */
static void assert_harm_yields_no_wrong_text(void **state, const char *command)
{
    const char *model = support_endless_model(false), *kept = support_endless_model(false);
    struct rig *rig = rig_start(state, model, ENDLESS_CONFIG "telemetry.interval: 200ms");
    rig_send(rig, "long", ENDLESS_REQUEST ", \"stream\": false");
    rig_send(rig, "beside", "\"prompt\": \"go\", \"max_tokens\": 300, \"stream\": false");
    rig_expect(rig, "beside", NULL);
    rig_await_telemetry(rig, "active_requests", 1);
    const char *config = rig->daemon.config_path;
    assert_int_equal(
        support_run("c=%s f=%s; mv $c $c.kept && mkfifo $c && kill -HUP %d && exec 3>$c && %s && "
                    "echo '[' >&3 && mv $c.kept $c",
                    config, model, (int)rig->daemon.pid, command)
            .status,
        0);
    struct test_message final = rig_expect(rig, "long", "shutting_down");
    assert_int_equal(daemon_end(&rig->daemon, 0), 1);
    support_assert_contains(support_read_file(rig->daemon.log_path, NULL), "slmd: the model file ");
    support_assert_contains(daemon_await_status(&rig->broker, "down").payload, "the model file ");

    assert_int_equal(support_run("cp %s %s", kept, model).status, 0);
    rig->daemon = daemon_spawn(rig->daemon.config_path, NULL);
    daemon_await_status(&rig->broker, "up");
    const char *text = message_string(&final, "text");
    rig_send(rig, "again", support_format("\"prompt\": \"go\", \"max_tokens\": %zu", strlen(text)));
    struct test_message again = rig_expect(rig, "again", NULL);
    assert_int_equal(strncmp(message_string(&again, "text"), text, strlen(text)), 0);
}

static void test_truncation_under_an_answer(void **state)
{
    assert_harm_yields_no_wrong_text(state, "truncate -s 0 $f");
}

static void test_overwriting_under_an_answer(void **state)
{
    assert_harm_yields_no_wrong_text(state, "tr '\\074\\075' '\\275\\274' <$f 1<>$f");
}

static struct support_result try_start(const char *wrapper, const char *model)
{
    return support_run("timeout 60 %s %s -c %s --check", wrapper, support_program("slmd"),
                       daemon_configure(model, broker_new(NULL).url, ""));
}

static void assert_told_to_wait(struct support_result result)
{
    support_assert_contains(result.err, "is still being written");
    assert_int_equal(result.status, 1);
}

static void test_start_refuses_a_file_with_a_writer(void **state)
{
    (void)state;
    const char *model = support_endless_model(false);
    int fd = open(model, O_WRONLY | O_CLOEXEC);
    assert_told_to_wait(try_start("", model));
    close(fd);
    assert_int_equal(try_start("", model).status, 0);
}

/* As under the unit, the file is another user's, so the kernel does not tell of its writer. */
static void test_start_refuses_a_strangers_file_that_is_changing(void **state)
{
    (void)state;
    const char *model = support_endless_model(false), *wrapper = "setpriv --bounding-set=-lease";
    if (support_run("chown 65534 %s && %s true", model, wrapper).status != 0) {
        print_message("skipped: it needs root\n");
        skip();
    }
    pid_t writer = process_spawn(support_format("sh -c 'while printf G 1<>%s; do sleep 0.05; done'", model),
                                 process_new_file("writer.log"));
    assert_int_equal(utimensat(AT_FDCWD, model, NULL, 0), 0);
    struct support_result result = try_start(wrapper, model);
    process_end(writer, SIGKILL);
    assert_told_to_wait(result);
    assert_int_equal(try_start(wrapper, model).status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_earlier_requests_end_on_the_old_model),
        RIG_TEST(test_link_and_model_keys_are_followed),
        RIG_TEST(test_bad_model_leaves_the_old_one_serving),
        RIG_TEST(test_old_model_returns_if_the_new_one_is_spoilt_after_its_check),
        RIG_TEST(test_stop_during_a_rollout_gives_every_final),
        RIG_TEST(test_locked_weights_make_room_for_the_check),
        RIG_TEST(test_lock_that_is_not_allowed_fails_only_the_reload),
        RIG_TEST(test_overwriting_is_noticed_though_the_time_is_put_back),
        RIG_TEST(test_only_changed_content_matters),
        RIG_TEST(test_truncation_under_an_answer),
        RIG_TEST(test_overwriting_under_an_answer),
        cmocka_unit_test(test_start_refuses_a_file_with_a_writer),
        cmocka_unit_test(test_start_refuses_a_strangers_file_that_is_changing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
