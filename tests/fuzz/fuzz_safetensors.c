/* A safetensors file: whatever is accepted has tensors that lie in it and hold what their shapes say. */
#include <string.h>

#include "base/util.h"
#include "format/safetensors.h"
#include "tests/fuzz/harness.h"

static void check_tensor(const struct safetensors *file, const struct safetensors_tensor *tensor,
                         const uint8_t *data, size_t n_bytes)
{
    REQUIRE(tensor->offset <= n_bytes && tensor->n_bytes <= n_bytes - tensor->offset, tensor->name);
    double n_values = 1;
    for (uint32_t i = 0; i < tensor->n_dims; i++)
        n_values *= (double)tensor->shape[i];
    if (tensor->type != QUANT_COUNT)
        REQUIRE(n_values * (double)quant_row_bytes(tensor->type, 1) == (double)tensor->n_bytes, tensor->name);
    uint8_t end[8];
    size_t n_read = min_size(tensor->n_bytes, sizeof end), start = tensor->n_bytes - n_read;
    struct error err;
    REQUIRE(safetensors_read(file, tensor, start, end, n_read, &err) == 0, err.text);
    REQUIRE(memcmp(end, data + tensor->offset + start, n_read) == 0, tensor->name);
}

static void read_file(const uint8_t *data, size_t n_bytes)
{
    struct safetensors *file;
    struct error err = { 0 };
    if (safetensors_open(&file, harness_file(data, n_bytes, 0), &err) < 0) {
        harness_check_refusal(&err);
        return;
    }
    for (size_t i = 0; i < safetensors_count(file); i++)
        check_tensor(file, safetensors_at(file, i), data, n_bytes);
    safetensors_close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    read_file(data, n_bytes);

    /* Most changes to the header alter its length, so try again with that put right. */
    static uint8_t mended[16 * KIB];
    const uint8_t *brace = memrchr(data, '}', n_bytes);
    if (!brace || brace < data + sizeof(uint64_t) || n_bytes > sizeof mended)
        return 0;
    uint64_t n_header_bytes = (uint64_t)(brace + 1 - data) - sizeof n_header_bytes;
    memcpy(mended, data, n_bytes);
    memcpy(mended, &n_header_bytes, sizeof n_header_bytes);
    if (memcmp(mended, data, sizeof n_header_bytes) != 0)
        read_file(mended, n_bytes);
    return 0;
}
