/* A small HTTP server on loopback, on a thread of the test, that answers as its routes say and keeps a log.
 */
#ifndef TESTS_HTTP_H
#define TESTS_HTTP_H

#include <stdbool.h>
#include <stddef.h>

/* Its strings are borrowed until the server stops. A request that no route takes gets 404. */
struct http_route {
    const char *method;  /* NULL: any */
    const char *path;    /* the request's target, exactly */
    int status;          /* 0: 200, or 206 for a Range */
    const char *headers; /* further lines, each ending in CRLF; or NULL */
    const char *body;
    size_t n_bytes;
    size_t cut_after; /* if not 0, the connection closes after so many bytes of the body */
    int n_uses;       /* if not 0, later routes take over after so many requests */
    bool ignores_range;
};

struct http_server;

struct http_server *http_start(void);
void http_stop(struct http_server *server);
/* "http://127.0.0.1:PORT" */
const char *http_url(const struct http_server *server);
void http_add(struct http_server *server, struct http_route route);
/* Forgets the routes and the log. */
void http_reset(struct http_server *server);
/* How many of the requests so far hold `text` in their first line or their headers. */
int http_count(struct http_server *server, const char *text);

#endif
