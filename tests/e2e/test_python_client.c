/* The shipped Python example, on real weights. */
#include "tests/support/rig.h"

static struct support_result run(const struct rig *rig, const char *text)
{
    return support_run("%s conf/examples/client.py " TEST_NODE " '%s' 127.0.0.1 %d", support_python(), text,
                       rig->broker.port);
}

static void test_the_answer_is_typed_and_an_error_is_raised(void **state)
{
    struct rig *rig = rig_start(state, support_download("smollm2-135m-q4_k_m.gguf"), "model.context: 512\n");
    support_assert_contains(run(rig, "Set the pump to 900 rpm").out,
                            "Setpoint(machine='pump', rpm=900), certainty ");
    support_assert_contains(run(rig, "Set the pump to 4500 rpm").err, "RuntimeError: out_of_range: /rpm");
}

int main(void)
{
    const struct CMUnitTest tests[] = { RIG_TEST(test_the_answer_is_typed_and_an_error_is_raised) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
