/* Copying and altering the tiny checkpoints. */
#include "tests/support/checkpoint_copy.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/support.h"

#define MAX_TENSORS 256

const char *checkpoint_copy_new(const char *fixture)
{
    static int n_drafts;
    const char *copy = support_scratch(support_format("copy%d", n_drafts++));
    assert_int_equal(support_run("cp -r tests/fixtures/%s %s", fixture, copy).status, 0);
    return copy;
}

const char *double_quotes(const char *json)
{
    char *text = support_format("%s", json);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return text;
}

void checkpoint_copy_patch(const char *copy, const char *file, const char *patch)
{
    const char *path = support_format("%s/%s", copy, file);
    json_t *document = json_load_file(path, 0, NULL), *changes = json_loads(double_quotes(patch), 0, NULL);
    assert_int_equal(json_object_update_recursive(document, changes), 0);
    assert_int_equal(json_dump_file(document, path, JSON_INDENT(1)), 0);
    json_decref(document);
    json_decref(changes);
}

struct checkpoint_copy_tensor *checkpoint_copy_read_tensors(const char *copy)
{
    static struct checkpoint_copy_tensor tensors[MAX_TENSORS];
    memset(tensors, 0, sizeof tensors);
    const char *path = support_format("%s/model.safetensors", copy);
    char *bytes = support_read_file(path, NULL);
    struct safetensors *file;
    struct error err;
    assert_int_equal(safetensors_open(&file, path, &err), 0);
    for (size_t i = 0; i < safetensors_count(file); i++) {
        const struct safetensors_tensor *source = safetensors_at(file, i);
        const char *shape = "";
        for (uint32_t dim = 0; dim < source->n_dims; dim++)
            shape = support_format("%s%s%zu", shape, dim ? "," : "", (size_t)source->shape[dim]);
        tensors[i] = (struct checkpoint_copy_tensor){ support_format("%s", source->name),
                                                      support_format("%s", source->dtype),
                                                      support_format("[%s]", shape), bytes + source->offset,
                                                      source->n_bytes };
    }
    safetensors_close(file);
    return tensors;
}

struct checkpoint_copy_tensor *checkpoint_copy_tensor(struct checkpoint_copy_tensor *tensors,
                                                      const char *name)
{
    while (tensors->name && strcmp(tensors->name, name) != 0)
        tensors++;
    tensors->name = name;
    return tensors;
}

void checkpoint_copy_write_tensors(const char *copy, const struct checkpoint_copy_tensor *tensors)
{
    const char *members = "'__metadata__':{'format':'pt'}";
    size_t offset = 0;
    for (const struct checkpoint_copy_tensor *tensor = tensors; tensor->name; tensor++) {
        if (!tensor->data)
            continue;
        members =
            support_format("%s,'%s':{'dtype':'%s','shape':%s,'data_offsets':[%zu,%zu]}", members,
                           tensor->name, tensor->dtype, tensor->shape, offset, offset + tensor->n_bytes);
        offset += tensor->n_bytes;
    }
    const char *header = double_quotes(support_format("{%s}", members));
    uint64_t n_header_bytes = strlen(header);
    FILE *file = fopen(support_format("%s/model.safetensors", copy), "wb");
    assert_non_null(file);
    fwrite(&n_header_bytes, sizeof n_header_bytes, 1, file);
    fputs(header, file);
    for (const struct checkpoint_copy_tensor *tensor = tensors; tensor->name; tensor++)
        if (tensor->data)
            fwrite(tensor->data, 1, tensor->n_bytes, file);
    assert_int_equal(fclose(file), 0);
}
