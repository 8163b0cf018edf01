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
#include <wctype.h>

#include "base/util.h"

#define FIRST_ROW_LINE 2
#define N_OTHER_LINES 3
#define ESCAPE 27
#define ESCAPE_DELAY_MS 100
#define MIN_NAME_WIDTH 10
#define MAX_TEXT_CHARS 1024

enum color_pair { PAIR_GRAVE = 1, PAIR_MILD };

struct text {
    wchar_t chars[MAX_TEXT_CHARS + 1];
    size_t n_chars;
    int width; /* in the terminal's columns */
};

static int min_int(int a, int b)
{
    return a < b ? a : b;
}

static int max_int(int a, int b)
{
    return a > b ? a : b;
}

/* The one way by which text from the network reaches the terminal. It decodes by the locale. Whatever takes
 * no room of its own, be it a control code, a mark of direction or a broken character, becomes '?'. */
static void decode(struct text *text, const char *bytes)
{
    text->n_chars = 0;
    text->width = 0;
    for (const char *end = bytes + strlen(bytes); bytes < end && text->n_chars < MAX_TEXT_CHARS;) {
        wchar_t c = L'?';
        size_t n_left = (size_t)(end - bytes), n_used = mbrtowc(&c, bytes, n_left, &(mbstate_t){ 0 });
        bytes += n_used <= n_left ? n_used : 1;
        c = n_used <= n_left && wcwidth(c) > 0 ? c : L'?';
        text->chars[text->n_chars++] = c;
        text->width += wcwidth(c);
    }
    text->chars[text->n_chars] = L'\0';
}

/* The middle gives way to a '~', since names in a fleet tend to differ at one end or the other. */
static void shorten(struct text *text, int max_width)
{
    size_t n_head = 0, tail = text->n_chars;
    if (text->width <= max_width)
        return;
    text->width = 1;
    while (text->width + wcwidth(text->chars[n_head]) <= max_width / 2 + 1)
        text->width += wcwidth(text->chars[n_head++]);
    while (text->width + wcwidth(text->chars[tail - 1]) <= max_width)
        text->width += wcwidth(text->chars[--tail]);
    text->chars[n_head] = L'~';
    wmemmove(text->chars + n_head + 1, text->chars + tail, text->n_chars - tail + 1);
}

/* Row 0 holds the titles. */
static void read_cell(struct text *text, const struct fleet *fleet, size_t row, enum column column)
{
    const char *cell = row ? fleet->rows[row - 1]->cells[column] : fleet_columns[column].title;
    decode(text, *cell ? cell : "-");
}

/* Makes the table, and finds the widths that would show every cell whole. */
static void measure(struct fleet *fleet, int widths[N_COLUMNS])
{
    fleet_tabulate(fleet);
    for (enum column column = 0; column < N_COLUMNS; column++) {
        widths[column] = 0;
        for (size_t row = 0; row <= fleet->n_rows; row++) {
            struct text text;
            read_cell(&text, fleet, row, column);
            widths[column] = max_int(widths[column], text.width);
        }
    }
}

void screen_print(struct fleet *fleet)
{
    int widths[N_COLUMNS];
    measure(fleet, widths);
    for (size_t row = 0; row <= fleet->n_rows; row++) {
        struct text text;
        for (enum column column = 0; column < N_COLUMNS - 1; column++) {
            read_cell(&text, fleet, row, column);
            for (wchar_t *c = text.chars; *c; c++)
                *c = iswspace((wint_t)*c) ? L'_' : *c;
            int n_spare = widths[column] - text.width, n_before = fleet_columns[column].units ? n_spare : 0;
            printf("%*s%ls%*s", n_before, "", text.chars, n_spare - n_before + 2, "");
        }
        read_cell(&text, fleet, row, N_COLUMNS - 1);
        printf("%ls\n", text.chars);
    }
}

bool screen_is_possible(void)
{
    int failure;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || setupterm(NULL, STDOUT_FILENO, &failure) != OK)
        return false;
    bool can_move_cursor = tigetstr("cup") != NULL;
    del_curterm(cur_term);
    return can_move_cursor;
}

int screen_open(struct screen *screen, struct fleet *fleet, struct error *err)
{
    *screen = (struct screen){ fleet, newterm(NULL, stdout, stdin), .first_column = COLUMN_NODE + 1 };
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
    endwin();
    delscreen(screen->terminal);
}

static int page_rows(void)
{
    return max_int(LINES - N_OTHER_LINES, 1);
}

static void type_key(struct screen *screen, int key)
{
    char *filter = screen->fleet->filter;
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
    struct fleet *fleet = screen->fleet;
    fleet->is_reversed = key == 'r' && !fleet->is_reversed;
    if (key != 'r')
        fleet->sort = (fleet->sort + (key == '>' ? 1 : N_COLUMNS - 1)) % N_COLUMNS;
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
    decode(&text, bytes);
    int n_chars = 0;
    for (int width = 0; text.chars[n_chars] && (width += wcwidth(text.chars[n_chars])) <= COLS;)
        n_chars++;
    attrset((int)style);
    mvhline(y, 0, ' ' | style, COLS);
    mvaddnwstr(y, 0, text.chars, n_chars);
}

/* A column of width 0 is out of sight. The screen's first place is for a mark, and its last for an arrow. */
struct layout {
    int x[N_COLUMNS], widths[N_COLUMNS];
};

static struct layout lay_out(const struct screen *screen, const int widths[N_COLUMNS])
{
    struct layout layout = { 0 };
    for (int column = COLUMN_NODE, x = 1; column < N_COLUMNS;) {
        int width = widths[column], room = COLS - 1 - x;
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

static attr_t style_of(enum trouble trouble)
{
    if (trouble == TROUBLE_NONE)
        return A_NORMAL;
    return A_BOLD | (attr_t)COLOR_PAIR(trouble >= TROUBLE_REPORTED ? PAIR_GRAVE : PAIR_MILD);
}

static void draw_row(int y, const struct fleet *fleet, size_t row, const struct layout *layout)
{
    enum trouble trouble = row ? (enum trouble)fleet->rows[row - 1]->figures[COLUMN_TROUBLE] : TROUBLE_NONE;
    attrset((int)style_of(trouble));
    if (trouble != TROUBLE_NONE)
        mvaddch(y, 0, '!');
    for (enum column column = 0; column < N_COLUMNS; column++) {
        int width = layout->widths[column];
        if (width == 0)
            continue;
        if (row == 0)
            attrset((int)(column == fleet->sort ? A_BOLD | A_UNDERLINE : A_REVERSE));
        struct text text;
        read_cell(&text, fleet, row, column);
        shorten(&text, width);
        mvaddwstr(y, layout->x[column] + (fleet_columns[column].units ? width - text.width : 0), text.chars);
    }
}

static void draw_footer(const struct screen *screen, size_t first, size_t end)
{
    const struct fleet *fleet = screen->fleet;
    char line[2 * FILTER_SIZE];
    if (screen->is_typing)
        snprintf(line, sizeof line, "/%s_   Enter keeps, Esc clears, !word excludes", fleet->filter);
    else
        snprintf(line, sizeof line,
                 "%zu-%zu of %zu by %s%s%s%s | q quit  / filter  < > r sort  arrows scroll",
                 min_size(first + 1, end), end, fleet->n_rows, fleet_columns[fleet->sort].title,
                 fleet->is_reversed ? " reversed" : "", *fleet->filter ? " /" : "", fleet->filter);
    put_line(max_int(LINES - 1, FIRST_ROW_LINE + 1), line, A_REVERSE);
}

void screen_draw(struct screen *screen, const char *alarm)
{
    struct fleet *fleet = screen->fleet;
    int widths[N_COLUMNS];
    measure(fleet, widths);
    size_t n_shown = min_size(fleet->n_rows, (size_t)page_rows());
    size_t first = min_size(screen->first_row > 0 ? (size_t)screen->first_row : 0, fleet->n_rows - n_shown);
    struct layout layout = lay_out(screen, widths);
    screen->first_row = (long)first;
    screen->shows_last_column =
        layout.widths[N_COLUMNS - 1] == widths[N_COLUMNS - 1] || screen->first_column == N_COLUMNS - 1;
    erase();
    put_line(0, *alarm ? alarm : fleet->summary, *alarm ? style_of(TROUBLE_DOWN) | A_REVERSE : A_BOLD);
    put_line(1, screen->first_column > COLUMN_NODE + 1 ? "<" : "", A_REVERSE);
    if (!screen->shows_last_column)
        mvaddch(1, COLS - 1, '>');
    draw_row(1, fleet, 0, &layout);
    for (size_t i = 0; i < n_shown; i++)
        draw_row(FIRST_ROW_LINE + (int)i, fleet, 1 + first + i, &layout);
    draw_footer(screen, first, first + n_shown);
    refresh();
}
