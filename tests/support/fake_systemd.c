/* A datagram socket in the scratch directory, or under an abstract name. */
#include "tests/support/fake_systemd.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/process.h"

struct fake_systemd fake_systemd_open(bool is_abstract)
{
    const char *path = process_new_file("notify");
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path + is_abstract, sizeof address.sun_path - 1, "%s", path);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    size_t n_bytes = offsetof(struct sockaddr_un, sun_path) + is_abstract + strlen(path);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, (socklen_t)n_bytes), 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = PATIENCE_MS / 1000 },
               sizeof(struct timeval));
    return (struct fake_systemd){ fd, support_format("NOTIFY_SOCKET=%s%s", is_abstract ? "@" : "", path) };
}

void fake_systemd_close(struct fake_systemd *manager)
{
    close(manager->fd);
    manager->fd = -1;
}

static const char *receive(const struct fake_systemd *manager, int flags)
{
    char text[1024];
    ssize_t n_bytes = recv(manager->fd, text, sizeof text, flags);
    return n_bytes < 0 ? NULL : support_format("%.*s", (int)n_bytes, text);
}

const char *fake_systemd_await(const struct fake_systemd *manager, const char *start)
{
    double start_ms = monotonic_ms();
    for (const char *text; monotonic_ms() - start_ms < PATIENCE_MS && (text = receive(manager, 0));) {
        if (strncmp(text, start, strlen(start)) == 0)
            return text;
    }
    fail_msg("the service manager was never told %s", start);
    return "";
}

int fake_systemd_drain(const struct fake_systemd *manager, const char *text)
{
    int count = 0;
    for (const char *received; (received = receive(manager, MSG_DONTWAIT));)
        count += strcmp(received, text) == 0;
    return count;
}
