/* The tests' HTTP server: one request per connection, one connection at a time. */
#include "http.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "support.h"

#define MAX_ROUTES 64
#define MAX_REQUESTS 256
#define MAX_HEAD 2048
#define RANGE_HEADER "\r\nRange: bytes="

struct http_server {
    int listener;
    const char *url;
    pthread_t thread;
    pthread_mutex_t lock; /* guards the rest */
    struct http_route routes[MAX_ROUTES];
    int n_served[MAX_ROUTES];
    char requests[MAX_REQUESTS][MAX_HEAD];
    size_t n_routes, n_requests;
};

static bool read_head(int fd, char head[MAX_HEAD])
{
    for (size_t length = 0; length < MAX_HEAD - 1;) {
        ssize_t n = read(fd, head + length, MAX_HEAD - 1 - length);
        if (n <= 0)
            return false;
        length += (size_t)n;
        head[length] = '\0';
        if (strstr(head, "\r\n\r\n"))
            return true;
    }
    return false;
}

static bool matches(const struct http_route *route, const char *head)
{
    const char *target = head + strcspn(head, " ") + 1;
    size_t length = strcspn(target, " ");
    return (!route->method || strncmp(head, route->method, strlen(route->method)) == 0) &&
           length == strlen(route->path) && memcmp(target, route->path, length) == 0;
}

static struct http_route take_route(struct http_server *server, const char *head)
{
    struct http_route found = { .status = 404 };
    pthread_mutex_lock(&server->lock);
    if (server->n_requests < MAX_REQUESTS)
        memcpy(server->requests[server->n_requests++], head, strlen(head) + 1);
    for (size_t i = 0; i < server->n_routes; i++) {
        const struct http_route *route = &server->routes[i];
        if (matches(route, head) && (!route->n_uses || server->n_served[i]++ < route->n_uses)) {
            found = *route;
            break;
        }
    }
    pthread_mutex_unlock(&server->lock);
    return found;
}

static void answer(int fd, const struct http_route *route, const char *head)
{
    const char *range = route->status || route->ignores_range ? NULL : strstr(head, RANGE_HEADER);
    size_t start = range ? min_size(strtoull(range + strlen(RANGE_HEADER), NULL, 10), route->n_bytes) : 0;
    size_t n_bytes = route->n_bytes - start;
    int status = !range ? 200 : n_bytes ? 206 : 416;
    char text[MAX_HEAD], content_range[96] = "";
    if (range)
        snprintf(content_range, sizeof content_range, "Content-Range: bytes %zu-%zu/%zu\r\n", start,
                 route->n_bytes - 1, route->n_bytes);
    snprintf(text, sizeof text, "HTTP/1.1 %d Status\r\nConnection: close\r\nContent-Length: %zu\r\n%s%s\r\n",
             route->status ? route->status : status, n_bytes, content_range,
             route->headers ? route->headers : "");
    send(fd, text, strlen(text), MSG_NOSIGNAL);
    if (route->body && strncmp(head, "HEAD ", 5) != 0)
        send(fd, route->body + start, route->cut_after ? min_size(route->cut_after, n_bytes) : n_bytes,
             MSG_NOSIGNAL);
}

static void *serve(void *context)
{
    struct http_server *server = context;
    for (int fd; (fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd)) {
        char head[MAX_HEAD];
        if (!read_head(fd, head))
            continue;
        struct http_route route = take_route(server, head);
        answer(fd, &route, head);
    }
    return NULL;
}

struct http_server *http_start(void)
{
    struct http_server *server = calloc(1, sizeof *server);
    if (!server)
        abort();
    int port;
    server->listener = support_listen(&port);
    server->url = support_format("http://127.0.0.1:%d", port);
    pthread_mutex_init(&server->lock, NULL);
    assert_int_equal(pthread_create(&server->thread, NULL, serve, server), 0);
    return server;
}

void http_stop(struct http_server *server)
{
    shutdown(server->listener, SHUT_RDWR); /* wakes accept */
    pthread_join(server->thread, NULL);
    close(server->listener);
    free(server);
}

const char *http_url(const struct http_server *server)
{
    return server->url;
}

void http_add(struct http_server *server, struct http_route route)
{
    assert_true(server->n_routes < MAX_ROUTES);
    pthread_mutex_lock(&server->lock);
    server->n_served[server->n_routes] = 0;
    server->routes[server->n_routes++] = route;
    pthread_mutex_unlock(&server->lock);
}

void http_reset(struct http_server *server)
{
    pthread_mutex_lock(&server->lock);
    server->n_routes = server->n_requests = 0;
    pthread_mutex_unlock(&server->lock);
}

int http_count(struct http_server *server, const char *text)
{
    int count = 0;
    pthread_mutex_lock(&server->lock);
    for (size_t i = 0; i < server->n_requests; i++)
        count += strstr(server->requests[i], text) != NULL;
    pthread_mutex_unlock(&server->lock);
    return count;
}
