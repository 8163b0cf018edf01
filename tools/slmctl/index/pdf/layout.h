/* Putting a page's words in the order in which a person reads them. */
#ifndef SLMCTL_INDEX_PDF_LAYOUT_H
#define SLMCTL_INDEX_PDF_LAYOUT_H

#include "tools/slmctl/index/pdf/tables.h"

/* What one page tells about the next. Zero it, and set the outline. */
struct layout {
    struct outline *outline;
    const struct page *page;
    size_t bytes_by_size[2 * UINT8_MAX]; /* of running text, in half points */
    float body_size;
    struct page_table last_table;
    uint32_t last_table_page;
    bool has_text_since_table; /* other than running headers and footers */
};

/* Adds the page's lines to the outline, and reorders its words. */
void layout_add_page(struct layout *layout, const struct page *page);
void layout_free(struct layout *layout);

#endif
