/* The backlog's store when it is full or has failed, and when the broker repeats messages. */
#include "base/util.h"
#include "daemon/core/queue.h"
#include "daemon/core/runtime.h"
#include "daemon/core/storage.h"
#include "daemon/util/system.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

static struct runtime runtime;
static struct core core;
static struct storage storage;
static struct dispatcher dispatcher;
static int64_t last_number;

/* Returns its number. */
static int64_t add(const char *topic, const char *payload, int64_t key, bool is_repeat)
{
    struct job job = { ++last_number,
                       "t",
                       topic,
                       "5a3c1f07-12345",
                       slice_of(payload),
                       .boot = system_boot_id(),
                       .boot_ms = system_boot_ms() };
    store_add_job(storage.store, &job, &(struct delivery){ key << 32, INT64_MAX, is_repeat });
    return job.number;
}

static void test_a_long_flood_leaves_room_for_other_topics(void **state)
{
    (void)state;
    int64_t quiet = add("quiet", "hot", 1, false);
    for (int64_t key = 2; key < 40000; key++) {
        add("flood", "hot", key, false);
        if (key % 500 == 0)
            storage_make_room(&storage, &dispatcher);
    }
    struct job job;
    assert_true(store_next_job(storage.store, NULL, NULL, 0, &job));
    assert_int_equal(job.number, quiet);
}

static void test_a_repeat_that_runs_again_does_not_have_the_last_word(void **state)
{
    (void)state;
    int64_t done = add("in", "start", 1, false);
    add("in", "stop", 2, false);
    add("in", "start", 1, true);
    add("in", "stop", 2, true);
    assert_int_equal(store_count_jobs(storage.store), 2);
    store_remove_jobs(storage.store, done, done);
    add("in", "start", 1, true);
    int64_t last = add("in", "stop", 2, true);
    assert_int_equal(store_last_number(storage.store), last);
}

static void test_no_job_overtakes_those_on_a_failed_disk(void **state)
{
    (void)state;
    const char *payload = rig_repeat("x", 900);
    store_close(storage.store);
    support_run("mkdir -p %s", support_scratch("state"));
    storage.store = store_open(support_scratch("state"), false);
    storage.is_on_disk = true;
    for (int i = 0; i < 400; i++)
        add("z", payload, 0, false);
    int64_t start = add("a", "start", 0, false);
    storage_replace(&storage, &(struct error){ .code = ERR_IO });
    int64_t stop = add("a", "stop", 0, false), other = add("b", "hot", 0, false);
    dispatcher_fill(&dispatcher, &storage);
    assert_false(dispatcher_has_taken(&dispatcher, stop));
    assert_true(dispatcher_has_taken(&dispatcher, other));

    for (int i = 0; i < 300; i++) /* which take more than half of the store */
        add("a", payload, 0, false);
    for (int i = 0; i < 20 && storage.last_copied < start; i++) {
        store_remove_jobs(storage.store, 0, storage.last_copied);
        storage_check(&storage);
    }
    struct job job;
    assert_true(storage_next_job(&storage, "t", "a", 0, &job));
    assert_int_equal(job.number, start);
}

static void test_a_clearing_does_not_expire(void **state)
{
    (void)state;
    struct job job = { 1, "t", "in", "id", .clears = true, .boot = system_boot_id() + 1 }; /* of 1970 */
    store_add_job(storage.store, &job, &(struct delivery){ 0 });
    dispatcher_fill(&dispatcher, &storage);
    struct settings *settings;
    assert_non_null(queue_next_to_prepare(core.queue, &settings));
}

static void test_large_jobs_keep_no_small_one_out_and_take_turns(void **state)
{
    (void)state;
    const char *large = rig_repeat("x", 70000);
    int64_t first = add("a", large, 0, false), second = add("a", large, 0, false);
    int64_t other = add("b", large, 0, false), small = add("c", "hot", 0, false);
    dispatcher_fill(&dispatcher, &storage);
    assert_true(dispatcher_has_taken(&dispatcher, first) && dispatcher_has_taken(&dispatcher, small));
    assert_false(dispatcher_has_taken(&dispatcher, other));

    struct settings *settings;
    struct request *request = queue_next_to_prepare(core.queue, &settings);
    queue_end_preparing(core.queue, request, &(struct error){ .text = "the first has ended" });
    store_remove_jobs(storage.store, first, first);
    dispatcher_forget(&dispatcher, first);
    dispatcher_fill(&dispatcher, &storage);
    assert_true(dispatcher_has_taken(&dispatcher, other));
    assert_false(dispatcher_has_taken(&dispatcher, second));
}

static int set_up(void **state)
{
    (void)state;
    const char *path = daemon_configure(support_tiny_model("qwen3", "f32"), "tcp://127.0.0.1:1",
                                        "state.directory: none\ntasks: {t: {subscribe: in}}");
    struct error err;
    runtime = (struct runtime){ 0 };
    dispatcher = (struct dispatcher){ 0 };
    if (settings_load(&runtime.settings, path, NULL, &err) || runtime_open(&runtime, &err) ||
        core_open(&core, runtime.settings, &runtime.sizing, 0, &err) || storage_open(&storage, &core, &err))
        fail_msg("%s", err.text);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    dispatcher_close(&dispatcher);
    storage_close(&storage);
    core_close(&core);
    runtime_close(&runtime);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    json_pool_install();
    const struct CMUnitTest tests[] = {
        TEST(test_a_long_flood_leaves_room_for_other_topics),
        TEST(test_a_repeat_that_runs_again_does_not_have_the_last_word),
        TEST(test_no_job_overtakes_those_on_a_failed_disk),
        TEST(test_a_clearing_does_not_expire),
        TEST(test_large_jobs_keep_no_small_one_out_and_take_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
