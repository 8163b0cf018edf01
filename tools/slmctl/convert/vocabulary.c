/* From tokenizer.json and the files around it to GGUF's tokens, types, merges, special ids and template. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "text/chat.h"
#include "text/split.h"
#include "text/vocab.h"
#include "tools/slmctl/convert/tensors.h"
#include "tools/slmctl/convert/tokenizer_files.h"

#define MAX_END_TOKENS 32

/* GGUF records no algorithm, only names that imply one. */
struct tokenizer_kind {
    const char *model, *pre; /* tokenizer.ggml.model and .pre */
    bool characters;         /* merges characters and falls back to bytes, rather than merging bytes */
    bool scored;             /* the order of merges is stored as a score per token */
    bool space_prefix;
    const char *prepend_scheme; /* if the Metaspace pre-tokenizer adds that space, and not the normalizer */
    bool ignores_merges;
};

struct vocabulary {
    const struct checkpoint *checkpoint;
    struct gguf_writer *writer;
    struct tokenizer_files files;
    json_t *model; /* tokenizer.json's */
    json_t *made;  /* an array that owns the texts that are in no file */
    struct tokenizer_kind kind;
    uint32_t n_tokens;
    struct gguf_string *tokens; /* terminated, too */
    int32_t *types;
};

/* The normalizer and the pre-tokenizer, spelled as a list of steps such as "NFC Split ByteLevel", which is
 * looked up, or shown to the user if we do not know it. */
struct steps {
    char text[160];
    const char *pattern;        /* of the last Split step */
    const char *prepend_scheme; /* of the Metaspace step */
};

static const char *spell_split(const json_t *step, struct steps *steps)
{
    const json_t *pattern = member(step, "pattern");
    bool inverted = json_is_true(member(step, "invert"));
    if (member_is(pattern, "String", " ") && !inverted)
        return "Split(space)";
    /* These patterns match all of a text, so keeping only the matches equals isolating them. */
    if (!member_is(step, "behavior", inverted ? "Removed" : "Isolated"))
        return "Split(other behavior)";
    steps->pattern = member_text(pattern, "Regex");
    return strcmp(steps->pattern, "\\p{N}{1,3}") == 0 ? "Split(digits)" : "Split";
}

static const char *spell_step(const json_t *step, struct steps *steps)
{
    if (member_is(step, "type", "Split"))
        return spell_split(step, steps);
    if (member_is(step, "type", "ByteLevel")) {
        if (json_is_true(member(step, "add_prefix_space")))
            return "ByteLevel(add_prefix_space)";
        return json_is_false(member(step, "use_regex")) ? "ByteLevel" : "ByteLevel(regex)";
    }
    if (member_is(step, "type", "Digits") && json_is_true(member(step, "individual_digits")))
        return "Digits(individual)";
    if (member_is(step, "type", "Prepend") && member_is(step, "prepend", "▁"))
        return "Prepend(▁)";
    if (member_is(step, "type", "Replace") && member_is(member(step, "pattern"), "String", " ") &&
        member_is(step, "content", "▁"))
        return "Replace(▁)";
    if (member_is(step, "type", "Metaspace") && member_is(step, "replacement", "▁") &&
        json_is_false(member(step, "split"))) {
        steps->prepend_scheme = member_is(step, "prepend_scheme", "first") ? "first" : "always";
        return member_is(step, "prepend_scheme", "never") ? "Replace(▁)" : "Prepend(▁) Replace(▁)";
    }
    return member_text(step, "type");
}

/* `list_key` names the members of a Sequence. Jansson limits the depth. */
static void add_steps(struct steps *steps, const json_t *step, const char *list_key)
{
    if (member_is(step, "type", "Sequence")) {
        const json_t *list = member(step, list_key);
        for (size_t i = 0; i < json_array_size(list); i++)
            add_steps(steps, json_array_get(list, i), list_key);
    } else if (step) {
        size_t n_bytes = strlen(steps->text);
        snprintf(steps->text + n_bytes, sizeof steps->text - n_bytes, "%s%s", n_bytes ? " " : "",
                 spell_step(step, steps));
    }
}

static bool steps_are(const struct steps *steps, const char *text)
{
    return strcmp(steps->text, text) == 0;
}

static int refuse_steps(const struct steps *steps, struct error *err)
{
    return error_set(err, ERR_UNSUPPORTED, "a tokenizer with the steps \"%s\" is not supported", steps->text);
}

static int recognise_characters(struct tokenizer_kind *kind, const struct steps *steps, enum family_id family,
                                struct error *err)
{
    bool prefix = steps_are(steps, "Prepend(▁) Replace(▁)");
    /* Gemma's Split never finds a space, since all have been replaced. */
    if (!prefix && !steps_are(steps, "Replace(▁)") && !steps_are(steps, "Replace(▁) Split(space)"))
        return refuse_steps(steps, err);
    if (family == GEMMA4 && !prefix)
        *kind = (struct tokenizer_kind){ "gemma4", "gemma4", .characters = true };
    else
        *kind = (struct tokenizer_kind){ "llama",
                                         "default",
                                         true,
                                         .scored = true,
                                         .space_prefix = prefix,
                                         .prepend_scheme = prefix ? steps->prepend_scheme : NULL };
    return 0;
}

static int recognise_bytes(struct tokenizer_kind *kind, const struct steps *steps, enum family_id family,
                           struct error *err)
{
    const char *pre;
    if (steps->pattern) {
        const struct split_rule *rule = split_rule_by_pattern(steps->pattern);
        if (!rule)
            return error_set(err, ERR_UNSUPPORTED, "the split pattern %s is not supported", steps->pattern);
        if (!steps_are(steps, rule->nfc               ? "NFC Split ByteLevel"
                              : rule->cut_digits == 3 ? "Split(digits) Split ByteLevel"
                                                      : "Split ByteLevel"))
            return refuse_steps(steps, err);
        pre = rule->name;
        if (strcmp(pre, "llama-bpe") == 0)
            pre = family & LFM ? "lfm2" : family & GRANITE ? "dbrx" : pre;
    } else if (steps_are(steps, "Digits(individual) ByteLevel(regex)")) {
        pre = "smollm";
    } else if (steps_are(steps, "ByteLevel(regex)")) {
        pre = "gpt-2";
    } else {
        return refuse_steps(steps, err);
    }
    *kind = (struct tokenizer_kind){ .model = "gpt2", .pre = pre };
    return 0;
}

/* Recognises tokenizer.json by its steps, and refuses one that no name implies. */
static int recognise_kind(struct tokenizer_kind *kind, const json_t *tokenizer, enum family_id family,
                          struct error *err)
{
    const json_t *model = member(tokenizer, "model");
    if (!member_is(model, "type", "BPE"))
        return error_set(err, ERR_UNSUPPORTED, "tokenizer model \"%s\" is not supported (only BPE)",
                         member_text(model, "type"));
    static const char *const affixes[] = { "continuing_subword_prefix", "end_of_word_suffix" };
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (*member_text(model, affixes[i]))
            return error_set(err, ERR_UNSUPPORTED, "%s is not supported", affixes[i]);

    struct steps steps = { 0 };
    add_steps(&steps, member(tokenizer, "normalizer"), "normalizers");
    add_steps(&steps, member(tokenizer, "pre_tokenizer"), "pretokenizers");
    bool characters = json_is_true(member(model, "byte_fallback"));
    if ((characters ? recognise_characters : recognise_bytes)(kind, &steps, family, err) < 0)
        return -1;
    kind->ignores_merges = json_is_true(member(model, "ignore_merges"));
    if (kind->ignores_merges && characters)
        return error_set(err, ERR_UNSUPPORTED, "ignore_merges is not supported with these steps: %s",
                         steps.text);
    return 0;
}

/* Takes over a JSON string, which may be NULL after a failed allocation, and lends out its text. */
static int keep(struct vocabulary *vocab, json_t *string, struct gguf_string *out, struct error *err)
{
    if (json_array_append_new(vocab->made, string) < 0)
        return error_set(err, ERR_MEMORY, "out of memory");
    *out = (struct gguf_string){ json_string_value(string), json_string_length(string) };
    return 0;
}

static bool is_like(const char *text, const char *pattern)
{
    return fnmatch(pattern, text, 0) == 0;
}

/* -1 unless the value is the id of a token. */
static int32_t as_id(const struct vocabulary *vocab, const json_t *value)
{
    uint32_t id;
    return as_whole_number(value, vocab->n_tokens - 1, &id) ? (int32_t)id : -1;
}

static int read_model_tokens(struct vocabulary *vocab, struct error *err)
{
    json_t *ids = member(vocab->model, "vocab");
    if (json_object_size(ids) == 0)
        return error_set(err, ERR_INVALID, "model.vocab is missing or empty");
    for (void *it = json_object_iter(ids); it; it = json_object_iter_next(ids, it)) {
        const char *text = json_object_iter_key(it);
        int32_t id = as_id(vocab, json_object_iter_value(it));
        if (id < 0)
            return error_set(
                err, ERR_INVALID,
                "the id of \"%s\" is not below the model's vocab_size of %u; is this the model's "
                "own tokenizer?",
                text, vocab->n_tokens);
        if (vocab->tokens[id].text)
            return error_set(err, ERR_INVALID, "two tokens have the id %d", id);
        vocab->tokens[id] = (struct gguf_string){ text, strlen(text) };
        vocab->types[id] = vocab->kind.characters && is_like(text, "<0x[0-9A-F][0-9A-F]>")
                               ? TOKEN_TYPE_BYTE
                               : TOKEN_TYPE_NORMAL;
    }
    return 0;
}

/* Control tokens never show in an answer, so those that a parser of tool calls or thoughts needs are not. */
static enum token_type added_type(const struct vocabulary *vocab, const json_t *token, const char *text)
{
    static const char *const shown[] = { "<|\"|>",          "<|channel>",   "<channel|>",
                                         "<|tool_call>",    "<tool_call|>", "<|tool_response>",
                                         "<tool_response|>" };
    static const char *const markers[] = { "<|*|>", "<pad>", "<mask>" };
    if (member_is(vocab->model, "unk_token", text))
        return TOKEN_TYPE_UNKNOWN;
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        if (strcmp(text, shown[i]) == 0)
            return TOKEN_TYPE_USER_DEFINED;
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        if (is_like(text, markers[i]))
            return TOKEN_TYPE_CONTROL;
    return json_is_true(member(token, "special")) ? TOKEN_TYPE_CONTROL : TOKEN_TYPE_USER_DEFINED;
}

/* The special tokens of the released models that a model may write, and that are no part of its answer. */
static bool is_silent(const struct vocabulary *vocab, const char *text)
{
    static const char *const silent[] = { "<s>",
                                          "</s>",
                                          "<pad>",
                                          "<mask>",
                                          "<|pad|>",
                                          "<|finetune_right_pad_id|>",
                                          "<|python_tag|>",
                                          "<|system|>",
                                          "<|user|>",
                                          "<|assistant|>",
                                          "<|/tool|>",
                                          "<|endoftext|>",
                                          "<|startoftext|>",
                                          "<|end_of_text|>",
                                          "<|eom_id|>" };
    for (size_t i = 0; i < COUNT_OF(silent); i++)
        if (strcmp(text, silent[i]) == 0)
            return true;
    return chat_knows_marker(text) || strcmp(tokenizer_files_token(&vocab->files, "pad_token"), text) == 0;
}

static bool is_in_template(const struct vocabulary *vocab, const char *text)
{
    const char *chats = json_string_value(vocab->files.template);
    const char *tools = json_string_value(vocab->files.tool_template);
    return (chats && strstr(chats, text)) || (tools && strstr(tools, text));
}

/* A token is a marker if it is special, looks like one, or has brackets and stands in the template. Any other
 * is a word. An answer shows them all, as a fine-tune's labels, but for the known formats' own. */
static int32_t added_flags(const struct vocabulary *vocab, const json_t *token, const char *text)
{
    bool is_marker = json_is_true(member(token, "special")) || member_is(vocab->model, "unk_token", text) ||
                     token_is_markup(slice_of(text)) || is_silent(vocab, text) ||
                     (strchr("<[", *text) && is_in_template(vocab, text));
    bool is_shown = !is_silent(vocab, text) && !member_is(vocab->model, "unk_token", text);
    return (!is_marker ? TOKEN_IS_TEXT
            : is_shown ? TOKEN_IS_SHOWN
                       : 0) |
           (json_is_true(member(token, "lstrip")) ? TOKEN_STRIPS_BEFORE : 0) |
           (json_is_true(member(token, "rstrip")) ? TOKEN_STRIPS_AFTER : 0) |
           (!is_marker && json_is_true(member(token, "normalized")) ? TOKEN_IS_NORMALIZED : 0);
}

/* User-defined tokens are looked for in text whose spaces are spaces. */
static json_t *with_real_spaces(const char *prefix, const char *text)
{
    char *copy = strdup(text);
    if (!copy)
        return NULL;
    copy[vocab_unsign_spaces(slice_of(text), copy)] = '\0';
    json_t *string = json_sprintf("%s%s", prefix, copy);
    free(copy);
    return string;
}

/* A normalizer that puts a space before the text puts one before a normalized token too. */
static int read_added_token(struct vocabulary *vocab, const json_t *token, uint32_t id, int32_t *flags,
                            struct error *err)
{
    const char *text = member_text(token, "content");
    *flags = added_flags(vocab, token, text);
    bool is_word = *flags & TOKEN_IS_TEXT;
    bool is_prefixed =
        vocab->kind.space_prefix && !vocab->kind.prepend_scheme && json_is_true(member(token, "normalized"));
    if (json_is_true(member(token, "single_word")))
        return error_set(err, ERR_UNSUPPORTED,
                         "the added token \"%s\" has single_word, which is not supported", text);
    if (vocab->kind.characters && !vocab->kind.prepend_scheme && *flags & TOKEN_IS_NORMALIZED &&
        *flags & (TOKEN_STRIPS_BEFORE | TOKEN_STRIPS_AFTER))
        return error_set(
            err, ERR_UNSUPPORTED,
            "the added token \"%s\" is normalized and has lstrip or rstrip, which is not supported", text);
    if (is_prefixed && (is_word ? vocab->tokens[id].text != NULL : is_in_template(vocab, text)))
        return error_set(
            err, ERR_UNSUPPORTED,
            "the added token \"%s\" is normalized, and so matches only after a space, which is not "
            "supported for %s",
            text, is_word ? "a token of the base vocabulary" : "a marker of the chat template");
    vocab->types[id] = is_word ? TOKEN_TYPE_USER_DEFINED : added_type(vocab, token, text);
    bool spaced = vocab->kind.characters && vocab->types[id] == TOKEN_TYPE_USER_DEFINED;
    return keep(vocab, spaced ? with_real_spaces(is_prefixed && is_word ? " " : "", text) : json_string(text),
                &vocab->tokens[id], err);
}

static int read_added_tokens(struct vocabulary *vocab, struct error *err)
{
    const json_t *added = member(vocab->files.tokenizer, "added_tokens");
    size_t n_added = json_array_size(added), n_kept = 0;
    int32_t *ids = calloc(2 * n_added + 1, sizeof *ids);
    if (!ids)
        return error_set(err, ERR_MEMORY, "out of memory");
    int32_t *flags = ids + n_added;
    int status = 0;
    for (size_t i = 0; i < n_added && status == 0; i++) {
        const json_t *token = json_array_get(added, i);
        uint32_t id;
        if (!*member_text(token, "content") || !as_whole_number(member(token, "id"), UINT32_MAX, &id)) {
            status = error_set(err, ERR_INVALID, "added token %zu needs an id and a content", i);
        } else if (id < vocab->n_tokens) { /* the model has no row for Gemma 3's image token */
            ids[n_kept] = (int32_t)id;
            status = read_added_token(vocab, token, id, &flags[n_kept++], err);
        }
    }
    if (n_kept > 0) {
        gguf_put_array(vocab->writer, TOKEN_KEY_ADDED_IDS, GGUF_I32, ids, n_kept);
        gguf_put_array(vocab->writer, TOKEN_KEY_ADDED_FLAGS, GGUF_I32, flags, n_kept);
    }
    free(ids);
    return status;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(((const struct gguf_string *)a)->text, ((const struct gguf_string *)b)->text);
}

/* In GGUF a text stands for one id. */
static int check_unique(const struct vocabulary *vocab, struct error *err)
{
    struct gguf_string *sorted = calloc(max_size(vocab->n_tokens, 1), sizeof *sorted);
    if (!sorted)
        return error_set(err, ERR_MEMORY, "out of memory");
    memcpy(sorted, vocab->tokens, vocab->n_tokens * sizeof *sorted);
    qsort(sorted, vocab->n_tokens, sizeof *sorted, compare_texts);
    int status = 0;
    for (uint32_t i = 1; i < vocab->n_tokens && status == 0; i++)
        if (compare_texts(&sorted[i - 1], &sorted[i]) == 0)
            status = error_set(err, ERR_INVALID, "two tokens have the text \"%s\"", sorted[i].text);
    free(sorted);
    return status;
}

static int put_tokens(struct vocabulary *vocab, struct error *err)
{
    if (read_model_tokens(vocab, err) < 0 || read_added_tokens(vocab, err) < 0)
        return -1;
    for (uint32_t id = 0; id < vocab->n_tokens; id++) {
        if (vocab->tokens[id].text)
            continue;
        vocab->types[id] = TOKEN_TYPE_UNUSED;
        if (keep(vocab, json_sprintf("[PAD%u]", id), &vocab->tokens[id], err) < 0)
            return -1;
    }
    gguf_put_array(vocab->writer, "tokenizer.ggml.tokens", GGUF_STRING, vocab->tokens, vocab->n_tokens);
    gguf_put_array(vocab->writer, "tokenizer.ggml.token_type", GGUF_I32, vocab->types, vocab->n_tokens);
    return check_unique(vocab, err);
}

/* A merge is saved as "left right" or as a pair; this gives the first form. */
static int read_merge(struct vocabulary *vocab, json_t *merge, struct gguf_string *out, struct error *err)
{
    const char *left = json_string_value(json_array_get(merge, 0));
    const char *right = json_string_value(json_array_get(merge, 1));
    if (left && right && *left && *right)
        return keep(vocab, json_sprintf("%s %s", left, right), out, err);
    if (json_string_length(merge) >= 3 && strchr(json_string_value(merge) + 1, ' '))
        return keep(vocab, json_incref(merge), out, err);
    return error_set(err, ERR_INVALID, "a merge is not a pair of tokens");
}

/* Earlier merges win, as higher scores do, so a token scores minus the rank of its first merge. */
static int put_scores(struct vocabulary *vocab, const struct gguf_string *merges, size_t n_merges,
                      struct error *err)
{
    float *scores = malloc(vocab->n_tokens * sizeof *scores);
    if (!scores)
        return error_set(err, ERR_MEMORY, "out of memory");
    for (uint32_t id = 0; id < vocab->n_tokens; id++)
        scores[id] = -(float)n_merges;
    int status = 0;
    for (size_t rank = n_merges; status == 0 && rank-- > 0;) {
        const char *left = merges[rank].text, *space = strchr(left + 1, ' ');
        json_t *joined = json_sprintf("%.*s%s", (int)(space - left), left, space + 1);
        int32_t id = as_id(vocab, member(member(vocab->model, "vocab"), json_string_value(joined)));
        if (!joined)
            status = error_set(err, ERR_MEMORY, "out of memory");
        else if (id >= 0)
            scores[id] = -(float)rank;
        else
            status = error_set(err, ERR_INVALID, "the merge \"%s\" does not give a token", left);
        json_decref(joined);
    }
    gguf_put_array(vocab->writer, "tokenizer.ggml.scores", GGUF_F32, scores, vocab->n_tokens);
    free(scores);
    return status;
}

static int put_merges(struct vocabulary *vocab, struct error *err)
{
    json_t *list = member(vocab->model, "merges");
    size_t n_merges = json_array_size(list);
    if (n_merges == 0)
        return error_set(err, ERR_INVALID, "model.merges is missing or empty");
    struct gguf_string *merges = calloc(n_merges, sizeof *merges);
    if (!merges)
        return error_set(err, ERR_MEMORY, "out of memory");
    int status = 0;
    for (size_t i = 0; i < n_merges && status == 0; i++) {
        status = read_merge(vocab, json_array_get(list, i), &merges[i], err);
        json_array_set_new(list, i, json_null()); /* Gemma has half a million: reuse their memory */
    }
    if (status == 0 && vocab->kind.scored)
        status = put_scores(vocab, merges, n_merges, err);
    else if (status == 0)
        gguf_put_array(vocab->writer, "tokenizer.ggml.merges", GGUF_STRING, merges, n_merges);
    free(merges);
    return status;
}

/* By its text in tokenizer_config.json, else by its id in config.json; -1 if there is none. */
static int32_t special_id(const struct vocabulary *vocab, const char *text_key, const char *id_key)
{
    const char *text = tokenizer_files_token(&vocab->files, text_key);
    for (uint32_t id = 0; *text && id < vocab->n_tokens; id++)
        if (strcmp(vocab->tokens[id].text, text) == 0)
            return (int32_t)id;
    const json_t *value = member(vocab->checkpoint->config, id_key);
    return as_id(vocab, json_is_array(value) ? json_array_get(value, 0) : value);
}

static void put_id(const struct vocabulary *vocab, const char *key, int32_t id)
{
    if (id >= 0)
        gguf_put_u32(vocab->writer, key, (uint32_t)id);
}

static void put_special_ids(const struct vocabulary *vocab)
{
    int32_t leading = as_id(vocab, json_array_get(member(tokenizer_files_leading(&vocab->files), "ids"), 0));
    int32_t bos = leading >= 0 ? leading : special_id(vocab, "bos_token", "bos_token_id");
    const json_t *stated = member(vocab->files.settings, "add_bos_token");
    bool add_bos = strcmp(vocab->kind.model, "gemma4") == 0 || (stated ? json_is_true(stated) : leading >= 0);
    put_id(vocab, "tokenizer.ggml.bos_token_id", bos);
    put_id(vocab, "tokenizer.ggml.eos_token_id", special_id(vocab, "eos_token", "eos_token_id"));
    put_id(vocab, "tokenizer.ggml.unknown_token_id", special_id(vocab, "unk_token", "unk_token_id"));
    put_id(vocab, "tokenizer.ggml.padding_token_id", special_id(vocab, "pad_token", "pad_token_id"));
    gguf_put_bool(vocab->writer, "tokenizer.ggml.add_bos_token", add_bos && bos >= 0);
}

/* Everything that transformers' generation stops at, which may be more than the tokenizer's EOS. */
static int put_end_ids(const struct vocabulary *vocab, struct error *err)
{
    const json_t *ends = member(vocab->checkpoint->generation, "eos_token_id");
    const char *file = ends ? "generation_config.json" : "config.json";
    if (!ends)
        ends = member(vocab->checkpoint->config, "eos_token_id");
    size_t n_ids = json_is_array(ends) ? json_array_size(ends) : ends != NULL;
    uint32_t ids[MAX_END_TOKENS];
    for (size_t i = 0; i < n_ids; i++)
        if (i == MAX_END_TOKENS || !as_whole_number(json_is_array(ends) ? json_array_get(ends, i) : ends,
                                                    vocab->n_tokens - 1, &ids[i]))
            return error_set(err, ERR_INVALID,
                             "%s: eos_token_id must be at most %d ids below the vocab_size of %u", file,
                             MAX_END_TOKENS, vocab->n_tokens);
    if (n_ids > 0)
        gguf_put_array(vocab->writer, "tokenizer.ggml.eos_token_ids", GGUF_I32, ids, n_ids);
    return 0;
}

static void put_templates(const struct vocabulary *vocab)
{
    if (vocab->files.template)
        gguf_put_string(vocab->writer, CHAT_KEY_TEMPLATE, json_string_value(vocab->files.template));
    if (vocab->files.tool_template)
        gguf_put_string(vocab->writer, CHAT_KEY_TOOL_TEMPLATE, json_string_value(vocab->files.tool_template));
}

static int read_and_put(struct vocabulary *vocab, enum family_id family, struct error *err)
{
    if (tokenizer_files_read(&vocab->files, vocab->checkpoint, err) < 0)
        return -1;
    put_templates(vocab);
    vocab->model = member(vocab->files.tokenizer, "model");
    if (recognise_kind(&vocab->kind, vocab->files.tokenizer, family, err) < 0 || put_tokens(vocab, err) < 0 ||
        put_merges(vocab, err) < 0)
        return error_prefix(err, "tokenizer.json");
    gguf_put_string(vocab->writer, "tokenizer.ggml.model", vocab->kind.model);
    gguf_put_string(vocab->writer, "tokenizer.ggml.pre", vocab->kind.pre);
    gguf_put_bool(vocab->writer, "tokenizer.ggml.add_space_prefix", vocab->kind.space_prefix);
    gguf_put_bool(vocab->writer, TOKEN_KEY_IGNORE_MERGES, vocab->kind.ignores_merges);
    if (vocab->kind.prepend_scheme)
        gguf_put_string(vocab->writer, TOKEN_KEY_METASPACE, vocab->kind.prepend_scheme);
    put_special_ids(vocab);
    return put_end_ids(vocab, err);
}

int vocabulary_convert(const struct checkpoint *checkpoint, const struct architecture *arch,
                       struct gguf_writer *writer, struct error *err)
{
    struct vocabulary vocab = {
        .checkpoint = checkpoint,
        .writer = writer,
        .made = json_array(),
        .n_tokens = arch->n_vocab,
        .tokens = calloc(arch->n_vocab, sizeof *vocab.tokens),
        .types = calloc(arch->n_vocab, sizeof *vocab.types),
    };
    int status = vocab.made && vocab.tokens && vocab.types ? read_and_put(&vocab, arch->family, err)
                                                           : error_set(err, ERR_MEMORY, "out of memory");
    tokenizer_files_close(&vocab.files);
    json_decref(vocab.made);
    free(vocab.tokens);
    free(vocab.types);
    return status;
}
