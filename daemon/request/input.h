/* From a message on a task's topic to its jobs: `input`, `encoding`, `each`, `when` and `dedupe`. */
#ifndef SLMD_REQUEST_INPUT_H
#define SLMD_REQUEST_INPUT_H

#include "daemon/request/request.h"
#include "daemon/request/sparkplug.h"
#include "daemon/util/json_pool.h"

/* Starts zeroed. It holds only the parts that the configuration has a use for. */
struct input_reader {
    const struct config *config;
    struct json_pool pool; /* for a job's texts, and the trees of conditions */
    char *decoded;
    struct recent *recents;
    struct sparkplug *sparkplug;
};

/* For Sparkplug's edge nodes; to be published at QoS 0. */
typedef void input_command_fn(void *context, const char *topic, const char *payload);

struct input_message {
    const char *topic;
    struct slice payload;
    bool is_retained;
    bool is_barred;     /* it has crashed the daemon, so it is not read */
    size_t n_cut_bytes; /* of a payload that was too long to be read whole */
    void *context;
    /* The job has its subscriber, topic, payload, item and clears, which last for this call. The call may
     * give it its number. */
    void (*on_job)(void *context, struct request *job);
    /* Whether the job of that number came to nothing, so that the same again is no repeat. */
    bool (*is_unanswered)(void *context, int64_t job);
    void (*on_filtered)(void *context, const struct task *task);
    input_command_fn *on_command;
};

/* The most that a reader takes for that configuration. */
size_t input_reader_bytes(const struct config *config);
/* Before the first message under a configuration. Only the births of Sparkplug are remembered. */
void input_reader_configure(struct input_reader *reader, const struct config *config);
/* When messages may have been missed. A Sparkplug birth among them may have given the aliases other names, so
 * all are forgotten, and those that a task with `rebirth` needs are asked for. */
void input_reader_note_gap(struct input_reader *reader, input_command_fn *on_command, void *context);
void input_reader_close(struct input_reader *reader);
/* Hands the message to every task that subscribes to it. One that a task cannot read becomes a job that fails
 * when it is prepared, so that its error keeps its place among the results. */
void input_read(struct input_reader *reader, const struct input_message *message);

/* Fails above queue.max_request_size. */
int input_check_size(const struct config *config, size_t n_bytes, struct error *err);
/* Fails with the fault that input_read found in the job's message, if any, and for a request that is barred.
 */
int input_check_job(const struct request *job, struct error *err);
/* Does for a payload that did not come through input_read what that would: fails unless the task's conditions
 * hold for exactly one item, which is added to the values. */
int input_choose_item(const struct task *task, struct template_values *values, struct json_pool *pool,
                      struct error *err);

#endif
