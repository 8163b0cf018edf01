/* The parts of slmctl train: tuning a tiny model, choosing between the methods, and calibrating. */
#include <math.h>
#include <stdlib.h>

#include "generate/prepared.h"
#include "tests/support/generate.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"
#include "tools/slmctl/runner.h"
#include "tools/slmctl/train/adapter_file.h"
#include "tools/slmctl/train/regression.h"
#include "tools/slmctl/train/selection.h"

static const char *const chats[][2] = { { "1", "A" }, { "2", "B" } };

static void write_tuned(const char *path, const char *model_path, struct engine *engine)
{
    static struct example items[160];
    struct engine_prepared *prepared[COUNT_OF(chats)];
    struct error err;
    for (size_t i = 0; i < COUNT_OF(chats); i++) {
        struct engine_request request = generate_request(chats[i][0], 8, 1);
        json_t *answer = json_string(chats[i][1]);
        request.answer = answer;
        assert_int_equal(engine_prepare(engine, &request, &prepared[i], &err), 0);
        json_decref(answer);
    }
    for (size_t i = 0; i < COUNT_OF(items); i++)
        items[i].sequence =
            (struct sequence){ prepared[i % 2]->ids, prepared[i % 2]->n_ids, prepared[i % 2]->n_answer_ids };
    const struct examples examples = { .items = items, .n_items = COUNT_OF(items) };
    struct runner runner = { 0 };
    assert_false(runner_open(&runner, model_path, &err) || runner_load(&runner, 64, 1, 1, &err));
    struct tuning_plan plan = tuning_plan(runner.model, &examples, runner.options.cpu, 1, UINT64_MAX);
    assert_int_equal(plan.options.first_layer, 0);
    assert_int_equal(
        tuning_plan(runner.model, &examples, runner.options.cpu, 1, plan.n_bytes - 1).options.first_layer, 1);
    assert_non_null(tuning_plan(runner.model, &examples, runner.options.cpu, 1, KIB).impediment);

    struct tuned_pairs pairs = { 0 };
    struct adapter_content content = { "t", runner.model->family, .kind = ANSWER_TEXT, .pairs = &pairs };
    struct output output;
    if (tuning_run(&pairs, runner.model, &plan, &examples, INFINITY, &err) ||
        adapter_digest_model(runner.model, &content.model_digest, &err) ||
        output_open(&output, path, OUTPUT_ADAPTER, NULL, 0, &err) ||
        adapter_file_commit(&output, &content, &err))
        fail_msg("%s", err.text);
    output_close(&output);
    tuned_pairs_free(&pairs);
    runner_close(&runner);
    engine_prepared_free(prepared[0]);
    engine_prepared_free(prepared[1]);
}

static void a_tuned_model_gives_the_answers_without_the_fixed_messages(void **state)
{
    (void)state;
    const char *model_path = support_tiny_model("llama", "q8_0"), *path = support_scratch("tuned.gguf");
    struct engine *engine = generate_open((struct engine_options){ .model_path = model_path });
    write_tuned(path, model_path, engine);
    struct engine_adapter *adapter;
    struct error err;
    assert_int_equal(engine_adapter_open(&adapter, engine, path, "t", &err), 0);
    for (size_t i = 0; i < COUNT_OF(chats); i++) {
        static struct outcome before, after;
        struct engine_request request = generate_request(chats[i][0], 8, 1);
        request.sampling.temperature = 0;
        generate(engine, request, &before);
        const struct message messages[] = { message_of(ROLE_SYSTEM, "Be brief.", 9), *request.messages };
        request.messages = messages;
        request.n_messages = 2;
        request.n_fixed_messages = 1;
        request.adapter = adapter;
        generate(engine, request, &after);
        assert_string_not_equal(before.text, chats[i][1]);
        assert_string_equal(after.text, chats[i][1]);
        assert_int_equal(after.usage.n_prompt_tokens, before.usage.n_prompt_tokens);
    }
    engine_adapter_close(adapter);
    engine_close(engine);
}

static void labels_are_learned_apart_from_their_combinations(void **state)
{
    (void)state;
    static const char *const rows[][3] = { { "pipe burst", "leak", "major" },
                                           { "fuse weak", "power", "minor" },
                                           { "oil film", "leak", "minor" },
                                           { "mains gone", "power", "major" } };
    static struct example items[N_FOLDS * COUNT_OF(rows)];
    struct test_case item = { .expected = json_null() };
    for (size_t i = 0; i < COUNT_OF(items); i++) {
        const char *const *row = rows[i % COUNT_OF(rows)];
        items[i] =
            (struct example){ &item, slice_of(row[0]), json_pack("{ss ss}", "is", row[1], "how", row[2]),
                              .fold = i / COUNT_OF(rows) };
    }
    const struct examples examples = { &(struct cases){ .kind = CASES_JSON }, items,
                                       .n_items = COUNT_OF(items) };
    struct regression *regression;
    struct error err;
    assert_int_equal(regression_train(&regression, &examples, INFINITY, INFINITY, &err), 0);
    struct classifier_input input = classifier_weigh(&regression->classifier, ngrams_count(slice_of("pipe")));
    float shares[COUNT_OF(rows)];
    classifier_rate(&regression->classifier, &input, shares);
    /* The word has stood only beside the first, with which the second alone has no label in common. */
    assert_true(shares[0] > shares[2] && shares[2] > 1.5f * shares[1] && shares[3] > 1.5f * shares[1]);
    free(input.ngrams);
    regression_free(regression);
    for (size_t i = 0; i < COUNT_OF(items); i++)
        json_decref(items[i].answer);
}

/* The classifier is unsure of the first 40 of 100, and right on the rest and on the first n_lost. The model
 * is right on the next n_won, and on half of the rest. */
static float select_among(size_t n_won, size_t n_lost, bool are_labels)
{
    struct verdict classifier[100], model[100];
    for (size_t i = 0; i < 100; i++) {
        classifier[i] = (struct verdict){ i >= 40 || i < n_lost, i < 40 ? 0.55 : 0.85 };
        model[i] = (struct verdict){ i >= 70 || (i >= n_lost && i < n_lost + n_won), 0.5 };
    }
    const struct evidence evidence = { classifier, 100, .plain = { model, 100 }, .are_labels = are_labels };
    struct selection selection;
    assert_true(selection_choose(&evidence, &selection));
    return selection.threshold;
}

static void the_model_answers_only_where_it_is_clearly_better(void **state)
{
    (void)state;
    assert_true(select_among(20, 5, true) == 0.6f);
    assert_true(select_among(12, 9, true) == 0);
    assert_true(select_among(12, 9, false) == 0.6f);
    assert_true(select_among(1, 0, false) == 0);
    assert_true(select_among(5, 20, true) == 0);
}

static struct trial trial_of(struct verdict *verdicts, const char *marks)
{
    for (size_t i = 0; marks[i]; i++)
        verdicts[i] = (struct verdict){ marks[i] == '+', 0.99 };
    return (struct trial){ verdicts, strlen(marks) };
}

/* Each has a + for a case that it got right, as far as it was tried. */
static const char *choose(const char *classifier, const char *plain, const char *tuned)
{
    struct verdict verdicts[3][24];
    const struct evidence evidence = { trial_of(verdicts[0], classifier).verdicts, strlen(classifier),
                                       trial_of(verdicts[1], plain), trial_of(verdicts[2], tuned), true };
    struct selection selection;
    if (!selection_choose(&evidence, &selection))
        return "nothing";
    return selection.threshold == 0 ? "classifier" : selection.trial == &evidence.tuned ? "tuned" : "plain";
}

static void nothing_is_chosen_that_may_be_worse_than_a_simpler_choice(void **state)
{
    (void)state;
    assert_string_equal(choose("++--++--++", "", ""), "nothing");
    assert_string_equal(choose("++--++--++", "--", ""), "nothing");
    assert_string_equal(choose("++--++--++", "----", ""), "classifier"); /* it cannot be caught up with */
    assert_string_equal(choose("++++++++++-----------", "---------", ""), "nothing");
    assert_string_equal(choose("++++++++++-----------", "----------", ""), "classifier"); /* beyond chance */
    assert_string_equal(choose("++--++--++", "+++-++--++", ""), "plain");
    assert_string_equal(choose("--++++++++", "---", "++"), "classifier");
    assert_string_equal(choose("--++++++++", "---", "++++++++"), "tuned");
    assert_string_equal(choose("++++------", "----++++++", "+++++++---"), "tuned");
    assert_string_equal(choose("++++------", "----++++++", "++++++----"), "plain");
    assert_string_equal(choose("++++------", "+---++++++", "++++++----"), "plain");
}

static void calibration_gives_the_share_that_was_right(void **state)
{
    (void)state;
    static struct verdict verdicts[400];
    for (size_t i = 0; i < COUNT_OF(verdicts); i++)
        verdicts[i] = i < 200 ? (struct verdict){ i % 10 < 8, 0.999 } : (struct verdict){ i % 10 < 3, 0.7 };
    struct calibration fitted =
        selection_calibrate(verdicts, verdicts, COUNT_OF(verdicts), 0, THRESHOLD_NEVER);
    assert_true(fabs(calibration_apply(fitted, 0.999) - 0.8) < 0.02);
    assert_true(fabs(calibration_apply(fitted, 0.7) - 0.3) < 0.02);
    struct calibration unfitted = selection_calibrate(verdicts, verdicts, COUNT_OF(verdicts), 0, 0.5f);
    assert_true(calibration_apply(unfitted, 0.7) == 0.7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tuned_model_gives_the_answers_without_the_fixed_messages),
        cmocka_unit_test(labels_are_learned_apart_from_their_combinations),
        cmocka_unit_test(the_model_answers_only_where_it_is_clearly_better),
        cmocka_unit_test(nothing_is_chosen_that_may_be_worse_than_a_simpler_choice),
        cmocka_unit_test(calibration_gives_the_share_that_was_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
