/* Every variant of rope, reduced to a table of frequencies and a magnitude. */
#include <math.h>

#include "model/describe.h"
#include "model/storage.h"

#define DEFAULT_BASE 10000.0f
#define IDLE_DIVISOR 1e20f /* Gemma 4 stills a pair by dividing its frequency by 1e30 */

/* The size of the heads that turn by this rope; 0 if there are none. */
static uint32_t head_size_under(struct loader *loader, const struct model *model, uint32_t rope)
{
    uint32_t size = 0;
    for (uint32_t i = 0; i < model->n_layers; i++) {
        const struct attention *attn = &model->layers[i].attn;
        if (model->layers[i].mixer != MIXER_ATTENTION || attn->rope != rope)
            continue;
        if (size != 0 && size != attn->head_size)
            loader_fail(loader, ERR_UNSUPPORTED,
                        "layers of one kind with different head sizes are not supported");
        size = attn->head_size;
    }
    return size;
}

/* The second key of each kind is Ollama's spelling. */
static float read_base(struct loader *loader, bool is_local)
{
    float base =
        !is_local && loader->family->default_rope_base > 0 ? loader->family->default_rope_base : DEFAULT_BASE;
    base = loader_number(loader, is_local ? "rope.local.freq_base" : "rope.global.freq_base", base);
    base = loader_number(loader, is_local ? "rope.freq_base_swa" : "rope.freq_base", base);
    if (base < 1)
        loader_fail(loader, ERR_INVALID, "the rope base is %g; it must be at least 1", base);
    return base;
}

static struct rope plain_rope(struct loader *loader, uint32_t head_size, bool is_local, float stretch)
{
    const char *key = is_local ? "rope.dimension_count_swa" : "rope.dimension_count";
    uint32_t n_turned = loader_count(loader, key, head_size, 2, head_size);
    if (n_turned % 2 != 0)
        loader_fail(loader, ERR_INVALID, "%s is %u; it must be even", key, n_turned);
    struct rope rope = { .n_pairs = n_turned / 2,
                         .adjacent = loader_has_trait(loader, ROPE_ADJACENT),
                         .magnitude = 1 };
    double base = read_base(loader, is_local);
    for (uint32_t i = 0; i < rope.n_pairs && !loader->failed; i++)
        rope.frequency[i] = (float)(pow(base, -(double)i / rope.n_pairs) / stretch);
    return rope;
}

/* The factor of linear scaling or of YaRN, or 1. */
static float read_stretch(struct loader *loader, const struct model *model, struct gguf_string type)
{
    if (gguf_string_is(type, "none") || gguf_string_is(type, "longrope"))
        return 1;
    if (!gguf_string_is(type, "linear") && !gguf_string_is(type, "yarn"))
        loader_fail(
            loader, ERR_UNSUPPORTED,
            "rope scaling \"%s\" is not supported; use the model's release without the extended context",
            gguf_label(type).text);
    /* Ollama's files of Gemma 3 from 4B up state neither the base nor their scaling by 8. */
    bool is_implied = loader->family->default_rope_base > 0 && !loader_find(loader, "rope.freq_base") &&
                      model->trained_context == 131072;
    float factor = loader_number(loader, "rope.scale_linear", is_implied ? 8 : 0);
    factor = loader_number(loader, "rope.scaling.factor", factor);
    if (factor > 0 && factor < 1e-3f)
        loader_fail(loader, ERR_INVALID, "the rope scaling factor is only %g", factor);
    return factor > 0 ? factor : 1;
}

/* The pair, as a real number, that turns as often as the key says within the original context. */
static double pair_that_turns(struct loader *loader, const struct model *model, const char *key,
                              float fallback)
{
    uint32_t context =
        loader_count(loader, "rope.scaling.original_context_length", model->trained_context, 1, INT32_MAX);
    double n_turns = loader_number(loader, key, fallback);
    return model->ropes[ROPE_GLOBAL].n_pairs * log(context / (2 * M_PI * n_turns)) /
           log(read_base(loader, false));
}

/* From a rope that is slowed by `stretch`: the fast pairs get their speed back, and those between some. */
static void apply_yarn(struct loader *loader, struct model *model, float stretch)
{
    struct rope *rope = &model->ropes[ROPE_GLOBAL];
    double fast = pair_that_turns(loader, model, "rope.scaling.yarn_beta_fast", 32);
    double slow = pair_that_turns(loader, model, "rope.scaling.yarn_beta_slow", 1);
    bool truncates = loader_number(loader, "rope.scaling.yarn_truncate", 1) != 0;
    fast = fmax(truncates ? floor(fast) : fast, 0);
    slow = fmin(truncates ? ceil(slow) : slow, 2.0 * rope->n_pairs - 1);
    for (uint32_t i = 0; i < rope->n_pairs; i++) {
        double slowed = fmin(fmax((i - fast) / (slow == fast ? 1e-3 : slow - fast), 0), 1);
        rope->frequency[i] *= (float)(slowed + (1 - slowed) * stretch);
    }
    rope->magnitude = loader_number(loader, "rope.scaling.yarn_attn_factor", yarn_magnitude(stretch, 1));
}

static void divide_by_tensor(struct loader *loader, struct rope *rope, const char *name)
{
    float divisors[MODEL_MAX_HEAD_SIZE / 2];
    const struct gguf_tensor *tensor = loader_tensor(loader, name, rope->n_pairs, 1);
    if (!tensor || storage_read(loader->storage, tensor, divisors, loader->err) < 0) {
        loader->failed = true;
        return;
    }
    for (uint32_t i = 0; i < rope->n_pairs; i++) {
        if (divisors[i] >= 1e-3f)
            rope->frequency[i] = divisors[i] < IDLE_DIVISOR ? rope->frequency[i] / divisors[i] : 0;
        else
            loader_fail(loader, ERR_INVALID, "tensor %s holds the divisor %g", name, divisors[i]);
    }
}

/* Files need not name LongRoPE: its two tables give it away. */
static bool has_long_rope(struct loader *loader)
{
    return loader_peek(loader, "rope_factors_long.weight") ||
           loader_peek(loader, "rope_factors_short.weight") ||
           gguf_string_is(loader_text(loader, "rope.scaling.type", ""), "longrope");
}

static void describe_long_rope(struct loader *loader, struct model *model)
{
    struct rope *rope = &model->ropes[ROPE_GLOBAL];
    model->short_context =
        loader_count(loader, "rope.scaling.original_context_length", LOADER_REQUIRED, 2, MODEL_MAX_CONTEXT);
    double growth = fmax((double)model->trained_context / model->short_context, 1);
    double implied = sqrt(1 + log(growth) / log(model->short_context));
    rope->magnitude = loader_number(loader, "rope.scaling.attn_factor", (float)implied);
    model->long_rope = *rope;
    divide_by_tensor(loader, rope, "rope_factors_short.weight");
    divide_by_tensor(loader, &model->long_rope, "rope_factors_long.weight");
}

/* Scaling of any kind applies to this rope alone. */
static void describe_global_rope(struct loader *loader, struct model *model, uint32_t head_size)
{
    struct rope *rope = &model->ropes[ROPE_GLOBAL];
    struct gguf_string type = loader_text(loader, "rope.scaling.type", "linear");
    float stretch = read_stretch(loader, model, type);
    *rope = plain_rope(loader, head_size, false, stretch);
    if (gguf_string_is(type, "yarn"))
        apply_yarn(loader, model, stretch);
    if (loader_has_trait(loader, NEEDS_ROPE_FREQS) || loader_peek(loader, "rope_freqs.weight"))
        divide_by_tensor(loader, rope, "rope_freqs.weight");
    if (has_long_rope(loader))
        describe_long_rope(loader, model);
    else
        rope->magnitude *= loader_number(loader, "rope.scaling.attn_factor", 1);
}

void describe_ropes(struct loader *loader, struct model *model)
{
    if (loader->failed)
        return;
    uint32_t global_size = head_size_under(loader, model, ROPE_GLOBAL);
    uint32_t local_size = head_size_under(loader, model, ROPE_LOCAL);
    if (global_size > 0)
        describe_global_rope(loader, model, global_size);
    else
        loader_ignore(loader, "rope_freqs.weight");
    if (local_size > 0 && !loader_has_trait(loader, UNROTATED_LAYERS))
        model->ropes[ROPE_LOCAL] = plain_rope(loader, local_size, true, 1);
    model->n_ropes = local_size > 0 ? 2 : 1;
}
