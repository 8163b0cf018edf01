/* A conversion from start to end: check all that can be checked, then write keys and tensors. */
#include "tools/slmctl/convert/convert.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "base/util.h"
#include "tools/slmctl/alloc.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/convert/bert.h"
#include "tools/slmctl/convert/calibration.h"

/* The directory's own name, or the repository's for .../models--OWNER--NAME/snapshots/COMMIT in the cache of
 * the Hugging Face libraries. Cuts up `path`. */
static const char *name_from_path(char *path)
{
    char *snapshots = strstr(path, "/snapshots/");
    if (snapshots && strstr(path, "/models--"))
        *snapshots = '\0';
    const char *name = basename(path);
    if (strncmp(name, "models--", strlen("models--")) == 0)
        for (const char *dashes; (dashes = strstr(name, "--"));)
            name = dashes + 2;
    return name;
}

/* The result may lie in `path`. */
static const char *choose_name(const struct convert_options *options, const char *fallback,
                               char path[PATH_MAX])
{
    const char *name = options->name;
    if (!name && realpath(options->directory, path))
        name = name_from_path(path);
    return name && *name && utf8_valid_bytes(name, strlen(name)) == strlen(name) ? name : fallback;
}

static int put_sampling(struct gguf_writer *writer, const json_t *generation, struct error *err)
{
    static const struct {
        const char *field, *key;
        double max;
    } reals[] = {
        { "temperature", "general.sampling.temp", 100 },
        { "top_p", "general.sampling.top_p", 1 },
        { "min_p", "general.sampling.min_p", 1 },
        { "repetition_penalty", "general.sampling.penalty_repeat", 100 },
    };
    struct fields fields = { generation, err };
    err->code = ERR_NONE;
    bool is_greedy = !field_flag(fields, "do_sample", true);
    for (size_t i = 0; i < COUNT_OF(reals); i++) {
        const json_t *value = member(generation, reals[i].field);
        double number = json_number_value(value);
        if (is_greedy && strcmp(reals[i].field, "temperature") == 0)
            gguf_put_f32(writer, reals[i].key, 0);
        else if (json_is_number(value) && number >= 0 && number <= reals[i].max)
            gguf_put_f32(writer, reals[i].key, (float)number);
        else if (value)
            fields_complain(fields, ERR_INVALID, "%s must be a number from 0 to %g", reals[i].field,
                            reals[i].max);
    }
    if (json_number_value(member(generation, "top_k")) == -1) /* vLLM's way to switch it off */
        gguf_put_i32(writer, "general.sampling.top_k", 0);
    else if (member(generation, "top_k"))
        gguf_put_i32(writer, "general.sampling.top_k", (int32_t)field_count(fields, "top_k", 0, INT32_MAX));
    return err->code == ERR_NONE ? 0 : error_prefix(err, "generation_config.json");
}

static int convert_language_model(struct checkpoint *checkpoint, const struct convert_options *options,
                                  const struct mix *mix, const struct calibration_run *calibration,
                                  struct gguf_writer *writer, const char *progress, struct error *err)
{
    struct architecture arch;
    struct tensor_list tensors = { 0 };
    char path[PATH_MAX];
    int status = -1;
    if (architecture_read(&arch, checkpoint->config, err) == 0 &&
        checkpoint_open_weights(checkpoint, err) == 0 &&
        tensors_plan(&tensors, &arch, checkpoint, mix, err) == 0) {
        metadata_write(&arch, choose_name(options, arch.name, path), mix, writer);
        if (put_sampling(writer, checkpoint->generation, err) == 0 &&
            vocabulary_convert(checkpoint, &arch, writer, err) == 0)
            status = tensors_write(&tensors, calibration, writer, progress, err);
    }
    free(tensors.items);
    return status;
}

static bool has_default_calibration(const struct convert_options *options)
{
    return strcmp(options->calibration, calibration_default_text) == 0;
}

static int convert(struct checkpoint *checkpoint, const struct convert_options *options,
                   const struct mix *mix, const struct calibration_run *calibration,
                   struct gguf_writer *writer, struct error *err)
{
    char label[32], path[PATH_MAX];
    snprintf(label, sizeof label, "%s %s", calibration ? "refining" : "converting to", mix->name);
    const char *progress = options->quiet ? NULL : label;
    if (!bert_is_checkpoint(checkpoint))
        return convert_language_model(checkpoint, options, mix, calibration, writer, progress, err);
    if (options->calibration && !has_default_calibration(options))
        return error_set(err, ERR_SETTING, "--calibration is for language models, and this is an encoder");
    metadata_write_general("bert", choose_name(options, "bert", path), mix, writer);
    return bert_convert(checkpoint, mix, writer, progress, err);
}

/* Writes the whole file from its start. Returns 1 for a language model, and 0 for an encoder. */
static int write_file(const struct convert_options *options, const struct mix *mix,
                      const struct calibration_run *calibration, FILE *stream, struct error *err)
{
    struct checkpoint checkpoint = { 0 };
    struct gguf_writer *writer = NULL;
    int status = -1;
    rewind(stream);
    if (checkpoint_read_config(&checkpoint, options->directory, err) == 0 &&
        gguf_writer_open(&writer, stream, options->output, err) == 0 &&
        convert(&checkpoint, options, mix, calibration, writer, err) == 0 &&
        gguf_writer_finish(writer, err) == 0)
        status = !bert_is_checkpoint(&checkpoint);
    gguf_writer_close(writer);
    checkpoint_close(&checkpoint);
    return status;
}

/* The uncalibrated file is the model that reads the text, so that needs no more disk, and little more memory
 * than running it. It is then written over, with the same layout. Where it cannot run, as on a machine too
 * small for it, it stays, unless the user gave the text. */
int convert_to_output(const struct convert_options *options, struct output *output, struct error *err)
{
    const struct mix *mix = mix_find(options->type);
    if (!mix)
        return error_set(err, ERR_SETTING, "unknown type \"%s\"; use " CONVERT_TYPES, options->type);
    int status = write_file(options, mix, NULL, output->stream, err);
    if (status <= 0 || !options->calibration)
        return status < 0 ? -1 : 0;
    struct calibration_run *calibration;
    bool has_run =
        calibration_run(&calibration, output->temporary, options->calibration, options->quiet, err) == 0;
    if (has_run)
        status = write_file(options, mix, calibration, output->stream, err);
    else if (has_default_calibration(options))
        cli_remark("The file is not calibrated, and so less exact: %s", err->text);
    else
        status = error_prefix(err, "cannot calibrate");
    calibration_free(calibration);
    return status < 0 ? -1 : !has_run;
}

int convert_choose_calibration(const char *option, const char *type, char **text, struct error *err)
{
    const struct mix *mix = mix_find(type);
    *text = NULL;
    if (option && strcmp(option, "none") == 0)
        return 0;
    if (!mix || !mix->is_calibrated)
        return option ? error_set(err, ERR_SETTING, "--calibration is for q4_k_m and q4_0, not for %s", type)
                      : 0;
    *text = option ? calibration_read_text(option, err) : alloc_copy(slice_of(calibration_default_text));
    return *text ? 0 : -1;
}

/* No file of a checkpoint is a GGUF file, so none can be replaced. */
int convert_checkpoint(const struct convert_options *options, struct error *err)
{
    struct output output;
    int status = -1;
    if (output_open(&output, options->output, OUTPUT_GGUF, NULL, 0, err) == 0 &&
        convert_to_output(options, &output, err) >= 0)
        status = output_commit(&output, err);
    output_close(&output);
    return status;
}
