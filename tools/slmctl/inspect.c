/* slmctl inspect: what a GGUF file holds, whether it can run, and in how much memory. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "engine.h"
#include "model/recurrent.h"
#include "text/chat.h"
#include "tools/slmctl/cli.h"

#define SHORTEST_CONTEXT 512
#define LONGEST_CONTEXT 32768

/* A model file's texts are not to be trusted. */
static __attribute__((format(printf, 2, 3))) void print_field(const char *label, const char *fmt, ...)
{
    char text[1024];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    printf("%-14s", label);
    cli_put_name(text, stdout);
    putchar('\n');
}

static double in_mib(uint64_t n_bytes)
{
    return (double)n_bytes / MIB;
}

static struct gguf_label read_label(const struct gguf *file, const char *key)
{
    struct gguf_string text = { "none", 4 };
    struct error ignored;
    gguf_get_string(file, key, &text, &ignored);
    return gguf_label(text);
}

static void print_identity(const struct gguf *file)
{
    char name[128];
    model_read_name(file, name, sizeof name);
    print_field("name", "%s", name);
    print_field("family", "%s", read_label(file, "general.architecture").text);
    print_field("quantization", "%s",
                gguf_tensor_count(file) > 0 ? model_read_quantization(file)
                                            : "none: the file has no weights");
    print_field("file size", "%.1f MiB", in_mib(gguf_file_bytes(file)));
}

/* A chat format that is not recognised is no failure: it can be named, and raw prompts need none. */
static int print_text(const struct gguf *file, struct error *err)
{
    struct tokenizer *tokenizer;
    if (tokenizer_open(&tokenizer, file, 1, err) < 0)
        return -1;
    print_field("vocabulary", "%u tokens (%s)", tokenizer_vocab_size(tokenizer),
                read_label(file, "tokenizer.ggml.model").text);
    struct chat *chat = NULL;
    if (chat_open(&chat, file, tokenizer, NULL, err) < 0)
        print_field("chat format", "none: %s", err->text);
    else
        print_field("chat format", "%s%s", chat_name(chat),
                    chat_thinking(chat, true).open_id >= 0 ? ", can think" : "");
    chat_close(chat);
    tokenizer_close(tokenizer);
    return 0;
}

static void print_shape(const struct model *model)
{
    uint32_t n_sliding = 0, n_sharing = 0, n_mixers[MIXER_DELTA + 1] = { 0 };
    for (const struct layer *layer = model->layers; layer < model->layers + model->n_layers; layer++) {
        n_sliding += layer->mixer == MIXER_ATTENTION && layer->attn.window > 0;
        n_sharing += layer->mixer == MIXER_ATTENTION && !layer->attn.writes_kv;
        n_mixers[layer->mixer]++;
    }
    print_field("layers", "%u of width %u", model->n_layers, model->n_embd);
    if (n_sliding > 0)
        print_field("", "%u see a window of %u tokens", n_sliding, model->window);
    if (n_sharing > 0)
        print_field("", "%u read an earlier layer's keys and values", n_sharing);
    if (n_mixers[MIXER_CONV] > 0)
        print_field("", "%u are convolutions", n_mixers[MIXER_CONV]);
    if (n_mixers[MIXER_DELTA] > 0)
        print_field("", "%u follow the delta rule, with a state of %.1f MiB for each request",
                    n_mixers[MIXER_DELTA], in_mib(recurrent_state_bytes(model)));
    print_field("context", "up to %u tokens", model->trained_context);
    print_field("weights", "%.1f MiB resident", in_mib(model->weight_bytes));
}

static void print_types(const struct gguf *file)
{
    struct total {
        uint64_t n_tensors, n_values, n_bytes;
    } totals[QUANT_COUNT + 1] = { 0 }; /* the last is for all types */
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const struct gguf_tensor *tensor = gguf_tensor_at(file, i);
        struct total *sums[] = { &totals[tensor->type], &totals[QUANT_COUNT] };
        for (size_t k = 0; k < COUNT_OF(sums); k++) {
            sums[k]->n_tensors++;
            sums[k]->n_values += gguf_tensor_values(tensor);
            sums[k]->n_bytes += tensor->n_bytes;
        }
    }
    printf("\n%-8s %8s %14s %10s\n", "type", "tensors", "parameters", "MiB");
    for (uint32_t type = 0; type <= QUANT_COUNT; type++)
        if (totals[type].n_tensors > 0)
            printf("%-8s %8" PRIu64 " %14" PRIu64 " %10.1f\n", type < QUANT_COUNT ? quant_name(type) : "all",
                   totals[type].n_tensors, totals[type].n_values, in_mib(totals[type].n_bytes));
}

static void print_tensors(const struct gguf *file)
{
    printf("\n%-40s %-8s %12s  %s\n", "tensor", "type", "bytes", "shape, row length first");
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const struct gguf_tensor *tensor = gguf_tensor_at(file, i);
        cli_put_name(tensor->name, stdout);
        printf("%*s %-8s %12" PRIu64 "  %" PRIu64, 40 - (int)strnlen(tensor->name, 40), "",
               quant_name(tensor->type), tensor->n_bytes, tensor->size[0]);
        for (uint32_t dim = 1; dim < tensor->n_dims; dim++)
            printf(" x %" PRIu64, tensor->size[dim]);
        putchar('\n');
    }
}

/* Asks the engine for its plan, which it makes without touching the weights. */
static int print_memory_row(const char *path, uint32_t context, struct error *err)
{
    struct engine *engine;
    struct engine_options options = { .model_path = path, .raw_only = true, .context = context };
    if (engine_open(&engine, &options, err) < 0)
        return -1;
    printf("%8u %10" PRIu64 "\n", context, engine_info(engine)->min_limit_bytes / MIB);
    engine_close(engine);
    return 0;
}

static int print_memory(const char *path, uint32_t trained_context, uint32_t wanted, struct error *err)
{
    printf("\nMemory for one request at a time; `slmd --check` adds the daemon's queue and buffers.\n");
    printf("%8s %10s\n", "context", "MiB");
    uint32_t longest = wanted ? wanted : min_size(trained_context, LONGEST_CONTEXT);
    for (uint32_t context = SHORTEST_CONTEXT; !wanted && context < longest; context *= 2)
        if (print_memory_row(path, context, err) < 0)
            return -1;
    return print_memory_row(path, longest, err);
}

/* Shows all that it can of a file that cannot run, and then fails with the reason. */
static int inspect(const struct gguf *file, const char *path, bool lists_tensors, uint32_t context,
                   struct error *err)
{
    print_identity(file);
    if (gguf_tensor_count(file) == 0)
        return print_text(file, err);
    struct model *model;
    int status = model_open(&model, file, QUANT_F16, err);
    if (status == 0) {
        print_shape(model);
        status = print_text(file, err);
    }
    print_types(file);
    if (lists_tensors)
        print_tensors(file);
    if (status == 0)
        status = print_memory(path, model->trained_context, context, err);
    model_close(model);
    return status;
}

int inspect_main(int argc, char **argv)
{
    const char *path = NULL;
    bool lists_tensors = false;
    uint32_t context = 0;
    const struct cli_option options[] = {
        { 'm', "model", CLI_STRING, &path, "FILE", "a GGUF file", .required = true },
        { 0, "tensors", CLI_FLAG, &lists_tensors, .help = "list every tensor" },
        { 0, "context", CLI_U32, &context, "N", "give the memory for this context alone", .min = 2,
          .max = ENGINE_MAX_CONTEXT },
    };
    const struct cli_syntax syntax = {
        .synopsis = "inspect -m FILE [--tensors] [--context N]",
        .about = "Show a model's family, chat format and tensors, and the memory that it needs per context.\n"
                 "If the model cannot run, the reason follows and the exit status is 1.",
        .options = options,
        .n_options = COUNT_OF(options),
    };
    cli_parse(&syntax, argc, argv);
    struct gguf *file;
    struct error err;
    if (gguf_open(&file, path, &err) < 0)
        return cli_fail(&err);
    int status = inspect(file, path, lists_tensors, context, &err);
    gguf_close(file);
    if (status == 0)
        return EXIT_SUCCESS;
    fflush(stdout); /* the reason comes last, where both streams go to one place */
    error_format_prefix(&err, "%s", path);
    return cli_fail(&err);
}
