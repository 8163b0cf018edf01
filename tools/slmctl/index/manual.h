/* Reading a document, whatever it was saved as, into clean text. */
#ifndef SLMCTL_INDEX_MANUAL_H
#define SLMCTL_INDEX_MANUAL_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "base/util.h"

#define MANUAL_MAX_BYTES (128 * MIB) /* of one document's text */

struct manual {
    char *text; /* UTF-8 with a NUL after it; its only control characters are '\t', '\n' and '\f' */
    size_t n_bytes;
    bool is_markdown;
    bool has_pages;    /* which '\f' ends */
    char warning[256]; /* what was left out, or "" */
};

/* `path` is absolute, and an error's text does not repeat it. `encoding`, a name that iconv knows, is
 * that of a text file without a byte order mark; UTF-8 if NULL. The caller frees manual->text, after a
 * failure too. */
int manual_read(struct manual *manual, const char *path, const char *encoding, struct error *err);
bool manual_knows_encoding(const char *encoding);

/* Part of manual_read. It leaves control characters in. */
int manual_extract_pdf(struct manual *manual, const char *path, struct error *err);

#endif
