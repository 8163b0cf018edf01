/* Mapping matrices, copying vectors, and making both resident. */
#include "model/storage.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/util.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14 */
#endif

#define HUGE_PAGE_BYTES (2 * MIB)
/* A mapping runs across gaps of up to this size: a layer's vectors, but no unused matrix worth leaving out.
 */
#define MAX_GAP_BYTES (96 * KIB)
#define VECTOR_ALIGNMENT 64

struct view {
    struct matrix *matrix;
    uint64_t offset;
};

struct vector {
    struct gguf_tensor tensor;
    float *values;
    bool owned, by_columns;
};

struct mapping {
    uint8_t *base;
    size_t n_bytes;
};

struct model_storage {
    int fd;
    size_t page_bytes;
    uint64_t resident_bytes;
    size_t max_views, n_views, n_vectors, n_mappings;
    struct view *views;
    struct vector *vectors;
    struct mapping *mappings;
};

int storage_new(struct model_storage **out, const struct gguf *file, struct error *err)
{
    struct model_storage *storage = *out = calloc(1, sizeof *storage);
    if (!storage)
        return error_set(err, ERR_MEMORY, "out of memory");
    storage->fd = fcntl(gguf_fd(file), F_DUPFD_CLOEXEC, 0);
    if (storage->fd < 0)
        return error_set(err, ERR_IO, "cannot keep the file open: %s", strerror(errno));
    size_t n_tensors = gguf_tensor_count(file);
    storage->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    storage->max_views = 3 * n_tensors;
    storage->views = calloc(storage->max_views, sizeof *storage->views);
    storage->vectors = calloc(n_tensors, sizeof *storage->vectors);
    storage->mappings = calloc(n_tensors, sizeof *storage->mappings);
    if (!storage->views || !storage->vectors || !storage->mappings)
        return error_set(err, ERR_MEMORY, "out of memory");
    storage->resident_bytes = sizeof *storage + storage->max_views * sizeof *storage->views +
                              n_tensors * (sizeof *storage->vectors + sizeof *storage->mappings);
    return 0;
}

void storage_free(struct model_storage *storage)
{
    if (!storage)
        return;
    for (size_t i = 0; i < storage->n_mappings; i++)
        munmap(storage->mappings[i].base, storage->mappings[i].n_bytes);
    for (size_t i = 0; i < storage->n_vectors; i++)
        if (storage->vectors[i].owned)
            free(storage->vectors[i].values);
    if (storage->fd >= 0)
        close(storage->fd);
    free(storage->views);
    free(storage->vectors);
    free(storage->mappings);
    free(storage);
}

int storage_fd(const struct model_storage *storage)
{
    return storage->fd;
}

uint64_t storage_resident_bytes(const struct model_storage *storage)
{
    return storage->resident_bytes;
}

void storage_add_matrix(struct model_storage *storage, struct matrix *matrix, uint64_t file_offset)
{
    assert(storage->n_views < storage->max_views);
    storage->views[storage->n_views++] = (struct view){ matrix, file_offset };
}

uint64_t storage_matrix_offset(const struct model_storage *storage, const struct matrix *matrix)
{
    const struct view *view = storage->views;
    while (view->matrix != matrix)
        view++;
    return view->offset;
}

const float *storage_add_vector(struct model_storage *storage, const struct gguf_tensor *tensor,
                                bool by_columns)
{
    size_t n_bytes = round_up(gguf_tensor_values(tensor) * sizeof(float), VECTOR_ALIGNMENT);
    float *values = aligned_alloc(VECTOR_ALIGNMENT, n_bytes);
    if (values) {
        memset(values, 0, n_bytes);
        storage->vectors[storage->n_vectors++] = (struct vector){ *tensor, values, true, by_columns };
        storage->resident_bytes += n_bytes + 2 * VECTOR_ALIGNMENT; /* with the allocator's overhead */
    }
    return values;
}

void storage_add_scalar(struct model_storage *storage, const struct gguf_tensor *tensor, float *value)
{
    storage->vectors[storage->n_vectors++] = (struct vector){ *tensor, value, false, false };
}

static int unreadable(struct error *err)
{
    bool has_shrunk = errno == ENODATA || errno == EFAULT;
    return error_set(err, errno == ENOMEM ? ERR_MEMORY : ERR_IO, "cannot read the weights: %s",
                     has_shrunk ? "the file was truncated after it was opened, or the disk is failing"
                                : strerror(errno));
}

int storage_read(const struct model_storage *storage, const struct gguf_tensor *tensor, float *dst,
                 struct error *err)
{
    enum { STEP_VALUES = 16 * QUANT_MAX_BLOCK_VALUES };
    uint8_t stored[STEP_VALUES * sizeof(float)];
    size_t n_values = gguf_tensor_values(tensor);
    for (size_t done = 0; done < n_values; done += STEP_VALUES) {
        size_t n = min_size(n_values - done, STEP_VALUES);
        if (!gguf_read_at(storage->fd, stored, quant_row_bytes(tensor->type, n),
                          tensor->offset + quant_row_bytes(tensor->type, done)))
            return unreadable(err);
        quant_decode(tensor->type, stored, dst + done, n);
    }
    return 0;
}

static int load_vector(const struct model_storage *storage, const struct vector *vector, struct error *err)
{
    if (!vector->by_columns)
        return storage_read(storage, &vector->tensor, vector->values, err);
    size_t n_values = gguf_tensor_values(&vector->tensor), n_cols = vector->tensor.size[0];
    float *rows = calloc(n_values, sizeof *rows);
    int result = rows ? storage_read(storage, &vector->tensor, rows, err)
                      : error_set(err, ERR_MEMORY, "out of memory");
    for (size_t i = 0; result == 0 && i < n_values; i++)
        vector->values[i % n_cols * (n_values / n_cols) + i / n_cols] = rows[i];
    free(rows);
    return result;
}

int storage_hash_vector(const struct model_storage *storage, const float *values, uint64_t *hash,
                        struct error *err)
{
    const struct vector *vector = storage->vectors;
    while (vector->values != values)
        vector++;
    size_t n_bytes = gguf_tensor_values(&vector->tensor) * sizeof(float);
    float *copy = malloc(n_bytes);
    int result = copy ? storage_read(storage, &vector->tensor, copy, err)
                      : error_set(err, ERR_MEMORY, "out of memory");
    if (result == 0)
        *hash = hash_bytes(0, copy, n_bytes);
    free(copy);
    return result;
}

/* A huge page can back a file only where address and offset agree modulo its size. So this reserves more than
 * it needs, maps the file at such an address, and gives the rest back. */
static uint8_t *map_congruent(int fd, uint64_t offset, size_t n_bytes)
{
    uint8_t *room = mmap(NULL, n_bytes + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    size_t lead = (offset - (uintptr_t)room) % HUGE_PAGE_BYTES;
    uint8_t *base = mmap(room + lead, n_bytes, PROT_READ, MAP_SHARED | MAP_FIXED, fd, (off_t)offset);
    if (base == MAP_FAILED) {
        munmap(room, n_bytes + HUGE_PAGE_BYTES);
        return NULL;
    }
    if (lead > 0)
        munmap(room, lead);
    munmap(base + n_bytes, HUGE_PAGE_BYTES - lead);
    madvise(base, n_bytes, MADV_HUGEPAGE); /* only a wish: it depends on the kernel and the file system */
    return base;
}

/* One mapping for views that end at `end`. */
static int map_views(struct model_storage *storage, const struct view *views, size_t n_views, uint64_t end,
                     struct error *err)
{
    uint64_t start = views[0].offset - views[0].offset % storage->page_bytes;
    size_t n_bytes = round_up(end - start, storage->page_bytes);
    uint8_t *base = map_congruent(storage->fd, start, n_bytes);
    if (!base)
        return error_set(err, errno == ENOMEM ? ERR_MEMORY : ERR_IO, "cannot map %zu bytes of weights: %s",
                         n_bytes, strerror(errno));
    storage->mappings[storage->n_mappings++] = (struct mapping){ base, n_bytes };
    storage->resident_bytes += n_bytes;
    for (size_t i = 0; i < n_views; i++)
        views[i].matrix->data = base + (views[i].offset - start);
    return 0;
}

static int compare_views(const void *a, const void *b)
{
    uint64_t x = ((const struct view *)a)->offset, y = ((const struct view *)b)->offset;
    return (x > y) - (x < y);
}

int storage_map(struct model_storage *storage, struct error *err)
{
    const struct view *views = storage->views;
    qsort(storage->views, storage->n_views, sizeof *views, compare_views);
    for (size_t first = 0, next = 0; first < storage->n_views; first = next) {
        uint64_t end = views[first].offset;
        for (; next < storage->n_views && views[next].offset <= end + MAX_GAP_BYTES; next++) {
            const struct matrix *matrix = views[next].matrix;
            end = max_size(end, views[next].offset + matrix->n_rows * matrix->row_bytes);
        }
        if (map_views(storage, views + first, next - first, end, err) < 0)
            return -1;
    }
    return 0;
}

static int populate(const struct mapping *mapping, size_t page_bytes, struct error *err)
{
    if (madvise(mapping->base, mapping->n_bytes, MADV_POPULATE_READ) == 0)
        return 0;
    if (errno == EFAULT || errno == ENOMEM)
        return unreadable(err);
    for (size_t i = 0; i < mapping->n_bytes; i += page_bytes) /* an older kernel */
        (void)((const volatile uint8_t *)mapping->base)[i];
    return 0;
}

static int unlockable(const struct model_storage *storage, struct error *err)
{
    return error_set(err, ERR_SETTING,
                     "cannot lock %zu MiB of weights in memory: %s; raise LimitMEMLOCK in the service's "
                     "unit (`ulimit -l` in a shell), or turn locking off",
                     div_up(storage->resident_bytes, MIB), strerror(errno));
}

int storage_set_locked(struct model_storage *storage, bool is_locked, struct error *err)
{
    for (size_t i = 0; i < storage->n_mappings; i++) {
        const struct mapping *mapping = &storage->mappings[i];
        if (!is_locked)
            munlock(mapping->base, mapping->n_bytes);
        else if (mlock2(mapping->base, mapping->n_bytes, MLOCK_ONFAULT) < 0)
            return unlockable(storage, err);
    }
    return 0;
}

int storage_load(struct model_storage *storage, bool lock, struct error *err)
{
    for (size_t i = 0; i < storage->n_mappings; i++) {
        const struct mapping *mapping = &storage->mappings[i];
        if (populate(mapping, storage->page_bytes, err) < 0)
            return -1;
        if (lock && mlock(mapping->base, mapping->n_bytes) < 0)
            return unlockable(storage, err);
    }
    /* Only now: a small read from a cold file caches small pages, where a huge one then cannot go. */
    for (size_t i = 0; i < storage->n_vectors; i++)
        if (load_vector(storage, &storage->vectors[i], err) < 0)
            return -1;
    return 0;
}
