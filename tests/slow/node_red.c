/* The shipped flow in a real Node-RED, which `make test-node-red` fetches with npm. */
#include <signal.h>

#include "tests/support/process.h"
#include "tests/support/rig.h"

static void test_a_note_becomes_a_setpoint(void **state)
{
    struct rig *rig = rig_start(state, support_download("smollm2-135m-q4_k_m.gguf"), "model.context: 512\n");
    const char *flow = support_scratch("flow.json");
    assert_int_equal(support_run("(sed 's|slm/gw1|" TEST_BASE
                                 "|; s|\"1883\"|\"%d\"|' conf/examples/node-red.json >%s)",
                                 rig->broker.port, flow)
                         .status,
                     0);
    struct test_client plant = client_open(&rig->broker, true, "plant/setpoint");
    client_send(&plant, &(struct test_message){ "plant/note", "Set the pump to 900 rpm", .retained = true });
    pid_t pid = process_spawn(
        support_format("build/node-red/node_modules/.bin/node-red --userDir %s -D httpAdminRoot=false "
                       "-D uiHost=127.0.0.1 --no-telemetry --port %d %s",
                       support_scratch("."), support_free_port(), flow),
        process_new_file("node-red.log"));
    struct test_message setpoint = client_receive(&plant);
    assert_string_equal(message_string(&setpoint, "machine"), "pump");
    assert_true(message_number(&setpoint, "rpm") == 900);
    process_end(pid, SIGTERM);
    client_close(&plant);
}

int main(void)
{
    const struct CMUnitTest tests[] = { RIG_TEST(test_a_note_becomes_a_setpoint) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
