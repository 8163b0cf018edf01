/* Finds running headers and footers, and tables of contents. What is marked as furniture is left out of the
 * index, so each rule asks for proof, and in doubt the text stays. */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/util.h"
#include "tools/slmctl/index/outline.h"
#include "tools/slmctl/index/text.h"

#define EDGE_LINES 3 /* the most that a header or a footer has in plain text */
#define NEAR_PAGES 4 /* headers change with the chapter, and differ between left and right pages */
#define MIN_ENTRIES 3
#define MAX_FRONT_PAGES 60 /* that come before the page which is numbered 1 */

/* The lines in the margins of a page. */
struct edges {
    struct line *lines[10];
    const struct line *body; /* the first line that is in neither */
    size_t n_lines;
};

static void mark_edge(struct line *line, const struct line *limit, int step)
{
    while (line != limit && line->kind == LINE_BLANK)
        line += step;
    struct line *block = line;
    size_t n_lines = 0;
    for (; line != limit && line->kind != LINE_BLANK; line += step)
        n_lines++;
    for (size_t i = 0; line != limit && n_lines <= EDGE_LINES && i < n_lines; i++, block += step)
        block->is_in_margin = block->kind == LINE_TEXT;
}

void outline_find_margins(struct outline *outline)
{
    struct line *lines = outline->lines;
    for (size_t first = 0, last = 0; last < outline->n_lines; last++) {
        if (last + 1 < outline->n_lines && lines[last + 1].page == lines[last].page)
            continue;
        mark_edge(&lines[first], &lines[last], 1);
        mark_edge(&lines[last], &lines[first], -1);
        first = last + 1;
    }
}

/* A number at the front of the text, in digits or as a whole word of small Roman numerals. */
static size_t read_number(struct slice text, bool starts_word, long *value)
{
    static const char numerals[] = "ivxl";
    static const long worth[] = { 1, 5, 10, 50 };
    size_t n = 0;
    for (*value = 0; n < text.n_bytes && n < 9 && isdigit((unsigned char)text.text[n]); n++)
        *value = 10 * *value + (text.text[n] - '0');
    if (n > 0 || !starts_word)
        return n;
    for (long last = 0; n < text.n_bytes && strchr(numerals, text.text[n]); n++) {
        long next = worth[strchr(numerals, text.text[n]) - numerals];
        *value += next > last ? next - 2 * last : next;
        last = next;
    }
    return n < text.n_bytes && isalnum((unsigned char)text.text[n]) ? 0 : n;
}

/* "Fault E-041", "Size: 41" and "41 bar" may well count up with the pages, and are no page numbers. */
static bool could_be_page_number(struct slice line, size_t at, size_t n_digits)
{
    static const char *const labels[] = { "page", "seite", "pagina", "página", "sida", "strona", "第" };
    struct slice after = slice_from(line, at + n_digits);
    bool has_unit = after.n_bytes > 0 && text_count_leading(after, " ") < 2 &&
                    text_count_leading(slice_from(after, after.text[0] == ' '), TEXT_LETTERS "%");
    if (at > 0 && strchr(" -", line.text[at - 1]))
        at--;
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        size_t n_bytes = strlen(labels[i]);
        if (at >= n_bytes && strncasecmp(line.text + at - n_bytes, labels[i], n_bytes) == 0)
            return true;
    }
    return !has_unit && (at == 0 || strchr(" \t|-([" TEXT_DIGITS, line.text[at - 1]));
}

static size_t skip_blanks(struct slice text, size_t at)
{
    while (at < text.n_bytes && isblank((unsigned char)text.text[at]))
        at++;
    return at;
}

enum likeness { UNLIKE, SAME, SAME_BUT_PAGE_NUMBER };

/* Spaces do not count. A page number has advanced with the pages. */
static enum likeness compare_lines(const struct line *first, const struct line *second)
{
    struct slice a = first->text, b = second->text;
    size_t i = 0, j = 0, n_advanced = 0;
    while ((i = skip_blanks(a, i)) < a.n_bytes && (j = skip_blanks(b, j)) < b.n_bytes) {
        long x, y;
        bool starts_word = i == 0 || !isalnum((unsigned char)a.text[i - 1]);
        size_t n = read_number(slice_from(a, i), starts_word, &x);
        size_t m = read_number(slice_from(b, j), starts_word, &y);
        if (n == 0 || m == 0) {
            if (a.text[i++] != b.text[j++])
                return UNLIKE;
            continue;
        }
        if (x != y && !(y - x == (long)second->page - (long)first->page && could_be_page_number(a, i, n)))
            return UNLIKE;
        n_advanced += x != y;
        i += n;
        j += m;
    }
    return i < a.n_bytes || j < b.n_bytes ? UNLIKE : n_advanced ? SAME_BUT_PAGE_NUMBER : SAME;
}

static enum likeness find_on_page(const struct edges *edges, const struct line *line)
{
    enum likeness found = UNLIKE;
    for (size_t i = 0; i < edges->n_lines && found == UNLIKE; i++)
        found = compare_lines(line, edges->lines[i]);
    return found;
}

/* A line that repeats is dropped only if it tells nothing: it is no warning and no sentence, and either has
 * the page's number or is a header without a value. Its first occurrence stays too. `pages` is indexed by
 * page number. */
static void judge_margin_line(const struct edges *pages, uint32_t n_pages, struct line *line)
{
    size_t n_before = 0, n_after = 0;
    bool is_numbered = false;
    for (uint32_t distance = 1; distance <= NEAR_PAGES; distance++) {
        enum likeness before =
            line->page > distance ? find_on_page(&pages[line->page - distance], line) : UNLIKE;
        enum likeness after =
            line->page + distance <= n_pages ? find_on_page(&pages[line->page + distance], line) : UNLIKE;
        n_before += before != UNLIKE;
        n_after += after != UNLIKE;
        is_numbered |= before == SAME_BUT_PAGE_NUMBER || after == SAME_BUT_PAGE_NUMBER;
    }
    if (n_before + n_after < 2)
        return;
    bool is_footer = line->kind == LINE_TEXT && (!pages[line->page].body || line > pages[line->page].body);
    bool tells =
        text_warns(line->text) || text_count_trailing(line->text, ".!") ||
        (!is_numbered && (is_footer || text_has_digit(line->text) || slice_contains(line->text, ":")));
    bool is_first = n_before == 0 && text_count_leading(line->text, TEXT_DIGITS) < line->text.n_bytes;
    if (!tells && !is_first)
        line->kind = LINE_FURNITURE;
    else if (!is_first || line->style == STYLE_PLAIN)
        line->kind = LINE_MARGIN;
}

static void mark_running_lines(struct outline *outline)
{
    struct edges *pages = alloc_check(calloc(outline->n_pages + 1, sizeof *pages));
    for (struct line *line = outline->lines; line < outline->lines + outline->n_lines; line++) {
        struct edges *edges = &pages[line->page];
        if (!edges->body && !line->is_in_margin && line->kind != LINE_BLANK)
            edges->body = line;
        if (line->is_in_margin && edges->n_lines < COUNT_OF(edges->lines))
            edges->lines[edges->n_lines++] = line;
    }
    for (uint32_t page = 1; page <= outline->n_pages; page++)
        for (size_t i = 0; i < pages[page].n_lines; i++)
            judge_margin_line(pages, outline->n_pages, pages[page].lines[i]);
    free(pages);
}

/* The lines of text, sorted by their keys. */
struct titles {
    struct title {
        uint64_t key;
        struct line *line;
    } * titles;
    size_t n_titles;
};

/* FNV-1a of the letters and digits, which is what a heading and its entry have in common. */
static uint64_t key_of(struct slice text)
{
    uint64_t key = 0xCBF29CE484222325;
    for (size_t i = 0; i < text.n_bytes; i++) {
        unsigned char c = (unsigned char)text.text[i];
        if (isalnum(c) || c >= 0x80)
            key = (key ^ (uint64_t)tolower(c)) * 0x100000001B3;
    }
    return key;
}

static int compare_titles(const void *a, const void *b)
{
    uint64_t x = ((const struct title *)a)->key, y = ((const struct title *)b)->key;
    return (x > y) - (x < y);
}

/* A line such as "2.1 Oil . . . . 14". */
struct entry {
    struct slice title; /* empty if no leader or gap and no number end the line */
    uint32_t page;
};

static struct entry read_entry(const struct line *line)
{
    static const char *const leaders[] = { " ", ".", "\t", "_", "·", "…", "・" };
    size_t n_digits = text_count_trailing(line->text, TEXT_DIGITS), number_at = line->text.n_bytes - n_digits;
    struct slice title = { line->text.text, number_at };
    for (size_t i = 0; n_digits > 0 && i < COUNT_OF(leaders);) {
        size_t n = strlen(leaders[i]);
        bool is_leader = title.n_bytes >= n && slice_is(slice_from(title, title.n_bytes - n), leaders[i]);
        title.n_bytes -= is_leader ? n : 0;
        i = is_leader ? 0 : i + 1;
    }
    if ((line->kind != LINE_TEXT && line->kind != LINE_ROW) || n_digits > 5 || number_at - title.n_bytes < 2)
        return (struct entry){ slice_of(""), 0 };
    return (struct entry){ title, (uint32_t)strtoul(line->text.text + number_at, NULL, 10) };
}

/* The line that has the entry's title, on the page that the entry names. */
static struct line *find_heading(const struct titles *titles, const struct line *line, uint32_t n_front_pages)
{
    struct entry entry = read_entry(line);
    if (entry.title.n_bytes == 0 || entry.page + n_front_pages == line->page)
        return NULL;
    struct title wanted = { .key = key_of(entry.title) + entry.page + n_front_pages };
    const struct title *found =
        bsearch(&wanted, titles->titles, titles->n_titles, sizeof wanted, compare_titles);
    return found ? found->line : NULL;
}

/* A table of values has names and numbers too, but its numbers do not lead to pages with those names. */
static void judge_run(const struct titles *titles, struct line *first, const struct line *end)
{
    size_t n_entries = 0, most = 0;
    uint32_t n_front_pages = 0;
    for (const struct line *line = first; line < end; line++)
        n_entries += read_entry(line).title.n_bytes > 0;
    for (uint32_t n = 0; n_entries >= MIN_ENTRIES && n <= MAX_FRONT_PAGES && 2 * most <= n_entries; n++) {
        most = 0;
        n_front_pages = n;
        for (const struct line *line = first; line < end; line++)
            most += find_heading(titles, line, n) != NULL;
    }
    for (struct line *line = first; most >= MIN_ENTRIES && 2 * most > n_entries && line < end; line++) {
        struct line *heading = find_heading(titles, line, n_front_pages);
        if (heading) {
            heading->is_listed = true;
            line->kind = LINE_FURNITURE;
        }
    }
}

static void mark_contents(struct outline *outline)
{
    struct titles titles = { alloc_check(calloc(outline->n_lines + 1, sizeof *titles.titles)), 0 };
    struct line *end = outline->lines + outline->n_lines, *run = outline->lines;
    for (struct line *line = outline->lines; line < end; line++)
        if (line->kind == LINE_TEXT)
            titles.titles[titles.n_titles++] = (struct title){ key_of(line->text) + line->page, line };
    qsort(titles.titles, titles.n_titles, sizeof *titles.titles, compare_titles);

    /* A few other lines within a run are halves of long titles, or headers; more end the run. */
    size_t n_others = 0;
    for (struct line *line = outline->lines; line < end; line++) {
        if (line->kind == LINE_TEXT || line->kind == LINE_ROW)
            n_others = read_entry(line).title.n_bytes > 0 ? 0 : n_others + 1;
        if (n_others > 3 || line + 1 == end) {
            judge_run(&titles, run, line + 1);
            run = line + 1;
        }
    }
    free(titles.titles);
}

void outline_mark_furniture(struct outline *outline)
{
    if (outline->n_lines == 0 || outline->n_pages < 2)
        return;
    mark_running_lines(outline);
    mark_contents(outline);
}
