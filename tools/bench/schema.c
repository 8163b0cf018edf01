/* bench-schema: how much sooner an answer under a schema is done than its tokens decoded one by one, and what
 * a mask over the model's vocabulary costs beside one such step. Also what a choice among 500 names costs
 * beside one among 5. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/util.h"
#include "schema/mask.h"
#include "tools/slmctl/runner.h"

#define CONTEXT 512
#define MAX_RUNS 99

static const char question[] = "Triage this alarm as JSON: Line 3 filler pump P-301 bearing temperature 96 C "
                               "and rising, vibration high.";
static const char triage[] =
    "{\"type\": \"object\", \"properties\": {"
    "\"severity\": {\"enum\": [\"low\", \"medium\", \"high\", \"critical\"]}, "
    "\"category\": {\"enum\": [\"mechanical\", \"electrical\", \"process\", \"safety\"]}, "
    "\"equipment\": {\"type\": \"string\", \"maxLength\": 24}, "
    "\"stop_line\": {\"type\": \"boolean\"}, "
    "\"priority\": {\"type\": \"integer\", \"minimum\": 1, \"maximum\": 5}}, "
    "\"required\": [\"severity\", \"category\", \"equipment\", \"stop_line\", \"priority\"]}";

struct trial {
    struct engine *engine;
    struct runner runner;
    struct token_table tokens;
    struct arena arena;

    char answer[CONTEXT * 4];
    size_t n_answer_bytes;
    struct engine_usage usage;
    uint32_t n_passes;
    double schema_ms[MAX_RUNS], plain_ms[MAX_RUNS], mean_mask_ms[MAX_RUNS], worst_mask_ms[MAX_RUNS];
    double long_list_ratios[MAX_RUNS];
};

static void record(const struct engine_event *event)
{
    struct trial *trial = event->user;
    size_t n_bytes = min_size(event->n_text_bytes, sizeof trial->answer - trial->n_answer_bytes);
    memcpy(trial->answer + trial->n_answer_bytes, event->text, n_bytes);
    trial->n_answer_bytes += n_bytes;
    trial->usage = event->usage;
}

/* From the end of the prompt to the last token, with all probes for the confidences. */
static int time_schema(struct trial *trial, size_t run, struct error *err)
{
    struct message message = message_of(ROLE_USER, question, strlen(question));
    struct engine_request request = { .messages = &message,
                                      .n_messages = 1,
                                      .max_tokens = CONTEXT,
                                      .schema = triage,
                                      .sampling = { .top_p = 1, .repeat_penalty = 1 },
                                      .user = trial };
    trial->n_answer_bytes = trial->n_passes = 0;
    if (engine_submit(trial->engine, &request, record, NULL, err) < 0)
        return -1;
    while (engine_step(trial->engine) > 0)
        trial->n_passes += trial->n_answer_bytes > 0;
    trial->schema_ms[run] = trial->usage.decode_ms;
    return 0;
}

/* The processor time of a whole request, from compiling its schema on; or -1. */
static double time_names(struct trial *trial, int n_names, struct error *err)
{
    static const char *const kinds[] = { "pump P", "fan F", "mixer M", "conveyor C", "boiler B" };
    static const char text[] = "Which machine is this about? The bearing of pump P-300 is hot.";
    json_t *names = json_array();
    for (int i = 0; i < n_names; i++)
        json_array_append_new(
            names, json_sprintf("%s-%d", kinds[i % COUNT_OF(kinds)], 300 + i / (int)COUNT_OF(kinds)));
    json_t *schema =
        json_pack("{s{s{so}} s[s]}", "properties", "machine", "enum", names, "required", "machine");
    char *schema_text = json_dumps(schema, 0);
    struct message message = message_of(ROLE_USER, text, strlen(text));
    struct engine_request request = { .messages = &message,
                                      .n_messages = 1,
                                      .max_tokens = 64,
                                      .schema = schema_text,
                                      .sampling = { .top_p = 1, .repeat_penalty = 1 },
                                      .user = trial };
    clock_t start = clock();
    int result = engine_submit(trial->engine, &request, record, NULL, err);
    while (engine_step(trial->engine) > 0)
        continue;
    free(schema_text);
    json_decref(schema);
    return result < 0 ? -1 : (double)(clock() - start);
}

/* The first request leaves the prompt in the cache, so that its cost hides nothing. */
static int time_lists(struct trial *trial, size_t run, struct error *err)
{
    if (time_names(trial, 5, err) < 0)
        return -1;
    double few = time_names(trial, 5, err), many = time_names(trial, 500, err);
    trial->long_list_ratios[run] = many / few;
    return few < 0 || many < 0 ? -1 : 0;
}

/* As many tokens at the same depth, without even sampling. The time does not depend on which they are. */
static int time_plain(struct trial *trial, size_t run, struct error *err)
{
    static const int32_t ids[CONTEXT];
    runner_restart(&trial->runner);
    if (!runner_feed(&trial->runner, ids, trial->usage.n_prompt_tokens, 1, true, err))
        return -1;
    double start_ms = monotonic_ms();
    for (uint32_t i = 1; i < trial->usage.n_completion_tokens; i++)
        if (!runner_feed(&trial->runner, ids, 1, 1, false, err))
            return -1;
    trial->plain_ms[run] = monotonic_ms() - start_ms;
    return 0;
}

/* A full mask before every byte of the answer, which is more than generation ever needs. */
static int time_masks(struct trial *trial, size_t run, struct error *err)
{
    static struct schema schema;
    static struct matcher matchers[2];
    static struct mask mask;
    if (schema_compile(&schema, triage, err) < 0)
        return -1;
    float *logits = malloc(trial->tokens.n_vocab * sizeof *logits);
    if (!logits)
        return error_set(err, ERR_MEMORY, "out of memory for the logits");
    matcher_start(matchers, &schema);
    for (size_t i = 0; i < trial->n_answer_bytes; i++) {
        struct mask_rule rule = { slice_of(""), &matchers[i % 2] };
        memset(logits, 0, trial->tokens.n_vocab * sizeof *logits);
        double start_ms = monotonic_ms();
        mask_apply(&mask, &trial->tokens, &rule, logits);
        double mask_ms = monotonic_ms() - start_ms;
        trial->mean_mask_ms[run] += mask_ms / (double)trial->n_answer_bytes;
        trial->worst_mask_ms[run] = fmax(mask_ms, trial->worst_mask_ms[run]);
        matcher_step(rule.matcher, trial->answer[i], &matchers[1 - i % 2]);
    }
    free(logits);
    return 0;
}

static int open_lexicon(struct trial *trial, const char *path, struct error *err)
{
    struct gguf *file;
    struct tokenizer *tokenizer;
    if (gguf_open(&file, path, err) < 0)
        return -1;
    int result = tokenizer_open(&tokenizer, file, 0, err);
    gguf_close(file);
    if (result < 0)
        return -1;
    token_table_lay_out(&trial->tokens, tokenizer, tokenizer_used_size(tokenizer), &trial->arena);
    if (arena_open(&trial->arena, trial->arena.used_bytes, err) < 0)
        return -1;
    token_table_lay_out(&trial->tokens, tokenizer, tokenizer_used_size(tokenizer), &trial->arena);
    token_table_fill(&trial->tokens);
    return 0;
}

static int measure(struct trial *trial, const struct engine_options *options, size_t n_runs,
                   struct error *err)
{
    if (engine_open(&trial->engine, options, err) < 0 || engine_load(trial->engine, err) < 0 ||
        runner_open(&trial->runner, options->model_path, err) < 0 ||
        runner_load(&trial->runner, CONTEXT, options->n_threads, 1, err) < 0 ||
        open_lexicon(trial, options->model_path, err) < 0)
        return -1;
    for (size_t run = 0; run < n_runs; run++)
        if (time_lists(trial, run, err) < 0 || time_schema(trial, run, err) < 0 ||
            time_plain(trial, run, err) < 0 || time_masks(trial, run, err) < 0)
            return -1;
    return 0;
}

/* The lower one, of an even number. */
static double median(const double *values, size_t n_values)
{
    double best = INFINITY;
    for (size_t i = 0; i < n_values; i++) {
        size_t n_within = 0;
        for (size_t j = 0; j < n_values; j++)
            n_within += values[j] <= values[i];
        best = 2 * n_within >= n_values ? fmin(best, values[i]) : best;
    }
    return best;
}

static void report(struct trial *trial, size_t n_runs)
{
    double schema_ms = median(trial->schema_ms, n_runs), plain_ms = median(trial->plain_ms, n_runs);
    double step_ms = plain_ms / (trial->usage.n_completion_tokens - 1);
    json_t *line = json_pack(
        "{ss si si si si sf sf sf sf sf sf sf ss%}", "model", engine_info(trial->engine)->model_name,
        "threads", (int)engine_info(trial->engine)->n_threads, "vocabulary", (int)trial->tokens.n_vocab,
        "tokens", (int)trial->usage.n_completion_tokens, "passes", (int)trial->n_passes, "schema_ms",
        schema_ms, "one_by_one_ms", plain_ms, "speedup", plain_ms / schema_ms, "step_ms", step_ms,
        "mask_mean_share", median(trial->mean_mask_ms, n_runs) / step_ms, "mask_worst_share",
        median(trial->worst_mask_ms, n_runs) / step_ms, "names_500_to_5",
        median(trial->long_list_ratios, n_runs), "answer", trial->answer, trial->n_answer_bytes);
    json_dumpf(line, stdout, JSON_REAL_PRECISION(4));
    putchar('\n');
    json_decref(line);
}

int main(int argc, char **argv)
{
    static struct trial trial;
    struct engine_options engine = { .context = CONTEXT };
    uint32_t n_runs = 5;
    const struct cli_option options[] = {
        RUNNER_MODEL_OPTION(&engine.model_path),
        RUNNER_THREADS_OPTION(&engine.n_threads),
        { 'r', "runs", CLI_U32, &n_runs, "N", "runs to take the median of (default: 5)", .min = 1,
          .max = MAX_RUNS },
    };
    const struct cli_syntax syntax = { .synopsis = "bench-schema -m FILE [OPTION]...",
                                       .about =
                                           "Times a five-field triage schema, and prints one line of JSON.",
                                       .options = options,
                                       .n_options = COUNT_OF(options) };
    cli_parse(&syntax, argc, argv);
    struct error err;
    int status = measure(&trial, &engine, n_runs, &err) < 0 ? cli_fail(&err) : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS)
        report(&trial, n_runs);
    engine_close(trial.engine);
    runner_close(&trial.runner);
    tokenizer_close(trial.tokens.tokenizer);
    arena_close(&trial.arena);
    return status;
}
