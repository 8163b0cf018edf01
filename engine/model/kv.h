/* The KV cache: a pool of reference-counted pages of KV_PAGE_TOKENS positions, and the sequences that draw
 * on it. A sequence is promised its pages when it opens, and takes each only when a pass needs it. */
#ifndef SLM_MODEL_KV_H
#define SLM_MODEL_KV_H

#include "model/forward.h"

#define KV_MAX_UNDO RECURRENT_MAX_PENDING

struct kv_shape {
    uint32_t context;     /* the most positions of one sequence */
    uint32_t n_sequences; /* the most that are open together */
    size_t n_pages[KV_KINDS];
    size_t n_snapshots; /* of recurrent states, which the prefix cache holds */
};

struct kv_pool;
struct kv_sequence;

/* A pool that holds one full context, and any n_sequences or fewer whose lengths, each rounded up to whole
 * pages, add up to n_shared_pages. With 0 it is the smallest that works. It is never larger than n_sequences
 * full contexts can use, and one window more, so that a sequence need not evict its own prefix. */
struct kv_shape kv_shape_for(const struct model *model, uint32_t context, uint32_t n_sequences,
                             size_t n_shared_pages);
/* For the memory plan: all that kv_pool_new allocates. */
uint64_t kv_pool_bytes(const struct model *model, const struct kv_shape *shape);
int kv_pool_new(struct kv_pool **out, const struct model *model, const struct kv_shape *shape,
                struct error *err);
void kv_pool_free(struct kv_pool *pool);
/* Of the pages that sequences hold now. */
uint64_t kv_used_bytes(const struct kv_pool *pool);

/* A kept page stays in the pool after its last holder has let go, until a sequence needs a page and none is
 * free. Then the one that was let go longest ago is taken, and its tickets are void. */
struct kv_ticket {
    uint8_t *page;
    uint64_t serial; /* 0: void */
};

/* `page` is held by a sequence. Any earlier ticket for it becomes void. */
struct kv_ticket kv_page_keep(struct kv_pool *pool, enum kv_kind kind, uint8_t *page);
/* NULL if the ticket is void. */
uint8_t *kv_page_find(const struct kv_pool *pool, enum kv_kind kind, struct kv_ticket ticket);
/* Voids the ticket, which may be void already. */
void kv_page_forget(struct kv_pool *pool, enum kv_kind kind, struct kv_ticket ticket);

/* The first page of a kind that the token at `position` attends to. */
size_t kv_first_page(const struct model *model, enum kv_kind kind, uint32_t position);

/* The first positions of a sequence, as another has computed them into pages that are held or kept. */
struct kv_prefix {
    uint32_t n_positions;
    uint8_t **pages[KV_KINDS]; /* by position / KV_PAGE_TOKENS, from kv_first_page(n_positions) on */
    const float *snapshot;     /* of the recurrent state there, if the model has one */
};

/* Reserves what n_positions need, from 1 to the context. NULL if there is no room until another closes. */
struct kv_sequence *kv_sequence_open(struct kv_pool *pool, uint32_t n_positions);
/* The same, to go on from a shorter prefix. Pages that sequences share count once. */
struct kv_sequence *kv_sequence_open_after(struct kv_pool *pool, uint32_t n_positions,
                                           const struct kv_prefix *prefix);
/* The same, to go on from the n_computed positions that `sequence` has. Also NULL with a recurrent state. */
struct kv_sequence *kv_sequence_fork(struct kv_sequence *sequence, uint32_t n_computed, uint32_t n_positions);
void kv_sequence_close(struct kv_sequence *sequence);
/* Moves on from the n_computed positions that the sequence has to a longer prefix. Whole pages are shared,
 * and a partly used one is copied. Cannot fail. */
void kv_sequence_skip(struct kv_sequence *sequence, uint32_t n_computed, const struct kv_prefix *prefix);

/* Readies the pages for a span of at most FORWARD_MAX_TOKENS, and releases the sliding pages that lie behind
 * its window. Cannot fail. A span may start among the last one's unsure tokens, at most KV_MAX_UNDO after the
 * first of them: that undoes the rest in every family. */
const struct kv_view *kv_sequence_prepare(struct kv_sequence *sequence, uint32_t first_position,
                                          uint32_t n_tokens);
/* Keeps the pages that the next span needs at its start, until kv_sequence_rewind. Spans end at most
 * FORWARD_MAX_TOKENS after it till then. */
void kv_sequence_mark(struct kv_sequence *sequence, uint32_t position);
/* Lets the next span start at the mark again, and removes the mark. */
void kv_sequence_rewind(struct kv_sequence *sequence);

#endif
