/* The hub's protocol, on libcurl. Redirects are followed here rather than by libcurl, because a file's hash
 * stands on the redirect, and the token must go no further than the endpoint. */
#include "hub.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "engine.h"
#include "tools/slmctl/cli.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define HEX_DIGITS "0123456789abcdefABCDEF"
#define MAX_REDIRECTS 10
#define CONNECT_TIMEOUT_S 15L
#define STALL_TIMEOUT_S 120L /* a caching mirror may be silent while it fetches the file itself */
#define FIRST_DELAY_MS 500
#define MAX_DELAY_MS 60000
#define MAX_ASKED_DELAY_S 300 /* the window of the hub's rate limits */
#define MAX_ORIGIN 320
#define MAX_LISTING_BYTES (8 * MIB)
#define MAX_LISTING_PAGES 32
#define MAX_HEADER_BYTES 2048
#define TERMINAL_PERIOD_MS 200
#define LOG_PERIOD_MS 5000

struct hub {
    CURL *curl;
    char *endpoint;          /* with no slash at its end */
    char origin[MAX_ORIGIN]; /* its scheme://host:port */
    struct curl_slist *authorization;
    json_t *headers; /* of the last answer, by their names in lower case */
    uint32_t n_retries;
    bool has_answered;
};

/* One request, through all its redirects and retries. */
struct request {
    struct hub *hub;
    char subject[2 * HUB_MAX_NAME + 1]; /* names it in messages */
    struct error *err;                  /* ERR_BUSY marks a failure that may pass */
    long status;                        /* of the last answer */
    bool from_endpoint;
    /* What was said of the file, on any step. A size that is not known is -1. */
    char hash[SHA256_DIGITS + 1], commit[SHA1_DIGITS + 1];
    int64_t n_bytes;
    /* The body. */
    int fd;           /* -1: ask for the headers alone */
    const char *name; /* of fd */
    uint64_t offset, max_bytes, n_received;
    hub_check *check; /* NULL once it has been called */
    const struct hub_file *file;
    bool has_body, has_failed;
    double started_ms, shown_ms;
};

bool hub_is_hash(const char *text, size_t n_digits)
{
    return strlen(text) == n_digits && strspn(text, HEX_DIGITS) == n_digits;
}

/* False unless the URL is an http or https one. */
static bool origin_of(const char *url, char origin[MAX_ORIGIN])
{
    CURLU *parsed = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool valid = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
                 !curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) &&
                 !curl_url_get(parsed, CURLUPART_HOST, &host, 0) &&
                 !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
                 (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
                 snprintf(origin, MAX_ORIGIN, "%s://%s:%s", scheme, host, port) < MAX_ORIGIN;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return valid;
}

/* A variable without the blanks around it, which a file saved on Windows leaves. The caller frees it. */
static char *read_variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    value = value ? value + strspn(value, " \t\r\n") : "";
    size_t length = strlen(value);
    while (length && isspace((unsigned char)value[length - 1]))
        length--;
    return length ? strndup(value, length) : strdup(fallback);
}

static int read_endpoint(struct hub *hub, struct error *err)
{
    hub->endpoint = read_variable("HF_ENDPOINT", DEFAULT_ENDPOINT);
    if (!hub->endpoint)
        return error_set(err, ERR_MEMORY, "out of memory");
    if (!origin_of(hub->endpoint, hub->origin))
        return error_set(err, ERR_INVALID, "HF_ENDPOINT must be an address such as " DEFAULT_ENDPOINT);
    for (size_t n = strlen(hub->endpoint); hub->endpoint[n - 1] == '/'; n--)
        hub->endpoint[n - 1] = '\0';
    return 0;
}

/* What `hf auth login` has saved, or "". The caller frees it. */
static char *read_token_file(void)
{
    static const char *const places[][2] = { { "HF_TOKEN_PATH", "" },
                                             { "HF_HOME", "/token" },
                                             { "XDG_CACHE_HOME", "/huggingface/token" },
                                             { "HOME", "/.cache/huggingface/token" } };
    char path[PATH_MAX] = "", token[512] = "";
    for (size_t i = 0; i < COUNT_OF(places) && !*path; i++) {
        const char *start = getenv(places[i][0]);
        if (start && *start)
            snprintf(path, sizeof path, "%s%s", start, places[i][1]);
    }
    FILE *file = fopen(path, "re");
    bool has_token = file && fscanf(file, "%511s", token) == 1;
    if (file)
        fclose(file);
    return strdup(has_token ? token : "");
}

static int read_token(struct hub *hub, struct error *err)
{
    char header[1024], *token = read_variable("HF_TOKEN", "");
    if (token && !*token) {
        free(token);
        token = read_token_file();
    }
    int status = 0;
    if (!token)
        return error_set(err, ERR_MEMORY, "out of memory");
    if (strpbrk(token, " \t\r\n") ||
        snprintf(header, sizeof header, "Authorization: Bearer %s", token) >= (int)sizeof header)
        status = error_set(err, ERR_INVALID, "HF_TOKEN must hold one token and nothing else");
    else if (*token)
        hub->authorization = curl_slist_append(NULL, header);
    free(token);
    return status;
}

/* libcurl has a function that looks up headers, but only in releases later than Ubuntu 22.04's. */
static size_t on_header(char *data, size_t size, size_t n, void *context)
{
    struct request *request = context;
    char line[MAX_HEADER_BYTES], name[32], value[sizeof line];
    snprintf(line, sizeof line, "%.*s", (int)min_size(size * n, sizeof line - 1), data);
    if (strncmp(line, "HTTP/", 5) == 0) { /* a proxy's answer may come before the server's */
        json_object_clear(request->hub->headers);
        request->status = strtol(line + strcspn(line, " "), NULL, 10);
    } else if (sscanf(line, "%31[^:]: %2047[^\r\n]", name, value) == 2) {
        for (char *c = name; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        json_object_set_new(request->hub->headers, name, json_string(value));
    }
    return size * n;
}

/* "" if it is absent. */
static const char *header(const struct request *request, const char *name)
{
    const char *value = json_string_value(json_object_get(request->hub->headers, name));
    return value ? value : "";
}

/* The first number in it, or -1. */
static int64_t header_number(const struct request *request, const char *name)
{
    const char *text = header(request, name), *digits = strncmp(text, "bytes ", 6) == 0 ? text + 6 : text;
    return isdigit((unsigned char)*digits) ? strtoll(digits, NULL, 10) : -1;
}

/* Copies the header, without an ETag's quotes, if it is a hash of that length. */
static void take_hash(const struct request *request, const char *name, size_t n_digits, char *hash)
{
    const char *text = header(request, name);
    text += strspn(text, "W/\"");
    if (strspn(text, HEX_DIGITS) == n_digits && strcspn(text, "\"") == n_digits)
        snprintf(hash, n_digits + 1, "%s", text);
}

/* A terminal gets one line that is drawn over; a log gets a new line now and then. */
static void show_progress(struct request *request, bool is_last)
{
    bool on_terminal = isatty(STDERR_FILENO);
    double now_ms = monotonic_ms(), done = (double)request->offset, total = (double)request->n_bytes;
    if (fmax(done, total) < MIB ||
        (!is_last && now_ms - request->shown_ms < (on_terminal ? TERMINAL_PERIOD_MS : LOG_PERIOD_MS)))
        return;
    request->shown_ms = now_ms;
    cli_put_name(basename(request->subject), stderr);
    fprintf(stderr, ": %.1f", done / MIB);
    if (total > 0)
        fprintf(stderr, " of %.1f MiB (%.0f%%)", total / MIB, 100 * done / total);
    else
        fputs(" MiB", stderr);
    double rate = (double)request->n_received / (now_ms - request->started_ms + 1) * 1e3;
    fprintf(stderr, ", %.1f MiB/s%s%c", rate / MIB, on_terminal ? "\033[K" : "",
            on_terminal && !is_last ? '\r' : '\n');
}

static int take_body(struct request *request, const char *data, size_t n_bytes)
{
    bool starts_over = !request->has_body && request->status == 200;
    if (starts_over)
        request->offset = 0;
    else if (!request->has_body && header_number(request, "content-range") != (int64_t)request->offset)
        return error_set(request->err, ERR_IO, "%s: the server resumed at the wrong place", request->subject);
    request->has_body = true;
    if (request->offset + n_bytes > request->max_bytes)
        return error_set(request->err, ERR_IO, "%s: the server sent more than %" PRIu64 " bytes",
                         request->subject, request->max_bytes);
    ssize_t n = starts_over ? ftruncate(request->fd, 0) : 0;
    while (n >= 0 && n_bytes > 0 && (n = pwrite(request->fd, data, n_bytes, (off_t)request->offset)) >= 0) {
        data += n;
        n_bytes -= (size_t)n;
        request->offset += (size_t)n;
        request->n_received += (size_t)n;
    }
    if (n < 0)
        return error_set(request->err, ERR_IO, "cannot write to %s: %s", request->name, strerror(errno));
    show_progress(request, false);
    hub_check *check = request->check;
    if (!check || request->offset < HUB_HEAD_BYTES)
        return 0;
    request->check = NULL;
    return check(request->file, request->fd, request->name, request->err);
}

static size_t on_body(char *data, size_t size, size_t n, void *context)
{
    struct request *request = context;
    if (request->status == 200 || request->status == 206)
        request->has_failed = take_body(request, data, size * n) != 0;
    return request->has_failed ? 0 : size * n;
}

static void set_lasting_options(CURL *curl)
{
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "slmctl/" SLM_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity"); /* sizes and ranges count the file's bytes */
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    /* libcurl reads the proxy variables by itself, but not these, which an inspecting proxy calls for. */
    const char *bundle = getenv("CURL_CA_BUNDLE");
    if (!bundle || !*bundle)
        bundle = getenv("SSL_CERT_FILE");
    if (bundle && *bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
}

int hub_open(struct hub **out, uint32_t n_retries, struct error *err)
{
    struct hub *hub = *out = calloc(1, sizeof *hub);
    if (!hub)
        return error_set(err, ERR_MEMORY, "out of memory");
    hub->n_retries = n_retries;
    hub->curl = curl_easy_init();
    hub->headers = json_object();
    if (!hub->curl || !hub->headers)
        return error_set(err, ERR_IO, "cannot start libcurl");
    set_lasting_options(hub->curl);
    return read_endpoint(hub, err) != 0 ? -1 : read_token(hub, err);
}

void hub_close(struct hub *hub)
{
    if (!hub)
        return;
    curl_easy_cleanup(hub->curl);
    curl_slist_free_all(hub->authorization);
    json_decref(hub->headers);
    free(hub->endpoint);
    free(hub);
}

/* Names the origin alone: the rest of a content network's URL is a signed secret. */
static int describe_transfer_failure(struct request *request, CURLcode code, const char *origin)
{
    const char *cause = curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return error_set(request->err, ERR_IO, "cannot trust %s: %s; check the clock, or set SSL_CERT_FILE",
                         origin, cause);
    /* With no network at all, waiting and trying again would only put off the news. */
    bool unreachable = code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
                       code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT;
    if (unreachable && !request->hub->has_answered)
        return error_set(request->err, ERR_IO,
                         "cannot reach %s: %s. Check the network, https_proxy and HF_ENDPOINT, or pull the "
                         "model on another machine and copy the file here",
                         origin, cause);
    return error_set(request->err, ERR_BUSY, "%s: the transfer from %s broke: %s", request->subject, origin,
                     cause);
}

static int perform(struct request *request, const char *url, const char *origin)
{
    struct hub *hub = request->hub;
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", request->offset);
    request->from_endpoint = strcasecmp(origin, hub->origin) == 0;
    request->status = 0;
    json_object_clear(hub->headers);
    request->has_body = false;
    curl_easy_setopt(hub->curl, CURLOPT_URL, url);
    curl_easy_setopt(hub->curl, request->fd >= 0 ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(hub->curl, CURLOPT_RANGE, request->offset ? range : NULL);
    curl_easy_setopt(hub->curl, CURLOPT_HTTPHEADER, request->from_endpoint ? hub->authorization : NULL);
    curl_easy_setopt(hub->curl, CURLOPT_HEADERDATA, request);
    curl_easy_setopt(hub->curl, CURLOPT_WRITEDATA, request);
    CURLcode code = curl_easy_perform(hub->curl);
    hub->has_answered |= request->status != 0;
    if (request->has_failed)
        return -1;
    return code == CURLE_OK ? 0 : describe_transfer_failure(request, code, origin);
}

/* Notes what the last answer says of the file, and returns whether that is all there is to know. A content
 * network's ETag can look like a SHA-256 and be something else, so only the endpoint's counts. */
static bool note_description(struct request *request)
{
    bool is_own = request->status == 200 && request->from_endpoint && !request->hash[0];
    const char *etag = is_own && !*header(request, "x-linked-etag") ? "etag" : "x-linked-etag";
    take_hash(request, etag, SHA256_DIGITS, request->hash);
    take_hash(request, etag, SHA1_DIGITS, request->hash);
    take_hash(request, "x-repo-commit", SHA1_DIGITS, request->commit);
    if (request->n_bytes < 0)
        request->n_bytes = header_number(request, "x-linked-size");
    if (request->n_bytes < 0 && request->status == 200)
        request->n_bytes = header_number(request, "content-length");
    return request->hash[0] && request->n_bytes >= 0;
}

static int follow_redirects(struct request *request, const char *url)
{
    char origin[MAX_ORIGIN];
    memcpy(origin, request->hub->origin, sizeof origin);
    for (int n_redirects = 0; n_redirects <= MAX_REDIRECTS; n_redirects++) {
        if (perform(request, url, origin) != 0)
            return -1;
        if (request->fd < 0 && request->status < 400 && note_description(request))
            request->status = 200; /* the content network need not be asked */
        /* libcurl copies the next address before it drops the one that it lent. */
        curl_easy_getinfo(request->hub->curl, CURLINFO_REDIRECT_URL, (char **)&url);
        if (!url || request->status == 200)
            return 0;
        bool was_secure = strncmp(origin, "https:", 6) == 0;
        if (!origin_of(url, origin) || (was_secure && strncmp(origin, "https:", 6) != 0))
            return error_set(request->err, ERR_IO, "%s: refused a redirect to an address that is not https",
                             request->subject);
    }
    return error_set(request->err, ERR_IO, "%s: too many redirects", request->subject);
}

static enum hub_outcome describe_refusal(const struct request *request)
{
    const struct hub *hub = request->hub;
    const char *code = header(request, "x-error-code"), *advice;
    if (strcmp(code, "GatedRepo") == 0)
        advice = hub->authorization
                     ? "the model is gated: accept its licence on its page, as HF_TOKEN's owner"
                     : "the model is gated: accept its licence on its page, and set HF_TOKEN";
    else if (strcmp(code, "RevisionNotFound") == 0)
        advice = "there is no such revision";
    else if (request->status == 404 && strcmp(code, "RepoNotFound") != 0)
        advice = "there is no such file";
    else if (hub->authorization)
        advice = "the repository does not exist, is not served there, or is closed to HF_TOKEN";
    else
        advice = "the repository does not exist, is not served there, or needs HF_TOKEN";
    const char *message = request->status == 404 ? "" : header(request, "x-error-message");
    error_format(request->err, ERR_IO, "%s: %s (HTTP %ld from %s%s%.200s)", request->subject, advice,
                 request->status, hub->origin, *message ? ": " : "", message);
    bool no_entry = request->status == 404 && (!*code || strcmp(code, "EntryNotFound") == 0);
    return no_entry ? HUB_MISSING : HUB_REFUSED;
}

static enum hub_outcome attempt(struct request *request, const char *url)
{
    if (follow_redirects(request, url) != 0)
        return HUB_FAILED;
    long status = request->status;
    if (status == 401 || status == 404 || (status == 403 && request->from_endpoint))
        return describe_refusal(request);
    if (status != 200 && status != 206) {
        /* A content network refuses a signature that has expired; the next attempt gets a new one. */
        bool may_pass = status == 403 || status == 408 || status == 429 || status >= 500;
        return error_set(request->err, may_pass ? ERR_BUSY : ERR_IO, "%s: the server answered HTTP %ld",
                         request->subject, status);
    }
    if (request->fd >= 0 && request->n_bytes >= 0 && request->offset < (uint64_t)request->n_bytes)
        return error_set(request->err, ERR_BUSY, "%s: the transfer ended early", request->subject);
    return HUB_FOUND;
}

static void back_off(const struct request *request, uint32_t n_failures)
{
    size_t delay_ms = min_size((size_t)FIRST_DELAY_MS << min_size(n_failures, 16), MAX_DELAY_MS);
    int64_t asked_s = header_number(request, "retry-after");
    const char *reset = strstr(header(request, "ratelimit"), ";t="); /* "api";r=0;t=55 */
    if (asked_s < 0 && reset && request->status == 429)
        asked_s = strtoll(reset + strlen(";t="), NULL, 10);
    if (asked_s >= 0)
        delay_ms = 1000 * min_size((size_t)asked_s, MAX_ASKED_DELAY_S);
    cli_remark("%s; trying again in %.1f s", request->err->text, (double)delay_ms / 1e3);
    nanosleep(&(struct timespec){ (time_t)(delay_ms / 1000), (long)(delay_ms % 1000) * 1000000 }, NULL);
}

static enum hub_outcome send_request(struct request *request, const char *url)
{
    uint64_t furthest = request->offset;
    for (uint32_t n_failures = 0;; n_failures++) {
        enum hub_outcome outcome = attempt(request, url);
        if (request->offset > furthest) { /* a poor link that makes headway is never given up on */
            furthest = request->offset;
            n_failures = 0;
        }
        if (outcome != HUB_FAILED || request->err->code != ERR_BUSY || n_failures >= request->hub->n_retries)
            return outcome;
        back_off(request, n_failures);
    }
}

/* `escaped` has room for three times the text. */
static char *escape(char *escaped, const char *text, const char *kept)
{
    char *end = escaped;
    for (; *text; text++)
        end += sprintf(end, isalnum((unsigned char)*text) || strchr(kept, *text) ? "%c" : "%%%02X",
                       (unsigned char)*text);
    *end = '\0';
    return escaped;
}

/* Requests a file of the repository, or with no path its listing. */
static enum hub_outcome request_from(const struct hub_repo *repo, const char *path, struct request *request)
{
    char revision[3 * HUB_MAX_NAME], file[3 * HUB_MAX_NAME], *url;
    const char *endpoint = request->hub->endpoint;
    escape(revision, repo->revision, "-._~");
    int length =
        path ? asprintf(&url, "%s/%s/resolve/%s/%s", endpoint, repo->name, revision,
                        escape(file, path, "-._~/"))
             : asprintf(&url, "%s/api/models/%s/tree/%s?recursive=true", endpoint, repo->name, revision);
    if (length < 0)
        return error_set(request->err, ERR_MEMORY, "out of memory");
    snprintf(request->subject, sizeof request->subject, "%s/%s", repo->name, path ? path : "");
    request->started_ms = request->shown_ms = monotonic_ms();
    enum hub_outcome outcome = send_request(request, url);
    free(url);
    return outcome;
}

enum hub_outcome hub_find(struct hub *hub, struct hub_repo *repo, const char *path, struct hub_file *file,
                          struct error *err)
{
    *file = (struct hub_file){ .repo = repo };
    if (snprintf(file->path, sizeof file->path, "%s", path) >= (int)sizeof file->path)
        return error_set(err, ERR_INVALID, "a file name in %s is too long", repo->name);
    struct request request = { .hub = hub, .err = err, .n_bytes = -1, .fd = -1 };
    enum hub_outcome outcome = request_from(repo, path, &request);
    memcpy(file->hash, request.hash, sizeof file->hash);
    file->n_bytes = request.n_bytes;
    if (outcome == HUB_FOUND && request.commit[0])
        memcpy(repo->revision, request.commit, sizeof request.commit);
    return outcome;
}

int hub_download(struct hub *hub, const struct hub_file *file, int fd, const char *name, hub_check *check,
                 struct error *err)
{
    struct request request = {
        .hub = hub, .err = err, .n_bytes = file->n_bytes, .fd = fd, .name = name, .check = check, .file = file
    };
    request.offset = (uint64_t)lseek(fd, 0, SEEK_END);
    request.max_bytes = file->n_bytes < 0 ? UINT64_MAX : (uint64_t)file->n_bytes;
    enum hub_outcome outcome = request_from(file->repo, file->path, &request);
    show_progress(&request, true);
    return outcome == HUB_FOUND ? 0 : -1;
}

/* From the header `Link: <URL>; rel="next"`, if that stays at the endpoint. */
static bool find_next_page(const struct request *request, char url[MAX_HEADER_BYTES])
{
    const char *links = header(request, "link"), *next = strstr(links, "rel=\"next\"");
    const char *start = next ? memrchr(links, '<', (size_t)(next - links)) : NULL;
    char origin[MAX_ORIGIN];
    return start && sscanf(start, "<%2047[^>]", url) == 1 && origin_of(url, origin) &&
           strcasecmp(origin, request->hub->origin) == 0;
}

enum hub_outcome hub_list(struct hub *hub, const struct hub_repo *repo, json_t **entries, struct error *err)
{
    struct request request = {
        .hub = hub, .err = err, .n_bytes = -1, .name = "memory", .max_bytes = MAX_LISTING_BYTES
    };
    if ((request.fd = memfd_create("listing", MFD_CLOEXEC)) < 0)
        return error_set(err, ERR_MEMORY, "out of memory");
    enum hub_outcome outcome = request_from(repo, NULL, &request);
    *entries = outcome == HUB_FOUND ? json_loadfd(request.fd, 0, NULL) : NULL;
    char url[MAX_HEADER_BYTES];
    for (int i = 1; i < MAX_LISTING_PAGES && outcome == HUB_FOUND && find_next_page(&request, url); i++) {
        request.offset = (uint64_t)lseek(request.fd, 0, SEEK_SET);
        outcome = send_request(&request, url);
        json_t *page = outcome == HUB_FOUND ? json_loadfd(request.fd, 0, NULL) : NULL;
        json_array_extend(*entries, page);
        json_decref(page);
    }
    if (outcome != HUB_FOUND) {
        json_decref(*entries);
        *entries = NULL;
    }
    close(request.fd);
    return outcome;
}
