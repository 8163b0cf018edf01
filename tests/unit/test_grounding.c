/* Which numbers and codes of an answer its sources support. */
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/request/result.h"
#include "daemon/search/grounding.h"
#include "tests/support/support.h"

static const char *unsupported(const char *source, const char *answer)
{
    struct passage passages[2] = { { .document = "gx40.pdf", .section = "7.2 Care" } };
    snprintf(passages[1].text, sizeof passages[1].text, "%s", source);
    struct slice figure = grounding_find_unsupported(slice_of(answer), passages, 2);
    return support_format("%.*s", (int)figure.n_bytes, figure.text);
}

static void another_spelling_is_supported(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "Default: 10.0 s", "It is 10 seconds." },
        { "every 2000 hours", "Every 2,000 hours." },
        { "0,5 bar", "0.50 bar" },
        { "3-5 litres", "From 3 to 5 litres, so 3–5." },
        { "−20 °C to 40°C", "Between -20 and 40 degrees." },
        { "±2 mm", "-2 mm" },
        { "E-042: leak", "e042, or E 042, is a leak." },
        { "F0077", "F77" },
        { "800x600 at 24V", "800 by 600, 24 V" },
        { "every three months", "Every 3 months." },
        { "version 2.8.1", "It needs 2.8.1." },
        { "Stop. Drain.", "1. Stop it.\n2. Drain it. 3) Wait." },
        { "Stop.", "The GX40 stops, as 7.2 says." },
        { "45 Nm at 20 °C", "{\"text\": \"At 20 \\u00b0C:\\n45\"}" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(unsupported(cases[i][0], cases[i][1]), "");
}

static void another_value_is_not(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "Default: 10.0 s", "0.01 seconds", "0.01" },
        { "150 Nm", "15 Nm", "15" },
        { "1.5 bar", "5 bar", "5" },
        { "3-5 litres", "35 litres", "35" },
        { "-20 °C", "20 °C", "20" },
        { "20 °C", "It is -20 °C", "-20" },
        { "1,500 rpm", "1.5 rpm", "1.5" },
        { "E-042 after 43 s", "E-043", "E-043" },
        { "E-042", "F-042", "F-042" },
        { "E-042", "E-042S", "E-042S" },
        { "M20", "20 Nm", "20" },
        { "version 2.8.1", "2.8.10", "2.8.10" },
        { "someone", "1 bar", "1" },
        { "Stop.", "1.", "1" },
        { "Stop.", "5. That is all.", "5" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(unsupported(cases[i][0], cases[i][1]), cases[i][2]);
}

static void a_unit_must_be_that_of_the_source(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "5 psi", "It is 5 bar.", "5 bar" },
        { "5 psi (0.3 bar)", "5 bar", "5 bar" },
        { "5 psi (0.3 bar)", "0.3 bar, or 5 PSI", "" },
        { "3-5 psi, never 2 bar", "3 bar", "3 bar" },
        { "3 to 5 psi", "at least 3 psi", "" },
        { "Limit (bar): 2; Limit (psi): 29", "29 bar", "29 bar" },
        { "Limit (bar): 2; Limit (psi): 29", "2 bar", "" },
        { "Step time: 1900", "1900 microseconds", "1900 microseconds" },
        { "Times are in nanoseconds.\nStep time: 1900", "1900 ns", "" },
        { "It's 30", "30 s", "30 s" },
        { "after 500 operating hours", "after 500 hours", "" },
        { "every three months, for weeks", "Every 3 weeks.", "3 weeks" },
        { "a 90-day warranty", "90 days", "" },
        { "-20 °F", "-20°C", "-20°C" },
        { "40℃", "40 degrees Celsius", "" },
        { "20 °F", "{\"text\": \"20 \\u00b0C\"}", "20 \\u00b0C" },
        { "20 mA", "20 A", "20 A" },
        { "20 mW", "20 MW", "20 MW" },
        { "50HZ, 24VDC, 10S", "50 hertz, 24 volts, 10 seconds", "" },
        { "12 l/min", "12 litres per hour", "12 litres per hour" },
        { "12 l/min", "12 liters per minute", "" },
        { "45 ft lbs, 2 ft", "45 feet", "45 feet" },
        { "45 N·m", "45 newton metres", "" },
        { "31 LB/FT at 120oF", "31 ft-lb at 120 °F", "" },
        { "45 Nm", "45 foot-pounds", "45 foot-pounds" },
        { "2.5 mm^2", "2.5 mm", "2.5 mm" },
        { "4 bolts", "4 in all, so 4 a day", "" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(unsupported(cases[i][0], cases[i][1]), cases[i][2]);
}

/* Each text is its own source, and is read within its bounds. */
static void any_text_supports_itself(void **state)
{
    (void)state;
    static const char *const pieces[] = { "0",   "7", ".",  ",",   "-", "−",  " ", "E", "x",  "\\",
                                          "\\u", "±", "\n", "000", "m", "in", "/", "(", "): " };
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        char text[256] = "", *end = text;
        for (uint32_t n = support_random(&seed) % 60; n > 0; n--)
            end = stpcpy(end, pieces[support_random(&seed) % COUNT_OF(pieces)]);
        assert_string_equal(unsupported(text, text), "");
    }
}

static bool drops_negation(const char *answer)
{
    const struct passage passages[2] = {
        { .text = "Speed at no load  2000 rpm\nTank of the unit  80 litres" },
        { .text = "DO NOT run the pump dry for more\nthan 1.5 minutes. Let it cool down for an hour.\n"
                  "If it won't start, press the reset button twice. Never lift it by the cable" },
    };
    return grounding_drops_negation(slice_of(answer), passages, 2);
}

static void an_answer_must_keep_a_negation(void **state)
{
    (void)state;
    assert_true(drops_negation("It may run for more than 1.5 minutes."));
    assert_true(drops_negation("Lift it by the cable."));
    assert_false(drops_negation("Don't lift it by the cable."));
    assert_false(drops_negation("It may run dry for 1.5 minutes."));
    assert_false(drops_negation("Let it cool down for an hour."));
    assert_false(drops_negation("Press the reset button twice."));
    assert_false(drops_negation("The tank of the unit holds 80 litres."));
    assert_false(drops_negation(""));
}

static bool is_doubtful(const char *text, const char *arguments)
{
    struct passage passage = { .text = "Tighten to 45 Nm." };
    struct request request = { .passages = &passage, .n_passages = 1 };
    struct result result;
    struct error err;
    assert_int_equal(result_open(&result, &request, NULL, 256, &err), 0);
    result_add_event(&result, &(struct engine_event){ .text = text,
                                                      .n_text_bytes = strlen(text),
                                                      .finish = FINISH_STOP,
                                                      .calls = &(struct engine_call){ "set", arguments },
                                                      .n_calls = 1 });
    bool doubtful = result.is_doubtful;
    if (doubtful)
        assert_string_equal(request.warnings.texts[0], "no source has 60");
    result_close(&result);
    return doubtful;
}

static void a_result_is_doubtful_for_its_text_or_its_calls(void **state)
{
    (void)state;
    assert_false(is_doubtful("45 Nm", "{\"nm\": 45}"));
    assert_true(is_doubtful("60 Nm", "{}"));
    assert_true(is_doubtful("", "{\"nm\": 60}"));
}

static void a_refusal_is_told_from_an_answer_with_a_negation(void **state)
{
    (void)state;
    static const char *const refusals[] = {
        "The weight is not explicitly specified in the provided excerpts.",
        "The weight isn't directly given in the manual.",
        "The manual does not say.",
        "The excerpts provided don't state the weight of the pump.",
        "The excerpts contain no information on the weight.",
        "It cannot be determined from the text",
        "There is no mention of a weight.",
        "It seems that the manual does not say if it floats.",
    };
    static const char *const answers[] = {
        "",
        "No.",
        "The manual does not recommend it.",
        "The manual clutch doesn't provide braking.",
        "The pump does not provide pressure in the manual mode.",
        "According to the excerpts, the kit does not include oil.",
        "The excerpts state that the kit does not include oil.",
        "The box does not contain the manual.",
        "Frost is not covered by the warranty as stated in the manual.",
        "Do not attempt any repair that is not described in this manual.",
        "If the fault code is not listed in the manual, contact the service department.",
        "Parameters not mentioned in the table keep their defaults.",
        "Jog is not available in manual.",
        "The torque is 45 Nm. The excerpts do not provide further details.",
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (!grounding_is_refusal(slice_of(refusals[i]), false))
            fail_msg("not taken for a refusal: %s", refusals[i]);
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        if (grounding_is_refusal(slice_of(answers[i]), true))
            fail_msg("taken for a refusal: %s", answers[i]);
}

static bool is_declined(const char *text, bool is_weak, const char *schema)
{
    struct passage passage = { .text = "Tighten to 45 Nm.", .is_weak = is_weak };
    struct request request = { .passages = &passage, .n_passages = 1 };
    struct result result;
    struct error err;
    json_t *parsed = schema ? json_loads(schema, 0, NULL) : NULL;
    request.generation.schema = parsed;
    assert_int_equal(result_open(&result, &request, NULL, 256, &err), 0);
    result_add_event(
        &result, &(struct engine_event){ .text = text, .n_text_bytes = strlen(text), .finish = FINISH_STOP });
    bool declined = result_kind(&result) == REPLY_ERROR;
    if (declined) {
        char *final = result_write_final(&result, "node");
        support_assert_contains(final, "no_sources");
        support_assert_contains(final, text);
        free(final);
    }
    result_close(&result);
    json_decref(parsed);
    return declined;
}

static void a_refusal_is_the_error_no_sources(void **state)
{
    (void)state;
    const char *partial = "Tighten to 45 Nm, but the excerpts do not say with what.";
    assert_true(is_declined("The excerpts do not say.", false, NULL));
    assert_true(is_declined(partial, true, NULL));
    assert_false(is_declined(partial, false, NULL));
    assert_false(is_declined("Tighten to 45 Nm.", true, NULL));
    assert_false(is_declined("{\"tool\": \"not given in the excerpts\", \"nm\": 45}", true, "{}"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_spelling_is_supported),
        cmocka_unit_test(another_value_is_not),
        cmocka_unit_test(a_unit_must_be_that_of_the_source),
        cmocka_unit_test(any_text_supports_itself),
        cmocka_unit_test(an_answer_must_keep_a_negation),
        cmocka_unit_test(a_result_is_doubtful_for_its_text_or_its_calls),
        cmocka_unit_test(a_refusal_is_told_from_an_answer_with_a_negation),
        cmocka_unit_test(a_refusal_is_the_error_no_sources),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
