/* A broker, a daemon and a requester named "me", for the daemon's own end-to-end tests. */
#ifndef TESTS_SUPPORT_RIG_H
#define TESTS_SUPPORT_RIG_H

#include "tests/support/daemon.h"

#define MY_REQUESTS TEST_BASE "/request/me"
#define MY_CANCELS TEST_BASE "/cancel/me"
#define MY_REPLIES TEST_BASE "/response/me/"
#define SHORT "\"prompt\": \"hi\", \"max_tokens\": 2"

struct rig {
    struct test_broker broker;
    struct test_daemon daemon;
    struct test_client client; /* subscribed to every client's replies */
};

/* cmocka's setup and teardown: a zeroed rig, and the end of whatever the test started in it. */
int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* Starts a broker with those settings (see broker_new) and connects the client. */
struct rig *rig_start_broker(void **state, const char *settings);
/* The same, with a daemon on the first port, which is up when this returns. */
struct rig *rig_start(void **state, const char *model, const char *yaml);
/* Starts a daemon at the smallest memory limit that --check accepts, and returns that when it is up. */
uint64_t rig_start_at_smallest_limit(struct rig *rig, const char *model, const char *url, const char *yaml);
/* Publishes {"id": ID, MEMBERS}. */
void rig_send(struct rig *rig, const char *id, const char *members);
/* The same from another client. */
void rig_send_as(struct rig *rig, const char *client, const char *id, const char *members);
/* The next final for anyone. */
struct test_message rig_next_final(struct rig *rig);
/* The next final, which must have that id and be that error; or be `done`, for a NULL code. A NULL id is any.
 */
struct test_message rig_expect(struct rig *rig, const char *id, const char *code);
/* rig_send under a new id, with the members as for double_quotes, and then rig_expect. */
struct test_message rig_ask(struct rig *rig, const char *members, const char *code);
/* Sends a short request and expects it done, with no other final before it. */
void rig_assert_serving(struct rig *rig);
/* Sends ENDLESS_REQUEST and waits for its first token. */
void rig_occupy(struct rig *rig, const char *id);
/* Cancels the request, and expects that as the next final. */
void rig_cancel(struct rig *rig, const char *id);
/* Returns when the daemon has read every request sent so far. The queue must have a free place. */
void rig_await_reading(struct rig *rig);
/* Returns when the broker has read all that the client has sent. Replies that come meanwhile are dropped. */
void rig_await_broker(struct rig *rig);
/* Starts all, with the request "long" running on the endless model, and no room for another to run. */
struct rig *rig_start_occupied(void **state, const char *yaml);
/* Waits for telemetry in which the key has that value. */
struct test_message rig_await_telemetry(struct rig *rig, const char *key, double value);
/* Waits for a status with just that trouble, which may be empty. */
void rig_await_trouble(struct rig *rig, const char *text);
/* A line of /proc/PID/status, such as "VmHWM", in bytes. */
uint64_t rig_memory(const struct rig *rig, const char *name);
/* Whether slmd is built with one, and so has memory that is not in its plan. */
bool rig_has_sanitizer(void);
/* `text` that many times. */
char *rig_repeat(const char *text, size_t count);

#endif
