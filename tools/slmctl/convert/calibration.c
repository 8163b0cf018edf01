/* The text's paragraphs are read in windows that each start afresh. Two windows in three are put as a chat,
 * with the paragraphs as the user's and the assistant's turns, so that the format's markers are seen too. */
#include "tools/slmctl/convert/calibration.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "generate/prompt.h"
#include "model/pass.h"
#include "model/storage.h"
#include "tools/slmctl/alloc.h"
#include "tools/slmctl/runner.h"

#define MIN_TEXT_BYTES (4 * KIB) /* the moments of less would mislead */
#define MAX_TEXT_BYTES (1 * MIB)
#define MAX_PARAGRAPH_BYTES 1024
#define MIN_WINDOW_BYTES 1200
#define MAX_WINDOW_BYTES (MIN_WINDOW_BYTES + 2 * MAX_PARAGRAPH_BYTES)
#define MAX_WINDOW_PARAGRAPHS 16
#define MAX_WINDOW_TOKENS 2048

__asm__(".pushsection .rodata\n"
        ".global calibration_default_text\n"
        "calibration_default_text: .incbin \"tools/slmctl/convert/calibration.txt\"\n"
        ".byte 0\n"
        ".popsection");

struct calibration_run {
    struct forward_observer observer; /* first, so that it leads back here */
    struct runner runner;
    struct tokenizer *tokenizer;
    struct chat *chat; /* NULL for a model without a chat format */
    float *panels;     /* the inputs at hand, for moments_add */
    size_t n_tensors;
    struct observed_tensor {
        uint64_t offset; /* in the file */
        struct moments *moments;
        bool owns_moments; /* matrices with the same inputs share theirs */
    } * tensors;
    struct moments *current;
};

char *calibration_read_text(const char *path, struct error *err)
{
    char *text = cli_read_text(path, MAX_TEXT_BYTES, err);
    if (!text)
        return NULL;
    size_t n_valid = utf8_valid_bytes(text, strlen(text)), n_bytes = 0, n_visible = 0;
    if (text[n_valid]) {
        error_format(err, ERR_INVALID, "%s is not valid UTF-8 at byte %zu", path, n_valid);
        free(text);
        return NULL;
    }
    for (const char *byte = text; *byte; byte++) {
        n_visible += (uint8_t)*byte > ' ';
        if (byte[0] != '\r' || byte[1] != '\n')
            text[n_bytes++] = *byte;
    }
    text[n_bytes] = '\0';
    if (n_visible >= MIN_TEXT_BYTES)
        return text;
    error_format(err, ERR_INVALID, "%s has %zu bytes besides white space; calibration needs at least %zu",
                 path, n_visible, (size_t)MIN_TEXT_BYTES);
    free(text);
    return NULL;
}

/* --- Observing --- */

/* Our own files have their tensors in the order of their offsets. */
static struct observed_tensor *tensor_of(const struct calibration_run *run, const struct matrix *matrix)
{
    uint64_t offset = storage_matrix_offset(run->runner.model->storage, matrix);
    struct observed_tensor *tensor = &run->tensors[run->n_tensors - 1];
    while (tensor->offset > offset)
        tensor--;
    return tensor;
}

static struct moments *share_moments(struct calibration_run *run, const struct linear *linears,
                                     size_t n_linears)
{
    struct observed_tensor *first = tensor_of(run, linears->w);
    if (first->moments)
        return first->moments;
    first->moments = alloc_check(moments_new(linears->w->n_cols));
    first->owns_moments = true;
    for (const struct linear *linear = linears; linear < linears + n_linears; linear++) {
        tensor_of(run, linear->w)->moments = first->moments;
        if (linear->up)
            tensor_of(run, linear->up)->moments = first->moments;
    }
    return first->moments;
}

static void observe(struct forward_observer *observer, struct pass_thread *thread,
                    const struct linear *linears, size_t n_linears, const float *inputs, size_t n_tokens)
{
    struct calibration_run *run = (struct calibration_run *)observer;
    size_t n_cols = linears->w->n_cols;
    if (matmul_takes_floats(linears->w->type))
        return;
    for (struct team_range range = { 0 }; team_claim(thread->member, 1, &range);) {
        run->current = share_moments(run, linears, n_linears);
        moments_gather_panels(run->panels, inputs, n_tokens, n_cols);
    }
    for (struct team_range range = { 0 }; team_claim(thread->member, n_cols / MOMENTS_TILE, &range);)
        for (size_t strip = range.begin; strip < range.end; strip++)
            moments_add(run->current, strip, run->panels, n_tokens, thread->forward->kernels);
}

/* --- Reading --- */

/* Takes a paragraph and the blank lines after it. A long one is cut after a line, or else a character. */
static struct slice take_paragraph(const char **text)
{
    const char *start = *text;
    size_t n_bytes = strnlen(start, MAX_PARAGRAPH_BYTES);
    const char *end = memmem(start, n_bytes, "\n\n", 2);
    if (!end && start[n_bytes])
        end = memrchr(start, '\n', n_bytes);
    if (!end)
        end = start + utf8_valid_bytes(start, n_bytes);
    *text = end + strspn(end, "\n");
    return (struct slice){ start, (size_t)(end - start) };
}

static int encode_window(struct calibration_run *run, const char **text, bool is_chat, struct token_list *ids,
                         struct error *err)
{
    struct message turns[MAX_WINDOW_PARAGRAPHS];
    const char *start = *text, *end = start;
    size_t n_turns = 0;
    while (**text && n_turns < COUNT_OF(turns) && (n_turns % 2 || *text - start < MIN_WINDOW_BYTES)) {
        struct slice paragraph = take_paragraph(text);
        turns[n_turns] =
            message_of(n_turns % 2 ? ROLE_ASSISTANT : ROLE_USER, paragraph.text, paragraph.n_bytes);
        n_turns++;
        end = paragraph.text + paragraph.n_bytes;
    }
    if (is_chat && chat_render(run->chat, turns, n_turns, NULL, false, ids, err) == 0)
        return 0;
    ids->n_ids = 0; /* a template may refuse the chat */
    if (tokenizer_bos(run->tokenizer) >= 0)
        token_list_add(ids, tokenizer_bos(run->tokenizer));
    size_t n_bytes = utf8_valid_bytes(start, min_size((size_t)(end - start), MAX_WINDOW_BYTES));
    return tokenizer_encode(run->tokenizer, start, n_bytes, ENCODE_TEXT, ids, err);
}

/* Every token asks for logits, since only such tokens go through the last layer. */
static int read_window(struct calibration_run *run, const char **text, bool is_chat, struct error *err)
{
    int32_t ids[MAX_WINDOW_TOKENS];
    struct token_list list = { .ids = ids, .capacity = run->runner.context };
    if (encode_window(run, text, is_chat, &list, err) < 0)
        return -1;
    size_t n_ids = min_size(list.n_ids, list.capacity);
    if (prompt_check_ids(ids, n_ids, run->runner.model->n_vocab, err) < 0)
        return -1;
    runner_restart(&run->runner);
    for (size_t first = 0; first < n_ids; first += FORWARD_MAX_TOKENS) {
        uint32_t n_tokens = min_size(n_ids - first, FORWARD_MAX_TOKENS);
        if (!runner_feed(&run->runner, ids + first, n_tokens, n_tokens, true, err))
            return -1;
    }
    return 0;
}

static void list_tensors(struct calibration_run *run, const struct gguf *file)
{
    size_t max_cols = 1;
    run->n_tensors = gguf_tensor_count(file);
    run->tensors = alloc_check(calloc(run->n_tensors, sizeof *run->tensors));
    for (size_t i = 0; i < run->n_tensors; i++) {
        run->tensors[i].offset = gguf_tensor_at(file, i)->offset;
        max_cols = max_size(max_cols, gguf_tensor_at(file, i)->size[0]);
    }
    run->panels = alloc_check(calloc(FORWARD_MAX_TOKENS * max_cols, sizeof *run->panels));
}

/* No less than all moments take. */
static uint64_t count_moment_bytes(const struct model *model)
{
    uint64_t n_bytes = 2 * moments_bytes(model->n_embd); /* the output's, and the last queries' */
    for (const struct layer *layer = model->layers; layer < model->layers + model->n_layers; layer++) {
        size_t n_mixed = layer->attn.output.n_cols + layer->conv.out.n_cols + layer->delta.out.n_cols;
        n_bytes += (model->n_layer_input ? 3 : 2) * moments_bytes(model->n_embd) + moments_bytes(n_mixed) +
                   moments_bytes(layer->ffn_down.n_cols) + moments_bytes(model->n_layer_input);
    }
    return n_bytes;
}

static int load(struct calibration_run *run, const char *path, struct error *err)
{
    struct runner *runner = &run->runner;
    if (runner_open(runner, path, err) < 0 ||
        tokenizer_open(&run->tokenizer, runner->file, MAX_WINDOW_BYTES, err) < 0)
        return -1;
    if (chat_open(&run->chat, runner->file, run->tokenizer, NULL, err) < 0 && err->code != ERR_SETTING)
        return -1;
    list_tensors(run, runner->file);
    struct model *model = runner->model;
    runner->options.observer = &run->observer;
    runner->other_bytes = count_moment_bytes(model);
    if (runner_load(runner, min_size(MAX_WINDOW_TOKENS, model->trained_context),
                    min_size((size_t)omp_get_max_threads(), ENGINE_MAX_THREADS), FORWARD_MAX_TOKENS, err) < 0)
        return -1;
    /* Of the output matrix too, only the inputs are wanted. */
    model->output.n_rows = min_size(model->output.n_rows, MATMUL_ROW_UNIT);
    model->logit_cap = 0;
    return 0;
}

static int read_text(struct calibration_run *run, const char *text, bool quiet, struct error *err)
{
    const char *rest = text + strspn(text, "\n");
    for (size_t window = 0; *rest; window++) {
        if (!quiet && cli_progress_is_due())
            cli_remark("calibrating: %zu%%", 100 * (size_t)(rest - text) / strlen(text));
        if (read_window(run, &rest, run->chat && window % 3 != 1, err) < 0)
            return -1;
    }
    return 0;
}

int calibration_run(struct calibration_run **out, const char *model_path, const char *text, bool quiet,
                    struct error *err)
{
    struct calibration_run *run = *out = alloc_check(calloc(1, sizeof *run));
    run->observer.observe = observe;
    int status = load(run, model_path, err);
    if (status == 0 && !quiet)
        cli_remark("Calibrating, in about %.0f MiB of RAM. '--calibration none' would stop here.",
                   (double)(run->runner.model->weight_bytes + run->runner.other_bytes) / MIB);
    if (status == 0)
        status = read_text(run, text, quiet, err);
    free(run->panels);
    chat_close(run->chat);
    tokenizer_close(run->tokenizer);
    runner_close(&run->runner);
    return status;
}

void calibration_free(struct calibration_run *run)
{
    if (!run)
        return;
    for (size_t i = 0; i < run->n_tensors; i++)
        if (run->tensors[i].owns_moments)
            free(run->tensors[i].moments);
    free(run->tensors);
    free(run);
}

const struct moments *calibration_moments(const struct calibration_run *run, size_t tensor_index)
{
    return run ? run->tensors[tensor_index].moments : NULL;
}

const struct kernels *calibration_kernels(const struct calibration_run *run)
{
    return kernels_get(run->runner.options.cpu);
}
