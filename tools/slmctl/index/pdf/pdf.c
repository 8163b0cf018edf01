/* The reader of PDF. It takes one page at a time, and judges whether the file's text can be trusted. */
#include <ctype.h>
#include <stdlib.h>

#include "base/util.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/index/pdf/layout.h"
#include "tools/slmctl/index/readers.h"
#include "tools/slmctl/index/text.h"

#define PROGRESS_MS 2000
#define MIN_JUDGED_BYTES 80

struct quality {
    uint32_t n_bare, n_garbled; /* pages */
    uint32_t first_bare, first_garbled;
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
            n_odd += is_unreadable || (at > 0 && strchr("!\"#$%&'()*+", c) && c != word.text[at - 1]);
            n_foreign += c >= 0xC0;
            n_letters += is_spelt && isalpha(c);
            n_vowels += is_spelt && strchr("aeiouy", tolower(c));
        }
    }
    return (n_characters >= MIN_JUDGED_BYTES / 4 && 3 * n_odd > n_characters) ||
           (n_letters >= MIN_JUDGED_BYTES && 2 * n_letters > n_characters && 10 * n_foreign < n_letters &&
            4 * n_vowels < n_letters);
}

static void add_page(struct layout *layout, struct quality *quality, struct mark *marks, size_t n_marks)
{
    struct page page;
    uint32_t number = ++layout->outline->n_pages;
    page_read(&page, marks, n_marks);
    if (!has_letters(buffer_slice(&page.text)) && quality->n_bare++ == 0)
        quality->first_bare = number;
    if (is_garbled(&page) && quality->n_garbled++ == 0)
        quality->first_garbled = number;
    layout_add_page(layout, &page);
    page_free(&page);
}

static int judge(struct outline *outline, const struct quality *quality, struct error *err)
{
    uint32_t n_pages = outline->n_pages;
    if (n_pages == 0)
        return error_set(err, ERR_INVALID, "this is a broken PDF: it has no pages");
    if (quality->n_bare == n_pages)
        return error_set(
            err, ERR_UNSUPPORTED,
            "this is a scanned PDF without text; run OCR on it first, for example with ocrmypdf");
    if (5 * quality->n_garbled > n_pages - quality->n_bare)
        return error_set(err, ERR_UNSUPPORTED,
                         "this PDF has a garbled font, whose text is not what page %u shows; run OCR on it "
                         "first, for example with ocrmypdf --force-ocr",
                         quality->first_garbled);
    int n_bytes = 0;
    if (quality->n_garbled > 0)
        n_bytes = snprintf(outline->warning, sizeof outline->warning,
                           "%u of its pages, from page %u, may have a garbled font; if so, run OCR on it",
                           quality->n_garbled, quality->first_garbled);
    if (10 * quality->n_bare > n_pages) /* a few blank pages are usual */
        snprintf(outline->warning + n_bytes, sizeof outline->warning - (size_t)n_bytes,
                 "%s%u of its %u pages have no text, from page %u; if they are scanned, run OCR on it",
                 n_bytes ? "; " : "", quality->n_bare, n_pages, quality->first_bare);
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
    double shown_ms = monotonic_ms();
    for (size_t n_marks = 0; poppler_next(&poppler, &mark);) {
        marks = alloc_grow(marks, n_marks, sizeof mark);
        marks[n_marks++] = mark;
        if (mark.kind != MARK_PAGE_END)
            continue;
        add_page(&layout, &quality, marks, n_marks);
        n_marks = 0;
        if (monotonic_ms() - shown_ms >= PROGRESS_MS) {
            cli_remark("reading %s: page %u of %u", basename(path), outline->n_pages, mark.code);
            shown_ms = monotonic_ms();
        }
    }
    free(marks);
    layout_free(&layout);
    if (poppler_close(&poppler, err) < 0 || judge(outline, &quality, err) < 0)
        return -1;
    outline_mark_furniture(outline);
    outline_mark_headings(outline);
    return 0;
}
