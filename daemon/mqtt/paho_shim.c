/* The three functions that stand between paho and the system. */
#undef _FORTIFY_SOURCE /* it would bring a recv of its own */
#include "daemon/mqtt/paho_shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/mqtt/connection.h"

/* Not none: once the connection has broken, this pause is all that keeps the thread from spinning. */
#define LONGEST_PAUSE_US 1000

static _Thread_local struct paho_shim *attached;
static int (*openssl_read)(SSL *ssl, void *data, int n_bytes);

void paho_shim_attach(struct paho_shim *hooks, struct mqtt *mqtt, bool uses_websocket,
                      size_t max_packet_bytes)
{
    memset(hooks, 0, sizeof *hooks);
    hooks->mqtt = mqtt;
    hooks->uses_websocket = uses_websocket;
    hooks->trim.max_bytes = max_packet_bytes;
    attached = hooks;
}

/* A failure is always the source's latest, so errno and SSL_get_error explain it. */
static ssize_t read_trimmed(struct byte_source source, void *data, size_t n_bytes)
{
    struct paho_shim *hooks = attached;
    attached = NULL; /* OpenSSL may itself call recv */
    ssize_t result = hooks->uses_websocket
                         ? reframe_read(&hooks->reframe, &hooks->trim, source, data, n_bytes)
                         : trim_read(&hooks->trim, source, data, n_bytes);
    int cause = errno;
    bool has_ended = result == 0 || (result < 0 && cause != EAGAIN && cause != EINTR);
    if (has_ended && hooks->uses_websocket && !trim_is_between_packets(&hooks->trim))
        mqtt_note_broken(hooks->mqtt);
    errno = cause;
    attached = hooks;
    return result;
}

static ssize_t read_socket(void *fd, void *data, size_t n_bytes)
{
    return recvfrom(*(int *)fd, data, n_bytes, 0, NULL, NULL);
}

ssize_t recv(int fd, void *buf, size_t n, int flags)
{
    if (!attached || !buf || n == 0)
        return recvfrom(fd, buf, n, flags, NULL, NULL);
    return read_trimmed((struct byte_source){ read_socket, &fd }, buf, n);
}

static void find_openssl_read(void)
{
    *(void **)&openssl_read = dlsym(RTLD_NEXT, "SSL_read");
}

static ssize_t read_tls(void *ssl, void *data, size_t n_bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_openssl_read);
    return openssl_read(ssl, data, (int)n_bytes);
}

int SSL_read(SSL *ssl, void *buf, int num)
{
    if (!buf) /* paho found no memory; it takes this for the end of the connection */
        return 0;
    if (!attached || num <= 0)
        return (int)read_tls(ssl, buf, (size_t)num);
    return (int)read_trimmed((struct byte_source){ read_tls, ssl }, buf, (size_t)num);
}

int usleep(useconds_t useconds)
{
    size_t pause_us = attached ? min_size(useconds, LONGEST_PAUSE_US) : useconds;
    struct timespec pause = { (time_t)(pause_us / 1000000), (long)(pause_us % 1000000) * 1000 };
    return nanosleep(&pause, NULL);
}
