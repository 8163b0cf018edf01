/* A running request: its job in the engine, its result so far, and the token messages that have gone out. */
#ifndef SLMD_CORE_STREAM_H
#define SLMD_CORE_STREAM_H

#include "daemon/core/queue.h"

/* Unused while result.request is NULL. */
struct stream {
    struct core *core;
    struct engine_job *job;
    struct result result;
    bool sends_tokens;
    bool is_interrupted;  /* its job is being cancelled, to start again later */
    uint64_t last_ids[2]; /* of those in the outbox */
    double next_message_ms;
};

/* After the last event the request is gone, and the stream unused. */
void stream_add_event(struct stream *stream, const struct engine_event *event);

#endif
