/* Adam on batches of examples, with a short warm-up and then a linear fall. The number of steps follows from
 * the examples and not from the clock, so the result is the same on a slow day. */
#include "tuning.h"

#include <math.h>
#include <stdlib.h>

#include "../cli.h"
#include "base/half.h"
#include "base/hash.h"
#include "progress.h"

#define BATCH NETWORK_MAX_SEQUENCES
#define LEARNING_RATE 1e-3
#define WARM_UP_STEPS 10
#define MAX_GRADIENT_NORM 1
#define BETA_1 0.9f
#define BETA_2 0.999f
#define ADAM_EPSILON 1e-8f
/* The tokens to learn from, unless that makes too many epochs. Two slow cores tune a model of 135M on them in
 * under four minutes. */
#define TARGET_TOKENS 25000
#define MAX_EPOCHS 10
#define USUAL_PASS_TOKENS 288
#define MAX_EXAMPLE_TOKENS 1024
#define PAIR_HEADER_BYTES 256 /* at most, in a file */

struct tuner {
    struct network net;
    const struct examples *examples;
    size_t *indexes, n_indexes;  /* of the examples to learn from */
    float *means, *squares;      /* Adam's, of the gradients */
    size_t n_tokens, n_computed; /* so far: of the examples, and of the passes, which share their starts */
};

static bool is_learned(const struct examples *examples, size_t index)
{
    return index >= examples->n_held_out && examples->items[index].sequence.n_ids <= MAX_EXAMPLE_TOKENS;
}

struct tuning_plan tuning_plan(const struct model *model, const struct examples *examples, enum cpu_level cpu,
                               uint32_t n_threads, uint64_t max_bytes)
{
    struct tuning_plan plan = { .options = { cpu, n_threads, TUNING_RANK, (float)TUNING_ALPHA / TUNING_RANK,
                                             0, USUAL_PASS_TOKENS } };
    size_t n_learned = 0;
    for (size_t i = 0; i < examples->n_items; i++) {
        n_learned += is_learned(examples, i);
        if (is_learned(examples, i))
            plan.options.max_tokens = max_size(plan.options.max_tokens, examples->items[i].sequence.n_ids);
    }
    if (!network_supports(model))
        return (struct tuning_plan){ .impediment = "this family's layers cannot be tuned" };
    if (2 * n_learned < examples->n_items)
        return (struct tuning_plan){ .impediment = "most cases have more than 1024 tokens" };
    for (; plan.options.first_layer < model->n_layers; plan.options.first_layer++) {
        size_t n_weights;
        plan.n_bytes = network_bytes(model, &plan.options, &n_weights);
        plan.n_bytes += n_weights * (2 * sizeof(float) + sizeof(uint16_t));
        plan.n_file_bytes =
            n_weights * sizeof(uint16_t) + (size_t)model->n_layers * LORA_DENSE * PAIR_HEADER_BYTES;
        if (plan.n_bytes <= max_bytes)
            return plan;
    }
    return (struct tuning_plan){ .impediment = "not even one layer fits into the memory" };
}

/* B starts at zero, so the model starts as it is. */
static void draw_weights(struct tuner *t)
{
    const struct network *net = &t->net;
    for (size_t layer = net->options.first_layer; layer < net->model->n_layers; layer++) {
        for (size_t target = 0; target < LORA_DENSE; target++) {
            const struct adapted *matrix = &net->layers[layer].matrices[target];
            uint64_t hash = hash_add(hash_add(t->examples->seed, layer), target);
            for (size_t i = 0; i < (size_t)TUNING_RANK * matrix->base->n_cols; i++)
                matrix->a[i] =
                    (float)(int32_t)hash_add(hash, i) * 0x1p-31f / sqrtf((float)matrix->base->n_cols);
        }
    }
}

static size_t count_steps(const struct tuner *t, uint32_t asked_epochs)
{
    struct sequence batch[BATCH];
    size_t n_tokens = 1;
    for (size_t i = 0; i < t->n_indexes; i++) {
        batch[i % BATCH] = t->examples->items[t->indexes[i]].sequence;
        if (i % BATCH == BATCH - 1 || i + 1 == t->n_indexes)
            n_tokens += network_count_tokens(batch, i % BATCH + 1);
    }
    double n_epochs =
        asked_epochs ? asked_epochs : fmin((double)TARGET_TOKENS / (double)n_tokens, MAX_EPOCHS);
    return (size_t)ceil(n_epochs * (double)t->n_indexes / BATCH);
}

/* Sets *loss to the mean for a token of the answers. */
static int learn_batch(struct tuner *t, size_t step, double *loss, struct error *err)
{
    struct sequence batch[BATCH];
    size_t n_targets = 0;
    for (size_t i = 0, n_seen = step * BATCH; i < BATCH; i++, n_seen++) {
        if (n_seen % t->n_indexes == 0)
            examples_shuffle(t->examples, t->indexes, t->n_indexes, n_seen);
        batch[i] = t->examples->items[t->indexes[n_seen % t->n_indexes]].sequence;
        n_targets += batch[i].n_answer_ids;
        t->n_tokens += batch[i].n_ids;
    }
    *loss = 0;
    for (size_t first = 0, n; first < BATCH; first += n) {
        for (n = BATCH - first; network_count_tokens(batch + first, n) > t->net.options.max_tokens;)
            n = div_up(n, 2);
        if (network_learn(&t->net, batch + first, n, 1 / (float)n_targets, loss, err))
            return -1;
        t->n_computed += t->net.n_tokens;
    }
    *loss /= (double)n_targets;
    return 0;
}

/* Clears the gradients. One that is not finite changes nothing else. */
static void update_weights(struct tuner *t, size_t step, double rate)
{
    const struct network *net = &t->net;
    float *gradients = net->gradients, *weights = net->weights, *means = t->means, *squares = t->squares;
    double square = 0;
#pragma omp simd reduction(+ : square)
    for (size_t i = 0; i < net->n_weights; i++)
        square += (double)gradients[i] * gradients[i];
    size_t n_weights = isfinite(square) ? net->n_weights : 0;
    float clip = (float)fmin(1, MAX_GRADIENT_NORM / sqrt(square));
    float stride = (float)(rate / (1 - pow(BETA_1, (double)step + 1)));
    float correction = (float)(1 / (1 - pow(BETA_2, (double)step + 1)));
#pragma omp parallel for simd num_threads(net->options.n_threads)
    for (size_t i = 0; i < n_weights; i++) {
        float gradient = clip * gradients[i];
        means[i] = BETA_1 * means[i] + (1 - BETA_1) * gradient;
        squares[i] = BETA_2 * squares[i] + (1 - BETA_2) * gradient * gradient;
        weights[i] -= stride * means[i] / (sqrtf(correction * squares[i]) + ADAM_EPSILON);
    }
    memset(gradients, 0, net->n_weights * sizeof *gradients);
}

static int take_steps(struct tuner *t, size_t n_steps, double deadline_ms, struct error *err)
{
    size_t step = 0;
    cli_remark(
        "Tuning %u of the model's %u layers with LoRA, in %zu steps (%.1f epochs). Ctrl-C ends that early.",
        t->net.model->n_layers - t->net.options.first_layer, t->net.model->n_layers, n_steps,
        (double)(n_steps * BATCH) / (double)t->n_indexes);
    struct progress progress = progress_start("Tuning", deadline_ms, false);
    double loss, mean_loss = 0;
    for (bool goes_on = true; goes_on && step < n_steps; step++) {
        double left = 1 - progress_share(&progress, (double)step / (double)n_steps);
        if (learn_batch(t, step, &loss, err))
            return -1;
        update_weights(t, step, LEARNING_RATE * fmin((double)(step + 1) / WARM_UP_STEPS, left));
        mean_loss += (loss - mean_loss) / (double)min_size(step + 1, WARM_UP_STEPS);
        char detail[32];
        snprintf(detail, sizeof detail, "loss %.3f", mean_loss);
        goes_on = progress_update(&progress, (double)(step + 1) / (double)n_steps, detail);
    }
    progress_end(&progress);
    double seconds = (monotonic_ms() - progress.start_ms) / 1e3;
    cli_remark("Took %zu steps in %.0f s, to a loss of %.3f: %.0f tokens/s, or %.0f with each shared start "
               "counted once.",
               step, seconds, mean_loss, (double)t->n_tokens / seconds, (double)t->n_computed / seconds);
    return 0;
}

static void export_pairs(struct tuned_pairs *pairs, const struct network *net)
{
    for (size_t layer = net->options.first_layer; layer < net->model->n_layers; layer++) {
        for (size_t target = 0; target < LORA_DENSE; target++) {
            const struct adapted *matrix = &net->layers[layer].matrices[target];
            struct tuned_pair *pair = &pairs->items[pairs->n_items++];
            *pair = (struct tuned_pair){ .n_cols = matrix->base->n_cols, .n_rows = matrix->base->n_rows };
            snprintf(pair->name, sizeof pair->name, "blk.%zu.%s.weight", layer, lora_targets[target].name);
            for (size_t i = 0; i < (size_t)TUNING_RANK * pair->n_cols; i++)
                pairs->values[pairs->n_values++] = half_from_float(matrix->a[i]);
            for (size_t i = 0; i < (size_t)TUNING_RANK * pair->n_rows; i++)
                pairs->values[pairs->n_values++] =
                    half_from_float(matrix->b[i % TUNING_RANK * pair->n_rows + i / TUNING_RANK]);
        }
    }
}

static int tune(struct tuner *t, struct tuned_pairs *pairs, uint32_t n_epochs, double deadline_ms,
                struct error *err)
{
    size_t n_weights = t->net.n_weights;
    t->indexes = calloc(t->examples->n_items, sizeof *t->indexes);
    t->means = calloc(n_weights, sizeof *t->means);
    t->squares = calloc(n_weights, sizeof *t->squares);
    pairs->items = calloc((size_t)t->net.model->n_layers * LORA_DENSE, sizeof *pairs->items);
    pairs->values = calloc(n_weights, sizeof *pairs->values);
    if (!t->indexes || !t->means || !t->squares || !pairs->items || !pairs->values)
        return error_set(err, ERR_MEMORY, "out of memory for tuning");
    for (size_t i = 0; i < t->examples->n_items; i++)
        if (is_learned(t->examples, i))
            t->indexes[t->n_indexes++] = i;
    draw_weights(t);
    if (take_steps(t, count_steps(t, n_epochs), deadline_ms, err))
        return -1;
    export_pairs(pairs, &t->net);
    return 0;
}

int tuning_run(struct tuned_pairs *pairs, const struct model *model, const struct tuning_plan *plan,
               const struct examples *examples, double deadline_ms, struct error *err)
{
    struct tuner t = { .examples = examples };
    bool failed =
        network_open(&t.net, model, &plan->options, err) || tune(&t, pairs, plan->n_epochs, deadline_ms, err);
    network_close(&t.net);
    free(t.indexes);
    free(t.means);
    free(t.squares);
    return failed ? -1 : 0;
}

void tuned_pairs_free(struct tuned_pairs *pairs)
{
    free(pairs->items);
    free(pairs->values);
}
