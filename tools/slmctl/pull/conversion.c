/* Downloads the files of a checkpoint, all at one commit, and converts them. A converted file has no hash on
 * the hub, so a record beside it, FILE.source, says what it was made from. */
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/util.h"
#include "engine.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/convert/bert.h"
#include "tools/slmctl/convert/convert.h"
#include "tools/slmctl/convert/tensors.h"
#include "tools/slmctl/convert/tokenizer_files.h"
#include "tools/slmctl/pull/pull.h"

#define MAX_RECORD 1024

struct job {
    struct pull *pull;
    struct hub_file weights; /* the one file, or the index of the shards */
    const char *calibration; /* the text with which the file is made; or NULL */
    char directory[PATH_MAX], record_path[PATH_MAX];
};

/* Fails unless it is the hash that the user gave, if any. */
static int hash_file(const struct job *job, const char *path, char hash[SHA256_DIGITS + 1], struct error *err)
{
    if (download_hash(path, SHA256_DIGITS, hash, err) != 0)
        return -1;
    if (job->pull->sha256 && strcasecmp(hash, job->pull->sha256) != 0)
        return error_set(
            err, ERR_INVALID, "converting %s gave a file with the SHA-256 %s, and not %s%s",
            job->pull->repo.name, hash, job->pull->sha256,
            job->calibration ? "; unlike processors make the same file only with --calibration none" : "");
    return 0;
}

static char *format_record(const struct job *job, const char *text, const char *hash, char record[MAX_RECORD])
{
    char calibration[32] = "";
    if (text)
        snprintf(calibration, sizeof calibration, "calibration: %016" PRIx64 "\n",
                 hash_bytes(0, text, strlen(text)));
    snprintf(record, MAX_RECORD,
             "repository: %s\nrevision: %s\ntype: %s\n%sconverter: slmctl %s\nsha256: %s\n",
             job->pull->repo.name, job->pull->repo.revision, job->pull->type, calibration, SLM_VERSION, hash);
    return record;
}

/* With a hash from the user, the uncalibrated file will do too. */
static bool is_up_to_date(const struct job *job)
{
    char hash[SHA256_DIGITS + 1], expected[MAX_RECORD], *record = NULL;
    size_t n_bytes;
    struct error ignored;
    bool same = hub_is_hash(job->pull->repo.revision, SHA1_DIGITS) && /* a branch may have moved */
                cli_read_file(job->record_path, MAX_RECORD, &record, &n_bytes, &ignored) == 0 &&
                hash_file(job, job->pull->path, hash, &ignored) == 0 &&
                (strcmp(record, format_record(job, job->calibration, hash, expected)) == 0 ||
                 (job->pull->sha256 && strcmp(record, format_record(job, NULL, hash, expected)) == 0));
    free(record);
    return same;
}

static int download_named(struct job *job, const char *name, bool required, struct error *err)
{
    char path[PATH_MAX];
    struct hub_file file;
    if (path_join(path, job->directory, name, err) != 0)
        return -1;
    enum hub_outcome outcome = hub_find(job->pull->hub, &job->pull->repo, name, &file, err);
    if (outcome == HUB_MISSING && !required) {
        unlink(path); /* an earlier revision may have had it */
        return 0;
    }
    if (outcome != HUB_FOUND || download_make_parents(path, err) != 0)
        return -1;
    return download_file(job->pull->hub, &file, path, err);
}

static int download_weights(struct job *job, struct checkpoint *checkpoint, struct error *err)
{
    bool is_sharded = strcmp(job->weights.path, CHECKPOINT_INDEX) == 0;
    char path[PATH_MAX], other[PATH_MAX];
    if (path_join(path, job->directory, job->weights.path, err) != 0 ||
        path_join(other, job->directory, is_sharded ? CHECKPOINT_WEIGHTS : CHECKPOINT_INDEX, err) != 0 ||
        download_file(job->pull->hub, &job->weights, path, err) != 0)
        return -1;
    unlink(other); /* the converter must not find an earlier revision's weights */
    json_t *shards = json_object();
    int status = is_sharded ? checkpoint_list_shards(checkpoint, shards, err) : 0;
    for (void *it = json_object_iter(shards); status == 0 && it; it = json_object_iter_next(shards, it))
        status = download_named(job, json_object_iter_key(it), true, err);
    json_decref(shards);
    return status;
}

static int check_language_model(const struct checkpoint *checkpoint, struct error *err)
{
    struct architecture arch;
    struct gguf_writer *unused = NULL;
    FILE *nowhere = fopen("/dev/null", "we");
    if (!nowhere)
        return error_set(err, ERR_IO, "cannot open /dev/null");
    bool is_supported = architecture_read(&arch, checkpoint->config, err) == 0 &&
                        gguf_writer_open(&unused, nowhere, "/dev/null", err) == 0 &&
                        vocabulary_convert(checkpoint, &arch, unused, err) == 0;
    gguf_writer_close(unused);
    fclose(nowhere);
    return is_supported ? 0 : -1;
}

/* Downloads the further files that the kind of model has, and fails if it cannot be converted. */
static int check_model(struct job *job, const struct checkpoint *checkpoint, struct error *err)
{
    static const char *const names[][4] = {
        { TOKENIZER_TEMPLATE, TOKENIZER_TOOL_TEMPLATE, TOKENIZER_SPECIAL_TOKENS, TOKENIZER_ADDED_TOKENS },
        { BERT_MODULES, BERT_SETTINGS, BERT_POOLING },
    };
    bool is_bert = bert_is_checkpoint(checkpoint);
    for (size_t i = 0; i < COUNT_OF(*names) && names[is_bert][i]; i++)
        if (download_named(job, names[is_bert][i], false, err) != 0)
            return -1;
    return is_bert ? bert_check(checkpoint, err) : check_language_model(checkpoint, err);
}

/* The small files come first, so that a model which cannot be converted costs no long download. */
static int download_checkpoint(struct job *job, struct error *err)
{
    if (download_named(job, "config.json", true, err) != 0 ||
        download_named(job, "tokenizer.json", true, err) != 0 ||
        download_named(job, "tokenizer_config.json", false, err) != 0 ||
        download_named(job, "generation_config.json", false, err) != 0)
        return -1;
    struct checkpoint checkpoint = { 0 };
    bool is_supported = checkpoint_read_config(&checkpoint, job->directory, err) == 0 &&
                        check_model(job, &checkpoint, err) == 0;
    int status = is_supported ? download_weights(job, &checkpoint, err)
                              : error_prefix(err, "%s", job->pull->repo.name);
    checkpoint_close(&checkpoint);
    return status;
}

static int convert(struct job *job, struct error *err)
{
    const struct pull *pull = job->pull;
    const struct convert_options options = { job->directory, pull->path, pull->type,
                                             .name = basename(pull->repo.name),
                                             .calibration = job->calibration };
    char hash[SHA256_DIGITS + 1], record[MAX_RECORD];
    struct output output;
    int status = output_open(&output, pull->path, OUTPUT_GGUF, NULL, 0, err) == 0
                     ? convert_to_output(&options, &output, err)
                     : -1;
    if (status > 0)
        job->calibration = NULL;
    bool is_done =
        status >= 0 && hash_file(job, output.temporary, hash, err) == 0 && output_commit(&output, err) == 0;
    output_close(&output);
    FILE *file = is_done ? fopen(job->record_path, "we") : NULL;
    if (file) { /* without it, the next pull merely converts again */
        fputs(format_record(job, job->calibration, hash, record), file);
        fclose(file);
    }
    return is_done ? 0 : -1;
}

/* A hash that the user gave may be that of the uncalibrated file, which every processor makes alike. */
static int convert_as_pinned(struct job *job, struct error *err)
{
    job->calibration = NULL;
    if (job->pull->sha256 && job->pull->calibration && convert(job, err) == 0)
        return 0;
    job->calibration = job->pull->calibration;
    return convert(job, err);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int download_and_convert(struct job *job, bool needs_converting, struct error *err)
{
    const struct pull *pull = job->pull;
    int status = pull->checkpoint_directory
                     ? path_format(job->directory, err, "%s/", pull->checkpoint_directory)
                     : path_format(job->directory, err, "%s.checkpoint/", pull->path);
    if (status != 0 || download_make_parents(job->directory, err) != 0 ||
        download_make_parents(pull->path, err) != 0)
        return -1;
    *strrchr(job->directory, '/') = '\0';
    int lock = download_open_locked(job->directory, O_RDONLY | O_DIRECTORY, err);
    if (lock < 0)
        return -1;
    status = download_checkpoint(job, err);
    if (status == 0 && needs_converting)
        status = convert_as_pinned(job, err);
    if (status == 0 && !pull->checkpoint_directory)
        nftw(job->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    else if (status != 0 && rmdir(job->directory) != 0)
        cli_remark("What was downloaded stays in %s for the next try.", job->directory);
    close(lock);
    return status;
}

enum hub_outcome pull_checkpoint(struct pull *pull, struct error *err)
{
    struct hub_repo *repo = &pull->repo;
    struct job job = { .pull = pull, .calibration = pull->calibration };
    enum hub_outcome outcome = hub_find(pull->hub, repo, CHECKPOINT_WEIGHTS, &job.weights, err);
    if (outcome == HUB_MISSING)
        outcome = hub_find(pull->hub, repo, CHECKPOINT_INDEX, &job.weights, err);
    if (outcome == HUB_MISSING &&
        hub_find(pull->hub, repo, "adapter_config.json", &job.weights, &(struct error){ 0 }) == HUB_FOUND)
        return error_set(err, ERR_UNSUPPORTED,
                         "%s is a LoRA adapter; merge it into its base model with peft's merge_and_unload(), "
                         "and give the result to 'slmctl convert'",
                         repo->name);
    if (outcome != HUB_FOUND)
        return outcome;
    if (!mix_find(pull->type))
        return error_set(err, ERR_UNSUPPORTED,
                         "%s is a checkpoint, which converts to " CONVERT_TYPES ", not to %s", repo->name,
                         pull->type);
    if (path_format(job.record_path, err, "%s.source", pull->path) != 0)
        return HUB_FAILED;

    bool is_current = is_up_to_date(&job);
    if (is_current)
        cli_remark("%s is up to date", pull->path);
    else
        cli_remark("Fetching the checkpoint %s, to convert it to %s", repo->name, pull->type);
    return is_current && !pull->checkpoint_directory ? HUB_FOUND
                                                     : download_and_convert(&job, !is_current, err);
}
