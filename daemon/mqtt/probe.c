/* Finding out what a broker of version 3.1.1 lacks, which it has no way to announce. NATS hangs up at a
 * publish to a topic with a space or, before 2.10, a dot, but merely refuses a subscription to one. NATS and
 * amqtt grant a shared subscription and send nothing through it. Each question has a plain twin, so that a
 * refusal by an ACL is not taken for a lack. */
#include <string.h>

#include "base/util.h"
#include "daemon/mqtt/connection.h"
#include "daemon/util/wake.h"

#define PROBE_MS 3000

static const char *const leaves[N_QUESTIONS] = {
    [ASK_PLAIN] = "plain",   [ASK_DOT] = "a.b",        [ASK_SPACE] = "a b",
    [ASK_SHARED] = "shared", [SEND_SHARED] = "shared", [SEND_PLAIN] = "plain",
};

static void note_answer(struct probe_question *question, enum probe_answer answer)
{
    question->answer = answer;
    wake_signal(question->wake_fd);
}

static void on_success(void *context, MQTTAsync_successData *data)
{
    (void)data;
    note_answer(context, ANSWER_YES);
}

static void on_failure(void *context, MQTTAsync_failureData *data)
{
    (void)data;
    note_answer(context, ANSWER_NO);
}

static void ask(struct mqtt *mqtt, enum probe_kind kind)
{
    struct probe_question *question = &mqtt->probe.questions[kind];
    char topic[TOPIC_SIZE];
    snprintf(topic, sizeof topic, "%s%s/%s", kind == ASK_SHARED ? SHARE "probe/" : "", mqtt->probe.topic,
             leaves[kind]);
    MQTTAsync_responseOptions response = MQTTAsync_responseOptions_initializer;
    response.context = question;
    response.onSuccess = on_success;
    response.onFailure = on_failure;
    question->wake_fd = mqtt->wake_fd;
    question->answer = ANSWER_AWAITED;
    int code = kind < SEND_SHARED ? MQTTAsync_subscribe(mqtt->client, topic, 0, &response)
                                  : MQTTAsync_send(mqtt->client, topic, 0, "", 1, 0, &response);
    if (code != MQTTASYNC_SUCCESS)
        question->answer = ANSWER_NO;
}

void probe_reset(struct probe *probe, const char *topic)
{
    *probe = (struct probe){ 0 };
    snprintf(probe->topic, sizeof probe->topic, "%s", topic ? topic : "");
    topic_replace(probe->topic, TOPIC_AWKWARD);
}

static bool has_answer(const struct probe *probe, enum probe_kind kind, enum probe_answer answer)
{
    return probe->questions[kind].answer == answer;
}

bool probe_advance(struct mqtt *mqtt)
{
    struct probe *probe = &mqtt->probe;
    if (has_answer(probe, ASK_PLAIN, ANSWER_NONE)) {
        mqtt->progress_ms = monotonic_ms();
        for (enum probe_kind kind = 0; kind < (subscriptions_are_shared(mqtt) ? SEND_SHARED : ASK_SHARED);
             kind++)
            ask(mqtt, kind);
    }
    if (has_answer(probe, ASK_SHARED, ANSWER_YES) && has_answer(probe, SEND_SHARED, ANSWER_NONE)) {
        ask(mqtt, SEND_SHARED);
        ask(mqtt, SEND_PLAIN);
    }
    for (enum probe_kind kind = 0; kind < N_QUESTIONS; kind++) {
        if (has_answer(probe, kind, ANSWER_AWAITED))
            return monotonic_ms() > mqtt->progress_ms + PROBE_MS;
    }
    return !has_answer(probe, ASK_SHARED, ANSWER_YES) || !has_answer(probe, SEND_SHARED, ANSWER_NONE);
}

const char *probe_banned_characters(const struct probe *probe)
{
    bool is_allowed = has_answer(probe, ASK_PLAIN, ANSWER_YES);
    bool bans_dot = is_allowed && has_answer(probe, ASK_DOT, ANSWER_NO);
    bool bans_space = is_allowed && has_answer(probe, ASK_SPACE, ANSWER_NO);
    return bans_dot && bans_space ? TOPIC_AWKWARD : bans_dot ? "." : bans_space ? " " : "";
}

bool probe_take_message(struct mqtt *mqtt, const char *topic)
{
    struct probe *probe = &mqtt->probe;
    size_t n_bytes = strlen(probe->topic);
    if (n_bytes == 0 || strncmp(topic, probe->topic, n_bytes) != 0 || topic[n_bytes] != '/')
        return false;
    if (strcmp(topic + n_bytes + 1, leaves[SEND_SHARED]) == 0)
        probe->has_shared_echo = true;
    else
        probe->has_plain_echo = true;
    wake_signal(mqtt->wake_fd);
    return true;
}

bool probe_lacks_sharing(const struct probe *probe)
{
    return probe->has_plain_echo && !probe->has_shared_echo;
}
