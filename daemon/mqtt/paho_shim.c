/* The functions that stand between paho and the system, in the order in which a connection meets them. */
#undef _FORTIFY_SOURCE /* it would bring a recv of its own */
#include "daemon/mqtt/paho_shim.h"

#include <MQTTAsync.h>
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/util/wake.h"

/* Not none: once the connection has broken, this pause is all that keeps the thread from spinning. */
#define LONGEST_PAUSE_US 1000
#define END_OF_HEADERS 0x0d0a0d0a

/* The libraries' own function of that name. */
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static struct paho_shim *_Atomic attached;
static _Thread_local bool is_receiving_thread;

const char *paho_reason_text(int code)
{
    static const char *const before_version_5[] = {
        NULL,
        "Unsupported protocol version",
        "Client identifier not valid",
        "Server unavailable",
        "Bad user name or password",
        "Not authorized",
    };
    const char *text = code > 0 && code < (int)COUNT_OF(before_version_5)
                           ? before_version_5[code]
                           : MQTTReasonCode_toString((enum MQTTReasonCodes)code);
    return text ? text : "no reason given";
}

__attribute__((format(printf, 2, 3))) static void report(struct paho_shim *shim, const char *fmt, ...)
{
    int saved_errno = errno;
    char cause[256];
    va_list args;
    va_start(args, fmt);
    vsnprintf(cause, sizeof cause, fmt, args);
    va_end(args);
    shim->on_failure(shim->reader.context, cause);
    errno = saved_errno;
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req, struct addrinfo **pai)
{
    struct paho_shim *shim = attached;
    int code = NEXT(getaddrinfo)(name, service, req, pai);
    if (shim && code != 0)
        report(shim, "cannot find that host: %s", gai_strerror(code));
    else if (shim && name)
        snprintf(shim->host, sizeof shim->host, "%s", name);
    return code;
}

/* A name service may connect too, but before the host is known. Nagle's algorithm would hold a first token
 * back for 40 ms. */
int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
    struct paho_shim *shim = attached;
    bool is_ours = shim && shim->host[0] && shim->fd < 0;
    if (is_ours) {
        shim->fd = fd;
        shim->connect_ms = monotonic_ms();
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    }
    int result = NEXT(connect)(fd, addr, len);
    if (is_ours && result != 0 && errno != EINPROGRESS)
        report(shim, "nothing answers there: %s", strerror(errno));
    return result;
}

/* This is where paho learns how its connect has ended. */
int getsockopt(int fd, int level, int optname, void *optval, socklen_t *optlen)
{
    struct paho_shim *shim = attached;
    int result = (int)syscall(SYS_getsockopt, fd, level, optname, optval, optlen);
    if (shim && result == 0 && level == SOL_SOCKET && optname == SO_ERROR && fd == shim->fd && *(int *)optval)
        report(shim, "nothing answers there: %s", strerror(*(int *)optval));
    return result;
}

static bool tls_must_wait(const SSL *ssl, int result)
{
    int error = SSL_get_error(ssl, result);
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

/* The reason, if either side has sent an alert or OpenSSL has an objection of its own; else NULL. */
static const char *tls_objection(void)
{
    unsigned long error = ERR_peek_error();
    int reason = ERR_GET_REASON(error);
    bool is_no_tls = reason == SSL_R_UNEXPECTED_EOF_WHILE_READING || reason == SSL_R_WRONG_VERSION_NUMBER;
    return ERR_GET_LIB(error) == ERR_LIB_SSL && !is_no_tls ? ERR_reason_error_string(error) : NULL;
}

/* paho makes the same check of the name, but does not say so. */
int SSL_connect(SSL *ssl)
{
    struct paho_shim *shim = attached;
    int result = NEXT(SSL_connect)(ssl);
    if (!shim || tls_must_wait(ssl, result))
        return result;
    shim->ssl = ssl;
    X509 *certificate = SSL_get0_peer_certificate(ssl);
    long verdict = SSL_get_verify_result(ssl);
    if (verdict != X509_V_OK)
        report(shim, "certificate verify failed: %s", X509_verify_cert_error_string(verdict));
    else if (result != 1 && tls_objection())
        report(shim, "TLS failed: %s", tls_objection());
    else if (result != 1)
        report(shim, "it does not answer in TLS; is that a port without encryption?");
    else if (certificate && X509_check_host(certificate, shim->host, 0, 0, NULL) != 1 &&
             X509_check_ip_asc(certificate, shim->host, 0) != 1)
        report(shim, "its certificate is for another host name");
    return result;
}

static bool is_upgrading(const struct paho_shim *shim)
{
    return shim->reader.uses_websocket && shim->http_end != END_OF_HEADERS;
}

static void report_end(struct paho_shim *shim)
{
    if (shim->reader.has_connack) {
        report(shim, "the connection broke");
    } else if (shim->uses_tls && tls_objection()) {
        report(shim, "TLS failed: %s", tls_objection());
    } else if (is_upgrading(shim)) {
        report(shim, "it hung up at the WebSocket upgrade; is that a port for %s?",
               shim->uses_tls ? "plain MQTT over TLS" : "TLS, or for plain MQTT");
    } else {
        shim->hung_up = true;
        report(shim, "the broker hung up; does it want %s?", shim->uses_tls ? "a client certificate" : "TLS");
    }
}

static int openssl_read(SSL *ssl, void *data, int n_bytes)
{
    static _Thread_local __typeof__(SSL_read) *next;
    if (!next)
        next = NEXT(SSL_read);
    return next(ssl, data, n_bytes);
}

static ssize_t read_connection(void *context, void *data, size_t n_bytes)
{
    (void)context;
    struct paho_shim *shim = attached;
    ssize_t result = shim->uses_tls ? openssl_read(shim->ssl, data, (int)n_bytes)
                                    : recvfrom(shim->fd, data, n_bytes, 0, NULL, NULL);
    bool is_open = result > 0 || (shim->uses_tls ? tls_must_wait(shim->ssl, (int)result)
                                                 : result < 0 && (errno == EAGAIN || errno == EINTR));
    if (is_open)
        return result;
    report_end(shim);
    return 0;
}

/* The answer passes unchanged. No frame can follow it before paho has sent CONNECT. */
static ssize_t read_upgrade(struct paho_shim *shim, uint8_t *data, size_t n_bytes)
{
    ssize_t result = read_connection(NULL, data, n_bytes);
    char *status = shim->http_status;
    for (ssize_t i = 0; i < result; i++) {
        shim->http_end = shim->http_end << 8 | data[i];
        if (strlen(status) < sizeof shim->http_status - 1)
            status[strlen(status)] = data[i] >= ' ' && data[i] <= '~' ? (char)data[i] : '?';
    }
    if (strncmp(status, "HTTP/1.1 101", strlen(status)) == 0)
        return result;
    if (strncmp(status, "HTTP/", 5) == 0)
        report(shim, "it refused the WebSocket upgrade: %s", status);
    else
        report(shim, "it does not answer the WebSocket upgrade in HTTP; does it want TLS?");
    return 0;
}

/* A result below 0 is always the latest of read_connection, so errno and SSL_get_error explain it. */
static ssize_t read_for_paho(struct paho_shim *shim, void *data, size_t n_bytes)
{
    if (is_upgrading(shim))
        return read_upgrade(shim, data, n_bytes);
    ssize_t result = packet_read(&shim->reader, data, n_bytes);
    is_receiving_thread = shim->reader.has_connack;
    shim->refusal = shim->reader.connack_code;
    if (shim->refusal) {
        report(shim, "the broker refused the connection: %s", paho_reason_text(shim->refusal));
    } else if (shim->reader.fault) {
        shim->hung_up = !shim->reader.has_connack; /* as by closing the WebSocket */
        report(shim, "%s", shim->reader.fault);
    }
    return result;
}

ssize_t recv(int fd, void *buf, size_t n, int flags)
{
    struct paho_shim *shim = attached;
    if (!shim || shim->uses_tls || fd != shim->fd || !buf || n == 0)
        return recvfrom(fd, buf, n, flags, NULL, NULL);
    return read_for_paho(shim, buf, n);
}

int SSL_read(SSL *ssl, void *buf, int num)
{
    struct paho_shim *shim = attached;
    if (!shim || ssl != shim->ssl || num <= 0)
        return openssl_read(ssl, buf, num);
    return (int)read_for_paho(shim, buf, (size_t)num);
}

/* The shim, if this is paho's receiving thread and acknowledgements are deferred. */
static struct paho_shim *deferring_shim(void)
{
    struct paho_shim *shim = is_receiving_thread ? attached : NULL;
    return shim && shim->reader.acks ? shim : NULL;
}

/* Waits for these events on the socket, or for an acknowledgement to be due. Returns whether one is. */
static bool await_acks(const struct paho_shim *shim, short events, int timeout_ms)
{
    struct acks *acks = shim->reader.acks;
    struct pollfd fds[] = { { shim->fd, events, 0 }, { acks->wake_fd, POLLIN, 0 } };
    struct timespec timeout = { timeout_ms / 1000, timeout_ms % 1000 * 1000000L };
    if (!acks_are_due(acks) && ppoll(fds, COUNT_OF(fds), &timeout, NULL) > 0 && fds[1].revents)
        wake_clear(acks->wake_fd);
    return acks_are_due(acks);
}

/* The socket passes for readable while the reader has stand-ins to give. */
int poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
    static _Thread_local __typeof__(poll) *next;
    if (!next)
        next = NEXT(poll);
    struct paho_shim *shim = deferring_shim();
    if (!shim || nfds != 1 || fds->fd != shim->fd || !(fds->events & POLLIN) || timeout < 0)
        return next(fds, nfds, timeout);
    if (!await_acks(shim, fds->events, timeout))
        return next(fds, nfds, 0);
    fds->revents = POLLIN;
    return 1;
}

/* The same, for paho before 1.3.10. */
int select(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds, struct timeval *timeout)
{
    struct paho_shim *shim = deferring_shim();
    if (!shim || !readfds || !FD_ISSET(shim->fd, readfds) || !timeout)
        return NEXT(select)(nfds, readfds, writefds, exceptfds, timeout);
    bool is_due = await_acks(shim, writefds && FD_ISSET(shim->fd, writefds) ? POLLIN | POLLOUT : POLLIN,
                             (int)(timeout->tv_sec * 1000 + timeout->tv_usec / 1000));
    int result = NEXT(select)(nfds, readfds, writefds, exceptfds, &(struct timeval){ 0 });
    if (result < 0 || !is_due)
        return result;
    FD_SET(shim->fd, readfds);
    return result + 1;
}

int usleep(useconds_t useconds)
{
    size_t pause_us = is_receiving_thread ? min_size(useconds, LONGEST_PAUSE_US) : useconds;
    struct timespec pause = { (time_t)(pause_us / 1000000), (long)(pause_us % 1000000) * 1000 };
    return nanosleep(&pause, NULL);
}

void paho_shim_attach(struct paho_shim *shim)
{
    shim->fd = -1;
    shim->reader.read = read_connection;
    attached = shim;
}

void paho_shim_detach(struct paho_shim *shim)
{
    if (attached == shim)
        attached = NULL;
    free(shim->reader.body);
    memset(shim, 0, sizeof *shim);
}
