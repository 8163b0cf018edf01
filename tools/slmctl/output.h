/* The one way by which a command writes a file. The new file is written beside the old one and takes its
 * place only when it is whole, so a failure or a signal leaves the old file and nothing else. */
#ifndef SLMCTL_OUTPUT_H
#define SLMCTL_OUTPUT_H

#include <limits.h>
#include <stdio.h>

#include "base/error.h"

/* A file that is not empty is replaced only by one of its own kind. The first three need a regular file. The
 * others may also go to a device, to a pipe or, as "-", to standard output. */
enum output_kind { OUTPUT_GGUF, OUTPUT_ADAPTER, OUTPUT_INDEX, OUTPUT_JSON_LINES, OUTPUT_LOGITS };

/* It must stay at one address from output_open to output_close. */
struct output {
    FILE *stream;             /* write to this, */
    char temporary[PATH_MAX]; /* or to the empty file of this name, which may also be replaced by renaming */
    char target[PATH_MAX];    /* where the path leads, through symbolic links */
    const char *name;         /* the path as it was given */
    struct output *next;
};

/* Refuses a path that holds another kind of file or is one of the inputs, by whatever name. An input may be
 * NULL or missing, and "-" is standard input. output_open does this too. */
int output_check(const char *path, enum output_kind kind, const char *const *inputs, size_t n_inputs,
                 struct error *err);
int output_open(struct output *output, const char *path, enum output_kind kind, const char *const *inputs,
                size_t n_inputs, struct error *err);
/* Says that writing failed, for the reason in errno, and returns -1. */
int output_error(const struct output *output, struct error *err);
/* Fails if any write to the stream did. Otherwise puts the file in place, on the disk, with the mode of the
 * file that it replaces and, as far as this user may, its owner. */
int output_commit(struct output *output, struct error *err);
/* Discards what was not committed. The output may be zeroed, or have failed to open. */
void output_close(struct output *output);

#endif
