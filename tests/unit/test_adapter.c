/* Adapters in the engine: batches, the prefix cache, known answers, the stored sample, and damaged files. */
#include <math.h>
#include <stdlib.h>

#include "adapter/adapter.h"
#include "base/util.h"
#include "tests/support/generate.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

/* `slmctl train` wrote it for the task "command" and tiny-llama. It has a classifier with two fields, and
 * LoRA below its threshold. Never make it again: it stands for users' files. */
#define STORED "tests/recorded/adapter-v1.gguf"
#define COMMAND_SCHEMA                                                                                       \
    "{\"properties\": {\"do\": {\"enum\": [\"run\", \"stop\"]}, \"what\": {\"type\": \"string\", "           \
    "\"maxLength\": 20}, "                                                                                   \
    "\"rpm\": {\"type\": \"integer\", \"minimum\": 0, \"maximum\": 3000}}, \"type\": \"object\", "           \
    "\"required\": [\"do\"]}"

static struct engine *open_tiny(const char *name, const char *type, uint32_t n_threads)
{
    return generate_open((struct engine_options){ .model_path = support_tiny_model(name, type),
                                                  .n_parallel = 4,
                                                  .n_threads = n_threads,
                                                  .context = 256 });
}

static struct engine_adapter *open_adapter(const struct engine *engine, const char *path)
{
    struct engine_adapter *adapter = NULL;
    struct error err;
    if (engine_adapter_open(&adapter, engine, path, "command", &err))
        fail_msg("%s", err.text);
    assert_true(engine_adapter_bytes(adapter) <= engine_adapter_file_bytes(path));
    return adapter;
}

static struct engine_request with_adapter(const char *text, const struct engine_adapter *adapter)
{
    struct engine_request request = generate_request(text, 12, 1);
    request.adapter = adapter;
    return request;
}

/* All have one prompt, so a cache or a wait that ignored the adapter would hand them each other's keys. */
static void adapters_share_a_batch_and_never_a_prefix(void **state)
{
    (void)state;
    static const char *const paths[] = { "tests/recorded/lora/llama.gguf", NULL, STORED,
                                         "tests/recorded/lora/llama.gguf" };
    static struct outcome alone[COUNT_OF(paths)], together[COUNT_OF(paths)];
    struct engine_adapter *adapters[COUNT_OF(paths)];
    const char *text = generate_text(70, 1);
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct engine *engine = open_tiny("llama", "q8_0", 1);
        struct engine_adapter *adapter = paths[i] ? open_adapter(engine, paths[i]) : NULL;
        generate(engine, with_adapter(text, adapter), &alone[i]);
        engine_adapter_close(adapter);
        engine_close(engine);
    }
    assert_true(alone[0].logits_hash != alone[1].logits_hash && alone[1].logits_hash != alone[2].logits_hash);

    struct engine *engine = open_tiny("llama", "q8_0", 2);
    struct error err;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        adapters[i] = paths[i] ? open_adapter(engine, paths[i]) : NULL;
        assert_int_equal(generate_submit(engine, with_adapter(text, adapters[i]), &together[i], &err), 0);
    }
    while (engine_step(engine) > 0)
        continue;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        generate_assert_same(&alone[i], &together[i]);
        assert_int_equal(together[i].usage.n_cached_tokens > 0, i == 3);
        engine_adapter_close(adapters[i]);
    }
    engine_close(engine);
}

struct answer {
    char text[256];
    double certainty;
    struct engine_usage usage;
};

static void keep(const struct engine_event *event)
{
    struct answer *answer = event->user;
    strncat(answer->text, event->text, min_size(event->n_text_bytes, 200 - strlen(answer->text)));
    for (size_t i = 0; i < event->n_calls; i++)
        snprintf(strchr(answer->text, '\0'), 40, "%s%s", event->calls[i].name, event->calls[i].arguments);
    answer->certainty = event->certainty;
    answer->usage = event->usage;
}

/* An error's text takes the place of the answer's. */
static struct answer ask(struct engine *engine, struct engine_request request)
{
    struct answer answer = { 0 };
    struct error err;
    request.user = &answer;
    request.sampling.temperature = 0;
    if (engine_submit(engine, &request, keep, NULL, &err))
        snprintf(answer.text, sizeof answer.text, "%s: %.200s", err.key, err.text);
    while (engine_step(engine) > 0)
        continue;
    return answer;
}

static void assert_given(struct engine *engine, struct engine_request request, const char *json,
                         const char *expected)
{
    json_t *answer = json_loads(json, JSON_DECODE_ANY, NULL);
    request.answer = answer;
    struct answer given = ask(engine, request);
    if (strncmp(given.text, expected, strlen(expected) + !strstr(expected, "answer: ")) != 0)
        fail_msg("%s gave '%s' for %s", engine_info(engine)->model_name, given.text, json);
    json_decref(answer);
}

static void every_chat_format_gives_a_known_answer_back(void **state)
{
    (void)state;
    json_t *parameters = json_pack("{s{s{si}}}", "properties", "n", "maximum", 9);
    const struct tool tool = { "go", NULL, parameters };
    for (const char *const *name = support_tiny_names; *name; name++) {
        struct engine *engine = open_tiny(*name, "q8_0", 1);
        struct engine_request request = generate_request("hi", 200, 1);
        assert_given(engine, request, "\"a <|im_end|> b\"", "a <|im_end|> b");
        request.schema = COMMAND_SCHEMA;
        assert_given(engine, request, "{\"do\":\"run\",\"what\":\"Rührer\"}",
                     "{\"do\": \"run\", \"what\": \"Rührer\"}");
        assert_given(engine, request, "{\"do\":\"fly\"}", "answer: ");
        request.schema = NULL;
        request.tools = (struct toolset){ .tools = &tool, .n_tools = 1 };
        assert_given(engine, request, "[]", "");
        if (engine_validate(engine, &request, &(struct error){ 0 }) ==
            0) /* some tiny ones lack the markers */
            assert_given(
                engine, request,
                "[{\"name\": \"go\", \"arguments\": {\"n\": 7}}, {\"name\": \"go\", \"arguments\": {}}]",
                "go{\"n\": 7}go{}");
        assert_given(engine, request, "[{\"name\": \"go\", \"arguments\": {\"n\": 70}}]", "answer: ");
        request.tools.choice = TOOL_CHOICE_REQUIRED;
        assert_given(engine, request, "[]", "answer: ");
        engine_close(engine);
    }
    json_decref(parameters);
}

static struct answer command(struct engine *engine, const struct engine_adapter *adapter, const char *text)
{
    struct engine_request request = with_adapter(text, adapter);
    request.schema = COMMAND_SCHEMA;
    request.max_tokens = 100;
    return ask(engine, request);
}

static void the_stored_adapter_answers_as_it_did(void **state)
{
    (void)state;
    struct engine *engine = open_tiny("llama", "f32", 1);
    struct engine_adapter *adapter = open_adapter(engine, STORED);
    struct answer answer = command(engine, adapter, "Run the Rührer at 1250 rpm");
    assert_string_equal(answer.text, "{\"do\": \"run\", \"what\": \"Rührer\", \"rpm\": 1250}");
    assert_true(fabs(answer.certainty - 0.9911) < 1e-3);
    assert_int_equal(answer.usage.n_prompt_tokens, 0);
    /* A number is never bent or taken apart. */
    support_assert_contains(command(engine, adapter, "Run the fan at 4500 rpm").text, "4500} is not allowed");
    support_assert_contains(command(engine, adapter, "Run the fan at 1,500 rpm").text,
                            "\"1,500\"} is not allowed");
    support_assert_contains(command(engine, adapter, "Run the fan at -200 rpm").text, "-200} is not allowed");
    assert_true(command(engine, adapter, "zzz").usage.n_prompt_tokens > 0);
    engine_adapter_close(adapter);
    engine_close(engine);
}

static void assert_refused(const struct engine *engine, const char *path, const char *task, const char *words)
{
    struct engine_adapter *adapter;
    struct error err;
    assert_int_equal(engine_adapter_open(&adapter, engine, path, task, &err), -1);
    support_assert_contains(err.text, words);
}

/* A copy in which the bytes at that distance from the start of `text` are others. */
static const char *altered(const char *path, const char *text, size_t distance, const char *bytes)
{
    size_t n_bytes;
    char *content = support_read_file(path, &n_bytes), *at = memmem(content, n_bytes, text, strlen(text));
    assert_non_null(at);
    for (size_t i = 0; bytes[i]; i++)
        at[distance + i] = bytes[i];
    support_write_file(support_scratch("altered.gguf"), content, n_bytes);
    return support_scratch("altered.gguf");
}

static void an_adapter_is_refused_for_what_it_was_not_made_for(void **state)
{
    (void)state;
    const char *lora = "tests/recorded/lora/llama.gguf";
    struct engine *engine = open_tiny("llama", "q8_0", 1), *other = open_tiny("llama3", "q8_0", 1);
    assert_refused(engine, STORED, "triage", "trained for the task command, not for triage");
    assert_refused(other, STORED, "command",
                   "trained for the model tiny-llama, whose weights are not those of tiny-llama3");
    assert_refused(engine, "tests/recorded/lora/qwen3.gguf", NULL, "for a qwen3 model");
    assert_refused(engine, support_tiny_model("llama", "q8_0"), NULL, "is no adapter");
    assert_refused(engine, altered(STORED, ADAPTER_KEY_VERSION, strlen(ADAPTER_KEY_VERSION) + 4, "\2"), NULL,
                   "version 2");
    assert_refused(engine, altered(STORED, ADAPTER_KEY_IDF, 0, "x"), NULL,
                   ADAPTER_KEY_IDF " is missing or damaged");
    assert_refused(engine, altered(STORED, "{\"answer\"", 0, "["), NULL, ADAPTER_KEY_SHAPES);
    assert_refused(engine, altered(lora, "blk.0.attn_q.weight.lora_b", 4, "7"), NULL, "is missing");
    assert_refused(engine, altered(lora, "blk.0.attn_q.weight.lora_a", 26 + 4, "\x20"), NULL,
                   "attn_q has another size");
    engine_close(engine);
    engine_close(other);
}

static void no_damage_to_a_file_crashes_its_reader(void **state)
{
    (void)state;
    struct engine *engine = open_tiny("llama", "q8_0", 1);
    size_t n_bytes, n_opened = 0;
    char *content = support_read_file(STORED, &n_bytes);
    const char *path = support_scratch("damaged.gguf");
    /* Counts, types and sizes follow the names of keys and tensors. */
    for (char *name = content;
         (name = memmem(name + 1, n_bytes - (size_t)(name + 1 - content), "slmd.", 5));) {
        for (char *byte = name + 14; byte < name + 44; byte += 2) {
            *byte ^= 0x11;
            support_write_file(path, content, n_bytes);
            *byte ^= 0x11;
            struct engine_adapter *adapter = NULL;
            struct error err;
            if (engine_adapter_open(&adapter, engine, path, NULL, &err) == 0 && ++n_opened)
                command(engine, adapter, "Run the fan at 100 rpm");
            engine_adapter_close(adapter);
        }
    }
    assert_true(n_opened > 0);
    engine_close(engine);
}

static void words_keep_numbers_whole(void **state)
{
    (void)state;
    size_t n_words;
    struct word *words =
        words_split(slice_of("Set P-101\xc2\xa0to -0.5bar, (-3) .5 1,500. 開閉 café"), &n_words);
    char joined[128] = "";
    for (size_t i = 0; i < n_words; i++)
        snprintf(strchr(joined, '\0'), 16, "%.*s|", (int)words[i].text.n_bytes, words[i].text.text);
    assert_string_equal(joined, "Set|P|-|101|to|-0.5|bar|,|(|-3|)|.5|1,500|.|開|閉|café|");
    free(words);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(adapters_share_a_batch_and_never_a_prefix),
        cmocka_unit_test(every_chat_format_gives_a_known_answer_back),
        cmocka_unit_test(the_stored_adapter_answers_as_it_did),
        cmocka_unit_test(an_adapter_is_refused_for_what_it_was_not_made_for),
        cmocka_unit_test(no_damage_to_a_file_crashes_its_reader),
        cmocka_unit_test(words_keep_numbers_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
