/* A text, through the tokenizer and the chat format of the family that the first byte chooses. Its tokens
 * spell it again, and none of them is a marker. */
#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "base/utf8.h"
#include "base/util.h"
#include "tests/fuzz/harness.h"
#include "text/nfc.h"
#include "text/vocab.h"

#define MAX_TEXT_BYTES 1024
#define MAX_IDS (8 * MAX_TEXT_BYTES)

static struct family {
    struct harness_text text;
    bool composes, signs_spaces;
    size_t n_chat_markers; /* around a question */
} families[HARNESS_N_MODELS];

static int32_t ids[MAX_IDS];

static size_t count_markers(const struct tokenizer *tokenizer, struct token_list list)
{
    size_t n_markers = 0;
    REQUIRE(list.n_ids <= list.capacity, "");
    for (size_t i = 0; i < list.n_ids; i++) {
        REQUIRE((uint32_t)ids[i] < tokenizer_vocab_size(tokenizer), "");
        n_markers += tokenizer_is_marker(tokenizer, ids[i]);
    }
    return n_markers;
}

static size_t count_chat_markers(const struct family *family, struct slice text)
{
    struct message message = message_of(ROLE_USER, text.text, text.n_bytes);
    struct token_list list = { .ids = ids, .capacity = MAX_IDS };
    struct error err;
    REQUIRE(chat_render(family->text.chat, &message, 1, NULL, false, &list, &err) == 0, err.text);
    return count_markers(family->text.tokenizer, list);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    for (size_t i = 0; i < HARNESS_N_MODELS; i++) {
        const char *name = harness_model_name(i);
        families[i] = (struct family){ .text = harness_open_text(i, MAX_TEXT_BYTES),
                                       .composes = strstr(name, "qwen"),
                                       .signs_spaces = strstr(name, "gemma") || strcmp(name, "phi3") == 0 };
        families[i].n_chat_markers = count_chat_markers(&families[i], slice_of("x"));
    }
    return 0;
}

/* Takes out the differences that the family's own tokenizer does not keep. The caller frees the result. */
static struct slice level(const struct family *family, struct slice text)
{
    char *out = NULL;
    size_t n_bytes = 0;
    if (family->composes) {
        utf8proc_ssize_t n = utf8proc_map((const uint8_t *)text.text, (utf8proc_ssize_t)text.n_bytes,
                                          (uint8_t **)&out, UTF8PROC_STABLE | UTF8PROC_DECOMPOSE);
        REQUIRE(n >= 0, utf8proc_errmsg(n));
        return (struct slice){ out, (size_t)n };
    }
    out = malloc(text.n_bytes + 1);
    if (family->signs_spaces)
        return (struct slice){ out, vocab_unsign_spaces(text, out) };
    for (size_t i = 0; i < text.n_bytes; i++) {
        if (tokenizer_byte_token(family->text.tokenizer, text.text[i]) >= 0)
            out[n_bytes++] = text.text[i];
    }
    return (struct slice){ out, n_bytes };
}

static void check_round_trip(const struct family *family, struct slice text, struct token_list list)
{
    static char spelt[NFC_MAX_GROWTH * MAX_TEXT_BYTES];
    char *end = spelt;
    for (size_t i = 0; i < list.n_ids; i++) {
        size_t n_bytes;
        const char *piece = tokenizer_piece(family->text.tokenizer, ids[i], &n_bytes);
        end = mempcpy(end, piece, n_bytes);
    }
    struct slice before = level(family, text);
    struct slice after = level(family, (struct slice){ spelt, (size_t)(end - spelt) });
    REQUIRE(slice_equals(before, after), "the tokens spell another text");
    free((void *)before.text);
    free((void *)after.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    if (n_bytes == 0 || n_bytes > MAX_TEXT_BYTES)
        return 0;
    const struct family *family = &families[data[0] % HARNESS_N_MODELS];
    struct tokenizer *tokenizer = family->text.tokenizer;
    struct slice text = { (const char *)data + 1, n_bytes - 1 };
    struct token_list list = { .ids = ids, .capacity = MAX_IDS };
    struct error err = { 0 };
    bool is_valid = utf8_valid_bytes(text.text, text.n_bytes) == text.n_bytes;
    REQUIRE(is_valid ==
                (tokenizer_encode(tokenizer, text.text, text.n_bytes, ENCODE_MARKERS, &list, &err) == 0),
            err.text);
    count_markers(tokenizer, list);

    text.n_bytes = utf8_valid_bytes(text.text, text.n_bytes);
    list.n_ids = 0;
    REQUIRE(tokenizer_encode(tokenizer, text.text, text.n_bytes, ENCODE_CONTINUATION, &list, &err) == 0,
            err.text);
    REQUIRE(count_markers(tokenizer, list) == 0, "text became a marker");
    check_round_trip(family, text, list);
    REQUIRE(count_chat_markers(family, text) == family->n_chat_markers, "a question became a marker");
    return 0;
}
