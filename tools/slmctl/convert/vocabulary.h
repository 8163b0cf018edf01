/* A checkpoint's tokenizer and chat template, as GGUF keys. */
#ifndef SLMCTL_CONVERT_VOCABULARY_H
#define SLMCTL_CONVERT_VOCABULARY_H

#include "tools/slmctl/convert/architecture.h"

/* GGUF records no algorithm, only names that imply one. */
struct tokenizer_kind {
    const char *model, *pre; /* tokenizer.ggml.model and .pre */
    bool characters;         /* merges characters and falls back to bytes, rather than merging bytes */
    bool scored;             /* the order of merges is stored as a score per token */
    bool space_prefix;
};

/* Recognises tokenizer.json by its steps, and refuses one that no name implies. */
int tokenizer_kind_recognise(struct tokenizer_kind *kind, const json_t *tokenizer, enum family_id family,
                             struct error *err);
int vocabulary_convert(const struct checkpoint *checkpoint, const struct architecture *arch,
                       struct gguf_writer *writer, struct error *err);

#endif
