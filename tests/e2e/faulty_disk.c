/* Preloaded into slmd, this stands for the disk under the directory that FAULTY_DISK names. While a file
 * "full", "read-only" or "slow" is there, the disk is so. Each sync copies its file to the folder "synced",
 * which so holds what a power cut would leave. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool has_fault(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("FAULTY_DISK"), name);
    return access(path, F_OK) == 0;
}

/* The file's name, or NULL if it is on another disk. */
static const char *name_of(int fd, char path[PATH_MAX])
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t n_bytes = readlink(link, path, PATH_MAX - 1);
    path[n_bytes > 0 ? n_bytes : 0] = '\0';
    const char *disk = getenv("FAULTY_DISK");
    return disk && strstr(path, disk) ? strrchr(path, '/') + 1 : NULL;
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    char path[PATH_MAX];
    if (name_of(fd, path) && (has_fault("full") || has_fault("read-only"))) {
        errno = has_fault("full") ? ENOSPC : EROFS;
        return -1;
    }
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}

static void keep_copy(int fd, const char *name)
{
    char copy[PATH_MAX], partial[PATH_MAX], block[16384];
    snprintf(copy, sizeof copy, "%s/synced/%s", getenv("FAULTY_DISK"), name);
    snprintf(partial, sizeof partial, "%s/partial-%d", getenv("FAULTY_DISK"), gettid());
    int out = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    ssize_t n_bytes;
    for (off_t at = 0;
         (n_bytes = pread(fd, block, sizeof block, at)) > 0 && write(out, block, (size_t)n_bytes) == n_bytes;)
        at += n_bytes;
    close(out);
    poll(NULL, 0, 20); /* as flash takes its time */
    if (n_bytes == 0)
        rename(partial, copy);
}

int fdatasync(int fildes)
{
    char path[PATH_MAX];
    const char *name = name_of(fildes, path);
    while (name && has_fault("slow"))
        poll(NULL, 0, 10);
    if (name)
        keep_copy(fildes, name);
    return 0;
}

int fsync(int fd)
{
    return fdatasync(fd);
}
