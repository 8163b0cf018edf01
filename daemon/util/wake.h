/* A descriptor through which any thread wakes another from poll. */
#ifndef SLMD_UTIL_WAKE_H
#define SLMD_UTIL_WAKE_H

#include <sys/eventfd.h>

static inline int wake_open(void)
{
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

static inline void wake_signal(int fd)
{
    eventfd_write(fd, 1);
}

static inline void wake_clear(int fd)
{
    eventfd_t count;
    eventfd_read(fd, &count);
}

#endif
