/* `slmctl logits` for llama.cpp, so that both engines can be compared on one file. It needs llama.cpp's
 * headers and library, so llama_cpp.py compiles it, and the Makefile does not.
 *
 *     llama_logits -m MODEL --ids IDS.json -o LOGITS.f32 [ADAPTER] */
#if __has_include(<llama.h>)
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_IDS 8192

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "llama_logits: %s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

static int read_ids(const char *path, llama_token *ids)
{
    FILE *file = fopen(path, "r");
    require(file, "cannot read the ids");
    int n_ids = 0;
    for (llama_token id; fscanf(file, "%*[[, ]%d", &id) == 1; ids[n_ids++] = id)
        require(n_ids < MAX_IDS, "too many ids");
    fclose(file);
    require(n_ids > 0, "no ids");
    return n_ids;
}

static struct llama_context *run(struct llama_model *model, llama_token *ids, int n_ids,
                                 const char *lora_path)
{
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = n_ids;
    params.n_threads = params.n_threads_batch = 1;
    /* Its flash attention sums in F16; we compare with llama.cpp at its most exact. */
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, params);
    require(context, "cannot make a context");

    if (lora_path) {
        struct llama_adapter_lora *lora = llama_adapter_lora_init(model, lora_path);
        require(lora && llama_set_adapters_lora(context, &lora, 1, &(float){ 1 }) == 0,
                "cannot use the adapter");
    }

    static int8_t has_logits[MAX_IDS];
    struct llama_batch batch = llama_batch_get_one(ids, n_ids);
    batch.logits = memset(has_logits, 1, sizeof has_logits);
    require(llama_decode(context, batch) == 0, "the forward pass failed");
    return context;
}

int main(int argc, char **argv)
{
    static llama_token ids[MAX_IDS];
    require(argc == 7 || argc == 8, "usage: llama_logits -m MODEL --ids FILE -o FILE [ADAPTER]");
    int n_ids = read_ids(argv[4], ids);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[2], llama_model_default_params());
    require(model, "cannot load the model");
    struct llama_context *context = run(model, ids, n_ids, argv[7]);

    size_t n_vocab = llama_vocab_n_tokens(llama_model_get_vocab(model));
    FILE *file = fopen(argv[6], "wb");
    require(file, "cannot create the output");
    for (int i = 0; i < n_ids; i++)
        require(fwrite(llama_get_logits_ith(context, i), sizeof(float), n_vocab, file) == n_vocab,
                "cannot write");
    require(fclose(file) == 0, "cannot write");
    llama_free(context);
    llama_model_free(model);
    return EXIT_SUCCESS;
}
#endif
