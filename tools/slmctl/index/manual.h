/* Reading a document, whatever it was saved as, into an outline. */
#ifndef SLMCTL_INDEX_MANUAL_H
#define SLMCTL_INDEX_MANUAL_H

#include "base/error.h"
#include "tools/slmctl/index/outline.h"

/* `path` is absolute, and an error's text does not repeat it. `encoding`, a name that iconv knows, is that of
 * a text file without a byte order mark; UTF-8 if NULL. Free the outline after a failure too. */
int manual_read(struct outline *outline, const char *path, const char *encoding, struct error *err);
bool manual_knows_encoding(const char *encoding);
/* Whether a file of this name is taken from a directory. */
bool manual_knows_extension(const char *path);

#endif
