/* The latest done messages, kept for retries in one buffer of fixed size. The caller does the locking. */
#ifndef SLMD_CORE_REPLAY_CACHE_H
#define SLMD_CORE_REPLAY_CACHE_H

#include "daemon/front/route.h"

struct store {
    char *data;
    size_t n_bytes, used_bytes;
    double window_ms;
};

/* A store of 0 bytes keeps nothing. */
int store_open(struct store *store, size_t n_bytes, double window_ms, struct error *err);
void store_close(struct store *store);
void store_empty(struct store *store);
/* Copies the message. What has outlived the window goes, and then the oldest, until there is room. */
void store_add(struct store *store, const struct route *route, struct slice done, double now_ms);
/* The message for that client, id and digest, valid until the next store_add; its text is NULL if there is
 * none. */
struct slice store_find(const struct store *store, const struct route *route, double now_ms);

#endif
