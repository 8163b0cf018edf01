/* From kept results to the outbox, one of each topic at a time. */
#include "daemon/core/kept_results.h"

#include "base/hash.h"
#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/outbox.h"

#define N_RETRIES 16 /* topics at a time */

static uint64_t key_of(const char *topic)
{
    return hash_bytes(0, topic, strlen(topic));
}

void kept_results_mark(struct kept_results *kept, const char *topic)
{
    uint64_t key = key_of(topic);
    kept->marks[key / 64 % COUNT_OF(kept->marks)] |= (uint64_t)1 << key % 64;
}

bool kept_results_are_marked(const struct kept_results *kept, const char *topic)
{
    uint64_t key = key_of(topic);
    return kept->marks[key / 64 % COUNT_OF(kept->marks)] >> key % 64 & 1;
}

/* Moves to the next in alphabetical order. False, and "", after the last. */
static bool next_topic(const struct kept_results *kept, char topic[TOPIC_SIZE])
{
    const char *next = store_next_topic(kept->storage->store, STORE_RESULTS, topic);
    snprintf(topic, TOPIC_SIZE, "%s", next ? next : "");
    return next != NULL;
}

void kept_results_mark_all(struct kept_results *kept)
{
    for (char topic[TOPIC_SIZE] = ""; next_topic(kept, topic);)
        kept_results_mark(kept, topic);
}

void kept_results_clear_marks(struct kept_results *kept)
{
    for (size_t i = 0; i < COUNT_OF(kept->marks); i++)
        kept->marks[i] = 0;
}

bool kept_results_exist(const struct kept_results *kept)
{
    return store_next_topic(kept->storage->store, STORE_RESULTS, "") != NULL;
}

/* A clearing gets a day more, since without it a stale result stays. */
static bool has_expired(struct core *core, const struct job *result)
{
    struct settings *settings = core_hold_settings(core);
    const struct task *task = task_find(settings->config.tasks, job_task(result));
    double max_age_ms = task ? (double)task->max_age_ms : BACKLOG_ORPHAN_MS;
    settings_release(settings);
    return job_age_ms(result) > max_age_ms + (result->payload.n_bytes == 0 ? BACKLOG_ORPHAN_MS : 0);
}

/* Results expire only at a retry, since at other times the broker may well take them. */
static bool find_oldest(struct storage *storage, const char *topic, bool is_retry, struct job *result)
{
    for (int64_t after = 0; storage_next_job(storage, STORE_RESULTS, topic, after, result);) {
        if (!is_retry || !has_expired(storage->core, result))
            return true;
        after = result->number;
        storage_lose_job(storage, result, "results are lost that the broker has refused until their max_age");
    }
    return false;
}

/* What finds no room now is left to a retry. */
static void send_oldest(struct kept_results *kept, const char *topic, bool is_retry)
{
    struct core *core = kept->storage->core;
    struct job result;
    kept_results_mark(kept, topic);
    if (core_phase(core) >= PHASE_STOPPING || !dispatcher_has_room(kept->dispatcher, core) ||
        dispatcher_last_taken(kept->dispatcher, key_of(topic)) > 0 ||
        !find_oldest(kept->storage, topic, is_retry, &result) ||
        !outbox_reserve(core->outbox, 0, sizing_envelope_bytes(0) + result.payload.n_bytes))
        return;
    size_t n_task_bytes = strlen(result.item.text) + 1;
    struct outbox_entry entry = {
        .kind = ENTRY_FINAL,
        .qos = 1,
        .retained = result.clears,
        .is_kept = true,
        .topic = topic,
        .payload = strdup(result.payload.text),
        .request_id = result.id,
        .error_topic = result.item.n_bytes > n_task_bytes ? result.item.text + n_task_bytes : NULL,
        .task = job_task(&result),
        .job = result.number,
    };
    if (outbox_add(core->outbox, &entry, false))
        dispatcher_note_taken(kept->dispatcher, result.number, key_of(topic));
}

static void retry_topics(struct kept_results *kept, int n_topics)
{
    for (int i = 0; i < n_topics; i++) {
        if (next_topic(kept, kept->last_topic))
            send_oldest(kept, kept->last_topic, true);
        else if (i > 0)
            return;
    }
}

void kept_results_retry(struct kept_results *kept)
{
    retry_topics(kept, N_RETRIES);
}

void kept_results_add(struct kept_results *kept, const struct job *result)
{
    store_keep_result(kept->storage->store, result);
    dispatcher_forget(kept->dispatcher, result->number);
    send_oldest(kept, result->topic, false);
}

/* When a topic has no more, another takes its place, since the broker may now take those too. */
void kept_results_end(struct kept_results *kept, int64_t number)
{
    struct store *store = kept->storage->store;
    struct job job;
    char topic[TOPIC_SIZE] = "";
    if (store_find_job(store, number, &job) && job_is_result(&job))
        snprintf(topic, sizeof topic, "%s", job.topic);
    store_remove_jobs(store, number, number);
    dispatcher_forget(kept->dispatcher, number);
    if (*topic && store_next_job(store, STORE_RESULTS, topic, 0, &job))
        send_oldest(kept, topic, false);
    else if (*topic)
        retry_topics(kept, 1);
}
