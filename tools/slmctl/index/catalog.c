/* The list of an index's documents, in memory. */
#include "tools/slmctl/index/catalog.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "base/util.h"

static struct entry *append(struct catalog *catalog, const char *path, struct error *err)
{
    struct entry *entries = reallocarray(catalog->entries, catalog->n_entries + 1, sizeof *entries);
    char *copy = entries ? strdup(path) : NULL;
    if (entries)
        catalog->entries = entries;
    if (!copy) {
        error_format(err, ERR_MEMORY, "%s", strerror(ENOMEM));
        return NULL;
    }
    entries[catalog->n_entries] = (struct entry){ .path = copy, .state = ENTRY_REMOVED };
    return &entries[catalog->n_entries++];
}

int catalog_load(struct catalog *catalog, sqlite3 *db, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(
            db,
            "SELECT path, name, id, pages, (SELECT count(*) FROM passages WHERE document = documents.id)"
            " FROM documents ORDER BY path",
            &row, err) < 0)
        return -1;
    int step;
    for (struct entry *entry; (step = sqlite3_step(row)) == SQLITE_ROW;) {
        if (!(entry = append(catalog, database_text(row, 0), err)))
            break;
        snprintf(entry->name, sizeof entry->name, "%s", database_text(row, 1));
        entry->id = sqlite3_column_int64(row, 2);
        entry->n_pages = (uint32_t)sqlite3_column_int(row, 3);
        entry->n_passages = (uint32_t)sqlite3_column_int(row, 4);
        entry->state = ENTRY_KEPT;
    }
    int status = step == SQLITE_DONE ? 0 : step == SQLITE_ROW ? -1 : database_fail(db, err);
    sqlite3_finalize(row);
    return status;
}

void catalog_free(struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->n_entries; i++)
        free(catalog->entries[i].path);
    free(catalog->entries);
    *catalog = (struct catalog){ 0 };
}

static struct entry *find_path(struct catalog *catalog, const char *path)
{
    for (size_t i = 0; path && i < catalog->n_entries; i++)
        if (strcmp(catalog->entries[i].path, path) == 0)
            return &catalog->entries[i];
    return NULL;
}

struct entry *catalog_enter(struct catalog *catalog, const char *path, struct error *err)
{
    struct entry *entry = find_path(catalog, path);
    return entry ? entry : append(catalog, path, err);
}

struct entry *catalog_find(struct catalog *catalog, const char *name, struct error *err)
{
    for (size_t i = 0; i < catalog->n_entries; i++)
        if (strcmp(catalog->entries[i].name, name) == 0)
            return &catalog->entries[i];
    char *path = catalog_absolute_path(name);
    struct entry *entry = find_path(catalog, path ? path : name);
    free(path);
    if (!entry)
        error_format(err, ERR_INVALID, "the index has no document named %s; --list shows the names", name);
    return entry;
}

static size_t common_end_bytes(const char *a, const char *b)
{
    size_t a_bytes = strlen(a), b_bytes = strlen(b), n = 0;
    while (n < a_bytes && n < b_bytes && a[a_bytes - 1 - n] == b[b_bytes - 1 - n])
        n++;
    return n;
}

/* A name goes into JSON, so it must be UTF-8, which a path need not be. */
static void set_name(struct entry *entry, const char *name)
{
    size_t n_bytes = min_size(strlen(name), sizeof entry->name - 1);
    memcpy(entry->name, name + strlen(name) - n_bytes, n_bytes + 1);
    for (size_t at = 0; (at += utf8_valid_bytes(entry->name + at, n_bytes - at)) < n_bytes;)
        entry->name[at] = '?';
}

void catalog_name_entries(struct catalog *catalog)
{
    struct entry *end = catalog->entries + catalog->n_entries;
    for (struct entry *entry = catalog->entries; entry < end; entry++) {
        if (entry->state == ENTRY_REMOVED)
            continue;
        size_t n_shared = 0;
        for (const struct entry *other = catalog->entries; other < end; other++)
            if (other != entry && other->state != ENTRY_REMOVED)
                n_shared = max_size(n_shared, common_end_bytes(entry->path, other->path));
        const char *slash = memrchr(entry->path, '/', strlen(entry->path) - n_shared);
        set_name(entry, slash ? slash + 1 : entry->path);
    }
}

/* A link keeps its own name, so that pointing it at a new revision replaces the old one. */
char *catalog_absolute_path(const char *path)
{
    const char *name = basename(path);
    char *given = name == path ? strdup(".") : strndup(path, (size_t)(name - path));
    char *directory = given ? realpath(given, NULL) : NULL, *absolute = NULL;
    if (directory && asprintf(&absolute, "%s/%s", directory[1] ? directory : "", name) < 0)
        absolute = NULL;
    free(given);
    free(directory);
    return absolute;
}
