/* Keeps a document's lines, and finds the headings where the format does not mark them. A heading stays in
 * the passages' text, so a wrong guess loses nothing. */
#include "tools/slmctl/index/outline.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "base/util.h"
#include "tools/slmctl/index/text.h"

#define MAX_HEADING_BYTES 100
#define LONG_PAGES 20
#define UNNUMBERED 7 /* the level of a heading that shows none */

struct line *outline_add(struct outline *outline, enum line_kind kind, struct slice text)
{
    char *copy = alloc_copy(text);
    struct slice whole = { copy, text_clean(copy, text.n_bytes) };
    text = utf8_trim(whole);
    if (kind == LINE_HEADING && text_is_signal_word(text)) /* the section goes on after a warning */
        kind = LINE_TEXT;
    uint32_t indent = (uint32_t)text_count_leading(whole, " \t");
    memmove(copy, text.text, text.n_bytes);
    copy[text.n_bytes] = '\0';
    outline->lines = alloc_grow(outline->lines, outline->n_lines, sizeof *outline->lines);
    struct line *line = &outline->lines[outline->n_lines++];
    *line = (struct line){ .text = { copy, text.n_bytes },
                           .page = outline->n_pages,
                           .indent = indent,
                           .kind = text.n_bytes ? kind : LINE_BLANK };
    return line;
}

void outline_add_blank(struct outline *outline)
{
    if (outline->n_lines > 0 && outline->lines[outline->n_lines - 1].kind != LINE_BLANK)
        outline_add(outline, LINE_BLANK, slice_of(""));
}

void outline_free(struct outline *outline)
{
    for (size_t i = 0; i < outline->n_lines; i++)
        free((char *)outline->lines[i].text.text);
    free(outline->lines);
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
    line->level = (uint32_t)level;
}

/* An underline is about as long as its title; "----" under a longer word may be what a display shows. */
static void mark_underlined(struct outline *outline, size_t i)
{
    struct line *line = &outline->lines[i], *under = line + 1;
    if (i + 1 == outline->n_lines || under->text.n_bytes < max_size(3, 2 * line->text.n_bytes / 3 + 1))
        return;
    bool is_double = text_count_leading(under->text, "=") == under->text.n_bytes;
    if (is_double || text_count_leading(under->text, "-") == under->text.n_bytes) {
        make_heading(line, is_double ? 1 : 2);
        under->kind = LINE_FURNITURE;
    }
}

/* The depth of a section number such as "3", "6.2.1" or "C.2", with the title after it; 0 if there is none.
 */
static size_t section_depth(struct slice text, struct slice *title)
{
    size_t depth = 0, at = 0;
    while (at < text.n_bytes) {
        size_t n = text_count_leading(slice_from(text, at), TEXT_DIGITS);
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

/* It stands under its figure as often as above. */
static bool is_figure_caption(struct slice title)
{
    return strncmp(title.text, "Fig.", 4) == 0 || strncmp(title.text, "Figure ", 7) == 0;
}

/* Not a sentence, a value with its name, a row, code, or the label of a warning, which belongs to its text.
 */
static bool could_be_title(struct slice title)
{
    utf8proc_category_t first = utf8proc_category(utf8_decode(title.text));
    struct slice label = { title.text, min_size(slice_find(title, ":"), slice_find(title, " - ")) };
    return first >= UTF8PROC_CATEGORY_LU && first <= UTF8PROC_CATEGORY_LO && title.n_bytes >= 3 &&
           !text_is_signal_word(label) && !is_figure_caption(title) && !text_count_trailing(title, ".,;:!") &&
           !slice_contains(title, "。") && !slice_contains(title, "   ") &&
           !strpbrk(title.text, "\t={}[]<>|");
}

static void mark_plain_line(struct outline *outline, size_t i)
{
    struct line *line = &outline->lines[i];
    struct slice title;
    size_t depth = section_depth(line->text, &title);
    bool starts = is_clear(outline, i, -1) || line[-1].kind == LINE_HEADING;
    bool stands_alone = starts && is_clear(outline, i, 1);
    bool is_set_off = stands_alone && is_clear(outline, i, -2) && !slice_contains(title, ": ");
    bool is_lower = text_starts_lower(title);
    bool is_shouted = title.n_bytes >= 5 && text_count_leading(title, TEXT_CAPITALS " &-") == title.n_bytes;
    /* A single number is as likely a step in a list, and "1.5 bar" is a value. */
    bool is_numbered = depth > 1 && (is_lower ? stands_alone && depth > 2 : starts);
    bool looks_like_one = is_numbered || (starts && is_shouted) || (is_set_off && !is_lower);

    if ((starts && line->is_listed) || (looks_like_one && could_be_title(title)))
        make_heading(line, depth ? depth : UNNUMBERED);
    if (starts && could_be_title(title))
        mark_underlined(outline, i);
}

/* Larger type ranks higher, and within a size a shorter section number. A size that a long document hardly
 * uses is that of its cover or of a figure, and heads nothing past the next heading. */
static void mark_styled_line(struct line *line, bool is_rare_size)
{
    struct slice title;
    size_t depth = section_depth(line->text, &title);
    bool is_title = could_be_title(title) && (line->style == STYLE_LARGE || depth > 1 ||
                                              (line->style == STYLE_BOLD && !text_starts_lower(title)));
    if (line->is_listed || (line->style != STYLE_PLAIN && is_title))
        make_heading(line, 16 * (size_t)(UINT8_MAX - (is_rare_size ? 0 : line->points)) +
                               (depth ? min_size(depth, UNNUMBERED) : UNNUMBERED));
}

static bool is_number(const struct line *line)
{
    return text_count_leading(line->text, TEXT_DIGITS "- ") == line->text.n_bytes;
}

/* The last line of a page heads nothing on it, and must not head the next page. */
static bool ends_page(const struct outline *outline, size_t i)
{
    const struct line *line = &outline->lines[i], *next = line + 1, *end = outline->lines + outline->n_lines;
    while (next < end && (next->kind == LINE_BLANK || next->kind == LINE_FURNITURE ||
                          next->kind == LINE_MARGIN || is_number(next)))
        next++;
    return next == end || next->page != line->page;
}

/* A Unix manual page has its name only at both ends of its running header: "ls(1)  User Commands  ls(1)". */
static void mark_manual_pages(struct outline *outline)
{
    struct slice last = slice_of("");
    for (struct line *line = outline->lines; line < outline->lines + outline->n_lines; line++) {
        struct slice name = { line->text.text, slice_find(line->text, " ") };
        if (!line->is_in_margin || !text_count_trailing(name, ")") ||
            2 * name.n_bytes >= line->text.n_bytes ||
            !slice_equals(name, slice_from(line->text, line->text.n_bytes - name.n_bytes)) ||
            slice_equals(name, last))
            continue;
        line->text = utf8_trim((struct slice){ line->text.text, line->text.n_bytes - name.n_bytes });
        make_heading(line, 1);
        last = name;
    }
}

void outline_mark_headings(struct outline *outline)
{
    mark_manual_pages(outline);
    bool has_styles = false;
    uint32_t n_pages_by_size[UINT8_MAX + 1] = { 0 }, last_page_by_size[UINT8_MAX + 1] = { 0 };
    for (const struct line *line = outline->lines; line < outline->lines + outline->n_lines; line++) {
        if (line->style == STYLE_PLAIN)
            continue;
        has_styles = true;
        n_pages_by_size[line->points] += last_page_by_size[line->points] != line->page;
        last_page_by_size[line->points] = line->page;
    }
    for (size_t i = 0; i < outline->n_lines; i++) {
        struct line *line = &outline->lines[i];
        if (line->kind != LINE_TEXT || line->text.n_bytes > MAX_HEADING_BYTES || is_number(line) ||
            (!line->is_listed && ends_page(outline, i)))
            continue;
        if (has_styles)
            mark_styled_line(line, outline->n_pages >= LONG_PAGES && !line->is_listed &&
                                       (n_pages_by_size[line->points] <= 2 ||
                                        last_page_by_size[line->points] < outline->n_pages / 10));
        else
            mark_plain_line(outline, i);
    }
}
