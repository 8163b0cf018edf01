/* A property of `slmctl index`: on random documents of every type, each value and each warning is in a
 * passage of its own page, exactly as it was written, and no number appears that was not there. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/manuals.h"

#define N_DOCUMENTS 8 /* of each type; SLMD_TEST_SEED starts other ones */
#define N_PAGES 5
#define MAX_FACTS 4000

enum type { PDF, TEXT, MARKDOWN, HTML, CSV };

struct document {
    enum type type;
    FILE *file;
    int page;
    double y; /* of a PDF's next line */
    struct fact {
        const char *text;
        int page;
    } facts[MAX_FACTS];
    size_t n_facts;
};

static uint64_t seed;

static int pick(int n)
{
    return (int)(support_random(&seed) % (uint32_t)n);
}

static const char *note(struct document *d, const char *text)
{
    assert_true(d->n_facts < MAX_FACTS);
    d->facts[d->n_facts++] = (struct fact){ text, d->type <= TEXT ? d->page : 0 };
    return text;
}

/* Its number is the only one of its kind, so no other text can stand in for it. */
static const char *value(struct document *d)
{
    static const char *const forms[][2] = {
        { "-", " dB" },  { "+", "%" },   { "<", " bar" }, { "", ".05 Nm" }, { "", ",5 l" },
        { "3-", " mm" }, { "E-", "" },   { "", "V-" },    { "", "e-6" },    { "2*", "*4" },
        { "1/", " in" }, { "----", "" }, { "", "...9" },  { "", "" },
    };
    const char *const *form = forms[pick(COUNT_OF(forms))];
    return note(d, support_format("%s%zu%s", form[0], 10000 + d->n_facts, form[1]));
}

static const char *prose(struct document *d, int n_words)
{
    static const char *const words[] = {
        "the", "valve", "opens", "above", "and", "Seal", "at", "Note", "oil"
    };
    const char *line = words[pick(COUNT_OF(words))];
    for (int i = 1; i < n_words; i++)
        line = support_format("%s %s", line, pick(4) ? words[pick(COUNT_OF(words))] : value(d));
    return line;
}

static void put_line(struct document *d, const char *text, bool is_title)
{
    static const char *const ends[][4] = {
        [TEXT] = { "", "\n", "\n", "\n\n" },
        [MARKDOWN] = { "", "\n", "\n## ", "\n" },
        [HTML] = { "<p>", "\n", "<h2>", "</h2>" },
        [CSV] = { "\"", "\"\n", "\"", "\"\n" },
    };
    if (d->type == PDF)
        fputs(manuals_text(is_title ? "B 13" : "H 9", 50, d->y -= is_title ? 24 : 11 + 8 * !pick(5), text),
              d->file);
    else
        fprintf(d->file, "%s%s%s", ends[d->type][2 * is_title], text, ends[d->type][2 * is_title + 1]);
}

static void put_row(struct document *d, int n_columns, bool is_header, int ruling)
{
    static const char *const marks[][3] = {
        [TEXT] = { "", "\t", "\n" },
        [MARKDOWN] = { "| ", " | ", " |\n" },
        [HTML] = { "<tr><td>", "<td>", "\n" },
        [CSV] = { "\"", "\",\"", "\"\n" },
    };
    d->y -= 14;
    for (int column = 0; column < n_columns; column++) {
        const char *cell = !pick(6) ? "" : is_header ? prose(d, 1 + pick(2)) : value(d);
        double x = 50 + 100 * column;
        if (d->type != PDF) {
            fprintf(d->file, "%s%s%s", marks[d->type][column > 0], cell,
                    column + 1 == n_columns ? marks[d->type][2] : "");
            continue;
        }
        fputs(manuals_text(is_header ? "B 9" : "H 9", x + 3, d->y, cell), d->file);
        if (ruling > 0 && pick(8)) /* without it, the cell spans */
            fputs(manuals_rule(x, d->y - 4, x + 100, d->y - 4), d->file);
        if (ruling > 1 && pick(8))
            fputs(manuals_rule(x, d->y - 4, x, d->y + 10), d->file);
    }
}

static void put_table(struct document *d)
{
    int n_columns = 2 + pick(4), ruling = pick(4);
    fputs(d->type == HTML ? "<table>" : "\n", d->file);
    put_row(d, n_columns, pick(4), ruling);
    fputs(d->type == MARKDOWN ? "|---|---|\n" : "", d->file);
    for (int n_rows = pick(9); n_rows > 0; n_rows--)
        put_row(d, n_columns, false, ruling);
    fputs(d->type == HTML ? "</table>" : "\n", d->file);
}

static void put_block(struct document *d)
{
    int kind = pick(5);
    if (kind < 2) {
        put_table(d);
        return;
    }
    if (kind == 2)
        put_line(d, prose(d, 1 + pick(4)), true);
    for (int n_lines = 1 + pick(8); n_lines > 0; n_lines--) {
        put_line(d, prose(d, kind == 3 ? 5 : 1 + pick(10)), false);
        if (kind == 3 && d->type == PDF)
            fputs(manuals_text("H 9", 320, d->y, prose(d, 5)), d->file);
    }
}

static void put_page(struct document *d, const char *warning)
{
    d->y = 815;
    fputs(d->type == PDF ? "%\n" : "", d->file);
    put_line(d, note(d, warning), false);
    fputs("\n", d->file);
    d->y -= 20;
    for (int n_blocks = 1 + pick(4); n_blocks > 0; n_blocks--)
        put_block(d);
    d->y = 70;
    fputs("\n", d->file);
    put_line(d, note(d, support_format("Test at %d bar", d->page)),
             false); /* it counts up as a page number does */
    put_line(d, note(d, "Torque 9 Nm"), false);
    fputs(d->type <= TEXT ? "\f" : "", d->file);
}

static bool has_whole(const char *text, const char *fact)
{
    for (const char *at = text; (at = strstr(at, fact)); at++)
        if (!isdigit((unsigned char)at[-1]) && !strchr("-+<^", at[-1]) &&
            !isdigit((unsigned char)at[strlen(fact)]))
            return true;
    return false;
}

static void check_passages(const struct document *d, const char *source, unsigned first_seed)
{
    for (int page = 0; page <= N_PAGES; page++) {
        const char *text = manuals_sql(
            "one.db",
            support_format(
                "SELECT '', replace(text, char(10), ' ') FROM passages WHERE page = %d ORDER BY id", page));
        for (const struct fact *fact = d->facts; fact < d->facts + d->n_facts; fact++)
            if (fact->page == page && !has_whole(text, fact->text))
                fail_msg("seed %u, type %d: page %d lacks '%s': %s", first_seed, d->type, page, fact->text,
                         text);
        for (size_t n; *(text += strcspn(text, "0123456789")); text += n)
            if (n = strspn(text, "0123456789"), !memmem(source, strlen(source), text, n))
                fail_msg("seed %u, type %d: page %d has the new number %.*s", first_seed, d->type, page,
                         (int)n, text);
    }
}

static void check_document(enum type type, unsigned first_seed)
{
    static const char *const names[] = { "a.pdf", "a.txt", "a.md", "a.html", "a.csv" };
    static const char *const warnings[] = { "DANGER", "WARNING Hot surface", "Do not open", "Wear gloves." };
    static struct document d;
    char *source;
    size_t n_bytes;
    seed = first_seed;
    d = (struct document){ .type = type, .file = open_memstream(&source, &n_bytes) };
    const char *warning = warnings[pick(COUNT_OF(warnings))];
    for (d.page = 1; d.page <= N_PAGES; d.page++)
        put_page(&d, warning);
    fclose(d.file);
    if (type == PDF)
        manuals_write_pdf(names[type], source, "");
    else
        manuals_write(names[type], source);
    manuals_passages(names[type]);
    check_passages(&d, source, first_seed);
    free(source);
}

static void no_digit_sign_unit_or_warning_changes_or_vanishes(void **state)
{
    (void)state;
    const char *given = getenv("SLMD_TEST_SEED");
    unsigned first = given ? (unsigned)strtoul(given, NULL, 10) : 1;
    for (unsigned i = 0; i < N_DOCUMENTS; i++)
        for (enum type type = PDF; type <= CSV; type++)
            check_document(type, first + i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_digit_sign_unit_or_warning_changes_or_vanishes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
