/* The main loop: it reads signals, runs the MQTT session, and keeps the service manager informed. */
#include "daemon/loop.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/outbox.h"
#include "daemon/core/watchdog.h"
#include "daemon/core/worker.h"
#include "daemon/front/session.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

/* How long a stopping daemon tries to reach the broker: with finals to deliver, and with none. */
#define DELIVERY_MS 15000
#define FAREWELL_MS 2000

struct loop {
    struct core core;
    struct session *session;
    struct state state; /* as of this turn */
    int signal_fd, timeout_ms;
};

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

/* Waits for something to do, and does it. Returns the signal that came, or 0. */
static int take_turn(struct loop *loop)
{
    struct pollfd fds[] = { { loop->signal_fd, POLLIN, 0 },
                            { loop->core.main_fd, POLLIN, 0 },
                            { session_fd(loop->session), POLLIN, 0 } };
    poll(fds, COUNT_OF(fds), loop->timeout_ms);
    wake_clear(loop->core.main_fd);
    watchdog_note_turn(loop->core.watchdog);
    core_read_state(&loop->core, &loop->state);
    loop->timeout_ms = session_run(loop->session, &loop->state);
    struct signalfd_siginfo info;
    return fds[0].revents && read(loop->signal_fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo
                                                                                      : 0;
}

/* Readiness does not wait for the broker, or its outage would become a failed start. */
static void announce_ready(const struct state *state)
{
    uint64_t rss_bytes, peak_rss_bytes;
    engine_read_rss(&rss_bytes, &peak_rss_bytes);
    log_line(LEVEL_INFO, "ready after %.0f ms, with %.0f MiB resident", state->ready_ms,
             (double)rss_bytes / MIB);
    system_notify("READY=1");
}

/* A reload is over when the broker has the new subscriptions too. Returns whether it is. */
static bool announce_reload(struct loop *loop)
{
    const struct state *state = &loop->state;
    if (state->is_reload_asked || state->is_reloading || !session_is_subscribed(loop->session))
        return false;
    const char *failure = state->troubles[TROUBLE_RELOAD];
    struct error refusal;
    if (!*failure && session_check_subscriptions(loop->session, &refusal)) {
        error_format_prefix(&refusal, "the new settings apply, but a task gets no messages");
        failure = refusal.text;
        log_line(LEVEL_ERROR, "reload failed in part: %s", failure);
        core_set_trouble(&loop->core, TROUBLE_RELOAD, failure);
    }
    struct settings *settings = core_hold_settings(&loop->core);
    size_t n_tasks = settings->config.tasks->n_tasks;
    settings_release(settings);
    if (!*failure)
        log_line(LEVEL_INFO, "reloaded, with %zu task%s", n_tasks, n_tasks == 1 ? "" : "s");
    system_set_status(PART_RELOAD, "%s%s", *failure ? "reload failed: " : "", failure);
    system_notify("READY=1");
    return true;
}

static void serve(struct loop *loop)
{
    bool is_ready = false, wants_reload = false, is_reloading = false;
    while (loop->state.phase < PHASE_STOPPING) {
        int signal_number = take_turn(loop);
        wants_reload |= signal_number == SIGHUP;
        if (signal_number != 0 && signal_number != SIGHUP)
            core_stop(&loop->core, NULL);
        if (loop->state.phase == PHASE_SERVING && !is_ready) {
            announce_ready(&loop->state);
            is_ready = true;
        }
        if (is_reloading && loop->state.phase == PHASE_SERVING && announce_reload(loop))
            is_reloading = false;
        if (wants_reload && is_ready) {
            system_notify("RELOADING=1\nMONOTONIC_USEC=%.0f", floor(monotonic_ms() * 1e3));
            core_ask_reload(&loop->core);
            wants_reload = false;
            is_reloading = true;
        }
    }
}

/* A second signal cuts the wait for the broker short. */
static void shut_down(struct loop *loop)
{
    log_line(LEVEL_INFO, "stopping");
    system_notify("STOPPING=1");
    double end_ms = INFINITY;
    for (bool is_impatient = false;;) {
        if (loop->state.phase == PHASE_STOPPED) {
            watchdog_note_round(loop->core.watchdog); /* the worker has ended */
            if (isinf(end_ms))
                end_ms = monotonic_ms() +
                         (outbox_load(loop->core.outbox).n_finals > 0 ? DELIVERY_MS : FAREWELL_MS);
            if (is_impatient || monotonic_ms() >= end_ms || session_has_signed_off(loop->session))
                break;
        }
        int signal_number = take_turn(loop);
        is_impatient |= signal_number != 0 && signal_number != SIGHUP;
    }
    size_t n_lost = outbox_load(loop->core.outbox).n_finals;
    if (n_lost > 0)
        log_line(LEVEL_WARNING, "%zu finals could not be delivered to the broker", n_lost);
}

int loop_run(struct runtime *runtime, double start_ms, struct error *err)
{
    struct loop loop = { .signal_fd = -1 };
    struct core *core = &loop.core;
    struct worker *worker = NULL;
    bool failed = core_open(core, runtime->settings, &runtime->sizing, start_ms, err) ||
                  open_signals(&loop.signal_fd, err) || session_open(&loop.session, core, err) ||
                  backlog_start(core->backlog, err) || watchdog_start(&core->watchdog, err) ||
                  worker_start(&worker, core, runtime, err);
    if (!failed) {
        serve(&loop);
        shut_down(&loop);
        *err = loop.state.failure;
    }
    session_close(loop.session);
    worker_join(worker);
    core_close(core);
    close(loop.signal_fd);
    return failed || err->code ? -1 : 0;
}
