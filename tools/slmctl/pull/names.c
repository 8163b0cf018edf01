/* The short names, the other ways to name a model, and the search for a GGUF file in a repository. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "tools/slmctl/pull/pull.h"

#define GGUF_SUFFIX "-GGUF"
#define WITH_GGUF(repo) .checkpoint = (repo), .gguf_repos[0] = repo GGUF_SUFFIX

/* Microsoft's GGUF of Phi-3-mini is passed over: it is of an earlier release, and lacks the sliding window.
 * Qwen publishes the small Qwen3 models in Q8_0 alone. Granite 350M loses too much in four bits. A gated
 * model comes only from its makers, whose licence the user has to accept. */
static const struct short_name {
    const char *name, *checkpoint;
    const char *gguf_repos[PULL_MAX_SOURCES];
    const char *type; /* unless it is the usual one */
    bool is_gated;
} short_names[] = {
    { "granite4-350m", WITH_GGUF("ibm-granite/granite-4.0-350m"), .type = "q8_0" },
    { "qwen3.5-0.8b", .checkpoint = "Qwen/Qwen3.5-0.8B", { "unsloth/Qwen3.5-0.8B-GGUF" } },
    { "qwen3.5-2b", .checkpoint = "Qwen/Qwen3.5-2B", { "unsloth/Qwen3.5-2B-GGUF" } },
    { "qwen3.5-4b", .checkpoint = "Qwen/Qwen3.5-4B", { "unsloth/Qwen3.5-4B-GGUF" } },
    { "lfm3-1.7b", WITH_GGUF("LiquidAI/LFM3-1.7B") },
    { "minicpm5-1b", WITH_GGUF("openbmb/MiniCPM5-1B") },
    { "smollm3-3b", .checkpoint = "HuggingFaceTB/SmolLM3-3B", { "ggml-org/SmolLM3-3B-GGUF" } },
    { "qwen3-0.6b", WITH_GGUF("Qwen/Qwen3-0.6B"), .gguf_repos[1] = "unsloth/Qwen3-0.6B-GGUF" },
    { "qwen3-1.7b", WITH_GGUF("Qwen/Qwen3-1.7B"), .gguf_repos[1] = "unsloth/Qwen3-1.7B-GGUF" },
    { "qwen3-4b", WITH_GGUF("Qwen/Qwen3-4B") },
    { "qwen2.5-0.5b", WITH_GGUF("Qwen/Qwen2.5-0.5B-Instruct") },
    { "qwen2.5-1.5b", WITH_GGUF("Qwen/Qwen2.5-1.5B-Instruct") },
    { "qwen2.5-3b", WITH_GGUF("Qwen/Qwen2.5-3B-Instruct") },
    { "gemma4-e2b",
      .checkpoint = "google/gemma-4-E2B-it",
      { "google/gemma-4-E2B-it-qat-q4_0-gguf" },
      "q4_0" },
    { "gemma4-e4b",
      .checkpoint = "google/gemma-4-E4B-it",
      { "google/gemma-4-E4B-it-qat-q4_0-gguf" },
      "q4_0" },
    { "gemma3-270m", .checkpoint = "google/gemma-3-270m-it", .is_gated = true },
    { "gemma3-1b", .checkpoint = "google/gemma-3-1b-it", .is_gated = true },
    { "functiongemma-270m", .checkpoint = "google/functiongemma-270m-it", .is_gated = true },
    { "phi4-mini", .checkpoint = "microsoft/Phi-4-mini-instruct", { "unsloth/Phi-4-mini-instruct-GGUF" } },
    { "phi3-mini", .checkpoint = "microsoft/Phi-3-mini-4k-instruct" },
    { "lfm2.5-350m", WITH_GGUF("LiquidAI/LFM2.5-350M") },
    { "lfm2.5-1.2b", WITH_GGUF("LiquidAI/LFM2.5-1.2B-Instruct") },
    { "lfm2-350m", WITH_GGUF("LiquidAI/LFM2-350M") },
    { "lfm2-1.2b", WITH_GGUF("LiquidAI/LFM2-1.2B") },
    { "llama3.2-1b", .checkpoint = "meta-llama/Llama-3.2-1B-Instruct", .is_gated = true },
    { "llama3.2-3b", .checkpoint = "meta-llama/Llama-3.2-3B-Instruct", .is_gated = true },
    { "smollm2-135m", .checkpoint = "HuggingFaceTB/SmolLM2-135M-Instruct" },
    { "smollm2-360m", WITH_GGUF("HuggingFaceTB/SmolLM2-360M-Instruct") },
    { "minilm", .checkpoint = "sentence-transformers/all-MiniLM-L6-v2" },
    { "minilm-reranker", .checkpoint = "cross-encoder/ms-marco-MiniLM-L6-v2" },
};

void pull_print_short_names(void)
{
    for (size_t i = 0; i < COUNT_OF(short_names); i++) {
        const struct short_name *entry = &short_names[i];
        printf("%-20s%s%s%s\n", entry->name, entry->checkpoint,
               entry->is_gated ? "  (gated: needs HF_TOKEN)" : "",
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
            pull->usual_type = short_names[i].type;
            memcpy(pull->gguf_repos, short_names[i].gguf_repos, sizeof pull->gguf_repos);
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

/* Without the hub's site, in any of the spellings of model cards. */
static const char *skip_site(const char *name)
{
    static const char *const sites[] = { "huggingface.co/", "hf.co/" };
    const char *host = strncmp(name, "https://", strlen("https://")) == 0 ? name + strlen("https://") : name;
    for (size_t i = 0; i < COUNT_OF(sites); i++)
        if (strncasecmp(host, sites[i], strlen(sites[i])) == 0)
            return host + strlen(sites[i]);
    return name;
}

static int parse_path(struct pull *pull, const char *name, struct error *err)
{
    const char *path = skip_site(name);
    size_t n_owner = name_length(path);
    size_t n_repo = n_owner && path[n_owner] == '/' ? name_length(path + n_owner + 1) : 0;
    const char *file = n_repo ? path + n_owner + 1 + n_repo : path;
    if (!n_repo || (*file && *file != '/' && *file != ':') || strstr(file, "/../") ||
        strlen(path) >= HUB_MAX_NAME)
        return error_set(err, ERR_INVALID, "'%s' is neither owner/repo nor owner/repo/file", name);
    snprintf(pull->repo.name, sizeof pull->repo.name, "%.*s", (int)(file - path), path);
    if (*file == ':') {
        pull->tag = file + 1;
        return 0;
    }
    file += *file == '/';
    if (path != name)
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
    memset(pull->gguf_repos, 0, sizeof pull->gguf_repos); /* a revision belongs to one repository */
    return 0;
}

/* Publishers write either Model-1B-Q4_K_M.gguf or model-1b-q4_k_m.gguf. */
static enum hub_outcome guess_gguf(const struct pull *pull, struct hub_repo *repo, struct hub_file *file,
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

/* NULL unless the entry is a whole language model: no vision encoder, draft layer, or part of a split file.
 */
static const char *model_path(const json_t *entry)
{
    const char *path = json_string_value(json_object_get(entry, "path"));
    bool is_model = path && ends_with(path, ".gguf") && !strcasestr(path, "mmproj") &&
                    !strstr(path, "-of-0") && strncmp(basename(path), "mtp-", strlen("mtp-")) != 0;
    return is_model ? path : NULL;
}

/* As in "m-Q4_K_M.gguf", "m.q4_k_m.gguf" or "m_q4_0-it.gguf". */
static bool names_type(const char *name, const char *type)
{
    for (const char *at = name; (at = strcasestr(at, type)); at++)
        if ((at == name || strchr("-_.", at[-1])) && strspn(at + strlen(type), "-.") > 0)
            return true;
    return false;
}

static void describe_files(const json_t *entries, const char *type, const char *repo, struct error *err)
{
    char names[280] = "";
    for (size_t i = 0, n_bytes = 0; i < json_array_size(entries) && n_bytes < sizeof names; i++) {
        const char *path = model_path(json_array_get(entries, i));
        if (path)
            n_bytes += (size_t)snprintf(names + n_bytes, sizeof names - n_bytes, "%s %s",
                                        n_bytes ? "," : ". It has", path);
    }
    error_format(
        err, ERR_INVALID,
        "found neither safetensors weights nor a %s GGUF file in %s; check the name, choose another type "
        "with -q, or name the file: %s/FILE.gguf%s",
        type, repo, repo, names);
}

enum hub_outcome pull_find_gguf(const struct pull *pull, struct hub_repo *repo, struct hub_file *file,
                                struct error *err)
{
    enum hub_outcome outcome = guess_gguf(pull, repo, file, err);
    json_t *entries;
    if (outcome != HUB_MISSING || (outcome = hub_list(pull->hub, repo, &entries, err)) == HUB_FAILED)
        return outcome;
    const char *shortest = NULL;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *path = model_path(json_array_get(entries, i));
        if (path && names_type(basename(path), pull->type) && (!shortest || strlen(path) < strlen(shortest)))
            shortest = path;
    }
    outcome = shortest ? hub_find(pull->hub, repo, shortest, file, err) : HUB_MISSING;
    if (outcome == HUB_MISSING)
        describe_files(entries, pull->type, repo->name, err);
    json_decref(entries);
    return outcome;
}
