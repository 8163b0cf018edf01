/* The receiving end of systemd's notification protocol. */
#ifndef TESTS_SUPPORT_FAKE_SYSTEMD_H
#define TESTS_SUPPORT_FAKE_SYSTEMD_H

#include "tests/support/support.h"

struct fake_systemd {
    int fd;
    const char *environment; /* for daemon_spawn */
};

struct fake_systemd fake_systemd_open(bool is_abstract);
void fake_systemd_close(struct fake_systemd *manager);
/* Passes over notifications until one starts with the text, and returns that one. */
const char *fake_systemd_await(const struct fake_systemd *manager, const char *start);
/* Discards those that have come, and returns how many of them were the text. */
int fake_systemd_drain(const struct fake_systemd *manager, const char *text);

#endif
