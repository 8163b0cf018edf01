/* Whether an answer says what a case expects. */
#ifndef SLMCTL_SCORE_PHRASE_H
#define SLMCTL_SCORE_PHRASE_H

#include <stdbool.h>

/* Whether the text holds the phrase, in any case, and not just as part of a longer word or number. After a
 * final '*' the phrase's last word may go on. Both are valid UTF-8. */
bool phrase_is_in(const char *phrase, const char *text);

#endif
