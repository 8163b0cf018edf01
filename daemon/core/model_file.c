/* Watching and hashing the model file through a descriptor of its own. */
#include "daemon/core/model_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <openssl/evp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/request/peek.h"
#include "daemon/util/log.h"
#include "daemon/util/wake.h"

#define ADVICE "to change the model, copy the new one beside it, rename it into place, and reload"
#define LOST_PAGES "the model file shrank or became unreadable while in use; " ADVICE
#define QUIET_MS 2000 /* without a write, after which a file counts as complete */
#define DIGEST_SAMPLES 256
#define LOWEST_PRIORITY 19
#define SHA256_TEXT_SIZE 65

struct model_file {
    char path[32];
    int fd, notify_fd, wake_fd;
    struct stat status;
    bool is_changed;
    pthread_t thread;
    bool has_thread, has_sha256;
    atomic_bool is_hashed, is_closing;
    char sha256[SHA256_TEXT_SIZE]; /* the thread's until is_hashed */
};

static atomic_bool has_lost_pages;
static size_t page_bytes;

/* Through a small buffer: a mapping would make resident what the engine leaves on disk. */
static bool hash_content(struct model_file *file, char text[SHA256_TEXT_SIZE])
{
    unsigned char buffer[32 * KIB];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool works = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    ssize_t n_bytes = 1;
    for (off_t offset = 0; works && (n_bytes = pread(file->fd, buffer, sizeof buffer, offset)) > 0;
         offset += n_bytes)
        works = !file->is_closing && EVP_DigestUpdate(context, buffer, (size_t)n_bytes);
    works = works && n_bytes == 0 && EVP_DigestFinal_ex(context, buffer, NULL);
    for (size_t i = 0; works && i < SHA256_TEXT_SIZE / 2; i++)
        snprintf(text + 2 * i, 3, "%02x", buffer[i]);
    EVP_MD_CTX_free(context);
    return works;
}

uint64_t model_file_digest(const struct model_file *file)
{
    uint64_t digest = (uint64_t)file->status.st_size;
    for (int i = 0; i < DIGEST_SAMPLES; i++) {
        char sample[1024];
        ssize_t n_bytes = pread(file->fd, sample, sizeof sample, file->status.st_size / DIGEST_SAMPLES * i);
        digest = digest * 3 + payload_digest((struct slice){ sample, n_bytes > 0 ? (size_t)n_bytes : 0 });
    }
    return digest;
}

static void *run_hash(void *argument)
{
    struct model_file *file = argument;
    pthread_setname_np(pthread_self(), "sha256");
    setpriority(PRIO_PROCESS, (id_t)gettid(), LOWEST_PRIORITY);
    file->is_hashed = hash_content(file, file->sha256);
    if (!file->is_hashed && !file->is_closing)
        log_line(LEVEL_WARNING, "the model file cannot be read for its SHA-256");
    wake_signal(file->wake_fd);
    return NULL;
}

void model_file_start_hash(struct model_file *file, int wake_fd)
{
    if (file->has_thread)
        return;
    file->wake_fd = wake_fd;
    file->has_thread = pthread_create(&file->thread, NULL, run_hash, file) == 0;
    if (!file->has_thread)
        log_line(LEVEL_WARNING, "cannot start to compute the model's SHA-256");
}

const char *model_file_sha256(const struct model_file *file)
{
    return file->has_sha256 ? file->sha256 : "";
}

static uint32_t read_events(int notify_fd)
{
    uint32_t mask = 0;
    for (struct inotify_event event; read(notify_fd, &event, sizeof event) == sizeof event;)
        mask |= event.mask;
    return mask;
}

/* A write sets the time before it changes a byte, and inotify tells of one that has put the time back since,
 * as `cp -p` does. It also tells a plain `touch` from a write. In every other doubt, the content decides. */
static bool has_changed(struct model_file *file)
{
    struct stat now;
    if (file->is_changed || fstat(file->fd, &now) != 0 || now.st_size != file->status.st_size)
        return file->is_changed = true;
    uint32_t events = read_events(file->notify_fd);
    bool has_new_time = memcmp(&now.st_mtim, &file->status.st_mtim, sizeof now.st_mtim) != 0;
    char sha256[SHA256_TEXT_SIZE];
    if (has_new_time && !events) { /* the event follows the change of time */
        poll(&(struct pollfd){ file->notify_fd, POLLIN, 0 }, 1, 100);
        events = read_events(file->notify_fd);
    }
    if ((events & ~IN_ATTRIB) || (has_new_time && !events))
        file->is_changed =
            !file->has_sha256 || !hash_content(file, sha256) || strcmp(sha256, file->sha256) != 0;
    file->status.st_mtim = now.st_mtim;
    return file->is_changed;
}

int model_file_check(struct model_file *file, struct error *err)
{
    bool was_hashed = file->is_hashed;
    if (has_changed(file))
        return error_set(err, ERR_IO, "the model file was changed while in use; " ADVICE);
    file->has_sha256 = was_hashed;
    return has_lost_pages ? error_set(err, ERR_IO, LOST_PAGES) : 0;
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
static bool is_being_written(struct model_file *file)
{
    signal(SIGIO, SIG_IGN); /* sent if a writer comes during the lease */
    if (fcntl(file->fd, F_SETLEASE, F_RDLCK) == 0) {
        fcntl(file->fd, F_SETLEASE, F_UNLCK);
        return false;
    }
    if (errno == EAGAIN && is_local(file->fd))
        return true;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double age_ms = ((double)now.tv_sec - (double)file->status.st_mtim.tv_sec) * 1e3 +
                    (double)(now.tv_nsec - file->status.st_mtim.tv_nsec) / 1e6;
    if (age_ms >= 0 && age_ms < QUIET_MS)
        poll(NULL, 0, (int)(QUIET_MS - age_ms));
    return has_changed(file);
}

static int open_path(struct model_file *file, const char *path, struct error *err)
{
    if (!path)
        return error_set(err, ERR_SETTING, "is required");
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would block otherwise */
    if (file->fd < 0)
        return error_set(err, ERR_IO, "%s: cannot open: %s", path, strerror(errno));
    snprintf(file->path, sizeof file->path, "/proc/self/fd/%d", file->fd);
    file->notify_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    inotify_add_watch(file->notify_fd, file->path, IN_MODIFY | IN_ATTRIB); /* size and time do without it */
    if (fstat(file->fd, &file->status) != 0)
        return error_set(err, ERR_IO, "%s: %s", path, strerror(errno));
    if (S_ISREG(file->status.st_mode) && is_being_written(file))
        return error_set(err, ERR_IO, "%s: is still being written", path);
    return 0;
}

int model_file_open(struct model_file **out, const struct config *config, struct error *err)
{
    if (!(*out = malloc(sizeof **out)))
        return error_set(err, ERR_MEMORY, "out of memory");
    **out = (struct model_file){ .fd = -1, .notify_fd = -1 };
    if (open_path(*out, config->model.path, err) == 0)
        return 0;
    error_blame(err, "model.path");
    return config_locate(config, err);
}

void model_file_close(struct model_file *file)
{
    if (!file)
        return;
    file->is_closing = true;
    if (file->has_thread)
        pthread_join(file->thread, NULL);
    close(file->fd);
    close(file->notify_fd);
    free(file);
}

const char *model_file_path(const struct model_file *file)
{
    return file->path;
}

bool model_file_is_at(const struct model_file *file, const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_dev == file->status.st_dev &&
           status.st_ino == file->status.st_ino;
}

int model_file_confirm(struct model_file *file, const char *path, struct error *err)
{
    if (has_changed(file) || !model_file_is_at(file, path))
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

void model_file_catch_faults(void)
{
    page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    sigaction(SIGBUS, &(struct sigaction){ .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO }, NULL);
}
