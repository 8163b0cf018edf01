/* A real Mosquitto on free loopback ports, and a small MQTT client that shares no code with the programs
 * under test. No wait is endless. Whatever is left running is stopped at exit. */
#ifndef TESTS_BROKER_H
#define TESTS_BROKER_H

#include <jansson.h>
#include <sys/types.h>

#include "tests/support/support.h"

struct test_broker {
    int port;        /* plain and anonymous */
    int second_port; /* under the settings given to broker_new */
    const char *url; /* of the first port */
    const char *config_path, *log_path;
    pid_t pid; /* 0 while stopped */
};

/* Chooses the ports and starts nothing. The settings, or NULL, are lines of mosquitto.conf that follow the
 * second listener. */
struct test_broker broker_new(const char *settings);
/* Other settings, from the next start on. */
void broker_configure(struct test_broker *broker, const char *settings);
/* Returns when it accepts connections. A broker may be stopped and started again; it keeps nothing. */
void broker_start(struct test_broker *broker);
void broker_stop(struct test_broker *broker);

/* Makes, once, in the scratch directory: ca.pem; server.pem (for localhost and 127.0.0.1), stranger.pem (for
 * another name) and client.pem, each with its .key; and other_ca.pem, which signed none of them. */
void broker_make_certificates(void);
/* Settings for broker_new: anonymous TLS with one of those certificates, "server" or "stranger". */
const char *broker_tls_settings(const char *name);
/* A file for Mosquitto's password_file. The users, with spaces between them, share the password. */
const char *broker_make_passwords(const char *users, const char *password);

struct test_client {
    int fd;
    bool v5;
};

/* For sending, only topic and payload are needed. What is received lives until client_forget. */
struct test_message {
    const char *topic, *payload;
    size_t n_bytes; /* 0: up to the payload's NUL */
    bool retained;
    const char *response_topic, *correlation;
    size_t n_correlation_bytes;
    uint32_t expiry_s;
    bool is_at_most_once; /* to send it at QoS 0, and not 1 */
    int qos;              /* as received */
    json_t *json;         /* as received; NULL if the payload is not JSON */
};

/* Connects to the first port and, unless the filter is NULL, subscribes. */
struct test_client client_open(const struct test_broker *broker, bool v5, const char *filter);
/* The same on the second port, with MQTT 5 and a login. */
struct test_client client_log_in(const struct test_broker *broker, const char *user, const char *password,
                                 const char *filter);
/* No message may be on its way to this client. */
void client_subscribe(struct test_client *client, const char *filter);
void client_close(struct test_client *client);
void client_send(struct test_client *client, const struct test_message *message);
void client_publish(struct test_client *client, const char *topic, const char *payload);
struct test_message client_receive(struct test_client *client);
/* Frees all that any client has received. */
void client_forget(void);
/* Passes over messages on other topics. */
struct test_message client_await(struct test_client *client, const char *topic);

/* The value at a path such as "error.code" in a received message. Each fails the test if there is none of its
 * type, except message_find, which returns NULL. */
json_t *message_find(const struct test_message *message, const char *path);
const char *message_string(const struct test_message *message, const char *path);
double message_number(const struct test_message *message, const char *path);

#endif
