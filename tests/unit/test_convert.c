/* What the converter writes. The golden tests prove the fixtures' conversions right, so other spellings of
 * the same checkpoints only need to give the same bytes. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "format/gguf.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/gguf_stub.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"
#include "tools/slmctl/convert/convert.h"
#include "tools/slmctl/convert/tensors.h"

static const char *convert(const char *copy, const char *name)
{
    const struct convert_options options = { copy, support_scratch("copy.gguf"), "f32", name, .quiet = true };
    struct error err;
    if (convert_checkpoint(&options, &err) < 0)
        fail_msg("%s", err.text);
    return options.output;
}

static struct gguf *open_model(const char *path)
{
    struct gguf *file;
    struct error err;
    assert_int_equal(gguf_open(&file, path, &err), 0);
    return file;
}

static void assert_converts_like(const char *copy, const char *fixture)
{
    const char *path = convert(copy, support_format("tiny-%s", fixture));
    struct support_result result = support_run("cmp %s %s", path, support_tiny_model(fixture, "f32"));
    if (result.status != 0)
        fail_msg("%s: %s", fixture, result.out);
}

static void assert_text(const struct gguf *file, const char *key, const char *expected)
{
    struct gguf_string text = { "", 0 };
    struct error err;
    assert_int_equal(gguf_get_string(file, key, &text, &err), 1);
    assert_string_equal(support_format("%.*s", (int)text.n_bytes, text.text), expected);
}

static const struct gguf_value *value_of(const struct gguf *file, const char *key)
{
    const struct gguf_value *value = gguf_find(file, key);
    assert_non_null(value);
    return value;
}

static void reads_the_spellings_of_other_versions(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "llama", "config.json",
          "{'rope_theta':null,'rope_parameters':{'rope_type':'default','rope_theta':1e5}}" },
        { "qwen3", "config.json", "{'rope_parameters':null,'layer_types':null,'rope_theta':1000000}" },
        { "qwen3", "config.json",
          "{'rope_parameters':null,'rope_scaling':{'rope_type':'default','rope_theta':1e6}}" },
        { "granite", "config.json", "{'layer_types':['attention','attention']}" },
        { "gemma3", "config.json",
          "{'rope_parameters':null,'rope_local_base_freq':5000,'rope_scaling':{'type':'linear','factor':8},"
          "'layer_types':null,'sliding_window_pattern':3,'tie_word_embeddings':null}" },
        { "gemma4", "config.json", "{'per_layer_config':null,'global_head_dim':32,'rope_parameters':null}" },
        { "phi4", "config.json",
          "{'partial_rotary_factor':0.75,'rope_parameters':{'rope_type':null,'type':'su',"
          "'partial_rotary_factor':null,'original_max_position_embeddings':null}}" },
        { "lfm2", "config.json",
          "{'layer_types':null,'full_attn_idxs':[2],'block_ff_dim':93,'intermediate_size':null,"
          "'tie_word_embeddings':false,'tie_embedding':true}" },
        { "qwen3", "tokenizer_config.json",
          "{'eos_token':{'content':'<|im_end|>'},'chat_template':'older than the file'}" },
        { "llama3", "tokenizer_config.json", "{'eos_token':null,'bos_token':null}" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *copy = checkpoint_copy_new(cases[i][0]);
        checkpoint_copy_patch(copy, cases[i][1], cases[i][2]);
        assert_converts_like(copy, cases[i][0]);
    }
}

static void reads_files_saved_on_windows(void **state)
{
    (void)state;
    const char *copy = checkpoint_copy_new("qwen3");
    const char *script =
        "sed -i '1s/{/{\"model_max_length\": 1000000000000000019884624838656,/' tokenizer_config.json;"
        "sed -i -z 's/\\n/\\r\\n/g; s/^/\\xef\\xbb\\xbf/' *.json *.jinja";
    assert_int_equal(support_run("cd %s && %s", copy, script).status, 0);
    support_assert_contains(support_read_file(support_format("%s/config.json", copy), NULL),
                            "\xef\xbb\xbf{\r\n");
    assert_converts_like(copy, "qwen3");
}

static void copy_tensor(struct checkpoint_copy_tensor *tensors, const char *from, const char *to)
{
    struct checkpoint_copy_tensor copy = *checkpoint_copy_tensor(tensors, from);
    copy.name = to;
    *checkpoint_copy_tensor(tensors, to) = copy;
}

static void takes_the_text_model_out_of_a_multimodal_one(void **state)
{
    (void)state;
    static const char *const prefixes[] = { "model.language_model.", "language_model.model." };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        const char *copy = checkpoint_copy_new("gemma4"), *path = support_format("%s/config.json", copy);
        const char *config =
            support_format("{\"model_type\":\"gemma4\",\"hidden_size\":8,\"text_config\":%s}",
                           support_read_file(path, NULL));
        support_write_file(path, config, strlen(config));
        struct checkpoint_copy_tensor *tensors = checkpoint_copy_read_tensors(copy);
        copy_tensor(tensors, "model.layers.0.self_attn.k_proj.weight",
                    "model.layers.3.self_attn.k_proj.weight");
        copy_tensor(tensors, "model.norm.weight", "model.layers.0.self_attn.rotary_emb.inv_freq");
        for (struct checkpoint_copy_tensor *tensor = tensors; tensor->name; tensor++)
            tensor->name = support_format("%s%s", prefixes[i], tensor->name + strlen("model."));
        copy_tensor(tensors, tensors[0].name, "model.vision_tower.encoder.layers.0.mlp.up_proj.weight");
        checkpoint_copy_write_tensors(copy, tensors);
        assert_converts_like(copy, "gemma4");
    }
}

static void leaves_out_qwen35s_vision_tower_and_drafter(void **state)
{
    (void)state;
    const char *copy = checkpoint_copy_new("qwen35");
    struct checkpoint_copy_tensor *tensors = checkpoint_copy_read_tensors(copy);
    copy_tensor(tensors, tensors[0].name, "model.visual.blocks.0.norm1.weight");
    copy_tensor(tensors, tensors[0].name, "mtp.layers.0.input_layernorm.weight");
    checkpoint_copy_write_tensors(copy, tensors);
    assert_converts_like(copy, "qwen35");
}

/* The fixture of SmolLM3 has YaRN's defaults. These frequencies are what transformers gave. */
static void yarn_keeps_all_its_settings(void **state)
{
    (void)state;
    static const double expected[] = {
        1, 0.42169651, 0.17782794, 0.062238134, 0.0090110721, 0.0016669019, 0.00070292666, 0.00029642173
    };
    const char *copy = checkpoint_copy_new("qwen2");
    checkpoint_copy_patch(
        copy, "config.json",
        "{'rope_scaling':{'type':'yarn','rope_theta':1000,'factor':8,'beta_fast':8,'beta_slow':2,"
        "'truncate':false,'attention_factor':1.3,'original_max_position_embeddings':512}}");
    struct error err;
    struct model *model = gguf_stub_load(convert(copy, NULL), 32, &err);
    assert_non_null(model);
    assert_float_equal(model->ropes[0].magnitude, 1.3, 1e-6);
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_float_equal((model->ropes[0].frequency[i] / expected[i]), 1, 1e-5);
    model_close(model);
}

static void keeps_a_tied_head_only_if_it_differs(void **state)
{
    (void)state;
    const char *copy = checkpoint_copy_new("qwen3");
    struct checkpoint_copy_tensor *tensors = checkpoint_copy_read_tensors(copy);
    copy_tensor(tensors, "model.embed_tokens.weight", "lm_head.weight");
    checkpoint_copy_write_tensors(copy, tensors);
    assert_converts_like(copy, "qwen3");

    tensors = checkpoint_copy_read_tensors(copy);
    struct checkpoint_copy_tensor *head = checkpoint_copy_tensor(tensors, "lm_head.weight");
    ((char *)head->data)[head->n_bytes - 2] ^= 1;
    checkpoint_copy_write_tensors(copy, tensors);
    struct gguf *file = open_model(convert(copy, NULL));
    assert_non_null(gguf_find_tensor(file, "output.weight"));
    gguf_close(file);

    ((char *)head->data)[head->n_bytes - 2] ^= 1;
    checkpoint_copy_tensor(tensors, "model.embed_tokens.weight")->data = NULL;
    checkpoint_copy_write_tensors(copy, tensors);
    assert_converts_like(copy, "qwen3");
}

static void writes_what_generation_needs(void **state)
{
    (void)state;
    const char *copy = checkpoint_copy_new("llama");
    checkpoint_copy_patch(copy, "generation_config.json",
                          "{'temperature':0.25,'top_k':20,'repetition_penalty':1.5,'eos_token_id':[7,9]}");
    checkpoint_copy_patch(
        copy, "tokenizer_config.json",
        "{'chat_template':[{'name':'default','template':'A'},{'name':'rag','template':'B'}]}");
    struct gguf *file = open_model(convert(copy, "pump"));
    assert_text(file, "general.name", "pump");
    assert_text(file, "tokenizer.chat_template", "A");
    assert_true(gguf_f32_at(value_of(file, "general.sampling.temp"), 0) == 0.25f);
    assert_true(gguf_f32_at(value_of(file, "general.sampling.penalty_repeat"), 0) == 1.5f);
    assert_int_equal(gguf_integer_at(value_of(file, "general.sampling.top_k"), 0), 20);
    assert_null(gguf_find(file, "general.sampling.top_p"));
    assert_int_equal(gguf_integer_at(value_of(file, "tokenizer.ggml.eos_token_ids"), 1), 9);
    gguf_close(file);

    checkpoint_copy_patch(copy, "generation_config.json", "{'do_sample':false,'top_k':-1}");
    file = open_model(convert(copy, "pump"));
    assert_int_equal(gguf_integer_at(value_of(file, "general.sampling.top_k"), 0), 0);
    assert_true(gguf_f32_at(value_of(file, "general.sampling.temp"), 0) == 0);
    gguf_close(file);
}

static void names_the_model_after_its_directory(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "out/pump--v2/", "pump--v2" }, { "hub/models--Qwen--Qwen3-0.6B/snapshots/c1899de2", "Qwen3-0.6B" }
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *directory = support_scratch(cases[i][0]);
        assert_int_equal(
            support_run("mkdir -p %s && cp tests/fixtures/qwen3/* %s", directory, directory).status, 0);
        struct gguf *file = open_model(convert(directory, NULL));
        assert_text(file, "general.name", cases[i][1]);
        gguf_close(file);
    }
}

static void recognises_each_tokenizer(void **state)
{
    (void)state;
    static const struct {
        const char *fixture, *model, *pre;
        bool add_bos;
    } cases[] = {
        { "llama", "gpt2", "smollm", false },   { "llama3", "gpt2", "llama-bpe", true },
        { "qwen3", "gpt2", "qwen2", false },    { "phi4", "gpt2", "gpt-4o", false },
        { "lfm2", "gpt2", "lfm2", true },       { "phi3", "llama", "default", false },
        { "gemma3", "llama", "default", true }, { "gemma4", "gemma4", "gemma4", true },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct gguf *file = open_model(support_tiny_model(cases[i].fixture, "f32"));
        assert_text(file, "tokenizer.ggml.model", cases[i].model);
        assert_text(file, "tokenizer.ggml.pre", cases[i].pre);
        assert_int_equal(gguf_integer_at(value_of(file, "tokenizer.ggml.add_bos_token"), 0),
                         cases[i].add_bos);
        gguf_close(file);
    }
    /* By its structure, whatever the architecture. */
    const char *copy = checkpoint_copy_new("llama");
    assert_int_equal(support_run("cp tests/fixtures/qwen3/tokenizer* %s", copy).status, 0);
    struct gguf *file = open_model(convert(copy, NULL));
    assert_text(file, "tokenizer.ggml.pre", "qwen2");
    gguf_close(file);
}

static enum quant_type type_in_layer(const char *mix, enum tensor_role role, uint32_t n_cols, int layer)
{
    struct tensor tensors[16];
    for (int i = 0; i < 16; i++)
        tensors[i] = (struct tensor){ .role = role, .n_dims = 2, .n_cols = n_cols };
    mix_choose_types(mix_find(mix), &(struct tensor_list){ tensors, 16 });
    return tensors[layer].type;
}

static void mixes_types_as_published_files_do(void **state)
{
    (void)state;
    for (int layer = 0; layer < 16; layer++) {
        bool favoured = "xx..x..x..x..xxx"[layer] == 'x';
        assert_int_equal(type_in_layer("q4_k_m", TENSOR_DOWN, 512, layer),
                         favoured ? QUANT_Q6_K : QUANT_Q4_K);
        assert_int_equal(type_in_layer("Q4_K_M", TENSOR_VALUE, 960, layer),
                         favoured ? QUANT_Q8_0 : QUANT_Q5_0);
        assert_int_equal(type_in_layer("q4_k_m", TENSOR_NORMED, 512, layer), QUANT_Q4_K);
    }
    assert_int_equal(type_in_layer("q4_0", TENSOR_DOWN, 512, 0), QUANT_Q4_0);
    assert_int_equal(type_in_layer("q4_k_m", TENSOR_NORMED, 40, 0), QUANT_F16);
    assert_int_equal(type_in_layer("f16", TENSOR_KERNEL, 3, 0), QUANT_F32);

    struct tensor tensors[] = {
        { .role = TENSOR_EMBEDDING, .n_dims = 2, .n_cols = 256 },
        { .role = TENSOR_FINAL_NORM, .n_dims = 1, .n_cols = 256 },
        { .role = TENSOR_OUTPUT, .n_dims = 2, .n_cols = 256 },
    };
    mix_choose_types(mix_find("q4_0"), &(struct tensor_list){ tensors, 2 });
    assert_int_equal(tensors[0].type, QUANT_Q6_K);
    mix_choose_types(mix_find("q4_0"), &(struct tensor_list){ tensors, 3 });
    assert_int_equal(tensors[0].type, QUANT_Q4_0);
    assert_int_equal(tensors[1].type, QUANT_F32);
    assert_int_equal(tensors[2].type, QUANT_Q6_K);
}

/* 17 heads of 64 make a matrix longer than a band, whose natural end lies inside a head. */
static void reorders_heads_across_bands(void **state)
{
    (void)state;
    enum { HEAD = 64, WIDTH = 17 * HEAD };
    static float values[WIDTH * WIDTH], written[WIDTH * WIDTH];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)i;
    const char *copy = checkpoint_copy_new("llama");
    checkpoint_copy_patch(copy, "config.json",
                          "{'hidden_size':1088,'intermediate_size':1088,'num_attention_heads':17,"
                          "'num_key_value_heads':17,'num_hidden_layers':1}");
    struct checkpoint_copy_tensor *tensors = checkpoint_copy_read_tensors(copy);
    for (struct checkpoint_copy_tensor *tensor = tensors; tensor->name; tensor++) {
        size_t n_rows = strstr(tensor->name, "norm") ? 1 : strstr(tensor->name, "embed") ? TINY_VOCAB : WIDTH;
        *tensor = (struct checkpoint_copy_tensor){
            tensor->name, "F32", n_rows == 1 ? "[1088]" : support_format("[%zu,1088]", n_rows),
            strstr(tensor->name, "layers.1") ? NULL : values, n_rows * WIDTH * sizeof(float)
        };
    }
    checkpoint_copy_write_tensors(copy, tensors);

    struct gguf *file = open_model(convert(copy, NULL));
    const struct gguf_tensor *query = gguf_find_tensor(file, "blk.0.attn_q.weight");
    assert_true(gguf_read_at(gguf_fd(file), written, sizeof written, query->offset));
    gguf_close(file);
    for (size_t head = 0; head < WIDTH; head += HEAD)
        for (size_t pair = 0; pair < HEAD / 2; pair++)
            for (size_t half = 0; half < 2; half++)
                assert_memory_equal(&written[(head + 2 * pair + half) * WIDTH],
                                    &values[(head + half * HEAD / 2 + pair) * WIDTH], WIDTH * sizeof(float));
}

static void shows_progress_and_ignores_the_thread_count(void **state)
{
    (void)state;
    const char *checkpoint = support_download("SmolLM2-135M-Instruct");
    for (int n_threads = 1; n_threads <= 2; n_threads++) {
        struct support_result result =
            support_run("OMP_NUM_THREADS=%d %s convert %s -q q8_0 -o %s%d", n_threads,
                        support_program("slmctl"), checkpoint, support_scratch("real"), n_threads);
        assert_int_equal(result.status, 0);
        support_assert_contains(result.err, "converting to Q8_0: 50%\n");
        assert_string_equal(result.out, "");
    }
    assert_int_equal(support_run("cmp %s %s", support_scratch("real1"), support_scratch("real2")).status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_the_spellings_of_other_versions),
        cmocka_unit_test(reads_files_saved_on_windows),
        cmocka_unit_test(takes_the_text_model_out_of_a_multimodal_one),
        cmocka_unit_test(leaves_out_qwen35s_vision_tower_and_drafter),
        cmocka_unit_test(yarn_keeps_all_its_settings),
        cmocka_unit_test(keeps_a_tied_head_only_if_it_differs),
        cmocka_unit_test(writes_what_generation_needs),
        cmocka_unit_test(names_the_model_after_its_directory),
        cmocka_unit_test(recognises_each_tokenizer),
        cmocka_unit_test(mixes_types_as_published_files_do),
        cmocka_unit_test(reorders_heads_across_bands),
        cmocka_unit_test(shows_progress_and_ignores_the_thread_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
