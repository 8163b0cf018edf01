/* The safetensors reader on well-formed and broken files. */
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/support.h"

#define ENTRY(name, dtype, shape, range)                                                                     \
    "'" name "':{'dtype':'" dtype "','shape':" shape ",'data_offsets':" range "}"
#define GOOD_HEADER                                                                                          \
    "{" ENTRY("b", "F16", "[2,3]", "[4,16]") ",'__metadata__':{'k':'v'}," ENTRY(                             \
        "a", "I32", "[]", "[0,4]") "," ENTRY("none", "F32", "[0,9]", "[4,4]") "}  "

/* Byte i of the data is i. */
static const char *write_file(const char *header, size_t n_data_bytes)
{
    uint8_t bytes[1024];
    uint64_t n_header_bytes = strlen(header);
    memcpy(bytes, &n_header_bytes, 8);
    memcpy(bytes + 8, double_quotes(header), n_header_bytes);
    for (size_t i = 0; i < n_data_bytes; i++)
        bytes[8 + n_header_bytes + i] = (uint8_t)i;
    const char *path = support_scratch("file.safetensors");
    support_write_file(path, bytes, 8 + n_header_bytes + n_data_bytes);
    return path;
}

static void assert_refused(const char *path, const char *message)
{
    struct safetensors *file;
    struct error err;
    assert_int_equal(safetensors_open(&file, path, &err), -1);
    support_assert_contains(err.text, path);
    support_assert_contains(err.text, message);
}

static void reads_tensors_in_the_order_of_their_data(void **state)
{
    (void)state;
    const char *path = write_file(GOOD_HEADER, 16);
    struct safetensors *file;
    struct error err;
    assert_int_equal(safetensors_open(&file, path, &err), 0);
    assert_int_equal(safetensors_count(file), 3);
    assert_string_equal(safetensors_at(file, 0)->name, "a");
    assert_int_equal(safetensors_at(file, 0)->type, QUANT_COUNT);
    const struct safetensors_tensor *matrix = safetensors_at(file, 2);
    assert_int_equal(matrix->type, QUANT_F16);
    assert_int_equal(matrix->n_dims, 2);
    assert_int_equal(matrix->shape[1], 3);
    uint8_t row[6];
    assert_int_equal(safetensors_read(file, matrix, 6, row, sizeof row, &err), 0);
    assert_memory_equal(row, "\x0a\x0b\x0c\x0d\x0e\x0f", sizeof row);

    assert_int_equal(truncate(path, (off_t)matrix->offset), 0);
    assert_int_equal(safetensors_read(file, matrix, 6, row, sizeof row, &err), -1);
    support_assert_contains(err.text, "became shorter");
    safetensors_close(file);
}

static void refuses_broken_headers(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "[]", "not a safetensors file" },
        { "{'a':", "not valid JSON" },
        { "{" ENTRY("a", "U8", "[4]", "[0,4]") "," ENTRY("a", "U8", "[4]", "[4,8]") "}", "duplicate" },
        { "{'a':7}", "tensor a: needs a valid" },
        { "{" ENTRY("a", "U8", "[-8]", "[0,8]") "}", "needs a valid" },
        { "{" ENTRY("a", "U8", "[8.5]", "[0,8]") "}", "needs a valid" },
        { "{" ENTRY("a", "U8", "[1,1,1,1,1,1,1,1,8]", "[0,8]") "}", "needs a valid" },
        { "{" ENTRY("a", "U8", "[8]", "[8]") "}", "needs a valid" },
        { "{" ENTRY("a", "F4", "[16]", "[0,8]") "}", "dtype F4" },
        { "{" ENTRY("a", "F32", "[4294967296,4294967296]", "[0,0]") "}", "overflows" },
        { "{" ENTRY("a", "F32", "[8]", "[0,8]") "}", "do not match" },
        { "{" ENTRY("a", "U8", "[8]", "[8,0]") "}", "do not match" },
        { "{" ENTRY("a", "U8", "[8]", "[9223372036854775799,9223372036854775807]") "}", "truncated" },
        { "{" ENTRY("a", "U8", "[6]", "[0,6]") "," ENTRY("b", "U8", "[4]", "[4,8]") "}", "b overlaps" },
        { "{" ENTRY("a", "U8", "[4]", "[4,8]") "}", "a follows a gap" },
        { "{" ENTRY("a", "U8", "[4]", "[0,4]") "}", "4 bytes follow" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(write_file(cases[i][0], 8), cases[i][1]);
}

static void refuses_every_truncation(void **state)
{
    (void)state;
    const char *path = write_file(GOOD_HEADER, 16);
    for (off_t n_bytes = 8 + (off_t)strlen(GOOD_HEADER) + 15; n_bytes >= 0; n_bytes--) {
        assert_int_equal(truncate(path, n_bytes), 0);
        assert_refused(path, n_bytes > 8 ? "truncated" : "not a safetensors file");
    }
}

static void refuses_what_is_no_such_file(void **state)
{
    (void)state;
    const char *path = support_scratch("other");
    assert_refused(path, "No such file");
    support_write_file(path, "\xff\xff\xff\xff\xff\xff\xff\xff{}", 10);
    assert_refused(path, "the header claims");
    assert_refused("tests", "not a regular file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_tensors_in_the_order_of_their_data),
        cmocka_unit_test(refuses_broken_headers),
        cmocka_unit_test(refuses_every_truncation),
        cmocka_unit_test(refuses_what_is_no_such_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
