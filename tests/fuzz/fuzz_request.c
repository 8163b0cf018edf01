/* A payload, on the daemon's own way from its arrival to the tokens of its prompt. The first byte chooses the
 * model, and whether it is a request or a message for a task. */
#include <string.h>

#include "daemon/request/build.h"
#include "daemon/request/setup.h"
#include "tests/fuzz/harness.h"

#define N_SUBSCRIBED_TASKS 2

static struct config config;
static struct bounds bounds;
static struct translator translators[HARNESS_N_MODELS];

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    struct error err;
    json_object_seed(1);
    json_pool_install();
    REQUIRE(config_load(&config, "tests/fuzz/request.yaml", &err) == 0, err.text);
    bounds_init(&bounds, &config);
    for (size_t i = 0; i < HARNESS_N_MODELS; i++) {
        struct engine *engine;
        config.model.path = harness_model_path(i);
        REQUIRE(setup_open_engine(&engine, &config, &bounds, &err) == 0, err.text);
        REQUIRE(translator_open(&translators[i], &config, &bounds, engine, &err) == 0, err.text);
    }
    return 0;
}

/* Admission finds the id and the priority without a parser, and must agree with one. */
static void check_first_look(struct slice payload, const struct question *accepted)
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
    REQUIRE(priority == accepted->settings.priority, "");
    json_decref(root);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t n_bytes, size_t max_bytes, unsigned seed)
{
    return harness_mutate_json(data, n_bytes, max_bytes, 1, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    if (n_bytes == 0 || n_bytes > bounds.request_bytes ||
        payload_is_utf16((const char *)data + 1, n_bytes - 1))
        return 0;
    struct translator *translator = &translators[data[0] % HARNESS_N_MODELS];
    size_t task = data[0] / HARNESS_N_MODELS;
    struct source source = { .payload = payload_unwrap((const char *)data + 1, n_bytes - 1), .client = "me" };
    if (task < N_SUBSCRIBED_TASKS) {
        source.task = &config.tasks->tasks[task];
        source.topic = "plant/line1/note";
    }
    struct translation translation;
    struct error err = { 0 };
    bool is_read = translate(translator, &source, &translation, &err) == 0;
    if (!is_read || engine_validate(translator->engine, &translation.request, &err) < 0) {
        harness_check_refusal(&err);
        REQUIRE(translation_refusal(&translation, &err) != CODE_INTERNAL, err.text);
    }
    if (!source.task)
        check_first_look(source.payload, is_read ? &translation.question : NULL);
    return 0;
}
