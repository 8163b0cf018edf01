/* Each number of the telemetry becomes a metric slmd_<key>, in Prometheus's units and with the label `node`.
 */
#include "daemon/front/textfile.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/front/status.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

#define METRIC_SIZE (2 * NAME_SIZE)
#define TASK_START "task_"

static const struct {
    const char *ending, *unit;
    double divisor;
} units[] = { { "_ms", "_seconds", 1e3 },
              { "_tok_s", "_tokens_per_second", 1 },
              { "_s", "_seconds", 1 },
              { "_c", "_celsius", 1 },
              { "", "", 1 } };

/* Returns what the value is to be divided by. */
static double name_metric(const char *key, char name[METRIC_SIZE])
{
    size_t i = 0;
    while (!ends_with(key, units[i].ending))
        i++;
    snprintf(name, METRIC_SIZE, "slmd_%.*s%s", (int)(strlen(key) - strlen(units[i].ending)), key,
             units[i].unit);
    for (; *name; name++)
        *name = isalnum((unsigned char)*name) ? (char)tolower((unsigned char)*name) : '_';
    return units[i].divisor;
}

/* The text holds no control character, being a topic level. */
static void put_label(FILE *out, const char *start, const char *text, size_t n_bytes)
{
    fprintf(out, "%s=\"", start);
    for (size_t i = 0; i < n_bytes; i++)
        fprintf(out, "%s%c", text[i] == '"' || text[i] == '\\' ? "\\" : "", text[i]);
    fputc('"', out);
}

/* The label `task` tells two tasks apart whose names give one metric, and lets a rule cover all tasks. */
static void put_metric(FILE *out, const char *key, double value, const char *node, json_t *described)
{
    char name[METRIC_SIZE];
    double divisor = name_metric(key, name);
    if (!json_object_get(described, name))
        fprintf(out, "# HELP %s See docs/operation.md of slmd.\n# TYPE %s %s\n", name, name,
                ends_with(name, "_total") ? "counter" : "gauge");
    json_object_set_new(described, name, json_true());
    fputs(name, out);
    put_label(out, "{node", node, strlen(node));
    if (starts_with(key, TASK_START)) {
        const char *task = key + strlen(TASK_START),
                   *end = memrchr(task, '_', strlen(task) - strlen("_total"));
        put_label(out, ",task", task, (size_t)(end - task));
    }
    fprintf(out, "} %.15g\n", value / divisor);
}

static void put_metrics(FILE *out, const struct textfile *textfile, struct core *core,
                        const struct state *state)
{
    json_t *metrics = json_pack("{si si si}", "up", textfile->phase == PHASE_SERVING, "connected",
                                textfile->is_connected, "trouble", textfile->has_trouble);
    json_object_update_new(metrics, status_telemetry(core, state));
    json_t *described = json_object(), *value;
    const char *key;
    json_object_foreach (metrics, key, value) {
        if (json_is_number(value))
            put_metric(out, key, json_number_value(value), core->config.node, described);
    }
    json_decref(described);
    json_decref(metrics);
}

/* The collector runs as another user, reads at any moment, and passes over the name of the partial file. */
static bool write_file(const struct textfile *textfile, struct core *core, const struct state *state)
{
    const char *path = core->config.telemetry_textfile;
    char partial[2 * PATH_MAX + 16];
    snprintf(partial, sizeof partial, "%s.partial", path);
    unlink(partial);
    FILE *out = fopen(partial, "wxe");
    if (!out)
        return false;
    fchmod(fileno(out), 0644);
    put_metrics(out, textfile, core, state);
    bool is_whole = !ferror(out);
    if (fclose(out) == 0 && is_whole && rename(partial, path) == 0)
        return true;
    int cause = errno;
    unlink(partial);
    errno = cause;
    return false;
}

double textfile_update(struct textfile *textfile, struct core *core, const struct state *state,
                       bool is_connected)
{
    if (!core->config.telemetry_textfile)
        return INFINITY;
    struct settings *settings = core_hold_settings(core);
    double interval_ms = (double)settings->config.telemetry_interval_ms;
    settings_release(settings);
    struct textfile now = { monotonic_ms(), state->phase, is_connected, status_has_trouble(state) };
    if (textfile->written_ms == 0 || now.written_ms >= textfile->written_ms + interval_ms ||
        now.phase != textfile->phase || now.is_connected != textfile->is_connected ||
        now.has_trouble != textfile->has_trouble) {
        *textfile = now;
        struct error trouble = { 0 };
        if (!write_file(textfile, core, state))
            error_format(&trouble, ERR_IO, "cannot write telemetry.textfile: %s", strerror(errno));
        if (trouble.code && strcmp(trouble.text, state->troubles[TROUBLE_TEXTFILE]) != 0)
            log_line(LEVEL_WARNING, "%s", trouble.text);
        core_set_trouble(core, TROUBLE_TEXTFILE, trouble.text);
    }
    return textfile->written_ms + interval_ms;
}
