/* The one way by which text from the network reaches the terminal. */
#ifndef SLMCTL_TOP_TEXT_H
#define SLMCTL_TOP_TEXT_H

#include <wchar.h>

#define TEXT_MAX_CHARS 1024

struct text {
    wchar_t chars[TEXT_MAX_CHARS + 1];
    int width; /* in the terminal's columns */
};

/* Decodes by the locale. Whatever takes no room of its own, be it a control code, a mark of direction or a
 * broken character, becomes '?'. Text wider than max_width loses its middle to a '~'. */
void text_make(struct text *text, const char *bytes, int max_width);

#endif
