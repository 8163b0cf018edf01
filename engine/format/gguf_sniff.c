/* The files that are mistaken for a GGUF model, by their first bytes. */
#include "format/gguf_sniff.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "base/bom.h"
#include "base/util.h"

#define OLD_GGML "a file in the obsolete GGML format; get the model as GGUF"
#define CONVERT_HINT "convert the checkpoint's directory with `slmctl convert`"

static const struct {
    const char *magic, *kind;
} signatures[] = {
    { "version https://git-lfs", "a git-lfs pointer to the model; fetch the weights with `git lfs pull`" },
    { "lmgg", OLD_GGML },
    { "fmgg", OLD_GGML },
    { "tjgg", OLD_GGML },
    { "algg", OLD_GGML },
    { "PK\x03\x04", "a zip archive or a PyTorch checkpoint" },
    { "\x1f\x8b", "a gzip archive; unpack it first" },
};

/* The first character after a byte order mark and white space, or 0. */
static int first_character(const uint8_t *start, size_t n_bytes)
{
    size_t i = bom_bytes(start, n_bytes);
    while (i < n_bytes && isspace(start[i]))
        i++;
    return i < n_bytes ? start[i] : 0;
}

static const char *foreign_kind(const uint8_t *start, size_t n_bytes)
{
    /* safetensors has no magic: a 64-bit length, then a JSON object. */
    if (n_bytes > 8 && !memcmp(start + 4, "\0\0\0\0{", 5))
        return "a safetensors file; " CONVERT_HINT;
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        size_t n_magic = strlen(signatures[i].magic);
        if (n_bytes >= n_magic && !memcmp(start, signatures[i].magic, n_magic))
            return signatures[i].kind;
    }
    switch (first_character(start, n_bytes)) {
    case '<':
        return "an HTML page, saved in place of the model; download the file itself, or use `slmctl pull`";
    case '{':
        return "JSON text, such as a server's error or a checkpoint's configuration";
    default:
        return "one that does not start with the bytes \"GGUF\"";
    }
}

int gguf_sniff(const uint8_t *start, size_t n_bytes, struct error *err)
{
    if (n_bytes == 0)
        return error_set(err, ERR_INVALID, "the file is empty");
    if (memcmp(start, "GGUF", min_size(n_bytes, 4)) != 0)
        return error_set(err, ERR_INVALID, "not a GGUF file but %s", foreign_kind(start, n_bytes));
    if (n_bytes < 8)
        return error_set(err, ERR_INVALID, "the file is truncated: it ends after %zu bytes", n_bytes);
    uint32_t version;
    memcpy(&version, start + 4, sizeof version);
    if (version != 0 && (version & 0xffff) == 0)
        return error_set(err, ERR_UNSUPPORTED, "a big-endian GGUF file; get the little-endian one");
    if (version != 2 && version != 3)
        return error_set(err, ERR_UNSUPPORTED, "GGUF version %u is not supported, only 2 and 3", version);
    return 0;
}
