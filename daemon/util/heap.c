/* Tuning glibc's malloc, and bounding it with RLIMIT_DATA. */
#include "daemon/util/heap.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>

#include "base/util.h"
#include "daemon/util/system.h"

void heap_init(void)
{
    /* An arena for each thread would keep its own peak. */
    mallopt(M_ARENA_MAX, 1);
    /* Large blocks get mappings of their own, which leave no gaps behind. Left alone, the threshold rises. */
    mallopt(M_MMAP_THRESHOLD, 32 * KIB);

    /* A stack that is smaller than a transparent huge page never becomes one. */
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MIB);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

static size_t mapped_bytes(void)
{
    struct mallinfo2 info = mallinfo2();
    return info.arena + info.hblkhd;
}

static size_t used_bytes(void)
{
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

static void set_limit(uint64_t n_bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_DATA, &limit) != 0)
        return;
    limit.rlim_cur = min_size(n_bytes, limit.rlim_max);
    setrlimit(RLIMIT_DATA, &limit);
}

void heap_arm(struct heap_guard *guard, size_t allowance_bytes)
{
    /* Nothing is mapped where another allocator, such as a sanitizer's, has taken malloc's place. */
    if (mapped_bytes() == 0 || system_data_bytes() == 0)
        return;
    *guard = (struct heap_guard){ allowance_bytes, mapped_bytes(), used_bytes() };
    heap_enforce(guard);
}

void heap_lift(const struct heap_guard *guard)
{
    if (guard->allowance_bytes)
        set_limit(RLIM_INFINITY);
}

void heap_enforce(const struct heap_guard *guard)
{
    if (guard->allowance_bytes)
        set_limit(system_data_bytes() - mapped_bytes() + guard->base_mapped_bytes + guard->allowance_bytes);
}

bool heap_is_crowded(const struct heap_guard *guard)
{
    return guard->allowance_bytes && used_bytes() > guard->base_used_bytes + guard->allowance_bytes / 4 * 3;
}
