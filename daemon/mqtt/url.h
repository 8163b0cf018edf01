/* The broker's address and what it takes to log in there. */
#ifndef SLMD_MQTT_URL_H
#define SLMD_MQTT_URL_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define BROKER_MAX_URL 512
#define BROKER_MAX_PASSWORD 8192 /* room for a signed token */

enum mqtt_version { MQTT_AUTO = 0, MQTT_3_1_1 = 4, MQTT_5 = 5 };

struct mqtt_settings {
    const char *broker;    /* as paho wants it: tcp://, ssl://, ws:// or wss://, with a port */
    const char *client_id; /* NULL: the caller's own choice */
    const char *username, *password_file;
    const char *ca_file, *cert_file, *key_file;
    int64_t version;          /* enum mqtt_version */
    int64_t max_packet_bytes; /* the broker's limit; 0: as it announces */
    bool may_retain;          /* and leave a will */
    int64_t keepalive_ms;
    int64_t session_expiry_ms; /* 0: a clean session. Under 3.1.1 any other leaves the time to the broker */
    int64_t max_delay_ms;      /* between the daemon's attempts to connect */
};

/* Turns any accepted form into the one of struct mqtt_settings. An error never quotes the text, which may
 * hold a password. */
int broker_parse_url(const char *text, char url[BROKER_MAX_URL], struct error *err);
/* The URL without its path and query, which may hold a token. Returns `name`. */
const char *broker_name(const char *url, char name[BROKER_MAX_URL]);
bool broker_uses_tls(const char *url);
bool broker_uses_websocket(const char *url);
/* Whether it is an address of AWS IoT Core, which says nothing of how it departs from the standard. */
bool broker_is_aws(const char *url);

/* Checks that the settings agree (ERR_SETTING) and that their files can be read (ERR_IO), and fetches the
 * password, if there is one. An error's text starts with the key that it blames. */
int broker_check_login(const struct mqtt_settings *settings, char password[BROKER_MAX_PASSWORD],
                       struct error *err);

#endif
