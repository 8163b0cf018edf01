/* The replay cache: a list, oldest first. */
#include "daemon/core/replay_cache.h"

#include <stdlib.h>

struct replay {
    struct replay *next;
    uint64_t digest;
    double until_ms;
    size_t n_bytes;
    char texts[]; /* the client, the id and the message, each with its NUL */
};

static void drop_oldest(struct replay_cache *cache)
{
    struct replay *oldest = cache->oldest;
    cache->oldest = oldest->next;
    cache->n_bytes -= oldest->n_bytes;
    free(oldest);
}

void replay_cache_close(struct replay_cache *cache)
{
    while (cache->oldest)
        drop_oldest(cache);
}

void replay_cache_add(struct replay_cache *cache, const struct route *route, uint64_t digest,
                      const char *done, double now_ms)
{
    size_t n_bytes = sizeof(struct replay) + strlen(route->client) + strlen(route->id) + strlen(done) + 3;
    if (n_bytes > cache->max_bytes)
        return;
    while (cache->oldest &&
           (cache->oldest->until_ms <= now_ms || cache->n_bytes + n_bytes > cache->max_bytes))
        drop_oldest(cache);
    struct replay *replay = malloc(n_bytes);
    if (!replay)
        return;
    *replay = (struct replay){ NULL, digest, now_ms + cache->window_ms, n_bytes };
    stpcpy(stpcpy(stpcpy(replay->texts, route->client) + 1, route->id) + 1, done);
    *(cache->oldest ? &cache->newest->next : &cache->oldest) = replay;
    cache->newest = replay;
    cache->n_bytes += n_bytes;
}

const char *replay_cache_find(const struct replay_cache *cache, const struct route *route, uint64_t digest,
                              double now_ms)
{
    for (const struct replay *replay = cache->oldest; replay; replay = replay->next) {
        if (replay->digest != digest || now_ms >= replay->until_ms ||
            strcmp(replay->texts, route->client) != 0)
            continue;
        const char *id = strchr(replay->texts, '\0') + 1;
        if (strcmp(id, route->id) == 0)
            return strchr(id, '\0') + 1;
    }
    return NULL;
}
