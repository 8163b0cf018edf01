/* A sorted array walked as a trie: the tokens that share a prefix are a range, which each byte narrows. */
#include "text/added.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

static unsigned filter_of(const struct vocab *vocab, int32_t id)
{
    enum token_kind kind = vocab->kinds[id];
    if (kind == KIND_WORD)
        return vocab->flags[id] & TOKEN_IS_NORMALIZED ? ADDED_NORMALIZED_WORDS : ADDED_WORDS;
    return token_kind_is_marker(kind) ? ADDED_MARKERS : 0;
}

/* By text, a prefix first; equal texts by id. */
static int compare_tokens(const void *left, const void *right, void *context)
{
    const struct added *added = context;
    int32_t left_id = *(const int32_t *)left, right_id = *(const int32_t *)right;
    struct slice a = vocab_text(added->vocab, left_id), b = vocab_text(added->vocab, right_id);
    int order = memcmp(a.text, b.text, min_size(a.n_bytes, b.n_bytes));
    if (order == 0)
        order = (int)a.n_bytes - (int)b.n_bytes;
    return order != 0 ? order : left_id - right_id;
}

static void drop_repeats(struct added *added)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < added->n_ids; i++)
        if (n_kept == 0 || !slice_equals(vocab_text(added->vocab, added->ids[n_kept - 1]),
                                         vocab_text(added->vocab, added->ids[i])))
            added->ids[n_kept++] = added->ids[i];
    added->n_ids = n_kept;
}

int added_open(struct added *added, const struct vocab *vocab, struct error *err)
{
    size_t n_added = 0;
    for (int32_t id = 0; id < (int32_t)vocab->n_tokens; id++)
        n_added += filter_of(vocab, id) != 0;
    added->vocab = vocab;
    added->ids = calloc(n_added + 1, sizeof *added->ids);
    if (!added->ids)
        return error_set(err, ERR_MEMORY, "no memory for %zu added tokens", n_added);
    for (int32_t id = 0; id < (int32_t)vocab->n_tokens; id++) {
        unsigned filter = filter_of(vocab, id);
        if (filter == 0)
            continue;
        added->ids[added->n_ids++] = id;
        added->first_bytes[(unsigned char)*vocab_text(vocab, id).text] |= filter;
    }
    qsort_r(added->ids, added->n_ids, sizeof *added->ids, compare_tokens, added);
    drop_repeats(added);
    return 0;
}

void added_close(struct added *added)
{
    free(added->ids);
}

/* The first token of [begin, end) whose byte at `depth` is at least `byte`. All are longer than `depth`. */
static size_t lower_bound(const struct added *added, size_t begin, size_t end, size_t depth, unsigned byte)
{
    while (begin < end) {
        size_t middle = begin + (end - begin) / 2;
        if ((unsigned char)vocab_text(added->vocab, added->ids[middle]).text[depth] < byte)
            begin = middle + 1;
        else
            end = middle;
    }
    return begin;
}

int32_t added_match(const struct added *added, struct slice text, unsigned filters)
{
    if (text.n_bytes == 0 || !(added->first_bytes[(unsigned char)*text.text] & filters))
        return -1;
    int32_t longest = -1;
    size_t begin = 0, end = added->n_ids;
    for (size_t depth = 0; depth < text.n_bytes && begin < end; depth++) {
        unsigned byte = (unsigned char)text.text[depth];
        begin = lower_bound(added, begin, end, depth, byte);
        end = lower_bound(added, begin, end, depth, byte + 1);
        if (begin < end && vocab_text(added->vocab, added->ids[begin]).n_bytes == depth + 1) {
            if (filter_of(added->vocab, added->ids[begin]) & filters)
                longest = added->ids[begin];
            begin++;
        }
    }
    return longest;
}
