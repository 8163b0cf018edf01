/* Follows the nodes' reports, judges their health, and says which are shown in which order. */
#include "fleet.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/request/result.h"

#define DEFAULT_INTERVAL_MS 10000 /* of a node whose info has not come */
#define GRACE_MS 2000
#define RECENT_MS 60000 /* for so long an error or a restart counts as trouble */
#define HASH_DIGITS 8

#define COPY(target, text) snprintf(target, sizeof(target), "%s", text)

/* A figure is written in the first unit of its list that it is below the end of. */
struct unit {
    double end, size;
    int n_decimals;
    const char *suffix; /* NULL ends a list */
};

static const struct unit counts[] = {
    { 1e6, 1, 0, "" }, { 1e9, 1e6, 1, "M" }, { 1e13, 1e9, 1, "G" }, { .end = 0 }
};
static const struct unit speeds[] = { { 999, 1, 1, "" }, { 1e7, 1, 0, "" }, { .end = 0 } };
static const struct unit sizes[] = { { 0x1p30, 0x1p20, 0, "M" }, { 0x1p44, 0x1p30, 1, "G" }, { .end = 0 } };
static const struct unit times[] = {
    { 999.5, 1, 0, "ms" }, { 1e5, 1e3, 1, "s" }, { 1e9, 1e3, 0, "s" }, { .end = 0 }
};
static const struct unit ages[] = {
    { 99e3, 1e3, 0, "s" }, { 99 * 6e4, 6e4, 0, "m" }, { 1e13, 36e5, 0, "h" }, { .end = 0 }
};

const struct column_info fleet_columns[N_COLUMNS] = {
    [COLUMN_NODE] = { .title = "NODE" },
    [COLUMN_STATUS] = { .title = "STATUS" },
    [COLUMN_MODEL] = { .title = "MODEL" },
    [COLUMN_HASH] = { .title = "HASH" },
    [COLUMN_RAM] = { "RAM", sizes, NULL },
    [COLUMN_QUEUE] = { "QUEUE", counts, "queue_depth" },
    [COLUMN_SPEED] = { "TOK/S", speeds, "decode_tok_s" },
    [COLUMN_P50] = { "P50", times, "ttft_p50_ms" },
    [COLUMN_P95] = { "P95", times, "ttft_p95_ms" },
    [COLUMN_ERRORS] = { "ERR", counts, "errors_total" },
    [COLUMN_AGE] = { "AGE", ages, NULL },
    [COLUMN_RUNNING] = { "RUN", counts, "active_requests" },
    [COLUMN_REQUESTS] = { "REQUESTS", counts, "requests_total" },
    [COLUMN_POOL] = { .title = "POOL" },
    [COLUMN_TROUBLE] = { .title = "TROUBLE" },
};

void fleet_free(struct fleet *fleet)
{
    for (size_t i = 0; i < fleet->n_nodes; i++)
        free(fleet->nodes[i]);
}

static double figure(const json_t *object, const char *key)
{
    double value = member_number(object, key, NAN);
    return value >= 0 ? value : NAN;
}

/* NULL forgets them. */
static void read_figures(struct node *node, const json_t *telemetry)
{
    for (enum column column = 0; column < N_COLUMNS; column++)
        node->figures[column] = figure(telemetry, fleet_columns[column].key);
    node->rss_bytes = figure(telemetry, "rss_bytes");
    node->backlog = figure(telemetry, "backlog");
    node->limit_bytes = figure(telemetry, "limit_bytes");
    node->figures[COLUMN_RAM] = node->limit_bytes > 0 ? node->rss_bytes / node->limit_bytes : NAN;
}

static struct node *add_node(struct fleet *fleet, const char *name)
{
    struct node *node = fleet->n_nodes < FLEET_MAX_NODES ? calloc(1, sizeof *node) : NULL;
    fleet->has_overflowed |= !node;
    if (!node)
        return NULL;
    node->max_waiting = node->interval_ms = NAN;
    node->reported_ms = node->expected_ms = node->restarted_ms = node->erred_ms = NAN;
    read_figures(node, NULL);
    COPY(node->cells[COLUMN_NODE], name);
    return fleet->nodes[fleet->n_nodes++] = node;
}

static bool has_status(const struct node *node, const char *status)
{
    return strcmp(node->status, status) == 0;
}

static void note_status(struct node *node, const json_t *status)
{
    const char *word = member_string(status, "status"), *boot_id = member_string(status, "boot_id");
    bool has_restarted = *node->boot_id && strncmp(node->boot_id, boot_id, sizeof node->boot_id - 1) != 0;
    if (has_restarted)
        node->restarted_ms = monotonic_ms();
    if (has_restarted || !has_status(node, word))
        node->expected_ms = monotonic_ms();
    COPY(node->status, *word ? word : "?");
    COPY(node->reason, member_string(status, "reason"));
    COPY(node->trouble, member_string(status, "trouble"));
    COPY(node->boot_id, boot_id);
    if (has_restarted || has_status(node, "down"))
        read_figures(node, NULL);
}

static void note_info(struct node *node, const json_t *info)
{
    const json_t *model = json_object_get(info, "model");
    COPY(node->cells[COLUMN_MODEL], member_string(model, "name"));
    COPY(node->cells[COLUMN_POOL], member_string(info, "pool"));
    COPY(node->sha256, member_string(model, "sha256"));
    memcpy(node->cells[COLUMN_HASH], node->sha256, HASH_DIGITS);
    COPY(node->reload_error, member_string(info, "reload_error"));
    node->max_waiting = figure(json_object_get(info, "limits"), "max_waiting");
    node->interval_ms = figure(info, "telemetry_interval_ms");
}

static void note_telemetry(struct node *node, const json_t *telemetry)
{
    node->reported_ms = node->expected_ms = monotonic_ms();
    if (figure(telemetry, "errors_total") > node->figures[COLUMN_ERRORS])
        node->erred_ms = node->reported_ms;
    read_figures(node, telemetry);
    if (!*node->status) /* a broker without retained messages shows only this of a node that is up already */
        COPY(node->status, "up");
    if (!*node->cells[COLUMN_MODEL])
        COPY(node->cells[COLUMN_MODEL], member_string(telemetry, "model"));
}

void fleet_note(struct fleet *fleet, const struct received *message)
{
    size_t i = 0;
    while (i < fleet->n_nodes && strcmp(fleet->nodes[i]->cells[COLUMN_NODE], message->node) != 0)
        i++;
    struct node *node = i < fleet->n_nodes ? fleet->nodes[i] : NULL;
    bool is_status = strcmp(message->leaf, "status") == 0;
    if (node && is_status && !message->json) {
        free(node);
        fleet->nodes[i] = fleet->nodes[--fleet->n_nodes];
    }
    if (!message->json || (!node && !(node = add_node(fleet, message->node))))
        return;
    if (is_status)
        note_status(node, message->json);
    else if (strcmp(message->leaf, "info") == 0)
        note_info(node, message->json);
    else
        note_telemetry(node, message->json);
}

/* One lost message is no cause for alarm. */
static bool is_stale(const struct node *node, double now_ms)
{
    double interval_ms = node->interval_ms > 0 ? node->interval_ms : DEFAULT_INTERVAL_MS;
    return has_status(node, "up") && now_ms - node->expected_ms > 2 * interval_ms + GRACE_MS;
}

bool fleet_awaits_telemetry(const struct fleet *fleet)
{
    for (size_t i = 0; i < fleet->n_nodes; i++) {
        const struct node *node = fleet->nodes[i];
        if (has_status(node, "up") && isnan(node->reported_ms) && !is_stale(node, monotonic_ms()))
            return true;
    }
    return false;
}

static void find_trouble(struct node *node, double now_ms)
{
    double n_waiting = node->figures[COLUMN_QUEUE];
    const struct {
        bool holds;
        const char *what, *detail;
    } signs[] = {
        [TROUBLE_NONE] = { true, "", "" },
        [TROUBLE_RESTARTED] = { now_ms - node->restarted_ms < RECENT_MS, "restarted", "" },
        [TROUBLE_ERRORS] = { now_ms - node->erred_ms < RECENT_MS, "new errors", "" },
        [TROUBLE_QUEUE] = { n_waiting > 0 && n_waiting >= node->max_waiting, "queue full", "" },
        [TROUBLE_RELOAD] = { *node->reload_error, "reload failed: ", node->reload_error },
        [TROUBLE_REPORTED] = { *node->trouble, "", node->trouble },
        [TROUBLE_MEMORY] = { node->figures[COLUMN_RAM] > 1, "over its limit", "" },
        [TROUBLE_STALE] = { is_stale(node, now_ms), "no telemetry", "" },
        [TROUBLE_DOWN] = { has_status(node, "down"), *node->reason ? "" : "down", node->reason },
    };
    enum trouble worst = TROUBLE_DOWN;
    while (!signs[worst].holds)
        worst--;
    node->figures[COLUMN_TROUBLE] = worst;
    char text[CELL_SIZE];
    snprintf(text, sizeof text, "%s%.*s", signs[worst].what, CELL_SIZE - 32, signs[worst].detail);
    COPY(node->cells[COLUMN_TROUBLE], text);
}

/* Returns the end of the text, which is short. */
static char *write_figure(char *text, double value, const struct unit *unit)
{
    while (unit->suffix && !(value < unit->end))
        unit++;
    if (!unit->suffix)
        return stpcpy(text, isnan(value) ? "-" : "?");
    return text + sprintf(text, "%.*f%s", unit->n_decimals, value / unit->size, unit->suffix);
}

static void update_cells(struct node *node, double now_ms)
{
    node->figures[COLUMN_AGE] = now_ms - node->reported_ms;
    for (enum column column = 0; column < N_COLUMNS; column++)
        if (fleet_columns[column].units)
            write_figure(node->cells[column], column == COLUMN_RAM ? node->rss_bytes : node->figures[column],
                         fleet_columns[column].units);
    if (!isnan(node->rss_bytes))
        write_figure(stpcpy(strchr(node->cells[COLUMN_RAM], '\0'), "/"), node->limit_bytes, sizes);
    COPY(node->cells[COLUMN_STATUS], is_stale(node, now_ms) ? "stale" : node->status);
    find_trouble(node, now_ms);
}

/* A hash counts from its start only, or short words would be found in most. */
static bool mentions(const struct node *node, const char *word)
{
    for (enum column column = 0; column < N_COLUMNS; column++)
        if (!fleet_columns[column].units && column != COLUMN_HASH && strcasestr(node->cells[column], word))
            return true;
    return strncasecmp(node->sha256, word, strlen(word)) == 0;
}

static bool passes(const struct node *node, const char filter[FILTER_SIZE])
{
    char words[FILTER_SIZE];
    memcpy(words, filter, sizeof words);
    for (char *rest = words, *word; (word = strsep(&rest, " "));) {
        bool is_unwanted = *word == '!';
        if (word[is_unwanted] && mentions(node, word + is_unwanted) == is_unwanted)
            return false;
    }
    return true;
}

/* What is not known comes last either way, and equals go by name. */
static int compare_rows(const void *left, const void *right, void *context)
{
    const struct node *a = *(struct node *const *)left, *b = *(struct node *const *)right;
    const struct fleet *fleet = context;
    bool by_text = !fleet_columns[fleet->sort].units && fleet->sort != COLUMN_TROUBLE;
    const char *a_text = a->cells[fleet->sort], *b_text = b->cells[fleet->sort];
    double x = a->figures[fleet->sort], y = b->figures[fleet->sort];
    int order = by_text ? !*a_text - !*b_text : !isnan(y) - !isnan(x);
    if (order == 0)
        order = (by_text ? strverscmp(a_text, b_text) : (x < y) - (x > y)) * (fleet->is_reversed ? -1 : 1);
    return order ? order : strverscmp(a->cells[COLUMN_NODE], b->cells[COLUMN_NODE]);
}

void fleet_tabulate(struct fleet *fleet)
{
    static const char *const statuses[] = { "up", "loading", "stale", "down" };
    size_t n_nodes = 0, n_troubled = 0, n_with[COUNT_OF(statuses)] = { 0 };
    double now_ms = monotonic_ms();
    fleet->n_rows = 0;
    for (size_t i = 0; i < fleet->n_nodes; i++) {
        struct node *node = fleet->nodes[i];
        if (!*node->status) /* an info alone is what is left of a node whose status was cleared */
            continue;
        update_cells(node, now_ms);
        n_nodes++;
        n_troubled += node->figures[COLUMN_TROUBLE] != TROUBLE_NONE;
        for (size_t k = 0; k < COUNT_OF(statuses); k++)
            n_with[k] += strcmp(node->cells[COLUMN_STATUS], statuses[k]) == 0;
        if (passes(node, fleet->filter))
            fleet->rows[fleet->n_rows++] = node;
    }
    qsort_r(fleet->rows, fleet->n_rows, sizeof(struct node *), compare_rows, fleet);
    snprintf(fleet->summary, sizeof fleet->summary,
             "%zu node%s%s, %zu in trouble: %zu up, %zu loading, %zu stale, %zu down", n_nodes,
             n_nodes == 1 ? "" : "s", fleet->has_overflowed ? " (more are left out)" : "", n_troubled,
             n_with[0], n_with[1], n_with[2], n_with[3]);
}

bool fleet_shows_trouble(const struct fleet *fleet)
{
    for (size_t i = 0; i < fleet->n_rows; i++) {
        if (fleet->rows[i]->figures[COLUMN_TROUBLE] != TROUBLE_NONE)
            return true;
    }
    return false;
}

static void put_figure(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key,
                        isnan(value)                              ? json_null()
                        : value == floor(value) && value < 0x1p53 ? json_integer((json_int_t)value)
                                                                  : json_real(value));
}

void fleet_print_json(struct fleet *fleet)
{
    fleet_tabulate(fleet);
    for (size_t i = 0; i < fleet->n_rows; i++) {
        const struct node *node = fleet->rows[i];
        json_t *object =
            json_pack("{so so so so so so}", "node", json_label(node->cells[COLUMN_NODE]), "status",
                      json_label(node->cells[COLUMN_STATUS]), "trouble",
                      json_label(node->cells[COLUMN_TROUBLE]), "model", json_label(node->cells[COLUMN_MODEL]),
                      "sha256", json_label(node->sha256), "pool", json_label(node->cells[COLUMN_POOL]));
        put_figure(object, "rss_bytes", node->rss_bytes);
        put_figure(object, "limit_bytes", node->limit_bytes);
        put_figure(object, "backlog", node->backlog);
        for (enum column column = 0; column < N_COLUMNS; column++) {
            if (fleet_columns[column].key)
                put_figure(object, fleet_columns[column].key, node->figures[column]);
        }
        put_figure(object, "age_ms", round(node->figures[COLUMN_AGE]));
        cli_print_json(object, JSON_REAL_PRECISION(15));
        json_decref(object);
    }
}
