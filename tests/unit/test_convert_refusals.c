/* What the converter refuses: each cause is named, and the file that it was to replace survives. */
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/support.h"
#include "tools/slmctl/convert/convert.h"

#define UP_PROJ "model.layers.1.mlp.up_proj.weight"

struct refusal {
    const char *fixture, *change, *message;
};

static void assert_refused(const char *copy, const char *message)
{
    const char *output = support_scratch("earlier.gguf");
    support_write_file(output, "GGUF earlier", strlen("GGUF earlier"));
    const struct convert_options options = { copy, output, "q8_0", .quiet = true };
    struct error err;
    if (convert_checkpoint(&options, &err) == 0)
        fail_msg("converted, where \"%s\" was expected", message);
    support_assert_contains(err.text, double_quotes(message));
    assert_string_equal(support_read_file(output, NULL), "GGUF earlier");
}

static void assert_patches_refused(const char *file, const struct refusal *cases, size_t n_cases)
{
    for (size_t i = 0; i < n_cases; i++) {
        const char *copy = checkpoint_copy_new(cases[i].fixture);
        checkpoint_copy_patch(copy, file, cases[i].change);
        assert_refused(copy, cases[i].message);
    }
}

static void refuses_what_is_no_whole_checkpoint(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        { "llama",
          "rm config.json; mv model.safetensors adapter_model.safetensors; echo {} > adapter_config.json",
          "merge_and_unload()" },
        { "llama", "mv model.safetensors pytorch_model.bin", "only pickled weights" },
        { "llama", "rm model.safetensors", "has neither model.safetensors" },
        { "llama", "echo version https://git-lfs.github.com/spec/v1 > model.safetensors", "git lfs pull" },
        { "llama", "echo version https://git-lfs.github.com/spec/v1 > tokenizer.json", "git lfs pull" },
        { "llama", "truncate -s -100 model.safetensors", "truncated" },
        { "llama", "rm config.json", "config.json" },
        { "llama", "rm tokenizer.json", "has no tokenizer.json" },
        { "llama", "printf '{\\n\"a\": 1,\\n}' > config.json", "config.json, line 3" },
        { "llama", "echo [] > generation_config.json", "expected a JSON object" },
        { "llama", "printf '\\377\\376{\\0}\\0' > config.json", "save it as UTF-8" },
        { "qwen3", "ln -sf nowhere chat_template.jinja", "chat_template.jinja" },
        { "llama3", "rm model-00002-*", "shard model-00002-of-00003.safetensors is missing" },
        { "llama3", "cp model-00001-* model-00002-*", "lacks tensor" },
        { "llama3", "rm *.index.json", "has shards but no" },
        { "llama3", "echo {} > model.safetensors.index.json", "no weight_map" },
        { "llama3", "sed -i 's|\"model-00003|\"../model-00003|' *.index.json", "not a plain file name" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *copy = checkpoint_copy_new(cases[i].fixture);
        assert_int_equal(support_run("cd %s && %s", copy, cases[i].change).status, 0);
        assert_refused(copy, cases[i].message);
    }
    assert_refused("tests/fixtures/nothing", "No such file");
    assert_refused("tests/fixtures/llama/model.safetensors", "give the directory");
}

static void refuses_unsupported_configurations(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        { "llama", "{'model_type':'mixtral'}", "architecture 'mixtral' is not supported" },
        { "qwen3", "{'model_type':'qwen3_moe'}", "architecture 'qwen3_moe'" },
        { "gemma3", "{'model_type':'gemma3n'}", "architecture 'gemma3n'" },
        { "llama", "{'model_type':'llava','text_config':{'model_type':'llama'}}", "architecture 'llava'" },
        { "llama", "{'quantization_config':{'quant_method':'gptq'}}", "already quantized (gptq)" },
        { "llama", "{'rope_scaling':{'type':'dynamic','factor':2}}", "rope type 'dynamic'" },
        { "lfm2", "{'rope_scaling':{'rope_type':'yarn','factor':4}}", "'yarn' is not supported for lfm2" },
        { "granite", "{'layer_types':['mamba','attention']}", "Mamba-2 layers are not supported" },
        { "granite", "{'layer_types':['full_attention','linear_attention']}", "Mamba-2 layers" },
        { "qwen35", "{'linear_value_head_dim':64}", "must equal linear_key_head_dim" },
        { "smollm3", "{'no_rope_layers':[1,1,1,1]}", "no_rope_layers" },
        { "granite", "{'num_local_experts':64}", "a mixture of experts is not supported" },
        { "granite", "{'position_embedding_type':'nope'}", "position_embedding_type" },
        { "llama", "{'model_type':'nemotron_h','ssm_state_size':128}", "'nemotron_h', which has Mamba-2" },
        { "qwen3", "{'model_type':'qwen3_5_moe','num_experts':256}", "which is a mixture of experts" },
        { "qwen2", "{'rope_parameters':{'rope_type':'llama3'}}", "'llama3' is not supported for qwen2" },
        { "gemma3", "{'rope_parameters':{'sliding_attention':{'rope_type':'linear'}}}", "in sliding layers" },
        { "llama", "{'partial_rotary_factor':0.5}", "partial_rotary_factor 0.5" },
        { "llama", "{'hidden_act':'relu'}", "hidden_act 'relu'" },
        { "qwen2", "{'use_sliding_window':true}", "use_sliding_window" },
        { "qwen3", "{'layer_types':['full_attention','linear_attention']}", "layer type 'linear_attention'" },
        { "gemma3", "{'attn_logit_softcapping':50}", "attn_logit_softcapping" },
        { "gemma3", "{'use_bidirectional_attention':true}", "use_bidirectional_attention" },
        { "gemma4", "{'enable_moe_block':true}", "enable_moe_block" },
    };
    assert_patches_refused("config.json", cases, COUNT_OF(cases));
}

static void refuses_wrong_configurations(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        { "llama", "{'model_type':null}", "model_type is missing" },
        { "llama", "{'hidden_size':null}", "config.json: hidden_size is missing" },
        { "llama", "{'hidden_size':'64'}", "hidden_size must be a whole number" },
        { "llama", "{'num_attention_heads':0}", "num_attention_heads must be" },
        { "llama", "{'num_hidden_layers':1e9}", "num_hidden_layers must be" },
        { "llama", "{'num_key_value_heads':3}", "must divide" },
        { "llama", "{'rms_norm_eps':-1}", "rms_norm_eps must be a positive number" },
        { "llama", "{'tie_word_embeddings':'yes'}", "must be true or false" },
        { "llama", "{'rope_scaling':'linear'}", "rope_scaling must be an object" },
        { "llama3", "{'rope_scaling':{'factor':null}}", "factor is missing" },
        { "phi4", "{'rope_parameters':{'long_factor':[1,2]}}", "long_factor must list 12" },
        { "lfm2", "{'layer_types':['conv']}", "layer_types must list 4" },
        { "llama", "{'intermediate_size':96}", "has shape [128, 64], but config.json implies [96, 64]" },
        { "llama", "{'vocab_size':400}", "model.embed_tokens.weight has shape [384, 64]" },
        { "llama", "{'num_hidden_layers':3}", "lacks tensor layers.2.input_layernorm.weight" },
        { "llama", "{'num_hidden_layers':1}", "no place in a llama model of 1 layers" },
        { "llama", "{'tie_word_embeddings':false}", "lacks tensor lm_head.weight" },
    };
    assert_patches_refused("config.json", cases, COUNT_OF(cases));
    static const struct refusal generation[] = {
        { "llama", "{'top_p':1.5}", "generation_config.json: top_p" },
        { "llama", "{'eos_token_id':[2,384]}", "eos_token_id" },
    };
    assert_patches_refused("generation_config.json", generation, COUNT_OF(generation));
}

static void refuses_other_tokenizers(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        { "llama", "{'model':{'type':'Unigram'}}", "tokenizer model 'Unigram'" },
        { "llama", "{'model':{'end_of_word_suffix':'</w>'}}", "end_of_word_suffix" },
        { "phi3", "{'model':{'ignore_merges':true}}", "ignore_merges" },
        { "llama", "{'normalizer':{'type':'Lowercase'}}", "'Lowercase Digits(individual) ByteLevel(regex)'" },
        { "qwen3", "{'normalizer':null}", "steps 'Split ByteLevel'" },
        { "qwen3", "{'pre_tokenizer':{'type':'Split','behavior':'Isolated','pattern':{'Regex':'[a-z]+'}}}",
          "split pattern [a-z]+" },
        { "phi3", "{'normalizer':null,'pre_tokenizer':{'type':'Metaspace','split':true}}",
          "steps 'Metaspace'" },
        { "llama", "{'model':{'vocab':{'extra':384}}}", "vocab_size of 384" },
        { "llama", "{'model':{'vocab':{'extra':5}}}", "two tokens have the id 5" },
        { "llama", "{'added_tokens':[{'id':380,'content':'a'}]}", "two tokens have the text 'a'" },
        { "llama", "{'model':{'merges':['ab']}}", "not a pair" },
        { "phi3", "{'model':{'merges':['no such']}}", "does not give a token" },
        { "llama", "{'added_tokens':[{'id':-1,'content':'x'}]}", "added token 0" },
    };
    assert_patches_refused("tokenizer.json", cases, COUNT_OF(cases));
}

static void refuses_foreign_tensors(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "model.layers.0.self_attn.q_proj.bias", "BF16",
          "tensor model.layers.0.self_attn.q_proj.bias has no place" },
        { "model.layers.0.self_attn.q_proj.lora_A.weight", "BF16", "merge_and_unload()" },
        { "norm.weight", "BF16", "occurs twice" },
        { "model.norm.weight", "I16", "tensor model.norm.weight is I16" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *copy = checkpoint_copy_new("llama");
        struct checkpoint_copy_tensor *tensors = checkpoint_copy_read_tensors(copy);
        uint16_t zeros[64] = { 0 };
        *checkpoint_copy_tensor(tensors, cases[i][0]) =
            (struct checkpoint_copy_tensor){ cases[i][0], cases[i][1], "[64]", zeros, sizeof zeros };
        checkpoint_copy_write_tensors(copy, tensors);
        assert_refused(copy, cases[i][2]);
    }
}

static const char *draft_with_value(float value)
{
    const char *copy = checkpoint_copy_new("llama");
    struct checkpoint_copy_tensor *tensors = checkpoint_copy_read_tensors(copy),
                                  *tensor = checkpoint_copy_tensor(tensors, UP_PROJ);
    uint16_t bits = bfloat_from_float(value);
    memcpy((char *)tensor->data + tensor->n_bytes - sizeof bits, &bits, sizeof bits);
    checkpoint_copy_write_tensors(copy, tensors);
    return copy;
}

static void refuses_values_that_the_type_cannot_hold(void **state)
{
    (void)state;
    assert_refused(draft_with_value(NAN), UP_PROJ " holds NaN");
    assert_refused(draft_with_value(-INFINITY), UP_PROJ " holds an infinity");
    const char *large = draft_with_value(65536);
    assert_refused(large, UP_PROJ " holds 65536, which is beyond the range of F16; use -q f32");
    const struct convert_options options = { large, support_scratch("large.gguf"), "f32", .quiet = true };
    struct error err;
    assert_int_equal(convert_checkpoint(&options, &err), 0);
}

static void the_command_reports_and_leaves_nothing(void **state)
{
    (void)state;
    const char *copy = draft_with_value(NAN), *listing = support_run("ls -lA %s", copy).out;
    static const struct {
        const char *type, *output, *message;
        int status;
    } cases[] = {
        { "q3", "out.gguf", "unknown type \"q3\"", 2 },
        { "f16", "out.gguf", "holds NaN", 1 },
        { "f16", "model.safetensors", "it is not a GGUF file", 1 },
        { "f16", "nowhere/out.gguf", "nowhere/out.gguf", 1 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result = support_run("%s convert %s -q %s -o %s/%s", support_program("slmctl"),
                                                   copy, cases[i].type, copy, cases[i].output);
        assert_int_equal(result.status, cases[i].status);
        support_assert_contains(result.err, cases[i].message);
        assert_string_equal(support_run("ls -lA %s", copy).out, listing);
    }
}

static void the_command_keeps_a_link_and_the_mode(void **state)
{
    (void)state;
    const char *directory = support_scratch("linked");
    support_run("mkdir %s && cd %s && echo GGUF >real && chmod 640 real && ln -s real link", directory,
                directory);
    assert_int_equal(
        support_run("%s convert tests/fixtures/llama -o %s/link", support_program("slmctl"), directory)
            .status,
        0);
    assert_string_equal(
        support_run("cd %s && stat -c '%%n %%a' $(ls -A) && find real -size +2", directory).out,
        "link 777\nreal 640\nreal\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_what_is_no_whole_checkpoint),
        cmocka_unit_test(refuses_unsupported_configurations),
        cmocka_unit_test(refuses_wrong_configurations),
        cmocka_unit_test(refuses_other_tokenizers),
        cmocka_unit_test(refuses_foreign_tensors),
        cmocka_unit_test(refuses_values_that_the_type_cannot_hold),
        cmocka_unit_test(the_command_reports_and_leaves_nothing),
        cmocka_unit_test(the_command_keeps_a_link_and_the_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
