/* The tokenizers on real vocabularies: other implementations' ids, end tokens, markers and memory. */
#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/vocabulary.h"

#define SMOLLM2 "smollm2-135m-q4_k_m.gguf"
#define CASE_SEPARATOR "\n__ggml_vocab_test__\n"

static const struct real {
    const char *name;
    int32_t bos;
    int32_t ends[3];
} reals[] = {
    { "gemma-4", 2, { 1, 50, 106 } },
    { "qwen2", -1, { 151643, 151645, 151645 } },
    { "llama-bpe", 128000, { 128001, 128009, 128009 } }, /* Llama 3.0's, from before <|eom_id|> */
    { "phi-3", 1, { 32000, 32001, 32007 } },
};

/* Reads a line of numbers and moves on to the next. */
static json_t *read_ids(char **cursor)
{
    json_t *ids = json_array();
    while (**cursor == ' ' || isdigit((unsigned char)**cursor))
        json_array_append_new(ids, json_integer(strtol(*cursor, cursor, 10)));
    assert_int_equal(*(*cursor)++, '\n');
    return ids;
}

static void assert_passes_cases(const char *name)
{
    const char *path = vocabulary_real_path(name);
    struct tokenizer *tokenizer = vocabulary_open(path);
    struct slice inputs = slice_of(support_read_file(support_format("%s.inp", path), NULL));
    char *outputs = support_read_file(support_format("%s.out", path), NULL);
    size_t n_cases = 0;
    for (; inputs.n_bytes > 0; n_cases++) {
        struct slice text = { inputs.text, slice_find(inputs, CASE_SEPARATOR) };
        json_t *expected = read_ids(&outputs);
        recording_assert_ids(expected, vocabulary_encode(tokenizer, text, ENCODE_TEXT),
                             support_format("%s, case %zu", name, n_cases));
        json_decref(expected);
        inputs = slice_from(inputs, min_size(text.n_bytes + strlen(CASE_SEPARATOR), inputs.n_bytes));
    }
    assert_true(n_cases > 40);
    assert_string_equal(outputs, "");
    tokenizer_close(tokenizer);
}

static void ids_equal_llama_cpps_recorded_cases(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(reals); i++)
        assert_passes_cases(reals[i].name);
    assert_passes_cases("gpt-2");
    assert_passes_cases("refact");
}

static void smollm2_ids_equal_those_of_its_tokenizer_json(void **state)
{
    (void)state;
    struct tokenizer *tokenizer = vocabulary_open(support_download(SMOLLM2));
    json_t *recording = recording_load("tokens.json");
    recording_assert_encodes(json_object_get(recording, "smollm2"), json_object_get(recording, "texts"),
                             tokenizer, "SmolLM2");
    for (int32_t id = 0; id < 20; id++)
        assert_int_equal(tokenizer_is_end(tokenizer, id), id == 0 || id == 2);
    json_decref(recording);
    tokenizer_close(tokenizer);
}

static void bos_and_end_tokens_are_the_familys(void **state)
{
    (void)state;
    for (const struct real *real = reals; real < reals + COUNT_OF(reals); real++) {
        struct tokenizer *tokenizer = vocabulary_open(vocabulary_real_path(real->name));
        assert_int_equal(tokenizer_bos(tokenizer), real->bos);
        for (int32_t id = 0; id < (int32_t)tokenizer_vocab_size(tokenizer); id++)
            assert_int_equal(tokenizer_is_end(tokenizer, id),
                             id == real->ends[0] || id == real->ends[1] || id == real->ends[2]);
        tokenizer_close(tokenizer);
    }
}

/* In these files every control and user-defined token is a marker. */
static void no_added_token_comes_out_of_text(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(reals); i++) {
        const char *path = vocabulary_real_path(reals[i].name);
        struct tokenizer *tokenizer = vocabulary_open(path);
        json_t *vocabulary = vocabulary_read(path), *type;
        size_t id, n_markers = 0;
        json_array_foreach (json_object_get(vocabulary, "token_type"), id, type) {
            if (json_integer_value(type) == TOKEN_TYPE_NORMAL || json_integer_value(type) == TOKEN_TYPE_BYTE)
                continue;
            struct slice text = recording_text(json_array_get(json_object_get(vocabulary, "tokens"), id));
            assert_int_equal(vocabulary_encode(tokenizer, text, ENCODE_MARKERS).ids[0], id);
            struct token_list list = vocabulary_encode(tokenizer, text, ENCODE_TEXT);
            assert_true(list.n_ids > 1);
            assert_string_equal(vocabulary_decode(tokenizer, list) + tokenizer_adds_space(tokenizer),
                                text.text);
            n_markers++;
        }
        assert_true(n_markers > 20);
        json_decref(vocabulary);
        tokenizer_close(tokenizer);
    }
}

/* Gemma 4 has them as normal tokens, and Gemma 3 as user-defined ones, like its markers. */
static void all_of_gemmas_html_tags_are_text(void **state)
{
    (void)state;
    enum { FIRST_TAG = 168, LAST_TAG = 237 };
    json_t *vocabulary = vocabulary_read(vocabulary_real_path("gemma-4"));
    for (size_t id = FIRST_TAG; id <= LAST_TAG; id++) {
        struct slice tag = recording_text(json_array_get(json_object_get(vocabulary, "tokens"), id));
        if (!token_is_bracketed(tag) || token_kind_of(tag, TOKEN_TYPE_USER_DEFINED) != KIND_WORD)
            fail_msg("%s is not known as an HTML tag", tag.text);
    }
    json_decref(vocabulary);
}

static uint64_t resident_bytes(void)
{
    struct support_result result = support_run("sed -n 's/^Rss: *//p' /proc/%d/smaps_rollup", (int)getpid());
    return strtoull(result.out, NULL, 10) * KIB;
}

static void render_longest_texts(struct chat *chat)
{
    static const char *const units[] = { "a", "\u0390\u0301", "\U0001D160" };
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        char *text = vocabulary_repeat("", units[i], VOCABULARY_MAX_TEXT_BYTES);
        struct message message = message_of(ROLE_USER, text, strlen(text));
        struct error err;
        assert_int_equal(chat_render(chat, &message, 1, NULL, false, &(struct token_list){ 0 }, &err), 0);
        free(text);
    }
}

static void the_memory_figures_are_true_and_tight(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    print_message("skipped: the sanitizer's own memory would be counted\n");
    skip();
#endif
    for (size_t i = 0; i < COUNT_OF(reals); i++) {
        const char *path = vocabulary_real_path(reals[i].name);
        uint64_t before = resident_bytes();
        struct tokenizer *tokenizer = vocabulary_open(path);
        struct chat *chat = NULL;
        struct error err;
        assert_int_equal(vocabulary_open_chat(&chat, tokenizer, NULL, NULL, &err), 0);
        render_longest_texts(chat);
        uint64_t planned = tokenizer_bytes(tokenizer) + chat_bytes(chat), used = resident_bytes() - before;
        print_message("%s: %.1f MiB planned, %.1f MiB resident\n", reals[i].name, (double)planned / MIB,
                      (double)used / MIB);
        assert_in_range(used, planned - 3 * MIB, planned);
        chat_close(chat);
        tokenizer_close(tokenizer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            the_memory_figures_are_true_and_tight), /* first, while the libraries are untouched */
        cmocka_unit_test(ids_equal_llama_cpps_recorded_cases),
        cmocka_unit_test(smollm2_ids_equal_those_of_its_tokenizer_json),
        cmocka_unit_test(bos_and_end_tokens_are_the_familys),
        cmocka_unit_test(no_added_token_comes_out_of_text),
        cmocka_unit_test(all_of_gemmas_html_tags_are_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
