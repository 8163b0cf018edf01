/* Merging with a tournament tree. A symbol is a range of the piece's bytes, and the leaf at its first byte
 * holds the rank of joining it to the next symbol. Each node above holds the least of its children, so the
 * leftmost best pair is found from the root. A heap with linked symbols would need five times the memory. */
#include "text/merge.h"

#include "base/util.h"

#define FAN_OUT 16
#define MAX_LEVELS 8 /* enough for 2^32 leaves */
/* The leaf of a byte that starts no symbol. */
#define INSIDE UINT32_MAX

struct merger {
    const struct vocab *vocab;
    struct slice piece;
    uint32_t *levels[MAX_LEVELS]; /* leaves first; each padded to whole groups, and the last is one group */
    size_t n_levels;
};

size_t merge_work_words(size_t n_bytes)
{
    size_t n_words = FAN_OUT;
    for (size_t n_nodes = n_bytes; n_nodes > FAN_OUT; n_nodes = div_up(n_nodes, FAN_OUT))
        n_words += round_up(n_nodes, FAN_OUT);
    return n_words;
}

static uint32_t group_min(const uint32_t *group)
{
    uint32_t least = group[0];
    for (size_t i = 1; i < FAN_OUT; i++)
        least = group[i] < least ? group[i] : least;
    return least;
}

/* Builds the levels above the leaves. */
static void build_tree(struct merger *m)
{
    for (size_t n_nodes = m->piece.n_bytes;; n_nodes = div_up(n_nodes, FAN_OUT)) {
        uint32_t *level = m->levels[m->n_levels - 1], *above = level + round_up(n_nodes, FAN_OUT);
        for (uint32_t *pad = level + n_nodes; pad < above; pad++)
            *pad = INSIDE;
        if (n_nodes <= FAN_OUT)
            return;
        for (size_t i = 0; i < n_nodes; i += FAN_OUT)
            above[i / FAN_OUT] = group_min(level + i);
        m->levels[m->n_levels++] = above;
    }
}

static void set_leaf(struct merger *m, size_t at, uint32_t rank)
{
    for (size_t level = 0; m->levels[level][at] != rank; level++) {
        m->levels[level][at] = rank;
        if (level + 1 == m->n_levels)
            return;
        at /= FAN_OUT;
        rank = group_min(m->levels[level] + at * FAN_OUT);
    }
}

/* False if no pair is left. */
static bool find_best(const struct merger *m, size_t *best)
{
    uint32_t rank = group_min(m->levels[m->n_levels - 1]);
    if (rank >= VOCAB_NO_MERGE)
        return false;
    size_t at = 0;
    for (size_t level = m->n_levels; level-- > 0;)
        for (at *= FAN_OUT; m->levels[level][at] != rank;)
            at++;
    *best = at;
    return true;
}

/* Scanning for a neighbour is bounded, as no symbol is longer than a token. */
static size_t symbol_end(const struct merger *m, size_t at)
{
    do
        at++;
    while (at < m->piece.n_bytes && m->levels[0][at] == INSIDE);
    return at;
}

static size_t symbol_before(const struct merger *m, size_t at)
{
    do
        at--;
    while (m->levels[0][at] == INSIDE);
    return at;
}

static uint32_t pair_rank(const struct merger *m, size_t at)
{
    size_t middle = symbol_end(m, at);
    if (middle == m->piece.n_bytes)
        return VOCAB_NO_MERGE;
    return vocab_rank(m->vocab, (struct slice){ m->piece.text + at, symbol_end(m, middle) - at },
                      middle - at);
}

/* Starts with a symbol for each byte, or for each character. */
static void plant_leaves(struct merger *m)
{
    uint32_t *leaves = m->levels[0];
    bool by_char = m->vocab->model != VOCAB_BYTE_MERGES;
    for (size_t at = 0; at < m->piece.n_bytes; at++)
        leaves[at] = by_char && (m->piece.text[at] & 0xC0) == 0x80 ? INSIDE : VOCAB_NO_MERGE;
    for (size_t at = 0; at < m->piece.n_bytes; at = symbol_end(m, at))
        leaves[at] = pair_rank(m, at);
}

static void join(struct merger *m, size_t at)
{
    set_leaf(m, symbol_end(m, at), INSIDE);
    set_leaf(m, at, pair_rank(m, at));
    if (at > 0) {
        size_t before = symbol_before(m, at);
        set_leaf(m, before, pair_rank(m, before));
    }
}

static int emit_symbol(const struct vocab *vocab, struct slice symbol, struct token_list *list,
                       struct error *err)
{
    int32_t id = vocab_find(vocab, symbol);
    if (id >= 0) {
        token_list_add(list, id);
        return 0;
    }
    if (*symbol.text == ' ')
        symbol = slice_of(VOCAB_SPACE_SIGN);
    for (size_t i = 0; i < symbol.n_bytes; i++) {
        id = vocab->byte_ids[(unsigned char)symbol.text[i]];
        if (id < 0)
            return error_set(err, ERR_INVALID, "the model's vocabulary cannot spell U+%04X",
                             (unsigned)utf8_decode(symbol.text));
        token_list_add(list, id);
    }
    return 0;
}

int merge_piece(const struct vocab *vocab, struct slice piece, uint32_t *work, struct token_list *list,
                struct error *err)
{
    struct merger m = { .vocab = vocab, .piece = piece, .levels = { work }, .n_levels = 1 };
    plant_leaves(&m);
    build_tree(&m);
    for (size_t at; find_best(&m, &at);)
        join(&m, at);
    for (size_t at = 0, end; at < piece.n_bytes; at = end) {
        end = symbol_end(&m, at);
        if (emit_symbol(vocab, (struct slice){ piece.text + at, end - at }, list, err) < 0)
            return -1;
    }
    return 0;
}
