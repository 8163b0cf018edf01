/* The byte order mark with which Windows may start a UTF-8 text. */
#ifndef SLM_BASE_BOM_H
#define SLM_BASE_BOM_H

#include <string.h>

/* How many bytes to skip at the start of a text: those of its mark, or 0. */
static inline size_t bom_bytes(const void *text, size_t n_bytes)
{
    return n_bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

#endif
