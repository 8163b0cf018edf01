/* Draws with ncurses: the summary, the titles, the rows, and a line of help. */
#define NCURSES_WIDECHAR 1
#define NCURSES_NOMACROS 1
#include "screen.h"

#include <curses.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <term.h>
#include <unistd.h>

#include "base/util.h"
#include "text.h"

#define FIRST_ROW_LINE 2
#define N_OTHER_LINES 3
#define ESCAPE 27
#define ESCAPE_DELAY_MS 100
#define MIN_NAME_WIDTH 10

enum color_pair { PAIR_GRAVE = 1, PAIR_MILD };

struct screen {
    SCREEN *terminal;
    struct view *view;
    long first_row;   /* drawing brings it back into range */
    int first_column; /* of those beside the name, which stays */
    bool is_typing, shows_last_column;
};

bool screen_is_possible(void)
{
    int failure;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || setupterm(NULL, STDOUT_FILENO, &failure) != OK)
        return false;
    bool can_move_cursor = tigetstr("cup") != NULL;
    del_curterm(cur_term);
    return can_move_cursor;
}

int screen_open(struct screen **out, struct view *view, struct error *err)
{
    struct screen *screen = *out = malloc(sizeof *screen);
    if (!screen)
        return error_set(err, ERR_MEMORY, "out of memory");
    *screen = (struct screen){ newterm(NULL, stdout, stdin), view, .first_column = COLUMN_NODE + 1 };
    if (!screen->terminal)
        return error_set(err, ERR_IO, "cannot draw on this terminal; try --once");
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    const char *wants_no_color = getenv("NO_COLOR");
    if (has_colors() && !(wants_no_color && *wants_no_color) && start_color() == OK) {
        short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
        init_pair(PAIR_GRAVE, COLOR_RED, background);
        init_pair(PAIR_MILD, COLOR_YELLOW, background);
    }
    return 0;
}

void screen_close(struct screen *screen)
{
    if (screen && screen->terminal) {
        endwin();
        delscreen(screen->terminal);
    }
    free(screen);
}

static int min_int(int a, int b)
{
    return a < b ? a : b;
}

static int max_int(int a, int b)
{
    return a > b ? a : b;
}

static int page_rows(void)
{
    return max_int(LINES - N_OTHER_LINES, 1);
}

static void type_key(struct screen *screen, int key)
{
    char *filter = screen->view->filter;
    size_t n_bytes = strlen(filter);
    screen->is_typing = key != '\n' && key != KEY_ENTER && key != ESCAPE;
    if (key == ESCAPE) {
        n_bytes = 0;
    } else if (key == KEY_BACKSPACE || key == '\b' || key == '\x7f') {
        while (n_bytes > 0 && (filter[--n_bytes] & 0xc0) == 0x80) /* a whole character of UTF-8 */
            continue;
    } else if (key >= ' ' && key <= UCHAR_MAX && n_bytes < FILTER_SIZE - 1) {
        filter[n_bytes++] = (char)key;
    }
    filter[n_bytes] = '\0';
    screen->first_row = 0;
}

static void move_by_key(struct screen *screen, int key)
{
    if (key == KEY_DOWN || key == 'j')
        screen->first_row++;
    else if (key == KEY_UP || key == 'k')
        screen->first_row--;
    else if (key == KEY_NPAGE || key == ' ')
        screen->first_row += page_rows();
    else if (key == KEY_PPAGE || key == 'b')
        screen->first_row -= page_rows();
    else if (key == KEY_HOME || key == 'g')
        screen->first_row = 0;
    else if (key == KEY_END || key == 'G')
        screen->first_row = FLEET_MAX_NODES;
    else if ((key == KEY_RIGHT || key == 'l') && !screen->shows_last_column)
        screen->first_column = min_int(screen->first_column + 1, N_COLUMNS - 1);
    else if (key == KEY_LEFT || key == 'h')
        screen->first_column = max_int(screen->first_column - 1, COLUMN_NODE + 1);
}

static void sort_by_key(struct screen *screen, int key)
{
    struct view *view = screen->view;
    view->is_reversed = key == 'r' && !view->is_reversed;
    if (key != 'r')
        view->sort = (view->sort + (key == '>' ? 1 : N_COLUMNS - 1)) % N_COLUMNS;
    screen->first_row = 0;
}

bool screen_take_keys(struct screen *screen)
{
    for (int key; (key = getch()) != ERR;) {
        if (screen->is_typing || key == ESCAPE)
            type_key(screen, key);
        else if (key == 'q')
            return false;
        else if (key == '/')
            screen->is_typing = true;
        else if (key == '<' || key == '>' || key == 'r')
            sort_by_key(screen, key);
        else if (key == '\f')
            clearok(curscr, true);
        else
            move_by_key(screen, key);
    }
    return true;
}

/* Cut off at the right edge. */
static void put_line(int y, const char *bytes, attr_t style)
{
    struct text text;
    text_make(&text, bytes, INT_MAX);
    int n_chars = 0;
    for (int width = 0; text.chars[n_chars] && (width += wcwidth(text.chars[n_chars])) <= COLS;)
        n_chars++;
    attrset((int)style);
    mvhline(y, 0, ' ' | style, COLS);
    mvaddnwstr(y, 0, text.chars, n_chars);
}

static void put_cell(int y, int x, int width, enum column column, const char *cell)
{
    struct text text;
    text_make(&text, cell, width);
    mvaddwstr(y, x + (column_is_figure(column) ? width - text.width : 0), text.chars);
}

/* A column of width 0 is out of sight. The screen's first place is for a mark, and its last for an arrow. */
struct layout {
    int x[N_COLUMNS], widths[N_COLUMNS];
};

static struct layout lay_out(const struct screen *screen, const struct table *table)
{
    struct layout layout = { 0 };
    for (int column = COLUMN_NODE, x = 1; column < N_COLUMNS;) {
        int width = table->widths[column], room = COLS - 1 - x;
        if (column == COLUMN_NODE || column == COLUMN_MODEL)
            width = min_int(width, max_int(COLS / (column == COLUMN_NODE ? 5 : 7), MIN_NAME_WIDTH));
        bool may_be_cut =
            column <= screen->first_column || (column == N_COLUMNS - 1 && room >= MIN_NAME_WIDTH);
        if (room < (may_be_cut ? 1 : width))
            break;
        layout.x[column] = x;
        layout.widths[column] = min_int(width, room);
        x += width + (COLS >= 160 ? 2 : 1);
        column = column == COLUMN_NODE ? screen->first_column : column + 1;
    }
    return layout;
}

static void draw_titles(const struct screen *screen, const struct layout *layout)
{
    put_line(1, screen->first_column > COLUMN_NODE + 1 ? "<" : "", A_REVERSE);
    if (!screen->shows_last_column)
        mvaddch(1, COLS - 1, '>');
    for (enum column column = 0; column < N_COLUMNS; column++) {
        attrset((int)(column == screen->view->sort ? A_BOLD | A_UNDERLINE : A_REVERSE));
        put_cell(1, layout->x[column], layout->widths[column], column, column_titles[column]);
    }
}

static attr_t style_of(enum trouble trouble)
{
    if (trouble == TROUBLE_NONE)
        return A_NORMAL;
    return A_BOLD | (attr_t)COLOR_PAIR(trouble >= TROUBLE_MEMORY ? PAIR_GRAVE : PAIR_MILD);
}

static void draw_row(int y, const struct table *table, size_t row, const struct layout *layout)
{
    enum trouble trouble = table->rows[row].trouble;
    attrset((int)style_of(trouble));
    mvaddch(y, 0, trouble == TROUBLE_NONE ? ' ' : '!');
    for (enum column column = 0; column < N_COLUMNS; column++) {
        char cell[NODE_TEXT_SIZE];
        table_cell(table, row, column, cell);
        put_cell(y, layout->x[column], layout->widths[column], column, cell);
    }
}

static void draw_footer(const struct screen *screen, size_t first, size_t end, size_t n_rows)
{
    const struct view *view = screen->view;
    char line[2 * FILTER_SIZE];
    if (screen->is_typing)
        snprintf(line, sizeof line, "/%s_   Enter keeps, Esc clears, !word excludes", view->filter);
    else
        snprintf(line, sizeof line,
                 "%zu-%zu of %zu by %s%s%s%s | q quit  / filter  < > r sort  arrows scroll",
                 min_size(first + 1, end), end, n_rows, column_titles[view->sort],
                 view->is_reversed ? " reversed" : "", *view->filter ? " /" : "", view->filter);
    put_line(max_int(LINES - 1, FIRST_ROW_LINE + 1), line, A_REVERSE);
}

void screen_draw(struct screen *screen, const struct table *table, const char *alarm)
{
    size_t n_shown = min_size(table->n_rows, (size_t)page_rows());
    size_t first = min_size(screen->first_row > 0 ? (size_t)screen->first_row : 0, table->n_rows - n_shown);
    struct layout layout = lay_out(screen, table);
    screen->first_row = (long)first;
    screen->shows_last_column =
        layout.widths[N_COLUMNS - 1] == table->widths[N_COLUMNS - 1] || screen->first_column == N_COLUMNS - 1;
    erase();
    put_line(0, *alarm ? alarm : table->summary, *alarm ? style_of(TROUBLE_DOWN) | A_REVERSE : A_BOLD);
    draw_titles(screen, &layout);
    for (size_t i = 0; i < n_shown; i++)
        draw_row(FIRST_ROW_LINE + (int)i, table, first + i, &layout);
    draw_footer(screen, first, first + n_shown, table->n_rows);
    refresh();
}
