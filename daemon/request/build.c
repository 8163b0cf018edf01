/* Applying a task's prompt template and documents to a question, and putting it in the engine's terms. */
#include "daemon/request/build.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/config/task_graph.h"
#include "daemon/config/template.h"
#include "daemon/request/misspelt.h"
#include "daemon/request/parse_tools.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"

#define SAMPLE "?"

int translator_open(struct translator *translator, const struct config *config, const struct bounds *bounds,
                    struct engine *engine, struct error *err)
{
    *translator = (struct translator){ .config = config, .engine = engine };
    translator->pool =
        (struct json_pool){ .data = malloc(bounds->json_bytes), .n_bytes = bounds->json_bytes };
    return translator->pool.data ? 0 : error_set(err, ERR_MEMORY, "out of memory for reading requests");
}

void translator_borrow(struct translator *translator, const struct config *config,
                       const struct translator *lender)
{
    *translator = (struct translator){
        .config = config, .engine = lender->engine, .pool = lender->pool, .borrows_pool = true
    };
}

void translator_close(struct translator *translator)
{
    for (size_t i = 0; i < TASKS_MAX; i++)
        documents_close(translator->indexes[i]);
    if (!translator->borrows_pool)
        free(translator->pool.data);
    *translator = (struct translator){ 0 };
}

static struct documents **index_of(struct translator *translator, const struct task *task)
{
    return &translator->indexes[task - translator->config->tasks->tasks];
}

static void *take(struct translator *translator, size_t n_bytes, struct error *err)
{
    void *room = json_pool_take(&translator->pool, n_bytes);
    if (!room)
        error_format(err, ERR_LIMIT, "the request is too large once its task and schema are written out");
    return room;
}

static int fill(struct translator *translator, const char *template, const struct template_values *values,
                struct slice *out, struct error *err)
{
    size_t n_bytes;
    if (template_fill(template, values, NULL, 0, &n_bytes, err))
        return -1;
    char *text = take(translator, n_bytes + 1, err);
    out->text = text;
    return text ? template_fill(template, values, text, n_bytes + 1, &out->n_bytes, err) : -1;
}

static int read_topic(const struct task *task, const struct source *source, struct template_values *values,
                      struct error *err)
{
    values->topic = source->is_sample ? SAMPLE : source->topic;
    for (size_t i = 0; i < FILTER_MAX_WILDCARDS; i++)
        values->captures.texts[i] = (struct slice){ SAMPLE, strlen(SAMPLE) };
    if (source->is_sample || (source->topic && task_match(task, source->topic, &values->captures)))
        return 0;
    return error_set(err, ERR_INVALID, "the prompt of task %s needs a topic that it subscribes to",
                     task->name);
}

/* Makes the user's text the payload of the task's template. *query gets what was taken from it. */
static int apply_template(struct translator *translator, struct question *question,
                          const struct source *source, struct message *message, struct slice *query,
                          struct error *err)
{
    const struct task *task = question->task;
    struct template_values values = { .node = translator->config->node,
                                      .payload = { message->text, message->n_bytes } };
    if (!task->settings.raw)
        values.payload = payload_trim(values.payload);
    struct template_needs needs;
    if (template_check(task->prompt, &needs, err))
        return -1;
    *query = values.payload;
    if (!needs.payload && !source->task && message->n_bytes > 0)
        return 0; /* a fixed prompt is a default, which the caller's replaces */
    bool needs_topic = needs.topic || needs.n_wildcards > 0;
    if (needs_topic && read_topic(task, source, &values, err))
        return -1;
    bool gets_payloads = source->task && (!source->is_sample || task->subscribe.n_items > 0);
    if (gets_payloads && !needs.payload && !needs_topic)
        warnings_add(&question->warnings, "the payload is not used: the task's prompt has no {payload}");
    if (needs.fields && !source->is_sample) {
        json_error_t error;
        values.tree =
            json_pool_parse_more(&translator->pool, values.payload.text, values.payload.n_bytes, 0, &error);
        if (!values.tree) {
            question_fail_json(&translator->pool, &error, err);
            return error_prefix(err, "task %s takes fields from a JSON payload", task->name);
        }
    }
    if (fill(translator, task->prompt, &values, query, err))
        return -1;
    *message = message_of(ROLE_USER, query->text, query->n_bytes);
    values.payload_only = true; /* the template's own words would match the same passages every time */
    return task->documents && needs.payload ? fill(translator, task->prompt, &values, query, err) : 0;
}

static int search(struct translator *translator, struct question *question, struct slice query,
                  struct error *err)
{
    const struct task *task = question->task;
    struct documents *index = *index_of(translator, task);
    struct passage *passages = take(translator, (size_t)task->max_passages * sizeof *passages, err);
    if (!passages)
        return -1;
    struct error cause;
    int change = documents_refresh(index, &cause);
    if (change < 0)
        log_line(LEVEL_WARNING, "task %s keeps its earlier documents: %s", task->name, cause.text);
    else if (change > 0)
        log_line(LEVEL_INFO, "task %s now reads the new %s", task->name, task->documents);
    int n_found =
        documents_search(index, query.text, query.n_bytes, passages, (size_t)task->max_passages, err);
    if (n_found < 0) {
        question->refusal = CODE_INTERNAL;
        return -1;
    }
    if (n_found == 0) {
        question->refusal = CODE_NO_SOURCES;
        return error_set(err, ERR_INVALID, "nothing in the documents matches the question");
    }
    question->passages = passages;
    question->n_passages = (size_t)n_found;
    return 0;
}

/* Puts as many of the passages before the question as the context holds, the best first. */
static int quote_passages(struct translator *translator, struct translation *out, struct message *message,
                          struct error *err)
{
    struct question *question = &out->question;
    struct slice asked = { message->text, message->n_bytes };
    size_t capacity = DOCUMENTS_PROMPT_BYTES(question->n_passages) + asked.n_bytes;
    char *text = take(translator, capacity, err);
    if (!text)
        return -1;
    for (message->text = text;;) {
        message->n_bytes = documents_prompt(text, capacity, question->passages, question->n_passages,
                                            asked.text, asked.n_bytes);
        if (engine_validate(translator->engine, &out->request, err) == 0 || err->code != ERR_CONTEXT)
            return 0;
        if (!documents_narrow(question->passages, question->n_passages)) {
            if (question->n_passages == 1)
                return 0;
            question->n_passages--;
        }
        warnings_add(&question->warnings, "passages were left out, since the context is too short for them");
    }
}

static int apply_task(struct translator *translator, const struct source *source, struct translation *out,
                      struct error *err)
{
    struct question *question = &out->question;
    struct message *last = NULL;
    struct slice query = { 0 };
    for (size_t i = question->first_own; i < question->n_messages; i++) {
        if (question->messages[i].role != ROLE_USER)
            continue;
        last = &question->messages[i];
        if (apply_template(translator, question, source, last, &query, err))
            return -1;
    }
    if (!question->task->documents)
        return 0;
    if (!last)
        return error_set(err, ERR_INVALID, "messages holds no question to search the documents for");
    if (source->is_sample) {
        if (!(question->passages = take(translator, sizeof *question->passages, err)))
            return -1;
        *question->passages = (struct passage){ .text = SAMPLE, .best_bytes = sizeof SAMPLE - 1 };
        question->n_passages = 1;
    } else if (search(translator, question, query, err)) {
        return -1;
    }
    return quote_passages(translator, out, last, err);
}

static int write_schema(struct translator *translator, const json_t *schema, const char **out,
                        struct error *err)
{
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY;
    size_t n_bytes = json_dumpb(schema, NULL, 0, flags);
    char *text = take(translator, n_bytes + 1, err);
    if (!text)
        return -1;
    text[n_bytes] = '\0';
    *out = text;
    bool written = n_bytes > 0 && json_dumpb(schema, text, n_bytes, flags) == n_bytes;
    return written ? 0 : error_set(err, ERR_MEMORY, "out of memory for the schema");
}

static double or_recommended(double setting, double recommended)
{
    return setting < 0 ? recommended : setting;
}

static void settle_choices(struct question *question, const struct engine_info *info)
{
    struct generation *settings = &question->settings;
    if (settings->seed < 0)
        settings->seed = (int64_t)(system_random() & INT32_MAX);
    if ((settings->schema || settings->tools) && !settings->keeps_temperature)
        settings->temperature = 0;
    if (settings->think && (settings->raw || !info->can_think)) {
        warnings_add(&question->warnings, "think is ignored: %s",
                     settings->raw ? "the prompt is raw" : "this model does not reason");
        settings->think = false;
    }
}

static struct engine_request request_for(const struct question *question, const struct engine_info *info)
{
    const struct generation *settings = &question->settings;
    return (struct engine_request){
        .messages = question->messages,
        .n_messages = question->n_messages,
        .raw = settings->raw,
        .think = settings->think,
        .speculate = settings->speculate,
        .max_tokens = (uint32_t)settings->max_tokens,
        .stops = settings->stop.items,
        .n_stops = settings->stop.n_items,
        .sampling = { .temperature = (float)or_recommended(settings->temperature, info->sampling.temperature),
                      .top_k = (uint32_t)or_recommended((double)settings->top_k, info->sampling.top_k),
                      .top_p = (float)or_recommended(settings->top_p, info->sampling.top_p),
                      .min_p = (float)or_recommended(settings->min_p, info->sampling.min_p),
                      .repeat_penalty =
                          (float)or_recommended(settings->repeat_penalty, info->sampling.repeat_penalty),
                      .seed = (uint64_t)settings->seed },
    };
}

int translate(struct translator *translator, const struct source *source, struct translation *out,
              struct error *err)
{
    struct question *question = &out->question;
    const struct generation *settings = &question->settings;
    const struct engine_info *info = engine_info(translator->engine);
    if (question_parse(question, source, translator->config, &translator->pool, err))
        return -1;
    settle_choices(question, info);
    out->request = request_for(question, info);
    misspelt_warn(settings->schema, &question->warnings);
    if (settings->schema && write_schema(translator, settings->schema, &out->request.schema, err))
        return -1;
    if (tools_read(settings->tools, settings->tool_choice, &translator->pool, &question->warnings,
                   &out->request.tools, err))
        return -1;
    return question->task ? apply_task(translator, source, out, err) : 0;
}

/* The shortest request, for a task or for none. */
static int translate_sample(struct translator *translator, const struct task *task, struct translation *out,
                            struct error *err)
{
    const struct source source = { .payload = { SAMPLE, strlen(SAMPLE) }, .task = task, .is_sample = true };
    return translate(translator, &source, out, err);
}

/* For NULL, tries the configuration's defaults. Warnings are logged, since bare output has no place for them.
 */
static int try_settings(struct translator *translator, const struct task *task, struct error *err)
{
    struct translation sample;
    if (translate_sample(translator, task, &sample, err) == 0 &&
        engine_validate(translator->engine, &sample.request, err) == 0) {
        for (size_t i = 0; i < sample.question.warnings.n_texts; i++)
            log_line(LEVEL_WARNING, "%s: %s%s: %s", translator->config->file, task ? "tasks." : "",
                     task ? task->name : "generation", sample.question.warnings.texts[i]);
        return 0;
    }
    if (err->code != ERR_MEMORY)
        err->code = ERR_SETTING;
    return -1;
}

int translator_admit_task(struct translator *translator, const struct task *task, struct error *err)
{
    if (task->documents && documents_open(index_of(translator, task), task->documents, err))
        return task_blame(translator->config, task, "documents", err);
    return try_settings(translator, task, err) ? task_locate(translator->config, task, err) : 0;
}

int translator_admit_all(struct translator *translator, struct error *err)
{
    const struct config *config = translator->config;
    const struct generation *defaults = &config->generation;
    bool is_constrained = defaults->schema || defaults->tools || defaults->tool_choice;
    if ((is_constrained || defaults->system) && !defaults->task && try_settings(translator, NULL, err)) {
        error_blame(err, is_constrained ? "generation" : "generation.system");
        config_locate(config, err);
        return -1;
    }
    for (size_t i = 0; i < config->tasks->n_tasks; i++) {
        if (translator_admit_task(translator, &config->tasks->tasks[i], err))
            return -1;
    }
    return 0;
}

int translator_warm(struct translator *translator, const struct task *task, struct error *err)
{
    struct translation sample;
    if (translate_sample(translator, task, &sample, err))
        return -1;
    sample.request.schema = NULL;
    return engine_warm(translator->engine, &sample.request, err);
}

enum reply_code translation_refusal(const struct translation *translation, const struct error *err)
{
    switch (err->code) {
    case ERR_INVALID:
    case ERR_UNSUPPORTED:
    case ERR_SETTING:
        return translation->question.refusal;
    case ERR_LIMIT:
        return CODE_TOO_LARGE;
    case ERR_CONTEXT:
        return CODE_CONTEXT_OVERFLOW;
    default:
        return CODE_INTERNAL;
    }
}
