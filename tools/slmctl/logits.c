/* slmctl logits: the model's raw output after each of a list of token ids, for comparing engines. */
#include <assert.h>
#include <stdlib.h>

#include "base/util.h"
#include "output.h"
#include "runner.h"

#define MAX_IDS_BYTES (16 * MIB)

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "floats are written as they lie in memory");

struct settings {
    const char *model_path, *ids_path, *output_path, *kv_type;
    uint32_t n_threads, chunk, context;
    bool step;
};

static int copy_ids(const json_t *array, uint32_t n_vocab, int32_t **ids, uint32_t *n_ids, struct error *err)
{
    *n_ids = json_array_size(array);
    if (*n_ids == 0)
        return error_set(err, ERR_INVALID, "expected a JSON array with at least one token id");
    *ids = calloc(*n_ids, sizeof **ids);
    if (!*ids)
        return error_set(err, ERR_MEMORY, "out of memory for %u ids", *n_ids);
    for (uint32_t i = 0; i < *n_ids; i++) {
        const json_t *item = json_array_get(array, i);
        json_int_t id = json_integer_value(item);
        if (!json_is_integer(item))
            return error_set(err, ERR_INVALID, "item %u is not an integer", i + 1);
        if (id < 0 || id >= n_vocab)
            return error_set(err, ERR_INVALID, "item %u is %lld; the model's ids are 0 to %u", i + 1,
                             (long long)id, n_vocab - 1);
        (*ids)[i] = (int32_t)id;
    }
    return 0;
}

/* The caller frees *ids, after a failure too. */
static int read_ids(const char *path, uint32_t n_vocab, int32_t **ids, uint32_t *n_ids, struct error *err)
{
    char *text = cli_read_text(path, MAX_IDS_BYTES, err);
    if (!text)
        return -1;
    json_error_t fault;
    json_t *array = json_loads(text, JSON_DECODE_ANY, &fault);
    int result = array ? copy_ids(array, n_vocab, ids, n_ids, err)
                       : error_set(err, ERR_INVALID, "line %d: not JSON: %s", fault.line, fault.text);
    json_decref(array);
    free(text);
    return result < 0 ? error_prefix(err, "%s", path) : 0;
}

static int write_logits(struct runner *runner, const int32_t *ids, uint32_t n_ids,
                        const struct settings *settings, struct output *output, struct error *err)
{
    for (uint32_t first = 0; first < n_ids; first += settings->chunk) {
        uint32_t n_rows = min_size(n_ids - first, settings->chunk);
        const float *logits = runner_feed(runner, ids + first, n_rows, n_rows, !settings->step, err);
        if (!logits)
            return -1;
        if (fwrite(logits, runner->model->n_vocab * sizeof(float), n_rows, output->stream) != n_rows)
            return output_error(output, err);
    }
    return output_commit(output, err);
}

static int run(const struct settings *settings, struct error *err)
{
    struct runner runner = { .kv_type = settings->kv_type };
    const char *const inputs[] = { settings->model_path, settings->ids_path };
    struct output output = { 0 };
    int32_t *ids = NULL;
    uint32_t n_ids;
    int result = -1;
    if (runner_open(&runner, settings->model_path, err) < 0 ||
        read_ids(settings->ids_path, runner.model->n_vocab, &ids, &n_ids, err) < 0 ||
        output_open(&output, settings->output_path, OUTPUT_LOGITS, inputs, COUNT_OF(inputs), err) < 0)
        goto done;
    uint32_t context = settings->context ? settings->context : n_ids;
    if (n_ids > context)
        error_format(err, ERR_CONTEXT, "there are %u ids; the context holds %u", n_ids, context);
    else if (runner_load(&runner, context, settings->n_threads, settings->chunk, err) == 0)
        result = write_logits(&runner, ids, n_ids, settings, &output, err);
done:
    output_close(&output);
    free(ids);
    runner_close(&runner);
    return result;
}

int logits_main(int argc, char **argv)
{
    struct settings settings = { 0 };
    const struct cli_option options[] = {
        RUNNER_MODEL_OPTION(&settings.model_path),
        { 0, "ids", CLI_STRING, &settings.ids_path, "FILE", "a JSON array of token ids; - is standard input",
          .required = true },
        { 'o', "output", CLI_STRING, &settings.output_path, "FILE",
          "where the logits go; - is standard output", .required = true },
        { 0, "step", CLI_FLAG, &settings.step, .help = "feed the ids one by one, as decoding does" },
        { 0, "chunk", CLI_U32, &settings.chunk, "N", "ids in one pass (default: 128, or 1 with --step)",
          .min = 1, .max = FORWARD_MAX_TOKENS },
        { 0, "context", CLI_U32, &settings.context, "N",
          "picks LongRoPE's table (default: the number of ids)", .min = 1, .max = ENGINE_MAX_CONTEXT },
        RUNNER_KV_TYPE_OPTION(&settings.kv_type),
        RUNNER_THREADS_OPTION(&settings.n_threads),
    };
    const struct cli_syntax syntax = {
        .synopsis = "logits -m FILE --ids FILE -o FILE [OPTION]...",
        .about = "Writes the logits after each id as little-endian float32, one row per id.",
        .options = options,
        .n_options = COUNT_OF(options),
    };
    cli_parse(&syntax, argc, argv);
    if (settings.chunk == 0)
        settings.chunk = settings.step ? 1 : FORWARD_MAX_TOKENS;
    struct error err;
    return run(&settings, &err) < 0 ? cli_fail(&err) : EXIT_SUCCESS;
}
