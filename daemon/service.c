/* Setting up the state that the threads share. */
#include "daemon/service.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/system.h"
#include "daemon/wake.h"

int service_open(struct service *service, const struct config *config, const struct bounds *bounds,
                 const struct engine_info *info, struct error *err)
{
    *service = (struct service){ .config = config, .bounds = bounds, .info = info };
    snprintf(service->boot_id, sizeof service->boot_id, "%016" PRIx64, system_random());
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
}

void service_lock(struct service *service)
{
    pthread_mutex_lock(&service->lock);
}

void service_unlock(struct service *service)
{
    pthread_mutex_unlock(&service->lock);
}

enum phase service_phase(struct service *service)
{
    service_lock(service);
    enum phase phase = service->phase;
    service_unlock(service);
    return phase;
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
