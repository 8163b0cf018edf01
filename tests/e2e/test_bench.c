/* The benchmark's arithmetic: the work that it counts, and what its report makes of made-up results. */
#include <string.h>

#include "base/cpu.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

/* Per token, prefill takes 1 ms at the limit and decode 10 ms. */
#define WORK_AND_LIMITS                                                                                      \
    "\"work\": {\"int8_macs\": 1e8, \"float_macs\": 5e7, \"bytes\": 1e8}, "                                  \
    "\"limits\": {\"int8_macs_s\": 2e11, \"float_macs_s\": 1e11, \"bytes_s\": 1e10}"

static const char *engine(const char *name, int prefill, int decode)
{
    return support_format("\"%s\": {\"prefill\": %d, \"decode\": %d, \"peak_rss_bytes\": 1e8, "
                          "\"prefill_settings\": \"\", \"decode_settings\": \"\"}",
                          name, prefill, decode);
}

static const char *round_of(const char *build, const char *model, int prefill, int decode, int peer_prefill,
                            int peer_decode)
{
    return support_format(
        "{\"setup\": {\"processor\": \"A & B\", \"level\": \"neon\", \"threads\": 2, \"prefill\": 512, "
        "\"decode\": 128, \"build\": \"%s\"}, \"section\": \"speed\", \"model\": \"%s-q4_k_m\", \"depth\": "
        "0, "
        "\"seconds\": 1, \"values\": {" WORK_AND_LIMITS ", %s, %s}}\n",
        build, model, engine("slmd", prefill, decode), engine("llama.cpp", peer_prefill, peer_decode));
}

static void the_report_judges_the_targets(void **state)
{
    (void)state;
    const char *results = support_scratch("results.jsonl"), *docs = support_scratch("docs");
    const char *lines = support_format(
        "%s%s{\"setup\": {\"cut\n%s%s%s", round_of("old", "qwen3-0.6b", 1, 1, 900, 900),
        round_of("new", "qwen3-0.6b", 400, 90, 100, 60), round_of("new", "qwen3-0.6b", 500, 90, 100, 60),
        round_of("new", "qwen3-0.6b", 200, 90, 200, 60), round_of("new", "smollm2-135m", 200, 50, 100, 20));
    support_write_file(results, lines, strlen(lines));
    struct support_result result =
        support_run("mkdir %s && cp docs/performance.md %s && tools/bench/bench.py --report --results %s "
                    "--docs %s | tr -s ' ' && tr -s ' ' <%s/performance.md",
                    docs, docs, results, docs, docs);
    assert_string_equal(result.err, "");
    support_assert_contains(result.out, "| Qwen3 0.6B Q4_K_M † | 3 | 400 ±38% | 40% | 100 ±50% | 4.00× |");
    support_assert_contains(result.out, "| 3× llama.cpp | 2.83×, at 28% of the limit | **missed** |");
    /* One meets it by its ratio, and one by its share of the bandwidth. */
    support_assert_contains(result.out, "| 2× llama.cpp | 2 of 2 files meet it; the lowest is 1.50× | met |");
    support_assert_contains(result.out, "| Decode at depth 8192 | 2× llama.cpp | – | not measured |");
    support_assert_contains(strstr(result.out, "<!-- bench:summary -->"), "† | 400 (4.00×) | 90.0 (1.50×) |");
    support_assert_contains(result.out, "## Method");
    support_assert_contains(support_read_file(support_format("%s/speed.svg", docs), NULL), ">A &amp; B, 2 ");
}

/* The fixture has two layers of width 64, with 32 values each of keys and values, and 384 tokens. */
static void skipped_work_is_not_counted(void **state)
{
    (void)state;
    const int writing = 2 * 64 * 32, rest = 2 * 64 * 64 + 3 * 64 * 128, output = 64 * 384;
    struct support_result result =
        support_run("%s %s 2 1 9", support_program("bench-work"), support_tiny_model("llama", "q8_0"));
    /* Only the second token goes through the rest of the last layer. They see 10 and 11 positions. */
    int n_int8 = (4 * writing + 3 * rest + output) / 2, n_float = (10 + 2 * 11) * 2 * 64 / 2;
    int n_bytes = (2 * writing + 2 * rest + output) / 32 * 34 + 2 * 10 * 128;
    support_assert_contains(result.out,
                            support_format("{\"int8_macs\": %d, \"float_macs\": %d, \"bytes\": %d, "
                                           "\"kv_bytes\": 256,",
                                           n_int8, n_float, n_bytes));
}

static void the_limits_are_measured_at_every_level(void **state)
{
    (void)state;
    const char *file = support_scratch("zeros");
    assert_int_equal(support_run("truncate -s 3M %s", file).status, 0);
    for (enum cpu_level level = 0; level < CPU_LEVELS; level++) {
        if (!cpu_supports(level))
            continue;
        const char *name = cpu_level_name(level);
        struct support_result result =
            support_run("SLMD_CPU=%s %s %s 1", name, support_program("bench-limits"), file);
        support_assert_contains(result.out, support_format("{\"cpu\": \"%s\", \"threads\": 1,", name));
        assert_null(strstr(result.out, "inf"));
    }
    support_assert_contains(support_run("%s Makefile 1", support_program("bench-limits")).err,
                            "smaller than");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_report_judges_the_targets),
        cmocka_unit_test(skipped_work_is_not_counted),
        cmocka_unit_test(the_limits_are_measured_at_every_level),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
