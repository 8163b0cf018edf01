/* The retry store: entries packed end to end, oldest first. */
#include "daemon/core/replay_cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

struct entry {
    uint64_t digest;
    double until_ms;
    uint32_t size; /* up to the next entry */
    uint32_t n_done_bytes;
    char data[]; /* the message, then the client and the id with their NULs */
};

int store_open(struct store *store, size_t n_bytes, double window_ms, struct error *err)
{
    *store = (struct store){ .data = n_bytes ? malloc(n_bytes) : NULL,
                             .n_bytes = n_bytes,
                             .window_ms = window_ms };
    return store->data || n_bytes == 0 ? 0 : error_set(err, ERR_MEMORY, "out of memory for the retry store");
}

void store_close(struct store *store)
{
    free(store->data);
    *store = (struct store){ 0 };
}

void store_empty(struct store *store)
{
    store->used_bytes = 0;
}

static struct entry *entry_at(const struct store *store, size_t offset)
{
    return (struct entry *)(store->data + offset);
}

static void make_room(struct store *store, size_t size, double now_ms)
{
    size_t n_dropped_bytes = 0;
    while (n_dropped_bytes < store->used_bytes &&
           (entry_at(store, n_dropped_bytes)->until_ms <= now_ms ||
            store->used_bytes - n_dropped_bytes + size > store->n_bytes))
        n_dropped_bytes += entry_at(store, n_dropped_bytes)->size;
    store->used_bytes -= n_dropped_bytes;
    if (n_dropped_bytes > 0)
        memmove(store->data, store->data + n_dropped_bytes, store->used_bytes);
}

void store_add(struct store *store, const struct route *route, struct slice done, double now_ms)
{
    size_t n_names_bytes = strlen(route->client) + strlen(route->id) + 2;
    size_t size = round_up(sizeof(struct entry) + done.n_bytes + n_names_bytes, _Alignof(struct entry));
    if (size > store->n_bytes)
        return;
    make_room(store, size, now_ms);
    struct entry *entry = entry_at(store, store->used_bytes);
    store->used_bytes += size;
    *entry =
        (struct entry){ route->digest, now_ms + store->window_ms, (uint32_t)size, (uint32_t)done.n_bytes };
    stpcpy(stpcpy(mempcpy(entry->data, done.text, done.n_bytes), route->client) + 1, route->id);
}

struct slice store_find(const struct store *store, const struct route *route, double now_ms)
{
    for (size_t offset = 0; offset < store->used_bytes; offset += entry_at(store, offset)->size) {
        const struct entry *entry = entry_at(store, offset);
        const char *client = entry->data + entry->n_done_bytes;
        if (entry->digest == route->digest && now_ms < entry->until_ms &&
            strcmp(client, route->client) == 0 && strcmp(client + strlen(client) + 1, route->id) == 0)
            return (struct slice){ entry->data, entry->n_done_bytes };
    }
    return (struct slice){ 0 };
}
