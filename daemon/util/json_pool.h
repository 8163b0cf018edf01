/* A fixed buffer for Jansson to allocate from: 256 KiB of "[{},{},..." would be a tree of 20 MB. */
#ifndef SLMD_UTIL_JSON_POOL_H
#define SLMD_UTIL_JSON_POOL_H

#include <jansson.h>
#include <setjmp.h>
#include <stdbool.h>

struct json_pool {
    char *data;
    size_t n_bytes, used_bytes;
    jmp_buf *escape;
    bool exhausted;
};

/* Hands Jansson's allocations to this module. Before threads start. */
void json_pool_install(void);
void json_pool_empty(struct json_pool *pool);
/* Empties the pool. Until json_pool_leave, all that this thread makes with Jansson lies in it, and stays
 * valid until the pool is entered again. Such values are never released with json_decref. */
void json_pool_enter(struct json_pool *pool);
void json_pool_leave(void);
/* Room for anything else with that lifetime; NULL if the pool is exhausted. */
void *json_pool_take(struct json_pool *pool, size_t n_bytes);
/* Empties the pool and parses into it. On NULL, see pool->exhausted first, and then *error. */
json_t *json_pool_parse(struct json_pool *pool, const char *text, size_t n_bytes, size_t flags,
                        json_error_t *error);
/* The same, keeping what the pool holds. */
json_t *json_pool_parse_more(struct json_pool *pool, const char *text, size_t n_bytes, size_t flags,
                             json_error_t *error);

#endif
