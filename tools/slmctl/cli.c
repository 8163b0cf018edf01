/* Command lines: one table of options serves parsing, range checks and --help. */
#include "cli.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/bom.h"
#include "base/util.h"
#include "daemon/config/config.h"
#include "daemon/util/json_pool.h"

#define MAX_OPTIONS 48
#define FIRST_LONG_CODE 256 /* getopt_long's code for option i is this plus i, beyond any letter */
#define HELP_COLUMN 30

static const struct cli_option help_option = { .letter = 'h', .name = "help", .help = "show this help" };

const struct cli_option cli_request_options[] = {
    { 0, "system", CLI_STRING, NULL, "TEXT", "replace the system prompt", .key = "system" },
    { 0, "think", CLI_FLAG, .help = "let the model reason; thoughts go to standard error", .key = "think" },
    { 0, "raw", CLI_FLAG, .help = "complete TEXT as it is, with no chat format", .key = "raw" },
    { 'n', "max-tokens", CLI_I64, NULL, "N", "the longest answer", false, 1, UINT32_MAX, "max_tokens" },
    { 0, "stop", CLI_STRING, NULL, "TEXT", "end the answer before this text", .key = "stop" },
    { 0, "temperature", CLI_FLOAT, NULL, "T", "0 is greedy", .max = 100, .key = "temperature" },
    { 0, "top-k", CLI_I64, NULL, "N", "draw from the N likeliest; 0 is off", .max = UINT32_MAX,
      .key = "top_k" },
    { 0, "top-p", CLI_FLOAT, NULL, "P", "draw from the likeliest that add up to P", .max = 1,
      .key = "top_p" },
    { 0, "min-p", CLI_FLOAT, NULL, "P", "drop tokens below P times the likeliest", .max = 1, .key = "min_p" },
    { 0, "repeat-penalty", CLI_FLOAT, NULL, "X", "1 is none", .max = 100, .key = "repeat_penalty" },
    { 0, "presence-penalty", CLI_FLOAT, NULL, "X", "0 is none", false, -2, 2, "presence_penalty" },
    { 0, "frequency-penalty", CLI_FLOAT, NULL, "X", "0 is none", false, -2, 2, "frequency_penalty" },
    { 0, "seed", CLI_I64, NULL, "N", "-1 is random", .min = -1, .max = (double)INT64_MAX, .key = "seed" },
    { 0 },
};

/* A command's own options, those of its groups, and last --help, so that -h may mean something else. */
struct parser {
    const struct cli_syntax *syntax;
    struct cli_option options[MAX_OPTIONS];
    size_t n_options;
    struct option names[MAX_OPTIONS + 1];
    char letters[2 * MAX_OPTIONS + 2];
};

enum escaping { ESCAPE_TEXT, ESCAPE_NAME, ESCAPE_JSON };

/* The control codes, and the marks that override the direction of the text after them. */
static bool steers_terminal(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_CC || (c >= 0x202a && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

static void put_escaped(const char *text, enum escaping escaping, FILE *stream)
{
    while (*text) {
        int32_t c;
        ssize_t n_bytes = utf8proc_iterate((const uint8_t *)text, -1, &c);
        if (n_bytes > 0 && (!steers_terminal(c) || (escaping == ESCAPE_TEXT && (c == '\t' || c == '\n'))))
            fwrite(text, 1, (size_t)n_bytes, stream);
        else if (escaping == ESCAPE_JSON)
            fprintf(stream, "\\u%04X", (unsigned)c);
        else if (escaping == ESCAPE_NAME || c != '\r')
            fputc('?', stream);
        text += n_bytes > 0 ? n_bytes : 1;
    }
}

void cli_put_plain(const char *text, FILE *stream)
{
    put_escaped(text, ESCAPE_TEXT, stream);
}

void cli_put_name(const char *text, FILE *stream)
{
    put_escaped(text, ESCAPE_NAME, stream);
}

void cli_print_json(const json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags);
    if (!text) {
        fputs("slmctl: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    put_escaped(text, ESCAPE_JSON, stdout);
    putchar('\n');
    free(text);
}

void cli_exit(int status)
{
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_SUCCESS) {
        fprintf(stderr, "slmctl: cannot write to standard output: %s\n", strerror(errno));
        status = EXIT_FAILURE;
    }
    exit(status);
}

void cli_remark(const char *fmt, ...)
{
    char text[2048];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    cli_put_plain(text, stderr);
    fputc('\n', stderr);
}

bool cli_progress_is_due(void)
{
    static double due_ms;
    double now_ms = monotonic_ms();
    bool is_due = due_ms > 0 && now_ms >= due_ms;
    if (is_due || due_ms == 0)
        due_ms = now_ms + 2000;
    return is_due;
}

int cli_fail(const struct error *err)
{
    cli_remark("slmctl: %s", err->text);
    return EXIT_FAILURE;
}

static _Noreturn __attribute__((format(printf, 2, 3))) void refuse(const struct cli_syntax *syntax,
                                                                   const char *fmt, ...)
{
    char complaint[512];
    va_list args;
    va_start(args, fmt);
    vsnprintf(complaint, sizeof complaint, fmt, args);
    va_end(args);
    exit(
        cli_usage_error("%s\nUsage: slmctl %s\nAdd --help to see the options.", complaint, syntax->synopsis));
}

static _Noreturn void show_help(const struct parser *parser)
{
    printf("Usage: slmctl %s\n\n%s\n\nOptions:\n", parser->syntax->synopsis, parser->syntax->about);
    for (size_t i = 0; i < parser->n_options; i++) {
        const struct cli_option *option = &parser->options[i];
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width += printf("--%s", option->name);
        if (option->value_name)
            width += printf(" %s", option->value_name);
        printf("%*s%s\n", width + 2 < HELP_COLUMN ? HELP_COLUMN - width : 2, "", option->help);
    }
    cli_exit(EXIT_SUCCESS);
}

static void add_option(struct parser *parser, const struct cli_option *option, void *target)
{
    assert(parser->n_options < MAX_OPTIONS);
    size_t i = parser->n_options++;
    int has_value = option->type == CLI_FLAG ? no_argument : required_argument;
    parser->options[i] = *option;
    parser->options[i].target = target;
    parser->names[i] = (struct option){ option->name, has_value, NULL, FIRST_LONG_CODE + (int)i };
    if (option->letter)
        sprintf(strchr(parser->letters, '\0'), "%c%s", option->letter, has_value ? ":" : "");
}

static struct cli_option *find_option(struct parser *parser, int code)
{
    for (size_t i = 0; code && i < parser->n_options; i++)
        if (code == FIRST_LONG_CODE + (int)i || code == parser->options[i].letter)
            return &parser->options[i];
    return NULL;
}

static json_t *read_value(const struct cli_syntax *syntax, const struct cli_option *option, const char *text)
{
    if (option->type == CLI_FLAG || option->type == CLI_STRING)
        return option->type == CLI_FLAG ? json_true() : json_string_nocheck(text);
    char *end;
    errno = 0;
    bool is_real = option->type == CLI_FLOAT;
    json_t *value = is_real ? json_real(strtod(text, &end)) : json_integer(strtoll(text, &end, 10));
    double number = json_number_value(value);
    if (!value || errno || end == text || *end || number < option->min || number > option->max) {
        json_decref(value);
        refuse(syntax, "--%s takes a %s from %.15g to %.15g, not '%s'", option->name,
               is_real ? "number" : "whole number", option->min, option->max, text);
    }
    return value;
}

static void store(const struct cli_syntax *syntax, const struct cli_option *option, const char *text)
{
    json_t *value = read_value(syntax, option, text);
    if (option->key)
        json_object_set(option->target, option->key, value);
    else if (option->type == CLI_FLAG)
        *(bool *)option->target = true;
    else if (option->type == CLI_STRING)
        *(const char **)option->target = text;
    else if (option->type == CLI_FLOAT)
        *(float *)option->target = (float)json_real_value(value);
    else if (option->type == CLI_I64)
        *(int64_t *)option->target = json_integer_value(value);
    else
        *(uint32_t *)option->target = (uint32_t)json_integer_value(value);
    json_decref(value);
}

static _Noreturn void refuse_option(struct parser *parser, int code, const char *argument)
{
    const struct cli_option *option = find_option(parser, optopt);
    if (option)
        refuse(parser->syntax, code == ':' ? "--%s needs a value" : "--%s takes no value", option->name);
    if (optopt)
        refuse(parser->syntax, "unknown option '-%c'", optopt);
    refuse(parser->syntax, "unknown option '%s'", argument);
}

int cli_parse(const struct cli_syntax *syntax, int argc, char **argv)
{
    /* With the colon getopt stays quiet, and tells a missing value from an unknown option. */
    struct parser parser = { .syntax = syntax, .letters = ":" };
    for (size_t i = 0; i < syntax->n_options; i++)
        add_option(&parser, &syntax->options[i], syntax->options[i].target);
    for (size_t i = 0; i < COUNT_OF(syntax->groups); i++)
        for (const struct cli_option *option = syntax->groups[i].options; option && option->name; option++)
            add_option(&parser, option, syntax->groups[i].values);
    add_option(&parser, &help_option, NULL);

    optind = 0; /* starts getopt afresh */
    for (int code; (code = getopt_long(argc, argv, parser.letters, parser.names, NULL)) != -1;) {
        struct cli_option *option = find_option(&parser, code);
        if (!option)
            refuse_option(&parser, code, argv[optind - 1]);
        if (option == &parser.options[parser.n_options - 1])
            show_help(&parser);
        store(syntax, option, optarg);
        option->required = false;
    }
    for (size_t i = 0; i < parser.n_options; i++)
        if (parser.options[i].required)
            refuse(syntax, "--%s is required", parser.options[i].name);
    if (argc - optind < syntax->min_operands)
        refuse(syntax, "an argument is missing");
    if (argc - optind > syntax->max_operands)
        refuse(syntax, "unexpected argument '%s'%s", argv[optind + syntax->max_operands],
               syntax->max_operands ? "; put quotes around text with spaces" : "");
    return optind;
}

static int copy_stream(FILE *file, const char *name, size_t max_bytes, FILE *copy, struct error *err)
{
    char chunk[1 << 14];
    for (size_t n, total = 0; (n = fread(chunk, 1, sizeof chunk, file)) > 0; total += n) {
        if (n > max_bytes - total)
            return error_set(err, ERR_INVALID, "%s is larger than %zu bytes", name, max_bytes);
        if (fwrite(chunk, 1, n, copy) != n)
            return error_set(err, ERR_MEMORY, "out of memory reading %s", name);
    }
    return ferror(file) ? error_set(err, ERR_IO, "cannot read %s: %s", name, strerror(errno)) : 0;
}

int cli_read_stream(FILE *file, const char *name, size_t max_bytes, char **text, size_t *n_bytes,
                    struct error *err)
{
    *text = NULL;
    FILE *copy = open_memstream(text, n_bytes);
    int status = copy ? copy_stream(file, name, max_bytes, copy, err) : 0;
    if ((!copy || fclose(copy) != 0) && status == 0)
        status = error_set(err, ERR_MEMORY, "out of memory reading %s", name);
    if (status != 0) {
        free(*text);
        *text = NULL;
    }
    return status;
}

int cli_read_file(const char *path, size_t max_bytes, char **text, size_t *n_bytes, struct error *err)
{
    bool is_stdin = strcmp(path, "-") == 0;
    const char *name = is_stdin ? "standard input" : path;
    *text = NULL;
    FILE *file = is_stdin ? stdin : fopen(path, "rbe");
    if (!file)
        return error_set(err, ERR_IO, "cannot read %s: %s", name, strerror(errno));
    int status = cli_read_stream(file, name, max_bytes, text, n_bytes, err);
    if (!is_stdin)
        fclose(file);
    return status;
}

char *cli_read_text(const char *path, size_t max_bytes, struct error *err)
{
    char *text;
    size_t n_bytes;
    if (cli_read_file(path, max_bytes, &text, &n_bytes, err) != 0)
        return NULL;
    size_t n_mark_bytes = bom_bytes(text, n_bytes);
    if (strlen(text) == n_bytes)
        return memmove(text, text + n_mark_bytes, n_bytes + 1 - n_mark_bytes);
    error_format(err, ERR_INVALID, "%s is UTF-16 or holds a NUL byte; it must be UTF-8 text",
                 strcmp(path, "-") == 0 ? "standard input" : path);
    free(text);
    return NULL;
}

int cli_load_config(struct config *config, const char *path, const char *model_path, const char *n_threads,
                    struct error *err)
{
    json_pool_install();
    if (config_load(config, path, err) || (model_path && config_set(config, "model.path", model_path, err)))
        return -1;
    return n_threads ? config_set(config, "model.threads", n_threads, err) : 0;
}

const char *member_string(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double member_number(const json_t *object, const char *key, double otherwise)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : otherwise;
}
