/* slmctl run: answers one question, or holds a chat, with the engine that the daemon uses. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/bom.h"
#include "base/util.h"
#include "daemon/util/system.h"
#include "runner.h"

#define MAX_TEXT_BYTES (256 * KIB)
#define MAX_MESSAGES 1024

struct run {
    struct engine_options options;
    struct engine *engine;
    json_t *fields;     /* of the request, as far as the command line gives them */
    const char *schema; /* the option, and then the text of the file that it may name */
    bool shows_stats;

    /* The system prompt if there is one, then questions and answers in turn. Their texts are owned. */
    struct message messages[MAX_MESSAGES];
    size_t n_messages, n_system;

    /* The last answer. */
    FILE *copy; /* gathers its text */
    bool in_thought;
    enum engine_finish finish;
    struct engine_usage usage;
    struct error err;
};

static struct engine_sampling choose_sampling(const struct run *run)
{
    const struct engine_info *info = engine_info(run->engine);
    bool thinks = info->can_think && json_is_true(json_object_get(run->fields, "think"));
    struct engine_sampling usual = thinks ? info->thinking_sampling : info->sampling;
    const json_t *fields = run->fields, *seed = json_object_get(fields, "seed");
    if (seed)
        usual.seed =
            json_integer_value(seed) < 0 ? (uint32_t)system_random() : (uint64_t)json_integer_value(seed);
    return (struct engine_sampling){
        .temperature =
            (float)member_number(fields, "temperature", run->schema && !thinks ? 0 : usual.temperature),
        .top_k = (uint32_t)member_number(fields, "top_k", usual.top_k),
        .top_p = (float)member_number(fields, "top_p", usual.top_p),
        .min_p = (float)member_number(fields, "min_p", usual.min_p),
        .repeat_penalty = (float)member_number(fields, "repeat_penalty", usual.repeat_penalty),
        .seed = usual.seed,
        .presence_penalty = (float)member_number(fields, "presence_penalty", 0),
        .frequency_penalty = (float)member_number(fields, "frequency_penalty", 0),
    };
}

static void put_piece(const char *text, size_t n_bytes, FILE *stream)
{
    char *piece = n_bytes ? strndup(text, n_bytes) : NULL;
    if (piece && stream == stdout && !isatty(STDOUT_FILENO))
        fputs(piece, stream); /* a file or a program gets the answer as the model wrote it */
    else if (piece)
        cli_put_plain(piece, stream);
    free(piece);
}

/* Thoughts go to standard error, so that standard output holds the answer alone. */
static void print_event(const struct engine_event *event)
{
    struct run *run = event->user;
    put_piece(event->thinking, event->n_thinking_bytes, stderr);
    run->in_thought |= event->n_thinking_bytes > 0;
    if (run->in_thought && (event->n_text_bytes > 0 || event->finish)) {
        fputs("\n\n", stderr);
        run->in_thought = false;
    }
    fwrite(event->text, 1, event->n_text_bytes, run->copy);
    put_piece(event->text, event->n_text_bytes, stdout);
    if (event->finish)
        putchar('\n');
    fflush(stdout);
    for (size_t i = 0; i < event->n_confidences; i++)
        cli_remark("confidence of \"%s\": %.4f", event->confidences[i].pointer,
                   event->confidences[i].probability);
    run->finish = event->finish;
    run->usage = event->usage;
    if (event->certainty >= 0)
        cli_remark("certainty: %.4f", event->certainty);
    if (event->finish >= FINISH_FAILED)
        error_format(&run->err, ERR_IO, "%s", event->failure);
}

static void print_notes(const struct run *run, const struct engine_request *request)
{
    const struct engine_usage *usage = &run->usage;
    if (run->finish == FINISH_LENGTH && run->schema)
        fputs("slmctl: a text was cut short by max_tokens, the context or a maxLength\n", stderr);
    else if (run->finish == FINISH_LENGTH && usage->n_completion_tokens < request->max_tokens)
        fputs("slmctl: the answer ends here because the context is full\n", stderr);
    if (!run->shows_stats)
        return;
    fprintf(stderr, "prompt: %u tokens, %.1f tokens/s; answer: %u tokens", usage->n_prompt_tokens,
            1e3 * usage->n_prompt_tokens / usage->prefill_ms, usage->n_completion_tokens);
    if (usage->n_completion_tokens > 1)
        fprintf(stderr, ", %.1f tokens/s", 1e3 * (usage->n_completion_tokens - 1) / usage->decode_ms);
    fprintf(stderr, "; seed %llu\n", (unsigned long long)request->sampling.seed);
}

static int add_message(struct run *run, enum role role, const char *text, size_t n_bytes)
{
    char *copy = malloc(n_bytes + 1);
    if (!copy)
        return error_set(&run->err, ERR_MEMORY, "out of memory for a message");
    run->messages[run->n_messages++] = message_of(role, memcpy(copy, text, n_bytes), n_bytes);
    return 0;
}

static void remove_messages(struct run *run, size_t first, size_t n_messages)
{
    struct message *gone = run->messages + first;
    for (size_t i = 0; i < n_messages; i++)
        free((char *)gone[i].text);
    run->n_messages -= n_messages;
    memmove(gone, gone + n_messages, (run->n_messages - first) * sizeof *gone);
}

/* Drops the older half of the finished exchanges. False if there are none. */
static bool forget_old_turns(struct run *run)
{
    size_t n_forgotten = 2 * div_up((run->n_messages - run->n_system) / 2, 2);
    remove_messages(run, run->n_system, n_forgotten);
    if (n_forgotten > 0)
        cli_remark("slmctl: to make room in the context, the chat forgets its %zu oldest messages",
                   n_forgotten);
    return n_forgotten > 0;
}

/* Forgets old turns to make room, unless the last question would not fit even then. */
static int submit(struct run *run, struct engine_request request)
{
    const struct message bare[] = { run->messages[0], run->messages[run->n_messages - 1] };
    request.messages = bare + 1 - run->n_system;
    request.n_messages = 1 + run->n_system;
    if (engine_validate(run->engine, &request, &run->err) < 0)
        return -1;
    request.messages = run->messages;
    do {
        request.n_messages = run->n_messages;
        if (engine_submit(run->engine, &request, print_event, NULL, &run->err) == 0)
            return 0;
    } while (forget_old_turns(run));
    return -1;
}

/* Streams the answer, and adds both to the messages. A question that fails leaves no trace in them. */
static int answer(struct run *run, const char *question, size_t n_question_bytes)
{
    const char *stop = json_string_value(json_object_get(run->fields, "stop"));
    const struct engine_request request = {
        .raw = run->options.raw_only,
        .think = json_object_get(run->fields, "think"),
        .max_tokens = (uint32_t)member_number(run->fields, "max_tokens", UINT32_MAX),
        .stops = &stop,
        .n_stops = stop != NULL,
        .schema = run->schema,
        .now = time(NULL),
        .sampling = choose_sampling(run),
        .user = run,
    };
    if (add_message(run, ROLE_USER, question, n_question_bytes) < 0)
        return cli_fail(&run->err);
    char *text = NULL;
    size_t n_bytes = 0;
    run->copy = open_memstream(&text, &n_bytes);
    int status = run->copy ? submit(run, request) : error_set(&run->err, ERR_MEMORY, "out of memory");
    while (engine_step(run->engine) > 0)
        continue;
    if (run->copy)
        fclose(run->copy);
    bool failed =
        status < 0 || run->finish >= FINISH_FAILED || add_message(run, ROLE_ASSISTANT, text, n_bytes) < 0;
    free(text);
    if (failed)
        remove_messages(run, run->n_messages - 1, 1);
    else
        print_notes(run, &request);
    return failed ? cli_fail(&run->err) : EXIT_SUCCESS;
}

/* A question per line, until the input ends. */
static int chat(struct run *run)
{
    char *line = NULL;
    size_t capacity = 0;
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
        uint32_t n_tokens_used = run->usage.n_prompt_tokens + run->usage.n_completion_tokens;
        if (n_tokens_used > engine_info(run->engine)->context / 4 * 3 || run->n_messages + 2 > MAX_MESSAGES)
            forget_old_turns(run);
        if (answer(run, text, n_bytes) != EXIT_SUCCESS)
            status = EXIT_FAILURE;
    }
    if (isatty(STDIN_FILENO))
        fputc('\n', stderr);
    free(line);
    return status;
}

/* The schema is checked before the model is loaded. The caller frees both files. */
static int converse(struct run *run, const char *text, char **schema_file, char **input)
{
    struct error *err = &run->err;
    const char *system = json_string_value(json_object_get(run->fields, "system"));
    bool thinks = json_object_get(run->fields, "think");
    run->options.raw_only = json_object_get(run->fields, "raw");
    run->n_system = system != NULL;
    if (run->options.raw_only && (system || thinks || run->options.chat_format))
        return cli_usage_error(
            "--raw uses no chat format, so it excludes --system, --think and --chat-format");
    if (run->schema && json_object_get(run->fields, "stop"))
        return cli_usage_error("--stop would cut the JSON short, so it excludes --schema");
    if (run->schema && run->schema[strspn(run->schema, " \t\r\n")] != '{' &&
        !(run->schema = *schema_file = cli_read_text(run->schema, MAX_TEXT_BYTES, err)))
        return cli_fail(err);
    if ((run->schema && engine_check_schema(run->schema, err) < 0) ||
        engine_open(&run->engine, &run->options, err) < 0 || engine_load(run->engine, err) < 0 ||
        (system && add_message(run, ROLE_SYSTEM, system, strlen(system)) < 0))
        return cli_fail(err);
    if (thinks && !engine_info(run->engine)->can_think)
        fputs("slmctl: this model does not reason, so --think changes nothing\n", stderr);
    if (!text && run->options.raw_only && !(text = *input = cli_read_text("-", MAX_TEXT_BYTES, err)))
        return cli_fail(err);
    return text ? answer(run, text, strlen(text)) : chat(run);
}

int run_main(int argc, char **argv)
{
    struct run run = { .options.max_text_bytes = MAX_TEXT_BYTES, .fields = json_object() };
    const struct cli_option options[] = {
        RUNNER_MODEL_OPTION(&run.options.model_path),
        { 0, "schema", CLI_STRING, &run.schema, "FILE",
          .help = "a JSON Schema for the answer, or its text; the default temperature is then 0" },
        { 0, "context", CLI_U32, &run.options.context, "N",
          "tokens of prompt and answer (default: up to 4096)", .min = 2, .max = ENGINE_MAX_CONTEXT },
        { 0, "chat-format", CLI_STRING, &run.options.chat_format, "NAME",
          .help = "in place of the model's own" },
        RUNNER_THREADS_OPTION(&run.options.n_threads),
        { 0, "stats", CLI_FLAG, &run.shows_stats, .help = "print token counts, speed and the seed" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "run -m FILE [OPTION]... [TEXT]",
        .about =
            "Answers TEXT locally, with no broker. Without TEXT, chats: each line of input is a question.\n"
            "By default it samples as the model file recommends, for as long as the context lasts.",
        .options = options,
        .n_options = COUNT_OF(options),
        .max_operands = 1,
        .groups = { { cli_request_options, run.fields } },
    };
    char *schema_file = NULL, *input = NULL;
    int status = converse(&run, argv[cli_parse(&syntax, argc, argv)], &schema_file, &input);
    remove_messages(&run, 0, run.n_messages);
    engine_close(run.engine);
    json_decref(run.fields);
    free(schema_file);
    free(input);
    return status;
}
