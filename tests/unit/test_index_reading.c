/* What `slmctl index` makes of text, Markdown and PDF files. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/manuals.h"

/* "page|section|text\n" for each passage of a document. */
static const char *passages_of(const char *arguments)
{
    unlink(support_scratch("one.db"));
    manuals_index(support_format("-o one.db %s", arguments));
    return manuals_sql("one.db", "SELECT page, section, text FROM passages");
}

static void save_as(const char *name, const char *original, const char *filter)
{
    assert_int_equal(support_run("(%s) <%s >%s", filter, original, support_scratch(name)).status, 0);
}

static void every_way_of_saving_gives_the_same_passages(void **state)
{
    (void)state;
    static const char *const filters[] = {
        "cat",
        "printf '\\357\\273\\277'; cat",
        "sed 's/$/\\r/'",
        "sed 's/$/\\r\\r/'",
        "tr '\\n' '\\r'",
        "sed 's/$/  /'",
        "sed 's/80/\\x1b[1;32m80\\x1b[0m/'",
        "cat; printf '\\032'",
        "cat; head -c 512 /dev/zero",
        "sed 's/ 80/\\xc2\\xa080/'",
        "sed 's/$/\\r/' | iconv -f UTF-8 -t UTF-16",
        "printf '\\376\\377'; iconv -f UTF-8 -t UTF-16BE",
        "iconv -f UTF-8 -t UTF-32",
    };
    const char *original =
        manuals_write("original", "# Öl\n\nGröße 5 – bis 80 °C.\nEs kostet 9 €.\n\n# Ende\nAus.\n");
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        save_as("saved.md", original, filters[i]);
        const char *passages = passages_of("saved.md");
        if (strcmp(passages, "0|Öl|Öl\n\nGröße 5 – bis 80 °C.\nEs kostet 9 €.\n0|Ende|Ende\nAus.\n") != 0)
            fail_msg("%s gave %s", filters[i], passages);
    }
}

static void other_encodings_are_asked_for_and_not_guessed(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "CP1250", "Sprawdź ciśnienie oleju." },
        { "CP1252", "Größe 5 – bis 80 °C." },
        { "UTF-16LE", "Check the oil." },
        { "CP1251", "Проверьте давление масла." },
        { "GB18030", "每三个月更换一次润滑油，并检查冷却水的压力。" },
        { "CP932", "フィルターは毎月交換してください。" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        save_as("saved.txt", manuals_write("original", cases[i][1]),
                support_format("iconv -f UTF-8 -t %s", cases[i][0]));
        manuals_assert_refused("-o one.db saved.txt", "--encoding");
        assert_string_equal(passages_of(support_format("--encoding %s saved.txt", cases[i][0])),
                            support_format("0||%s\n", cases[i][1]));
    }
    manuals_write("saved.txt", "one\ntwo \xFF\n");
    manuals_assert_refused("-o one.db --encoding UTF-8 saved.txt", "saved.txt: line 2 is not UTF-8");
    assert_int_equal(manuals_run("-o one.db --encoding klingon saved.txt").status, 2);
}

static void what_is_no_document_is_named(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "a.docx", "PK\3\4...", "office document" },
        { "a.rtf", "{\\rtf1 x}", "RTF" },

        { "a.pdf.gz", "\x1F\x8B\x08", "gunzip" },
        { "a.bin", "\1\2\3\4\5\6 text \1\2", "binary" },
        { "empty.txt", "", "empty.txt: the file is empty" },
        { "blank.md", " \n\n\t\n", "the file has no text" },
        { "login.pdf", "Sign in first", "broken PDF" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        manuals_write(cases[i][0], cases[i][1]);
        manuals_assert_refused(support_format("-o none.db %s", cases[i][0]), cases[i][2]);
    }
    manuals_assert_refused("-o none.db absent.txt", "absent.txt: No such file");
    manuals_assert_refused("-o none.db nowhere/absent.txt", "absent.txt: No such file");

    assert_int_equal(access(support_scratch("none.db"), F_OK), -1);
}

static void markdown_is_cut_at_headings(void **state)
{
    (void)state;
    manuals_write(
        "a.md",
        "Pump\n====\n\n- [Oil](#oil)\n1. [Seals](#seals)\n\n## Oil\n\n```sh\n# no heading\n  drain  it\n```\n"
        "### Grade\nVG 46, #2.\n\nSeals\n-----\nSee [oil](#oil).\n");
    assert_string_equal(passages_of("a.md"),
                        "0|Pump > Oil|Pump\n\nOil\n\n```sh\n# no heading\n  drain  it\n```\n"
                        "0|Pump > Oil > Grade|Grade\nVG 46, #2.\n"
                        "0|Pump > Seals|Seals\n\nSee [oil](#oil).\n");
}

static void plain_text_is_cut_at_headings_but_not_at_steps_or_warnings(void **state)
{
    (void)state;
    manuals_write(
        "a.txt", "3 Care\n\n3.1 Oil\nDrain it:\n\n1. Open the tap\n\n2. Wait\n\nWARNING\n\n1.5 bar remain\n\n"
                 "3.2 Seals\nLook.\n\nSPARE PARTS\nNone.\n");
    assert_string_equal(
        passages_of("a.txt"),
        "0|3 Care > 3.1 Oil|3 Care\n\n3.1 Oil\nDrain it:\n\n1. Open the tap\n\n2. Wait\n\nWARNING\n\n"
        "1.5 bar remain\n"
        "0|3 Care > 3.2 Seals|3.2 Seals\nLook.\n"
        "0|3 Care > 3.2 Seals > SPARE PARTS|SPARE PARTS\nNone.\n");
}

static const char *repeat(const char *text, int n_times)
{
    const char *all = "";
    for (int i = 0; i < n_times; i++)
        all = support_format("%s%s", all, text);
    return all;
}

/* Every passage is a whole number of units, fits, and none of them is lost. */
static void assert_cut_between(const char *unit, const char *separator, int n_units)
{
    manuals_write("long.txt", repeat(support_format("%s%s", unit, separator), n_units));
    passages_of("long.txt");
    const char *sql = support_format(
        "SELECT count(*) > 1, max(length(CAST(text AS BLOB))) <= 1000, min(length(CAST(text AS BLOB))) > 150,"
        " sum(length(text) - length(replace(text, '%s', ''))) / length('%s') FROM passages",
        unit, unit);
    assert_string_equal(manuals_sql("one.db", sql), support_format("1|1|1|%d\n", n_units));
}

static void long_text_is_cut_at_the_best_seam(void **state)
{
    (void)state;
    assert_cut_between(support_format("%sDone.", repeat("Turn the wheel. ", 17)), "\n\n", 11);
    assert_cut_between("Turn the wheel\nuntil it stops.", " ", 150);
    assert_cut_between("E-1 The seal leaks and\n must be replaced", "\n", 100);
    assert_cut_between("请检查冷却水的压力。", "", 200);
    assert_cut_between("word", " ", 500);
    assert_cut_between("泵", "", 1001);
}

static void a_long_heading_is_shortened_only_in_the_section(void **state)
{
    (void)state;
    manuals_write("a.md", support_format("# Top\n## %s\nText.\n### Leaf\nMore.\n", repeat("泵\t", 200)));
    support_assert_contains(passages_of("a.md"), "\n0|Leaf|Leaf\nMore.\n");
    assert_string_equal(
        manuals_sql("one.db", "SELECT sum(length(text) - length(replace(text, '泵', ''))) FROM passages"),
        "200\n");
}

static void a_pdf_gives_pages_without_its_furniture(void **state)
{
    (void)state;
    static const char *const pages[] = {
        "1 Oil change . . . . . . . . 2\n2 Seals . . . . . . . . . . 3\n3 Torques . . . . . . . . . 4",
        "1 Oil change\nDrain the reser-\nvoir at 40 \260C.",
        "2 Seals\nE-042      Seal leaks       Replace it\nE-043      Seal is dry      Wet it",
        "3 Torques\nM6 . . . . . . . 2\nM8 . . . . . . . 3\nM10 . . . . . . 4",
        "Fault 5\n\n\nThe fan stands.",
        "Fault 6\n\n\nThe fan howls.",
        "Fault 7\n\n\nThe fan smokes.",
    };
    const char *text = "";
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        text = support_format("%s%s%s\n\n\n\nAcme handbook           Page %zu of 7\f", text,
                              i < 4 ? "Acme Works\n\n\n" : "", pages[i], i + 1);
    manuals_write_pdf("-a $(b); 'c'.PDF", text, "");
    passages_of("-- \"-a \\$(b); 'c'.PDF\"");
    assert_string_equal(manuals_sql("one.db", "SELECT DISTINCT page FROM passages WHERE text LIKE '%Acme%'"),
                        "1\n");
    assert_int_equal(manuals_search("one.db", "oil change").n_passages, 1);
    struct passage oil = manuals_assert_finds("one.db", "reservoir", "at 40 °C");
    assert_int_equal(oil.page, 2);
    assert_string_equal(oil.section, "1 Oil change");
    assert_string_equal(oil.document, "-a $(b); 'c'.PDF");
    assert_int_equal(manuals_assert_finds("one.db", "E-043", "E-043  Seal is dry  Wet it").page, 3);
    assert_int_equal(manuals_assert_finds("one.db", "torque of M8", "M8").page, 4);
    assert_int_equal(manuals_assert_finds("one.db", "howls", "Fault 6").page, 6);
}

static void columns_of_prose_are_read_one_after_the_other(void **state)
{
    (void)state;
    const char *page = "";
    for (int i = 0; i < 12; i++)
        page = support_format(
            "%sleft column goes on in line %c here       right column goes on in line %c here\n", page,
            'a' + i, 'a' + i);
    manuals_write_pdf("columns.pdf", support_format("%s\fE-1      Leak\nE-2      Heat\f", page), "");
    const char *passages = passages_of("columns.pdf");
    support_assert_contains(passages, "line a here\nleft column goes on in line b");
    support_assert_contains(passages, "2||E-1  Leak\nE-2  Heat");
}

static void each_kind_of_unreadable_pdf_is_named(void **state)
{
    (void)state;
    manuals_write_pdf("scan.pdf", "\f\f", "");
    manuals_assert_refused("-o none.db scan.pdf", "scan.pdf: this is a scanned PDF without text");
    manuals_write_pdf("half.pdf", "\fSome text.\f", "");
    support_assert_contains(manuals_index("-o half.db half.pdf").err, "1 of its 2 pages have no text");
    assert_int_equal(manuals_assert_finds("half.db", "text", "Some").page, 2);

    const char *key = repeat("5A", 32);
    manuals_write_pdf(
        "locked.pdf", "Secret.",
        support_format("/ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%s> /U <%s> >>",
                       key, key));
    manuals_assert_refused("-o none.db locked.pdf", "locked.pdf: this PDF is encrypted");
    assert_int_equal(truncate(manuals_write_pdf("cut.pdf", "Text.", ""), 120), 0);
    manuals_assert_refused("-o none.db cut.pdf", "cut.pdf: this is a broken PDF");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_of_saving_gives_the_same_passages),
        cmocka_unit_test(other_encodings_are_asked_for_and_not_guessed),
        cmocka_unit_test(what_is_no_document_is_named),
        cmocka_unit_test(markdown_is_cut_at_headings),
        cmocka_unit_test(plain_text_is_cut_at_headings_but_not_at_steps_or_warnings),
        cmocka_unit_test(long_text_is_cut_at_the_best_seam),
        cmocka_unit_test(a_long_heading_is_shortened_only_in_the_section),
        cmocka_unit_test(a_pdf_gives_pages_without_its_furniture),
        cmocka_unit_test(columns_of_prose_are_read_one_after_the_other),
        cmocka_unit_test(each_kind_of_unreadable_pdf_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
