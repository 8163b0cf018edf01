/* slmctl top: listens to every node's reports, and shows them live or prints them once. */
#include <locale.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/mqtt/url.h"
#include "requester.h"
#include "top/screen.h"

#define MAX_REPORT_BYTES (64 * KIB)
#define REDRAW_MS 500
#define FIRST_RETAINED_MS 2000 /* MQTT does not say when the retained messages are through */
#define NEXT_RETAINED_MS 500

struct top {
    struct link_flags flags;
    bool is_once;
    const char *sort, *filter;
    float wait_s;

    struct config config;
    char filter_texts[3][TOPIC_SIZE];
    const char *filters[3];
    struct link *link;
    struct fleet fleet;
    struct view view;
    struct screen *screen;
    struct error outage; /* its text is empty while the broker is there */
    bool was_interrupted;
};

static void parse(int argc, char **argv, struct top *top)
{
    const struct cli_option own[] = {
        { 0, "once", CLI_FLAG, &top->is_once, .help = "print one table as plain text, as into a pipe" },
        { 0, "sort", CLI_STRING, &top->sort, "COLUMN", .help = "by the column of that title (trouble)" },
        { 0, "filter", CLI_STRING, &top->filter, "WORDS",
          .help = "only nodes that show each word, and no !word" },
        { 0, "wait", CLI_FLOAT, &top->wait_s, "SECONDS",
          "for one table, wait so long at most for telemetry (30)", .max = 1e6 },
    };
    struct cli_option options[COUNT_OF(own) + LINK_N_OPTIONS];
    memcpy(options, own, sizeof own);
    link_describe_flags(&top->flags, options + COUNT_OF(own));
    const struct cli_syntax syntax = {
        .synopsis = "top [OPTION]...",
        .about =
            "Shows a live table of all nodes, with those in trouble first. The arrow keys scroll, < and >\n"
            "choose the column to sort by, r reverses, / filters and q quits.",
        .options = options,
        .n_options = COUNT_OF(options),
    };
    cli_parse(&syntax, argc, argv);
}

static int choose_view(struct top *top, struct error *err)
{
    if (snprintf(top->view.filter, FILTER_SIZE, "%s", top->filter) >= FILTER_SIZE)
        return error_set(err, ERR_SETTING, "--filter is longer than %d bytes", FILTER_SIZE - 1);
    char titles[128] = "";
    for (enum column column = 0; column < N_COLUMNS; column++) {
        top->view.sort = column;
        if (strcasecmp(top->sort, column_titles[column]) == 0)
            return 0;
        snprintf(titles + strlen(titles), sizeof titles - strlen(titles), " %s", column_titles[column]);
    }
    return error_set(err, ERR_SETTING, "--sort takes one of%s, not '%s'", titles, top->sort);
}

static int subscribe(struct top *top, struct error *err)
{
    static const char *const leaves[] = { "status", "info", "telemetry" };
    for (size_t i = 0; i < COUNT_OF(leaves); i++) {
        snprintf(top->filter_texts[i], TOPIC_SIZE, "%s/+/%s", top->config.prefix, leaves[i]);
        top->filters[i] = top->filter_texts[i];
    }
    const struct link_options options = { &top->config.mqtt, top->filters, COUNT_OF(leaves), MAX_REPORT_BYTES,
                                          .has_terminal = !top->is_once };
    return link_open(&top->link, &options, err);
}

/* Waits for one event, and notes what it says of the fleet or the broker. */
static enum link_event listen_until(struct top *top, double until_ms, struct link_message *message,
                                    struct error *err)
{
    enum link_event event = link_wait(top->link, until_ms, message, err);
    if (event == LINK_MESSAGE)
        fleet_note(&top->fleet, top->config.prefix, message, monotonic_ms());
    else if (event == LINK_LOST)
        error_format(&top->outage, ERR_IO, "%s", err->text);
    else if (event == LINK_CONNECTED)
        top->outage.text[0] = '\0';
    top->was_interrupted |= event == LINK_INTERRUPTED;
    return event;
}

static int show(struct top *top, struct error *err)
{
    struct table table;
    int status = table_make(&table, &top->fleet, &top->view, monotonic_ms(), err);
    if (status == 0 && top->screen) {
        char alarm[sizeof top->outage.text + 32];
        snprintf(alarm, sizeof alarm, "Reconnecting; %s", top->outage.text);
        screen_draw(top->screen, &table, *top->outage.text ? alarm : "");
    } else if (status == 0) {
        table_print(&table);
    }
    table_free(&table);
    return status;
}

static int watch(struct top *top, struct error *err)
{
    if (screen_open(&top->screen, &top->view, err) != 0)
        return -1;
    while (!top->was_interrupted && screen_take_keys(top->screen)) {
        if (show(top, err) != 0)
            return -1;
        struct link_message message;
        enum link_event event = LINK_MESSAGE;
        for (double until_ms = monotonic_ms() + REDRAW_MS; event == LINK_MESSAGE;)
            event = listen_until(top, until_ms, &message, err);
        if (event == LINK_FAILED)
            return -1;
    }
    return 0;
}

static bool awaits_telemetry(const struct fleet *fleet)
{
    double now_ms = monotonic_ms();
    for (size_t i = 0; i < fleet->n_nodes; i++) {
        if (node_is_awaited(&fleet->nodes[i], now_ms))
            return true;
    }
    return false;
}

/* Telemetry is not retained, so a table takes as long as the slowest node's interval. */
static int print_once(struct top *top, struct error *err)
{
    double retained_until_ms = monotonic_ms() + FIRST_RETAINED_MS;
    double deadline_ms = monotonic_ms() + 1e3 * top->wait_s;
    bool has_said = !isatty(STDERR_FILENO);
    while (monotonic_ms() < retained_until_ms ||
           (monotonic_ms() < deadline_ms && (*top->outage.text || awaits_telemetry(&top->fleet)))) {
        struct link_message message;
        enum link_event event = listen_until(top, monotonic_ms() + NEXT_RETAINED_MS / 5.0, &message, err);
        if (event == LINK_FAILED || event == LINK_INTERRUPTED)
            return event == LINK_FAILED ? -1 : error_set(err, ERR_IO, "cancelled");
        if (event == LINK_CONNECTED || (event == LINK_MESSAGE && message.retained))
            retained_until_ms =
                monotonic_ms() + (event == LINK_MESSAGE ? NEXT_RETAINED_MS : FIRST_RETAINED_MS);
        if (!has_said && monotonic_ms() > retained_until_ms + FIRST_RETAINED_MS) {
            fputs("Waiting for each node's next telemetry; see --wait.\n", stderr);
            has_said = true;
        }
    }
    if (*top->outage.text)
        return error_set(err, ERR_IO, "%s", top->outage.text);
    if (top->fleet.n_nodes == 0)
        return error_set(err, ERR_IO, "no node has announced itself on %s at %s; is slmd running?",
                         top->filters[0], broker_name(top->config.mqtt.broker, (char[BROKER_MAX_URL]){ 0 }));
    if (top->fleet.has_overflowed)
        fprintf(stderr, "warning: only %d nodes are shown\n", FLEET_MAX_NODES);
    link_close(top->link);
    top->link = NULL;
    signal(SIGPIPE, SIG_DFL); /* a reader such as head may leave early */
    return show(top, err);
}

static int run(struct top *top, struct error *err)
{
    top->is_once = top->is_once || !screen_is_possible();
    struct link_message none;
    if (link_configure(&top->config, &top->flags, err) != 0 || choose_view(top, err) != 0 ||
        subscribe(top, err) != 0 || listen_until(top, INFINITY, &none, err) == LINK_FAILED)
        return -1;
    if (top->was_interrupted)
        return error_set(err, ERR_IO, "cancelled");
    return top->is_once ? print_once(top, err) : watch(top, err);
}

int top_main(int argc, char **argv)
{
    struct top top = { .sort = column_titles[COLUMN_TROUBLE], .filter = "", .wait_s = 30 };
    parse(argc, argv, &top);
    setlocale(LC_CTYPE, "");

    struct error err;
    int status = run(&top, &err);
    screen_close(top.screen);
    if (status != 0)
        status = err.code == ERR_SETTING ? cli_usage_error("%s", err.text) : cli_fail(&err);
    link_close(top.link);
    fleet_free(&top.fleet);
    config_free(&top.config);
    return status != 0 && top.was_interrupted ? EXIT_INTERRUPTED : status;
}
