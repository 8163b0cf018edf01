/* synth: writes a full-size model file with random weights, for measuring a shape that is not at hand. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "synth.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/output.h"

static int usage(void)
{
    fputs(
        "Usage: synth SHAPE TYPE VOCABULARY OUTPUT\n\n"
        "Writes a GGUF file with random weights. TYPE is q4_k_m, q4_0, q8_0, f16 or f32. VOCABULARY is the\n"
        "file named below, from llama.cpp's models directory, or that directory.\n\nShapes:\n",
        stderr);
    for (size_t i = 0; shape_at(i); i++)
        fprintf(stderr, "  %-16s%s\n", shape_at(i)->name, shape_at(i)->vocabulary->file);
    return EXIT_USAGE;
}

static const struct shape *find_shape(const char *name)
{
    size_t i = 0;
    while (shape_at(i) && strcmp(shape_at(i)->name, name) != 0)
        i++;
    return shape_at(i);
}

static int open_vocabulary(struct gguf **out, const char *path, const struct shape *shape, struct error *err)
{
    char file[PATH_MAX];
    struct stat info;
    snprintf(file, sizeof file, "%s/%s", path, shape->vocabulary->file);
    return gguf_open(out, stat(path, &info) == 0 && S_ISDIR(info.st_mode) ? file : path, err);
}

static int synthesize(const struct shape *shape, const struct mix *mix, const char *vocabulary_path,
                      const char *path, struct error *err)
{
    struct gguf *vocabulary = NULL;
    struct gguf_writer *writer = NULL;
    struct output output = { 0 };
    struct architecture arch;
    struct tensor_list tensors = { 0 };
    char name[64];
    snprintf(name, sizeof name, "%s (random weights)", shape->name);
    int status = -1;
    if (shape_read(&arch, shape, err) != 0 || tensors_plan(&tensors, &arch, NULL, mix, err) != 0 ||
        open_vocabulary(&vocabulary, vocabulary_path, shape, err) != 0 ||
        output_open(&output, path, OUTPUT_GGUF, &vocabulary_path, 1, err) != 0 ||
        gguf_writer_open(&writer, output.stream, path, err) != 0)
        goto done;
    metadata_write(&arch, name, mix, writer);
    if (synth_put_vocabulary(writer, shape, vocabulary, err) == 0 &&
        synth_put_weights(writer, &tensors, arch.family, err) == 0 && gguf_writer_finish(writer, err) == 0)
        status = output_commit(&output, err);
done:
    gguf_writer_close(writer);
    output_close(&output);
    gguf_close(vocabulary);
    free(tensors.items);
    return status;
}

int main(int argc, char **argv)
{
    const struct shape *shape = argc == 5 ? find_shape(argv[1]) : NULL;
    const struct mix *mix = argc == 5 ? mix_find(argv[2]) : NULL;
    if (!shape || !mix)
        return usage();
    struct error err;
    if (synthesize(shape, mix, argv[3], argv[4], &err) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "synth: %s\n", err.text);
    return EXIT_FAILURE;
}
