/* The latest done messages, kept for retries within a fixed number of bytes. It is a part of the queue, under
 * whose lock it is used. */
#ifndef SLMD_CORE_REPLAY_CACHE_H
#define SLMD_CORE_REPLAY_CACHE_H

#include "daemon/request/route.h"

/* Zero it, and set the first two. With 0 bytes it keeps nothing. */
struct replay_cache {
    size_t max_bytes;
    double window_ms;
    size_t n_bytes;
    struct replay *oldest, *newest;
};

void replay_cache_close(struct replay_cache *cache);
/* Copies the message. What has outlived the window goes, and then the oldest, until there is room. */
void replay_cache_add(struct replay_cache *cache, const struct route *route, uint64_t digest,
                      const char *done, double now_ms);
/* The message for that client, id and digest, valid until the next is added; or NULL. */
const char *replay_cache_find(const struct replay_cache *cache, const struct route *route, uint64_t digest,
                              double now_ms);

#endif
