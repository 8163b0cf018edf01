/* Applying a task's template and documents to a parsed request, and handing it to the engine. */
#include "daemon/request/prepare.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/util.h"
#include "daemon/config/task_graph.h"
#include "daemon/config/template.h"
#include "daemon/request/input.h"
#include "daemon/request/parse.h"
#include "daemon/request/sizing.h"
#include "daemon/search/models.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"

#define SAMPLE "?"

/* One request on its way through. */
struct preparation {
    struct preparer *preparer;
    struct request *request;
    bool is_sample; /* the payload stands for all that the task's prompt takes in */
    struct conversation conversation;
    struct error *err;
};

static struct prepared_task *find_task(struct preparer *preparer, const struct task *task)
{
    return task ? &preparer->tasks[task - preparer->config->tasks->tasks] : &preparer->defaults;
}

static int fill_prompt(struct preparation *p, const struct template_values *values, struct slice *out)
{
    const char *template = p->request->task->prompt;
    size_t n_bytes;
    if (template_fill(template, values, NULL, 0, &n_bytes, p->err))
        return -1;
    char *text = parse_take(p->preparer->pool, n_bytes + 1, p->err);
    out->text = text;
    return text ? template_fill(template, values, text, n_bytes + 1, &out->n_bytes, p->err) : -1;
}

/* A job of the daemon's has had its item chosen. Any other payload gets the same treatment here. */
static int read_values(struct preparation *p, struct slice payload, struct template_values *values)
{
    const struct request *request = p->request;
    const struct task *task = request->task;
    if (request_has_item(request)) {
        route_job_values(request, request->node, values);
        return 0;
    }
    task_topic_values(task, request->node, p->is_sample ? SAMPLE : request->topic, values);
    values->sources[SOURCE_PAYLOAD] = value_of_payload(payload_trim(payload));
    values->raw_payload = task->settings.raw ? payload : (struct slice){ 0 };
    for (size_t i = 0; p->is_sample && i < FILTER_MAX_WILDCARDS; i++)
        values->captures.texts[i] = slice_of(SAMPLE);
    values->stand_in = p->is_sample ? SAMPLE : NULL;
    bool is_chosen = p->is_sample || (!task->each && (request->route.is_task || !request->subscriber));
    return is_chosen ? 0 : input_choose_item(task, values, p->preparer->pool, p->err);
}

/* Makes the user's text the payload of the task's template. *query gets what was taken from it. */
static int apply_template(struct preparation *p, struct message *message, struct slice *query)
{
    struct request *request = p->request;
    const struct task *task = request->task;
    struct template_values values;
    struct template_needs needs;
    if (template_check(task->prompt, &needs, p->err))
        return -1;
    struct slice payload = { message->text, message->n_bytes };
    *query = payload_trim(payload);
    bool is_subscribed = request->subscriber && task->subscribe.n_items > 0;
    if (!needs.payload && !is_subscribed && !p->is_sample && message->n_bytes > 0)
        return 0; /* a fixed prompt is a default, which the caller's replaces */
    bool needs_topic = needs.uses[SOURCE_TOPIC] || needs.n_wildcards > 0;
    if (needs_topic && !p->is_sample &&
        !(request->topic && task_match(task, request->topic, &values.captures)))
        return error_set(p->err, ERR_INVALID, "the prompt of task %s needs a topic that it subscribes to",
                         task->name);
    if (is_subscribed && !needs.payload && !needs_topic)
        warnings_add(&request->warnings, "the payload is not used: the task's prompt has no {payload}");
    if (read_values(p, payload, &values) || fill_prompt(p, &values, query))
        return -1;
    *message = message_of(ROLE_USER, query->text, query->n_bytes);
    values.payload_only = true; /* the template's own words would match the same passages every time */
    return task->documents && needs.payload ? fill_prompt(p, &values, query) : 0;
}

/* So that no time goes into a result that has nowhere to go. */
static int check_topics(struct preparation *p)
{
    struct request *request = p->request;
    struct template_values values;
    route_job_values(request, request->node, &values);
    for (enum task_topic i = TOPIC_PUBLISH; i <= TOPIC_REVIEW; i++) {
        char topic[TOPIC_SIZE];
        if (request->task->topics[i] && task_fill_topic(request->task->topics[i], &values, topic, p->err)) {
            request->refusal = CODE_FORBIDDEN_TOPIC;
            return -1;
        }
    }
    return 0;
}

/* A small model cannot read "\u041c", which is how many programs write a tool's result. */
static int unescape_tool_results(struct preparation *p)
{
    for (size_t i = 0; i < p->conversation.n_messages; i++) {
        struct message *message = &p->conversation.messages[i];
        struct slice text = payload_trim((struct slice){ message->text, message->n_bytes });
        if (message->role != ROLE_TOOL || !slice_contains(text, "\\") || !value_of_payload(text).is_json)
            continue;
        struct writer writer = { 0 };
        json_text_unescape(&writer, text);
        writer = (struct writer){ .text = parse_take(p->preparer->pool, writer.n_bytes, p->err),
                                  .capacity = writer.n_bytes };
        if (!writer.text)
            return -1;
        json_text_unescape(&writer, text);
        message->text = writer.text;
        message->n_bytes = writer.n_bytes;
    }
    return 0;
}

/* Returns the number of passages, or -1. */
static int search_index(struct preparer *preparer, const struct task *task, const struct question *question,
                        struct passage *passages, size_t max_passages, struct error *err)
{
    struct prepared_task *prepared = find_task(preparer, task);
    int change = documents_refresh(prepared->index, err);
    if (change < 0)
        log_line(LEVEL_WARNING, "task %s keeps its earlier documents: %s", task->name, err->text);
    else if (change > 0)
        log_line(LEVEL_INFO, "task %s now reads the new %s", task->name, task->documents);
    int n_found = documents_search(prepared->index, question, passages, max_passages, err);
    bool has_failed = n_found < 0 && err->code != ERR_INVALID;
    if (has_failed && !prepared->has_failed)
        log_line(LEVEL_WARNING, "task %s cannot search its documents: %s", task->name, err->text);
    prepared->has_failed = has_failed;
    return n_found;
}

static int find_passages(struct preparation *p, struct slice query)
{
    struct request *request = p->request;
    size_t max_passages = (size_t)request->task->max_passages;
    if (!(request->passages = malloc(max_passages * sizeof *request->passages)))
        return error_set(p->err, ERR_MEMORY, "out of memory");
    *request->passages = (struct passage){ .text = SAMPLE, .best_bytes = sizeof SAMPLE - 1 };
    const struct question question = { query, request->generation.document };
    int n_found = p->is_sample ? 1
                               : search_index(p->preparer, request->task, &question, request->passages,
                                              max_passages, p->err);
    if (n_found < 0 && p->err->code == ERR_INVALID)
        return -1;
    if (n_found < 0) /* the cause names a path, and is for the log alone */
        return error_set(p->err, ERR_IO, "the documents cannot be searched at present");
    if (n_found == 0) {
        request->refusal = CODE_NO_SOURCES;
        p->err->code = ERR_INVALID;
        return -1;
    }
    request->n_passages = (size_t)n_found;
    return 0;
}

/* The model does not see the schema, and would copy "3 May" as it stands. This gives no example, since a
 * small model would take that for its answer; and no zone, which the engine takes from the input. */
static int explain_formats(struct preparation *p)
{
    static const char *const advice[][2] = {
        { "\"format\":\"date\"", "Write dates as YYYY-MM-DD." },
        { "\"format\":\"time\"", "Write times as HH:MM:SS." },
        { "\"format\":\"date-time\"", "Write timestamps as YYYY-MM-DDTHH:MM:SS." },
    };
    const struct engine_request *input = &p->request->input;
    struct message *last = &p->conversation.messages[p->conversation.n_messages - 1];
    if (!input->schema || input->raw || last->role != ROLE_USER || last->n_bytes == 0)
        return 0;
    char lines[256] = "\n";
    size_t n_bytes = 1;
    for (size_t i = 0; i < COUNT_OF(advice); i++)
        if (strstr(input->schema, advice[i][0]))
            n_bytes += (size_t)snprintf(lines + n_bytes, sizeof lines - n_bytes, "\n%s", advice[i][1]);
    if (n_bytes == 1)
        return 0;
    char *text = parse_take(p->preparer->pool, last->n_bytes + n_bytes + 1, p->err);
    if (!text)
        return -1;
    memcpy(mempcpy(text, last->text, last->n_bytes), lines, n_bytes + 1);
    *last = message_of(ROLE_USER, text, last->n_bytes + n_bytes);
    return 0;
}

static int tokenize(struct preparation *p)
{
    return engine_prepare(p->preparer->engine, &p->request->input, &p->request->prepared, p->err);
}

/* Puts as many of the passages before the question as the context holds, the best first. */
static int tokenize_with_passages(struct preparation *p, struct message *message)
{
    struct request *request = p->request;
    struct slice question = { message->text, message->n_bytes };
    size_t capacity = DOCUMENTS_PROMPT_BYTES(request->n_passages) + question.n_bytes;
    char *text = parse_take(p->preparer->pool, capacity, p->err);
    if (!text)
        return -1;
    for (message->text = text;;) {
        message->n_bytes = documents_prompt(text, capacity, request->passages, request->n_passages,
                                            question.text, question.n_bytes);
        if (tokenize(p) == 0)
            return 0;
        if (p->err->code != ERR_CONTEXT)
            return -1;
        if (!documents_narrow(request->passages, request->n_passages) && --request->n_passages == 0)
            return -1;
        warnings_add(&request->warnings, "passages were left out, since the context is too short for them");
    }
}

static int tokenize_for_task(struct preparation *p)
{
    struct conversation *conversation = &p->conversation;
    struct message *last = NULL;
    struct slice query = { 0 };
    for (size_t i = conversation->first_own; i < conversation->n_messages; i++) {
        if (conversation->messages[i].role != ROLE_USER)
            continue;
        last = &conversation->messages[i];
        if (apply_template(p, last, &query))
            return -1;
    }
    if ((p->request->route.is_task && check_topics(p)) || explain_formats(p))
        return -1;
    if (!p->request->task->documents)
        return tokenize(p);
    if (!last)
        return error_set(p->err, ERR_INVALID, "messages holds no question to search the documents for");
    return find_passages(p, query) ? -1 : tokenize_with_passages(p, last);
}

static int write_schema(struct preparation *p, const json_t *schema)
{
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY;
    size_t n_bytes = json_dumpb(schema, NULL, 0, flags);
    char *text = parse_take(p->preparer->pool, n_bytes + 1, p->err);
    if (!text)
        return -1;
    text[json_dumpb(schema, text, n_bytes, flags)] = '\0';
    p->request->input.schema = text;
    return 0;
}

static double or_recommended(double setting, double recommended)
{
    return setting < 0 ? recommended : setting;
}

static void settle_choices(struct request *request, const struct engine_info *info)
{
    struct generation *generation = &request->generation;
    if (generation->seed == -1)
        generation->seed = (int64_t)(system_random() & INT32_MAX);
    if (generation->think && (generation->raw || !info->can_think)) {
        warnings_add(&request->warnings, "think is ignored: %s",
                     generation->raw ? "the prompt is raw" : "this model does not reason");
        generation->think = false;
    }
    /* A thought that is written greedily tends never to end. */
    bool is_greedy = !generation->think && (generation->schema || generation->tools || request->task);
    if (is_greedy && !generation->keeps_temperature)
        generation->temperature = 0;
}

static struct engine_request make_input(struct preparation *p, const struct engine_sampling *recommended)
{
    const struct request *request = p->request;
    const struct generation *generation = &request->generation;
    return (struct engine_request){
        .messages = p->conversation.messages,
        .n_messages = p->conversation.n_messages,
        .raw = generation->raw,
        .think = generation->think,
        .speculate = generation->speculate,
        .max_tokens = (uint32_t)generation->max_tokens,
        .stops = generation->stop.items,
        .n_stops = generation->stop.n_items,
        .now = system_unix_ms() / 1000,
        .sampling = { .temperature = (float)or_recommended(generation->temperature, recommended->temperature),
                      .top_k = (uint32_t)or_recommended((double)generation->top_k, recommended->top_k),
                      .top_p = (float)or_recommended(generation->top_p, recommended->top_p),
                      .min_p = (float)or_recommended(generation->min_p, recommended->min_p),
                      .repeat_penalty =
                          (float)or_recommended(generation->repeat_penalty, recommended->repeat_penalty),
                      .seed = (uint64_t)generation->seed,
                      .presence_penalty = (float)generation->presence_penalty,
                      .frequency_penalty = (float)generation->frequency_penalty },
        .owner = request->route.client[0] ? payload_digest(slice_of(request->route.client)) : 0,
        .shared = find_task(p->preparer, request->task)->sample,
        .adapter = find_task(p->preparer, request->task)->adapter,
        .skips_classifier = p->is_sample,
        .n_fixed_messages = p->conversation.first_own,
    };
}

/* A task that keeps to one manual does so for whoever calls it. */
static int check_document(const struct request *request, struct error *err)
{
    const char *asked = request->generation.document;
    const char *fixed = request->task ? request->task->settings.document : NULL;
    if (asked && !(request->task && request->task->documents))
        return error_set(err, ERR_INVALID, "document needs a task that has documents");
    if (asked && fixed && strcmp(asked, fixed) != 0)
        return error_set(err, ERR_INVALID, "task %s searches only %.200s", request->task->name, fixed);
    return 0;
}

static int prepare(struct preparation *p)
{
    struct request *request = p->request;
    const struct generation *generation = &request->generation;
    const struct engine_info *info = engine_info(p->preparer->engine);
    request->node = p->preparer->config->node;
    request->refusal = CODE_BAD_REQUEST;
    if (input_check_job(request, p->err) ||
        parse_request(request, &p->conversation, p->preparer->config, p->preparer->pool, p->err) ||
        check_document(request, p->err) || unescape_tool_results(p))
        return -1;
    if (request->task)
        snprintf(request->revision, sizeof request->revision, "%012" PRIx64,
                 hash_add(hash_add(request->task->digest, p->preparer->model_digest),
                          find_task(p->preparer, request->task)->adapter_digest) >>
                     16);
    settle_choices(request, info);
    request->input = make_input(p, request->generation.think ? &info->thinking_sampling : &info->sampling);
    parse_warn_of_keywords(generation->schema, &request->warnings);
    if ((generation->schema && write_schema(p, generation->schema)) ||
        parse_tools(generation->tools, generation->tool_choice, p->preparer->pool, &request->warnings,
                    &request->input.tools, p->err))
        return -1;
    request->input.tools.is_single |= !generation->parallel_tool_calls;
    if (p->is_sample && generation->schema && generation->tools)
        return error_set(p->err, ERR_INVALID, "the configuration takes a schema or tools, not both");
    if (request->task)
        return tokenize_for_task(p);
    return explain_formats(p) ? -1 : tokenize(p);
}

int request_prepare(struct request *request, struct preparer *preparer, struct error *err)
{
    if (request->clears || prepare(&(struct preparation){ preparer, request, .err = err }) == 0)
        return 0;
    if (err->code == ERR_LIMIT)
        request->refusal = CODE_TOO_LARGE;
    else if (err->code == ERR_CONTEXT)
        request->refusal = CODE_CONTEXT_OVERFLOW;
    else if (err->code == ERR_MEMORY || err->code == ERR_IO)
        request->refusal = CODE_INTERNAL;
    else if (request->input.adapter && strcmp(err->key, "answer") == 0)
        request->refusal = CODE_OUT_OF_RANGE;
    return -1;
}

void request_release(struct request *request)
{
    engine_prepared_free(request->prepared);
    free(request->passages);
}

/* Warnings are logged, since bare output has no place for them. */
static int add_sample(struct preparer *preparer, const struct task *task, struct error *err)
{
    struct request request = { .payload = slice_of(SAMPLE), .subscriber = task };
    int result = prepare(&(struct preparation){ preparer, &request, .is_sample = true, .err = err });
    for (size_t i = 0; result == 0 && i < request.warnings.n_texts; i++)
        log_line(LEVEL_WARNING, "%s: %s%s: %s", preparer->config->file, task ? "tasks." : "",
                 task ? task->name : "generation", request.warnings.texts[i]);
    find_task(preparer, task)->sample = request.prepared;
    free(request.passages);
    if (result && err->code != ERR_MEMORY)
        err->code = ERR_SETTING;
    return result;
}

/* Where the defaults add nothing to a question, each request is left to answer for itself. */
static int add_defaults(struct preparer *preparer, struct error *err)
{
    const struct generation *defaults = &preparer->config->generation;
    bool is_constrained = defaults->schema || defaults->tools || defaults->tool_choice;
    if (defaults->task || add_sample(preparer, NULL, err) == 0 || !(is_constrained || defaults->system))
        return 0;
    error_blame(err, is_constrained ? "generation" : "generation.system");
    return config_locate(preparer->config, err);
}

static int open_adapter(struct preparer *preparer, const struct task *task, struct error *err)
{
    struct prepared_task *prepared = find_task(preparer, task);
    if (engine_adapter_open(&prepared->adapter, preparer->engine, task->adapter, task->name, err))
        return task_blame(preparer->config, task, "adapter", err);
    prepared->adapter_digest = engine_adapter_digest(prepared->adapter);
    return 0;
}

static int load_search_models(struct preparer *preparer, struct error *err)
{
    const struct config *config = preparer->config;
    if (preparer->models || !(config->search.encoder || config->search.reranker))
        return 0;
    if (sizing_open_search_models(&preparer->models, config, err))
        return -1;
    return search_models_load(preparer->models, config->memory.lock, err) ? config_locate(config, err) : 0;
}

static int open_documents(struct preparer *preparer, const struct task *task, struct error *err)
{
    const struct config *config = preparer->config;
    struct documents **index = &find_task(preparer, task)->index;
    if (load_search_models(preparer, err))
        return -1;
    if (documents_open(index, task->documents, preparer->models, err))
        return task_blame(config, task, "documents", err);
    if (task->settings.document && documents_check_name(*index, task->settings.document, err))
        return task_blame(config, task, "document", err);
    if (documents_have_vectors(*index) != (config->search.encoder != NULL))
        log_line(LEVEL_WARNING, "task %s does not search by meaning, since %s", task->name,
                 config->search.encoder ? "its index was made without --encoder"
                                        : "search.encoder is not set");
    return 0;
}

int preparer_add_task(struct preparer *preparer, const struct task *task, struct error *err)
{
    if (!task)
        return add_defaults(preparer, err);
    if (task->documents && open_documents(preparer, task, err))
        return -1;
    if (task->adapter && open_adapter(preparer, task, err))
        return -1;
    return add_sample(preparer, task, err) ? task_locate(preparer->config, task, err) : 0;
}

int preparer_add_all(struct preparer *preparer, struct error *err)
{
    const struct task_set *set = preparer->config->tasks;
    int result = preparer_add_task(preparer, NULL, err);
    for (size_t i = 0; result == 0 && i < set->n_tasks; i++)
        result = preparer_add_task(preparer, &set->tasks[i], err);
    return result;
}

void preparer_close(struct preparer *preparer)
{
    engine_prepared_free(preparer->defaults.sample);
    for (size_t i = 0; i < TASKS_MAX; i++) {
        engine_prepared_free(preparer->tasks[i].sample);
        engine_adapter_close(preparer->tasks[i].adapter);
        documents_close(preparer->tasks[i].index);
    }
    search_models_close(preparer->models);
    *preparer = (struct preparer){ 0 };
}

uint64_t preparer_adapter_bytes(const struct preparer *preparer)
{
    uint64_t n_bytes = 0;
    for (size_t i = 0; i < TASKS_MAX; i++)
        n_bytes += preparer->tasks[i].adapter ? engine_adapter_bytes(preparer->tasks[i].adapter) : 0;
    return n_bytes;
}

const struct engine_prepared *preparer_fixed_prompt(struct preparer *preparer, const struct task *task)
{
    const struct generation *defaults = &preparer->config->generation;
    bool has_system = defaults->system && *defaults->system && !defaults->raw;
    return task || has_system ? find_task(preparer, task)->sample : NULL;
}

int preparer_check_indexes(struct preparer *preparer, struct error *err)
{
    const struct task_set *set = preparer->config->tasks;
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
        struct passage passage;
        if (find_task(preparer, task)->has_failed &&
            search_index(preparer, task, &(struct question){ .text = slice_of("check") }, &passage, 1, err) <
                0)
            return error_set(err, ERR_IO, "task %s cannot search its documents", task->name);
    }
    return 0;
}
