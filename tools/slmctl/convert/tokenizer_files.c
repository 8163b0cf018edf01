/* The files repeat each other, and agree until someone edits one of them by hand. */
#include "tools/slmctl/convert/tokenizer_files.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define N_GGUF_TOKENS 4

/* A GGUF file has ids for the first of these. */
static const char *const token_keys[] = { "bos_token", "eos_token", "unk_token", "pad_token",
                                          "sep_token", "cls_token", "mask_token" };

/* A token is given as its text, or with its flags. */
static const char *text_of(const json_t *token)
{
    return json_is_string(token) ? json_string_value(token) : member_text(token, "content");
}

const char *tokenizer_files_token(const struct tokenizer_files *files, const char *key)
{
    return text_of(member(files->settings, key));
}

const json_t *tokenizer_files_leading(const struct tokenizer_files *files)
{
    const json_t *processor = member(files->tokenizer, "post_processor");
    const json_t *parts = member(processor, "processors");
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (member_is(json_array_get(parts, i), "type", "TemplateProcessing"))
            processor = json_array_get(parts, i);
    const json_t *first = member(json_array_get(member(processor, "single"), 0), "SpecialToken");
    return member(member(processor, "special_tokens"), member_text(first, "id"));
}

static int read_optional(const struct checkpoint *checkpoint, const char *name, json_t **out,
                         struct error *err)
{
    if (checkpoint_has(checkpoint, name))
        return checkpoint_read_json(checkpoint, name, out, err);
    return (*out = json_object()) ? 0 : error_set(err, ERR_MEMORY, "out of memory");
}

/* --- Added tokens --- */

struct additions {
    json_t *by_text; /* the added tokens of tokenizer.json, and those that it lacks */
    json_t *lacking; /* an array, in which "id" says only in what order they come */
    bool has_failed;
};

/* Takes over `token`. Its flags replace those of a known token only if they are `stated`. */
static void add_token(struct additions *all, json_t *token, double place, bool is_stated)
{
    const char *text = member_text(token, "content");
    json_t *known = json_object_get(all->by_text, text);
    json_object_del(token, "id");
    if (!token)
        all->has_failed = true;
    else if (known && is_stated)
        all->has_failed |= json_object_update(known, token) != 0;
    else if (!known && *text)
        all->has_failed |= json_object_set_new(token, "id", json_real(place)) != 0 ||
                           json_object_set(all->by_text, text, token) != 0 ||
                           json_array_append(all->lacking, token) != 0;
    json_decref(token);
}

/* One that added_tokens.json has too keeps its place. */
static void add_special(struct additions *all, const json_t *token, const json_t *older)
{
    const json_t *id = member(older, text_of(token));
    double place = id ? json_number_value(id) : UINT32_MAX + (double)json_array_size(all->lacking);
    add_token(all, json_pack("{ss sb}", "content", text_of(token), "special", true), place, false);
}

static void find_additions(struct additions *all, const struct tokenizer_files *files, json_t *older)
{
    static const char *const lists[] = { "additional_special_tokens", "extra_special_tokens" };
    const char *key;
    json_t *token;
    size_t index;
    json_array_foreach (member(files->tokenizer, "added_tokens"), index, token)
        all->has_failed |= json_object_set(all->by_text, member_text(token, "content"), token) != 0;
    json_object_foreach (member(files->settings, "added_tokens_decoder"), key, token)
        add_token(all, json_copy(token), (double)strtoul(key, NULL, 10), true);
    for (size_t i = 0; i < COUNT_OF(token_keys); i++)
        add_special(all, member(files->settings, token_keys[i]), older);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        json_array_foreach (member(files->settings, lists[i]), index, token)
            add_special(all, token, older);
    json_object_foreach (older, key, token)
        add_token(all, json_pack("{ss sb}", "content", key, "normalized", true), json_number_value(token),
                  false);
}

static int compare_places(const void *a, const void *b)
{
    double first = json_number_value(member(*(json_t *const *)a, "id"));
    double second = json_number_value(member(*(json_t *const *)b, "id"));
    return (first > second) - (first < second);
}

/* A new token gets the next free id, whichever the file states. */
static bool append_lacking(json_t *tokenizer, const json_t *lacking)
{
    json_t *ids = member(member(tokenizer, "model"), "vocab"), *added = member(tokenizer, "added_tokens");
    json_t **sorted = calloc(json_array_size(lacking) + 1, sizeof(json_t *)), *value;
    const char *text;
    size_t index;
    double last_id = -1;
    if (!sorted)
        return false;
    json_object_foreach (ids, text, value)
        last_id = fmax(last_id, json_number_value(value));
    json_array_foreach (added, index, value)
        last_id = fmax(last_id, json_number_value(member(value, "id")));
    json_array_foreach (lacking, index, value)
        sorted[index] = value;
    qsort(sorted, index, sizeof(json_t *), compare_places);
    bool is_done = true;
    for (json_t **token = sorted; *token && is_done && json_is_array(added); token++) {
        const json_t *id = member(ids, member_text(*token, "content"));
        is_done = json_object_set_new(*token, "id", json_real(id ? json_number_value(id) : ++last_id)) == 0 &&
                  json_array_append(added, *token) == 0;
    }
    free(sorted);
    return is_done;
}

/* The two older files count only where the settings have no added_tokens_decoder. */
static int read_added_tokens(struct tokenizer_files *files, const struct checkpoint *checkpoint,
                             struct error *err)
{
    json_t *specials = NULL, *older = NULL;
    struct additions all = { json_object(), json_array(), false };
    int status = 0;
    if (!member(files->settings, "added_tokens_decoder") &&
        (read_optional(checkpoint, TOKENIZER_SPECIAL_TOKENS, &specials, err) < 0 ||
         read_optional(checkpoint, TOKENIZER_ADDED_TOKENS, &older, err) < 0))
        status = -1;
    all.has_failed = specials && json_object_update(files->settings, specials) != 0;
    find_additions(&all, files, older);
    if (status == 0 && (all.has_failed || !append_lacking(files->tokenizer, all.lacking)))
        status = error_set(err, ERR_MEMORY, "out of memory");
    json_decref(all.by_text);
    json_decref(all.lacking);
    json_decref(specials);
    json_decref(older);
    return status;
}

/* --- Templates --- */

/* Whether slmd and llama.cpp give a template this variable as transformers does. In a GGUF file the ids of
 * config.json stand in for tokens that the settings lack, and the leading token is the BOS. */
static bool is_in_gguf(const struct tokenizer_files *files, const char *key)
{
    const char *text = tokenizer_files_token(files, key);
    const json_t *leading = tokenizer_files_leading(files);
    if (!*text) /* settings that transformers has not saved leave the tokens to its classes */
        return !member(files->settings, "eos_token");
    if (strcmp(key, "bos_token") == 0 && leading)
        return member_is(leading, "id", text);
    for (size_t i = 0; i < N_GGUF_TOKENS; i++)
        if (strcmp(key, token_keys[i]) == 0)
            return true;
    return false;
}

/* Puts a line before the template, if it uses the variable and would get another value. */
static void define_token(const struct tokenizer_files *files, const char *key, json_t **template)
{
    if (!*template || !strstr(json_string_value(*template), key) || is_in_gguf(files, key))
        return;
    json_t *text = json_string(tokenizer_files_token(files, key)), *old = *template;
    char *literal = json_dumps(text, JSON_ENCODE_ANY);
    *template =
        literal ? json_sprintf("{%% set %s = %s %%}\n%s", key,
                               json_string_length(text) > 0 ? literal : "undefined", json_string_value(old))
                : NULL;
    free(literal);
    json_decref(text);
    json_decref(old);
}

/* The files win over the setting, which is a string or a list of named templates. */
static int read_template(const struct tokenizer_files *files, const struct checkpoint *checkpoint,
                         const char *name, const char *path, json_t **out, struct error *err)
{
    const json_t *setting =
        checkpoint_has(checkpoint, TOKENIZER_TEMPLATE) ? NULL : member(files->settings, "chat_template");
    const char *text = strcmp(name, "default") == 0 ? json_string_value(setting) : NULL, *key;
    for (size_t i = 0; i < json_array_size(setting); i++)
        if (member_is(json_array_get(setting, i), "name", name))
            text = member_text(json_array_get(setting, i), "template");
    char *file = NULL;
    int status = checkpoint_has(checkpoint, path) ? checkpoint_read_text(checkpoint, path, &file, err) : 0;
    bool is_given = status == 0 && (file || text);
    *out = is_given ? json_string(file ? file : text) : NULL;
    free(file);
    json_t *value;
    for (size_t i = 0; i < N_GGUF_TOKENS; i++)
        if (!*tokenizer_files_token(files, token_keys[i]))
            define_token(files, token_keys[i], out);
    json_object_foreach (files->settings, key, value)
        if (fnmatch("*_token", key, 0) == 0 && *text_of(value))
            define_token(files, key, out);
    return is_given && !*out ? error_set(err, ERR_MEMORY, "out of memory") : status;
}

int tokenizer_files_read(struct tokenizer_files *files, const struct checkpoint *checkpoint,
                         struct error *err)
{
    if (!checkpoint_has(checkpoint, "tokenizer.json"))
        return error_set(err, ERR_INVALID,
                         "%s has no tokenizer.json; write it with transformers."
                         "AutoTokenizer.from_pretrained(BASE_MODEL).save_pretrained(DIR)",
                         checkpoint->directory);
    if (checkpoint_read_json(checkpoint, "tokenizer.json", &files->tokenizer, err) < 0 ||
        read_optional(checkpoint, "tokenizer_config.json", &files->settings, err) < 0 ||
        read_added_tokens(files, checkpoint, err) < 0 ||
        read_template(files, checkpoint, "default", TOKENIZER_TEMPLATE, &files->template, err) < 0)
        return -1;
    return read_template(files, checkpoint, "tool_use", TOKENIZER_TOOL_TEMPLATE, &files->tool_template, err);
}

void tokenizer_files_close(struct tokenizer_files *files)
{
    json_decref(files->tokenizer);
    json_decref(files->settings);
    json_decref(files->template);
    json_decref(files->tool_template);
}
