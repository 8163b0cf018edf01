/* From Poppler's marks to words and rules. Lengths are in points, or in multiples of the type's size. */
#include "tools/slmctl/index/pdf/page.h"

#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/util.h"

#define SAME_RULE_POINTS 2.0f
#define MIN_RULE_POINTS 5.0f
#define STAMP_SIZE 2.5f /* times the size of the text under it */

/* Word puts the Symbol font's characters at U+F020 and up. These are they, as Adobe has encoded them. */
static const uint16_t symbol_low[] = u" !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_"
                                     u"‾αβχδεφγηιϕκλµνοπθρστυϖωξψζ{|}∼";
static const uint16_t symbol_high[] =
    u"€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑";

static uint32_t private_character(uint32_t code, unsigned traits)
{
    uint32_t n = code - 0xF000;
    if (traits & FONT_SYMBOL && n - 0x20 < COUNT_OF(symbol_low) - 1)
        return symbol_low[n - 0x20];
    if (traits & FONT_SYMBOL && n - 0xA0 < COUNT_OF(symbol_high) - 1)
        return symbol_high[n - 0xA0];
    if (traits & FONT_DINGBATS && n - 0xFB < 4)
        return u"✗✓☒☑"[n - 0xFB];
    if (traits & FONT_DINGBATS && (n == 0xE0 || n == 0xE8))
        return u'→';
    return n == 0x20 ? ' ' : traits & FONT_DINGBATS || n == 0xB7 ? u'•' : 0xFFFD;
}

/* What is printed is never dropped: a soft hyphen shows as a hyphen, and an unknown character as a mark. */
static uint32_t printed_character(const struct mark *mark)
{
    utf8proc_category_t category = utf8proc_category((int32_t)mark->code);
    if (mark->code == '\n' || mark->code == '\t' || category == UTF8PROC_CATEGORY_ZS)
        return mark->code == '\n' ? '\n' : ' ';
    if (category == UTF8PROC_CATEGORY_CO)
        return private_character(mark->code, mark->font_traits);
    if (category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_ZL ||
        category == UTF8PROC_CATEGORY_ZP)
        return 0xFFFD;
    return mark->code == 0xAD || mark->code == u'‐' || mark->code == u'‑' ? '-' : mark->code;
}

static void add_character(struct buffer *text, uint32_t code)
{
    static const char *const ligatures[] = { "ff", "fi", "fl", "ffi", "ffl", "st", "st" };
    utf8proc_uint8_t bytes[5] = { 0 };
    utf8proc_encode_char((int32_t)code, bytes);
    buffer_put(text, code - u'ﬀ' < COUNT_OF(ligatures) ? ligatures[code - u'ﬀ'] : (const char *)bytes);
}

static bool is_printed(const struct mark *mark)
{
    return mark->kind == MARK_CHARACTER && mark->code != ' ' && mark->code != '\n';
}

/* Quarter turns clockwise from left to right, as one character follows the other; -1 if that does not show.
 */
static int direction_of(const struct mark *mark)
{
    const struct box *a = &mark[0].box, *b = &mark[1].box;
    if (!is_printed(&mark[0]) || !is_printed(&mark[1]))
        return -1;
    if (a->top == b->top && a->bottom == b->bottom)
        return b->left >= a->left ? 0 : 2;
    if (a->left == b->left && a->right == b->right)
        return b->top > a->top ? 1 : 3;
    return -1;
}

static void turn_upright(struct mark *marks, size_t n_marks)
{
    size_t counts[4] = { 0 };
    int most = 0;
    for (size_t i = 0; i + 1 < n_marks; i++) {
        int direction = direction_of(&marks[i]);
        if (direction >= 0 && ++counts[direction] > counts[most])
            most = direction;
    }
    for (; most > 0; most--) {
        float width = marks[n_marks - 1].box.right;
        for (struct mark *mark = marks; mark < marks + n_marks; mark++)
            mark->box = (struct box){ mark->box.top, width - mark->box.right, mark->box.bottom,
                                      width - mark->box.left };
    }
}

static int compare_level(const void *first, const void *second)
{
    const struct box *a = first, *b = second;
    return a->top != b->top ? (a->top > b->top) - (a->top < b->top)
                            : (a->left > b->left) - (a->left < b->left);
}

static struct box transposed(struct box box)
{
    return (struct box){ box.top, box.left, box.bottom, box.right };
}

/* Of level rules. A table's lines are often drawn cell by cell. */
static void join_rules(struct rules *rules)
{
    struct box *boxes = rules->boxes;
    qsort(boxes, rules->n_rules, sizeof *boxes, compare_level);
    for (size_t i = 1; i < rules->n_rules; i++)
        if (boxes[i].top - boxes[i - 1].top < SAME_RULE_POINTS)
            boxes[i].top = boxes[i].bottom = boxes[i - 1].top;
    qsort(boxes, rules->n_rules, sizeof *boxes, compare_level);
    size_t n_kept = 0;
    for (size_t i = 0; i < rules->n_rules;) {
        struct box rule = boxes[i++];
        for (; i < rules->n_rules && boxes[i].top == rule.top &&
               boxes[i].left < rule.right + 1.5f * SAME_RULE_POINTS;
             i++)
            rule.right = fmaxf(rule.right, boxes[i].right);
        if (rule.right - rule.left >= MIN_RULE_POINTS)
            boxes[n_kept++] = rule;
    }
    rules->n_rules = n_kept;
}

static void read_rules(struct rules *rules, const struct mark *marks, size_t n_marks, bool is_upright)
{
    for (const struct mark *mark = marks; mark < marks + n_marks; mark++) {
        struct box box = is_upright ? transposed(mark->box) : mark->box;
        if (mark->kind != MARK_RULE || box.top != box.bottom)
            continue;
        rules->boxes = alloc_grow(rules->boxes, rules->n_rules, sizeof *rules->boxes);
        rules->boxes[rules->n_rules++] = box;
    }
    if (rules->n_rules > 0)
        join_rules(rules);
    for (size_t i = 0; is_upright && i < rules->n_rules; i++)
        rules->boxes[i] = transposed(rules->boxes[i]);
}

/* Fonts differ in how far their boxes reach, and those for mathematics reach far below. */
static void place_word(struct word *word)
{
    float height = word->box.bottom - word->box.top;
    word->baseline =
        height > 1.6f * word->size ? word->box.top + 0.77f * word->size : word->box.bottom - 0.22f * height;
    word->box.top = word->baseline - 0.75f * word->size;
    word->box.bottom = word->baseline + 0.2f * word->size;
}

/* Poppler takes single characters with gaps between them for a spaced word, which would make "1 2" twelve. */
static bool continues_word(const struct mark *mark)
{
    bool has_digit = mark->code - '0' < 10 || mark[-1].code - '0' < 10;
    return direction_of(mark - 1) == 0 && fabsf(mark->size - mark[-1].size) < 0.1f &&
           mark->box.left - mark[-1].box.right < (has_digit ? 0.15f : 0.3f) * mark->size;
}

/* Turned text is one word up to the end of its line. Returns the mark after the word. */
static const struct mark *add_word(struct page *page, const struct mark *first)
{
    struct word word = { .box = first->box,
                         .size = fmaxf(first->size, 1),
                         .at = page->text.n_bytes,
                         .is_bold = first->font_traits & FONT_BOLD,
                         .is_aside = direction_of(first) % 2 == 1 };
    const struct mark *mark = first;
    do {
        add_character(&page->text, mark->code);
        if (mark->code != ' ')
            word.box = box_union(word.box, mark->box);
        mark++;
    } while (word.is_aside ? mark->kind == MARK_CHARACTER && mark->code != '\n' : continues_word(mark));
    word.n_bytes = page->text.n_bytes - word.at;
    word.ends_with_space = mark->code == ' ';
    word.baseline = (word.box.top + word.box.bottom) / 2;
    if (!word.is_aside)
        place_word(&word);
    page->words.first = alloc_grow(page->words.first, page->words.n_words, sizeof word);
    page->words.first[page->words.n_words++] = word;
    return mark;
}

static bool is_crossed(const struct word *word, const void *context)
{
    const struct box *line = context;
    float height = (word->baseline - line->top) / word->size, slack = 0.35f * word->size;
    return !word->is_aside && height > 0.14f && height < 0.48f && line->left < word->box.left + slack &&
           line->right > word->box.right - slack && line->left < word->box.right &&
           line->right > word->box.left;
}

/* A drawn line strikes words out only if it ends with them; a longer one belongs to a table or a figure. */
static void strike_out(struct page *page, struct box line, bool is_drawn)
{
    struct words *words = &page->words;
    struct box struck = { INFINITY, 0, -INFINITY, 0 };
    float size = 0;
    for (const struct word *word = words->first; word < words->first + words->n_words; word++)
        if (is_crossed(word, &line)) {
            struck = box_union(struck, word->box);
            size = word->size;
        }
    if (size == 0 ||
        (is_drawn && (struck.left - line.left > 0.7f * size || line.right - struck.right > 0.7f * size)))
        return;
    size_t n_kept = 0;
    for (size_t i = 0; i < words->n_words; i++)
        if (!is_crossed(&words->first[i], &line))
            words->first[n_kept++] = words->first[i];
    words->n_words = n_kept;
}

static bool overlap(struct box a, struct box b)
{
    return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

/* A stamp such as DRAFT is far larger than the text that it lies across. All in its size belongs to it. */
static void set_stamps_aside(struct words words)
{
    struct word *end = words.first + words.n_words;
    float min_size = STAMP_SIZE * words_main(words)->size;
    for (struct word *large = words.first; large < end; large++) {
        bool is_stamp = false;
        for (const struct word *word = words.first; large->size > min_size && !large->is_aside && word < end;
             word++)
            is_stamp |= STAMP_SIZE * word->size < large->size && overlap(word->box, large->box);
        for (struct word *word = words.first; is_stamp && word < end; word++)
            word->is_aside |= fabsf(word->size - large->size) < 0.1f;
    }
}

void page_read(struct page *page, struct mark *marks, size_t n_marks)
{
    for (struct mark *mark = marks; mark < marks + n_marks; mark++)
        if (mark->kind == MARK_CHARACTER)
            mark->code = printed_character(mark);
    turn_upright(marks, n_marks);
    const struct mark *end = &marks[n_marks - 1];
    *page = (struct page){ .width = end->box.right, .height = end->box.bottom };
    for (const struct mark *mark = marks; mark < end;)
        mark = is_printed(mark) ? add_word(page, mark) : mark + 1;
    if (page->words.n_words == 0)
        return;
    set_stamps_aside(page->words);
    read_rules(&page->level, marks, n_marks, false);
    read_rules(&page->upright, marks, n_marks, true);
    for (size_t i = 0; i < page->level.n_rules; i++)
        strike_out(page, page->level.boxes[i], true);
    for (const struct mark *mark = marks; mark < end; mark++) {
        float middle = (mark->box.top + mark->box.bottom) / 2;
        if (mark->kind == MARK_STRIKE)
            strike_out(page, (struct box){ mark->box.left, middle, mark->box.right, middle }, false);
    }
}

void page_free(struct page *page)
{
    free(page->words.first);
    free(page->text.text);
    free(page->level.boxes);
    free(page->upright.boxes);
}
