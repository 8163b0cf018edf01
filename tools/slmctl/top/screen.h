/* The fleet's table as plain text, or on a terminal with keys that move, sort and filter it. */
#ifndef SLMCTL_TOP_SCREEN_H
#define SLMCTL_TOP_SCREEN_H

#include "fleet.h"

struct screen {
    struct fleet *fleet;
    void *terminal;   /* of ncurses */
    long first_row;   /* drawing brings it back into range */
    int first_column; /* of those beside the name, which stays */
    bool is_typing, shows_last_column;
};

/* The titles and a line for each row, in which only the last cell has spaces. */
void screen_print(struct fleet *fleet);
/* Whether standard input and output are a terminal that can be drawn on. */
bool screen_is_possible(void);
/* Takes over the terminal, until screen_close. */
int screen_open(struct screen *screen, struct fleet *fleet, struct error *err);
void screen_close(struct screen *screen);
/* Acts on the keys that are waiting, and on a change of size. Returns false when the user has quit. */
bool screen_take_keys(struct screen *screen);
/* An alarm that is not empty takes the place of the summary. */
void screen_draw(struct screen *screen, const char *alarm);

#endif
