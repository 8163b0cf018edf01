/* The mixes of tensor types, and their fall-backs for rows that are not made of whole blocks. */
#include <strings.h>

#include "base/util.h"
#include "tools/slmctl/convert/tensors.h"

static const struct mix mixes[] = {
    { "Q4_K_M", 15, QUANT_Q4_K, QUANT_Q6_K, QUANT_Q6_K, .is_calibrated = true },
    { "Q4_0", 2, QUANT_Q4_0, QUANT_Q4_0, QUANT_Q6_K, .is_calibrated = true },
    { "Q8_0", 7, QUANT_Q8_0, QUANT_Q8_0, QUANT_Q8_0, false },
    { "F16", 1, QUANT_F16, QUANT_F16, QUANT_F16, false },
    { "F32", 0, QUANT_F32, QUANT_F32, QUANT_F32, false },
};

const struct mix *mix_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(mixes); i++)
        if (strcasecmp(mixes[i].name, name) == 0)
            return &mixes[i];
    return NULL;
}

/* The first and last eighth of a model, and every third tensor between them, get more bits. */
static bool is_favoured(size_t index, size_t count)
{
    return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

/* `index` counts the tensors of one role, and `counts` holds their totals. */
static enum quant_type wanted_type(const struct mix *mix, enum tensor_role role, size_t index,
                                   const size_t *counts)
{
    switch (role) {
    case TENSOR_KERNEL:
        return QUANT_F32;
    case TENSOR_LAYER_INPUT:
        return mix->usual == QUANT_F32 ? QUANT_F32 : QUANT_F16;
    case TENSOR_OUTPUT:
        return mix->output;
    case TENSOR_EMBEDDING:
        return counts[TENSOR_OUTPUT] ? mix->usual : mix->output;
    case TENSOR_VALUE:
    case TENSOR_DOWN:
        return is_favoured(index, counts[role]) ? mix->favoured : mix->usual;
    default:
        return mix->usual;
    }
}

/* A row that is not made of whole blocks takes a type with smaller ones and no fewer bits. In SmolLM2 135M,
 * Q4_0 for Q5_0 nearly triples the divergence, and Q5_0 for Q8_0 adds half; neither decodes 5% faster on
 * Zen 3. */
static enum quant_type fitting_type(enum quant_type type, uint64_t n_cols)
{
    while (n_cols % quant_info(type)->block_values != 0)
        type = type == QUANT_Q4_K ? QUANT_Q5_0 : type == QUANT_Q6_K ? QUANT_Q8_0 : QUANT_F16;
    return type;
}

void mix_choose_types(const struct mix *mix, struct tensor_list *list)
{
    size_t counts[TENSOR_ROLES] = { 0 }, n_chosen[TENSOR_ROLES] = { 0 };
    for (size_t i = 0; i < list->n_items; i++)
        counts[list->items[i].role]++;
    for (struct tensor *tensor = list->items; tensor < list->items + list->n_items; tensor++) {
        enum quant_type wanted = wanted_type(mix, tensor->role, n_chosen[tensor->role]++, counts);
        tensor->type = tensor->n_dims == 1 ? QUANT_F32 : fitting_type(wanted, tensor->n_cols);
    }
}
