/* What a search finds and what it declines, by words and by meaning. */
#include <unistd.h>

#include "base/util.h"
#include "daemon/search/stem.h"
#include "tests/support/manuals.h"
#include "tests/support/tiny.h"

static const char drive[] =
    "# General information\nThis book describes the Altivar drive.\n"
    "# Serial line\nThe baud rate of the VFD is 9600. Two buses may be connected.\n"
    "# Overheating\nE-108: the display flashes and the motor stops when the heat sink is too hot.\n"
    "# Undervoltage\nF0077: the mains supply has dipped. OCD: the ramp is too steep.\n"
    "# Earth leakage\nF0078: a cable of the motor is damaged.\n"
    "# Bearings\nGrease the bearings every 2000 hours.\n"
    "# Transport\nThe unit weighs 38 kg. Lift it only at the two eyes.\n"
    "# Storage\nThe capacitors must be reformed after two years on the shelf.\n"
    "# Position\nDisconnect the cable before you change the position.\n";

static const char pump[] =
    "# Wartung\n## Lager\nDie Wälzlager werden alle 2000 Betriebsstunden nachgeschmiert.\n"
    "## Gehäuse\nDas Anzugsdrehmoment der Deckelschrauben beträgt 45 Nm.\n"
    "## Kühlung\nDie Lüfter sind monatlich zu reinigen.\n";

static int make_index(void **state)
{
    (void)state;
    manuals_write("drive.md", drive);
    manuals_write("pumpe.md", pump);
    manuals_index("-o words.db drive.md pumpe.md");
    return 0;
}

/* As `slmctl index --search` prints it, with the models that the index remembers. */
static const char *best_source(const char *arguments, const char *question)
{
    return manuals_index(support_format("%s --search -n 1 \"%s\"", arguments, question)).out;
}

static void assert_finds(const char *arguments, const char *const cases[][2], size_t n_cases)
{
    for (size_t i = 0; i < n_cases; i++)
        if (!strstr(best_source(arguments, cases[i][0]), cases[i][1]))
            fail_msg("'%s' found %s", cases[i][0], best_source(arguments, cases[i][0]));
}

#define NONE "[]\n"

/* These hold with the models as without them. */
static const char *const exact_cases[][2] = {
    { "The display flashes E-999 and the motor stops, as the heat sink is hot", NONE },
    { "The Altivar shows error 999 and the motor stops", NONE },
    { "Fault E-109 came after E-108", NONE },
    { "What is the baud rate of the danfoss VFD?", NONE },
    { "What is the baud rate of the Vortexa VFD?", NONE },
    { "What is the baud rate of the Altivar VFD since Monday?", "9600" },
    { "Pump P-101 reports E-108", "too hot" },
    { "The motor stops with fault OCX", NONE },
    { "The motor stops with fault OCD", "ramp" },
    { "F77", "dipped" },
    { "What is fault 77?", "dipped" },
    { "The cable of the motor is damaged, and I get fault F-077", "dipped" },
    { "Welches Drehmoment brauchen die Schrauben?", "45 Nm" },
    { "Luefter", "monatlich" },
};

static void codes_names_and_compounds_by_words(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "generator", NONE },
        { "positive", NONE },
        { "bus", "9600" },
        { "connection", "9600" },
        { "What's 2000 hours for?", "Grease" },
        { "At 1500rpm the motor is too hot", "E-108" },
        { "E 108", "too hot" },
    };
    assert_finds("-o words.db", exact_cases, COUNT_OF(exact_cases));
    assert_finds("-o words.db", cases, COUNT_OF(cases));
    support_assert_contains(manuals_index("-o words.db --search 'Is E-999 bad?'").err,
                            "not mention \"e999\"");
}

static void a_code_is_found_where_the_manual_has_a_space_in_it(void **state)
{
    (void)state;
    manuals_write("flange.txt", "DN 50 takes four bolts.\fDN 80 takes eight bolts.");
    manuals_index("-o flange.db flange.txt");
    manuals_assert_finds("flange.db", "How many bolts for DN80?", "eight");
}

static bool have_one_stem(const char *const pair[2])
{
    char *a = support_format("%s", pair[0]), *b = support_format("%s", pair[1]);
    stem_term(a);
    stem_term(b);
    return strcmp(a, b) == 0;
}

static void stems_join_forms_and_part_meanings(void **state)
{
    (void)state;
    static const char *const same[][2] = {
        { "buses", "bus_" },
        { "greasing", "grease" },
        { "batteries", "battery" },
        { "stopped", "stops" },
        { "wiring", "wires" },
        { "used", "use" },
        { "switches", "switch" },
        { "installation", "installed" },
        { "calibration", "calibrate" },
        { "tightening", "tighten" },
        { "replacement", "replaces" },
        { "controlled", "control" },
        { "applied", "apply" },
        { "added", "add" },
        { "f0077", "f77" },
    };
    static const char *const different[][2] = {
        { "generator", "general" }, { "alternator", "alternative" },
        { "tapping", "tape" },      { "fill", "file" },
        { "ups_", "up" },           { "speed", "spe" },
        { "1.05", "1.5" },          { "p100", "p1" },
    };
    for (size_t i = 0; i < COUNT_OF(same); i++)
        if (!have_one_stem(same[i]))
            fail_msg("%s and %s have two stems", same[i][0], same[i][1]);
    for (size_t i = 0; i < COUNT_OF(different); i++)
        if (have_one_stem(different[i]))
            fail_msg("%s and %s have one stem", different[i][0], different[i][1]);
}

static void a_search_can_keep_to_one_document(void **state)
{
    (void)state;
    manuals_write("a/oil.txt", "Use 5 litres of oil. E-1 is a leak.");
    manuals_write("b/oil.txt", "Use 2 litres of oil.");
    manuals_index(
        support_format("-o two.db a/oil.txt b/oil.txt --encoder %s", support_tiny_model("bert", "f32")));
    const char *out = manuals_index("-o two.db --search --document b/oil.txt 'How much oil?'").out;
    support_assert_contains(out, "2 litres");
    assert_null(strstr(out, "5 litres"));
    assert_string_equal(best_source("-o two.db --document b/oil.txt", "error E-1"), NONE);
    support_assert_contains(best_source(support_format("-o two.db --document $PWD/a/oil.txt"), "oil"),
                            "5 litres");
    manuals_assert_refused("-o two.db --search --document oil.txt oil",
                           "several documents are named oil.txt");
    manuals_assert_refused("-o two.db --search --document il.txt oil", "no document named il.txt");
}

static const char *minilm_flags(void)
{
    return support_format("-t 1 --encoder %s --reranker %s", support_download("minilm-f16.gguf"),
                          support_download("minilm-reranker-f16.gguf"));
}

static void meaning_finds_what_words_miss_and_codes_still_win(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "How many pounds is the drive?", "38 kg" },
        { "Who won the football match?", NONE },
    };
    manuals_index(support_format("-o meaning.db %s drive.md pumpe.md", minilm_flags()));
    assert_null(strstr(best_source("-o words.db", cases[0][0]), cases[0][1]));
    assert_finds("-o meaning.db -t 1", cases, COUNT_OF(cases));
    assert_finds("-o meaning.db -t 1", exact_cases, COUNT_OF(exact_cases));
    support_assert_contains(
        manuals_index("-o meaning.db -t 1 --search 'What paint does the drive have?'").err, "doubtful");
    assert_string_equal(manuals_index("-o meaning.db -t 1 --search 'What is the baud rate?' F77").err, "");
    assert_null(strstr(manuals_index("-o meaning.db -t 1 --search 'What does F0077 mean?'").out, "F0078"));
}

static const char *count_vectors(const char *index_name)
{
    return manuals_sql(index_name, "SELECT count(*) FROM vectors JOIN passages ON id = passage");
}

static void an_index_remembers_its_encoder_and_encodes_only_new_text(void **state)
{
    (void)state;
    support_run("cp %s %s", support_tiny_model("bert", "f32"), support_scratch("e.gguf"));
    manuals_write("belt.txt", "Tension the belt.\fClean the belt.");
    support_assert_contains(manuals_index("-o kept.db --encoder e.gguf drive.md").err, "encoded 9 of 9");
    support_assert_contains(manuals_index("-o kept.db belt.txt drive.md").err, "encoded 2 of 2");
    manuals_index("-o fresh.db --encoder e.gguf belt.txt drive.md");
    const char *sql = "SELECT hex(vector), text FROM vectors JOIN passages ON id = passage";
    assert_string_equal(manuals_sql("kept.db", sql), manuals_sql("fresh.db", sql));
    support_assert_contains(manuals_index("-o kept.db --list").out, "encoder: tiny-bert, from /");

    unlink(support_scratch("e.gguf"));
    manuals_assert_refused("-o kept.db pumpe.md", "the index needs its encoder; give --encoder FILE");
    const char *rounded = support_tiny_model("bert", "q8_0");
    assert_string_equal(manuals_index(support_format("-o kept.db --encoder %s", rounded)).err, "");
    manuals_index("-o kept.db --remove drive.md");
    assert_string_equal(count_vectors("kept.db"), "2\n");
    manuals_index("-o kept.db --encoder none");
    assert_string_equal(count_vectors("kept.db"), "0\n");
}

static void the_wrong_model_is_refused(void **state)
{
    (void)state;
    const char *encoder = support_tiny_model("bert", "f32"), *cross = support_tiny_model("bert-cross", "f32");
    manuals_assert_refused(support_format("-o new.db --encoder %s drive.md", cross), "is a reranker");
    manuals_assert_refused(support_format("-o new.db --reranker %s drive.md", encoder), "is an encoder");
    manuals_assert_refused(support_format("-o words.db --encoder %s --search bus", encoder),
                           "has no vectors");
    manuals_index(support_format("-o other.db --encoder %s drive.md", encoder));
    manuals_sql("other.db", "UPDATE models SET name = 'Other', probe = (SELECT zeroblob(64))");
    manuals_assert_refused("-o other.db --search bus",
                           "made with the encoder Other, and this tiny-bert is another");
    support_assert_contains(manuals_index(support_format("-o other.db --encoder %s", encoder)).err, "9 of 9");
}

static void version_1_takes_the_models(void **state)
{
    (void)state;
    manuals_sql("v1.db", support_read_file("tests/recorded/index-v1.sql", NULL));
    const char *flags = support_format("-o v1.db --reranker %s", support_tiny_model("bert-cross", "f32"));
    support_assert_contains(best_source(flags, "E-042"), "the seal leaks");
    support_assert_contains(best_source("-o v1.db --document pump.txt", "greasing"), "2000");
    manuals_index(support_format("-o v1.db --encoder %s", support_tiny_model("bert", "f32")));
    assert_string_equal(count_vectors("v1.db"), "8\n");
}

static void version_2_is_still_read(void **state)
{
    (void)state;
    manuals_sql("v2.db", support_read_file("tests/recorded/index-v2.sql", NULL));
    assert_finds("-o v2.db --encoder none --reranker none", exact_cases, COUNT_OF(exact_cases));
    const char *flags = support_format("-o v2.db %s", minilm_flags());
    support_assert_contains(best_source(flags, "How many pounds is the drive?"), "38 kg");
    assert_string_equal(manuals_index(flags).err, ""); /* nothing is encoded again */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_names_and_compounds_by_words),
        cmocka_unit_test(a_code_is_found_where_the_manual_has_a_space_in_it),
        cmocka_unit_test(stems_join_forms_and_part_meanings),
        cmocka_unit_test(a_search_can_keep_to_one_document),
        cmocka_unit_test(meaning_finds_what_words_miss_and_codes_still_win),
        cmocka_unit_test(an_index_remembers_its_encoder_and_encodes_only_new_text),
        cmocka_unit_test(the_wrong_model_is_refused),
        cmocka_unit_test(version_1_takes_the_models),
        cmocka_unit_test(version_2_is_still_read),
    };
    return cmocka_run_group_tests(tests, make_index, NULL);
}
