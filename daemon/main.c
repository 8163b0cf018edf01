/* slmd's command line, the checks that a start and --check share, and the exit status. */
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "base/util.h"
#include "daemon/broker.h"
#include "daemon/heap.h"
#include "daemon/json_pool.h"
#include "daemon/log.h"
#include "daemon/model_watch.h"
#include "daemon/serve.h"
#include "daemon/setup.h"
#include "daemon/system.h"

#define EXIT_USAGE 2

static const char usage[] =
    "Usage: slmd -c FILE [--check]\n"
    "Answer questions from MQTT with a small language model, inside a memory limit.\n\n"
    "  -c, --config FILE  the YAML configuration\n"
    "      --check        validate, print the memory plan, and exit as a start would\n"
    "  -h, --help         show this text\n"
    "      --version      show the version\n\n"
    "Exit status: 0 success, 1 a failure that a restart might cure, 2 wrong usage,\n"
    "78 a mistake in the configuration.\n";

struct arguments {
    const char *config_path;
    bool check_only;
};

static _Noreturn void exit_usage(const char *complaint, const char *argument)
{
    if (complaint)
        fprintf(stderr, "slmd: %s%s\n", complaint, argument);
    fputs("Usage: slmd -c FILE [--check]; slmd --help says more.\n", stderr);
    exit(EXIT_USAGE);
}

static struct arguments parse_arguments(int argc, char **argv)
{
    static const struct option options[] = {
        { "config", required_argument, NULL, 'c' },
        { "check", no_argument, NULL, 'k' },
        { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'v' },
        { NULL, 0, NULL, 0 },
    };
    struct arguments arguments = { 0 };
    for (int letter; (letter = getopt_long(argc, argv, "c:h", options, NULL)) != -1;) {
        if (letter == 'c') {
            arguments.config_path = optarg;
        } else if (letter == 'k') {
            arguments.check_only = true;
        } else if (letter == 'h' || letter == 'v') {
            fputs(letter == 'h' ? usage : "slmd " SLM_VERSION "\n", stdout);
            exit(EXIT_SUCCESS);
        } else {
            exit_usage(NULL, NULL); /* getopt has complained */
        }
    }
    if (optind < argc)
        exit_usage("unexpected argument: ", argv[optind]);
    if (!arguments.config_path)
        exit_usage("no configuration is given", "");
    return arguments;
}

static int check_settings(const struct config *config, struct error *err)
{
    char password[BROKER_MAX_PASSWORD];
    if (config->pool && strcmp(config->pool, config->node) == 0)
        return error_set(err, ERR_SETTING,
                         "mqtt.pool: must differ from the node's name, whose topics it would share");
    int result = broker_check_login(&config->mqtt, password, err);
    explicit_bzero(password, sizeof password);
    return result;
}

static void print_plan(const struct engine_info *info, FILE *out)
{
    fprintf(out,
            "Memory plan for %s (%s, %s): context %" PRIu32 ", KV pool of %" PRIu32 " tokens, %" PRIu32
            " threads\n",
            info->model_name, info->family, info->quantization, info->context, info->kv_pool_tokens,
            info->n_threads);
    plan_print(&info->plan, out);
    fprintf(out, "  %-16s %9.1f MiB\n", "limit", (double)info->limit_bytes / MIB);
    fprintf(out, "The smallest limit that works with these settings is %" PRIu64 "MiB.\n",
            info->min_limit_bytes / MIB);
    fflush(out);
}

static int check_plan(const struct engine *engine, const struct config *config, bool check_only,
                      struct error *err)
{
    int result = engine_check_limit(engine, err);
    if (check_only || result)
        print_plan(engine_info(engine), check_only ? stdout : stderr);
    if (result == 0)
        return 0;
    if (config->memory.limit_bytes) /* else the limit is the machine's, which may change */
        err->code = ERR_SETTING;
    return error_prefix(err, "memory.limit");
}

static void log_start(const struct engine_info *info)
{
    log_line(LEVEL_INFO,
             "version %s loads %s (%s, %s): context %" PRIu32 ", %" PRIu32
             " threads, %s, at most %.0f of %.0f MiB",
             SLM_VERSION, info->model_name, info->family, info->quantization, info->context, info->n_threads,
             info->cpu, (double)plan_total(&info->plan) / MIB, (double)info->limit_bytes / MIB);
}

static int start(const struct config *config, bool check_only, double start_ms, struct error *err)
{
    struct bounds bounds;
    struct engine *engine = NULL;
    struct translator translator = { 0 };
    bounds_init(&bounds, config);
    int result = 0;
    if (check_settings(config, err) || setup_open_engine(&engine, config, &bounds, err) ||
        check_plan(engine, config, check_only, err)) {
        config_locate(config, err);
        result = -1;
    } else if (translator_open(&translator, config, &bounds, engine, err) ||
               translator_admit_all(&translator, err)) {
        result = -1;
    } else if (!check_only) {
        log_start(engine_info(engine));
        result = serve(config, &bounds, &translator, start_ms, err);
    }
    translator_close(&translator);
    engine_close(engine);
    return result;
}

int main(int argc, char **argv)
{
    double start_ms = system_start_ms();
    struct arguments arguments = parse_arguments(argc, argv);
    log_init();
    heap_init();
    json_pool_install();
    model_watch_catch_faults();

    struct config config;
    struct error err;
    int status = EXIT_SUCCESS;
    if (config_load(&config, arguments.config_path, &err))
        status = EX_CONFIG;
    else if (start(&config, arguments.check_only, start_ms, &err))
        status = err.code == ERR_SETTING ? EX_CONFIG : EXIT_FAILURE;
    if (status != EXIT_SUCCESS) {
        log_line(LEVEL_ERROR, "%s", err.text);
        system_notify("STATUS=%s", err.text);
    }
    config_free(&config);
    return status;
}
