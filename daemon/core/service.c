/* Setting up the state that the threads share. */
#include "daemon/core/service.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

int service_open(struct service *service, const struct config *config, const struct bounds *bounds,
                 const struct engine_info *info, struct error *err)
{
    *service = (struct service){
        .config = config, .settings = config, .bounds = &service->own_bounds, .own_bounds = *bounds
    };
    service_set_info(service, info);
    snprintf(service->boot_id, sizeof service->boot_id, "%016" PRIx64, system_random());
    pthread_mutex_init(&service->settings_lock, NULL);
    pthread_mutex_init(&service->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&service->work, &attributes);
    pthread_condattr_destroy(&attributes);

    service->wake_fd = wake_open();
    if (service->wake_fd < 0)
        return error_set(err, ERR_IO, "eventfd: %s", strerror(errno));
    service->reply_pool =
        (struct json_pool){ .data = malloc(bounds->reply_bytes), .n_bytes = bounds->reply_bytes };
    if (!service->reply_pool.data)
        return error_set(err, ERR_MEMORY, "out of memory for replies");
    if (queue_open(&service->queue, bounds->n_slots, bounds->request_bytes, err) ||
        store_open(&service->store, bounds->store_bytes, (double)config->queue.retry_window_ms, err))
        return -1;
    return outbox_open(&service->outbox, bounds->outbox_bytes, err);
}

void service_close(struct service *service)
{
    outbox_close(&service->outbox);
    store_close(&service->store);
    queue_close(&service->queue);
    free(service->reply_pool.data);
    if (service->wake_fd >= 0)
        close(service->wake_fd);
    pthread_cond_destroy(&service->work);
    pthread_mutex_destroy(&service->lock);
    pthread_mutex_destroy(&service->settings_lock);
}

void service_lock(struct service *service)
{
    pthread_mutex_lock(&service->lock);
}

void service_unlock(struct service *service)
{
    pthread_mutex_unlock(&service->lock);
}

void service_note_change(struct service *service)
{
    service->n_changes++;
    wake_signal(service->wake_fd);
}

void service_set_info(struct service *service, const struct engine_info *info)
{
    snprintf(service->model_name, sizeof service->model_name, "%s", info->model_name);
    snprintf(service->quantization, sizeof service->quantization, "%s", info->quantization);
    service->own_info = *info;
    service->own_info.model_name = service->model_name;
    service->own_info.quantization = service->quantization;
    service->info = &service->own_info;
    service->model_sha256[0] = '\0';
}

enum phase service_phase(struct service *service)
{
    service_lock(service);
    enum phase phase = service->phase;
    service_unlock(service);
    return phase;
}

void service_advance(struct service *service, enum phase from, enum phase to)
{
    service_lock(service);
    if (service->phase == from)
        service->phase = to;
    if (to == PHASE_SERVING && service->ready_ms == 0)
        service->ready_ms = monotonic_ms() - service->start_ms;
    service_unlock(service);
    wake_signal(service->wake_fd);
}

void service_stop(struct service *service, const struct error *failure)
{
    service_lock(service);
    if (service->phase < PHASE_STOPPING) {
        service->phase = PHASE_STOPPING;
        if (failure)
            service->failure = *failure;
    }
    pthread_cond_signal(&service->work);
    service_unlock(service);
    wake_signal(service->wake_fd);
}

void service_await_bounds(struct service *service, const struct bounds *bounds)
{
    service_lock(service);
    service->next_bounds = bounds;
    wake_signal(service->wake_fd);
    while (service->next_bounds)
        pthread_cond_wait(&service->work, &service->lock);
    service_unlock(service);
}

bool service_wants_bounds(struct service *service)
{
    service_lock(service);
    bool wants = service->next_bounds != NULL;
    service_unlock(service);
    return wants;
}

static bool grow(char **data, size_t *n_bytes, size_t n_wanted_bytes)
{
    if (n_wanted_bytes <= *n_bytes)
        return true;
    char *grown = realloc(*data, n_wanted_bytes);
    if (!grown)
        return false;
    *data = grown;
    *n_bytes = n_wanted_bytes;
    return true;
}

void service_grant_bounds(struct service *service)
{
    pthread_mutex_lock(&service->settings_lock);
    service_lock(service);
    const struct bounds *bounds = service->next_bounds;
    if (grow(&service->outbox.data, &service->outbox.n_bytes, bounds->outbox_bytes) &&
        grow(&service->store.data, &service->store.n_bytes, bounds->store_bytes) &&
        grow(&service->reply_pool.data, &service->reply_pool.n_bytes, bounds->reply_bytes)) {
        service->own_bounds = *bounds;
    } else if (service->phase < PHASE_STOPPING) {
        service->phase = PHASE_STOPPING;
        error_format(&service->failure, ERR_MEMORY, "out of memory for replies");
    }
    service->next_bounds = NULL;
    pthread_cond_signal(&service->work);
    service_unlock(service);
    pthread_mutex_unlock(&service->settings_lock);
}
