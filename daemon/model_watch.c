/* Watching the model file through a descriptor of its own. */
#include "daemon/model_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/log.h"

#define ADVICE "copy a new model beside it, rename it into place, and restart"

int model_watch_open(struct model_watch *watch, const char *path, struct error *err)
{
    watch->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (watch->fd < 0 || fstat(watch->fd, &watch->status) != 0)
        return error_set(err, ERR_IO, "%s: %s", path, strerror(errno));
    return 0;
}

void model_watch_close(struct model_watch *watch)
{
    if (watch->fd >= 0)
        close(watch->fd);
    watch->fd = -1;
}

int model_watch_check(const struct model_watch *watch, struct error *err)
{
    struct stat now;
    if (fstat(watch->fd, &now) == 0 && now.st_size == watch->status.st_size &&
        now.st_mtim.tv_sec == watch->status.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == watch->status.st_mtim.tv_nsec)
        return 0;
    return error_set(err, ERR_IO, "the model file was changed while in use; " ADVICE);
}

static void on_bus_error(int signal_number)
{
    (void)signal_number;
    log_from_signal("the model file shrank or became unreadable while in use (SIGBUS); " ADVICE);
    _exit(EXIT_FAILURE);
}

void model_watch_catch_faults(void)
{
    sigaction(SIGBUS, &(struct sigaction){ .sa_handler = on_bus_error }, NULL);
}
