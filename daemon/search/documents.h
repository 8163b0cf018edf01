/* Answering from manuals: searching an index that `slmctl index` made, and wording the prompt. An index is
 * used by one thread at a time. database.c describes the file, and rank.h the ranking. */
#ifndef SLMD_SEARCH_DOCUMENTS_H
#define SLMD_SEARCH_DOCUMENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

#define DOCUMENTS_MAX_PASSAGES 8 /* of one search */
#define DOCUMENTS_WEAK_WARNING "the sources may not answer the question"
/* Sizes of strings, with their NUL. */
#define PASSAGE_DOCUMENT_BYTES 256
#define PASSAGE_SECTION_BYTES 192
#define PASSAGE_TEXT_BYTES 1501
/* The most that documents_prompt adds to a question, with the NUL. */
#define DOCUMENTS_PROMPT_BYTES(n_passages)                                                                   \
    (256 + (n_passages) * (size_t)(PASSAGE_SECTION_BYTES + PASSAGE_TEXT_BYTES + 8))

/* Valid UTF-8, and a copy: it outlives the search and the index. */
struct passage {
    char document[PASSAGE_DOCUMENT_BYTES];
    uint32_t page;                       /* from 1; 0 in a document that has no pages */
    char section[PASSAGE_SECTION_BYTES]; /* the headings above it, or "" */
    char text[PASSAGE_TEXT_BYTES];
    uint32_t best_at, best_bytes; /* the part of the text that matched best; the rest was joined to it */
    double score;                 /* higher is better; its scale depends on the models in use */
    bool is_weak;                 /* even the best passage of its search may not answer the question */
};

struct question {
    struct slice text;    /* any bytes, and never query syntax */
    const char *document; /* the name or path of the only one to search, or NULL */
};

struct documents;
struct search_models;

/* What SQLite may take from malloc while that many indexes are open, for the memory plan; 0 for none. SQLite
 * is held to it: a search that needs more fails with ERR_MEMORY. */
size_t documents_heap_bytes(size_t n_indexes);

/* Fails with ERR_IO if the file cannot be read, ERR_INVALID if it is no index or damaged, and ERR_UNSUPPORTED
 * if a later release wrote it, or another encoder made its vectors. The text names the path. The models are
 * loaded and borrowed; with NULL, searches go by words alone. */
int documents_open(struct documents **documents, const char *path, struct search_models *models,
                   struct error *err);
void documents_close(struct documents *documents);
/* Whether it was made with an encoder. */
bool documents_have_vectors(const struct documents *documents);
/* Fails with ERR_INVALID unless exactly one document goes by that name. */
int documents_check_name(const struct documents *documents, const char *name, struct error *err);
/* Costs one stat, so call it before each search. Returns 1 after switching to a file that has replaced the
 * index, and 0 if nothing changed. On -1, which comes once for each change, the new file is unusable or
 * missing, and the one that was open stays in use, unless it was written over. */
int documents_refresh(struct documents *documents, struct error *err);

/* Fills in the best passages, best first, and returns how many: 0 means "no sources", and the error's text
 * then says why. -1 is a failure, with ERR_INVALID if the question names no document of the index. An index
 * that is damaged, or has been written over in place and is not yet whole, gives ERR_IO until
 * documents_refresh finds it whole. That text is for the log, and names no path. */
int documents_search(struct documents *documents, const struct question *question, struct passage *passages,
                     size_t max_passages, struct error *err);

/* Takes away what the search has joined to the passages, for a short context. Returns whether there was any.
 */
bool documents_narrow(struct passage *passages, size_t n_passages);

/* Writes the user's turn: the passages, then the question. Returns its length as snprintf does. */
size_t documents_prompt(char *prompt, size_t capacity, const struct passage *passages, size_t n_passages,
                        const char *question, size_t question_bytes);

#endif
