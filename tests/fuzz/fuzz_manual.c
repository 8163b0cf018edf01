/* A document, on its way to passages. The first byte chooses the reader. Poppler runs in a process of its
 * own, so here the bytes stand for what it reports, and our own layout gets the blame for any crash. */
#include <stdlib.h>

#include "base/utf8.h"
#include "daemon/search/grounding.h"
#include "tests/fuzz/harness.h"
#include "tools/slmctl/index/passages.h"
#include "tools/slmctl/index/pdf/poppler.h"
#include "tools/slmctl/index/readers.h"
#include "tools/slmctl/index/text.h"

#define MARGIN 40
#define COLUMN 90
#define LINE 14

/* Bytes that draw, or change how the characters after them are set. */
enum { RULE_ACROSS = 1, RULE_DOWN, STRIKE, SET_SIZE, SET_FONT, MOVE_X, MOVE_Y };

static struct typesetter {
    const uint8_t *at, *end;
    float x, y, size;
    unsigned font_traits;
    bool has_ended;
} setter;

static uint8_t next_byte(void)
{
    return setter.at < setter.end ? *setter.at++ : '\f';
}

static bool change_setting(uint8_t byte)
{
    if (byte == SET_SIZE)
        setter.size = next_byte() / 4.0f;
    else if (byte == SET_FONT)
        setter.font_traits = next_byte() % 8;
    else if (byte == MOVE_X || byte == MOVE_Y)
        *(byte == MOVE_X ? &setter.x : &setter.y) += (int8_t)next_byte();
    return byte >= SET_SIZE && byte <= MOVE_Y;
}

int poppler_open(struct poppler *poppler, const char *path, struct error *err)
{
    (void)poppler, (void)path, (void)err;
    return 0;
}

bool poppler_next(struct poppler *poppler, struct mark *mark)
{
    (void)poppler;
    uint8_t byte;
    if (setter.has_ended)
        return false;
    while (change_setting(byte = next_byte()))
        continue;
    float x = setter.x, y = setter.y,
          width = byte == '\t' ? COLUMN - (int)(x - MARGIN) % COLUMN : setter.size / 2;
    if (byte == '\f') {
        *mark = (struct mark){ .kind = MARK_PAGE_END, .box = { 0, 0, 600, 800 } };
        setter.x = setter.y = MARGIN;
        setter.has_ended = setter.at == setter.end;
    } else if (byte == RULE_ACROSS || byte == STRIKE) {
        *mark = (struct mark){ .kind = byte == STRIKE ? MARK_STRIKE : MARK_RULE,
                               .box = { x - 2, y - 12, x + 3 * COLUMN, byte == STRIKE ? y : y - 12 } };
    } else if (byte == RULE_DOWN) {
        *mark = (struct mark){ .kind = MARK_RULE, .box = { x - 2, y - 12, x - 2, y - 12 + 3 * LINE } };
    } else {
        *mark = (struct mark){ MARK_CHARACTER,
                               { x, y - setter.size, x + width, y },
                               byte < 0xE0 ? byte : 0xF000u + byte,
                               setter.size,
                               setter.font_traits };
        setter.x = byte == '\n' ? MARGIN : x + width;
        setter.y += byte == '\n' ? LINE : 0;
    }
    return true;
}

int poppler_close(struct poppler *poppler, struct error *err)
{
    (void)poppler, (void)err;
    return 0;
}

static int check_passage(void *context, const struct passage *passage, struct error *err)
{
    (void)context, (void)err;
    struct slice text = slice_of(passage->text), section = slice_of(passage->section);
    REQUIRE(text.n_bytes > 0 && text.n_bytes < PASSAGE_TEXT_BYTES, passage->text);
    REQUIRE(utf8_valid_bytes(text.text, text.n_bytes) == text.n_bytes, passage->text);
    REQUIRE(utf8_valid_bytes(section.text, section.n_bytes) == section.n_bytes, passage->section);
    REQUIRE(grounding_find_unsupported(text, passage, 1).n_bytes == 0, passage->text);
    return 0;
}

static int read_text(struct outline *outline, uint8_t type, const char *text, struct error *err)
{
    if (type == 'c')
        return read_csv(outline, text, err);
    if (type == 'h')
        return read_html(outline, text, err);
    (type == 'm' ? read_markdown : read_plain)(outline, text);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    if (n_bytes == 0)
        return 0;
    struct outline outline = { .n_pages = 1 };
    struct error err;
    char *text = alloc_check(calloc(n_bytes, 1));
    text_clean(memcpy(text, data + 1, n_bytes - 1), n_bytes - 1);
    setter = (struct typesetter){ data + 1, data + n_bytes, .x = MARGIN, .y = MARGIN, .size = 10 };
    if ((data[0] == 'p' ? read_pdf(&outline, "", &err) : read_text(&outline, data[0], text, &err)) < 0)
        harness_check_refusal(&err);
    else
        passages_cut(&outline, check_passage, NULL, &err);
    outline_free(&outline);
    free(text);
    return 0;
}
