/* Tasks: named settings that a request may call for, or that answer the messages on a plant's own topics. */
#ifndef SLMD_CONFIG_TASK_H
#define SLMD_CONFIG_TASK_H

#include "daemon/config/config.h"

#define TASKS_MAX 64
#define TASK_MAX_KEYS 48

enum task_input { INPUT_TEXT, INPUT_SPARKPLUG };
enum task_output { OUTPUT_REPLY, OUTPUT_JSON, OUTPUT_TEXT, OUTPUT_TEMPLATE };
enum task_topic { TOPIC_PUBLISH, TOPIC_REVIEW, TOPIC_ERRORS, N_TASK_TOPICS };
extern const char *const task_topic_keys[N_TASK_TOPICS];

/* One of `when`. */
struct condition {
    const char *name;      /* as in a placeholder */
    const json_t *value;   /* a constant, or a schema */
    struct schema *schema; /* compiled; NULL for a constant */
    bool is_of_item;
};

/* Its texts and trees belong to the configuration. */
struct task {
    const char *name;           /* usable as one topic level */
    struct generation settings; /* over the configuration's */
    const char *prompt;         /* a template */
    const json_t *messages;     /* turns that go before the question, or NULL */
    const char *documents;      /* the path of an index, or NULL */
    const char *adapter;        /* its path, or NULL */
    int64_t max_passages;
    int64_t max_age_ms, history_ms;
    uint64_t digest;              /* of its keys, and those under `generation` */
    double min_certainty;         /* below which a result is doubtful; 0: none is */
    struct string_list clients;   /* who may call it by name */
    bool is_public;               /* everyone may: it has no clients, and does not subscribe */
    struct string_list subscribe; /* filters, with the node's name filled in */

    int64_t input;        /* an enum task_input */
    const char *encoding; /* or NULL */
    bool retained, rebirth;
    const char *each;      /* paths, parted by bars; or NULL */
    json_t *payload_names; /* with each: its keys are the templates' placeholders for the payload */
    bool uses_key;
    bool shows_doubt; /* its output is the whole final, or has {doubtful} */
    const json_t *when;
    struct condition *conditions;
    size_t n_conditions;
    int64_t dedupe_ms;

    const char *topics[N_TASK_TOPICS]; /* templates, or NULL */
    enum task_output output;
    const json_t *output_value; /* its name or its template, or NULL */
    bool retain;
    unsigned line,
        lines[TASK_MAX_KEYS]; /* where the file sets it, and each of its keys; 0 where it does not */
};

/* Nothing changes it once it is read, and nothing outside it describes a task. */
struct task_set {
    struct task tasks[TASKS_MAX];
    size_t n_tasks;
    /* What to subscribe to. They cover the tasks' filters and do not overlap, so a message comes once. */
    const char *filters[TASKS_MAX * CONFIG_MAX_LIST];
    size_t n_filters;
    size_t n_condition_bytes; /* of the heap */
};

struct yaml_node;
/* Reads the section `tasks` into the configuration's set. All its other keys must have been read. */
int tasks_read(struct config *config, const struct yaml_node *map, uint64_t defaults_digest,
               struct error *err);
void tasks_free(struct task_set *set);

/* Whether the file gives the task that key. */
bool task_sets(const struct task *task, const char *key);

/* Its result moves a machine, and so must not come late. */
static inline bool task_is_command(const struct task *task)
{
    return task->settings.tools != NULL;
}

double task_timeout_ms(const struct task *task, const struct config *config);
/* NULL if there is none of that name. */
const struct task *task_find(const struct task_set *set, const char *name);
/* The same for a requester, who must be among its clients; NULL stands for the operator. */
const struct task *task_call(const struct task_set *set, const char *name, const char *client,
                             struct error *err);
/* Puts "file:line: tasks.<name>.<key>: " before the error. The key may be NULL. Yields -1. */
int task_blame(const struct config *config, const struct task *task, const char *key, struct error *err);
/* The same for an error of the engine or the request parser, by the key that it may have recorded. */
int task_locate(const struct config *config, const struct task *task, struct error *err);

#endif
