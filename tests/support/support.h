/* What all tests share. They run from the repository's root, and these helpers fail the test on trouble. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Strings and buffers returned here live until the program ends. */
char *support_format(const char *fmt, ...) __attribute__((format(printf, 1, 2)));
/* A program of the build under test: "slmd", "slmctl". */
const char *support_program(const char *name);
/* A path in this program's own temporary directory, which is removed at exit. */
const char *support_scratch(const char *name);
/* With a NUL after it; n_bytes may be NULL. */
char *support_read_file(const char *path, size_t *n_bytes);
void support_write_file(const char *path, const void *data, size_t n_bytes);

struct support_result {
    int status; /* the exit status, or 128 plus the signal */
    char *out, *err;
};

/* Runs a shell command to its end, with no standard input. */
struct support_result support_run(const char *fmt, ...) __attribute__((format(printf, 1, 2)));
void support_assert_contains(const char *text, const char *part);

/* A downloaded file or directory in the tests' cache, such as "smollm2-135m-q4_k_m.gguf". If it is not there
 * the test is skipped, saying so, or fails where SLMD_REQUIRE_DOWNLOADS is set. */
const char *support_download(const char *name);
/* A Python that has the packages of tests/requirements.txt. Without it the test skips or fails likewise. */
const char *support_python(void);
/* A TCP port on the loopback address that refuses connections, until a server binds it with SO_REUSEADDR. */
int support_free_port(void);
/* A socket that listens on such a port. */
int support_listen(int *port);
/* Reproducible random numbers: any 32 bits, and a value in [-1, 1). */
uint32_t support_random(uint64_t *state);
float support_random_float(uint64_t *state);

#endif
