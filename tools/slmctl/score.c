/* slmctl score: runs a task's cases through the daemon's own preparer and the engine, with no broker. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "cli.h"
#include "daemon/request/prepare.h"
#include "daemon/request/result.h"
#include "daemon/request/sizing.h"
#include "score/run.h"
#include "score/statistics.h"

struct arguments {
    const char *config_path, *task, *model_path, *adapter_path, *n_threads, *cases_path, *earlier_path;
    float min_accuracy;
    bool as_json;
};

static void print_case(const struct cases *cases, struct test_case *item)
{
    case_note(item, "input", json_incref(json_object_get(item->object, "input")));
    case_note(item, "topic", json_incref(json_object_get(item->object, "topic")));
    case_note(item, "item", json_incref(json_object_get(item->object, "item")));
    case_note(item, "expected", json_incref(json_object_get(item->object, "expected")));
    case_note(item, "answer", json_incref(item->answer));
    case_note(item, "right", json_boolean(cases_is_right(cases, item)));
    cli_print_json(item->record, RESULT_JSON_FLAGS);
    fflush(stdout);
}

static int run_cases(struct preparer *preparer, const struct sizing *sizing, const struct task *task,
                     struct cases *cases, const json_t *earlier, bool as_json, struct error *err)
{
    if (preparer_add_task(preparer, task, err) || engine_load(preparer->engine, err) ||
        engine_start_warm(preparer->engine, preparer_fixed_prompt(preparer, task), err))
        return -1;
    while (engine_step(preparer->engine) > 0)
        continue;
    for (size_t i = 0; i < cases->n_items; i++) {
        if (!as_json && isatty(STDERR_FILENO))
            fprintf(stderr, "%zu of %zu\r", i + 1, cases->n_items);
        if (case_run(preparer, sizing, task, cases->kind, &cases->items[i], err))
            return -1;
        if (as_json)
            print_case(cases, &cases->items[i]);
    }
    json_t *summary = summary_make(cases, task, engine_info(preparer->engine), earlier);
    if (as_json)
        cli_print_json(summary, RESULT_JSON_FLAGS);
    else
        summary_print(cases, summary);
    json_decref(summary);
    return 0;
}

static int check_bar(const struct cases *cases, float min_accuracy, struct error *err)
{
    struct tally whole = cases_tally(cases, NULL);
    if ((float)whole.n_right / (float)whole.n_cases >= min_accuracy)
        return 0;
    return error_set(err, ERR_INVALID, "%zu of %zu are right, which is less than --min-accuracy",
                     whole.n_right, whole.n_cases);
}

static int score(const struct config *config, const struct arguments *arguments, struct error *err)
{
    const struct task *task = task_call(config->tasks, arguments->task, NULL, err);
    if (!task)
        return error_prefix(err, "%s", config->file);
    if (arguments->adapter_path)
        config->tasks->tasks[task - config->tasks->tasks].adapter = arguments->adapter_path;
    struct sizing sizing;
    sizing_init(&sizing, config);
    struct cases cases;
    json_t *earlier = NULL;
    struct json_pool pool = { 0 };
    struct preparer preparer = { .config = config, .pool = &pool };
    bool failed =
        cases_read(&cases, arguments->cases_path, task, err) ||
        (arguments->earlier_path && !(earlier = statistics_read_run(arguments->earlier_path, &cases, err))) ||
        sizing_open_engine(&preparer.engine, config->model.path, config, &sizing, err) ||
        json_pool_open(&pool, sizing.json_bytes, err) ||
        run_cases(&preparer, &sizing, task, &cases, earlier, arguments->as_json, err) ||
        check_bar(&cases, arguments->min_accuracy, err);
    engine_close(preparer.engine);
    preparer_close(&preparer);
    json_pool_close(&pool);
    cases_free(&cases);
    json_decref(earlier);
    return failed ? -1 : 0;
}

int score_main(int argc, char **argv)
{
    struct arguments a = { 0 };
    const struct cli_option options[] = {
        { 'c', "config", CLI_STRING, &a.config_path, "FILE", "the daemon's configuration", .required = true },
        { 0, "task", CLI_STRING, &a.task, "NAME", "the task to rate", .required = true },
        { 'm', "model", CLI_STRING, &a.model_path, "FILE", .help = "another model than the configured one" },
        { 0, "adapter", CLI_STRING, &a.adapter_path, "FILE", .help = "another adapter than the task's" },
        { 't', "threads", CLI_STRING, &a.n_threads, "N", .help = "another number of threads" },
        { 0, "min-accuracy", CLI_FLOAT, &a.min_accuracy, "SHARE", "fail below this, from 0 to 1", .max = 1 },
        { 0, "compare", CLI_STRING, &a.earlier_path, "FILE", .help = "an earlier run's output with --json" },
        { 0, "json", CLI_FLAG, &a.as_json, .help = "print a JSON line for each case, and one of totals" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "score -c FILE --task NAME [OPTION]... CASES",
        .about = "Rates a task, with no broker, on JSON lines of {\"input\": ..., \"expected\": ...}, or on "
                 "CSV with\n"
                 "such columns. The input may be a list of chat messages. An answer is right if it has the "
                 "expected\n"
                 "fields (with a schema), calls (with tools) or else text.",
        .options = options,
        .n_options = COUNT_OF(options),
        .min_operands = 1,
        .max_operands = 1,
    };
    a.cases_path = argv[cli_parse(&syntax, argc, argv)];

    struct config config;
    struct error err;
    bool failed =
        cli_load_config(&config, a.config_path, a.model_path, a.n_threads, &err) || score(&config, &a, &err);
    config_free(&config);
    return failed ? cli_fail(&err) : EXIT_SUCCESS;
}
