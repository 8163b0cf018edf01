/* A plant that sends numbered alarms to the task "t", and keeps count of their results. */
#ifndef TESTS_SUPPORT_ALARMS_H
#define TESTS_SUPPORT_ALARMS_H

#include "tests/support/rig.h"

#define ALARM_TOPICS 4

struct alarms {
    struct rig *rig;
    struct test_client sender, listener;
    const char *disk;        /* for faulty_disk.c; the state is its folder "state" */
    const char *environment; /* that gives slmd this disk, whose syncs take a known time */
    size_t n_sent, n_answered, n_repeats;
    size_t next[ALARM_TOPICS]; /* the least number that a topic's next result may have */
    char (*ids)[24];           /* of each alarm's result; empty before it */
};

/* Starts the rig's broker, which keeps its sessions over a polite restart. */
struct alarms alarms_open(void **state, size_t max_alarms);
/* After the broker has been started anew. */
void alarms_connect(struct alarms *alarms);
/* `task` is more of the task's keys, in flow style; `yaml` is more of the file. */
const char *alarms_config(const struct alarms *alarms, const char *task, const char *yaml);
/* Starts slmd with that on the endless model, and waits until it is up. */
void alarms_start_daemon(struct alarms *alarms, const char *task, const char *yaml);
/* Starts it again, and waits for nothing. */
void alarms_respawn(struct alarms *alarms);
/* Alarm N goes to in/(N modulo n_topics). */
void alarms_send(struct alarms *alarms, size_t count, size_t n_topics);
/* Until so many have their result. Each must be `done`, in the order of its topic, and a repeat must have the
 * same id. */
void alarms_collect(struct alarms *alarms, size_t n_answered);
/* Holds the daemon with SIGSTOP, and collects all that it has sent. */
void alarms_pause_daemon(struct alarms *alarms);
/* Sends the signal to the daemon, and starts it again, with a few alarms in between. */
void alarms_restart_daemon(struct alarms *alarms, int signal_number);
/* The same with SIGKILL, and the loss of all that was not synced. */
void alarms_cut_power(struct alarms *alarms);
void alarms_restart_broker(struct alarms *alarms);
/* Makes or removes a file of that name on the disk; see faulty_disk.c. */
void alarms_set_fault(const struct alarms *alarms, const char *name, bool is_set);
/* Waits for a status whose trouble holds the text; for NULL, one without trouble. */
void alarms_await_trouble(const struct alarms *alarms, const char *text);

#endif
