/* slmctl pull: gets a model from Hugging Face, as a published GGUF file or by converting a checkpoint. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "cli.h"
#include "pull/checkpoint.h"
#include "pull/fetch.h"
#include "pull/service.h"
#include "pull/source.h"

#define MAX_TYPE 16

struct pull {
    struct source source;
    struct pull_target target;
    char type[MAX_TYPE], path[PATH_MAX];
};

static int normalize_type(char normal[MAX_TYPE], const char *type, struct error *err)
{
    size_t n = 0;
    for (; n < MAX_TYPE - 1 && (isalnum((unsigned char)type[n]) || type[n] == '_'); n++)
        normal[n] = (char)tolower((unsigned char)type[n]);
    normal[n] = '\0';
    return n && !type[n] ? 0 : error_set(err, ERR_INVALID, "'%s' is not a type such as q4_k_m or q8_0", type);
}

static int default_directory(char directory[PATH_MAX], struct error *err)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (service_takes_models())
        return fetch_path(directory, err, "%s", service_directory());
    if (cache && *cache)
        return fetch_path(directory, err, "%s/slmd/models", cache);
    if (home && *home)
        return fetch_path(directory, err, "%s/.cache/slmd/models", home);
    return error_set(err, ERR_INVALID, "HOME is not set; say with -o where the model should go");
}

static int choose_path(struct pull *pull, const char *output, struct error *err)
{
    const struct source *source = &pull->source;
    char directory[PATH_MAX];
    struct stat info;
    if (output && !*output)
        return error_set(err, ERR_INVALID, "-o needs a path");
    bool ends_in_slash = output && output[strlen(output) - 1] == '/';
    if (output && !ends_in_slash) {
        if (stat(output, &info) != 0 || S_ISREG(info.st_mode))
            return fetch_path(pull->path, err, "%s", output);
        if (!S_ISDIR(info.st_mode))
            return error_set(err, ERR_INVALID, "%s is neither a file nor a directory", output);
    }
    if ((output ? fetch_path(directory, err, "%.*s", (int)strlen(output) - ends_in_slash, output)
                : default_directory(directory, err)) != 0)
        return -1;
    if (source->short_name)
        return fetch_path(pull->path, err, "%s/%s-%s.gguf", directory, source->short_name, pull->type);
    /* By default the repository is part of the path, since many publishers use the same file names. */
    const char *repo = output ? "" : source->repo.name, *slash = output ? "" : "/";
    if (source->file[0])
        return fetch_path(pull->path, err, "%s/%s%s%s", directory, repo, slash, basename(source->file));
    return fetch_path(pull->path, err, "%s/%s%s%s-%s.gguf", directory, repo, slash,
                      basename(source->repo.name), pull->type);
}

static int fetch_gguf(struct hub *hub, struct hub_file *file, const struct pull_target *target,
                      struct error *err)
{
    if (target->sha256) {
        if (strlen(file->hash) == SHA256_DIGITS && strcasecmp(file->hash, target->sha256) != 0)
            return error_set(err, ERR_INVALID, "%s/%s has the SHA-256 %s, and not %s", file->repo->name,
                             file->path, file->hash, target->sha256);
        snprintf(file->hash, sizeof file->hash, "%s", target->sha256);
    }
    fprintf(stderr, "Fetching %s/%s\n", file->repo->name, file->path);
    return fetch_file(hub, file, target->path, err);
}

static int pull_short_name(struct hub *hub, struct pull *pull, struct error *err)
{
    if (pull->source.has_gguf_sibling && !pull->target.directory) {
        struct hub_repo sibling = pull->source.repo;
        struct hub_file file;
        strncat(sibling.name, "-GGUF", sizeof sibling.name - strlen(sibling.name) - 1);
        enum hub_outcome outcome = source_guess_gguf(hub, &sibling, pull->type, &file, err);
        if (outcome == HUB_FOUND)
            return fetch_gguf(hub, &file, &pull->target, err);
        if (outcome == HUB_FAILED)
            return -1;
        fprintf(stderr, "No %s file is to be had from %s\n", pull->type, sibling.name);
    }
    return checkpoint_pull(hub, &pull->source.repo, &pull->target, err) == HUB_FOUND ? 0 : -1;
}

static int pull_repository(struct hub *hub, struct pull *pull, struct error *err)
{
    struct hub_repo *repo = &pull->source.repo;
    struct hub_file file;
    enum hub_outcome outcome = checkpoint_pull(hub, repo, &pull->target, err);
    if (outcome != HUB_MISSING)
        return outcome == HUB_FOUND ? 0 : -1;
    outcome = source_guess_gguf(hub, repo, pull->type, &file, err);
    if (outcome == HUB_MISSING)
        outcome = source_search_gguf(hub, repo, pull->type, &file, err);
    if (outcome == HUB_MISSING)
        return error_set(err, ERR_INVALID,
                         "found neither safetensors weights nor a %s GGUF file in %s; check the name, choose "
                         "another type with -q, or name the file: %s/FILE.gguf",
                         pull->type, repo->name, repo->name);
    return outcome == HUB_FOUND ? fetch_gguf(hub, &file, &pull->target, err) : -1;
}

static int pull_model(struct hub *hub, struct pull *pull, struct error *err)
{
    const struct pull_target *target = &pull->target;
    if (target->sha256 && !target->directory && fetch_has_hash(target->path, target->sha256)) {
        fprintf(stderr, "%s is up to date\n", target->path);
        return 0;
    }
    if (pull->source.short_name)
        return pull_short_name(hub, pull, err);
    if (!pull->source.file[0])
        return pull_repository(hub, pull, err);
    struct hub_file file;
    if (hub_find(hub, &pull->source.repo, pull->source.file, &file, err) != HUB_FOUND)
        return -1;
    return fetch_gguf(hub, &file, target, err);
}

int pull_main(int argc, char **argv)
{
    struct pull pull = { .target = { .path = pull.path, .type = pull.type } };
    const char *type = "q4_k_m", *output = NULL, *revision = NULL;
    uint32_t n_retries = 5;
    bool list = false;
    const struct cli_option options[] = {
        { 'q', "type", CLI_STRING, &type, "TYPE", .help = "q4_k_m (the default), q4_0, q8_0, f16, f32..." },
        { 'o', "output", CLI_STRING, &output, "PATH", .help = "file or directory" },
        { 0, "sha256", CLI_STRING, &pull.target.sha256, "HASH", .help = "accept only a file with this hash" },
        { 0, "revision", CLI_STRING, &revision, "REV", .help = "branch, tag or commit (main)" },
        { 0, "checkpoint", CLI_STRING, &pull.target.directory, "DIR", .help = "keep the checkpoint in DIR" },
        { 0, "retries", CLI_U32, &n_retries, "N", "retries in a row without headway (5)", .max = 1000 },
        { 0, "list", CLI_FLAG, &list, .help = "show the short names" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "pull [NAME] [OPTION]...",
        .about =
            "Fetches a model from Hugging Face and prints its path. NAME is a short name (" SOURCE_DEFAULT
            " by default),\nowner/repo or owner/repo/file.gguf. A checkpoint is converted. A broken "
            "download resumes.\nThe file goes to " SERVICE_DIRECTORY " if you may write there, else to "
            "~/.cache/slmd/models.\nHF_ENDPOINT, HF_TOKEN and the proxy variables are honoured.",
        .options = options,
        .n_options = COUNT_OF(options),
        .max_operands = 1,
    };
    int first = cli_parse(&syntax, argc, argv);
    if (list) {
        source_print_short_names();
        return EXIT_SUCCESS;
    }
    struct error err;
    if (pull.target.sha256 && !hub_is_hash(pull.target.sha256, SHA256_DIGITS))
        return cli_usage_error("--sha256 takes %d hexadecimal digits", SHA256_DIGITS);
    if (pull.target.directory && !*pull.target.directory)
        return cli_usage_error("--checkpoint needs a path");
    if (source_parse(&pull.source, first < argc ? argv[first] : SOURCE_DEFAULT, revision, &err) != 0 ||
        normalize_type(pull.type, type, &err) != 0 || choose_path(&pull, output, &err) != 0)
        return cli_usage_error("%s", err.text);

    service_prepare(pull.path);
    struct hub *hub = NULL;
    int status = hub_open(&hub, n_retries, &err) != 0 ? -1 : pull_model(hub, &pull, &err);
    hub_close(hub);
    if (status != 0 || (!output && service_offer(pull.path, &err) != 0))
        return cli_fail(&err);
    puts(pull.path);
    return EXIT_SUCCESS;
}
