/* The text of a PDF, from Poppler's pdftotext. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/slice.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/index/manual.h"

#define EXIT_COPYING_FORBIDDEN 3
#define EXIT_NOT_FOUND 127 /* where posix_spawnp cannot tell that exec failed */
#define MIN_COLUMN_BYTES 28
#define MIN_COLUMN_LINES 8

static int fail_to_run(int error_number, struct error *err)
{
    if (error_number == ENOENT)
        return error_set(err, ERR_UNSUPPORTED,
                         "reading a PDF needs pdftotext, which is not installed (apt install poppler-utils)");
    return error_set(err, ERR_IO, "cannot run pdftotext: %s", strerror(error_number));
}

/* Returns an errno value. The path is absolute, so it cannot be taken for an option. */
static int spawn(pid_t *pid, const char *path, bool keep_layout, int out_fd, int log_fd)
{
    const char *with_layout[] = { "pdftotext", "-layout", "-enc", "UTF-8", path, "-", NULL };
    const char *in_reading_order[] = { "pdftotext", "-enc", "UTF-8", path, "-", NULL };
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, out_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log_fd, STDERR_FILENO);
    int status = posix_spawnp(pid, "pdftotext", &actions, NULL,
                              (char **)(keep_layout ? with_layout : in_reading_order), environ);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

static int judge_exit(struct manual *manual, int wait_status, int log_fd, struct error *err)
{
    char log[160] = { 0 };
    if (pread(log_fd, log, sizeof log - 1, 0) < 0)
        log[0] = '\0';
    bool is_locked = strstr(log, "password");
    log[strcspn(log, "\n")] = '\0';
    if (!WIFEXITED(wait_status))
        return error_set(err, ERR_IO, "pdftotext was ended by a signal: %s",
                         strsignal(WTERMSIG(wait_status)));
    int status = WEXITSTATUS(wait_status);
    if (status == EXIT_NOT_FOUND && !log[0])
        return fail_to_run(ENOENT, err);
    if (status == EXIT_COPYING_FORBIDDEN || (status != 0 && is_locked))
        return error_set(err, ERR_UNSUPPORTED, "this PDF is encrypted; save a copy without its protection");
    if (status != 0)
        return error_set(err, ERR_INVALID, "this is a broken PDF (pdftotext: %s)", log);
    if (strstr(log, "Error"))
        snprintf(manual->warning, sizeof manual->warning, "text may be missing (pdftotext: %s)", log);
    return 0;
}

/* Closes the descriptor, which also ends a pdftotext that has more to say than we take. */
static int read_output(struct manual *manual, int fd, struct error *err)
{
    FILE *output = fdopen(fd, "rb");
    if (!output) {
        close(fd);
        return fail_to_run(errno, err);
    }
    int status = cli_read_stream(output, "its text", MANUAL_MAX_BYTES, &manual->text, &manual->n_bytes, err);
    fclose(output);
    return status;
}

static int run_pdftotext(struct manual *manual, const char *path, bool keep_layout, struct error *err)
{
    int ends[2], wait_status = 0, status;
    pid_t pid;
    int log_fd = memfd_create("pdftotext", MFD_CLOEXEC);
    if (log_fd < 0)
        return fail_to_run(errno, err);
    if (pipe2(ends, O_CLOEXEC) < 0) {
        status = fail_to_run(errno, err);
        close(log_fd);
        return status;
    }
    int error_number = spawn(&pid, path, keep_layout, ends[1], log_fd);
    close(ends[1]);
    status = read_output(manual, ends[0], err);
    if (error_number != 0 || waitpid(pid, &wait_status, 0) < 0)
        status = fail_to_run(error_number ? error_number : errno, err);
    if (status == 0)
        status = judge_exit(manual, wait_status, log_fd, err);
    close(log_fd);
    return status;
}

/* Takes the text up to the next `end` off the front. */
static struct slice take(struct slice *rest, const char *end)
{
    struct slice taken = { rest->text, slice_find(*rest, end) };
    *rest = slice_from(*rest, min_size(taken.n_bytes + strlen(end), rest->n_bytes));
    return taken;
}

static struct slice skip_spaces(struct slice text)
{
    while (text.n_bytes > 0 && text.text[0] == ' ')
        text = slice_from(text, 1);
    return text;
}

/* Keeping the layout keeps a table's rows together, but it weaves columns of prose into each other. */
static bool has_columns_of_prose(struct slice page)
{
    size_t n_lines = 0, n_split = 0;
    while (page.n_bytes > 0) {
        struct slice line = skip_spaces(take(&page, "\n"));
        size_t n_cells = 0, n_long = 0;
        for (; line.n_bytes > 0; line = skip_spaces(line), n_cells++)
            n_long += take(&line, "   ").n_bytes >= MIN_COLUMN_BYTES;
        n_lines += n_cells > 0;
        n_split += n_cells >= 2 && n_long == n_cells;
    }
    return n_split >= MIN_COLUMN_LINES && 5 * n_split >= 2 * n_lines;
}

/* Replaces the pages that have columns of prose with their text in reading order. */
static int unweave_columns(struct manual *manual, const char *path, struct error *err)
{
    struct manual ordered = { 0 };
    if (run_pdftotext(&ordered, path, false, err) < 0) {
        free(ordered.text);
        return -1;
    }
    char *merged = malloc(manual->n_bytes + ordered.n_bytes + 2), *end = merged;
    struct slice rest = { manual->text, manual->n_bytes }, ordered_rest = { ordered.text, ordered.n_bytes };
    while (merged && rest.n_bytes > 0) {
        struct slice page = take(&rest, "\f"), ordered_page = take(&ordered_rest, "\f");
        if (has_columns_of_prose(page))
            page = ordered_page;
        end = mempcpy(end, page.text, page.n_bytes);
        *end++ = '\f';
    }
    free(ordered.text);
    if (!merged)
        return error_set(err, ERR_MEMORY, "%s", strerror(ENOMEM));
    *end = '\0';
    free(manual->text);
    manual->text = merged;
    manual->n_bytes = (size_t)(end - merged);
    return 0;
}

/* A scanner may stamp a page number on what is otherwise a picture. */
static bool has_words(struct slice page)
{
    for (size_t i = 0; i < page.n_bytes; i++)
        if ((unsigned char)page.text[i] >= 'A')
            return true;
    return false;
}

int manual_extract_pdf(struct manual *manual, const char *path, struct error *err)
{
    if (run_pdftotext(manual, path, true, err) < 0)
        return -1;
    size_t n_pages = 0, n_bare = 0;
    bool has_columns = false;
    for (struct slice rest = { manual->text, manual->n_bytes }; rest.n_bytes > 0; n_pages++) {
        struct slice page = take(&rest, "\f");
        n_bare += !has_words(page);
        has_columns = has_columns || has_columns_of_prose(page);
    }
    if (n_bare == n_pages && manual->warning[0])
        return error_set(err, ERR_INVALID, "this is a broken PDF: its %s", manual->warning);
    if (n_bare == n_pages)
        return error_set(
            err, ERR_UNSUPPORTED,
            "this is a scanned PDF without text; run OCR on it first, for example with ocrmypdf");
    if (10 * n_bare > n_pages && !manual->warning[0]) /* a few blank pages are usual */
        snprintf(manual->warning, sizeof manual->warning,
                 "%zu of its %zu pages have no text; if they are scanned, run OCR on it", n_bare, n_pages);
    return has_columns ? unweave_columns(manual, path, err) : 0;
}
