/* Reading a broker's URL, and checking the login before any connection is tried. */
#include "daemon/mqtt/url.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/bom.h"
#include "base/util.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

static const struct scheme {
    const char *written, *canonical;
    long default_port;
} schemes[] = {
    { "tcp://", "tcp://", 1883 },   { "mqtt://", "tcp://", 1883 }, { "ssl://", "ssl://", 8883 },
    { "mqtts://", "ssl://", 8883 }, { "tls://", "ssl://", 8883 },  { "ws://", "ws://", 80 },
    { "wss://", "wss://", 443 },
};

/* Moves *text past its scheme, if it has one. */
static const struct scheme *take_scheme(const char **text)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        size_t n_bytes = strlen(schemes[i].written);
        if (strncasecmp(*text, schemes[i].written, n_bytes) == 0) {
            *text += n_bytes;
            return &schemes[i];
        }
    }
    return strstr(*text, "://") ? NULL : &schemes[0];
}

/* A name, an IPv4 address, or an IPv6 address in brackets; 0 if there is none. */
static size_t host_length(const char *text)
{
    if (text[0] != '[')
        return strspn(text, HOST_CHARACTERS);
    size_t n_inside = strspn(text + 1, HOST_CHARACTERS ":%");
    return n_inside > 0 && text[1 + n_inside] == ']' ? n_inside + 2 : 0;
}

int broker_parse_url(const char *text, char url[BROKER_MAX_URL], struct error *err)
{
    const struct scheme *scheme = take_scheme(&text);
    if (!scheme)
        return error_set(
            err, ERR_INVALID,
            "must start with tcp://, mqtt://, ssl://, mqtts://, ws:// or wss://, or be host:port");
    if (strchr(text, '@'))
        return error_set(err, ERR_INVALID, "must not hold a login; use mqtt.username and mqtt.password_file");
    size_t n_host_bytes = host_length(text);
    if (n_host_bytes == 0)
        return error_set(err, ERR_INVALID, "names no host (an IPv6 address goes in brackets)");

    const char *rest = text + n_host_bytes;
    long port = scheme->default_port;
    if (*rest == ':') {
        size_t n_digits = strspn(rest + 1, "0123456789");
        port = n_digits > 0 ? strtol(rest + 1, NULL, 10) : 0;
        rest += 1 + n_digits;
    }
    if (port < 1 || port > 65535)
        return error_set(err, ERR_INVALID, "must have a port from 1 to 65535");
    bool has_path = *rest == '/' && broker_uses_websocket(scheme->canonical);
    if (!has_path && *rest && strcmp(rest, "/") != 0)
        return error_set(err, ERR_INVALID, "has something after its host and port");
    if (snprintf(url, BROKER_MAX_URL, "%s%.*s:%ld%s", scheme->canonical, (int)n_host_bytes, text, port,
                 has_path ? rest : "") >= BROKER_MAX_URL)
        return error_set(err, ERR_INVALID, "is too long");
    return 0;
}

const char *broker_name(const char *url, char name[BROKER_MAX_URL])
{
    const char *host = strstr(url, "://") + 3;
    snprintf(name, BROKER_MAX_URL, "%.*s", (int)(host + strcspn(host, "/") - url), url);
    return name;
}

bool broker_uses_tls(const char *url)
{
    return strncmp(url, "ssl:", 4) == 0 || strncmp(url, "wss:", 4) == 0;
}

bool broker_is_aws(const char *url)
{
    char name[BROKER_MAX_URL];
    return fnmatch("*.*iot.*.amazonaws.com*", broker_name(url, name), FNM_CASEFOLD) == 0;
}

bool broker_uses_websocket(const char *url)
{
    return strncmp(url, "ws", 2) == 0;
}

/* Up to size - 1 bytes of the file, with a NUL after them. With is_text, they must hold no other. */
static int read_start(const char *key, const char *path, char *text, size_t size, bool is_text,
                      struct error *err)
{
    FILE *file = fopen(path, "rbe");
    size_t n_bytes = file ? fread(text, 1, size - 1, file) : 0;
    int result = 0;
    if (!file || ferror(file))
        result = error_set_blame(err, ERR_IO, key, "cannot read %s: %s", path, strerror(errno));
    else if (n_bytes == 0)
        result = error_set_blame(err, ERR_IO, key, "%s is empty", path);
    else if (is_text && memchr(text, '\0', n_bytes))
        result = error_set_blame(err, ERR_IO, key, "%s is UTF-16 or not text; save it as UTF-8", path);
    text[n_bytes] = '\0';
    if (file)
        fclose(file);
    return result;
}

/* The file's first line, without what editors put around it. */
static int read_password(const char *path, char password[BROKER_MAX_PASSWORD], struct error *err)
{
    if (read_start("mqtt.password_file", path, password, BROKER_MAX_PASSWORD, true, err))
        return -1;
    size_t end = strcspn(password, "\r\n");
    if (end == BROKER_MAX_PASSWORD - 1)
        return error_set_blame(err, ERR_IO, "mqtt.password_file", "the first line of %s is too long", path);
    password[end] = '\0';
    size_t start = bom_bytes(password, end);
    if (start == end)
        return error_set_blame(err, ERR_IO, "mqtt.password_file", "the first line of %s is empty", path);
    memmove(password, password + start, end - start + 1);
    return 0;
}

static int check_tls_file(const char *url, const char *key, const char *path, struct error *err)
{
    if (!path)
        return 0;
    char name[BROKER_MAX_URL];
    if (!broker_uses_tls(url))
        return error_set_blame(err, ERR_SETTING, key,
                               "is set, but %s is not encrypted; write ssl:// or wss://",
                               broker_name(url, name));
    char start[2];
    return read_start(key, path, start, sizeof start, false, err);
}

int broker_check_login(const struct mqtt_settings *settings, char password[BROKER_MAX_PASSWORD],
                       struct error *err)
{
    if (settings->password_file && !settings->username)
        return error_set_blame(err, ERR_SETTING, "mqtt.password_file", "needs mqtt.username too");
    if (settings->key_file && !settings->cert_file)
        return error_set_blame(err, ERR_SETTING, "mqtt.tls.key_file", "needs mqtt.tls.cert_file too");
    if (check_tls_file(settings->broker, "mqtt.tls.ca_file", settings->ca_file, err) ||
        check_tls_file(settings->broker, "mqtt.tls.cert_file", settings->cert_file, err) ||
        check_tls_file(settings->broker, "mqtt.tls.key_file", settings->key_file, err))
        return -1;
    return settings->password_file ? read_password(settings->password_file, password, err) : 0;
}
