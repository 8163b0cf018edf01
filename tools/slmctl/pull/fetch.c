/* Downloads into a partial file, with progress, then checks its hash and renames it into place. */
#include "fetch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/util.h"

#define TERMINAL_PERIOD_MS 200
#define LOG_PERIOD_MS 5000

struct transfer {
    const struct hub_file *file;
    char path[PATH_MAX]; /* of the partial file */
    int fd;
    uint64_t n_bytes, n_received; /* in the file, and by this run */
    bool on_terminal;
    double started_ms, shown_ms;
};

int fetch_path(char path[PATH_MAX], struct error *err, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    int length = vsnprintf(path, PATH_MAX, fmt, args);
    va_end(args);
    return length < PATH_MAX ? 0 : error_set(err, ERR_INVALID, "the path %.60s... is too long", path);
}

int fetch_make_parents(const char *path, struct error *err)
{
    char parent[PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        if (mkdir(parent, 0777) != 0 && errno != EEXIST)
            return error_set(err, ERR_IO, "cannot create %s: %s", parent, strerror(errno));
    }
    return 0;
}

int fetch_open_locked(const char *path, int flags, struct error *err)
{
    int fd = open(path, flags | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_set(err, ERR_IO, "cannot write to %s: %s", path, strerror(errno));
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(fd);
        return error_set(err, ERR_IO, "another slmctl pull is writing to %s", path);
    }
    return fd;
}

static bool digest_file(EVP_MD_CTX *digest, int fd, bool as_git_blob)
{
    char chunk[1 << 16];
    struct stat info;
    if (fstat(fd, &info) != 0 || !EVP_DigestInit_ex(digest, as_git_blob ? EVP_sha1() : EVP_sha256(), NULL))
        return false;
    if (as_git_blob)
        EVP_DigestUpdate(digest, chunk, (size_t)sprintf(chunk, "blob %jd", (intmax_t)info.st_size) + 1);
    ssize_t n;
    while ((n = read(fd, chunk, sizeof chunk)) > 0)
        EVP_DigestUpdate(digest, chunk, (size_t)n);
    return n == 0;
}

int fetch_hash(const char *path, size_t n_digits, char *hash, struct error *err)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    int status = 0, fd = open(path, O_RDONLY | O_CLOEXEC);
    EVP_MD_CTX *digest = fd < 0 ? NULL : EVP_MD_CTX_new();
    if (!digest || !digest_file(digest, fd, n_digits == SHA1_DIGITS) ||
        !EVP_DigestFinal_ex(digest, bytes, NULL))
        status = error_set(err, ERR_IO, "cannot read %s: %s", path, strerror(errno));
    for (size_t i = 0; status == 0 && i < n_digits / 2; i++)
        sprintf(hash + 2 * i, "%02x", bytes[i]);
    EVP_MD_CTX_free(digest);
    if (fd >= 0)
        close(fd);
    return status;
}

bool fetch_has_hash(const char *path, const char *hash)
{
    char found[SHA256_DIGITS + 1];
    struct error ignored;
    return *hash && fetch_hash(path, strlen(hash), found, &ignored) == 0 && strcasecmp(found, hash) == 0;
}

/* A terminal gets one line that is drawn over; a log gets a new line now and then. */
static void show_progress(struct transfer *t, bool is_last)
{
    double now_ms = monotonic_ms(), total = (double)t->file->n_bytes;
    bool is_small = total >= 0 && total < MIB;
    if (is_small ||
        (!is_last && now_ms - t->shown_ms < (t->on_terminal ? TERMINAL_PERIOD_MS : LOG_PERIOD_MS)))
        return;
    t->shown_ms = now_ms;
    double rate = (double)t->n_received / (now_ms - t->started_ms + 1) * 1e3;
    fprintf(stderr, "%s%s: %.1f", t->on_terminal ? "\033[K" : "", t->file->path, (double)t->n_bytes / MIB);
    if (total > 0)
        fprintf(stderr, " of %.1f MiB (%.0f%%)", total / MIB, 100 * (double)t->n_bytes / total);
    else
        fputs(" MiB", stderr);
    fprintf(stderr, ", %.1f MiB/s%c", rate / MIB, t->on_terminal && !is_last ? '\r' : '\n');
}

static int write_failure(const struct transfer *t, struct error *err)
{
    return error_set(err, ERR_IO, "cannot write to %s: %s", t->path, strerror(errno));
}

static int write_bytes(void *context, uint64_t offset, const void *data, size_t n_bytes, struct error *err)
{
    struct transfer *t = context;
    if (offset < t->n_bytes && ftruncate(t->fd, (off_t)offset) != 0)
        return write_failure(t, err);
    for (size_t n_done = 0; n_done < n_bytes;) {
        ssize_t n = pwrite(t->fd, (const char *)data + n_done, n_bytes - n_done, (off_t)(offset + n_done));
        if (n < 0)
            return write_failure(t, err);
        n_done += (size_t)n;
    }
    t->n_bytes = offset + n_bytes;
    t->n_received += n_bytes;
    show_progress(t, false);
    return 0;
}

static int check_space(const struct transfer *t, struct error *err)
{
    struct statvfs disk;
    if (t->file->n_bytes < 0 || fstatvfs(t->fd, &disk) != 0 || disk.f_blocks == 0)
        return 0;
    uint64_t needed = (uint64_t)t->file->n_bytes - t->n_bytes, left = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (needed <= left)
        return 0;
    return error_set(err, ERR_IO,
                     "not enough disk space for %s: it needs %" PRIu64 " MiB more, and %" PRIu64
                     " MiB are free",
                     t->path, (needed + MIB - 1) / MIB, left / MIB);
}

/* Keeps the partial file's first n_kept bytes and downloads the rest. */
static int complete(struct hub *hub, struct transfer *t, uint64_t n_kept, struct error *err)
{
    t->n_bytes = n_kept;
    if (ftruncate(t->fd, (off_t)n_kept) != 0)
        return write_failure(t, err);
    if ((int64_t)n_kept == t->file->n_bytes)
        return 0;
    if (check_space(t, err) != 0)
        return -1;
    if (n_kept)
        fprintf(stderr, "%s: resuming after %" PRIu64 " bytes\n", t->file->path, n_kept);
    int status = hub_download(hub, t->file, n_kept, write_bytes, t, err);
    show_progress(t, true);
    return status;
}

/* A captive portal's page would otherwise pass for a model where there is no hash to check. */
static bool has_right_magic(const struct transfer *t)
{
    const char *extension = strrchr(t->file->path, '.');
    char magic[4];
    return !extension || strcasecmp(extension, ".gguf") != 0 ||
           (pread(t->fd, magic, sizeof magic, 0) == sizeof magic && memcmp(magic, "GGUF", sizeof magic) == 0);
}

static int verify(const struct transfer *t, struct error *err)
{
    const struct hub_file *file = t->file;
    char found[SHA256_DIGITS + 1] = "";
    size_t n_digits = strlen(file->hash);
    if (n_digits && fetch_hash(t->path, n_digits, found, err) != 0)
        return -1;
    if (strcasecmp(found, file->hash) != 0)
        return error_set(err, ERR_INVALID, "%s/%s arrived with the %s %s, and should have %s",
                         file->repo->name, file->path, n_digits == SHA1_DIGITS ? "git hash" : "SHA-256",
                         found, file->hash);
    if (!has_right_magic(t))
        return error_set(err, ERR_INVALID, "%s/%s is not a GGUF file", file->repo->name, file->path);
    if (!n_digits)
        fprintf(stderr, "warning: the server gives no hash for %s, so it is not verified\n", file->path);
    return 0;
}

static int download(struct hub *hub, struct transfer *t, struct error *err)
{
    /* What an earlier run left may belong to another version, and only a hash would tell. */
    off_t n_left = lseek(t->fd, 0, SEEK_END);
    if (t->file->hash[0] && n_left > 0 && n_left <= t->file->n_bytes) {
        if (complete(hub, t, (uint64_t)n_left, err) != 0)
            return -1;
        if (verify(t, err) == 0)
            return 0;
        fprintf(stderr, "%s: the part from before does not fit; starting over\n", t->file->path);
    }
    if (complete(hub, t, 0, err) != 0)
        return -1;
    if (verify(t, err) == 0)
        return 0;
    t->n_bytes = 0; /* not worth keeping */
    return -1;
}

int fetch_file(struct hub *hub, const struct hub_file *file, const char *path, struct error *err)
{
    if (fetch_has_hash(path, file->hash)) {
        fprintf(stderr, "%s is up to date\n", path);
        return 0;
    }
    struct transfer t = { .file = file, .on_terminal = isatty(STDERR_FILENO) };
    t.started_ms = t.shown_ms = monotonic_ms();
    if (fetch_path(t.path, err, "%s.part", path) != 0 || fetch_make_parents(path, err) != 0)
        return -1;
    t.fd = fetch_open_locked(t.path, O_RDWR | O_CREAT | O_NOFOLLOW, err);
    if (t.fd < 0)
        return -1;
    int status = download(hub, &t, err);
    if (status == 0 && (fsync(t.fd) != 0 || rename(t.path, path) != 0))
        status = error_set(err, ERR_IO, "cannot write to %s: %s", path, strerror(errno));
    if (status != 0 && t.n_bytes == 0)
        unlink(t.path);
    close(t.fd);
    return status;
}
