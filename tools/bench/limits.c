/* bench-limits: what no engine can exceed on this machine. It measures how fast a mapped file can be read,
 * and how many multiply-adds the active level's instructions do with nothing to load. */
#include <fcntl.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/machine.h"
#include "base/util.h"
#include "tools/slmctl/cli.h"

#define LINE_BYTES 64
#define MAX_READ_BYTES ((size_t)512 * MIB)
#define N_TRIES 3 /* a limit is the best of these */
#define N_SPINS 5000000
#define N_SUMS 12 /* independent ones, to hide the instructions' latency */

/* Defines a loop around `step`, which adds into the register numbered \n. Operands are in 12 and 13, and
 * 14 is spare. All are zero, as subnormal floats would be slow. */
#define EACH_SUM ".irp n,0,1,2,3,4,5,6,7,8,9,10,11"
#if defined(__x86_64__)
#define SPIN(name, step, after)                                                                              \
    static void name(long n_spins)                                                                           \
    {                                                                                                        \
        __asm__ volatile(EACH_SUM ",12,13\n pxor %%xmm\\n, %%xmm\\n\n .endr\n"                               \
                                  "1:" EACH_SUM "\n" step "\n .endr\n dec %0\n jnz 1b\n" after               \
                         : "+r"(n_spins)                                                                     \
                         :                                                                                   \
                         : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",     \
                           "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14");                             \
    }
#define SPIN_AVX(name, step) SPIN(name, step, "vzeroupper")

/* Without VNNI the cheapest way is to sum pairs of products in 16 bits, and to widen seldom. */
SPIN(int8_sse2, "movdqa %%xmm12, %%xmm14\n pmaddwd %%xmm13, %%xmm14\n paddd %%xmm14, %%xmm\\n", "")
SPIN(int8_sse, "movdqa %%xmm12, %%xmm14\n pmaddubsw %%xmm13, %%xmm14\n paddw %%xmm14, %%xmm\\n", "")
SPIN(float_sse, "movaps %%xmm12, %%xmm14\n mulps %%xmm13, %%xmm14\n addps %%xmm14, %%xmm\\n", "")
SPIN_AVX(int8_avx2, "vpmaddubsw %%ymm12, %%ymm13, %%ymm14\n vpaddw %%ymm14, %%ymm\\n, %%ymm\\n")
SPIN_AVX(int8_avx_vnni, "%{vex%} vpdpbusd %%ymm12, %%ymm13, %%ymm\\n")
SPIN_AVX(float_avx2, "vfmadd231ps %%ymm12, %%ymm13, %%ymm\\n")
SPIN_AVX(int8_avx512, "vpmaddubsw %%zmm12, %%zmm13, %%zmm14\n vpaddw %%zmm14, %%zmm\\n, %%zmm\\n")
SPIN_AVX(int8_avx512_vnni, "vpdpbusd %%zmm12, %%zmm13, %%zmm\\n")
SPIN_AVX(float_avx512, "vfmadd231ps %%zmm12, %%zmm13, %%zmm\\n")
#else
#define SPIN(name, step)                                                                                     \
    static void name(long n_spins)                                                                           \
    {                                                                                                        \
        __asm__ volatile(".arch armv8.2-a+dotprod\n" EACH_SUM ",12,13\n movi v\\n\\().16b, 0\n .endr\n"      \
                         "1:" EACH_SUM "\n" step "\n .endr\n subs %0, %0, 1\n b.ne 1b"                       \
                         : "+r"(n_spins)                                                                     \
                         :                                                                                   \
                         : "cc", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11",   \
                           "v12", "v13");                                                                    \
    }

SPIN(int8_neon, "smlal v\\n\\().8h, v12.8b, v13.8b")
SPIN(int8_dotprod, "sdot v\\n\\().4s, v12.16b, v13.16b")
SPIN(float_neon, "fmla v\\n\\().4s, v12.4s, v13.4s")
#endif

struct spin {
    void (*run)(long n_spins);
    int n_products; /* of one step */
};

static const struct {
    struct spin int8, floats;
} spins[CPU_LEVELS] = {
#if defined(__x86_64__)
    [CPU_SCALAR] = { { int8_sse2, 8 }, { float_sse, 4 } },
    [CPU_SSE] = { { int8_sse, 16 }, { float_sse, 4 } },
    [CPU_AVX2] = { { int8_avx2, 32 }, { float_avx2, 8 } },
    [CPU_AVX_VNNI] = { { int8_avx_vnni, 32 }, { float_avx2, 8 } },
    [CPU_AVX512] = { { int8_avx512, 64 }, { float_avx512, 16 } },
    [CPU_AVX512_VNNI] = { { int8_avx512_vnni, 64 }, { float_avx512, 16 } },
#else
    [CPU_SCALAR] = { { int8_neon, 8 }, { float_neon, 4 } },
    [CPU_NEON] = { { int8_neon, 8 }, { float_neon, 4 } },
    [CPU_DOTPROD] = { { int8_dotprod, 16 }, { float_neon, 4 } },
#endif
};

static double products_per_second(struct spin spin, uint32_t n_threads)
{
    double best_ms = INFINITY;
    for (int i = 0; i < N_TRIES; i++) {
        double start_ms = monotonic_ms();
#pragma omp parallel num_threads(n_threads)
        spin.run(N_SPINS);
        best_ms = fmin(best_ms, monotonic_ms() - start_ms);
    }
    return 1e3 * n_threads * N_SPINS * N_SUMS * spin.n_products / best_ms;
}

/* Cuts the range into streams, and takes a cache line from each in turn. */
static void read_streams(const uint8_t *data, size_t n_bytes, size_t n_streams, size_t ahead_bytes)
{
    /* An odd number of lines, so that the streams do not compete for one set of the cache. */
    size_t stream_bytes = ((n_bytes / n_streams / LINE_BYTES - 1) | 1) * LINE_BYTES;
    for (const uint8_t *first = data; first < data + stream_bytes; first += LINE_BYTES) {
        for (size_t i = 0; i < n_streams; i++) {
            __builtin_prefetch(first + i * stream_bytes + ahead_bytes);
            (void)*(const volatile uint8_t *)(first + i * stream_bytes);
        }
    }
}

static double bytes_per_second(const uint8_t *data, size_t n_bytes, uint32_t n_threads)
{
    static const size_t patterns[][2] = { { 1, 4096 }, { 2, 2048 }, { 4, 1024 },
                                          { 8, 320 },  { 8, 1024 }, { 16, 320 } };
    size_t share_bytes = n_bytes / n_threads;
    double best_ms = INFINITY;
    for (size_t i = 0; i < N_TRIES * COUNT_OF(patterns); i++) {
        const size_t *pattern = patterns[i % COUNT_OF(patterns)];
        double start_ms = monotonic_ms();
#pragma omp parallel num_threads(n_threads)
        read_streams(data + omp_get_thread_num() * share_bytes, share_bytes, pattern[0], pattern[1]);
        best_ms = fmin(best_ms, monotonic_ms() - start_ms);
    }
    return 1e3 * (double)(share_bytes * n_threads) / best_ms;
}

static int measure_reading(const char *path, uint32_t n_threads, double *speed, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, ERR_IO, "cannot open %s: %m", path);
    off_t file_bytes = lseek(fd, 0, SEEK_END);
    size_t n_bytes = min_size(file_bytes, MAX_READ_BYTES);
    void *data = file_bytes < (off_t)MIB ? MAP_FAILED : mmap(NULL, n_bytes, PROT_READ, MAP_SHARED, fd, 0);
    close(fd);
    if (data == MAP_FAILED)
        return error_set(err, ERR_IO, "%s cannot be mapped, or is smaller than 1 MiB", path);
    madvise(data, n_bytes, MADV_HUGEPAGE);
    *speed = bytes_per_second(data, n_bytes, n_threads);
    munmap(data, n_bytes);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("Usage: bench-limits FILE THREADS    The file is far larger than the caches; 0 threads means "
              "the cores.\n",
              stderr);
        return EXIT_USAGE;
    }
    uint32_t n_threads = strtoul(argv[2], NULL, 10);
    n_threads = n_threads ? n_threads : machine_cores();
    enum cpu_level level;
    double read_speed = 0;
    struct error err;
    if (cpu_choose_level(&level, &err) < 0 || measure_reading(argv[1], n_threads, &read_speed, &err) < 0) {
        fprintf(stderr, "bench-limits: %s\n", err.text);
        return EXIT_FAILURE;
    }
    printf("{\"cpu\": \"%s\", \"threads\": %u, \"bytes_s\": %.4g, \"int8_macs_s\": %.4g, "
           "\"float_macs_s\": %.4g}\n",
           cpu_level_name(level), n_threads, read_speed, products_per_second(spins[level].int8, n_threads),
           products_per_second(spins[level].floats, n_threads));
    return EXIT_SUCCESS;
}
