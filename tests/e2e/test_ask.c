/* slmctl ask through a real broker: against the real daemon, and against a node that the test plays in order
 * to lose messages, stall and die at chosen moments. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/daemon.h"
#include "tests/support/process.h"
#include "tests/support/tiny.h"

#define UP "{\"status\": \"up\"}"
#define LOADING "{\"status\": \"loading\"}"
#define DOWN "{\"status\": \"down\", \"reason\": \"model missing\"}"

static struct test_broker broker;
static struct test_client node;

struct asker {
    pid_t pid;
    const char *out_path, *err_path, *id;
    struct test_message request;
};

static int start_broker(void **state)
{
    (void)state;
    broker = broker_new(NULL);
    broker_start(&broker);
    node = client_open(&broker, true, "slm/+/+/slmctl");
    return 0;
}

static int stop_broker(void **state)
{
    (void)state;
    client_close(&node);
    broker_stop(&broker);
    return 0;
}

static void announce(const char *name, const char *status)
{
    const char *topic = support_format("slm/%s/status", name);
    client_send(&node, &(struct test_message){ .topic = topic, .payload = status, .retained = true });
}

static const char *command(const char *arguments)
{
    return support_format("%s ask --broker %s %s", support_program("slmctl"), broker.url, arguments);
}

static struct asker spawn(const char *arguments)
{
    struct asker asker = { .out_path = process_new_file(".out"), .err_path = process_new_file(".err") };
    support_write_file(asker.out_path, "", 0);
    asker.pid = process_spawn(support_format("%s >%s", command(arguments), asker.out_path), asker.err_path);
    return asker;
}

static void take_request(struct asker *asker)
{
    asker->request = client_await(&node, "slm/gw/request/slmctl");
    asker->id = message_string(&asker->request, "id");
}

static struct asker ask_played_node(const char *arguments)
{
    announce("gw", UP);
    struct asker asker = spawn(arguments);
    take_request(&asker);
    return asker;
}

static void send_token(const struct asker *asker, int seq, const char *key, const char *text)
{
    client_publish(&node, support_format("slm/gw/response/slmctl/%s/stream", asker->id),
                   support_format("{\"type\": \"token\", \"seq\": %d, \"%s\": \"%s\"}", seq, key, text));
}

static void send_final(const struct asker *asker, const char *type, const char *members)
{
    client_publish(&node, support_format("slm/gw/response/slmctl/%s", asker->id),
                   support_format("{\"type\": \"%s\", %s}", type, members));
}

static void await_text(const char *path, const char *text)
{
    for (double start_ms = monotonic_ms(); !strstr(support_read_file(path, NULL), text);)
        assert_true(process_keep_waiting(start_ms));
}

static void assert_ends(const struct asker *asker, int status, const char *out, const char *err_part)
{
    int found = process_end(asker->pid, 0);
    support_assert_contains(support_read_file(asker->err_path, NULL), err_part);
    assert_string_equal(support_read_file(asker->out_path, NULL), out);
    assert_int_equal(found, status);
}

static void assert_refused(const char *arguments, int status, const char *message)
{
    struct support_result result = support_run("%s", command(arguments));
    support_assert_contains(result.err, message);
    assert_string_equal(result.out, "");
    assert_int_equal(result.status, status);
}

static void streams_then_completes_from_final(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("--think Why?");
    send_token(&asker, 0, "thinking", "Hm.");
    send_token(&asker, 1, "text", "Check ");
    await_text(asker.out_path, "Check ");
    send_token(&asker, 1, "text", "Check ");
    send_token(&asker, 3, "text", "seal");
    send_final(&asker, "done",
               "\"thinking\": \"Hm.\", \"text\": \"Check the seal.\", \"warnings\": [\"odd\"]");
    assert_ends(&asker, 0, "Check the seal.\n", "Hm.\nwarning: odd\n");
}

static void sends_only_given_fields(void **state)
{
    (void)state;
    const char *path = support_scratch("question"), *text = "\xef\xbb\xbf{\"a\": \"\xc3\xa9\"}";
    support_write_file(path, text, strlen(text));
    struct asker asker =
        ask_played_node(support_format("--json -n 7 --temperature 0 --seed -1 --stop . - <%s", path));
    json_t *expected = json_pack("{ss ss si sf si ss sb}", "id", asker.id, "prompt", text + 3, "max_tokens",
                                 7, "temperature", 0.0, "seed", -1, "stop", ".", "stream", false);
    assert_true(json_equal(asker.request.json, expected));
    json_decref(expected);
    send_final(&asker, "done", "\"text\": \"A\", \"ms\": 180.4");
    assert_ends(&asker, 0, "{\"type\": \"done\", \"text\": \"A\", \"ms\": 180.4}\n", "");
}

static void reports_error_after_partial_text(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("Why?");
    send_final(&asker, "error",
               "\"text\": \"Che\", \"error\": {\"code\": \"expired\", \"message\": \"too slow\"}");
    assert_ends(&asker, 1, "Che\n", "slmctl: expired: too slow");
}

#define BUSY "\"error\": {\"code\": \"busy\", \"message\": \"full\", \"retryable\": true}"

#define CODES "a\\u001b[2J\\u009bb\\u0007\\r\u00e9"
#define PLAIN "a?[2J?b?\u00e9"
#define NAME "a?[2J?b??\xc3\xa9" /* in which a carriage return shows too */

static void control_codes_are_kept_from_messages(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("Why?");
    send_final(&asker, "error",
               "\"text\": \"\\u001b\", \"warnings\": [\"" CODES "\"], \"sources\": [{\"document\": \"" CODES
               "\", \"section\": \"" CODES "\"}], \"error\": {\"code\": \"x\", \"message\": \"" CODES "\"}");
    assert_ends(&asker, 1, "?\n", "source: " NAME ", " NAME "\nwarning: " PLAIN "\nslmctl: x: " PLAIN "\n");
    announce("gw", "{\"status\": \"down\", \"reason\": \"" CODES "\"}");
    assert_refused("Why?", 1, "is down: " PLAIN "\n");
}

static void control_codes_are_escaped_in_json(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("--json Why?");
    send_final(&asker, "done", "\"text\": \"\\u001b\\u007f\\u009b\\u202e\"");
    assert_ends(&asker, 0, "{\"type\": \"done\", \"text\": \"\\u001B\\u007F\\u009B\\u202E\"}\n", "");
}

static void load_keeps_its_inputs_and_old_finals(void **state)
{
    (void)state;
    static const char old[] = "{\"prompt\": \"Why?\"}\n";
    const char *path = support_scratch("lines.jsonl");
    const char *load = support_format("%s load --broker %s --requests 1 --client slmctl --finals %s",
                                      support_program("slmctl"), broker.url, path);
    support_write_file(path, old, strlen(old));
    support_assert_contains(support_run("%s --prompts %s", load, path).err, "it is also the input");
    announce("gw", DOWN);
    support_assert_contains(support_run("%s --node gw", load).err, "is down");
    assert_string_equal(support_read_file(path, NULL), old);

    announce("gw", UP);
    struct test_client listener = client_open(&broker, true, "slm/gw/request/#");
    const char *log = process_new_file(".out");
    pid_t pid = process_spawn(support_format("%s --node gw", load), log);
    struct test_message request = client_await(&listener, "slm/gw/request/slmctl-1");
    client_publish(&node, support_format("slm/gw/response/slmctl-1/%s", message_string(&request, "id")),
                   "{\"type\": \"done\", \"node\": \"g\\u001b\\nw\"}");
    assert_int_equal(process_end(pid, 0), 0);
    client_close(&listener);
    support_assert_contains(support_read_file(log, NULL), "g??w 1");
    assert_string_equal(support_read_file(path, NULL), "{\"type\": \"done\", \"node\": \"g\\u001B\\nw\"}\n");
}

static void expect_retry(struct asker *asker)
{
    const char *first = asker->request.payload;
    take_request(asker);
    assert_string_equal(asker->request.payload, first);
}

static void retries_a_retryable_error_so_often(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("--retries 2 Why?");
    for (int i = 0; i < 2; i++) {
        send_final(&asker, "error", BUSY);
        expect_retry(&asker);
    }
    send_final(&asker, "error", BUSY);
    assert_ends(&asker, 1, "", "full; trying again.\nslmctl: busy: full");
}

static void retries_on_silence_and_never_mixes_answers(void **state)
{
    (void)state;
    for (int differs = 0; differs < 2; differs++) {
        struct asker asker = ask_played_node("--node gw --silence 1.5 Why?");
        send_token(&asker, 0, "text", "Check ");
        await_text(asker.out_path, "Check ");
        expect_retry(&asker);
        send_token(&asker, 0, "text", "Ch");
        send_token(&asker, 1, "text", "eck it.");
        send_final(&asker, "done", differs ? "\"text\": \"Replace it.\"" : "\"text\": \"Check it.\"");
        assert_string_equal(client_await(&node, "slm/gw/cancel/slmctl").payload, asker.id);
        assert_ends(&asker, 0, differs ? "Check \nReplace it.\n" : "Check it.\n",
                    differs ? "another answer" : "");
    }
}

static void confirm_cancel(const struct asker *asker)
{
    assert_string_equal(client_await(&node, "slm/gw/cancel/slmctl").payload, asker->id);
    send_final(asker, "error", "\"error\": {\"code\": \"cancelled\"}");
}

static void cancels_on_interrupt(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("Why?");
    kill(asker.pid, SIGINT);
    confirm_cancel(&asker);
    assert_ends(&asker, 130, "", "cancelled");
}

static void cancels_on_timeout(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("--node gw --timeout 4 Why?");
    confirm_cancel(&asker);
    assert_ends(&asker, 1, "", "did not finish its answer within 4 s");
}

static void notices_node_dying(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("Why?");
    announce("gw", DOWN);
    assert_ends(&asker, 1, "", "node gw went down");
}

static void restart_broker(const struct asker *asker)
{
    client_close(&node);
    broker_stop(&broker);
    await_text(asker->err_path, "reconnecting");
    broker_start(&broker);
    node = client_open(&broker, true, "slm/+/+/slmctl");
}

/* The silence is too long to wait out, so it is the node's return that must bring the retry about. */
static void asks_again_after_a_restart_of_the_broker(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("--silence 500 Why?");
    send_token(&asker, 0, "text", "Check ");
    await_text(asker.out_path, "Check ");
    restart_broker(&asker);
    announce("gw", UP);
    expect_retry(&asker);
    send_final(&asker, "done", "\"text\": \"Check it.\"");
    assert_ends(&asker, 0, "Check it.\n", "lost the broker");
}

static void gives_up_on_a_node_that_does_not_follow_the_broker_back(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("Why?");
    restart_broker(&asker);
    assert_ends(&asker, 1, "", "not back at the broker");
}

static void gives_up_on_a_broker_that_stays_away(void **state)
{
    (void)state;
    struct asker asker = ask_played_node("--node gw --timeout 5 Why?");
    broker_stop(&broker);
    assert_ends(&asker, 1, "", "the broker did not come back within 5 s");
    assert_refused("Why?", 1, support_format("cannot connect to the broker: %s", broker.url));
}

static void waits_for_loading_node(void **state)
{
    (void)state;
    announce("gw", LOADING);
    announce("old", DOWN);
    struct asker asker = spawn("Why?");
    await_text(asker.err_path, "gw is loading");
    announce("gw", UP);
    take_request(&asker);
    send_final(&asker, "done", "\"text\": \"A\"");
    assert_ends(&asker, 0, "A\n", "");
}

static void explains_why_nobody_can_answer(void **state)
{
    (void)state;
    assert_refused("Why?", 1, "is slmd running?");
    announce("gw", DOWN);
    assert_refused("Why?", 1, "node gw is down: model missing");
    announce("a", UP);
    announce("b", UP);
    assert_refused("Why?", 1, "choose a node with --node");
    assert_refused("--node c Why?", 1, "there is no node c");
    const char *config = support_scratch("client.yaml");
    support_write_file(config, "node: gw\n", 9);
    assert_refused(support_format("-c %s Why?", config), 1, "node gw is down");
}

static void finds_its_node_while_statuses_keep_coming(void **state)
{
    (void)state;
    pid_t chatter = process_spawn(support_format("mosquitto_pub -h 127.0.0.1 -p %d -t slm/gw/status -m '" UP
                                                 "' --repeat 100000 --repeat-delay 0.01",
                                                 broker.port),
                                  process_new_file(".log"));
    struct asker asker = ask_played_node("Why?");
    process_end(chatter, SIGKILL);
    send_final(&asker, "done", "\"text\": \"A\"");
    assert_ends(&asker, 0, "A\n", "");
}

static void refuses_bad_input(void **state)
{
    (void)state;
    assert_refused("--node a/b Why?", 2, "--node");
    assert_refused("--prefix '#' Why?", 2, "--prefix");
    assert_refused("why not", 2, "put quotes around");
    assert_refused("'caf\xe9'", 1, "not valid UTF-8");
}

static void asks_real_daemon(void **state)
{
    (void)state;
    struct test_daemon daemon =
        daemon_start(&broker, support_tiny_model("qwen3", "f32"), "model.context: 128\n");
    const char *question = "-n 12 --temperature 0 Why?";
    struct support_result streamed = support_run("%s ask -c %s --mqtt-version 3.1.1 --stats %s",
                                                 support_program("slmctl"), daemon.config_path, question);
    assert_int_equal(streamed.status, 0);
    support_assert_contains(streamed.err, "12 tokens at");

    struct test_message final = { .json =
                                      json_loads(support_run("%s --json", command(question)).out, 0, NULL) };
    const char *text = message_string(&final, "text");
    assert_true(*text);
    assert_string_equal(streamed.out,
                        support_format("%s%s", text, text[strlen(text) - 1] == '\n' ? "" : "\n"));
    json_decref(final.json);

    assert_refused("\"$(seq 200)\"", 1, "context_overflow");
    daemon_stop(&daemon);
    assert_refused("Why?", 1, "node gw is down");
}

static void logs_in_over_tls(void **state)
{
    (void)state;
    broker_make_certificates();
    struct test_broker secure = broker_new(support_format(
        "certfile %s\nkeyfile %s\nallow_anonymous false\npassword_file %s\n", support_scratch("server.pem"),
        support_scratch("server.key"), broker_make_passwords("hmi", "secret")));
    broker_start(&secure);
    struct test_daemon daemon =
        daemon_start(&secure, support_tiny_model("llama", "f32"), "model.context: 128\n");
    const char *password = support_scratch("password");
    const char *arguments = support_format("--broker mqtts://127.0.0.1:%d --ca-file %s --username hmi "
                                           "--password-file %s -n 1 --json Why?",
                                           secure.second_port, support_scratch("ca.pem"), password);
    support_write_file(password, "secret\n", 7);
    support_assert_contains(support_run("%s", command(arguments)).out, "\"done\"");
    support_write_file(password, "wrong\n", 6);
    assert_refused(arguments, 1, "cannot connect to the broker");
    daemon_stop(&daemon);
    broker_stop(&secure);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_broker, stop_broker)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(streams_then_completes_from_final),
        TEST(sends_only_given_fields),
        TEST(reports_error_after_partial_text),
        TEST(control_codes_are_kept_from_messages),
        TEST(control_codes_are_escaped_in_json),
        TEST(load_keeps_its_inputs_and_old_finals),
        TEST(retries_a_retryable_error_so_often),
        TEST(retries_on_silence_and_never_mixes_answers),
        TEST(cancels_on_interrupt),
        TEST(cancels_on_timeout),
        TEST(notices_node_dying),
        TEST(asks_again_after_a_restart_of_the_broker),
        TEST(gives_up_on_a_node_that_does_not_follow_the_broker_back),
        TEST(gives_up_on_a_broker_that_stays_away),
        TEST(waits_for_loading_node),
        TEST(explains_why_nobody_can_answer),
        TEST(finds_its_node_while_statuses_keep_coming),
        TEST(refuses_bad_input),
        TEST(asks_real_daemon),
        cmocka_unit_test(logs_in_over_tls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
