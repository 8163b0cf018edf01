/* The models that an index remembers, and giving its passages their vectors. */
#ifndef SLMCTL_INDEX_VECTORS_H
#define SLMCTL_INDEX_VECTORS_H

#include <limits.h>

#include "daemon/search/database.h"
#include "daemon/search/models.h"

/* The caller sets the first three and zeroes the rest, and closes `loaded` whatever the outcome. */
struct index_models {
    const char *encoder_flag, *reranker_flag;   /* a path, "none", or NULL for what the index remembers */
    uint32_t n_threads;                         /* 0: the physical cores */
    char encoder[PATH_MAX], reranker[PATH_MAX]; /* absolute paths, or empty */
    struct search_models *loaded;
};

/* `index_path` is NULL for a new index. A reranker that is only remembered is loaded only for a search. */
int vectors_load_models(struct index_models *models, const char *index_path, bool is_search,
                        struct error *err);
/* Fills the tables `models` and `vectors`. With `has_old`, the database `old` is of format 2, and a passage
 * that it has already encoded keeps its vector. */
int vectors_write(sqlite3 *db, bool has_old, const struct index_models *models, struct error *err);

#endif
