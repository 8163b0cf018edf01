/* What slmctl's commands share. Results go to standard output, progress and errors to standard error. */
#ifndef SLMCTL_CLI_H
#define SLMCTL_CLI_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

#define EXIT_USAGE 2

enum cli_type {
    CLI_FLAG,   /* bool */
    CLI_STRING, /* const char * */
    CLI_U32,    /* uint32_t, from min to max */
    CLI_I64,    /* int64_t, from min to max */
    CLI_FLOAT,  /* float, from min to max */
};

/* Written by cli_parse only if given, so *target holds the default. */
struct cli_option {
    char letter;      /* or 0 */
    const char *name; /* without the dashes */
    enum cli_type type;
    void *target;
    const char *value_name; /* "FILE"; NULL for a flag */
    const char *help;
    bool required;
    double min, max;
    const char *key; /* in a group, in place of the target */
};

/* Options that several commands share. Those that are given are set in `values`, under their keys. */
struct cli_group {
    const struct cli_option *options; /* up to one without a name */
    json_t *values;
};

/* The fields of a request, under the keys of the protocol. */
extern const struct cli_option cli_request_options[];

struct cli_syntax {
    const char *synopsis; /* "run -m FILE [OPTION]... [TEXT]" */
    const char *about;
    const struct cli_option *options;
    size_t n_options;
    int min_operands, max_operands;
    struct cli_group groups[3];
};

/* argv[0] is the command's name. Returns the index of the first operand. Exits after --help, and with
 * EXIT_USAGE after saying what is wrong. */
int cli_parse(const struct cli_syntax *syntax, int argc, char **argv);
/* For text from outside, which must not steer a terminal. It keeps tabs and line feeds, drops carriage
 * returns, and shows any other control code, and any byte that is not UTF-8, as '?'. */
void cli_put_plain(const char *text, FILE *stream);
/* The same for what must stay on its line: tabs and line ends become '?' too. */
void cli_put_name(const char *text, FILE *stream);
/* A line of JSON on standard output, in which every control code is an escape sequence. */
void cli_print_json(const json_t *value, size_t flags);
/* Exits, with a failure if standard output could not be written. */
_Noreturn void cli_exit(int status);
/* A line on standard error, made plain in that way. */
void cli_remark(const char *fmt, ...) __attribute__((format(printf, 1, 2)));
/* True every two seconds, for a line of progress; so a short command shows none. */
bool cli_progress_is_due(void);
/* Each prints "slmctl: ..." and returns the exit status: EXIT_FAILURE, or EXIT_USAGE. */
int cli_fail(const struct error *err);
#define cli_usage_error(...) (cli_remark("slmctl: " __VA_ARGS__), EXIT_USAGE)
/* A whole file, or standard input for "-", with a NUL after it. The caller frees *text. */
int cli_read_file(const char *path, size_t max_bytes, char **text, size_t *n_bytes, struct error *err);
/* The same for text: without a byte order mark, and refused if it holds a NUL. NULL after a failure. */
char *cli_read_text(const char *path, size_t max_bytes, struct error *err);
/* Like cli_read_file, from an open stream, which errors call `name`. */
int cli_read_stream(FILE *file, const char *name, size_t max_bytes, char **text, size_t *n_bytes,
                    struct error *err);

/* For a command that prepares requests as the daemon does, before it makes any JSON. The model and the
 * threads are the options' values, or NULL. Call config_free whatever the outcome. */
struct config;
int cli_load_config(struct config *config, const char *path, const char *model_path, const char *n_threads,
                    struct error *err);

/* A member of a JSON object, which may be NULL. */
const char *member_string(const json_t *object, const char *key); /* "" where there is none */
double member_number(const json_t *object, const char *key, double otherwise);

int ask_main(int argc, char **argv);
int bench_main(int argc, char **argv);
int convert_main(int argc, char **argv);
int eval_main(int argc, char **argv);
int history_main(int argc, char **argv);
int index_main(int argc, char **argv);
int inspect_main(int argc, char **argv);
int load_main(int argc, char **argv);
int logits_main(int argc, char **argv);
int pull_main(int argc, char **argv);
int run_main(int argc, char **argv);
int prompt_main(int argc, char **argv);
int score_main(int argc, char **argv);
int tokenize_main(int argc, char **argv);
int top_main(int argc, char **argv);
int train_main(int argc, char **argv);

#endif
