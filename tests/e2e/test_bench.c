/* What the benchmark's report makes of made-up results. */
#include <string.h>

#include "tests/support/support.h"

static const char *engine(const char *name, int prefill, int decode)
{
    return support_format("\"%s\": {\"prefill\": %d, \"decode\": %d, \"peak_rss_bytes\": 1e8, "
                          "\"bandwidth_share\": 0.75, \"prefill_settings\": \"\", \"decode_settings\": \"\"}",
                          name, prefill, decode);
}

static const char *round_of(const char *build, const char *model, int prefill, int decode, int peer_prefill,
                            int peer_decode)
{
    return support_format(
        "{\"setup\": {\"processor\": \"A & B\", \"level\": \"neon\", \"threads\": 2, \"prefill\": 512, "
        "\"decode\": 128, \"build\": \"%s\"}, \"section\": \"speed\", \"model\": \"%s-q4_k_m\", \"depth\": "
        "0, \"seconds\": 1, \"values\": {%s, %s}}\n",
        build, model, engine("slmd", prefill, decode), engine("llama.cpp", peer_prefill, peer_decode));
}

static void the_report_takes_ratios_within_rounds(void **state)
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
                    "--docs %s >/dev/null && tr -s ' ' <%s/performance.md",
                    docs, docs, results, docs, docs);
    assert_string_equal(result.err, "");
    support_assert_contains(result.out, "| Qwen3 0.6B Q4_K_M † | 400 (4.00×) | 90.0 (1.50×) | 75% | 95 |");
    support_assert_contains(result.out, "| Geometric mean | 2.83× | 1.94× |");
    support_assert_contains(result.out, "## Method");
    support_assert_contains(support_read_file(support_format("%s/speed.svg", docs), NULL), ">A &amp; B, 2 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(the_report_takes_ratios_within_rounds) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
