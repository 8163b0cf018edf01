/* A fixed buffer for Jansson to allocate from: 256 KiB of "[{},{},..." would be a tree of 20 MB. */
#ifndef SLMD_UTIL_JSON_POOL_H
#define SLMD_UTIL_JSON_POOL_H

#include <jansson.h>
#include <setjmp.h>
#include <stdbool.h>

#include "base/error.h"

struct json_pool {
    char *data;
    size_t n_bytes, used_bytes;
    jmp_buf *escape;
    bool exhausted;
};

/* Hands Jansson's allocations to this module. Before threads start. */
void json_pool_install(void);
int json_pool_open(struct json_pool *pool, size_t n_bytes, struct error *err);
void json_pool_close(struct json_pool *pool);
void json_pool_empty(struct json_pool *pool);
/* Empties an opened pool, and gives its pages back until it is used again. */
void json_pool_trim(struct json_pool *pool);
/* A tree that is valid until the pool is emptied, and is never released with json_decref. On NULL, see
 * pool->exhausted first, and then *error. */
json_t *json_pool_parse(struct json_pool *pool, const char *text, size_t n_bytes, size_t flags,
                        json_error_t *error);
/* Room for anything else with that lifetime; NULL if the pool is exhausted. */
void *json_pool_take(struct json_pool *pool, size_t n_bytes);

#endif
