/* What surrounds the programs: slmctl's command line, make install, the test runner, the check of includes
 * and the model generator. */
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/support.h"

#define PASSES "echo '[ RUN      ] a'; echo '[       OK ] a'; "

static struct support_result slmctl(const char *arguments)
{
    return support_run("%s %s", support_program("slmctl"), arguments);
}

static void every_command_has_help(void **state)
{
    (void)state;
    const char *commands[] = { "ask",    "bench", "convert", "eval",    "inspect",
                               "logits", "pull",  "run",     "tokenize" };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        support_assert_contains(slmctl("--help").out, support_format("\n  %s ", commands[i]));
        struct support_result result = slmctl(support_format("%s --help", commands[i]));
        support_assert_contains(result.out, support_format("Usage: slmctl %s ", commands[i]));
        assert_int_equal(result.status, 0);
    }
    support_assert_contains(slmctl("--version").out, "slmctl ");
    assert_int_equal(slmctl("--version >/dev/full").status, 1);
}

static void wrong_usage_is_named(void **state)
{
    (void)state;
    const char *cases[][2] = {
        { "", "Usage: slmctl COMMAND" },
        { "fetch", "unknown command 'fetch'" },
        { "pull --list --nope", "unknown option '--nope'" },
        { "pull --list -Z", "unknown option '-Z'" },
        { "pull --list -o", "--output needs a value" },
        { "pull --list=yes", "--list takes no value" },
        { "pull --list a b", "unexpected argument 'b'" },
        { "pull --list --retries -1", "whole number from 0 to 1000, not '-1'" },
        { "pull --list --retries 1.5", "not '1.5'" },
        { "pull --list --retries ''", "not ''" },
        { "run -m x --top-p nan", "number from 0 to 1, not 'nan'" },
        { "run -m x --seed 99999999999999999999", "--seed takes" },
        { "run", "--model is required" },
        { "convert -o x -q f16", "an argument is missing" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result = slmctl(cases[i][0]);
        support_assert_contains(result.err, cases[i][1]);
        assert_string_equal(result.out, "");
        assert_int_equal(result.status, 2);
    }
}

static void make_in(const char *root, const char *target)
{
    struct support_result result = support_run(
        "env -u MAKEFLAGS make --assume-old all BUILD=$(dirname %s) DESTDIR='%s' PREFIX=/opt/slm %s",
        support_program("slmd"), root, target);
    if (result.status != 0)
        fail_msg("%s", result.err);
}

static const char *files_in(const char *root)
{
    return support_run(
               "cd '%s' && find . ! -type d ! -path '*/doc/slmd/*/*' -printf '%%P %%m\\n' | LC_ALL=C sort",
               root)
        .out;
}

static void install_follows_prefix_and_keeps_configuration(void **state)
{
    (void)state;
    const char *root = support_scratch("staging area"),
               *config = support_format("%s/etc/slmd/slmd.yaml", root);
    make_in(root, "install");
    assert_string_equal(files_in(root),
                        "etc/slmd/slmd.yaml 644\nopt/slm/bin/slmctl 755\nopt/slm/bin/slmd 755\n"
                        "opt/slm/lib/systemd/system/slmd.service 644\n"
                        "opt/slm/share/bash-completion/completions/slmctl 644\n"
                        "opt/slm/share/bash-completion/completions/slmd 777\n"
                        "opt/slm/share/doc/slmd/CHANGELOG.md 644\nopt/slm/share/doc/slmd/README.md "
                        "644\nopt/slm/share/man/man1/slmctl.1 644\n"
                        "opt/slm/share/man/man5/slmd.yaml.5 644\nopt/slm/share/man/man8/slmd.8 644\n"
                        "opt/slm/share/zsh/site-functions/_slmctl 644\n");
    support_assert_contains(
        support_read_file(support_format("%s/opt/slm/lib/systemd/system/slmd.service", root), NULL),
        "\nExecStart=/opt/slm/bin/slmd -c /etc/slmd/slmd.yaml\n");
    make_in(root, "uninstall");
    assert_string_equal(files_in(root), "");

    make_in(root, "install");
    support_write_file(config, "node: mine\n", 11);
    make_in(root, "install");
    make_in(root, "uninstall");
    assert_string_equal(support_read_file(config, NULL), "node: mine\n");
}

static void runner_counts_every_outcome(void **state)
{
    (void)state;
    const char *cases[][3] = {
        { PASSES, "2 passed, 0 failed\n", "ok" },
        { "echo '[ RUN      ] b'; echo no model; echo '[  SKIPPED ] b'; echo '[  SKIPPED ] b'",
          "1 passed, 0 failed, 1 skipped\n", "SKIPPED b\n    no model" },
        { "echo '[ RUN      ] b'; echo 1 != 2; echo '[  FAILED  ] b'; echo '[  FAILED  ] b'; exit 1",
          "1 passed, 1 failed\n", "FAILED b\n    1 != 2" },
        { PASSES "echo '[ RUN      ] b'; kill -KILL $$", "2 passed, 1 failed\n", "status 137 in b" },
        { PASSES "echo leak; exit 23", "2 passed, 1 failed\n", "status 23\n    leak" },
        { "echo '[ RUN      ] b'", "1 passed, 1 failed\n", "status 0 in b" },
        { "true", "1 passed, 1 failed\n", "ran no test" },
        { "exec sleep 60", "1 passed, 1 failed\n", "ran out of time" },
    };
    const char *sound = support_scratch("sound"), *other = support_scratch("other");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *script = support_format("#!/bin/sh\n%s\n", cases[i][0]);
        support_write_file(other, script, strlen(script));
        struct support_result result = support_run("test -e %s || cp %s %s; chmod +x %s %s; TEST_NO_SKIPS= "
                                                   "TEST_TIMEOUT=3 tools/scripts/run-tests.sh %s %s",
                                                   sound, other, sound, sound, other, sound, other);
        support_assert_contains(result.out, cases[i][2]);
        assert_string_equal(result.out + strlen(result.out) - strlen(cases[i][1]), cases[i][1]);
        assert_int_equal(result.status, !strstr(cases[i][1], " 0 failed"));
    }
}

static void runner_can_forbid_skips(void **state)
{
    (void)state;
    const char *path = support_scratch("skips");
    const char script[] = "#!/bin/sh\n" PASSES "echo '[ RUN      ] b'; echo '[  SKIPPED ] b'\n";
    support_write_file(path, script, strlen(script));
    struct support_result result =
        support_run("chmod +x %s; TEST_NO_SKIPS=1 tools/scripts/run-tests.sh %s", path, path);
    support_assert_contains(result.out, "SKIPPED b\n1 passed, 1 failed\n");
    assert_int_equal(result.status, 1);
}

/* In a small tree that keeps the rules, with one more include. */
static struct support_result check_includes(const char *file, const char *header)
{
    return support_run(
        "(check=$PWD/tools/scripts/check-includes.py; cd $(mktemp -d %s) && "
        "add() { mkdir -p $(dirname $1) && echo \"#include $2\" >>$1; } && "
        "for part in daemon daemon/front daemon/core daemon/request daemon/config daemon/mqtt daemon/search "
        "daemon/util engine/base engine/text engine/model tools/slmctl; do add $part/a.h '<stdio.h>'; done "
        "&& "
        "add daemon/mqtt/client.h '<stdio.h>' && add daemon/core/a.h '\"daemon/config/a.h\"' && "
        "add engine/model/a.h '\"text/a.h\"' && add engine/text/a.h '\"base/a.h\"' && add %s '%s' && $check)",
        support_scratch("tree-XXXXXX"), file, header);
}

static void includes_must_point_one_way(void **state)
{
    (void)state;
    const char *cases[][3] = {
        { "daemon/core/b.c", "\"daemon/front/a.h\"", "not below daemon/core" },
        { "daemon/util/b.c", "\"../config/a.h\"", "daemon/config/a.h, which is not below daemon/util" },
        { "daemon/front/b.c", "\"daemon/a.h\"", "not below daemon/front" },
        { "daemon/mqtt/b.c", "\"daemon/search/a.h\"", "not below daemon/mqtt" },
        { "daemon/b.c", "\"model/a.h\"", "engine/model/a.h, which is not below daemon" },
        { "daemon/new/b.c", "<stdio.h>", "daemon/new has no row" },
        { "daemon/core/b.c", "<MQTTAsync.h>", "MQTTAsync.h, which daemon/core may not use" },
        { "daemon/config/a.h", "\"daemon/mqtt/client.h\"", "client.h, which daemon/core may not use" },
        { "tools/slmctl/b.c", "\"daemon/core/a.h\"", "which tools may not use" },
        { "engine/text/b.c", "\"daemon/util/a.h\"", "which engine may not use" },
        { "engine/base/b.c", "\"model/a.h\"", "a cycle" },
    };
    assert_int_equal(check_includes("daemon/front/b.c", "\"daemon/mqtt/client.h\"").status, 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result = check_includes(cases[i][0], cases[i][1]);
        support_assert_contains(result.err, cases[i][2]);
        assert_int_equal(result.status, 1);
    }
}

/* The smallest shape, which also has its vocabulary cut and its markers added. */
static void random_model_gives_sane_logits(void **state)
{
    (void)state;
    const char *vocabularies = support_download("llama.cpp/models"), *model = support_scratch("random.gguf");
    const char *ids = support_scratch("ids.json"), *output = support_scratch("logits");
    assert_int_equal(
        support_run("%s lfm2.5-350m q4_k_m %s %s", support_program("synth"), vocabularies, model).status, 0);
    support_assert_contains(slmctl(support_format("inspect -m %s", model)).out, "random weights");
    assert_int_equal(
        support_run("echo Check the seal | %s tokenize -m %s >%s", support_program("slmctl"), model, ids)
            .status,
        0);
    assert_int_equal(slmctl(support_format("logits -m %s --ids %s -o %s", model, ids, output)).status, 0);

    size_t n_bytes;
    const float *logits = (const float *)support_read_file(output, &n_bytes);
    size_t n_logits = n_bytes / sizeof *logits;
    assert_int_equal(n_logits, 4 * 65536);
    double sum = 0;
    for (size_t i = 0; i < n_logits; i++)
        sum += logits[i] * logits[i];
    assert_true(fabs(sqrt(sum / (double)n_logits) - 2) < 0.3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_command_has_help),
        cmocka_unit_test(wrong_usage_is_named),
        cmocka_unit_test(install_follows_prefix_and_keeps_configuration),
        cmocka_unit_test(runner_counts_every_outcome),
        cmocka_unit_test(runner_can_forbid_skips),
        cmocka_unit_test(includes_must_point_one_way),
        cmocka_unit_test(random_model_gives_sane_logits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
