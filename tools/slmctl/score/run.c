/* A case goes the way of a message that the task subscribes to, or of a caller's request. */
#include "run.h"

#include "daemon/request/result.h"

void case_note(struct test_case *item, const char *key, json_t *value)
{
    if (value)
        json_object_set_new(item->record, key, value);
}

static json_t *read_answer(const struct result *result, enum case_kind kind)
{
    if (kind == CASES_TEXT)
        return json_stringn(result->text.text, result->text.n_bytes);
    if (kind == CASES_JSON)
        return json_loadb(result->text.text, result->text.n_bytes, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    json_t *calls = json_loads(result->calls, JSON_ALLOW_NUL, NULL);
    for (size_t i = 0; i < json_array_size(calls); i++)
        json_object_del(json_array_get(calls, i), "id");
    return calls;
}

static void on_event(const struct engine_event *event)
{
    result_add_event(event->user, event);
}

/* What the daemon would answer with an error is a miss, not a failure. */
static void note_result(struct test_case *item, enum case_kind kind, const struct result *result)
{
    item->record = json_pack("{ss sI}", "type", "case", "line", (json_int_t)item->line);
    if (result_kind(result) == REPLY_ERROR) {
        case_note(item, "error",
                  json_pack("{ss so}", "code", result_code_name(result->code), "message",
                            json_label(result->message)));
        item->answer = result->code == CODE_NO_SOURCES ? json_null() : NULL;
        const struct task *subscriber = result->request->subscriber; /* none for a caller's request */
        bool may_be_filtered = result->code == CODE_BAD_REQUEST && subscriber && subscriber->n_conditions > 0;
        if (kind == CASES_CALLS && (result->code == CODE_OUT_OF_RANGE || may_be_filtered))
            item->answer = json_array(); /* no call goes out */
        return;
    }
    item->ttft_ms = result->first_token_ms - result->start_ms;
    item->total_ms = result->end_ms - result->start_ms;
    item->answer = read_answer(result, kind);
    case_note(item, "certainty", result->certainty >= 0 ? json_real(result->certainty) : NULL);
    case_note(item, "doubtful", result->is_doubtful ? json_true() : NULL);
    case_note(item, "confidence", json_incref(result->confidence));
    case_note(item, "total_ms", json_figure(item->total_ms));
    case_note(item, "prompt_tokens", json_integer(result->usage.n_prompt_tokens));
    case_note(item, "cached_tokens", json_integer(result->usage.n_cached_tokens));
    case_note(item, "completion_tokens", json_integer(result->usage.n_completion_tokens));
    case_note(item, "text", json_stringn(result->text.text, result->text.n_bytes));
    case_note(item, "sources", result_sources(result->request));
}

struct request case_request(const struct test_case *item, const struct task *task)
{
    return (struct request){ .payload = slice_of(item->input),
                             .subscriber = item->is_request ? NULL : task,
                             .topic = item->topic,
                             .item = slice_of(item->element ? item->element : "") };
}

int case_run(struct preparer *preparer, const struct sizing *sizing, const struct task *task,
             enum case_kind kind, struct test_case *item, struct error *err)
{
    struct request request = case_request(item, task);
    struct result result;
    struct engine_job *job;
    int status = result_open(&result, &request, engine_info(preparer->engine), sizing->answer_bytes, err);
    if (status == 0 && request_prepare(&request, preparer, err)) {
        result_fail(&result, request.refusal, "%s", err->text);
    } else if (status == 0 && (status = engine_start(preparer->engine, request.prepared, on_event, &result,
                                                     &job, err)) == 0) {
        while (engine_step(preparer->engine) > 0) {
            if (result.is_full)
                engine_cancel(preparer->engine, job);
        }
    }
    if (status == 0)
        note_result(item, kind, &result);
    result_close(&result);
    request_release(&request);
    return status;
}
