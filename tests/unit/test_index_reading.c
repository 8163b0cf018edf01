/* What `slmctl index` makes of text, Markdown, CSV and HTML files, and of directories. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/manuals.h"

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
        const char *passages = manuals_passages("saved.md");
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
        assert_string_equal(manuals_passages(support_format("--encoding %s saved.txt", cases[i][0])),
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
    assert_string_equal(manuals_passages("a.md"),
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
        manuals_passages("a.txt"),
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
    manuals_passages("long.txt");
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
    support_assert_contains(manuals_passages("a.md"), "\n0|Leaf|Leaf\nMore.\n");
    assert_string_equal(
        manuals_sql("one.db", "SELECT sum(length(text) - length(replace(text, '泵', ''))) FROM passages"),
        "200\n");
}

static void assert_passages(const char *name, const char *text, const char *expected)
{
    manuals_write(name, text);
    assert_string_equal(manuals_passages(name), expected);
}

static void every_way_of_saving_a_table_gives_the_same_rows(void **state)
{
    (void)state;
    static const char *const files[][2] = {
        { "a.csv", "Point,Oil,Grease\nChain,\"VG 1,5\",24V-\nFan,,EP2\n" },
        { "a.csv", "\xEF\xBB\xBFPoint;Oil;Grease\r\n;;\r\nChain;VG 1,5;24V-\r\n\r\nFan;;EP2" },
        { "a.csv", "sep=|\nPoint|Oil|Grease||\nChain | VG 1,5 | 24V-||\n\"Fan\"|\"\"|\"EP2\"||\n" },
        { "a.tsv", "Point\tOil\tGrease\nChain\tVG 1,5\t24V-\nFan\t\tEP2\n" },
        { "a.txt", "Point\tOil\tGrease\nChain\tVG 1,5\t24V-\nFan\t\tEP2\n" },
        { "a.md", "| Point | Oil | Grease |\n|---|:-:|--:|\n| Chain | VG 1,5 | 24V- |\n| Fan | | EP2 |\n" },
        { "a.html", "<table><tr><th>Point<th>Oil<th>Grease<tr><td>Chain<td>VG&nbsp;1,5<td>24V-<tr><td>Fan<td>"
                    "<td><p>EP2</table>" },
    };
    const char *rows = "Point: Chain; Oil: VG 1,5; Grease: 24V-\nPoint: Fan; Grease: EP2\n";
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_passages(files[i][0], files[i][1], support_format("0||%s", rows));
    assert_passages("a.csv", support_format("Plant 2,,\nExported,today,\n\n%s", files[0][1]),
                    support_format("0||Plant 2\nExported  today\n%s", rows));
    assert_passages("a.csv", "Pump,Limit\n,bar\nP1,4\n", "0||Pump: P1; Limit bar: 4\n");
    assert_passages("a.csv", "E-1,,Leak\nE-2,Fan,Heat\n", "0||E-1 | | Leak\nE-2  Fan  Heat\n");
    manuals_write("a.csv", "Part,Size\nPipe,1\nHose,\"2\nValve,3\n");
    manuals_assert_refused("-o none.db a.csv", "line 3 opens a quote that is never closed");
}

static void a_row_is_cut_only_if_it_must_be_and_keeps_its_first_cell(void **state)
{
    (void)state;
    const char *csv = "Code,Remedy\n";
    for (int i = 0; i < 30; i++)
        csv = support_format("%sE-%d,%sDone\n", csv, i, repeat("Check it. ", i == 20 ? 250 : 3 * i));
    manuals_write("a.csv", csv);
    manuals_passages("a.csv");
    assert_string_equal(manuals_sql("one.db",
                                    "SELECT sum(text NOT LIKE 'Code: E-%'), sum(text LIKE 'Code: E-20%'),"
                                    " sum(text NOT LIKE '%Done') FROM passages"),
                        "0|3|2\n");
}

static void each_part_of_a_table_has_its_caption_and_what_may_be_its_header(void **state)
{
    (void)state;
    manuals_write("a.txt", support_format("Fuses come first.\n\n400 V class\n\nSize\t50\t60\n%s",
                                          repeat("Small\t10\t16\n", 100)));
    manuals_passages("a.txt");
    assert_string_equal(
        manuals_sql("one.db",
                    "SELECT count(*), sum(text LIKE '%400 V class%Size  50  60_Small%') FROM passages"),
        "3|3\n");
}

static void a_first_row_that_is_no_header_is_not_repeated(void **state)
{
    (void)state;
    static const char *const first_rows[] = {
        "<tr><td>Question:<td>Why does the first pump of the two never start in winter?",
        "<tr><td>z<td>First switch off",
        "<tr><td>First length<td>75 cm",
    };
    for (size_t i = 0; i < COUNT_OF(first_rows); i++) {
        manuals_write("a.html", support_format("<table>%s%s</table>", first_rows[i],
                                               repeat("<tr><td>z<td>Keep it dry", 100)));
        manuals_passages("a.html");
        assert_string_equal(
            manuals_sql("one.db", "SELECT count(*) > 1, sum(text LIKE '%first%') FROM passages"), "1|1\n");
    }
}

static void a_boxed_title_stays_with_what_follows(void **state)
{
    (void)state;
    const char *prose = repeat("It sets a speed. ", 31);
    manuals_write("a.html", support_format("<p>%s<table><tr><td>P33 Limit<td>150</table><p>Raise it. %s",
                                           prose, prose));
    support_assert_contains(manuals_passages("a.html"), "0||P33 Limit  150\n\nRaise it.");
}

static void markdown_loses_only_what_a_reader_does_not_see(void **state)
{
    (void)state;
    assert_passages(
        "a.md",
        support_format(
            "<!-- Was:\n# 20%%\n-->Use 35%%<!-- or 9 -->, ~~60 Nm~~ 45 Nm, 2*3*4, 3~~5 and `<!-- x -->`.\n"
            "![Plug](data:image/png;base64,%s==) <Enter> <!-- open 7\n",
            repeat("iVBOR0/+", 900)),
        "0||Use 35%,  45 Nm, 2*3*4, 3~~5 and `<!-- x -->`.\n![Plug]() <Enter> <!-- open 7\n");
}

static void plain_text_keeps_what_only_looks_like_furniture(void **state)
{
    (void)state;
    assert_passages("a.txt", "Display\n----\nmeans off, and\n---\nmeans busy, on 24V-\nand 0V.\n",
                    "0||Display\n----\nmeans off, and\n---\nmeans busy, on 24V-\nand 0V.\n");
    manuals_write("a.txt", "Seal      2\nBolt      8\nNut      12\n\fSeal\n\nOf rubber.\n\nBolt\n\nOf "
                           "steel.\n\nNut\n\nOf brass.\n");
    support_assert_contains(manuals_passages("a.txt"), "Seal  2\nBolt  8\nNut  12");
    manuals_write("a.txt",
                  repeat("Acme Works\n\nTurn it.\nTurn it back.\nWait.\nLook.\n\nDANGER High voltage\f", 5));
    manuals_passages("a.txt");
    assert_string_equal(
        manuals_sql("one.db", "SELECT sum(text LIKE '%Acme%'), sum(text LIKE '%DANGER High%') FROM passages"),
        "1|5\n");
}

static void html_is_read_as_a_browser_shows_it(void **state)
{
    (void)state;
    assert_passages(
        "page.txt",
        "\xEF\xBB\xBF <!DOCTYPE html><title>Site</title><style>p{}</style><nav>Home</nav><h1>Relay "
        "<i>R2</i></h1><!-- 5 -->"
        "<p>Life:\n10<sup>7</sup> at &minus;20&nbsp;&deg;C, 250<sup>1)</sup> V, CO<sub>2</sub>, "
        "<del>60</del>45<script>x=1</script>"
        "<img alt=DANGER src='data:image/png;base64,AAAA'><ol "
        "start=3><li><p>Open<li>Close</ol><h2>Note</h2><h2>Sizes</h2>"
        "<table><tr><th rowspan=2>Type<th colspan=2>Current<tr><th>min<th>max<tr><td colspan=3>400 V"
        "<tr><td rowspan=2>A<td>1<td>2<tr><td colspan=2>3</table><pre>a   b\n  c</pre>",
        "0|Relay R2|Relay R2\n\nLife: 10^7 at −20 °C, 250 ^1) V, CO2, 45 DANGER\n\n3. Open\n\n4. "
        "Close\n\nNote\n"
        "0|Relay R2 > Sizes|Sizes\n\nType: A; Current min: 1; Current max: 2 (400 V)\n"
        "Type: A; Current min: 3; Current max: 3 (400 V)\n\na   b\n  c\n");
    manuals_write("deep.html", repeat("<div>", 1100));
    manuals_assert_refused("-o none.db deep.html", "nested more than 1000 deep");
}

static void a_directory_gives_the_documents_in_it(void **state)
{
    (void)state;
    manuals_write("shelf/b.md", "Oil.");
    manuals_write("shelf/old/a.HTM", "Grease.");
    manuals_write("shelf/.git/c.txt", "Hidden.");
    manuals_write("shelf/d.docx", "PK\3\4");
    assert_int_equal(symlink("..", support_scratch("shelf/old/loop")), 0);
    support_assert_contains(manuals_index("-o shelf.db shelf/").err, "leaving out shelf/d.docx");
    assert_string_equal(manuals_sql("shelf.db", "SELECT name FROM documents ORDER BY name"), "a.HTM\nb.md\n");
    manuals_write("bare/d.docx", "PK\3\4");
    manuals_assert_refused("-o none.db bare", "this directory has no documents");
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
        cmocka_unit_test(every_way_of_saving_a_table_gives_the_same_rows),
        cmocka_unit_test(a_row_is_cut_only_if_it_must_be_and_keeps_its_first_cell),
        cmocka_unit_test(each_part_of_a_table_has_its_caption_and_what_may_be_its_header),
        cmocka_unit_test(a_first_row_that_is_no_header_is_not_repeated),
        cmocka_unit_test(a_boxed_title_stays_with_what_follows),
        cmocka_unit_test(markdown_loses_only_what_a_reader_does_not_see),
        cmocka_unit_test(plain_text_keeps_what_only_looks_like_furniture),
        cmocka_unit_test(html_is_read_as_a_browser_shows_it),
        cmocka_unit_test(a_directory_gives_the_documents_in_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
