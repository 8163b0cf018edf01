/* A payload, on the daemon's own way from its arrival to the tokens of its prompt. The first byte chooses the
 * model, and whether it is a request or a message for a task. */
#include <string.h>

#include "daemon/request/peek.h"
#include "daemon/request/prepare.h"
#include "daemon/request/sizing.h"
#include "tests/fuzz/harness.h"

#define N_SUBSCRIBED_TASKS 2

static struct config config;
static struct sizing sizing;
static struct json_pool pool;
static struct preparer preparers[HARNESS_N_MODELS];

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    struct error err;
    json_object_seed(1);
    json_pool_install();
    REQUIRE(config_load(&config, "tests/fuzz/request.yaml", &err) == 0, err.text);
    sizing_init(&sizing, &config);
    REQUIRE(json_pool_open(&pool, sizing.json_bytes, &err) == 0, err.text);
    for (size_t i = 0; i < HARNESS_N_MODELS; i++) {
        struct engine *engine;
        REQUIRE(sizing_open_engine(&engine, harness_model_path(i), &config, &sizing, &err) == 0, err.text);
        preparers[i] = (struct preparer){ .config = &config, .engine = engine, .pool = &pool };
    }
    return 0;
}

/* Admission finds the id and the priority without a parser, and must agree with one. */
static void check_first_look(struct slice payload, const struct request *accepted)
{
    char id[NAME_SIZE], parsed_id[NAME_SIZE];
    struct error err;
    bool has_id = payload_find_id(payload, id);
    int priority = payload_find_priority(payload, 0);
    if (has_id)
        REQUIRE(!topic_level_fault(id, strlen(id)), id);
    if (!accepted || !payload_is_object(payload))
        return;
    json_t *root = json_loadb(payload.text, payload.n_bytes, 0, NULL);
    REQUIRE(has_id == (payload_read_id(json_object_get(root, "id"), parsed_id, &err) == 0), "");
    REQUIRE(!has_id || strcmp(id, parsed_id) == 0, id);
    REQUIRE(priority == accepted->generation.priority, "");
    json_decref(root);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t n_bytes, size_t max_bytes, unsigned seed)
{
    return harness_mutate_json(data, n_bytes, max_bytes, 1, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    if (n_bytes == 0 || n_bytes > sizing.request_bytes)
        return 0;
    size_t task = data[0] / HARNESS_N_MODELS;
    struct request request = { .payload = payload_unwrap((const char *)data + 1, n_bytes - 1),
                               .route.client = "me" };
    if (task < N_SUBSCRIBED_TASKS) {
        request.subscriber = &config.tasks->tasks[task];
        request.topic = "plant/line1/note";
    }
    struct error err = { 0 };
    bool is_prepared = request_prepare(&request, &preparers[data[0] % HARNESS_N_MODELS], &err) == 0;
    if (!is_prepared) {
        harness_check_refusal(&err);
        REQUIRE(request.refusal != CODE_INTERNAL, err.text);
    }
    if (!request.subscriber)
        check_first_look(request.payload, is_prepared ? &request : NULL);
    request_release(&request);
    return 0;
}
