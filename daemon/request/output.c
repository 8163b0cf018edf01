/* Bare answers, and the values of a result for the template of `output`. */
#include "daemon/request/output.h"

#include <stdlib.h>
#include <time.h>

#include "daemon/request/peek.h"

/* RFC 3339, in UTC and to the millisecond. */
static void format_time(char *text, size_t size)
{
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t n_bytes = strftime(text, size, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(text + n_bytes, size - n_bytes, ".%03dZ", (int)(now.tv_nsec / 1000000));
}

/* Not there if the text is NULL or empty. */
static struct value value_of_json(const char *text)
{
    return text && *text ? (struct value){ slice_of(text), true } : (struct value){ 0 };
}

static int write_template(struct writer *writer, const struct result *result, struct error *err)
{
    const struct request *request = result->request;
    char time[40], certainty[32] = "";
    format_time(time, sizeof time);
    if (result->certainty >= 0)
        snprintf(certainty, sizeof certainty, "%g", result->certainty);
    json_t *passages = result_sources(request);
    char *sources = json_dumps(passages, RESULT_JSON_FLAGS);
    json_decref(passages);

    struct template_values values;
    route_job_values(request, request->node, &values);
    struct slice text = { result->text.text, result->text.n_bytes };
    values.sources[SOURCE_JSON] = value_of_payload(payload_trim(text));
    values.sources[SOURCE_TEXT] = (struct value){ text, false };
    values.sources[SOURCE_TOOL_CALLS] = value_of_json(result->calls);
    values.sources[SOURCE_SOURCES] = value_of_json(sources);
    values.sources[SOURCE_CERTAINTY] = value_of_json(certainty);
    values.sources[SOURCE_DOUBTFUL] = value_of_json(result->is_doubtful ? "true" : "false");
    values.sources[SOURCE_ID] = value_of_text(request->route.id);
    values.sources[SOURCE_TIME] = value_of_text(time);
    values.sources[SOURCE_REVISION] = value_of_text(result->request->revision);
    const json_t *template = request->subscriber->output_value;
    int status = json_is_string(template) ? template_write(writer, json_string_value(template), &values, err)
                                          : template_write_json(writer, template, &values, err);
    free(sources);
    return status;
}

void output_settle(struct result *result)
{
    struct request *request = result->request;
    const struct task *task = request->subscriber;
    request->route.is_for_review = result->is_doubtful && (task->topics[TOPIC_REVIEW] || !task->shows_doubt);
    if (request->route.is_for_review || task->output != OUTPUT_TEMPLATE)
        return;
    /* The room that a done message would have had for the answer, the input and the sources. */
    size_t max_bytes = result->max_bytes + RESULT_INPUT_BYTES + request->n_passages * RESULT_SOURCE_BYTES;
    struct writer measure = { 0 };
    struct error err;
    if (write_template(&measure, result, &err))
        result_fail(result, CODE_BAD_REQUEST, "the task's output: %s", err.text);
    else if (measure.n_bytes > max_bytes)
        result_fail(result, CODE_TOO_LARGE, "the task's output has %zu bytes; the limit is %zu",
                    measure.n_bytes, max_bytes);
}

bool output_is_bare(const struct request *request)
{
    return request->clears || (request->route.is_task && request->subscriber->output != OUTPUT_REPLY &&
                               !request->route.is_for_review);
}

char *output_write(const struct result *result)
{
    const struct request *request = result->request;
    if (request->clears)
        return strdup("");
    if (request->subscriber->output == OUTPUT_JSON && !request->generation.schema)
        return strdup(result->calls);
    if (request->subscriber->output != OUTPUT_TEMPLATE)
        return strndup(result->text.text, result->text.n_bytes);
    struct writer writer = { 0 };
    struct error impossible; /* since it is settled */
    write_template(&writer, result, &impossible);
    writer = (struct writer){ .text = calloc(writer.n_bytes + 1, 1), .capacity = writer.n_bytes };
    if (writer.text)
        write_template(&writer, result, &impossible);
    return writer.text;
}
