/* Searching an index, following its file, and SQLite's memory. */
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/utf8.h"
#include "base/util.h"
#include "tests/support/manuals.h"

#define ASK(words) (&(struct question){ .text = slice_of(words) })

static const char pump[] =
    "# Faults\n"
    "## Seal\nE-042: the seal leaks. Replace it.\n"
    "## Motor\nE-043: the motor is too hot.\n"
    "## Fan\nF-042: the fan is blocked.\n"
    "## Sensor\nE-042S: the seal's sensor is unplugged.\n"
    "## Drive\nF07801 is an overcurrent. The error code appears on the display.\n"
    "## Brake\nF07802 is a stuck brake.\n"
    "## Valve\nA\xE2\x80\x91"
    "117 means that the valve sticks, and B 230 that it is open.\n"
    "# Care\n"
    "## Bearings\nGrease the bearings every 2000 hours.\n"
    "## Power\nConnect the UPS before the shutdown.\n"
    "## Lifting\nPick it up at the eyes, and do not let it swing up.\n"
    "## Firmware\nVersion 2.4 adds a log.\n"
    "## Supply\nThe supply has 24 volts.\n"
    "## Öl\nDie Größe des Ölfilters ist M20. Vérifiez l'étanchéité. Проверьте ДАВЛЕНИЕ.\n"
    "## 保养\n每三个月更换一次润滑油。出现故障E-077时，请检查冷\n却水的压力。\n"
    "## 噪音\n如果泵有异常的噪音，请立即停机。\n"
    "## 点検\nフィルターは毎月交換してください。ねじが緩んでいないか確認します。\n## "
    "弁\nバルブを閉じる。\n## 原料\nパルプを入れる。\n"
    "## 점검\n베어링을 매주 점검하십시오.\n";

static int make_index(void **state)
{
    (void)state;
    manuals_write("pump.md", pump);
    manuals_index("-o pump.db pump.md");
    return 0;
}

static void assert_finds_all(const char *index_name, const char *const cases[][2], size_t n_cases)
{
    for (size_t i = 0; i < n_cases; i++)
        manuals_assert_finds(index_name, cases[i][0], cases[i][1]);
}

static void a_passage_says_where_it_is_from(void **state)
{
    (void)state;
    struct passage passage = manuals_assert_finds("pump.db", "How often must I lubricate a bearing?", "2000");
    assert_string_equal(passage.document, "pump.md");
    assert_string_equal(passage.section, "Care > Bearings");
    assert_string_equal(passage.text, "Care\nBearings\nGrease the bearings every 2000 hours.");
    assert_int_equal(passage.page, 0);
}

static void a_passage_that_has_only_part_of_the_question_is_weak(void **state)
{
    (void)state;
    assert_false(manuals_assert_finds("pump.db", "How often must I grease the bearings?", "2000").is_weak);
    assert_true(manuals_assert_finds("pump.db", "Which shop sells grease for bearings?", "2000").is_weak);
    assert_false(manuals_assert_finds("pump.db", "Since lunch the panel shows E-043", "too hot").is_weak);
}

static void codes_are_found_as_typed(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "What does E-042 mean?", "leaks" },
        { "e042", "leaks" },
        { "E 042", "leaks" },
        { "Ｅ－０４２", "leaks" },
        { "E-043.", "too hot" },
        { "fault F-042", "blocked" },
        { "E-042S", "unplugged" },
        { "F07801", "overcurrent" },
        { "(f07802)", "stuck" },
        { "A-117", "sticks" },
        { "B-230", "is open" },
        { "E-077是什么意思", "冷" },
        { "2.4", "adds a log" },
        { "24", "volts" },
        { "Since Tuesday's night shift the filler in hall seven keeps reporting F07801 sporadically",
          "overcurrent" },
    };
    assert_finds_all("pump.db", cases, COUNT_OF(cases));
    assert_int_equal(manuals_search("pump.db", "What does error E-042 mean?").n_passages, 1);
}

static void spelling_does_not_matter(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "GREASING", "2000" },          { "grösse olfilters", "M20" }, { "etancheite", "M20" },
        { "давление", "M20" },           { "shut down", "Connect" },    { "O\xCC\x88lfilters", "M20" },
        { "What is a UPS?", "Connect" },
    };
    assert_finds_all("pump.db", cases, COUNT_OF(cases));
}

static void text_without_spaces_is_searchable(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "润滑油多久更换一次？", "三个月" },
        { "冷却", "压力" },
        { "泵是什么？", "停机" },
        { "有噪音怎么办", "停机" },
        { "フィルターの交換はいつですか", "毎月" },
        { "ﾌｨﾙﾀｰ", "毎月" },
        { "ﾊﾞﾙﾌﾞ", "閉じる" },
        { "パルプ", "入れる" },
        { "ねじ", "緩んで" },
        { "베어링은 언제 점검합니까", "매주" },
    };
    assert_finds_all("pump.db", cases, COUNT_OF(cases));
}

static void common_words_alone_give_no_sources(void **state)
{
    (void)state;
    static const char *const questions[] = {
        "",
        " ?! ",
        "What is it?",
        "What is the capital of Australia?",
        "Wie ist die Adresse des Hotels?",
        "What does error code E-999 mean?",
        "G-042",
        "F07803",
        "明天的天气是什么？",
        "これは何ですか",
        "pump", /* only the file's name */
    };
    for (size_t i = 0; i < COUNT_OF(questions); i++)
        if (manuals_search("pump.db", questions[i]).n_passages != 0)
            fail_msg("'%s' has sources", questions[i]);
}

static void a_question_is_never_syntax(void **state)
{
    (void)state;
    static const char *const questions[] = {
        "\"grease",         "NOT grease",      "grease NOT bearings",
        "grease AND zebra", "NEAR(grease",     "section: grease",
        "-grease",          "^grease*",        "{grease}",
        "grease'; --",      "grease \xFF\xC3", "grease OR",
    };
    for (size_t i = 0; i < COUNT_OF(questions); i++)
        manuals_assert_finds("pump.db", questions[i], "2000");
    assert_int_equal(manuals_search("pump.db", "gre*").n_passages, 0);
}

static void any_bytes_are_a_question(void **state)
{
    (void)state;
    static const char *const pieces[] = { "\"",
                                          "-",
                                          ".",
                                          "_",
                                          " ",
                                          "E",
                                          "042",
                                          "seal",
                                          "s",
                                          "泵",
                                          "の",
                                          "\xE6",
                                          "\xCC\x88",
                                          "™",
                                          "ﷺ",
                                          "베",
                                          "*",
                                          "\n",
                                          "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa" };
    uint64_t seed = 1;
    for (int round = 0; round < 300; round++) {
        char question[8192] = "", *end = question;
        for (uint32_t n = support_random(&seed) % 200; n > 0; n--)
            end = stpcpy(end, pieces[support_random(&seed) % COUNT_OF(pieces)]);
        assert_in_range(manuals_search("pump.db", question).n_passages, 0, 3);
    }
}

static void a_code_survives_a_long_question(void **state)
{
    (void)state;
    const char *question = "";
    for (int i = 0; i < 200; i++)
        question = support_format("%s word%c%c", question, 'a' + i / 26, 'a' + i % 26);
    manuals_assert_finds("pump.db", support_format("%s F07802", question), "stuck");
}

static void the_file_name_decides_between_machines_and_copies_count_once(void **state)
{
    (void)state;
    manuals_write("compressor.txt", "Use 5 litres of oil.");
    manuals_write("gearbox.txt", "Use 2 litres of oil.");
    manuals_write("gearbox-copy.txt", "Use 2 litres of oil.");
    manuals_index("-o oil.db compressor.txt gearbox.txt gearbox-copy.txt");
    manuals_assert_finds("oil.db", "How much oil for the gearbox?", "2 litres");
    manuals_assert_finds("oil.db", "How much oil for the compressor?", "5 litres");
    assert_int_equal(manuals_search("oil.db", "oil").n_passages, 2);
}

static void synonyms_are_found_after_the_word_itself(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "lubrication", "2000" },   { "overheating", "too hot" }, { "dripping", "leaks" },
        { "jammed fan", "blocked" }, { "stuck", "brake" },
    };
    assert_finds_all("pump.db", cases, COUNT_OF(cases));
    assert_int_equal(manuals_search("pump.db", "dripstone").n_passages, 0);

    manuals_write("valve.txt", "Open the valve for the test.\fClose the valve for the shutdown.");
    manuals_index("-o valve.db valve.txt");
    manuals_assert_finds("valve.db", "the valve for turning off", "Close");
}

static void neighbouring_hits_make_one_source(void **state)
{
    (void)state;
    manuals_write("chain.md", "# Chain\nThe chain has 90 links.\n# Slack\nA chain may sag 5 mm.\n"
                              "# Paint\nIt is blue.\n# Spares\nKeep one chain.");
    manuals_write("chain2.txt", "A chain rattles.\fA chain rusts.");
    manuals_index("-o chain.db chain.md");
    struct found found = manuals_search("chain.db", "chain");
    assert_int_equal(found.n_passages, 2);
    assert_string_equal(found.passages[0].section, "Chain");
    assert_string_equal(found.passages[0].text,
                        "Chain\nThe chain has 90 links.\n\nSlack\nA chain may sag 5 mm.");
    assert_string_equal(found.passages[1].text, "Spares\nKeep one chain.");
    assert_string_equal(manuals_assert_finds("chain.db", "chain sag", "5 mm").text,
                        "Slack\nA chain may sag 5 mm.");

    /* Never over the end of a page or of a document. */
    manuals_write("chain3.txt", "One chain.");
    manuals_write("chain4.txt", "Two chains.");
    manuals_index("-o pages.db chain2.txt");
    manuals_index("-o files.db chain3.txt chain4.txt");
    assert_int_equal(manuals_search("pages.db", "chain").n_passages, 2);
    assert_int_equal(manuals_search("files.db", "chain").n_passages, 2);
}

static void a_joined_source_narrows_to_its_best_part(void **state)
{
    (void)state;
    const char *first = support_format("Rope knot %0600d.", 1),
               *second = support_format("Rope knot knot %0600d.", 2);
    manuals_write("rope.txt", support_format("%s\n\n%s\n\nRope knot %0600d.", first, second, 3));
    manuals_index("-o rope.db rope.txt");
    struct found found = manuals_search("rope.db", "knot rope");
    assert_int_equal(found.n_passages, 2); /* the third does not fit */
    assert_string_equal(found.passages[0].text, support_format("%s\n\n%s", first, second));
    assert_true(documents_narrow(found.passages, 2));
    assert_string_equal(found.passages[0].text, second);
    assert_false(documents_narrow(found.passages, 2));
}

static void a_passage_gains_from_the_rest_of_its_section(void **state)
{
    (void)state;
    manuals_write(
        "winch.md",
        support_format("# A\nBrake %0900d.\n\nGap %0900d.\n# B\nClutch %0900d.\n\nGap %0900d.", 1, 2, 3, 4));
    manuals_index("-o winch.db winch.md");
    support_assert_contains(manuals_search("winch.db", "clutch gap").passages[1].text, "04.");
    support_assert_contains(manuals_search("winch.db", "brake gap").passages[1].text, "02.");
}

static int count_sources(struct documents *documents, const char *question)
{
    struct passage passages[DOCUMENTS_MAX_PASSAGES];
    struct error err;
    int n_found = documents_search(documents, ASK(question), passages, COUNT_OF(passages), &err);
    if (n_found < 0)
        fail_msg("%s", err.text);
    return n_found;
}

static void assert_search_fails(struct documents *documents)
{
    struct passage passage;
    struct error err;
    assert_int_equal(documents_search(documents, ASK("belt"), &passage, 1, &err), -1);
    assert_int_equal(err.code, ERR_IO);
    assert_null(strstr(err.text, "live.db"));
    assert_null(strstr(err.text, "delete"));
}

static void a_replaced_file_is_noticed_and_a_bad_one_is_not_used(void **state)
{
    (void)state;
    struct documents *documents;
    struct error err;
    const char *path = support_scratch("live.db");
    manuals_index("-o live.db pump.md");
    assert_int_equal(documents_open(&documents, path, NULL, &err), 0);
    assert_int_equal(documents_refresh(documents, &err), 0);

    manuals_write("belt.txt", "Tension the belt.");
    manuals_index("-o live.db belt.txt");
    assert_int_equal(count_sources(documents, "belt"), 0);
    assert_int_equal(documents_refresh(documents, &err), 1);
    assert_int_equal(count_sources(documents, "belt"), 1);

    assert_int_equal(rename(manuals_write("other", "no index"), path), 0);
    assert_int_equal(documents_refresh(documents, &err), -1);
    support_assert_contains(err.text, "live.db is not a document index");
    assert_int_equal(documents_refresh(documents, &err), 0);
    unlink(path);
    assert_int_equal(documents_refresh(documents, &err), -1);
    assert_int_equal(documents_refresh(documents, &err), 0);
    assert_int_equal(count_sources(documents, "belt"), 1);

    /* Copied over the open file, as cp and scp do. */
    size_t n_bytes;
    const char *bytes = support_read_file(support_scratch("pump.db"), &n_bytes);
    support_write_file(path, bytes, n_bytes);
    assert_int_equal(documents_refresh(documents, &err), 1);
    support_write_file(path, bytes, n_bytes / 2);
    assert_search_fails(documents);
    assert_int_equal(documents_refresh(documents, &err), -1);
    support_assert_contains(err.text, "cut short");
    assert_search_fails(documents);
    assert_int_equal(truncate(path, (off_t)n_bytes), 0); /* as a copy that takes its full size first */
    assert_int_equal(documents_refresh(documents, &err), -1);
    assert_int_equal(documents_refresh(documents, &err), 0);
    assert_search_fails(documents);
    support_write_file(path, bytes, n_bytes);
    assert_int_equal(documents_refresh(documents, &err), 1);
    assert_int_equal(count_sources(documents, "belt"), 0);
    documents_close(documents);
}

static void damage_gives_an_error_or_valid_passages(void **state)
{
    (void)state;
    static const char question[] = "grease the seal E-042 润滑油";
    uint64_t seed = 2;
    size_t n_bytes, n_errors = 0;
    for (int round = 0; round < 200; round++) {
        char *bytes = support_read_file(support_scratch("pump.db"), &n_bytes);
        for (int i = 0; i < 30; i++)
            bytes[100 + support_random(&seed) % (n_bytes - 100)] = (char)support_random(&seed);
        support_write_file(support_scratch("damaged.db"), bytes, n_bytes);
        struct documents *documents;
        struct passage passages[3];
        struct error err;
        int n_found = documents_open(&documents, support_scratch("damaged.db"), NULL, &err);
        if (n_found < 0)
            support_assert_contains(err.text, "damaged.db");
        else if ((n_found = documents_search(documents, ASK(question), passages, 3, &err)) < 0)
            assert_true(err.code == ERR_IO || err.code == ERR_MEMORY);
        n_errors += n_found < 0;
        for (int i = 0; i < n_found; i++)
            assert_int_equal(utf8_valid_bytes(passages[i].text, strlen(passages[i].text)),
                             strlen(passages[i].text));
        documents_close(documents);
    }
    assert_in_range(n_errors, 1, 199);
}

static void version_1_is_still_read_and_updated(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "E-042", "leaks" }, { "e042s", "unplugged" }, { "greasing", "2000" }, { "UPS", "Connect" },
        { "Größe", "M20" },   { "2.4", "adds a log" },  { "润滑油", "三个月" }, { "バルブ", "毎月" },
    };
    manuals_sql("v1.db", support_read_file("tests/recorded/index-v1.sql", NULL));
    assert_finds_all("v1.db", cases, COUNT_OF(cases));
    manuals_write("belt.txt", "Tension the belt.");
    manuals_index("-o v1.db belt.txt");
    assert_finds_all("v1.db", cases, COUNT_OF(cases));
    assert_int_equal(manuals_assert_finds("v1.db", "bearings", "2000").page, 2);
}

/* An index several times the heap's size, and as many terms as a query holds, each in most passages. */
static void sqlite_stays_within_its_heap(void **state)
{
    (void)state;
    enum { N_WORDS = 90 };
    FILE *file = fopen(support_scratch("large.txt"), "w");
    assert_non_null(file);
    uint64_t seed = 3;
    for (int i = 0; i < 400000; i++)
        fprintf(file, "K-%u%s", support_random(&seed) % N_WORDS, i % 150 ? " " : ".\n\n");
    fclose(file);
    manuals_index("-o large.db large.txt");
    const char *question = "";
    for (int i = 0; i < N_WORDS; i++)
        question = support_format("%s K-%d", question, i);

    struct documents *large, *small;
    struct error err;
    assert_int_equal(documents_heap_bytes(0), 0);
    assert_int_equal(sqlite3_memory_used(), 0);
    sqlite3_memory_highwater(true);
    assert_int_equal(documents_open(&large, support_scratch("large.db"), NULL, &err), 0);
    assert_int_equal(count_sources(large, question), DOCUMENTS_MAX_PASSAGES);
    assert_in_range(sqlite3_memory_highwater(false), 1, documents_heap_bytes(1));
    assert_null(sqlite3_malloc64(documents_heap_bytes(1)));
    assert_int_equal(documents_open(&small, support_scratch("pump.db"), NULL, &err), 0);
    assert_in_range(sqlite3_hard_heap_limit64(-1), documents_heap_bytes(1) * 7 / 8 + 1,
                    documents_heap_bytes(2));

    /* With the heap used up a search fails, and it works again afterwards. */
    void *hog = sqlite3_malloc64(sqlite3_hard_heap_limit64(-1) - sqlite3_memory_used() - 8 * KIB);
    struct passage passage;
    assert_non_null(hog);
    assert_int_equal(documents_search(large, ASK(question), &passage, 1, &err), -1);
    assert_int_equal(err.code, ERR_MEMORY);
    sqlite3_free(hog);
    assert_int_equal(count_sources(small, "grease"), 1);
    documents_close(large);
    documents_close(small);
    assert_int_equal(sqlite3_memory_used(), 0);
}

static void the_prompt_ends_with_the_best_passage_and_the_question(void **state)
{
    (void)state;
    struct passage passages[DOCUMENTS_MAX_PASSAGES] = { { .section = "Care", .text = "Best." },
                                                        { .text = "Next." } };
    char prompt[256], small[10];
    size_t n_bytes = documents_prompt(prompt, sizeof prompt, passages, 2, "Why? Not this", 4);
    assert_int_equal(n_bytes, strlen(prompt));
    support_assert_contains(prompt, "Next.\n\n[Care]\nBest.\n\n");
    assert_string_equal(prompt + n_bytes - 4, "Why?");
    assert_int_equal(documents_prompt(small, sizeof small, passages, 2, "Why?", 4), n_bytes);
    assert_int_equal(strlen(small), sizeof small - 1);

    for (size_t i = 0; i < COUNT_OF(passages); i++) {
        memset(passages[i].section, 'x', sizeof passages[i].section - 1);
        memset(passages[i].text, 'x', sizeof passages[i].text - 1);
        assert_true(documents_prompt(NULL, 0, passages, i + 1, "", 0) < DOCUMENTS_PROMPT_BYTES(i + 1));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_passage_says_where_it_is_from),
        cmocka_unit_test(a_passage_that_has_only_part_of_the_question_is_weak),
        cmocka_unit_test(codes_are_found_as_typed),
        cmocka_unit_test(spelling_does_not_matter),
        cmocka_unit_test(text_without_spaces_is_searchable),
        cmocka_unit_test(common_words_alone_give_no_sources),
        cmocka_unit_test(a_question_is_never_syntax),
        cmocka_unit_test(any_bytes_are_a_question),
        cmocka_unit_test(a_code_survives_a_long_question),
        cmocka_unit_test(the_file_name_decides_between_machines_and_copies_count_once),
        cmocka_unit_test(synonyms_are_found_after_the_word_itself),
        cmocka_unit_test(neighbouring_hits_make_one_source),
        cmocka_unit_test(a_joined_source_narrows_to_its_best_part),
        cmocka_unit_test(a_passage_gains_from_the_rest_of_its_section),
        cmocka_unit_test(a_replaced_file_is_noticed_and_a_bad_one_is_not_used),
        cmocka_unit_test(damage_gives_an_error_or_valid_passages),
        cmocka_unit_test(version_1_is_still_read_and_updated),
        cmocka_unit_test(sqlite_stays_within_its_heap),
        cmocka_unit_test(the_prompt_ends_with_the_best_passage_and_the_question),
    };
    return cmocka_run_group_tests(tests, make_index, NULL);
}
