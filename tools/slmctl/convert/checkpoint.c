/* Opening a checkpoint directory, and saying what it is instead when it is not one. */
#include "tools/slmctl/convert/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bom.h"
#include "base/utf8.h"
#include "base/util.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/path.h"

#define MAX_TEXT_BYTES (128 * MIB) /* four times Gemma's tokenizer.json */

/* A dangling link counts, so that it is reported instead of being passed over. */
bool checkpoint_has(const struct checkpoint *checkpoint, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;
    struct stat status;
    return path_join(path, checkpoint->directory, name, &ignored) == 0 && lstat(path, &status) == 0;
}

int checkpoint_read_text(const struct checkpoint *checkpoint, const char *name, char **text,
                         struct error *err)
{
    char path[PATH_MAX];
    size_t n_bytes;
    if (path_join(path, checkpoint->directory, name, err) < 0 ||
        cli_read_file(path, MAX_TEXT_BYTES, text, &n_bytes, err) < 0)
        return -1;
    if (strlen(*text) != n_bytes || utf8_valid_bytes(*text, n_bytes) != n_bytes)
        return error_set(err, ERR_INVALID, "%s: not UTF-8 text; save it as UTF-8", path);
    if (strstr(*text, "version https://git-lfs") == *text)
        return error_set(err, ERR_INVALID, "%s: a git-lfs pointer, not the file itself; run `git lfs pull`",
                         path);
    char *to = *text;
    for (const char *from = to + bom_bytes(to, n_bytes); *from; from++)
        if (from[0] != '\r' || from[1] != '\n')
            *to++ = *from;
    *to = '\0';
    return 0;
}

int checkpoint_read_json(const struct checkpoint *checkpoint, const char *name, json_t **out,
                         struct error *err)
{
    char *text = NULL;
    json_error_t problem;
    int status = checkpoint_read_text(checkpoint, name, &text, err);
    /* model_max_length is often 1e30 written out, which overflows Jansson's integers. */
    if (status == 0 && !(*out = json_loads(text, JSON_DECODE_INT_AS_REAL, &problem)))
        status =
            error_set(err, ERR_INVALID, "%s, line %d: invalid JSON: %s", name, problem.line, problem.text);
    else if (status == 0 && !json_is_object(*out))
        status = error_set(err, ERR_INVALID, "%s: expected a JSON object", name);
    free(text);
    return status;
}

static int check_directory(const struct checkpoint *checkpoint, struct error *err)
{
    const char *directory = checkpoint->directory;
    struct stat status;
    if (stat(directory, &status) < 0)
        return error_set(err, ERR_IO, "%s: %s", directory, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return error_set(err, ERR_INVALID, "%s is a file; give the directory that holds config.json",
                         directory);
    if (checkpoint_has(checkpoint, "adapter_config.json") &&
        !checkpoint_has(checkpoint, CHECKPOINT_WEIGHTS) && !checkpoint_has(checkpoint, CHECKPOINT_INDEX))
        return error_set(err, ERR_UNSUPPORTED,
                         "%s is a LoRA adapter, not a whole model. Merge it in Python with "
                         "peft.AutoPeftModelForCausalLM.from_pretrained(ADAPTER).merge_and_unload()"
                         ".save_pretrained(DIR), save the tokenizer to DIR too, and convert DIR",
                         directory);
    return 0;
}

int checkpoint_read_config(struct checkpoint *checkpoint, const char *directory, struct error *err)
{
    checkpoint->directory = directory;
    if (check_directory(checkpoint, err) < 0 ||
        checkpoint_read_json(checkpoint, "config.json", &checkpoint->config, err) < 0 ||
        (checkpoint_has(checkpoint, "generation_config.json") &&
         checkpoint_read_json(checkpoint, "generation_config.json", &checkpoint->generation, err) < 0))
        return -1;

    json_t *text_config = member(checkpoint->config, "text_config");
    if (json_is_object(text_config)) {
        /* The outer type says what the text model is wrapped in, and so whether we know the other tensors. */
        json_object_del(text_config, "model_type");
        json_object_del(text_config, "text_config");
        if (json_object_update(checkpoint->config, text_config) < 0)
            return error_set(err, ERR_MEMORY, "out of memory");
    }
    const json_t *quantization = member(checkpoint->config, "quantization_config");
    if (quantization) {
        const char *method = member_text(quantization, "quant_method");
        return error_set(err, ERR_UNSUPPORTED,
                         "%s is already quantized (%s); convert the BF16, F16 or F32 checkpoint instead",
                         directory, *method ? method : "quantization_config");
    }
    return 0;
}

static bool has_file_like(const char *directory, const char *pattern)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(listing));)
        found = fnmatch(pattern, entry->d_name, 0) == 0;
    closedir(listing);
    return found;
}

static int explain_missing_weights(const char *directory, struct error *err)
{
    if (has_file_like(directory, "model-*-of-*.safetensors"))
        return error_set(err, ERR_INVALID, "%s has shards but no " CHECKPOINT_INDEX, directory);
    if (has_file_like(directory, "pytorch_model*.bin"))
        return error_set(err, ERR_UNSUPPORTED,
                         "%s has only pickled weights (pytorch_model.bin); load them with transformers and "
                         "call save_pretrained to get safetensors",
                         directory);
    return error_set(err, ERR_INVALID, "%s has neither " CHECKPOINT_WEIGHTS " nor " CHECKPOINT_INDEX,
                     directory);
}

static const char *short_name(const char *name)
{
    /* In the order in which they nest; transformers 4 and 5 put the text model on different levels. */
    static const char *const prefixes[] = { "model.", "language_model.", "model.", NULL };
    for (const char *const *prefix = prefixes; *prefix; prefix++)
        if (strncmp(name, *prefix, strlen(*prefix)) == 0)
            name += strlen(*prefix);
    return name;
}

int checkpoint_list_shards(struct checkpoint *checkpoint, json_t *names, struct error *err)
{
    if (checkpoint_read_json(checkpoint, CHECKPOINT_INDEX, &checkpoint->index, err) < 0)
        return -1;
    const char *tensor;
    json_t *map = member(checkpoint->index, "weight_map"), *shard;
    json_object_foreach (map, tensor, shard) {
        const char *name = json_string_value(shard);
        if (!name || !*name || *name == '.' || strchr(name, '/'))
            return error_set(err, ERR_INVALID, CHECKPOINT_INDEX ": the shard of %s is not a plain file name",
                             tensor);
        if (json_object_set(names, name, shard) < 0)
            return error_set(err, ERR_MEMORY, "out of memory");
    }
    return json_object_size(map) ? 0 : error_set(err, ERR_INVALID, CHECKPOINT_INDEX " has no weight_map");
}

static int add_shard(struct checkpoint *checkpoint, const char *name, struct error *err)
{
    char path[PATH_MAX];
    if (!checkpoint_has(checkpoint, name))
        return error_set(err, ERR_INVALID, "shard %s is missing from %s", name, checkpoint->directory);
    struct safetensors **shards = reallocarray(checkpoint->shards, checkpoint->n_shards + 1, sizeof *shards);
    if (!shards)
        return error_set(err, ERR_MEMORY, "out of memory");
    checkpoint->shards = shards;
    if (path_join(path, checkpoint->directory, name, err) < 0 ||
        safetensors_open(&shards[checkpoint->n_shards], path, err) < 0)
        return -1;
    const struct safetensors *file = shards[checkpoint->n_shards++];

    size_t n_tensors = safetensors_count(file);
    struct weight *weights =
        reallocarray(checkpoint->weights, checkpoint->n_weights + n_tensors + 1, sizeof *weights);
    if (!weights)
        return error_set(err, ERR_MEMORY, "out of memory");
    checkpoint->weights = weights;
    for (size_t i = 0; i < n_tensors; i++) {
        const struct safetensors_tensor *tensor = safetensors_at(file, i);
        weights[checkpoint->n_weights++] = (struct weight){ file, tensor, short_name(tensor->name), false };
        json_object_del(member(checkpoint->index, "weight_map"), tensor->name);
    }
    return 0;
}

/* Each shard strikes its tensors out of the index, so what is left there is missing. */
static int add_indexed_shards(struct checkpoint *checkpoint, struct error *err)
{
    json_t *names = json_object();
    int status = checkpoint_list_shards(checkpoint, names, err);
    for (void *it = json_object_iter(names); status == 0 && it; it = json_object_iter_next(names, it))
        status = add_shard(checkpoint, json_object_iter_key(it), err);
    json_decref(names);
    void *left = json_object_iter(member(checkpoint->index, "weight_map"));
    if (status == 0 && left)
        return error_set(err, ERR_INVALID, "shard %s lacks tensor %s, which the index puts there",
                         json_string_value(json_object_iter_value(left)), json_object_iter_key(left));
    return status;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct weight *)a)->name, ((const struct weight *)b)->name);
}

int checkpoint_open_weights(struct checkpoint *checkpoint, struct error *err)
{
    bool is_whole = checkpoint_has(checkpoint, CHECKPOINT_WEIGHTS); /* transformers prefers it too */
    if (!is_whole && !checkpoint_has(checkpoint, CHECKPOINT_INDEX))
        return explain_missing_weights(checkpoint->directory, err);
    if ((is_whole ? add_shard(checkpoint, CHECKPOINT_WEIGHTS, err) : add_indexed_shards(checkpoint, err)) < 0)
        return -1;

    struct weight *weights = checkpoint->weights;
    qsort(weights, checkpoint->n_weights, sizeof *weights, compare_names);
    for (size_t i = 0; i < checkpoint->n_weights; i++) {
        const char *name = weights[i].tensor->name;
        if (strstr(name, ".lora_"))
            return error_set(
                err, ERR_UNSUPPORTED,
                "tensor %s belongs to a LoRA adapter; call peft's merge_and_unload() before saving", name);
        if (i > 0 && compare_names(&weights[i - 1], &weights[i]) == 0)
            return error_set(err, ERR_INVALID, "tensor %s occurs twice", name);
    }
    return 0;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->n_shards; i++)
        safetensors_close(checkpoint->shards[i]);
    free(checkpoint->shards);
    free(checkpoint->weights);
    json_decref(checkpoint->config);
    json_decref(checkpoint->generation);
    json_decref(checkpoint->index);
}

const struct weight *checkpoint_claim(struct checkpoint *checkpoint, const char *name)
{
    struct weight key = { .name = name };
    struct weight *found =
        bsearch(&key, checkpoint->weights, checkpoint->n_weights, sizeof key, compare_names);
    if (found)
        found->claimed = true;
    return found;
}
