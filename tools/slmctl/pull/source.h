/* What a model's name on the command line stands for, and where its GGUF file is on the hub. */
#ifndef SLMCTL_PULL_SOURCE_H
#define SLMCTL_PULL_SOURCE_H

#include "hub.h"

#define SOURCE_DEFAULT "qwen3-0.6b"

struct source {
    const char *short_name; /* or NULL */
    bool has_gguf_sibling;  /* its publisher also keeps REPO-GGUF */
    struct hub_repo repo;
    char file[HUB_MAX_NAME]; /* empty unless the name picks one */
};

/* `name` is a short name, owner/repo, owner/repo/file, or the address of either on the hub's site.
 * `revision` may be NULL. */
int source_parse(struct source *source, const char *name, const char *revision, struct error *err);
void source_print_short_names(void);

/* Looks for the repository's GGUF file of `type` under the customary names. */
enum hub_outcome source_guess_gguf(struct hub *hub, struct hub_repo *repo, const char *type,
                                   struct hub_file *file, struct error *err);
/* Looks for it in the repository's listing. */
enum hub_outcome source_search_gguf(struct hub *hub, struct hub_repo *repo, const char *type,
                                    struct hub_file *file, struct error *err);

#endif
