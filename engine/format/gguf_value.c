/* Typed access to a GGUF file's metadata. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "format/gguf.h"

union number {
    uint8_t u8;
    int8_t i8;
    uint16_t u16;
    int16_t i16;
    uint32_t u32;
    int32_t i32;
    uint64_t u64;
    int64_t i64;
    float f32;
    double f64;
};

size_t gguf_type_bytes(enum gguf_type type)
{
    static const uint8_t sizes[] = {
        [GGUF_U8] = 1,  [GGUF_I8] = 1,   [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4, [GGUF_I32] = 4,
        [GGUF_F32] = 4, [GGUF_BOOL] = 1, [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8,
    };
    return sizes[type];
}

static union number number_at(const struct gguf_value *value, size_t index)
{
    union number number = { .u64 = 0 };
    size_t n_bytes = gguf_type_bytes(value->type);
    memcpy(&number, value->data + index * n_bytes, n_bytes);
    return number;
}

bool gguf_is_integer(const struct gguf_value *value)
{
    return value->type != GGUF_F32 && value->type != GGUF_F64 && value->type != GGUF_STRING;
}

int64_t gguf_integer_at(const struct gguf_value *value, size_t index)
{
    union number number = number_at(value, index);
    switch (value->type) {
    case GGUF_I8:
        return number.i8;
    case GGUF_I16:
        return number.i16;
    case GGUF_I32:
        return number.i32;
    case GGUF_I64:
        return number.i64;
    default: /* unsigned, and already widened with zeros */
        return number.u64 > INT64_MAX ? INT64_MAX : number.i64;
    }
}

float gguf_f32_at(const struct gguf_value *value, size_t index)
{
    if (gguf_is_integer(value))
        return (float)gguf_integer_at(value, index);
    union number number = number_at(value, index);
    if (value->type == GGUF_F32)
        return number.f32;
    return fabs(number.f64) > FLT_MAX ? (number.f64 < 0 ? -INFINITY : INFINITY) : (float)number.f64;
}

struct gguf_string gguf_next_string(const uint8_t **cursor)
{
    uint64_t n_bytes;
    memcpy(&n_bytes, *cursor, sizeof n_bytes);
    struct gguf_string string = { (const char *)*cursor + sizeof n_bytes, n_bytes };
    *cursor += sizeof n_bytes + n_bytes;
    return string;
}

bool gguf_string_is(struct gguf_string string, const char *text)
{
    return string.n_bytes == strlen(text) && (!string.n_bytes || !memcmp(string.text, text, string.n_bytes));
}

struct gguf_label gguf_label(struct gguf_string string)
{
    struct gguf_label label = { "" };
    for (size_t i = 0; i < min_size(string.n_bytes, sizeof label.text - 1); i++)
        label.text[i] = string.text[i] >= ' ' && string.text[i] <= '~' ? string.text[i] : '?';
    return label;
}

static int wrong_type(const char *key, const char *expected, struct error *err)
{
    return error_set(err, ERR_INVALID, "key %s must be %s", key, expected);
}

int gguf_get_u32(const struct gguf *file, const char *key, uint32_t *out, struct error *err)
{
    const struct gguf_value *value = gguf_find(file, key);
    if (!value)
        return 0;
    int64_t number = value->is_array || !gguf_is_integer(value) ? -1 : gguf_integer_at(value, 0);
    if (number < 0 || number > UINT32_MAX)
        return wrong_type(key, "an integer from 0 to 4294967295", err);
    *out = (uint32_t)number;
    return 1;
}

int gguf_get_f32(const struct gguf *file, const char *key, float *out, struct error *err)
{
    const struct gguf_value *value = gguf_find(file, key);
    if (!value)
        return 0;
    if (value->is_array || value->type == GGUF_STRING || !isfinite(gguf_f32_at(value, 0)))
        return wrong_type(key, "a finite number", err);
    *out = gguf_f32_at(value, 0);
    return 1;
}

int gguf_get_bool(const struct gguf *file, const char *key, bool *out, struct error *err)
{
    const struct gguf_value *value = gguf_find(file, key);
    if (!value)
        return 0;
    if (value->is_array || !gguf_is_integer(value))
        return wrong_type(key, "true or false", err);
    *out = gguf_integer_at(value, 0) != 0;
    return 1;
}

int gguf_get_string(const struct gguf *file, const char *key, struct gguf_string *out, struct error *err)
{
    const struct gguf_value *value = gguf_find(file, key);
    if (!value)
        return 0;
    if (value->is_array || value->type != GGUF_STRING)
        return wrong_type(key, "a string", err);
    const uint8_t *cursor = value->data;
    *out = gguf_next_string(&cursor);
    return 1;
}
