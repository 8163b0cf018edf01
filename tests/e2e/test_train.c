/* slmctl train on a tiny model, and the daemon with what it wrote. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/process.h"
#include "tests/support/reloading.h"
#include "tests/support/tiny.h"

#define TOOLS                                                                                                \
    "tools: [{name: run, parameters: {properties: {what: {type: string}, rpm: {type: integer, maximum: "     \
    "3000}}}}, {name: stop}]"
#define LABELS "schema: {type: object, properties: {is: {enum: [odd, even]}}, required: [is]}"
#define TASKS "tasks:\n  command: {" TOOLS "}\n  parity: {" LABELS "}\n"

static const char *model(void)
{
    return support_tiny_model("qwen3", "q8_0");
}

static const char *write_cases(const char *cases)
{
    const char *path = process_new_file(".jsonl");
    support_write_file(path, double_quotes(cases), strlen(cases));
    return path;
}

/* `greeting` is what wants no call. */
static const char *commands(const char *greeting)
{
    const char *cases = "";
    for (int i = 0; i < 30; i++) {
        const char *what = support_format("%c%cx", 'a' + i % 26, 'a' + i / 3);
        cases = support_format("%s{'input': 'run the %s at %d rpm', 'expected': {'name': 'run', 'arguments': "
                               "{'rpm': %d, 'what': '%s'}}}\n"
                               "{'input': 'halt line %d now', 'expected': {'name': 'stop'}}\n{'input': '%s "
                               "%d', 'expected': []}\n",
                               cases, what, 70 * i, 70 * i, what, i, greeting, i);
    }
    return cases;
}

/* Labels that nothing can learn, so that every method is tried. */
static const char *noise(int n_cases)
{
    const char *cases = "";
    uint64_t seed = 1;
    for (int i = 0; i < n_cases; i++)
        cases = support_format("%s{'input': '%d', 'expected': {'is': '%s'}}\n", cases, i,
                               support_random(&seed) >> 31 ? "odd" : "even");
    return cases;
}

static const char *train_command(const char *model_path, const char *task, const char *output,
                                 const char *options, const char *cases)
{
    return support_format("%s train -c %s --task %s -o %s %s %s", support_program("slmctl"),
                          daemon_configure(model_path, "tcp://127.0.0.1:1", TASKS), task, output, options,
                          write_cases(cases));
}

static struct support_result train(const char *task, const char *output, const char *options,
                                   const char *cases)
{
    struct support_result result = support_run("%s", train_command(model(), task, output, options, cases));
    if (result.status != 0)
        fail_msg("%s", result.err);
    return result;
}

static void test_a_trained_task_is_served_and_reloaded(void **state)
{
    const char *adapter = support_scratch("command.gguf");
    struct support_result result = train("command", adapter, "", commands("good morning"));
    support_assert_contains(result.out, "always the commonest answer");
    support_assert_contains(result.out, "before training");
    support_assert_contains(result.out, "after training                 13 of 13   100%");
    support_assert_contains(result.err, "MiB");

    const char *yaml = support_format("tasks:\n  command: {" TOOLS ", adapter: %s}\n", adapter);
    struct rig *rig = rig_start_broker(state, NULL);
    uint64_t limit_bytes = rig_start_at_smallest_limit(rig, model(), rig->broker.url, yaml);
    struct test_message done = rig_ask(rig, "'task': 'command', 'prompt': 'run the mixer at 1234 rpm'", NULL);
    support_assert_contains(done.payload,
                            double_quotes("'name': 'run', 'arguments': {'what': 'mixer', 'rpm': 1234}"));
    assert_true(message_number(&done, "certainty") > 0.8);
    struct test_message error =
        rig_ask(rig, "'task': 'command', 'prompt': 'run the mixer at 4500 rpm'", "out_of_range");
    support_assert_contains(message_string(&error, "error.message"), "4500");
    done = rig_ask(rig, "'task': 'command', 'prompt': 'good morning'", NULL);
    assert_null(message_find(&done, "tool_calls"));

    train("command", adapter, "", commands("run along"));
    assert_int_equal(kill(rig->daemon.pid, SIGHUP), 0);
    reloading_await_lines(rig, "reloaded, with", 1);
    struct test_message again = rig_ask(rig, "'task': 'command', 'prompt': 'run along'", NULL);
    assert_null(message_find(&again, "tool_calls"));
    assert_string_not_equal(message_string(&again, "revision"), message_string(&done, "revision"));

    support_write_file(adapter, "damaged", 7);
    assert_int_equal(kill(rig->daemon.pid, SIGHUP), 0);
    reloading_await_lines(rig, "tasks.command.adapter", 1);
    done = rig_ask(rig, "'task': 'command', 'prompt': 'halt line 77'", NULL);
    support_assert_contains(done.payload, "\"stop\"");
    assert_true(rig_has_sanitizer() || rig_memory(rig, "VmHWM") <= limit_bytes);
}

static void test_a_number_is_copied_however_few_the_cases_have(void **state)
{
    (void)state;
    const char *adapter = support_scratch("numbers.gguf"), *cases = "";
    const char *format =
        "{'input': 'run %c at %d rpm', 'expected': {'name': 'run', 'arguments': {'rpm': %d}}}\n";
    for (int i = 0; i < 20; i++)
        cases = support_format("%s%s", cases, support_format(format, 'a' + i, 500 << i % 2, 500 << i % 2));
    train("command", adapter, "", cases);
    assert_int_equal(support_run("%s score -c %s --task command --adapter %s --min-accuracy 1 %s",
                                 support_program("slmctl"),
                                 daemon_configure(model(), "tcp://127.0.0.1:1", TASKS), adapter,
                                 write_cases(support_format(format, 'a', 750, 750)))
                         .status,
                     0);
}

static bool are_equal(const char *path, const char *other_path)
{
    return support_run("cmp %s %s", path, other_path).status == 0;
}

static void test_a_whole_number_is_the_same_with_a_point(void **state)
{
    (void)state;
    const char *cases = "",
               *format = "{'input': '%d', 'expected': {'name': 'run', 'arguments': {'rpm': %s}}}\n";
    for (int i = 0; i < 20; i++)
        cases = support_format("%s%s", cases, support_format(format, i / 2, i % 2 ? "900.0" : "900"));
    const char *err = train("command", support_scratch("point.gguf"), "",
                            support_format("%s{'input': 'hi', 'expected': []}", cases))
                          .err;
    support_assert_contains(err, "Learning from 21 cases");
    assert_null(strstr(err, "contradict"));
}

static void test_the_same_cases_and_seed_give_the_same_file(void **state)
{
    (void)state;
    const char *paths[] = { support_scratch("1.gguf"), support_scratch("2.gguf"), support_scratch("3.gguf") };
    struct support_result first = train("parity", paths[0], "", noise(14));
    struct support_result second = train("parity", paths[1], "--time 1h", noise(14));
    train("parity", paths[2], "--seed 2", noise(14));
    support_assert_contains(first.out, "the tuned model alone");
    assert_memory_equal(strstr(first.err, "to a loss of"), strstr(second.err, "to a loss of"), 18);
    assert_true(are_equal(paths[0], paths[1]));
    assert_false(are_equal(paths[0], paths[2]));
}

static int score(const char *model_path, const char *adapter)
{
    return support_run("%s score -c %s --task parity --adapter %s %s", support_program("slmctl"),
                       daemon_configure(model_path, "tcp://127.0.0.1:1", TASKS), adapter,
                       write_cases(noise(3)))
        .status;
}

static void test_an_interrupt_ends_it_with_a_result(void **state)
{
    (void)state;
    const char *adapter = support_scratch("interrupted.gguf");
    struct test_daemon trainer = { .log_path = process_new_file(".log") };
    trainer.pid = process_spawn(train_command(model(), "parity", adapter, "", noise(300)), trainer.log_path);
    daemon_await_log(&trainer, "Ctrl-C ends that early");
    assert_int_equal(daemon_end(&trainer, SIGINT), 0);
    support_assert_contains(support_read_file(trainer.log_path, NULL), "the tuned model alone");
    assert_int_equal(score(model(), adapter), 0);
}

/* `limits` are shell commands. Returns what it said. */
static const char *fail_to_replace(const char *limits, const char *options, const char *cases)
{
    const char *adapter = process_new_file(".gguf"), *earlier = "tests/recorded/adapter-v1.gguf";
    assert_int_equal(support_run("cp %s %s", earlier, adapter).status, 0);
    struct support_result result =
        support_run("(%s %s)", limits, train_command(model(), "parity", adapter, options, cases));
    assert_int_equal(result.status, 1);
    assert_true(are_equal(adapter, earlier));
    return result.err;
}

static void test_what_was_not_judged_is_not_written(void **state)
{
    (void)state;
    support_assert_contains(fail_to_replace("", "--time 1ms", noise(3000)),
                            "was not written: --time is too short");
}

/* The expected texts are the random model's own, which the classifier cannot foresee. */
static void test_the_model_as_it_is_can_win_but_replaces_nothing(void **state)
{
    (void)state;
    const char *adapter = support_scratch("plain.gguf"), *cases = support_scratch("plain.jsonl");
    const char *slmctl = support_program("slmctl");
    const char *config = daemon_configure(support_tiny_model("lfm2", "q8_0"), "tcp://127.0.0.1:1",
                                          "tasks: {t: {schema: {type: string, pattern: '^[a-z]{8}$'}}}");
    const char *inputs = "";
    for (int i = 0; i < 42; i++)
        inputs =
            support_format("%s{'input': '%c%d', 'expected': 'abcdefgh'}\n", inputs, 'a' + i % 26, 37 * i);
    const char *relabel = "sed -n '/\"input\"/ {s/\"expected\"/\"old\"/; s/\"answer\"/\"expected\"/p}'";
    assert_int_equal(support_run("%s score -c %s --task t --json %s | %s >%s", slmctl, config,
                                 write_cases(inputs), relabel, cases)
                         .status,
                     0);
    const char *command = support_format("%s train -c %s --task t -o %s %s", slmctl, config, adapter, cases);
    support_assert_contains(support_run("%s", command).out, "answers with the model as it is");
    struct support_result again = support_run("%s", command);
    assert_int_equal(again.status, 1);
    support_assert_contains(again.err, "was not replaced");
}

static void test_a_full_disk_is_found_before_training(void **state)
{
    (void)state;
    const char *err = fail_to_replace("trap '' XFSZ; ulimit -f 16;", "", noise(14));
    support_assert_contains(err, "File too large");
    assert_null(strstr(err, "The classifier gets"));
}

static void test_the_epochs_can_be_chosen(void **state)
{
    (void)state;
    support_assert_contains(train("parity", support_scratch("epochs.gguf"), "--epochs 4", noise(14)).err,
                            "(4.0 epochs)");
}

static void test_a_family_without_tuning_gets_the_classifier(void **state)
{
    (void)state;
    const char *adapter = support_scratch("lfm2.gguf"), *lfm2 = support_tiny_model("lfm2", "q8_0");
    struct support_result result = support_run("%s", train_command(lfm2, "parity", adapter, "", noise(14)));
    support_assert_contains(result.err, "not tuned with LoRA: this family's layers cannot be tuned");
    assert_int_equal(score(lfm2, adapter), 0);
    assert_int_equal(score(model(), adapter), 1);
}

static void test_poor_cases_are_named(void **state)
{
    (void)state;
    const char *adapter = support_scratch("poor.gguf");
    const char *cases = support_format(
        "{'input': 'x', 'expected': {'is': 'odd'}}\n{'input': 'y', 'expected': {'is': 'Odd'}}\n"
        "{'input': ' x ', 'expected': {'is': 'even'}}\n%s",
        noise(12));
    const char *err = train("parity", adapter, "--epochs 1", cases).err;
    support_assert_contains(err, "lines 1 and 3 contradict each other");
    support_assert_contains(err, "line 2 is left out");
    support_assert_contains(err, "13 different cases are too few");
    support_assert_contains(fail_to_replace("", "", noise(9)), "9 different cases are too few to learn from");
    cases = "";
    for (int i = 0; i < 12; i++)
        cases = support_format("%s{'input': '%d', 'expected': {'is': 'even'}}\n", cases, 2 * i);
    support_assert_contains(fail_to_replace("", "", cases), "all cases expect the same answer");
}

static void test_no_model_is_overwritten(void **state)
{
    (void)state;
    const char *other = support_tiny_model("lfm2", "q8_0");
    support_assert_contains(support_run("%s", train_command(model(), "parity", other, "", noise(14))).err,
                            "it is not an adapter");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_trained_task_is_served_and_reloaded),
        cmocka_unit_test(test_a_number_is_copied_however_few_the_cases_have),
        cmocka_unit_test(test_a_whole_number_is_the_same_with_a_point),
        cmocka_unit_test(test_the_same_cases_and_seed_give_the_same_file),
        cmocka_unit_test(test_an_interrupt_ends_it_with_a_result),
        cmocka_unit_test(test_what_was_not_judged_is_not_written),
        cmocka_unit_test(test_the_model_as_it_is_can_win_but_replaces_nothing),
        cmocka_unit_test(test_a_full_disk_is_found_before_training),
        cmocka_unit_test(test_the_epochs_can_be_chosen),
        cmocka_unit_test(test_a_family_without_tuning_gets_the_classifier),
        cmocka_unit_test(test_poor_cases_are_named),
        cmocka_unit_test(test_no_model_is_overwritten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
