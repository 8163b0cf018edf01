/* LoRA against what tools/verify/record_lora.py recorded: llama.cpp's logits, and PyTorch's gradients. */
#include <math.h>

#include "adapter/adapter.h"
#include "base/half.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"
#include "tools/slmctl/runner.h"
#include "tools/slmctl/train/network.h"

enum { N_IDS = 80, RANK = 3, ALPHA = 5, N_RECORDED_IDS = 12, N_LOGITS = 4, N_SHARED = 9, N_ANSWER_IDS = 6 };

static const char *const trained[] = { "llama", "qwen2", "qwen3", "gemma3", "granite" };

struct subject {
    struct runner runner;
    int32_t ids[N_IDS], second[N_SHARED + 20];
    struct sequence sequences[2];
};

static void open_subject(struct subject *s, const char *name, const char *type)
{
    struct error err;
    *s = (struct subject){ 0 };
    if (runner_open(&s->runner, support_tiny_model(name, type), &err) ||
        runner_load(&s->runner, N_IDS, 1, N_IDS, &err))
        fail_msg("%s", err.text);
    json_t *ids = json_load_file(support_format("tests/fixtures/%s/ids.json", name), 0, NULL);
    for (size_t i = 0; i < N_IDS; i++)
        s->ids[i] = (int32_t)json_integer_value(json_array_get(ids, i));
    json_decref(ids);
    for (size_t i = 0; i < COUNT_OF(s->second); i++)
        s->second[i] = s->ids[i < N_SHARED ? i : 50 + i - N_SHARED];
    s->sequences[0] = (struct sequence){ s->ids, 40, N_ANSWER_IDS };
    s->sequences[1] = (struct sequence){ s->second, COUNT_OF(s->second), N_ANSWER_IDS };
}

static struct engine_adapter *open_recorded(const struct subject *s, const char *name, const char *suffix)
{
    struct engine_adapter *adapter = NULL;
    struct error err;
    if (adapter_open(&adapter, s->runner.model, support_format("tests/recorded/lora/%s%s.gguf", name, suffix),
                     "any", &err))
        fail_msg("%s", err.text);
    return adapter;
}

static const float *run(struct subject *s, struct engine_adapter *adapter, uint32_t n_ids, uint32_t n_logits)
{
    struct error err;
    runner_restart(&s->runner);
    s->runner.adapter = adapter;
    const float *logits = runner_feed(&s->runner, s->ids, n_ids, n_logits, true, &err);
    s->runner.adapter = NULL;
    return logits;
}

static double mean_kl(const float *expected, const float *actual)
{
    double sum = 0;
    for (size_t i = 0; i < N_LOGITS; i++)
        sum += support_tiny_kl(expected + i * TINY_VOCAB, actual + i * TINY_VOCAB);
    return sum / N_LOGITS;
}

static void an_adapter_of_llama_cpp_gives_its_logits(void **state)
{
    (void)state;
    static const char *const names[] = { "llama",   "qwen2", "qwen3", "gemma3",
                                         "granite", "phi3",  "lfm2",  "qwen35" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct subject s;
        open_subject(&s, names[i], "f32");
        struct engine_adapter *adapter = open_recorded(&s, names[i], "");
        const float *expected =
            (void *)support_read_file(support_format("tests/recorded/lora/%s-logits.f32", names[i]), NULL);
        double with = mean_kl(expected, run(&s, adapter, N_RECORDED_IDS, N_LOGITS));
        double without = mean_kl(expected, run(&s, NULL, N_RECORDED_IDS, N_LOGITS));
        print_message("%-8s KL %.1e, and %.1e without the adapter\n", names[i], with, without);
        assert_true(with < TINY_MAX_FLOAT_KL && without > 100 * TINY_MAX_FLOAT_KL);
        engine_adapter_close(adapter);
        runner_close(&s.runner);
    }
}

/* Threads share the rank of a single token, whichever of them come in time. */
static void neither_threads_nor_the_batch_change_a_bit_of_the_logits(void **state)
{
    (void)state;
    struct subject s;
    open_subject(&s, "llama", "q8_0");
    for (uint32_t n_threads = 1; n_threads <= 3; n_threads++) {
        struct runner single = { .adapter_path = "tests/recorded/adapter-v1.gguf" };
        struct runner batch = single;
        struct error err;
        assert_false(runner_open(&single, support_tiny_model("llama", "q8_0"), &err) ||
                     runner_load(&single, N_IDS, n_threads, 1, &err) ||
                     runner_open(&batch, support_tiny_model("llama", "q8_0"), &err) ||
                     runner_load(&batch, N_IDS, 1, N_IDS, &err));
        assert_int_equal(single.adapter->lora.pairs->a.n_rows, 8);
        const float *expected = runner_feed(&batch, s.ids, N_IDS, N_IDS, false, &err);
        for (size_t i = 0; i < N_IDS; i++)
            assert_memory_equal(runner_feed(&single, s.ids + i, 1, 1, false, &err), expected + i * TINY_VOCAB,
                                TINY_VOCAB * sizeof(float));
        runner_close(&single);
        runner_close(&batch);
    }
    runner_close(&s.runner);
}

static void open_network(struct network *net, const struct subject *s, uint32_t n_threads,
                         uint32_t first_layer)
{
    const struct network_options options = { s->runner.options.cpu, n_threads,   RANK,
                                             (float)ALPHA / RANK,   first_layer, N_IDS };
    struct error err;
    assert_int_equal(network_open(net, s->runner.model, &options, &err), 0);
}

/* Into a vector that is laid out as the network's weights are. */
static void copy_pairs(float *vector, const struct network *net, const struct lora *lora)
{
    for (size_t i = (size_t)net->options.first_layer * LORA_DENSE;
         i < (size_t)net->model->n_layers * LORA_DENSE; i++) {
        const struct matrix *base = net->layers[i / LORA_DENSE].matrices[i % LORA_DENSE].base;
        const struct lora_pair *pair = lora_find(lora, base);
        quant_decode(QUANT_F16, pair->a.data, vector, (size_t)RANK * base->n_cols);
        vector += (size_t)RANK * base->n_cols;
        quant_decode(QUANT_F16, pair->b, vector, (size_t)RANK * base->n_rows);
        vector += (size_t)RANK * base->n_rows;
    }
}

static void learn(struct network *net, const struct subject *s, const char *name)
{
    struct engine_adapter *adapter = open_recorded(s, name, "");
    struct error err;
    double loss = 0;
    copy_pairs(net->weights, net, &adapter->lora);
    assert_int_equal(network_learn(net, s->sequences, 2, 0.5f / N_ANSWER_IDS, &loss, &err), 0);
    engine_adapter_close(adapter);
}

static double relative_error(const float *expected, const float *actual, size_t n)
{
    double error = 0, size = 0;
    for (size_t i = 0; i < n; i++) {
        error += pow(actual[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    return sqrt(error / size);
}

/* Granite's checkpoint has one matrix for both, whose A gets both gradients. */
static void join_gate_and_up(const struct network_layer *layer)
{
    float *gate = layer->matrices[LORA_GATE].a_gradient, *up = layer->matrices[LORA_UP].a_gradient;
    for (size_t i = 0; i < (size_t)RANK * layer->weights->ffn_up.n_cols; i++)
        up[i] = gate[i] += up[i];
}

/* The largest, of any one matrix. */
static double gradient_error(const char *name, const char *type)
{
    struct subject s;
    struct network net;
    open_subject(&s, name, type);
    open_network(&net, &s, 1, 0);
    learn(&net, &s, name);
    struct engine_adapter *recorded = open_recorded(&s, name, "-gradients");
    copy_pairs(net.weights, &net, &recorded->lora);
    for (size_t i = 0; strcmp(name, "granite") == 0 && i < net.model->n_layers; i++)
        join_gate_and_up(&net.layers[i]);
    double worst = 0;
    for (size_t i = 0; i < (size_t)net.model->n_layers * LORA_DENSE; i++) {
        const struct adapted *m = &net.layers[i / LORA_DENSE].matrices[i % LORA_DENSE];
        double a = relative_error(m->a, m->a_gradient, (size_t)RANK * m->base->n_cols);
        double b = relative_error(m->b, m->b_gradient, (size_t)RANK * m->base->n_rows);
        assert_true(isfinite(a + b));
        worst = fmax(worst, fmax(a, b));
    }
    engine_adapter_close(recorded);
    network_close(&net);
    runner_close(&s.runner);
    return worst;
}

static void gradients_are_those_of_pytorch(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(trained); i++) {
        double exact = gradient_error(trained[i], "f32"), quantized = gradient_error(trained[i], "q8_0");
        print_message("%-8s relative error %.1e, and %.1e in Q8_0\n", trained[i], exact, quantized);
        assert_true(exact < 2e-3);
        assert_true(quantized < 0.2);
    }
}

static void threads_change_no_bit_of_a_gradient(void **state)
{
    (void)state;
    struct subject s;
    struct network one, three;
    open_subject(&s, "gemma3", "q8_0");
    open_network(&one, &s, 1, 1);
    open_network(&three, &s, 3, 1);
    learn(&one, &s, "gemma3");
    learn(&three, &s, "gemma3");
    assert_memory_equal(one.gradients, three.gradients, one.n_weights * sizeof(float));
    network_close(&one);
    network_close(&three);
    runner_close(&s.runner);
}

static double engine_loss(struct subject *s, const struct sequence *sequence)
{
    const float *logits = run(s, NULL, sequence->n_ids - 1, N_ANSWER_IDS);
    double loss = 0;
    for (size_t i = 0; i < N_ANSWER_IDS; i++, logits += TINY_VOCAB) {
        double total = 0;
        for (size_t id = 0; id < TINY_VOCAB; id++)
            total += exp(logits[id]);
        loss += log(total) - logits[s->ids[sequence->n_ids - N_ANSWER_IDS + i]];
    }
    return loss;
}

/* A family that is new to the engine must be taught to the trainer too, or be refused by it. */
static void the_trainer_computes_what_the_engine_does_or_declines(void **state)
{
    (void)state;
    size_t n_supported = 0;
    for (const char *const *name = support_tiny_names; *name; name++) {
        struct subject s;
        open_subject(&s, *name, "f32");
        if (network_supports(s.runner.model)) {
            struct network net;
            struct error err;
            double loss = 0;
            open_network(&net, &s, 1, 1);
            assert_int_equal(network_learn(&net, s.sequences, 1, 1, &loss, &err), 0);
            if (!(fabs(loss - engine_loss(&s, s.sequences)) < 0.02))
                fail_msg("%s: a loss of %g, not %g", *name, loss, engine_loss(&s, s.sequences));
            network_close(&net);
            n_supported++;
        }
        runner_close(&s.runner);
    }
    assert_true(n_supported >= COUNT_OF(trained));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_adapter_of_llama_cpp_gives_its_logits),
        cmocka_unit_test(neither_threads_nor_the_batch_change_a_bit_of_the_logits),
        cmocka_unit_test(gradients_are_those_of_pytorch),
        cmocka_unit_test(threads_change_no_bit_of_a_gradient),
        cmocka_unit_test(the_trainer_computes_what_the_engine_does_or_declines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
