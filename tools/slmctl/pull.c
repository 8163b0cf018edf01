/* slmctl pull: gets a model from Hugging Face, as a published GGUF file or by converting a checkpoint. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "cli.h"
#include "convert/convert.h"
#include "convert/tensors.h"
#include "encoder.h"
#include "pull/pull.h"

#define SERVICE_DIRECTORY "/var/lib/slmd" /* where the shipped configuration looks for model.gguf */

/* SLMD_STATE_DIR replaces the default, and may be empty. */
static const char *service_directory(void)
{
    const char *directory = getenv("SLMD_STATE_DIR");
    return directory ? directory : SERVICE_DIRECTORY;
}

/* The path relative to the directory, or NULL if it lies elsewhere. */
static const char *name_in_service(const char *path)
{
    size_t length = strlen(service_directory());
    bool inside = length && strncmp(path, service_directory(), length) == 0 && path[length] == '/';
    return inside ? path + length + 1 : NULL;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool is_encoder(const char *path)
{
    struct encoder *encoder;
    bool opens = encoder_open(&encoder, path, 1, &(struct error){ 0 }) == 0;
    encoder_close(encoder);
    return opens;
}

/* Links model.gguf to the model, and says what to do next. Trying out another model never displaces the one
 * that the service has. */
static int offer_to_service(const char *path, struct error *err)
{
    char served[PATH_MAX];
    const char *name = name_in_service(path);
    if (access(service_directory(), F_OK) != 0 || is_encoder(path))
        return 0;
    if (path_format(served, err, "%s/model.gguf", service_directory()) != 0)
        return -1;
    if (!name) {
        if (access(served, F_OK) != 0)
            fputs("The service still has no model. To give it one, pull as root.\n", stderr);
    } else if (symlink(name, served) == 0) {
        fprintf(stderr, "%s now names this model. Next: systemctl start slmd\n", served);
    } else if (errno != EEXIST) {
        return error_set(err, ERR_IO, "cannot link %s to %s: %s", served, name, strerror(errno));
    } else if (!is_same_file(path, served)) {
        fprintf(stderr, "The service keeps its model. To switch: ln -sf %s %s && systemctl reload slmd\n",
                name, served);
    }
    return 0;
}

static int normalize_type(struct pull *pull, const char *type, struct error *err)
{
    if (type && pull->tag && strcasecmp(type, pull->tag) != 0)
        return error_set(err, ERR_INVALID, "the name asks for the type %s, and -q for %s", pull->tag, type);
    if (!type)
        type = pull->tag ? pull->tag : pull->usual_type ? pull->usual_type : "q4_k_m";
    size_t n = 0;
    for (; n < sizeof pull->type - 1 && (isalnum((unsigned char)type[n]) || type[n] == '_' || type[n] == '-');
         n++)
        pull->type[n] = (char)tolower((unsigned char)type[n]);
    return n && !type[n] ? 0 : error_set(err, ERR_INVALID, "'%s' is not a type such as q4_k_m or q8_0", type);
}

static int default_directory(char directory[PATH_MAX], struct error *err)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (access(service_directory(), W_OK) == 0)
        return path_format(directory, err, "%s", service_directory());
    if (cache && *cache)
        return path_format(directory, err, "%s/slmd/models", cache);
    if (home && *home)
        return path_format(directory, err, "%s/.cache/slmd/models", home);
    return error_set(err, ERR_INVALID, "HOME is not set; say with -o where the model should go");
}

static int choose_path(struct pull *pull, const char *output, struct error *err)
{
    char directory[PATH_MAX];
    struct stat info;
    if (output && !*output)
        return error_set(err, ERR_INVALID, "-o needs a path");
    bool ends_in_slash = output && output[strlen(output) - 1] == '/';
    if (output && !ends_in_slash) {
        if (stat(output, &info) != 0 || S_ISREG(info.st_mode))
            return path_format(pull->path, err, "%s", output);
        if (!S_ISDIR(info.st_mode))
            return error_set(err, ERR_INVALID, "%s is neither a file nor a directory", output);
    }
    if ((output ? path_format(directory, err, "%.*s", (int)strlen(output) - ends_in_slash, output)
                : default_directory(directory, err)) != 0)
        return -1;
    if (pull->short_name)
        return path_format(pull->path, err, "%s/%s-%s.gguf", directory, pull->short_name, pull->type);
    /* By default the repository is part of the path, since many publishers use the same file names. */
    const char *repo = output ? "" : pull->repo.name, *slash = output ? "" : "/";
    if (pull->file[0])
        return path_format(pull->path, err, "%s/%s%s%s", directory, repo, slash, basename(pull->file));
    return path_format(pull->path, err, "%s/%s%s%s-%s.gguf", directory, repo, slash,
                       basename(pull->repo.name), pull->type);
}

static int download_gguf(const struct pull *pull, struct hub_file *file, struct error *err)
{
    if (pull->sha256) {
        if (strlen(file->hash) == SHA256_DIGITS && strcasecmp(file->hash, pull->sha256) != 0)
            return error_set(err, ERR_INVALID, "%s/%s has the SHA-256 %s, and not %s", file->repo->name,
                             file->path, file->hash, pull->sha256);
        snprintf(file->hash, sizeof file->hash, "%s", pull->sha256);
    }
    cli_remark("Fetching %s/%s", file->repo->name, file->path);
    return download_file(pull->hub, file, pull->path, err);
}

static int pull_short_name(struct pull *pull, struct error *err)
{
    for (size_t i = 0; i < PULL_MAX_SOURCES && pull->gguf_repos[i] && !pull->needs_checkpoint; i++) {
        struct hub_repo source = pull->repo;
        struct hub_file file;
        snprintf(source.name, sizeof source.name, "%s", pull->gguf_repos[i]);
        enum hub_outcome outcome = pull_find_gguf(pull, &source, &file, err);
        if (outcome == HUB_FOUND && download_gguf(pull, &file, err) == 0)
            return 0;
        if (outcome == HUB_FAILED || (outcome == HUB_FOUND && err->code != ERR_UNSUPPORTED))
            return -1;
        if (outcome == HUB_FOUND)
            cli_remark("%s", err->text);
        else
            cli_remark("No %s file is to be had from %s", pull->type, source.name);
    }
    return pull_checkpoint(pull, err) == HUB_FOUND ? 0 : -1;
}

/* The checkpoint comes first, since its conversion keeps all of a fine-tune's tokenizer; but not if the name
 * or the type asks for a GGUF file. */
static int pull_repository(struct pull *pull, struct error *err)
{
    struct hub_file file;
    struct error no_file;
    bool wants_gguf = (pull->tag || !mix_find(pull->type)) && !pull->needs_checkpoint;
    enum hub_outcome outcome = wants_gguf ? HUB_MISSING : pull_checkpoint(pull, err);
    if (outcome != HUB_MISSING)
        return outcome == HUB_FOUND ? 0 : -1;
    outcome = pull_find_gguf(pull, &pull->repo, &file, &no_file);
    if (outcome == HUB_FOUND)
        return download_gguf(pull, &file, err);
    if (wants_gguf && outcome == HUB_MISSING && (outcome = pull_checkpoint(pull, err)) != HUB_MISSING)
        return outcome == HUB_FOUND ? 0 : -1;
    *err = no_file;
    return -1;
}

static int pull_model(struct pull *pull, struct error *err)
{
    struct hub_file file;
    if (output_check(pull->path, OUTPUT_GGUF, NULL, 0, err) != 0)
        return -1;
    if (pull->sha256 && !pull->checkpoint_directory && download_is_current(pull->path, pull->sha256))
        return 0;
    if (pull->short_name)
        return pull_short_name(pull, err);
    if (!pull->file[0])
        return pull_repository(pull, err);
    return hub_find(pull->hub, &pull->repo, pull->file, &file, err) == HUB_FOUND
               ? download_gguf(pull, &file, err)
               : -1;
}

int pull_main(int argc, char **argv)
{
    struct pull pull = { 0 };
    const char *type = NULL, *output = NULL, *revision = NULL, *calibration = NULL;
    uint32_t n_retries = 5;
    bool list = false;
    const struct cli_option options[] = {
        { 'q', "type", CLI_STRING, &type, "TYPE",
          .help = "q4_k_m (the default for most), q4_0, q8_0, f16, f32..." },
        { 'o', "output", CLI_STRING, &output, "PATH", .help = "file or directory" },
        { 0, "sha256", CLI_STRING, &pull.sha256, "HASH", .help = "accept only a file with this hash" },
        { 0, "revision", CLI_STRING, &revision, "REV", .help = "branch, tag or commit (main)" },
        { 0, "checkpoint", CLI_STRING, &pull.checkpoint_directory, "DIR",
          .help = "keep the checkpoint in DIR" },
        CONVERT_CALIBRATION_OPTION(&calibration),
        { 0, "retries", CLI_U32, &n_retries, "N", "retries in a row without headway (5)", .max = 1000 },
        { 0, "list", CLI_FLAG, &list, .help = "show the short names" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "pull [NAME] [OPTION]...",
        .about =
            "Fetches a model from Hugging Face and prints its path. NAME is a short name (" PULL_DEFAULT_NAME
            " by default),\nowner/repo[:TYPE] or owner/repo/file.gguf. A checkpoint is converted. A broken "
            "download resumes.\nThe file goes to " SERVICE_DIRECTORY " if you may write there, else to "
            "~/.cache/slmd/models.\nHF_ENDPOINT, HF_TOKEN, the token of 'hf auth login' and the proxy "
            "variables are honoured.",
        .options = options,
        .n_options = COUNT_OF(options),
        .max_operands = 1,
    };
    int first = cli_parse(&syntax, argc, argv);
    if (list) {
        pull_print_short_names();
        return EXIT_SUCCESS;
    }
    struct error err;
    if (pull.sha256 && !hub_is_hash(pull.sha256, SHA256_DIGITS))
        return cli_usage_error("--sha256 takes %d hexadecimal digits", SHA256_DIGITS);
    if (pull.checkpoint_directory && !*pull.checkpoint_directory)
        return cli_usage_error("--checkpoint needs a path");
    if (pull_parse_name(&pull, first < argc ? argv[first] : PULL_DEFAULT_NAME, revision, &err) != 0 ||
        normalize_type(&pull, type, &err) != 0 || choose_path(&pull, output, &err) != 0)
        return cli_usage_error("%s", err.text);
    if (convert_choose_calibration(calibration, pull.type, &pull.calibration, &err) != 0)
        return cli_fail(&err);
    pull.needs_checkpoint = pull.checkpoint_directory || (calibration && pull.calibration);
    if (calibration && pull.calibration && pull.file[0]) {
        free(pull.calibration);
        return cli_usage_error("--calibration is for a checkpoint, and %s is a finished file", pull.file);
    }

    if (name_in_service(pull.path))
        umask(022); /* for the service's user; hardened systems give root 027 or 077 */
    int status = hub_open(&pull.hub, n_retries, &err) != 0 ? -1 : pull_model(&pull, &err);
    hub_close(pull.hub);
    free(pull.calibration);
    if (status != 0 || (!output && offer_to_service(pull.path, &err) != 0))
        return cli_fail(&err);
    puts(pull.path);
    return EXIT_SUCCESS;
}
