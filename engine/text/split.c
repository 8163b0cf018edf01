/* The table of pre-tokenizers, and their patterns run by PCRE2. */
#include "text/split.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include "base/util.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s+(?!\\S)|\\s+"

#define PATTERN_GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|" SPACES
#define PATTERN_WITH_DIGITS(digits)                                                                          \
    CONTRACTION "|" WORD_LEAD "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|\\s*[\\r\\n]+|" SPACES
#define PATTERN_LLAMA3 PATTERN_WITH_DIGITS("\\p{N}{1,3}")
#define PATTERN_QWEN2 PATTERN_WITH_DIGITS("\\p{N}")
#define PATTERN_QWEN35                                                                                       \
    CONTRACTION "|" WORD_LEAD                                                                                \
                "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|" SPACES
/* Another spelling of Llama 3's, with the same matches. */
#define PATTERN_LFM2                                                                                         \
    "'(?i:[sdmt]|ll|ve|re)|" WORD_LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|\\s*[\\r\\n]|\\s+(?!\\S)|"  \
    "\\s"
#define PATTERN_GPT4O                                                                                        \
    WORD_LEAD UPPER "*" LOWER "+" CONTRACTION "?|" WORD_LEAD UPPER "+" LOWER "*" CONTRACTION                 \
                    "?|\\p{N}{1,3}|" SYMBOLS "[\\r\\n/]*|\\s*[\\r\\n]+|" SPACES

static const struct split_rule rules[] = {
    { .name = "gpt-2", .pattern = PATTERN_GPT2 },
    { .name = "smollm", .pattern = PATTERN_GPT2, .cut_digits = 1 },
    { .name = "refact", .pattern = PATTERN_GPT2, .cut_digits = 1 }, /* Granite 3's */
    { .name = "llama-bpe", .pattern = PATTERN_LLAMA3, .ignore_merges = true, .add_bos = true },
    { .name = "llama3", .pattern = PATTERN_LLAMA3, .ignore_merges = true, .add_bos = true },
    { .name = "llama-v3", .pattern = PATTERN_LLAMA3, .ignore_merges = true, .add_bos = true },
    { .name = "dbrx", .pattern = PATTERN_LLAMA3 },
    /* SmolLM3's, whose tokenizer.json has ignore_merges, though llama.cpp goes without. */
    { .name = "smaug-bpe", .pattern = PATTERN_LLAMA3, .ignore_merges = true },
    { .name = "lfm2", .pattern = PATTERN_LFM2, .ignore_merges = true, .add_bos = true },
    { .name = "qwen2", .pattern = PATTERN_QWEN2, .nfc = true },
    { .name = "qwen35", .pattern = PATTERN_QWEN35, .nfc = true },
    { .name = "minicpm5", .pattern = PATTERN_WITH_DIGITS("\\p{N}+"), .cut_digits = 3, .ignore_merges = true },
    { .name = "gpt-4o", .pattern = PATTERN_GPT4O },
};

const struct split_rule *split_rule_by_name(const char *name, size_t n_bytes)
{
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (slice_is((struct slice){ name, n_bytes }, rules[i].name))
            return &rules[i];
    return NULL;
}

const struct split_rule *split_rule_by_pattern(const char *pattern)
{
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (strcmp(rules[i].pattern, pattern) == 0)
            return &rules[i];
    return NULL;
}

struct splitter {
    const struct split_rule *rule;
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    struct slice stretch; /* what the pattern has yet to cut; it sees nothing past the end of this */
    struct slice rest;    /* the text after the stretch */
};

#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"
#define MAX_PATTERN_BYTES 1024

/* PCRE2's \s also matches U+180E, unlike that of the engine the patterns were written for; and it knows
 * \p{White_Space} only from 10.40 on. So \s and \S are spelled out. */
static void spell_out_spaces(char out[MAX_PATTERN_BYTES], const char *pattern)
{
    const char *limit = out + MAX_PATTERN_BYTES - sizeof "[^" WHITE_SPACE "]";
    bool in_class = false;
    for (; *pattern && out < limit; pattern++) {
        if (*pattern == '[' || *pattern == ']')
            in_class = *pattern == '[';
        if (pattern[0] != '\\' || (pattern[1] != 's' && pattern[1] != 'S'))
            *out++ = *pattern;
        else if (*++pattern == 'S')
            out = stpcpy(out, "[^" WHITE_SPACE "]");
        else
            out = stpcpy(out, in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
    }
    assert(!*pattern);
    *out = '\0';
}

static int pcre_error(int code, struct error *err)
{
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(code, cause, sizeof cause);
    bool no_memory = code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED;
    return error_set(err, no_memory ? ERR_MEMORY : ERR_UNSUPPORTED, "the pre-tokenizer failed: %s", cause);
}

static int compile(struct splitter *splitter, bool try_jit, struct error *err)
{
    char pattern[MAX_PATTERN_BYTES];
    spell_out_spaces(pattern, splitter->rule->pattern);
    /* Every character starts a match of every pattern, so there is nothing to search for. */
    int code;
    PCRE2_SIZE offset;
    splitter->code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED, &code, &offset, NULL);
    if (!splitter->code)
        return pcre_error(code, err);
    if (try_jit) /* fails under MemoryDenyWriteExecute, and the interpreter runs instead */
        pcre2_jit_compile(splitter->code, PCRE2_JIT_COMPLETE);

    splitter->match = pcre2_match_data_create(1, NULL);
    splitter->limits = pcre2_match_context_create(NULL);
    if (!splitter->match || !splitter->limits)
        return pcre_error(PCRE2_ERROR_NOMEMORY, err);
    /* The patterns step back over a run at most twice, but a run can be longer than the default limit. */
    pcre2_set_match_limit(splitter->limits, UINT32_MAX);
    return 0;
}

int splitter_open(struct splitter **out, const struct split_rule *rule, bool try_jit, struct error *err)
{
    struct splitter *splitter = calloc(1, sizeof *splitter);
    if (!splitter)
        return pcre_error(PCRE2_ERROR_NOMEMORY, err);
    splitter->rule = rule;
    if (compile(splitter, try_jit, err) < 0) {
        splitter_close(splitter);
        return -1;
    }
    *out = splitter;
    return 0;
}

void splitter_close(struct splitter *splitter)
{
    if (!splitter)
        return;
    pcre2_match_context_free(splitter->limits);
    pcre2_match_data_free(splitter->match);
    pcre2_code_free(splitter->code);
    free(splitter);
}

void splitter_start(struct splitter *splitter, struct slice text)
{
    splitter->stretch.n_bytes = 0;
    splitter->rest = text;
}

static bool starts_with_digit(const char *text)
{
    utf8proc_category_t category = utf8proc_category(utf8_decode(text));
    return category == UTF8PROC_CATEGORY_ND || category == UTF8PROC_CATEGORY_NL ||
           category == UTF8PROC_CATEGORY_NO;
}

/* A group of digits, or everything up to the next one. */
static size_t digit_stretch_bytes(struct slice text, size_t max_digits)
{
    bool is_group = starts_with_digit(text.text);
    size_t at = 0, n_left = is_group ? max_digits : SIZE_MAX;
    for (; n_left > 0 && at < text.n_bytes && starts_with_digit(text.text + at) == is_group; n_left--)
        at += utf8_char_bytes(text.text[at]);
    return at;
}

int splitter_next(struct splitter *splitter, struct slice *piece, struct error *err)
{
    if (splitter->stretch.n_bytes == 0) {
        struct slice rest = splitter->rest;
        if (rest.n_bytes == 0)
            return 0;
        size_t max_digits = splitter->rule->cut_digits;
        size_t n_bytes = max_digits > 0 ? digit_stretch_bytes(rest, max_digits) : rest.n_bytes;
        splitter->stretch = (struct slice){ rest.text, n_bytes };
        splitter->rest = slice_from(rest, n_bytes);
    }
    int code = pcre2_match(splitter->code, (PCRE2_SPTR)splitter->stretch.text, splitter->stretch.n_bytes, 0,
                           PCRE2_NO_UTF_CHECK, splitter->match, splitter->limits);
    if (code < 0)
        return pcre_error(code, err);
    *piece = (struct slice){ splitter->stretch.text, pcre2_get_ovector_pointer(splitter->match)[1] };
    splitter->stretch = slice_from(splitter->stretch, piece->n_bytes);
    return 1;
}
