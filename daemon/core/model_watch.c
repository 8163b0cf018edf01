/* Watching the model file through a descriptor of its own. */
#include "daemon/core/model_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "daemon/util/log.h"

#define ADVICE "to change the model, copy the new one beside it, rename it into place, and reload"
#define LOST_PAGES "the model file shrank or became unreadable while in use; " ADVICE
#define QUIET_MS 2000 /* without a write, after which a file counts as complete */

static atomic_bool has_lost_pages;
static size_t page_bytes;

/* A write sets the time before it changes a byte. inotify tells of one that has put the time back since, as
 * `cp -p` does; its event is never read, and so stays. */
static bool has_changed(const struct model_watch *watch)
{
    struct stat now;
    return fstat(watch->fd, &now) != 0 || now.st_size != watch->status.st_size ||
           now.st_mtim.tv_sec != watch->status.st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != watch->status.st_mtim.tv_nsec ||
           poll(&(struct pollfd){ watch->notify_fd, POLLIN, 0 }, 1, 0) > 0;
}

/* Network file systems refuse leases for reasons of their own. */
static bool is_local(int fd)
{
    const uint32_t cifs = 0xff534d42, smb2 = 0xfe534d42;
    struct statfs system;
    if (fstatfs(fd, &system) != 0)
        return false;
    uint32_t type = (uint32_t)system.f_type;
    return type != NFS_SUPER_MAGIC && type != cifs && type != smb2;
}

/* A file that is rewritten in place has its full size and a good header all along. The kernel refuses a lease
 * on one that is open for writing, but tells only its owner; anyone else has to see it rest. */
static bool is_being_written(const struct model_watch *watch)
{
    signal(SIGIO, SIG_IGN); /* sent if a writer comes during the lease */
    if (fcntl(watch->fd, F_SETLEASE, F_RDLCK) == 0) {
        fcntl(watch->fd, F_SETLEASE, F_UNLCK);
        return false;
    }
    if (errno == EAGAIN && is_local(watch->fd))
        return true;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double age_ms = ((double)now.tv_sec - (double)watch->status.st_mtim.tv_sec) * 1e3 +
                    (double)(now.tv_nsec - watch->status.st_mtim.tv_nsec) / 1e6;
    if (age_ms >= 0 && age_ms < QUIET_MS)
        poll(NULL, 0, (int)(QUIET_MS - age_ms));
    return has_changed(watch);
}

int model_watch_open(struct model_watch *watch, const char *path, struct error *err)
{
    *watch = (struct model_watch){ .notify_fd = -1 };
    watch->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would block otherwise */
    if (watch->fd < 0)
        return error_set(err, ERR_IO, "%s: cannot open: %s", path, strerror(errno));
    snprintf(watch->path, sizeof watch->path, "/proc/self/fd/%d", watch->fd);
    watch->notify_fd = inotify_init1(IN_CLOEXEC);
    inotify_add_watch(watch->notify_fd, watch->path, IN_MODIFY); /* size and time do without it */
    if (fstat(watch->fd, &watch->status) != 0)
        return error_set(err, ERR_IO, "%s: %s", path, strerror(errno));
    if (S_ISREG(watch->status.st_mode) && is_being_written(watch))
        return error_set(err, ERR_IO, "%s: is still being written", path);
    return 0;
}

void model_watch_close(struct model_watch *watch)
{
    if (watch->path[0])
        close(watch->fd);
    if (watch->path[0] && watch->notify_fd >= 0)
        close(watch->notify_fd);
    *watch = (struct model_watch){ 0 };
}

int model_watch_check(const struct model_watch *watch, struct error *err)
{
    if (has_changed(watch))
        return error_set(err, ERR_IO, "the model file was changed while in use; " ADVICE);
    return has_lost_pages ? error_set(err, ERR_IO, LOST_PAGES) : 0;
}

bool model_watch_is_at(const struct model_watch *watch, const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_dev == watch->status.st_dev &&
           status.st_ino == watch->status.st_ino;
}

int model_watch_confirm(const struct model_watch *watch, const char *path, struct error *err)
{
    if (has_changed(watch) || !model_watch_is_at(watch, path))
        return error_set(err, ERR_IO, "%s: was changed while it was being opened", path);
    return 0;
}

/* The pass that is under way can then end, and every request get its final. */
static void on_bus_error(int signal_number, siginfo_t *info, void *context)
{
    (void)signal_number;
    (void)context;
    has_lost_pages = true;
    char *page = (char *)info->si_addr - (uintptr_t)info->si_addr % page_bytes;
    if (info->si_code == BUS_ADRERR &&
        mmap(page, page_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
        return;
    log_from_signal(LOST_PAGES);
    _exit(EXIT_FAILURE);
}

void model_watch_catch_faults(void)
{
    page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    sigaction(SIGBUS, &(struct sigaction){ .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO }, NULL);
}
