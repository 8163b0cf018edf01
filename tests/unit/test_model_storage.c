/* A model's memory, and loading under trouble: what becomes resident, a file that shrinks, damaged headers
 * and allocations that fail. */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/gguf_stub.h"
#include "tests/support/support.h"

/* Three tables of 4 MiB, of which only the output matrix is read in full. */
#define LARGE_SKETCH                                                                                         \
    STUB_GEMMA4 "token_embd:8x131072 output:8x131072 .embedding_length_per_layer_input=4 "                   \
                "per_layer_token_embd:8x131072 per_layer_model_proj:8x8 per_layer_proj_norm:4 "              \
                "*.inp_gate:8x4 *.proj:4x8"

/* The reader and the loader allocate through the two functions below, which replace the C library's. */
static long n_allocations_left = -1; /* until one fails; negative: none will */

__attribute__((no_sanitize("address"))) void *aligned_alloc(size_t alignment, size_t size)
{
    void *memory;
    if (n_allocations_left >= 0 && n_allocations_left-- == 0)
        return NULL;
    return posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

__attribute__((no_sanitize("address"))) void *calloc(size_t nmemb, size_t size)
{
    void *memory = aligned_alloc(16, nmemb * size);
    return memory ? memset(memory, 0, nmemb * size) : NULL;
}

/* The resident bytes of all mappings of a file, each of which must allow for huge pages. */
static uint64_t resident_bytes_of(const char *path)
{
    FILE *maps = fopen("/proc/self/smaps", "r");
    assert_non_null(maps);
    char line[512];
    uint64_t total_kib = 0, kib, address, offset;
    bool is_ours = false;
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%" SCNx64 "-%*x %*s %" SCNx64, &address, &offset) == 2) {
            is_ours = strstr(line, strrchr(path, '/')) != NULL;
            assert_true(!is_ours || (address - offset) % (2 * MIB) == 0);
        } else if (is_ours && sscanf(line, "Rss: %" SCNu64, &kib) == 1) {
            total_kib += kib;
        }
    }
    fclose(maps);
    return total_kib * KIB;
}

static struct model *open_unloaded(const char *path)
{
    struct gguf *file;
    struct model *model;
    struct error err;
    assert_int_equal(gguf_open(&file, path, &err), 0);
    assert_int_equal(model_open(&model, file, QUANT_F16, &err), 0);
    gguf_close(file);
    return model;
}

static void tables_stay_out_of_memory_and_the_plan_is_tight(void **state)
{
    (void)state;
    const char *path = gguf_stub_write(LARGE_SKETCH);
    struct model *model = open_unloaded(path);
    assert_int_equal(resident_bytes_of(path), 0);
    struct error err;
    assert_int_equal(model_load(model, 32, false, &err), 0);
    float row[8], buffer[8];
    for (int32_t id = 0; id < 131072; id += 61) {
        assert_true(model_lookup(model, &model->embedding, id, buffer, row));
        assert_true(model_lookup(model, &model->layer_embedding, id, buffer, row));
        assert_true(row[0] == (float)(2 * (1 + id * 8 % 251)));
    }
    assert_in_range(resident_bytes_of(path), 4 * MIB, model->weight_bytes);
    assert_true(model->weight_bytes < 4 * MIB + 512 * KIB);
    model_close(model);
    assert_int_equal(resident_bytes_of(path), 0);
}

static void a_file_that_shrinks_fails_its_lookups(void **state)
{
    (void)state;
    const char *path = gguf_stub_write(STUB_LLAMA "output:8x5");
    struct model *model = open_unloaded(path);
    float row[8], buffer[8];
    assert_true(model_lookup(model, &model->embedding, 4, buffer, row));
    assert_int_equal(truncate(path, 100), 0);
    assert_false(model_lookup(model, &model->embedding, 4, buffer, row));
    model_close(model);
}

static void a_refused_lock_names_the_remedy(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    print_message("skipped: the sanitizer turns mlock into a no-op\n");
    skip();
#endif
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
    struct __user_cap_data_struct capabilities[2];
    assert_int_equal(syscall(SYS_capget, &header, capabilities), 0);
    capabilities[0].effective &= ~(1u << CAP_IPC_LOCK); /* with it, root ignores the limit */
    assert_int_equal(syscall(SYS_capset, &header, capabilities), 0);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }), 0);
    struct model *model = open_unloaded(gguf_stub_write(STUB_LLAMA));
    struct error err;
    assert_int_equal(model_load(model, 32, true, &err), -1);
    support_assert_contains(err.text, "LimitMEMLOCK");
    model_close(model);
}

static void each_allocation_may_fail(void **state)
{
    (void)state;
    const char *path = gguf_stub_write(STUB_GEMMA4);
    struct model *model = NULL;
    long n_failures = 0;
    for (; !model; n_failures++) {
        struct error err;
        n_allocations_left = n_failures;
        model = gguf_stub_load(path, 32, &err);
        bool has_failed = n_allocations_left < 0;
        n_allocations_left = -1;
        assert_true(model ? !has_failed : has_failed && err.code == ERR_MEMORY);
    }
    assert_true(n_failures > 20);
    model_close(model);
}

static void assert_within_file(const struct model *model, const struct matrix *matrix)
{
    static uint8_t copy[64 * KIB];
    assert_true(matrix->n_rows * matrix->row_bytes <= model->file_bytes);
    if (matrix->n_rows > 0)
        memcpy(copy, matrix->data, matrix->n_rows * matrix->row_bytes);
}

/* True if the file still loads. */
static bool load_damaged(const char *path)
{
    struct error err = { 0 };
    struct model *model = gguf_stub_load(path, 32, &err);
    if (!model) {
        assert_true(err.code == ERR_INVALID || err.code == ERR_UNSUPPORTED);
        return false;
    }
    assert_within_file(model, &model->output);
    for (uint32_t i = 0; i < model->n_layers; i++) {
        assert_within_file(model, &model->layers[i].attn.v);
        assert_within_file(model, &model->layers[i].ffn_up);
    }
    model_close(model);
    return true;
}

static void damaged_headers_are_refused_or_harmless(void **state)
{
    (void)state;
    static const char *const stubs[] = { STUB_PHI3, STUB_GEMMA4, STUB_LFM2 };
    static const uint8_t edges[] = { 0, 1, 2, 9, 0x7f, 0x80, 0xff };
    uint64_t seed = 1;
    for (size_t s = 0; s < COUNT_OF(stubs); s++) {
        const char *path = gguf_stub_write(stubs[s]), *original = support_read_file(path, NULL);
        int fd = open(path, O_WRONLY), n_loaded = 0;
        const size_t n_header_bytes = 2560;
        for (int round = 0; round < 3000; round++) {
            for (int i = 0; i <= round % 3; i++) {
                uint32_t random = support_random(&seed);
                uint8_t byte = round % 2 ? edges[random % COUNT_OF(edges)] : (uint8_t)random;
                assert_int_equal(pwrite(fd, &byte, 1, support_random(&seed) % n_header_bytes), 1);
            }
            n_loaded += load_damaged(path);
            assert_int_equal(pwrite(fd, original, n_header_bytes, 0), n_header_bytes);
        }
        close(fd);
        assert_in_range(n_loaded, 1, 2000);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_stay_out_of_memory_and_the_plan_is_tight),
        cmocka_unit_test(a_file_that_shrinks_fails_its_lookups),
        cmocka_unit_test(a_refused_lock_names_the_remedy),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(damaged_headers_are_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
