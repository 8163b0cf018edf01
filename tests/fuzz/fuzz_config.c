/* A configuration file. A refusal names the file, and what is accepted can be written out as JSON. */
#include <string.h>

#include "daemon/config/task.h"
#include "daemon/config/task_graph.h"
#include "tests/fuzz/harness.h"

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    json_object_seed(1);
    return 0;
}

/* A message on a topic that a task subscribes to must never be answered on such a topic. */
static void check_no_echo(const struct config *config, const struct task *task, const char *filter)
{
    char input[FILTER_MAX_BYTES + 1], output[TOPIC_MAX_BYTES + 1];
    struct captures captures;
    struct error err;
    snprintf(input, sizeof input, "%s", filter);
    for (char *c = input; (c = strpbrk(c, "+#"));)
        *c = 'x';
    REQUIRE(task_match(task, input, &captures), input);
    struct template_values values;
    task_topic_values(task, config->node, input, &values);
    values.stand_in = "x";
    for (enum task_topic i = 0; i < N_TASK_TOPICS; i++) {
        if (task->topics[i] && task_fill_topic(task->topics[i], &values, output, &err) == 0)
            REQUIRE(!task_match(task, output, &captures), output);
    }
}

static void check(const struct config *config)
{
    REQUIRE(json_dumpb(config->values, NULL, 0, 0) > 0, "");
    const struct task_set *set = config->tasks;
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
        for (size_t i = 0; i < task->subscribe.n_items; i++)
            check_no_echo(config, task, task->subscribe.items[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    const char *path = harness_file(data, n_bytes, 0);
    struct config config;
    struct error err = { 0 };
    if (config_load(&config, path, &err) == 0)
        check(&config);
    else
        REQUIRE(err.code == ERR_SETTING && strncmp(err.text, path, strlen(path)) == 0, err.text);
    config_free(&config);
    return 0;
}
