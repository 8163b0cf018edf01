/* The words that any question has, and that say nothing of its subject. */
#ifndef SLMD_SEARCH_COMMON_WORDS_H
#define SLMD_SEARCH_COMMON_WORDS_H

#include <stdbool.h>

/* All take terms as terms_scan yields them. */
bool is_common_word(const char *word);
bool is_common_character(const char *character);
/* "error", "fault" and the like, which beside a code are as good as common. */
bool is_code_label(const char *term);

#endif
