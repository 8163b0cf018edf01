/* Changing an index. A whole new file takes the old one's place, so a reader sees all of a change or none. A
 * document is known by its absolute path, and shown by the shortest end of that path which no other has. */
#ifndef SLMCTL_INDEX_UPDATE_H
#define SLMCTL_INDEX_UPDATE_H

#include "daemon/search/database.h"
#include "tools/slmctl/index/outline.h"
#include "tools/slmctl/index/vectors.h"
#include "tools/slmctl/output.h"

/* What becomes of a document when a new one from another folder has its file name. */
enum same_name { SAME_NAME_REFUSE, SAME_NAME_REPLACE, SAME_NAME_KEEP };

struct update {
    struct output output;
    int directory_fd; /* locked, so that updates take turns */
    int old_version;  /* of the format of the file that is replaced; 0 if there is none */
    sqlite3 *db;
    int64_t document; /* the id of the last one added */
    bool has_pages;
};

/* The index need not exist yet. Call update_end after a failure too. */
int update_begin(struct update *update, const char *path, struct error *err);
/* Adds or replaces a document, at most once. After a failure, only end the update. */
int update_add(struct update *update, const char *path, const struct outline *outline, bool has_pages,
               struct error *err);
/* By the name it is shown under, or by its path. */
int update_remove(struct update *update, const char *name, struct error *err);
/* Leaves the table changes(verb, name, pages, passages, path) in update->db. */
int update_commit(struct update *update, enum same_name same_name, const struct index_models *models,
                  struct error *err);
void update_end(struct update *update);

/* The path with its directory resolved; false, with errno, if there is no such directory. */
bool update_absolute_path(char absolute[PATH_MAX], const char *path);

#endif
