/* The main loop: it reads signals, runs the link, and keeps the service manager informed. */
#include "daemon/loop.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/core/worker.h"
#include "daemon/front/session.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

/* How long a stopping daemon tries to reach the broker: with finals to deliver, and with none. */
#define DELIVERY_MS 15000
#define FAREWELL_MS 2000

/* Threads inherit the mask, so these signals reach the descriptor alone. */
static int open_signals(int *fd, struct error *err)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    signal(SIGPIPE, SIG_IGN);
    *fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return *fd < 0 ? error_set(err, ERR_IO, "signalfd: %s", strerror(errno)) : 0;
}

void serve_hold_reloads(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
}

/* One turn of the loop. Returns the signal that came, or 0. */
static int turn(struct service *service, struct link *link, int signal_fd, int timeout_ms)
{
    struct pollfd fds[] = { { signal_fd, POLLIN, 0 },
                            { service->wake_fd, POLLIN, 0 },
                            { link_fd(link), POLLIN, 0 } };
    poll(fds, COUNT_OF(fds), timeout_ms);
    wake_clear(service->wake_fd);
    watchdog_note_turn(service->watchdog);
    if (service_wants_bounds(service)) {
        link_release_heap(link);
        service_grant_bounds(service);
    }
    struct signalfd_siginfo info;
    return fds[0].revents && read(signal_fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}

static bool turn_asks_to_stop(struct service *service, struct link *link, int signal_fd)
{
    int signal_number = turn(service, link, signal_fd, link_run(link));
    return signal_number != 0 && signal_number != SIGHUP;
}

static void begin_reload(struct service *service)
{
    system_notify("RELOADING=1\nMONOTONIC_USEC=%.0f", floor(monotonic_ms() * 1e3));
    service_lock(service);
    service->reload.is_asked = true;
    pthread_cond_signal(&service->work);
    service_unlock(service);
}

static void report_refusal(struct service *service, struct error *refusal)
{
    error_format_prefix(refusal, "the new settings apply, but a task gets no messages");
    log_line(LEVEL_ERROR, "reload failed in part: %s", refusal->text);
    service_lock(service);
    service->reload.failure = *refusal;
    service_note_change(service);
    service_unlock(service);
}

/* A reload is over when the broker has the new subscriptions too. Returns whether it is. */
static bool end_reload(struct service *service, struct link *link)
{
    service_lock(service);
    struct reload_state state = service->reload;
    size_t n_tasks = service->settings->tasks->n_tasks;
    uint64_t n_changes = service->n_changes;
    bool is_over = !state.is_asked && !state.is_running && service->phase == PHASE_SERVING;
    service_unlock(service);
    if (!is_over || !link_has_followed(link, n_changes))
        return false;
    if (!state.failure.code && link_check_subscriptions(link, &state.failure))
        report_refusal(service, &state.failure);
    if (!state.failure.code)
        log_line(LEVEL_INFO, "reloaded, with %zu task%s", n_tasks, n_tasks == 1 ? "" : "s");
    system_set_status(PART_RELOAD, "%s%s", state.failure.code ? "reload failed: " : "", state.failure.text);
    system_notify("READY=1");
    return true;
}

/* Readiness does not wait for the broker, or its outage would become a failed start. */
static void announce_ready(const struct service *service)
{
    uint64_t rss_bytes, peak_rss_bytes;
    engine_read_rss(&rss_bytes, &peak_rss_bytes);
    log_line(LEVEL_INFO, "ready after %.0f ms, with %.0f MiB resident", service->ready_ms,
             (double)rss_bytes / MIB);
    system_notify("READY=1");
}

static size_t count_undelivered(struct service *service)
{
    service_lock(service);
    size_t count = outbox_count_finals(&service->outbox);
    service_unlock(service);
    return count;
}

/* A second signal cuts the wait for the broker short. */
static void wind_down(struct service *service, struct link *link, int signal_fd)
{
    log_line(LEVEL_INFO, "stopping");
    system_notify("STOPPING=1");
    bool impatient = false;
    while (service_phase(service) != PHASE_STOPPED)
        impatient |= turn_asks_to_stop(service, link, signal_fd);
    double end_ms = monotonic_ms() + (count_undelivered(service) > 0 ? DELIVERY_MS : FAREWELL_MS);
    while (!impatient && monotonic_ms() < end_ms && !link_has_signed_off(link)) {
        watchdog_note_round(service->watchdog); /* the worker has ended */
        impatient = turn_asks_to_stop(service, link, signal_fd);
    }
    size_t n_lost = count_undelivered(service);
    if (n_lost > 0)
        log_line(LEVEL_WARNING, "%zu finals could not be delivered to the broker", n_lost);
}

static void run(struct service *service, struct link *link, int signal_fd)
{
    bool announced = false, wants_reload = false, is_reloading = false;
    for (enum phase phase; (phase = service_phase(service)) < PHASE_STOPPING;) {
        if (phase == PHASE_SERVING && !announced) {
            announce_ready(service);
            announced = true;
        }
        if (wants_reload && announced) {
            begin_reload(service);
            wants_reload = false;
            is_reloading = true;
        }
        int timeout_ms = link_run(link);
        if (is_reloading && end_reload(service, link))
            is_reloading = false;
        int signal_number = turn(service, link, signal_fd, timeout_ms);
        if (signal_number == SIGHUP)
            wants_reload = true;
        else if (signal_number != 0)
            service_stop(service, NULL);
    }
    wind_down(service, link, signal_fd);
}

/* `fixed` holds the keys that no reload changes. */
static int serve_as(const struct config *fixed, struct stage *stage, double start_ms, struct error *err)
{
    struct service service;
    struct link *link = NULL;
    struct worker *worker = NULL;
    int signal_fd = -1, result = -1;
    if (service_open(&service, fixed, &stage->bounds, engine_info(stage->engine), err))
        goto done;
    service.settings = &stage->edition->config;
    service.start_ms = start_ms;
    if (open_signals(&signal_fd, err) || link_open(&link, &service, err) ||
        watchdog_start(&service.watchdog, err) || worker_start(&worker, &service, stage, err))
        goto done;
    run(&service, link, signal_fd);
    *err = service.failure;
    result = err->code ? -1 : 0;
done:
    link_close(link);
    worker_join(worker);
    watchdog_stop(service.watchdog);
    service_close(&service);
    if (signal_fd >= 0)
        close(signal_fd);
    return result;
}

int serve(struct stage *stage, double start_ms, struct error *err)
{
    struct config fixed;
    bool failed = config_load(&fixed, NULL, err) || config_keep_fixed(&fixed, &stage->edition->config, err) ||
                  serve_as(&fixed, stage, start_ms, err);
    config_free(&fixed);
    return failed ? -1 : 0;
}
