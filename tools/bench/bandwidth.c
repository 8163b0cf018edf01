/* bench-bandwidth: how fast any of several patterns reads a mapped file, which is what limits decode. */
#include <fcntl.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "tools/slmctl/cli.h"

#define LINE_BYTES 64
#define MAX_BYTES ((size_t)512 * MIB)
#define N_TRIES 3

struct pattern {
    size_t n_streams, ahead_bytes;
    bool is_far; /* prefetches only into the second-level cache */
};

/* Takes a line from each stream in turn. An odd length keeps the streams in different sets of the cache. */
static void read_streams(const uint8_t *data, size_t n_bytes, struct pattern pattern)
{
    size_t stream_bytes = ((n_bytes / pattern.n_streams / LINE_BYTES - 1) | 1) * LINE_BYTES;
    for (size_t offset = 0; offset < stream_bytes; offset += LINE_BYTES) {
        for (size_t i = 0; i < pattern.n_streams; i++) {
            const uint8_t *line = data + i * stream_bytes + offset;
            if (pattern.is_far)
                __builtin_prefetch(line + pattern.ahead_bytes, 0, 2);
            else
                __builtin_prefetch(line + pattern.ahead_bytes, 0, 3);
            (void)*(const volatile uint8_t *)line;
        }
    }
}

/* The mean over N_TRIES, as a decode's speed is a mean too. */
static double bytes_per_second(const uint8_t *data, size_t n_bytes, uint32_t n_threads,
                               struct pattern pattern)
{
    size_t share_bytes = n_bytes / n_threads;
    double start_ms = monotonic_ms();
    for (int i = 0; i < N_TRIES; i++) {
#pragma omp parallel num_threads(n_threads)
        read_streams(data + (size_t)omp_get_thread_num() * share_bytes, share_bytes, pattern);
    }
    return 1e3 * N_TRIES * (double)(share_bytes * n_threads) / (monotonic_ms() - start_ms);
}

static int measure(const char *path, uint32_t n_threads, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, ERR_IO, "cannot open %s: %m", path);
    off_t file_bytes = lseek(fd, 0, SEEK_END);
    size_t n_bytes = min_size((size_t)file_bytes, MAX_BYTES);
    void *data = file_bytes < (off_t)MIB ? MAP_FAILED : mmap(NULL, n_bytes, PROT_READ, MAP_SHARED, fd, 0);
    close(fd);
    if (data == MAP_FAILED)
        return error_set(err, ERR_IO, "%s cannot be mapped, or is smaller than 1 MiB", path);
    madvise(data, n_bytes, MADV_HUGEPAGE);
    madvise(data, n_bytes, MADV_POPULATE_READ);
    double best = 0;
    for (size_t n_streams = 1; n_streams <= 16; n_streams *= 2) {
        for (size_t i = 0; i < 4; i++) {
            struct pattern pattern = { n_streams, (i / 2 ? 8192 : 2560) / n_streams, i % 2 };
            best = fmax(best, bytes_per_second(data, n_bytes, n_threads, pattern));
        }
    }
    munmap(data, n_bytes);
    printf("%.0f\n", best);
    return 0;
}

int main(int argc, char **argv)
{
    const char *path = NULL;
    uint32_t n_threads = 1;
    const struct cli_option options[] = {
        { 'm', "model", CLI_STRING, &path, "FILE", "the file to read", .required = true },
        { 't', "threads", CLI_U32, &n_threads, "N", "threads (default: 1)", .min = 1, .max = 256 },
    };
    const struct cli_syntax syntax = {
        .synopsis = "-m FILE [-t N]",
        .about = "Prints the bytes per second of the fastest way to read a mapped file.",
        .options = options,
        .n_options = COUNT_OF(options),
    };
    cli_parse(&syntax, argc, argv);
    struct error err;
    return measure(path, n_threads, &err) < 0 ? cli_fail(&err) : EXIT_SUCCESS;
}
