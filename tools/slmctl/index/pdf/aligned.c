/* Tables without upright rules: lines whose cells stand under each other, with gaps that none of them
 * crosses. */
#include <stdlib.h>

#include "base/util.h"
#include "tools/slmctl/index/pdf/tables.h"
#include "tools/slmctl/index/text.h"

/* In multiples of the type's size. */
#define MAX_ROW_GAP 1.8f
#define MAX_WRAP_GAP 0.6f

struct columns {
    struct box boxes[MAX_COLUMNS]; /* from left to right */
    size_t n_columns;
};

/* A bullet, or the number of a step or a footnote, belongs to the text after it. */
static bool is_list_marker(struct slice text)
{
    size_t n_label = text_count_leading(text, TEXT_DIGITS TEXT_LETTERS);
    return (text.text[0] == '*' && text.n_bytes <= 3) || slice_is(text, "•") || slice_is(text, UNREADABLE) ||
           slice_is(text, "●") || slice_is(text, "▪") ||
           (n_label > 0 && n_label <= 2 && text.n_bytes == n_label + 1 && strchr(".)", text.text[n_label]) &&
            (text_has_digit(text) || n_label == 1));
}

static struct words take_cell(const struct page *page, struct words *line)
{
    size_t n_words = line->n_words > 1 && is_list_marker(page_word_text(page, line->first)) ? 2 : 1;
    while (n_words < line->n_words && !word_follows_gap(&line->first[n_words]))
        n_words++;
    struct words cell = { line->first, n_words };
    *line = (struct words){ line->first + n_words, line->n_words - n_words };
    return cell;
}

/* The first that does not end before the box. */
static size_t column_of(const struct columns *columns, struct box box)
{
    size_t i = 0;
    while (i < columns->n_columns && columns->boxes[i].right < box.left)
        i++;
    return i;
}

/* Returns the number of columns that the line fills, or 0 if it lies across a gap. */
static size_t widen_columns(struct columns *columns, const struct page *page, struct words line)
{
    size_t n_filled = 0;
    for (size_t last = SIZE_MAX; line.n_words > 0;) {
        struct box cell = words_box(take_cell(page, &line)), *boxes = columns->boxes;
        size_t i = column_of(columns, cell), n_columns = columns->n_columns;
        if (i < n_columns && boxes[i].left <= cell.right) {
            if (i + 1 < n_columns && boxes[i + 1].left <= cell.right)
                return 0;
            boxes[i] = box_union(boxes[i], cell);
        } else if (n_columns == MAX_COLUMNS) {
            return 0;
        } else {
            memmove(&boxes[i + 1], &boxes[i], (columns->n_columns++ - i) * sizeof *boxes);
            boxes[i] = cell;
        }
        n_filled += i != last;
        last = i;
    }
    return n_filled;
}

/* A line with leaders is an entry in a list or in the contents. */
static bool could_be_row(const struct page *page, struct words line)
{
    size_t n_dots = 0;
    for (size_t i = 0; i < line.n_words; i++)
        n_dots += text_count_trailing(page_word_text(page, &line.first[i]), ".") *
                  (line.first[i].n_bytes == 1 || line.first[i].n_bytes > 8);
    return !line.first->table && n_dots < 8;
}

/* Lines with only a first cell belong to the table if a fuller one follows. */
static size_t find_columns(struct columns *columns, const struct page *page, const struct words *lines,
                           size_t n_lines, size_t n_open_columns)
{
    struct columns trial = { 0 };
    size_t n_taken = 0, n_full = 0, n_cells = 0;
    for (size_t i = 0; i < n_lines && i <= n_taken + 2 && could_be_row(page, lines[i]); i++) {
        if (i > 0 && (words_gap_above(&lines[i]) > MAX_ROW_GAP ||
                      words_main(lines[i])->size > 1.25f * words_main(lines[0])->size))
            break;
        size_t n_filled = widen_columns(&trial, page, lines[i]);
        if (n_filled < (i == 0 ? 2 : 1))
            break;
        n_full += n_filled > 1;
        n_cells += n_filled > 1 ? n_filled : 0;
        if (n_filled > 1 ||
            (column_of(&trial, lines[i].first->box) > 0 && words_gap_above(&lines[i]) < MAX_WRAP_GAP)) {
            n_taken = i + 1;
            *columns = trial;
        }
    }
    bool is_sparse = 2 * n_cells <= n_full * columns->n_columns; /* as the labels of a figure are */
    size_t min_rows = columns->n_columns == n_open_columns ? 1 : columns->n_columns > 2 ? 2 : 3;
    return !is_sparse && n_full >= min_rows ? n_taken : 0;
}

static bool has_rule_above(const struct page *page, const struct columns *columns, const struct words *line)
{
    float from = words_main(line[-1])->baseline, to = words_main(line[0])->baseline;
    for (size_t i = 0; i < page->level.n_rules; i++) {
        const struct box *rule = &page->level.boxes[i];
        if (rule->top > from && rule->top < to && rule->left < columns->boxes[0].right &&
            rule->right > columns->boxes[1].left)
            return true;
    }
    return false;
}

/* Text wraps within its cell; a first cell, or numbers side by side, start a row. */
static bool continues_row(const struct page *page, const struct columns *columns, const struct words *line)
{
    size_t n_cells = 0, n_numbers = 0;
    for (struct words rest = *line; rest.n_words > 0; n_cells++)
        n_numbers +=
            text_count_leading(page_word_text(page, take_cell(page, &rest).first), TEXT_DIGITS "+-") > 0;
    bool has_first = column_of(columns, line->first->box) == 0;
    bool wraps_first = text_starts_lower(page_word_text(page, line->first)) &&
                       !text_has_digit(page_word_text(page, line->first)) &&
                       !text_starts_lower(page_word_text(page, line[-1].first));
    return words_gap_above(line) < MAX_WRAP_GAP && (n_numbers == 0 || (n_cells == 1 && line->n_words > 2)) &&
           (!has_first || (wraps_first && n_cells < columns->n_columns));
}

/* Between two rules, a second code or number in the first column starts a row of its own. */
static bool has_second_key(const struct page *page, const struct columns *columns, const struct words *first,
                           const struct words *line)
{
    return column_of(columns, first->first->box) == 0 && column_of(columns, line->first->box) == 0 &&
           text_has_digit(page_word_text(page, line->first));
}

static void add_row(struct page_table *found, const struct page *page, const struct columns *columns,
                    const struct words *lines, size_t n_lines)
{
    struct buffer cells[MAX_COLUMNS] = { 0 };
    size_t row = found->table.n_rows;
    for (size_t i = 0; i < n_lines; i++) {
        if (!words_are_bold(lines[i]))
            found->first_plain_row = min_size(found->first_plain_row, row);
        for (struct words rest = lines[i]; rest.n_words > 0;) {
            struct words cell = take_cell(page, &rest);
            page_write_wrapped(page, cell, &cells[column_of(columns, words_box(cell))]);
        }
    }
    for (size_t column = 0; column < columns->n_columns; column++) {
        table_set(&found->table, row, column, table_keep(&found->table, buffer_slice(&cells[column])));
        free(cells[column].text);
    }
}

size_t aligned_find_table(const struct page *page, const struct words *lines, size_t n_lines,
                          size_t n_open_columns, struct page_table *found)
{
    struct columns columns = { 0 };
    if ((n_lines = find_columns(&columns, page, lines, n_lines, n_open_columns)) == 0)
        return 0;
    size_t n_rules = 0;
    for (size_t i = 1; i < n_lines; i++)
        n_rules += has_rule_above(page, &columns, &lines[i]);
    bool rules_part_rows = n_rules >= 3 && 5 * n_rules >= n_lines;
    *found =
        (struct page_table){ .first_plain_row = SIZE_MAX,
                             .is_ruled = n_rules > 0 && has_rule_above(page, &columns, &lines[1]),
                             .width = columns.boxes[columns.n_columns - 1].left - columns.boxes[0].left };
    for (size_t first = 0, end = 1; first < n_lines; first = end++) {
        while (end < n_lines && !has_rule_above(page, &columns, &lines[end]) &&
               (continues_row(page, &columns, &lines[end]) ||
                (rules_part_rows && !has_second_key(page, &columns, &lines[first], &lines[end]))))
            end++;
        add_row(found, page, &columns, &lines[first], end - first);
    }
    return n_lines;
}
