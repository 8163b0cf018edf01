/* Writes a file under a temporary name, and renames it into place. */
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

#define MAX_LINKS 40 /* as Linux follows */

static const char *const kind_names[] = {
    [OUTPUT_GGUF] = "a GGUF file",        [OUTPUT_ADAPTER] = "an adapter",
    [OUTPUT_INDEX] = "an index",          [OUTPUT_JSON_LINES] = "a file of JSON lines",
    [OUTPUT_LOGITS] = "a file of logits",
};

static struct output *volatile open_outputs; /* for the signal handler */

/* Logits have no header. Other files, read as floats, hold values that are absurdly large or all tiny. */
static bool are_logits(const float *values, size_t n_values)
{
    float largest = 0;
    for (size_t i = 0; i < n_values; i++) {
        if (fpclassify(values[i]) == FP_SUBNORMAL)
            return false;
        largest = fmaxf(largest, fabsf(values[i]));
    }
    return largest > 1e-2F && largest < 1e6F;
}

static bool is_of_kind(FILE *file, enum output_kind kind)
{
    union {
        char text[1024];
        float values[256];
    } head = { 0 };
    size_t n_bytes = fread(&head, 1, sizeof head, file);
    const char *line_end = memchr(head.text, '\n', n_bytes);
    if (kind == OUTPUT_LOGITS)
        return are_logits(head.values, n_bytes / sizeof(float));
    if (kind == OUTPUT_JSON_LINES)
        return memcmp(head.text, "{\"", 2) == 0 && (line_end ? line_end[-1] == '}' : n_bytes == sizeof head);
    if (kind == OUTPUT_ADAPTER) /* and no model; the key is among the first */
        return memcmp(head.text, "GGUF", 4) == 0 &&
               memmem(head.text, n_bytes, "adapter.type", strlen("adapter.type"));
    const char *magic = kind == OUTPUT_GGUF ? "GGUF" : "SQLite format 3";
    return memcmp(head.text, magic, strlen(magic)) == 0;
}

static bool is_streamed(enum output_kind kind)
{
    return kind == OUTPUT_JSON_LINES || kind == OUTPUT_LOGITS;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_standard_output(const char *path, enum output_kind kind)
{
    struct stat file, standard;
    return is_streamed(kind) &&
           (strcmp(path, "-") == 0 || (stat(path, &file) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
                                       is_same_file(&file, &standard)));
}

int output_check(const char *path, enum output_kind kind, const char *const *inputs, size_t n_inputs,
                 struct error *err)
{
    struct stat old, input;
    bool is_standard = is_standard_output(path, kind);
    if ((is_standard ? fstat(STDOUT_FILENO, &old) : stat(path, &old)) != 0)
        return errno == ENOENT ? 0 : error_set(err, ERR_IO, "cannot write %s: %s", path, strerror(errno));
    if (!S_ISREG(old.st_mode))
        return is_streamed(kind) ? 0 : error_set(err, ERR_IO, "cannot write %s: not a regular file", path);
    for (size_t i = 0; i < n_inputs; i++) {
        const char *name = inputs[i];
        if (name && (strcmp(name, "-") == 0 ? fstat(STDIN_FILENO, &input) : stat(name, &input)) == 0 &&
            is_same_file(&input, &old))
            return error_set(err, ERR_INVALID, "will not write %s: it is also the input %s", path, name);
    }
    if (is_standard || old.st_size == 0)
        return 0;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_set(err, ERR_IO, "cannot read %s: %s", path, strerror(errno));
    bool is_replaceable = is_of_kind(file, kind);
    fclose(file);
    return is_replaceable ? 0
                          : error_set(err, ERR_INVALID,
                                      "will not replace %s: it is not %s; remove it or choose another name",
                                      path, kind_names[kind]);
}

/* Also where a command exits for lack of memory. */
__attribute__((destructor)) static void remove_temporaries(void)
{
    for (const struct output *output = open_outputs; output; output = output->next)
        unlink(output->temporary);
}

static void end_by_signal(int signal_number)
{
    remove_temporaries();
    raise(signal_number);
}

/* A signal that is ignored, as under nohup, or that the command handles, is left alone. */
static void catch_signals(void)
{
    static const int signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXFSZ };
    const struct sigaction action = { .sa_handler = end_by_signal, .sa_flags = (int)SA_RESETHAND };
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction old;
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(signals[i], &action, NULL);
    }
}

/* Unlike realpath, this follows a link to a file that is not there yet. */
static int follow_links(const char *path, char target[PATH_MAX])
{
    size_t n_kept = 0;
    char link[PATH_MAX];
    for (int i = 0; i < MAX_LINKS && n_kept + strlen(path) < PATH_MAX; i++) {
        snprintf(target + n_kept, PATH_MAX - n_kept, "%s", path);
        ssize_t n_bytes = readlink(target, link, sizeof link - 1);
        if (n_bytes < 0)
            return 0;
        link[n_bytes] = '\0';
        path = link;
        const char *slash = strrchr(target, '/');
        n_kept = slash && *link != '/' ? (size_t)(slash + 1 - target) : 0;
    }
    errno = ENAMETOOLONG;
    return -1;
}

static FILE *create_temporary(struct output *output, mode_t mode)
{
    uint32_t suffix;
    if (follow_links(output->name, output->target) != 0 || getrandom(&suffix, sizeof suffix, 0) < 0)
        return NULL;
    const char *slash = strrchr(output->target, '/');
    int n_directory = slash ? (int)(slash + 1 - output->target) : 0;
    snprintf(output->temporary, PATH_MAX, "%.*s.slmctl-%08x", n_directory, output->target, suffix);
    catch_signals();
    int fd = open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        output->temporary[0] = '\0';
    return fd < 0 ? NULL : fdopen(fd, "wb");
}

int output_open(struct output *output, const char *path, enum output_kind kind, const char *const *inputs,
                size_t n_inputs, struct error *err)
{
    *output = (struct output){ .name = path, .next = open_outputs };
    if (output_check(path, kind, inputs, n_inputs, err) != 0)
        return -1;
    open_outputs = output;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (is_standard_output(path, kind))
        output->stream = stdout;
    else if (exists && !S_ISREG(old.st_mode))
        output->stream = fopen(path, "wbe");
    else
        output->stream = create_temporary(output, exists ? 0600 : 0666);
    if (output->stream)
        return 0;
    output_error(output, err);
    output_close(output);
    return -1;
}

int output_error(const struct output *output, struct error *err)
{
    return error_set(err, ERR_IO, "cannot write %s: %s", output->name, strerror(errno));
}

static int copy_permissions(const char *path, int fd)
{
    struct stat old;
    if (stat(path, &old) != 0)
        return 0;
    if (fchown(fd, old.st_uid, old.st_gid) != 0 && fchown(fd, (uid_t)-1, old.st_gid) != 0)
        old.st_mode &= ~(mode_t)S_IRWXG | (old.st_mode & S_IRWXO) << 3; /* our own group gains nothing */
    return fchmod(fd, old.st_mode & ACCESSPERMS) == 0 || errno == EPERM ? 0 : -1; /* FAT has no modes */
}

int output_commit(struct output *output, struct error *err)
{
    if (fflush(output->stream) != 0 || ferror(output->stream))
        return output_error(output, err);
    if (!*output->temporary)
        return 0;
    int fd = open(output->temporary, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return output_error(output, err);
    bool is_in_place = copy_permissions(output->target, fd) == 0 && fsync(fd) == 0 &&
                       rename(output->temporary, output->target) == 0;
    int status = is_in_place ? 0 : output_error(output, err);
    close(fd);
    if (status != 0)
        return -1;
    char path[PATH_MAX];
    memcpy(path, output->target, sizeof path);
    int directory = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory >= 0) {
        fsync(directory); /* not every file system can */
        close(directory);
    }
    output->temporary[0] = '\0';
    return 0;
}

void output_close(struct output *output)
{
    if (output->stream && output->stream != stdout)
        fclose(output->stream);
    if (*output->temporary)
        unlink(output->temporary);
    struct output *volatile *place = &open_outputs;
    while (*place && *place != output)
        place = &(*place)->next;
    if (*place)
        *place = output->next;
    *output = (struct output){ 0 };
}
