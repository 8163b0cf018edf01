/* Writing tensor data a band of rows at a time, so that memory does not grow with the size of a tensor. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/half.h"
#include "base/util.h"
#include "tools/slmctl/convert/calibration.h"
#include "tools/slmctl/convert/feedback.h"
#include "tools/slmctl/convert/importance.h"
#include "tools/slmctl/convert/tensors.h"

#define BAND_VALUES (1u << 20)

struct encoder {
    struct gguf_writer *writer;
    uint8_t *source, *encoded; /* one band each */
    float *values, *weights;
    struct importance importance;
    struct feedback feedback;
    bool has_feedback; /* for the current tensor */
    const char *label; /* NULL: show no progress */
    bool on_terminal;
    uint64_t n_done, n_total; /* values */
    int shown_percent;
};

static size_t band_rows(const struct tensor *tensor)
{
    return div_up(BAND_VALUES, tensor->n_cols);
}

static size_t source_index(const struct transposition *order, size_t index)
{
    if (order->unit == 0 || index < order->first)
        return index;
    size_t place = (index - order->first) / order->unit % ((size_t)order->n_outer * order->n_inner);
    size_t source_place = place % order->n_outer * order->n_inner + place / order->n_outer;
    return index - place * order->unit + source_place * order->unit;
}

/* Block types too are limited by F16, in which they keep their scales. */
static float largest_value(const struct tensor *tensor)
{
    return tensor->type == QUANT_F32 ? FLT_MAX : HALF_MAX;
}

/* False if the row has a value that the type cannot hold. */
static bool decode_row(const struct encoder *encoder, const struct tensor *tensor, size_t first, size_t row)
{
    enum quant_type source_type = tensor->weight->tensor->type;
    size_t n_cols = tensor->n_cols;
    float *values = encoder->values + row * n_cols;
    const uint8_t *source = encoder->source + row * quant_row_bytes(source_type, n_cols);
    quant_decode(source_type, source, values, n_cols);
    if (tensor->col_order.unit) {
        const float *copy = memcpy(encoder->weights + row * n_cols, values, n_cols * sizeof *values);
        for (size_t i = 0; i < n_cols; i++)
            values[i] = copy[source_index(&tensor->col_order, i)];
    }
    float limit = largest_value(tensor);
    bool fits = true;
    for (size_t i = 0; i < n_cols; i++) {
        values[i] = tensor->is_logarithm ? -expf(values[i]) : (values[i] + tensor->offset) * tensor->scale;
        fits &= fabsf(values[i]) <= limit;
    }
    if (fits)
        importance_note_row(&encoder->importance, first + row, values);
    return fits;
}

static void encode_rows(const struct encoder *encoder, const struct tensor *tensor, size_t row, size_t n_rows)
{
    size_t n_cols = tensor->n_cols;
    const float *values = encoder->values + row * n_cols;
    float *weights = quant_info(tensor->type)->block_values > 1 ? encoder->weights + row * n_cols : NULL;
    uint8_t *encoded = encoder->encoded + row * quant_row_bytes(tensor->type, n_cols);
    if (encoder->has_feedback) {
        feedback_encode(&encoder->feedback, tensor->type, values, n_rows, weights, encoded);
        return;
    }
    for (size_t i = 0; weights && i < n_rows; i++)
        importance_weigh_row(&encoder->importance, values + i * n_cols, weights + i * n_cols);
    quant_encode(tensor->type, values, weights, encoded, n_rows * n_cols);
}

static int explain_bad_value(const struct tensor *tensor, const float *values, struct error *err)
{
    const char *name = tensor->weight->tensor->name;
    while (fabsf(*values) <= largest_value(tensor))
        values++;
    if (!isfinite(*values))
        return error_set(err, ERR_INVALID, "tensor %s holds %s; the training diverged or the file is damaged",
                         name, isnan(*values) ? "NaN" : "an infinity");
    return error_set(err, ERR_UNSUPPORTED, "tensor %s holds %g, which is beyond the range of F16; use -q f32",
                     name, *values);
}

/* One line that is redrawn on a terminal; elsewhere a line per quarter. */
static void show_progress(struct encoder *encoder)
{
    int step = encoder->on_terminal ? 1 : 25;
    int percent = (int)(100 * encoder->n_done / encoder->n_total) / step * step;
    if (!encoder->label || percent == encoder->shown_percent)
        return;
    encoder->shown_percent = percent;
    fprintf(stderr, encoder->on_terminal ? "\r%s: %d%%" : "%s: %d%%\n", encoder->label, percent);
}

/* Rows that follow each other in the checkpoint too are read at once. */
static int read_band(struct encoder *encoder, const struct tensor *tensor, size_t first, size_t n_rows,
                     struct error *err)
{
    const struct weight *weight = tensor->weight;
    size_t row_bytes = quant_row_bytes(weight->tensor->type, tensor->n_cols);
    for (size_t row = 0, n; row < n_rows; row += n) {
        size_t source = source_index(&tensor->row_order, first + row);
        for (n = 1; row + n < n_rows && source_index(&tensor->row_order, first + row + n) == source + n;)
            n++;
        if (safetensors_read(weight->file, weight->tensor, (tensor->first_row + source) * row_bytes,
                             encoder->source + row * row_bytes, n * row_bytes, err) < 0)
            return -1;
    }
    return 0;
}

static int write_band(struct encoder *encoder, const struct tensor *tensor, size_t first, size_t n_rows,
                      struct error *err)
{
    if (read_band(encoder, tensor, first, n_rows, err) < 0)
        return -1;
    bool fits = true;
#pragma omp parallel for schedule(dynamic) reduction(&& : fits) if (n_rows * tensor->n_cols > BAND_VALUES / 16)
    for (size_t row = 0; row < n_rows; row += FEEDBACK_MAX_ROWS) {
        size_t n = min_size(n_rows - row, FEEDBACK_MAX_ROWS);
        for (size_t i = 0; i < n; i++)
            fits = decode_row(encoder, tensor, first, row + i) && fits;
        if (fits)
            encode_rows(encoder, tensor, row, n);
    }
    if (!fits)
        return explain_bad_value(tensor, encoder->values, err);
    encoder->n_done += n_rows * tensor->n_cols;
    show_progress(encoder);
    return gguf_put_data(encoder->writer, encoder->encoded,
                         n_rows * quant_row_bytes(tensor->type, tensor->n_cols), err);
}

static int write_tensor(struct encoder *encoder, const struct tensor *tensor, const struct moments *moments,
                        struct error *err)
{
    if (!tensor->weight)
        return gguf_put_data(encoder->writer, tensor->values, tensor->n_cols * sizeof *tensor->values, err);
    importance_begin(&encoder->importance, tensor);
    bool is_coarse = quant_info(tensor->type)->block_values > 1 && tensor->type != QUANT_Q8_0;
    encoder->has_feedback = moments && is_coarse && feedback_begin(&encoder->feedback, moments, tensor->type);
    size_t step = band_rows(tensor);
    for (size_t first = 0; first < tensor->n_rows; first += step)
        if (write_band(encoder, tensor, first, min_size(step, tensor->n_rows - first), err) < 0)
            return -1;
    return 0;
}

static void take_buffers(struct encoder *encoder, struct arena *arena, size_t n_values,
                         size_t n_calibrated_cols)
{
    encoder->source = arena_take(arena, n_values * sizeof(float));
    encoder->values = arena_take(arena, n_values * sizeof(float));
    encoder->weights = arena_take(arena, n_values * sizeof(float));
    encoder->encoded = arena_take(arena, n_values * sizeof(float));
    importance_take_buffers(&encoder->importance, arena, n_values);
    feedback_take_buffers(&encoder->feedback, arena, n_calibrated_cols);
}

int tensors_write(const struct tensor_list *list, const struct calibration_run *calibration,
                  struct gguf_writer *writer, const char *progress, struct error *err)
{
    struct encoder encoder = { .writer = writer, .label = progress, .on_terminal = isatty(STDERR_FILENO) };
    size_t n_values = 0, n_calibrated_cols = 0;
    for (const struct tensor *tensor = list->items; tensor < list->items + list->n_items; tensor++) {
        gguf_put_tensor(writer, tensor->name, tensor->type, tensor->n_dims,
                        (const uint64_t[]){ tensor->n_cols, tensor->n_rows });
        n_values = max_size(n_values, band_rows(tensor) * tensor->n_cols);
        if (calibration_moments(calibration, (size_t)(tensor - list->items)))
            n_calibrated_cols = max_size(n_calibrated_cols, tensor->n_cols);
        encoder.n_total += tensor->weight ? (uint64_t)tensor->n_rows * tensor->n_cols : 0;
    }
    if (calibration)
        encoder.feedback.kernels = calibration_kernels(calibration);
    struct arena arena = { 0 };
    take_buffers(&encoder, &arena, n_values, n_calibrated_cols);
    if (arena_open(&arena, arena.used_bytes, err) < 0)
        return -1;
    take_buffers(&encoder, &arena, n_values, n_calibrated_cols);

    int status = 0;
    for (size_t i = 0; i < list->n_items && status == 0; i++)
        status = write_tensor(&encoder, &list->items[i], calibration_moments(calibration, i), err);
    if (encoder.on_terminal && encoder.shown_percent > 0)
        fputc('\n', stderr);
    arena_close(&arena);
    return status;
}
