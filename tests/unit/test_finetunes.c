/* Tokens that a fine-tune adds, from tokenizer.json through the converter to ids; and the vocabularies of
 * other converters. The expected pieces are those of the tokenizers library. */
#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/vocabulary.h"
#include "text/chat.h"
#include "text/split.h"
#include "tools/slmctl/convert/convert.h"

#define METASPACE(scheme)                                                                                    \
    ("{'normalizer':null,'pre_tokenizer':{'type':'Metaspace','replacement':'▁','prepend_scheme':'" scheme    \
     "','split':false}}")
#define ADDED_ID 380
#define FIRST_ADDED_ID 346 /* of the qwen2 fixture */

static struct error err;

/* NULL if the converter refuses it. */
static struct tokenizer *open_with(const char *fixture, const char *patch, const char *members)
{
    const char *copy = checkpoint_copy_new(fixture), *path = support_format("%s/tokenizer.json", copy);
    checkpoint_copy_patch(copy, "tokenizer.json", patch);
    json_t *tokenizer = json_load_file(path, 0, NULL);
    json_t *token = json_loads(double_quotes(support_format("{'id': %d, %s}", ADDED_ID, members)), 0, NULL);
    assert_int_equal(json_array_append_new(json_object_get(tokenizer, "added_tokens"), token), 0);
    assert_int_equal(json_dump_file(tokenizer, path, 0), 0);
    json_decref(tokenizer);
    const struct convert_options options = { copy, support_scratch("tuned.gguf"), "f32", .quiet = true };
    return convert_checkpoint(&options, &err) == 0 ? vocabulary_open(options.output) : NULL;
}

/* The text of the tokens, with the added one in braces. */
static const char *spell(struct tokenizer *tokenizer, const char *text)
{
    struct token_list ids = vocabulary_encode(tokenizer, slice_of(text), ENCODE_TEXT);
    const char *spelled = "";
    for (size_t i = 0; i < ids.n_ids; i++) {
        struct slice piece = tokenizer_text(tokenizer, ids.ids[i]);
        spelled = support_format(ids.ids[i] == ADDED_ID ? "%s{%.*s}" : "%s%.*s", spelled, (int)piece.n_bytes,
                                 piece.text);
    }
    return spelled;
}

static void added_words_are_cut_out_as_their_flags_say(void **state)
{
    (void)state;
    static const char *const cases[][5] = {
        { "qwen2", "{}", "'content': '[HOT]'", "a [HOT] b", "a {[HOT]} b" },
        { "qwen2", "{}", "'content': '<ok>', 'lstrip': true, 'rstrip': true", "a \n<ok> b", "a{<ok>}b" },
        { "qwen2", "{}", "'content': 'é1', 'normalized': true", "e\u03011", "{é1}" },
        { "qwen2", "{}", "'content': 'é1'", "e\u03011", "é1" },
        { "phi3", "{}", "'content': 'cav', 'normalized': true", "cav a cav xcav", "{ cav} a{ cav} xcav" },
        { "phi3", "{}", "'content': 'cav'", "a cav b", " a {cav}  b" },
        { "phi3", METASPACE("always"), "'content': 'cav', 'normalized': true", "cava cav b",
          "{cav} a {cav} b" },
        { "phi3", METASPACE("first"), "'content': 'cav'", "acavb", " a{cav}b" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tokenizer *tokenizer = open_with(cases[i][0], cases[i][1], cases[i][2]);
        assert_string_equal(spell(tokenizer, cases[i][3]), cases[i][4]);
        tokenizer_close(tokenizer);
    }
}

static void an_added_marker_shows_in_an_answer_and_cannot_be_typed(void **state)
{
    (void)state;
    static const char *const cases[][2] = { { "<|ok|>", "false" },
                                            { "<|LABEL_0|>", "true" },
                                            { "[OK]", "true" } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *text = cases[i][0];
        struct tokenizer *tokenizer =
            open_with("qwen2", "{}", support_format("'content': '%s', 'special': %s", text, cases[i][1]));
        int32_t ids[] = { ADDED_ID, tokenizer_find_marker(tokenizer, "<|im_start|>") };
        assert_string_equal(vocabulary_decode(tokenizer, (struct token_list){ ids, 2, 2 }), text);
        assert_string_equal(spell(tokenizer, text), text);
        tokenizer_close(tokenizer);
    }
}

/* No merge leads to this word. Some of Llama 3's and SmolLM3's tokens are like that. */
static void ignore_merges_is_as_the_checkpoint_says(void **state)
{
    (void)state;
    static const char *const fixtures[] = { "smollm3", "llama3", "granite", "lfm2", "qwen3", "llama" };
    for (size_t i = 0; i < 2 * COUNT_OF(fixtures); i++) {
        const char *patch = support_format("{'model': {'ignore_merges': %s, 'vocab': {'zqzq': 381}}}",
                                           i % 2 ? "true" : "false");
        struct tokenizer *tokenizer = open_with(fixtures[i / 2], patch, "'content': '[HOT]'");
        assert_int_equal(vocabulary_encode(tokenizer, slice_of("zqzq"), ENCODE_TEXT).ids[0] == 381, i % 2);
        tokenizer_close(tokenizer);
    }
    json_t *published = vocabulary_recorded("llama-bpe");
    vocabulary_add(published, "zqzq", TOKEN_TYPE_NORMAL);
    json_object_set_new(published, "pre", json_string("smaug-bpe"));
    struct tokenizer *tokenizer = vocabulary_open(vocabulary_write(published));
    assert_int_equal(vocabulary_encode(tokenizer, slice_of("zqzq"), ENCODE_TEXT).n_ids, 1);
    tokenizer_close(tokenizer);
}

static void write_into(const char *copy, const char *name, const char *text)
{
    support_write_file(support_format("%s/%s", copy, name), text, strlen(text));
}

/* The prompt for "a [HOT]", with each added token in braces. */
static const char *spell_prompt(const char *copy, const struct toolset *tools)
{
    const struct convert_options options = { copy, support_scratch("tuned.gguf"), "f32", .quiet = true };
    struct gguf *file;
    struct chat *chat;
    assert_int_equal(convert_checkpoint(&options, &err), 0);
    struct tokenizer *tokenizer = vocabulary_open(options.output);
    assert_int_equal(gguf_open(&file, options.output, &err), 0);
    assert_int_equal(chat_open(&chat, file, tokenizer, NULL, &err), 0);
    struct token_list ids = { (int32_t[256]){ 0 }, 256, 0 };
    struct message question = message_of(ROLE_USER, "a [HOT]", strlen("a [HOT]"));
    assert_int_equal(chat_render(chat, &question, 1, tools, false, &ids, &err), 0);
    const char *spelled = "";
    for (size_t i = 0; i < ids.n_ids; i++) {
        struct slice piece = tokenizer_text(tokenizer, ids.ids[i]);
        spelled = support_format(ids.ids[i] >= FIRST_ADDED_ID ? "%s{%.*s}" : "%s%.*s", spelled,
                                 (int)piece.n_bytes, piece.text);
    }
    chat_close(chat);
    gguf_close(file);
    tokenizer_close(tokenizer);
    return spelled;
}

static void the_files_around_tokenizer_json_count(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "config.json", "{'bos_token_id': 346}", "a [HOT]{<|im_end|>}" },
        { "tokenizer_config.json", "{'sep_token': '[SEP]', 'eos_token': {'content': '<END>'}}",
          "a [HOT]{[SEP]}{<END>}" },
        { "tokenizer_config.json", "{'added_tokens_decoder': {'351': {'content': '[HOT]', 'lstrip': true}}}",
          "a{[HOT]}{<|im_end|>}" },
        { "added_tokens.json", "{'[HOT]': 351}", "a {[HOT]}{<|im_end|>}" },
        { "special_tokens_map.json", "{'eos_token': '<|endoftext|>'}", "a [HOT]{<|endoftext|>}" },
        { "tokenizer.json",
          "{'post_processor': {'single': [{'SpecialToken': {'id': 'x'}}], 'special_tokens': {'x': {'id': "
          "'<|im_start|>', 'ids': [347]}}}}",
          "a [HOT]{<|im_end|>}" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *copy = checkpoint_copy_new("qwen2");
        write_into(copy, "chat_template.jinja",
                   "{{ bos_token }}{{ messages[0].content }}{{ sep_token }}{{ eos_token }}");
        write_into(copy, "added_tokens.json", "{}");
        write_into(copy, "special_tokens_map.json", "{}");
        checkpoint_copy_patch(copy, cases[i][0], cases[i][1]);
        assert_string_equal(spell_prompt(copy, NULL), cases[i][2]);
    }
}

static void a_second_template_writes_the_chats_with_tools(void **state)
{
    (void)state;
    const struct toolset tools = { .tools = &(struct tool){ .name = "stop" }, .n_tools = 1 };
    static const char chats[] = " {% set m = messages[0] %}Q: {{ m.content }}\n",
                      calls[] = "{{ tools[0].function.name }}<tool_call>{{ messages[0].content }} \n";
    for (int is_listed = 0; is_listed < 2; is_listed++) {
        const char *copy = checkpoint_copy_new("qwen2");
        if (is_listed) {
            support_run("rm -f %s/chat_template.jinja", copy);
            json_t *settings = json_pack("{s[{ssss}{ssss}]}", "chat_template", "name", "tool_use", "template",
                                         calls, "name", "default", "template", chats);
            assert_int_equal(json_dump_file(settings, support_format("%s/tokenizer_config.json", copy), 0),
                             0);
            json_decref(settings);
        } else {
            support_run("mkdir %s/additional_chat_templates", copy);
            write_into(copy, "chat_template.jinja", chats);
            write_into(copy, "additional_chat_templates/tool_use.jinja", calls);
        }
        assert_string_equal(spell_prompt(copy, NULL), "Q: a [HOT]");
        assert_string_equal(spell_prompt(copy, &tools), "stop{<tool_call>}a [HOT] ");
    }
}

static void what_cannot_be_followed_is_refused_by_name(void **state)
{
    (void)state;
    assert_null(open_with("qwen2", "{}", "'content': 'cav', 'single_word': true"));
    support_assert_contains(err.text, "\"cav\" has single_word");
    assert_null(open_with("gemma3", "{}", "'content': 'cav', 'normalized': true, 'lstrip': true"));
    support_assert_contains(err.text, "\"cav\" is normalized and has lstrip");
}

static void assert_encodes_like(json_t *changed, json_t *original, const char *text)
{
    struct tokenizer *tokenizer = vocabulary_open(vocabulary_write(original));
    struct token_list ids = vocabulary_encode(tokenizer, slice_of(text), ENCODE_TEXT);
    json_t *expected = json_array();
    for (size_t i = 0; i < ids.n_ids; i++)
        json_array_append_new(expected, json_integer(ids.ids[i]));
    tokenizer_close(tokenizer);
    tokenizer = vocabulary_open(vocabulary_write(changed));
    recording_assert_ids(expected, vocabulary_encode(tokenizer, slice_of(text), ENCODE_TEXT), text);
    json_decref(expected);
    tokenizer_close(tokenizer);
}

static void ollamas_vocabularies_are_read(void **state)
{
    (void)state;
    json_t *gemma = vocabulary_recorded("gemma4"), *type;
    size_t id;
    json_array_foreach (json_object_get(gemma, "token_type"), id, type)
        if (json_integer_value(type) == TOKEN_TYPE_BYTE)
            json_integer_set(type, TOKEN_TYPE_NORMAL);
    assert_encodes_like(gemma, vocabulary_recorded("gemma4"), "a\r\u00a0\U0001F6A8");

    static const char *const cases[][2] = { { "lfm2", "<|tool_call_start|>" },
                                            { "llama-bpe", "<|start_header_id|>" } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *vocabulary = vocabulary_recorded(cases[i][0]);
        vocabulary_add(vocabulary, cases[i][1], TOKEN_TYPE_CONTROL);
        json_object_set_new(vocabulary, "pre", json_string("default"));
        assert_encodes_like(vocabulary, vocabulary_recorded(cases[i][0]), "It's 12345  bar\n\n");
    }
}

static void the_newest_pre_tokenizers_cut_as_their_originals(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "qwen35", "x\u0301y|  | |1|2|3|4| \u0915\u093f|!\n" },
        { "minicpm5", "x|\u0301y|   |123|4| \u0915|\u093f!\n" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct splitter *splitter;
        struct slice piece;
        const char *pieces = "";
        assert_int_equal(
            splitter_open(&splitter, split_rule_by_name(cases[i][0], strlen(cases[i][0])), false, &err), 0);
        splitter_start(splitter, slice_of("x\u0301y   1234 \u0915\u093f!\n"));
        while (splitter_next(splitter, &piece, &err) > 0)
            pieces = support_format("%s|%.*s", pieces, (int)piece.n_bytes, piece.text);
        assert_string_equal(pieces + 1, cases[i][1]);
        splitter_close(splitter);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(added_words_are_cut_out_as_their_flags_say),
        cmocka_unit_test(an_added_marker_shows_in_an_answer_and_cannot_be_typed),
        cmocka_unit_test(ignore_merges_is_as_the_checkpoint_says),
        cmocka_unit_test(the_files_around_tokenizer_json_count),
        cmocka_unit_test(a_second_template_writes_the_chats_with_tools),
        cmocka_unit_test(what_cannot_be_followed_is_refused_by_name),
        cmocka_unit_test(ollamas_vocabularies_are_read),
        cmocka_unit_test(the_newest_pre_tokenizers_cut_as_their_originals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
