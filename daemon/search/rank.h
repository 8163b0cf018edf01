/* Finding the passages that answer a query best, and telling when none does. */
#ifndef SLMD_SEARCH_RANK_H
#define SLMD_SEARCH_RANK_H

#include <stdbool.h>
#include <stdint.h>

#include "daemon/search/database.h"
#include "daemon/search/query.h"

#define RANK_MAX_HITS 32

struct ranking {
    struct hit {
        int64_t passage;
        double score;
        bool is_joined;    /* to a better one, by the caller */
    } hits[RANK_MAX_HITS]; /* best first */
    size_t n_hits;
};

/* Once for each connection. */
int rank_install(sqlite3 *db, struct error *err);
int rank_passages(sqlite3 *db, const struct query *query, struct ranking *ranking, struct error *err);

#endif
