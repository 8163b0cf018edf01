/* A model file, from its header to its plan and a short answer. The input is the header, and zeros stand for
 * the weights, so that every mutation lands on something that is parsed. */
#include <string.h>

#include "base/utf8.h"
#include "base/util.h"
#include "engine.h"
#include "tests/fuzz/harness.h"

#define WEIGHT_BYTES (256 * KIB) /* enough for the largest tiny model */

static void check_event(const struct engine_event *event)
{
    REQUIRE(utf8_valid_bytes(event->text, event->n_text_bytes) == event->n_text_bytes, "");
    *(bool *)event->user = event->finish != FINISH_NONE;
}

static void use(struct engine *engine)
{
    static const char text[] = "Is pump 3 at 80 °C? 泵 <s>";
    const struct message message = message_of(ROLE_USER, text, strlen(text));
    const struct engine_info *info = engine_info(engine);
    bool has_ended = false;
    struct engine_request request = {
        .messages = &message, .n_messages = 1, .max_tokens = 2, .sampling = info->sampling, .user = &has_ended
    };
    struct error err;
    REQUIRE(utf8_valid_bytes(info->model_name, strlen(info->model_name)) == strlen(info->model_name), "");
    REQUIRE(plan_total(&info->plan) <= info->limit_bytes || info->min_limit_bytes > info->limit_bytes, "");
    if (engine_load(engine, &err) < 0 || engine_submit(engine, &request, check_event, NULL, &err) < 0) {
        harness_check_refusal(&err);
        return;
    }
    while (engine_step(engine) > 0)
        ;
    REQUIRE(has_ended, "");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    /* The last byte, which seeds.py adds, chooses the options. */
    uint8_t choices = n_bytes > 0 ? data[--n_bytes] : 0;
    const struct engine_options options = {
        .model_path = harness_file(data, n_bytes, choices & 1 ? 0 : WEIGHT_BYTES),
        .context = choices & 2 ? 0 : 96,
        .kv_type = choices & 4 ? KV_TYPE_Q8_0 : KV_TYPE_F16,
        .n_threads = 1,
        .max_text_bytes = 256,
        .limit_bytes = 32 * MIB,
    };
    struct engine *engine;
    struct error err = { 0 };
    if (engine_open(&engine, &options, &err) < 0) {
        harness_check_refusal(&err);
        return 0;
    }
    use(engine);
    engine_close(engine);
    return 0;
}
