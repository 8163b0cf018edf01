/* Ruled tables. Rules that touch each other make a grid, and a word's cell reaches to the nearest rules. */
#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "tools/slmctl/index/pdf/tables.h"

#define TOUCH_POINTS 3.0f
#define MAX_RULES 1000 /* in either direction; more are a drawing */
#define MAX_ROWS 256
#define MAX_CELL_LINES 40 /* more are a page in a frame */

struct grid {
    const struct page *page;
    const size_t *groups; /* of each rule, the level ones first */
    size_t group;
    struct box box;
    float xs[MAX_COLUMNS + 1], ys[MAX_ROWS + 1];
    size_t n_columns, n_rows;
    bool has_left[MAX_ROWS][MAX_COLUMNS + 1], has_top[MAX_ROWS + 1][MAX_COLUMNS]; /* a rule */
};

struct cell {
    const struct grid *grid;
    size_t row, column;
};

static size_t find_group(size_t *groups, size_t rule)
{
    while (groups[rule] != rule)
        rule = groups[rule] = groups[groups[rule]];
    return rule;
}

static size_t *group_rules(const struct page *page)
{
    size_t n_level = page->level.n_rules, n_rules = n_level + page->upright.n_rules;
    size_t *groups = alloc_check(calloc(n_rules + 1, sizeof *groups));
    for (size_t i = 0; i < n_rules; i++)
        groups[i] = i;
    for (size_t i = 0; i < n_level; i++)
        for (size_t j = n_level; j < n_rules; j++) {
            struct box level = page->level.boxes[i], upright = page->upright.boxes[j - n_level];
            if (upright.left > level.left - TOUCH_POINTS && upright.left < level.right + TOUCH_POINTS &&
                level.top > upright.top - TOUCH_POINTS && level.top < upright.bottom + TOUCH_POINTS) {
                size_t a = find_group(groups, i), b = find_group(groups, j);
                groups[max_size(a, b)] = min_size(a, b);
            }
        }
    for (size_t i = 0; i < n_rules; i++)
        groups[i] = find_group(groups, i);
    return groups;
}

/* NULL for a rule of another group. */
static const struct box *rule_at(const struct grid *g, size_t i)
{
    size_t n_level = g->page->level.n_rules;
    return g->groups[i] != g->group ? NULL
           : i < n_level            ? &g->page->level.boxes[i]
                                    : &g->page->upright.boxes[i - n_level];
}

/* Edges come in rising order. Returns false if there are too many. */
static bool add_edge(float *edges, size_t *n_spaces, size_t max_spaces, float edge)
{
    if (edge - edges[*n_spaces] < TOUCH_POINTS + 1)
        return true;
    if (*n_spaces == max_spaces)
        return false;
    edges[++*n_spaces] = edge;
    return true;
}

/* A table has two rules or more across its whole width; a figure seldom has. */
static bool find_edges(struct grid *g)
{
    size_t n_level = g->page->level.n_rules, n_rules = n_level + g->page->upright.n_rules, n_across = 0;
    g->box = *rule_at(g, g->group);
    for (size_t i = 0; i < n_rules; i++)
        if (rule_at(g, i))
            g->box = box_union(g->box, *rule_at(g, i));
    g->xs[0] = g->box.left;
    g->ys[0] = g->box.top;
    bool fits = true;
    for (size_t i = 0; i < n_rules; i++) {
        const struct box *rule = rule_at(g, i);
        if (!rule)
            continue;
        n_across += rule->right - rule->left > 0.9f * (g->box.right - g->box.left);
        fits &= i < n_level ? add_edge(g->ys, &g->n_rows, MAX_ROWS, rule->top)
                            : add_edge(g->xs, &g->n_columns, MAX_COLUMNS, rule->left);
    }
    return fits && add_edge(g->ys, &g->n_rows, MAX_ROWS, g->box.bottom) &&
           add_edge(g->xs, &g->n_columns, MAX_COLUMNS, g->box.right) && n_across >= 2 && g->n_columns >= 2 &&
           g->n_rows >= 1;
}

static size_t space_of(const float *edges, size_t n_spaces, float place)
{
    size_t i = 0;
    while (i < n_spaces && edges[i + 1] <= place)
        i++;
    return i;
}

static bool covers(float from, float to, const float *edges)
{
    float middle = (edges[0] + edges[1]) / 2;
    return from < middle && to > middle;
}

static void find_borders(struct grid *g)
{
    size_t n_level = g->page->level.n_rules;
    for (size_t i = 0; i < n_level + g->page->upright.n_rules; i++) {
        const struct box *rule = rule_at(g, i);
        for (size_t column = 0; rule && i < n_level && column < g->n_columns; column++)
            g->has_top[space_of(g->ys, g->n_rows, rule->top)][column] |=
                covers(rule->left, rule->right, &g->xs[column]);
        for (size_t row = 0; rule && i >= n_level && row < g->n_rows; row++)
            g->has_left[row][space_of(g->xs, g->n_columns, rule->left)] |=
                covers(rule->top, rule->bottom, &g->ys[row]);
    }
}

/* The top left corner of the cell that covers this place in the grid. */
static struct cell cell_at(const struct grid *g, size_t row, size_t column)
{
    while (column > 0 && !g->has_left[row][column])
        column--;
    while (row > 0 && !g->has_top[row][column])
        row--;
    while (column > 0 && !g->has_left[row][column] && !g->has_top[row][column])
        column--;
    return (struct cell){ g, row, column };
}

static bool is_inside(const struct word *word, const void *context)
{
    const struct box *box = context;
    float x = (word->box.left + word->box.right) / 2, y = (word->box.top + word->box.bottom) / 2;
    return x >= box->left && x < box->right && y >= box->top && y < box->bottom;
}

static struct cell cell_of(const struct grid *g, const struct word *word)
{
    size_t row = space_of(g->ys, g->n_rows - 1, (word->box.top + word->box.bottom) / 2);
    return cell_at(g, row, space_of(g->xs, g->n_columns - 1, (word->box.left + word->box.right) / 2));
}

static bool is_in_row(const struct word *word, const void *context)
{
    const struct cell *wanted = context;
    return cell_of(wanted->grid, word).row == wanted->row;
}

static bool is_in_column(const struct word *word, const void *context)
{
    const struct cell *wanted = context;
    return cell_of(wanted->grid, word).column == wanted->column;
}

/* Returns the number of its lines. */
static size_t fill_cell(struct page_table *found, struct cell cell, struct words words)
{
    struct words *lines;
    struct buffer text = { 0 };
    size_t n_lines = words_split_lines(words, &lines);
    for (size_t i = 0; i < n_lines; i++)
        page_write_wrapped(cell.grid->page, lines[i], &text);
    table_set(&found->table, cell.row, cell.column, table_keep(&found->table, buffer_slice(&text)));
    if (!words_are_bold(words) && words.n_words > 0 && text.n_bytes > 2)
        found->first_plain_row = min_size(found->first_plain_row, cell.row);
    free(text.text);
    free(lines);
    return n_lines;
}

/* False where the rules do not part rows: around a page, around a table within, or only under a header. */
static bool fill_table(struct page_table *found, const struct grid *g, struct words words)
{
    for (size_t i = 0; i < words.n_words; i++)
        if (words.first[i].table)
            return false;
    for (size_t row = 0; row < g->n_rows; row++) {
        struct words in_row = words_take(&words, is_in_row, &(struct cell){ g, row, 0 });
        for (size_t column = 0; column < g->n_columns; column++) {
            struct cell cell = cell_at(g, row, column), own = { g, row, column };
            struct words inside = words_take(&in_row, is_in_column, &own);
            if (inside.n_words == 0 && (cell.row != row || cell.column != column)) {
                table_set(&found->table, row, column, table_cell(&found->table, cell.row, cell.column));
                continue;
            }
            size_t n_lines = fill_cell(found, own, inside);
            if (n_lines > MAX_CELL_LINES || (column == 0 && g->n_rows <= 2 && n_lines >= 5))
                return false;
        }
    }
    return table_first_full_row(&found->table) < found->table.n_rows;
}

static void replace_by_table(struct grid *g, struct words *words)
{
    struct words rest = *words, inside = words_take(&rest, is_inside, &g->box);
    if (inside.n_words == 0)
        return;
    struct page_table found = { .first_plain_row = g->n_rows,
                                .is_ruled = true,
                                .width = g->box.right - g->box.left };
    find_borders(g);
    if (!fill_table(&found, g, inside)) {
        table_free(&found.table);
        return;
    }
    *words = (struct words){ rest.first - 1, rest.n_words + 1 };
    *words->first = (struct word){ .box = g->box,
                                   .baseline = g->box.top,
                                   .size = words_main(inside)->size,
                                   .table = alloc_check(malloc(sizeof found)) };
    *words->first->table = found;
}

/* From the bottom up, so that a table comes before a frame around it. */
void grid_find_tables(const struct page *page, struct words *words)
{
    if (page->level.n_rules > MAX_RULES || page->upright.n_rules > MAX_RULES)
        return;
    size_t *groups = group_rules(page);
    for (size_t group = page->level.n_rules; group-- > 0;) {
        if (groups[group] != group)
            continue;
        struct grid grid = { .page = page, .groups = groups, .group = group };
        if (find_edges(&grid))
            replace_by_table(&grid, words);
    }
    free(groups);
}
