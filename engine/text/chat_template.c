/* Running a template with the variables that transformers gives it. Only its own text can be a marker. */
#include "text/chat_template.h"

#include <jansson.h>

#include "base/util.h"
#include "text/tool_json.h"

/* For a template that knows no tools, chat_render_plain writes its turns with these, to be cut apart again.
 */
#define TURN "\xff"
static const struct plain_turns with_system = { TURN "s", TURN "u", TURN "a", "" };
static const struct plain_turns without_system = { NULL, TURN "u", TURN "a", "" };

struct variables {
    const struct chat_template *template;
    const struct chat_input *in;
    struct transcript *scratch;
    struct slice turns; /* in place of the messages and tools, unless empty */
};

static struct jinja_value text_value(const char *text)
{
    return jinja_string(slice_of(text));
}

static struct jinja_value json_value(struct jinja *j, const json_t *json)
{
    if (json_is_string(json))
        return jinja_string((struct slice){ json_string_value(json), json_string_length(json) });
    if (json_is_integer(json))
        return jinja_integer(json_integer_value(json));
    if (json_is_real(json))
        return (struct jinja_value){ JINJA_REAL, .real = json_real_value(json) };
    if (json_is_boolean(json))
        return jinja_bool(json_is_true(json));
    if (!json_is_object(json) && !json_is_array(json))
        return (struct jinja_value){ .kind = JINJA_NONE };
    struct jinja_value value = jinja_container(j, json_is_object(json) ? JINJA_DICT : JINJA_LIST,
                                               json_object_size(json) + json_array_size(json));
    const char *key;
    json_t *member;
    size_t index;
    json_object_foreach ((json_t *)json, key, member)
        jinja_put(&value, key, json_value(j, member));
    json_array_foreach (json, index, member)
        jinja_add(&value, json_value(j, member));
    return value;
}

/* A tool or a call, in OpenAI's wrapping. */
static struct jinja_value function_value(struct jinja *j, const char *name, const char *description,
                                         const char *key, const json_t *json)
{
    struct jinja_value wrapper = jinja_container(j, JINJA_DICT, 2),
                       function = jinja_container(j, JINJA_DICT, 3);
    jinja_put(&function, "name", text_value(name));
    if (description)
        jinja_put(&function, "description", text_value(description));
    if (json)
        jinja_put(&function, key, json_value(j, json));
    jinja_put(&wrapper, "type", text_value("function"));
    jinja_put(&wrapper, "function", function);
    return wrapper;
}

/* The templates of LFM2 print a tool as it is given, and their makers give it bare. */
static struct jinja_value tools_value(struct jinja *j, const struct toolset *tools, bool is_bare)
{
    struct jinja_value list = jinja_container(j, JINJA_LIST, tools->n_tools);
    for (const struct tool *tool = tools->tools; list.n_items < tools->n_tools; tool++) {
        struct jinja_value wrapper =
            function_value(j, tool->name, tool->description, "parameters", tool->parameters);
        jinja_add(&list, is_bare ? wrapper.items[wrapper.n_items - 1] : wrapper);
    }
    return list;
}

static struct jinja_value append_own(struct jinja *j, struct jinja_value text, const char *markup)
{
    return markup ? jinja_concatenate(j, text, jinja_own(j, slice_of(markup))) : text;
}

/* Some templates declare tools, and expect a past call in the message's text, as the model wrote it. */
static struct jinja_value text_with_calls(struct jinja *j, const struct variables *v,
                                          const struct message *message)
{
    const struct call_syntax *syntax = v->template->calls;
    bool is_python = syntax->notation == NOTATION_PYTHON, is_list = is_python || syntax->is_list;
    struct jinja_value text = jinja_string(message_text(message));
    for (size_t i = 0; i < (is_list ? 1 : message->n_calls); i++) {
        struct message part = { .calls = message->calls + i, .n_calls = is_list ? message->n_calls : 1 };
        size_t start = v->scratch->n_bytes;
        if (is_python)
            tool_python_calls(v->scratch, &part);
        else
            tool_json_calls(v->scratch, &part, syntax->arguments_key, ", ");
        text = append_own(j, append_own(j, text, i > 0 ? "\n" : NULL), syntax->markers[MARKER_OPEN]);
        text = jinja_concatenate(
            j, append_own(j, text, is_list ? "[" : syntax->padding),
            jinja_string((struct slice){ v->scratch->text + start, v->scratch->n_bytes - start }));
        text = append_own(j, append_own(j, text, is_list ? "]" : syntax->padding),
                          syntax->markers[MARKER_CLOSE]);
    }
    return text;
}

/* With room for one more member. The role is the template's own, since some make a marker of it. */
static struct jinja_value turn_value(struct jinja *j, enum role role, struct jinja_value content)
{
    struct jinja_value dict = jinja_container(j, JINJA_DICT, 3);
    jinja_put(&dict, "role", jinja_own(j, slice_of(role_name(role))));
    jinja_put(&dict, "content", content);
    return dict;
}

static struct jinja_value message_value(struct jinja *j, const struct variables *v,
                                        const struct message *message)
{
    if (message->n_calls > 0 && !v->template->takes_calls)
        return turn_value(j, message->role, text_with_calls(j, v, message));
    struct jinja_value dict = turn_value(j, message->role, jinja_string(message_text(message)));
    struct jinja_value calls = jinja_container(j, JINJA_LIST, message->n_calls);
    for (size_t i = 0; i < message->n_calls; i++)
        jinja_add(&calls,
                  function_value(j, message->calls[i].name, NULL, "arguments", message->calls[i].arguments));
    if (message->n_calls > 0)
        jinja_put(&dict, "tool_calls", calls);
    else if (message->tool_name)
        jinja_put(&dict, "name", text_value(message->tool_name));
    return dict;
}

/* The last turn is the opening of the reply, which the template writes itself. */
static struct jinja_value turns_value(struct jinja *j, struct slice turns)
{
    size_t n_turns = 0;
    for (size_t i = 0; i < turns.n_bytes; i++)
        n_turns += turns.text[i] == *TURN;
    struct jinja_value list = jinja_container(j, JINJA_LIST, n_turns);
    while (list.n_items + 1 < n_turns) {
        enum role role = turns.text[1] == 's'   ? ROLE_SYSTEM
                         : turns.text[1] == 'u' ? ROLE_USER
                                                : ROLE_ASSISTANT;
        turns = slice_from(turns, 2);
        struct slice text = { turns.text, slice_find(turns, TURN) };
        jinja_add(&list, turn_value(j, role, jinja_string(text)));
        turns = slice_from(turns, text.n_bytes);
    }
    return list;
}

static void define_variables(struct jinja *j, const void *context)
{
    static const char *const names[N_SPECIAL_TOKENS] = { "bos_token", "eos_token", "pad_token", "unk_token" };
    static const struct jinja_value none = { .kind = JINJA_NONE };
    const struct variables *v = context;
    const struct chat_input *in = v->in;
    bool is_plain = v->turns.n_bytes > 0;
    struct jinja_value messages =
        is_plain ? turns_value(j, v->turns) : jinja_container(j, JINJA_LIST, in->n_messages);
    for (size_t i = 0; !is_plain && i < in->n_messages; i++)
        jinja_add(&messages, message_value(j, v, &in->messages[i]));
    jinja_define(j, "messages", messages);
    jinja_define(j, "tools",
                 is_plain || in->tools.n_tools == 0
                     ? none
                     : tools_value(j, &in->tools, v->template->calls == &call_syntax_lfm));
    jinja_define(j, "documents", none);
    jinja_define(j, "add_generation_prompt", jinja_bool(true));
    jinja_define(j, "enable_thinking", jinja_bool(in->think));
    for (size_t i = 0; i < N_SPECIAL_TOKENS; i++)
        if (v->template->special_ids[i] >= 0)
            jinja_define(j, names[i],
                         jinja_own(j, tokenizer_text(v->scratch->tokenizer, v->template->special_ids[i])));
}

static void write_output(const struct chat_template *template, struct transcript *out, struct slice output)
{
    int32_t bos_id = template->special_ids[SPECIAL_BOS];
    size_t n_bytes;
    if (template->needs_bos && (tokenizer_match_marker(out->tokenizer, output, &n_bytes) != bos_id ||
                                !jinja_is_own(template->jinja, output.text)))
        transcript_marker(out, bos_id);
    for (; output.n_bytes > 0; output = slice_from(output, n_bytes)) {
        bool is_own = jinja_is_own(template->jinja, output.text);
        for (n_bytes = 1;
             n_bytes < output.n_bytes && jinja_is_own(template->jinja, output.text + n_bytes) == is_own;)
            n_bytes++;
        (is_own ? transcript_markup_slice : transcript_text)(out, (struct slice){ output.text, n_bytes });
    }
}

void chat_template_render(const struct chat_template *template, struct transcript *out,
                          const struct chat_input *in)
{
    struct variables variables = { .template = template, .in = in, .scratch = out };
    if (chat_uses_tools(in) && !template->takes_tools) {
        chat_render_plain(out, in, template->takes_system ? &with_system : &without_system);
        variables.turns = (struct slice){ out->text, out->n_bytes };
    } else if (chat_uses_tools(in) && !template->calls) {
        transcript_refuse(out, "the model's chat template has tools called in a form that is not supported");
    } else if (chat_system_text(in).n_bytes > 0 && !template->takes_system) {
        transcript_refuse(out, "the model's chat template has no place for a system message");
    }
    struct slice output;
    if (out->failed || jinja_render(template->jinja, define_variables, &variables, &output, out->err) < 0) {
        out->failed = true;
        return;
    }
    out->n_bytes = 0;
    write_output(template, out, output);
}
