/* Pre-tokenizers: the patterns that cut text into pieces before byte-level BPE, and the rules that go with
 * each. A GGUF file names them only by `tokenizer.ggml.pre`. */
#ifndef SLM_TEXT_SPLIT_H
#define SLM_TEXT_SPLIT_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "base/utf8.h"

struct split_rule {
    const char *name;    /* the value of tokenizer.ggml.pre */
    const char *pattern; /* as in tokenizer.json, with the JSON escapes removed */
    unsigned cut_digits; /* groups of up to so many are cut out first; the pattern runs on each stretch */
    bool nfc;            /* text is normalized first */
    bool ignore_merges;  /* a piece that is a token is emitted whole, where the file does not say */
    bool add_bos;        /* where the file does not say */
};

/* By the name in a GGUF file, which need not be terminated; NULL if unknown. */
const struct split_rule *split_rule_by_name(const char *name, size_t n_bytes);
/* By the `pattern.Regex` of a tokenizer.json's Split step; NULL if unknown. LFM2 shares Llama 3's pattern,
 * for which this gives "llama-bpe". SmolLM2 has no Split step: its rule is named "smollm". */
const struct split_rule *split_rule_by_pattern(const char *pattern);

/* A rule's compiled pattern, and its place in one text. */
struct splitter;

/* With `try_jit` the pattern becomes machine code where the system allows it; the pieces are the same. */
int splitter_open(struct splitter **out, const struct split_rule *rule, bool try_jit, struct error *err);
void splitter_close(struct splitter *splitter);
/* Borrows `text`, which is valid UTF-8. */
void splitter_start(struct splitter *splitter, struct slice text);
/* 1 with the next piece, 0 at the end of the text, -1 on failure. */
int splitter_next(struct splitter *splitter, struct slice *piece, struct error *err);

#endif
