/* Parsing and checking a GGUF file's header: the metadata and the tensor table. The header is copied, not
 * mapped, so what has been checked cannot change afterwards, and no weight becomes resident with it. */
#include "format/gguf.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/util.h"
#include "format/gguf_sniff.h"

/* The largest published headers have 16 MB, a thousand tensors and half a million merges. */
#define MAX_HEADER_BYTES (128 * MIB)
#define MAX_ENTRIES 65536
#define MAX_TENSORS 65536
#define MAX_ARRAY_ITEMS (4u << 20)

#define READ_STEP_BYTES (64 * KIB)

struct entry {
    struct gguf_string key;
    struct gguf_value value;
};

struct gguf {
    int fd;
    uint64_t file_bytes;
    struct arena header;
    size_t n_read, n_parsed; /* bytes of the header */
    size_t n_entries, n_tensors;
    struct entry *entries;       /* sorted by key */
    struct gguf_tensor *tensors; /* in the file's order */
    struct gguf_tensor **by_name;
};

bool gguf_read_at(int fd, void *dst, size_t n_bytes, uint64_t offset)
{
    for (size_t done = 0; done < n_bytes;) {
        ssize_t n = pread(fd, (char *)dst + done, n_bytes - done, (off_t)(offset + done));
        if (n == 0)
            errno = ENODATA;
        if (n > 0)
            done += (size_t)n;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

static int read_more(struct gguf *file, size_t n_needed, struct error *err)
{
    size_t end = min_size(round_up(n_needed, READ_STEP_BYTES), file->header.n_bytes);
    if (!gguf_read_at(file->fd, file->header.base + file->n_read, end - file->n_read, file->n_read))
        return error_set(err, ERR_IO, "cannot read: %s", strerror(errno));
    file->n_read = end;
    return 0;
}

static const uint8_t *next_byte(const struct gguf *file)
{
    return (const uint8_t *)file->header.base + file->n_parsed;
}

/* Steps over the next bytes, which then are in memory. */
static int advance(struct gguf *file, uint64_t n_bytes, struct error *err)
{
    if (n_bytes > file->file_bytes - file->n_parsed)
        return error_set(err, ERR_INVALID,
                         "the file is truncated or damaged: its %" PRIu64 " bytes end inside the header",
                         file->file_bytes);
    if (n_bytes > file->header.n_bytes - file->n_parsed)
        return error_set(err, ERR_INVALID, "the header is larger than %" PRIu64 " MiB",
                         MAX_HEADER_BYTES / MIB);
    file->n_parsed += n_bytes;
    return file->n_parsed > file->n_read ? read_more(file, file->n_parsed, err) : 0;
}

static int take(struct gguf *file, void *dst, size_t n_bytes, struct error *err)
{
    const uint8_t *start = next_byte(file);
    if (advance(file, n_bytes, err) < 0)
        return -1;
    memcpy(dst, start, n_bytes);
    return 0;
}

static int take_string(struct gguf *file, struct gguf_string *string, struct error *err)
{
    uint64_t n_bytes;
    if (take(file, &n_bytes, sizeof n_bytes, err) < 0)
        return -1;
    *string = (struct gguf_string){ (const char *)next_byte(file), n_bytes };
    return advance(file, n_bytes, err);
}

static int take_count(struct gguf *file, const char *what, size_t most, size_t *count, struct error *err)
{
    uint64_t stated;
    if (take(file, &stated, sizeof stated, err) < 0)
        return -1;
    if (stated > most)
        return error_set(err, ERR_INVALID, "the file claims %" PRIu64 " %s; the limit is %zu", stated, what,
                         most);
    *count = stated;
    return 0;
}

static int take_type(struct gguf *file, enum gguf_type *type, struct error *err)
{
    uint32_t id;
    if (take(file, &id, sizeof id, err) < 0)
        return -1;
    if (id > GGUF_F64)
        return error_set(err, ERR_INVALID, "unknown value type %u", id);
    *type = id;
    return 0;
}

static int take_value(struct gguf *file, struct gguf_value *value, struct error *err)
{
    if (take_type(file, &value->type, err) < 0)
        return -1;
    value->is_array = value->type == GGUF_ARRAY;
    value->n_items = 1;
    if (value->is_array && (take_type(file, &value->type, err) < 0 ||
                            take_count(file, "array elements", MAX_ARRAY_ITEMS, &value->n_items, err) < 0))
        return -1;
    if (value->type == GGUF_ARRAY)
        return error_set(err, ERR_UNSUPPORTED, "arrays of arrays are not supported");
    value->data = next_byte(file);
    if (value->type != GGUF_STRING)
        return advance(file, value->n_items * gguf_type_bytes(value->type), err);
    struct gguf_string string;
    for (size_t i = 0; i < value->n_items; i++)
        if (take_string(file, &string, err) < 0)
            return -1;
    return 0;
}

static int compare_entries(const void *a, const void *b)
{
    struct gguf_string x = ((const struct entry *)a)->key, y = ((const struct entry *)b)->key;
    if (x.n_bytes != y.n_bytes)
        return x.n_bytes < y.n_bytes ? -1 : 1;
    return memcmp(x.text, y.text, x.n_bytes);
}

static int parse_metadata(struct gguf *file, struct error *err)
{
    for (size_t i = 0; i < file->n_entries; i++) {
        struct entry *entry = &file->entries[i];
        if (take_string(file, &entry->key, err) < 0)
            return -1;
        if (entry->key.n_bytes == 0)
            return error_set(err, ERR_INVALID, "metadata entry %zu has an empty key", i);
        if (take_value(file, &entry->value, err) < 0)
            return error_prefix(err, "key %s", gguf_label(entry->key).text);
    }
    qsort(file->entries, file->n_entries, sizeof *file->entries, compare_entries);
    for (size_t i = 1; i < file->n_entries; i++)
        if (compare_entries(&file->entries[i - 1], &file->entries[i]) == 0)
            return error_set(err, ERR_INVALID, "key %s occurs twice", gguf_label(file->entries[i].key).text);
    return 0;
}

static int refuse_split(const struct gguf *file, struct error *err)
{
    uint32_t n_parts = 1;
    if (gguf_get_u32(file, "split.count", &n_parts, err) < 0)
        return -1;
    if (n_parts > 1)
        return error_set(err, ERR_UNSUPPORTED,
                         "one of the %u parts of a split model; join them with `llama-gguf-split --merge`",
                         n_parts);
    return 0;
}

static int take_shape(struct gguf *file, struct gguf_tensor *tensor, struct error *err)
{
    if (take(file, &tensor->n_dims, sizeof tensor->n_dims, err) < 0)
        return -1;
    if (tensor->n_dims > COUNT_OF(tensor->size))
        return error_set(err, ERR_INVALID, "%u dimensions; the limit is 4", tensor->n_dims);
    for (size_t i = 0; i < COUNT_OF(tensor->size); i++)
        tensor->size[i] = 1;
    return take(file, tensor->size, tensor->n_dims * sizeof *tensor->size, err);
}

static int measure_tensor(struct gguf_tensor *tensor, uint32_t type_id, struct error *err)
{
    const struct quant_info *info = quant_info(type_id);
    if (!info)
        return error_set(err, ERR_UNSUPPORTED,
                         "type %s (%u) is not supported; use another quantization, such as Q4_K_M or Q8_0",
                         quant_name(type_id), type_id);
    uint64_t n_values = 1;
    for (size_t i = 0; i < COUNT_OF(tensor->size); i++)
        if (__builtin_mul_overflow(n_values, tensor->size[i], &n_values) || n_values > INT64_MAX / 4)
            return error_set(err, ERR_INVALID, "its size overflows");
    if (n_values == 0)
        return error_set(err, ERR_INVALID, "a dimension is 0");
    if (tensor->size[0] % info->block_values != 0)
        return error_set(err, ERR_INVALID, "rows of %" PRIu64 " values are not whole %s blocks of %u",
                         tensor->size[0], info->name, info->block_values);
    tensor->type = type_id;
    tensor->n_bytes = quant_row_bytes(tensor->type, n_values);
    return 0;
}

/* Leaves the offset counting from the data section. */
static int take_tensor(struct gguf *file, struct gguf_tensor *tensor, struct error *err)
{
    struct gguf_string name;
    if (take_string(file, &name, err) < 0)
        return -1;
    struct gguf_label label = gguf_label(name);
    if (name.n_bytes == 0 || name.n_bytes >= sizeof tensor->name || !gguf_string_is(name, label.text))
        return error_set(err, ERR_INVALID, "tensor name \"%s\" is not 1 to 63 printable characters",
                         label.text);
    memcpy(tensor->name, name.text, name.n_bytes);
    uint32_t type_id;
    if (take_shape(file, tensor, err) < 0 || take(file, &type_id, sizeof type_id, err) < 0 ||
        take(file, &tensor->offset, sizeof tensor->offset, err) < 0 ||
        measure_tensor(tensor, type_id, err) < 0)
        return error_prefix(err, "tensor %s", tensor->name);
    return 0;
}

static const struct gguf_tensor *tensor_of(const void *element)
{
    return *(struct gguf_tensor *const *)element;
}

static int compare_offsets(const void *a, const void *b)
{
    return (tensor_of(a)->offset > tensor_of(b)->offset) - (tensor_of(a)->offset < tensor_of(b)->offset);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(tensor_of(a)->name, tensor_of(b)->name);
}

static int compare_with_name(const void *name, const void *element)
{
    return strcmp(name, tensor_of(element)->name);
}

/* Makes the offsets count from the file's start. by_name is borrowed to walk them in rising order. */
static int place_tensors(struct gguf *file, struct error *err)
{
    uint32_t alignment = GGUF_DEFAULT_ALIGNMENT;
    if (gguf_get_u32(file, "general.alignment", &alignment, err) < 0)
        return -1;
    if (alignment == 0 || (alignment & (alignment - 1)) != 0)
        return error_set(err, ERR_INVALID, "general.alignment is %u, not a power of two", alignment);
    uint64_t data_start = round_up(file->n_parsed, alignment), end = data_start;
    qsort(file->by_name, file->n_tensors, sizeof *file->by_name, compare_offsets);
    for (size_t i = 0; i < file->n_tensors; i++) {
        struct gguf_tensor *tensor = file->by_name[i];
        if (tensor->offset % alignment != 0 || tensor->offset > INT64_MAX / 2)
            return error_set(err, ERR_INVALID, "tensor %s has a misaligned or impossible offset",
                             tensor->name);
        tensor->offset += data_start;
        if (tensor->offset < end)
            return error_set(err, ERR_INVALID, "tensor %s overlaps another", tensor->name);
        end = tensor->offset + tensor->n_bytes;
    }
    if (file->n_tensors > 0 && end > file->file_bytes)
        return error_set(err, ERR_INVALID,
                         "the file is truncated: it has %" PRIu64 " bytes, and its tensors need %" PRIu64
                         "; copy or download it again",
                         file->file_bytes, end);
    return 0;
}

static int parse_tensors(struct gguf *file, struct error *err)
{
    for (size_t i = 0; i < file->n_tensors; i++) {
        file->by_name[i] = &file->tensors[i];
        if (take_tensor(file, &file->tensors[i], err) < 0)
            return -1;
    }
    if (place_tensors(file, err) < 0)
        return -1;
    qsort(file->by_name, file->n_tensors, sizeof *file->by_name, compare_names);
    for (size_t i = 1; i < file->n_tensors; i++)
        if (compare_names(&file->by_name[i - 1], &file->by_name[i]) == 0)
            return error_set(err, ERR_INVALID, "tensor %s occurs twice", file->by_name[i]->name);
    return 0;
}

static int parse(struct gguf *file, struct error *err)
{
    uint8_t start[GGUF_SNIFF_BYTES];
    size_t n_start = min_size(file->file_bytes, sizeof start);
    if (!gguf_read_at(file->fd, start, n_start, 0))
        return error_set(err, ERR_IO, "cannot read: %s", strerror(errno));
    if (gguf_sniff(start, n_start, err) < 0 ||
        arena_open(&file->header, min_size(file->file_bytes, MAX_HEADER_BYTES), err) < 0 ||
        advance(file, 8, err) < 0 || take_count(file, "tensors", MAX_TENSORS, &file->n_tensors, err) < 0 ||
        take_count(file, "metadata entries", MAX_ENTRIES, &file->n_entries, err) < 0)
        return -1;
    file->entries = calloc(file->n_entries + 1, sizeof *file->entries);
    file->tensors = calloc(file->n_tensors + 1, sizeof *file->tensors);
    file->by_name = calloc(file->n_tensors + 1, sizeof *file->by_name);
    if (!file->entries || !file->tensors || !file->by_name)
        return error_set(err, ERR_MEMORY, "out of memory");
    if (parse_metadata(file, err) < 0 || refuse_split(file, err) < 0)
        return -1;
    return parse_tensors(file, err);
}

static int open_regular_file(struct gguf *file, const char *path, struct error *err)
{
    struct stat status;
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would block otherwise */
    if (file->fd < 0 || fstat(file->fd, &status) < 0)
        return error_set(err, ERR_IO, "cannot open: %s", strerror(errno));
    if (S_ISDIR(status.st_mode))
        return error_set(err, ERR_INVALID,
                         "a directory, not a GGUF file; `slmctl convert` makes one from a checkpoint");
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERR_INVALID, "not a regular file");
    file->file_bytes = (uint64_t)status.st_size;
    /* Read-ahead that starts in the header goes on in small pages, which keep huge ones from the weights. */
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM);
    return 0;
}

int gguf_open(struct gguf **out, const char *path, struct error *err)
{
    *out = NULL;
    struct gguf *file = calloc(1, sizeof *file);
    if (!file)
        return error_set(err, ERR_MEMORY, "%s: out of memory", path);
    if (open_regular_file(file, path, err) < 0 || parse(file, err) < 0) {
        gguf_close(file);
        return error_prefix(err, "%s", path);
    }
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_NORMAL);
    *out = file;
    return 0;
}

void gguf_close(struct gguf *file)
{
    if (!file)
        return;
    if (file->fd >= 0)
        close(file->fd);
    arena_close(&file->header);
    free(file->entries);
    free(file->tensors);
    free(file->by_name);
    free(file);
}

int gguf_fd(const struct gguf *file)
{
    return file->fd;
}

uint64_t gguf_file_bytes(const struct gguf *file)
{
    return file->file_bytes;
}

uint64_t gguf_resident_bytes(const struct gguf *file)
{
    /* The huge page that holds the last byte read may reach that much further. */
    uint64_t header_bytes = min_size(file->n_read + 2 * MIB, round_up(file->header.n_bytes, 64 * KIB));
    return header_bytes + file->n_entries * sizeof *file->entries +
           file->n_tensors * (sizeof *file->tensors + sizeof *file->by_name);
}

size_t gguf_tensor_count(const struct gguf *file)
{
    return file->n_tensors;
}

const struct gguf_tensor *gguf_tensor_at(const struct gguf *file, size_t index)
{
    return &file->tensors[index];
}

const struct gguf_tensor *gguf_find_tensor(const struct gguf *file, const char *name)
{
    const void *found =
        bsearch(name, file->by_name, file->n_tensors, sizeof *file->by_name, compare_with_name);
    return found ? tensor_of(found) : NULL;
}

const struct gguf_value *gguf_find(const struct gguf *file, const char *key)
{
    struct entry wanted = { .key = { key, strlen(key) } };
    const struct entry *found =
        bsearch(&wanted, file->entries, file->n_entries, sizeof wanted, compare_entries);
    return found ? &found->value : NULL;
}
