/* slmctl, the operator's tool: picks the command that the first argument names. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli.h"
#include "daemon/util/system.h"
#include "engine.h"

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *job;
} commands[] = {
    { "ask", ask_main, "ask a daemon over MQTT and stream its answer" },
    { "top", top_main, "show a live table of the fleet" },
    { "load", load_main, "drive a node or a pool; throughput and latency percentiles" },
    { "pull", pull_main, "fetch a model from Hugging Face" },
    { "convert", convert_main, "turn a safetensors checkpoint into a GGUF file" },
    { "inspect", inspect_main, "show a model's family, tensors and memory needs" },
    { "run", run_main, "answer locally, with no broker" },
    { "score", score_main, "rate a task on cases with known answers" },
    { "prompt", prompt_main, "show what the model would be given for a task's payload" },
    { "history", history_main, "show what the tasks were asked and answered" },
    { "train", train_main, "learn a task from cases with known answers" },
    { "tokenize", tokenize_main, "turn text into token ids" },
    { "logits", logits_main, "write the logits that follow each of a list of ids" },
    { "eval", eval_main, "measure what quantization cost" },
    { "bench", bench_main, "measure speed, cold start and memory" },
    { "index", index_main, "build or update the index of a task's documents" },
};

static void print_usage(FILE *stream)
{
    fputs("Usage: slmctl COMMAND [OPTION]...\n"
          "       slmctl --help | --version\n\n"
          "Fetches, checks and runs models for slmd, and talks to it.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].job);
    fputs("\n'slmctl COMMAND --help' shows a command's options.\n", stream);
}

static int dispatch(int argc, char **argv)
{
    const char *name = argv[0];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--version") == 0) {
        puts("slmctl " SLM_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].run(argc, argv);
    return cli_usage_error("unknown command '%s'; 'slmctl --help' lists the commands", name);
}

int main(int argc, char **argv)
{
    system_open_standard_descriptors();
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    cli_exit(dispatch(argc - 1, argv + 1));
}
