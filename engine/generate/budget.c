/* The memory budget. The context gets the first share of the limit, and what is left widens the KV pool. */
#include "generate/budget.h"

#include "base/util.h"

#define MIN_AUTO_CONTEXT 512
#define MAX_AUTO_CONTEXT 4096
#define MIN_CONTEXT 2 /* a token of prompt and one of answer */

struct budget {
    const struct engine_options *options;
    uint64_t metadata_bytes;
    struct scheduler_setup *setup;
    struct plan plan;
};

/* Gives the setup and the plan this size, and returns the total. */
static uint64_t try_size(struct budget *budget, uint32_t context, size_t n_shared_pages)
{
    struct scheduler_setup *setup = budget->setup;
    const struct model *model = setup->model;
    struct plan *plan = &budget->plan;
    setup->kv = kv_shape_for(model, context, budget->options->n_parallel, n_shared_pages);

    *plan = *budget->options->host;
    plan_add(plan, "tokenizer", tokenizer_bytes(setup->encoder.tokenizer));
    if (setup->encoder.chat)
        plan_add(plan, "tokenizer", chat_bytes(setup->encoder.chat));
    plan_add(plan, "weights", model->weight_bytes);
    /* The metadata is gone before the matrices are touched and the scheduler is made, so it counts only as
     * far as it outweighs them. Of the matrices, the output is the one that every model maps. */
    uint64_t opening_bytes =
        plan_total(plan) - model->output.n_rows * model->output.row_bytes + budget->metadata_bytes;
    scheduler_plan(setup, plan);
    if (opening_bytes > plan_total(plan))
        plan_add(plan, "metadata", opening_bytes - plan_total(plan));
    return plan_total(plan);
}

static bool fits(struct budget *budget, uint32_t context, size_t n_shared_pages)
{
    return try_size(budget, context, n_shared_pages) <= budget->options->limit_bytes;
}

static uint32_t longest_context(struct budget *budget, uint32_t shortest, uint32_t longest)
{
    uint32_t context = longest;
    while (context > shortest && !fits(budget, context, 0))
        context = (context - 1) / KV_PAGE_TOKENS * KV_PAGE_TOKENS;
    return context;
}

static size_t most_shared_pages(struct budget *budget, uint32_t context)
{
    size_t low = 0, high = div_up(context, KV_PAGE_TOKENS) * budget->options->n_parallel;
    while (low < high) {
        size_t middle = high - (high - low) / 2;
        if (fits(budget, context, middle))
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static int check_context(uint32_t context, uint32_t trained, struct error *err)
{
    if (context > trained)
        return error_set_blame(err, ERR_SETTING, "context",
                               "%u tokens are more than the %u that the model was trained for", context,
                               trained);
    if (context < MIN_CONTEXT || context > ENGINE_MAX_CONTEXT)
        return error_set_blame(err, ERR_SETTING, "context", "must be from %d to %u tokens, not %u",
                               MIN_CONTEXT, ENGINE_MAX_CONTEXT, context);
    return 0;
}

int budget_settle(const struct engine_options *options, uint64_t metadata_bytes,
                  struct scheduler_setup *setup, struct engine_info *info, struct error *err)
{
    uint32_t trained = setup->model->trained_context;
    uint32_t shortest = options->context ? options->context : min_size(MIN_AUTO_CONTEXT, trained);
    uint32_t longest = options->context ? options->context : min_size(MAX_AUTO_CONTEXT, trained);
    if (check_context(longest, trained, err) < 0)
        return -1;

    struct budget budget = { .options = options, .metadata_bytes = metadata_bytes, .setup = setup };
    info->limit_bytes = options->limit_bytes;
    info->min_limit_bytes = round_up(try_size(&budget, shortest, 0), MIB);
    info->context = longest_context(&budget, shortest, longest);
    size_t n_shared_pages = most_shared_pages(&budget, info->context);
    try_size(&budget, info->context, n_shared_pages);
    info->kv_pool_tokens = max_size(n_shared_pages * KV_PAGE_TOKENS, info->context);
    info->plan = budget.plan;
    return 0;
}
