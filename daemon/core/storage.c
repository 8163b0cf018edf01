/* The state directory, and what is done when it is full, read-only, taken or damaged. */
#include "daemon/core/storage.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/stats.h"
#include "daemon/util/log.h"

#define RETRY_MS 5000
#define LOSS_LOG_MS 60000
#define LOSS_TROUBLE_MS 600000 /* for which the status tells of a loss */
#define BYTES_PER_DELIVERY 512 /* of a full store; so they take about a tenth of it */
#define DISK_RESERVE_BYTES MIB /* for the write-ahead log */

static void make_directories(const char *directory)
{
    char path[PATH_MAX];
    for (size_t n = 1; n < sizeof path && directory[n - 1]; n++) {
        snprintf(path, n + 1, "%s", directory);
        if (!directory[n] || directory[n] == '/')
            mkdir(path, 0700);
    }
}

static int lock_directory(struct storage *storage, struct error *err)
{
    if (storage->lock_fd >= 0)
        close(storage->lock_fd);
    make_directories(storage->directory);
    storage->lock_fd = open(storage->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (storage->lock_fd < 0)
        return error_set(err, ERR_IO, "it cannot be made or opened: %s", strerror(errno));
    if (flock(storage->lock_fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return error_set(err, ERR_IO, "another slmd is using it");
    return 0;
}

static void note_loss(struct storage *storage, const char *cause)
{
    if (monotonic_ms() > storage->loss_at_ms + LOSS_LOG_MS || storage->loss_at_ms == 0)
        log_line(LEVEL_ERROR, "%s", cause);
    storage->loss_at_ms = monotonic_ms();
    core_set_trouble(storage->core, TROUBLE_LOSS, cause);
}

void storage_lose_job(struct storage *storage, const struct job *job, const char *cause)
{
    backlog_count_loss(storage->core->backlog, job_task(job), job->number);
    note_loss(storage, cause);
    store_remove_jobs(storage->store, job->number, job->number);
}

/* Returns a new store with the jobs that could be read. If the count of all cannot, one loss stands for them.
 */
static struct store *replace_damaged(struct storage *storage, struct store *damaged, int64_t n_jobs)
{
    store_close(damaged);
    store_set_aside(storage->directory);
    struct store *fresh = store_open(storage->directory, false);
    damaged = store_open_damaged(storage->directory);
    int64_t last = 0;
    if (fresh && damaged) {
        store_copy_jobs(damaged, fresh, &last, INT64_MAX);
        store_commit(fresh);
        int64_t n_lost = n_jobs > 0 ? n_jobs - store_count_jobs(fresh) : 1;
        stats_add(storage->core->stats, COUNT_LOST, n_lost > 0 ? (double)n_lost : 0);
    }
    store_close(damaged);
    note_loss(storage, "the state's database was damaged, and is now damaged.db; jobs may be lost");
    return fresh;
}

/* *store may be set after a failure too. */
static int open_disk(struct storage *storage, struct store **store, int64_t n_known_jobs, struct error *err)
{
    *store = NULL;
    if (lock_directory(storage, err))
        return -1;
    *store = store_open(storage->directory, false);
    if (store_check(*store, err) && err->code == ERR_INVALID)
        *store = replace_damaged(storage, *store, n_known_jobs > 0 ? n_known_jobs : store_count_jobs(*store));
    return store_check(*store, err);
}

static void set_size(struct storage *storage)
{
    const struct config *config = &storage->core->config;
    struct statvfs disk;
    storage->max_bytes = SIZING_MEMORY_STORE_BYTES + config->queue.max_request_bytes;
    if (!storage->is_on_disk)
        return;
    storage->max_bytes = config->state.max_bytes;
    if (fstatvfs(storage->lock_fd, &disk) != 0 || disk.f_blocks == 0)
        return;
    uint64_t free_bytes =
        max_size((uint64_t)disk.f_bavail * disk.f_frsize, DISK_RESERVE_BYTES) - DISK_RESERVE_BYTES;
    struct stat file = { 0 };
    fstatat(storage->lock_fd, STORE_FILE, &file, 0);
    /* With less room than memory has, a write may as well fail, which moves the jobs there. */
    uint64_t room = max_size((uint64_t)file.st_size + free_bytes, SIZING_MEMORY_STORE_BYTES);
    storage->max_bytes = (int64_t)min_size((uint64_t)storage->max_bytes, room);
}

/* Takes the store that has failed, which may be NULL. */
static void use_memory(struct storage *storage, struct store *failed, const struct error *cause)
{
    char text[sizeof cause->text + 96];
    snprintf(text, sizeof text, "the state directory is unusable (%s), so jobs wait in memory", cause->text);
    if (storage->directory) {
        log_line(LEVEL_ERROR, "%s: %s", storage->directory, text);
        core_set_trouble(storage->core, TROUBLE_STATE, text);
    }
    if (cause->code == ERR_UNSUPPORTED) {
        store_close(failed);
        failed = NULL;
    }
    storage->store = store_open(NULL, false);
    storage->is_on_disk = false;
    storage->failed = failed;
    storage->last_copied = 0;
    storage->retry_at_ms = monotonic_ms() + RETRY_MS;
    set_size(storage);
    if (failed && storage->store)
        store_copy_jobs(failed, storage->store, &storage->last_copied, storage->max_bytes / 2);
}

static void use_disk(struct storage *storage, struct store *store)
{
    storage->store = store;
    storage->is_on_disk = true;
    set_size(storage);
    core_set_trouble(storage->core, TROUBLE_STATE, "");
}

static void open_either(struct storage *storage, int64_t n_known_jobs)
{
    struct store *store = NULL;
    struct error cause = { 0 };
    if (storage->directory && open_disk(storage, &store, n_known_jobs, &cause) == 0)
        use_disk(storage, store);
    else
        use_memory(storage, store, &cause);
}

int storage_open(struct storage *storage, struct core *core, struct error *err)
{
    *storage = (struct storage){ core, core->config.state.directory, .lock_fd = -1 };
    open_either(storage, 0);
    return store_check(storage->store, err);
}

void storage_close(struct storage *storage)
{
    store_close(storage->store);
    store_close(storage->failed);
    if (storage->lock_fd >= 0)
        close(storage->lock_fd);
}

void storage_replace(struct storage *storage, const struct error *cause)
{
    struct store *store = storage->store;
    store_commit(store); /* which rolls it back */
    if (!storage->is_on_disk) {
        store_forgive(store); /* SQLite was short of memory for a moment */
    } else if (cause->code == ERR_INVALID) {
        int64_t n_jobs = store_count_jobs(store);
        store_close(replace_damaged(storage, store, n_jobs));
        open_either(storage, n_jobs);
    } else {
        use_memory(storage, store, cause);
    }
}

/* The jobs that were copied out are done, or come back with the newer ones. */
static void return_to_disk(struct storage *storage)
{
    struct store *disk;
    struct error cause;
    int64_t last = 0;
    if (open_disk(storage, &disk, 0, &cause) == 0) {
        store_remove_jobs(disk, 0, storage->last_copied);
        store_copy_jobs(storage->store, disk, &last, INT64_MAX);
        store_commit(disk);
    }
    if (store_check(disk, &cause) || store_sync(storage->directory, &cause)) {
        store_close(disk);
        return;
    }
    store_close(storage->store);
    store_close(storage->failed);
    storage->failed = NULL;
    use_disk(storage, disk);
    log_line(LEVEL_INFO, "%s: the state directory works again", storage->directory);
}

/* Newer jobs that wait for these may fill the store, and must not keep them out. */
static void copy_from_failed(struct storage *storage)
{
    struct job oldest;
    int64_t max_bytes = storage->max_bytes / 2;
    if (store_next_job(storage->store, NULL, NULL, 0, &oldest) && oldest.number > storage->last_copied)
        max_bytes = store_used_bytes(storage->store) + storage->max_bytes / 16;
    store_copy_jobs(storage->failed, storage->store, &storage->last_copied, max_bytes);
}

bool storage_next_job(const struct storage *storage, const char *task, const char *topic, int64_t after,
                      struct job *job)
{
    struct job older;
    return store_next_job(storage->store, task, topic, after, job) &&
           !(storage->failed && store_next_job(storage->failed, task, topic, storage->last_copied, &older) &&
             older.number < job->number);
}

void storage_check(struct storage *storage)
{
    if (storage->failed)
        copy_from_failed(storage);
    if (storage->directory && !storage->is_on_disk && monotonic_ms() >= storage->retry_at_ms) {
        return_to_disk(storage);
        storage->retry_at_ms = monotonic_ms() + RETRY_MS;
    }
    set_size(storage);
    if (storage->loss_at_ms > 0 && monotonic_ms() > storage->loss_at_ms + LOSS_TROUBLE_MS)
        core_set_trouble(storage->core, TROUBLE_LOSS, "");
}

/* Finding the busiest topic reads every key, so several of its jobs go at once. Where no topic stands out,
 * the oldest of all do. Returns whether any has gone. */
static bool drop_jobs(struct storage *storage, const struct dispatcher *dispatcher)
{
    struct job job;
    char task[NAME_SIZE], topic[TOPIC_SIZE];
    int64_t n_all = store_count_jobs(storage->store), n_busiest = store_find_busiest(storage->store, &job);
    if (n_busiest == 0)
        return false;
    bool stands_out = n_busiest > 2 && n_busiest > n_all / 1000;
    int64_t n_wanted = 1 + (stands_out ? n_busiest : n_all) / 128, n_dropped = 0;
    snprintf(task, sizeof task, "%s", job.task);
    snprintf(topic, sizeof topic, "%s", job.topic);
    for (int64_t after = 0; n_dropped < n_wanted &&
                            store_next_job(storage->store, stands_out ? task : NULL, topic, after, &job);) {
        after = job.number;
        if (dispatcher_has_taken(dispatcher, job.number))
            continue;
        storage_lose_job(storage, &job,
                         "the backlog is full, and the oldest jobs of the busiest topic are lost");
        n_dropped++;
    }
    return n_dropped > 0;
}

void storage_make_room(struct storage *storage, const struct dispatcher *dispatcher)
{
    struct error failure;
    if (store_used_bytes(storage->store) > storage->max_bytes)
        store_forget_deliveries(storage->store, store_last_delivery(storage->store) -
                                                    storage->max_bytes / BYTES_PER_DELIVERY);
    while (store_check(storage->store, &failure) == 0 &&
           store_used_bytes(storage->store) > storage->max_bytes &&
           (store_shorten_history(storage->store) || drop_jobs(storage, dispatcher)))
        continue;
}
