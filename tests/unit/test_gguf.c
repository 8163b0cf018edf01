/* The GGUF writer and reader: a round trip, a failing disk, and files that are foreign or damaged. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "format/gguf_writer.h"
#include "tests/support/support.h"

#define NORM_BYTES 12
#define MATRIX_BYTES 68

static const char sample_data[NORM_BYTES + MATRIX_BYTES] = "twelve bytes, and then two rows of Q8_0 blocks";

static struct gguf_writer *start_sample(FILE *stream)
{
    struct gguf_writer *writer;
    struct error err;
    assert_int_equal(gguf_writer_open(&writer, stream, "sample", &err), 0);
    gguf_put_u32(writer, "general.alignment", 32);
    gguf_put_u32(writer, "split.count", 1);
    gguf_put_i32(writer, "key.a", -7);
    gguf_put_f32(writer, "key.b", 0.25f);
    gguf_put_bool(writer, "flag", true);
    gguf_put_string(writer, "title", "pump");
    gguf_put_array(writer, "shorts", GGUF_I16, (int16_t[]){ 1, -2, 3 }, 3);
    gguf_put_array(writer, "words", GGUF_STRING, (struct gguf_string[]){ { "a\0b", 3 }, { "", 0 } }, 2);
    gguf_put_tensor(writer, "t.one", QUANT_F32, 1, (uint64_t[]){ 3 });
    gguf_put_tensor(writer, "t.two", QUANT_Q8_0, 2, (uint64_t[]){ 32, 2 });
    return writer;
}

/* The data goes in pieces that straddle the tensors. */
static const char *write_sample(void)
{
    const char *path = support_scratch("sample.gguf");
    remove(path); /* the one before may still be mapped */
    FILE *stream = fopen(path, "we");
    struct gguf_writer *writer = start_sample(stream);
    struct error err;
    for (size_t done = 0; done < sizeof sample_data; done += 5)
        assert_int_equal(gguf_put_data(writer, sample_data + done, 5, &err), 0);
    assert_int_equal(gguf_writer_finish(writer, &err), 0);
    gguf_writer_close(writer);
    fclose(stream);
    return path;
}

static struct gguf *open_good(const char *path)
{
    struct gguf *file;
    struct error err;
    if (gguf_open(&file, path, &err) < 0)
        fail_msg("%s", err.text);
    return file;
}

static void assert_path_refused(const char *path, const char *cause)
{
    struct gguf *file;
    struct error err;
    assert_int_equal(gguf_open(&file, path, &err), -1);
    support_assert_contains(err.text, path);
    support_assert_contains(err.text, cause);
}

static const char *write_bytes(const void *data, size_t n_bytes)
{
    const char *path = support_scratch("bad.gguf");
    unlink(path);
    support_write_file(path, data, n_bytes);
    return path;
}

static void metadata_round_trips(void **state)
{
    (void)state;
    struct gguf *file = open_good(write_sample());
    struct error err;
    uint32_t count = 9;
    float number;
    bool flag;
    struct gguf_string text;
    assert_true(gguf_get_u32(file, "absent", &count, &err) == 0 && count == 9);
    assert_true(gguf_get_u32(file, "split.count", &count, &err) == 1 && count == 1);
    assert_true(gguf_get_f32(file, "key.b", &number, &err) == 1 && number == 0.25f);
    assert_true(gguf_get_bool(file, "flag", &flag, &err) == 1 && flag);
    assert_true(gguf_get_string(file, "title", &text, &err) == 1 && gguf_string_is(text, "pump"));
    assert_true(gguf_integer_at(gguf_find(file, "shorts"), 1) == -2);
    const uint8_t *cursor = gguf_find(file, "words")->data;
    assert_string_equal(gguf_label(gguf_next_string(&cursor)).text, "a?b");
    assert_int_equal(gguf_next_string(&cursor).n_bytes, 0);

    assert_int_equal(gguf_get_u32(file, "key.a", &count, &err), -1);
    assert_int_equal(gguf_get_u32(file, "shorts", &count, &err), -1);
    assert_int_equal(gguf_get_f32(file, "title", &number, &err), -1);
    assert_int_equal(gguf_get_bool(file, "key.b", &flag, &err), -1);
    assert_int_equal(gguf_get_string(file, "words", &text, &err), -1);
    support_assert_contains(err.text, "words must be a string");
    gguf_close(file);
}

static void tensors_round_trip(void **state)
{
    (void)state;
    const char *path = write_sample(), *bytes = support_read_file(path, NULL);
    struct gguf *file = open_good(path);
    const struct gguf_tensor *norm = gguf_tensor_at(file, 0), *matrix = gguf_find_tensor(file, "t.two");
    assert_int_equal(gguf_tensor_count(file), 2);
    assert_null(gguf_find_tensor(file, "t.three"));
    assert_true(norm->size[0] == 3 && norm->size[1] == 1 && norm->n_bytes == NORM_BYTES);
    assert_true(matrix->type == QUANT_Q8_0 && matrix->size[1] == 2 && matrix->n_bytes == MATRIX_BYTES);
    assert_memory_equal(bytes + norm->offset, sample_data, NORM_BYTES);
    assert_memory_equal(bytes + matrix->offset, sample_data + NORM_BYTES, MATRIX_BYTES);
    assert_int_equal(gguf_file_bytes(file), norm->offset + 32 + 96);
    gguf_close(file);
}

static void values_copy_into_a_file_without_tensors(void **state)
{
    (void)state;
    struct gguf *source = open_good(write_sample());
    const char *path = support_scratch("copy.gguf");
    struct gguf_writer *writer;
    struct error err;
    FILE *stream = fopen(path, "we");
    assert_int_equal(gguf_writer_open(&writer, stream, path, &err), 0);
    gguf_put_value(writer, "words", gguf_find(source, "words"));
    gguf_put_value(writer, "last", gguf_find(source, "key.a"));
    assert_int_equal(gguf_writer_finish(writer, &err), 0);
    gguf_writer_close(writer);
    fclose(stream);
    struct gguf *copy = open_good(path);
    assert_memory_equal(gguf_find(copy, "words")->data, gguf_find(source, "words")->data, 8 + 3 + 8);
    assert_true(gguf_integer_at(gguf_find(copy, "last"), 0) == -7);
    gguf_close(copy);
    gguf_close(source);
}

static void missing_data_and_a_full_disk_are_failures(void **state)
{
    (void)state;
    struct error err;
    FILE *stream = tmpfile();
    struct gguf_writer *writer = start_sample(stream);
    assert_int_equal(gguf_put_data(writer, sample_data, NORM_BYTES + 1, &err), 0);
    assert_int_equal(gguf_writer_finish(writer, &err), -1);
    support_assert_contains(err.text, "only 1 of 2 tensors");
    gguf_writer_close(writer);
    fclose(stream);

    stream = fopen("/dev/full", "we");
    writer = start_sample(stream);
    gguf_put_data(writer, sample_data, sizeof sample_data, &err);
    assert_int_equal(gguf_writer_finish(writer, &err), -1);
    support_assert_contains(err.text, strerror(ENOSPC));
    gguf_writer_close(writer);
    fclose(stream);
}

#define BYTES(literal) literal, sizeof(literal) - 1

static void foreign_files_are_named(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        size_t n_bytes;
        const char *cause;
    } files[] = {
        { BYTES(""), "empty" },
        { BYTES("\xef\xbb\xbf\r\n<!DOCTYPE html><html>"), "HTML page" },
        { BYTES("{\"error\":\"Invalid username or password.\"}"), "JSON" },
        { BYTES("version https://git-lfs.github.com/spec/v1\noid sha256:"), "git-lfs pointer" },
        { BYTES("<\1\0\0\0\0\0\0{\"__metadata__\""), "safetensors" },
        { BYTES("tjgg\3\0\0\0"), "GGML" },
        { BYTES("PK\3\4\0\0\10\10"), "PyTorch" },
        { BYTES("hello"), "not a GGUF file" },
        { BYTES("GGUF\0\0\0\3"), "big-endian" },
        { BYTES("GGUF\1\0\0\0"), "version 1" },
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_path_refused(write_bytes(files[i].bytes, files[i].n_bytes), files[i].cause);
    assert_path_refused("tests", "a directory");
    assert_path_refused(support_scratch("absent.gguf"), strerror(ENOENT));
    assert_int_equal(mkfifo(support_scratch("pipe"), 0600), 0);
    assert_path_refused(support_scratch("pipe"), "not a regular file");
}

static void each_kind_of_damage_is_named(void **state)
{
    (void)state;
    static const struct {
        const char *anchor;
        int offset; /* from the anchor's end */
        const char *bytes;
        size_t n_bytes;
        const char *cause;
    } patches[] = {
        { "GGUF", 11, BYTES("\x7f"), "tensors; the limit" },
        { "GGUF", 19, BYTES("\x7f"), "metadata entries; the limit" },
        { "GGUF", 20, BYTES("\0"), "empty key" },
        { "general.alignment", 4, BYTES("\x18"), "not a power of two" },
        { "split.count", 4, BYTES("\3"), "3 parts of a split model" },
        { "key.b", -1, BYTES("a"), "key.a occurs twice" },
        { "title", 0, BYTES("\x0d"), "key title: unknown value type 13" },
        { "title", 4, BYTES("\xff\xff\xff\xff\xff\xff\xff\xff"), "truncated or damaged" },
        { "shorts", 4, BYTES("\x09"), "arrays of arrays" },
        { "shorts", 15, BYTES("\x80"), "array elements; the limit" },
        { "t.two", -3, BYTES("one"), "t.one occurs twice" },
        { "t.two", -1, BYTES("\n"), "printable" },
        { "t.two", -13, BYTES("\x40"), "1 to 63" },
        { "t.two", 0, BYTES("\5"), "5 dimensions" },
        { "t.two", 4, BYTES("\x21"), "not whole Q8_0 blocks" },
        { "t.two", 12, BYTES("\0"), "a dimension is 0" },
        { "t.two", 19, BYTES("\x10"), "overflows" },
        { "t.two", 20, BYTES("\x10"), "tensor t.two: type IQ2_XXS" },
        { "t.two", 24, BYTES("\x24"), "misaligned" },
        { "t.two", 24, BYTES("\xe0\xff\xff\xff\xff\xff\xff\xff"), "impossible offset" },
        { "t.two", 24, BYTES("\0"), "overlaps" },
        { "t.two", 25, BYTES("\1"), "truncated" },
    };
    const char *path = write_sample();
    for (size_t i = 0; i < COUNT_OF(patches); i++) {
        size_t n_bytes, n_anchor = strlen(patches[i].anchor);
        char *bytes = support_read_file(path, &n_bytes);
        char *anchor = memmem(bytes, n_bytes, patches[i].anchor, n_anchor);
        memcpy(anchor + n_anchor + patches[i].offset, patches[i].bytes, patches[i].n_bytes);
        assert_path_refused(write_bytes(bytes, n_bytes), patches[i].cause);
    }
}

static void truncation_is_noticed_at_every_byte(void **state)
{
    (void)state;
    size_t n_bytes;
    const char *bytes = support_read_file(write_sample(), &n_bytes);
    size_t n_needed = n_bytes - (96 - MATRIX_BYTES); /* the last padding is not */
    for (size_t n = 1; n < n_needed; n++)
        assert_path_refused(write_bytes(bytes, n), "truncated");
    gguf_close(open_good(write_bytes(bytes, n_needed)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(metadata_round_trips),
        cmocka_unit_test(tensors_round_trip),
        cmocka_unit_test(values_copy_into_a_file_without_tensors),
        cmocka_unit_test(missing_data_and_a_full_disk_are_failures),
        cmocka_unit_test(foreign_files_are_named),
        cmocka_unit_test(each_kind_of_damage_is_named),
        cmocka_unit_test(truncation_is_noticed_at_every_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
