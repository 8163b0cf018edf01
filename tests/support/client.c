/* The tests' MQTT client: packets written by hand on a blocking socket. It needs no thread, and it sends what
 * libraries refuse to, such as a wildcard in a Response Topic. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/broker.h"
#include "tests/support/process.h"

enum packet_type { CONNECT = 1, CONNACK = 2, PUBLISH = 3, PUBACK = 4, SUBSCRIBE = 8, SUBACK = 9 };
enum property { MESSAGE_EXPIRY = 2, RESPONSE_TOPIC = 8, CORRELATION_DATA = 9 };

struct bytes {
    char *data;
    size_t n_bytes;
    FILE *stream;
};

static json_t *kept; /* all that was received */

void client_forget(void)
{
    json_array_clear(kept);
}

static json_t *keep(json_t *value)
{
    if (!kept)
        kept = json_array();
    json_array_append_new(kept, value);
    return value;
}

static const char *keep_bytes(const void *data, size_t n_bytes)
{
    return json_string_value(keep(json_stringn_nocheck(data, n_bytes)));
}

static FILE *bytes_open(struct bytes *bytes)
{
    bytes->stream = open_memstream(&bytes->data, &bytes->n_bytes);
    assert_non_null(bytes->stream);
    return bytes->stream;
}

/* Ends `bytes` and writes them after their length, as a variable byte integer. */
static void put_counted(FILE *out, struct bytes *bytes)
{
    fclose(bytes->stream);
    size_t n = bytes->n_bytes;
    for (; n >= 128; n /= 128)
        fputc((int)(n % 128 + 128), out);
    fputc((int)n, out);
    fwrite(bytes->data, 1, bytes->n_bytes, out);
    free(bytes->data);
}

static void put_u16(FILE *out, size_t value)
{
    fputc((int)(value >> 8 & 255), out);
    fputc((int)(value & 255), out);
}

static void put_string(FILE *out, const char *text, size_t n_bytes)
{
    put_u16(out, n_bytes);
    fwrite(text, 1, n_bytes, out);
}

static void send_packet(struct test_client *client, enum packet_type type, int flags, struct bytes *body)
{
    struct bytes packet;
    fputc((int)type << 4 | flags, bytes_open(&packet));
    put_counted(packet.stream, body);
    fclose(packet.stream);
    ssize_t n_sent = send(client->fd, packet.data, packet.n_bytes, MSG_NOSIGNAL);
    free(packet.data);
    assert_int_equal(n_sent, packet.n_bytes);
}

static void receive_bytes(struct test_client *client, void *data, size_t n_bytes)
{
    if (n_bytes > 0 && recv(client->fd, data, n_bytes, MSG_WAITALL) != (ssize_t)n_bytes)
        fail_msg("the awaited message did not come");
}

/* Returns the packet's first byte. */
static int receive_packet(struct test_client *client, const uint8_t **body, size_t *n_bytes)
{
    uint8_t first = 0, digit = 128;
    receive_bytes(client, &first, 1);
    *n_bytes = 0;
    for (int shift = 0; digit & 128; shift += 7) {
        receive_bytes(client, &digit, 1);
        *n_bytes |= (size_t)(digit & 127) << shift;
    }
    void *data = test_malloc(*n_bytes + 1);
    receive_bytes(client, data, *n_bytes);
    *body = (const uint8_t *)keep_bytes(data, *n_bytes);
    test_free(data);
    return first;
}

static void expect_packet(struct test_client *client, enum packet_type type)
{
    const uint8_t *body;
    size_t n_bytes;
    assert_int_equal(receive_packet(client, &body, &n_bytes) >> 4, type);
}

void client_subscribe(struct test_client *client, const char *filter)
{
    struct bytes body;
    put_u16(bytes_open(&body), 1);
    if (client->v5)
        fputc(0, body.stream); /* no properties */
    put_string(body.stream, filter, strlen(filter));
    fputc(1, body.stream); /* QoS */
    send_packet(client, SUBSCRIBE, 2, &body);
    expect_packet(client, SUBACK);
}

static struct test_client connect_to(int port, bool v5, const char *user, const char *password,
                                     const char *filter)
{
    struct test_client client = { socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), v5 };
    struct sockaddr_in address = { AF_INET, htons((uint16_t)port), { htonl(INADDR_LOOPBACK) }, { 0 } };
    struct timeval patience = { .tv_sec = PATIENCE_MS / 1000 };
    setsockopt(client.fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(client.fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    assert_int_equal(connect(client.fd, (struct sockaddr *)&address, sizeof address), 0);

    struct bytes body;
    put_string(bytes_open(&body), "MQTT", 4);
    fputc(v5 ? 5 : 4, body.stream);
    fputc(user ? 0xc2 : 2, body.stream); /* with a login or not, and a clean start */
    put_u16(body.stream, 0);             /* no keep-alive */
    if (v5)
        fputc(0, body.stream);
    put_string(body.stream, "", 0); /* the broker makes up a client id */
    if (user) {
        put_string(body.stream, user, strlen(user));
        put_string(body.stream, password, strlen(password));
    }
    send_packet(&client, CONNECT, 0, &body);
    expect_packet(&client, CONNACK);
    if (filter)
        client_subscribe(&client, filter);
    return client;
}

struct test_client client_open(const struct test_broker *broker, bool v5, const char *filter)
{
    return connect_to(broker->port, v5, NULL, NULL, filter);
}

struct test_client client_log_in(const struct test_broker *broker, const char *user, const char *password,
                                 const char *filter)
{
    return connect_to(broker->second_port, true, user, password, filter);
}

void client_close(struct test_client *client)
{
    close(client->fd);
    client->fd = -1;
}

static void put_properties(FILE *out, const struct test_message *message)
{
    struct bytes properties;
    FILE *stream = bytes_open(&properties);
    if (message->expiry_s) {
        fputc(MESSAGE_EXPIRY, stream);
        put_u16(stream, message->expiry_s >> 16);
        put_u16(stream, message->expiry_s);
    }
    if (message->response_topic) {
        fputc(RESPONSE_TOPIC, stream);
        put_string(stream, message->response_topic, strlen(message->response_topic));
    }
    if (message->correlation) {
        fputc(CORRELATION_DATA, stream);
        put_string(stream, message->correlation, message->n_correlation_bytes);
    }
    put_counted(out, &properties);
}

void client_send(struct test_client *client, const struct test_message *message)
{
    static size_t n_sent;
    struct bytes body;
    put_string(bytes_open(&body), message->topic, strlen(message->topic));
    if (!message->is_at_most_once)
        put_u16(body.stream, 1 + n_sent++ % UINT16_MAX);
    if (client->v5)
        put_properties(body.stream, message);
    fwrite(message->payload, 1, message->n_bytes ? message->n_bytes : strlen(message->payload), body.stream);
    send_packet(client, PUBLISH, (message->is_at_most_once ? 0 : 2) | message->retained, &body);
}

void client_publish(struct test_client *client, const char *topic, const char *payload)
{
    client_send(client, &(struct test_message){ .topic = topic, .payload = payload });
}

static const char *take_string(const uint8_t **at, size_t *n_bytes)
{
    *n_bytes = (size_t)(*at)[0] << 8 | (*at)[1];
    const char *text = keep_bytes(*at + 2, *n_bytes);
    *at += 2 + *n_bytes;
    return text;
}

static void take_properties(const uint8_t **at, struct test_message *message)
{
    size_t n_bytes = 0;
    for (int shift = 0, more = 1; more; shift += 7) {
        more = **at & 128;
        n_bytes |= (size_t)(*(*at)++ & 127) << shift;
    }
    for (const uint8_t *end = *at + n_bytes; *at < end;) {
        int property = *(*at)++;
        if (property == CORRELATION_DATA) {
            message->correlation = take_string(at, &message->n_correlation_bytes);
        } else if (property == RESPONSE_TOPIC) {
            message->response_topic = take_string(at, &n_bytes);
        } else {
            assert_int_equal(property, MESSAGE_EXPIRY);
            for (int i = 0; i < 4; i++)
                message->expiry_s = message->expiry_s << 8 | *(*at)++;
        }
    }
}

struct test_message client_receive(struct test_client *client)
{
    const uint8_t *at;
    size_t n_bytes;
    int first;
    do
        first = receive_packet(client, &at, &n_bytes);
    while (first >> 4 == PUBACK);
    assert_int_equal(first >> 4, PUBLISH);

    const uint8_t *end = at + n_bytes;
    struct test_message message = { .qos = first >> 1 & 3, .retained = first & 1 };
    message.topic = take_string(&at, &n_bytes);
    if (message.qos > 0) {
        struct bytes body;
        fwrite(at, 1, 2, bytes_open(&body));
        send_packet(client, PUBACK, 0, &body);
        at += 2;
    }
    if (client->v5)
        take_properties(&at, &message);
    message.payload = (const char *)at;
    message.n_bytes = (size_t)(end - at);
    message.json = keep(json_loadb(message.payload, message.n_bytes, JSON_REJECT_DUPLICATES, NULL));
    return message;
}

struct test_message client_await(struct test_client *client, const char *topic)
{
    struct test_message message;
    do
        message = client_receive(client);
    while (strcmp(message.topic, topic) != 0);
    return message;
}

json_t *message_find(const struct test_message *message, const char *path)
{
    json_t *value = message->json;
    for (char *rest = support_format("%s", path); rest;)
        value = json_object_get(value, strsep(&rest, "."));
    return value;
}

const char *message_string(const struct test_message *message, const char *path)
{
    const char *text = json_string_value(message_find(message, path));
    if (!text)
        fail_msg("no string at %s in %s", path, message->payload);
    return text ? text : "";
}

double message_number(const struct test_message *message, const char *path)
{
    if (!json_is_number(message_find(message, path)))
        fail_msg("no number at %s in %s", path, message->payload);
    return json_number_value(message_find(message, path));
}
