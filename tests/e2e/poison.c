/* Preloaded into slmd, this stands for its bugs. It dies when it tokenizes the word "poison" or recodes the
 * word "venom", unless MENDED is set. BOOT_ID names a file that stands for the kernel's id of the boot. */
#include <dlfcn.h>
#include <fcntl.h>
#include <iconv.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define NEXT(name, symbol) (__extension__(__typeof__(name) *) dlsym(RTLD_NEXT, symbol))

static void die_of(const char *word, const void *text, size_t n_bytes)
{
    if (!getenv("MENDED") && memmem(text, n_bytes, word, strlen(word)))
        raise(SIGKILL);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): those of the libraries are reserved
int pcre2_match(const pcre2_code *code, PCRE2_SPTR text, PCRE2_SIZE n_bytes, PCRE2_SIZE start,
                uint32_t options, pcre2_match_data *match, pcre2_match_context *context)
{
    die_of("poison", text, n_bytes);
    return NEXT(pcre2_match, "pcre2_match_8")(code, text, n_bytes, start, options, match, context);
}

size_t iconv(iconv_t converter, char **in, size_t *n_in_bytes, char **out, size_t *n_out_bytes)
{
    if (in)
        die_of("venom", *in, *n_in_bytes);
    return NEXT(iconv, "iconv")(converter, in, n_in_bytes, out, n_out_bytes);
}

int open(const char *path, int flags, ...)
{
    const char *stand_in = strstr(path, "random/boot_id") ? getenv("BOOT_ID") : NULL;
    return openat(AT_FDCWD, stand_in ? stand_in : path, flags, 0600);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
