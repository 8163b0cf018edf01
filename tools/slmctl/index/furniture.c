/* Finds running headers and footers, and tables of contents. What is marked here is left out of the index, so
 * each rule asks for proof that the words are elsewhere in the document too. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "tools/slmctl/index/outline.h"

#define EDGE_LINES 3 /* the most that a header or a footer has */
#define NEAR_PAGES 4 /* headers change with the chapter, and differ between left and right pages */
#define MIN_ENTRIES 3

/* The lines at the top and at the bottom of a page that a blank line sets off from the rest. */
struct edges {
    struct line *lines[2 * EDGE_LINES];
    size_t n_lines;
};

static void add_edge(struct edges *edges, struct line *line, const struct line *limit, int step)
{
    while (line != limit && line->kind == LINE_BLANK)
        line += step;
    struct line *block = line;
    size_t n_lines = 0;
    for (; line != limit && line->kind != LINE_BLANK; line += step)
        n_lines++;
    for (size_t i = 0; line != limit && n_lines <= EDGE_LINES && i < n_lines; i++, block += step)
        edges->lines[edges->n_lines++] = block;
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

/* "Fault E-041" and "Fault 41" may well count up with the pages, and are no page numbers. */
static bool could_be_page_number(struct slice line, size_t at)
{
    static const char *const labels[] = { "page", "seite", "pagina", "página", "sida", "strona", "第" };
    if (at > 0 && strchr(" -", line.text[at - 1]))
        at--;
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        size_t n_bytes = strlen(labels[i]);
        if (at >= n_bytes && strncasecmp(line.text + at - n_bytes, labels[i], n_bytes) == 0)
            return true;
    }
    return at == 0 || (unsigned char)line.text[at - 1] < 'A' || line.text[at - 1] == '|';
}

static size_t skip_blanks(struct slice text, size_t at)
{
    while (at < text.n_bytes && isblank((unsigned char)text.text[at]))
        at++;
    return at;
}

/* Equal but for spaces, and for a number that has advanced with the pages. */
static bool is_same_running_line(const struct line *first, const struct line *second)
{
    struct slice a = first->text, b = second->text;
    size_t i = 0, j = 0;
    while ((i = skip_blanks(a, i)) < a.n_bytes && (j = skip_blanks(b, j)) < b.n_bytes) {
        long x, y;
        bool starts_word = i == 0 || !isalnum((unsigned char)a.text[i - 1]);
        size_t n = read_number(slice_from(a, i), starts_word, &x);
        size_t m = read_number(slice_from(b, j), starts_word, &y);
        if (n == 0 || m == 0) {
            if (a.text[i++] != b.text[j++])
                return false;
            continue;
        }
        if (x != y && !(y - x == (long)second->page - (long)first->page && could_be_page_number(a, i)))
            return false;
        i += n;
        j += m;
    }
    return i == a.n_bytes && j == b.n_bytes;
}

static bool page_has(const struct edges *edges, const struct line *line)
{
    for (size_t i = 0; i < edges->n_lines; i++)
        if (is_same_running_line(line, edges->lines[i]))
            return true;
    return false;
}

/* Its first occurrence stays. `pages` is indexed by page number. */
static bool is_running(const struct edges *pages, uint32_t n_pages, const struct line *line)
{
    size_t n_before = 0, n_after = 0;
    for (uint32_t distance = 1; distance <= NEAR_PAGES; distance++) {
        n_before += line->page > distance && page_has(&pages[line->page - distance], line);
        n_after += line->page + distance <= n_pages && page_has(&pages[line->page + distance], line);
    }
    return n_before >= 1 && n_before + n_after >= 2;
}

int outline_mark_running_lines(struct outline *outline, struct error *err)
{
    struct edges *pages = calloc(outline->n_pages + 1, sizeof *pages);
    if (!pages)
        return error_set(err, ERR_MEMORY, "%s", strerror(ENOMEM));
    for (size_t first = 0, last = 0; last < outline->n_lines; last++) {
        struct line *lines = outline->lines;
        if (last + 1 < outline->n_lines && lines[last + 1].page == lines[last].page)
            continue;
        add_edge(&pages[lines[last].page], &lines[first], &lines[last], 1);
        add_edge(&pages[lines[last].page], &lines[last], &lines[first], -1);
        first = last + 1;
    }
    for (uint32_t page = 1; page <= outline->n_pages; page++)
        for (size_t i = 0; i < pages[page].n_lines; i++)
            if (is_running(pages, outline->n_pages, pages[page].lines[i]))
                pages[page].lines[i]->kind = LINE_FURNITURE;
    free(pages);
    return 0;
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

/* The title of a line such as "2.1 Oil . . . . 14"; empty if no leader or gap and no number end the line. */
static struct slice entry_title(const struct line *line)
{
    static const char *const leaders[] = { " ", ".", "\t", "_", "·", "…", "・" };
    struct slice title = line->text;
    while (title.n_bytes > 0 && strchr("0123456789-ivx", title.text[title.n_bytes - 1]))
        title.n_bytes--;
    size_t number_at = title.n_bytes;
    for (size_t i = 0; i < COUNT_OF(leaders);) {
        size_t n = strlen(leaders[i]);
        bool is_leader = title.n_bytes >= n && slice_is(slice_from(title, title.n_bytes - n), leaders[i]);
        title.n_bytes -= is_leader ? n : 0;
        i = is_leader ? 0 : i + 1;
    }
    if (line->kind != LINE_TEXT || number_at == line->text.n_bytes || number_at - title.n_bytes < 3)
        title.n_bytes = 0;
    return title;
}

static struct title *find_heading(const struct titles *titles, const struct line *entry)
{
    struct slice title = entry_title(entry);
    struct title wanted = { .key = key_of(title) };
    return title.n_bytes ? bsearch(&wanted, titles->titles, titles->n_titles, sizeof wanted, compare_titles)
                         : NULL;
}

/* Several lines may have the title; they lie side by side. */
static void mark_listed(const struct titles *titles, struct title *found)
{
    if (found->line->is_listed)
        return;
    for (struct title *t = found; t < titles->titles + titles->n_titles && t->key == found->key; t++)
        t->line->is_listed = true;
    for (struct title *t = found; t > titles->titles && t[-1].key == found->key; t--)
        t[-1].line->is_listed = true;
}

/* A list of values has leaders too, but its labels are not the headings of the document. */
static void judge_run(const struct titles *titles, struct line *first, const struct line *end)
{
    size_t n_entries = 0, n_found = 0;
    for (const struct line *line = first; line < end; line++) {
        n_entries += entry_title(line).n_bytes > 0;
        n_found += find_heading(titles, line) != NULL;
    }
    if (n_found < MIN_ENTRIES || 2 * n_found <= n_entries)
        return;
    for (struct line *line = first; line < end; line++) {
        struct title *found = find_heading(titles, line);
        if (found)
            mark_listed(titles, found);
        if (entry_title(line).n_bytes > 0)
            line->kind = LINE_FURNITURE;
    }
}

int outline_mark_contents(struct outline *outline, struct error *err)
{
    struct titles titles = { calloc(outline->n_lines + 1, sizeof *titles.titles), 0 };
    struct line *end = outline->lines + outline->n_lines, *run = outline->lines;
    if (!titles.titles)
        return error_set(err, ERR_MEMORY, "%s", strerror(ENOMEM));
    for (struct line *line = outline->lines; line < end; line++)
        if (line->kind == LINE_TEXT)
            titles.titles[titles.n_titles++] = (struct title){ key_of(line->text), line };
    qsort(titles.titles, titles.n_titles, sizeof *titles.titles, compare_titles);

    /* One other line within a run is the first half of a long title; a second ends the run. */
    size_t n_others = 0;
    for (struct line *line = outline->lines; line < end; line++) {
        if (line->kind == LINE_TEXT)
            n_others = entry_title(line).n_bytes > 0 ? 0 : n_others + 1;
        if (n_others >= 2 || line + 1 == end) {
            judge_run(&titles, run, line + 1);
            run = line + 1;
        }
    }
    free(titles.titles);
    return 0;
}
