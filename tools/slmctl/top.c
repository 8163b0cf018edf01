/* slmctl top: listens to every node's reports, and shows them live or prints them once. */
#include <locale.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "top/screen.h"

#define MAX_REPORT_BYTES (64 * KIB)
#define REDRAW_MS 500
/* MQTT does not say when the retained messages are through. Silence is counted in short waits, so that a
 * pause of this machine is not taken for it. */
#define WAIT_MS 100
#define FIRST_RETAINED_WAITS 20
#define NEXT_RETAINED_WAITS 5

struct top {
    const char *sort, *filter;
    float wait_s;
    struct connection connection;
    struct fleet fleet;
    struct error outage; /* its text is empty while the broker is there */
    bool has_retained;
    int n_waits_left; /* for more retained messages */
};

static int choose_view(struct top *top, struct error *err)
{
    if (snprintf(top->fleet.filter, FILTER_SIZE, "%s", top->filter) >= FILTER_SIZE)
        return error_set(err, ERR_SETTING, "--filter is longer than %d bytes", FILTER_SIZE - 1);
    char titles[128] = "";
    for (enum column column = 0; column < N_COLUMNS; column++) {
        top->fleet.sort = column;
        if (strcasecmp(top->sort, fleet_columns[column].title) == 0)
            return 0;
        snprintf(titles + strlen(titles), sizeof titles - strlen(titles), " %s", fleet_columns[column].title);
    }
    return error_set(err, ERR_SETTING, "--sort takes one of%s, not '%s'", titles, top->sort);
}

/* Notes messages for so long, or until anything else happens. */
static int listen_for(struct top *top, double ms, struct error *err)
{
    struct received message;
    enum event event;
    double until_ms = monotonic_ms() + ms;
    while ((event = connection_wait(&top->connection, until_ms, &message, err)) == EVENT_MESSAGE) {
        fleet_note(&top->fleet, &message);
        top->has_retained |= message.retained;
        if (message.retained)
            top->n_waits_left = NEXT_RETAINED_WAITS;
    }
    if (event == EVENT_LOST)
        top->outage = *err;
    if (event == EVENT_CONNECTED) {
        top->outage.text[0] = '\0';
        top->n_waits_left = FIRST_RETAINED_WAITS;
    }
    return event == EVENT_FAILED ? -1 : 0;
}

static int start_listening(struct top *top, struct error *err)
{
    for (enum topic_leaf leaf = LEAF_STATUS; leaf <= LEAF_TELEMETRY; leaf++)
        connection_add_filter(&top->connection, false, "+/%s", topic_leaves[leaf]);
    return connection_open(&top->connection, err) != 0 ? -1 : listen_for(top, INFINITY, err);
}

/* Here a signal is one more way to quit. */
static int watch(struct top *top, struct error *err)
{
    struct screen screen;
    if (screen_open(&screen, &top->fleet, err) != 0)
        return -1;
    int status = 0;
    while (status == 0 && screen_take_keys(&screen)) {
        char alarm[sizeof top->outage.text + 32];
        snprintf(alarm, sizeof alarm, "Reconnecting; %s", top->outage.text);
        screen_draw(&screen, *top->outage.text ? alarm : "");
        status = listen_for(top, REDRAW_MS, err);
    }
    screen_close(&screen);
    return top->connection.was_interrupted ? 0 : status;
}

/* Telemetry is not retained, so a table takes as long as the slowest node's interval. Where no status is
 * retained either, telemetry is all that shows a node, and a round of it is awaited. */
static int gather(struct top *top, struct error *err)
{
    double deadline_ms = monotonic_ms() + 1e3 * top->wait_s, round_end_ms = monotonic_ms() + FLEET_ROUND_MS;
    bool has_said = !isatty(STDERR_FILENO);
    while (top->n_waits_left-- > 0 ||
           (monotonic_ms() < deadline_ms && (*top->outage.text || fleet_awaits_telemetry(&top->fleet) ||
                                             (!top->has_retained && monotonic_ms() < round_end_ms)))) {
        if (listen_for(top, WAIT_MS, err) != 0)
            return -1;
        if (!has_said && top->n_waits_left < -FIRST_RETAINED_WAITS) {
            fputs("Waiting for each node's next telemetry; see --wait.\n", stderr);
            has_said = true;
        }
    }
    if (*top->outage.text)
        return error_set(err, ERR_IO, "%s", top->outage.text);
    if (top->fleet.has_overflowed)
        fprintf(stderr, "warning: only %d nodes are shown\n", FLEET_MAX_NODES);
    return top->fleet.n_nodes > 0 ? 0 : connection_fail_no_node(&top->connection, "", err);
}

int top_main(int argc, char **argv)
{
    struct top top = { "trouble", "", 30,
                       .connection = { json_object(), .max_message_bytes = MAX_REPORT_BYTES } };
    bool is_once = false, as_json = false;
    const struct cli_option options[] = {
        { 0, "once", CLI_FLAG, &is_once, .help = "print one table as plain text, as into a pipe" },
        { 0, "json", CLI_FLAG, &as_json, .help = "the same, as a line of JSON for each node" },
        { 0, "sort", CLI_STRING, &top.sort, "COLUMN", .help = "by the column of that title (trouble)" },
        { 0, "filter", CLI_STRING, &top.filter, "WORDS",
          .help = "only nodes that show each word, and no !word" },
        { 0, "wait", CLI_FLOAT, &top.wait_s, "SECONDS",
          "for one table, wait so long at most for telemetry (30)", .max = 1e6 },
    };
    const struct cli_syntax syntax = {
        .synopsis = "top [OPTION]...",
        .about =
            "Shows a live table of all nodes, with those in trouble first. The arrow keys scroll, < and >\n"
            "choose the column to sort by, r reverses, / filters and q quits. After one table, the exit\n"
            "status is 1 if a node in it is down or in trouble.",
        .options = options,
        .n_options = COUNT_OF(options),
        .groups = { { connection_options, top.connection.flags } },
    };
    cli_parse(&syntax, argc, argv);
    setlocale(LC_CTYPE, "");
    is_once = is_once || as_json || !screen_is_possible();
    top.connection.has_terminal = !is_once;

    struct error err;
    bool failed = connection_configure(&top.connection, &err) != 0 || choose_view(&top, &err) != 0 ||
                  start_listening(&top, &err) != 0 || (is_once ? gather(&top, &err) : watch(&top, &err)) != 0;
    int status = connection_close(&top.connection, failed ? &err : NULL);
    signal(SIGPIPE, SIG_DFL); /* a reader such as head may leave early */
    if (is_once && !failed) {
        (as_json ? fleet_print_json : screen_print)(&top.fleet);
        status = fleet_shows_trouble(&top.fleet) ? EXIT_FAILURE : status;
    }
    fleet_free(&top.fleet);
    return status;
}
