/* The file is written in place and never synced: the kernel keeps it over a crash, and it is of no use after
 * a reboot. So it needs no stable format either. */
#include "daemon/core/crashes.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/util.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"

#define FILE_NAME "running"
#define N_SUSPECTS 128
#define MAX_STRIKES 2
#define BARRED INT64_MAX /* as a number of strikes */
#define WATCH_MS 3600e3  /* and no longer, since each note is a write that the disk could stall */

struct record {
    int64_t boot;
    _Atomic uint64_t n_bars;           /* since an answer last came to its end */
    _Atomic uint64_t places[N_PLACES]; /* keys, or 0 */
    struct suspect {
        _Atomic uint64_t key;
        int64_t n_strikes; /* crashes that it was blamed for */
    } suspects[N_SUSPECTS];
};

struct crashes {
    char path[PATH_MAX + sizeof FILE_NAME];
    int fd;
    double watch_end_ms; /* 0 unless the last run has crashed */
    struct record record;
};

/* Its index, or -1. */
static int find_suspect(const struct record *record, uint64_t key)
{
    for (int i = 0; key != 0 && i < N_SUSPECTS; i++) {
        if (record->suspects[i].key == key)
            return i;
    }
    return -1;
}

static int64_t weight(const struct suspect *suspect)
{
    return suspect->key ? suspect->n_strikes : -1;
}

static struct suspect *add_suspect(struct record *record, uint64_t key)
{
    int index = find_suspect(record, key);
    if (index >= 0)
        return &record->suspects[index];
    struct suspect *least = record->suspects;
    for (struct suspect *suspect = least; suspect < record->suspects + N_SUSPECTS; suspect++)
        least = weight(suspect) < weight(least) ? suspect : least;
    least->key = key;
    least->n_strikes = 0;
    return least;
}

/* While no answer succeeds the cause may lie in no input, so each bar takes twice the strikes of the last. */
static void strike(struct record *record, struct suspect *suspect)
{
    if (suspect->n_strikes == BARRED || ++suspect->n_strikes >> record->n_bars < MAX_STRIKES)
        return;
    suspect->n_strikes = BARRED;
    record->n_bars++;
}

/* Messages are read beside even a suspect, and after a restart the broker sends many just as the backlog
 * starts. So a message is blamed in place of other work only when it was being read at an earlier crash too.
 */
static void blame(struct record *record)
{
    size_t n_jobs = 0;
    for (size_t place = PLACE_PREPARE; place < N_PLACES; place++)
        n_jobs += record->places[place] != 0;
    bool blames_message = n_jobs == 0 || find_suspect(record, record->places[PLACE_INTAKE]) >= 0;
    for (size_t place = 0; place < N_PLACES; place++) {
        uint64_t key = atomic_exchange(&record->places[place], 0);
        struct suspect *suspect = key != 0 ? add_suspect(record, key) : NULL;
        if (suspect && (place == PLACE_INTAKE ? blames_message : !blames_message && n_jobs == 1))
            strike(record, suspect);
    }
}

struct crashes *crashes_open(const char *directory)
{
    struct crashes *crashes = directory ? calloc(1, sizeof *crashes) : NULL;
    if (!crashes)
        return NULL;
    struct record *record = &crashes->record;
    snprintf(crashes->path, sizeof crashes->path, "%s/" FILE_NAME, directory);
    crashes->fd = open(crashes->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    bool is_own = crashes->fd >= 0 && flock(crashes->fd, LOCK_EX | LOCK_NB) == 0;
    if (is_own && read(crashes->fd, record, sizeof *record) == sizeof *record &&
        record->boot == system_boot_id()) {
        crashes->watch_end_ms = monotonic_ms() + WATCH_MS;
        blame(record);
        log_line(LEVEL_WARNING, "the last run has crashed or was killed");
    } else {
        *record = (struct record){ .boot = system_boot_id() };
    }
    if (is_own && pwrite(crashes->fd, record, sizeof *record, 0) == sizeof *record)
        return crashes;
    if (crashes->fd >= 0)
        close(crashes->fd);
    free(crashes);
    return NULL;
}

void crashes_close(struct crashes *crashes)
{
    if (!crashes)
        return;
    unlink(crashes->path);
    close(crashes->fd);
    free(crashes);
}

uint64_t crashes_key(const struct crashes *crashes, const char *client, const char *topic,
                     struct slice payload, struct slice item)
{
    if (!crashes || crashes->watch_end_ms == 0)
        return 0;
    const struct slice parts[] = { slice_of(client), slice_of(topic ? topic : ""), payload, item };
    uint64_t key = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        key = hash_bytes(hash_add(key, parts[i].n_bytes), parts[i].text, parts[i].n_bytes);
    return key | 1;
}

static bool is_watching(const struct crashes *crashes)
{
    return monotonic_ms() < crashes->watch_end_ms;
}

/* Negative if it is under no suspicion. */
static int64_t count_strikes(const struct crashes *crashes, uint64_t key)
{
    int index = key != 0 ? find_suspect(&crashes->record, key) : -1;
    return index >= 0 ? crashes->record.suspects[index].n_strikes : -1;
}

bool crashes_is_suspect(const struct crashes *crashes, uint64_t key)
{
    int64_t n_strikes = count_strikes(crashes, key);
    return n_strikes >= 0 && n_strikes != BARRED && is_watching(crashes);
}

bool crashes_is_barred(const struct crashes *crashes, uint64_t key)
{
    return count_strikes(crashes, key) == BARRED;
}

bool crashes_has_barred(const struct crashes *crashes)
{
    for (int i = 0; crashes && i < N_SUSPECTS; i++) {
        if (weight(&crashes->record.suspects[i]) == BARRED)
            return true;
    }
    return false;
}

/* Sets a member of the record. After a failed write the file may blame the wrong input, so it is given up. */
static void save(struct crashes *crashes, _Atomic uint64_t *member, uint64_t key)
{
    *member = key;
    if (pwrite(crashes->fd, &key, sizeof key, (char *)member - (char *)&crashes->record) != sizeof key)
        unlink(crashes->path);
}

void crashes_enter(struct crashes *crashes, size_t place, uint64_t key)
{
    if (key != 0 && is_watching(crashes) && !crashes_is_barred(crashes, key))
        save(crashes, &crashes->record.places[place], key);
}

void crashes_leave(struct crashes *crashes, size_t place, bool has_ended)
{
    uint64_t key = crashes ? crashes->record.places[place] : 0;
    if (key == 0)
        return;
    save(crashes, &crashes->record.places[place], 0);
    if (has_ended && place >= PLACE_FIRST_STREAM && crashes->record.n_bars > 0)
        save(crashes, &crashes->record.n_bars, 0);
    int index = has_ended ? find_suspect(&crashes->record, key) : -1;
    if (index >= 0)
        save(crashes, &crashes->record.suspects[index].key, 0);
}
