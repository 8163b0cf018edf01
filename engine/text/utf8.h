/* Checking UTF-8. */
#ifndef SLM_TEXT_UTF8_H
#define SLM_TEXT_UTF8_H

#include <stddef.h>

/* The length of the longest valid prefix: n_bytes if all of the text is valid. */
size_t utf8_valid_bytes(const char *text, size_t n_bytes);

#endif
