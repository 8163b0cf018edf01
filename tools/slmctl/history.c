/* slmctl history: what the tasks that keep a history were asked, and what they answered. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/utf8.h"
#include "base/util.h"
#include "cli.h"
#include "daemon/config/task.h"
#include "daemon/request/parse.h"
#include "daemon/store/store.h"
#include "daemon/util/system.h"
#include "daemon/util/units.h"

#define SERVICE_DIRECTORY "/var/lib/slmd-state" /* the unit's StateDirectory= */

struct arguments {
    const char *config_path, *task, *since;
    bool as_json, as_cases;
    int64_t since_ms;
};

static bool is_error(const struct history_entry *entry)
{
    return strcmp(entry->kind, "text") != 0 && strcmp(entry->kind, "json") != 0 &&
           strcmp(entry->kind, "tool_calls") != 0;
}

/* null for bytes that are not text. */
static json_t *text_value(struct slice text)
{
    json_t *value = json_stringn(text.text, text.n_bytes);
    return value ? value : json_null();
}

static json_t *parse_value(struct slice text)
{
    json_t *value = json_loadb(text.text, text.n_bytes, JSON_DECODE_ANY, NULL);
    return value ? value : text_value(text);
}

static json_t *answer_value(const struct history_entry *entry)
{
    return is_error(entry) || strcmp(entry->kind, "text") == 0 ? text_value(entry->answer)
                                                               : parse_value(entry->answer);
}

/* Of a call by name: the prompt or the messages, and apart from them the settings that bear on the answer. */
static void put_request(json_t *line, struct slice payload)
{
    static const char *const left_out[] = { "id",     "task",     "prompt",    "messages",
                                            "stream", "priority", "timeout_ms" };
    payload = payload_unwrap(payload.text, payload.n_bytes);
    json_t *request = payload_is_object(payload) ? json_loadb(payload.text, payload.n_bytes, 0, NULL) : NULL;
    json_t *part = parse_member(request, parse_member(request, "messages") ? "messages" : "prompt");
    json_t *input = part ? json_incref(part) : text_value(request ? slice_of("") : payload);
    for (size_t i = 0; i < COUNT_OF(left_out); i++)
        json_object_del(request, left_out[i]);
    json_object_set_new(line, "input", input);
    json_object_set_new(line, "settings", request ? request : json_object());
}

/* Where parsing would change how a number is written, and so the prompt, the item's text goes with it. */
static void put_item(json_t *line, struct slice text)
{
    json_t *item = parse_value(text);
    char *written = json_dumps(item, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_object_set_new(line, "item", item);
    if (!written || !slice_is(text, written))
        json_object_set_new(line, "item_text", text_value(text));
    free(written);
}

/* The answer stands as what is expected, for a person to correct. */
static void print_json(const struct history_entry *entry, bool as_case)
{
    json_t *line =
        json_pack("{sI ss ss ss ss*}", "timestamp_ms", (json_int_t)entry->time_ms, "task", entry->task, "id",
                  entry->id, "revision", entry->revision, "topic", entry->topic);
    if (entry->topic)
        json_object_set_new(line, "input", text_value(entry->input));
    else
        put_request(line, entry->input);
    if (entry->item.n_bytes > 0)
        put_item(line, entry->item);
    if (is_error(entry))
        json_object_set_new(line, "error",
                            json_pack("{ss so}", "code", entry->kind, "message", answer_value(entry)));
    else
        json_object_set_new(line, as_case ? "expected" : entry->kind, answer_value(entry));
    if (entry->certainty >= 0)
        json_object_set_new(line, "certainty", json_real(entry->certainty));
    if (entry->is_doubtful)
        json_object_set_new(line, "doubtful", json_true());
    cli_print_json(line, JSON_REAL_PRECISION(15));
    json_decref(line);
}

static void print_text(const char *label, struct slice text)
{
    char *copy = strndup(text.text, text.n_bytes);
    printf("  %s: ", label);
    cli_put_name(copy ? copy : "", stdout);
    putchar('\n');
    free(copy);
}

static void print_plain(const struct history_entry *entry)
{
    char when[32];
    time_t seconds = entry->time_ms / 1000;
    strftime(when, sizeof when, "%F %T", localtime_r(&seconds, &(struct tm){ 0 }));
    printf("%s  %s  revision %s  ", when, entry->task, *entry->revision ? entry->revision : "-");
    cli_put_name(entry->topic ? entry->topic : entry->id, stdout);
    if (entry->certainty >= 0)
        printf("  certainty %.2f", entry->certainty);
    puts(entry->is_doubtful ? "  doubtful" : "");
    print_text("input", entry->item.n_bytes ? entry->item : entry->input);
    print_text(is_error(entry) ? entry->kind : "answer", entry->answer);
}

static bool has_store(const char *directory)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" STORE_FILE, directory);
    return access(path, F_OK) == 0;
}

/* The service gets its directory from systemd, and so has another default than this command. */
static int find_directory(const struct config *config, const char **directory, struct error *err)
{
    *directory = config->state.directory;
    if (!*directory)
        return error_set(err, ERR_INVALID, "state.directory is none, so slmd keeps no history");
    bool is_installed = strncmp(config->file, "/etc/", 5) == 0;
    if (config->state.is_default && (is_installed || !has_store(*directory)) &&
        access(SERVICE_DIRECTORY, F_OK) == 0)
        *directory = SERVICE_DIRECTORY;
    if (!has_store(*directory))
        return error_set(err, ERR_IO, "%s/" STORE_FILE ": %m%s", *directory,
                         geteuid() == 0 ? "" : "; only slmd's user and root may read it");
    return 0;
}

static int check_task(const struct config *config, struct arguments *a, struct error *err)
{
    size_t n_keeping = 0;
    const char *keeping = NULL;
    for (const struct task *task = config->tasks->tasks; task < config->tasks->tasks + config->tasks->n_tasks;
         task++) {
        n_keeping += task->history_ms > 0;
        keeping = task->history_ms > 0 ? task->name : keeping;
    }
    const struct task *task = a->task ? task_find(config->tasks, a->task) : NULL;
    if (a->task && !task)
        return error_set(err, ERR_INVALID, "%s: there is no task '%s'", config->file, a->task);
    if (task ? task->history_ms == 0 : n_keeping == 0)
        return error_set(err, ERR_INVALID,
                         "%s: nothing is kept unless a task sets `history`, such as history: 30d",
                         config->file);
    if (a->as_cases && !task && n_keeping > 1)
        return error_set(err, ERR_INVALID, "cases belong to one task; name it with --task");
    if (a->as_cases && !task)
        a->task = keeping;
    return 0;
}

static int print_history(const char *directory, const struct arguments *a, struct error *err)
{
    struct store *store = store_open(directory, true);
    struct history_entry entry;
    size_t n_left_out = 0;
    for (int64_t position = 0; store && store_next_history(store, a->task, a->since_ms, &position, &entry);) {
        if (entry.until_ms < system_unix_ms())
            continue;
        if (a->as_cases && (is_error(&entry) ||
                            utf8_valid_bytes(entry.input.text, entry.input.n_bytes) < entry.input.n_bytes))
            n_left_out++;
        else if (a->as_cases || a->as_json)
            print_json(&entry, a->as_cases);
        else
            print_plain(&entry);
    }
    if (n_left_out > 0)
        cli_remark("%zu entries are left out, since they are errors or not text; --json shows them",
                   n_left_out);
    int result = store_check(store, err) ? error_prefix(err, "%s", directory) : 0;
    store_close(store);
    return result;
}

int history_main(int argc, char **argv)
{
    struct arguments a = { 0 };
    const struct cli_option options[] = {
        { 'c', "config", CLI_STRING, &a.config_path, "FILE", "the daemon's configuration", .required = true },
        { 0, "task", CLI_STRING, &a.task, "NAME", .help = "only this task" },
        { 0, "since", CLI_STRING, &a.since, "DURATION", .help = "only so far back, such as 8h or 7d" },
        { 0, "json", CLI_FLAG, &a.as_json, .help = "one JSON object for each answer" },
        { 0, "cases", CLI_FLAG, &a.as_cases, .help = "cases to correct, for score and train" },
    };
    cli_parse(
        &(struct cli_syntax){
            "history -c FILE [OPTION]...",
            "Shows what the tasks with `history` were asked and what they answered, oldest first.", options,
            .n_options = COUNT_OF(options) },
        argc, argv);
    double span_ms = 0;
    if (a.as_json && a.as_cases)
        return cli_usage_error("--json and --cases exclude each other");
    if (a.since && (!units_parse(duration_units, a.since, &span_ms) || span_ms < 0 || span_ms > 1e15))
        return cli_usage_error("--since needs a duration with its unit, such as 8h or 7d");
    a.since_ms = a.since ? system_unix_ms() - (int64_t)span_ms : 0;

    struct config config;
    struct error err;
    const char *directory;
    bool failed = config_load(&config, a.config_path, &err) || check_task(&config, &a, &err) ||
                  find_directory(&config, &directory, &err) || print_history(directory, &a, &err);
    config_free(&config);
    return failed ? cli_fail(&err) : EXIT_SUCCESS;
}
