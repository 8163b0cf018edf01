/* The helpers that all tests share: strings, scratch files, commands, downloads and random numbers. */
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <netinet/in.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* cmocka leaves a failing test by longjmp, which its header does not tell the compiler. */
#define give_up(...)                                                                                         \
    do {                                                                                                     \
        fail_msg(__VA_ARGS__);                                                                               \
        abort();                                                                                             \
    } while (0)

struct kept {
    struct kept *next;
    void *memory;
};

static struct kept *kept_list;
static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;
static char *scratch_directory;
static pid_t scratch_owner;

/* Holds on to memory until the program ends, so that a leak checker reports the product's leaks alone. */
static void *keep(void *memory)
{
    struct kept *entry = malloc(sizeof *entry);
    if (!entry || !memory)
        give_up("out of memory");
    pthread_mutex_lock(&kept_lock);
    *entry = (struct kept){ .next = kept_list, .memory = memory };
    kept_list = entry;
    pthread_mutex_unlock(&kept_lock);
    return memory;
}

static char *format_list(const char *fmt, va_list args)
{
    char *text;
    return keep(vasprintf(&text, fmt, args) < 0 ? NULL : text);
}

char *support_format(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    char *text = format_list(fmt, args);
    va_end(args);
    return text;
}

/* A test program is <build>/tests/<kind>/test_x, whichever build it belongs to. */
const char *support_program(const char *name)
{
    char *build = keep(realpath("/proc/self/exe", NULL));
    for (int i = 0; i < 3; i++) {
        char *slash = strrchr(build, '/');
        if (slash)
            *slash = '\0';
    }
    const char *launchers = getenv("SLMD_TEST_LAUNCHERS"); /* scripts that start them in an emulator */
    const char *path = support_format("%s/%s", launchers ? launchers : build, name);
    if (access(path, X_OK) != 0)
        give_up("%s is not built", path);
    return path;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    remove(path);
    return 0;
}

static void remove_scratch(void)
{
    if (getpid() == scratch_owner) /* not when a forked child exits */
        nftw(scratch_directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *support_scratch(const char *name)
{
    if (!scratch_directory) {
        const char *parent = getenv("TMPDIR");
        char *pattern = support_format("%s/slmd-test-XXXXXX", parent && *parent ? parent : "/tmp");
        if (!mkdtemp(pattern))
            give_up("cannot create %s: %s", pattern, strerror(errno));
        scratch_directory = pattern;
        scratch_owner = getpid();
        atexit(remove_scratch);
    }
    return support_format("%s/%s", scratch_directory, name);
}

/* Reads to the end rather than asking for the size, which files under /proc do not know. */
char *support_read_file(const char *path, size_t *n_bytes)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        give_up("cannot read %s: %s", path, strerror(errno));
    char *data = NULL, chunk[1 << 14];
    size_t n_data = 0;
    FILE *copy = open_memstream(&data, &n_data);
    assert_non_null(copy);
    for (size_t n; (n = fread(chunk, 1, sizeof chunk, file)) > 0;)
        assert_int_equal(fwrite(chunk, 1, n, copy), n);
    if (ferror(file))
        give_up("cannot read %s: %s", path, strerror(errno));
    fclose(file);
    assert_int_equal(fclose(copy), 0);
    if (n_bytes)
        *n_bytes = n_data;
    return keep(data);
}

void support_write_file(const char *path, const void *data, size_t n_bytes)
{
    FILE *file = fopen(path, "wbe");
    if (!file || (n_bytes && fwrite(data, 1, n_bytes, file) != n_bytes) || fclose(file) != 0)
        give_up("cannot write %s: %s", path, strerror(errno));
}

static pid_t spawn_shell(char *command, const char *out_path, const char *err_path)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out_path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err_path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    char *argv[] = { "sh", "-c", command, NULL };
    pid_t pid;
    int failure = posix_spawn(&pid, "/bin/sh", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure)
        give_up("cannot run %s: %s", command, strerror(failure));
    return pid;
}

struct support_result support_run(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    char *command = format_list(fmt, args);
    va_end(args);

    const char *out_path = support_scratch(support_format(".stdout-%d", gettid()));
    const char *err_path = support_scratch(support_format(".stderr-%d", gettid()));
    pid_t pid = spawn_shell(command, out_path, err_path);
    int status;
    while (waitpid(pid, &status, 0) < 0)
        assert_int_equal(errno, EINTR);

    struct support_result result = {
        .status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
        .out = support_read_file(out_path, NULL),
        .err = support_read_file(err_path, NULL),
    };
    unlink(out_path);
    unlink(err_path);
    /* A sanitizer exits with 1 too, which a test of an error message would take for the expected failure. */
    if (strstr(result.err, "Sanitizer:") || strstr(result.err, ": runtime error: "))
        give_up("%s\n%s", command, result.err);
    return result;
}

void support_assert_contains(const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        give_up("expected \"%s\" in:\n%s", part, text ? text : "(null)");
}

static const char *download_cache(void)
{
    const char *chosen = getenv("SLMD_TEST_CACHE"), *home = getenv("HOME");
    return chosen && *chosen ? chosen : support_format("%s/.cache/slmd/tests", home ? home : ".");
}

static const char *find_or_skip(const char *path)
{
    if (access(path, R_OK) == 0)
        return path;
    const char *required = getenv("SLMD_REQUIRE_DOWNLOADS");
    if (required && *required)
        give_up("%s is missing, and SLMD_REQUIRE_DOWNLOADS is set", path);
    print_message("skipped: %s has not been downloaded\n", path);
    skip();
    abort();
}

const char *support_download(const char *name)
{
    return find_or_skip(support_format("%s/%s", download_cache(), name));
}

const char *support_python(void)
{
    find_or_skip(".venv/requirements.txt"); /* written last */
    return ".venv/bin/python";
}

static int bind_free_port(int *port)
{
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &length) != 0)
        give_up("cannot find a free port: %s", strerror(errno));
    *port = ntohs(address.sin_port);
    return fd;
}

int support_listen(int *port)
{
    int fd = bind_free_port(port);
    assert_int_equal(listen(fd, SOMAXCONN), 0);
    return fd;
}

/* The socket stays bound, so the kernel gives the port to no other test, even while a broker is stopped. */
int support_free_port(void)
{
    int port, fd = bind_free_port(&port);
    assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)), 0);
    return port;
}

/* SplitMix64, for which any seed is a good one, zero included. */
uint32_t support_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return (uint32_t)((z ^ (z >> 31)) >> 32);
}

float support_random_float(uint64_t *state)
{
    return (float)(support_random(state) >> 8) * 0x1p-23f - 1.0f;
}
