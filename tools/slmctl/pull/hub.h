/* HTTP requests to the Hugging Face hub, or to the mirror that HF_ENDPOINT names. */
#ifndef SLMCTL_PULL_HUB_H
#define SLMCTL_PULL_HUB_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define HUB_MAX_NAME 256
#define HUB_HEAD_BYTES (24 << 20) /* more than the metadata of any GGUF file that we run */
#define SHA256_DIGITS 64
#define SHA1_DIGITS 40

struct hub_repo {
    char name[HUB_MAX_NAME];     /* owner/repo */
    char revision[HUB_MAX_NAME]; /* the first file found turns a branch into its commit */
};

struct hub_file {
    const struct hub_repo *repo;
    char path[HUB_MAX_NAME];
    int64_t n_bytes;              /* -1 if the hub does not say */
    char hash[SHA256_DIGITS + 1]; /* the content's SHA-256, git's SHA-1 of it, or empty */
};

/* HUB_FOUND is zero and HUB_FAILED is -1, as elsewhere. All but HUB_FOUND leave a sentence in *err. */
enum hub_outcome {
    HUB_FAILED = -1,
    HUB_FOUND,
    HUB_MISSING,
    HUB_REFUSED, /* gated, private, or not on this mirror */
};

struct hub;

/* Reads HF_ENDPOINT, and HF_TOKEN or the hub's token file. A request is repeated after up to n_retries
 * passing failures in a row. */
int hub_open(struct hub **out, uint32_t n_retries, struct error *err);
void hub_close(struct hub *hub);

bool hub_is_hash(const char *text, size_t n_digits);
/* Asks for a file's size and hash. *file borrows repo. */
enum hub_outcome hub_find(struct hub *hub, struct hub_repo *repo, const char *path, struct hub_file *file,
                          struct error *err);
/* Appends the rest of the file to `fd`, which errors call `name`. It shows progress, resumes where a transfer
 * breaks, and starts over if the server cannot resume. `check` may be NULL; it is called when the file
 * has HUB_HEAD_BYTES, and can stop the download. */
typedef int hub_check(const struct hub_file *file, int fd, const char *name, struct error *err);
int hub_download(struct hub *hub, const struct hub_file *file, int fd, const char *name, hub_check *check,
                 struct error *err);
/* The list of the repository's files, which not every mirror offers; else NULL. The caller releases it. */
enum hub_outcome hub_list(struct hub *hub, const struct hub_repo *repo, json_t **entries, struct error *err);

#endif
