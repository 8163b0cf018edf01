/* A reader for each type of document. Each adds to an empty outline, and takes text that text_clean has left.
 */
#ifndef SLMCTL_INDEX_READERS_H
#define SLMCTL_INDEX_READERS_H

#include "base/error.h"
#include "tools/slmctl/index/outline.h"

void read_plain(struct outline *outline, const char *text);
void read_markdown(struct outline *outline, const char *text);
int read_csv(struct outline *outline, const char *text, struct error *err);
int read_html(struct outline *outline, const char *text, struct error *err);
int read_pdf(struct outline *outline, const char *path, struct error *err);

#endif
