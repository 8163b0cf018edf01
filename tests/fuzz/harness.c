/* Files and models for the fuzz targets, and what keeps a seeded run the same every time. */
#include "tests/fuzz/harness.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

/* Takes the C library's place. A hash table with a random seed would collide, and so branch, differently in
 * each run. */
ssize_t getrandom(void *buffer, size_t length, unsigned flags)
{
    (void)flags;
    memset(buffer, 0x5a, length);
    return (ssize_t)length;
}

void harness_fail(const char *file, int line, const char *condition, const char *detail)
{
    fprintf(stderr, "%s:%d: does not hold: %s\n%s\n", file, line, condition, detail);
    abort();
}

void harness_check_refusal(const struct error *err)
{
    REQUIRE(err->code != ERR_NONE && err->code != ERR_MEMORY && err->text[0], err->text);
}

const char *harness_file(const void *data, size_t n_bytes, size_t n_zeros)
{
    enum { FD = 100 }; /* fixed, as the path ends up in messages that the code goes through */
    static char path[32];
    if (!path[0]) {
        REQUIRE(dup2(memfd_create("input", 0), FD) == FD, strerror(errno));
        snprintf(path, sizeof path, "/proc/self/fd/%d", FD);
    }
    bool is_written = pwrite(FD, data, n_bytes, 0) == (ssize_t)n_bytes &&
                      ftruncate(FD, (off_t)n_bytes) == 0 && ftruncate(FD, (off_t)(n_bytes + n_zeros)) == 0;
    REQUIRE(is_written, strerror(errno));
    return path;
}

const char *harness_model_name(size_t index)
{
    static const char *const names[HARNESS_N_MODELS] = { "gemma3", "gemma4", "granite",  "lfm2",   "lfm3",
                                                         "llama",  "llama3", "minicpm5", "phi3",   "phi4",
                                                         "qwen2",  "qwen3",  "qwen35",   "smollm3" };
    return names[index];
}

const char *harness_model_path(size_t index)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*smodels/%s.gguf",
             (int)(program_invocation_short_name - program_invocation_name), program_invocation_name,
             harness_model_name(index));
    return path;
}

struct harness_text harness_open_text(size_t index, size_t max_text_bytes)
{
    struct harness_text text;
    struct gguf *file;
    struct error err;
    REQUIRE(gguf_open(&file, harness_model_path(index), &err) == 0, err.text);
    REQUIRE(tokenizer_open(&text.tokenizer, file, max_text_bytes, &err) == 0, err.text);
    REQUIRE(chat_open(&text.chat, file, text.tokenizer, NULL, &err) == 0, err.text);
    gguf_close(file);
    return text;
}
