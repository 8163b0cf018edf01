/* Running fixed prompts through the engine, for the cache alone. */
#include "daemon/warm.h"

#include <string.h>

#include "base/util.h"
#include "daemon/log.h"

static void finish_warming(struct service *service, struct engine *engine)
{
    while (service_phase(service) == PHASE_LOADING && engine_step(engine) > 0)
        watchdog_note_round(service->watchdog);
}

void warm_system_prompt(struct service *service, struct engine *engine)
{
    const struct generation *settings = &service->config->generation;
    if (!settings->system || !*settings->system || settings->raw)
        return;
    /* Some formats put the system prompt inside the first question, so there has to be one. */
    const struct message messages[] = { message_of(ROLE_SYSTEM, settings->system, strlen(settings->system)),
                                        message_of(ROLE_USER, "?", 1) };
    const struct engine_request request = {
        .messages = messages,
        .n_messages = COUNT_OF(messages),
        .think = settings->think && service->info->can_think,
        .max_tokens = 1,
        .sampling = service->info->sampling,
    };
    struct error err;
    if (engine_warm(engine, &request, &err))
        log_line(LEVEL_WARNING, "generation.system: requests that use it will fail: %s", err.text);
    finish_warming(service, engine);
}

void warm_tasks(struct service *service, struct translator *translator)
{
    const struct task_set *set = service->config->tasks;
    for (size_t i = 0; i < set->n_tasks && service_phase(service) == PHASE_LOADING; i++) {
        struct error err;
        if (translator_warm(translator, &set->tasks[i], &err))
            log_line(LEVEL_WARNING, "task %s could not be warmed: %s", set->tasks[i].name, err.text);
        finish_warming(service, translator->engine);
    }
}
