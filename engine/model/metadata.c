/* What a file says about itself. None of it changes the maths, so a malformed value counts as absent. */
#include <string.h>
#include <utf8proc.h>

#include "base/util.h"
#include "model/model.h"

void model_read_name(const struct gguf *file, char *name, size_t n_bytes)
{
    static const char *const keys[] = { "general.name", "general.basename", "general.architecture" };
    struct gguf_string text = { "", 0 };
    struct error ignored;
    for (size_t i = 0; i < COUNT_OF(keys) && text.n_bytes == 0; i++)
        gguf_get_string(file, keys[i], &text, &ignored);
    size_t length = 0;
    while (length < text.n_bytes) {
        utf8proc_int32_t code;
        utf8proc_ssize_t n = utf8proc_iterate((const utf8proc_uint8_t *)text.text + length,
                                              (utf8proc_ssize_t)(text.n_bytes - length), &code);
        bool is_printable = n > 0 && utf8proc_category(code) != UTF8PROC_CATEGORY_CC;
        size_t n_copied = is_printable ? (size_t)n : 1;
        if (length + n_copied >= n_bytes)
            break;
        memcpy(name + length, is_printable ? text.text + length : "?", n_copied);
        length += n_copied;
    }
    name[length] = '\0';
}

static const char *commonest_type(const struct gguf *file)
{
    uint64_t bytes[QUANT_COUNT] = { 0 };
    enum quant_type commonest = QUANT_F32;
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const struct gguf_tensor *tensor = gguf_tensor_at(file, i);
        bytes[tensor->type] += tensor->n_bytes;
        if (bytes[tensor->type] > bytes[commonest])
            commonest = tensor->type;
    }
    return quant_name(commonest);
}

const char *model_read_quantization(const struct gguf *file)
{
    /* By general.file_type, which is not numbered like the tensor types. */
    static const char *const mixes[] = {
        [0] = "F32",     [1] = "F16",     [2] = "Q4_0",    [3] = "Q4_1",    [7] = "Q8_0",
        [8] = "Q5_0",    [9] = "Q5_1",    [10] = "Q2_K",   [11] = "Q3_K_S", [12] = "Q3_K_M",
        [13] = "Q3_K_L", [14] = "Q4_K_S", [15] = "Q4_K_M", [16] = "Q5_K_S", [17] = "Q5_K_M",
        [18] = "Q6_K",   [21] = "Q2_K_S", [25] = "IQ4_NL", [30] = "IQ4_XS", [32] = "BF16",
    };
    uint32_t mix = UINT32_MAX;
    struct error ignored;
    gguf_get_u32(file, "general.file_type", &mix, &ignored);
    return mix < COUNT_OF(mixes) && mixes[mix] ? mixes[mix] : commonest_type(file);
}

static float read_setting(const struct gguf *file, const char *key, float min, float max)
{
    float value = -1;
    struct error ignored;
    gguf_get_f32(file, key, &value, &ignored);
    return value >= min && value <= max ? value : -1;
}

struct model_sampling model_read_sampling(const struct gguf *file)
{
    return (struct model_sampling){
        .temperature = read_setting(file, "general.sampling.temp", 0, 2),
        .top_p = read_setting(file, "general.sampling.top_p", 0.01f, 1),
        .min_p = read_setting(file, "general.sampling.min_p", 0, 1),
        .repeat_penalty = read_setting(file, "general.sampling.penalty_repeat", 0.5f, 2),
        .top_k = (int32_t)read_setting(file, "general.sampling.top_k", 0, 1e6f),
    };
}
