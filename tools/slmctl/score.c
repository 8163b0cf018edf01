/* slmctl score: runs a task's cases through the daemon's own translator and the engine, with no broker. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "cli.h"
#include "daemon/core/reply.h"
#include "daemon/request/build.h"
#include "daemon/request/result.h"
#include "daemon/request/setup.h"
#include "score/summary.h"

struct arguments {
    const char *config_path, *task, *model_path, *n_threads, *cases_path;
    float min_accuracy;
    bool as_json;
};

struct run {
    struct test_case *item;
    FILE *text;
    double start_ms;
    bool has_failed;
};

static void note_error(struct test_case *item, enum reply_code code, const char *message)
{
    json_object_set_new(item->record, "error",
                        json_pack("{ss so}", "code", reply_code_name(code), "message", reply_label(message)));
}

static void note(struct test_case *item, const char *key, json_t *value)
{
    if (value)
        json_object_set_new(item->record, key, value);
}

static json_t *calls_value(const struct engine_event *event)
{
    json_t *list = json_array();
    for (size_t i = 0; i < event->n_calls; i++)
        json_array_append_new(list, json_pack("{ss so?}", "name", event->calls[i].name, "arguments",
                                              json_loads(event->calls[i].arguments, JSON_ALLOW_NUL, NULL)));
    return list;
}

static void on_event(const struct engine_event *event)
{
    struct run *run = event->user;
    struct test_case *item = run->item;
    if (item->ttft_ms == 0)
        item->ttft_ms = monotonic_ms() - run->start_ms;
    if (event->n_text_bytes > 0)
        fwrite(event->text, 1, event->n_text_bytes, run->text);
    if (event->finish == FINISH_NONE)
        return;
    run->has_failed = event->finish == FINISH_FAILED;
    if (run->has_failed) {
        note_error(item, CODE_INTERNAL, event->failure);
        return;
    }
    item->total_ms = monotonic_ms() - run->start_ms;
    item->answer = calls_value(event);
    note(item, "confidence", findings_confidence(event->confidences, event->n_confidences));
    note(item, "total_ms", reply_figure(item->total_ms));
    note(item, "prompt_tokens", json_integer(event->usage.n_prompt_tokens));
    note(item, "cached_tokens", json_integer(event->usage.n_cached_tokens));
    note(item, "completion_tokens", json_integer(event->usage.n_completion_tokens));
}

static void take_text(struct test_case *item, enum case_kind kind, const char *text, size_t n_bytes)
{
    note(item, "text", json_stringn(text, n_bytes));
    if (kind == CASES_CALLS)
        return;
    json_decref(item->answer);
    item->answer = kind == CASES_JSON ? json_loadb(text, n_bytes, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
                                      : json_stringn(text, n_bytes);
}

/* What the daemon would answer with an error is a miss, not a failure. */
static int run_case(struct translator *translator, const struct task *task, enum case_kind kind,
                    struct test_case *item, struct error *err)
{
    char *text = NULL;
    size_t n_bytes = 0;
    struct run run = { item, open_memstream(&text, &n_bytes), monotonic_ms(), false };
    if (!run.text)
        return error_set(err, ERR_MEMORY, "out of memory");
    item->record = json_pack("{ss sI}", "type", "case", "line", (json_int_t)item->line);
    struct source source = { { item->input, strlen(item->input) }, .task = task, .topic = item->topic };
    struct translation translation;
    struct error refusal;
    bool translated = translate(translator, &source, &translation, &refusal) == 0;
    translation.request.user = &run;
    if (translated &&
        engine_submit(translator->engine, &translation.request, on_event, NULL, &refusal) == 0) {
        while (engine_step(translator->engine) > 0)
            continue;
        fflush(run.text);
        if (!run.has_failed)
            take_text(item, kind, text, n_bytes);
        note(item, "sources",
             findings_sources(translation.question.passages, translation.question.n_passages));
    } else {
        enum reply_code code = translation_refusal(&translation, &refusal);
        note_error(item, code, refusal.text);
        item->answer = code == CODE_NO_SOURCES ? json_null() : NULL;
    }
    fclose(run.text);
    free(text);
    return 0;
}

static void print_case(const struct cases *cases, struct test_case *item)
{
    note(item, "input", json_incref(json_object_get(item->object, "input")));
    note(item, "expected", json_incref(json_object_get(item->object, "expected")));
    note(item, "answer", json_incref(item->answer));
    note(item, "right", json_boolean(cases_is_right(cases, item)));
    json_dumpf(item->record, stdout, REPLY_JSON_FLAGS);
    putchar('\n');
    fflush(stdout);
}

static int run_cases(struct translator *translator, const struct task *task, struct cases *cases,
                     bool as_json, struct error *err)
{
    if (translator_admit_task(translator, task, err) || engine_load(translator->engine, err) ||
        translator_warm(translator, task, err))
        return -1;
    while (engine_step(translator->engine) > 0)
        continue;
    for (size_t i = 0; i < cases->n_items; i++) {
        if (!as_json && isatty(STDERR_FILENO))
            fprintf(stderr, "%zu of %zu\r", i + 1, cases->n_items);
        if (run_case(translator, task, cases->kind, &cases->items[i], err))
            return -1;
        if (as_json)
            print_case(cases, &cases->items[i]);
    }
    (as_json ? summary_print_json : summary_print)(cases, task, engine_info(translator->engine));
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
    struct bounds bounds;
    bounds_init(&bounds, config);
    struct cases cases;
    struct engine *engine = NULL;
    struct translator translator = { 0 };
    int result = cases_read(&cases, arguments->cases_path, task, err);
    if (result == 0)
        result = setup_open_engine(&engine, config, &bounds, err);
    if (result == 0 && (translator_open(&translator, config, &bounds, engine, err) ||
                        run_cases(&translator, task, &cases, arguments->as_json, err) ||
                        check_bar(&cases, arguments->min_accuracy, err)))
        result = -1;
    translator_close(&translator);
    engine_close(engine);
    cases_free(&cases);
    return result;
}

int score_main(int argc, char **argv)
{
    struct arguments a = { 0 };
    const struct cli_option options[] = {
        { 'c', "config", CLI_STRING, &a.config_path, "FILE", "the daemon's configuration", .required = true },
        { 0, "task", CLI_STRING, &a.task, "NAME", "the task to rate", .required = true },
        { 'm', "model", CLI_STRING, &a.model_path, "FILE", .help = "another model than the configured one" },
        { 't', "threads", CLI_STRING, &a.n_threads, "N", .help = "another number of threads" },
        { 0, "min-accuracy", CLI_FLOAT, &a.min_accuracy, "SHARE", "fail below this, from 0 to 1", .max = 1 },
        { 0, "json", CLI_FLAG, &a.as_json, .help = "print a JSON line for each case, and one of totals" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "score -c FILE --task NAME [OPTION]... CASES",
        .about = "Rates a task on JSON lines of {\"input\": ..., \"expected\": ...}, with no broker. An "
                 "answer is\n"
                 "right if it has the expected fields (with a schema), calls (with tools) or else text.",
        .options = options,
        .n_options = COUNT_OF(options),
        .min_operands = 1,
        .max_operands = 1,
    };
    a.cases_path = argv[cli_parse(&syntax, argc, argv)];
    json_pool_install();

    struct config config;
    struct error err;
    bool failed = config_load(&config, a.config_path, &err) ||
                  (a.model_path && config_set(&config, "model.path", a.model_path, &err)) ||
                  (a.n_threads && config_set(&config, "model.threads", a.n_threads, &err)) ||
                  score(&config, &a, &err);
    config_free(&config);
    return failed ? cli_fail(&err) : EXIT_SUCCESS;
}
