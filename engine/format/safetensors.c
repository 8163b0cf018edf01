/* A safetensors file is a u64 header length, a JSON object that describes the tensors, and their bytes. */
#include "format/safetensors.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "format/gguf.h"

/* Real headers take about 130 bytes a tensor, and the parsed tree many times that. */
#define MAX_HEADER_BYTES (16 * MIB)
#define LFS_POINTER "version https://git-lfs"

struct safetensors {
    char *path;
    int fd;
    uint64_t file_bytes, data_offset;
    json_t *header; /* owns the tensors' names */
    struct safetensors_tensor *tensors;
    size_t n_tensors;
};

static const struct dtype {
    const char *name;
    uint64_t n_bytes;
    enum quant_type type;
} dtypes[] = {
    { "F32", 4, QUANT_F32 },       { "F16", 2, QUANT_F16 },       { "BF16", 2, QUANT_BF16 },
    { "F64", 8, QUANT_COUNT },     { "I64", 8, QUANT_COUNT },     { "U64", 8, QUANT_COUNT },
    { "I32", 4, QUANT_COUNT },     { "U32", 4, QUANT_COUNT },     { "I16", 2, QUANT_COUNT },
    { "U16", 2, QUANT_COUNT },     { "I8", 1, QUANT_COUNT },      { "U8", 1, QUANT_COUNT },
    { "F8_E4M3", 1, QUANT_COUNT }, { "F8_E5M2", 1, QUANT_COUNT }, { "BOOL", 1, QUANT_COUNT },
};

static int read_exactly(int fd, uint64_t offset, void *dst, size_t n_bytes, struct error *err)
{
    if (gguf_read_at(fd, dst, n_bytes, offset))
        return 0;
    return error_set(err, ERR_IO, "%s",
                     errno == ENODATA ? "became shorter while being read" : strerror(errno));
}

static int read_header_length(const struct safetensors *file, uint64_t *n_bytes, struct error *err)
{
    char start[sizeof LFS_POINTER] = "";
    if (read_exactly(file->fd, 0, start, min_size(file->file_bytes, sizeof start - 1), err) < 0)
        return -1;
    if (strcmp(start, LFS_POINTER) == 0)
        return error_set(err, ERR_INVALID, "a git-lfs pointer, not the weights; run `git lfs pull`");
    if (start[sizeof *n_bytes] != '{')
        return error_set(err, ERR_INVALID, "not a safetensors file");
    memcpy(n_bytes, start, sizeof *n_bytes);
    if (*n_bytes > MAX_HEADER_BYTES)
        return error_set(err, ERR_INVALID, "the header claims %" PRIu64 " bytes; the limit is %" PRIu64,
                         *n_bytes, MAX_HEADER_BYTES);
    if (*n_bytes > file->file_bytes - sizeof *n_bytes)
        return error_set(err, ERR_INVALID, "truncated: the header ends past the end of the file");
    return 0;
}

static int read_header(struct safetensors *file, struct error *err)
{
    uint64_t n_bytes;
    if (read_header_length(file, &n_bytes, err) < 0)
        return -1;
    file->data_offset = sizeof n_bytes + n_bytes;
    char *text = malloc(n_bytes + 1);
    if (!text)
        return error_set(err, ERR_MEMORY, "out of memory");
    int status = read_exactly(file->fd, sizeof n_bytes, text, n_bytes, err);
    json_error_t problem;
    if (status == 0 && !(file->header = json_loadb(text, n_bytes, JSON_REJECT_DUPLICATES, &problem)))
        status = error_set(err, ERR_INVALID, "the header is not valid JSON: %s", problem.text);
    free(text);
    return status;
}

/* False unless `list` holds at most `capacity` non-negative integers. */
static bool parse_sizes(const json_t *list, uint64_t *sizes, size_t capacity)
{
    if (!json_is_array(list) || json_array_size(list) > capacity)
        return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
        sizes[i] = (uint64_t)json_integer_value(item);
    }
    return true;
}

static const struct dtype *find_dtype(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return &dtypes[i];
    return NULL;
}

static int parse_tensor(const struct safetensors *file, const json_t *entry,
                        struct safetensors_tensor *tensor, struct error *err)
{
    const json_t *shape = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
    uint64_t range[2] = { 0 };
    tensor->dtype = json_string_value(json_object_get(entry, "dtype"));
    if (!tensor->dtype || !parse_sizes(shape, tensor->shape, SAFETENSORS_MAX_DIMS) ||
        json_array_size(offsets) != 2 || !parse_sizes(offsets, range, 2))
        return error_set(err, ERR_INVALID, "needs a valid dtype, shape and data_offsets");
    const struct dtype *dtype = find_dtype(tensor->dtype);
    if (!dtype)
        return error_set(err, ERR_UNSUPPORTED, "dtype %s is not supported", tensor->dtype);

    tensor->type = dtype->type;
    tensor->n_dims = (uint32_t)json_array_size(shape);
    tensor->n_bytes = dtype->n_bytes;
    for (uint32_t i = 0; i < tensor->n_dims; i++)
        if (__builtin_mul_overflow(tensor->n_bytes, tensor->shape[i], &tensor->n_bytes))
            return error_set(err, ERR_INVALID, "its size overflows");
    if (range[1] < range[0] || range[1] - range[0] != tensor->n_bytes)
        return error_set(err, ERR_INVALID, "its data_offsets do not match its shape");
    if (range[1] > file->file_bytes - file->data_offset)
        return error_set(err, ERR_INVALID, "ends past the end of the file, which is truncated");
    tensor->offset = file->data_offset + range[0];
    return 0;
}

static int compare_ranges(const void *left, const void *right)
{
    const struct safetensors_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->n_bytes > b->n_bytes) - (a->n_bytes < b->n_bytes);
}

/* The format demands that the tensors cover the data exactly. */
static int check_tiling(struct safetensors *file, struct error *err)
{
    qsort(file->tensors, file->n_tensors, sizeof *file->tensors, compare_ranges);
    uint64_t end = file->data_offset;
    for (size_t i = 0; i < file->n_tensors; i++) {
        const struct safetensors_tensor *tensor = &file->tensors[i];
        if (tensor->offset != end)
            return error_set(err, ERR_INVALID, "tensor %s %s", tensor->name,
                             tensor->offset < end ? "overlaps another" : "follows a gap");
        end += tensor->n_bytes;
    }
    if (end != file->file_bytes)
        return error_set(err, ERR_INVALID, "%" PRIu64 " bytes follow the last tensor",
                         file->file_bytes - end);
    return 0;
}

static int parse_tensors(struct safetensors *file, struct error *err)
{
    file->tensors = calloc(json_object_size(file->header) + 1, sizeof *file->tensors);
    if (!file->tensors)
        return error_set(err, ERR_MEMORY, "out of memory");
    for (void *it = json_object_iter(file->header); it; it = json_object_iter_next(file->header, it)) {
        const char *name = json_object_iter_key(it);
        if (strcmp(name, "__metadata__") == 0)
            continue;
        struct safetensors_tensor *tensor = &file->tensors[file->n_tensors++];
        tensor->name = name;
        if (parse_tensor(file, json_object_iter_value(it), tensor, err) < 0)
            return error_prefix(err, "tensor %s", name);
    }
    return check_tiling(file, err);
}

static int load(struct safetensors *file, const char *path, struct error *err)
{
    struct stat status;
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not block us */
    if (file->fd < 0 || fstat(file->fd, &status) < 0)
        return error_set(err, ERR_IO, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERR_INVALID, "not a regular file");
    file->file_bytes = (uint64_t)status.st_size;
    file->path = strdup(path);
    if (!file->path)
        return error_set(err, ERR_MEMORY, "out of memory");
    return read_header(file, err) < 0 ? -1 : parse_tensors(file, err);
}

int safetensors_open(struct safetensors **out, const char *path, struct error *err)
{
    struct safetensors *file = calloc(1, sizeof *file);
    if (!file)
        return error_set(err, ERR_MEMORY, "%s: out of memory", path);
    if (load(file, path, err) < 0) {
        safetensors_close(file);
        return error_prefix(err, "%s", path);
    }
    *out = file;
    return 0;
}

void safetensors_close(struct safetensors *file)
{
    if (!file)
        return;
    if (file->fd >= 0)
        close(file->fd);
    json_decref(file->header);
    free(file->tensors);
    free(file->path);
    free(file);
}

size_t safetensors_count(const struct safetensors *file)
{
    return file->n_tensors;
}

const struct safetensors_tensor *safetensors_at(const struct safetensors *file, size_t index)
{
    return &file->tensors[index];
}

int safetensors_read(const struct safetensors *file, const struct safetensors_tensor *tensor, uint64_t offset,
                     void *dst, size_t n_bytes, struct error *err)
{
    assert(offset <= tensor->n_bytes && n_bytes <= tensor->n_bytes - offset);
    if (read_exactly(file->fd, tensor->offset + offset, dst, n_bytes, err) < 0)
        return error_prefix(err, "%s", file->path);
    return 0;
}
