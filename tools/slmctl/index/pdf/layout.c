/* A page is its margins, its ruled tables, and a body. The body is split where a gutter parts columns of
 * prose, and each part is read line by line, or row by row. */
#include "tools/slmctl/index/pdf/layout.h"

#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "tools/slmctl/index/text.h"

#define MARGIN 0.11f /* of the page's height */
#define MAX_TOP_LINES 2
#define MAX_BOTTOM_LINES 6
#define GUTTER_STEPS 512
#define MAX_NESTING 3
#define MIN_PROSE_LINES 4
#define MIN_PROSE_WORDS 4
#define SAME_SIZE 0.3f /* points */
/* In multiples of the type's size. */
#define MIN_GUTTER 0.8f
#define MIN_PROSE_WIDTH 11
#define PARAGRAPH_GAP 0.65f

static void add_words(struct layout *layout, struct words words, unsigned nesting);

static struct words joined(const struct words *lines, size_t n_lines)
{
    const struct words *last = &lines[n_lines - 1];
    return (struct words){ lines->first, (size_t)(last->first - lines->first) + last->n_words };
}

static enum line_style style_of(const struct layout *layout, struct words line)
{
    float size = words_main(line)->size / layout->body_size;
    bool is_bold = words_are_bold(line);
    if (size >= (is_bold ? 1.07f : 1.3f))
        return STYLE_LARGE;
    return is_bold && size > 0.97f ? STYLE_BOLD : size > 1.05f ? STYLE_LARGER : STYLE_PLAIN;
}

static bool starts_with_section_number(const struct page *page, struct words line)
{
    struct slice start = page_word_text(page, line.first);
    return text_count_leading(start, TEXT_DIGITS ".") == start.n_bytes &&
           slice_find(start, ".") + 1 < start.n_bytes;
}

static bool is_same_type(struct words a, struct words b)
{
    return fabsf(words_main(a)->size - words_main(b)->size) < SAME_SIZE &&
           words_are_bold(a) == words_are_bold(b);
}

static struct line *add_line(struct layout *layout, const struct words *lines, size_t n_lines)
{
    struct buffer text = { 0 };
    for (size_t i = 0; i < n_lines; i++) {
        buffer_put(&text, i > 0 ? " " : "");
        page_write_line(layout->page, lines[i], &text);
    }
    struct line *line = outline_add(layout->outline, LINE_TEXT, buffer_slice(&text));
    line->points = (uint8_t)fminf(roundf(words_main(lines[0])->size), UINT8_MAX);
    free(text.text);
    return line;
}

/* The header is what is bold above plain rows, with the rows that its cells span. */
static size_t find_header_end(const struct page_table *found, size_t first)
{
    const struct table *table = &found->table;
    size_t end = first + 1;
    for (size_t column = 0; column < table->n_columns; column++)
        while (end + 1 < table->n_rows && end < first + 3 &&
               table_cell(table, end, column) == table_cell(table, first, column))
            end++;
    bool is_bold = found->first_plain_row < table->n_rows && found->first_plain_row <= first + 2;
    return is_bold && !found->is_ruled && found->first_plain_row > end ? found->first_plain_row : end;
}

/* Those of a table with names that ended the page before, if nothing has come since; else 0. */
static size_t count_open_columns(const struct layout *layout)
{
    const struct table *last = &layout->last_table.table;
    return last->names && !layout->has_text_since_table &&
                   layout->outline->n_pages == layout->last_table_page + 1
               ? last->n_columns
               : 0;
}

static bool repeats_names(const struct table *table, size_t row, const struct table *earlier)
{
    const char *first = table_cell(table, row, 0);
    return first && first[0] && strncmp(first, earlier->names[0], strcspn(first, "\n:")) == 0;
}

/* Takes the table over. */
static void add_table(struct layout *layout, struct page_table *found)
{
    struct table *table = &found->table;
    size_t first = table_first_full_row(table);
    bool is_bold = found->first_plain_row > first && found->first_plain_row < table->n_rows;
    bool continues = table->n_columns == count_open_columns(layout) &&
                     fabsf(found->width - layout->last_table.width) < 0.2f * found->width;
    if (is_bold || table_has_labels_above_values(table, first) ||
        (continues ? repeats_names(table, first, &layout->last_table.table)
                   : found->is_ruled && table_has_only_labels(table, first)))
        table_name_columns(table, first, find_header_end(found, first));
    else if (continues)
        table_continue(table, &layout->last_table.table);
    table_write(table, layout->outline);
    table_free(&layout->last_table.table);
    layout->last_table = *found;
    layout->last_table_page = layout->outline->n_pages;
    layout->has_text_since_table = false;
}

/* A title is centred, or starts no further right than some of the text; a figure's labels stand anywhere. */
static bool is_in_line_with_text(const struct words *lines, size_t i, size_t n_lines)
{
    struct box title = words_box(lines[i]);
    float slack = 2 * words_main(lines[i])->size;
    bool has_text = false;
    for (size_t j = 0; j < n_lines; j++) {
        struct box text = words_box(lines[j]);
        if (j == i || text.right - text.left < 2 * MIN_PROSE_WIDTH * words_main(lines[j])->size)
            continue;
        if (title.left < text.left + slack ||
            fabsf(title.left + title.right - text.left - text.right) < 2 * slack)
            return true;
        has_text = true;
    }
    return !has_text;
}

/* A title has a line or two in its own type. Returns the number of lines taken. */
static size_t add_text(struct layout *layout, const struct words *lines, size_t i, size_t n_lines)
{
    enum line_style style = style_of(layout, lines[i]);
    bool is_apart = i == 0 || words_gap_above(&lines[i]) > PARAGRAPH_GAP;

    bool is_marked =
        style == STYLE_LARGE || (style == STYLE_BOLD && starts_with_section_number(layout->page, lines[i]));
    bool starts = is_apart || (is_marked && !is_same_type(lines[i - 1], lines[i]));
    size_t n_alike = 1;
    while (style != STYLE_PLAIN && n_alike < 3 && i + n_alike < n_lines && !lines[i + n_alike].first->table &&
           is_same_type(lines[i], lines[i + n_alike]) &&
           !text_count_leading(page_word_text(layout->page, lines[i + n_alike].first), TEXT_DIGITS) &&
           words_gap_above(&lines[i + n_alike]) <= PARAGRAPH_GAP)
        n_alike++;
    bool is_title = starts && style != STYLE_PLAIN && n_alike <= (is_marked ? 2 : 1) &&
                    is_in_line_with_text(lines, i, n_lines);
    if (starts)
        outline_add_blank(layout->outline);
    struct line *line = add_line(layout, &lines[i], is_title ? n_alike : 1);
    line->style = is_title ? style : STYLE_PLAIN;
    layout->has_text_since_table |= !strcasestr(line->text.text, "continued");
    return is_title ? n_alike : 1;
}

struct gutter {
    float x;
    size_t n_lines; /* that it runs past */
};

/* The gap in the middle part of the area that stays open longest, from the first line down. */
static struct gutter find_gutter(const struct words *lines, size_t n_lines, struct box area, float size)
{
    bool is_covered[GUTTER_STEPS + 1] = { 0 };
    float step = fmaxf(area.right - area.left, 1) / GUTTER_STEPS;
    struct gutter gutter = { 0 };
    for (size_t i = 0; i < n_lines && gutter.n_lines == i; i++) {
        for (const struct word *word = lines[i].first; word < lines[i].first + lines[i].n_words; word++)
            for (size_t at = (size_t)((word->box.left - area.left) / step);
                 at <= GUTTER_STEPS && area.left + step * (float)at < word->box.right; at++)
                is_covered[at] = true;
        for (size_t at = GUTTER_STEPS / 5, n_open = 0, widest = 0; at < GUTTER_STEPS * 4 / 5; at++) {
            n_open = is_covered[at] ? 0 : n_open + 1;
            if (n_open > widest && (float)n_open * step >= MIN_GUTTER * size) {
                widest = n_open;
                gutter = (struct gutter){ area.left + step * ((float)at + 0.5f - (float)n_open / 2), i + 1 };
            }
        }
    }
    return gutter;
}

static bool is_left_of(const struct word *word, const void *x)
{
    return word->box.left < *(const float *)x;
}

/* The words of a line from the gutter to the next wide gap, on one side of it. */
static struct words beside_gutter(struct words line, float x, bool on_left)
{
    size_t at = 0;
    while (at < line.n_words && is_left_of(&line.first[at], &x))
        at++;
    size_t first = at - (on_left && at > 0), end = at + (!on_left && at < line.n_words);
    while (on_left && first > 0 && !word_follows_gap(&line.first[first]))
        first--;
    while (!on_left && end < line.n_words && (end == at + 1 || !word_follows_gap(&line.first[end])))
        end++;
    return (struct words){ line.first + first, end - first };
}

/* Prose has long lines, and many go on with the sentence before. */
static bool is_prose(const struct page *page, const struct words *lines, struct gutter gutter, bool on_left)
{
    size_t n_lines = 0, n_long = 0, n_going_on = 0;
    for (size_t i = 0; i < gutter.n_lines; i++) {
        struct words part = beside_gutter(lines[i], gutter.x, on_left);
        if (part.n_words == 0)
            continue;
        struct box box = words_box(part);
        struct slice start = page_word_text(page, part.first);
        bool is_long = box.right - box.left >= MIN_PROSE_WIDTH * part.first->size;
        size_t weight = part.first->table && is_long ? MIN_PROSE_LINES : 1;
        n_lines += weight;
        n_long += is_long * weight;
        n_going_on += !text_count_leading(start, TEXT_CAPITALS TEXT_DIGITS) * weight;
    }
    return n_long >= MIN_PROSE_LINES && 5 * n_long >= 2 * n_lines && 5 * n_going_on >= n_lines;
}

/* Beside prose, a figure's labels or another column do not stand on the same lines, as a table's cells would.
 */
static bool is_out_of_step(const struct words *lines, struct gutter gutter)
{
    size_t n_left = 0, n_right = 0, n_level = 0;
    for (size_t i = 0; i < gutter.n_lines; i++) {
        struct words left = beside_gutter(lines[i], gutter.x, true),
                     right = beside_gutter(lines[i], gutter.x, false);
        n_left += left.n_words > 0;
        n_right += right.n_words > 0;
        n_level += left.n_words > 0 && right.n_words > 0 &&
                   fabsf(words_main(left)->baseline - words_main(right)->baseline) < 0.1f * left.first->size;
    }
    size_t n_fewer = min_size(n_left, n_right);
    return n_fewer >= MIN_PROSE_LINES && 5 * n_level < 2 * n_fewer;
}

/* The rows of a table have rules across the gutter, or gaps that both sides share. */
static bool has_rows(const struct page *page, const struct words *lines, struct gutter gutter)
{
    size_t n_breaks = 0;
    for (size_t i = 1; i < gutter.n_lines; i++)
        n_breaks += words_gap_above(&lines[i]) > PARAGRAPH_GAP &&
                    beside_gutter(lines[i], gutter.x, true).n_words > 0 &&
                    beside_gutter(lines[i], gutter.x, false).n_words > 0;
    float top = words_box(lines[0]).bottom, bottom = words_box(lines[gutter.n_lines - 1]).top;
    size_t n_rules = 0;
    for (const struct box *rule = page->level.boxes; rule < page->level.boxes + page->level.n_rules; rule++)
        n_rules += rule->top > top && rule->top < bottom && rule->left < gutter.x - 20 &&
                   rule->right > gutter.x + 20;
    return n_rules >= 2 || (n_breaks >= 2 && 6 * n_breaks >= gutter.n_lines);
}

/* Returns the number of lines taken, or 0 if no columns of prose start here. */
static size_t add_columns(struct layout *layout, const struct words *lines, size_t n_lines, struct box area,
                          unsigned nesting)
{
    const struct page *page = layout->page;
    struct gutter gutter = find_gutter(lines, n_lines, area, layout->body_size);
    int n_prose = is_prose(page, lines, gutter, true) + is_prose(page, lines, gutter, false);
    if (n_prose == 0 || (n_prose == 1 && !is_out_of_step(lines, gutter)) || has_rows(page, lines, gutter))
        return 0;
    struct words right = joined(lines, gutter.n_lines);
    add_words(layout, words_take(&right, is_left_of, &gutter.x), nesting + 1);
    add_words(layout, right, nesting + 1);
    return gutter.n_lines;
}

/* A heading in large type may stand to the left of its text. If one starts here, this adds all of the lines.
 */
static bool add_side_heading(struct layout *layout, const struct words *lines, size_t n_lines,
                             unsigned nesting)
{
    struct words title = { lines->first, 1 };
    while (title.n_words < lines->n_words && !word_follows_gap(&title.first[title.n_words]))
        title.n_words++;
    struct words text = { title.first + title.n_words, lines->n_words - title.n_words };
    if (text.n_words < MIN_PROSE_WORDS || text.first->box.left - title.first->box.left < layout->body_size ||
        style_of(layout, title) != STYLE_LARGE || style_of(layout, text) != STYLE_PLAIN ||
        words_box(text).right - text.first->box.left < MIN_PROSE_WIDTH * layout->body_size)
        return false;
    float x = text.first->box.left - layout->body_size / 2, size = words_main(title)->size;
    size_t n_beside = 1;
    for (const struct word *last = title.first; n_beside < n_lines; n_beside++) {
        const struct word *word = lines[n_beside].first;
        if (word->table || word->baseline - last->baseline > 1.35f * size ||
            (is_left_of(word, &x) && fabsf(word->size - size) > SAME_SIZE))
            break;
        last = is_left_of(word, &x) ? word : last;
    }
    struct words all = joined(lines, n_lines), beside = joined(lines, n_beside), *title_lines;
    title = words_take(&beside, is_left_of, &x);
    size_t n_title_lines = words_split_lines(title, &title_lines);
    outline_add_blank(layout->outline);
    add_line(layout, title_lines, n_title_lines)->style = STYLE_LARGE;
    layout->has_text_since_table = true;
    free(title_lines);
    add_words(layout, (struct words){ beside.first, all.n_words - title.n_words }, nesting);
    return true;
}

static size_t add_any_table(struct layout *layout, const struct words *lines, size_t n_lines)
{
    struct page_table found, *ruled = lines->first->table;
    if (ruled) {
        add_table(layout, ruled);
        free(ruled);
        return 1;
    }
    /* A heading's number stands apart from its title as a cell would. */
    if (style_of(layout, lines[0]) >= STYLE_BOLD && starts_with_section_number(layout->page, lines[0]))
        return 0;
    n_lines = aligned_find_table(layout->page, lines, n_lines, count_open_columns(layout), &found);
    if (n_lines > 0)
        add_table(layout, &found);
    return n_lines;
}

static void add_words(struct layout *layout, struct words words, unsigned nesting)
{
    if (words.n_words == 0)
        return;
    struct words *lines;
    struct box area = words_box(words);
    size_t n_lines = words_split_lines(words, &lines);
    for (size_t i = 0, first_text = 0; i < n_lines;) {
        if (add_side_heading(layout, &lines[i], n_lines - i, nesting))
            break;
        size_t n_taken =
            nesting < MAX_NESTING ? add_columns(layout, &lines[i], n_lines - i, area, nesting) : 0;
        if (n_taken > 0 || (n_taken = add_any_table(layout, &lines[i], n_lines - i)) > 0)
            first_text = i += n_taken;
        else
            i += add_text(layout, &lines[first_text], i - first_text, n_lines - first_text);
    }
    free(lines);
}

/* On a short page, the footer may follow the text. */
static bool could_number_page(const struct page *page, const struct words *line)
{
    return words_gap_above(line) > 2 * PARAGRAPH_GAP + 1 &&
           text_has_digit(page_word_text(page, &line->first[line->n_words - 1]));
}

/* Whether the line makes a table with the next two, towards the middle of the page. */
static bool is_row(const struct page *page, const struct words *lines, size_t n_lines, size_t i, bool at_top)
{
    struct page_table found = { 0 };
    bool has_three = at_top ? i + 3 <= n_lines : i >= 2;
    size_t n_rows = has_three ? aligned_find_table(page, &lines[at_top ? i : i - 2], 3, 0, &found) : 0;
    table_free(&found.table);
    return n_rows == 3;
}

/* How many lines at one end of the page lie in its margin, with a gap between them and the body. */
static size_t count_margin_lines(const struct page *page, const struct words *lines, size_t n_lines,
                                 bool at_top)
{
    size_t n_margin = 0;
    for (size_t n = 1; n <= (at_top ? MAX_TOP_LINES : MAX_BOTTOM_LINES) && n < n_lines; n++) {
        const struct words *line = &lines[at_top ? n - 1 : n_lines - n];
        struct box box = words_box(*line);
        bool is_inside = (at_top ? box.bottom : page->height - box.top) > MARGIN * page->height;
        if (line->first->table || (is_inside && (at_top || n > 1 || !could_number_page(page, line))))
            break;
        if (words_gap_above(at_top ? line + 1 : line) > 1 &&
            !is_row(page, lines, n_lines, (size_t)(line - lines), at_top))
            n_margin = n;
    }
    return n_margin;
}

/* A line in the margin may be the page's title as well as a running header. */
static void add_margin(struct layout *layout, const struct words *lines, size_t n_lines)
{
    for (size_t i = 0; i < n_lines; i++) {
        outline_add_blank(layout->outline);
        struct line *line = add_line(layout, &lines[i], 1);
        line->is_in_margin = true;
        line->style = style_of(layout, lines[i]);
        layout->has_text_since_table |=
            line->style == STYLE_LARGE && !strcasestr(line->text.text, "continued");
    }
}

/* The size that most of the text so far has. */
static void find_body_size(struct layout *layout, struct words words)
{
    size_t *counts = layout->bytes_by_size, most = 1;
    for (const struct word *word = words.first; word < words.first + words.n_words; word++)
        counts[(size_t)roundf(2 * fminf(word->size, UINT8_MAX - 1))] += word->n_bytes;
    for (size_t i = 1; i < COUNT_OF(layout->bytes_by_size); i++)
        most = counts[i] > counts[most] ? i : most;
    layout->body_size = (float)most / 2;
}

static bool is_aside(const struct word *word, const void *context)
{
    return word->is_aside && word->size >= *(const float *)context;
}

static int compare_order(const void *first, const void *second)
{
    const struct word *a = first, *b = second;
    return (a->at > b->at) - (a->at < b->at);
}

static void add_aside(struct layout *layout, struct words words)
{
    struct buffer text = { 0 };
    qsort(words.first, words.n_words, sizeof *words.first, compare_order);
    for (size_t i = 0; i < words.n_words; i++) {
        buffer_put(&text, " ");
        buffer_add(&text, page_word_text(layout->page, &words.first[i]));
    }
    outline_add_blank(layout->outline);
    outline_add(layout->outline, LINE_MARGIN, buffer_slice(&text))->is_in_margin = true;
    free(text.text);
}

void layout_add_page(struct layout *layout, const struct page *page)
{
    if (page->words.n_words == 0)
        return;
    layout->page = page;
    /* Turned text may be the name of a table's column; a stamp is not. */
    struct words words = page->words, *lines;
    struct words stamps = words_take(&words, is_aside, &(float){ 2 * words_main(words)->size });
    grid_find_tables(page, &words);
    struct words turned = words_take(&words, is_aside, &(float){ 0 });
    find_body_size(layout, words);

    size_t n_lines = words_split_lines(words, &lines);
    size_t end = n_lines - count_margin_lines(page, lines, n_lines, false);
    size_t n_top = count_margin_lines(page, lines, end, true);
    add_margin(layout, lines, n_top);
    if (n_top < end)
        add_words(layout, joined(&lines[n_top], end - n_top), 0);
    add_margin(layout, lines + end, n_lines - end);
    if (turned.n_words > 0)
        add_aside(layout, turned);
    if (stamps.n_words > 0)
        add_aside(layout, stamps);
    free(lines);
}

void layout_free(struct layout *layout)
{
    table_free(&layout->last_table.table);
}
