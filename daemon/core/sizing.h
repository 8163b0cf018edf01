/* The size of every buffer outside the engine. The same figures allocate them and enter the memory plan. */
#ifndef SLMD_CORE_SIZING_H
#define SLMD_CORE_SIZING_H

#include "daemon/config/config.h"

struct bounds {
    size_t n_slots;       /* requests, waiting and running */
    size_t request_bytes; /* the payload of one */
    size_t json_bytes;    /* the tree of the request being read */
    size_t text_bytes;    /* all its text, with what the configuration adds */
    size_t n_passages;    /* that it may quote */
    size_t answer_bytes;  /* text and thoughts of one answer, as JSON spells them */
    size_t final_bytes;   /* the same with its confidence and sources */
    size_t reply_bytes;   /* the tree of the reply being written */
    size_t outbox_bytes;
    size_t store_bytes;    /* done messages, for retries */
    size_t packet_bytes;   /* the largest packet that a version 5 broker is to send */
    size_t heap_bytes;     /* what paho and OpenSSL may allocate */
    size_t settings_bytes; /* every edition of the configuration that is in use */
    size_t n_indexes;      /* of documents, that those may have open */
    struct plan plan;
};

void bounds_init(struct bounds *bounds, const struct config *config);
/* The same for a running daemon, whose buffers for replies do not shrink. */
void bounds_revise(struct bounds *bounds, const struct config *config, const struct bounds *before);
/* Whether the buffers are large enough for another configuration's requests too. */
bool bounds_suffice(const struct bounds *bounds, const struct config *config);
/* What one configuration takes of settings_bytes and of n_indexes. */
size_t bounds_settings_bytes(const struct config *config);
size_t bounds_count_indexes(const struct config *config);

#endif
