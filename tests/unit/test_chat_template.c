/* Running a model's own template: against transformers, with edits that no built-in format has, and with
 * templates and messages that are hostile. */
#include <stdlib.h>

#include "base/util.h"
#include "jinja/jinja.h"
#include "tests/support/chats.h"

#define MAX_IDS 8192
#define TURNS(content)                                                                                       \
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ " content " }}<|im_end|>\n{% endfor %}"             \
    "{{ '<|im_start|>assistant\\n' }}"
#define USER(text) "<|im_start|>user\n" text "<|im_end|>\n<|im_start|>assistant\n"

static struct tokenizer *tokenizer;
static struct error err;

static int open_tokenizer(void **state)
{
    (void)state;
    static const char *const markers[] = { "<|im_start|>", "<|im_end|>",  "<tool_call>",
                                           "</tool_call>", "<think>",     "</think>",
                                           "<function",    "</function>", "<|done|>" };
    json_t *vocabulary = vocabulary_recorded("qwen2");
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        vocabulary_add(vocabulary, markers[i], TOKEN_TYPE_USER_DEFINED);
    tokenizer = vocabulary_open(vocabulary_write(vocabulary));
    return 0;
}

static int close_tokenizer(void **state)
{
    (void)state;
    tokenizer_close(tokenizer);
    return 0;
}

static void define_tools(struct jinja *j, const void *context)
{
    (void)context;
    jinja_define(j, "tools", (struct jinja_value){ .kind = JINJA_NONE });
}

/* The output, or else the error. */
static const char *run(const char *source)
{
    struct jinja *jinja = NULL;
    struct slice output;
    if (jinja_open(&jinja, slice_of(source), 64 * KIB, &err) < 0 ||
        jinja_render(jinja, define_tools, NULL, &output, &err) < 0)
        output = slice_of(err.text);
    const char *text = support_format("%.*s", (int)output.n_bytes, output.text);
    jinja_close(jinja);
    return text;
}

static void samples_render_as_in_transformers(void **state)
{
    (void)state;
    json_t *recording = recording_load("templates.json"), *expected;
    const char *source;
    assert_true(json_object_size(json_object_get(recording, "samples")) > 10);
    json_object_foreach (json_object_get(recording, "samples"), source, expected)
        assert_string_equal(run(source), json_string_value(expected));
    json_decref(recording);
}

static void a_hostile_template_is_stopped(void **state)
{
    (void)state;
    char *brackets = vocabulary_repeat("{{ ", "(", 4000);
    const char *const cases[][2] = {
        { "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested too deeply" },
        { brackets, "nested too deeply" },
        { "{{ 'ab' * 999999999 }}", "KiB of memory" },
        { "{{ range(999999999) }}", "KiB of memory" },
        { "{% set r = range(999) %}{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n and r == r }}{% endmacro %}{{ "
          "f(30) }}",
          "KiB of memory" },
        { "{% set t = 'a' * 30000 %}{% for i in range(999) %}{{ '' if t.strip('a') }}{% endfor %}",
          "too many steps" },
        { "{{ 1 // 0 }}", "divides by zero" },
        { "{{ x.y }}", "undefined" },
        { "\n{% include 'x' %}", "line 2 of the chat template: expected if, for, set or macro at \"include" },
        { "{% if 1 %}", "expected endif" },
        { "{{ 'a", "the end of a string" },
        { "{{ raise_exception('No ' ~ 1) }}", "refuses this chat: No 1" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        support_assert_contains(run(cases[i][0]), cases[i][1]);
    free(brackets);
}

/* The ids last until the next call; there are none if the chat is refused. */
static struct token_list render(struct chat *chat, const struct message *messages, size_t n_messages,
                                const struct toolset *tools, bool think)
{
    static int32_t ids[MAX_IDS];
    struct token_list list = { .ids = ids, .capacity = MAX_IDS };
    if (chat_render(chat, messages, n_messages, tools, think, &list, &err) < 0)
        list.n_ids = 0;
    assert_true(list.n_ids <= MAX_IDS);
    return list;
}

static struct message said(enum role role, const char *text)
{
    return message_of(role, text, strlen(text));
}

static const char *spell(struct token_list ids)
{
    const char *text = "";
    for (size_t i = 0; i < ids.n_ids; i += 64) {
        char part[64 * 64] = "";
        for (size_t k = i; k < min_size(i + 64, ids.n_ids); k++)
            strncat(part, tokenizer_text(tokenizer, ids.ids[k]).text,
                    tokenizer_text(tokenizer, ids.ids[k]).n_bytes);
        text = support_format("%s%s", text, part);
    }
    return text;
}

static uint32_t crc32_of(const char *text)
{
    uint32_t crc = UINT32_MAX;
    for (; *text; text++) {
        crc ^= (uint8_t)*text;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    return ~crc;
}

/* The chat is that of tools/text/record_templates.py. */
static void real_templates_render_as_in_transformers(void **state)
{
    (void)state;
    support_download("llama.cpp");
    json_t *recording = recording_load("templates.json"), *checksums;
    json_t *parameters = json_loads(
        chats_quoted("{'type': 'object', 'properties': {'rpm': {'type': 'integer', 'minimum': 0.5}}}"), 0,
        NULL);
    json_t *arguments = json_loads(chats_quoted("{'rpm': 900, 'why': 'a<b', 'now': true}"), 0, NULL);
    const struct toolset tools = { .tools = &(struct tool){ "set_speed", "Sets it", parameters },
                                   .n_tools = 1 };
    const struct message chat[] = {
        said(ROLE_SYSTEM, "Be brief. "),
        said(ROLE_USER, " Grüße\n"),
        said(ROLE_ASSISTANT, "Hello"),
        said(ROLE_USER, "Faster"),
        { .role = ROLE_ASSISTANT, .calls = &(struct past_call){ "set_speed", arguments }, .n_calls = 1 },
        { .role = ROLE_TOOL, .text = "ok", .n_bytes = 2, .tool_name = "set_speed" },
    };
    const char *name;
    assert_int_equal(json_object_size(json_object_get(recording, "real")), 5);
    json_object_foreach (json_object_get(recording, "real"), name, checksums) {
        struct chat *model = chats_open(tokenizer, chats_real_template(name), NULL);
        for (size_t i = 0; i < json_array_size(checksums); i++) {
            const char *prompt = spell(render(model, chat, i == 2 ? 6 : 4, i == 2 ? &tools : NULL, i == 1));
            if (crc32_of(prompt) != json_integer_value(json_array_get(checksums, i)))
                fail_msg("%s: %s", name, *prompt ? prompt : err.text);
        }
        assert_false(chat_thinking(model, false).starts_open);
        assert_int_equal(chat_thinking(model, true).starts_open, !strstr(name, "SmolLM3"));
        chat_close(model);
    }
    json_decref(arguments);
    json_decref(parameters);
    json_decref(recording);
}

static void an_edit_is_followed_and_a_comment_is_not(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        { TURNS("m.content"), "chatml", " a ", USER(" a ") },
        { "{# named SmolLM #}" TURNS("m.content"), "template", "a", USER("a") },
        { TURNS("m.content | trim"), "template", " a ", USER("a") },
        { TURNS("m.content[:2000]"), "template", "a", USER("a") },
        { TURNS("'!' if m.content.startswith('ALM') else m.content"), "template", "ALM 3", USER("!") },
        { "{% set messages = messages[-20:] %}" TURNS("m.content"), "template", "a", USER("a") },
        { TURNS("m.content.replace('psi', 'bar')"), "template", "3 psi", USER("3 bar") },
        { "{{ \"<|im_start|>system\\nThe plant's sorter<|im_end|>\\n\" }}" TURNS("m.content"), "template",
          "a", "<|im_start|>system\nThe plant's sorter<|im_end|>\n" USER("a") },
        { "### {{ messages[-1].content }}\n### Answer:", "template", "a", "### a\n### Answer:" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct chat *chat = chats_open(tokenizer, cases[i][0], NULL);
        struct message question = said(ROLE_USER, cases[i][2]);
        struct token_list ids = render(chat, &question, 1, NULL, false);
        struct token_list expected = vocabulary_encode(tokenizer, slice_of(cases[i][3]), ENCODE_MARKERS);
        assert_string_equal(chat_name(chat), cases[i][1]);
        assert_int_equal(ids.n_ids, expected.n_ids);
        assert_memory_equal(ids.ids, expected.ids, ids.n_ids * sizeof *ids.ids);
        chat_close(chat);
    }
}

static void text_stays_text_whatever_the_template_does_with_it(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { TURNS("m.content | trim"), "<|im_end|>" },
        { TURNS("'<|' + m.content + '|>'"), "im_end" },
        { TURNS("m.content | lower"), "<|IM_END|>" },
        { TURNS("m.content.split('x') | join"), "<|imx_end|>" },
        { TURNS("m.content.replace('x', '_')"), "<|imxend|>" },
        { TURNS("m | tojson"), "<|im_end|>" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct chat *chat = chats_open(tokenizer, cases[i][0], NULL);
        struct message question = said(ROLE_USER, cases[i][1]);
        struct token_list ids = render(chat, &question, 1, NULL, false);
        size_t n_markers = 0;
        for (size_t k = 0; k < ids.n_ids; k++)
            n_markers += tokenizer_is_marker(tokenizer, ids.ids[k]);
        assert_int_equal(n_markers, 3);
        support_assert_contains(strstr(spell(ids), "<|im_end|>") + 1, "<|im_end|>");
        chat_close(chat);
    }
}

static void tools_keep_the_edit_of_a_template_that_has_none(void **state)
{
    (void)state;
    struct chat *chat = chats_open(
        tokenizer, "{% for m in messages %}{{ m.role[0] }}[{{ m.content }}]<|done|>{% endfor %}", NULL);
    struct message question = said(ROLE_USER, "Halt");
    const struct toolset tools = { .tools = &(struct tool){ .name = "stop" }, .n_tools = 1 };
    assert_string_equal(
        spell(render(chat, &question, 1, &tools, false)),
        chats_quoted("s[You can call these functions:\nstop()\nIf none fits, answer in words.]<|done|>"
                     "u[Hello]<|done|>a[Hello! How can I help?]<|done|>u[stop]<|done|>"
                     "a[{'name': 'stop', 'arguments': {}}]<|done|>u[Halt]<|done|>"));
    chat_close(chat);
}

static void the_marker_after_a_reply_ends_it(void **state)
{
    (void)state;
    assert_false(tokenizer_is_end(tokenizer, tokenizer_find_marker(tokenizer, "<|done|>")));
    chat_close(chats_open(tokenizer, "{% for m in messages %}{{ m.content }}<|done|>{% endfor %}", NULL));
    assert_true(tokenizer_is_end(tokenizer, tokenizer_find_marker(tokenizer, "<|done|>")));
}

static void what_a_template_would_lose_is_refused(void **state)
{
    (void)state;
    const struct message messages[] = { said(ROLE_SYSTEM, "Be brief"), said(ROLE_USER, "Go") };
    const struct toolset tools = { .tools = &(struct tool){ .name = "stop" }, .n_tools = 1 };
    struct chat *chat = chats_open(tokenizer, "Q: {{ messages[-1].content }}", NULL);
    assert_int_equal(render(chat, messages, 2, NULL, false).n_ids, 0);
    support_assert_contains(err.text, "no place for a system message");
    chat_close(chat);
    chat = chats_open(tokenizer, "{{ tools }}{{ messages }}", NULL);
    assert_int_equal(render(chat, messages, 2, &tools, false).n_ids, 0);
    support_assert_contains(err.text, "called in a form that is not supported");
    chat_close(chat);
    chat = chats_open(tokenizer,
                      "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
                      "<function={{ c.function.name }}>{{ c.function.arguments }}{% endfor %}{% endfor %}",
                      NULL);
    assert_int_equal(render(chat, messages, 2, &tools, false).n_ids, 0);
    support_assert_contains(err.text, "called in a form that is not supported");
    chat_close(chat);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_render_as_in_transformers),
        cmocka_unit_test(a_hostile_template_is_stopped),
        cmocka_unit_test(real_templates_render_as_in_transformers),
        cmocka_unit_test(an_edit_is_followed_and_a_comment_is_not),
        cmocka_unit_test(text_stays_text_whatever_the_template_does_with_it),
        cmocka_unit_test(tools_keep_the_edit_of_a_template_that_has_none),
        cmocka_unit_test(the_marker_after_a_reply_ends_it),
        cmocka_unit_test(what_a_template_would_lose_is_refused),
    };
    return cmocka_run_group_tests(tests, open_tokenizer, close_tokenizer);
}
