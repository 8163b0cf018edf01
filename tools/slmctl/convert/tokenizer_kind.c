/* Recognising a tokenizer.json. Its normalizer and pre-tokenizer are spelled as a list of steps, such as
 * "NFC Split ByteLevel", which is looked up, or shown to the user if we do not know it. */
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "text/split.h"
#include "tools/slmctl/convert/vocabulary.h"

struct steps {
    char text[160];
    const char *pattern; /* of the Split step */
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
    return "Split";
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
        json_is_false(member(step, "split")))
        return member_is(step, "prepend_scheme", "never") ? "Replace(▁)" : "Prepend(▁) Replace(▁)";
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
        *kind = (struct tokenizer_kind){ "llama", "default", true, .scored = true, .space_prefix = prefix };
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
        if (!steps_are(steps, rule->nfc ? "NFC Split ByteLevel" : "Split ByteLevel"))
            return refuse_steps(steps, err);
        pre = family == LFM2 && strcmp(rule->name, "llama-bpe") == 0 ? "lfm2" : rule->name;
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

int tokenizer_kind_recognise(struct tokenizer_kind *kind, const json_t *tokenizer, enum family_id family,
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
    /* Vocabularies exported from tiktoken, which all have a Split step, set this or not by the exporter's
     * age. */
    if (json_is_true(member(model, "ignore_merges")) && !steps.pattern)
        return error_set(err, ERR_UNSUPPORTED, "ignore_merges is not supported with these steps: %s",
                         steps.text);
    return 0;
}
