/* Hashing through a small buffer: a mapping would make resident what the engine leaves on disk. */
#include "daemon/core/model_hash.h"

#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/util/log.h"

#define LOWEST_PRIORITY 19

struct model_hash {
    struct service *service;
    const struct model_watch *watch;
    pthread_t thread;
    atomic_bool is_stopped;
    EVP_MD_CTX *context;
    char buffer[64 * KIB];
};

static bool digest_file(struct model_hash *hash, unsigned char digest[EVP_MAX_MD_SIZE])
{
    for (off_t offset = 0; !hash->is_stopped;) {
        ssize_t n_bytes = pread(hash->watch->fd, hash->buffer, sizeof hash->buffer, offset);
        if (n_bytes <= 0)
            return n_bytes == 0 && EVP_DigestFinal_ex(hash->context, digest, NULL);
        if (!EVP_DigestUpdate(hash->context, hash->buffer, (size_t)n_bytes))
            return false;
        offset += n_bytes;
    }
    return false;
}

static void *run(void *argument)
{
    struct model_hash *hash = argument;
    struct service *service = hash->service;
    pthread_setname_np(pthread_self(), "sha256");
    setpriority(PRIO_PROCESS, (id_t)gettid(), LOWEST_PRIORITY);
    unsigned char digest[EVP_MAX_MD_SIZE];
    struct error changed;
    if (!digest_file(hash, digest)) {
        if (!hash->is_stopped)
            log_line(LEVEL_WARNING, "the model file cannot be read for its SHA-256");
        return NULL;
    }
    if (model_watch_check(hash->watch, &changed))
        return NULL;
    char text[sizeof service->model_sha256];
    for (size_t i = 0; i < sizeof text / 2; i++)
        snprintf(text + 2 * i, 3, "%02x", digest[i]);
    service_lock(service);
    memcpy(service->model_sha256, text, sizeof text);
    service_note_change(service);
    service_unlock(service);
    return NULL;
}

static void hash_free(struct model_hash *hash)
{
    if (hash)
        EVP_MD_CTX_free(hash->context);
    free(hash);
}

struct model_hash *model_hash_start(struct service *service, const struct model_watch *watch)
{
    struct model_hash *hash = calloc(1, sizeof *hash);
    if (hash) {
        hash->service = service;
        hash->watch = watch;
        hash->context = EVP_MD_CTX_new();
    }
    if (hash && hash->context && EVP_DigestInit_ex(hash->context, EVP_sha256(), NULL) &&
        pthread_create(&hash->thread, NULL, run, hash) == 0)
        return hash;
    log_line(LEVEL_WARNING, "cannot start to compute the model's SHA-256");
    hash_free(hash);
    return NULL;
}

void model_hash_stop(struct model_hash *hash)
{
    if (!hash)
        return;
    hash->is_stopped = true;
    pthread_join(hash->thread, NULL);
    hash_free(hash);
}
