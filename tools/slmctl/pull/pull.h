/* The steps of slmctl pull: from a model's name to a file on the hub, and from there onto the disk. */
#ifndef SLMCTL_PULL_PULL_H
#define SLMCTL_PULL_PULL_H

#include "tools/slmctl/output.h"
#include "tools/slmctl/path.h"
#include "tools/slmctl/pull/hub.h"

#define PULL_DEFAULT_NAME "granite4-350m"
#define PULL_MAX_SOURCES 2

struct pull {
    /* What the model's name stands for. */
    const char *short_name;                   /* or NULL */
    const char *gguf_repos[PULL_MAX_SOURCES]; /* where its GGUF files are published; each may be NULL */
    const char *usual_type;                   /* of the short name; or NULL */
    const char *tag;                          /* the type after a colon; or NULL */
    struct hub_repo repo;
    char file[HUB_MAX_NAME]; /* empty unless the name picks one */

    char type[16], path[PATH_MAX];
    const char *sha256;               /* that the GGUF file must have; or NULL */
    const char *checkpoint_directory; /* in which to keep the checkpoint; or NULL */
    char *calibration;                /* the text for a conversion; or NULL */
    bool needs_checkpoint;            /* no published GGUF file will do */
    struct hub *hub;
};

/* `name` is a short name, owner/repo, owner/repo:TYPE, owner/repo/file, or the address of either on the hub's
 * site. `revision` may be NULL. */
int pull_parse_name(struct pull *pull, const char *name, const char *revision, struct error *err);
void pull_print_short_names(void);
/* Looks for a repository's GGUF file of pull->type: under the customary names, and then in its listing. With
 * HUB_MISSING, *err says which files there are. */
enum hub_outcome pull_find_gguf(const struct pull *pull, struct hub_repo *repo, struct hub_file *file,
                                struct error *err);

/* Downloads and converts the checkpoint in pull->repo. HUB_MISSING: it holds no safetensors weights. */
enum hub_outcome pull_checkpoint(struct pull *pull, struct error *err);

/* Leaves a file whole and verified, or not under its name at all. Does nothing if `path` holds it already.
 * Unfinished, it is PATH.part, where a later call resumes. */
int download_file(struct hub *hub, const struct hub_file *file, const char *path, struct error *err);
/* SHA-256 for SHA256_DIGITS, git's SHA-1 for SHA1_DIGITS; `hash` has room for the digits and a NUL. */
int download_hash(const char *path, size_t n_digits, char *hash, struct error *err);
/* Whether the file has that hash, which is then said on standard error. */
bool download_is_current(const char *path, const char *hash);
/* Creates the directories that lead to `path`. */
int download_make_parents(const char *path, struct error *err);
/* Opens `path` and locks it against a second pull. Returns the descriptor. */
int download_open_locked(const char *path, int flags, struct error *err);

#endif
