/* slmctl bench: speed, start-up time and memory. It times what llama-bench times, so that the figures
 * compare: random ids, logits for a prompt's last token only, and no tokenizing or sampling. */
#include <stdlib.h>

#include "alloc.h"
#include "base/machine.h"
#include "base/util.h"
#include "daemon/request/result.h"
#include "runner.h"
#include "sample/sampler.h"

#define MAX_RUNS 1000
#define MAX_TOKENS (1 << 23)

/* Prefill or decode. */
struct part {
    const char *name;
    bool is_prompt;
    uint32_t n_tokens;
    double tok_s[MAX_RUNS]; /* sorted once all runs are done */
};

struct bench {
    const char *model_path;
    uint32_t depth, n_threads, n_runs;
    bool json, no_warmup;
    struct runner runner;
    int32_t *ids; /* [context] */
    double load_ms;
    struct part prefill, decode;
};

static int set_up(struct bench *bench, struct error *err)
{
    uint32_t context = bench->depth + max_size(1, max_size(bench->prefill.n_tokens, bench->decode.n_tokens));
    double start_ms = monotonic_ms();
    if (runner_open(&bench->runner, bench->model_path, err) < 0 ||
        runner_load(&bench->runner, context, bench->n_threads, 1, err) < 0)
        return -1;
    bench->load_ms = monotonic_ms() - start_ms;
    bench->ids = alloc_check(calloc(context, sizeof *bench->ids));
    for (uint32_t i = 0; i < context; i++)
        bench->ids[i] = (int32_t)(sampler_random(0, i) * bench->runner.model->n_vocab);
    return 0;
}

/* Stepping back spares computing the depth again, unless pages behind a window are gone, or a recurrent state
 * has moved on. */
static int go_to_depth(struct bench *bench, struct error *err)
{
    struct runner *runner = &bench->runner;
    if (runner->position >= bench->depth && runner->model->window == 0 &&
        !recurrent_state_bytes(runner->model)) {
        runner->position = bench->depth;
        return 0;
    }
    runner_restart(runner);
    return bench->depth == 0 || runner_feed(runner, bench->ids, bench->depth, 0, true, err) ? 0 : -1;
}

static int time_run(struct bench *bench, bool is_prompt, uint32_t n_tokens, double *tok_s, struct error *err)
{
    if (go_to_depth(bench, err) < 0)
        return -1;
    uint32_t n_at_once = is_prompt ? n_tokens : 1;
    double start_ms = monotonic_ms();
    for (uint32_t i = 0; i < n_tokens; i += n_at_once)
        if (!runner_feed(&bench->runner, bench->ids + bench->depth + i, n_at_once, 1, is_prompt, err))
            return -1;
    *tok_s = 1e3 * n_tokens / (monotonic_ms() - start_ms);
    return 0;
}

/* The warm-up is the whole prompt, or one generated token. */
static int measure(struct bench *bench, struct part *part, struct error *err)
{
    if (part->n_tokens == 0)
        return 0;
    double ignored;
    if (!bench->no_warmup &&
        time_run(bench, part->is_prompt, part->is_prompt ? part->n_tokens : 1, &ignored, err) < 0)
        return -1;
    for (uint32_t i = 0; i < bench->n_runs; i++)
        if (time_run(bench, part->is_prompt, part->n_tokens, &part->tok_s[i], err) < 0)
            return -1;
    sort_doubles(part->tok_s, bench->n_runs);
    return 0;
}

static double median(const struct part *part, uint32_t n_runs)
{
    return (part->tok_s[(n_runs - 1) / 2] + part->tok_s[n_runs / 2]) / 2;
}

static json_t *json_speed(const struct part *part, uint32_t n_runs)
{
    return part->n_tokens ? json_real(median(part, n_runs)) : json_null();
}

static int print_json(const struct bench *bench, uint64_t peak_rss_bytes, struct error *err)
{
    const struct runner *runner = &bench->runner;
    /* clang-format off */
    json_t *report = json_pack("{ss ss ss si si si si si so so sf sI sI}",
        "model", runner->model->name,
        "quantization", runner->model->quantization,
        "cpu", cpu_level_name(runner->options.cpu),
        "threads", (int)runner->options.n_threads,
        "prefill_tokens", (int)bench->prefill.n_tokens,
        "decode_tokens", (int)bench->decode.n_tokens,
        "depth", (int)bench->depth,
        "runs", (int)bench->n_runs,
        "prefill_tok_s", json_speed(&bench->prefill, bench->n_runs),
        "decode_tok_s", json_speed(&bench->decode, bench->n_runs),
        "load_ms", bench->load_ms,
        "weight_bytes", (json_int_t)runner->model->weight_bytes,
        "peak_rss_bytes", (json_int_t)peak_rss_bytes);
    /* clang-format on */
    if (!report)
        return error_set(err, ERR_MEMORY, "out of memory for the report");
    cli_print_json(report, JSON_REAL_PRECISION(6));
    json_decref(report);
    return 0;
}

static void print_part(const struct bench *bench, const struct part *part)
{
    if (part->n_tokens > 0)
        printf("%-9s %.1f tokens/s (%u tokens at depth %u; median of %u, from %.1f to %.1f)\n", part->name,
               median(part, bench->n_runs), part->n_tokens, bench->depth, bench->n_runs, part->tok_s[0],
               part->tok_s[bench->n_runs - 1]);
}

static int report(const struct bench *bench, struct error *err)
{
    const struct runner *runner = &bench->runner;
    uint64_t rss_bytes, peak_rss_bytes;
    machine_read_rss("", &rss_bytes, &peak_rss_bytes);
    if (bench->json)
        return print_json(bench, peak_rss_bytes, err);
    fputs("model     ", stdout);
    cli_put_name(runner->model->name, stdout);
    printf(" (%s, %s)\n", runner->model->family, runner->model->quantization);
    printf("cpu       %s, threads: %u\n", cpu_level_name(runner->options.cpu), runner->options.n_threads);
    printf("load      %.1f ms\n", bench->load_ms);
    print_part(bench, &bench->prefill);
    print_part(bench, &bench->decode);
    printf("peak RSS  %.1f MiB\n", (double)peak_rss_bytes / MIB);
    return 0;
}

int bench_main(int argc, char **argv)
{
    struct bench bench = {
        .n_runs = 5,
        .prefill = { .name = "prefill", .is_prompt = true, .n_tokens = 512 },
        .decode = { .name = "decode", .n_tokens = 128 },
    };
    const struct cli_option options[] = {
        RUNNER_MODEL_OPTION(&bench.model_path),
        { 'p', "prefill", CLI_U32, &bench.prefill.n_tokens, "N",
          "tokens of prompt; 0 skips it (default: 512)", .max = MAX_TOKENS },
        { 'n', "decode", CLI_U32, &bench.decode.n_tokens, "N",
          "tokens to generate; 0 skips it (default: 128)", .max = MAX_TOKENS },
        { 'd', "depth", CLI_U32, &bench.depth, "N", "tokens in the context beforehand (default: 0)",
          .max = MAX_TOKENS },
        RUNNER_KV_TYPE_OPTION(&bench.runner.kv_type),
        RUNNER_ADAPTER_OPTION(&bench.runner.adapter_path),
        RUNNER_THREADS_OPTION(&bench.n_threads),
        { 'r', "runs", CLI_U32, &bench.n_runs, "N", "timed runs, after one to warm up (default: 5)", .min = 1,
          .max = MAX_RUNS },
        { 0, "no-warmup", CLI_FLAG, &bench.no_warmup, .help = "time the first run too" },
        { 0, "json", CLI_FLAG, &bench.json, .help = "print one JSON object" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "bench -m FILE [OPTION]...",
        .about = "Measures prefill and decode speed, the time to load and peak memory.",
        .options = options,
        .n_options = COUNT_OF(options),
    };
    cli_parse(&syntax, argc, argv);
    struct error err;
    bool failed = set_up(&bench, &err) < 0 || measure(&bench, &bench.prefill, &err) < 0 ||
                  measure(&bench, &bench.decode, &err) < 0 || report(&bench, &err) < 0;
    free(bench.ids);
    runner_close(&bench.runner);
    return failed ? cli_fail(&err) : EXIT_SUCCESS;
}
