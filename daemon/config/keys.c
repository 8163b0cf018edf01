/* Every key of the configuration, with its type, bounds and default, and how a text becomes its value. */
#include "daemon/config/keys.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/config/task.h"
#include "daemon/mqtt/topic.h"
#include "daemon/mqtt/url.h"
#include "daemon/util/units.h"

#define HOUR_MS 3600e3
#define AT(member) .offset = offsetof(struct config, member)

struct config_string {
    struct config_string *next;
    char text[];
};

int key_check_level(const char *text, struct error *err)
{
    const char *fault = topic_level_fault(text, strlen(text));
    return fault ? error_set(err, ERR_INVALID, "must be usable as one topic level, but %s", fault) : 0;
}

static int check_topic_start(const char *text, struct error *err)
{
    const char *fault = text[0] == '$' ? "starts with $, as only the broker's own topics do"
                                       : topic_fault(text, strlen(text));
    return fault ? error_set(err, ERR_INVALID, "must be the start of a topic, but %s", fault) : 0;
}

static int check_prefix(const char *text, struct error *err)
{
    size_t n_levels = 1;
    for (const char *c = text; *c; c++)
        n_levels += *c == '/';
    if (n_levels > 16)
        return error_set(err, ERR_INVALID, "must not have more than 16 levels");
    if (text[strlen(text) - 1] == '/')
        return error_set(err, ERR_INVALID, "must not end with a slash");
    return check_topic_start(text, err);
}

static int check_response_prefix(const char *text, struct error *err)
{
    for (const char *brace = strchr(text, '{'); brace; brace = strchr(brace + 1, '{')) {
        if (strncmp(brace, "{client}", 8) != 0 && strncmp(brace, "{node}", 6) != 0)
            return error_set(err, ERR_INVALID, "may hold {client} and {node}, but no other braces");
    }
    if (strcmp(text, "{client}") == 0 || strcmp(text, "{client}/") == 0)
        return error_set(err, ERR_INVALID, "would allow every topic, since a requester chooses its own name");
    return check_topic_start(text, err);
}

static int check_chat_format(const char *text, struct error *err)
{
    char names[256] = "auto";
    for (size_t i = 0; engine_chat_format_name(i); i++) {
        if (strcmp(text, engine_chat_format_name(i)) == 0)
            return 0;
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, ", %s", engine_chat_format_name(i));
    }
    return error_set(err, ERR_INVALID, "must be one of %s", names);
}

static int check_kv_type(const char *text, struct error *err)
{
    bool known = strcasecmp(text, "f16") == 0 || strcasecmp(text, "q8_0") == 0;
    return known ? 0 : error_set(err, ERR_INVALID, "must be f16 or q8_0");
}

/* The keys under `generation` follow these; they are generation_fields. */
static const struct field fields[] = {
    { "node", FIELD_TEXT, AT(node), .min = 1, .max = TOPIC_MAX_LEVEL_BYTES, .check = key_check_level },
    { "model", .type = FIELD_SECTION },
    { "model.path", FIELD_PATH, AT(model.path), .min = 1, .max = PATH_MAX },
    { "model.context", FIELD_INTEGER, AT(model.context), .min = 16, .max = 1 << 20, .automatic = true },
    { "model.threads", FIELD_INTEGER, AT(model.n_threads), .min = 1, .max = ENGINE_MAX_THREADS,
      .automatic = true },
    { "model.kv_type", FIELD_TEXT, AT(model.kv_type), .max = 64, .check = check_kv_type },
    { "model.chat_format", FIELD_TEXT, AT(model.chat_format), .max = 64, .automatic = true,
      .check = check_chat_format },
    { "memory", .type = FIELD_SECTION },
    { "memory.limit", FIELD_SIZE, AT(memory.limit_bytes), .min = MIB, .max = 64 * MIB * MIB,
      .automatic = true },
    { "memory.lock", FIELD_FLAG, AT(memory.lock) },
    { "mqtt", .type = FIELD_SECTION },
    { "mqtt.broker", FIELD_BROKER, AT(mqtt.broker) },
    { "mqtt.version", FIELD_VERSION, AT(mqtt.version), .automatic = true },
    { "mqtt.prefix", FIELD_TEXT, AT(prefix), .min = 1, .max = 256, .check = check_prefix },
    { "mqtt.client_id", FIELD_TEXT, AT(mqtt.client_id), .min = 1, .max = 256 },
    { "mqtt.keepalive", FIELD_DURATION, AT(mqtt.keepalive_ms), .min = 1000, .max = 18 * HOUR_MS },
    { "mqtt.max_reconnect_delay", FIELD_DURATION, AT(mqtt.max_delay_ms), .min = 10, .max = HOUR_MS },
    { "mqtt.pool", FIELD_TEXT, AT(pool), .min = 1, .max = TOPIC_MAX_LEVEL_BYTES, .check = key_check_level },
    { "mqtt.username", FIELD_TEXT, AT(mqtt.username), .min = 1, .max = 4096 },
    { "mqtt.password_file", FIELD_PATH, AT(mqtt.password_file), .min = 1, .max = PATH_MAX },
    { "mqtt.tls", .type = FIELD_SECTION },
    { "mqtt.tls.ca_file", FIELD_PATH, AT(mqtt.ca_file), .min = 1, .max = PATH_MAX },
    { "mqtt.tls.cert_file", FIELD_PATH, AT(mqtt.cert_file), .min = 1, .max = PATH_MAX },
    { "mqtt.tls.key_file", FIELD_PATH, AT(mqtt.key_file), .min = 1, .max = PATH_MAX },
    { "mqtt.response_prefixes", FIELD_LIST, AT(response_prefixes), .min = 1, .max = 256,
      .check = check_response_prefix },
    { "queue", .type = FIELD_SECTION },
    { "queue.parallel", FIELD_INTEGER, AT(queue.n_parallel), .min = 1, .max = ENGINE_MAX_PARALLEL },
    { "queue.max_waiting", FIELD_INTEGER, AT(queue.max_waiting), .max = 4096 },
    { "queue.max_request_size", FIELD_SIZE, AT(queue.max_request_bytes), .min = 256, .max = 16 * MIB },
    { "queue.timeout", FIELD_DURATION, AT(queue.timeout_ms), .min = 1, .max = 30 * 24 * HOUR_MS },
    { "queue.retry_window", FIELD_DURATION, AT(queue.retry_window_ms), .max = 24 * HOUR_MS },
    { "telemetry", .type = FIELD_SECTION },
    { "telemetry.interval", FIELD_DURATION, AT(telemetry_interval_ms), .min = 50, .max = 24 * HOUR_MS },
    { "tasks", .type = FIELD_SECTION },
    { "generation", .type = FIELD_SECTION },
};

#define N_KEYS (COUNT_OF(fields) + N_GENERATION_FIELDS)
_Static_assert(N_KEYS <= CONFIG_MAX_KEYS, "config.lines has an entry for each key");

static const struct config defaults = {
    .model.kv_type = "f16",
    .mqtt = { .broker = "tcp://127.0.0.1:1883", .keepalive_ms = 30000, .max_delay_ms = 5000 },
    .prefix = "slm",
    .generation = { .max_tokens = 256,
                    .temperature = -1,
                    .top_k = -1,
                    .top_p = -1,
                    .min_p = -1,
                    .repeat_penalty = -1,
                    .seed = 42,
                    .stream = true,
                    .speculate = true },
    .queue = { .n_parallel = 4,
               .max_waiting = 64,
               .max_request_bytes = 256 * KIB,
               .timeout_ms = 600000,
               .retry_window_ms = 60000 },
    .telemetry_interval_ms = 10000,
};

const char *config_keep(struct config *config, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    size_t size = (size_t)vsnprintf(NULL, 0, fmt, args) + 1;
    va_end(args);
    struct config_string *string = malloc(sizeof *string + size);
    if (!string)
        return NULL;
    va_start(args, fmt);
    vsnprintf(string->text, size, fmt, args);
    va_end(args);
    string->next = config->strings;
    config->strings = string;
    return string->text;
}

void config_free(struct config *config)
{
    free(config->tasks);
    json_decref(config->trees);
    config->tasks = NULL;
    config->trees = NULL;
    while (config->strings) {
        struct config_string *next = config->strings->next;
        free(config->strings);
        config->strings = next;
    }
}

size_t config_bytes(const struct config *config)
{
    size_t n_bytes = sizeof *config + sizeof *config->tasks + config->json_bytes;
    for (const struct config_string *string = config->strings; string; string = string->next)
        n_bytes += strlen(string->text) + 4 * sizeof(void *); /* with malloc's overhead */
    return n_bytes;
}

int key_set_defaults(struct config *config, struct error *err)
{
    char host[HOST_NAME_MAX + 1] = "";
    bool usable = gethostname(host, sizeof host) == 0 && !topic_level_fault(host, strlen(host));
    *config = defaults;
    config->node = config_keep(config, "%s", usable ? host : "localhost");
    config->tasks = calloc(1, sizeof *config->tasks);
    return config->node && config->tasks ? 0 : error_set(err, ERR_MEMORY, "out of memory");
}

size_t key_count(void)
{
    return N_KEYS;
}

struct key key_at(size_t index)
{
    bool is_generation = index >= COUNT_OF(fields);
    struct key key = { .index = index };
    key.field = is_generation ? &generation_fields[index - COUNT_OF(fields)] : &fields[index];
    key.offset = key.field->offset + (is_generation ? offsetof(struct config, generation) : 0);
    snprintf(key.name, sizeof key.name, "%s%s", is_generation ? "generation." : "", key.field->name);
    return key;
}

/* The edits that turn a into b, ignoring case; swapping two neighbours is one. b is part of a known key. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t n = strlen(b), rows[3][KEY_MAX_NAME] = { 0 }, i = 0;
    for (size_t j = 0; j <= n; j++)
        rows[0][j] = j;
    for (; a[i]; i++) {
        const size_t *second_last = rows[(i + 2) % 3], *last = rows[i % 3];
        size_t *row = rows[(i + 1) % 3];
        row[0] = i + 1;
        for (size_t j = 1; j <= n; j++) {
            size_t replaced = last[j - 1] + (tolower((unsigned char)a[i]) != b[j - 1]);
            row[j] = min_size(replaced, min_size(last[j], row[j - 1]) + 1);
            if (i > 0 && j > 1 && a[i] == b[j - 2] && a[i - 1] == b[j - 1])
                row[j] = min_size(row[j], second_last[j - 2] + 1);
        }
    }
    return rows[i % 3][n];
}

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

size_t key_distance(const char *name, const char *known)
{
    const char *part = last_part(name), *known_part = last_part(known);
    size_t n_section_bytes = (size_t)(part - name);
    bool same_section =
        n_section_bytes == (size_t)(known_part - known) && strncmp(name, known, n_section_bytes) == 0;
    size_t distance = edit_distance(part, known_part);
    if (strlen(part) >= 3 && (strstr(known_part, part) || strstr(part, known_part)))
        distance = min_size(distance, 2);
    return same_section ? 2 * distance : 3 * distance + 1;
}

int key_find(struct key *key, const char *name, struct error *err)
{
    size_t nearest = 0, least = SIZE_MAX;
    for (size_t i = 0; i < N_KEYS; i++) {
        *key = key_at(i);
        if (strcmp(name, key->name) == 0)
            return 0;
        size_t distance = key_distance(name, key->name);
        if (distance < least) {
            least = distance;
            nearest = i;
        }
    }
    *key = key_at(nearest);
    return error_set(err, ERR_INVALID, "unknown key; the nearest known key is %s", key->name);
}

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words && strcasecmp(text, *words) != 0)
        words++;
    return *words != NULL;
}

static int set_flag(bool *flag, const char *text, struct error *err)
{
    *flag = is_one_of(text, (const char *[]){ "true", "yes", "on", NULL });
    if (*flag || is_one_of(text, (const char *[]){ "false", "no", "off", NULL }))
        return 0;
    return error_set(err, ERR_INVALID, "must be true or false, not '%.40s'", text);
}

static int set_version(int64_t *version, const char *text, struct error *err)
{
    if (is_one_of(text, (const char *[]){ "5", "5.0", NULL }))
        *version = MQTT_5;
    else if (is_one_of(text, (const char *[]){ "3.1.1", "311", NULL }))
        *version = MQTT_3_1_1;
    else
        return error_set(err, ERR_INVALID, "must be auto, 5 or 3.1.1, not '%.40s'", text);
    return 0;
}

static int set_number(const struct field *field, void *target, const char *text, struct error *err)
{
    static const struct {
        const struct unit *units;
        const char *description;
    } kinds[] = {
        [FIELD_INTEGER] = { NULL, "a whole number" },
        [FIELD_REAL] = { NULL, "a number such as 0.5" },
        [FIELD_SIZE] = { size_units, "a size such as 768MiB or 1.5 GB" },
        [FIELD_DURATION] = { duration_units, "a duration such as 500ms, 10s or 2min" },
    };
    double value;
    if (!units_parse(kinds[field->type].units, text, &value) ||
        (field->type == FIELD_INTEGER && value != floor(value)))
        return error_set(err, ERR_INVALID, "must be %s%s, not '%.40s'", field->automatic ? "auto or " : "",
                         kinds[field->type].description, text);
    if (field_check_number(field, value, err))
        return -1;
    if (field->type == FIELD_REAL)
        *(double *)target = value;
    else
        *(int64_t *)target = llround(value);
    return 0;
}

/* For a login's files. A relative one is a credential, if the service manager has handed over such a one. */
static bool find_credential(const char **text, char path[PATH_MAX])
{
    static const char *const spellings[] = { "$CREDENTIALS_DIRECTORY/", "${CREDENTIALS_DIRECTORY}/" };
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        *text += strncmp(*text, spellings[i], strlen(spellings[i])) == 0 ? strlen(spellings[i]) : 0;
    const char *directory = getenv("CREDENTIALS_DIRECTORY");
    return directory && **text != '/' && snprintf(path, PATH_MAX, "%s/%s", directory, *text) < PATH_MAX &&
           access(path, F_OK) == 0;
}

static int set_text(struct config *config, const struct field *field, const char **target, const char *text,
                    const char *file, struct error *err)
{
    char url[BROKER_MAX_URL];
    if (field->type == FIELD_BROKER ? broker_parse_url(text, url, err) : field_check_text(field, text, err))
        return -1;
    char credential[PATH_MAX];
    if (field->type == FIELD_PATH && strncmp(field->name, "mqtt.", 5) == 0 &&
        find_credential(&text, credential))
        text = credential;
    const char *slash = file ? strrchr(file, '/') : NULL;
    if (field->type == FIELD_PATH && text[0] != '/' && slash)
        *target = config_keep(config, "%.*s/%s", (int)(slash - file), file, text);
    else
        *target = config_keep(config, "%s", field->type == FIELD_BROKER ? url : text);
    return *target ? 0 : error_set(err, ERR_MEMORY, "out of memory");
}

static int add_to_list(struct config *config, const struct field *field, struct string_list *list,
                       const char *text, struct error *err)
{
    if (list->n_items == CONFIG_MAX_LIST)
        return error_set(err, ERR_INVALID, "must not have more than %d entries", CONFIG_MAX_LIST);
    if (set_text(config, field, &list->items[list->n_items], text, NULL, err))
        return -1;
    list->n_items++;
    return 0;
}

int key_store(struct config *config, const struct field *field, void *target, const char *value,
              const char *file, struct error *err)
{
    if (field->automatic && strcasecmp(value, "auto") == 0) {
        if (field->type == FIELD_TEXT)
            *(const char **)target = NULL;
        else
            *(int64_t *)target = 0;
        return 0;
    }
    switch (field->type) {
    case FIELD_FLAG:
        return set_flag(target, value, err);
    case FIELD_VERSION:
        return set_version(target, value, err);
    case FIELD_INTEGER:
    case FIELD_REAL:
    case FIELD_SIZE:
    case FIELD_DURATION:
        return set_number(field, target, value, err);
    case FIELD_TEXT:
    case FIELD_PATH:
    case FIELD_BROKER:
        return set_text(config, field, target, value, file, err);
    case FIELD_LIST:
        return add_to_list(config, field, target, value, err);
    default:
        return error_set(err, ERR_INVALID,
                         "is a section: its keys go on indented lines below it, as `key: value`");
    }
}
