/* Splits a document into lines and finds its headings. A heading stays in the passages' text, so a wrong
 * guess costs a cut in the wrong place and loses nothing. */
#include "tools/slmctl/index/outline.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/utf8.h"

#define MAX_HEADING_BYTES 100

static int split_lines(struct outline *outline, const struct manual *manual, struct error *err)
{
    size_t capacity = 1;
    for (const char *c = manual->text; *c; c++)
        capacity += *c == '\n' || *c == '\f';
    if (!(outline->lines = calloc(capacity, sizeof *outline->lines)))
        return error_set(err, ERR_MEMORY, "%s", strerror(ENOMEM));
    uint32_t page = 1;
    for (const char *start = manual->text; *start;) {
        size_t n_bytes = strcspn(start, "\n\f"), indent = strspn(start, " \t");
        struct slice text = utf8_trim((struct slice){ start, n_bytes });
        outline->lines[outline->n_lines++] = (struct line){
            .text = text, .page = page, .indent = indent, .kind = text.n_bytes ? LINE_TEXT : LINE_BLANK
        };
        outline->n_pages = page;
        page += start[n_bytes] == '\f';
        start += n_bytes + (start[n_bytes] != '\0');
    }
    return 0;
}

static size_t count_leading(struct slice text, const char *set)
{
    size_t n = 0;
    while (n < text.n_bytes && strchr(set, text.text[n]))
        n++;
    return n;
}

/* Whether no text is `offset` lines from this one, on its page. */
static bool is_clear(const struct outline *outline, size_t i, int offset)
{
    size_t other = i + (size_t)offset; /* wraps before the first line */
    return other >= outline->n_lines || outline->lines[other].page != outline->lines[i].page ||
           outline->lines[other].kind == LINE_BLANK || outline->lines[other].kind == LINE_FURNITURE;
}

static void make_heading(struct line *line, size_t level)
{
    line->kind = LINE_HEADING;
    line->level = (uint8_t)min_size(level, OUTLINE_LEVELS);
}

static void mark_underlined(struct outline *outline, size_t i)
{
    struct line *line = &outline->lines[i], *under = line + 1;
    if (i + 1 == outline->n_lines || under->text.n_bytes < 3 || line->text.n_bytes > MAX_HEADING_BYTES)
        return;
    bool is_double = count_leading(under->text, "=") == under->text.n_bytes;
    if (is_double || count_leading(under->text, "-") == under->text.n_bytes) {
        make_heading(line, is_double ? 1 : 2);
        under->kind = LINE_FURNITURE;
    }
}

/* "- [Title](#anchor)", numbered or not. */
static bool is_contents_link(struct slice text)
{
    size_t n_marks = count_leading(text, "-*+0123456789. ");
    return n_marks < text.n_bytes && text.text[n_marks] == '[' && slice_contains(text, "](#") &&
           slice_find(text, ")") + 1 == text.n_bytes;
}

static void mark_markdown_line(struct outline *outline, size_t i)
{
    struct line *line = &outline->lines[i];
    size_t level = count_leading(line->text, "#");
    if (level >= 1 && level <= 6 && line->indent < 4 && level < line->text.n_bytes &&
        isblank((unsigned char)line->text.text[level])) {
        line->text = utf8_trim(slice_from(line->text, level));
        make_heading(line, level);
    } else if (is_contents_link(line->text)) {
        line->kind = LINE_FURNITURE;
    } else if (is_clear(outline, i, -1)) {
        mark_underlined(outline, i);
    }
}

static void mark_markdown(struct outline *outline)
{
    const char *fence = NULL;
    size_t fence_bytes = 0;
    for (size_t i = 0; i < outline->n_lines; i++) {
        struct line *line = &outline->lines[i];
        if (line->kind != LINE_TEXT)
            continue;
        const char *mark = fence ? fence : line->text.text[0] == '~' ? "~" : "`";
        size_t n_marks = count_leading(line->text, mark);
        if (fence) {
            line->kind = LINE_CODE;
            if (n_marks >= fence_bytes && n_marks == line->text.n_bytes)
                fence = NULL;
        } else if (n_marks >= 3 && !slice_contains(slice_from(line->text, n_marks), mark)) {
            line->kind = LINE_CODE;
            fence = mark;
            fence_bytes = n_marks;
        } else {
            mark_markdown_line(outline, i);
        }
    }
}

/* The depth of a section number such as "3", "6.2.1" or "C.2", with the title after it; 0 if there is none.
 */
static size_t section_depth(struct slice text, struct slice *title)
{
    size_t depth = 0, at = 0;
    while (at < text.n_bytes) {
        size_t n = count_leading(slice_from(text, at), "0123456789");
        if (n == 0 && at == 0 && isupper((unsigned char)text.text[0]))
            n = 1;
        if (n == 0 || n > 2)
            break;
        depth++;
        at += n;
        if (at == text.n_bytes || text.text[at] != '.')
            break;
        at++;
    }
    bool is_number = at > 0 && at < text.n_bytes && isblank((unsigned char)text.text[at]);
    *title = is_number ? utf8_trim(slice_from(text, at)) : text;
    return is_number ? depth : 0;
}

/* Not a sentence, a table's row, or the label of a warning, which belongs to the text around it. */
static bool could_be_title(struct slice title)
{
    static const char *const labels[] = {
        "note", "notice", "warning", "caution", "danger", "important", "tip"
    };
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        if (title.n_bytes == strlen(labels[i]) && strncasecmp(title.text, labels[i], title.n_bytes) == 0)
            return false;
    utf8proc_category_t first = utf8proc_category(utf8_decode(title.text));
    return first >= UTF8PROC_CATEGORY_LU && first <= UTF8PROC_CATEGORY_LO &&
           !strchr(".,;:!", title.text[title.n_bytes - 1]) && !slice_contains(title, "。") &&
           !slice_contains(title, "   ") && !slice_contains(title, "\t");
}

static void mark_plain_line(struct outline *outline, size_t i)
{
    struct line *line = &outline->lines[i];
    if (line->text.n_bytes > MAX_HEADING_BYTES)
        return;
    struct slice title;
    size_t depth = section_depth(line->text, &title);
    bool starts = is_clear(outline, i, -1) || line[-1].kind == LINE_HEADING;
    bool stands_alone = starts && is_clear(outline, i, 1),
         is_set_off = stands_alone && is_clear(outline, i, -2);
    bool is_lower = utf8proc_category(utf8_decode(title.text)) == UTF8PROC_CATEGORY_LL;
    bool is_shouted =
        title.n_bytes >= 5 && count_leading(title, "ABCDEFGHIJKLMNOPQRSTUVWXYZ &-") == title.n_bytes;
    /* A single number is as likely a step in a list, and "1.5 bar" is a value. */
    bool is_numbered = depth > 1 && (is_lower ? stands_alone && depth > 2 : starts);
    bool looks_like_one = is_numbered || (starts && is_shouted) || (is_set_off && !is_lower);
    bool is_listed =
        starts && line->is_listed && (depth > 0 || line->text.text[line->text.n_bytes - 1] != ':');

    if (is_listed || (looks_like_one && could_be_title(title)))
        make_heading(line, depth ? depth : OUTLINE_LEVELS);
    if (starts && could_be_title(title))
        mark_underlined(outline, i);
}

int outline_read(struct outline *outline, const struct manual *manual, struct error *err)
{
    *outline = (struct outline){ 0 };
    if (split_lines(outline, manual, err) < 0)
        return -1;
    if (manual->is_markdown) {
        mark_markdown(outline);
        return 0;
    }
    if (outline_mark_running_lines(outline, err) < 0 || outline_mark_contents(outline, err) < 0)
        return -1;
    for (size_t i = 0; i < outline->n_lines; i++)
        if (outline->lines[i].kind == LINE_TEXT)
            mark_plain_line(outline, i);
    return 0;
}
