/* The keys of the configuration with their defaults, loading a file, and comparing two configurations. */
#include "daemon/config/config.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/config/keys.h"
#include "daemon/config/task.h"
#include "daemon/mqtt/topic.h"

#define MAX_FILE_BYTES (128 * KIB)
#define HOUR_MS 3600e3
#define AT(member) .offset = offsetof(struct config, member)
/* For the keys that name the daemon, make its connection, or size the queue. */
#define FIXED .needs_restart = true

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

/* Which also keeps it from replacing a file of another kind. */
static int check_textfile(const char *text, struct error *err)
{
    return ends_with(text, ".prom")
               ? 0
               : error_set(err, ERR_INVALID, "must end in .prom, or node_exporter passes over it");
}

static int check_response_prefix(const char *text, struct error *err)
{
    for (const char *brace = strchr(text, '{'); brace; brace = strchr(brace + 1, '{')) {
        if (!starts_with(brace, "{client}") && !starts_with(brace, "{node}"))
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
        list_append(names, sizeof names, engine_chat_format_name(i));
    }
    return error_set(err, ERR_INVALID, "must be one of %s", names);
}

static int check_kv_type(const char *text, struct error *err)
{
    bool known = strcasecmp(text, "f16") == 0 || strcasecmp(text, "q8_0") == 0;
    return known ? 0 : error_set(err, ERR_INVALID, "must be f16 or q8_0");
}

/* As MQTT and all its clients count the keepalive. */
static const struct unit bare_seconds[] = { { "", 1000 }, { NULL, 0 } };
static const struct choices versions = {
    "auto, 5 or 3.1.1",
    { { "auto", 0 }, { "5", MQTT_5 }, { "5.0", MQTT_5 }, { "3.1.1", MQTT_3_1_1 }, { "311", MQTT_3_1_1 } }
};

static const struct field keys[] = {
    { "node", FIELD_TEXT, AT(node), .min = 1, .max = TOPIC_MAX_LEVEL_BYTES, .check = key_check_level, FIXED },
    { "model", .type = FIELD_SECTION },
    { "model.path", FIELD_PATH, AT(model.path), .other_names = "file name", .min = 1, .max = PATH_MAX },
    { "model.context", FIELD_INTEGER, AT(model.context), .min = 16, .max = 1 << 20, .units = token_units,
      .other_names = "n_ctx num_ctx ctx_size", .automatic = true },
    { "model.threads", FIELD_INTEGER, AT(model.n_threads), .min = 1, .max = ENGINE_MAX_THREADS,
      .automatic = true },
    { "model.kv_type", FIELD_TEXT, AT(model.kv_type), .max = 64, .check = check_kv_type },
    { "model.chat_format", FIELD_TEXT, AT(model.chat_format), .max = 64, .automatic = true,
      .check = check_chat_format },
    { "memory", .type = FIELD_SECTION },
    { "memory.limit", FIELD_SIZE, AT(memory.limit_bytes), .min = MIB, .max = 64 * MIB * MIB,
      .automatic = true },
    { "memory.lock", FIELD_FLAG, AT(memory.lock) },
    { "search", .type = FIELD_SECTION },
    { "search.encoder", FIELD_PATH, AT(search.encoder), .other_names = "embedder", .min = 1,
      .max = PATH_MAX },
    { "search.reranker", FIELD_PATH, AT(search.reranker), .min = 1, .max = PATH_MAX },
    { "mqtt", .type = FIELD_SECTION },
    { "mqtt.broker", FIELD_BROKER, AT(mqtt.broker),
      .other_names = "host hostname port server address url uri",
      .advice = "which takes host and port, as in tcp://host:1883", FIXED },
    { "mqtt.version", FIELD_CHOICE, AT(mqtt.version), .choices = &versions, FIXED },
    { "mqtt.prefix", FIELD_TEXT, AT(prefix), .min = 1, .max = 256, .check = check_prefix, FIXED },
    { "mqtt.client_id", FIELD_TEXT, AT(mqtt.client_id), .min = 1, .max = 256, FIXED },
    { "mqtt.keepalive", FIELD_DURATION, AT(mqtt.keepalive_ms), .min = 1000, .max = 18 * HOUR_MS,
      .units = bare_seconds, FIXED },
    { "mqtt.max_reconnect_delay", FIELD_DURATION, AT(mqtt.max_delay_ms), .min = 10, .max = HOUR_MS, FIXED },
    { "mqtt.retain", FIELD_FLAG, AT(mqtt.may_retain), FIXED },
    { "mqtt.max_packet_size", FIELD_SIZE, AT(mqtt.max_packet_bytes), .min = 512, .max = 256 * MIB, FIXED },
    { "mqtt.session_expiry", FIELD_DURATION, AT(state.session_expiry_ms), .max = 365 * 24 * HOUR_MS, FIXED },
    { "mqtt.pool", FIELD_TEXT, AT(pool), .min = 1, .max = TOPIC_MAX_LEVEL_BYTES, .check = key_check_level,
      FIXED },
    { "mqtt.username", FIELD_TEXT, AT(mqtt.username), .min = 1, .max = 4096, FIXED },
    { "mqtt.password_file", FIELD_PATH, AT(mqtt.password_file), .min = 1, .max = PATH_MAX, FIXED,
      .is_credential = true },
    { "mqtt.tls", .type = FIELD_SECTION },
    { "mqtt.tls.ca_file", FIELD_PATH, AT(mqtt.ca_file), .min = 1, .max = PATH_MAX, FIXED,
      .is_credential = true },
    { "mqtt.tls.cert_file", FIELD_PATH, AT(mqtt.cert_file), .min = 1, .max = PATH_MAX, FIXED,
      .is_credential = true },
    { "mqtt.tls.key_file", FIELD_PATH, AT(mqtt.key_file), .min = 1, .max = PATH_MAX, FIXED,
      .is_credential = true },
    { "mqtt.response_prefixes", FIELD_LIST, AT(response_prefixes), .min = 1, .max = 256,
      .check = check_response_prefix, .holds_names = true },
    { "queue", .type = FIELD_SECTION },
    { "queue.parallel", FIELD_INTEGER, AT(queue.n_parallel), .min = 1, .max = ENGINE_MAX_PARALLEL, FIXED },
    { "queue.max_waiting", FIELD_INTEGER, AT(queue.max_waiting), .max = 4096, FIXED },
    { "queue.max_request_size", FIELD_SIZE, AT(queue.max_request_bytes), .min = 256, .max = 16 * MIB, FIXED },
    { "queue.timeout", FIELD_DURATION, AT(queue.timeout_ms), .min = 1, .max = 30 * 24 * HOUR_MS },
    { "queue.retry_window", FIELD_DURATION, AT(queue.retry_window_ms), .max = 24 * HOUR_MS, FIXED },
    { "state", .type = FIELD_SECTION },
    { "state.directory", FIELD_PATH, AT(state.directory), .min = 1, .max = PATH_MAX, .may_be_none = true,
      .other_names = "path dir", FIXED },
    { "state.max_size", FIELD_SIZE, AT(state.max_bytes), .min = 64 * KIB, .max = MIB * MIB, FIXED },
    { "telemetry", .type = FIELD_SECTION },
    { "telemetry.interval", FIELD_DURATION, AT(telemetry_interval_ms), .min = 50, .max = 24 * HOUR_MS },
    { "telemetry.textfile", FIELD_PATH, AT(telemetry_textfile), .min = 1, .max = PATH_MAX,
      .check = check_textfile, FIXED },
    { "tasks", .type = FIELD_TASKS },
    { "generation", .type = FIELD_SECTION },
    { "generation.task", FIELD_TEXT, AT(generation.task), .min = 1, .max = TOPIC_MAX_LEVEL_BYTES },
    GENERATION_FIELDS("generation.", offsetof(struct config, generation)),
    { 0 },
};
_Static_assert(COUNT_OF(keys) <= CONFIG_MAX_KEYS, "config.lines has an entry for each key");

static const struct config defaults = {
    .model.kv_type = "f16",
    .mqtt = { .broker = "tcp://127.0.0.1:1883",
              .may_retain = true,
              .keepalive_ms = 30000,
              .max_delay_ms = 5000 },
    .prefix = "slm",
    .generation = { .max_tokens = 256,
                    .temperature = -1,
                    .top_k = -1,
                    .top_p = -1,
                    .min_p = -1,
                    .repeat_penalty = -1,
                    .seed = 42,
                    .stream = true,
                    .speculate = true,
                    .parallel_tool_calls = true },
    .queue = { .n_parallel = 4,
               .max_waiting = 64,
               .max_request_bytes = 256 * KIB,
               .timeout_ms = 600000,
               .retry_window_ms = 60000 },
    .state = { .max_bytes = 64 * MIB, .session_expiry_ms = -1 },
    .telemetry_interval_ms = 10000,
};

static int set_defaults(struct config *config, struct error *err)
{
    *config = defaults;
    config->values = json_array();
    config->tasks = calloc(1, sizeof *config->tasks);
    if (!config->values || !config->tasks)
        return error_set(err, ERR_MEMORY, "out of memory");
    char host[HOST_NAME_MAX + 1] = "";
    bool usable = gethostname(host, sizeof host) == 0 && !topic_level_fault(host, strlen(host));
    return config_keep(config, &config->node, usable ? host : "localhost", err);
}

void config_free(struct config *config)
{
    tasks_free(config->tasks);
    json_decref(config->values);
    config->tasks = NULL;
    config->values = NULL;
}

/* With glibc's header and rounding. */
static size_t block_bytes(size_t n_bytes)
{
    return max_size(round_up(n_bytes + 8, 16), 32);
}

/* Jansson's structures on a 64-bit machine. The tables of arrays and objects start at 8 entries, and double.
 */
static size_t json_heap_bytes(json_t *value)
{
    size_t n_bytes = 0, n_entries = 8;
    while (n_entries < json_array_size(value) + json_object_size(value))
        n_entries *= 2;
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        n_bytes += block_bytes(56 + strlen(key) + 1) + json_heap_bytes(member);
    for (size_t i = 0; i < json_array_size(value); i++)
        n_bytes += json_heap_bytes(json_array_get(value, i));
    if (json_is_object(value))
        return n_bytes + block_bytes(72) + block_bytes(16 * n_entries);
    if (json_is_array(value))
        return n_bytes + block_bytes(40) + block_bytes(8 * n_entries);
    if (json_is_string(value))
        return block_bytes(32) + block_bytes(json_string_length(value) + 1);
    return json_is_number(value) ? block_bytes(24) : 0;
}

size_t config_bytes(const struct config *config)
{
    return sizeof *config + sizeof *config->tasks + config->tasks->n_condition_bytes +
           json_heap_bytes(config->values);
}

static bool is_text(const struct field *key)
{
    return key->type == FIELD_TEXT || key->type == FIELD_PATH || key->type == FIELD_BROKER;
}

static size_t number_bytes(const struct field *key)
{
    return key->type == FIELD_FLAG ? sizeof(bool) : sizeof(int64_t);
}

static void *value_of(const struct config *config, const struct field *key)
{
    return (char *)config + key->offset;
}

static bool is_same(const struct config *a, const struct config *b, const struct field *key)
{
    if (!is_text(key))
        return memcmp(value_of(a, key), value_of(b, key), number_bytes(key)) == 0;
    const char *x = *(const char **)value_of(a, key), *y = *(const char **)value_of(b, key);
    return x && y ? strcmp(x, y) == 0 : x == y;
}

bool config_same_section(const struct config *a, const struct config *b, const char *start)
{
    for (const struct field *key = keys; key->name; key++) {
        if (starts_with(key->name, start) && !is_same(a, b, key))
            return false;
    }
    return true;
}

int config_keep_fixed(struct config *config, const struct config *running, struct error *err)
{
    char names[1024] = "";
    for (const struct field *key = keys; key->name; key++) {
        if (!key->needs_restart || is_same(config, running, key))
            continue;
        list_append(names, sizeof names, key->name);
        const char **text = value_of(config, key);
        memcpy(value_of(config, key), value_of(running, key),
               is_text(key) ? sizeof *text : number_bytes(key));
        if (is_text(key) && *text && config_keep(config, text, *text, err))
            return -1;
    }
    return *names ? config_keep(config, &config->kept_keys, names, err) : 0;
}

int config_locate(const struct config *config, struct error *err)
{
    if (!config->file || !key_find(keys, err->key))
        return -1;
    return config_blame_line(config, key_line(keys, config->lines, err->key), err);
}

int config_locate_model(const struct config *config, struct error *err)
{
    char name[sizeof "model." + sizeof err->key];
    snprintf(name, sizeof name, "model.%s", err->key);
    if (key_find(keys, name))
        error_drop_key_prefix(err);
    error_blame(err, key_find(keys, name) ? name : "model.path");
    return config_locate(config, err);
}

static int settle_generation(struct config *config, struct error *err)
{
    struct generation *settings = &config->generation;
    if (generation_settle(settings, &(struct generation){ 0 }, err)) {
        error_blame(err, "generation");
        return config_locate(config, err);
    }
    settings->keeps_temperature = settings->temperature >= 0 && (settings->schema || settings->tools);
    return 0;
}

static int check_default_task(const struct config *config, struct error *err)
{
    const char *name = config->generation.task;
    const struct task *task = name ? task_call(config->tasks, name, NULL, err) : NULL;
    if (!name || (task && (task->is_public || task->clients.n_items > 0)))
        return 0;
    if (task)
        error_format(err, ERR_INVALID, "nobody may call task %s; name its callers under clients", name);
    error_blame(err, "generation.task");
    return config_locate(config, err);
}

/* systemd's directory for the unit, else the user's own, by the XDG Base Directory Specification. */
static int settle_state(struct config *config, const char *node, struct error *err)
{
    const char *of_unit = getenv("STATE_DIRECTORY"), *of_user = getenv("XDG_STATE_HOME"),
               *home = getenv("HOME");
    char path[PATH_MAX];
    if (of_unit && *of_unit)
        snprintf(path, sizeof path, "%.*s", (int)strcspn(of_unit, ":"), of_unit);
    else if (of_user && *of_user == '/')
        snprintf(path, sizeof path, "%s/slmd/%s", of_user, node);
    else
        snprintf(path, sizeof path, "%s/.local/state/slmd/%s", home ? home : ".", node);
    config->state.is_default = !config->state.directory;
    if (config->state.is_default && config_keep(config, &config->state.directory, path, err))
        return -1;
    if (!*config->state.directory)
        config->state.directory = NULL;
    /* The broker would go on handing a pool's requests to a member that is away. */
    if (config->state.session_expiry_ms < 0)
        config->state.session_expiry_ms =
            config->state.directory && !config->pool ? (int64_t)(24 * HOUR_MS) : 0;
    return 0;
}

/* The tasks are read last, since they build on the rest. */
static int read_root(struct config *config, const struct config *running, const struct yaml_node *root,
                     struct error *err)
{
    if (root->kind != NODE_MAP) {
        error_format(err, ERR_INVALID, "expected `key: value` lines, with a space after the colon");
        return config_blame_line(config, root->line, err);
    }
    if (keys_read(config, &(struct key_target){ keys, config, config->lines, "" }, root, err) ||
        settle_state(config, (running ? running : config)->node, err) ||
        (running && config_keep_fixed(config, running, err)) || settle_generation(config, err))
        return -1;
    FOR_EACH_KEY (key, root) {
        if (strcmp(key->text, "tasks") == 0 && key->next->kind == NODE_MAP &&
            tasks_read(config, key->next, yaml_digest(root, "generation"), err))
            return -1;
    }
    return check_default_task(config, err);
}

/* Text pasted from a web page or a word processor has these, and no editor shows them. After a key, one makes
 * the next line fail, or the section's line above. */
static void point_out_no_break_space(const char *text, size_t n_bytes, struct error *err)
{
    size_t blamed_line = err->line, found_line = 0;
    for (size_t i = 0, line = 1; i + 1 < n_bytes && line <= blamed_line + 1; line += text[i++] == '\n') {
        if (line + 1 >= blamed_line && memcmp(text + i, NO_BREAK_SPACE, 2) == 0)
            found_line = line;
    }
    size_t used = strlen(err->text);
    if (found_line)
        snprintf(err->text + used, sizeof err->text - used,
                 " (line %zu holds a no-break space, which YAML reads as a letter)", found_line);
}

static int read_text(struct config *config, const struct config *running, const char *text, size_t n_bytes,
                     struct error *err)
{
    struct yaml_tree tree;
    int result = 0;
    if (yaml_tree_parse(&tree, text, n_bytes, err))
        result = config_blame_line(config, err->line, err);
    else if (tree.root)
        result = read_root(config, running, tree.root, err);
    yaml_tree_free(&tree);
    if (result)
        point_out_no_break_space(text, n_bytes, err);
    return result;
}

static int read_file(struct config *config, const struct config *running, struct error *err)
{
    char *text = malloc(MAX_FILE_BYTES + 1);
    FILE *file = text ? fopen(config->file, "rbe") : NULL;
    size_t n_bytes = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    int result;
    if (!file || ferror(file))
        result = error_set(err, ERR_IO, "cannot read %s: %s", config->file, strerror(errno));
    else if (n_bytes > MAX_FILE_BYTES)
        result = error_set(err, ERR_INVALID, "%s: larger than 128 KiB, so not a configuration", config->file);
    else
        result = read_text(config, running, text, n_bytes, err);
    if (file)
        fclose(file);
    free(text);
    return result;
}

static int blame_setting(struct error *err)
{
    if (err->code == ERR_INVALID || err->code == ERR_UNSUPPORTED)
        err->code = ERR_SETTING;
    return -1;
}

int config_reload(struct config *config, const char *path, const struct config *running, struct error *err)
{
    if (set_defaults(config, err) || (path && config_keep(config, &config->file, path, err)))
        return -1;
    return path && read_file(config, running, err) ? blame_setting(err) : 0;
}

int config_load(struct config *config, const char *path, struct error *err)
{
    return config_reload(config, path, NULL, err);
}

int config_set(struct config *config, const char *key, const char *value, struct error *err)
{
    struct key_target target = { keys, config, config->lines, "" };
    return key_set(config, &target, key, value, err) ? blame_setting(err) : 0;
}
