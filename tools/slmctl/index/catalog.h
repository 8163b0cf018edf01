/* Which documents an index has. One is known by its absolute path, and shown by the shortest end of that path
 * which no other has. */
#ifndef SLMCTL_INDEX_CATALOG_H
#define SLMCTL_INDEX_CATALOG_H

#include <stdbool.h>
#include <stdint.h>

#include "daemon/search/database.h"
#include "daemon/search/documents.h"

struct catalog {
    struct entry {
        char *path;
        char name[PASSAGE_DOCUMENT_BYTES];
        int64_t id; /* in the index that was loaded; 0 for a document that is new to it */
        uint32_t n_pages, n_passages;
        enum { ENTRY_KEPT, ENTRY_READ, ENTRY_REMOVED } state;
    } * entries;
    size_t n_entries;
};

int catalog_load(struct catalog *catalog, sqlite3 *db, struct error *err);
void catalog_free(struct catalog *catalog);
/* The entry of that path, which is added as removed if there is none. Earlier entries may move. */
struct entry *catalog_enter(struct catalog *catalog, const char *path, struct error *err);
/* By the name it is shown under, or by its path. */
struct entry *catalog_find(struct catalog *catalog, const char *name, struct error *err);
/* Names the entries that are not removed. */
void catalog_name_entries(struct catalog *catalog);
/* The path with its directory resolved; NULL, with errno, if there is no such directory. The caller frees it.
 */
char *catalog_absolute_path(const char *path);

#endif
