/* Finding the passages that answer a query best, and telling when none does: rank.c goes by words, and
 * meaning.c goes on from there with the models. */
#ifndef SLMD_SEARCH_RANK_H
#define SLMD_SEARCH_RANK_H

#include <stdbool.h>
#include <stdint.h>

#include "daemon/search/database.h"
#include "daemon/search/models.h"
#include "daemon/search/query.h"

#define RANK_MAX_HITS 32

/* The passages to search: those of a whole index, or of one document. */
struct scope {
    sqlite3 *db;
    uint32_t version; /* of the format */
    bool has_vectors; /* of the encoder that is in use */
    int64_t first, last;
    int64_t n_all; /* passages of the index */
};

struct ranking {
    struct hit {
        int64_t passage;
        double score;
        bool has_code;     /* of the question */
        bool is_joined;    /* to a better one, by the caller */
    } hits[RANK_MAX_HITS]; /* best first */
    size_t n_hits;
    double coverage;    /* the share of the question's subject that one passage holds, about 0 to 1 */
    bool words_suffice; /* the question has sources, whatever the models make of it */
    bool is_about_code; /* so only passages that have the code are hits */
    bool is_weak;       /* a question that has no answer might have had hits as good */
    const char
        *unknown; /* a code or a name in the query that no passage has, so there are no hits; or NULL */
};

/* Once for each connection. */
int rank_install(sqlite3 *db, struct error *err);
int rank_by_words(const struct scope *scope, const struct query *query, struct ranking *ranking,
                  struct error *err);
/* After that, one of these two drops the hits that are no sources, which may be all, and sets is_weak. */
void rank_cut_by_words(struct ranking *ranking);
int rank_by_meaning(const struct scope *scope, struct search_models *models, struct slice question,
                    struct ranking *ranking, struct error *err);

/* Puts the hit in its place, after those of the same score. The worst may drop out. */
void ranking_add(struct ranking *ranking, struct hit hit);
/* Drops the hits that score less, except for the first. */
void ranking_cut(struct ranking *ranking, double min_score);

#endif
