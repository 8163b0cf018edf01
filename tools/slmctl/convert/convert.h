/* Turning a Hugging Face checkpoint (safetensors and its JSON files) into a GGUF file. */
#ifndef SLMCTL_CONVERT_CONVERT_H
#define SLMCTL_CONVERT_CONVERT_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define CONVERT_TYPES "q4_k_m, q4_0, q8_0, f16 or f32"
/* The weights are this one file, or else the shards that the index names in its "weight_map". */
#define CONVERT_WEIGHTS_FILE "model.safetensors"
#define CONVERT_INDEX_FILE "model.safetensors.index.json"

struct convert_file {
    const char *name;
    bool required;
};

/* What a conversion reads besides the weights, by index; NULL past the last. */
static inline const struct convert_file *convert_file_at(size_t index)
{
    static const struct convert_file files[] = {
        { "config.json", true },
        { "tokenizer.json", true },
        { "tokenizer_config.json", false },
        { "generation_config.json", false },
        { "chat_template.jinja", false },
    };
    return index < sizeof files / sizeof files[0] ? &files[index] : NULL;
}

struct convert_options {
    const char *directory; /* the checkpoint */
    const char *output;    /* written beside this path, and renamed into place when complete */
    const char *type;      /* one of CONVERT_TYPES, in any letter case */
    const char *name;      /* the model's name; NULL: the directory's */
    bool quiet;            /* no progress on standard error */
};

/* Whether `type` is one of CONVERT_TYPES. */
bool convert_knows_type(const char *type);
int convert_checkpoint(const struct convert_options *options, struct error *err);

#endif
