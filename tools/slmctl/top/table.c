/* What each column says of a node, and which nodes are shown in which order. */
#include "table.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <wctype.h>

#include "base/util.h"
#include "text.h"

#define HASH_DIGITS 8
#define FIGURE_SIZE 16

const char *const column_titles[N_COLUMNS] = { "NODE",  "STATUS", "MODEL",    "HASH", "RAM",
                                               "QUEUE", "TOK/S",  "P50",      "P95",  "ERR",
                                               "AGE",   "RUN",    "REQUESTS", "POOL", "TROUBLE" };

/* A figure is written in the first unit of its scale that it is below the end of. */
struct step {
    double end, unit;
    int n_decimals;
    const char *suffix; /* NULL ends a scale */
};

static const struct step counts[] = {
    { 1e6, 1, 0, "" }, { 1e9, 1e6, 1, "M" }, { 1e13, 1e9, 1, "G" }, { .suffix = NULL }
};
static const struct step speeds[] = { { 999, 1, 1, "" }, { 1e7, 1, 0, "" }, { .suffix = NULL } };
static const struct step sizes[] = { { 0x1p30, 0x1p20, 0, "M" },
                                     { 0x1p44, 0x1p30, 1, "G" },
                                     { .suffix = NULL } };
static const struct step latencies[] = {
    { 999.5, 1, 0, "ms" }, { 1e5, 1e3, 1, "s" }, { 1e9, 1e3, 0, "s" }, { .suffix = NULL }
};
static const struct step ages[] = {
    { 99e3, 1e3, 0, "s" }, { 99 * 6e4, 6e4, 0, "m" }, { 1e13, 36e5, 0, "h" }, { .suffix = NULL }
};

static const struct step *const scales[N_COLUMNS] = {
    [COLUMN_RAM] = sizes,     [COLUMN_QUEUE] = counts,   [COLUMN_SPEED] = speeds,
    [COLUMN_P50] = latencies, [COLUMN_P95] = latencies,  [COLUMN_ERRORS] = counts,
    [COLUMN_AGE] = ages,      [COLUMN_RUNNING] = counts, [COLUMN_REQUESTS] = counts,
};

bool column_is_figure(enum column column)
{
    return scales[column] != NULL;
}

static const char *write_figure(char text[FIGURE_SIZE], double value, const struct step *step)
{
    while (step->suffix && !(value < step->end))
        step++;
    if (!step->suffix)
        return isnan(value) ? "-" : "?";
    snprintf(text, FIGURE_SIZE, "%.*f%s", step->n_decimals, value / step->unit, step->suffix);
    return text;
}

static double figure_of(const struct row *row, enum column column, double now_ms)
{
    const struct telemetry *now = &row->node->telemetry;
    const double figures[N_COLUMNS] = {
        [COLUMN_RAM] = now->limit_bytes > 0 ? now->rss_bytes / now->limit_bytes : NAN,
        [COLUMN_QUEUE] = now->n_waiting,
        [COLUMN_SPEED] = now->decode_tok_s,
        [COLUMN_P50] = now->ttft_p50_ms,
        [COLUMN_P95] = now->ttft_p95_ms,
        [COLUMN_ERRORS] = now->n_errors,
        [COLUMN_AGE] = now_ms - row->node->reported_ms,
        [COLUMN_RUNNING] = now->n_running,
        [COLUMN_REQUESTS] = now->n_requests,
        [COLUMN_TROUBLE] = row->trouble,
    };
    return figures[column];
}

/* NULL for a column that is sorted by a figure. */
static const char *word_of(const struct node *node, enum column column, double now_ms)
{
    const char *const words[N_COLUMNS] = {
        [COLUMN_NODE] = node->name,   [COLUMN_STATUS] = node_status(node, now_ms),
        [COLUMN_MODEL] = node->model, [COLUMN_HASH] = node->sha256,
        [COLUMN_POOL] = node->pool,
    };
    return words[column];
}

void table_cell(const struct table *table, size_t row, enum column column, char cell[NODE_TEXT_SIZE])
{
    const struct node *node = table->rows[row].node;
    char figure[FIGURE_SIZE], limit[FIGURE_SIZE];
    if (column == COLUMN_TROUBLE)
        node_trouble(node, table->now_ms, cell);
    else if (column == COLUMN_RAM && !isnan(node->telemetry.rss_bytes))
        snprintf(cell, NODE_TEXT_SIZE, "%s/%s", write_figure(figure, node->telemetry.rss_bytes, sizes),
                 write_figure(limit, node->telemetry.limit_bytes, sizes));
    else if (column_is_figure(column))
        snprintf(cell, NODE_TEXT_SIZE, "%s",
                 write_figure(figure, figure_of(&table->rows[row], column, table->now_ms), scales[column]));
    else
        snprintf(cell, NODE_TEXT_SIZE, "%.*s", column == COLUMN_HASH ? HASH_DIGITS : NODE_TEXT_SIZE - 1,
                 word_of(node, column, table->now_ms));
    if (!*cell)
        snprintf(cell, NODE_TEXT_SIZE, "-");
}

/* A hash counts from its start only, or short words would be found in most. */
static bool mentions(const struct node *node, const char *word, double now_ms)
{
    char trouble[NODE_TEXT_SIZE];
    node_trouble(node, now_ms, trouble);
    const char *const texts[] = { node->name, node_status(node, now_ms), node->model, node->pool, trouble };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (strcasestr(texts[i], word))
            return true;
    }
    return strncasecmp(node->sha256, word, strlen(word)) == 0;
}

static bool passes(const struct node *node, const struct view *view, double now_ms)
{
    char words[FILTER_SIZE];
    memcpy(words, view->filter, sizeof words);
    for (char *rest = words, *word; (word = strsep(&rest, " "));) {
        bool is_unwanted = *word == '!';
        if (word[is_unwanted] && mentions(node, word + is_unwanted, now_ms) == is_unwanted)
            return false;
    }
    return true;
}

struct ordering {
    const struct view *view;
    double now_ms;
};

/* What is not known comes last either way, and equals go by name. */
static int compare_rows(const void *left, const void *right, void *context)
{
    const struct row *a = left, *b = right;
    const struct ordering *by = context;
    enum column column = by->view->sort;
    const char *a_word = word_of(a->node, column, by->now_ms), *b_word = word_of(b->node, column, by->now_ms);
    double x = figure_of(a, column, by->now_ms), y = figure_of(b, column, by->now_ms);
    int order = a_word ? !*a_word - !*b_word : !isnan(y) - !isnan(x);
    if (order == 0)
        order = (a_word ? strverscmp(a_word, b_word) : (x < y) - (x > y)) * (by->view->is_reversed ? -1 : 1);
    return order ? order : strverscmp(a->node->name, b->node->name);
}

static void summarize(struct table *table, const struct fleet *fleet)
{
    size_t n_nodes = 0, n_up = 0, n_loading = 0, n_stale = 0, n_down = 0, n_troubled = 0;
    for (size_t i = 0; i < fleet->n_nodes; i++) {
        const struct node *node = &fleet->nodes[i];
        char ignored[NODE_TEXT_SIZE];
        if (!node_exists(node))
            continue;
        const char *status = node_status(node, table->now_ms);
        n_nodes++;
        n_up += strcmp(status, "up") == 0;
        n_loading += strcmp(status, "loading") == 0;
        n_stale += strcmp(status, "stale") == 0;
        n_down += strcmp(status, "down") == 0;
        n_troubled += node_trouble(node, table->now_ms, ignored) != TROUBLE_NONE;
    }
    snprintf(table->summary, sizeof table->summary,
             "%zu node%s%s, %zu in trouble: %zu up, %zu loading, %zu stale, %zu down", n_nodes,
             n_nodes == 1 ? "" : "s", fleet->has_overflowed ? " (more are left out)" : "", n_troubled, n_up,
             n_loading, n_stale, n_down);
}

static int measure(const struct table *table, enum column column)
{
    int width = (int)strlen(column_titles[column]);
    for (size_t row = 0; row < table->n_rows; row++) {
        char cell[NODE_TEXT_SIZE];
        struct text text;
        table_cell(table, row, column, cell);
        text_make(&text, cell, INT_MAX);
        width = text.width > width ? text.width : width;
    }
    return width;
}

int table_make(struct table *table, const struct fleet *fleet, const struct view *view, double now_ms,
               struct error *err)
{
    *table = (struct table){ .rows = calloc(fleet->n_nodes + 1, sizeof *table->rows), .now_ms = now_ms };
    if (!table->rows)
        return error_set(err, ERR_MEMORY, "out of memory");
    for (size_t i = 0; i < fleet->n_nodes; i++) {
        const struct node *node = &fleet->nodes[i];
        char ignored[NODE_TEXT_SIZE];
        if (node_exists(node) && passes(node, view, now_ms))
            table->rows[table->n_rows++] = (struct row){ node, node_trouble(node, now_ms, ignored) };
    }
    qsort_r(table->rows, table->n_rows, sizeof *table->rows, compare_rows,
            &(struct ordering){ view, now_ms });
    for (enum column column = 0; column < N_COLUMNS; column++)
        table->widths[column] = measure(table, column);
    summarize(table, fleet);
    return 0;
}

void table_free(struct table *table)
{
    free(table->rows);
}

static void print_cell(const struct table *table, enum column column, const char *cell)
{
    struct text text;
    text_make(&text, cell, INT_MAX);
    if (column == N_COLUMNS - 1) {
        printf("%ls\n", text.chars);
        return;
    }
    for (wchar_t *c = text.chars; *c; c++)
        *c = iswspace((wint_t)*c) ? L'_' : *c;
    int n_spare = table->widths[column] - text.width, n_before = column_is_figure(column) ? n_spare : 0;
    printf("%*s%ls%*s", n_before, "", text.chars, n_spare - n_before + 2, "");
}

void table_print(const struct table *table)
{
    for (enum column column = 0; column < N_COLUMNS; column++)
        print_cell(table, column, column_titles[column]);
    for (size_t row = 0; row < table->n_rows; row++) {
        for (enum column column = 0; column < N_COLUMNS; column++) {
            char cell[NODE_TEXT_SIZE];
            table_cell(table, row, column, cell);
            print_cell(table, column, cell);
        }
    }
}
