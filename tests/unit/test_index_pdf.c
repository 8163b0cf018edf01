/* What `slmctl index` makes of PDF files. */
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/manuals.h"

static const char *passages_of_pdf(const char *pages)
{
    manuals_write_pdf("a.pdf", pages, "");
    return manuals_passages("a.pdf");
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
    manuals_passages("-- \"-a \\$(b); 'c'.PDF\"");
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
    const char *passages = manuals_passages("columns.pdf");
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

    manuals_write_pdf("torn.pdf", "Some text.\f%\nBT /F 8 Tf 9 9 Td (More) Tj ) ] nonsense", "");
    support_assert_contains(manuals_index("-o half.db torn.pdf").err,
                            "text may be missing (the first is page 2)");

    const char *key = "5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A5A";
    manuals_write_pdf(
        "locked.pdf", "Secret.",
        support_format("/ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%s> /U <%s> >>",
                       key, key));
    manuals_assert_refused("-o none.db locked.pdf", "locked.pdf: this PDF is encrypted");
    assert_int_equal(truncate(manuals_write_pdf("cut.pdf", "Text.", ""), 120), 0);
    manuals_assert_refused("-o none.db cut.pdf", "cut.pdf: this is a broken PDF");
}

static void a_garbled_font_is_refused(void **state)
{
    (void)state;
    char text[] = "Drain the condensate in the tank each morning.\nThe second pump opens at 11 bar.\n"
                  "Replace the intake and its gasket when the cold season comes.";
    support_assert_contains(passages_of_pdf(text), "11 bar");
    for (char *c = text; *c; c++) /* the glyphs' numbers, taken for characters */
        *c = (char)(*c >= 'a' ? *c - 29 : *c);
    manuals_write_pdf("a.pdf", text, "");
    manuals_assert_refused("-o none.db a.pdf", "garbled font, whose text is not what page 1 shows; run OCR");
    manuals_write_pdf(
        "a.pdf", support_format("%%\n%s", manuals_text("S 10", 50, 700, "xxxx xxx xxxxx xxxxxx xx xxxx")),
        "");
    manuals_assert_refused("-o none.db a.pdf", "garbled font");
}

static void only_reading_a_pdf_needs_poppler(void **state)
{
    (void)state;
    struct support_result result =
        support_run("ldd %s %s", support_program("slmctl"), support_program("slmd"));
    support_assert_contains(result.out, "libsqlite3");
    assert_null(strstr(result.out, "poppler"));
    manuals_write("lacking/libpoppler-glib.so.8", "no library");
    result = support_run("LD_LIBRARY_PATH=%s %s index -o %s %s", support_scratch("lacking"),
                         support_program("slmctl"), support_scratch("none.db"),
                         manuals_write_pdf("a.pdf", "Text.", ""));
    support_assert_contains(result.err, "apt install libpoppler-glib8");
    assert_int_equal(result.status, 1);
}

static void signs_and_exponents_stay(void **state)
{
    (void)state;
    assert_string_equal(
        passages_of_pdf("%\nBT /H 10 Tf 12 TL 50 700 Td (The right amount of oil for this gearbox is 3-) Tj "
                        "(5 litres, at \\2555 bar.) '\n"
                        "(It lasts 10) ' /H 7 Tf 4 Ts (7) Tj /H 10 Tf 0 Ts ( turns at 250) Tj /H 7 Tf 4 Ts "
                        "(1) Tj /H 10 Tf 0 Ts\n"
                        "( V with 4 mm) Tj /H 7 Tf 4 Ts (2) Tj /H 10 Tf 0 Ts ( in CO) Tj /H 7 Tf -2 Ts (2) "
                        "Tj /H 10 Tf 0 Ts\n"
                        "(Mesh 25 ) ' /S 10 Tf (m) Tj /H 10 Tf (m, 18 ) Tj /S 10 Tf (W -) Tj /H 10 Tf (20 ) "
                        "Tj /S 10 Tf (\\260) Tj\n"
                        "/H 10 Tf (C, 9 ) Tj /S 10 Tf (x) Tj /H 10 Tf (F) Tj ET"),
        "1||The right amount of oil for this gearbox is 3-5 litres, at -5 bar.\n"
        "It lasts 10^7 turns at 250 ^1 V with 4 mm^2 in CO2\nMesh 25 µm, 18 Ω −20 °C, 9 \xEF\xBF\xBD"
        "F\n");
}

/* In Courier of 10 points, a character is 6 wide. */
static void what_is_struck_out_or_cropped_is_left_out(void **state)
{
    (void)state;
    const char *line = manuals_text("F 10", 50, 700, "Use 60 Nm 45 Nm");
    const char *annotation = "/Annots [<< /Subtype /StrikeOut /Rect [74 697 104 709] /CA 0.5 /C [1 0 0]"
                             " /QuadPoints [74 709 104 709 74 697 104 697] >>]";
    assert_string_equal(
        passages_of_pdf(support_format("%%\n%s%s\f%%%s\n%s\f%%\n%s%s%s\f%%/CropBox [300 0 595 842]\n%s%s",
                                       line, manuals_rule(74, 703, 104, 703), annotation, line, line,
                                       manuals_rule(74, 698.5, 104, 698.5), manuals_rule(10, 703, 300, 703),
                                       line, manuals_text("F 10", 350, 700, "Use 30 Nm"))),
        "1||Use  45 Nm\n2||Use  45 Nm\n3||Use 60 Nm 45 Nm\n4||Use 30 Nm\n");
}

/* Cells are parted by '|'. A row is 26 points high, and a '~' starts a cell's second line. */
static const char *row_at(const char *font, double y, const char *cells, bool is_ruled)
{
    const char *row = "";
    for (double x = 50; *cells; x += 150) {
        size_t n_bytes = strcspn(cells, "|"), n_first = strcspn(cells, "|~");
        row = support_format("%s%s", row,
                             manuals_text(font, x + 4, y - 12, support_format("%.*s", (int)n_first, cells)));
        if (n_first < n_bytes)
            row = support_format(
                "%s%s", row,
                manuals_text(font, x + 4, y - 23,
                             support_format("%.*s", (int)(n_bytes - n_first - 1), cells + n_first + 1)));
        if (is_ruled)
            row = support_format("%s%g %g 150 -26 re S\n", row, x, y);
        cells += n_bytes + (cells[n_bytes] != '\0');
    }
    return row;
}

static void rows_keep_their_column_names_across_pages(void **state)
{
    (void)state;
    const char *stamp = "BT /H 60 Tf .7 .7 -.7 .7 150 600 Tm (DRAFT) Tj ET";
    for (int style = 0; style < 3; style++) {
        bool is_ruled = style > 0;
        const char *start = style == 2 ? "%\n0 .7 -.7 0 595 0 cm\n" : "%\n"; /* a page on its side */
        const char *passages = passages_of_pdf(support_format(
            "%s%s%s%s%s\f%s%s%s", start, row_at("B 10", 720, "Code|Cause|Limit", is_ruled),
            row_at("H 10", 694, "F01|The seal~leaks|2 bar", is_ruled),
            row_at("H 10", 668, "F02||-5 mm", is_ruled), style == 2 ? "" : stamp, start,
            row_at("H 10", 720, "F03|Heat|80 K", is_ruled), row_at("H 10", 694, "F04|Cold|3 K", is_ruled)));
        support_assert_contains(
            passages, "1||Code: F01; Cause: The seal leaks; Limit: 2 bar\nCode: F02; Limit: -5 mm\n");
        support_assert_contains(
            passages, "2||Code: F03; Cause: Heat; Limit: 80 K\nCode: F04; Cause: Cold; Limit: 3 K\n");
    }
}

static void a_new_title_ends_a_table_and_a_new_page_does_not(void **state)
{
    (void)state;
    const char *first = support_format(
        "%s%s%s", manuals_text("H 10", 50, 735, "The drive shows these faults."),
        row_at("B 10", 720, "Code|Cause|Limit", true), row_at("H 10", 694, "F01|Leak|2 bar", true));
    const char *form = "%%\n%s\f%%\n%s%s", *row = row_at("H 10", 720, "F02|Heat|80 K", false);
    support_assert_contains(
        passages_of_pdf(support_format(form, first, manuals_text("B 14", 50, 790, "Spare parts"),
                                       row_at("H 10", 720, "P1|Seal|2", true))),
        "\nP1  Seal  2\n");
    first = support_format("%s%s", row_at("B 10", 720, "Code|Cause|Limit", false),
                           row_at("H 10", 694, "F01|Leak|2 bar", false));
    support_assert_contains(passages_of_pdf(support_format(
                                form, first, manuals_text("H 10", 50, 735, "Table 1, continued"), row)),
                            "Code: F02; Cause: Heat; Limit: 80 K");
}

static void a_table_may_reach_into_the_margins(void **state)
{
    (void)state;
    const char *pages = "";
    for (int page = 1; page <= 3; page++) {
        pages = support_format("%s%%\n%s", pages, row_at("B 10", 820, "Code|Limit", false));
        for (int row = 1; row <= 30; row++)
            pages = support_format("%s%s", pages,
                                   row_at("H 10", 820 - 26 * row, support_format("%d|%d", page, row), false));
        pages = support_format("%s\f", pages);
    }
    const char *passages = passages_of_pdf(pages);
    support_assert_contains(passages, "Code: 2; Limit: 30\n3||Code: 3; Limit: 1\n");
}

static void the_hidden_text_of_ocr_is_read(void **state)
{
    (void)state;
    assert_string_equal(
        passages_of_pdf(support_format("%%\n3 Tr %s", manuals_text("H 10", 50, 700, "Use 45 Nm."))),
        "1||Use 45 Nm.\n");
}

static void a_list_of_values_has_no_header(void **state)
{
    (void)state;
    assert_string_equal(passages_of_pdf(support_format("%%\n%s%s", row_at("H 10", 720, "Make|Acme", true),
                                                       row_at("H 10", 694, "Mass|5 kg", true))),
                        "1||Make  Acme\nMass  5 kg\n");
}

static void stacked_values_are_not_put_beside_the_wrong_label(void **state)
{
    (void)state;
    assert_string_equal(passages_of_pdf(support_format("%%\n%s%s", row_at("H 10", 720, "Mass|5 kg", true),
                                                       row_at("H 10", 694, "208 V~400 V|56 A~29 A", true))),
                        "1||Mass  5 kg\n208 V\n 400 V\n | 56 A\n 29 A\n");
}

static void each_page_keeps_its_last_line_and_its_own_heading(void **state)
{
    (void)state;
    static const char *const last_lines[] = { "DANGER High voltage", "Fill it with oil.",
                                              "Lubricant: mineral oil", "Max 10 bar", "Wear gloves" };
    for (size_t i = 0; i < COUNT_OF(last_lines); i++) {
        const char *pages = "", *expected = "";
        for (int page = 1; page <= 4; page++) {
            const char *title = support_format("Gearbox GX%d0", page),
                       *body = "This size is meant for the conveyors of a plant.";
            pages = support_format("%s%%\n%s%s%s%s\f", pages, manuals_text("B 14", 50, 780, title),
                                   manuals_text("H 10", 50, 750, body),
                                   manuals_text("B 10", 50, 60, last_lines[i]),
                                   manuals_text("H 10", 290, 30, support_format("%d", page)));
            expected =
                support_format("%s%d|%s|%s\n\n%s\n\n%s\n", expected, page, title, title, body, last_lines[i]);
        }
        assert_string_equal(passages_of_pdf(pages), expected);
    }
}

static void a_heading_may_stand_beside_its_text_but_not_in_a_figure(void **state)
{
    (void)state;
    const char *text = "Open the tap and let all of the oil run out into a clean pan.";
    assert_string_equal(
        passages_of_pdf(
            support_format("%%\n%s%s%s%s%s%s", manuals_text("B 13", 50, 700, "Changing"),
                           manuals_text("B 13", 50, 686, "the oil"), manuals_text("H 10", 180, 700, text),
                           manuals_text("H 10", 180, 688, text), manuals_text("B 13", 400, 600, "Tank"),
                           manuals_text("H 10", 180, 500, text))),
        support_format("1|Changing the oil|Changing the oil\n\n%s\n%s\n\nTank\n\n%s\n", text, text, text));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pdf_gives_pages_without_its_furniture),
        cmocka_unit_test(columns_of_prose_are_read_one_after_the_other),
        cmocka_unit_test(each_kind_of_unreadable_pdf_is_named),
        cmocka_unit_test(a_garbled_font_is_refused),
        cmocka_unit_test(only_reading_a_pdf_needs_poppler),
        cmocka_unit_test(signs_and_exponents_stay),
        cmocka_unit_test(what_is_struck_out_or_cropped_is_left_out),
        cmocka_unit_test(rows_keep_their_column_names_across_pages),
        cmocka_unit_test(a_heading_may_stand_beside_its_text_but_not_in_a_figure),
        cmocka_unit_test(a_table_may_reach_into_the_margins),
        cmocka_unit_test(the_hidden_text_of_ocr_is_read),
        cmocka_unit_test(a_new_title_ends_a_table_and_a_new_page_does_not),
        cmocka_unit_test(a_list_of_values_has_no_header),
        cmocka_unit_test(stacked_values_are_not_put_beside_the_wrong_label),
        cmocka_unit_test(each_page_keeps_its_last_line_and_its_own_heading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
