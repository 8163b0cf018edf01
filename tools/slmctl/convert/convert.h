/* Turning a Hugging Face checkpoint (safetensors and its JSON files) into a GGUF file. */
#ifndef SLMCTL_CONVERT_CONVERT_H
#define SLMCTL_CONVERT_CONVERT_H

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

#define CONVERT_TYPES "q4_k_m, q4_0, q8_0, f16 or f32"

struct convert_options {
    const char *directory; /* the checkpoint */
    const char *output;    /* the GGUF file */
    const char *type;      /* one of CONVERT_TYPES, in any letter case */
    const char *name;      /* the model's name; NULL: the directory's */
    bool quiet;            /* no progress on standard error */
};

int convert_checkpoint(const struct convert_options *options, struct error *err);
/* The same into an empty stream, which stands for options->output. */
int convert_to_stream(const struct convert_options *options, FILE *stream, struct error *err);

#endif
