/* The GGUF writer. The counts are filled in once the header is complete. */
#include "format/gguf_writer.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define COUNTS_OFFSET 8 /* after the magic and the version */

struct gguf_writer {
    const char *name;
    FILE *stream;
    struct error failure;
    uint64_t position, n_entries, n_tensors;
    uint64_t *tensor_bytes; /* [n_tensors] */
    uint64_t data_bytes;    /* of the tensors described so far, with their padding */
    bool in_data;
    uint64_t n_tensors_done, n_bytes_done; /* whole tensors written, and bytes of the next */
};

static bool has_failed(const struct gguf_writer *writer)
{
    return writer->failure.code != ERR_NONE;
}

/* Remembers errno, unless an earlier failure is the cause. */
static void fail(struct gguf_writer *writer)
{
    if (!has_failed(writer))
        error_format(&writer->failure, errno == ENOMEM ? ERR_MEMORY : ERR_IO, "cannot write %s: %s",
                     writer->name, strerror(errno));
}

static int report(const struct gguf_writer *writer, struct error *err)
{
    if (!has_failed(writer))
        return 0;
    *err = writer->failure;
    return -1;
}

static void put_bytes(struct gguf_writer *writer, const void *data, size_t n_bytes)
{
    if (!has_failed(writer) && n_bytes > 0 && fwrite(data, 1, n_bytes, writer->stream) != n_bytes)
        fail(writer);
    writer->position += n_bytes;
}

static void put_word(struct gguf_writer *writer, uint32_t word)
{
    put_bytes(writer, &word, sizeof word);
}

static void put_count(struct gguf_writer *writer, uint64_t count)
{
    put_bytes(writer, &count, sizeof count);
}

static void put_text(struct gguf_writer *writer, const char *text, size_t n_bytes)
{
    put_count(writer, n_bytes);
    put_bytes(writer, text, n_bytes);
}

static void put_padding(struct gguf_writer *writer)
{
    static const uint8_t zeros[GGUF_DEFAULT_ALIGNMENT];
    put_bytes(writer, zeros, round_up(writer->position, sizeof zeros) - writer->position);
}

int gguf_writer_open(struct gguf_writer **out, FILE *stream, const char *name, struct error *err)
{
    struct gguf_writer *writer = *out = calloc(1, sizeof *writer);
    if (!writer)
        return error_set(err, ERR_MEMORY, "out of memory");
    writer->stream = stream;
    writer->name = name;
    put_bytes(writer, "GGUF", 4);
    put_word(writer, 3);
    put_count(writer, 0);
    put_count(writer, 0);
    return 0;
}

void gguf_writer_close(struct gguf_writer *writer)
{
    if (!writer)
        return;
    free(writer->tensor_bytes);
    free(writer);
}

/* Everything of an entry but its items. */
static void put_key(struct gguf_writer *writer, const char *key, const struct gguf_value *value)
{
    assert(writer->n_tensors == 0 && !writer->in_data);
    writer->n_entries++;
    put_text(writer, key, strlen(key));
    if (value->is_array)
        put_word(writer, GGUF_ARRAY);
    put_word(writer, value->type);
    if (value->is_array)
        put_count(writer, value->n_items);
}

void gguf_put_value(struct gguf_writer *writer, const char *key, const struct gguf_value *value)
{
    const uint8_t *end = value->data;
    for (size_t i = 0; value->type == GGUF_STRING && i < value->n_items; i++)
        gguf_next_string(&end);
    put_key(writer, key, value);
    put_bytes(writer, value->data,
              (size_t)(end - value->data) + value->n_items * gguf_type_bytes(value->type));
}

static void put_scalar(struct gguf_writer *writer, const char *key, enum gguf_type type, const void *data)
{
    gguf_put_value(writer, key, &(struct gguf_value){ .type = type, .n_items = 1, .data = data });
}

void gguf_put_u32(struct gguf_writer *writer, const char *key, uint32_t value)
{
    put_scalar(writer, key, GGUF_U32, &value);
}

void gguf_put_i32(struct gguf_writer *writer, const char *key, int32_t value)
{
    put_scalar(writer, key, GGUF_I32, &value);
}

void gguf_put_f32(struct gguf_writer *writer, const char *key, float value)
{
    put_scalar(writer, key, GGUF_F32, &value);
}

void gguf_put_bool(struct gguf_writer *writer, const char *key, bool value)
{
    put_scalar(writer, key, GGUF_BOOL, &value);
}

void gguf_put_string(struct gguf_writer *writer, const char *key, const char *text)
{
    put_key(writer, key, &(struct gguf_value){ .type = GGUF_STRING });
    put_text(writer, text, strlen(text));
}

void gguf_put_array(struct gguf_writer *writer, const char *key, enum gguf_type type, const void *items,
                    size_t n_items)
{
    put_key(writer, key, &(struct gguf_value){ .type = type, .is_array = true, .n_items = n_items });
    if (type != GGUF_STRING) {
        put_bytes(writer, items, n_items * gguf_type_bytes(type));
        return;
    }
    const struct gguf_string *strings = items;
    for (size_t i = 0; i < n_items; i++)
        put_text(writer, strings[i].text, strings[i].n_bytes);
}

void gguf_put_tensor(struct gguf_writer *writer, const char *name, enum quant_type type, uint32_t n_dims,
                     const uint64_t *size)
{
    assert(!writer->in_data && n_dims > 0 && size[0] % quant_info(type)->block_values == 0);
    uint64_t *grown = reallocarray(writer->tensor_bytes, writer->n_tensors + 1, sizeof *grown);
    if (!grown) {
        fail(writer);
        return;
    }
    uint64_t n_bytes = quant_row_bytes(type, size[0]);
    for (uint32_t i = 1; i < n_dims; i++)
        n_bytes *= size[i];
    writer->tensor_bytes = grown;
    writer->tensor_bytes[writer->n_tensors++] = n_bytes;
    put_text(writer, name, strlen(name));
    put_word(writer, n_dims);
    put_bytes(writer, size, n_dims * sizeof *size);
    put_word(writer, type);
    put_count(writer, writer->data_bytes);
    writer->data_bytes += round_up(n_bytes, GGUF_DEFAULT_ALIGNMENT);
}

/* Also claims the whole file's space, so that a full disk shows before the work and not after it. */
static void end_header(struct gguf_writer *writer)
{
    if (writer->in_data)
        return;
    writer->in_data = true;
    put_padding(writer);
    uint64_t counts[2] = { writer->n_tensors, writer->n_entries };
    int fd = fileno(writer->stream);
    if (fflush(writer->stream) != 0 || pwrite(fd, counts, sizeof counts, COUNTS_OFFSET) != sizeof counts)
        fail(writer);
    if (fallocate(fd, 0, 0, (off_t)(writer->position + writer->data_bytes)) < 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        fail(writer);
}

int gguf_put_data(struct gguf_writer *writer, const void *data, size_t n_bytes, struct error *err)
{
    end_header(writer);
    for (size_t done = 0; done < n_bytes && !has_failed(writer);) {
        assert(writer->n_tensors_done < writer->n_tensors);
        uint64_t n_missing = writer->tensor_bytes[writer->n_tensors_done] - writer->n_bytes_done;
        size_t n = min_size(n_bytes - done, n_missing);
        put_bytes(writer, (const uint8_t *)data + done, n);
        done += n;
        writer->n_bytes_done += n;
        if (n == n_missing) {
            put_padding(writer);
            writer->n_tensors_done++;
            writer->n_bytes_done = 0;
        }
    }
    return report(writer, err);
}

int gguf_writer_finish(struct gguf_writer *writer, struct error *err)
{
    end_header(writer);
    if (!has_failed(writer) && writer->n_tensors_done < writer->n_tensors)
        error_format(&writer->failure, ERR_INVALID, "%s: only %" PRIu64 " of %" PRIu64 " tensors have data",
                     writer->name, writer->n_tensors_done, writer->n_tensors);
    if (!has_failed(writer) && fflush(writer->stream) != 0)
        fail(writer);
    return report(writer, err);
}
