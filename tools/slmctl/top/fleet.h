/* What is known of each node, from its status, info and telemetry, and the table that shows it. All texts are
 * as the network gave them. Times are on the clock of monotonic_ms, since the nodes' own clocks may be wrong.
 */
#ifndef SLMCTL_TOP_FLEET_H
#define SLMCTL_TOP_FLEET_H

#include "tools/slmctl/connection.h"

#define FLEET_MAX_NODES 10000
#define FLEET_ROUND_MS 11000 /* in which every node sends telemetry, by default */
#define CELL_SIZE 256
#define FILTER_SIZE 128

enum column {
    COLUMN_NODE,
    COLUMN_STATUS,
    COLUMN_MODEL,
    COLUMN_HASH,
    COLUMN_RAM,
    COLUMN_QUEUE,
    COLUMN_SPEED,
    COLUMN_P50,
    COLUMN_P95,
    COLUMN_ERRORS,
    COLUMN_AGE,
    COLUMN_RUNNING,
    COLUMN_REQUESTS,
    COLUMN_POOL,
    COLUMN_TROUBLE,
    N_COLUMNS,
};

extern const struct column_info {
    const char *title;
    const struct unit *units; /* of a figure, which stands to the right and sorts with the largest first */
    const char *key;          /* in the telemetry */
} fleet_columns[N_COLUMNS];

/* From none to the worst. */
enum trouble {
    TROUBLE_NONE,
    TROUBLE_RESTARTED,
    TROUBLE_ERRORS,
    TROUBLE_QUEUE,
    TROUBLE_RELOAD,
    TROUBLE_REPORTED, /* in its status */
    TROUBLE_MEMORY,
    TROUBLE_STALE,
    TROUBLE_DOWN,
};

/* What is not known is an empty text or NAN. */
struct node {
    char cells[N_COLUMNS][CELL_SIZE];
    double figures[N_COLUMNS]; /* to sort by. That of COLUMN_TROUBLE is an enum trouble */
    char status[16], reason[CELL_SIZE], trouble[CELL_SIZE], boot_id[32], sha256[65], reload_error[CELL_SIZE];
    double max_waiting, interval_ms, rss_bytes, limit_bytes, backlog;
    double reported_ms; /* the last telemetry */
    double expected_ms; /* that, or when its status last changed */
    double restarted_ms, erred_ms;
};

struct fleet {
    struct node *nodes[FLEET_MAX_NODES];
    size_t n_nodes;
    bool has_overflowed; /* there are nodes that found no room */
    enum column sort;
    bool is_reversed;
    char filter[FILTER_SIZE];

    /* From fleet_tabulate, until the next message. */
    struct node *rows[FLEET_MAX_NODES];
    size_t n_rows;
    char summary[256];
};

void fleet_free(struct fleet *fleet);
void fleet_note(struct fleet *fleet, const struct received *message);
/* Whether a node is up, has sent no telemetry yet, and is not overdue. */
bool fleet_awaits_telemetry(const struct fleet *fleet);
/* Brings the cells up to date, and filters and sorts the rows. */
void fleet_tabulate(struct fleet *fleet);
/* Whether one of those rows is down or in trouble. */
bool fleet_shows_trouble(const struct fleet *fleet);
/* Tabulates, and prints a line for each row. */
void fleet_print_json(struct fleet *fleet);

#endif
