/* Reading the kinds of rope that config.json can name. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "tools/slmctl/convert/architecture.h"

#define ORIGINAL_CONTEXT "original_max_position_embeddings"
#define PROPORTIONAL (GEMMA4 | LFM3) /* the families whose files always have that table */
#define STILL_DIVISOR 1e30f          /* GGUF's way of saying that a pair does not turn */

static struct rope_table *add_table(struct rope_settings *rope, const char *name)
{
    struct rope_table *table = &rope->tables[rope->n_tables++];
    table->name = name;
    table->n_pairs = rope->n_rotated / 2;
    return table;
}

static void read_linear(struct architecture *arch, struct fields parameters)
{
    arch->rope.scaling = "linear";
    arch->rope.factor = field_positive(parameters, "factor", 0);
}

static double optional_positive(struct fields fields, const char *key)
{
    return member(fields.object, key) ? field_positive(fields, key, 0) : 0;
}

static void read_yarn(struct architecture *arch, struct fields parameters)
{
    struct rope_settings *rope = &arch->rope;
    rope->scaling = "yarn";
    rope->original_context = field_size(parameters, ORIGINAL_CONTEXT, arch->context, INT32_MAX);
    rope->factor = field_positive(parameters, "factor", (double)arch->context / rope->original_context);
    rope->yarn.beta_fast = optional_positive(parameters, "beta_fast");
    rope->yarn.beta_slow = optional_positive(parameters, "beta_slow");
    rope->yarn.is_fractional = !field_flag(parameters, "truncate", true);
    double usual = yarn_magnitude(rope->factor, 1), magnitude = usual;
    double weight = json_number_value(member(parameters.object, "mscale"));
    double counterweight = json_number_value(member(parameters.object, "mscale_all_dim"));
    if (weight > 0 && counterweight > 0)
        magnitude = yarn_magnitude(rope->factor, weight) / yarn_magnitude(rope->factor, counterweight);
    magnitude = field_positive(parameters, "attention_factor", magnitude);
    rope->magnitude = magnitude == usual ? 0 : magnitude / usual;
}

/* Pairs that turned many times within the original context stay, slow ones are slowed by `factor`, and
 * those between are blended. */
static void read_llama3(struct architecture *arch, struct fields parameters)
{
    double factor = field_positive(parameters, "factor", 0);
    double few_turns = field_positive(parameters, "low_freq_factor", 0);
    double many_turns = field_positive(parameters, "high_freq_factor", 0);
    uint32_t context = field_size(parameters, ORIGINAL_CONTEXT, arch->context, INT32_MAX);
    struct rope_table *table = add_table(&arch->rope, "rope_freqs.weight");
    for (uint32_t i = 0; i < table->n_pairs; i++) {
        double turns = context / (2 * M_PI * pow(arch->rope.base, (double)i / table->n_pairs));
        double kept = turns <= few_turns ? 0 : fmin(1, (turns - few_turns) / fabs(many_turns - few_turns));
        table->divisors[i] = (float)(1 / (kept + (1 - kept) / factor));
    }
}

static void read_divisors(struct rope_table *table, struct fields parameters, const char *key)
{
    const json_t *list = member(parameters.object, key);
    for (uint32_t i = 0; i < table->n_pairs; i++) {
        double divisor = json_number_value(json_array_get(list, i));
        if (json_array_size(list) != table->n_pairs || divisor < FLT_MIN || divisor > FLT_MAX) {
            fields_complain(parameters, ERR_INVALID, "%s must list %u positive numbers", key, table->n_pairs);
            return;
        }
        table->divisors[i] = (float)divisor;
    }
}

static void read_longrope(struct architecture *arch, struct fields parameters)
{
    struct rope_settings *rope = &arch->rope;
    read_divisors(add_table(rope, "rope_factors_long.weight"), parameters, "long_factor");
    read_divisors(add_table(rope, "rope_factors_short.weight"), parameters, "short_factor");
    double stretch = field_positive(parameters, "factor", (double)arch->context / rope->original_context);
    double magnitude = stretch > 1 ? sqrt(1 + log(stretch) / log(rope->original_context)) : 1;
    rope->magnitude = field_positive(parameters, "attention_factor", magnitude);
}

/* Pairs span the whole head, as without scaling, but only the fastest of them turn. */
static void read_proportional(struct architecture *arch, struct fields parameters)
{
    uint32_t n_turning = arch->rope.n_rotated / 2;
    float factor = (float)field_positive(parameters, "factor", 1);
    arch->rope.n_rotated = arch->head_size;
    struct rope_table *table = add_table(&arch->rope, "rope_freqs.weight");
    for (uint32_t i = 0; i < table->n_pairs; i++)
        table->divisors[i] = i < n_turning ? factor : STILL_DIVISOR;
}

static const struct rope_kind {
    const char *name;
    unsigned families;
    void (*read)(struct architecture *arch, struct fields parameters);
} rope_kinds[] = {
    { "default", ALL_FAMILIES & ~PROPORTIONAL, NULL },
    { "linear", LLAMA | QWEN2 | QWEN3 | GEMMA3 | GRANITE | QWEN35 | SMOLLM3, read_linear },
    { "yarn", LLAMA | QWEN2 | QWEN3 | GRANITE | QWEN35 | SMOLLM3, read_yarn },
    { "llama3", LLAMA, read_llama3 },
    { "longrope", PHI3, read_longrope },
    { "su", PHI3, read_longrope },
    { "proportional", PROPORTIONAL, read_proportional },
};

static const char *rope_type(struct fields parameters, const char *fallback)
{
    return field_text(parameters, "rope_type", field_text(parameters, "type", fallback));
}

static void read_rope_kind(struct architecture *arch, struct fields parameters)
{
    const char *name = rope_type(parameters, arch->family & PROPORTIONAL ? "proportional" : "default");
    for (size_t i = 0; i < COUNT_OF(rope_kinds); i++) {
        if (strcmp(rope_kinds[i].name, name) != 0 || !(rope_kinds[i].families & arch->family))
            continue;
        if (rope_kinds[i].read)
            rope_kinds[i].read(arch, parameters);
        return;
    }
    fields_complain(parameters, ERR_UNSUPPORTED, "rope type \"%s\" is not supported for %s", name,
                    arch->name);
}

static void read_rotated_share(struct architecture *arch, struct fields config, struct fields parameters)
{
    const char *key = "partial_rotary_factor";
    double fallback = field_positive(config, key, arch->family == QWEN35 ? 0.25 : 1);
    if (arch->family & PROPORTIONAL && !parameters.object)
        fallback = arch->family == LFM3 ? 0.5 : 0.25;
    double share = field_positive(parameters, key, fallback);
    arch->rope.n_rotated = (uint32_t)(arch->head_size * fmin(share, 1));
    bool partial = arch->family & (PHI3 | QWEN35 | PROPORTIONAL) && share < 1 && arch->rope.n_rotated >= 2;
    if ((share != 1 && !partial) || arch->rope.n_rotated % 2 != 0)
        fields_complain(config, ERR_UNSUPPORTED, "%s %g is not supported for %s", key, share, arch->name);
}

static void read_sliding(struct architecture *arch, struct fields config, struct fields parameters)
{
    double base = field_positive(config, "rope_local_base_freq", 1e4);
    arch->rope.sliding_base = field_positive(parameters, "rope_theta", base);
    const char *name = rope_type(parameters, "default");
    if (strcmp(name, "default") != 0)
        fields_complain(config, ERR_UNSUPPORTED, "rope type \"%s\" is not supported in sliding layers", name);
}

/* The spellings of transformers 4 and 5, reduced to bases and tables of divisors. */
void architecture_read_rope(struct architecture *arch, struct fields config)
{
    struct rope_settings *rope = &arch->rope;
    struct fields parameters = field_object(config, "rope_parameters");
    if (arch->family & (GEMMA | LFM3)) {
        read_sliding(arch, config, field_object(parameters, "sliding_attention"));
        parameters = field_object(parameters, "full_attention");
    }
    rope->base = field_positive(parameters, "rope_theta", field_positive(config, "rope_theta", rope->base));
    if (member(config.object, "rope_scaling"))
        parameters = field_object(config, "rope_scaling");
    rope->base = field_positive(parameters, "rope_theta", rope->base);
    if (arch->family == PHI3)
        rope->original_context = field_size(
            config, ORIGINAL_CONTEXT, field_size(parameters, ORIGINAL_CONTEXT, 4096, INT32_MAX), INT32_MAX);
    read_rotated_share(arch, config, parameters);
    read_rope_kind(arch, parameters);
}
