/* The tokenizer's steps in order: cut out added tokens, normalize, split, merge. Also the rules that no key
 * of a GGUF file records, and that follow from its names and markers. */
#include "text/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "text/added.h"
#include "text/merge.h"
#include "text/nfc.h"
#include "text/split.h"

/* Keeps every size of the working memory within 32 bits. */
#define MAX_TEXT_BYTES (256 * MIB)
/* PCRE2 and utf8proc: their code and Unicode tables if all were touched, the compiled pattern and its frames.
 */
#define LIBRARY_BYTES (1280 * KIB)

struct tokenizer {
    struct vocab vocab;
    struct added added;
    const struct split_rule *rule; /* NULL for the character models */
    struct splitter *splitter;
    bool adds_bos, adds_space, ignores_merges;
    enum {
        PREFIX_EACH,
        PREFIX_UNSPACED,
        PREFIX_FIRST_UNSPACED
    } prefix; /* the fragments that get that space */
    size_t capacity_bytes;
    struct arena scratch;
    char *fragment; /* the text between two added tokens, normalized */
    uint32_t *work; /* for nfc_normalize, then for merge_piece */
};

static const struct model_name {
    const char *name;
    enum vocab_model model;
} model_names[] = { { "gpt2", VOCAB_BYTE_MERGES },
                    { "llama", VOCAB_CHAR_SCORES },
                    { "gemma4", VOCAB_CHAR_MERGES } };

/* Files often name the end of a document as their EOS, while a turn or a wait for a tool ends otherwise. */
static const char *const end_markers[] = {
    "<|endoftext|>",    "<|im_end|>", "<|end_of_text|>", "<|eom_id|>", "<|eot_id|>",
    "<|end|>",          "<eos>",      "<end_of_turn>",   "<turn|>",    "<start_function_response>",
    "<|tool_response>",
};

static const char *const markers_that_never_strip[] = { "<unk>", "<s>", "<|endoftext|>", "<|endofprompt|>" };

static int refuse_name(const char *what, struct gguf_string name, struct error *err)
{
    return error_set(err, ERR_UNSUPPORTED, "the %s \"%s\" is not supported", what, gguf_label(name).text);
}

/* Ollama's files of Gemma 4 may say "llama", and have scores beside their merges that mean nothing. */
static bool is_mislabelled_gemma4(const struct gguf *file, struct gguf_string name)
{
    struct gguf_string architecture;
    struct error ignored;
    return gguf_string_is(name, "llama") && gguf_find(file, "tokenizer.ggml.merges") &&
           gguf_get_string(file, "general.architecture", &architecture, &ignored) > 0 &&
           gguf_string_is(architecture, "gemma4");
}

static int find_model(const struct gguf *file, const struct model_name **out, struct error *err)
{
    struct gguf_string name;
    int found = gguf_get_string(file, "tokenizer.ggml.model", &name, err);
    if (found < 0)
        return -1;
    if (!found)
        return error_set(err, ERR_INVALID, "the file has no tokenizer: tokenizer.ggml.model is missing");
    if (is_mislabelled_gemma4(file, name))
        name = (struct gguf_string){ "gemma4", strlen("gemma4") };
    for (size_t i = 0; i < COUNT_OF(model_names); i++) {
        *out = &model_names[i];
        if (gguf_string_is(name, model_names[i].name))
            return 0;
    }
    return refuse_name("tokenizer model", name, err);
}

/* Ollama's files of LFM and of Llama 3 may call their pre-tokenizer "default". */
static struct gguf_string implied_rule(const struct tokenizer *t, struct gguf_string name)
{
    const char *implied = tokenizer_find_marker(t, "<|tool_call_start|>") >= 0   ? "lfm2"
                          : tokenizer_find_marker(t, "<|start_header_id|>") >= 0 ? "llama-bpe"
                                                                                 : NULL;
    return implied && gguf_string_is(name, "default") ? (struct gguf_string){ implied, strlen(implied) }
                                                      : name;
}

static int find_rule(struct tokenizer *t, const struct gguf *file, const struct model_name *model,
                     struct error *err)
{
    struct gguf_string name;
    int found = gguf_get_string(file, "tokenizer.ggml.pre", &name, err);
    if (found < 0)
        return -1;
    if (model->model != VOCAB_BYTE_MERGES) {
        bool is_none = !found || gguf_string_is(name, "default") || gguf_string_is(name, model->name);
        return is_none ? 0 : refuse_name("pre-tokenizer", name, err);
    }
    if (!found)
        return error_set(err, ERR_UNSUPPORTED,
                         "tokenizer.ggml.pre is missing, so the file does not say how to "
                         "split text; convert the model again");
    name = implied_rule(t, name);
    t->rule = split_rule_by_name(name.text, name.n_bytes);
    return t->rule ? splitter_open(&t->splitter, t->rule, true, err)
                   : refuse_name("pre-tokenizer", name, err);
}

static int read_flags(struct tokenizer *t, const struct gguf *file, struct error *err)
{
    t->adds_bos = !t->rule || t->rule->add_bos;
    t->ignores_merges = t->rule && t->rule->ignore_merges;
    /* SentencePiece's default, which Gemma's vocabulary does not follow; not all of its files say so. */
    t->adds_space = t->vocab.model == VOCAB_CHAR_SCORES && tokenizer_find_marker(t, "<start_of_turn>") < 0;
    if (gguf_get_bool(file, "tokenizer.ggml.add_bos_token", &t->adds_bos, err) < 0 ||
        gguf_get_bool(file, TOKEN_KEY_IGNORE_MERGES, &t->ignores_merges, err) < 0 ||
        (!t->rule && gguf_get_bool(file, "tokenizer.ggml.add_space_prefix", &t->adds_space, err) < 0))
        return -1;
    struct gguf_string scheme;
    int found = gguf_get_string(file, TOKEN_KEY_METASPACE, &scheme, err);
    if (found < 0)
        return -1;
    t->prefix = !found                            ? PREFIX_EACH
                : gguf_string_is(scheme, "first") ? PREFIX_FIRST_UNSPACED
                                                  : PREFIX_UNSPACED;
    if (t->vocab.model == VOCAB_CHAR_MERGES)
        t->adds_bos = true; /* early Gemma 4 files wrongly say false */
    if (t->adds_bos && t->vocab.bos_id < 0)
        return error_set(err, ERR_INVALID,
                         "the model takes a BOS, but tokenizer.ggml.bos_token_id is missing");
    return 0;
}

static void mark_end(struct tokenizer *t, const char *marker)
{
    int32_t id = tokenizer_find_marker(t, marker);
    if (id >= 0)
        tokenizer_add_end(t, id);
}

/* Phi's markers swallow the white space after them, which only our own files say. */
static void let_markers_strip(struct tokenizer *t)
{
    for (size_t i = 0; i < t->added.n_ids; i++) {
        int32_t id = t->added.ids[i];
        bool strips = tokenizer_is_marker(t, id);
        for (size_t k = 0; k < COUNT_OF(markers_that_never_strip); k++)
            strips &= !slice_is(vocab_text(&t->vocab, id), markers_that_never_strip[k]);
        t->vocab.flags[id] |= strips ? TOKEN_STRIPS_AFTER : 0;
    }
}

static void apply_family_rules(struct tokenizer *t, const struct gguf *file)
{
    for (size_t i = 0; i < COUNT_OF(end_markers); i++)
        mark_end(t, end_markers[i]);
    bool is_phi = tokenizer_find_marker(t, "<|end|>") >= 0 && tokenizer_find_marker(t, "<|user|>") >= 0;
    if (is_phi && !gguf_find(file, TOKEN_KEY_ADDED_IDS))
        let_markers_strip(t);
    if (is_phi && t->vocab.model == VOCAB_CHAR_SCORES)
        mark_end(t, "<|assistant|>"); /* Phi-3 alone */
}

static void lay_out_scratch(struct tokenizer *t, struct arena *arena)
{
    size_t n_bytes = t->capacity_bytes * (t->rule && t->rule->nfc ? NFC_MAX_GROWTH : 1) + t->adds_space;
    t->fragment = arena_take(arena, n_bytes);
    t->work = arena_take(arena, merge_work_words(n_bytes) * sizeof *t->work);
}

static int load(struct tokenizer *t, const struct gguf *file, struct error *err)
{
    const struct model_name *model;
    if (find_model(file, &model, err) < 0 || vocab_open(&t->vocab, file, model->model, err) < 0 ||
        added_open(&t->added, &t->vocab, err) < 0 || find_rule(t, file, model, err) < 0 ||
        read_flags(t, file, err) < 0)
        return -1;
    apply_family_rules(t, file);

    struct arena measure = { 0 };
    lay_out_scratch(t, &measure);
    if (arena_open(&t->scratch, measure.used_bytes, err) < 0)
        return -1;
    lay_out_scratch(t, &t->scratch);
    return 0;
}

int tokenizer_open(struct tokenizer **out, const struct gguf *file, size_t max_text_bytes, struct error *err)
{
    if (max_text_bytes > MAX_TEXT_BYTES)
        return error_set(err, ERR_SETTING, "texts of %zu bytes are too long to tokenize; the limit is %d MiB",
                         max_text_bytes, (int)(MAX_TEXT_BYTES / MIB));
    struct tokenizer *t = calloc(1, sizeof *t);
    if (!t)
        return error_set(err, ERR_MEMORY, "no memory for the tokenizer");
    t->capacity_bytes = max_text_bytes + TOKENIZER_SLACK_BYTES;
    if (load(t, file, err) < 0) {
        tokenizer_close(t);
        return -1;
    }
    *out = t;
    return 0;
}

void tokenizer_close(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    arena_close(&tokenizer->scratch);
    splitter_close(tokenizer->splitter);
    added_close(&tokenizer->added);
    vocab_close(&tokenizer->vocab);
    free(tokenizer);
}

uint64_t tokenizer_bytes(const struct tokenizer *tokenizer)
{
    uint64_t added_bytes = 2 * tokenizer->added.n_ids * sizeof *tokenizer->added.ids; /* and qsort's copy */
    return sizeof *tokenizer + tokenizer->vocab.arena.n_bytes + added_bytes + tokenizer->scratch.n_bytes +
           LIBRARY_BYTES;
}

/* SmolLM2 has no token for some bytes. Its own tokenizer drops them before merging, so that their neighbours
 * can join. The copy goes to the start of t->fragment, where it can only overwrite pieces that are done. */
static struct slice drop_unknown_bytes(struct tokenizer *t, struct slice piece)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < piece.n_bytes; i++)
        if (t->vocab.byte_ids[(unsigned char)piece.text[i]] >= 0)
            t->fragment[n_kept++] = piece.text[i];
    return (struct slice){ t->fragment, n_kept };
}

static int encode_bytes(struct tokenizer *t, struct slice text, struct token_list *list, struct error *err)
{
    splitter_start(t->splitter, text);
    struct slice piece;
    int found;
    while ((found = splitter_next(t->splitter, &piece, err)) > 0) {
        int32_t whole = t->ignores_merges ? vocab_find(&t->vocab, piece) : -1;
        if (whole >= 0) {
            token_list_add(list, whole);
            continue;
        }
        piece = drop_unknown_bytes(t, piece);
        if (piece.n_bytes > 0 && merge_piece(&t->vocab, piece, t->work, list, err) < 0)
            return -1;
    }
    return found;
}

static struct slice normalize(struct tokenizer *t, struct slice text, enum encode_mode mode)
{
    if (t->rule)
        return t->rule->nfc ? nfc_normalize(text, t->fragment, t->work) : text;
    char *start = t->fragment + t->adds_space;
    *t->fragment = ' ';
    size_t n_bytes = vocab_unsign_spaces(text, start);
    bool is_prefixed = t->adds_space && t->prefix == PREFIX_EACH && mode != ENCODE_CONTINUATION;
    return (struct slice){ start - is_prefixed, n_bytes + is_prefixed };
}

/* Metaspace adds its space only now. That overwrites a byte of t->fragment that is done with. */
static int encode_chars(struct tokenizer *t, struct slice text, enum encode_mode mode,
                        struct token_list *list, struct error *err)
{
    bool is_due = t->prefix == PREFIX_UNSPACED || (t->prefix == PREFIX_FIRST_UNSPACED && list->n_ids == 0);
    if (t->adds_space && is_due && *text.text != ' ' && mode != ENCODE_CONTINUATION) {
        text = (struct slice){ text.text - 1, text.n_bytes + 1 };
        t->fragment[text.text - t->fragment] = ' ';
    }
    return merge_piece(&t->vocab, text, t->work, list, err);
}

/* The leftmost added token, or -1; *offset is where it starts, or the end of the text. */
static int32_t find_added(const struct tokenizer *t, struct slice text, unsigned filters, size_t *offset)
{
    for (*offset = 0; *offset < text.n_bytes; ++*offset) {
        int32_t id = added_match(&t->added, slice_from(text, *offset), filters);
        if (id >= 0)
            return id;
    }
    return -1;
}

/* Cuts out the added tokens of `filters`. What lies between is normalized and searched again for the words
 * that are matched in that form; what lies between those is merged. */
static int encode_added(struct tokenizer *t, struct slice rest, unsigned filters, enum encode_mode mode,
                        struct token_list *list, struct error *err)
{
    for (int32_t id = -1; rest.n_bytes > 0;) {
        struct slice text = { rest.text, 0 };
        bool is_stripped = tokenizer_strips_after(t, id);
        id = find_added(t, rest, filters, &text.n_bytes);
        rest = slice_from(rest, text.n_bytes + (id < 0 ? 0 : vocab_text(&t->vocab, id).n_bytes));
        if (tokenizer_strips_before(t, id))
            text = utf8_drop_space(text);
        if (is_stripped)
            text = utf8_skip_space(text);
        int status = 0;
        if (text.n_bytes > 0 && filters != ADDED_NORMALIZED_WORDS)
            status = encode_added(t, normalize(t, text, mode), ADDED_NORMALIZED_WORDS, mode, list, err);
        else if (text.n_bytes > 0)
            status = t->rule ? encode_bytes(t, text, list, err) : encode_chars(t, text, mode, list, err);
        if (status < 0)
            return -1;
        if (id >= 0)
            token_list_add(list, id);
    }
    return 0;
}

int tokenizer_encode(struct tokenizer *tokenizer, const char *text, size_t n_bytes, enum encode_mode mode,
                     struct token_list *list, struct error *err)
{
    if (n_bytes > tokenizer->capacity_bytes)
        return error_set(err, ERR_INVALID, "the text has %zu bytes; the limit is %zu", n_bytes,
                         tokenizer->capacity_bytes - TOKENIZER_SLACK_BYTES);
    size_t offset = utf8_valid_bytes(text, n_bytes);
    if (offset < n_bytes)
        return error_set(err, ERR_INVALID, "invalid UTF-8 at byte offset %zu (0x%02X)", offset,
                         (unsigned char)text[offset]);

    unsigned filters = mode == ENCODE_MARKERS ? ADDED_WORDS | ADDED_MARKERS : ADDED_WORDS;
    return encode_added(tokenizer, (struct slice){ text, n_bytes }, filters, mode, list, err);
}

uint32_t tokenizer_vocab_size(const struct tokenizer *tokenizer)
{
    return tokenizer->vocab.n_tokens;
}

/* A model may have more rows than its vocabulary has tokens; those count as unused. */
static enum token_kind kind_of(const struct tokenizer *t, int32_t id)
{
    return (uint32_t)id < t->vocab.n_tokens ? t->vocab.kinds[id] : KIND_UNUSED;
}

/* Older converters gave the rows that they filled in the type of an added token. */
static bool is_padding(const struct tokenizer *t, int32_t id)
{
    enum token_kind kind = kind_of(t, id);
    return !tokenizer_is_end(t, id) &&
           (kind == KIND_UNUSED ||
            (token_kind_is_marker(kind) && slice_starts_with(vocab_text(&t->vocab, id), slice_of("[PAD"))));
}

uint32_t tokenizer_used_size(const struct tokenizer *tokenizer)
{
    uint32_t n_tokens = tokenizer->vocab.n_tokens;
    while (n_tokens > 1 && is_padding(tokenizer, (int32_t)n_tokens - 1))
        n_tokens--;
    return n_tokens;
}

const char *tokenizer_piece(const struct tokenizer *tokenizer, int32_t id, size_t *n_bytes)
{
    enum token_kind kind = kind_of(tokenizer, id);
    bool prints = kind != KIND_UNUSED && kind != KIND_CONTROL;
    struct slice piece = prints ? vocab_text(&tokenizer->vocab, id) : (struct slice){ "", 0 };
    *n_bytes = piece.n_bytes;
    return piece.text;
}

struct slice tokenizer_text(const struct tokenizer *tokenizer, int32_t id)
{
    return kind_of(tokenizer, id) == KIND_UNUSED ? slice_of("") : vocab_text(&tokenizer->vocab, id);
}

size_t tokenizer_max_piece_bytes(const struct tokenizer *tokenizer)
{
    return tokenizer->vocab.max_token_bytes;
}

int32_t tokenizer_byte_token(const struct tokenizer *tokenizer, char byte)
{
    return tokenizer->vocab.byte_ids[(unsigned char)byte];
}

bool tokenizer_is_marker(const struct tokenizer *tokenizer, int32_t id)
{
    return token_kind_is_marker(kind_of(tokenizer, id));
}

int32_t tokenizer_match_marker(const struct tokenizer *tokenizer, struct slice text, size_t *n_bytes)
{
    int32_t id = added_match(&tokenizer->added, text, ADDED_MARKERS);
    *n_bytes = id >= 0 ? vocab_text(&tokenizer->vocab, id).n_bytes : 0;
    return id;
}

int32_t tokenizer_find_marker(const struct tokenizer *tokenizer, const char *text)
{
    size_t n_bytes;
    int32_t id = tokenizer_match_marker(tokenizer, slice_of(text), &n_bytes);
    return text[n_bytes] == '\0' ? id : -1;
}

static bool has_flag(const struct tokenizer *t, int32_t id, enum token_flag flag)
{
    return (uint32_t)id < t->vocab.n_tokens && t->vocab.flags[id] & flag;
}

bool tokenizer_strips_after(const struct tokenizer *tokenizer, int32_t id)
{
    return has_flag(tokenizer, id, TOKEN_STRIPS_AFTER);
}

bool tokenizer_strips_before(const struct tokenizer *tokenizer, int32_t id)
{
    return has_flag(tokenizer, id, TOKEN_STRIPS_BEFORE);
}

size_t tokenizer_capacity_bytes(const struct tokenizer *tokenizer)
{
    return tokenizer->capacity_bytes;
}

int32_t tokenizer_bos(const struct tokenizer *tokenizer)
{
    return tokenizer->adds_bos ? tokenizer->vocab.bos_id : -1;
}

bool tokenizer_is_end(const struct tokenizer *tokenizer, int32_t id)
{
    return has_flag(tokenizer, id, TOKEN_ENDS);
}

void tokenizer_add_end(struct tokenizer *tokenizer, int32_t id)
{
    tokenizer->vocab.flags[id] |= TOKEN_ENDS;
}

bool tokenizer_adds_space(const struct tokenizer *tokenizer)
{
    return tokenizer->adds_space;
}
