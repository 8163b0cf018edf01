/* JSON Schema takes its regular expressions from ECMAScript. PCRE2 reads them alike, given a few options and
 * two changes of spelling, and also takes what Python and Rust add, such as (?P<name>...) and (?i). */
#include "schema/pattern.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MAX_GROUP_DEPTH 32
#define MAX_GROWTH 4     /* of a text by respell */
#define STEPS_PER_ITEM 8 /* that a search tries; a step is some 10 ns */
#define COMPILED_BYTES_PER_STEP 4
/* Its frames double, and the old ones live until the new ones are filled. */
#define FRAMES_KIB (PATTERN_HEAP_BYTES / 1024 * 3 / 8)

struct pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *context;
};

static bool is_set_escape(const char *at, const char *end)
{
    return end - at >= 2 && at[0] == '\\' && at[1] != '\0' && strchr("dDsSwW", at[1]);
}

/* ECMAScript's \s takes Unicode's spaces, though its \d and \w take ASCII only. And in [\w-.] the hyphen
 * stands for itself, where PCRE2 finds a bad range. */
static size_t respell(struct slice text, char *out)
{
    char *next = out;
    bool in_class = false, follows_set = false;
    for (const char *at = text.text, *end = at + text.n_bytes; at < end; at++) {
        bool is_set = is_set_escape(at, end);
        if (is_set && (at[1] == 's' || at[1] == 'S')) {
            next = stpcpy(next, *++at == 's' ? "\\p{Xsp}" : "\\P{Xsp}");
        } else if (*at == '\\' && at + 1 < end) {
            next = mempcpy(next, at++, 2);
        } else {
            if (*at == '-' && in_class && (follows_set || is_set_escape(at + 1, end)))
                *next++ = '\\';
            in_class = *at == '[' || (in_class && *at != ']');
            *next++ = *at;
        }
        follows_set = is_set;
    }
    return next - out;
}

/* With a callout before each item, by which a search counts its steps. */
static int compile(struct pattern *pattern, struct slice text, bool is_caseless, struct error *err)
{
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    if (!context)
        return error_set(err, ERR_MEMORY, "out of memory for a pattern");
    pcre2_set_newline(context, PCRE2_NEWLINE_ANYCRLF);
    pcre2_set_parens_nest_limit(context, MAX_GROUP_DEPTH);
    pcre2_set_compile_extra_options(context, PCRE2_EXTRA_ALT_BSUX | PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
    uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS |
                       PCRE2_MATCH_UNSET_BACKREF | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT |
                       (is_caseless ? PCRE2_CASELESS : 0);
    char spelt[MAX_GROWTH * PATTERN_MAX_BYTES], cause[128];
    int code;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)spelt, respell(text, spelt), options, &code, &offset, context);
    pcre2_compile_context_free(context);
    if (pattern->code)
        return 0;
    pcre2_get_error_message(code, (PCRE2_UCHAR *)cause, sizeof cause);
    return error_set(err, code == PCRE2_ERROR_HEAP_FAILED ? ERR_MEMORY : ERR_INVALID, "%s", cause);
}

int pattern_new(struct pattern **out, struct slice text, bool is_caseless, struct error *err)
{
    if (text.n_bytes > PATTERN_MAX_BYTES)
        return error_set(err, ERR_INVALID, "a pattern may have %d bytes", PATTERN_MAX_BYTES);
    struct pattern *pattern = malloc(sizeof *pattern);
    if (pattern)
        *pattern =
            (struct pattern){ NULL, pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL) };
    int result = pattern && pattern->match && pattern->context
                     ? compile(pattern, text, is_caseless, err)
                     : error_set(err, ERR_MEMORY, "out of memory for a pattern");
    if (result < 0) {
        pattern_free(pattern);
        return -1;
    }
    pcre2_set_heap_limit(pattern->context, FRAMES_KIB);
    *out = pattern;
    return 0;
}

void pattern_free(struct pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_code_free(pattern->code);
    pcre2_match_data_free(pattern->match);
    pcre2_match_context_free(pattern->context);
    free(pattern);
}

static int count_step(pcre2_callout_block *block, void *n_steps_left)
{
    (void)block;
    *(int64_t *)n_steps_left -= STEPS_PER_ITEM;
    return *(int64_t *)n_steps_left < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

int pattern_search(struct pattern *pattern, struct slice subject, int64_t *n_steps_left)
{
    pcre2_set_callout(pattern->context, count_step, n_steps_left);
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)subject.text, subject.n_bytes, 0, 0, pattern->match,
                             pattern->context);
    return result >= 0 ? 1 : result == PCRE2_ERROR_NOMATCH ? 0 : -1;
}

int pattern_search_once(struct slice text, struct slice subject, int64_t *n_steps_left)
{
    struct pattern *pattern;
    struct error ignored;
    if (*n_steps_left < 0 || pattern_new(&pattern, text, false, &ignored) < 0)
        return -1;
    size_t n_bytes = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_SIZE, &n_bytes);
    *n_steps_left -= (int64_t)(n_bytes / COMPILED_BYTES_PER_STEP + text.n_bytes);
    int result = pattern_search(pattern, subject, n_steps_left);
    pattern_free(pattern);
    return result;
}
