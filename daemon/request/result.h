/* What a request comes to, gathered from the engine's events, and the messages that tell it. */
#ifndef SLMD_REQUEST_RESULT_H
#define SLMD_REQUEST_RESULT_H

#include "daemon/request/request.h"

#define RESULT_JSON_FLAGS JSON_REAL_PRECISION(12)
/* The most that each adds to a final. A schema whose names are mostly control characters exceeds the first.
 */
#define RESULT_POINTER_BYTES (2 * ENGINE_MAX_POINTER_BYTES)
#define RESULT_CONFIDENCE_BYTES (RESULT_POINTER_BYTES + 16 * ENGINE_MAX_CONFIDENCES)
#define RESULT_SOURCE_BYTES (6 * sizeof(struct passage) + 64)
#define RESULT_INPUT_BYTES (16 << 10)

/* A request that never runs needs only the first member, and result_fail. */
struct result {
    struct request *request;
    enum result_code code;
    char message[512]; /* empty unless it is an error */

    const struct engine_info *info;
    struct result_text {
        char *text; /* [max_bytes] */
        size_t n_bytes;
    } text, thinking;
    size_t n_escaped_bytes, max_bytes; /* of both, in JSON */
    bool is_full;                      /* the job is to be cancelled */
    double start_ms, first_token_ms;

    /* From the last event. */
    double end_ms;
    const char *finish_reason;
    struct engine_usage usage;
    double certainty;   /* from 0 to 1, or negative if it has none */
    bool is_doubtful;   /* a person should see it first */
    json_t *confidence; /* or NULL */
    char *calls;        /* a JSON list, which may be empty */
};

/* Call result_close whatever the outcome. */
int result_open(struct result *result, struct request *request, const struct engine_info *info,
                size_t max_bytes, struct error *err);
void result_close(struct result *result);
void result_add_event(struct result *result, const struct engine_event *event);
/* Makes it an error, unless it is one already. */
void result_fail(struct result *result, enum result_code code, const char *fmt, ...)
    __attribute__((format(printf, 3, 4)));
enum reply_kind result_kind(const struct result *result);

/* The payloads of replies. The caller frees each, which is NULL if memory is short. A task with bare output
 * gets the answer alone in place of a done message. */
char *result_write_final(const struct result *result, const char *node);
char *result_write_token(const struct route *route, const char *node, uint32_t seq, bool is_thinking,
                         struct slice text);
/* An error without text, input or warnings. `task` may be NULL. */
char *result_write_error(const char *id, const char *node, const char *task, enum result_code code,
                         const char *message);

/* NULL if it has none. */
json_t *result_sources(const struct request *request);
const char *result_code_name(enum result_code code);
/* Of the sums over any number of answers. The first token of each comes out of the prefill. */
void result_put_speeds(json_t *object, const struct engine_usage *usages, size_t n_usages);
void sort_doubles(double *values, size_t n_values);
/* By nearest rank, of at least one value. It sorts them. */
double percentile(double *values, size_t n_values, size_t percent);
/* A string for text that is not ours: cut to 511 bytes, with '?' for control characters and stray bytes. */
json_t *json_label(const char *text);
/* Rounded to a tenth. */
json_t *json_figure(double value);

#endif
