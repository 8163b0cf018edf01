/* The reader of HTML, over the tree that Gumbo parses as a browser would. */
#include <gumbo.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "base/util.h"
#include "tools/slmctl/index/readers.h"
#include "tools/slmctl/index/table.h"
#include "tools/slmctl/index/text.h"

#define MAX_DEPTH 1000
#define MAX_SPAN 100

struct html {
    struct outline *outline;
    struct buffer line;
    enum line_kind kind; /* of the line */
    bool is_inline;      /* in a cell or a heading, where all is one line */
    bool has_marker;     /* the line has a list's marker, and no more */
};

static void add_node(struct html *h, const GumboNode *node);

static bool is_among(GumboTag tag, const GumboTag *tags, size_t n_tags)
{
    for (size_t i = 0; i < n_tags; i++)
        if (tags[i] == tag)
            return true;
    return false;
}

static bool is_hidden(const GumboElement *element)
{
    static const GumboTag tags[] = { GUMBO_TAG_HEAD, GUMBO_TAG_SCRIPT, GUMBO_TAG_STYLE, GUMBO_TAG_NAV,
                                     GUMBO_TAG_DEL,  GUMBO_TAG_S,      GUMBO_TAG_STRIKE };
    const GumboAttribute *style = gumbo_get_attribute(&element->attributes, "style");
    return is_among(element->tag, tags, COUNT_OF(tags)) || (style && strstr(style->value, "line-through"));
}

static bool is_block(GumboTag tag)
{
    static const GumboTag tags[] = {
        GUMBO_TAG_P,          GUMBO_TAG_DIV,     GUMBO_TAG_UL,         GUMBO_TAG_OL,      GUMBO_TAG_DL,
        GUMBO_TAG_BLOCKQUOTE, GUMBO_TAG_SECTION, GUMBO_TAG_ARTICLE,    GUMBO_TAG_ASIDE,   GUMBO_TAG_HEADER,
        GUMBO_TAG_FOOTER,     GUMBO_TAG_FIGURE,  GUMBO_TAG_FIGCAPTION, GUMBO_TAG_CAPTION, GUMBO_TAG_TABLE,
        GUMBO_TAG_TR,         GUMBO_TAG_HR,      GUMBO_TAG_PRE,        GUMBO_TAG_CENTER,  GUMBO_TAG_ADDRESS,
        GUMBO_TAG_DETAILS,    GUMBO_TAG_MAIN,
    };
    return is_among(tag, tags, COUNT_OF(tags));
}

static bool is_line(GumboTag tag)
{
    static const GumboTag tags[] = { GUMBO_TAG_BR,      GUMBO_TAG_LI,     GUMBO_TAG_DT,
                                     GUMBO_TAG_DD,      GUMBO_TAG_TD,     GUMBO_TAG_TH,
                                     GUMBO_TAG_SUMMARY, GUMBO_TAG_OPTION, GUMBO_TAG_LEGEND };
    return is_among(tag, tags, COUNT_OF(tags));
}

static bool is_heading(GumboTag tag)
{
    return tag >= GUMBO_TAG_H1 && tag <= GUMBO_TAG_H6;
}

static GumboTag tag_of(const GumboNode *node)
{
    return node->type == GUMBO_NODE_ELEMENT ? node->v.element.tag : GUMBO_TAG_UNKNOWN;
}

static size_t count_children(const GumboNode *node)
{
    return node->type == GUMBO_NODE_ELEMENT ? node->v.element.children.length : 0;
}

static const GumboNode *child_at(const GumboNode *node, size_t i)
{
    return node->v.element.children.data[i];
}

static long number_attribute(const GumboNode *node, const char *name, long otherwise)
{
    const GumboAttribute *attribute = gumbo_get_attribute(&node->v.element.attributes, name);
    return attribute ? strtol(attribute->value, NULL, 10) : otherwise;
}

static void end_line(struct html *h, bool ends_paragraph)
{
    if (h->is_inline || h->has_marker) {
        if (h->line.n_bytes > 0 && !text_count_trailing(buffer_slice(&h->line), " "))
            buffer_put(&h->line, " ");
        return;
    }
    if (h->line.n_bytes > 0)
        outline_add(h->outline, h->kind, buffer_slice(&h->line));
    h->line.n_bytes = 0;
    if (ends_paragraph)
        outline_add_blank(h->outline);
}

static void add_text(struct html *h, const char *text)
{
    for (; *text; text++) {
        bool is_space = strchr(" \t\n\f", *text);
        if (h->kind == LINE_CODE && *text == '\n')
            end_line(h, h->line.n_bytes == 0);
        else if (!is_space || h->kind == LINE_CODE)
            buffer_add(&h->line, (struct slice){ text, 1 });
        else if (h->line.n_bytes > 0 && !text_count_trailing(buffer_slice(&h->line), " "))
            buffer_put(&h->line, " ");
        h->has_marker &= is_space;
    }
}

/* The steps of a procedure keep their numbers. */
static void add_children(struct html *h, const GumboNode *node)
{
    bool is_numbered = tag_of(node) == GUMBO_TAG_OL;
    unsigned long number = is_numbered ? (unsigned long)number_attribute(node, "start", 1) : 0;
    for (size_t i = 0; i < count_children(node); i++) {
        const GumboNode *child = child_at(node, i);
        if (tag_of(child) == GUMBO_TAG_LI && !is_hidden(&child->v.element)) {
            char marker[32];
            number = (unsigned long)number_attribute(child, "value", (long)number);
            snprintf(marker, sizeof marker, "%lu. ", number++);
            end_line(h, false);
            buffer_put(&h->line, is_numbered ? marker : "• ");
            h->has_marker = true;
        }
        add_node(h, child);
    }
}

/* The caller frees the result's text. */
static struct buffer inline_text(const GumboNode *node)
{
    struct html inner = { .kind = LINE_TEXT, .is_inline = true };
    add_children(&inner, node);
    return inner.line;
}

static void add_script(struct html *h, const GumboNode *node)
{
    struct buffer text = inline_text(node);
    (tag_of(node) == GUMBO_TAG_SUP ? text_add_raised : text_add_lowered)(&h->line,
                                                                         utf8_trim(buffer_slice(&text)));
    free(text.text);
}

/* A table that holds tables or headings only lays the page out. */
static bool has_structure(const GumboNode *node)
{
    for (size_t i = 0; i < count_children(node); i++) {
        const GumboNode *child = child_at(node, i);
        if (tag_of(child) == GUMBO_TAG_TABLE || is_heading(tag_of(child)) || has_structure(child))
            return true;
    }
    return false;
}

static size_t span_of(const GumboNode *cell, const char *name)
{
    long span = number_attribute(cell, name, 1);
    return span < 1 ? 1 : min_size((size_t)span, MAX_SPAN);
}

/* Returns whether the row has header cells only. */
static bool add_row(struct table *table, size_t row, const GumboNode *node)
{
    bool is_header = true;
    for (size_t i = 0, column = 0; i < count_children(node); i++) {
        const GumboNode *cell = child_at(node, i);
        if (tag_of(cell) != GUMBO_TAG_TD && tag_of(cell) != GUMBO_TAG_TH)
            continue;
        struct buffer buffer = is_hidden(&cell->v.element) ? (struct buffer){ 0 } : inline_text(cell);
        const char *text = table_keep(table, buffer_slice(&buffer));
        free(buffer.text);
        is_header &= tag_of(cell) == GUMBO_TAG_TH || !text[0];
        while (table_cell(table, row, column))
            column++;
        for (size_t n = span_of(cell, "colspan"); n > 0; n--, column++)
            for (size_t down = span_of(cell, "rowspan"); down-- > 0;)
                table_set(table, row + down, column, text);
    }
    return is_header;
}

static void add_table(struct html *h, const GumboNode *node)
{
    struct table table = { 0 };
    size_t n_rows = 0, n_header_rows = 0;
    for (size_t i = 0; i < count_children(node); i++) {
        const GumboNode *part = child_at(node, i);
        if (tag_of(part) == GUMBO_TAG_CAPTION) {
            add_node(h, part);
            continue;
        }
        for (size_t j = 0; j < count_children(part); j++) {
            const GumboNode *row = child_at(part, j);
            if (tag_of(row) != GUMBO_TAG_TR || is_hidden(&row->v.element))
                continue;
            bool is_header = add_row(&table, n_rows, row) || tag_of(part) == GUMBO_TAG_THEAD;
            n_header_rows += n_header_rows == n_rows++ && is_header;
        }
    }
    size_t first = table_first_full_row(&table);
    if (first < n_header_rows || table_has_only_labels(&table, first))
        table_name_columns(&table, first, max_size(first + 1, n_header_rows));
    table_write(&table, h->outline);
    table_free(&table);
}

static void add_element(struct html *h, const GumboNode *node)
{
    GumboTag tag = tag_of(node);
    const GumboAttribute *alt = gumbo_get_attribute(&node->v.element.attributes, "alt");
    if (tag == GUMBO_TAG_SUP || tag == GUMBO_TAG_SUB) {
        add_script(h, node);
    } else if (tag == GUMBO_TAG_IMG && alt) { /* often the signal word of a warning */
        add_text(h, " ");
        add_text(h, alt->value);
        add_text(h, " ");
    } else if (!h->is_inline && tag == GUMBO_TAG_TABLE && !has_structure(node)) {
        h->has_marker = false;
        end_line(h, true);
        add_table(h, node);
    } else if (!h->is_inline && is_heading(tag)) {
        struct buffer text = inline_text(node);
        outline_add(h->outline, LINE_HEADING, buffer_slice(&text))->level = tag - GUMBO_TAG_H1 + 1;
        free(text.text);
    } else if (!h->is_inline && tag == GUMBO_TAG_PRE) {
        h->kind = LINE_CODE;
        add_children(h, node);
        end_line(h, true);
        h->kind = LINE_TEXT;
    } else {
        add_children(h, node);
    }
}

static void add_node(struct html *h, const GumboNode *node)
{
    if (node->type == GUMBO_NODE_TEXT || node->type == GUMBO_NODE_WHITESPACE ||
        node->type == GUMBO_NODE_CDATA)
        add_text(h, node->v.text.text);
    if (node->type != GUMBO_NODE_ELEMENT || is_hidden(&node->v.element))
        return;
    GumboTag tag = tag_of(node);
    bool is_paragraph = is_block(tag) || is_heading(tag);
    if (is_paragraph || is_line(tag))
        end_line(h, is_paragraph);
    add_element(h, node);
    h->has_marker &= tag != GUMBO_TAG_LI;
    if (is_paragraph || is_line(tag))
        end_line(h, is_paragraph);
}

static bool is_deeper(const GumboNode *node, size_t depth)
{
    for (size_t i = 0; i < count_children(node); i++)
        if (depth == 0 || is_deeper(child_at(node, i), depth - 1))
            return true;
    return false;
}

int read_html(struct outline *outline, const char *text, struct error *err)
{
    GumboOptions options = kGumboDefaultOptions;
    options.max_errors = 0;
    GumboOutput *output = gumbo_parse_with_options(&options, text, strlen(text));
    bool is_too_deep = is_deeper(output->root, MAX_DEPTH);
    struct html h = { .outline = outline, .kind = LINE_TEXT };
    if (!is_too_deep)
        add_node(&h, output->root);
    end_line(&h, false);
    free(h.line.text);
    gumbo_destroy_output(&options, output);
    return is_too_deep
               ? error_set(err, ERR_UNSUPPORTED, "its elements are nested more than %d deep", MAX_DEPTH)
               : 0;
}
