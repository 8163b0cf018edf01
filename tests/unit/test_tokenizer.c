/* The tokenizers on small vocabularies: recorded ids and splits, markers, decoding, and bad input. */
#include <stdlib.h>
#include <time.h>

#include <utf8proc.h>

#include "base/util.h"
#include "tests/support/vocabulary.h"
#include "text/nfc.h"
#include "text/split.h"
#include "text/vocab.h"

static const char *const names[] = { "smollm", "llama-bpe", "qwen2", "gpt-4o", "gemma4", "phi3", "gemma3" };

static struct tokenizer *open_recorded(const char *name)
{
    return vocabulary_open(vocabulary_write(vocabulary_recorded(name)));
}

static bool gives(struct tokenizer *tokenizer, const char *text, enum encode_mode mode, int32_t id)
{
    struct token_list list = vocabulary_encode(tokenizer, slice_of(text), mode);
    for (size_t i = 0; i < list.n_ids; i++)
        if (list.ids[i] == id)
            return true;
    return false;
}

static void ids_equal_the_recordings(void **state)
{
    json_t *texts = json_object_get(*state, "texts"), *entry;
    size_t index;
    json_array_foreach (json_object_get(*state, "tokenizers"), index, entry) {
        const char *name = json_string_value(json_object_get(entry, "name"));
        struct tokenizer *tokenizer = open_recorded(name);
        recording_assert_encodes(entry, texts, tokenizer, name);
        tokenizer_close(tokenizer);
    }
    assert_int_equal(index, 9);
}

static void assert_split(struct splitter *splitter, struct slice text, const json_t *expected,
                         const char *what)
{
    int32_t lengths[512];
    struct token_list list = { .ids = lengths, .capacity = COUNT_OF(lengths) };
    struct slice piece;
    struct error err;
    splitter_start(splitter, text);
    while (splitter_next(splitter, &piece, &err) > 0)
        token_list_add(&list, (int32_t)piece.n_bytes);
    recording_assert_ids(expected, list, what);
}

static void splits_equal_the_recordings_with_and_without_jit(void **state)
{
    json_t *entry, *lengths;
    size_t index, i;
    json_array_foreach (json_object_get(*state, "tokenizers"), index, entry) {
        struct slice name = recording_text(json_object_get(entry, "name"));
        for (int jit = 0; jit < 2 && json_object_get(entry, "piece_bytes"); jit++) {
            const struct split_rule *rule = split_rule_by_name(name.text, name.n_bytes);
            struct splitter *splitter = NULL;
            struct error err;
            assert_int_equal(splitter_open(&splitter, rule, jit, &err), 0);
            json_array_foreach (json_object_get(entry, "piece_bytes"), i, lengths)
                assert_split(splitter, recording_text(json_array_get(json_object_get(*state, "texts"), i)),
                             lengths, support_format("%s, jit %d, text %zu", name.text, jit, i));
            splitter_close(splitter);
        }
    }
}

static void patterns_are_recognised_as_tokenizer_json_spells_them(void **state)
{
    const char *name;
    json_t *pattern;
    assert_int_equal(json_object_size(json_object_get(*state, "patterns")), 4);
    json_object_foreach (json_object_get(*state, "patterns"), name, pattern)
        assert_string_equal(split_rule_by_pattern(json_string_value(pattern))->name, name);
    assert_null(split_rule_by_pattern("\\s+"));
}

static void nfc_equals_the_recordings(void **state)
{
    json_t *text;
    size_t index;
    json_array_foreach (json_object_get(*state, "texts"), index, text) {
        char out[NFC_MAX_GROWTH * 512];
        uint32_t work[NFC_MAX_GROWTH * 512];
        assert_true(json_string_length(text) <= 512);
        assert_true(slice_equals(nfc_normalize(recording_text(text), out, work),
                                 recording_text(json_array_get(json_object_get(*state, "nfc"), index))));
    }
}

/* The tokenizer's buffers are sized by this bound, and a newer Unicode must not break it. */
static void no_character_outgrows_the_nfc_buffers(void **state)
{
    (void)state;
    size_t most_bytes = 0;
    for (int32_t code = 0x80; code <= 0x10FFFF; code++) {
        char text[4], out[64];
        uint32_t work[64];
        if (!utf8proc_codepoint_valid(code))
            continue;
        size_t n_bytes = (size_t)utf8proc_encode_char(code, (uint8_t *)text);
        size_t n_out = nfc_normalize((struct slice){ text, n_bytes }, out, work).n_bytes;
        assert_true(n_out <= NFC_MAX_GROWTH * n_bytes);
        most_bytes = max_size(most_bytes, n_out);
    }
    assert_int_equal(most_bytes, NFC_MAX_GROWTH * 4);
}

static void decoding_restores_the_text(void **state)
{
    (void)state;
    static const char text[] = "Pump  3:\t\"größer\" 三号 👩‍🔧 <table>\r\n\n PLC_7 \x7f\xc2\xad";
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct tokenizer *tokenizer = open_recorded(names[i]);
        const char *decoded =
            vocabulary_decode(tokenizer, vocabulary_encode(tokenizer, slice_of(text), ENCODE_TEXT));
        assert_int_equal(tokenizer_adds_space(tokenizer), strcmp(names[i], "phi3") == 0);
        assert_string_equal(decoded + tokenizer_adds_space(tokenizer), text);
        tokenizer_close(tokenizer);
    }
}

static void only_control_and_unused_tokens_print_nothing(void **state)
{
    (void)state;
    json_t *vocabulary = vocabulary_recorded("qwen2");
    int32_t ids[] = {
        vocabulary_add(vocabulary, "<|x|>", TOKEN_TYPE_CONTROL),
        vocabulary_add(vocabulary, "<think>", TOKEN_TYPE_USER_DEFINED),
        vocabulary_add(vocabulary, "é", TOKEN_TYPE_USER_DEFINED), /* plain text, not the byte that é spells */
        vocabulary_add(vocabulary, "gap", TOKEN_TYPE_UNUSED),
        INT32_MAX,
        -1,
    };
    vocabulary_add(vocabulary, "[PAD9]", TOKEN_TYPE_USER_DEFINED);
    struct tokenizer *tokenizer = vocabulary_open(vocabulary_write(vocabulary));
    assert_string_equal(
        vocabulary_decode(tokenizer, (struct token_list){ ids, COUNT_OF(ids), COUNT_OF(ids) }), "<think>é");
    assert_int_equal(tokenizer_used_size(tokenizer), ids[3]);
    assert_int_equal(tokenizer_vocab_size(tokenizer), ids[3] + 2);
    tokenizer_close(tokenizer);
}

/* Adds a token, and a chain of merges that leads to it from its first character. */
static int32_t add_reachable(json_t *vocabulary, const char *text, enum token_type type)
{
    json_t *merges = json_object_get(vocabulary, "merges");
    for (int n = 1; text[n]; n++) {
        vocabulary_add(vocabulary, support_format("%.*s", n, text), TOKEN_TYPE_NORMAL);
        if (merges)
            json_array_insert_new(merges, 0, json_string(support_format("%.*s %c", n, text, text[n])));
    }
    return vocabulary_add(vocabulary, text, type);
}

static void neither_merges_nor_whole_pieces_make_a_marker(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        enum token_type type;
        bool is_marker;
    } tokens[] = {
        { "<+++>", TOKEN_TYPE_NORMAL, false }, /* shows that the chain works */
        { "<+++>", TOKEN_TYPE_CONTROL, true },        { "<+++>", TOKEN_TYPE_UNKNOWN, true },
        { "STOP", TOKEN_TYPE_CONTROL, true },         { "<|\"|>", TOKEN_TYPE_USER_DEFINED, true },
        { "[INST]", TOKEN_TYPE_USER_DEFINED, true },  { "<tool_call>", TOKEN_TYPE_USER_DEFINED, true },
        { "<|\"|>", TOKEN_TYPE_NORMAL, true },        { "<end_of_turn>", TOKEN_TYPE_NORMAL, true },
        { "</div>", TOKEN_TYPE_USER_DEFINED, false }, { "STOP", TOKEN_TYPE_USER_DEFINED, false },
    };
    static const char *const kinds[] = { "llama-bpe", "qwen2", "gemma4", "gemma3" };
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        for (size_t i = 0; i < COUNT_OF(tokens); i++) {
            json_t *vocabulary = vocabulary_recorded(kinds[k]);
            int32_t id = add_reachable(vocabulary, tokens[i].text, tokens[i].type);
            struct tokenizer *tokenizer = vocabulary_open(vocabulary_write(vocabulary));
            assert_int_equal(gives(tokenizer, tokens[i].text, ENCODE_TEXT, id), !tokens[i].is_marker);
            assert_true(gives(tokenizer, tokens[i].text, ENCODE_MARKERS, id));
            assert_int_equal(tokenizer_find_marker(tokenizer, tokens[i].text), tokens[i].is_marker ? id : -1);
            tokenizer_close(tokenizer);
        }
    }
}

static void the_file_adds_end_tokens_and_they_become_markers(void **state)
{
    (void)state;
    json_t *vocabulary = vocabulary_recorded("gemma4");
    int32_t html = vocabulary_add(vocabulary, "</s>", TOKEN_TYPE_USER_DEFINED);
    int32_t turn = vocabulary_add(vocabulary, "<turn|>", TOKEN_TYPE_CONTROL);
    int32_t done = vocabulary_add(vocabulary, "DONE", TOKEN_TYPE_USER_DEFINED);
    json_object_set_new(vocabulary, "eot_token_id", json_integer(done));
    json_object_set_new(vocabulary, "eos_token_ids", json_pack("[i,i]", 5, 7));
    json_object_set_new(vocabulary, "add_bos_token", json_false());
    struct tokenizer *tokenizer = vocabulary_open(vocabulary_write(vocabulary));
    for (int32_t id = -1; id <= done + 1; id++)
        assert_int_equal(tokenizer_is_end(tokenizer, id),
                         id == 5 || id == 7 || id == turn || id == done ||
                             id == tokenizer_find_marker(tokenizer, "<|im_end|>"));
    assert_true(gives(tokenizer, "</s>", ENCODE_TEXT, html));
    assert_false(gives(tokenizer, "DONE", ENCODE_TEXT, done));
    assert_true(tokenizer_bos(tokenizer) >= 0); /* Gemma 4 takes one whatever its file says */
    tokenizer_close(tokenizer);
}

static void counting_goes_on_past_the_buffer(void **state)
{
    (void)state;
    struct tokenizer *tokenizer = open_recorded("qwen2");
    int32_t ids[3] = { -1, -1, -1 };
    struct token_list list = { .ids = ids, .capacity = 2 };
    struct error err;
    assert_int_equal(tokenizer_encode(tokenizer, "12345", 5, ENCODE_TEXT, &list, &err), 0);
    assert_int_equal(list.n_ids, 5);
    assert_true(ids[1] >= 0 && ids[2] == -1);
    tokenizer_close(tokenizer);
}

static void assert_text_refused(struct tokenizer *tokenizer, const char *text, const char *cause)
{
    struct error err;
    assert_int_equal(
        tokenizer_encode(tokenizer, text, strlen(text), ENCODE_TEXT, &(struct token_list){ 0 }, &err), -1);
    assert_int_equal(err.code, ERR_INVALID);
    support_assert_contains(err.text, cause);
}

static void bad_text_is_refused(void **state)
{
    (void)state;
    static const char *const invalid[] = {
        "\x80",     "\xc0\xaf",  "\xe0\x80\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80",
        "\xe2\x82", "\xe2\x82x", "\xff"
    };
    json_t *vocabulary = vocabulary_recorded("gemma3");
    json_t *token;
    size_t id;
    json_array_foreach (json_object_get(vocabulary, "tokens"), id, token)
        if (slice_is(recording_text(token), "<0xF4>"))
            json_array_set_new(json_object_get(vocabulary, "token_type"), id,
                               json_integer(TOKEN_TYPE_UNUSED));
    struct tokenizer *tokenizer = vocabulary_open(vocabulary_write(vocabulary));
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        assert_text_refused(tokenizer, support_format("aé%s", invalid[i]), "invalid UTF-8 at byte offset 3");
    assert_text_refused(tokenizer, "\xf4\x8f\xbf\xbd", "cannot spell U+10FFFD");
    char *text = vocabulary_repeat("", "a", tokenizer_capacity_bytes(tokenizer) + 1);
    assert_text_refused(tokenizer, text, "the limit is 262144");
    free(text);
    tokenizer_close(tokenizer);
}

static void assert_vocabulary_refused(json_t *vocabulary, enum error_code code, const char *cause)
{
    struct gguf *file = NULL;
    struct tokenizer *tokenizer;
    struct error err;
    assert_int_equal(gguf_open(&file, vocabulary_write(vocabulary), &err), 0);
    assert_int_equal(tokenizer_open(&tokenizer, file, 16, &err), -1);
    support_assert_contains(err.text, cause);
    assert_int_equal(err.code, code);
    gguf_close(file);
}

static void bad_vocabularies_are_refused(void **state)
{
    (void)state;
    static const struct {
        const char *base, *change; /* null removes a key */
        enum error_code code;
        const char *cause;
    } cases[] = {
        { "qwen2", "{\"model\": \"bert\"}", ERR_UNSUPPORTED, "tokenizer model \"bert\"" },
        { "qwen2", "{\"model\": null}", ERR_INVALID, "no tokenizer" },
        { "qwen2", "{\"model\": 2}", ERR_INVALID, "tokenizer.ggml.model" },
        { "qwen2", "{\"pre\": \"tekken\"}", ERR_UNSUPPORTED, "pre-tokenizer \"tekken\"" },
        { "phi3", "{\"pre\": \"qwen2\"}", ERR_UNSUPPORTED, "pre-tokenizer \"qwen2\"" },
        { "qwen2", "{\"pre\": null}", ERR_UNSUPPORTED, "tokenizer.ggml.pre is missing" },
        { "qwen2", "{\"tokens\": []}", ERR_INVALID, "tokens is empty" },
        { "qwen2", "{\"tokens\": [1]}", ERR_INVALID, "not an array of strings" },
        { "qwen2", "{\"token_type\": [1]}", ERR_INVALID, "token_type is not an array of" },
        { "qwen2", "{\"tokens\": [\"a\"], \"token_type\": [9]}", ERR_INVALID, "unknown type 9" },
        { "qwen2", "{\"tokens\": [\"<0xZZ>\"], \"token_type\": [6]}", ERR_INVALID, "<0xNN>" },
        { "qwen2", "{\"merges\": null}", ERR_INVALID, "merges is missing" },
        { "qwen2", "{\"merges\": [\"a b\", \"ab \"]}", ERR_INVALID, "merge 1 is not two tokens" },
        { "phi3", "{\"scores\": [0.5]}", ERR_INVALID, "scores is missing or not an array" },
        { "phi3", "{\"tokens\": [\"a\", \"b\"], \"token_type\": null, \"scores\": [0.5, null]}", ERR_INVALID,
          "token 1 is not a number" },
        { "qwen2", "{\"eos_token_id\": 9999}", ERR_INVALID, "eos_token_id is 9999" },
        { "qwen2", "{\"eos_token_ids\": [1, -1]}", ERR_INVALID, "eos_token_ids is -1" },
        { "qwen2", "{\"eot_token_id\": \"x\"}", ERR_INVALID, "eot_token_id is not an integer" },
        { "phi3", "{\"bos_token_id\": 9999}", ERR_INVALID, "bos_token_id is 9999" },
        { "phi3", "{\"bos_token_id\": null}", ERR_INVALID, "takes a BOS" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *vocabulary = vocabulary_recorded(cases[i].base);
        assert_int_equal(json_object_update_new(vocabulary, json_loads(cases[i].change, 0, NULL)), 0);
        assert_vocabulary_refused(vocabulary, cases[i].code, cases[i].cause);
    }
    json_t *vocabulary = vocabulary_recorded("qwen2");
    vocabulary_add(vocabulary, support_format("%0*d", VOCAB_MAX_TOKEN_BYTES + 1, 0), TOKEN_TYPE_NORMAL);
    assert_vocabulary_refused(vocabulary, ERR_UNSUPPORTED, "has 1025 bytes");
}

static void assert_encodes_as_recorded(const json_t *recording, json_t *vocabulary, const char *name)
{
    struct tokenizer *tokenizer = vocabulary_open(vocabulary_write(vocabulary));
    json_t *entry, *recorded = NULL;
    size_t index;
    json_array_foreach (json_object_get(recording, "tokenizers"), index, entry)
        if (slice_is(recording_text(json_object_get(entry, "name")), name))
            recorded = entry;
    recording_assert_encodes(recorded, json_object_get(recording, "texts"), tokenizer, name);
    tokenizer_close(tokenizer);
}

static void odd_tokens_change_nothing(void **state)
{
    json_t *vocabulary = vocabulary_recorded("smollm"), *merges = json_object_get(vocabulary, "merges");
    vocabulary_add(vocabulary, "", TOKEN_TYPE_USER_DEFINED);
    vocabulary_add(vocabulary, "\xc2", TOKEN_TYPE_USER_DEFINED); /* half of a character */
    vocabulary_add(vocabulary, "\xc4", TOKEN_TYPE_NORMAL);
    vocabulary_add(vocabulary, "三 x", TOKEN_TYPE_NORMAL); /* not in the byte spelling */
    vocabulary_add(vocabulary, "e", TOKEN_TYPE_NORMAL);
    vocabulary_add(vocabulary, "<table>", TOKEN_TYPE_USER_DEFINED);
    json_array_append(merges, json_array_get(merges, 0));
    json_array_append_new(merges, json_string("no such"));
    json_array_append_new(merges, json_string(support_format("%0900d %0900d", 0, 0)));
    assert_encodes_as_recorded(*state, vocabulary, "smollm");
}

static void gemma3_takes_no_space_prefix_where_the_file_is_silent(void **state)
{
    json_t *vocabulary = vocabulary_recorded("gemma3");
    vocabulary_add(vocabulary, "<start_of_turn>", TOKEN_TYPE_CONTROL);
    assert_int_equal(json_object_del(vocabulary, "add_space_prefix"), 0);
    assert_encodes_as_recorded(*state, vocabulary, "gemma3");
}

static void gemma4_goes_by_its_merges_even_if_labelled_llama(void **state)
{
    json_t *vocabulary = vocabulary_recorded("gemma4");
    json_object_set_new(vocabulary, "general.architecture", json_string("gemma4"));
    json_object_set_new(vocabulary, "model", json_string("llama"));
    assert_encodes_as_recorded(*state, vocabulary, "gemma4");
}

static void slmctl_prints_ids_or_says_what_is_wrong(void **state)
{
    (void)state;
    json_t *vocabulary = vocabulary_recorded("qwen2");
    int32_t marker = vocabulary_add(vocabulary, "<|x|>", TOKEN_TYPE_CONTROL);
    const char *path = vocabulary_write(vocabulary);
    const char *command = support_format("%s tokenize -m %s", support_program("slmctl"), path);
    assert_string_equal(support_run("%s", command).out, "[]\n");
    assert_string_equal(support_run("printf '<|x|>' | %s --markers", command).out,
                        support_format("[%d]\n", marker));

    static const char text[] = "<|x|>\xf0\x9d\x85\xa0\xf0\x9d\x85\xa0\n"; /* under NFC, more ids than bytes */
    support_write_file(support_scratch("input"), text, strlen(text));
    json_t *ids = json_loads(support_run("%s < %s", command, support_scratch("input")).out, 0, NULL);
    struct tokenizer *tokenizer = vocabulary_open(path);
    assert_true(json_array_size(ids) > sizeof text);
    recording_assert_ids(ids, vocabulary_encode(tokenizer, slice_of(text), ENCODE_TEXT), "slmctl");
    tokenizer_close(tokenizer);
    json_decref(ids);

    struct support_result result = support_run("printf 'caf\\351' | %s", command);
    assert_int_equal(result.status, 1);
    assert_string_equal(result.out, "");
    support_assert_contains(result.err, "standard input: invalid UTF-8 at byte offset 3");
    support_assert_contains(support_run("%s > /dev/full", command).err, "cannot write");
}

/* --- Linear time -----------------------------------------------------------------------------------------
 */

static const char *const run_units[] = {
    "e", "inter", "A", " ", " \n", "7", "<tabl", "\u0301\u0323", "\u0390", "\U0001D160",
};

typedef void text_consumer(void *context, struct slice text);

static double cpu_ms(text_consumer *consume, void *context, const char *unit, size_t n_bytes)
{
    char *text = vocabulary_repeat("x", unit, n_bytes);
    clock_t start = clock();
    consume(context, slice_of(text));
    double ms = (double)(clock() - start) * 1e3 / CLOCKS_PER_SEC;
    free(text);
    return ms;
}

/* For 64 times the text, linear work takes 64 times as long and quadratic work 4096 times. */
static void assert_linear(text_consumer *consume, void *context, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(run_units); i++) {
        double short_ms = cpu_ms(consume, context, run_units[i], VOCABULARY_MAX_TEXT_BYTES / 64);
        double long_ms = cpu_ms(consume, context, run_units[i], VOCABULARY_MAX_TEXT_BYTES);
        if (long_ms > 512 * short_ms + 500)
            fail_msg("%s, a run of \"%s\": %.1f ms, then %.1f ms", name, run_units[i], short_ms, long_ms);
    }
}

static void encode_all(void *tokenizer, struct slice text)
{
    assert_true(vocabulary_encode(tokenizer, text, ENCODE_TEXT).n_ids > 0);
}

static void split_all(void *splitter, struct slice text)
{
    struct slice piece;
    struct error err;
    splitter_start(splitter, text);
    while (splitter_next(splitter, &piece, &err) > 0)
        text = slice_from(text, piece.n_bytes);
    assert_int_equal(text.n_bytes, 0);
}

static void long_runs_take_linear_time(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct tokenizer *tokenizer = open_recorded(names[i]);
        assert_linear(encode_all, tokenizer, names[i]);
        tokenizer_close(tokenizer);

        const struct split_rule *rule = split_rule_by_name(names[i], strlen(names[i]));
        struct splitter *interpreter = NULL;
        struct error err;
        if (!rule)
            continue;
        assert_int_equal(splitter_open(&interpreter, rule, false, &err), 0);
        assert_linear(split_all, interpreter, names[i]);
        splitter_close(interpreter);
    }
}

static int load_recording(void **state)
{
    *state = recording_load("tokens.json");
    return 0;
}

static int free_recording(void **state)
{
    json_decref(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_equal_the_recordings),
        cmocka_unit_test(splits_equal_the_recordings_with_and_without_jit),
        cmocka_unit_test(patterns_are_recognised_as_tokenizer_json_spells_them),
        cmocka_unit_test(nfc_equals_the_recordings),
        cmocka_unit_test(no_character_outgrows_the_nfc_buffers),
        cmocka_unit_test(decoding_restores_the_text),
        cmocka_unit_test(only_control_and_unused_tokens_print_nothing),
        cmocka_unit_test(neither_merges_nor_whole_pieces_make_a_marker),
        cmocka_unit_test(the_file_adds_end_tokens_and_they_become_markers),
        cmocka_unit_test(counting_goes_on_past_the_buffer),
        cmocka_unit_test(bad_text_is_refused),
        cmocka_unit_test(bad_vocabularies_are_refused),
        cmocka_unit_test(odd_tokens_change_nothing),
        cmocka_unit_test(gemma3_takes_no_space_prefix_where_the_file_is_silent),
        cmocka_unit_test(gemma4_goes_by_its_merges_even_if_labelled_llama),
        cmocka_unit_test(slmctl_prints_ids_or_says_what_is_wrong),
        cmocka_unit_test(long_runs_take_linear_time),
    };
    return cmocka_run_group_tests(tests, load_recording, free_recording);
}
