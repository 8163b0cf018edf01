/* slmctl tokenize: standard input to a JSON array of token ids. */
#include <stdlib.h>

#include "base/util.h"
#include "runner.h"

#define MAX_INPUT_BYTES (64 * MIB)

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
    if (tokenizer_open(&tokenizer, file, n_bytes, err) < 0) {
        error_format_prefix(err, "%s", model_path);
    } else if (runner_encode(tokenizer, text, n_bytes, mode, &list, err) < 0) {
        error_format_prefix(err, "standard input");
    } else {
        putchar('[');
        for (size_t i = 0; i < list.n_ids; i++)
            printf("%s%d", i > 0 ? ", " : "", list.ids[i]);
        puts("]");
        status = 0;
    }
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
