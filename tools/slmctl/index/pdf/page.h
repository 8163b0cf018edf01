/* A PDF's page as words and ruled lines, turned so that most of its text reads from left to right. */
#ifndef SLMCTL_INDEX_PDF_PAGE_H
#define SLMCTL_INDEX_PDF_PAGE_H

#include "tools/slmctl/alloc.h"
#include "tools/slmctl/index/pdf/poppler.h"

#define UNREADABLE "\xEF\xBF\xBD" /* stands for a character whose font does not say what it is */

struct word {
    struct box box;
    float baseline, size;
    size_t at, n_bytes; /* in the page's text */
    bool is_bold;
    bool ends_with_space;
    bool is_aside;            /* it stands across the other text: turned, or part of a stamp */
    struct page_table *table; /* if not NULL, this is no word but holds the place of a ruled table */
};

/* Some of the page's words, side by side in memory. */
struct words {
    struct word *first;
    size_t n_words;
};

struct rules {
    struct box *boxes; /* from top to bottom, or from left to right */
    size_t n_rules;
};

struct page {
    float width, height;
    struct words words; /* without those that are struck out */
    struct buffer text;
    struct rules level, upright;
};

/* `marks` ends with MARK_PAGE_END, and is changed. */
void page_read(struct page *page, struct mark *marks, size_t n_marks);
void page_free(struct page *page);

static inline struct slice page_word_text(const struct page *page, const struct word *word)
{
    return (struct slice){ page->text.text + word->at, word->n_bytes };
}

/* Sorts the words into lines from top to bottom, each from left to right. The caller frees *lines. */
size_t words_split_lines(struct words words, struct words **lines);
/* Moves those that pass the test to the front, and takes them off `words`. */
struct words words_take(struct words *words, bool (*test)(const struct word *word, const void *context),
                        const void *context);
struct box box_union(struct box a, struct box b);
struct box words_box(struct words words);
/* The word that has the line's usual type. */
const struct word *words_main(struct words line);
bool words_are_bold(struct words words);
/* To the line before it in the array, in multiples of the type's size. */
float words_gap_above(const struct words *line);
/* Whether a gap as between two columns lies before the word, which is not its line's first. */
bool word_follows_gap(const struct word *word);

/* Adds a line, in which two spaces stand for a wide gap. */
void page_write_line(const struct page *page, struct words line, struct buffer *text);
/* Adds a line to the text of a cell. */
void page_write_wrapped(const struct page *page, struct words line, struct buffer *cell);

#endif
