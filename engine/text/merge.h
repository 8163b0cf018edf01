/* The loop that all our tokenizers share: join the best pair of neighbours until no pair can be joined. */
#ifndef SLM_TEXT_MERGE_H
#define SLM_TEXT_MERGE_H

#include "text/tokenizer.h"
#include "text/vocab.h"

/* The working memory for a piece of n_bytes, in words: a little more than one a byte. */
size_t merge_work_words(size_t n_bytes);
/* Appends the tokens of a piece that is not empty, in O(n log n). Fails if the vocabulary cannot spell it. */
int merge_piece(const struct vocab *vocab, struct slice piece, uint32_t *work, struct token_list *list,
                struct error *err);

#endif
