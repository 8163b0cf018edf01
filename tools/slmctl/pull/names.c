/* The short names, the other ways to name a model, and the search for a GGUF file in a repository. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "tools/slmctl/pull/pull.h"

#define SITE "https://huggingface.co/"
#define GGUF_SUFFIX "-GGUF"

enum trait { HAS_GGUF = 1, GATED = 2 };

/* Microsoft's GGUF of Phi-3-mini is passed over: it is of an earlier release, and lacks the sliding window.
 */
static const struct short_name {
    const char *name, *checkpoint;
    unsigned traits;
} short_names[] = {
    { "qwen3-0.6b", "Qwen/Qwen3-0.6B", HAS_GGUF },
    { "qwen3-1.7b", "Qwen/Qwen3-1.7B", HAS_GGUF },
    { "qwen3-4b", "Qwen/Qwen3-4B", HAS_GGUF },
    { "qwen2.5-0.5b", "Qwen/Qwen2.5-0.5B-Instruct", HAS_GGUF },
    { "qwen2.5-1.5b", "Qwen/Qwen2.5-1.5B-Instruct", HAS_GGUF },
    { "qwen2.5-3b", "Qwen/Qwen2.5-3B-Instruct", HAS_GGUF },
    { "gemma4-e2b", "google/gemma-4-E2B-it", 0 },
    { "gemma4-e4b", "google/gemma-4-E4B-it", 0 },
    { "gemma3-270m", "google/gemma-3-270m-it", GATED },
    { "gemma3-1b", "google/gemma-3-1b-it", GATED },
    { "functiongemma-270m", "google/functiongemma-270m-it", GATED },
    { "phi4-mini", "microsoft/Phi-4-mini-instruct", 0 },
    { "phi3-mini", "microsoft/Phi-3-mini-4k-instruct", 0 },
    { "lfm2.5-350m", "LiquidAI/LFM2.5-350M", HAS_GGUF },
    { "lfm2.5-1.2b", "LiquidAI/LFM2.5-1.2B-Instruct", HAS_GGUF },
    { "lfm2-350m", "LiquidAI/LFM2-350M", HAS_GGUF },
    { "lfm2-1.2b", "LiquidAI/LFM2-1.2B", HAS_GGUF },
    { "llama3.2-1b", "meta-llama/Llama-3.2-1B-Instruct", GATED },
    { "llama3.2-3b", "meta-llama/Llama-3.2-3B-Instruct", GATED },
    { "smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct", 0 },
    { "smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct", HAS_GGUF },
    { "minilm", "sentence-transformers/all-MiniLM-L6-v2", 0 },
    { "minilm-reranker", "cross-encoder/ms-marco-MiniLM-L6-v2", 0 },
};

void pull_print_short_names(void)
{
    for (size_t i = 0; i < COUNT_OF(short_names); i++) {
        const struct short_name *entry = &short_names[i];
        printf("%-20s%s%s%s\n", entry->name, entry->checkpoint,
               entry->traits & GATED ? "  (gated: needs HF_TOKEN)" : "",
               strcmp(entry->name, PULL_DEFAULT_NAME) == 0 ? "  (default)" : "");
    }
}

/* Ignores case and punctuation, so that "Gemma-4-E2B" and "qwen3:0.6b" are understood. */
static bool is_same_name(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, "-_: ");
        b += strspn(b, "-_: ");
        if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return !*a && !*b;
    }
}

static int parse_short_name(struct pull *pull, const char *name, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(short_names); i++) {
        if (is_same_name(name, short_names[i].name)) {
            pull->short_name = short_names[i].name;
            pull->has_gguf_sibling = short_names[i].traits & HAS_GGUF;
            snprintf(pull->repo.name, sizeof pull->repo.name, "%s", short_names[i].checkpoint);
            return 0;
        }
    }
    return error_set(err, ERR_INVALID,
                     "unknown model '%s'; give owner/repo, or a name from 'slmctl pull --list'", name);
}

/* The length of the owner's or repository's name at the start of `text`; 0 if there is none. */
static size_t name_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (length && text[length] && strchr("-_.", text[length])))
        length++;
    return length;
}

/* On the site, a revision stands between the repository and the file: "blob/main/". */
static const char *take_revision(struct hub_repo *repo, const char *path)
{
    if (strncmp(path, "blob/", 5) != 0 && strncmp(path, "tree/", 5) != 0 && strncmp(path, "resolve/", 8) != 0)
        return path;
    path = strchr(path, '/') + 1;
    size_t length = strcspn(path, "/?");
    snprintf(repo->revision, sizeof repo->revision, "%.*s", (int)length, path);
    return path + length + (path[length] == '/');
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcasecmp(text + strlen(text) - strlen(end), end) == 0;
}

static int parse_path(struct pull *pull, const char *name, struct error *err)
{
    bool is_address = strncmp(name, SITE, strlen(SITE)) == 0;
    const char *path = is_address ? name + strlen(SITE) : name;
    size_t n_owner = name_length(path);
    size_t n_repo = n_owner && path[n_owner] == '/' ? name_length(path + n_owner + 1) : 0;
    const char *file = n_repo ? path + n_owner + 1 + n_repo : path;
    if (!n_repo || (*file && *file != '/') || strstr(file, "/../") || strlen(path) >= HUB_MAX_NAME)
        return error_set(err, ERR_INVALID, "'%s' is neither owner/repo nor owner/repo/file", name);
    snprintf(pull->repo.name, sizeof pull->repo.name, "%.*s", (int)(file - path), path);
    file += *file == '/';
    if (is_address)
        file = take_revision(&pull->repo, file);
    snprintf(pull->file, sizeof pull->file, "%.*s", (int)strcspn(file, "?"), file);
    if (pull->file[0] && !ends_with(pull->file, ".gguf"))
        return error_set(err, ERR_INVALID, "%s is not a GGUF file; to convert a checkpoint, pull %s",
                         pull->file, pull->repo.name);
    return 0;
}

int pull_parse_name(struct pull *pull, const char *name, const char *revision, struct error *err)
{
    pull->repo = (struct hub_repo){ .revision = "main" };
    if ((strchr(name, '/') ? parse_path(pull, name, err) : parse_short_name(pull, name, err)) != 0)
        return -1;
    if (!revision)
        return 0;
    if (!*revision || strlen(revision) >= sizeof pull->repo.revision)
        return error_set(err, ERR_INVALID, "--revision takes a branch, a tag or a commit");
    snprintf(pull->repo.revision, sizeof pull->repo.revision, "%s", revision);
    pull->has_gguf_sibling = false; /* a revision belongs to one repository */
    return 0;
}

/* Publishers write either Model-1B-Q4_K_M.gguf or model-1b-q4_k_m.gguf. */
enum hub_outcome pull_guess_gguf(const struct pull *pull, struct hub_repo *repo, struct hub_file *file,
                                 struct error *err)
{
    const char *model = strchr(repo->name, '/') + 1;
    size_t n_model = strlen(model) - (ends_with(model, GGUF_SUFFIX) ? strlen(GGUF_SUFFIX) : 0);
    char name[2 * HUB_MAX_NAME];
    snprintf(name, sizeof name, "%.*s-%s.gguf", (int)n_model, model, pull->type);
    for (char *c = name + n_model; *c != '.'; c++)
        *c = (char)toupper((unsigned char)*c);
    enum hub_outcome outcome = hub_find(pull->hub, repo, name, file, err);
    if (outcome != HUB_MISSING)
        return outcome;
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return hub_find(pull->hub, repo, name, file, err);
}

/* The shortest path that ends in the type, as "m-Q4_K_M.gguf" or "m.q4_k_m.gguf"; or NULL. */
static const char *pick_file(const json_t *entries, const char *type)
{
    char ending[HUB_MAX_NAME];
    size_t n_ending = (size_t)snprintf(ending, sizeof ending, "%s.gguf", type);
    const char *best = NULL;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *path = json_string_value(json_object_get(json_array_get(entries, i), "path"));
        if (!path || !ends_with(path, ending) || strcasestr(path, "mmproj"))
            continue;
        size_t length = strlen(path);
        bool is_whole_word = length == n_ending || strchr("-_./", path[length - n_ending - 1]);
        if (is_whole_word && (!best || length < strlen(best)))
            best = path;
    }
    return best;
}

enum hub_outcome pull_search_gguf(struct pull *pull, struct hub_file *file, struct error *err)
{
    json_t *entries;
    if (hub_list(pull->hub, &pull->repo, &entries, err) == HUB_FAILED)
        return HUB_FAILED;
    const char *path = pick_file(entries, pull->type);
    enum hub_outcome outcome = path ? hub_find(pull->hub, &pull->repo, path, file, err) : HUB_MISSING;
    json_decref(entries);
    return outcome;
}
