/* slmctl run: answers one question, or holds a chat, with the engine that the daemon uses. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/bom.h"
#include "base/util.h"
#include "runner.h"

#define MAX_TEXT_BYTES (256 * KIB)
#define MAX_MESSAGES 1024
#define UNSET (-2) /* outside the range of every sampling option */
#define RANDOM_SEED (-1)

struct settings {
    struct engine_options engine;
    const char *system, *stop;
    const char *schema; /* the option, and then the text of the file that it may name */
    bool think, stats;
    uint32_t max_tokens;
    float temperature, top_p, min_p, repeat_penalty;
    int64_t top_k, seed;
};

/* The system prompt if there is one, then questions and answers in turn. Owns their texts. */
struct history {
    struct message messages[MAX_MESSAGES];
    size_t n_messages, n_system;
};

struct reply {
    FILE *copy; /* gathers the text */
    bool in_thought;
    enum engine_finish finish;
    struct engine_usage usage;
    struct error *err;
};

static struct engine_sampling choose_sampling(const struct settings *settings,
                                              struct engine_sampling sampling)
{
    if (settings->temperature != UNSET)
        sampling.temperature = settings->temperature;
    else if (settings->schema)
        sampling.temperature = 0;
    if (settings->top_k != UNSET)
        sampling.top_k = settings->top_k;
    if (settings->top_p != UNSET)
        sampling.top_p = settings->top_p;
    if (settings->min_p != UNSET)
        sampling.min_p = settings->min_p;
    if (settings->repeat_penalty != UNSET)
        sampling.repeat_penalty = settings->repeat_penalty;
    if (settings->seed == RANDOM_SEED) {
        uint32_t seed;
        sampling.seed = getrandom(&seed, sizeof seed, 0) == sizeof seed ? seed : (uint32_t)getpid();
    } else if (settings->seed != UNSET) {
        sampling.seed = settings->seed;
    }
    return sampling;
}

/* Thoughts go to standard error, so that standard output holds the answer alone. */
static void print_event(const struct engine_event *event)
{
    struct reply *reply = event->user;
    fwrite(event->thinking, 1, event->n_thinking_bytes, stderr);
    reply->in_thought |= event->n_thinking_bytes > 0;
    if (reply->in_thought && (event->n_text_bytes > 0 || event->finish)) {
        fputs("\n\n", stderr);
        reply->in_thought = false;
    }
    fwrite(event->text, 1, event->n_text_bytes, reply->copy);
    fwrite(event->text, 1, event->n_text_bytes, stdout);
    if (event->finish)
        putchar('\n');
    fflush(stdout);
    for (size_t i = 0; i < event->n_confidences; i++)
        fprintf(stderr, "confidence of \"%s\": %.4f\n", event->confidences[i].pointer,
                event->confidences[i].probability);
    reply->finish = event->finish;
    reply->usage = event->usage;
    if (event->finish == FINISH_FAILED)
        error_format(reply->err, ERR_IO, "%s", event->failure);
}

static void print_notes(const struct settings *settings, const struct reply *reply, uint64_t seed)
{
    const struct engine_usage *usage = &reply->usage;
    if (reply->finish == FINISH_LENGTH && settings->schema)
        fputs("slmctl: the value was closed early, for lack of tokens\n", stderr);
    else if (reply->finish == FINISH_LENGTH && usage->n_completion_tokens < settings->max_tokens)
        fputs("slmctl: the answer ends here because the context is full\n", stderr);
    if (!settings->stats)
        return;
    fprintf(stderr, "prompt: %u tokens, %.1f tokens/s; answer: %u tokens", usage->n_prompt_tokens,
            1e3 * usage->n_prompt_tokens / usage->prefill_ms, usage->n_completion_tokens);
    if (usage->n_completion_tokens > 1)
        fprintf(stderr, ", %.1f tokens/s", 1e3 * (usage->n_completion_tokens - 1) / usage->decode_ms);
    fprintf(stderr, "; seed %llu\n", (unsigned long long)seed);
}

static int add_message(struct history *history, enum role role, const char *text, size_t n_bytes,
                       struct error *err)
{
    char *copy = malloc(n_bytes + 1);
    if (!copy)
        return error_set(err, ERR_MEMORY, "out of memory for a message");
    history->messages[history->n_messages++] = message_of(role, memcpy(copy, text, n_bytes), n_bytes);
    return 0;
}

static void remove_messages(struct history *history, size_t first, size_t n_messages)
{
    struct message *gone = history->messages + first;
    for (size_t i = 0; i < n_messages; i++)
        free((char *)gone[i].text);
    history->n_messages -= n_messages;
    memmove(gone, gone + n_messages, (history->n_messages - first) * sizeof *gone);
}

/* Drops the older half of the finished exchanges. False if there are none. */
static bool forget_old_turns(struct history *history)
{
    size_t n_exchanges = div_up((history->n_messages - history->n_system) / 2, 2);
    if (n_exchanges == 0)
        return false;
    remove_messages(history, history->n_system, 2 * n_exchanges);
    fprintf(stderr, "slmctl: to make room in the context, the chat forgets its %zu oldest messages\n",
            2 * n_exchanges);
    return true;
}

/* Forgets old turns to make room, unless the last question would not fit even then. */
static int submit(struct engine *engine, struct engine_request request, struct history *history,
                  struct error *err)
{
    const struct message bare[] = { history->messages[0], history->messages[history->n_messages - 1] };
    request.messages = bare + 1 - history->n_system;
    request.n_messages = 1 + history->n_system;
    if (engine_validate(engine, &request, err) < 0)
        return -1;
    request.messages = history->messages;
    do {
        request.n_messages = history->n_messages;
        if (engine_submit(engine, &request, print_event, NULL, err) == 0)
            return 0;
    } while (forget_old_turns(history));
    return -1;
}

/* Streams the answer to the history's last message, and appends it. */
static int answer(struct engine *engine, const struct settings *settings, struct history *history,
                  uint32_t *n_tokens_used, struct error *err)
{
    char *text = NULL;
    size_t n_bytes = 0;
    struct reply reply = { .copy = open_memstream(&text, &n_bytes), .err = err };
    if (!reply.copy)
        return error_set(err, ERR_MEMORY, "out of memory for the answer");
    struct engine_request request = {

        .raw = settings->engine.raw_only,
        .think = settings->think,
        .max_tokens = settings->max_tokens,
        .stops = &settings->stop,
        .n_stops = settings->stop != NULL,
        .schema = settings->schema,
        .sampling = choose_sampling(settings, engine_info(engine)->sampling),
        .user = &reply,
    };
    int result = submit(engine, request, history, err);
    while (engine_step(engine) > 0)
        continue;
    fclose(reply.copy);
    if (result == 0 && reply.finish != FINISH_FAILED) {
        print_notes(settings, &reply, request.sampling.seed);
        *n_tokens_used = reply.usage.n_prompt_tokens + reply.usage.n_completion_tokens;
        result = add_message(history, ROLE_ASSISTANT, text, n_bytes, err);
    } else {
        result = -1;
    }
    free(text);
    return result;
}

/* A question that fails leaves no trace in the history. */
static int ask(struct engine *engine, const struct settings *settings, struct history *history,
               const char *text, size_t n_bytes, uint32_t *n_tokens_used)
{
    struct error err;
    if (add_message(history, ROLE_USER, text, n_bytes, &err) < 0)
        return cli_fail(&err);
    if (answer(engine, settings, history, n_tokens_used, &err) == 0)
        return EXIT_SUCCESS;
    remove_messages(history, history->n_messages - 1, 1);
    return cli_fail(&err);
}

/* A question per line, until the input ends. */
static int chat(struct engine *engine, const struct settings *settings, struct history *history)
{
    char *line = NULL;
    size_t capacity = 0;
    uint32_t n_tokens_used = 0;
    int status = EXIT_SUCCESS;
    for (;;) {
        if (isatty(STDIN_FILENO))
            fputs("> ", stderr);
        ssize_t n_bytes = getline(&line, &capacity, stdin);
        if (n_bytes < 0)
            break;
        while (n_bytes > 0 && (line[n_bytes - 1] == '\n' || line[n_bytes - 1] == '\r'))
            n_bytes--;
        const char *text = line + bom_bytes(line, n_bytes);
        n_bytes -= text - line;
        if (strspn(text, " \t") >= (size_t)n_bytes)
            continue;
        /* The last quarter of the context is kept for this turn. */
        if (n_tokens_used > engine_info(engine)->context / 4 * 3 || history->n_messages + 2 > MAX_MESSAGES)
            forget_old_turns(history);
        if (ask(engine, settings, history, text, n_bytes, &n_tokens_used) != EXIT_SUCCESS)
            status = EXIT_FAILURE;
    }
    if (isatty(STDIN_FILENO))
        fputc('\n', stderr);
    free(line);
    return status;
}

static int converse(struct engine *engine, const struct settings *settings, struct history *history,
                    const char *text)
{
    uint32_t n_tokens_used;
    if (text)
        return ask(engine, settings, history, text, strlen(text), &n_tokens_used);
    if (!settings->engine.raw_only)
        return chat(engine, settings, history);
    char *input;
    size_t n_bytes;
    struct error err;
    if (cli_read_file("-", MAX_TEXT_BYTES, &input, &n_bytes, &err) < 0)
        return cli_fail(&err);
    text = input + bom_bytes(input, n_bytes);
    int status = ask(engine, settings, history, text, n_bytes - (text - input), &n_tokens_used);
    free(input);
    return status;
}

static int run(const struct settings *settings, const char *text)
{
    struct engine *engine = NULL;
    struct history history = { .n_system = settings->system != NULL };
    struct error err;
    int status;
    if (engine_open(&engine, &settings->engine, &err) < 0 || engine_load(engine, &err) < 0 ||
        (settings->system &&
         add_message(&history, ROLE_SYSTEM, settings->system, strlen(settings->system), &err) < 0)) {
        status = cli_fail(&err);
    } else {
        if (settings->think && !engine_info(engine)->can_think)
            fputs("slmctl: this model does not reason, so --think changes nothing\n", stderr);
        status = converse(engine, settings, &history, text);
    }
    remove_messages(&history, 0, history.n_messages);
    engine_close(engine);
    return status;
}

/* The schema is checked before the model is loaded. */
static int run_with_schema(struct settings settings, const char *text)
{
    char *file = NULL;
    size_t n_bytes;
    struct error err;
    if (settings.schema[strspn(settings.schema, " \t\r\n")] != '{') {
        if (cli_read_file(settings.schema, MAX_TEXT_BYTES, &file, &n_bytes, &err) < 0)
            return cli_fail(&err);
        if (strlen(file) != n_bytes) {
            free(file);
            error_format(&err, ERR_INVALID, "%s is UTF-16 or not text; save it as UTF-8", settings.schema);
            return cli_fail(&err);
        }
        settings.schema = file + bom_bytes(file, n_bytes);
    }
    int status = engine_check_schema(settings.schema, &err) < 0 ? cli_fail(&err) : run(&settings, text);
    free(file);
    return status;
}

int run_main(int argc, char **argv)
{
    struct settings settings = {
        .engine.max_text_bytes = MAX_TEXT_BYTES,
        .max_tokens = UINT32_MAX,
        .temperature = UNSET,
        .top_k = UNSET,
        .top_p = UNSET,
        .min_p = UNSET,
        .repeat_penalty = UNSET,
        .seed = UNSET,
    };
    const struct cli_option options[] = {
        RUNNER_MODEL_OPTION(&settings.engine.model_path),
        { 0, "raw", CLI_FLAG, &settings.engine.raw_only, NULL,
          "complete TEXT, or standard input, with no chat format", false, 0, 0 },
        { 0, "system", CLI_STRING, &settings.system, "TEXT", "the system prompt", false, 0, 0 },
        { 0, "think", CLI_FLAG, &settings.think, NULL,
          "let the model reason; its thoughts go to standard error", false, 0, 0 },
        { 'n', "max-tokens", CLI_U32, &settings.max_tokens, "N",
          "the longest answer (default: until the context is full)", false, 1, UINT32_MAX },
        { 0, "stop", CLI_STRING, &settings.stop, "TEXT", "end the answer before this text", false, 0, 0 },
        { 0, "schema", CLI_STRING, &settings.schema, "FILE",
          "a JSON Schema for the answer, or its text; the default temperature is then 0", false, 0, 0 },
        { 0, "temperature", CLI_FLOAT, &settings.temperature, "T",
          "0 is greedy (default: the file's, else 0.6)", false, 0, 100 },
        { 0, "top-k", CLI_I64, &settings.top_k, "N", "0 is off (default: the file's, else 40)", false, 0,
          UINT32_MAX },
        { 0, "top-p", CLI_FLOAT, &settings.top_p, "P", "1 is off (default: the file's, else 0.95)", false, 0,
          1 },
        { 0, "min-p", CLI_FLOAT, &settings.min_p, "P", "0 is off (default: the file's, else 0)", false, 0,
          1 },
        { 0, "repeat-penalty", CLI_FLOAT, &settings.repeat_penalty, "X",
          "1 is off (default: the file's, else 1)", false, 0, 100 },
        { 0, "seed", CLI_I64, &settings.seed, "S", "-1 is random (default: 42)", false, RANDOM_SEED,
          (double)INT64_MAX },
        { 0, "context", CLI_U32, &settings.engine.context, "N",
          "tokens of prompt and answer (default: up to 4096)", false, 2, ENGINE_MAX_CONTEXT },
        { 0, "chat-format", CLI_STRING, &settings.engine.chat_format, "NAME",
          "in place of the format that is recognised", false, 0, 0 },
        RUNNER_THREADS_OPTION(&settings.engine.n_threads),
        { 0, "stats", CLI_FLAG, &settings.stats, NULL,
          "print token counts, speed and the seed after each answer", false, 0, 0 },
    };
    const struct cli_syntax syntax = {
        .synopsis = "run -m FILE [OPTION]... [TEXT]",
        .about =
            "Answers TEXT locally, with no broker. Without TEXT, chats: each line of input is a question.",
        .options = options,
        .n_options = COUNT_OF(options),
        .max_operands = 1,
    };
    int first = cli_parse(&syntax, argc, argv);
    if (settings.engine.raw_only && (settings.system || settings.think || settings.engine.chat_format))
        return cli_usage_error(
            "--raw uses no chat format, so it excludes --system, --think and --chat-format");
    if (settings.schema && settings.stop)
        return cli_usage_error("--stop would cut the JSON short, so it excludes --schema");
    const char *text = first < argc ? argv[first] : NULL;
    return settings.schema ? run_with_schema(settings, text) : run(&settings, text);
}
