/* Token, done and error messages, written into the outbox. The caller holds the service's lock. */
#ifndef SLMD_CORE_REPLY_H
#define SLMD_CORE_REPLY_H

#include "daemon/core/service.h"
#include "daemon/request/parse.h"

#define REPLY_JSON_FLAGS JSON_REAL_PRECISION(12)
/* The most that `input` adds to a final. */
#define REPLY_INPUT_BYTES (16 << 10)

/* What a request has produced by its end. */
struct outcome {
    struct slice text, thinking;
    const struct warnings *warnings; /* or NULL */
    const struct task *task;         /* or NULL */
    /* The rest is for a done message only. */
    const char *finish_reason;
    int64_t seed;
    struct sample sample;
    double queue_ms, total_ms;
    bool is_outdated; /* a reload has come since its request, so it is not stored */
    bool is_json;     /* the text is, by a schema */
    const struct engine_call *calls;
    const struct engine_confidence *confidences;
    const struct passage *passages;
    size_t n_calls, n_confidences, n_passages;
};

/* Returns the letter's ticket, or 0 if the outbox has no room now. */
uint64_t reply_token(struct service *service, const struct route *route, uint32_t seq, bool is_thinking,
                     struct slice text);
/* Also stores the message for retries. For a task with bare output, posts the answer alone. */
void reply_done(struct service *service, const struct route *route, const struct outcome *outcome);
/* Sends a stored done message again. False if the outbox has no room now. */
bool reply_replay(struct service *service, const struct route *route, struct slice done);
/* `outcome` may be NULL. Without promised room, the error may have to be dropped; that is counted. */
void reply_error(struct service *service, const struct route *route, enum reply_code code,
                 const char *message, const struct outcome *outcome);
/* Gives a request that is not running its error, and removes it. `question` may be NULL. */
void reply_dismiss(struct service *service, struct request *request, enum reply_code code,
                   const char *message, const struct question *question);
/* Turns a final that the broker will not take into a short error. False if it is no longer than that already.
 */
bool reply_shorten(struct service *service, struct letter *letter, const char *message);
/* Posts the error for a bare result that the broker will not take, where its task's errors go. */
void reply_disown(struct service *service, struct letter *letter);

const char *reply_code_name(enum reply_code code);
/* The bytes that a text takes inside a JSON string. */
size_t reply_spelt_bytes(const char *text, size_t n_bytes);
/* A string for text that is not ours: cut to 511 bytes, with '?' for control characters and stray bytes. */
json_t *reply_label(const char *text);
/* Rounded to a tenth. */
json_t *reply_figure(double value);

#endif
