/* The hub's protocol, on libcurl. Redirects are followed here rather than by libcurl, because a file's hash
 * stands on the redirect, and the token must go no further than the endpoint. */
#include "hub.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "engine.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define MAX_REDIRECTS 10
#define CONNECT_TIMEOUT_S 15L
#define STALL_TIMEOUT_S 120L /* a caching mirror may be silent while it fetches the file itself */
#define FIRST_DELAY_MS 500
#define MAX_DELAY_MS 60000
#define MAX_ORIGIN 320

struct hub {
    CURL *curl;
    char *endpoint;          /* with no slash at its end */
    char origin[MAX_ORIGIN]; /* its scheme://host:port */
    struct curl_slist *authorization;
    uint32_t n_retries;
    bool has_answered;
};

/* The headers of one answer; a number that is absent is -1. */
struct answer {
    long status;
    int64_t length, linked_size, range_start, retry_after_s;
    char etag[80], linked_etag[80], commit[80], error_code[40];
};

/* One request, through all its redirects and retries. */
struct request {
    struct hub *hub;
    const char *url, *subject; /* the subject names it in messages */
    hub_sink *sink;            /* NULL: ask for the headers alone */
    void *context;
    uint64_t offset;   /* of the next byte */
    int64_t n_bytes;   /* of the whole file, or -1 */
    struct error *err; /* ERR_BUSY marks a failure that may pass */
    bool sink_failed, has_body, from_endpoint;
    struct answer last;
    struct answer told; /* what was said of the file, on any step */
};

bool hub_is_hash(const char *text, size_t n_digits)
{
    return strlen(text) == n_digits && strspn(text, "0123456789abcdefABCDEF") == n_digits;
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

static int read_token(struct hub *hub, struct error *err)
{
    char header[1024], *token = read_variable("HF_TOKEN", "");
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

static void copy_header(const char *line, const char *name, char *value, size_t size)
{
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return;
    const char *start = line + length + 1 + strspn(line + length + 1, " \t");
    if (strncmp(start, "W/", 2) == 0)
        start += 2;
    start += *start == '"';
    snprintf(value, size, "%.*s", (int)strcspn(start, "\"\r\n"), start);
}

static void number_header(const char *line, const char *name, int64_t *value)
{
    char text[64] = "";
    copy_header(line, name, text, sizeof text);
    const char *digits = strncmp(text, "bytes ", 6) == 0 ? text + 6 : text;
    if (isdigit((unsigned char)*digits))
        *value = strtoll(digits, NULL, 10);
}

static struct answer empty_answer(void)
{
    return (struct answer){ .length = -1, .linked_size = -1, .range_start = -1, .retry_after_s = -1 };
}

static size_t on_header(char *data, size_t size, size_t n, void *context)
{
    struct answer *answer = &((struct request *)context)->last;
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)min_size(size * n, sizeof line - 1), data);
    if (strncmp(line, "HTTP/", 5) == 0) { /* a proxy's answer may come before the server's */
        *answer = empty_answer();
        answer->status = strtol(line + strcspn(line, " "), NULL, 10);
    }
    number_header(line, "Content-Length", &answer->length);
    number_header(line, "X-Linked-Size", &answer->linked_size);
    number_header(line, "Content-Range", &answer->range_start);
    number_header(line, "Retry-After", &answer->retry_after_s);
    copy_header(line, "ETag", answer->etag, sizeof answer->etag);
    copy_header(line, "X-Linked-Etag", answer->linked_etag, sizeof answer->linked_etag);
    copy_header(line, "X-Repo-Commit", answer->commit, sizeof answer->commit);
    copy_header(line, "X-Error-Code", answer->error_code, sizeof answer->error_code);
    return size * n;
}

static int take_body(struct request *request, const char *data, size_t n_bytes)
{
    if (!request->has_body && request->last.status == 200)
        request->offset = 0;
    else if (!request->has_body && request->last.range_start != (int64_t)request->offset)
        return error_set(request->err, ERR_IO, "%s: the server resumed at the wrong place", request->subject);
    request->has_body = true;
    if (request->n_bytes >= 0 && request->offset + n_bytes > (uint64_t)request->n_bytes)
        return error_set(request->err, ERR_IO,
                         "%s: the server sent more than the %" PRId64 " bytes announced", request->subject,
                         request->n_bytes);
    if (request->sink(request->context, request->offset, data, n_bytes, request->err) != 0)
        return -1;
    request->offset += n_bytes;
    return 0;
}

static size_t on_body(char *data, size_t size, size_t n, void *context)
{
    struct request *request = context;
    if (request->last.status == 200 || request->last.status == 206)
        request->sink_failed = take_body(request, data, size * n) != 0;
    return request->sink_failed ? 0 : size * n;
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
    if (!hub->curl)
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
    request->last = empty_answer();
    request->has_body = false;
    curl_easy_setopt(hub->curl, CURLOPT_URL, url);
    curl_easy_setopt(hub->curl, request->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(hub->curl, CURLOPT_RANGE, request->offset ? range : NULL);
    curl_easy_setopt(hub->curl, CURLOPT_HTTPHEADER, request->from_endpoint ? hub->authorization : NULL);
    curl_easy_setopt(hub->curl, CURLOPT_HEADERDATA, request);
    curl_easy_setopt(hub->curl, CURLOPT_WRITEDATA, request);
    CURLcode code = curl_easy_perform(hub->curl);
    hub->has_answered |= request->last.status != 0;
    if (request->sink_failed)
        return -1;
    return code == CURLE_OK ? 0 : describe_transfer_failure(request, code, origin);
}

/* A content network's ETag can look like a SHA-256 and be something else, so only the endpoint's counts. */
static void note_answer(struct answer *told, const struct answer *answer, bool from_endpoint)
{
    if (answer->linked_etag[0])
        memcpy(told->linked_etag, answer->linked_etag, sizeof told->linked_etag);
    if (answer->status == 200 && from_endpoint)
        memcpy(told->etag, answer->etag, sizeof told->etag);
    if (answer->commit[0])
        memcpy(told->commit, answer->commit, sizeof told->commit);
    if (answer->linked_size >= 0)
        told->linked_size = answer->linked_size;
}

/* Whether a redirect has said all that there is to know of a file, short of its content. */
static bool is_described(const struct answer *told)
{
    return told->linked_etag[0] && told->linked_size >= 0;
}

static int follow_redirects(struct request *request)
{
    char origin[MAX_ORIGIN];
    memcpy(origin, request->hub->origin, sizeof origin);
    request->told = empty_answer();
    char *url = (char *)request->url; /* libcurl copies it before it drops the one that it lent */
    for (int n_redirects = 0; n_redirects <= MAX_REDIRECTS; n_redirects++) {
        if (perform(request, url, origin) != 0)
            return -1;
        note_answer(&request->told, &request->last, request->from_endpoint);
        curl_easy_getinfo(request->hub->curl, CURLINFO_REDIRECT_URL, &url);
        if (!url || (!request->sink && is_described(&request->told)))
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
    const char *code = request->last.error_code, *advice;
    if (strcmp(code, "GatedRepo") == 0)
        advice = hub->authorization
                     ? "the model is gated: accept its licence on its page, as HF_TOKEN's owner"
                     : "the model is gated: accept its licence on its page, and set HF_TOKEN";
    else if (strcmp(code, "RevisionNotFound") == 0)
        advice = "there is no such revision";
    else if (request->last.status == 404 && strcmp(code, "RepoNotFound") != 0)
        advice = "there is no such file";
    else if (hub->authorization)
        advice = "the repository does not exist, is not served there, or is closed to HF_TOKEN";
    else
        advice = "the repository does not exist, is not served there, or needs HF_TOKEN";
    error_format(request->err, ERR_IO, "%s: %s (HTTP %ld from %s)", request->subject, advice,
                 request->last.status, hub->origin);
    bool no_entry = request->last.status == 404 && (!*code || strcmp(code, "EntryNotFound") == 0);
    return no_entry ? HUB_MISSING : HUB_REFUSED;
}

static enum hub_outcome attempt(struct request *request)
{
    if (follow_redirects(request) != 0)
        return HUB_FAILED;
    long status = request->last.status;
    if (status == 401 || status == 404 || (status == 403 && request->from_endpoint))
        return describe_refusal(request);
    bool stopped_at_redirect = status / 100 == 3 && !request->sink && is_described(&request->told);
    if (status != 200 && status != 206 && !stopped_at_redirect) {
        /* A content network refuses a signature that has expired; the next attempt gets a new one. */
        bool may_pass = status == 403 || status == 408 || status == 429 || status >= 500;
        return error_set(request->err, may_pass ? ERR_BUSY : ERR_IO, "%s: the server answered HTTP %ld",
                         request->subject, status);
    }
    if (request->n_bytes >= 0 && request->offset < (uint64_t)request->n_bytes)
        return error_set(request->err, ERR_BUSY, "%s: the transfer ended early", request->subject);
    return HUB_FOUND;
}

static void back_off(const struct request *request, uint32_t n_failures)
{
    size_t delay_ms = (size_t)FIRST_DELAY_MS << min_size(n_failures, 16);
    if (request->last.retry_after_s >= 0)
        delay_ms = 1000 * min_size((size_t)request->last.retry_after_s, MAX_DELAY_MS);
    delay_ms = min_size(delay_ms, MAX_DELAY_MS);
    fprintf(stderr, "%s; trying again in %.1f s\n", request->err->text, (double)delay_ms / 1e3);
    nanosleep(&(struct timespec){ (time_t)(delay_ms / 1000), (long)(delay_ms % 1000) * 1000000 }, NULL);
}

static enum hub_outcome send_request(struct request *request)
{
    uint64_t furthest = request->offset;
    for (uint32_t n_failures = 0;; n_failures++) {
        enum hub_outcome outcome = attempt(request);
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
    char revision[3 * HUB_MAX_NAME], file[3 * HUB_MAX_NAME], subject[2 * HUB_MAX_NAME + 1], *url;
    const char *endpoint = request->hub->endpoint;
    escape(revision, repo->revision, "-._~");
    int length =
        path ? asprintf(&url, "%s/%s/resolve/%s/%s", endpoint, repo->name, revision,
                        escape(file, path, "-._~/"))
             : asprintf(&url, "%s/api/models/%s/tree/%s?recursive=true", endpoint, repo->name, revision);
    if (length < 0)
        return error_set(request->err, ERR_MEMORY, "out of memory");
    snprintf(subject, sizeof subject, "%s/%s", repo->name, path ? path : "");
    request->url = url;
    request->subject = subject;
    enum hub_outcome outcome = send_request(request);
    request->url = request->subject = NULL;
    free(url);
    return outcome;
}

enum hub_outcome hub_find(struct hub *hub, struct hub_repo *repo, const char *path, struct hub_file *file,
                          struct error *err)
{
    *file = (struct hub_file){ .repo = repo };
    if (snprintf(file->path, sizeof file->path, "%s", path) >= (int)sizeof file->path)
        return error_set(err, ERR_INVALID, "a file name in %s is too long", repo->name);
    struct request request = { .hub = hub, .n_bytes = -1, .err = err };
    enum hub_outcome outcome = request_from(repo, path, &request);
    if (outcome != HUB_FOUND)
        return outcome;

    const struct answer *told = &request.told;
    const char *hash = told->linked_etag[0] ? told->linked_etag : told->etag;
    if (hub_is_hash(hash, SHA256_DIGITS) || hub_is_hash(hash, SHA1_DIGITS))
        memcpy(file->hash, hash, strlen(hash) + 1);
    file->n_bytes = told->linked_size >= 0 ? told->linked_size : request.last.length;
    if (hub_is_hash(told->commit, SHA1_DIGITS))
        memcpy(repo->revision, told->commit, SHA1_DIGITS + 1);
    return HUB_FOUND;
}

int hub_download(struct hub *hub, const struct hub_file *file, uint64_t offset, hub_sink *sink, void *context,
                 struct error *err)
{
    struct request request = {
        .hub = hub, .sink = sink, .context = context, .offset = offset, .n_bytes = file->n_bytes, .err = err
    };
    return request_from(file->repo, file->path, &request) == HUB_FOUND ? 0 : -1;
}

enum hub_outcome hub_list(struct hub *hub, const struct hub_repo *repo, hub_sink *sink, void *context,
                          struct error *err)
{
    struct request request = { .hub = hub, .sink = sink, .context = context, .n_bytes = -1, .err = err };
    return request_from(repo, NULL, &request);
}
