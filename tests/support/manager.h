/* The receiving end of systemd's notification protocol. */
#ifndef TESTS_SUPPORT_MANAGER_H
#define TESTS_SUPPORT_MANAGER_H

#include "tests/support/support.h"

struct test_manager {
    int fd;
    const char *environment; /* for daemon_spawn */
};

struct test_manager manager_open(bool is_abstract);
void manager_close(struct test_manager *manager);
/* Passes over notifications until one starts with the text, and returns that one. */
const char *manager_await(const struct test_manager *manager, const char *start);
/* Discards those that have come, and returns how many of them were the text. */
int manager_drain(const struct test_manager *manager, const char *text);

#endif
