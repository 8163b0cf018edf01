/* Gathers the text under each heading, and cuts it into pieces of even size where that hurts least. */
#include "tools/slmctl/index/passages.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "base/util.h"
#include "tools/slmctl/index/text.h"

/* About 250 tokens of English, so that a passage, a question and an answer fit the shortest context. */
#define MAX_BYTES 1000
#define MAX_ROWS_BYTES 700 /* rows have more tokens for their bytes, and a question is about one of them */
#define MAX_KEY_BYTES 100
_Static_assert(MAX_BYTES + MAX_KEY_BYTES + 2 < PASSAGE_TEXT_BYTES, "a passage must fit");
#define MAX_DEPTH 8
#define MAX_DOUBTFUL_PAGES 10
#define MIN_LEADER 12 /* characters; fewer may be a code, such as a display's "----" */
#define PATH_SEPARATOR " > "

/* How good a place is for a cut. */
enum seam {
    SEAM_NONE,
    SEAM_CHARACTER,
    SEAM_WORD,
    SEAM_LINE,
    SEAM_SENTENCE,
    SEAM_PARAGRAPH, /* one that is no sentence may be the title of the next */
    SEAM_SENTENCE_AND_LINE,
    SEAM_SENTENCE_AND_PARAGRAPH
};

struct cutter {
    passage_sink *sink;
    void *context;
    struct passage passage; /* its page and section are those of the text */
    const struct line *headings[MAX_DEPTH];
    size_t depth;
    struct buffer text; /* gathered since the last heading or page */
    bool has_body;      /* it is more than headings and margins */
    bool has_rows;
    enum line_kind last_kind;
    struct buffer caption; /* of the table that is being gathered */
    uint32_t margin;       /* the smallest indent in this paragraph so far */
};

static bool ends_with(struct slice text, const char *end)
{
    return text.n_bytes >= strlen(end) && slice_is(slice_from(text, text.n_bytes - strlen(end)), end);
}

/* Between text[at - 1] and text[at]. */
static enum seam seam_at(struct slice text, size_t at)
{
    struct slice before = { text.text, at }, after = slice_from(text, at);
    char last = text.text[at - 1], next = after.text[0];
    if ((next & 0xC0) == 0x80 || last == ' ' || last == '\n')
        return SEAM_NONE;
    bool ends_sentence = strchr(".!?", last);
    bool ends_wide_sentence = ends_with(before, "。") || ends_with(before, "！") || ends_with(before, "？");
    if (next != '\n')
        return ends_wide_sentence || (next == ' ' && ends_sentence) ? SEAM_SENTENCE
               : next == ' '                                        ? SEAM_WORD
                                                                    : SEAM_CHARACTER;
    /* A colon or a signal word announces what follows, and an indented line goes on with a row or a list's
     * item. */
    const char *line_end = memrchr(before.text, '\n', before.n_bytes);
    struct slice line = line_end ? slice_from(before, (size_t)(line_end + 1 - before.text)) : before;
    if (last == ':' || text_is_signal_word(line) || (after.n_bytes > 1 && after.text[1] == ' '))
        return SEAM_WORD;
    bool ends_paragraph = after.n_bytes > 1 && after.text[1] == '\n';
    if (ends_sentence || ends_wide_sentence)
        return ends_paragraph ? SEAM_SENTENCE_AND_PARAGRAPH : SEAM_SENTENCE_AND_LINE;
    return ends_paragraph ? SEAM_PARAGRAPH : SEAM_LINE;
}

/* The best seam that leaves neither side a scrap; of equals, the nearest to an even split. */
static size_t choose_cut(struct slice text)
{
    if (text.n_bytes <= MAX_BYTES)
        return text.n_bytes;
    size_t even = text.n_bytes / div_up(text.n_bytes, MAX_BYTES);
    size_t last = min_size(MAX_BYTES, text.n_bytes - MAX_BYTES / 5), best = 0;
    enum seam best_seam = SEAM_NONE;
    for (size_t at = even * 3 / 5; at <= last; at++) {
        enum seam seam = seam_at(text, at);
        if (seam > best_seam ||
            (seam == best_seam && labs((long)at - (long)even) < labs((long)best - (long)even))) {
            best_seam = seam;
            best = at;
        }
    }
    return utf8_valid_bytes(text.text, best);
}

/* `key` is repeated above each piece but the first, where one row has to be cut. */
static int flush(struct cutter *c, struct slice key, struct error *err)
{
    struct slice rest = buffer_slice(&c->text);
    c->text.n_bytes = 0;
    c->has_body = c->has_rows = false;
    for (bool is_first = true; (rest = utf8_trim(rest)).n_bytes > 0; is_first = false) {
        size_t n_bytes = choose_cut(rest);
        char *end = c->passage.text;
        if (!is_first && key.n_bytes > 0)
            end = stpcpy(mempcpy(end, key.text, key.n_bytes), "\n");
        *(char *)mempcpy(end, rest.text, n_bytes) = '\0';
        if (c->sink(c->context, &c->passage, err) < 0)
            return -1;
        rest = slice_from(rest, n_bytes);
    }
    return 0;
}

/* The gaps between columns become two spaces, and a leader or a ruled line three of its characters. */
static void add_squeezed(struct buffer *to, struct slice text)
{
    for (size_t n; text.n_bytes > 0; text = slice_from(text, n)) {
        char c = text.text[0], three[] = { c, c, c, '\0' };
        if ((n = text_count_leading(text, " \t")) > 0) {
            buffer_put(to, n > 1 || c == '\t' ? "  " : " ");
        } else if (strchr(".-_=", c) &&
                   (n = text_count_leading(text, c == '.' ? ". " : three)) >= MIN_LEADER) {
            buffer_put(to, three);
            buffer_put(to, n < text.n_bytes ? " " : "");
            n -= text.text[n - 1] == '.' && text.text[n - 2] == ' ' && text.text[n - 4] != ' ' &&
                 isdigit((unsigned char)text.text[n]); /* ".5" */
        } else {
            n = 1;
            buffer_add(to, (struct slice){ text.text, 1 });
        }
    }
}

/* The outermost headings give way where the path is too long. */
static void name_section(struct cutter *c)
{
    c->passage.section[0] = '\0';
    if (c->depth == 0)
        return;
    size_t first = c->depth - 1, n_bytes = c->headings[first]->text.n_bytes;
    while (first > 0 &&
           (n_bytes += strlen(PATH_SEPARATOR) + c->headings[first - 1]->text.n_bytes) < PASSAGE_SECTION_BYTES)
        first--;
    struct buffer path = { 0 };
    for (size_t i = first; i < c->depth; i++) {
        buffer_put(&path, i > first ? PATH_SEPARATOR : "");
        add_squeezed(&path, c->headings[i]->text);
    }
    struct slice whole = buffer_slice(&path);
    n_bytes = utf8_valid_bytes(whole.text, min_size(whole.n_bytes, PASSAGE_SECTION_BYTES - 1));
    *(char *)mempcpy(c->passage.section, whole.text, n_bytes) = '\0';
    free(path.text);
}

static void enter_section(struct cutter *c, const struct line *heading)
{
    while (c->depth == MAX_DEPTH || (c->depth > 0 && c->headings[c->depth - 1]->level >= heading->level))
        c->depth--;
    c->headings[c->depth++] = heading;
    name_section(c);
}

/* A heading that neither a number nor the contents confirm may be a false one, so its reach is limited. */
static void enter_page(struct cutter *c, uint32_t page)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < c->depth; i++) {
        const struct line *heading = c->headings[i];
        if (page - heading->page <= MAX_DOUBTFUL_PAGES || heading->is_listed ||
            text_count_leading(heading->text, TEXT_DIGITS) || (i == 0 && text_has_digit(heading->text)))
            c->headings[n_kept++] = heading;
    }
    c->depth = n_kept;
    c->passage.page = page;
    name_section(c);
}

static void append_line(struct cutter *c, const struct line *line, bool starts_paragraph)
{
    if (starts_paragraph || line->indent < c->margin)
        c->margin = line->indent;
    if (c->text.n_bytes == 0 || starts_paragraph)
        buffer_put(&c->text, c->text.n_bytes ? "\n\n" : "");
    else if (line->kind != LINE_TEXT || line[-1].kind != LINE_TEXT ||
             !text_continues_word(line[-1].text, line->text))
        buffer_put(&c->text, line->kind == LINE_TEXT && line->indent > c->margin ? "\n " : "\n");
    for (uint32_t i = 0; line->kind == LINE_CODE && i < line->indent; i++)
        buffer_put(&c->text, " ");
    if (line->kind == LINE_CODE)
        buffer_add(&c->text, line->text);
    else
        add_squeezed(&c->text, line->text);
}

/* Of the text from here to the next heading, row or page, counted no further than matters. */
static size_t prose_bytes(const struct line *line, const struct line *end)
{
    size_t n_bytes = 0;
    for (uint32_t page = line->page; line < end && line->page == page && line->kind != LINE_HEADING &&
                                     line->kind != LINE_ROW && n_bytes <= MAX_BYTES;
         line++)
        n_bytes += line->kind == LINE_FURNITURE ? 1 : line->text.n_bytes + 2;
    return n_bytes;
}

/* A caption counts with the row under it. */
static size_t row_bytes(const struct line *line, const struct line *end)
{
    size_t n_bytes = line->text.n_bytes;
    for (; line + 1 < end && (line->is_caption || line->kind == LINE_BLANK); line++)
        n_bytes += line[1].text.n_bytes;
    return n_bytes;
}

/* Headings with nothing under them yet go along with what follows on their page. A row is never cut while it
 * can fit a passage of its own. */
static bool starts_passage(const struct cutter *c, const struct line *line, const struct line *end)
{
    if (line->page != c->passage.page)
        return true;
    if (line->kind == LINE_ROW || (line->is_caption && line->kind == LINE_TEXT))
        return c->has_body && c->text.n_bytes + row_bytes(line, end) > MAX_ROWS_BYTES;
    return (c->has_body && line->kind == LINE_HEADING) ||
           (c->has_rows && c->text.n_bytes + prose_bytes(line, end) > MAX_BYTES);
}

/* Its first cell. */
static struct slice row_key(const struct line *row)
{
    size_t n_bytes = min_size(slice_find(row->text, "; "), slice_find(row->text, "  "));
    return (struct slice){ row->text.text, n_bytes <= MAX_KEY_BYTES ? n_bytes : 0 };
}

static void note_caption(struct cutter *c, const struct line *line)
{
    if (line->is_caption && line->kind != LINE_HEADING) {
        buffer_put(&c->caption, c->caption.n_bytes ? "\n" : "");
        add_squeezed(&c->caption, line->text);
    }
}

static int add_line(struct cutter *c, const struct line *line, const struct line *end, bool starts_paragraph,
                    struct error *err)
{
    if (line->kind != LINE_ROW || line->page != c->passage.page ||
        (starts_paragraph && c->last_kind == LINE_ROW))
        c->caption.n_bytes = 0;
    if (starts_passage(c, line, end) && flush(c, slice_of(""), err) < 0)
        return -1;
    if (c->text.n_bytes == 0 && c->caption.n_bytes + line->text.n_bytes < MAX_BYTES)
        buffer_add(&c->text, buffer_slice(&c->caption));
    if (line->page != c->passage.page)
        enter_page(c, line->page);
    if (line->kind == LINE_HEADING)
        enter_section(c, line);
    c->has_body |= line->kind != LINE_HEADING && !line->is_in_margin && !line->is_caption;
    c->has_rows |= line->kind == LINE_ROW;
    c->last_kind = line->kind;
    append_line(c, line, starts_paragraph);
    note_caption(c, line);
    return line->kind == LINE_ROW && c->text.n_bytes > MAX_BYTES ? flush(c, row_key(line), err) : 0;
}

int passages_cut(const struct outline *outline, passage_sink *sink, void *context, struct error *err)
{
    struct cutter c = { .sink = sink, .context = context };
    const struct line *end = outline->lines + outline->n_lines;
    bool after_gap = false;
    int status = 0;
    for (const struct line *line = outline->lines; status == 0 && line < end; line++) {
        bool is_gap = line->kind == LINE_BLANK || line->kind == LINE_FURNITURE;
        if (!is_gap)
            status = add_line(&c, line, end, after_gap, err);
        after_gap = is_gap;
    }
    if (status == 0)
        status = flush(&c, slice_of(""), err);
    free(c.text.text);
    free(c.caption.text);
    return status;
}
