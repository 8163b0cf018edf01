/* Changing a running daemon's configuration. */
#ifndef TESTS_SUPPORT_RELOADING_H
#define TESTS_SUPPORT_RELOADING_H

#include "tests/support/rig.h"

/* Rewrites its file as daemon_configure would, and sends SIGHUP. */
void reloading_send(struct rig *rig, const char *model, const char *yaml);
/* Waits until so many lines of the log hold the text. */
void reloading_await_lines(const struct rig *rig, const char *text, int count);
/* reloading_send, and the wait for its success. */
void reloading_apply(struct rig *rig, const char *model, const char *yaml);
/* Waits for a retained `info` whose value at that path, such as "model.name", holds the text. */
struct test_message reloading_await_info(const struct rig *rig, const char *path, const char *text);

#endif
