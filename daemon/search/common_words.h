/* The words that any question has, and that say nothing of its subject. */
#ifndef SLMD_SEARCH_COMMON_WORDS_H
#define SLMD_SEARCH_COMMON_WORDS_H

#include <stdbool.h>

/* All take terms as terms_scan yields them. */
bool is_common_word(const char *word);
bool is_english_word(const char *word); /* of the common ones */
bool is_common_character(const char *character);
/* "error", "fault" and the like, which beside a code are as good as common. */
bool is_code_label(const char *term);
/* "fault", "shows" and the like: a code that follows one is what the question is about. */
bool announces_code(const char *term);
/* Of a well-known maker of a plant's equipment. */
bool is_make(const char *word);
/* A day or a month, which has a capital and yet names no product. */
bool is_date_word(const char *word);

#endif
