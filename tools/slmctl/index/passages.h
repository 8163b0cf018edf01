/* Cutting a document into passages. None spans a heading or a page, and each fits a struct passage. */
#ifndef SLMCTL_INDEX_PASSAGES_H
#define SLMCTL_INDEX_PASSAGES_H

#include "daemon/search/documents.h"
#include "tools/slmctl/index/outline.h"

/* passage->document is not filled in, and pages count from 1. A failure ends the cutting. */
typedef int passage_sink(void *context, const struct passage *passage, struct error *err);

int passages_cut(const struct outline *outline, passage_sink *sink, void *context, struct error *err);

#endif
