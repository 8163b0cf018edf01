/* Reading calls out of answers in each format, however the text is divided into tokens. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "generate/known_answer.h"
#include "generate/tool_calls.h"
#include "tests/support/chats.h"

#define MAX_IDS 32768

/* See chats_quoted for the apostrophes. */
#define SPEED_PARAMETERS                                                                                     \
    "{'properties': {'rpm': {'type': 'integer', 'maximum': 3000}, 'pump': {'$ref': '#/$defs/pump'}}, "       \
    "'required': ['rpm'], '$defs': {'pump': {'enum': ['P1', 'P2']}}}"
#define NOTE_PARAMETERS "{'properties': {'text': {'type': 'string'}, 'data': {}}}"
#define PLAN_PARAMETERS                                                                                      \
    "{'properties': {'tag': {'type': 'string', 'pattern': '^P-[0-9]{3}$'}, 'on': {'type': 'boolean'}, "      \
    "'range': {'enum': [{'bar': 2}, [1, 2], 'off']}, 'at': {'type': 'string', 'format': 'date-time'}, "      \
    "'level': {'enum': [1, 12]}, 'limit': {'type': ['integer', 'null']}, 'step': {'type': 'object', "        \
    "'properties': {'bar': {'type': 'integer'}, 'for': {'type': 'string'}}, 'required': ['bar']}}}"
#define SPEED "set_speed{'rpm': 900}"
#define STOP "stop{}"
#define JSON_SPEED "{'name': 'set_speed', 'arguments': {'rpm': 900}}"
#define JSON_STOP "{'name': 'stop', 'arguments': {}}"
#define QWEN(call) "<tool_call>\n" call "\n</tool_call>"
#define PHI(calls) "<|tool_call|>" calls "<|/tool_call|>"
#define GEMMA(call) "<|tool_call>" call "<tool_call|>"
#define FUNCTION(call) "<start_function_call>" call "<end_function_call>"
#define LFM(calls) "<|tool_call_start|>" calls "<|tool_call_end|>"
#define TAGGED(name, parameters) QWEN("<function=" name ">\n" parameters "</function>")
#define PARAMETER(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define XML(name, parameters) "<function name='" name "'>" parameters "</function>"
#define PARAM(key, value) "<param name='" key "'>" value "</param>"
#define Q "<|'|>"

struct reader {
    struct tokenizer *tokenizer;
    struct chat *chat;
    struct tool tools[4];
    struct engine_request request;
    struct schema schema;
    struct constraint_rules rules;
    struct constraint constraint;
    struct constraint_work work;
    struct sampler sampler;
    struct arena arena;
    struct detokenizer detokenizer;
    struct tool_calls calls;
    int32_t byte_ids[256];
    struct {
        const char *text;
        float chance;
    } variant; /* of a wish's rival, whose chance it shares */
    char text[4 * TOOL_MAX_CALL_BYTES], found[2 * TOOLS_MAX_ARGUMENT_BYTES];
};

static void lay_out(struct reader *r)
{
    detokenizer_lay_out(&r->detokenizer, tokenizer_max_piece_bytes(r->tokenizer), &r->arena);
    tool_calls_lay_out(&r->calls, r->tokenizer, &r->arena);
    sampler_lay_out(&r->sampler, tokenizer_used_size(r->tokenizer), &r->arena);
    constraint_lay_out(&r->work, r->tokenizer, &r->sampler, &r->arena);
}

#define CHATML "<|im_start|>", "<|im_end|>"
#define QWEN_MARKERS CHATML, "<tool_call>", "</tool_call>"
#define XML_MARKERS CHATML, "<function", "</function>", "<param", "</param>"
#define CALLS_TEMPLATE(start)                                                                                \
    "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}" start                     \
    "{{ c.function.name }}{{ c.function.arguments }}{% endfor %}{% endfor %}"

/* Models whose way to call tools is known by how their template writes a past call. Those without a source
 * are real, and in llama.cpp's tree. */
static const struct templated {
    const char *name, *source;
    const char *markers[8];
} templated[] = {
    { "tagged", CALLS_TEMPLATE("<tool_call><function="), { QWEN_MARKERS } },
    { "xml", CALLS_TEMPLATE("<function name=\""), { XML_MARKERS } },
    { "Qwen3.5-4B", NULL, { QWEN_MARKERS } },
    { "LFM3", NULL, { QWEN_MARKERS } },
    { "openbmb-MiniCPM5-1B", NULL, { XML_MARKERS } },
    { "NousResearch-Hermes-3-Llama-3.1-8B-tool_use", NULL, { QWEN_MARKERS } },
    { "LFM2.5-8B-A1B", NULL, { CHATML, "<|tool_call_start|>", "<|tool_call_end|>" } },
    { "ibm-granite-granite-4.0", NULL, { "<|end_of_text|>", "<tool_call>", "</tool_call>" } },
    { "ibm-granite-granite-3.3-2B-Instruct", NULL, { "<|end_of_text|>", "<|tool_call|>" } },
};

static void open_model(struct reader *r, const char *name)
{
    for (const struct templated *model = templated; model < templated + COUNT_OF(templated); model++) {
        if (strcmp(model->name, name) != 0)
            continue;
        json_t *vocabulary = vocabulary_recorded("qwen2");
        for (const char *const *marker = model->markers; *marker; marker++)
            vocabulary_add(vocabulary, *marker, TOKEN_TYPE_USER_DEFINED);
        r->tokenizer = vocabulary_open(vocabulary_write(vocabulary));
        r->chat = chats_open(r->tokenizer, model->source ? model->source : chats_real_template(name), NULL);
        return;
    }
    r->tokenizer = chats_open_tokenizer(name);
    r->chat = chats_open(r->tokenizer, NULL, name);
}

static struct reader *open_reader(const char *format, enum tool_choice choice)
{
    struct reader *r = calloc(1, sizeof *r);
    struct error err;
    open_model(r, format);
    r->tools[0] = (struct tool){ "set_speed", NULL, json_loads(chats_quoted(SPEED_PARAMETERS), 0, NULL) };
    r->tools[1] = (struct tool){ "note", NULL, json_loads(chats_quoted(NOTE_PARAMETERS), 0, NULL) };
    r->tools[2] = (struct tool){ .name = "stop" };
    r->tools[3] = (struct tool){ "plan", NULL, json_loads(chats_quoted(PLAN_PARAMETERS), 0, NULL) };
    r->request.tools = (struct toolset){ r->tools, COUNT_OF(r->tools), choice, .chosen = "stop" };
    r->rules = (struct constraint_rules){ &r->schema, .is_call = true, .thinking = { -1, -1, "" } };
    struct prompt_encoder encoder = { .tokenizer = r->tokenizer, .chat = r->chat };
    if (tool_calls_compile(&encoder, &r->request.tools, &r->schema, &r->rules.frame, &err) < 0)
        fail_msg("%s", err.text);
    lay_out(r);
    assert_int_equal(arena_open(&r->arena, r->arena.used_bytes, &err), 0);
    lay_out(r);
    for (int32_t id = 0; id < (int32_t)tokenizer_vocab_size(r->tokenizer); id++) {
        size_t n_bytes;
        const char *piece = tokenizer_piece(r->tokenizer, id, &n_bytes);
        if (n_bytes == 1)
            r->byte_ids[(uint8_t)*piece] = id;
    }
    return r;
}

static void close_reader(struct reader *r)
{
    for (size_t i = 0; i < COUNT_OF(r->tools); i++)
        json_decref((json_t *)r->tools[i].parameters);
    arena_close(&r->arena);
    chat_close(r->chat);
    tokenizer_close(r->tokenizer);
    free(r);
}

static void start(struct reader *r)
{
    detokenizer_start(&r->detokenizer, &(struct detokenizer_rules){ .stops = r->request.stops,
                                                                    .n_stops = r->request.n_stops,
                                                                    .thought_label = "" });
    tool_calls_start(&r->calls, r->chat, &r->request.tools, &r->schema);
    r->text[0] = r->found[0] = '\0';
}

static void stream(struct reader *r)
{
    assert_true(strlen(r->text) + r->detokenizer.text.n_ready < sizeof r->text);
    strncat(r->text, r->detokenizer.text.bytes, r->detokenizer.text.n_ready);
    detokenizer_drop_ready(&r->detokenizer);
}

static void add(struct reader *r, int32_t id)
{
    tool_calls_add_token(&r->calls, id, &r->detokenizer);
    stream(r);
}

static void add_words(struct reader *r, struct slice text, enum encode_mode mode)
{
    struct token_list list = vocabulary_encode(r->tokenizer, text, mode);
    for (size_t i = 0; i < list.n_ids; i++)
        add(r, list.ids[i]);
}

/* A token for each byte or marker, until at least n_bytes are through. Returns how many are. */
static size_t add_bytes(struct reader *r, const char *text, size_t n_bytes)
{
    size_t at = 0;
    for (size_t n_marker_bytes; at < n_bytes;) {
        int32_t id = tokenizer_match_marker(r->tokenizer, slice_of(text + at), &n_marker_bytes);
        add(r, id >= 0 ? id : r->byte_ids[(uint8_t)text[at]]);
        at += id >= 0 ? n_marker_bytes : 1;
    }
    return at;
}

static void finish(struct reader *r)
{
    tool_calls_finish(&r->calls, &r->detokenizer);
    detokenizer_finish(&r->detokenizer);
    stream(r);
    char *end = r->found;
    for (size_t i = 0; i < r->calls.n_found; i++)
        end = stpcpy(stpcpy(end, r->calls.found[i].name), r->calls.found[i].arguments);
}

struct example {
    const char *format, *detokenizer;
    const char *calls; /* each name followed by its arguments */
    const char *text;  /* NULL: the whole answer */
    const char *fault;
};

/* Single bytes up to each place in turn, and the tokenizer's own tokens from there. */
static void assert_read(struct reader *r, const struct example *example)
{
    const char *detokenizer = chats_quoted(example->detokenizer), *calls = chats_quoted(example->calls);
    const char *text = example->text ? chats_quoted(example->text) : detokenizer;
    for (size_t split = 0; split <= strlen(detokenizer); split++) {
        if ((detokenizer[split] & 0xc0) == 0x80)
            continue;
        start(r);
        add_words(r, slice_of(detokenizer + add_bytes(r, detokenizer, split)), ENCODE_MARKERS);
        finish(r);
        if (strcmp(r->found, calls) != 0 || strcmp(r->text, text) != 0 ||
            (example->fault ? !strstr(r->calls.fault, example->fault) : r->calls.fault[0]))
            fail_msg("%s, split at %zu: calls %s, text \"%s\", fault \"%s\"", detokenizer, split, r->found,
                     r->text, r->calls.fault);
    }
}

/* Wherever max_tokens cuts the answer before its first call is whole, all of it comes out as text. */
static void assert_cuts_lose_nothing(struct reader *r, const char *detokenizer)
{
    for (size_t cut = 0; cut < strlen(detokenizer); cut++) {
        if ((detokenizer[cut] & 0xc0) == 0x80)
            continue;
        start(r);
        size_t n_bytes = add_bytes(r, detokenizer, cut);
        finish(r);
        if (r->calls.n_found > 0)
            return;
        assert_int_equal(strlen(r->text), n_bytes);
        assert_memory_equal(r->text, detokenizer, n_bytes);
    }
}

static void read_whole(struct reader *r, const char *detokenizer)
{
    start(r);
    add_bytes(r, detokenizer, strlen(detokenizer));
    finish(r);
}

static void assert_valid(const struct engine_call *call)
{
    json_t *arguments = json_loads(call->arguments, 0, NULL), *data;
    const char *text = "P1";
    double rpm = 0;
    int result = strcmp(call->name, "set_speed") == 0
                     ? json_unpack(arguments, "{sF s?s !}", "rpm", &rpm, "pump", &text)
                 : strcmp(call->name, "note") == 0
                     ? json_unpack(arguments, "{s?s s?o !}", "text", &text, "data", &data)
                     : strcmp(call->name, "stop") != 0 || strcmp(call->arguments, "{}") != 0;
    if (result != 0 || rpm > 3000 || rpm != floor(rpm))
        fail_msg("%s%s", call->name, call->arguments);
    json_decref(arguments);
}

/* With a few bytes changed at random, an answer that has no call is all text, and any call is valid. */
static void assert_damage_loses_nothing(struct reader *r, const char *detokenizer, uint64_t seed)
{
    static const char noise[] = "{}[](),:=\"'\\ \n9x";
    for (int round = 0; round < 300; round++) {
        char damaged[256];
        assert_in_range(snprintf(damaged, sizeof damaged, "%s", detokenizer), 1, sizeof damaged - 1);
        for (int i = 0; i <= round % 3; i++) {
            char *byte = damaged + support_random(&seed) % strlen(damaged);
            if ((uint8_t)*byte < 0x80)
                *byte = noise[support_random(&seed) % strlen(noise)];
        }
        read_whole(r, damaged);
        if (r->calls.n_found == 0)
            assert_string_equal(r->text, damaged);
        for (size_t i = 0; i < r->calls.n_found; i++)
            assert_valid(&r->calls.found[i]);
    }
}

static void assert_examples(const struct example *examples, size_t n_examples)
{
    for (size_t i = 0; i < n_examples; i++) {
        struct reader *r = open_reader(examples[i].format, TOOL_CHOICE_AUTO);
        assert_read(r, &examples[i]);
        assert_cuts_lose_nothing(r, chats_quoted(examples[i].detokenizer));
        assert_damage_loses_nothing(r, chats_quoted(examples[i].detokenizer), i + 1);
        close_reader(r);
    }
}

static void calls_are_found(void **state)
{
    (void)state;
    static const struct example examples[] = {
        { "qwen3", QWEN(JSON_SPEED), SPEED, "", NULL },
        { "qwen2", "At once.\n" QWEN(JSON_SPEED) "\n" QWEN(JSON_STOP) "\n", SPEED STOP, "At once.\n", NULL },
        { "qwen3", "\n" QWEN(JSON_STOP) "\n[1], done", STOP, "[1], done", NULL },
        { "qwen3", "<tool_call>{'arguments':{'text':'}\\'{ \xc3\xa9\\\\','data':[0.1,{}]},'name':'note'}",
          "note{'text': '}\\'{ \xc3\xa9\\\\', 'data': [0.1, {}]}", "", NULL },
        { "llama3", "{'name': 'set_speed', 'parameters': {'rpm': 900}}; {'name': 'stop', 'parameters': {}}",
          SPEED STOP, "", NULL },
        { "phi4", PHI("[" JSON_SPEED ", " JSON_STOP "]") "Done", SPEED STOP, "Done", NULL },
        { "phi4", "[" JSON_SPEED "]", SPEED, "", NULL },
        { "chatml", " " JSON_SPEED "\n" JSON_STOP, SPEED STOP, "", NULL },
        { "gemma4", GEMMA("call:set_speed{pump:" Q "P2" Q ",rpm:-5}") GEMMA("call:stop{}"),
          "set_speed{'pump': 'P2', 'rpm': -5}" STOP, "", NULL },
        { "gemma4",
          "So" GEMMA("call:note{data:{a b:[true,null,1.5e3]," Q "c" Q ":{}},text:" Q "a:'\\n'\n}" Q
                     "}") " it is",
          "note{'data': {'a b': [true, null, 1500.0], 'c': {}}, 'text': 'a:\\'\\\\n\\'\\n}'}", "So it is",
          NULL },
        { "functiongemma",
          FUNCTION("call:set_speed{rpm:900}") "<start_function_call>call:note{text:<escape><escape>}",
          SPEED "note{'text': ''}", "", NULL },
        { "tagged", "Now\n" TAGGED("set_speed", PARAMETER("rpm", "900")) "\n" TAGGED("stop", ""), SPEED STOP,
          "Now\n", NULL },
        { "tagged", TAGGED("note", PARAMETER("data", "12") PARAMETER("text", "12")),
          "note{'data': 12, 'text': '12'}", "", NULL },
        { "tagged", TAGGED("note", PARAMETER("text", " 'a'\n<b>") PARAMETER("data", "True")),
          "note{'text': ' \\'a\\'\\n<b>', 'data': true}", "", NULL },
        { "xml", XML("set_speed", PARAM("rpm", "900")) "\n" XML("stop", ""), SPEED STOP, "", NULL },
        { "xml", XML("note", PARAM("text", "<![CDATA[a</param>]]>") PARAM("data", "[1]")),
          "note{'text': 'a</param>', 'data': [1]}", "", NULL },
        { "lfm2.5", LFM("[set_speed(rpm=900), stop()]") "Setting it.", SPEED STOP, "Setting it.", NULL },
        { "lfm2",
          LFM("note( text = `it\\`s 'x')\\n\\xe9\\ud83d\\ude00\\d`, data={`a`: (True, None,), 'b': false},)"),
          "note{'text': 'it`s \\'x\\')\\n\xc3\xa9\xf0\x9f\x98\x80\\\\d', 'data': {'a': [true, null], 'b': "
          "false}}",
          "", NULL },
    };
    assert_examples(examples, COUNT_OF(examples));
}

static void other_text_stays_as_it_is(void **state)
{
    (void)state;
    static const struct example examples[] = {
        { "qwen3", " \n" JSON_STOP " </tool_call>", "", NULL, NULL },
        { "llama3", "Send " JSON_STOP, "", NULL, NULL },
        { "chatml", " [1] says so ", "", NULL, NULL },
        { "chatml", "\n", "", NULL, NULL },
        { "gemma4", "call:stop{}" Q, "", NULL, NULL },
        { "lfm2.5", "[stop()]", "", NULL, NULL },
    };
    assert_examples(examples, COUNT_OF(examples));
}

static void an_invalid_call_is_text(void **state)
{
    (void)state;
    static const struct example examples[] = {
        { "qwen3", QWEN("{'name': 'start', 'arguments': {}}"), "", NULL, "fits no tool" },
        { "qwen3", QWEN("stop"), "", NULL, "not well formed" },
        { "qwen3", "<tool_call>\n{'name': 'set_speed', 'arguments': {'rpm': 90", "", NULL, "ended before" },
        { "llama3", JSON_STOP, "", NULL, "fits no tool" },
        { "phi4", PHI("[{'name': 'stop', 'arguments': {'now': true}}]"), "", NULL, "fits no tool" },
        { "tagged", TAGGED("set_speed", PARAMETER("rpm", "3001")), "", NULL, "3000" },
        { "tagged", TAGGED("set_speed", PARAMETER("rpm", "fast")), "", NULL, "fits no tool" },
        { "xml", "<function name='note'>" PARAM("text", "a"), "", NULL, "ended before" },
        { "gemma4", GEMMA("call:set_speed{rpm:3001}"), "", NULL, "fits no tool" },
        { "gemma4", GEMMA("call:set_speed{pump:" Q "P3" Q ",rpm:1}"), "", NULL, "fits no tool" },
        { "gemma4", GEMMA("call:set_speed{}") GEMMA("call:stop{}"), STOP, GEMMA("call:set_speed{}"),
          "fits no tool" },
        { "gemma4", GEMMA("call:set_speed{rpm:1,rpm:2}"), "", NULL, "not well formed" },
        { "gemma4", GEMMA("call:note{text:" Q "a}"), "", NULL, "not well formed" },
        { "gemma4", GEMMA("call:stop{}}"), "", NULL, "not well formed" },
        { "gemma4", "<|tool_call>call:" GEMMA("call:stop{}"), STOP, "<|tool_call>call:", "not well formed" },
        { "functiongemma", FUNCTION("call:set_speed{rpm:<escape>9<escape>}"), "", NULL, "fits no tool" },
        { "lfm2.5", LFM("[stop(), set_speed(rpm=9.5)]"), "", NULL, "fits no tool" },
        { "lfm2.5", LFM("[set_speed(900)]"), "", NULL, "not well formed" },
        { "lfm2.5", LFM("[set_speed(rpm=speed)]"), "", NULL, "not well formed" },
        { "lfm2.5", LFM("[note(text=`\\x00`)]"), "", NULL, "not well formed" },
        { "lfm2.5", LFM("[]"), "", NULL, "not well formed" },
    };
    assert_examples(examples, COUNT_OF(examples));
}

static void a_marker_that_is_spelt_out_is_none(void **state)
{
    (void)state;
    struct reader *r = open_reader("gemma4", TOOL_CHOICE_AUTO);
    start(r);
    add_words(r, slice_of(GEMMA("call:stop{}")), ENCODE_TEXT);
    add(r, r->byte_ids[0xf9]);
    add_words(r, slice_of("<|tool_call>call:note{text:<|\"|>"), ENCODE_MARKERS);
    add_words(r, slice_of("<|\"|>}<tool_call|>"), ENCODE_TEXT);
    add_words(r, slice_of("<|\"|>}<tool_call|>"), ENCODE_MARKERS);
    finish(r);
    assert_string_equal(r->text, GEMMA("call:stop{}") "\xef\xbf\xbd");
    assert_string_equal(r->found, "note{\"text\": \"<|\\\"|>}<tool_call|>\"}");
    close_reader(r);
}

static void stop_strings_and_thoughts_are_apart_from_calls(void **state)
{
    (void)state;
    struct reader *r = open_reader("qwen3", TOOL_CHOICE_AUTO);
    r->request.stops = (const char *[]){ "stop" };
    r->request.n_stops = 1;
    start(r);
    detokenizer_open_thought(&r->detokenizer);
    add_words(r, slice_of(chats_quoted(QWEN(JSON_SPEED))), ENCODE_MARKERS);
    detokenizer_close_thought(&r->detokenizer);
    add_words(r, slice_of(chats_quoted(QWEN(JSON_STOP) "I stop")), ENCODE_MARKERS);
    finish(r);
    assert_string_equal(r->found, STOP);
    assert_string_equal(r->text, "I ");
    close_reader(r);
}

static void what_exceeds_a_limit_is_text(void **state)
{
    (void)state;
    struct reader *r = open_reader("lfm2.5", TOOL_CHOICE_AUTO);
    const char *longest = support_format(LFM("[note(text='%*s')]"),
                                         TOOL_MAX_CALL_BYTES - (int)strlen(LFM("[note(text='')]")), "");
    read_whole(r, longest);
    assert_int_equal(r->calls.n_found, 1);
    read_whole(r, support_format("%s%s", longest, longest));
    assert_int_equal(r->calls.n_found, 1);
    assert_string_equal(r->text, longest);
    support_assert_contains(r->calls.fault, "8192 bytes of arguments");

    /* Each stray byte comes out as the three of U+FFFD, all with one token. */
    char *stray = vocabulary_repeat("<|tool_call_start|>", "\xfe", TOOL_MAX_CALL_BYTES + 1);
    read_whole(r, stray);
    assert_int_equal(strlen(r->text), 3 * strlen(stray) - 2 * strlen("<|tool_call_start|>"));
    support_assert_contains(r->calls.fault, "too long");
    free(stray);

    const char *calls = "stop()";
    for (int i = 1; i < TOOLS_MAX_CALLS; i++)
        calls = support_format("%s, stop()", calls);
    read_whole(r, support_format(LFM("[%s]"), calls));
    assert_true(tool_calls_are_full(&r->calls));
    read_whole(r, support_format(LFM("[%s, stop()]"), calls));
    assert_int_equal(r->calls.n_found, 0);
    support_assert_contains(r->calls.fault, "at most 16 calls");
    close_reader(r);
}

static void tool_choice_none_bans_the_opening_marker(void **state)
{
    (void)state;
    struct reader *r = open_reader("gemma4", TOOL_CHOICE_NONE);
    float logits[MAX_IDS] = { 0 };
    start(r);
    tool_calls_mask(&r->calls, logits, MAX_IDS);
    for (int32_t id = 0; id < MAX_IDS; id++)
        assert_int_equal(isinf(logits[id]) != 0, id == tokenizer_find_marker(r->tokenizer, "<|tool_call>"));
    assert_read(r, &(struct example){ "", GEMMA("call:stop{}"), "", NULL, NULL });
    close_reader(r);
}

/* What a scripted model wants to write, and what it writes in the other cases, with that chance. */
struct wish {
    const char *text, *rival;
    float rival_chance;
    const char *outcome; /* the calls, or after a ! a part of the fault */
};

static void favour(struct reader *r, const char *written, const char *text, float chance, float *logits)
{
    if (!text || strncmp(text, written, strlen(written)) != 0 || !text[strlen(written)])
        return;
    struct slice rest = slice_of(text + strlen(written));
    int32_t id = vocabulary_encode(r->tokenizer, rest, ENCODE_MARKERS).ids[0];
    if (tokenizer_adds_space(r->tokenizer) && token_table_encode(&r->work.tokens, rest, slice_of("")))
        id = r->work.tokens.encoded.ids[0];
    logits[id] = logf(expf(logits[id]) + chance);
}

static const char *append_tokens(const struct reader *r, const char *text, const int32_t *ids, size_t n_ids)
{
    for (size_t i = 0; i < n_ids; i++) {
        struct slice piece = tokenizer_text(r->tokenizer, ids[i]);
        text = support_format("%s%.*s", text, (int)piece.n_bytes, piece.text);
    }
    return text;
}

/* Runs the constraint. Without a wish the logits are random. Returns whether it let the model go. */
static bool write_under_constraint(struct reader *r, const struct wish *wish, uint64_t seed)
{
    static float logits[MAX_IDS];
    const char *text = wish ? chats_quoted(wish->text) : NULL, *written = "";
    const char *rival = wish && wish->rival ? chats_quoted(wish->rival) : NULL;
    struct token_list ids = { (int32_t[256]){ 0 }, 256, 0 };
    bool is_let_go = false;
    start(r);
    token_table_fill(&r->work.tokens);
    constraint_start(&r->constraint, &r->rules);
    while (ids.n_ids < ids.capacity && r->constraint.phase < PHASE_DONE &&
           (wish ? strcmp(written, text) != 0 && strcmp(written, rival ? rival : text) != 0
                 : r->constraint.phase != PHASE_FREE)) {
        for (uint32_t id = 0; id < r->sampler.n_vocab; id++)
            logits[id] = wish ? -20 : (float)(support_random(&seed) % 1000) / 100;
        bool was_choosing = r->constraint.phase == PHASE_CHOICE;
        const struct choice *choice = &r->constraint.choice;
        const char *fed = append_tokens(r, written, choice->probe, was_choosing ? choice->depth : 0);
        favour(r, fed, text, wish ? 1 - wish->rival_chance : 0, logits);
        favour(r, fed, rival, wish ? wish->rival_chance - r->variant.chance : 0, logits);
        favour(r, fed, r->variant.text, r->variant.chance, logits);
        size_t n_before = ids.n_ids;
        constraint_take(&r->constraint, &r->work, logits, &(struct engine_sampling){ .repeat_penalty = 1 },
                        &ids);
        assert_true(ids.n_ids > n_before || was_choosing || r->constraint.phase == PHASE_OUT_OF_RANGE);
        for (size_t i = n_before; i < ids.n_ids; i++) {
            written = append_tokens(r, written, ids.ids + i, wish ? 1 : 0);
            add(r, ids.ids[i]);
        }
        is_let_go |= r->constraint.phase == PHASE_FREE && r->calls.phase == TOOL_CALLS_INSIDE;
    }
    finish(r);
    return is_let_go;
}

static void assert_wishes(const char *format, const struct wish *wishes, size_t n_wishes, bool is_let_go)
{
    struct reader *r = open_reader(format, TOOL_CHOICE_AUTO);
    for (const struct wish *wish = wishes; wish < wishes + n_wishes; wish++) {
        bool was_let_go = write_under_constraint(r, wish, 0);
        const char *outcome = chats_quoted(wish->outcome);
        if (was_let_go != is_let_go ||
            (*outcome == '!' ? r->found[0] || !strstr(r->calls.fault, outcome + 1)
                             : strcmp(r->found, outcome) != 0 || r->calls.fault[0]))
            fail_msg("%s: calls %s, fault \"%s\", let go %d", wish->text, r->found, r->calls.fault,
                     was_let_go);
        assert_true(wish->rival || r->constraint.certainty > 0.99);
    }
    close_reader(r);
}

#define RPM(value) TAGGED("set_speed", PARAMETER("rpm", value))
#define PUMP(value) TAGGED("set_speed", PARAMETER("pump", value) PARAMETER("rpm", "900"))
#define PLAN(key, value) TAGGED("plan", PARAMETER(key, value))

static void valid_calls_in_tags_are_written_as_the_model_wants(void **state)
{
    (void)state;
    static const struct wish tagged[] = {
        { "Now\n" RPM("900") "\n" TAGGED("stop", ""), .outcome = SPEED STOP },
        { RPM("0900"), .outcome = SPEED },
        { RPM("900.0"), .outcome = SPEED },
        { PUMP("P2"), .outcome = "set_speed{'pump': 'P2', 'rpm': 900}" },
        { TAGGED("note", PARAMETER("text", "'a'\\\n\n</par\n<b> \xc3\xa9") PARAMETER("data", "0042")),
          .outcome = "note{'text': '\\'a\\'\\\\\\n\\n</par\\n<b> \xc3\xa9', 'data': '0042'}" },
        { TAGGED("note", "<parameter=text>\na</parameter>\n" PARAMETER("data", "")),
          .outcome = "note{'text': 'a', 'data': ''}" },
        { TAGGED("plan", PARAMETER("on", "True") PARAMETER("limit", "None") PARAMETER("level", "1")
                             PARAMETER("step", "{'for': '</parameter', 'bar': 2}")),
          .outcome =
              "plan{'on': true, 'limit': null, 'level': 1, 'step': {'for': '</parameter', 'bar': 2}}" },
    };
    static const struct wish xml[] = {
        { XML("set_speed", PARAM("rpm", "900")) "\n" XML("stop", ""), .outcome = SPEED STOP },
        { XML("note", PARAM("text", "<![CDATA[a</param>]]]>") PARAM("data", "")),
          .outcome = "note{'text': 'a</param>]', 'data': ''}" },
        { XML("plan", PARAM("step", "{`bar`: 2}") PARAM("tag", "P-101")),
          .outcome = "plan{'step': {'bar': 2}, 'tag': 'P-101'}" },
    };
    assert_wishes("tagged", tagged, COUNT_OF(tagged), false);
    assert_wishes("xml", xml, COUNT_OF(xml), false);
}

static void the_model_is_led_to_tags_names_keys_and_labels(void **state)
{
    (void)state;
    static const struct wish tagged[] = {
        { QWEN(JSON_STOP), TAGGED("stop", ""), 0.01f, STOP },
        { TAGGED("halt", ""), TAGGED("stop", ""), 0.01f, STOP },
        { TAGGED("set_speed", PARAMETER("speed", "900")), RPM("900"), 0.01f, SPEED },
        { TAGGED("set_speed", ""), RPM("900"), 0.01f, SPEED },
        { TAGGED("set_speed", PARAMETER("pump", "P1") PARAMETER("pump", "P2")), PUMP("P1"), 0.01f,
          "set_speed{'pump': 'P1', 'rpm': 900}" },
        { PUMP("p1"), PUMP("P1"), 0.4f, "set_speed{'pump': 'P1', 'rpm': 900}" },
        { PLAN("step", "{'psi': 2}"), PLAN("step", "{'bar': 2}"), 0.01f, "plan{'step': {'bar': 2}}" },
        { PLAN("step", "{'for': 'a'}"), PLAN("step", "{'for': 'a', 'bar': 2}"), 0.01f,
          "plan{'step': {'for': 'a', 'bar': 2}}" },
    };
    static const struct wish xml[] = {
        { XML("set_speed", ""), XML("set_speed", PARAM("rpm", "900")), 0.01f, SPEED },
        { XML("stop", PARAM("now", "True")), XML("stop", ""), 0.01f, STOP },
    };
    assert_wishes("tagged", tagged, COUNT_OF(tagged), false);
    assert_wishes("xml", xml, COUNT_OF(xml), false);

    struct reader *r = open_reader("xml", TOOL_CHOICE_AUTO);
    write_under_constraint(r, xml, 0);
    assert_true(r->constraint.certainty < 0.011); /* of an argument that the model had to make up */
    close_reader(r);
}

static void a_value_in_tags_is_never_turned_into_another(void **state)
{
    (void)state;
    static const struct wish tagged[] = {
        { RPM("4500"), RPM("450"), 0.45f, "!4500" },
        { RPM("7.5"), RPM("7.5e1"), 0.45f, "!7.5" },
        { RPM("1,500"), RPM("1"), 0.45f, "!1,500" },
        { RPM("2 thousand"), RPM("2"), 0.45f, "!2 thousand" },
        { RPM("None"), RPM("1"), 0.45f, "!/rpm" },
        { PUMP("P3"), PUMP("P2"), 0.2f, "!P3" },
        { PLAN("level", "13"), PLAN("level", "1"), 0.45f, "!13" },
        { PLAN("limit", "12345678901234567891"), PLAN("limit", "1"), 0.45f, "!/limit" },
        { PLAN("tag", "P-12345"), PLAN("tag", "P-123"), 0.45f, "!P-12345" },
        { PLAN("step", "{'bar': 1,500}"), PLAN("step", "{'bar': 1,'for': ''}"), 0.45f, "!/step" },
    };
    static const struct wish xml[] = {
        { XML("set_speed", PARAM("rpm", "4500")), XML("set_speed", PARAM("rpm", "450")), 0.45f, "!4500" },
    };
    assert_wishes("tagged", tagged, COUNT_OF(tagged), true);
    assert_wishes("xml", xml, COUNT_OF(xml), true);
}

#define GEMMA_PLAN(arguments) GEMMA("call:plan{" arguments "}")
#define GEMMA_SPEED(arguments) GEMMA("call:set_speed{" arguments "}")
#define LFM_PLAN(arguments) LFM("[plan(" arguments ")]")
#define LFM_SPEED(arguments) LFM("[set_speed(" arguments ")]")

static void valid_calls_in_brackets_are_written_as_the_model_wants(void **state)
{
    (void)state;
    static const struct wish gemma[] = {
        { "Now" GEMMA_SPEED("pump:" Q "P2" Q ",rpm:-5") GEMMA("call:stop{}"),
          .outcome = "set_speed{'pump': 'P2', 'rpm': -5}" STOP },
        { GEMMA("call:note{data:{a b:[true,null,1.5e3]," Q "c" Q ":{}},text:" Q "a:'\\n`\n}" Q "}"),
          .outcome = "note{'data': {'a b': [true, null, 1500.0], 'c': {}}, 'text': 'a:\\'\\\\n`\\n}'}" },
        { GEMMA_SPEED("rpm:0900") GEMMA_SPEED("rpm:900.0"), .outcome = SPEED SPEED },
        { GEMMA_PLAN("level:1,limit:null,on:false,step:{bar:2}"),
          .outcome = "plan{'level': 1, 'limit': null, 'on': false, 'step': {'bar': 2}}" },
    };
    static const struct wish function[] = {
        { FUNCTION("call:note{text:<escape><escape>}"), .outcome = "note{'text': ''}" },
    };
    static const struct wish python[] = {
        { LFM("[set_speed(rpm=900), stop()]") "Done", .outcome = SPEED STOP },
        { LFM_SPEED("pump='P2', rpm=900,"), .outcome = "set_speed{'pump': 'P2', 'rpm': 900}" },
        { LFM("[note(text=`it\\`s 'x')\\n\\u00e9`, data={`a`: (True, None), 'b': [false]})]"),
          .outcome = "note{'text': 'it`s \\'x\\')\\n\xc3\xa9', 'data': {'a': [true, null], 'b': [false]}}" },
        { LFM_PLAN("on=True, limit=None, level=12, tag=`P-101`"),
          .outcome = "plan{'on': true, 'limit': null, 'level': 12, 'tag': 'P-101'}" },
    };
    static const struct wish unusual[] = {
        { LFM("[note(text=`\\xe9`, data=[1,])]"), .outcome = "note{'text': '\xc3\xa9', 'data': [1]}" },
        { LFM_PLAN("range=[1, 2]"), LFM_PLAN("range=`off`"), 0.4f, "plan{'range': [1, 2]}" },
        { LFM_PLAN("range={`bar`: 2}"), .outcome = "plan{'range': {'bar': 2}}" },
    };
    static const struct wish listed[] = {
        { GEMMA_PLAN("range:{bar: 2}"), .outcome = "plan{'range': {'bar': 2}}" },
        { GEMMA_PLAN("range:{bar:2},on:true"), .outcome = "plan{'range': {'bar': 2}, 'on': true}" },
    };
    assert_wishes("gemma4", listed, COUNT_OF(listed), true);
    assert_wishes("gemma4", gemma, COUNT_OF(gemma), false);
    assert_wishes("functiongemma", function, COUNT_OF(function), false);
    assert_wishes("lfm2.5", python, COUNT_OF(python), false);
    assert_wishes("lfm2.5", unusual, COUNT_OF(unusual), true);
}

static void the_model_is_led_to_brackets_names_keys_and_labels(void **state)
{
    (void)state;
    static const struct wish gemma[] = {
        { GEMMA(JSON_STOP), GEMMA("call:stop{}"), 0.01f, STOP },
        { GEMMA("call:halt{}"), GEMMA("call:stop{}"), 0.01f, STOP },
        { GEMMA_SPEED("speed:900"), GEMMA_SPEED("rpm:900"), 0.01f, SPEED },
        { GEMMA_SPEED(""), GEMMA_SPEED("rpm:900"), 0.01f, SPEED },
        { GEMMA_SPEED("pump:" Q "p1" Q ",rpm:900"), GEMMA_SPEED("pump:" Q "P1" Q ",rpm:900"), 0.4f,
          "set_speed{'pump': 'P1', 'rpm': 900}" },
        { GEMMA_PLAN("step:{psi:2}"), GEMMA_PLAN("step:{bar:2}"), 0.01f, "plan{'step': {'bar': 2}}" },
        { GEMMA_PLAN("on:yes"), GEMMA_PLAN("on:true"), 0.01f, "plan{'on': true}" },
    };
    static const struct wish python[] = {
        { LFM("stop()"), LFM("[stop()]"), 0.01f, STOP },
        { LFM("[stop()"), LFM("[stop()]"), 0.01f, STOP },
        { LFM("[stop(), halt()]"), LFM("[stop(), set_speed(rpm=900)]"), 0.01f, STOP SPEED },
        { LFM("[stop(now=True)]"), LFM("[stop()]"), 0.01f, STOP },
        { LFM_SPEED("pump=`P1`"), LFM_SPEED("pump=`P1`, rpm=900"), 0.01f,
          "set_speed{'pump': 'P1', 'rpm': 900}" },
        { LFM_SPEED("rpm=900, rpm=1"), LFM_SPEED("rpm=900, "), 0.01f, SPEED },
        { LFM_PLAN("step={'psi': 2}"), LFM_PLAN("step={'bar': 2}"), 0.01f, "plan{'step': {'bar': 2}}" },
    };
    assert_wishes("gemma4", gemma, COUNT_OF(gemma), false);
    assert_wishes("lfm2.5", python, COUNT_OF(python), false);
}

static void a_value_in_brackets_is_never_turned_into_another(void **state)
{
    (void)state;
    static const struct wish gemma[] = {
        { GEMMA_SPEED("rpm:4500"), GEMMA_SPEED("rpm:450"), 0.45f, "!4500" },
        { GEMMA_SPEED("rpm:7.5"), GEMMA_SPEED("rpm:7.5e1"), 0.45f, "!7.5" },
        { GEMMA_SPEED("rpm:1,500"), GEMMA_SPEED("rpm:1,"), 0.45f, "!not well formed" },
        { GEMMA_SPEED("rpm:" Q "fast" Q), GEMMA_SPEED("rpm:1"), 0.45f, "!fast" },
        { GEMMA_SPEED("pump:" Q "P3" Q ",rpm:1"), GEMMA_SPEED("pump:" Q "P2" Q ",rpm:1"), 0.2f, "!P3" },
        { GEMMA_PLAN("tag:" Q "P-12345" Q), GEMMA_PLAN("tag:" Q "P-123" Q), 0.45f, "!P-12345" },
    };
    static const struct wish python[] = {
        { LFM_SPEED("rpm=2 thousand"), LFM_SPEED("rpm=2"), 0.45f, "!not well formed" },
        { LFM_SPEED("rpm=None"), LFM_SPEED("rpm=1"), 0.45f, "!/rpm" },
        { LFM_SPEED("900"), LFM_SPEED("rpm=1"), 0.45f, "!not well formed" },
        { LFM_PLAN("level=13"), LFM_PLAN("level=1"), 0.45f, "!13" },
    };
    assert_wishes("gemma4", gemma, COUNT_OF(gemma), true);
    assert_wishes("lfm2.5", python, COUNT_OF(python), true);
}

/* The model strays from the name P1 at both of its tokens, and never so far that one would tell. */
static void the_chance_of_an_enum_is_that_of_whole_names(void **state)
{
    (void)state;
    static const char *const calls[][3] = {
        { "qwen3", QWEN("{'name': 'set_speed', 'arguments': {'pump': '%s', 'rpm': 900}}") },
        { "tagged", PUMP("%s") },
        { "xml", XML("set_speed", PARAM("pump", "%s") PARAM("rpm", "900")) },
        { "gemma4", GEMMA_SPEED("pump:" Q "%s" Q ",rpm:900") },
        { "lfm2.5", LFM_SPEED("pump=`%s`, rpm=900") },
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct reader *r = open_reader(calls[i][0], TOOL_CHOICE_AUTO);
        for (int is_wanted = 0; is_wanted < 2; is_wanted++) {
            struct wish wish = { support_format(calls[i][1], "X1"), support_format(calls[i][1], "P1"), 0.45f,
                                 NULL };
            r->variant.text = chats_quoted(support_format(calls[i][1], "P3"));
            r->variant.chance = is_wanted ? 0.05f : 0.25f;
            write_under_constraint(r, &wish, 0);
            assert_int_equal(r->calls.n_found, is_wanted);
            assert_int_equal(r->constraint.phase == PHASE_OUT_OF_RANGE, !is_wanted);
        }
        close_reader(r);
    }
}

/* The rival is how the model goes on once the zone has been written for it. */
static void a_time_gets_the_local_zone_in_every_notation(void **state)
{
    (void)state;
    static const char *const calls[][2] = {
        { "tagged", PLAN("at", "2026-%s") },
        { "xml", XML("plan", PARAM("at", "2026-%s")) },
        { "gemma4", GEMMA("call:plan{at:" Q "2026-%s" Q "}") },
        { "lfm2.5", LFM("[plan(at=`2026-%s`)]") },
    };
    static const char *const times[][2] = {
        { "05-03T14:05", "05-03T14:05:00+02:00" },
        { "01-03T14:05:09Z", "01-03T14:05:09+01:00" },
        { "01-03T14:05:09-05:00", "01-03T14:05:09-05:00" },
        { "10-25T02:30:00Z", NULL },
    };
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct reader *r = open_reader(calls[i][0], TOOL_CHOICE_AUTO);
        for (size_t j = 0; j < COUNT_OF(times); j++) {
            const char *result = times[j][1];
            struct wish wish = { support_format(calls[i][1], times[j][0]),
                                 result ? support_format(calls[i][1], result) : NULL, 0.1f, NULL };
            write_under_constraint(r, &wish, 0);
            assert_string_equal(r->found,
                                result ? chats_quoted(support_format("plan{'at': '2026-%s'}", result)) : "");
            assert_int_equal(r->constraint.phase == PHASE_OUT_OF_RANGE, !result);
        }
        close_reader(r);
    }
}

static void a_random_model_keeps_to_the_notation(void **state)
{
    (void)state;
    static const char *const formats[] = { "tagged", "xml", "gemma4", "lfm2.5" };
    for (size_t i = 0; i < 2 * COUNT_OF(formats); i++) {
        bool is_named = i % 2;
        struct reader *r = open_reader(formats[i / 2], is_named ? TOOL_CHOICE_NAMED : TOOL_CHOICE_REQUIRED);
        size_t n_calls = 0;
        for (uint64_t seed = 1; seed <= 50; seed++) {
            bool is_let_go = write_under_constraint(r, NULL, seed);
            assert_true(is_let_go || r->calls.is_cut || r->calls.n_found >= 1);
            assert_true(!is_named || r->calls.n_found == 0 || strcmp(r->found, STOP) == 0);
            n_calls += r->calls.n_found;
        }
        assert_true(n_calls > (is_named ? 45 : 10));
        close_reader(r);
    }
}

/* The call is written by the format's own rules. A model that wants just that gets it, and is never let go.
 */
static void assert_known_call_is_read_back(const char *format)
{
    static const char arguments[] =
        "{'level': 12, 'limit': null, 'on': true, 'step': {'bar': 2}, 'tag': 'P-101'}";
    json_t *answer =
        json_loads(chats_quoted(support_format("[{'name': 'plan', 'arguments': %s}]", arguments)), 0, NULL);
    struct reader *r = open_reader(format, TOOL_CHOICE_AUTO);
    struct prompt_encoder encoder = { .tokenizer = r->tokenizer, .chat = r->chat, .n_vocab = UINT32_MAX };
    struct engine_prepared *prepared = calloc(1, prepared_max_bytes(256));
    struct error err;
    r->request.answer = answer;
    if (known_answer_add(prepared, &r->request, &encoder, &r->schema, 256, &err) < 0)
        fail_msg("%s: %s", format, err.text);
    start(r);
    for (size_t at = 0; at + 1 < prepared->n_answer_ids; at++)
        add(r, prepared->ids[at]);
    assert_string_equal(r->text, "");
    assert_int_equal(r->calls.n_found, 1);
    assert_string_equal(r->calls.found[0].arguments, chats_quoted(arguments));

    char *text = support_format("%s", append_tokens(r, "", prepared->ids, prepared->n_answer_ids - 1));
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '`';
    assert_false(write_under_constraint(r, &(struct wish){ .text = text }, 0));
    if (r->constraint.certainty < 0.99 ||
        strcmp(r->found, chats_quoted(support_format("plan%s", arguments))) != 0)
        fail_msg("%s: %s became %s, at %g", format, text, r->found, r->constraint.certainty);
    free(prepared);
    close_reader(r);
    json_decref(answer);
}

static void a_known_call_is_read_back_in_every_format(void **state)
{
    (void)state;
    for (size_t i = 0; i < CHATS_N_MODELS; i++)
        assert_known_call_is_read_back(chat_models[i].format);
}

static void a_known_call_is_read_back_under_real_templates(void **state)
{
    (void)state;
    support_download("llama.cpp");
    for (size_t i = 0; i < COUNT_OF(templated); i++)
        if (!templated[i].source)
            assert_known_call_is_read_back(templated[i].name);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_known_call_is_read_back_in_every_format),
        cmocka_unit_test(a_known_call_is_read_back_under_real_templates),
        cmocka_unit_test(calls_are_found),
        cmocka_unit_test(other_text_stays_as_it_is),
        cmocka_unit_test(an_invalid_call_is_text),
        cmocka_unit_test(a_marker_that_is_spelt_out_is_none),
        cmocka_unit_test(stop_strings_and_thoughts_are_apart_from_calls),
        cmocka_unit_test(what_exceeds_a_limit_is_text),
        cmocka_unit_test(tool_choice_none_bans_the_opening_marker),
        cmocka_unit_test(valid_calls_in_tags_are_written_as_the_model_wants),
        cmocka_unit_test(the_model_is_led_to_tags_names_keys_and_labels),
        cmocka_unit_test(a_value_in_tags_is_never_turned_into_another),
        cmocka_unit_test(valid_calls_in_brackets_are_written_as_the_model_wants),
        cmocka_unit_test(the_model_is_led_to_brackets_names_keys_and_labels),
        cmocka_unit_test(a_value_in_brackets_is_never_turned_into_another),
        cmocka_unit_test(the_chance_of_an_enum_is_that_of_whole_names),
        cmocka_unit_test(a_time_gets_the_local_zone_in_every_notation),
        cmocka_unit_test(a_random_model_keeps_to_the_notation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
