/* slmctl train: learns a task with a classifier and with LoRA, judges both and the plain model on held-out
 * cases, and writes what did best. The engine and the tuner are never in memory together. */
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli.h"
#include "daemon/util/units.h"
#include "train/adapter_file.h"
#include "train/progress.h"
#include "train/regression.h"
#include "train/selection.h"

/* Beside the weights, for the engine or the tuner. That leaves the program and the cases 64 of 512 MiB. */
#define WORKING_BYTES (448 * MIB)
#define PROGRAM_BYTES (24 * MIB)
#define CASE_BYTES (2 * KIB) /* as a tree, beside four times its text */
/* Of --time, the shares after which the first two stages end as soon as they can. */
#define CLASSIFIER_TIME 0.3
#define PLAIN_TIME 0.2   /* of what is then left */
#define JUDGING_TIME 0.5 /* the most, of what is left after those, that is kept for the tuned model */
#define PROBE_CASES 30   /* after which the model as it is must have shown a gain, to be judged further */
#define GOOD_ENOUGH 0.99 /* a classifier that no tuning could be shown to beat */
#define SURE 0.8

struct arguments {
    const char *config_path, *task, *output_path, *time, *model_path, *n_threads, *cases_path;
    uint32_t seed, n_epochs;
};

struct training {
    struct config *config;
    struct task *task;
    double deadline_ms;
    struct output output;
    struct cases cases;
    struct examples examples;

    struct sizing sizing;
    struct json_pool pool;
    struct preparer preparer; /* with the engine, while that is open */
    struct model *model;      /* the tuner's own */
    uint32_t context;
    struct tuning_plan plan;

    struct regression *regression;
    struct tuned_pairs pairs;
    struct evidence evidence;
    struct selection selection;
    double trial_ms; /* what all held-out cases take, at the last trial's pace */
    struct adapter_content content;
};

/* --- The engine --- */

static int open_engine(struct training *t, const char *adapter_path, struct error *err)
{
    t->task->adapter = adapter_path;
    sizing_init(&t->sizing, t->config);
    t->preparer = (struct preparer){ .config = t->config, .pool = &t->pool };
    bool failed =
        sizing_open_engine(&t->preparer.engine, t->config->model.path, t->config, &t->sizing, err) ||
        json_pool_open(&t->pool, t->sizing.json_bytes, err) || preparer_add_task(&t->preparer, t->task, err);
    return failed ? -1 : 0;
}

static void close_engine(struct training *t)
{
    engine_close(t->preparer.engine);
    preparer_close(&t->preparer);
    json_pool_close(&t->pool);
    malloc_trim(0);
}

static int judge_case(struct training *t, size_t index, struct verdict *verdict, struct error *err)
{
    struct test_case item = *t->examples.items[index].item;
    if (case_run(&t->preparer, &t->sizing, t->task, t->cases.kind, &item, err))
        return -1;
    *verdict =
        (struct verdict){ cases_is_right(&t->cases, &item), member_number(item.record, "certainty", -1) };
    json_decref(item.answer);
    json_decref(item.record);
    return 0;
}

static bool has_seen_enough(const struct training *t, const struct trial *trial, double hurry_ms)
{
    const struct evidence *e = &t->evidence;
    if (trial->n_verdicts == e->n_cases || trial != &e->plain)
        return trial->n_verdicts == e->n_cases;
    if (progress_is_hurried(hurry_ms))
        return selection_choose(e, &(struct selection){ 0 });
    return trial->n_verdicts >= PROBE_CASES && selection_is_plain_beaten(e);
}

static int run_trial(struct training *t, struct trial *trial, struct progress progress, double hurry_ms,
                     struct error *err)
{
    size_t n_cases = t->evidence.n_cases;
    if (!(trial->verdicts = calloc(n_cases, sizeof *trial->verdicts)))
        return error_set(err, ERR_MEMORY, "out of memory");
    int result = engine_load(t->preparer.engine, err);
    while (result == 0 && !has_seen_enough(t, trial, hurry_ms) &&
           progress_update(&progress, (double)trial->n_verdicts / (double)n_cases, "")) {
        result = judge_case(t, trial->n_verdicts, &trial->verdicts[trial->n_verdicts], err);
        trial->n_verdicts++;
    }
    progress_end(&progress);
    t->trial_ms =
        (monotonic_ms() - progress.start_ms) * (double)n_cases / (double)max_size(trial->n_verdicts, 1);
    return result;
}

/* --- Getting ready --- */

static int find_task(struct training *t, const char *name, struct error *err)
{
    struct task_set *set = t->config->tasks;
    const struct task *task = task_call(set, name, NULL, err);
    if (!task)
        return error_prefix(err, "%s", t->config->file);
    if (task->documents || task->settings.raw)
        return error_set(err, ERR_UNSUPPORTED, "task %s cannot be trained: %s", name,
                         task->documents ? "its answers come from its documents" : "its prompt is raw");
    for (size_t i = 0; i < set->n_tasks; i++) /* they may be yet to be trained */
        set->tasks[i].adapter = NULL;
    t->task = &set->tasks[task - set->tasks];
    return 0;
}

static int open_model(struct training *t, struct error *err)
{
    struct gguf *file = NULL;
    bool failed = gguf_open(&file, t->config->model.path, err) ||
                  model_open(&t->model, file, QUANT_F16, err) ||
                  adapter_digest_model(t->model, &t->content.model_digest, err);
    gguf_close(file);
    if (failed)
        return -1;
    t->content.task = t->task->name;
    t->content.family = t->model->family;
    t->content.kind = t->cases.kind == CASES_JSON    ? ANSWER_JSON
                      : t->cases.kind == CASES_CALLS ? ANSWER_CALLS
                                                     : ANSWER_TEXT;
    t->content.model_calibration = t->content.classifier_calibration = CALIBRATION_NONE;
    snprintf(t->content.model_name, sizeof t->content.model_name, "%s", t->model->name);
    return 0;
}

/* The daemon's limit and its other requests do not concern training. A stated context needs what it needs. */
static int plan_engine(struct training *t, struct error *err)
{
    struct config *config = t->config;
    config->queue.n_parallel = 1;
    config->memory.lock = false;
    config->memory.limit_bytes = 0;
    if (!config->model.path) /* for the engine to say so */
        return open_engine(t, NULL, err);
    if (open_model(t, err))
        return -1;
    if (!config->model.context)
        config->memory.limit_bytes =
            (int64_t)min_size(t->model->weight_bytes + WORKING_BYTES, engine_machine_limit());
    return open_engine(t, NULL, err) || engine_check_limit(t->preparer.engine, err) ? -1 : 0;
}

/* An answer far longer than any that is expected is wrong anyway, or is text beside no call. */
static void shorten_answers(struct training *t)
{
    size_t n_tokens = 0;
    for (size_t i = 0; i < t->examples.n_items; i++)
        n_tokens = max_size(n_tokens, t->examples.items[i].sequence.n_answer_ids);
    if (!t->task->settings.think)
        t->task->settings.max_tokens =
            (int64_t)min_size((size_t)t->task->settings.max_tokens, 2 * n_tokens + 32);
}

static int plan_memory(struct training *t, uint32_t n_epochs, struct error *err)
{
    const struct engine_info *info = engine_info(t->preparer.engine);
    enum cpu_level cpu;
    if (cpu_choose_level(&cpu, err))
        return -1;
    uint64_t weight_bytes = t->model->weight_bytes, engine_bytes = plan_total(&info->plan);
    uint64_t own_bytes = PROGRAM_BYTES + t->cases.n_items * CASE_BYTES + 4 * t->examples.n_text_bytes;
    uint64_t room =
        engine_machine_limit() - min_size(engine_machine_limit(), weight_bytes + 512 * MIB - WORKING_BYTES);
    t->context = info->context;
    t->plan = tuning_plan(t->model, &t->examples, cpu, info->n_threads, min_size(room, WORKING_BYTES));
    t->plan.n_epochs = n_epochs;
    uint64_t peak_bytes = max_size(regression_peak_bytes(&t->examples),
                                   regression_kept_bytes(&t->examples) +
                                       max_size(engine_bytes, weight_bytes + t->plan.n_bytes));
    cli_remark("Learning from %zu cases, of which %zu are held out, with %u thread%s and at most %.0f MiB; "
               "the model's weights take %.0f of them.",
               t->examples.n_items, t->examples.n_held_out, info->n_threads, info->n_threads == 1 ? "" : "s",
               ceil((double)(own_bytes + peak_bytes) / MIB), (double)weight_bytes / MIB);
    return 0;
}

/* --- Learning --- */

static double deadline_after(const struct training *t, double share)
{
    double now_ms = monotonic_ms();
    return now_ms + share * (t->deadline_ms - now_ms);
}

static const char *find_impediment(const struct training *t)
{
    if (t->plan.impediment)
        return t->plan.impediment;
    if (progress_was_interrupted())
        return "training was interrupted";
    if (monotonic_ms() + t->trial_ms >= t->deadline_ms)
        return "the time is too short";
    return (double)t->regression->n_right >= GOOD_ENOUGH * (double)t->regression->n_verdicts
               ? "the classifier leaves it nothing to gain"
               : NULL;
}

/* It is judged from a file, as the daemon would run it. */
static int tune(struct training *t, struct error *err)
{
    double deadline_ms = fmax(t->deadline_ms - t->trial_ms, deadline_after(t, 1 - JUDGING_TIME));
    if (model_load(t->model, t->context, false, err) ||
        tuning_run(&t->pairs, t->model, &t->plan, &t->examples, deadline_ms, err))
        return -1;
    model_close(t->model);
    t->model = NULL;
    t->content.pairs = &t->pairs;
    t->content.classifier = NULL;
    if (adapter_file_draft(&t->output, &t->content, 0, err) || open_engine(t, t->output.temporary, err))
        return -1;
    return run_trial(t, &t->evidence.tuned,
                     progress_start("Judging the tuned model", t->deadline_ms, progress_was_interrupted()),
                     INFINITY, err);
}

static int give_up(const struct training *t, struct error *err)
{
    return error_set(
        err, ERR_INVALID, "%s was not written: %s to tell whether it would beat the model as it is",
        t->output.name,
        monotonic_ms() < t->deadline_ms ? "training was interrupted too soon" : "--time is too short");
}

static int train_classifier(struct training *t, struct error *err)
{
    if (regression_train(&t->regression, &t->examples, deadline_after(t, CLASSIFIER_TIME), t->deadline_ms,
                         err))
        return -1;
    if (t->regression->n_verdicts == 0)
        return give_up(t, err);
    malloc_trim(0);
    cli_remark("The classifier gets %zu of %zu right in cross-validation (%.1f%%).", t->regression->n_right,
               t->regression->n_verdicts,
               100.0 * (double)t->regression->n_right / (double)t->regression->n_verdicts);
    size_t n_rare = t->examples.n_items - t->regression->labels.n_repeated;
    if (n_rare > 0)
        cli_remark("warning: %zu of the answers occur in just one case each, which is too few to learn them",
                   n_rare);
    t->content.classifier = &t->regression->classifier;
    t->evidence = (struct evidence){ t->regression->verdicts, t->examples.n_held_out,
                                     .are_labels = t->regression->classifier.spans.n_fields == 0 };
    return 0;
}

static int reserve_disk(struct training *t, struct error *err)
{
    return adapter_file_draft(&t->output, &t->content, t->plan.n_file_bytes, err);
}

static int learn(struct training *t, struct error *err)
{
    if (reserve_disk(t, err) || train_classifier(t, err) || reserve_disk(t, err) ||
        run_trial(t, &t->evidence.plain, progress_start("Judging the model as it is", t->deadline_ms, true),
                  deadline_after(t, PLAIN_TIME), err))
        return -1;
    if (!selection_choose(&t->evidence, &t->selection))
        return give_up(t, err);
    close_engine(t);
    const char *impediment = find_impediment(t);
    if (!impediment)
        return tune(t, err);
    cli_remark("The model is not tuned with LoRA: %s.", impediment);
    return 0;
}

/* --- The outcome --- */

/* Returns the trial of the model that is to answer where the classifier does not. */
static const struct trial *choose(struct training *t)
{
    const struct regression *r = t->regression;
    selection_choose(&t->evidence, &t->selection);
    const struct trial *trial = t->selection.trial;
    struct adapter_content *content = &t->content;
    content->threshold = t->selection.threshold;
    content->pairs = trial == &t->evidence.tuned ? &t->pairs : NULL;
    content->classifier = content->threshold < THRESHOLD_NEVER ? &r->classifier : NULL;
    content->classifier_calibration =
        selection_calibrate(r->verdicts, r->verdicts, r->n_verdicts, content->threshold, THRESHOLD_NEVER);
    content->model_calibration =
        selection_calibrate(trial->verdicts, r->verdicts, trial->n_verdicts, 0, content->threshold);
    return trial;
}

/* This and the next three return the share that is right. */
static double print_row(const char *label, size_t n_right, size_t n_cases)
{
    if (n_cases > 0)
        printf("  %-28s %4zu of %-4zu %3.0f%%\n", label, n_right, n_cases,
               100.0 * (double)n_right / (double)n_cases);
    return (double)n_right / (double)max_size(n_cases, 1);
}

static double print_verdicts(const char *label, const struct verdict *verdicts, size_t n_verdicts)
{
    return print_row(label, verdicts_count_right(verdicts, n_verdicts), n_verdicts);
}

/* The commonest among the cases that were learned from. */
static double print_commonest(const struct examples *examples, size_t n_cases)
{
    json_t *commonest = examples_find_commonest(examples);
    size_t n_right = 0;
    for (size_t i = 0; i < n_cases; i++)
        n_right += example_is_right(examples, &examples->items[i], commonest);
    return print_row("always the commonest answer", n_right, n_cases);
}

static double print_after(const struct training *t, const struct trial *trial, size_t n_cases)
{
    const struct adapter_content *content = &t->content;
    size_t n_right = 0, n_sure = 0, n_sure_right = 0;
    for (size_t i = 0; i < n_cases; i++) {
        bool by_model = t->regression->verdicts[i].probability < content->threshold;
        struct verdict verdict = by_model ? trial->verdicts[i] : t->regression->verdicts[i];
        bool is_sure =
            content->kind != ANSWER_TEXT && verdict.probability >= 0 &&
            calibration_apply(by_model ? content->model_calibration : content->classifier_calibration,
                              verdict.probability) >= SURE;
        n_right += verdict.is_right;
        n_sure += is_sure;
        n_sure_right += is_sure && verdict.is_right;
    }
    double share = print_row("after training", n_right, n_cases);
    print_row("  with certainty from 0.8", n_sure_right, n_sure);
    return share;
}

static void print_outcome(const struct training *t, const struct trial *trial)
{
    const struct adapter_content *content = &t->content;
    size_t n_cases = content->threshold > 0 ? trial->n_verdicts : t->examples.n_held_out;
    const char *model = content->pairs ? "the tuned model" : "the model as it is";
    puts("Right answers on the held-out cases:");
    double commonest = print_commonest(&t->examples, n_cases);
    double before = print_verdicts("before training", t->evidence.plain.verdicts,
                                   min_size(t->evidence.plain.n_verdicts, n_cases));
    print_verdicts("the classifier alone", t->regression->verdicts, n_cases);
    print_verdicts("the tuned model alone", t->evidence.tuned.verdicts, t->evidence.tuned.n_verdicts);
    if (print_after(t, trial, n_cases) <= fmax(commonest, before))
        puts("That is no gain. More cases may help, or a larger model.");
    cli_put_name(t->output.name, stdout);
    if (content->threshold > 0 && content->classifier)
        printf(" answers with the classifier, and with %s where that is unsure.\n", model);
    else
        printf(" answers with %s.\n", content->classifier ? "the classifier" : model);
}

/* An adapter that only calibrates the model is no reason to lose one that has learned the task. */
static int spare_earlier(const struct training *t, struct error *err)
{
    struct stat earlier;
    if (t->content.classifier || t->content.pairs || stat(t->output.name, &earlier) != 0 ||
        earlier.st_size == 0)
        return 0;
    return error_set(
        err, ERR_INVALID,
        "%s was not replaced: nothing that was learned beats the model as it is, which gets %zu of %zu right",
        t->output.name, verdicts_count_right(t->evidence.plain.verdicts, t->evidence.plain.n_verdicts),
        t->evidence.plain.n_verdicts);
}

static int train(struct training *t, const struct arguments *a, struct error *err)
{
    const char *const inputs[] = { a->cases_path, t->config->model.path };
    if (find_task(t, a->task, err) || cases_read(&t->cases, a->cases_path, t->task, err) ||
        output_open(&t->output, a->output_path, OUTPUT_ADAPTER, inputs, COUNT_OF(inputs), err) ||
        plan_engine(t, err) || examples_make(&t->examples, &t->cases, &t->preparer, t->task, a->seed, err))
        return -1;
    shorten_answers(t);
    progress_catch_interrupts();
    if (plan_memory(t, a->n_epochs, err) || learn(t, err))
        return -1;
    const struct trial *trial = choose(t);
    if (spare_earlier(t, err) || adapter_file_commit(&t->output, &t->content, err))
        return -1;
    print_outcome(t, trial);
    return 0;
}

static void free_training(struct training *t)
{
    close_engine(t);
    model_close(t->model);
    regression_free(t->regression);
    tuned_pairs_free(&t->pairs);
    free(t->evidence.plain.verdicts);
    free(t->evidence.tuned.verdicts);
    examples_free(&t->examples);
    cases_free(&t->cases);
    output_close(&t->output);
}

int train_main(int argc, char **argv)
{
    struct arguments a = { .seed = 1 };
    const struct cli_option options[] = {
        { 'c', "config", CLI_STRING, &a.config_path, "FILE", "the daemon's configuration", .required = true },
        { 0, "task", CLI_STRING, &a.task, "NAME", "the task to learn", .required = true },
        { 'o', "output", CLI_STRING, &a.output_path, "FILE", "the adapter to write", .required = true },
        { 0, "time", CLI_STRING, &a.time, "DURATION", .help = "end within this time, such as 90s or 10min" },
        { 0, "epochs", CLI_U32, &a.n_epochs, "N",
          "tune on every case N times (default: a few minutes' worth)", .min = 1, .max = 100 },
        { 0, "seed", CLI_U32, &a.seed, "N", "for every random choice (default 1)", .max = UINT32_MAX },
        { 'm', "model", CLI_STRING, &a.model_path, "FILE", .help = "another model than the configured one" },
        { 't', "threads", CLI_STRING, &a.n_threads, "N", .help = "another number of threads" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "train -c FILE --task NAME -o FILE [OPTION]... CASES",
        .about =
            "Learns a task from cases as score reads them, and writes a file for the task's key adapter.\n"
            "It holds some cases out, and keeps the method that does best on those. Ctrl-C ends it early,\n"
            "with the best result so far. It writes nothing that it has not compared with the model as it "
            "is.",
        .options = options,
        .n_options = COUNT_OF(options),
        .min_operands = 1,
        .max_operands = 1,
    };
    a.cases_path = argv[cli_parse(&syntax, argc, argv)];
    double time_ms = INFINITY;
    if (a.time && (!units_parse(duration_units, a.time, &time_ms) || time_ms <= 0))
        return cli_usage_error("--time must be a duration with its unit, such as 90s or 10min");

    struct config config;
    struct training t = { .config = &config, .deadline_ms = monotonic_ms() + time_ms };
    struct error err;
    bool failed =
        cli_load_config(&config, a.config_path, a.model_path, a.n_threads, &err) || train(&t, &a, &err);
    free_training(&t);
    config_free(&config);
    return failed ? cli_fail(&err) : EXIT_SUCCESS;
}
