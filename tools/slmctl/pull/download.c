/* Downloads into a partial file, then checks its hash and renames it into place. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/util.h"
#include "model/model.h"
#include "text/tokenizer.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/pull/pull.h"

struct download {
    struct hub *hub;
    const struct hub_file *file;
    bool is_gguf;
    char path[PATH_MAX]; /* of the partial file */
    int fd;
};

int download_make_parents(const char *path, struct error *err)
{
    char parent[PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        if (mkdir(parent, 0777) != 0 && errno != EEXIST)
            return error_set(err, ERR_IO, "cannot create %s: %s", parent, strerror(errno));
    }
    return 0;
}

int download_open_locked(const char *path, int flags, struct error *err)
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

int download_hash(const char *path, size_t n_digits, char *hash, struct error *err)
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

bool download_is_current(const char *path, const char *hash)
{
    char found[SHA256_DIGITS + 1];
    struct error ignored;
    if (!*hash || download_hash(path, strlen(hash), found, &ignored) != 0 || strcasecmp(found, hash) != 0)
        return false;
    cli_remark("%s is up to date", path);
    return true;
}

/* Encoders and adapters are GGUF files too, and are small. */
static int try_opening(const char *path, struct error *err)
{
    struct gguf *file = NULL;
    struct model *model = NULL;
    struct tokenizer *tokenizer = NULL;
    int status = gguf_open(&file, path, err);
    if (status == 0 && !gguf_find(file, "adapter.type") && !gguf_find(file, "bert.block_count"))
        status = model_open(&model, file, QUANT_F16, err) < 0 ? -1 : tokenizer_open(&tokenizer, file, 1, err);
    tokenizer_close(tokenizer);
    model_close(model);
    gguf_close(file);
    return status;
}

/* With zeros for the weights that are still to come, so only what is unsupported counts. */
static int check_head(const struct hub_file *file, int fd, const char *path, struct error *err)
{
    off_t n_bytes = lseek(fd, 0, SEEK_END);
    struct error cause;
    if (file->n_bytes < n_bytes || ftruncate(fd, file->n_bytes) != 0)
        return 0;
    bool is_refused = try_opening(path, &cause) < 0 && cause.code == ERR_UNSUPPORTED;
    if (ftruncate(fd, is_refused ? 0 : n_bytes) != 0)
        return error_set(err, ERR_IO, "cannot write to %s: %s", path, strerror(errno));
    return is_refused ? error_set(err, ERR_UNSUPPORTED, "slmd cannot run %s: %s", file->path, cause.text) : 0;
}

/* Keeps the partial file's first n_kept bytes and downloads the rest. */
static int complete(const struct download *d, int64_t n_kept, struct error *err)
{
    struct statvfs disk;
    if (ftruncate(d->fd, n_kept) != 0)
        return error_set(err, ERR_IO, "cannot write to %s: %s", d->path, strerror(errno));
    int64_t n_needed = d->file->n_bytes - n_kept;
    if (n_needed == 0)
        return 0;
    if (n_needed > 0 && fstatvfs(d->fd, &disk) == 0 && disk.f_blocks > 0 &&
        (uint64_t)n_needed > (uint64_t)disk.f_bavail * disk.f_frsize)
        return error_set(err, ERR_IO,
                         "not enough disk space for %s: it needs %" PRIu64 " MiB more, and %" PRIu64
                         " MiB are free",
                         d->path, (n_needed + MIB - 1) / MIB, (uint64_t)disk.f_bavail * disk.f_frsize / MIB);
    if (n_kept)
        cli_remark("%s: resuming after %" PRId64 " bytes", d->file->path, n_kept);
    return hub_download(d->hub, d->file, d->fd, d->path, d->is_gguf ? check_head : NULL, err);
}

static int verify(const struct download *d, struct error *err)
{
    const struct hub_file *file = d->file;
    char found[SHA256_DIGITS + 1] = "", magic[4];
    size_t n_digits = strlen(file->hash);
    if (n_digits && download_hash(d->path, n_digits, found, err) != 0)
        return -1;
    if (strcasecmp(found, file->hash) != 0)
        return error_set(err, ERR_INVALID, "%s/%s arrived with the %s %s, and should have %s",
                         file->repo->name, file->path, n_digits == SHA1_DIGITS ? "git hash" : "SHA-256",
                         found, file->hash);
    /* A captive portal's page would otherwise pass for a model where there is no hash to check. */
    if (d->is_gguf &&
        (pread(d->fd, magic, sizeof magic, 0) != sizeof magic || memcmp(magic, "GGUF", sizeof magic) != 0))
        return error_set(err, ERR_INVALID, "%s/%s is not a GGUF file", file->repo->name, file->path);
    if (n_digits)
        return 0;
    /* The transfer has checked the length, if the server gave one. A GGUF file also states its own. */
    struct gguf *model = NULL;
    if (d->is_gguf && file->n_bytes < 0 && gguf_open(&model, d->path, err) != 0)
        return -1;
    gguf_close(model);
    cli_remark("warning: the server gives no hash for %s, so its content is not verified", file->path);
    return 0;
}

static int complete_and_verify(const struct download *d, struct error *err)
{
    /* What an earlier run left may belong to another version, and only a hash would tell. */
    off_t n_left = lseek(d->fd, 0, SEEK_END);
    if (d->file->hash[0] && n_left > 0 && n_left <= d->file->n_bytes) {
        if (complete(d, n_left, err) != 0)
            return -1;
        if (verify(d, err) == 0)
            return 0;
        cli_remark("%s: the part from before does not fit; starting over", d->file->path);
    }
    return complete(d, 0, err) != 0 ? -1 : verify(d, err);
}

static int move(const struct download *d, const char *path, struct error *err)
{
    if (fsync(d->fd) != 0 || rename(d->path, path) != 0)
        return error_set(err, ERR_IO, "cannot write to %s: %s", path, strerror(errno));
    return 0;
}

/* A model is the command's output. Its partial file lies where a link leads, so that it can be renamed. */
int download_file(struct hub *hub, const struct hub_file *file, const char *path, struct error *err)
{
    if (download_is_current(path, file->hash))
        return 0;
    const char *extension = strrchr(file->path, '.');
    struct download d = { hub, file, .is_gguf = extension && strcasecmp(extension, ".gguf") == 0, .fd = -1 };
    struct output output = { 0 };
    int status = -1;
    if (download_make_parents(path, err) != 0 ||
        (d.is_gguf && output_open(&output, path, OUTPUT_GGUF, NULL, 0, err) != 0) ||
        path_format(d.path, err, "%s.part", d.is_gguf ? output.target : path) != 0 ||
        (d.fd = download_open_locked(d.path, O_RDWR | O_CREAT | O_NOFOLLOW, err)) < 0)
        goto done;
    if (complete_and_verify(&d, err) == 0 && move(&d, d.is_gguf ? output.temporary : path, err) == 0)
        status = d.is_gguf ? output_commit(&output, err) : 0;
    else if (err->code == ERR_INVALID || lseek(d.fd, 0, SEEK_END) == 0)
        unlink(d.path); /* not worth keeping */
    close(d.fd);
done:
    output_close(&output);
    return status;
}
