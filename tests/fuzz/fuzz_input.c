/* A message, on its way to tasks' jobs. Whatever it holds, a result keeps to its topic and is valid JSON. */
#include "daemon/config/task_graph.h"
#include "daemon/request/input.h"
#include "daemon/request/peek.h"
#include "tests/fuzz/harness.h"

static struct config config;
static struct input_reader reader;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    struct error err;
    json_pool_install();
    REQUIRE(config_load(&config, "tests/fuzz/input.yaml", &err) == 0, err.text);
    input_reader_configure(&reader, &config);
    return 0;
}

static void on_job(void *context, struct request *job)
{
    (void)context;
    const struct task *task = job->subscriber;
    struct error err;
    if (input_check_job(job, &err) || payload_check_text(job->payload, true, &err) || !task->output_value)
        return;
    struct template_values values;
    route_job_values(job, config.node, &values);
    REQUIRE(!task->each || values.sources[SOURCE_ITEM].is_json, "");
    char topic[TOPIC_SIZE];
    if (task_fill_topic(task->topics[TOPIC_PUBLISH], &values, topic, &err) == 0)
        REQUIRE(filter_match("out/+", topic, &(struct captures){ 0 }), topic);
    static char text[1 << 18];
    struct writer writer = { .text = text, .capacity = sizeof text };
    if (template_write_json(&writer, task->output_value, &values, &err))
        return;
    json_error_t fault;
    json_t *output = json_loadb(text, writer.n_bytes, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &fault);
    /* Jansson alone refuses those two. */
    REQUIRE(output ? json_object_size(output) == json_object_size(task->output_value)
                   : json_error_code(&fault) == json_error_numeric_overflow ||
                         json_error_code(&fault) == json_error_null_byte_in_key,
            fault.text);
    json_decref(output);
}

static void on_filtered(void *context, const struct task *task)
{
    (void)context, (void)task;
}

static void on_command(void *context, const char *topic, const char *payload)
{
    (void)context, (void)payload;
    REQUIRE(strcmp(topic, "spBv1.0/g/NCMD/n") == 0, topic);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    static const char *const topics[] = { "in/1", "spBv1.0/g/NDATA/n", "spBv1.0/g/NBIRTH/n", NULL };
    for (const char *const *topic = topics; *topic; topic++)
        input_read(&reader, &(struct input_message){ .topic = *topic,
                                                     .payload = { (const char *)data, n_bytes },
                                                     .on_job = on_job,
                                                     .on_filtered = on_filtered,
                                                     .on_command = on_command });
    return 0;
}
