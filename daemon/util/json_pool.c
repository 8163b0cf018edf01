/* Jansson's allocator: the calling thread's pool while it parses into one, else malloc. */
#include "daemon/util/json_pool.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/util.h"

static _Thread_local struct json_pool *current;

void *json_pool_take(struct json_pool *pool, size_t n_bytes)
{
    size_t start = round_up(pool->used_bytes, sizeof(void *));
    if (start > pool->n_bytes || n_bytes > pool->n_bytes - start) {
        pool->exhausted = true;
        return NULL;
    }
    pool->used_bytes = start + n_bytes;
    return pool->data + start;
}

static void *allocate(size_t n_bytes)
{
    if (!current)
        return malloc(n_bytes);
    void *block = json_pool_take(current, n_bytes);
    if (!block)
        longjmp(*current->escape, 1);
    return block;
}

static void release(void *block)
{
    if (!current)
        free(block);
}

void json_pool_install(void)
{
    json_set_alloc_funcs(allocate, release);
    json_object_seed(0);
}

void json_pool_empty(struct json_pool *pool)
{
    pool->used_bytes = 0;
    pool->exhausted = false;
}

int json_pool_open(struct json_pool *pool, size_t n_bytes, struct error *err)
{
    void *data = mmap(NULL, n_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return error_set(err, ERR_MEMORY, "out of memory for reading requests");
    *pool = (struct json_pool){ .data = data, .n_bytes = n_bytes };
    return 0;
}

void json_pool_close(struct json_pool *pool)
{
    if (pool->data)
        munmap(pool->data, pool->n_bytes);
    *pool = (struct json_pool){ 0 };
}

void json_pool_trim(struct json_pool *pool)
{
    json_pool_empty(pool);
    madvise(pool->data, pool->n_bytes, MADV_DONTNEED);
}

/* Jansson's scanner ignores a failed allocation and then reads past its buffer, so it must never see one. It
 * holds nothing outside the pool, which makes it safe to jump out of. */
json_t *json_pool_parse(struct json_pool *pool, const char *text, size_t n_bytes, size_t flags,
                        json_error_t *error)
{
    jmp_buf escape;
    json_t *volatile root = NULL;
    current = pool;
    pool->escape = &escape;
    if (setjmp(escape) == 0)
        root = json_loadb(text, n_bytes, flags, error);
    current = NULL;
    return root;
}
