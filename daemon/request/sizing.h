/* The size of everything outside the engine, and opening the engine beside it. The same figures bound what
 * the daemon allocates and enter the memory plan, so slmctl gets the context that the daemon would. */
#ifndef SLMD_REQUEST_SIZING_H
#define SLMD_REQUEST_SIZING_H

#include "daemon/config/config.h"

/* Of the outbox, never reserved, so that some two thousand requests can still be told `busy`. */
#define SIZING_REFUSALS_BYTES (512 << 10)
/* What the queue and the outbox may need to keep track of one entry. */
#define SIZING_QUEUE_ENTRY_BYTES 4096
#define SIZING_OUTBOX_ENTRY_BYTES 192
/* By which prepared requests may outgrow their places in the queue, all together. */
#define SIZING_PREPARED_BYTES (128 << 10)

/* The backlog: the jobs that it keeps in the queue, and what each may take there beside its payload; the
 * changes that wait for the store; and the rows of the store that stands in for the disk. */
#define SIZING_MAX_JOBS(n_parallel) (4 * (n_parallel) + 4)
#define SIZING_JOB_BYTES (8 << 10)
#define SIZING_JOB_PAYLOADS_BYTES (64 << 10)
#define SIZING_CHANGES_BYTES (192 << 10)
#define SIZING_MEMORY_STORE_BYTES (512 << 10)

struct sizing {
    size_t n_places;     /* for requests, waiting and running */
    size_t caller_bytes; /* that callers' payloads may take while tasks subscribe; the backlog has the rest */
    size_t request_bytes;  /* the payload of one */
    size_t json_bytes;     /* the tree of the request being prepared */
    size_t text_bytes;     /* all its text, with what the configuration adds */
    size_t n_passages;     /* that it may quote */
    size_t answer_bytes;   /* text and thoughts of one answer, as JSON spells them */
    size_t final_bytes;    /* the same with its confidence and sources */
    size_t outbox_bytes;   /* replies that the broker has yet to get */
    size_t replay_bytes;   /* done messages, for retries */
    size_t packet_bytes;   /* the largest packet that is read whole */
    size_t input_bytes;    /* for reading the messages of tasks */
    size_t settings_bytes; /* every configuration that is in use */
    size_t n_indexes;      /* of documents, that those may have open */
    size_t adapter_bytes;  /* and their adapters */
    size_t heap_bytes;     /* all that comes and goes while the daemon serves */
    struct plan plan;
};

void sizing_init(struct sizing *sizing, const struct config *config);
/* Whether the sizes do for another configuration's requests too. */
bool sizing_suffices(const struct sizing *sizing, const struct config *config);
/* What one configuration takes of settings_bytes and of n_indexes. */
size_t sizing_settings_bytes(const struct config *config);
size_t sizing_count_indexes(const struct config *config);
/* And of adapter_bytes, with the files as they are now. */
size_t sizing_adapter_bytes(const struct config *config);
size_t sizing_packet_bytes(const struct config *config);
/* What SQLite may take for the backlog. */
size_t sizing_sqlite_bytes(size_t request_bytes);
/* The most that one reply takes of the outbox beside the text of an answer. */
size_t sizing_envelope_bytes(size_t n_correlation_bytes);
/* The most that a running request adds to it at its end: the rest of its stream, and the answer in its final.
 */
size_t sizing_answer_room(const struct sizing *sizing, size_t n_correlation_bytes);

/* Opens the configured model, which is at that path now. The error has its file, line and key. */
int sizing_open_engine(struct engine **engine, const char *path, const struct config *config,
                       const struct sizing *sizing, struct error *err);
/* Opens search.encoder and search.reranker as the plan counts them, and does not load them. */
struct search_models;
int sizing_open_search_models(struct search_models **models, const struct config *config, struct error *err);
/* The lower of memory.limit and the cgroup's limit. */
uint64_t sizing_memory_limit(const struct config *config);

#endif
