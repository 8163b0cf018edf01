/* Gathers the text under each heading, and cuts it into pieces of even size where that hurts least. */
#include "tools/slmctl/index/passages.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"

/* About 250 tokens of English, so that a passage, a question and an answer fit the shortest context. */
#define MAX_BYTES 1000
_Static_assert(MAX_BYTES < PASSAGE_TEXT_BYTES, "a passage must fit");
#define PATH_SEPARATOR " > "

/* How good a place is for a cut. */
enum seam {
    SEAM_NONE,
    SEAM_CHARACTER,
    SEAM_WORD,
    SEAM_LINE,
    SEAM_SENTENCE,
    SEAM_SENTENCE_AND_LINE,
    SEAM_PARAGRAPH
};

struct cutter {
    passage_sink *sink;
    void *context;
    struct passage passage; /* its page and section are those of the text */
    struct slice headings[OUTLINE_LEVELS];
    char *text; /* gathered since the last heading or page */
    size_t n_bytes;
    bool has_body;   /* it is more than headings */
    uint32_t margin; /* the smallest indent in this paragraph so far */
};

static bool ends_with(struct slice text, const char *end)
{
    return text.n_bytes >= strlen(end) && slice_is(slice_from(text, text.n_bytes - strlen(end)), end);
}

/* Between text[at - 1] and text[at]. */
static enum seam seam_at(struct slice text, size_t at)
{
    struct slice before = { text.text, at }, after = slice_from(text, at);
    char last = text.text[at - 1], next = after.text[0];
    if ((next & 0xC0) == 0x80 || last == ' ' || last == '\n')
        return SEAM_NONE;
    bool ends_sentence = strchr(".!?", last);
    bool ends_wide_sentence = ends_with(before, "。") || ends_with(before, "！") || ends_with(before, "？");
    if (next != '\n')
        return ends_wide_sentence || (next == ' ' && ends_sentence) ? SEAM_SENTENCE
               : next == ' '                                        ? SEAM_WORD
                                                                    : SEAM_CHARACTER;
    /* A colon announces what follows, and an indented line goes on with a table's row or a list's item. */
    if (last == ':' || (after.n_bytes > 1 && after.text[1] == ' '))
        return SEAM_WORD;
    if (after.n_bytes > 1 && after.text[1] == '\n')
        return SEAM_PARAGRAPH;
    return ends_sentence || ends_wide_sentence ? SEAM_SENTENCE_AND_LINE : SEAM_LINE;
}

/* The best seam that leaves neither side a scrap; of equals, the nearest to an even split. */
static size_t choose_cut(struct slice text)
{
    if (text.n_bytes <= MAX_BYTES)
        return text.n_bytes;
    size_t even = text.n_bytes / div_up(text.n_bytes, MAX_BYTES);
    size_t last = min_size(MAX_BYTES, text.n_bytes - MAX_BYTES / 5), best = 0;
    enum seam best_seam = SEAM_NONE;
    for (size_t at = even * 3 / 5; at <= last; at++) {
        enum seam seam = seam_at(text, at);
        if (seam > best_seam ||
            (seam == best_seam && labs((long)at - (long)even) < labs((long)best - (long)even))) {
            best_seam = seam;
            best = at;
        }
    }
    return utf8_valid_bytes(text.text, best);
}

static int flush(struct cutter *c, struct error *err)
{
    struct slice rest = { c->text, c->n_bytes };
    c->n_bytes = 0;
    c->has_body = false;
    while ((rest = utf8_trim(rest)).n_bytes > 0) {
        size_t n_bytes = choose_cut(rest);
        memcpy(c->passage.text, rest.text, n_bytes);
        c->passage.text[n_bytes] = '\0';
        if (c->sink(c->context, &c->passage, err) < 0)
            return -1;
        rest = slice_from(rest, n_bytes);
    }
    return 0;
}

/* The gaps between a table's columns become two spaces, and leaders three dots. Nothing grows but a tab. */
static size_t squeeze(char *to, struct slice text)
{
    size_t n_bytes = 0;
    for (size_t at = 0, n; at < text.n_bytes; at += n) {
        char c = text.text[at];
        bool is_blank = isblank((unsigned char)c), is_rule = strchr(".-_=", c);
        for (n = 1; at + n < text.n_bytes; n++)
            if (is_blank ? !isblank((unsigned char)text.text[at + n]) : !is_rule || text.text[at + n] != c)
                break;
        size_t n_kept = !is_blank ? min_size(n, 3) : n > 2 || c == '\t' ? 2 : 1;
        memset(to + n_bytes, is_blank ? ' ' : c, n_kept);
        n_bytes += n_kept;
    }
    return n_bytes;
}

/* The outermost headings give way where the path is too long. */
static void name_section(struct cutter *c)
{
    char *section = c->passage.section;
    size_t first = OUTLINE_LEVELS, n_bytes = 0;
    for (; first > 0; first--) {
        size_t n_more = c->headings[first - 1].n_bytes;
        if (n_more > 0 && n_bytes > 0 && n_bytes + n_more >= PASSAGE_SECTION_BYTES)
            break;
        n_bytes += n_more ? n_more + strlen(PATH_SEPARATOR) : 0;
    }
    char path[2 * PASSAGE_SECTION_BYTES];
    n_bytes = 0;
    for (size_t i = first; i < OUTLINE_LEVELS; i++) {
        struct slice heading = { c->headings[i].text,
                                 min_size(c->headings[i].n_bytes, PASSAGE_SECTION_BYTES) };
        if (heading.n_bytes > 0 && n_bytes > 0)
            n_bytes += squeeze(path + n_bytes, slice_of(PATH_SEPARATOR));
        n_bytes += squeeze(path + n_bytes, heading);
    }
    n_bytes = utf8_valid_bytes(path, min_size(n_bytes, PASSAGE_SECTION_BYTES - 1));
    memcpy(section, path, n_bytes);
    section[n_bytes] = '\0';
}

static void enter_section(struct cutter *c, const struct line *heading)
{
    for (size_t i = heading->level; i < OUTLINE_LEVELS; i++)
        c->headings[i].n_bytes = 0;
    c->headings[heading->level - 1] = heading->text;
    name_section(c);
}

/* A word or a code that was hyphenated at the line's end is put together again. It keeps the hyphen, which
 * may be its own; it is found with and without. */
static bool continues_word(const struct cutter *c, const struct line *line)
{
    return c->n_bytes >= 2 && c->text[c->n_bytes - 1] == '-' &&
           isalnum((unsigned char)c->text[c->n_bytes - 2]) && isalnum((unsigned char)line->text.text[0]);
}

static void append_line(struct cutter *c, const struct line *line, bool starts_paragraph)
{
    if (starts_paragraph || c->n_bytes == 0 || line->indent < c->margin)
        c->margin = line->indent;
    if (line->kind == LINE_CODE) {
        c->n_bytes +=
            (size_t)sprintf(c->text + c->n_bytes, "%s%.*s", starts_paragraph ? "\n\n" : "\n",
                            (int)(line->indent + line->text.n_bytes), line->text.text - line->indent);
        return;
    }
    const char *joint = starts_paragraph           ? "\n\n"
                        : continues_word(c, line)  ? ""
                        : line->indent > c->margin ? "\n "
                                                   : "\n";
    c->n_bytes += (size_t)sprintf(c->text + c->n_bytes, "%s", joint);
    c->n_bytes += squeeze(c->text + c->n_bytes, line->text);
}

static int add_line(struct cutter *c, const struct line *line, bool starts_paragraph, struct error *err)
{
    /* Headings with nothing under them yet go along with what follows. */
    bool is_heading = line->kind == LINE_HEADING;
    if (c->has_body && (is_heading || line->page != c->passage.page) && flush(c, err) < 0)
        return -1;
    if (is_heading)
        enter_section(c, line);
    c->passage.page = line->page;
    c->has_body |= !is_heading;
    append_line(c, line, starts_paragraph);
    return 0;
}

int passages_cut(const struct outline *outline, passage_sink *sink, void *context, struct error *err)
{
    size_t capacity = 1;
    for (size_t i = 0; i < outline->n_lines; i++)
        capacity += 2 + outline->lines[i].indent + 2 * outline->lines[i].text.n_bytes;
    struct cutter c = { .sink = sink, .context = context, .text = malloc(capacity) };
    if (!c.text)
        return error_set(err, ERR_MEMORY, "%s", strerror(ENOMEM));
    int status = 0;
    bool after_gap = false;
    for (size_t i = 0; status == 0 && i < outline->n_lines; i++) {
        const struct line *line = &outline->lines[i];
        bool is_gap = line->kind == LINE_BLANK || line->kind == LINE_FURNITURE;
        if (!is_gap)
            status = add_line(&c, line, after_gap, err);
        after_gap = is_gap;
    }
    if (status == 0)
        status = flush(&c, err);
    free(c.text);
    return status;
}
