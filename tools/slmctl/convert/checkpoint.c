/* Opening a checkpoint directory, and saying what it is instead when it is not one. */
#include "tools/slmctl/convert/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/slmctl/convert/convert.h"

static int check_directory(const char *directory, struct error *err)
{
    struct stat status;
    if (stat(directory, &status) < 0)
        return error_set(err, ERR_IO, "%s: %s", directory, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return error_set(err, ERR_INVALID, "%s is a file; give the directory that holds config.json",
                         directory);
    if (document_exists(directory, "adapter_config.json") &&
        !document_exists(directory, CONVERT_WEIGHTS_FILE) && !document_exists(directory, CONVERT_INDEX_FILE))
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
    if (check_directory(directory, err) < 0 ||
        document_read_json(directory, "config.json", true, &checkpoint->config, err) < 0 ||
        document_read_json(directory, "generation_config.json", false, &checkpoint->generation, err) < 0)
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
        return error_set(err, ERR_INVALID, "%s has shards but no " CONVERT_INDEX_FILE, directory);
    if (has_file_like(directory, "pytorch_model*.bin"))
        return error_set(err, ERR_UNSUPPORTED,
                         "%s has only pickled weights (pytorch_model.bin); load them with transformers and "
                         "call save_pretrained to get safetensors",
                         directory);
    return error_set(err, ERR_INVALID, "%s has neither " CONVERT_WEIGHTS_FILE " nor " CONVERT_INDEX_FILE,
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

static int add_shard(struct checkpoint *checkpoint, const char *name, struct error *err)
{
    char path[PATH_MAX];
    struct safetensors **shards = reallocarray(checkpoint->shards, checkpoint->n_shards + 1, sizeof *shards);
    if (!shards)
        return error_set(err, ERR_MEMORY, "out of memory");
    checkpoint->shards = shards;
    if (document_path(path, checkpoint->directory, name, err) < 0 ||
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
    }
    return 0;
}

/* Opens the shard that the index's first entry names, and strikes out the entries that it satisfies. */
static int add_next_shard(struct checkpoint *checkpoint, json_t *map, struct error *err)
{
    char name[NAME_MAX + 1];
    const char *first = json_object_iter_key(json_object_iter(map)), *text = member_text(map, first);
    if (!*text || strchr(text, '/') || snprintf(name, sizeof name, "%s", text) > NAME_MAX)
        return error_set(err, ERR_INVALID, CONVERT_INDEX_FILE ": the shard of %s is not a plain file name",
                         first);
    if (!document_exists(checkpoint->directory, name))
        return error_set(err, ERR_INVALID, "shard %s is missing from %s", name, checkpoint->directory);
    size_t begin = checkpoint->n_weights;
    if (add_shard(checkpoint, name, err) < 0)
        return -1;
    for (size_t i = begin; i < checkpoint->n_weights; i++)
        if (member_is(map, checkpoint->weights[i].tensor->name, name))
            json_object_del(map, checkpoint->weights[i].tensor->name);
    for (void *it = json_object_iter(map); it; it = json_object_iter_next(map, it))
        if (member_is(map, json_object_iter_key(it), name))
            return error_set(err, ERR_INVALID, "shard %s lacks tensor %s, which the index puts there", name,
                             json_object_iter_key(it));
    return 0;
}

static int add_indexed_shards(struct checkpoint *checkpoint, struct error *err)
{
    json_t *index;
    if (document_read_json(checkpoint->directory, CONVERT_INDEX_FILE, true, &index, err) < 0)
        return -1;
    json_t *map = member(index, "weight_map");
    int status = 0;
    if (json_object_size(map) == 0)
        status = error_set(err, ERR_INVALID, CONVERT_INDEX_FILE " has no weight_map");
    while (status == 0 && json_object_size(map) > 0)
        status = add_next_shard(checkpoint, map, err);
    json_decref(index);
    return status;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct weight *)a)->name, ((const struct weight *)b)->name);
}

int checkpoint_open_weights(struct checkpoint *checkpoint, struct error *err)
{
    int status;
    if (document_exists(checkpoint->directory, CONVERT_WEIGHTS_FILE)) /* transformers prefers it too */
        status = add_shard(checkpoint, CONVERT_WEIGHTS_FILE, err);
    else if (document_exists(checkpoint->directory, CONVERT_INDEX_FILE))
        status = add_indexed_shards(checkpoint, err);
    else
        status = explain_missing_weights(checkpoint->directory, err);
    if (status < 0)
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
