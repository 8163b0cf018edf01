/* Finding added tokens in text: the words and markers of a vocabulary, sorted by their bytes. */
#ifndef SLM_TEXT_ADDED_H
#define SLM_TEXT_ADDED_H

#include "text/vocab.h"

enum added_filter { ADDED_WORDS = 1, ADDED_MARKERS = 2, ADDED_NORMALIZED_WORDS = 4 };

struct added {
    const struct vocab *vocab;
    int32_t *ids;
    size_t n_ids;
    uint8_t first_bytes[256]; /* the filters for which some token starts with this byte */
};

/* `added` starts zeroed, and borrows `vocab`. */
int added_open(struct added *added, const struct vocab *vocab, struct error *err);
void added_close(struct added *added);
/* The longest token that `text` starts with, among those that `filters` admit; or -1. */
int32_t added_match(const struct added *added, struct slice text, unsigned filters);

#endif
