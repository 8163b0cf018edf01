/* Converting the tiny checkpoints for tests that need a model. */
#include "tests/support/tiny.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/support.h"
#include "tools/slmctl/convert/convert.h"

const char *const support_tiny_names[] = { "llama",  "llama3", "qwen2",   "qwen3", "phi3",
                                           "phi4",   "gemma3", "gemma4",  "lfm2",  "granite",
                                           "qwen35", "lfm3",   "smollm3", NULL };

bool support_tiny_is_recurrent(const char *name)
{
    return strncmp(name, "lfm", 3) == 0 || strcmp(name, "qwen35") == 0;
}

const char *support_tiny_model(const char *name, const char *type)
{
    const struct convert_options options = {
        .directory = support_format("tests/fixtures/%s", name),
        .output = support_scratch(support_format("tiny-%s-%s.gguf", name, type)),
        .type = type,
        .name = support_format("tiny-%s", name),
        .quiet = true,
    };
    struct error err;
    if (access(options.output, F_OK) != 0 && convert_checkpoint(&options, &err) < 0)
        fail_msg("%s", err.text);
    return options.output;
}

static double log_sum_exp(const float *logits)
{
    double top = logits[0], sum = 0;
    for (size_t i = 1; i < TINY_VOCAB; i++)
        top = fmax(top, logits[i]);
    for (size_t i = 0; i < TINY_VOCAB; i++)
        sum += exp(logits[i] - top);
    return top + log(sum);
}

double support_tiny_kl(const float *expected, const float *actual)
{
    double expected_norm = log_sum_exp(expected), actual_norm = log_sum_exp(actual), sum = 0;
    for (size_t i = 0; i < TINY_VOCAB; i++) {
        double log_p = expected[i] - expected_norm;
        sum += exp(log_p) * (log_p - (actual[i] - actual_norm));
    }
    return sum;
}
