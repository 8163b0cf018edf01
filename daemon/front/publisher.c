/* A message that is too large becomes an error, and one that is over a quota is sent again. One that is
 * forbidden shows as trouble; the backlog keeps it if it is a job's, and else it is dropped. */
#include "daemon/front/publisher.h"

#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/core/backlog.h"
#include "daemon/core/outbox.h"
#include "daemon/core/stats.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

#define MAX_STRIKES 3 /* connections in a row that have to end over a message before it is blamed */
#define QUOTA_PAUSE_MS 900
#define QUOTA_TROUBLE_MS 3000
#define LEAST_KEPT_BYTES (64 * KIB) /* for which the store has memory, whatever the size of requests */
#define REFUSAL_TROUBLE_MS 3600000  /* if nothing shows sooner that it is over */

static _Thread_local double charged_ms;

/* Counts as publishing all the CPU time that this thread has used since the last call. */
static void charge_thread(struct core *core)
{
    double used_ms = system_thread_cpu_ms();
    stats_add(core->stats, COUNT_PUBLISH_MS, used_ms - charged_ms);
    charged_ms = used_ms;
}

void publisher_init(struct publisher *publisher, struct core *core, struct mqtt *mqtt, struct status *status)
{
    *publisher = (struct publisher){ .core = core, .mqtt = mqtt, .status = status };
    charged_ms = system_thread_cpu_ms(); /* what came before was the start */
}

void publisher_note_outcome(struct publisher *publisher, uint64_t id, const char *refusal)
{
    enum entry_state state = !refusal                                ? ENTRY_DONE
                             : strcmp(refusal, MQTT_TOO_LARGE) == 0  ? ENTRY_TOO_LARGE
                             : strcmp(refusal, MQTT_OVER_QUOTA) == 0 ? ENTRY_POSTPONED
                                                                     : ENTRY_REFUSED;
    if (state == ENTRY_REFUSED)
        publisher->refusal = refusal;
    if (state == ENTRY_DONE && id == publisher->trial_id)
        publisher->has_trial_passed = true;
    if (state == ENTRY_DONE && id == publisher->awaited_id)
        publisher->largest_bytes = publisher->awaited_bytes;
    if (state == ENTRY_TOO_LARGE && id != publisher->awaited_id) /* the limit has been lowered */
        publisher->largest_bytes = 0;
    outbox_set_state(publisher->core->outbox, id, state);
    charge_thread(publisher->core);
    wake_signal(publisher->core->main_fd);
}

static void drop(struct core *core, const struct outbox_entry *entry)
{
    if (entry->kind == ENTRY_FINAL)
        stats_add(core->stats, COUNT_DROPPED, 1);
    if (entry->task)
        backlog_count_loss(core->backlog, entry->task, entry->job);
    outbox_end(core->outbox, entry->id);
}

/* Gives up a final, and frees it. One that is too large is replaced only by an error that is shorter or goes
 * elsewhere. */
static void replace_by_error(struct core *core, struct outbox_entry *entry, enum result_code code,
                             const char *message)
{
    struct outbox_entry error = { .kind = ENTRY_FINAL,
                                  .qos = 1,
                                  .topic = entry->error_topic ? entry->error_topic : entry->topic,
                                  .correlation = entry->correlation,
                                  .request_id = entry->request_id,
                                  .task = entry->task,
                                  .job = entry->job };
    error.payload = result_write_error(entry->request_id, core->config.node, entry->task, code, message);
    if (error.payload && code == CODE_TOO_LARGE && !entry->error_topic &&
        strlen(error.payload) >= strlen(entry->payload)) {
        free(error.payload);
        error.payload = NULL;
    }
    if (outbox_replace(core->outbox, entry, &error))
        stats_add_error(core->stats, code);
    else
        drop(core, entry);
}

static void give_up_for_size(struct publisher *publisher, struct outbox_entry *entry, const char *cause)
{
    if (entry->kind == ENTRY_REPORT)
        log_line(LEVEL_WARNING, "the %s is too large for the broker: %s",
                 status_bar(publisher->status, entry->id), cause);
    else
        log_seldom(&publisher->next_size_log_ms, "a reply is too large for the broker: %s", cause);
    if (entry->kind != ENTRY_FINAL) {
        outbox_set_state(publisher->core->outbox, entry->id, ENTRY_DONE);
        return;
    }
    char message[TOPIC_SIZE + 64];
    snprintf(message, sizeof message, "the answer is too large for the broker%s%s",
             entry->error_topic ? "; it was meant for " : "", entry->error_topic ? entry->topic : "");
    replace_by_error(publisher->core, entry, CODE_TOO_LARGE, message);
}

/* The topic without the request's id, which is new every time and not for everyone to read. */
static struct slice lasting_part(const struct outbox_entry *entry)
{
    const char *slash = strrchr(entry->topic, '/');
    bool has_id = slash && entry->request_id && strcmp(slash + 1, entry->request_id) == 0;
    return (struct slice){ entry->topic, has_id ? (size_t)(slash + 1 - entry->topic) : strlen(entry->topic) };
}

static void note_refusal(struct publisher *publisher, const struct outbox_entry *entry, const char *cause)
{
    struct slice topic = lasting_part(entry);
    if (!*publisher->refused_topic) {
        snprintf(publisher->refused_topic, TOPIC_SIZE, "%.*s", (int)topic.n_bytes, topic.text);
        struct error trouble;
        error_format(&trouble, ERR_IO, "the broker refuses results for %.300s: %s", publisher->refused_topic,
                     cause);
        core_set_trouble(publisher->core, TROUBLE_REFUSAL, trouble.text);
    }
    if (slice_is(topic, publisher->refused_topic))
        publisher->refused_until_ms = monotonic_ms() + REFUSAL_TROUBLE_MS;
}

/* A broker may hang up over a message, and would do so at every repeat: for its size under 3.1.1, which has
 * no way to announce a limit, for a topic that it does not allow, or for being retained. */
void publisher_blame_oldest(struct publisher *publisher)
{
    struct outbox_entry *suspect = outbox_first(publisher->core->outbox, ENTRY_SENT);
    if (!suspect || ++suspect->n_strikes < MAX_STRIKES)
        return;
    struct mqtt_limits limits = mqtt_limits(publisher->mqtt);
    if (suspect->id == publisher->status->reports[LEAF_STATUS].id && limits.may_retain &&
        !publisher->forgoes_retain) {
        log_line(LEVEL_WARNING, "the broker hangs up at the retained status, so slmd retains nothing more; "
                                "allow it, or set mqtt.retain: false");
        publisher->forgoes_retain = true;
        suspect->n_strikes = 0;
    } else if (limits.version != MQTT_5) {
        give_up_for_size(publisher, suspect, "it hangs up whenever that is sent");
    } else {
        log_seldom(&publisher->next_hang_up_log_ms,
                   "the broker hangs up at every reply to %s; check its ACL and its limits", suspect->topic);
        if (suspect->kind == ENTRY_FINAL)
            note_refusal(publisher, suspect, "it hangs up");
        drop(publisher->core, suspect);
    }
}

/* Alarms wait, commands do not. */
static bool can_be_kept(const struct core *core, const struct outbox_entry *entry)
{
    return entry->job && entry->deadline_ms == 0 &&
           strlen(entry->payload) <= max_size((size_t)core->config.queue.max_request_bytes, LEAST_KEPT_BYTES);
}

/* Returns false if the backlog has no room for it now. */
static bool keep(struct publisher *publisher, struct outbox_entry *result)
{
    struct core *core = publisher->core;
    if (!can_be_kept(core, result)) {
        struct error error;
        error_format(&error, ERR_IO, "the broker refuses results for %.300s: %s", result->topic,
                     publisher->refusal);
        backlog_note_unanswered(core->backlog, result->job);
        replace_by_error(core, result, CODE_FORBIDDEN_TOPIC, error.text);
        return true;
    }
    if (!backlog_keep_result(core->backlog, result))
        return false;
    result->job = 0;
    outbox_end(core->outbox, result->id);
    return true;
}

static void take_refused(struct publisher *publisher)
{
    struct outbox *outbox = publisher->core->outbox;
    struct outbox_entry *entry;
    while ((entry = outbox_first(outbox, ENTRY_REFUSED))) {
        if (!entry->is_kept || !*publisher->refused_topic)
            log_seldom(&publisher->next_refusal_log_ms, "the broker refused %s: %s; check its ACL",
                       entry->kind == ENTRY_REPORT ? "the status or info" : "a reply", publisher->refusal);
        if (entry->kind == ENTRY_FINAL)
            note_refusal(publisher, entry, publisher->refusal);
        if (!entry->job)
            drop(publisher->core, entry);
        else if (!keep(publisher, entry))
            return;
    }
    while ((entry = outbox_first(outbox, ENTRY_DIVERTED)) && keep(publisher, entry))
        continue;
}

static void follow_refusals(struct publisher *publisher)
{
    struct core *core = publisher->core;
    if (*publisher->refused_topic && (atomic_exchange(&publisher->has_trial_passed, false) ||
                                      monotonic_ms() > publisher->refused_until_ms)) {
        publisher->refused_topic[0] = '\0';
        publisher->trial_id = 0;
        core_set_trouble(core, TROUBLE_REFUSAL, "");
    }
    struct outbox_entry *entry;
    while ((entry = outbox_first(core->outbox, ENTRY_TOO_LARGE)))
        give_up_for_size(publisher, entry, "it has refused it");
    take_refused(publisher);
}

/* Returns whether the broker has refused anything of late. */
static bool follow_quota(struct publisher *publisher)
{
    static const char trouble[] = "the broker's quota is exceeded, so results wait";
    double now_ms = monotonic_ms();
    if (publisher->resume_at_ms == 0 && outbox_first(publisher->core->outbox, ENTRY_POSTPONED)) {
        publisher->resume_at_ms = now_ms + QUOTA_PAUSE_MS;
        publisher->quota_until_ms = now_ms + QUOTA_TROUBLE_MS;
        log_seldom(&publisher->next_quota_log_ms, "%s", trouble);
        core_set_trouble(publisher->core, TROUBLE_QUOTA, trouble);
    } else if (publisher->resume_at_ms > 0 && now_ms >= publisher->resume_at_ms) {
        publisher->resume_at_ms = 0;
        outbox_resume(publisher->core->outbox);
    } else if (publisher->quota_until_ms > 0 && now_ms >= publisher->quota_until_ms) {
        publisher->quota_until_ms = 0;
        core_set_trouble(publisher->core, TROUBLE_QUOTA, "");
    }
    return publisher->quota_until_ms > 0;
}

/* The broker may refuse a result that is larger than any before. Later ones wait for its answer, or they
 * would overtake the error. */
static bool must_wait(struct publisher *publisher, const struct outbox_entry *result)
{
    enum entry_state state = outbox_state(publisher->core->outbox, publisher->awaited_id);
    if (state == ENTRY_SENT || state == ENTRY_TOO_LARGE)
        return true;
    publisher->awaited_bytes = strlen(result->payload);
    publisher->awaited_id = publisher->awaited_bytes > publisher->largest_bytes ? result->id : 0;
    return false;
}

/* Returns whether it has become an error, or has gone behind the kept results of its topic. */
static bool divert(struct core *core, struct outbox_entry *entry)
{
    if (entry->deadline_ms > 0 && monotonic_ms() > entry->deadline_ms) {
        backlog_note_unanswered(core->backlog, entry->job);
        replace_by_error(core, entry, CODE_EXPIRED,
                         "the command's deadline passed before the broker took it");
        return true;
    }
    if (entry->is_kept || !can_be_kept(core, entry) || !backlog_keeps_results(core->backlog, entry->topic))
        return false;
    outbox_set_state(core->outbox, entry->id, ENTRY_DIVERTED);
    wake_signal(core->main_fd);
    return true;
}

/* Returns false if the connection takes no more for now. */
static bool publish(struct publisher *publisher, struct outbox_entry *entry)
{
    if (entry->job && must_wait(publisher, entry))
        return false;
    if (divert(publisher->core, entry))
        return true;
    struct outbox *outbox = publisher->core->outbox;
    struct mqtt_message message = { entry->topic,
                                    entry->payload,
                                    strlen(entry->payload),
                                    .qos = entry->qos,
                                    .retained = entry->retained && !publisher->forgoes_retain,
                                    .correlation = entry->correlation.text,
                                    .n_correlation_bytes = entry->correlation.n_bytes,
                                    .expires = entry->deadline_ms > 0,
                                    .expiry_s = (uint32_t)fmax(
                                        1, ceil((entry->deadline_ms - monotonic_ms()) / 1e3)) };
    if (entry->kind == ENTRY_FINAL && slice_is(lasting_part(entry), publisher->refused_topic))
        publisher->trial_id = entry->id;
    struct error err;
    outbox_set_state(outbox, entry->id, ENTRY_SENT);
    if (mqtt_publish(publisher->mqtt, &message, entry->id, &err) == 0)
        return true;
    if (err.code == ERR_INVALID)
        give_up_for_size(publisher, entry, err.text);
    else
        outbox_set_state(outbox, entry->id, ENTRY_WAITING);
    return err.code == ERR_INVALID;
}

void publisher_run(struct publisher *publisher, int64_t last_job, bool one_at_a_time)
{
    follow_refusals(publisher);
    one_at_a_time |= follow_quota(publisher);
    struct outbox *outbox = publisher->core->outbox;
    while (!one_at_a_time || !outbox_first(outbox, ENTRY_SENT)) {
        struct outbox_entry *entry = outbox_first(outbox, ENTRY_WAITING);
        if (!entry || entry->job > last_job || !publish(publisher, entry))
            break;
    }
    charge_thread(publisher->core);
}
