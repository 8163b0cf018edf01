/* slmctl prompt: prepares a task's request as the daemon would, and prints the tokens of its prompt. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli.h"
#include "daemon/request/prepare.h"
#include "daemon/request/sizing.h"

struct arguments {
    const char *config_path, *task, *model_path, *topic, *text;
    bool as_ids;
};

static void print_tokens(const struct engine *engine, const struct engine_prepared *prepared, bool as_ids)
{
    size_t n_ids;
    const int32_t *ids = engine_prepared_ids(prepared, &n_ids);
    for (size_t i = 0; i < n_ids; i++) {
        size_t n_bytes;
        const char *text = engine_token_text(engine, ids[i], &n_bytes);
        if (as_ids)
            printf("%d%c", ids[i], i + 1 < n_ids ? ' ' : '\n');
        else
            fwrite(text, 1, n_bytes, stdout);
    }
}

static int print_prompt(const struct config *config, const struct arguments *arguments, struct error *err)
{
    const struct task *task = task_call(config->tasks, arguments->task, NULL, err);
    if (!task)
        return error_prefix(err, "%s", config->file);
    struct sizing sizing;
    sizing_init(&sizing, config);
    struct json_pool pool = { 0 };
    struct preparer preparer = { .config = config, .pool = &pool };
    struct request request = { .payload = slice_of(arguments->text),
                               .subscriber = task,
                               .topic = arguments->topic };
    bool failed = sizing_open_engine(&preparer.engine, config->model.path, config, &sizing, err) ||
                  json_pool_open(&pool, sizing.json_bytes, err) || preparer_add_task(&preparer, task, err) ||
                  request_prepare(&request, &preparer, err);
    if (!failed)
        print_tokens(preparer.engine, request.prepared, arguments->as_ids);
    request_release(&request);
    preparer_close(&preparer);
    engine_close(preparer.engine);
    json_pool_close(&pool);
    return failed ? -1 : 0;
}

int prompt_main(int argc, char **argv)
{
    struct arguments a = { 0 };
    const struct cli_option options[] = {
        { 'c', "config", CLI_STRING, &a.config_path, "FILE", "the daemon's configuration", .required = true },
        { 0, "task", CLI_STRING, &a.task, "NAME", "the task whose prompt it is", .required = true },
        { 'm', "model", CLI_STRING, &a.model_path, "FILE", .help = "another model than the configured one" },
        { 0, "topic", CLI_STRING, &a.topic, "TOPIC", .help = "the topic on which the payload comes" },
        { 0, "ids", CLI_FLAG, &a.as_ids, .help = "print the token ids instead of their text" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "prompt -c FILE --task NAME [OPTION]... TEXT",
        .about = "Prints exactly what the model would be given for the payload TEXT, with no newline added.",
        .options = options,
        .n_options = COUNT_OF(options),
        .min_operands = 1,
        .max_operands = 1,
    };
    a.text = argv[cli_parse(&syntax, argc, argv)];

    struct config config;
    struct error err;
    bool failed =
        cli_load_config(&config, a.config_path, a.model_path, NULL, &err) || print_prompt(&config, &a, &err);
    config_free(&config);
    return failed ? cli_fail(&err) : EXIT_SUCCESS;
}
