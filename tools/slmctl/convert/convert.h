/* Turning a Hugging Face checkpoint (safetensors and its JSON files) into a GGUF file. */
#ifndef SLMCTL_CONVERT_CONVERT_H
#define SLMCTL_CONVERT_CONVERT_H

#include <stdbool.h>

#include "tools/slmctl/output.h"

#define CONVERT_TYPES "q4_k_m, q4_0, q8_0, f16 or f32"

struct convert_options {
    const char *directory;   /* the checkpoint */
    const char *output;      /* the GGUF file */
    const char *type;        /* one of CONVERT_TYPES, in any letter case */
    const char *name;        /* the model's name; NULL: the directory's */
    bool quiet;              /* no progress on standard error */
    const char *calibration; /* the text; NULL: weights are judged by themselves */
};

int convert_checkpoint(const struct convert_options *options, struct error *err);
/* The same into an empty output, which stands for options->output and is the caller's to commit. Returns 1 if
 * the calibration had to be left out. */
int convert_to_output(const struct convert_options *options, struct output *output, struct error *err);

/* A row of an option table, for every command that converts. */
/* clang-format off */
#define CONVERT_CALIBRATION_OPTION(path) \
    { 0, "calibration", CLI_STRING, path, "FILE", .help = "text to calibrate 4-bit types on, or none (default: built in)" }
/* clang-format on */
/* Sets *text by that option's value, which may be NULL. The caller frees it. */
int convert_choose_calibration(const char *option, const char *type, char **text, struct error *err);

#endif
