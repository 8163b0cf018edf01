/* The reader of PDF. It takes one page at a time, and judges whether the file's text can be trusted. */
#include <ctype.h>
#include <stdlib.h>

#include "tools/slmctl/cli.h"
#include "tools/slmctl/index/pdf/layout.h"
#include "tools/slmctl/index/readers.h"
#include "tools/slmctl/index/text.h"

#define MIN_JUDGED_BYTES 80

struct pages {
    uint32_t count, first;
};

struct quality {
    struct pages bare, garbled, damaged;
};

/* A scanner may stamp a page number on what is otherwise a picture. */
static bool has_letters(struct slice text)
{
    for (size_t i = 0; i < text.n_bytes; i++)
        if ((unsigned char)text.text[i] >= 'A')
            return true;
    return false;
}

/* A font without a true map to Unicode gives unknown characters, a jumble of signs, or the wrong letters.
 * Those have few vowels, where languages in Latin script have a third or more. */
static bool is_garbled(const struct page *page)
{
    size_t n_characters = 0, n_odd = 0, n_letters = 0, n_vowels = 0, n_foreign = 0;
    for (size_t i = 0; i < page->words.n_words; i++) {
        struct slice word = page_word_text(page, &page->words.first[i]);
        bool is_spelt = word.n_bytes >= 3 && !text_has_digit(word);
        for (size_t at = 0; at < word.n_bytes; at++) {
            unsigned char c = (unsigned char)word.text[at];
            bool is_unreadable = strncmp(word.text + at, UNREADABLE, 3) == 0;
            n_characters += (c & 0xC0) != 0x80;
            n_odd +=
                is_unreadable || (at > 0 && strchr("!\"#$%&'()*+", c) && word.text[at] != word.text[at - 1]);
            n_foreign += c >= 0xC0;
            n_letters += is_spelt && isalpha(c);
            n_vowels += is_spelt && strchr("aeiouy", tolower(c));
        }
    }
    return (n_characters >= MIN_JUDGED_BYTES / 4 && 3 * n_odd > n_characters) ||
           (n_letters >= MIN_JUDGED_BYTES && 2 * n_letters > n_characters && 10 * n_foreign < n_letters &&
            4 * n_vowels < n_letters);
}

static void count_page(struct pages *pages, bool counts, uint32_t number)
{
    if (counts && pages->count++ == 0)
        pages->first = number;
}

static void add_page(struct layout *layout, struct quality *quality, struct mark *marks, size_t n_marks)
{
    struct page page;
    uint32_t number = ++layout->outline->n_pages;
    bool is_damaged = false;
    for (size_t i = 0; i < n_marks; i++)
        is_damaged |= marks[i].kind == MARK_DAMAGE;
    page_read(&page, marks, n_marks);
    count_page(&quality->bare, !has_letters(buffer_slice(&page.text)), number);
    count_page(&quality->garbled, is_garbled(&page), number);
    count_page(&quality->damaged, is_damaged, number);
    layout_add_page(layout, &page);
    page_free(&page);
}

static void warn(struct outline *outline, struct pages pages, const char *complaint)
{
    size_t n_bytes = strlen(outline->warning);
    if (pages.count > 0)
        snprintf(outline->warning + n_bytes, sizeof outline->warning - n_bytes,
                 "%s%u of its %u pages %s (the first is page %u)", n_bytes ? "; " : "", pages.count,
                 outline->n_pages, complaint, pages.first);
}

static int judge(struct outline *outline, const struct quality *quality, struct error *err)
{
    uint32_t n_with_text = outline->n_pages - quality->bare.count;
    if (n_with_text == 0 && (outline->n_pages == 0 || quality->damaged.count > 0))
        return error_set(err, ERR_INVALID, "this is a broken PDF: none of its pages can be read");
    if (n_with_text == 0)
        return error_set(
            err, ERR_UNSUPPORTED,
            "this is a scanned PDF without text; run OCR on it first, for example with ocrmypdf");
    if (5 * quality->garbled.count > n_with_text)
        return error_set(err, ERR_UNSUPPORTED,
                         "this PDF has a garbled font, whose text is not what page %u shows; run OCR on it "
                         "first, for example with ocrmypdf --force-ocr",
                         quality->garbled.first);
    warn(outline, quality->damaged, "are damaged, and text may be missing");
    warn(outline, quality->garbled, "seem to have a garbled font, which OCR would mend");
    if (10 * quality->bare.count > outline->n_pages) /* a few blank pages are usual */
        warn(outline, quality->bare, "have no text; if they are scanned, run OCR on it");
    return 0;
}

int read_pdf(struct outline *outline, const char *path, struct error *err)
{
    struct poppler poppler;
    if (poppler_open(&poppler, path, err) < 0)
        return -1;
    *outline = (struct outline){ .has_pages = true };
    struct layout layout = { .outline = outline };
    struct quality quality = { 0 };
    struct mark *marks = NULL, mark;
    for (size_t n_marks = 0; poppler_next(&poppler, &mark);) {
        marks = alloc_grow(marks, n_marks, sizeof mark);
        marks[n_marks++] = mark;
        if (mark.kind != MARK_PAGE_END)
            continue;
        add_page(&layout, &quality, marks, n_marks);
        n_marks = 0;
        if (cli_progress_is_due())
            cli_remark("reading %s: page %u of %u", basename(path), outline->n_pages, mark.code);
    }
    free(marks);
    layout_free(&layout);
    if (poppler_close(&poppler, err) < 0 || judge(outline, &quality, err) < 0)
        return -1;
    outline_mark_furniture(outline);
    outline_mark_headings(outline);
    return 0;
}
