/* slmctl convert: a safetensors checkpoint to a GGUF file. */
#include "tools/slmctl/convert/convert.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/util.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/convert/tensors.h"

int convert_main(int argc, char **argv)
{
    struct convert_options job = { .type = "q4_k_m" };
    const char *calibration_path = NULL;
    const struct cli_option options[] = {
        { 'o', "output", CLI_STRING, &job.output, "FILE", "the GGUF file to write", .required = true },
        { 'q', "type", CLI_STRING, &job.type, "TYPE", .help = CONVERT_TYPES " (default q4_k_m)" },
        CONVERT_CALIBRATION_OPTION(&calibration_path),
        { 0, "name", CLI_STRING, &job.name, "NAME", .help = "the model's name (default: the directory's)" },
        { 0, "quiet", CLI_FLAG, &job.quiet, .help = "show no progress" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "convert DIR [-q TYPE] -o FILE",
        .about = "Convert a Hugging Face checkpoint (config.json, tokenizer.json and safetensors) to GGUF.",
        .options = options,
        .n_options = COUNT_OF(options),
        .min_operands = 1,
        .max_operands = 1,
    };
    job.directory = argv[cli_parse(&syntax, argc, argv)];
    if (!mix_find(job.type))
        return cli_usage_error("unknown type \"%s\"; use " CONVERT_TYPES, job.type);

    struct error err;
    char *calibration;
    if (convert_choose_calibration(calibration_path, job.type, &calibration, &err) < 0)
        return cli_fail(&err);
    job.calibration = calibration;
    int result = convert_checkpoint(&job, &err);
    free(calibration);
    if (result < 0)
        return cli_fail(&err);
    struct stat status;
    if (!job.quiet && stat(job.output, &status) == 0)
        cli_remark("wrote %s (%.1f MiB)", job.output, (double)status.st_size / MIB);
    return EXIT_SUCCESS;
}
