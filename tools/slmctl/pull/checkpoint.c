/* Fetches the files of a checkpoint, all at one commit, and converts them. A converted file has no hash on
 * the hub, so a record beside it, FILE.source, says what it was made from. */
#include "checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine.h"
#include "fetch.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/convert/architecture.h"
#include "tools/slmctl/convert/checkpoint.h"
#include "tools/slmctl/convert/convert.h"

#define MAX_RECORD 1024

struct job {
    struct hub *hub;
    struct hub_repo *repo;
    const struct pull_target *target;
    struct hub_file weights; /* the one file, or the index of the shards */
    char directory[PATH_MAX], record_path[PATH_MAX];
};

static int format_record(const struct job *job, const char *path, char record[MAX_RECORD], struct error *err)
{
    char hash[SHA256_DIGITS + 1];
    if (fetch_hash(path, SHA256_DIGITS, hash, err) != 0)
        return -1;
    if (job->target->sha256 && strcasecmp(hash, job->target->sha256) != 0)
        return error_set(err, ERR_INVALID, "converting %s gave a file with the SHA-256 %s, and not %s",
                         job->repo->name, hash, job->target->sha256);
    snprintf(record, MAX_RECORD, "repository: %s\nrevision: %s\ntype: %s\nconverter: slmctl %s\nsha256: %s\n",
             job->repo->name, job->repo->revision, job->target->type, SLM_VERSION, hash);
    return 0;
}

static bool is_up_to_date(const struct job *job)
{
    char expected[MAX_RECORD], *record = NULL;
    size_t n_bytes;
    struct error ignored;
    bool same = hub_is_hash(job->repo->revision, SHA1_DIGITS) && /* a branch may have moved */
                cli_read_file(job->record_path, MAX_RECORD, &record, &n_bytes, &ignored) == 0 &&
                format_record(job, job->target->path, expected, &ignored) == 0 &&
                strcmp(record, expected) == 0;
    free(record);
    return same;
}

static int fetch_named(struct job *job, const char *name, bool required, struct error *err)
{
    char path[PATH_MAX];
    struct hub_file file;
    if (fetch_path(path, err, "%s/%s", job->directory, name) != 0)
        return -1;
    enum hub_outcome outcome = hub_find(job->hub, job->repo, name, &file, err);
    if (outcome == HUB_MISSING && !required) {
        unlink(path); /* an earlier revision may have had it */
        return 0;
    }
    return outcome == HUB_FOUND ? fetch_file(job->hub, &file, path, err) : -1;
}

static int fetch_listed_shards(struct job *job, json_t *weight_map, json_t *fetched, struct error *err)
{
    if (json_object_size(weight_map) == 0)
        return error_set(err, ERR_INVALID, "%s/" CONVERT_INDEX_FILE " lists no weights", job->repo->name);
    for (void *at = json_object_iter(weight_map); at; at = json_object_iter_next(weight_map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || !*name || *name == '.' || strchr(name, '/'))
            return error_set(err, ERR_INVALID,
                             "%s/" CONVERT_INDEX_FILE " names a shard outside its directory",
                             job->repo->name);
        if (!json_object_get(fetched, name) && fetch_named(job, name, true, err) != 0)
            return -1;
        json_object_set_new(fetched, name, json_true());
    }
    return 0;
}

static int fetch_weights(struct job *job, struct error *err)
{
    bool is_sharded = strcmp(job->weights.path, CONVERT_INDEX_FILE) == 0;
    char path[PATH_MAX], rival[PATH_MAX];
    if (fetch_path(path, err, "%s/%s", job->directory, job->weights.path) != 0 ||
        fetch_path(rival, err, "%s/%s", job->directory,
                   is_sharded ? CONVERT_WEIGHTS_FILE : CONVERT_INDEX_FILE) != 0 ||
        fetch_file(job->hub, &job->weights, path, err) != 0)
        return -1;
    unlink(rival); /* the converter must not find an earlier revision's weights */
    if (!is_sharded)
        return 0;
    json_t *index = json_load_file(path, JSON_DECODE_INT_AS_REAL, NULL), *fetched = json_object();
    int status = fetch_listed_shards(job, json_object_get(index, "weight_map"), fetched, err);
    json_decref(index);
    json_decref(fetched);
    return status;
}

static int check_architecture(const struct job *job, struct error *err)
{
    struct checkpoint checkpoint = { 0 };
    struct architecture arch;
    int status = checkpoint_read_config(&checkpoint, job->directory, err);
    if (status == 0)
        status = architecture_read(&arch, checkpoint.config, err);
    checkpoint_close(&checkpoint);
    return status == 0 ? 0 : error_prefix(err, "%s", job->repo->name);
}

/* The small files come first, so that a model which cannot be converted costs no long download. */
static int fetch_checkpoint(struct job *job, struct error *err)
{
    for (size_t i = 0; convert_file_at(i); i++)
        if (fetch_named(job, convert_file_at(i)->name, convert_file_at(i)->required, err) != 0)
            return -1;
    return check_architecture(job, err) != 0 ? -1 : fetch_weights(job, err);
}

static int convert(const struct job *job, struct error *err)
{
    const struct pull_target *target = job->target;
    char unchecked[PATH_MAX], record[MAX_RECORD];
    struct convert_options options = {
        .directory = job->directory,
        .output = unchecked,
        .type = target->type,
        .name = strchr(job->repo->name, '/') + 1,
    };
    if (fetch_path(unchecked, err, "%s.new", target->path) != 0 || convert_checkpoint(&options, err) != 0)
        return -1;
    int status = format_record(job, unchecked, record, err);
    if (status == 0 && rename(unchecked, target->path) != 0)
        status = error_set(err, ERR_IO, "cannot write to %s: %s", target->path, strerror(errno));
    if (status != 0) {
        unlink(unchecked);
        return -1;
    }
    FILE *file = fopen(job->record_path, "we"); /* without it, the next pull merely converts again */
    if (file) {
        fputs(record, file);
        fclose(file);
    }
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int fetch_and_convert(struct job *job, bool needs_converting, struct error *err)
{
    const struct pull_target *target = job->target;
    int status = target->directory ? fetch_path(job->directory, err, "%s/", target->directory)
                                   : fetch_path(job->directory, err, "%s.checkpoint/", target->path);
    if (status != 0 || fetch_make_parents(job->directory, err) != 0 ||
        fetch_make_parents(target->path, err) != 0)
        return -1;
    *strrchr(job->directory, '/') = '\0';
    int lock = fetch_open_locked(job->directory, O_RDONLY | O_DIRECTORY, err);
    if (lock < 0)
        return -1;
    status = fetch_checkpoint(job, err);
    if (status == 0 && needs_converting)
        status = convert(job, err);
    if (status == 0 && !target->directory)
        nftw(job->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    else if (status != 0 && rmdir(job->directory) != 0)
        fprintf(stderr, "What was downloaded stays in %s for the next try.\n", job->directory);
    close(lock);
    return status;
}

static bool is_adapter(struct hub *hub, struct hub_repo *repo)
{
    struct hub_file file;
    struct error ignored;
    return hub_find(hub, repo, "adapter_config.json", &file, &ignored) == HUB_FOUND;
}

enum hub_outcome checkpoint_pull(struct hub *hub, struct hub_repo *repo, const struct pull_target *target,
                                 struct error *err)
{
    struct job job = { .hub = hub, .repo = repo, .target = target };
    enum hub_outcome outcome = hub_find(hub, repo, CONVERT_WEIGHTS_FILE, &job.weights, err);
    if (outcome == HUB_MISSING)
        outcome = hub_find(hub, repo, CONVERT_INDEX_FILE, &job.weights, err);
    if (outcome == HUB_MISSING && is_adapter(hub, repo))
        return error_set(err, ERR_UNSUPPORTED,
                         "%s is a LoRA adapter; merge it into its base model with peft's merge_and_unload(), "
                         "and give the result to 'slmctl convert'",
                         repo->name);
    if (outcome != HUB_FOUND)
        return outcome;
    if (!convert_knows_type(target->type))
        return error_set(err, ERR_UNSUPPORTED,
                         "%s is a checkpoint, which converts to " CONVERT_TYPES ", not to %s", repo->name,
                         target->type);
    if (fetch_path(job.record_path, err, "%s.source", target->path) != 0)
        return HUB_FAILED;

    bool is_current = is_up_to_date(&job);
    if (is_current)
        fprintf(stderr, "%s is up to date\n", target->path);
    else
        fprintf(stderr, "Fetching the checkpoint %s, to convert it to %s\n", repo->name, target->type);
    return is_current && !target->directory ? HUB_FOUND : fetch_and_convert(&job, !is_current, err);
}
