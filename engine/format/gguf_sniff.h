/* Telling a user what they have in place of a GGUF file. */
#ifndef SLM_FORMAT_GGUF_SNIFF_H
#define SLM_FORMAT_GGUF_SNIFF_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define GGUF_SNIFF_BYTES 64

/* Fails, naming the kind of file, unless a file's first bytes are those of a GGUF version that we read. */
int gguf_sniff(const uint8_t *start, size_t n_bytes, struct error *err);

#endif
