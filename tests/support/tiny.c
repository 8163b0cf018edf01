/* Converting the tiny checkpoints for tests that need a model. */
#include "tests/support/tiny.h"

#include <unistd.h>

#include "tests/support/support.h"
#include "tools/slmctl/convert/convert.h"

const char *const support_tiny_names[] = { "llama", "llama3", "qwen2",  "qwen3", "phi3",
                                           "phi4",  "gemma3", "gemma4", "lfm2",  NULL };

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
