/* The mixes of tensor types, and their fall-backs for rows that are not made of whole blocks. */
#include <fnmatch.h>
#include <strings.h>

#include "base/util.h"
#include "tools/slmctl/convert/tensors.h"

enum mix_role { MIX_MATRIX, MIX_EXACT, MIX_HALF, MIX_EMBEDDING, MIX_OUTPUT, MIX_VALUE, MIX_DOWN, MIX_ROLES };

static const struct mix mixes[] = {
    { "Q4_K_M", 15, QUANT_Q4_K, QUANT_Q6_K, QUANT_Q6_K }, { "Q4_0", 2, QUANT_Q4_0, QUANT_Q4_0, QUANT_Q6_K },
    { "Q8_0", 7, QUANT_Q8_0, QUANT_Q8_0, QUANT_Q8_0 },    { "F16", 1, QUANT_F16, QUANT_F16, QUANT_F16 },
    { "F32", 0, QUANT_F32, QUANT_F32, QUANT_F32 },
};

const struct mix *mix_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(mixes); i++)
        if (strcasecmp(mixes[i].name, name) == 0)
            return &mixes[i];
    return NULL;
}

static enum mix_role role_of(const char *name)
{
    static const struct {
        const char *pattern;
        enum mix_role role;
    } roles[] = {
        { "*.shortconv.conv.weight", MIX_EXACT }, { "per_layer_model_proj.weight", MIX_HALF },
        { "*token_embd.weight", MIX_EMBEDDING },  { "output.weight", MIX_OUTPUT },
        { "*.attn_v.weight", MIX_VALUE },         { "*.attn_qkv.weight", MIX_VALUE },
        { "*.ffn_down.weight", MIX_DOWN },
    };
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (fnmatch(roles[i].pattern, name, 0) == 0)
            return roles[i].role;
    return MIX_MATRIX;
}

/* The first and last eighth of a model, and every third tensor between them, get more bits. */
static bool is_favoured(size_t index, size_t count)
{
    return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

/* `index` counts the tensors of one role, and `counts` holds their totals. */
static enum quant_type wanted_type(const struct mix *mix, enum mix_role role, size_t index,
                                   const size_t *counts)
{
    switch (role) {
    case MIX_EXACT:
        return QUANT_F32;
    case MIX_HALF:
        return mix->usual == QUANT_F32 ? QUANT_F32 : QUANT_F16;
    case MIX_OUTPUT:
        return mix->output;
    case MIX_EMBEDDING:
        return counts[MIX_OUTPUT] ? mix->usual : mix->output;
    case MIX_VALUE:
    case MIX_DOWN:
        return is_favoured(index, counts[role]) ? mix->favoured : mix->usual;
    default:
        return mix->usual;
    }
}

/* A row that is not made of whole blocks takes a type with smaller ones and no fewer bits. */
static enum quant_type fitting_type(enum quant_type type, uint64_t n_cols)
{
    while (n_cols % quant_info(type)->block_values != 0)
        type = type == QUANT_Q4_K ? QUANT_Q5_0 : type == QUANT_Q6_K ? QUANT_Q8_0 : QUANT_F16;
    return type;
}

void mix_choose_types(const struct mix *mix, struct tensor_list *list)
{
    size_t counts[MIX_ROLES] = { 0 }, n_chosen[MIX_ROLES] = { 0 };
    for (size_t i = 0; i < list->n_items; i++)
        counts[role_of(list->items[i].name)]++;
    for (struct tensor *tensor = list->items; tensor < list->items + list->n_items; tensor++) {
        enum mix_role role = tensor->n_dims == 1 ? MIX_EXACT : role_of(tensor->name);
        tensor->type = fitting_type(wanted_type(mix, role, n_chosen[role]++, counts), tensor->n_cols);
    }
}
