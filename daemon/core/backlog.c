/* The changes that wait for the store, the thread that applies them, and the thread that syncs. */
#include "daemon/core/backlog.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/util.h"
#include "daemon/core/kept_results.h"
#include "daemon/core/outbox.h"
#include "daemon/core/stats.h"
#include "daemon/util/log.h"
#include "daemon/util/sqlite_heap.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

#define TICK_MS 1000
#define SLOW_MS 2000          /* for one write or sync, past which nobody waits for the disk */
#define SLOW_TROUBLE_MS 60000 /* for which the status then says so */
#define GROWTH_TICKS 10       /* between two looks at the backlog's size */
#define CLEANING_TICKS 60
#define N_UNANSWERED 1024

enum change_kind { ADD_JOB, END_JOB, KEEP_RESULT, RETURN_RESULT, ADD_HISTORY, WRITE_NOTE };

struct change {
    struct change *next;
    enum change_kind kind;
    size_t n_bytes;
    union {
        struct {
            struct job job; /* for END_JOB and RETURN_RESULT, only its number */
            struct delivery delivery;
        };
        struct history_entry history;
        const char *note[2];
    };
    char texts[];
};

struct change_list {
    struct change *first, *last;
};

struct backlog {
    struct core *core;
    int wake_fd, sync_fd;
    pthread_t thread, sync_thread;
    bool has_thread, has_sync_thread;
    atomic_bool is_closing, is_on_disk, is_sync_wanted;
    _Atomic double write_since_ms, sync_since_ms; /* 0 while that thread is idle */
    _Atomic int64_t n_jobs;
    _Atomic int64_t unanswered[N_UNANSWERED]; /* numbers of jobs, each at its remainder */

    pthread_mutex_t lock; /* for this group */
    pthread_cond_t has_room;
    struct change_list incoming;
    size_t n_bytes; /* of all changes that are not committed */
    struct backlog_mark received, committed, safe;
    struct error sync_failure;

    /* The thread's own. */
    struct storage storage;
    struct dispatcher dispatcher;
    struct kept_results kept; /* whose marks are set and cleared under the lock */
    struct change_list applied;
    struct backlog_mark applied_mark;
    bool is_dirty; /* something is committed, and not synced */
    uint64_t n_ticks;
    int64_t cleaned_number, earlier_count;
    int n_growths;
    _Atomic double slow_at_ms;
};

static void append(struct change_list *list, struct change_list more)
{
    if (!more.first)
        return;
    *(list->first ? &list->last->next : &list->first) = more.first;
    list->last = more.last;
}

/* Returns their bytes. */
static size_t free_changes(struct change_list *list)
{
    size_t n_bytes = 0;
    for (struct change *change; (change = list->first); free(change)) {
        list->first = change->next;
        n_bytes += change->n_bytes;
    }
    return n_bytes;
}

/* `texts` and `slices` point into *change, and end with NULL. Returns a copy that holds what they point to.
 */
static struct change *copy_change(struct change *change, const char **const *texts,
                                  struct slice *const *slices)
{
    change->n_bytes = sizeof *change;
    for (const char **const *text = texts; *text; text++)
        change->n_bytes += **text ? strlen(**text) + 1 : 0;
    for (struct slice *const *slice = slices; *slice; slice++)
        change->n_bytes += (*slice)->n_bytes;
    struct change *copy = malloc(change->n_bytes);
    char *at = copy ? copy->texts : NULL;
    for (; copy && *texts; texts++) {
        size_t n_bytes = **texts ? strlen(**texts) + 1 : 0;
        **texts = n_bytes ? memcpy(at, **texts, n_bytes) : NULL;
        at += n_bytes;
    }
    for (; copy && *slices; at += (*slices++)->n_bytes)
        (*slices)->text = (*slices)->n_bytes ? memcpy(at, (*slices)->text, (*slices)->n_bytes) : "";
    return copy ? memcpy(copy, change, sizeof *change) : NULL;
}

static bool is_stalled(double since_ms)
{
    return since_ms > 0 && monotonic_ms() - since_ms > SLOW_MS;
}

static void note_slow(struct backlog *backlog)
{
    backlog->slow_at_ms = monotonic_ms();
    core_set_trouble(backlog->core, TROUBLE_SLOW_DISK,
                     "the disk is slow, so a power cut would lose the latest jobs");
}

/* The caller holds the lock. */
static void hand_in(struct backlog *backlog, struct change *change)
{
    if (!change)
        return;
    if (!backlog->incoming.first)
        wake_signal(backlog->wake_fd);
    backlog->n_bytes += change->n_bytes;
    append(&backlog->incoming, (struct change_list){ change, change });
}

static size_t topic_bucket(const struct job *job)
{
    return hash_bytes(0, job->topic, strlen(job->topic)) % 251;
}

/* Drops the oldest job of the busiest topic, as far as a small hash can tell topics apart. False if there is
 * none. */
static bool drop_incoming(struct backlog *backlog)
{
    size_t counts[251] = { 0 }, busiest = 0;
    for (const struct change *c = backlog->incoming.first; c; c = c->next) {
        if (c->kind == ADD_JOB && ++counts[topic_bucket(&c->job)] > counts[busiest])
            busiest = topic_bucket(&c->job);
    }
    for (struct change **link = &backlog->incoming.first, *before = NULL, *c; (c = *link);
         before = c, link = &c->next) {
        if (c->kind != ADD_JOB || topic_bucket(&c->job) != busiest)
            continue;
        if (!(*link = c->next))
            backlog->incoming.last = before;
        backlog->n_bytes -= c->n_bytes;
        backlog_count_loss(backlog, c->job.task, c->job.number);
        free(c);
        return true;
    }
    return false;
}

static struct delivery describe_delivery(const struct job *job, uint16_t packet_id, bool is_repeat)
{
    uint64_t digest = hash_bytes(job->clears, job->task, strlen(job->task) + 1);
    digest = hash_bytes(digest, job->topic, strlen(job->topic) + 1);
    digest = hash_bytes(digest, job->payload.text, job->payload.n_bytes);
    digest = hash_bytes(digest, job->item.text, job->item.n_bytes);
    return (struct delivery){ packet_id ? (int64_t)packet_id << 32 | (uint32_t)digest : 0, (int64_t)digest,
                              is_repeat };
}

int64_t backlog_add_job(struct backlog *backlog, const struct job *job, uint16_t packet_id, bool is_repeat)
{
    struct change change = { .kind = ADD_JOB,
                             .job = *job,
                             .delivery = describe_delivery(job, packet_id, is_repeat) };
    change.job.time_ms = system_unix_ms();
    change.job.boot = system_boot_id();
    change.job.boot_ms = system_boot_ms();
    struct change *copy =
        copy_change(&change, (const char **[]){ &change.job.task, &change.job.topic, &change.job.id, NULL },
                    (struct slice *[]){ &change.job.payload, &change.job.item, NULL });
    pthread_mutex_lock(&backlog->lock);
    while (backlog->n_bytes > SIZING_CHANGES_BYTES && !is_stalled(backlog->write_since_ms)) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec++;
        pthread_cond_clockwait(&backlog->has_room, &backlog->lock, CLOCK_MONOTONIC, &until);
    }
    while (backlog->n_bytes > SIZING_CHANGES_BYTES && drop_incoming(backlog))
        continue;
    int64_t number = ++backlog->received.number;
    if (copy)
        copy->job.number = number;
    else
        backlog_count_loss(backlog, job->task, number);
    hand_in(backlog, copy);
    pthread_mutex_unlock(&backlog->lock);
    return number;
}

void backlog_end_message(struct backlog *backlog, uint64_t sequence)
{
    if (sequence == 0)
        return;
    pthread_mutex_lock(&backlog->lock);
    backlog->received.sequence = sequence;
    pthread_mutex_unlock(&backlog->lock);
    wake_signal(backlog->core->main_fd);
}

/* A slow disk is not waited for: a broker that gets no acknowledgement stops sending, callers' requests too,
 * and soon drops messages itself. */
struct backlog_mark backlog_safe_mark(struct backlog *backlog)
{
    bool is_stuck = is_stalled(backlog->write_since_ms);
    if (is_stuck || is_stalled(backlog->sync_since_ms))
        note_slow(backlog);
    pthread_mutex_lock(&backlog->lock);
    struct backlog_mark mark = is_stuck                  ? backlog->received
                               : backlog->slow_at_ms > 0 ? backlog->committed
                                                         : backlog->safe;
    if (mark.number == backlog->received.number)
        mark = backlog->received;
    pthread_mutex_unlock(&backlog->lock);
    return mark;
}

/* What can be done without is left out while there is no room. */
static void hand_in_copy(struct backlog *backlog, struct change *change, const char **const *texts,
                         struct slice *const *slices)
{
    pthread_mutex_lock(&backlog->lock);
    if (change->kind == END_JOB || backlog->n_bytes <= 2 * SIZING_CHANGES_BYTES)
        hand_in(backlog, copy_change(change, texts, slices));
    pthread_mutex_unlock(&backlog->lock);
}

void backlog_end_job(struct backlog *backlog, int64_t number)
{
    if (number != 0)
        hand_in_copy(backlog, &(struct change){ .kind = END_JOB, .job.number = number },
                     (const char **[]){ NULL }, (struct slice *[]){ NULL });
}

bool backlog_keep_result(struct backlog *backlog, const struct outbox_entry *result)
{
    char item[NAME_SIZE + TOPIC_SIZE];
    int n_bytes = snprintf(item, sizeof item, "%s%c%s", result->task, '\0',
                           result->error_topic ? result->error_topic : "");
    struct change change = { .kind = RETURN_RESULT, .job.number = result->job };
    if (!result->is_kept)
        change = (struct change){ .kind = KEEP_RESULT,
                                  .job = { result->job, .topic = result->topic,
                                           .payload = slice_of(result->payload),
                                           .item = { item, (size_t)n_bytes }, .clears = result->retained } };
    pthread_mutex_lock(&backlog->lock);
    kept_results_mark(&backlog->kept, result->topic);
    struct change *copy =
        backlog->n_bytes > 2 * SIZING_CHANGES_BYTES
            ? NULL
            : copy_change(&change, (const char **[]){ &change.job.topic, NULL },
                          (struct slice *[]){ &change.job.payload, &change.job.item, NULL });
    hand_in(backlog, copy);
    pthread_mutex_unlock(&backlog->lock);
    return copy != NULL;
}

bool backlog_keeps_results(struct backlog *backlog, const char *topic)
{
    return kept_results_are_marked(&backlog->kept, topic);
}

void backlog_note_unanswered(struct backlog *backlog, int64_t number)
{
    if (number > 0)
        backlog->unanswered[number % N_UNANSWERED] = number;
}

bool backlog_is_unanswered(struct backlog *backlog, int64_t number)
{
    return backlog->unanswered[number % N_UNANSWERED] == number;
}

void backlog_count_loss(struct backlog *backlog, const char *task, int64_t number)
{
    stats_count_task(backlog->core->stats, task, TASK_LOST);
    backlog_note_unanswered(backlog, number);
}

void backlog_add_history(struct backlog *backlog, const struct history_entry *entry)
{
    struct change change = { .kind = ADD_HISTORY, .history = *entry };
    struct history_entry *own = &change.history;
    hand_in_copy(backlog, &change,
                 (const char **[]){ &own->task, &own->id, &own->revision, &own->topic, &own->kind, NULL },
                 (struct slice *[]){ &own->input, &own->item, &own->answer, NULL });
}

void backlog_write_note(struct backlog *backlog, const char *name, const char *text)
{
    struct change change = { .kind = WRITE_NOTE, .note = { name, text } };
    hand_in_copy(backlog, &change, (const char **[]){ &change.note[0], &change.note[1], NULL },
                 (struct slice *[]){ NULL });
}

const char *backlog_read_note(struct backlog *backlog, const char *name)
{
    return store_note(backlog->storage.store, name);
}

void backlog_wake(struct backlog *backlog)
{
    if (backlog && backlog->n_jobs > 0)
        wake_signal(backlog->wake_fd);
}

bool backlog_is_on_disk(struct backlog *backlog)
{
    return backlog->is_on_disk;
}

static void apply(struct backlog *backlog, const struct change *change)
{
    struct store *store = backlog->storage.store;
    for (; change; change = change->next) {
        if (change->kind == ADD_JOB) {
            store_add_job(store, &change->job, &change->delivery);
        } else if (change->kind == END_JOB) {
            kept_results_end(&backlog->kept, change->job.number);
        } else if (change->kind == KEEP_RESULT) {
            kept_results_add(&backlog->kept, &change->job);
        } else if (change->kind == RETURN_RESULT) {
            dispatcher_forget(&backlog->dispatcher, change->job.number);
        } else if (change->kind == WRITE_NOTE) {
            store_set_note(store, change->note[0], change->note[1]);
        } else if (backlog->storage.is_on_disk) {
            store_add_history(store, &change->history);
        }
    }
    storage_make_room(&backlog->storage, &backlog->dispatcher);
}

/* Returns whether the store had failed. The one that takes its place gets the changes again. */
static bool recover(struct backlog *backlog, const struct error *sync_failure)
{
    struct error failure = *sync_failure;
    if (!(failure.code && backlog->storage.is_on_disk) && store_check(backlog->storage.store, &failure) == 0)
        return false;
    storage_replace(&backlog->storage, &failure);
    if (!backlog->storage.store) {
        log_line(LEVEL_ERROR, "out of memory for the backlog");
        _exit(EXIT_FAILURE);
    }
    apply(backlog, backlog->applied.first);
    return true;
}

static void ask_sync(struct backlog *backlog)
{
    if (!backlog->storage.is_on_disk)
        return;
    backlog->is_dirty = false;
    backlog->is_sync_wanted = true;
    wake_signal(backlog->sync_fd);
}

static void commit(struct backlog *backlog)
{
    store_commit(backlog->storage.store);
    if (recover(backlog, &(struct error){ 0 })) {
        store_commit(backlog->storage.store);
        if (recover(backlog, &(struct error){ 0 }))
            return; /* the changes stay, for the next round */
    }
    size_t n_bytes = free_changes(&backlog->applied);
    backlog->is_dirty |= n_bytes > 0;
    pthread_mutex_lock(&backlog->lock);
    backlog->n_bytes -= n_bytes;
    bool has_new_jobs = backlog->committed.number != backlog->applied_mark.number;
    backlog->committed = backlog->applied_mark;
    if (!backlog->storage.is_on_disk)
        backlog->safe = backlog->committed;
    pthread_cond_signal(&backlog->has_room);
    pthread_mutex_unlock(&backlog->lock);
    if (has_new_jobs) {
        ask_sync(backlog);
        wake_signal(backlog->core->main_fd);
    }
}

static void watch_growth(struct backlog *backlog)
{
    int64_t count = backlog->n_jobs;
    bool grows = count > backlog->earlier_count && count > (int64_t)backlog->dispatcher.n_taken;
    backlog->n_growths = grows                                          ? backlog->n_growths + 1
                         : count == backlog->earlier_count && count > 0 ? backlog->n_growths
                                                                        : 0;
    backlog->earlier_count = count;
    core_set_trouble(backlog->core, TROUBLE_GROWTH,
                     backlog->n_growths >= 3 ? "the backlog keeps growing" : "");
}

static void drop_orphans(struct backlog *backlog, const char *task)
{
    struct store *store = backlog->storage.store;
    char topic[TOPIC_SIZE] = "";
    struct job job;
    for (const char *next; (next = store_next_topic(store, task, topic));) {
        snprintf(topic, sizeof topic, "%s", next);
        for (int64_t after = 0;
             store_next_job(store, task, topic, after, &job) && job_age_ms(&job) > BACKLOG_ORPHAN_MS;) {
            after = job.number;
            storage_lose_job(&backlog->storage, &job,
                             "jobs are lost that have waited a day for a task that is not configured");
        }
    }
}

/* The broker repeats only messages that it had no acknowledgement for, so deliveries are of no use once
 * others have kept coming for a minute. */
static void clean(struct backlog *backlog)
{
    struct store *store = backlog->storage.store;
    struct settings *settings = core_hold_settings(backlog->core);
    const struct task_set *set = settings->config.tasks;
    int64_t now_ms = system_unix_ms(), last_number = store_last_delivery(store);
    if (last_number > backlog->cleaned_number)
        store_forget_deliveries(store, backlog->cleaned_number);
    backlog->cleaned_number = last_number;
    store_expire_history(store, now_ms, NULL, 0);
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++)
        store_expire_history(store, 0, task->name, now_ms - task->history_ms);
    char name[NAME_SIZE] = "";
    for (const char *next; (next = store_next_task(store, name));) {
        snprintf(name, sizeof name, "%s", next);
        const struct task *task = task_find(set, name);
        if ((!task || task->subscribe.n_items == 0) && strcmp(name, STORE_RESULTS) != 0)
            drop_orphans(backlog, name);
    }
    settings_release(settings);
}

static void retry_results(struct backlog *backlog)
{
    if (kept_results_exist(&backlog->kept)) {
        kept_results_retry(&backlog->kept);
        return;
    }
    pthread_mutex_lock(&backlog->lock);
    if (!backlog->incoming.first && !backlog->storage.failed)
        kept_results_clear_marks(&backlog->kept);
    pthread_mutex_unlock(&backlog->lock);
}

static void tick(struct backlog *backlog)
{
    if (backlog->n_ticks % CLEANING_TICKS == 0)
        clean(backlog);
    if (backlog->n_ticks++ % GROWTH_TICKS == 0)
        watch_growth(backlog);
    retry_results(backlog);
    commit(backlog);
    if (!backlog->applied.first)
        storage_check(&backlog->storage);
    if (backlog->is_dirty) /* or a power cut would bring back jobs that are done */
        ask_sync(backlog);
    if (backlog->slow_at_ms > 0 && monotonic_ms() > backlog->slow_at_ms + SLOW_TROUBLE_MS) {
        backlog->slow_at_ms = 0;
        core_set_trouble(backlog->core, TROUBLE_SLOW_DISK, "");
    }
}

/* A job is dispatched before it is committed, so the disk adds nothing to its latency. */
static void take_changes(struct backlog *backlog)
{
    pthread_mutex_lock(&backlog->lock);
    struct change_list changes = backlog->incoming;
    struct error sync_failure = backlog->sync_failure;
    backlog->incoming = (struct change_list){ 0 };
    backlog->sync_failure.code = ERR_NONE;
    backlog->applied_mark = backlog->received;
    bool is_crowded = backlog->n_bytes > SIZING_CHANGES_BYTES / 2;
    pthread_mutex_unlock(&backlog->lock);
    append(&backlog->applied, changes);
    if (changes.first)
        apply(backlog, changes.first);
    recover(backlog, &sync_failure);
    backlog->n_jobs = store_count_jobs(backlog->storage.store);
    dispatcher_fill(&backlog->dispatcher, &backlog->storage);
    bool is_syncing = backlog->is_sync_wanted || backlog->sync_since_ms > 0;
    if (!is_syncing || is_crowded || backlog->slow_at_ms > 0 || backlog->is_closing)
        commit(backlog);
}

static void *run(void *argument)
{
    struct backlog *backlog = argument;
    pthread_setname_np(pthread_self(), "backlog");
    for (double tick_ms = 0;;) {
        bool is_last = backlog->is_closing;
        backlog->write_since_ms = monotonic_ms();
        take_changes(backlog);
        if (monotonic_ms() >= tick_ms && !is_last) {
            tick(backlog);
            tick_ms = monotonic_ms() + TICK_MS;
        }
        backlog->write_since_ms = 0;
        backlog->is_on_disk = backlog->storage.is_on_disk;
        stats_set(backlog->core->stats, COUNT_BACKLOG, (double)store_count_jobs(backlog->storage.store));
        if (is_last)
            return NULL;
        poll(&(struct pollfd){ backlog->wake_fd, POLLIN, 0 }, 1, TICK_MS);
        wake_clear(backlog->wake_fd);
    }
}

static void *run_sync(void *argument)
{
    struct backlog *backlog = argument;
    pthread_setname_np(pthread_self(), "sync");
    while (!backlog->is_closing) {
        poll(&(struct pollfd){ backlog->sync_fd, POLLIN, 0 }, 1, -1);
        wake_clear(backlog->sync_fd);
        backlog->sync_since_ms = monotonic_ms();
        pthread_mutex_lock(&backlog->lock);
        bool is_wanted = atomic_exchange(&backlog->is_sync_wanted, false);
        struct backlog_mark committed = backlog->committed;
        pthread_mutex_unlock(&backlog->lock);
        struct error failure;
        bool failed = is_wanted && store_sync(backlog->core->config.state.directory, &failure);
        pthread_mutex_lock(&backlog->lock);
        if (failed)
            backlog->sync_failure = failure;
        else if (is_wanted && committed.number >= backlog->safe.number)
            backlog->safe = committed;
        pthread_mutex_unlock(&backlog->lock);
        backlog->sync_since_ms = 0;
        wake_signal(backlog->core->main_fd);
        wake_signal(backlog->wake_fd);
    }
    return NULL;
}

static int64_t heap_bytes(const struct core *core)
{
    return (int64_t)sizing_sqlite_bytes((size_t)core->config.queue.max_request_bytes);
}

int backlog_open(struct backlog **out, struct core *core, struct error *err)
{
    struct backlog *backlog = *out = calloc(1, sizeof *backlog);
    if (!backlog)
        return error_set(err, ERR_MEMORY, "out of memory");
    backlog->core = core;
    backlog->wake_fd = wake_open();
    backlog->sync_fd = wake_open();
    pthread_mutex_init(&backlog->lock, NULL);
    pthread_cond_init(&backlog->has_room, NULL);
    sqlite_heap_allow(heap_bytes(core));
    if (storage_open(&backlog->storage, core, err))
        return -1;
    if (backlog->wake_fd < 0 || backlog->sync_fd < 0)
        return error_set(err, ERR_IO, "eventfd: %s", strerror(errno));
    backlog->kept.storage = &backlog->storage;
    backlog->kept.dispatcher = &backlog->dispatcher;
    kept_results_mark_all(&backlog->kept);
    backlog->is_on_disk = backlog->storage.is_on_disk;
    stats_set(core->stats, COUNT_BACKLOG, (double)store_count_jobs(backlog->storage.store));
    /* The clock keeps the numbers above those of a store that cannot be read now. */
    int64_t last_number = store_last_number(backlog->storage.store), clock_number = system_unix_ms() * 100;
    backlog->received.number = last_number > clock_number ? last_number : clock_number;
    backlog->committed = backlog->safe = backlog->received;
    return 0;
}

int backlog_start(struct backlog *backlog, struct error *err)
{
    backlog->has_thread = pthread_create(&backlog->thread, NULL, run, backlog) == 0;
    backlog->has_sync_thread = pthread_create(&backlog->sync_thread, NULL, run_sync, backlog) == 0;
    return backlog->has_thread && backlog->has_sync_thread
               ? 0
               : error_set(err, ERR_MEMORY, "cannot start the backlog's threads");
}

void backlog_drain(struct backlog *backlog)
{
    backlog_wake(backlog);
    for (double end_ms = monotonic_ms() + SLOW_MS;
         !backlog->is_on_disk && backlog->n_jobs > 0 && monotonic_ms() < end_ms;)
        poll(NULL, 0, 10);
}

void backlog_close(struct backlog *backlog)
{
    if (!backlog)
        return;
    backlog->is_closing = true;
    wake_signal(backlog->wake_fd);
    wake_signal(backlog->sync_fd);
    if (backlog->has_thread)
        pthread_join(backlog->thread, NULL);
    if (backlog->has_sync_thread)
        pthread_join(backlog->sync_thread, NULL);
    if (backlog->n_jobs > 0)
        log_line(backlog->is_on_disk ? LEVEL_INFO : LEVEL_ERROR, "%lld jobs %s", (long long)backlog->n_jobs,
                 backlog->is_on_disk ? "wait for the next start" : "are lost, since they waited in memory");
    storage_close(&backlog->storage);
    sqlite_heap_allow(-heap_bytes(backlog->core));
    dispatcher_close(&backlog->dispatcher);
    free_changes(&backlog->incoming);
    free_changes(&backlog->applied);
    close(backlog->wake_fd);
    close(backlog->sync_fd);
    free(backlog);
}
