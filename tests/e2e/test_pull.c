/* slmctl pull against two servers on loopback, one playing the hub and one its content network. */
#include <fcntl.h>
#include <glob.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/http.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define WRONG_HASH "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
#define NAME "acme/pump/m.gguf"
#define AT_MAIN "/acme/pump/resolve/main/m.gguf"
#define AT_COMMIT "/acme/pump/resolve/" COMMIT "/m.gguf"
#define SIGNED "/blob?signature=s3cret"
#define FIXTURE "tests/fixtures/qwen3"
#define N_MODEL 2000000

static struct http_server *hub, *network;
static char model[N_MODEL];
static const char *model_hash, *directory, *output, *partial;

static char *hash_by(const char *program, const char *data, size_t n_bytes, bool as_git_blob)
{
    const char *path = support_scratch("hashed");
    support_write_file(path, data, n_bytes);
    const char *prefix = as_git_blob ? support_format("printf 'blob %zu\\0';", n_bytes) : "";
    char *hash = support_run("(%s cat %s) | %s", prefix, path, program).out;
    hash[strcspn(hash, " ")] = '\0';
    return hash;
}

static int start_servers(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t i = 0; i < N_MODEL; i++)
        model[i] = (char)(i < 4 ? (uint32_t) "GGUF"[i] : support_random(&seed));
    model_hash = hash_by("sha256sum", model, N_MODEL, false);
    directory = support_scratch("models");
    output = support_format("%s/out.gguf", directory);
    partial = support_format("%s.part", output);
    hub = http_start();
    network = http_start();
    return 0;
}

static int stop_servers(void **state)
{
    (void)state;
    http_stop(hub);
    http_stop(network);
    return 0;
}

static int start_afresh(void **state)
{
    (void)state;
    http_reset(hub);
    http_reset(network);
    return support_run("rm -rf %s && mkdir %s", directory, directory).status;
}

/* With an environment of its own, so that no real token, proxy or installed service takes part. */
static struct support_result pull_with(const char *variables, const char *arguments)
{
    return support_run("env -i SLMD_STATE_DIR= HF_ENDPOINT=%s %s %s pull %s", http_url(hub), variables,
                       support_program("slmctl"), arguments);
}

static struct support_result pull(const char *arguments)
{
    return pull_with("", support_format("-o %s %s", output, arguments));
}

static void assert_file_holds(const char *path, const char *data, size_t n_bytes)
{
    size_t n_found;
    const char *found = support_read_file(path, &n_found);
    assert_int_equal(n_found, n_bytes);
    assert_true(memcmp(found, data, n_bytes) == 0);
}

static void assert_succeeded(struct support_result result, const char *path)
{
    if (result.status != 0)
        fail_msg("%s", result.err);
    assert_string_equal(result.out, support_format("%s\n", path));
}

static void assert_pulled(struct support_result result)
{
    assert_succeeded(result, output);
    assert_file_holds(output, model, N_MODEL);
    assert_string_equal(support_run("ls -A %s", directory).out, "out.gguf\n");
}

static void assert_failed(struct support_result result, const char *message)
{
    support_assert_contains(result.err, message);
    assert_int_equal(result.status, 1);
    assert_string_equal(result.out, "");
    assert_int_not_equal(access(output, F_OK), 0);
}

static struct http_route model_route(const char *path)
{
    return (struct http_route){ .path = path, .body = model, .n_bytes = N_MODEL };
}

/* As the hub serves a large file: the hash is on the redirect, and the network's ETag is something else. */
static void redirect_to_network(const char *hash)
{
    const char *headers = support_format("Location: %s" SIGNED "\r\nx-repo-commit: " COMMIT "\r\n"
                                         "X-Linked-ETag: \"%s\"\r\nX-Linked-Size: %d\r\n",
                                         http_url(network), hash, N_MODEL);
    http_add(hub, (struct http_route){ .path = AT_MAIN, .status = 302, .headers = headers });
    http_add(hub, (struct http_route){ .path = AT_COMMIT, .status = 302, .headers = headers });
    struct http_route blob = model_route(SIGNED);
    blob.headers = "ETag: \"" WRONG_HASH "\"\r\n";
    http_add(network, blob);
}

/* As a mirror serves any file: at once, with the hash in ETag. Git's hash stands for small files. */
static void mirror(const char *repo, const char *name, const char *data, size_t n_bytes)
{
    bool is_small = strstr(name, ".json") != NULL;
    const char *hash = hash_by(is_small ? "sha1sum" : "sha256sum", data, n_bytes, is_small);
    struct http_route route = { .path = support_format("/%s/resolve/" COMMIT "/%s", repo, name),
                                .headers =
                                    support_format("ETag: W/\"%s\"\r\nX-Repo-Commit: " COMMIT "\r\n", hash),
                                .body = data,
                                .n_bytes = n_bytes };
    http_add(hub, route);
    route.path = support_format("/%s/resolve/main/%s", repo, name);
    http_add(hub, route);
}

static void break_next_download(int n_times, size_t n_bytes)
{
    struct http_route broken = model_route(SIGNED);
    broken.cut_after = n_bytes;
    broken.n_uses = n_times;
    http_add(network, broken);
}

static void follows_redirect_and_keeps_token_at_endpoint(void **state)
{
    (void)state;
    redirect_to_network(model_hash);
    struct support_result result = pull_with("HF_TOKEN='hf_abc\r'", support_format("-o %s " NAME, output));
    assert_pulled(result);
    support_assert_contains(result.err, "1.9 of 1.9 MiB (100%)");
    assert_int_equal(http_count(hub, "Authorization: Bearer hf_abc\r\n"), http_count(hub, "HTTP/"));
    assert_int_equal(http_count(hub, "GET " AT_COMMIT), 1);
    assert_int_equal(http_count(network, "GET " SIGNED), 1);
    assert_int_equal(http_count(network, "hf_abc"), 0);
}

static void keeps_token_through_relative_redirect(void **state)
{
    (void)state;
    http_add(hub,
             (struct http_route){ .path = "/hf" AT_MAIN, .status = 307, .headers = "Location: /moved\r\n" });
    http_add(hub, model_route("/moved"));
    struct support_result result =
        pull_with(support_format("HF_TOKEN=hf_abc HF_ENDPOINT=%s/hf/", http_url(hub)),
                  support_format("-o %s " NAME, output));
    assert_pulled(result);
    support_assert_contains(result.err, "not verified");
    assert_int_equal(http_count(hub, "hf_abc"), 4);
}

static void does_not_believe_network_etag(void **state)
{
    (void)state;
    const char *location = support_format("Location: %s" SIGNED "\r\n", http_url(network));
    http_add(hub, (struct http_route){ .path = AT_MAIN, .status = 302, .headers = location });
    redirect_to_network(model_hash);
    assert_pulled(pull(NAME));
}

static void fetches_again_only_what_is_wrong(void **state)
{
    (void)state;
    mirror("acme/pump", "m.gguf", model, N_MODEL);
    assert_pulled(pull(NAME));
    assert_pulled(pull(NAME));
    assert_int_equal(http_count(hub, "GET "), 1);
    support_write_file(output, model, N_MODEL - 1);
    assert_pulled(pull("'https://huggingface.co/acme/pump/blob/main/m.gguf?download=true'"));
    assert_int_equal(http_count(hub, "GET "), 2);
}

static void wrong_hash_leaves_old_file(void **state)
{
    (void)state;
    redirect_to_network(WRONG_HASH);
    assert_failed(pull(NAME), support_format("SHA-256 %s, and should have " WRONG_HASH, model_hash));
    assert_int_not_equal(access(partial, F_OK), 0);
    support_write_file(output, "GGUF old", 8);
    assert_int_equal(pull(NAME).status, 1);
    assert_file_holds(output, "GGUF old", 8);
}

static void keeps_another_kind_of_file_and_a_link_and_the_mode(void **state)
{
    (void)state;
    redirect_to_network(model_hash);
    support_write_file(output, "model: {}", 9);
    support_assert_contains(pull(NAME).err, "it is not a GGUF file");
    assert_file_holds(output, "model: {}", 9);
    assert_int_equal(http_count(hub, "HTTP/"), 0);

    support_run("cd %s && echo GGUF >real && chmod 640 real && ln -sf real out.gguf", directory);
    assert_succeeded(pull(NAME), output);
    assert_file_holds(support_format("%s/real", directory), model, N_MODEL);
    assert_string_equal(support_run("cd %s && stat -c '%%n %%a' $(ls -A)", directory).out,
                        "out.gguf 777\nreal 640\n");
}

static void pins_hash(void **state)
{
    (void)state;
    http_add(hub, model_route(AT_MAIN));
    assert_failed(pull(NAME " --sha256 " WRONG_HASH), "should have " WRONG_HASH);
    assert_pulled(pull(support_format(NAME " --sha256 %s", model_hash)));
    http_reset(hub);
    assert_pulled(pull(support_format(NAME " --sha256 %s", model_hash)));
    assert_int_equal(http_count(hub, "HTTP/"), 0);

    unlink(output);
    redirect_to_network(model_hash);
    assert_failed(pull(NAME " --sha256 " WRONG_HASH), "and not " WRONG_HASH);
    assert_int_equal(http_count(network, "HTTP/"), 0);
}

static void resumes_while_there_is_headway(void **state)
{
    (void)state;
    break_next_download(2, 700000);
    redirect_to_network(model_hash);
    struct support_result result = pull(NAME " --retries 1");
    assert_pulled(result);
    assert_int_equal(http_count(network, "Range: bytes=700000-"), 1);
    assert_int_equal(http_count(network, "Range: bytes=1400000-"), 1);
    assert_int_equal(http_count(hub, "GET "), 3); /* each time from the hub, for a new signature */
    assert_null(strstr(result.err, "s3cret"));
}

static void resumes_earlier_run(void **state)
{
    (void)state;
    break_next_download(1, 123456);
    redirect_to_network(model_hash);
    assert_failed(pull(NAME " --retries 0"), "broke");
    assert_file_holds(partial, model, 123456);
    assert_pulled(pull(NAME));
    assert_int_equal(http_count(network, "Range: bytes=123456-"), 1);
}

static void copes_with_any_leftover(void **state)
{
    (void)state;
    redirect_to_network(model_hash);
    support_write_file(partial, model, N_MODEL);
    assert_pulled(pull(NAME));
    assert_int_equal(http_count(network, "GET "), 0);
    const size_t sizes[] = { 1000, N_MODEL, N_MODEL + 1 };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        support_run("rm %s; head -c %zu /dev/zero >%s", output, sizes[i], partial);
        assert_pulled(pull(NAME));
    }
}

static void does_not_resume_without_hash(void **state)
{
    (void)state;
    http_add(hub, model_route(AT_MAIN));
    support_write_file(partial, "GGUF of another version", 23);
    assert_pulled(pull(NAME));
}

static void checks_the_length_without_hash(void **state)
{
    (void)state;
    struct http_route cut = model_route(AT_MAIN);
    cut.cut_after = N_MODEL - 1;
    cut.ignores_range = true;
    http_add(hub, cut);
    assert_int_equal(pull(NAME " --retries 0").status, 1);
    assert_int_not_equal(access(output, F_OK), 0);
}

static void starts_over_if_range_is_ignored(void **state)
{
    (void)state;
    struct http_route whole = model_route(SIGNED);
    whole.ignores_range = true;
    http_add(network, whole);
    redirect_to_network(model_hash);
    support_write_file(partial, model, 5000);
    assert_pulled(pull(NAME));
    assert_int_equal(http_count(network, "GET "), 1);
}

static void refuses_wrong_range(void **state)
{
    (void)state;
    struct http_route wrong = model_route(SIGNED);
    wrong.status = 206;
    wrong.headers = "Content-Range: bytes 0-1999999/2000000\r\n";
    http_add(network, wrong);
    redirect_to_network(model_hash);
    support_write_file(partial, model, 5000);
    assert_failed(pull(NAME), "resumed at the wrong place");
    assert_file_holds(partial, model, 5000);
}

static void retries_busy_server_then_gives_up(void **state)
{
    (void)state;
    struct http_route busy = { .path = AT_MAIN, .status = 429, .headers = "Retry-After: 0\r\n", .n_uses = 4 };
    http_add(hub, busy);
    busy.path = SIGNED;
    busy.status = 503;
    http_add(network, busy);
    redirect_to_network(model_hash);
    assert_failed(pull(NAME " --retries 2"), "HTTP 429");
    assert_int_equal(http_count(hub, "HTTP/"), 3);
    assert_pulled(pull(NAME));
}

static void explains_refusals(void **state)
{
    (void)state;
    const struct {
        int status;
        const char *headers, *message;
    } cases[] = {
        { 401, "X-Error-Code: GatedRepo\r\n", "gated: accept its licence on its page, and set HF_TOKEN" },
        { 403, "X-Error-Message: Ask the owner\r\n", ": Ask the owner)" },
        { 401, "", "does not exist, is not served there, or needs HF_TOKEN" },
        { 404, "X-Error-Code: RepoNotFound\r\n", "the repository does not exist" },
        { 404, "X-Error-Code: RevisionNotFound\r\n", "no such revision" },
        { 404, "X-Error-Code: EntryNotFound\r\n", NAME ": there is no such file" },
        { 302, "Location: " AT_MAIN "\r\n", "too many redirects" },
        { 302, "Location: gopher://127.0.0.1/\r\n", "refused a redirect" },
        { 200, "", "not a GGUF file" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        http_reset(hub);
        http_add(hub, (struct http_route){ NULL, AT_MAIN, cases[i].status, cases[i].headers, "<html>",
                                           .n_bytes = 6 });
        assert_failed(pull(NAME), cases[i].message);
    }
}

static void explains_missing_network(void **state)
{
    (void)state;
    const char *endpoint = support_format("http://127.0.0.1:%d", support_free_port());
    struct support_result result =
        pull_with(support_format("HF_ENDPOINT=%s", endpoint), support_format("-o %s", output));
    assert_failed(result, support_format("cannot reach %s", endpoint));
    assert_null(strstr(result.err, "trying again"));
}

static void explains_full_disk(void **state)
{
    (void)state;
    const char *huge = "X-Linked-Size: 9000000000000000000\r\n";
    http_add(hub, (struct http_route){ .path = AT_MAIN, .headers = huge, .n_uses = 1 });
    redirect_to_network(model_hash);
    assert_failed(pull(NAME), "not enough disk space");
    assert_failed(pull_with("sh -c 'trap \"\" XFSZ; ulimit -f 100; exec \"$@\"' sh",
                            support_format("-o %s " NAME, output)),
                  support_format("cannot write to %s", partial));
    assert_pulled(pull(NAME));
}

static void yields_to_another_pull(void **state)
{
    (void)state;
    redirect_to_network(model_hash);
    int fd = open(partial, O_CREAT | O_WRONLY | O_CLOEXEC, 0600);
    assert_int_equal(flock(fd, LOCK_EX), 0);
    assert_failed(pull(NAME), "another slmctl pull");
    close(fd);
}

static void uses_proxy(void **state)
{
    (void)state;
    http_add(network, model_route(support_format("%s" AT_MAIN, http_url(hub))));
    assert_pulled(
        pull_with(support_format("http_proxy=%s", http_url(network)), support_format("-o %s " NAME, output)));
    assert_int_equal(http_count(hub, "HTTP/"), 0);
}

static void short_name_takes_publisher_gguf(void **state)
{
    (void)state;
    mirror("ibm-granite/granite-4.0-350m-GGUF", "granite-4.0-350m-Q8_0.gguf", model, N_MODEL);
    mirror("Qwen/Qwen2.5-3B-Instruct-GGUF", "qwen2.5-3b-instruct-q8_0.gguf", model, N_MODEL);
    assert_pulled(pull("Qwen2.5:3B -q Q8_0"));
    const char *cached = support_format("%s/.cache/slmd/models/granite4-350m-q8_0.gguf", directory);
    assert_succeeded(pull_with(support_format("HOME=%s", directory), ""), cached);
    assert_file_holds(cached, model, N_MODEL);
    assert_succeeded(pull_with("", support_format("-o %s", directory)),
                     support_format("%s/granite4-350m-q8_0.gguf", directory));
}

static void first_model_becomes_the_services(void **state)
{
    (void)state;
    mirror("ibm-granite/granite-4.0-350m-GGUF", "granite-4.0-350m-Q8_0.gguf", model, N_MODEL);
    mirror("acme/pump", "m.gguf", model, N_MODEL / 2);
    const char *installed = support_format("SLMD_STATE_DIR=%s", directory);
    const char *served = support_format("%s/model.gguf", directory);
    mode_t mask = umask(077);
    struct support_result first = pull_with(installed, ""), again = pull_with(installed, "");
    struct support_result other = pull_with(installed, NAME);
    umask(mask);

    assert_succeeded(first, support_format("%s/granite4-350m-q8_0.gguf", directory));
    support_assert_contains(first.err, "systemctl start slmd");
    support_assert_contains(again.err, "is up to date");
    assert_null(strstr(again.err, "keeps"));
    assert_succeeded(other, support_format("%s/" NAME, directory));
    support_assert_contains(other.err, support_format("ln -sf " NAME " %s", served));
    assert_file_holds(served, model, N_MODEL);
    assert_string_equal(support_run("find %s/* ! -perm -o=r", directory).out, "");
}

static void finds_gguf_in_listing(void **state)
{
    (void)state;
    const char *listing = "[{\"path\": \"mmproj-f16.gguf\"}, {\"path\": \"p-BF16.gguf\"}, {\"path\": 3},"
                          " {\"path\": \"big files/pump.F16.gguf\"}]";
    mirror("acme/pump", "big%20files/pump.F16.gguf", model, N_MODEL);
    assert_failed(pull("acme/pump -q f16"), "name the file: acme/pump/FILE.gguf");
    http_add(hub, (struct http_route){ .path = "/api/models/acme/pump/tree/main?recursive=true",
                                       .body = listing,
                                       .n_bytes = strlen(listing) });
    assert_pulled(pull("acme/pump -q f16"));
}

static void list(const char *path, const char *listing, const char *headers)
{
    http_add(hub, (struct http_route){
                      .path = path, .headers = headers, .body = listing, .n_bytes = strlen(listing) });
}

static void takes_the_names_of_model_cards_through_a_paged_listing(void **state)
{
    (void)state;
    list("/api/models/acme/pump/tree/main?recursive=true", "[{\"path\": \"p-Q4_K_M.gguf\"}]",
         support_format("Link: <%s/page2>; rel=\"next\"\r\n", http_url(hub)));
    list("/page2", "[{\"path\": \"p-UD-Q4_K_XL.gguf\"}]", NULL);
    mirror("acme/pump", "p-UD-Q4_K_XL.gguf", model, N_MODEL);
    assert_failed(pull("acme/pump:Q4_K"), "It has p-Q4_K_M.gguf, p-UD-Q4_K_XL.gguf");
    assert_pulled(pull("hf.co/acme/pump:UD-Q4_K_XL"));
}

static void short_names_take_the_small_published_files(void **state)
{
    (void)state;
    list("/api/models/google/gemma-4-E2B-it-qat-q4_0-gguf/tree/main?recursive=true",
         "[{\"path\": \"gemma-4-E2B_q4_0-it.gguf\"}]", NULL);
    mirror("google/gemma-4-E2B-it-qat-q4_0-gguf", "gemma-4-E2B_q4_0-it.gguf", model, N_MODEL);
    mirror("unsloth/Qwen3-0.6B-GGUF", "Qwen3-0.6B-Q4_K_M.gguf", model, N_MODEL);
    assert_pulled(pull("gemma4-e2b"));
    assert_pulled(pull("qwen3-0.6b"));
    list("/api/models/ggml-org/SmolLM3-3B-GGUF/tree/main?recursive=true",
         "[{\"path\": \"SmolLM3-Q4_K_M.gguf\"}]", NULL);
    mirror("ggml-org/SmolLM3-3B-GGUF", "SmolLM3-Q4_K_M.gguf", model, N_MODEL);
    mirror("unsloth/Qwen3.5-4B-GGUF", "Qwen3.5-4B-Q4_K_M.gguf", model, N_MODEL);
    assert_pulled(pull("smollm3-3b"));
    assert_pulled(pull("qwen3.5-4b"));
    assert_int_equal(http_count(hub, "safetensors"), 0);
}

static void waits_out_a_rate_limit_with_the_saved_token(void **state)
{
    (void)state;
    const char *home = support_scratch("home");
    support_run("mkdir -p %s/.cache/huggingface && echo hf_saved >%s/.cache/huggingface/token", home, home);
    http_add(hub, (struct http_route){ .path = AT_MAIN,
                                       .status = 429,
                                       .headers = "RateLimit: \"resolvers\";r=0;t=1\r\n",
                                       .n_uses = 1 });
    redirect_to_network(model_hash);
    struct support_result result =
        pull_with(support_format("HOME=%s", home), support_format("-o %s " NAME, output));
    assert_pulled(result);
    support_assert_contains(result.err, "trying again in 1.0 s");
    assert_int_equal(http_count(hub, "Bearer hf_saved\r\n"), http_count(hub, "HTTP/"));
    assert_int_equal(http_count(network, "hf_saved"), 0);
}

static void stops_early_at_a_file_that_cannot_run(void **state)
{
    (void)state;
    const char *path = support_scratch("large.gguf");
    for (int is_supported = 0; is_supported < 2; is_supported++) {
        support_run("sed s/qwen3/%s/g %s >%s && truncate -s 30M %s", is_supported ? "qwen3" : "mamba",
                    support_tiny_model("qwen3", "f32"), path, path);
        struct http_route route = { .path = AT_MAIN };
        route.body = support_read_file(path, &route.n_bytes);
        http_reset(hub);
        http_add(hub, route);
        struct support_result result = pull(NAME);
        if (is_supported) {
            assert_file_holds(output, route.body, route.n_bytes);
        } else {
            assert_failed(result, "mamba");
            support_assert_contains(result.err, "24.0 of 30.0 MiB");
            assert_string_equal(support_run("ls -A %s", directory).out, "");
        }
    }
}

static void mirror_files(const char *repo, const char *pattern)
{
    glob_t paths;
    assert_int_equal(glob(pattern, GLOB_BRACE, NULL, &paths), 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        size_t n_bytes;
        const char *data = support_read_file(paths.gl_pathv[i], &n_bytes);
        mirror(repo, basename(paths.gl_pathv[i]), data, n_bytes);
    }
    globfree(&paths);
}

/* The converter names a model after its directory. */
static void assert_converted(struct support_result result, const char *name)
{
    assert_succeeded(result, output);
    const char *copy = support_scratch(name);
    assert_int_equal(support_run("cp -rLT " FIXTURE
                                 " %s && %s convert %s -q q8_0 -o %s.gguf && cmp %s.gguf %s",
                                 copy, support_program("slmctl"), copy, copy, copy, output)
                         .status,
                     0);
}

static void short_name_falls_back_to_converting(void **state)
{
    (void)state;
    mirror_files("Qwen/Qwen3-0.6B", FIXTURE "/*.{json,jinja,safetensors}");
    assert_converted(pull("qwen3-0.6b -q q8_0"), "Qwen3-0.6B");
    assert_int_equal(http_count(hub, "/Qwen/Qwen3-0.6B-GGUF/"), 3);
    assert_int_equal(http_count(hub, "/Qwen/Qwen3-0.6B/resolve/main/"), 1); /* the rest is of one commit */
    assert_string_equal(support_run("ls -A %s", directory).out, "out.gguf\nout.gguf.source\n");

    int n_downloads = http_count(hub, "GET /Qwen");
    assert_converted(pull("qwen3-0.6b -q q8_0"), "Qwen3-0.6B");
    assert_int_equal(http_count(hub, "GET /Qwen"), n_downloads);
    support_write_file(output, "GGUF damaged", 12);
    assert_converted(pull("qwen3-0.6b -q q8_0"), "Qwen3-0.6B");

    unlink(output);
    assert_failed(pull("qwen3-0.6b -q q8_0 --sha256 " WRONG_HASH), "and not " WRONG_HASH);
    assert_failed(pull("qwen3-0.6b -q q5_k_m"), "not to q5_k_m");
}

static void short_name_passes_over_a_file_that_cannot_run(void **state)
{
    (void)state;
    const char *path = support_scratch("large.gguf");
    support_run("sed s/qwen3/mamba/g %s >%s && truncate -s 30M %s", support_tiny_model("qwen3", "f32"), path,
                path);
    struct http_route route = { .path = "/Qwen/Qwen3-0.6B-GGUF/resolve/main/Qwen3-0.6B-Q8_0.gguf" };
    route.body = support_read_file(path, &route.n_bytes);
    http_add(hub, route);
    mirror_files("Qwen/Qwen3-0.6B", FIXTURE "/*.{json,jinja,safetensors}");
    struct support_result result = pull("qwen3-0.6b -q q8_0");
    support_assert_contains(result.err, "mamba");
    assert_converted(result, "Qwen3-0.6B");
}

static const char *hash_of_output(void)
{
    return support_format("%.64s", support_run("sha256sum %s", output).out);
}

static void a_conversion_is_calibrated_unless_its_hash_says_otherwise(void **state)
{
    (void)state;
    mirror_files("acme/pump", FIXTURE "/*.{json,jinja,safetensors}");
    assert_succeeded(pull("acme/pump -q q4_0 --calibration none"), output);
    const char *plain = hash_of_output();
    assert_succeeded(pull("acme/pump -q q4_0"), output);
    const char *hashes[] = { plain, hash_of_output() };
    assert_string_not_equal(hashes[0], hashes[1]);
    for (size_t i = 0; i < COUNT_OF(hashes); i++) {
        assert_succeeded(pull(support_format("acme/pump -q q4_0 --sha256 %s", hashes[i])), output);
        assert_string_equal(hash_of_output(), hashes[i]);
        support_assert_contains(pull(support_format("acme/pump -q q4_0 --sha256 %s", hashes[i])).err,
                                "is up to date");
    }
}

static void an_encoder_never_becomes_the_services_model(void **state)
{
    (void)state;
    static const char repo[] = "sentence-transformers/all-MiniLM-L6-v2",
                      by_max[] = "{\"pooling_mode\": \"max\"}";
    const char *installed = support_format("SLMD_STATE_DIR=%s", directory);
    mirror_files(repo, "tests/fixtures/bert/*");
    assert_succeeded(pull_with(installed, "minilm"), support_format("%s/minilm-q4_k_m.gguf", directory));
    assert_null(strstr(support_run("ls %s", directory).out, "model.gguf"));
    mirror(repo, "1_Pooling/config.json", by_max, strlen(by_max));
    assert_failed(pull("minilm"), "the pooling is \"max\"");
}

/* Serves the fixture's weights as two shards, the first holding its first tensor alone. */
static void mirror_shards(const char *repo)
{
    const char *weights = support_read_file(FIXTURE "/model.safetensors", NULL), *name;
    uint64_t n_header;
    memcpy(&n_header, weights, sizeof n_header);
    json_t *header = json_loadb(weights + 8, n_header, 0, NULL), *map = json_object(), *tensor;
    json_object_del(header, "__metadata__");
    for (int shard = 0; shard < 2; shard++) {
        const char *file = support_format("model-%d.safetensors", shard), *path = support_scratch(file);
        json_t *own = json_object();
        char *data;
        size_t n_data;
        FILE *stream = open_memstream(&data, &n_data);
        json_object_foreach (header, name, tensor) {
            if (json_object_get(map, name) || (shard == 0 && json_object_size(own) > 0))
                continue;
            json_int_t begin, end, at = ftell(stream);
            assert_int_equal(json_unpack(tensor, "{s[II]}", "data_offsets", &begin, &end), 0);
            fwrite(weights + 8 + n_header + begin, 1, (size_t)(end - begin), stream);
            json_object_set_new(tensor, "data_offsets", json_pack("[II]", at, at + end - begin));
            json_object_set(own, name, tensor);
            json_object_set_new(map, name, json_string(file));
        }
        fclose(stream);
        uint64_t n_own = json_dumpb(own, NULL, 0, 0);
        stream = fopen(path, "wb");
        fwrite(&n_own, sizeof n_own, 1, stream);
        json_dumpf(own, stream, 0);
        fwrite(data, 1, n_data, stream);
        fclose(stream);
        free(data);
        json_decref(own);
    }
    json_t *index = json_pack("{so}", "weight_map", map);
    json_dump_file(index, support_scratch("model.safetensors.index.json"), 0);
    json_decref(index);
    json_decref(header);
    mirror_files(repo, support_scratch("model[-.]*"));
}

static void converts_shards_and_keeps_checkpoint(void **state)
{
    (void)state;
    mirror_shards("acme/pump");
    assert_failed(pull("acme/pump -q q8_0"), "acme/pump/config.json: there is no such file");
    mirror_files("acme/pump", FIXTURE "/*.{json,jinja}");
    assert_converted(pull(support_format("acme/pump -q q8_0 --checkpoint %s/kept", directory)), "pump");
    assert_int_equal(http_count(hub, "GET /acme/pump/resolve/" COMMIT "/model-"), 2);
    support_assert_contains(support_run("ls %s/kept", directory).out,
                            "model-0.safetensors\nmodel-1.safetensors\n");
}

static void a_template_for_tools_is_fetched_too(void **state)
{
    (void)state;
    static const char template[] = "{# for tools #}";
    mirror_files("acme/pump", FIXTURE "/*.{json,jinja,safetensors}");
    mirror("acme/pump", "additional_chat_templates/tool_use.jinja", template, strlen(template));
    assert_succeeded(pull("acme/pump -q q8_0"), output);
    assert_int_equal(support_run("grep -qF '%s' %s", template, output).status, 0);
}

static void refuses_shard_outside_directory(void **state)
{
    (void)state;
    const char *index = "{\"weight_map\": {\"a\": \"../stray\"}}";
    mirror("acme/pump", "model.safetensors.index.json", index, strlen(index));
    mirror_files("acme/pump", FIXTURE "/{config,tokenizer}.json");
    assert_failed(pull("acme/pump"), "not a plain file name");
    assert_int_equal(http_count(hub, "stray"), 0);
}

static void refuses_unconvertible_model_before_its_weights(void **state)
{
    (void)state;
    const char *config = "{\"model_type\": \"mamba\"}";
    mirror("acme/pump", "config.json", config, strlen(config));
    mirror_files("acme/pump", FIXTURE "/{tokenizer.json,model.safetensors}");
    assert_failed(pull("acme/pump"), "mamba");
    assert_int_equal(http_count(hub, "GET /acme/pump/resolve/" COMMIT "/model"), 0);
    mirror("acme/tuned", "adapter_config.json", "{}", 2);
    assert_failed(pull("acme/tuned"), "merge_and_unload");
}

static void refuses_wrong_usage(void **state)
{
    (void)state;
    const char *cases[][2] = {
        { "qwen9", "unknown model 'qwen9'" },       { "/pump", "neither owner/repo" },
        { "acme/../x.gguf", "neither owner/repo" }, { "acme/pump/model.safetensors", "pull acme/pump" },
        { NAME " --sha256 abc", "64 hexadecimal" }, { "acme/pump -q ../x", "is not a type" },
        { NAME " -o /dev/null", "neither a file" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result = pull(cases[i][0]);
        support_assert_contains(result.err, cases[i][1]);
        assert_int_equal(result.status, 2);
    }
    assert_int_equal(http_count(hub, "HTTP/"), 0);
    support_assert_contains(pull("--list").out, "ibm-granite/granite-4.0-350m  (default)\n");
}

#define TEST(name) cmocka_unit_test_setup(name, start_afresh)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(follows_redirect_and_keeps_token_at_endpoint),
        TEST(keeps_token_through_relative_redirect),
        TEST(does_not_believe_network_etag),
        TEST(fetches_again_only_what_is_wrong),
        TEST(wrong_hash_leaves_old_file),
        TEST(keeps_another_kind_of_file_and_a_link_and_the_mode),
        TEST(pins_hash),
        TEST(resumes_while_there_is_headway),
        TEST(resumes_earlier_run),
        TEST(copes_with_any_leftover),
        TEST(does_not_resume_without_hash),
        TEST(checks_the_length_without_hash),
        TEST(starts_over_if_range_is_ignored),
        TEST(refuses_wrong_range),
        TEST(retries_busy_server_then_gives_up),
        TEST(explains_refusals),
        TEST(explains_missing_network),
        TEST(explains_full_disk),
        TEST(yields_to_another_pull),
        TEST(uses_proxy),
        TEST(short_name_takes_publisher_gguf),
        TEST(first_model_becomes_the_services),
        TEST(finds_gguf_in_listing),
        TEST(takes_the_names_of_model_cards_through_a_paged_listing),
        TEST(short_names_take_the_small_published_files),
        TEST(waits_out_a_rate_limit_with_the_saved_token),
        TEST(stops_early_at_a_file_that_cannot_run),
        TEST(short_name_falls_back_to_converting),
        TEST(a_conversion_is_calibrated_unless_its_hash_says_otherwise),
        TEST(short_name_passes_over_a_file_that_cannot_run),
        TEST(an_encoder_never_becomes_the_services_model),
        TEST(converts_shards_and_keeps_checkpoint),
        TEST(a_template_for_tools_is_fetched_too),
        TEST(refuses_shard_outside_directory),
        TEST(refuses_unconvertible_model_before_its_weights),
        TEST(refuses_wrong_usage),
    };
    return cmocka_run_group_tests(tests, start_servers, stop_servers);
}
