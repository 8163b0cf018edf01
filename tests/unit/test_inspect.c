/* slmctl inspect, on models that run, files that do not, and a bare vocabulary. */
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "engine.h"
#include "tests/support/gguf_stub.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

static struct support_result inspect(const char *path, const char *options, int status)
{
    struct support_result result =
        support_run("%s inspect -m %s %s", support_program("slmctl"), path, options);
    if (result.status != status)
        fail_msg("status %d: %s", result.status, result.err);
    return result;
}

static void a_model_is_described(void **state)
{
    (void)state;
    const char *path = support_tiny_model("qwen3", "q8_0"), *out = inspect(path, "", 0).out;
    support_assert_contains(out, "family        qwen3\nquantization  Q8_0\n");
    support_assert_contains(out, "chat format   qwen3, can think\n");
    support_assert_contains(out, "\nQ8_0 ");
    support_assert_contains(out, "\n    8192 ");
    assert_null(strstr(out, "blk.0"));
    support_assert_contains(inspect(path, "--tensors", 0).out, "\nblk.0.attn_q.weight ");
    support_assert_contains(inspect(support_tiny_model("gemma4", "f32"), "", 0).out, "see a window of");
}

static void the_memory_shown_is_the_smallest_limit(void **state)
{
    (void)state;
    const char *path = support_tiny_model("llama", "f32");
    unsigned mib;
    const char *row = strstr(inspect(path, "--context 3000", 0).out, "\n    3000 ");
    assert_non_null(row);
    assert_int_equal(sscanf(row, " 3000 %u", &mib), 1);
    for (unsigned limit = mib - 1; limit <= mib; limit++) {
        struct engine_options options = {
            .model_path = path, .raw_only = true, .context = 3000, .limit_bytes = limit * MIB
        };
        struct engine *engine;
        struct error err;
        assert_int_equal(engine_open(&engine, &options, &err), 0);
        assert_int_equal(engine_check_limit(engine, &err), limit == mib ? 0 : -1);
        engine_close(engine);
    }
    support_assert_contains(inspect(path, "--context 9000", 1).err, "more than the 8192");
}

static void a_model_that_cannot_run_is_shown_with_the_reason(void **state)
{
    (void)state;
    struct support_result result =
        inspect(gguf_stub_write(STUB_LLAMA "general.architecture=mamba"), "--tensors", 1);
    support_assert_contains(result.out, "family        mamba\n");
    support_assert_contains(result.out, "  6 x 8\n");
    support_assert_contains(result.err, "\"mamba\" is not supported");
    support_assert_contains(inspect("Makefile", "", 1).err, "Makefile: not a GGUF file");
}

static void a_bare_vocabulary_is_described(void **state)
{
    (void)state;
    const char *out = inspect(support_download("llama.cpp/models/ggml-vocab-gemma-4.gguf"), "", 0).out;
    support_assert_contains(out, "the file has no weights");
    support_assert_contains(out, "262144 tokens");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_is_described),
        cmocka_unit_test(the_memory_shown_is_the_smallest_limit),
        cmocka_unit_test(a_model_that_cannot_run_is_shown_with_the_reason),
        cmocka_unit_test(a_bare_vocabulary_is_described),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
