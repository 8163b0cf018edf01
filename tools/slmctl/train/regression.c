/* Both linear models minimize the cross-entropy plus the squared weights, by stochastic gradient descent with
 * a step that falls to zero. */
#include "regression.h"

#include <math.h>
#include <stdlib.h>

#include "progress.h"

#define MAX_WEIGHTS ((size_t)4 << 20) /* of the regression; the rarest n-grams give way */
#define NGRAM_EPOCHS 30
#define NGRAM_STEP 2.0
#define NGRAM_PENALTY (1.0 / 100) /* times half the squared weights, against the sum of all cases' losses */
#define SPAN_EPOCHS 8
#define SPAN_STEP 0.1
#define SPAN_PENALTY 0.5
#define MIN_SPAN_TABLE ((size_t)1 << 10)
#define MAX_SPAN_TABLE ((size_t)1 << 20)
#define SPAN_TABLE_PER_WORD 12 /* and field */
#define LEAST_GRADIENT 1e-3f   /* of a span's score that is worth following */
/* For the worst text: six n-grams for each byte, the keys of the distinct ones as they are sorted, and a
 * word. */
#define BYTES_PER_TEXT_BYTE 128

/* One training, on the examples of all folds but one, or of all. */
struct fit {
    struct classifier *classifier;
    const struct examples *examples;
    const struct labels *labels;
    size_t *indexes, n_indexes;
    struct ngrams *ngrams;           /* by example */
    struct classifier_input *inputs; /* the same, once they are weighed */
    struct progress *progress;
    double done; /* of the progress, before it */
};

uint64_t regression_kept_bytes(const struct examples *examples)
{
    return (MAX_WEIGHTS + 2 * MAX_SPAN_TABLE) * sizeof(float) + examples->n_items * sizeof(struct label);
}

uint64_t regression_peak_bytes(const struct examples *examples)
{
    return examples->n_text_bytes * BYTES_PER_TEXT_BYTE + 3 * regression_kept_bytes(examples);
}

static void free_classifier(struct classifier *classifier)
{
    free(classifier->keys);
    free(classifier->idf);
    free(classifier->weights);
    free(classifier->spans.weights);
    free(classifier->spans.lexicon);
}

/* Shuffles the examples and shrinks the weights. Returns the step, or 0 after the last epoch or if the stage
 * must stop. */
static float begin_epoch(struct fit *fit, size_t epoch, size_t n_epochs, double first_step, double penalty,
                         float *weights, size_t n_weights)
{
    if (epoch == n_epochs || !progress_update(fit->progress, fit->done, ""))
        return 0;
    double step = first_step * (double)(n_epochs - epoch) / (double)n_epochs;
    float factor = (float)exp(-step * penalty);
#pragma omp simd
    for (size_t i = 0; i < n_weights; i++)
        weights[i] *= factor;
    examples_shuffle(fit->examples, fit->indexes, fit->n_indexes, epoch);
    return (float)step;
}

/* --- The regression on n-grams --- */

static int compare_keys(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) - (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* Of sorted keys, each as often as it has texts, those that at least min_texts have. Writes them and their
 * weights if the classifier has room for those, and returns how many they are. */
static size_t list_ngrams(const struct fit *fit, const uint32_t *keys, size_t n_keys, size_t min_texts)
{
    struct classifier *c = fit->classifier;
    size_t n = 0;
    for (size_t first = 0, next = 0; first < n_keys; first = next) {
        while (next < n_keys && keys[next] == keys[first])
            next++;
        size_t n_texts = next - first;
        if (n_texts >= min_texts && c->keys) {
            c->keys[n] = keys[first];
            /* What every text has comes from the task's template. */
            c->idf[n] =
                n_texts == fit->n_indexes ? 0 : 1 + logf((float)(1 + fit->n_indexes) / (float)(1 + n_texts));
        }
        n += n_texts >= min_texts;
    }
    return n;
}

static bool choose_ngrams(struct fit *fit, size_t n_keys)
{
    struct classifier *c = fit->classifier;
    uint32_t *keys = malloc((n_keys + 1) * sizeof *keys), *end = keys;
    if (!keys)
        return false;
    for (size_t i = 0; i < fit->n_indexes; i++)
        for (size_t j = 0; j < fit->ngrams[fit->indexes[i]].n_items; j++)
            *end++ = fit->ngrams[fit->indexes[i]].items[j].key;
    qsort(keys, n_keys, sizeof *keys, compare_keys);
    size_t min_texts = 1;
    while (((c->n_ngrams = list_ngrams(fit, keys, n_keys, min_texts)) + (size_t)1) * c->n_shapes >
           MAX_WEIGHTS)
        min_texts += 1 + min_texts / 4;
    c->keys = calloc(c->n_ngrams + 1, sizeof *c->keys);
    c->idf = calloc(c->n_ngrams + 1, sizeof *c->idf);
    c->weights = calloc((size_t)(c->n_ngrams + 1) * c->n_shapes, sizeof *c->weights);
    bool has_room = c->keys && c->idf && c->weights;
    if (has_room)
        c->idf[list_ngrams(fit, keys, n_keys, min_texts)] = 1 + logf((float)(1 + fit->n_indexes) / 2);
    free(keys);
    return has_room;
}

/* So an answer with several labels teaches every shape that has one of them. */
static void spread_errors(float *errors, const float *likeness, size_t n)
{
    float spread[CLASSIFIER_MAX_SHAPES] = { 0 };
    for (size_t i = 0; i < n; i++) {
#pragma omp simd
        for (size_t j = 0; j < n; j++)
            spread[j] += errors[i] * likeness[i * n + j];
    }
    memcpy(errors, spread, n * sizeof *errors);
}

static void learn_shape(struct classifier *c, const float *likeness, struct classifier_input input,
                        size_t shape, float step)
{
    float errors[CLASSIFIER_MAX_SHAPES];
    size_t n = c->n_shapes;
    input.known_share = 1;
    classifier_rate(c, &input, errors);
    errors[shape] -= 1;
    if (likeness)
        spread_errors(errors, likeness, n);
    for (size_t i = 0; i <= input.n_ngrams; i++) {
        /* Every example moves the bias, so that takes shorter steps. */
        struct ngram ngram = i < input.n_ngrams ? input.ngrams[i] : (struct ngram){ c->n_ngrams, 0.02f };
        float *row = c->weights + ngram.key * n, factor = step * ngram.value;
#pragma omp simd
        for (size_t j = 0; j < n; j++)
            row[j] -= factor * errors[j];
    }
}

/* With one shape there is nothing to tell apart, and so no n-gram is kept. */
static bool fit_shapes(struct fit *fit)
{
    struct classifier *c = fit->classifier;
    size_t n_keys = 0;
    for (size_t i = 0; c->n_shapes > 1 && i < fit->n_indexes; i++) {
        size_t index = fit->indexes[i];
        fit->ngrams[index] = ngrams_count(fit->examples->items[index].text);
        if (!fit->ngrams[index].items)
            return false;
        n_keys += fit->ngrams[index].n_items;
    }
    if (!choose_ngrams(fit, n_keys))
        return false;
    for (size_t i = 0; i < fit->examples->n_items; i++)
        fit->inputs[i] = classifier_weigh(c, fit->ngrams[i]);
    float step;
    for (size_t epoch = 0; (step = begin_epoch(fit, epoch, NGRAM_EPOCHS, NGRAM_STEP, NGRAM_PENALTY,
                                               c->weights, (size_t)c->n_ngrams * c->n_shapes)) > 0;
         epoch++)
        for (const size_t *index = fit->indexes; index < fit->indexes + fit->n_indexes; index++)
            learn_shape(c, fit->labels->likeness, fit->inputs[*index], fit->labels->items[*index].shape,
                        step);
    return true;
}

/* --- The span model --- */

static struct span_search search_of(const struct fit *fit, size_t index)
{
    const struct label *label = &fit->labels->items[index];
    struct span_search search = { &fit->classifier->spans, label->words, label->n_words,
                                  .shape = label->shape };
    memcpy(search.taken, label->spans, sizeof search.taken);
    return search;
}

/* A count that has reached its limit stays there. */
static void count_in_lexicon(const struct span_search *search, int change)
{
    for (size_t field = 0; field < search->model->n_fields; field++) {
        for (size_t kind = 0; search->taken[field].end > 0 && kind < LEXICON_KINDS; kind++) {
            uint8_t *count = spans_lexicon_entry(search, field, search->taken[field], kind);
            *count += *count < UINT8_MAX ? change : 0;
        }
    }
}

static void learn_span(const struct span_search *search, size_t field, struct span_choice *choices,
                       float step)
{
    struct word_span right = search->taken[field];
    for (size_t i = 0, n = spans_rate(search, field, choices); i < n; i++) {
        struct word_span span = choices[i].span;
        float error = choices[i].probability - (float)(span.begin == right.begin && span.end == right.end);
        uint32_t indexes[SPANS_MAX_FEATURES];
        size_t n_indexes = fabsf(error) > LEAST_GRADIENT ? spans_features(search, field, span, indexes) : 0;
        for (size_t j = 0; j < n_indexes; j++)
            search->model->weights[indexes[j]] -= step * error;
    }
}

/* The lexicon forgets the example meanwhile, as it will not know a new text's values either. */
static void learn_spans(const struct fit *fit, size_t index, struct span_choice *choices, float step)
{
    struct span_search search = search_of(fit, index);
    count_in_lexicon(&search, -1);
    for (size_t field = 0; field < search.model->n_fields; field++)
        if (fit->labels->shape_fields[search.shape] >> field & 1)
            learn_span(&search, field, choices, step);
    count_in_lexicon(&search, 1);
}

static bool fit_spans(struct fit *fit)
{
    struct span_model *spans = &fit->classifier->spans;
    size_t n_words = 0;
    for (size_t i = 0; i < fit->labels->n_items; i++)
        n_words += fit->labels->items[i].n_words;
    spans->table_size = MIN_SPAN_TABLE;
    while (spans->table_size < min_size(n_words * spans->n_fields * SPAN_TABLE_PER_WORD, MAX_SPAN_TABLE))
        spans->table_size *= 2;
    spans->weights = calloc(spans->table_size, sizeof *spans->weights);
    spans->lexicon = calloc(spans->table_size, sizeof *spans->lexicon);
    struct span_choice *choices =
        spans->weights && spans->lexicon ? malloc(SPANS_MAX_CHOICES * sizeof *choices) : NULL;
    if (!choices)
        return false;
    for (size_t i = 0; i < fit->n_indexes; i++) {
        struct span_search search = search_of(fit, fit->indexes[i]);
        count_in_lexicon(&search, 1);
    }
    float step;
    for (size_t epoch = 0; (step = begin_epoch(fit, epoch, SPAN_EPOCHS, SPAN_STEP, SPAN_PENALTY,
                                               spans->weights, spans->table_size)) > 0;
         epoch++)
        for (size_t i = 0; i < fit->n_indexes; i++)
            learn_spans(fit, fit->indexes[i], choices, step);
    free(choices);
    return true;
}

/* --- Cross-validation --- */

/* Without the examples of that fold, which may be N_FOLDS. False without memory. */
static bool fit_classifier(struct classifier *classifier, struct labels *labels,
                           const struct examples *examples, size_t fold, struct progress *progress)
{
    *classifier =
        (struct classifier){ .n_shapes = labels->n_shapes, .shapes = labels->shapes, .spans = labels->spans };
    struct fit fit = { classifier,
                       examples,
                       labels,
                       .indexes = calloc(examples->n_items, sizeof *fit.indexes),
                       .ngrams = calloc(examples->n_items, sizeof *fit.ngrams),
                       .inputs = calloc(examples->n_items, sizeof *fit.inputs),
                       .progress = progress,
                       .done = (double)((fold + 1) % (N_FOLDS + 1)) / (N_FOLDS + 1) };
    for (size_t i = 0; fit.indexes && i < examples->n_items; i++)
        if (examples->items[i].fold != fold && labels->items[i].shape != SIZE_MAX)
            fit.indexes[fit.n_indexes++] = i;
    bool is_done = fit.indexes && fit.ngrams && fit.inputs && fit_shapes(&fit) &&
                   (labels->spans.n_fields == 0 || fit_spans(&fit));
    for (size_t i = 0; fit.ngrams && i < examples->n_items; i++)
        free(fit.ngrams[i].items);
    free(fit.ngrams);
    free(fit.inputs);
    free(fit.indexes);
    return is_done;
}

static bool judge_fold(struct regression *r, const struct examples *examples, size_t fold,
                       struct progress *progress)
{
    struct classifier classifier;
    bool is_done = fit_classifier(&classifier, &r->labels, examples, fold, progress);
    for (size_t i = r->n_verdicts; is_done && i < examples->n_items && examples->items[i].fold == fold; i++) {
        json_t *answer = classifier_answer(&classifier, examples->items[i].text, &r->verdicts[i].probability);
        is_done = answer != NULL;
        r->n_right += r->verdicts[r->n_verdicts++].is_right =
            example_is_right(examples, &examples->items[i], answer);
        json_decref(answer);
    }
    free_classifier(&classifier);
    return is_done;
}

static int label(struct regression **out, const struct examples *examples, bool has_fields, struct error *err)
{
    struct regression *r = *out = calloc(1, sizeof *r);
    if (!r || !(r->verdicts = calloc(examples->n_items, sizeof *r->verdicts)))
        return error_set(err, ERR_MEMORY, "out of memory");
    return labels_make(&r->labels, examples, has_fields, err);
}

static int train(struct regression *r, const struct examples *examples, struct progress *progress,
                 double hurry_ms, struct error *err)
{
    bool is_done = fit_classifier(&r->classifier, &r->labels, examples, N_FOLDS, progress);
    for (size_t fold = 0; is_done && fold < N_FOLDS && (fold == 0 || !progress_is_hurried(hurry_ms)); fold++)
        is_done = judge_fold(r, examples, fold, progress);
    return is_done ? 0 : error_set(err, ERR_MEMORY, "out of memory for the classifier");
}

static bool copies_only_words(const struct span_model *spans)
{
    bool has_number = false;
    for (size_t i = 0; i < spans->n_fields; i++)
        has_number |= spans->flags[i] & SPAN_IS_NUMBER;
    return spans->n_fields > 0 && !has_number;
}

/* A label that often stands in the text looks like a field, so whole answers as classes get their chance too,
 * unless too few of them repeat. */
int regression_train(struct regression **out, const struct examples *examples, double hurry_ms,
                     double deadline_ms, struct error *err)
{
    struct progress progress = progress_start("Training the classifier", deadline_ms, true);
    struct regression *plain = NULL;
    bool failed = label(out, examples, true, err) || train(*out, examples, &progress, hurry_ms, err);
    if (!failed && copies_only_words(&(*out)->labels.spans) && !progress_is_hurried(hurry_ms))
        failed = label(&plain, examples, false, err) || (plain->labels.n_repeated > (*out)->n_right &&
                                                         train(plain, examples, &progress, hurry_ms, err));
    if (!failed && plain && plain->n_right > verdicts_count_right((*out)->verdicts, plain->n_verdicts)) {
        struct regression *worse = *out;
        *out = plain;
        plain = worse;
    }
    for (size_t i = 0; !failed && i < examples->n_items; i++) {
        free((*out)->labels.items[i].words);
        (*out)->labels.items[i].words = NULL;
    }
    if (!failed && !progress_update(&progress, 1, ""))
        (*out)->n_verdicts = (*out)->n_right = 0;
    regression_free(plain);
    progress_end(&progress);
    return failed ? -1 : 0;
}

void regression_free(struct regression *regression)
{
    if (!regression)
        return;
    free_classifier(&regression->classifier);
    labels_free(&regression->labels);
    free(regression->verdicts);
    free(regression);
}
