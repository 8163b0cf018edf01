/* Sorting a page's words into lines, and writing a line as text. */
#include <math.h>
#include <stdlib.h>

#include "tools/slmctl/index/pdf/page.h"
#include "tools/slmctl/index/text.h"

/* In multiples of the type's size. */
#define COLUMN_GAP 0.9f
#define SPACE 0.12f

static int compare_baselines(const void *first, const void *second)
{
    const struct word *a = first, *b = second;
    return (a->baseline > b->baseline) - (a->baseline < b->baseline);
}

static int compare_lefts(const void *first, const void *second)
{
    const struct word *a = first, *b = second;
    return a->box.left != b->box.left ? (a->box.left > b->box.left) - (a->box.left < b->box.left)
                                      : (a->at > b->at) - (a->at < b->at);
}

/* Raised and lowered text belongs to the line. */
static bool shares_line(const struct word *a, const struct word *b)
{
    float reach = fminf(0.52f * fmaxf(a->size, b->size), 0.85f * fminf(a->size, b->size));
    return !a->table && !b->table && fabsf(a->baseline - b->baseline) < reach;
}

size_t words_split_lines(struct words words, struct words **lines)
{
    size_t n_lines = 0;
    *lines = alloc_check(calloc(words.n_words + 1, sizeof **lines));
    if (words.n_words > 0)
        qsort(words.first, words.n_words, sizeof *words.first, compare_baselines);
    for (size_t first = 0, end; first < words.n_words; first = end) {
        const struct word *largest = &words.first[first];
        for (end = first + 1; end < words.n_words && shares_line(largest, &words.first[end]); end++)
            if (words.first[end].size > largest->size)
                largest = &words.first[end];
        qsort(words.first + first, end - first, sizeof *words.first, compare_lefts);
        (*lines)[n_lines++] = (struct words){ words.first + first, end - first };
    }
    return n_lines;
}

struct words words_take(struct words *words, bool (*test)(const struct word *word, const void *context),
                        const void *context)
{
    struct words taken = { words->first, 0 };
    for (size_t i = 0; i < words->n_words; i++) {
        struct word word = words->first[i];
        if (test(&word, context)) {
            words->first[i] = words->first[taken.n_words];
            words->first[taken.n_words++] = word;
        }
    }
    *words = (struct words){ words->first + taken.n_words, words->n_words - taken.n_words };
    return taken;
}

struct box box_union(struct box a, struct box b)
{
    return (struct box){ fminf(a.left, b.left), fminf(a.top, b.top), fmaxf(a.right, b.right),
                         fmaxf(a.bottom, b.bottom) };
}

struct box words_box(struct words words)
{
    struct box box = words.first->box;
    for (size_t i = 1; i < words.n_words; i++)
        box = box_union(box, words.first[i].box);
    return box;
}

/* By Boyer and Moore's vote, with a voice for each byte. */
const struct word *words_main(struct words line)
{
    const struct word *leader = line.first;
    long lead = 0;
    for (const struct word *word = line.first; word < line.first + line.n_words; word++) {
        lead += fabsf(word->size - leader->size) < 0.3f ? (long)word->n_bytes : -(long)word->n_bytes;
        if (lead < 0) {
            leader = word;
            lead = -lead;
        }
    }
    return leader;
}

bool words_are_bold(struct words words)
{
    size_t n_bold = 0, n_all = 0;
    for (size_t i = 0; i < words.n_words; i++) {
        n_bold += words.first[i].is_bold ? words.first[i].n_bytes : 0;
        n_all += words.first[i].n_bytes;
    }
    return 8 * n_bold > 7 * n_all;
}

float words_gap_above(const struct words *line)
{
    return (words_box(line[0]).top - words_box(line[-1]).bottom) /
           fminf(words_main(line[0])->size, words_main(line[-1])->size);
}

bool word_follows_gap(const struct word *word)
{
    return word->box.left - word[-1].box.right > COLUMN_GAP * fmaxf(word->size, word[-1].size);
}

/* 1 if the word is raised beside the base, -1 if it is lowered, else 0. */
static int shift_of(const struct word *word, const struct word *base)
{
    float rise = (base->baseline - word->baseline) / base->size,
          gap = (word->box.left - word[-1].box.right) / base->size;
    if (word->size < 0.9f * base->size && gap < 0.5f)
        return rise > 0.17f ? 1 : rise < -0.1f ? -1 : 0;
    return word->size < 1.05f * base->size && gap < SPACE && rise > 0.25f;
}

static const char *space_before(const struct word *word)
{
    bool is_apart = word->box.left - word[-1].box.right > SPACE * fmaxf(word->size, word[-1].size) ||
                    word->box.left < word[-1].box.right - 0.5f * word->size;
    return word_follows_gap(word)                                                        ? "  "
           : is_apart || word[-1].ends_with_space || word->is_aside || word[-1].is_aside ? " "
                                                                                         : "";
}

void page_write_line(const struct page *page, struct words line, struct buffer *text)
{
    const struct word *base = line.first, *end = line.first + line.n_words;
    struct buffer shifted = { 0 };
    buffer_add(text, page_word_text(page, base));
    for (const struct word *word = base + 1; word < end; shifted.n_bytes = 0) {
        int shift = shift_of(word, base);
        buffer_put(text, space_before(word));
        if (shift == 0) {
            buffer_add(text, page_word_text(page, base = word++));
            continue;
        }
        do {
            buffer_put(&shifted, shifted.n_bytes ? space_before(word) : "");
            buffer_add(&shifted, page_word_text(page, word++));
        } while (word < end && shift_of(word, base) == shift);
        (shift > 0 ? text_add_raised : text_add_lowered)(text, buffer_slice(&shifted));
    }
    free(shifted.text);
}

/* A line that starts with a number or a bullet keeps its break, so that two values do not read as one. */
void page_write_wrapped(const struct page *page, struct words line, struct buffer *cell)
{
    struct slice next = page_word_text(page, line.first), before = buffer_slice(cell);
    if (before.n_bytes > 0 && !text_continues_word(before, next))
        buffer_put(cell, text_count_leading(next, TEXT_LETTERS "([") ? " " : "\n ");
    page_write_line(page, line, cell);
}
