/* Running fixed prompts through the engine, for the cache alone. */
#include "daemon/core/warm.h"

#include <string.h>

#include "base/util.h"
#include "daemon/util/log.h"

static void submit_system_prompt(const struct translator *translator)
{
    const struct generation *settings = &translator->config->generation;
    const struct engine_info *info = engine_info(translator->engine);
    if (!settings->system || !*settings->system || settings->raw)
        return;
    /* Some formats put the system prompt inside the first question, so there has to be one. */
    const struct message messages[] = { message_of(ROLE_SYSTEM, settings->system, strlen(settings->system)),
                                        message_of(ROLE_USER, "?", 1) };
    const struct engine_request request = {
        .messages = messages,
        .n_messages = COUNT_OF(messages),
        .think = settings->think && info->can_think,
        .max_tokens = 1,
        .sampling = info->sampling,
    };
    struct error err;
    if (engine_warm(translator->engine, &request, &err))
        log_line(LEVEL_WARNING, "generation.system: requests that use it will fail: %s", err.text);
}

static void submit_task(struct translator *translator, const struct task *task)
{
    struct error err;
    if (translator_warm(translator, task, &err))
        log_line(LEVEL_WARNING, "task %s could not be warmed: %s", task->name, err.text);
}

size_t warm_count_prompts(const struct translator *translator)
{
    return 1 + translator->config->tasks->n_tasks;
}

void warm_prompt(struct service *service, struct translator *translator, size_t index)
{
    if (index == 0)
        submit_system_prompt(translator);
    else
        submit_task(translator, &translator->config->tasks->tasks[index - 1]);
    while (service_phase(service) < PHASE_STOPPING && engine_step(translator->engine) > 0)
        watchdog_note_round(service->watchdog);
}
