/* What a template does, as seen on sample chats. A built-in format that writes the same prompts stands in for
 * it, since that needs no memory. Where the template refuses a sample or drops a part of it, it is no judge.
 */
#include <jansson.h>
#include <stdlib.h>

#include "base/util.h"
#include "text/chat_template.h"

#define SAMPLE_BYTES (4 * KIB)
#define PROMPT_BYTES (48 * KIB)
#define MAX_LITERALS 1024
/* A template copies a message a few times, and the values of the largest toolset take 150 KiB. */
#define WORK_BYTES(text_bytes) (320 * KIB + 8 * (text_bytes))

/* By these the parts of a chat are found again, whatever the template does to letters. */
#define SYSTEM "7101"
#define QUESTION "7102"
#define REPLY "7103"
#define TOOL "7104"
#define ARGUMENT "7105"

/* For a template that keeps only the latest turns. */
#define LONG_CHAT "sqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaqaq"

struct probe {
    struct chat_template *template;
    struct tokenizer *tokenizer;
    struct chat_input guess;
    json_t *parameters, *arguments;
    struct error err; /* of the last prompt */
    char system[SAMPLE_BYTES], question[SAMPLE_BYTES];
    char prompts[2][PROMPT_BYTES];
};

enum writer { BY_TEMPLATE, BY_FORMAT };

/* One with an angle bracket may be a marker, which a message cannot be. */
static bool is_word(struct slice literal)
{
    return !slice_contains(literal, "<") && literal.n_bytes < 64 && utf8_trim(literal).n_bytes > 0;
}

/* Long, and with every word that the template might look for, so that any change to a message shows. */
static void write_sample(char text[SAMPLE_BYTES], const char *start, const struct jinja *jinja)
{
    static const char ending[] = " End. \n";
    char *at = stpcpy(text, start), *end = text + SAMPLE_BYTES - sizeof ending;
    struct slice literal;
    for (size_t i = 0; i < MAX_LITERALS && (literal = jinja_literal(jinja, i)).text; i++)
        if (is_word(literal) && literal.n_bytes < (size_t)(end - at))
            at = mempcpy(at, literal.text, literal.n_bytes);
    memset(at, '.', (size_t)(end - at));
    memcpy(end, ending, sizeof ending);
}

/* A letter for each message: system, user, assistant, call, result, and q for a user's short one; and first a
 * T if there are tools. The text is NULL if the chat is refused. */
static struct slice write_prompt(struct probe *probe, enum writer writer, const char *shape, bool think)
{
    const struct tool tools[] = { { "set_" TOOL, "Sets a valve.", probe->parameters },
                                  { "get", "Reads it.", probe->parameters } };
    const struct past_call call = { tools[0].name, probe->arguments };
    struct message messages[sizeof LONG_CHAT];
    struct chat_input in = probe->guess;
    in.messages = messages;
    in.think = think;
    in.tools = (struct toolset){ .tools = tools, .n_tools = *shape == 'T' ? COUNT_OF(tools) : 0 };
    for (shape += *shape == 'T'; *shape; shape++) {
        const char *text = *shape == 's'                    ? probe->system
                           : *shape == 'u'                  ? probe->question
                           : *shape == 'a'                  ? "\n The Seal " REPLY " \n"
                           : *shape == 'r' || *shape == 'q' ? "Done"
                                                            : "";
        enum role role = *shape == 's'                    ? ROLE_SYSTEM
                         : *shape == 'u' || *shape == 'q' ? ROLE_USER
                         : *shape == 'r'                  ? ROLE_TOOL
                                                          : ROLE_ASSISTANT;
        messages[in.n_messages++] = (struct message){
            role, text, strlen(text), &call, *shape == 'c', *shape == 'r' ? call.name : NULL
        };
    }
    struct transcript out = { .tokenizer = probe->tokenizer,
                              .err = &probe->err,
                              .text = probe->prompts[writer],
                              .capacity = PROMPT_BYTES };
    if (writer == BY_TEMPLATE)
        chat_template_render(probe->template, &out, &in);
    else
        chat_render_builtin(&out, &in);
    return transcript_finish(&out) == 0 ? (struct slice){ out.text, out.n_bytes } : (struct slice){ NULL, 0 };
}

/* A template that fails for want of a feature of Jinja is taken to write the part, so that requests fail. */
static bool shows(struct probe *probe, const char *shape, const char *part)
{
    struct slice prompt = write_prompt(probe, BY_TEMPLATE, shape, false);
    return prompt.text ? slice_contains(prompt, part) : probe->err.code == ERR_UNSUPPORTED;
}

static bool format_agrees(struct probe *probe, const char *shape)
{
    /* FunctionGemma's template leaves it to the caller to give the system message that tools need. */
    if (probe->guess.format->calls == &call_syntax_functiongemma && shape[0] == 'T' && shape[1] != 's')
        return true;
    /* After a result, Gemma 4's built-in format opens no thought. */
    for (int think = 0; think < (shape[strlen(shape) - 1] == 'r' ? 1 : 2); think++) {
        struct slice own = write_prompt(probe, BY_TEMPLATE, shape, think);
        if (!own.text && probe->err.code == ERR_INVALID)
            continue;
        struct slice built_in = write_prompt(probe, BY_FORMAT, shape, think);
        if (!own.text || !built_in.text || !slice_equals(own, built_in))
            return false;
    }
    return true;
}

static const struct call_syntax *find_calls(struct probe *probe)
{
    static const struct {
        const struct call_syntax *syntax;
        const char *sign;
    } signs[] = {
        { &call_syntax_tagged, "=set_" TOOL },
        { &call_syntax_xml, " name=\"set_" TOOL },
        { &call_syntax_lfm, "<|tool_call_start|>" },
        { &call_syntax_phi, "<|/tool_call|>" },
        { &call_syntax_granite3, "<|tool_call|>" },
        { &call_syntax_gemma4, "<|tool_call>" },
        { &call_syntax_functiongemma, "<start_function_call>" },
        { &call_syntax_qwen, "<tool_call>" },
        { &call_syntax_llama, "{\"name\": \"set_" TOOL "\", \"parameters\": {\"valve" },
    };
    bool takes_calls = probe->template->takes_calls;
    struct slice prompt = write_prompt(probe, BY_TEMPLATE, "Tucr", false);
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        const struct call_syntax *syntax = signs[i].syntax;
        /* Without a past call to see, the vocabulary has to tell; and we have to be able to write one. */
        bool can_write = syntax->notation == NOTATION_JSON || syntax->notation == NOTATION_PYTHON;
        const char *opening = syntax->markers[MARKER_OPEN];
        bool is_whole = (syntax->notation != NOTATION_JSON || slice_contains(prompt, "{\"valve\":")) &&
                        (!opening || slice_contains(prompt, opening));
        if (takes_calls ? is_whole && slice_contains(prompt, signs[i].sign)
                        : can_write && tokenizer_find_marker(probe->tokenizer, signs[i].sign) >= 0)
            return syntax;
    }
    return takes_calls ? NULL : &call_syntax_plain;
}

static void find_reply_end(struct probe *probe)
{
    struct slice prompt = write_prompt(probe, BY_TEMPLATE, "uau", false);
    size_t at = slice_find(prompt, REPLY) + strlen(REPLY), n_bytes;
    while (at < prompt.n_bytes && strchr(" \n", prompt.text[at]))
        at++;
    if (at < prompt.n_bytes && prompt.text[at] == TRANSCRIPT_MARKER)
        probe->template->reply_end_id =
            tokenizer_match_marker(probe->tokenizer, slice_from(prompt, at + 1), &n_bytes);
}

static bool ends_in_thought(struct slice prompt)
{
    while (slice_contains(prompt, QUESTION))
        prompt = slice_from(prompt, slice_find(prompt, QUESTION) + 1);
    return slice_contains(prompt, "<think>") && !slice_contains(prompt, "</think>");
}

static void observe(struct probe *probe)
{
    struct chat_template *template = probe->template;
    template->takes_system = template->takes_tools = template->takes_calls = true;
    template->calls = &call_syntax_plain;
    template->takes_system = shows(probe, "su", SYSTEM);
    template->takes_calls = shows(probe, "Tucr", ARGUMENT);
    template->takes_tools = shows(probe, "Tu", TOOL);
    if (template->takes_tools)
        template->calls = find_calls(probe);
    for (int think = 0; think < 2; think++)
        template->opens_thought[think] = ends_in_thought(write_prompt(probe, BY_TEMPLATE, "u", think));
    find_reply_end(probe);
}

/* For a template that asks whether a message is a word, or starts or ends with one. Spoils the samples. */
static bool format_agrees_on_words(struct probe *probe)
{
    struct slice literal;
    for (size_t i = 0; i < MAX_LITERALS && (literal = jinja_literal(probe->template->jinja, i)).text; i++) {
        if (!is_word(literal))
            continue;
        *(char *)mempcpy(probe->system, literal.text, literal.n_bytes) = '\0';
        memcpy(probe->question, probe->system, literal.n_bytes + 1);
        if (!format_agrees(probe, "su"))
            return false;
    }
    return true;
}

static void compare(struct probe *probe)
{
    struct chat_template *template = probe->template;
    bool has_format = probe->guess.format && format_agrees(probe, "u") && format_agrees(probe, "su") &&
                      format_agrees(probe, "uau") && format_agrees(probe, "suau") &&
                      format_agrees(probe, LONG_CHAT);
    template->writes_tools =
        !has_format ||
        (template->takes_tools && (template->calls != probe->guess.format->calls ||
                                   !format_agrees(probe, "Tu") || !format_agrees(probe, "Tsu") ||
                                   !format_agrees(probe, "Tsucr") || !format_agrees(probe, "Tsucrau")));
    template->writes_chats = !has_format || !format_agrees_on_words(probe);
    template->writes_tools |= template->writes_chats;
}

static int examine(struct probe *probe, struct slice source, struct error *err)
{
    struct chat_template *template = probe->template;
    if (jinja_open(&template->jinja, source, WORK_BYTES(PROMPT_BYTES), err) < 0)
        return -1;
    write_sample(probe->system, " Be Brief " SYSTEM ". " CHAT_FUNCTIONGEMMA_INVITATION, template->jinja);
    write_sample(probe->question, "\n Is Pump " QUESTION " \"hot\"\t& <loud>?\n\n", template->jinja);
    template->takes_system = true;
    struct slice prompt = write_prompt(probe, BY_TEMPLATE, "u", false);
    if (!prompt.text) /* one may insist on a system message */
        prompt = write_prompt(probe, BY_TEMPLATE, "su", false);
    if (!prompt.text)
        return error_set(err, ERR_UNSUPPORTED, "%s", probe->err.text);
    if (!slice_contains(prompt, QUESTION))
        return error_set(err, ERR_UNSUPPORTED, "the chat template leaves out the user's message");
    observe(probe);
    compare(probe);
    return 0;
}

int chat_template_open(struct chat_template *template, struct slice source, struct tokenizer *tokenizer,
                       const struct chat_input *guess, struct error *err)
{
    struct probe *probe = calloc(1, sizeof *probe);
    if (!probe)
        return error_set(err, ERR_MEMORY, "no memory to try the chat template");
    probe->template = template;
    probe->tokenizer = tokenizer;
    probe->guess = *guess;
    probe->parameters = json_pack("{ss s{s{ssss} s{ssss}} s[s]}", "type", "object", "properties", "state",
                                  "type", "string", "description", "How", "valve", "type", "integer",
                                  "description", "Which", "required", "valve");
    probe->arguments = json_pack("{ss}", "valve", ARGUMENT);
    template->reply_end_id = -1;
    int status = probe->parameters && probe->arguments
                     ? examine(probe, source, err)
                     : error_set(err, ERR_MEMORY, "no memory to try the chat template");
    json_decref(probe->parameters);
    json_decref(probe->arguments);
    free(probe);
    chat_template_close(template);
    if (status < 0 || !template->writes_tools)
        return status;
    return jinja_open(&template->jinja, source, WORK_BYTES(tokenizer_capacity_bytes(tokenizer)), err);
}

void chat_template_close(struct chat_template *template)
{
    jinja_close(template->jinja);
    template->jinja = NULL;
}
