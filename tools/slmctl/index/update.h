/* Changing an index. A whole new file is written beside the old one and renamed into its place, so a reader
 * sees all of a change or none, and a failure leaves the old file as it was. */
#ifndef SLMCTL_INDEX_UPDATE_H
#define SLMCTL_INDEX_UPDATE_H

#include <limits.h>

#include "tools/slmctl/index/catalog.h"
#include "tools/slmctl/index/outline.h"

struct update {
    struct catalog catalog; /* to remove a document, set its entry's state */
    char path[PATH_MAX], partial_path[PATH_MAX + 16];
    int directory_fd; /* locked, so that updates take turns */
    sqlite3 *old, *new;
    sqlite3_stmt *insert_passage, *insert_terms;
    struct entry *entry; /* being written */
    bool is_partial;     /* the new file exists, under partial_path */
};

/* The index need not exist yet. Call update_end after a failure too. */
int update_begin(struct update *update, const char *path, struct error *err);
/* Adds or replaces the document of that absolute path, at most once. After a failure, only end the update. */
int update_add(struct update *update, const char *path, const struct outline *outline, bool has_pages,
               struct error *err);
int update_commit(struct update *update, struct error *err);
void update_end(struct update *update);

#endif
