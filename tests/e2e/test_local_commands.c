/* slmctl run, logits, bench and eval, from outside. */
#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/generate.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

static struct support_result slmctl(const char *command, const char *model, const char *arguments,
                                    const char *input)
{
    const char *input_path = support_scratch("input");
    support_write_file(input_path, input, strlen(input));
    return support_run("%s %s -m %s -t 1 %s <%s", support_program("slmctl"), command, model, arguments,
                       input_path);
}

static const char *succeed(struct support_result result)
{
    if (result.status != 0)
        fail_msg("status %d: %s", result.status, result.err);
    return result.out;
}

static void assert_fails(struct support_result result, int status, const char *cause)
{
    support_assert_contains(result.err, cause);
    assert_int_equal(result.status, status);
    assert_string_equal(result.out, "");
}

/* NAN for null. */
static double number_in(const char *report, const char *key)
{
    json_t *object = json_loads(report, 0, NULL), *value = json_object_get(object, key);
    assert_true(json_is_number(value) || json_is_null(value));
    double number = json_is_null(value) ? NAN : json_number_value(value);
    json_decref(object);
    return number;
}

/* A copy of a model with the first occurrence of some bytes overwritten. */
static const char *patched(const char *model, const char *old, const char *new)
{
    const char *path = support_scratch("patched.gguf");
    size_t n_bytes;
    char *bytes = support_read_file(model, &n_bytes), *place = memmem(bytes, n_bytes, old, strlen(old));
    assert_non_null(place);
    while (*new)
        *place++ = *new ++;
    support_write_file(path, bytes, n_bytes);
    return path;
}

static void a_real_model_answers_and_remembers(void **state)
{
    (void)state;
    const char *model = support_download("smollm2-135m-q4_k_m.gguf");
    const char *out =
        succeed(slmctl("run", model, "--temperature 0 -n 30", "My name is Wanda.\nWhat is my name?\n"));
    support_assert_contains(strchr(out, '\n'), "Wanda");
    out = succeed(slmctl("run", model, "--raw --temperature 0 -n 20 --stop , 'one, two, three,'", ""));
    assert_string_equal(out, " four\n");
}

static void run_chats_as_the_engine_does(void **state)
{
    (void)state;
    const char *model = support_tiny_model("llama", "f32");
    struct engine *engine = generate_open((struct engine_options){ .model_path = model });
    struct message messages[] = { message_of(ROLE_SYSTEM, "Be brief.", 9), message_of(ROLE_USER, "One", 3),
                                  message_of(ROLE_ASSISTANT, "", 0), message_of(ROLE_USER, "Two", 3) };
    struct engine_request request = { messages, 2, .max_tokens = 12,
                                      .sampling = { 1.5f, 50, 0.9f, 0.01f, 1.1f, 7 } };
    struct outcome first, second;
    generate(engine, request, &first);
    messages[2] = message_of(ROLE_ASSISTANT, first.text, strlen(first.text));
    request.n_messages = 4;
    generate(engine, request, &second);
    engine_close(engine);

    const char *flags = "--system 'Be brief.' -n 12 --temperature 1.5 --top-k 50 --top-p 0.9 --min-p 0.01 "
                        "--repeat-penalty 1.1 --seed 7";
    assert_string_equal(succeed(slmctl("run", model, support_format("%s One", flags), "")),
                        support_format("%s\n", first.text));
    assert_string_equal(succeed(slmctl("run", model, flags, "\xef\xbb\xbfOne\r\n \r\nTwo")),
                        support_format("%s\n%s\n", first.text, second.text));

    /* A bad line is reported, and the chat goes on as if it had not been there. */
    struct support_result result = slmctl("run", model, flags, "One\ncaf\xe9\nTwo\n");
    assert_int_equal(result.status, 1);
    support_assert_contains(result.err, "UTF-8");
    assert_string_equal(result.out, support_format("%s\n%s\n", first.text, second.text));
}

static void a_long_chat_forgets_its_start_and_says_so(void **state)
{
    (void)state;
    const char *model = support_tiny_model("qwen3", "f32"), *line = generate_text(40, 1);
    struct support_result result =
        slmctl("run", model, "--context 200 -n 3",
               support_format("%s\n%s\n%s\n%s\n%s\n", line, line, line, line, line));
    succeed(result);
    support_assert_contains(result.err, "forgets");
    /* A question that can never fit costs no history. */
    result = slmctl("run", model, "--context 200 -n 3", support_format("Hello\n%s\n", generate_text(300, 1)));
    support_assert_contains(result.err, "the context holds 200");
    assert_null(strstr(result.err, "forgets"));
}

static void run_names_what_is_wrong(void **state)
{
    (void)state;
    const char *model = support_tiny_model("qwen3", "f32");
    assert_fails(slmctl("run", model, "''", ""), 1, "the prompt is empty");
    assert_fails(slmctl("run", model, "--raw --context 10", "123456789012"), 1,
                 "has 12 tokens; the context holds 10");
    assert_fails(slmctl("run", model, "--chat-format morse Hi", ""), 1, "morse");
    assert_fails(slmctl("run", model, "--raw --think Hi", ""), 2, "--raw");
    assert_fails(slmctl("run", model, "--top-p 2 Hi", ""), 2, "top-p");
    assert_fails(slmctl("run", "absent.gguf", "Hi", ""), 1, "absent.gguf");
}

static const float *logits_of(const char *model, const char *ids, const char *flags, size_t n_rows)
{
    const char *path = support_scratch("logits");
    succeed(slmctl("logits", model, support_format("--ids - -o %s %s", path, flags), ids));
    size_t n_bytes;
    const void *logits = support_read_file(path, &n_bytes);
    assert_int_equal(n_bytes, n_rows * TINY_VOCAB * sizeof(float));
    return logits;
}

static void logits_and_bench_need_no_tokenizer(void **state)
{
    (void)state;
    const char *model = support_tiny_model("llama", "f32"), *foreign = patched(model, "gpt2", "rwkv");
    assert_fails(slmctl("run", foreign, "Hi", ""), 1, "rwkv");
    const float *whole = logits_of(model, "[5, 383, 0]", "", 3);
    assert_memory_equal(logits_of(foreign, "\xef\xbb\xbf[5,\r\n383,0]\r\n", "--chunk 2", 3), whole,
                        3 * TINY_VOCAB * sizeof(float));
    const float *stepped = logits_of(foreign, "[5, 383, 0]", "--step", 3);
    for (size_t i = 0; i < 3 * TINY_VOCAB; i++)
        assert_true(fabsf(stepped[i] - whole[i]) < 0.02f);
    support_assert_contains(succeed(slmctl("bench", foreign, "-p 10 -n 2 -r 1", "")), "decode");
}

static void logits_checks_its_ids(void **state)
{
    (void)state;
    const char *model = support_tiny_model("llama", "f32");
    static const char *const cases[][2] = {
        { "[1, 384]", "item 2 is 384; the model's ids are 0 to 383" },
        { "[-1]", "item 1 is -1" },
        { "[1, 2.5]", "item 2 is not an integer" },
        { "[]", "at least one" },
        { "{}", "JSON array" },
        { "[1,\n", "line 2" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(slmctl("logits", model, "--ids - -o -", cases[i][0]), 1, cases[i][1]);
    assert_fails(slmctl("logits", model, "--ids - -o /dev/full", "[1]"), 1, "cannot write /dev/full");
    assert_fails(slmctl("logits", model, "--ids - -o - --context 1", "[1, 2]"), 1, "the context holds 1");
}

static void logits_replaces_only_logits(void **state)
{
    (void)state;
    const char *model = patched(support_tiny_model("llama", "f32"), "GGUF", "GGUF");
    const char *dir = support_scratch("outputs");
    succeed(support_run("mkdir %s && cd %s && ln -s %s soft && ln %s hard && echo 'node: gw' >slmd.yaml && "
                        "echo 1,2,3,4,5,6 >table.csv && ln -s new link",
                        dir, dir, model, model));
    static const char *const refusals[][2] = {
        { "soft", "also the input" },
        { "hard", "also the input" },
        { "../input", "also the input" },
        { "slmd.yaml", "not a file of logits" },
        { "table.csv", "not a file of logits" },
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_fails(slmctl("logits", model, support_format("--ids - -o %s/%s", dir, refusals[i][0]), "[1]"),
                     1, refusals[i][1]);
    const char *to_link = support_format("--ids - -o %s/link", dir);
    const char *describe =
        support_format("cd %s && test -L link && stat -c '%%a %%s' new && ls -A | wc -l", dir);
    succeed(slmctl("logits", model, to_link, "[1]"));
    succeed(support_run("chmod 640 %s/new", dir));
    succeed(slmctl("logits", model, to_link, "[1, 2]"));
    const char *expected = support_format("640 %zu\n6\n", 2 * TINY_VOCAB * sizeof(float));
    assert_string_equal(succeed(support_run("%s", describe)), expected);

    /* A limit on the size of files ends it in mid-write: by a signal, or with an error if that is ignored. */
    const char *limited =
        support_format("ulimit -c 0; ulimit -f 1; echo '[1, 2, 3]' | %s logits -m %s -t 1 %s",
                       support_program("slmctl"), model, to_link);
    assert_int_equal(support_run("%s", limited).status, 128 + SIGXFSZ);
    assert_fails(support_run("trap '' XFSZ; %s", limited), 1, "cannot write");
    assert_string_equal(succeed(support_run("%s", describe)), expected);
    succeed(slmctl("logits", model, "--ids - -o /dev/null", "[1]"));
}

static void output_that_is_lost_is_a_failure(void **state)
{
    (void)state;
    const char *model = support_tiny_model("llama", "f32"), *path = support_scratch("closed.f32");
    assert_fails(slmctl("run", model, "--help >/dev/full", ""), 1, "cannot write to standard output");
    assert_fails(slmctl("run", model, "-n 2 Hi >/dev/full", ""), 1, "cannot write to standard output");
    succeed(slmctl("logits", model, support_format("--ids - -o %s >&- 2>&-", path), "[1]"));
    size_t n_bytes;
    support_read_file(path, &n_bytes);
    assert_int_equal(n_bytes, TINY_VOCAB * sizeof(float));
}

static void control_codes_are_kept_from_the_terminal(void **state)
{
    (void)state;
    const char *program = support_program("slmctl"), *schema = support_scratch("codes.json");
    const char *model = patched(support_tiny_model("llama", "f32"), "blk.0.attn_q", "blk\033[2Jattn_");
    struct support_result result = support_run("%s inspect --tensors -m %s 2>&1", program, model);
    support_assert_contains(result.out, "blk?[2Jattn_");
    assert_null(strchr(result.out, '\033'));

    static const char text[] = "{\"const\": \"a\\u009bb\"}";
    support_write_file(schema, text, strlen(text));
    const char *run = support_format("%s run -t 1 -m %s --schema %s Hi", program,
                                     support_tiny_model("qwen3", "f32"), schema);
    support_assert_contains(succeed(support_run("script -qec '%s' /dev/null", run)), "\"a?b\"");
    assert_string_equal(succeed(support_run("%s", run)), "\"a\302\233b\"\n");
}

static void bench_reports_each_part_unless_skipped(void **state)
{
    (void)state;
    for (const char *const *name = support_tiny_names; *name; name++) {
        const char *report =
            succeed(slmctl("bench", support_tiny_model(*name, "f32"), "-p 140 -n 5 -d 200 -r 2 --json", ""));
        static const char *const keys[] = { "prefill_tok_s", "decode_tok_s", "load_ms", "peak_rss_bytes" };
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            assert_true(number_in(report, keys[i]) > 0);
        support_assert_contains(report, "\"cpu\": \"");
    }
    const char *model = support_tiny_model("llama", "f32");
    assert_true(isnan(number_in(succeed(slmctl("bench", model, "-p 0 -n 2 --json", "")), "prefill_tok_s")));
    assert_null(strstr(succeed(slmctl("bench", model, "-p 2 -n 0", "")), "decode"));
}

static double probability(const float *row, size_t id)
{
    double total = 0;
    for (size_t other = 0; other < TINY_VOCAB; other++)
        total += exp((double)row[other] - row[id]);
    return 1 / total;
}

static size_t best_of(const float *row)
{
    size_t best = 0;
    for (size_t id = 0; id < TINY_VOCAB; id++)
        best = row[id] > row[best] ? id : best;
    return best;
}

/* The text is one window twice over, so its means are those of that window. */
static void eval_agrees_with_the_logits(void **state)
{
    (void)state;
    enum { N_IDS = 50 };
    const char *model = support_tiny_model("llama", "q4_0"), *reference = support_tiny_model("llama", "f32");
    const char *text = generate_text(N_IDS, 1);
    const char *ids_text =
        succeed(support_run("printf %s | %s tokenize -m %s", text, support_program("slmctl"), model));
    const float *ours = logits_of(model, ids_text, "", N_IDS),
                *theirs = logits_of(reference, ids_text, "", N_IDS);
    json_t *ids = json_loads(ids_text, 0, NULL);
    double surprisal = 0, divergence = 0, n_agreed = 0, n_rows = N_IDS - 1;
    for (size_t i = 1; i < N_IDS; i++, ours += TINY_VOCAB, theirs += TINY_VOCAB) {
        surprisal -= log(probability(ours, json_integer_value(json_array_get(ids, i))));
        n_agreed += best_of(ours) == best_of(theirs);
        for (size_t id = 0; id < TINY_VOCAB; id++)
            divergence += probability(theirs, id) * log(probability(theirs, id) / probability(ours, id));
    }
    json_decref(ids);

    const char *flags = support_format("--reference %s --text - --window %d --json", reference, N_IDS);
    const char *report = succeed(slmctl("eval", model, flags, support_format("%s%s", text, text)));
    assert_int_equal(number_in(report, "tokens"), 2 * n_rows);
    assert_true(fabs(log(number_in(report, "perplexity")) - surprisal / n_rows) < 1e-6);
    assert_true(divergence > 0 && fabs(number_in(report, "mean_kl") - divergence / n_rows) < 1e-6);
    assert_true(fabs(number_in(report, "top1_agreement") - n_agreed / n_rows) < 1e-6);
    const char *itself = succeed(slmctl("eval", reference, flags, text));
    assert_true(number_in(itself, "mean_kl") == 0 && number_in(itself, "top1_agreement") == 1);
    assert_true(fabs(number_in(itself, "perplexity") / number_in(report, "reference_perplexity") - 1) < 1e-6);
}

static void eval_refuses_what_it_cannot_compare(void **state)
{
    (void)state;
    const char *model = support_tiny_model("gemma3", "f32");
    const char *flags = support_format("--reference %s --text -", model);
    /* This model takes a BOS, from which it predicts the first token of each window too. */
    support_assert_contains(
        succeed(slmctl("eval", model, support_format("%s --window 4 -n 8", flags), "1234567890")),
        " 8, in windows of 4");
    assert_fails(slmctl("eval", support_tiny_model("llama", "f32"), flags, "Some text"), 1, "vocabularies");
    assert_fails(slmctl("eval", model, flags, ""), 1, "at least 2 tokens");
    assert_fails(slmctl("eval", model, flags, "caf\xe9"), 1, "UTF-8");
    assert_fails(slmctl("eval", model, support_format("%s --window 9000", flags), "123"), 1, "trained for");
}

static void a_schema_is_read_from_a_file(void **state)
{
    (void)state;
    static const char marked[] = "\xef\xbb\xbf{\"const\":\r\n7}\r\n", wide[] = "{\0}\0";
    const char *path = support_scratch("schema.json");
    const char *command = support_format("%s run -m %s --schema %s Hi", support_program("slmctl"),
                                         support_tiny_model("qwen3", "f32"), path);
    support_write_file(path, marked, sizeof marked - 1);
    assert_string_equal(support_run("%s", command).out, "7\n");
    support_write_file(path, wide, sizeof wide - 1);
    support_assert_contains(support_run("%s", command).err, "schema.json is UTF-16");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_schema_is_read_from_a_file),
        cmocka_unit_test(a_real_model_answers_and_remembers),
        cmocka_unit_test(run_chats_as_the_engine_does),
        cmocka_unit_test(a_long_chat_forgets_its_start_and_says_so),
        cmocka_unit_test(run_names_what_is_wrong),
        cmocka_unit_test(logits_and_bench_need_no_tokenizer),
        cmocka_unit_test(logits_checks_its_ids),
        cmocka_unit_test(logits_replaces_only_logits),
        cmocka_unit_test(output_that_is_lost_is_a_failure),
        cmocka_unit_test(control_codes_are_kept_from_the_terminal),
        cmocka_unit_test(bench_reports_each_part_unless_skipped),
        cmocka_unit_test(eval_agrees_with_the_logits),
        cmocka_unit_test(eval_refuses_what_it_cannot_compare),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
