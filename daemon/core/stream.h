/* A running request's answer: gathered from the engine's events, streamed, and ended with a final. */
#ifndef SLMD_CORE_STREAM_H
#define SLMD_CORE_STREAM_H

#include "daemon/core/reply.h"

struct channel {
    char *text; /* [bounds.answer_bytes] */
    size_t n_bytes, n_streamed_bytes;
};

struct response {
    struct service *service;
    struct request *request; /* NULL while this is unused */
    struct engine_job *job;
    struct channel text, thinking;
    size_t n_spelt_bytes;     /* of both, in JSON */
    bool is_full;             /* the buffers are; the job is to be cancelled */
    bool is_json;             /* by a schema; the final then holds the text twice */
    struct passage *passages; /* [bounds.n_passages] */
    size_t n_passages;
    struct warnings warnings;
    int64_t seed;
    double start_ms, first_token_ms;

    bool streams;
    uint32_t n_stream_messages;
    uint64_t last_tickets[2];
    double next_stream_ms;

    enum reply_code end_code; /* with end_message, why the job is being cancelled */
    const char *end_message;
};

size_t response_buffer_bytes(const struct bounds *bounds);
/* Makes an unused response over a buffer of that size. */
void response_init(struct response *response, struct service *service, char *buffer);
/* Readies an unused response for the request's job. Its buffers stay. */
void response_begin(struct response *response, struct request *request, const struct question *question);
/* The engine's listener. After the last event the request is gone, and the response unused. */
void response_on_event(const struct engine_event *event);

#endif
