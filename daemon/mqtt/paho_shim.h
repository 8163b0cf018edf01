/* Standing between paho and the system, for what paho has no setting for. It hides its socket and the cause
 * of a failure, trusts what it reads (see packet.h), acknowledges at once, and sleeps for 100 ms after each
 * idle second. The program defines getaddrinfo, connect, getsockopt, recv, SSL_connect, SSL_read, poll,
 * select and usleep, which paho then calls in place of the libraries' own. While no shim is attached they do
 * what they always do. */
#ifndef SLMD_MQTT_PAHO_SHIM_H
#define SLMD_MQTT_PAHO_SHIM_H

#include "daemon/mqtt/packet.h"
#include "daemon/mqtt/url.h"

/* Set the first group of fields, and the reader's except `read`. The handlers run on paho's threads. */
struct paho_shim {
    bool uses_tls;
    void (*on_failure)(void *context, const char *cause);
    struct packet_reader reader;

    _Atomic int refusal;  /* the code of a refusing CONNACK. It and the next are set before on_failure runs */
    _Atomic bool hung_up; /* the broker closed the connection instead of answering CONNECT */
    _Atomic double connect_ms; /* when it began to connect, with the host found; or 0 */
    char host[BROKER_MAX_URL];
    int fd;
    struct ssl_st *ssl;
    char http_status[sizeof "HTTP/1.1 101"]; /* the start of the answer to a WebSocket upgrade */
    uint32_t http_end;                       /* its last four bytes so far */
};

/* From before paho connects until its client is destroyed. A process has one connection at a time. */
void paho_shim_attach(struct paho_shim *shim);
/* Leaves it zeroed. */
void paho_shim_detach(struct paho_shim *shim);
/* The words for a reason code of either version. */
const char *paho_reason_text(int code);

#endif
