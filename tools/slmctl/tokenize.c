/* slmctl tokenize: standard input to a JSON array of token ids. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "text/tokenizer.h"
#include "tools/slmctl/cli.h"

#define MAX_INPUT_BYTES (64 * MIB)

/* Most texts have fewer tokens than bytes; any other is encoded again with the room that it turned out to
 * need. */
static int encode(struct tokenizer *tokenizer, const char *text, size_t n_bytes, enum encode_mode mode,
                  struct token_list *list, struct error *err)
{
    for (size_t capacity = n_bytes + 1; !list->ids || list->n_ids > list->capacity; capacity = list->n_ids) {
        free(list->ids);
        *list = (struct token_list){ .ids = calloc(capacity, sizeof *list->ids), .capacity = capacity };
        if (!list->ids)
            return error_set(err, ERR_MEMORY, "no memory for %zu token ids", capacity);
        if (tokenizer_encode(tokenizer, text, n_bytes, mode, list, err) < 0)
            return error_prefix(err, "standard input");
    }
    return 0;
}

static int print_ids(const struct token_list *list, struct error *err)
{
    putchar('[');
    for (size_t i = 0; i < list->n_ids; i++)
        printf("%s%d", i > 0 ? ", " : "", list->ids[i]);
    puts("]");
    if (fflush(stdout) != 0 || ferror(stdout))
        return error_set(err, ERR_IO, "cannot write to standard output: %s", strerror(errno));
    return 0;
}

static int tokenize(const char *model_path, enum encode_mode mode, struct error *err)
{
    struct gguf *file = NULL;
    struct tokenizer *tokenizer = NULL;
    struct token_list list = { 0 };
    char *text = NULL;
    size_t n_bytes;
    int status = -1;

    if (gguf_open(&file, model_path, err) < 0 ||
        cli_read_file("-", MAX_INPUT_BYTES, &text, &n_bytes, err) < 0)
        goto done;
    if (tokenizer_open(&tokenizer, file, n_bytes, err) < 0)
        error_format_prefix(err, "%s", model_path);
    else if (encode(tokenizer, text, n_bytes, mode, &list, err) == 0)
        status = print_ids(&list, err);
done:
    free(list.ids);
    free(text);
    tokenizer_close(tokenizer);
    gguf_close(file);
    return status;
}

int tokenize_main(int argc, char **argv)
{
    const char *model_path = NULL;
    bool markers = false;
    const struct cli_option options[] = {
        { 'm', "model", CLI_STRING, &model_path, "FILE", "a GGUF file; one with only a vocabulary will do",
          .required = true },
        { 0, "markers", CLI_FLAG, &markers,
          .help = "turn the text of a marker into that marker, as a raw prompt does" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "tokenize -m FILE [--markers]",
        .about = "Print the token ids of standard input (UTF-8, up to 64 MiB) as a JSON array.\n"
                 "No BOS is added, and the text of a marker stays text.",
        .options = options,
        .n_options = COUNT_OF(options),
    };
    cli_parse(&syntax, argc, argv);
    struct error err;
    return tokenize(model_path, markers ? ENCODE_MARKERS : ENCODE_TEXT, &err) < 0 ? cli_fail(&err)
                                                                                  : EXIT_SUCCESS;
}
