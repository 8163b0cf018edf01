/* The life of a job, from its reservation to its last event. */
#include "generate/job.h"

#include <string.h>

#include "adapter/adapter.h"
#include "base/json_text.h"
#include "base/util.h"

void job_lay_out(struct engine_job *job, const struct tokenizer *tokenizer, uint32_t context,
                 struct arena *arena)
{
    job->tokenizer = tokenizer;
    job->ids = arena_take(arena, context * sizeof *job->ids);
    job->context = context;
    job->schema = arena_take(arena, sizeof *job->schema);
    job->constraint = arena_take(arena, sizeof *job->constraint);
    detokenizer_lay_out(&job->detokenizer, tokenizer_max_piece_bytes(tokenizer), arena);
    tool_calls_lay_out(&job->calls, tokenizer, arena);
}

/* An answer that continues the prompt's text keeps its first space. */
static void start_detokenizer(struct engine_job *job, const struct engine_prepared *prepared)
{
    const char *stops[ENGINE_MAX_STOPS];
    prepared_list_stops(prepared, stops);
    job->thinking = prepared->rules.thinking;
    struct detokenizer_rules rules = {
        .stops = stops,
        .n_stops = prepared->n_stops,
        .thought_label = job->thinking.label,
        .starts_in_thought = job->thinking.starts_open && !job->n_known_ids,
        .drops_first_space = !prepared->continues && tokenizer_adds_space(job->tokenizer),
    };
    detokenizer_start(&job->detokenizer, &rules);
}

/* A job that only warms the cache has neither constraint nor tools. */
static void start_schema(struct engine_job *job, const struct engine_prepared *prepared,
                         const struct chat *chat)
{
    struct toolset tools = { .n_tools = job->listener ? prepared->n_tools : 0,
                             .choice = prepared->tool_choice,
                             .is_single = prepared->is_single_call };
    tool_calls_start(&job->calls, chat, &tools, job->schema);
    if (prepared->has_schema)
        prepared_copy_schema(prepared, job->schema);
    job->n_answer_bytes = 0;
    job->now = prepared->rules.now;
    job->fallback = job->listener && prepared->n_fallback_bytes > 0 ? FALLBACK_WAITING : FALLBACK_NONE;
    job->is_constrained = job->listener && prepared->is_constrained;
    if (job->is_constrained) {
        struct constraint_rules rules = prepared->rules;
        rules.schema = job->schema;
        constraint_start(job->constraint, &rules);
    }
}

static bool reserve_for_model(struct engine_job *job, const struct engine_prepared *prepared,
                              engine_listener *listener, struct prefix_cache *cache)
{
    job->max_ids =
        prepared->n_ids + min_size(listener ? prepared->max_tokens : 1, job->context - prepared->n_ids);
    job->key = prepared->key;
    if (!listener && job->key.owner == 0)
        job->key.n_shared = prepared->n_ids;
    /* The last token is always computed, for its logits. */
    const struct kv_prefix *cached = prefix_cache_find(cache, job->key, prepared->ids, prepared->n_ids - 1);
    job->sequence = kv_sequence_open_after(cache->pool, job->max_ids, cached);
    if (!job->sequence)
        return false;
    memcpy(job->ids, prepared->ids, prepared->n_ids * sizeof *job->ids);
    job->n_ids = prepared->n_ids;
    job->n_computed = job->last_snapshot = cached->n_positions;
    return true;
}

/* Its sequence only marks it as running. */
static bool reserve_for_known_answer(struct engine_job *job, const struct engine_prepared *prepared,
                                     struct prefix_cache *cache)
{
    job->max_ids = job->n_known_ids;
    job->n_ids = job->n_computed = 0;
    memcpy(job->ids, prepared->ids + prepared->n_ids - job->n_known_ids, job->n_known_ids * sizeof *job->ids);
    job->known_certainty = prepared->known_certainty;
    job->first_step_ms = monotonic_ms();
    job->sequence = kv_sequence_open(cache->pool, 1);
    return job->sequence;
}

bool job_start(struct engine_job *job, const struct engine_prepared *prepared, const struct chat *chat,
               engine_listener *listener, void *user, struct prefix_cache *cache)
{
    job->n_known_ids = prepared->n_answer_ids;
    if (!(job->n_known_ids ? reserve_for_known_answer(job, prepared, cache)
                           : reserve_for_model(job, prepared, listener, cache)))
        return false;
    job->adapter = prepared->adapter;
    job->n_drafts = job->n_ahead = job->n_final_ids = 0;
    job->certainty = prepared->has_schema ? 1 : -1;
    job->speculates = prepared->speculate;
    drafter_start(&job->drafter, job->n_ids);
    job->sampling = prepared->sampling;
    job->listener = listener;
    job->user = user;
    job->usage = (struct engine_usage){ .n_prompt_tokens = job->n_ids, .n_cached_tokens = job->n_computed };
    start_detokenizer(job, prepared);
    start_schema(job, prepared, chat);
    return true;
}

void job_give_known_answer(struct engine_job *job)
{
    while (job->sequence)
        job_add_token(job, job->ids[job->n_ids]);
}

bool job_is_prefilling(const struct engine_job *job)
{
    return job->n_computed < job->usage.n_prompt_tokens;
}

bool job_is_probing(const struct engine_job *job)
{
    return job->is_constrained && constraint_is_probing(job->constraint);
}

uint32_t job_count_pending(const struct engine_job *job)
{
    return job_is_probing(job) ? job->constraint->choice.depth : job->n_ids - job->n_computed;
}

uint32_t job_count_ahead(const struct engine_job *job)
{
    if (job_is_probing(job))
        return job->constraint->choice.n_probe - job->constraint->choice.depth;
    return job->is_constrained && job->constraint->guess >= 0 && job->n_ids + 1 < job->max_ids;
}

void job_catch_up(struct engine_job *job, struct prefix_cache *cache)
{
    const struct kv_prefix *cached = prefix_cache_find(cache, job->key, job->ids, job->n_ids - 1);
    if (cached->n_positions <= job->n_computed)
        return;
    kv_sequence_skip(job->sequence, job->n_computed, cached);
    job->usage.n_cached_tokens += cached->n_positions - job->n_computed;
    job->n_computed = job->last_snapshot = cached->n_positions;
}

void job_update_drafter(struct engine_job *job)
{
    if (!job->speculates)
        return;
    double start_ms = monotonic_ms();
    drafter_follow(&job->drafter, job->ids, job->n_ids);
    job->usage.missed_draft_ms += monotonic_ms() - start_ms;
}

float job_next_draft_chance(const struct engine_job *job)
{
    /* The last token that the job may generate is never computed. */
    bool has_room = job->n_ids + job->n_drafts + 1 < job->max_ids;
    bool is_steered = job->is_constrained && (job->constraint->phase == PHASE_CHOICE || job->n_ahead > 0);
    return job->speculates && has_room && !is_steered ? drafter_chance(&job->drafter, job->n_drafts + 1) : 0;
}

static struct span probe_span(struct engine_job *job)
{
    uint32_t n_tokens = job_count_pending(job) + job->n_ahead;
    kv_sequence_mark(job->sequence, job->n_ids);
    return (struct span){ .kv = kv_sequence_prepare(job->sequence, job->n_ids, n_tokens),
                          .ids = job->constraint->choice.probe,
                          .n_tokens = n_tokens,
                          .first_position = job->n_ids,
                          .n_logits = 1 + job->n_ahead,
                          .n_unsure = n_tokens };
}

struct span job_next_span(struct engine_job *job, uint32_t max_tokens)
{
    if (job_is_probing(job))
        return probe_span(job);
    if (job->n_computed == job->usage.n_cached_tokens)
        job->first_step_ms = monotonic_ms();
    uint32_t n_tokens = min_size(job->n_ids - job->n_computed, max_tokens);
    drafter_write(&job->drafter, job->ids, job->n_drafts);
    if (job->n_ahead > 0)
        job->ids[job->n_ids] = job->constraint->guess;
    uint32_t n_unsure = job->n_drafts + job->n_ahead;
    struct span span = {
        .kv = kv_sequence_prepare(job->sequence, job->n_computed, n_tokens + n_unsure),
        .ids = job->ids + job->n_computed,
        .n_tokens = n_tokens + n_unsure,
        .first_position = job->n_computed,
        .n_logits = (job->n_computed + n_tokens == job->n_ids) + n_unsure,
        .n_unsure = n_unsure,
        .is_prompt = job_is_prefilling(job),
    };
    job->n_computed += n_tokens;
    return span;
}

static void send_event(struct engine_job *job, enum engine_finish finish, const char *failure)
{
    struct engine_event event = {
        .user = job->user,
        .text = job->detokenizer.text.bytes,
        .n_text_bytes = job->detokenizer.text.n_ready,
        .thinking = job->detokenizer.thinking.bytes,
        .n_thinking_bytes = job->detokenizer.thinking.n_ready,
        .finish = finish,
        .failure = failure,
        .certainty = -1,
        .usage = job->usage,
        .logits = job->logits,
        .n_logits = job->n_logits,
    };
    if (job->is_constrained && (finish == FINISH_STOP || finish == FINISH_LENGTH)) {
        event.confidences = job->constraint->confidences;
        event.n_confidences = job->constraint->n_confidences;
    }
    if (finish == FINISH_TOOL_CALLS || finish == FINISH_LENGTH) {
        event.calls = job->calls.found;
        event.n_calls = job->calls.n_found;
    }
    if (finish != FINISH_NONE && job->calls.fault[0])
        event.call_fault = job->calls.fault;
    if (finish == FINISH_STOP || finish == FINISH_LENGTH || finish == FINISH_TOOL_CALLS)
        event.certainty = job->certainty * (job->is_constrained ? job->constraint->certainty : 1);
    if (job->n_known_ids && (finish == FINISH_STOP || finish == FINISH_TOOL_CALLS))
        event.certainty = job->known_certainty;
    else if (job->adapter && event.certainty > 0)
        event.certainty = calibration_apply(job->adapter->model_calibration, event.certainty);
    if (job->listener)
        job->listener(&event);
    job->logits = NULL;
    job->n_logits = 0;
    detokenizer_drop_ready(&job->detokenizer);
}

/* A call is parsed as JSON, on the heap that preparing a request uses too. Other jobs never wait. */
static void lock_for_calls(struct engine_job *job)
{
    if (job->calls.syntax)
        pthread_mutex_lock(job->work_lock);
}

static void unlock_for_calls(struct engine_job *job)
{
    if (job->calls.syntax)
        pthread_mutex_unlock(job->work_lock);
}

void job_end(struct engine_job *job, enum engine_finish finish, const char *failure)
{
    lock_for_calls(job);
    tool_calls_finish(&job->calls, &job->detokenizer);
    unlock_for_calls(job);
    if ((finish == FINISH_STOP || finish == FINISH_LENGTH) && job->calls.fault[0]) {
        finish = job->calls.is_cut ? FINISH_INCOMPLETE : FINISH_OUT_OF_RANGE;
        failure = job->calls.fault;
    } else if (finish == FINISH_STOP && job->calls.n_found > 0) {
        finish = FINISH_TOOL_CALLS;
    } else if ((finish == FINISH_STOP || finish == FINISH_LENGTH) && job->fallback && !job->calls.n_found) {
        finish = FINISH_INCOMPLETE;
        failure = "the answer ended with neither a call nor JSON";
    }
    detokenizer_finish(&job->detokenizer);
    kv_sequence_close(job->sequence);
    job->sequence = NULL;
    send_event(job, finish, failure);
}

static void count_token(struct engine_job *job)
{
    double now_ms = monotonic_ms();
    if (job->usage.n_completion_tokens++ == 0) {
        job->first_token_ms = now_ms;
        job->usage.prefill_ms = now_ms - job->first_step_ms;
    }
    job->usage.decode_ms = now_ms - job->first_token_ms;
}

static struct writer answer_writer(const struct engine_job *job)
{
    size_t start = schema_bytes(job->schema);
    return (struct writer){ (char *)job->schema + start, sizeof *job->schema - start,
                            .n_bytes = job->n_answer_bytes };
}

/* The constraint guides the model only as far as is practical. Calls are checked as they are taken. */
static int check_answer(const struct engine_job *job, struct error *err)
{
    struct writer answer = answer_writer(job);
    if (job->constraint->rules.is_call)
        return 0;
    if (answer.n_bytes > answer.capacity)
        return error_set(err, ERR_LIMIT, "under this schema an answer may have %zu bytes", answer.capacity);
    pthread_mutex_lock(job->work_lock);
    int result = schema_validate(job->schema, (struct slice){ answer.text, answer.n_bytes }, err);
    pthread_mutex_unlock(job->work_lock);
    return result;
}

/* The text of a constrained value is the printer's, and not that of its tokens. */
static void add_printed(struct engine_job *job)
{
    struct printer *printer = &job->constraint->printer;
    struct writer answer = answer_writer(job);
    writer_add(&answer, (struct slice){ printer->text, printer->n_ready });
    job->n_answer_bytes = answer.n_bytes;
    lock_for_calls(job);
    tool_calls_add_text(&job->calls, (struct slice){ printer->text, printer->n_ready }, &job->detokenizer);
    unlock_for_calls(job);
    printer_drop_ready(printer);
}

static void add_to_answer(struct engine_job *job, int32_t id)
{
    size_t index = job->n_ids - 1;
    if (job->is_constrained && index >= job->constraint->first_value_id &&
        index < job->constraint->end_value_id) {
        add_printed(job);
    } else if (id == job->thinking.open_id) {
        detokenizer_open_thought(&job->detokenizer);
    } else if (id == job->thinking.close_id) {
        detokenizer_close_thought(&job->detokenizer);
    } else {
        lock_for_calls(job);
        tool_calls_add_token(&job->calls, id, &job->detokenizer);
        unlock_for_calls(job);
    }
}

static void end_constrained(struct engine_job *job)
{
    const struct constraint *constraint = job->constraint;
    struct error err;
    add_printed(job);
    if (constraint->phase == PHASE_DONE && check_answer(job, &err) < 0)
        job_end(job, constraint->was_cut || err.code == ERR_LIMIT ? FINISH_INCOMPLETE : FINISH_OUT_OF_RANGE,
                err.text);
    else if (constraint->phase == PHASE_DONE)
        job_end(job, constraint->was_cut ? FINISH_LENGTH : FINISH_STOP, NULL);
    else if (constraint->phase == PHASE_FAILED)
        job_end(job, FINISH_FAILED, constraint->failure);
    else
        job_end(job, constraint->phase == PHASE_INCOMPLETE ? FINISH_INCOMPLETE : FINISH_OUT_OF_RANGE,
                constraint->failure);
}

void job_add_token(struct engine_job *job, int32_t id)
{
    job->ids[job->n_ids++] = id;
    count_token(job);
    bool is_end = tokenizer_is_end(job->tokenizer, id);
    if (!is_end)
        add_to_answer(job, id);
    if (is_end || job->detokenizer.stopped || tool_calls_are_full(&job->calls))
        job_end(job, FINISH_STOP, NULL);
    else if (job->n_ids == job->n_final_ids)
        end_constrained(job);
    else if (job->n_ids == job->max_ids)
        job_end(job, FINISH_LENGTH, NULL);
    else
        send_event(job, FINISH_NONE, NULL);
}

static struct slice visible_piece(const struct engine_job *job, int32_t id)
{
    struct slice piece;
    piece.text = tokenizer_piece(job->tokenizer, id, &piece.n_bytes);
    while (piece.n_bytes > 0 && (uint8_t)piece.text[0] <= ' ')
        piece = slice_from(piece, 1);
    return piece;
}

static bool begins_call(const struct engine_job *job, int32_t id)
{
    struct slice piece = visible_piece(job, id);
    return id == job->calls.marker_ids[MARKER_OPEN] ||
           (job->calls.syntax->may_be_unmarked && piece.n_bytes > 0 && piece.text[0] == '{');
}

bool job_choose_fallback(struct engine_job *job, const struct row *row)
{
    int32_t id = row->best_id;
    if (job->detokenizer.in_thought)
        return false;
    if (begins_call(job, id)) {
        job->fallback = FALLBACK_DROPPED;
        return true;
    }
    bool is_blank = !tokenizer_is_marker(job->tokenizer, id) && !tokenizer_is_end(job->tokenizer, id) &&
                    visible_piece(job, id).n_bytes == 0;
    if (id == job->thinking.open_id || is_blank)
        return true;
    double chance_of_call = 0;
    for (const struct likely_token *token = row->likely; token < row->likely + row->n_likely; token++)
        chance_of_call += begins_call(job, token->id) ? token->probability : 0;
    job->certainty *= 1 - chance_of_call;
    job->fallback = FALLBACK_NONE;
    job->is_constrained = true;
    tool_calls_start(&job->calls, NULL, &(struct toolset){ 0 }, NULL);
    schema_copy(job->schema, (char *)job->schema + schema_bytes(job->schema));
    struct constraint_rules rules = { job->schema, WHOLE_ANSWER_FRAME, .thinking = job->thinking,
                                      .adds_space = tokenizer_adds_space(job->tokenizer), .now = job->now };
    rules.thinking.starts_open = false;
    constraint_start(job->constraint, &rules);
    return false;
}

void job_follow_constraint(struct engine_job *job, const struct token_list *ids)
{
    if (job->constraint->phase >= PHASE_DONE)
        job->n_final_ids = ids->n_ids;
    if (job->n_ids == job->n_final_ids)
        end_constrained(job);
    while (job->sequence && job->n_ids < ids->n_ids)
        job_add_token(job, job->ids[job->n_ids]);
}
