/* A quick 64-bit hash, for tables and for telling files apart, not for secrets. Adapter files store its
 * values, so it must not change. */
#ifndef SLM_BASE_HASH_H
#define SLM_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t hash_add(uint64_t hash, uint64_t value)
{
    const uint64_t golden = 0x9e3779b97f4a7c15; /* 2^64 over the golden ratio */
    hash = (hash + value + 1) * golden;
    hash = (hash ^ hash >> 32) * golden;
    return hash ^ hash >> 32;
}

static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t n_bytes)
{
    for (size_t i = 0; i < n_bytes; i++)
        hash = hash_add(hash, ((const uint8_t *)bytes)[i]);
    return hash;
}

#endif
