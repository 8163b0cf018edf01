/* The table on a terminal, and the keys that move, sort and filter it. */
#ifndef SLMCTL_TOP_SCREEN_H
#define SLMCTL_TOP_SCREEN_H

#include "table.h"

struct screen;

/* Whether standard input and output are a terminal that can be drawn on. */
bool screen_is_possible(void);
/* Takes over the terminal. The view is borrowed, and keys change it. */
int screen_open(struct screen **out, struct view *view, struct error *err);
void screen_close(struct screen *screen);
/* Acts on the keys that are waiting, and on a change of size. Returns false when the user has quit. */
bool screen_take_keys(struct screen *screen);
/* An alarm that is not empty takes the place of the summary. */
void screen_draw(struct screen *screen, const struct table *table, const char *alarm);

#endif
