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

#define MAX_OPTIONS 48
#define FIRST_LONG_CODE 256 /* getopt_long's code for option i is this plus i, beyond any letter */
#define HELP_COLUMN 30

static const struct cli_option help_option = { .letter = 'h', .name = "help", .help = "show this help" };

struct getopt_tables {
    struct option names[MAX_OPTIONS + 2];
    char letters[2 * MAX_OPTIONS + 4];
};

/* The control codes, and the marks that override the direction of the text after them. */
static bool steers_terminal(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_CC || (c >= 0x202a && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

static void put_escaped(const char *text, bool keeps_lines, FILE *stream)
{
    while (*text) {
        int32_t c;
        ssize_t n_bytes = utf8proc_iterate((const uint8_t *)text, -1, &c);
        if (n_bytes > 0 && (!steers_terminal(c) || (keeps_lines && (c == '\t' || c == '\n'))))
            fwrite(text, 1, (size_t)n_bytes, stream);
        else if (!keeps_lines || c != '\r')
            fputc('?', stream);
        text += n_bytes > 0 ? n_bytes : 1;
    }
}

void cli_put_plain(const char *text, FILE *stream)
{
    put_escaped(text, true, stream);
}

void cli_put_name(const char *text, FILE *stream)
{
    put_escaped(text, false, stream);
}

void cli_print_json(const json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags);
    int32_t c;
    ssize_t n_bytes;
    for (char *at = text; at && (n_bytes = utf8proc_iterate((uint8_t *)at, -1, &c)) > 0 && c; at += n_bytes) {
        if (steers_terminal(c))
            printf("\\u%04X", (unsigned)c);
        else
            fwrite(at, 1, (size_t)n_bytes, stdout);
    }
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

int cli_fail(const struct error *err)
{
    cli_remark("slmctl: %s", err->text);
    return EXIT_FAILURE;
}

int cli_usage_error(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    fputs("slmctl: ", stderr);
    vfprintf(stderr, fmt, args);
    fputc('\n', stderr);
    va_end(args);
    return EXIT_USAGE;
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

static void print_option(const struct cli_option *option)
{
    int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    width += printf("--%s", option->name);
    if (option->value_name)
        width += printf(" %s", option->value_name);
    printf("%*s%s\n", width + 2 < HELP_COLUMN ? HELP_COLUMN - width : 2, "", option->help);
}

static _Noreturn void show_help(const struct cli_syntax *syntax)
{
    printf("Usage: slmctl %s\n\n%s\n\nOptions:\n", syntax->synopsis, syntax->about);
    for (size_t i = 0; i < syntax->n_options; i++)
        print_option(&syntax->options[i]);
    print_option(&help_option);
    cli_exit(EXIT_SUCCESS);
}

/* --help comes last, so that a command may have -h for something else. */
static const struct cli_option *option_at(const struct cli_syntax *syntax, size_t i)
{
    return i < syntax->n_options ? &syntax->options[i] : &help_option;
}

static const struct cli_option *option_by_code(const struct cli_syntax *syntax, int code)
{
    for (size_t i = 0; code && i <= syntax->n_options; i++)
        if (code == FIRST_LONG_CODE + (int)i || code == option_at(syntax, i)->letter)
            return option_at(syntax, i);
    return NULL;
}

static void fill_tables(struct getopt_tables *tables, const struct cli_syntax *syntax)
{
    memset(tables, 0, sizeof *tables);
    char *letter = tables->letters;
    *letter++ = ':'; /* getopt stays quiet, and tells a missing value from an unknown option */
    for (size_t i = 0; i <= syntax->n_options; i++) {
        const struct cli_option *option = option_at(syntax, i);
        int has_value = option->type == CLI_FLAG ? no_argument : required_argument;
        tables->names[i] = (struct option){ option->name, has_value, NULL, FIRST_LONG_CODE + (int)i };
        if (option->letter)
            *letter++ = option->letter;
        if (option->letter && has_value)
            *letter++ = ':';
    }
}

static bool store_number(const struct cli_option *option, const char *text)
{
    char *end;
    errno = 0;
    int64_t whole = option->type == CLI_FLOAT ? 0 : strtoll(text, &end, 10);
    double value = option->type == CLI_FLOAT ? strtod(text, &end) : (double)whole;
    if (errno || end == text || *end || !(value >= option->min && value <= option->max))
        return false;
    if (option->type == CLI_FLOAT)
        *(float *)option->target = (float)value;
    else if (option->type == CLI_I64)
        *(int64_t *)option->target = whole;
    else
        *(uint32_t *)option->target = (uint32_t)whole;
    return true;
}

static void store(const struct cli_syntax *syntax, const struct cli_option *option, const char *text)
{
    if (option->type == CLI_FLAG)
        *(bool *)option->target = true;
    else if (option->type == CLI_STRING)
        *(const char **)option->target = text;
    else if (!store_number(option, text))
        refuse(syntax, "--%s takes a %s from %.15g to %.15g, not '%s'", option->name,
               option->type == CLI_FLOAT ? "number" : "whole number", option->min, option->max, text);
}

static _Noreturn void refuse_option(const struct cli_syntax *syntax, int code, const char *argument)
{
    const struct cli_option *option = option_by_code(syntax, optopt);
    if (option)
        refuse(syntax, code == ':' ? "--%s needs a value" : "--%s takes no value", option->name);
    if (optopt)
        refuse(syntax, "unknown option '-%c'", optopt);
    refuse(syntax, "unknown option '%s'", argument);
}

int cli_parse(const struct cli_syntax *syntax, int argc, char **argv)
{
    assert(syntax->n_options <= MAX_OPTIONS);
    struct getopt_tables tables;
    bool given[MAX_OPTIONS] = { false };
    fill_tables(&tables, syntax);

    optind = 0; /* starts getopt afresh */
    for (int code; (code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) != -1;) {
        const struct cli_option *option = option_by_code(syntax, code);
        if (!option)
            refuse_option(syntax, code, argv[optind - 1]);
        if (option == &help_option)
            show_help(syntax);
        store(syntax, option, optarg);
        given[option - syntax->options] = true;
    }
    for (size_t i = 0; i < syntax->n_options; i++)
        if (syntax->options[i].required && !given[i])
            refuse(syntax, "--%s is required", syntax->options[i].name);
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
