/* The YAML configuration, shared by slmd and by slmctl's MQTT commands. */
#ifndef SLMD_CONFIG_CONFIG_H
#define SLMD_CONFIG_CONFIG_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/mqtt/url.h"
#include "engine.h"

#define CONFIG_MAX_LIST 16
#define CONFIG_MAX_KEYS 96
#define MAX_PRIORITY 9

struct string_list {
    const char *items[CONFIG_MAX_LIST];
    size_t n_items;
};

/* What a request may choose; the configuration holds the defaults. A negative sampling value means "as the
 * model file recommends". */
struct generation {
    const char *system; /* or NULL */
    struct string_list stop;
    int64_t max_tokens, top_k, seed, priority;
    int64_t timeout_ms; /* 0: none of its own */
    double temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty;
    bool raw, stream, think, speculate, parallel_tool_calls;
    const char *task;     /* or NULL */
    const char *document; /* the only one to search, or NULL */
    const json_t *schema, *response_format, *tools,
        *tool_choice; /* or NULL; settling folds the second away */
    /* Whether the request or its task has said so, rather than the defaults. */
    bool stream_asked;
    bool keeps_temperature; /* in a task, or under a schema or tools, which otherwise make it 0 */
};

/* Zero or NULL stands for `auto`. Paths are ready to open. */
struct config {
    const char *node;
    struct {
        const char *path, *chat_format, *kv_type;
        int64_t context, n_threads;
    } model;
    struct {
        int64_t limit_bytes;
        bool lock;
    } memory;
    struct {
        const char *encoder, *reranker;
    } search;
    struct mqtt_settings mqtt;
    const char *prefix;                   /* mqtt.prefix */
    const char *pool;                     /* mqtt.pool, or NULL */
    struct string_list response_prefixes; /* mqtt.response_prefixes */
    struct generation generation;
    struct {
        int64_t n_parallel, max_waiting, max_request_bytes, timeout_ms, retry_window_ms;
    } queue;
    struct {
        const char *directory; /* NULL for none */
        int64_t max_bytes;
        int64_t session_expiry_ms; /* mqtt.session_expiry, which is not for slmctl's connections */
        bool is_default;           /* the directory */
    } state;
    int64_t telemetry_interval_ms;
    const char *telemetry_textfile; /* or NULL */
    struct task_set *tasks;

    const char *kept_keys;           /* a list of those whose change config_reload has left out, or NULL */
    const char *file;                /* or NULL */
    unsigned lines[CONFIG_MAX_KEYS]; /* where the file sets each key; 0 where it does not */
    json_t *values;                  /* an array that owns all the text and JSON above */
};

/* The defaults, with the file's values over them; path may be NULL. No key is required here, so a file with
 * only `mqtt` will do for a client. ERR_SETTING names file, line and key; ERR_IO: the file cannot be read.
 * Call config_free whatever the outcome. */
int config_load(struct config *config, const char *path, struct error *err);
/* The same for a running daemon, unless `running` is NULL: the keys that need a restart get its values. */
int config_reload(struct config *config, const char *path, const struct config *running, struct error *err);
/* Copies the keys that need a restart, and notes in kept_keys those that differed. */
int config_keep_fixed(struct config *config, const struct config *running, struct error *err);
/* Whether the keys that start so, such as "model.", have the same values; they must be no lists or trees. */
bool config_same_section(const struct config *a, const struct config *b, const char *start);
/* The heap that it holds. */
size_t config_bytes(const struct config *config);
/* Sets one key, such as "node" or "mqtt.tls.ca_file", from a command-line flag, checked as in a file. */
int config_set(struct config *config, const char *key, const char *value, struct error *err);
/* If the error blames a key of the configuration, puts the file and that key's line before it. Yields -1. */
int config_locate(const struct config *config, struct error *err);
/* The same for a failure of engine_open, which blames one of its options or else model.path. */
int config_locate_model(const struct config *config, struct error *err);
void config_free(struct config *config);

#endif
