/* How far a name is from the one that was meant. */
#ifndef SLM_BASE_SPELLING_H
#define SLM_BASE_SPELLING_H

#include <stddef.h>

/* The edits that turn a into b, ignoring case; swapping two neighbours is one. SIZE_MAX if b has 64 bytes or
 * more. */
size_t spelling_distance(const char *a, const char *b);

#endif
