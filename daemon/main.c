/* slmd's command line, the checks that a start and --check share, and the exit status. */
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "base/util.h"
#include "daemon/loop.h"
#include "daemon/mqtt/url.h"
#include "daemon/util/json_pool.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"

#define EXIT_USAGE 2

static const char usage[] =
    "Usage: slmd -c FILE [--check]\n"
    "Answer questions from MQTT with a small language model, inside a memory limit.\n\n"
    "  -c, --config FILE  the YAML configuration\n"
    "      --check        validate, print the memory plan, and exit as a start would\n"
    "  -h, --help         show this text\n"
    "      --version      show the version\n\n"
    "SIGHUP reloads the tasks, the defaults and the model.\n\n"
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
            exit(fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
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
        return error_set_blame(err, ERR_SETTING, "mqtt.pool",
                               "must differ from the node's name, whose topics it would share");
    int result = broker_check_login(&config->mqtt, password, err);
    if (result == 0 && config->mqtt.password_file &&
        (isblank((unsigned char)password[0]) || isblank((unsigned char)password[strlen(password) - 1])))
        log_line(LEVEL_WARNING,
                 "mqtt.password_file: the password starts or ends with a space, which is sent too");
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
}

static int start(struct runtime *runtime, bool check_only, double start_ms, struct error *err)
{
    const struct config *config = &runtime->settings->config;
    if (check_settings(config, err))
        return config_locate(config, err);
    int result = runtime_open(runtime, err);
    struct error ignored;
    if (runtime->engine && (check_only || engine_check_limit(runtime->engine, &ignored)))
        print_plan(engine_info(runtime->engine), check_only ? stdout : stderr);
    if (fflush(stdout) != 0 && result == 0)
        return error_set(err, ERR_IO, "cannot write the plan: %s", strerror(errno));
    return result || check_only ? result : loop_run(runtime, start_ms, err);
}

/* Keeps a SIGHUP for the main loop, where it would otherwise end a daemon that is starting. */
static void hold_reloads(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGHUP);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

int main(int argc, char **argv)
{
    system_open_standard_descriptors();
    double start_ms = system_start_ms();
    struct arguments arguments = parse_arguments(argc, argv);
    if (!arguments.check_only)
        hold_reloads();
    log_init();
    system_tune_heap();
    json_pool_install();
    model_file_catch_faults();

    struct runtime runtime = { 0 };
    struct error err;
    int status = EXIT_SUCCESS;
    if (settings_load(&runtime.settings, arguments.config_path, NULL, &err))
        status = err.code == ERR_MEMORY ? EXIT_FAILURE : EX_CONFIG;
    else if (start(&runtime, arguments.check_only, start_ms, &err))
        status = err.code == ERR_SETTING ? EX_CONFIG : EXIT_FAILURE;
    if (status != EXIT_SUCCESS) {
        log_line(LEVEL_ERROR, "%s", err.text);
        system_notify("STATUS=%s", err.text);
    }
    runtime_close(&runtime);
    return status;
}
