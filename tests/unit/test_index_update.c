/* How `slmctl index` changes an index, and what it leaves alone. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/manuals.h"

static const char *names_in(const char *index_name)
{
    return manuals_sql(index_name, "SELECT name FROM documents ORDER BY name");
}

static const char *checksum(const char *name)
{
    return support_run("cksum %s", support_scratch(name)).out;
}

static int write_documents(void **state)
{
    (void)state;
    manuals_write("belt.txt", "Tension the belt.");
    manuals_write("fan.txt", "Clean the fan.\fOil the hub.");
    return 0;
}

static void documents_are_added_replaced_listed_and_removed(void **state)
{
    (void)state;
    manuals_write("seal.txt", "The seal is rubber.");
    support_assert_contains(manuals_index("-o a.db seal.txt fan.txt ./seal.txt").out,
                            "added seal.txt: 1 passage,");
    manuals_write("seal.txt", "The seal is graphite.");
    const char *out = manuals_index(support_format("-o a.db belt.txt %s", support_scratch("seal.txt"))).out;
    support_assert_contains(out, "replaced seal.txt");
    support_assert_contains(out, "added belt.txt");
    assert_int_equal(manuals_search("a.db", "rubber").n_passages, 0);
    manuals_assert_finds("a.db", "seal", "graphite");
    assert_int_equal(manuals_assert_finds("a.db", "hub", "Oil").page, 2);
    support_assert_contains(manuals_index("-o a.db --list").out, "\nfan.txt: 2 pages, 2 passages, from /");
    out = manuals_index("-o a.db --search hub zebra").out;
    support_assert_contains(
        out, "[{\"document\": \"fan.txt\", \"page\": 2, \"text\": \"Oil the hub.\", \"score\": ");
    support_assert_contains(out, "}]\n[]\n");

    unlink(support_scratch("seal.txt"));
    manuals_assert_refused("-o a.db --remove seal.txt sael.txt", "no document named sael.txt");
    support_assert_contains(manuals_index("-o a.db --remove seal.txt ./belt.txt").out, "removed seal.txt");
    assert_string_equal(names_in("a.db"), "fan.txt\n");
    manuals_index("-o a.db --remove fan.txt");
    assert_int_equal(manuals_search("a.db", "fan").n_passages, 0);
    manuals_assert_refused("-o absent.db --remove fan.txt", "there is no index");
    manuals_assert_refused("-o absent.db --list", "cannot read absent.db");
}

static void two_documents_of_one_name_can_both_be_kept(void **state)
{
    (void)state;
    manuals_write("pump/manual.txt", "Prime the pump.");
    manuals_write("sump/manual.txt", "Drain the sump.");
    manuals_index("-o b.db pump/manual.txt");
    assert_string_equal(names_in("b.db"), "manual.txt\n");
    manuals_index("-o b.db --same-name keep sump/manual.txt");
    manuals_index("-o b.db sump/manual.txt");
    assert_string_equal(manuals_assert_finds("b.db", "prime", "pump").document, "pump/manual.txt");
    assert_string_equal(manuals_assert_finds("b.db", "drain", "sump").document, "sump/manual.txt");
    manuals_index("-o b.db --remove pump/manual.txt");
    assert_string_equal(manuals_assert_finds("b.db", "drain", "sump").document, "manual.txt");
}

static void a_revision_from_another_folder_never_joins_the_old_one(void **state)
{
    (void)state;
    manuals_write("2023/press.txt", "Set the valve to 60 bar.");
    manuals_write("2024/press.txt", "Set the valve to 45 bar.");
    manuals_write("2025/press.txt", "Set the valve to 40 bar.");
    manuals_index("-o r.db 2023/press.txt belt.txt");
    manuals_assert_refused("-o r.db 2024/press.txt",
                           "2023/press.txt, which is in the index; give --same-name");
    manuals_assert_finds("r.db", "valve", "60 bar");
    support_assert_contains(manuals_index("-o r.db --same-name replace 2024/press.txt").out,
                            "removed press.txt");
    assert_string_equal(names_in("r.db"), "belt.txt\npress.txt\n");
    manuals_assert_finds("r.db", "valve", "45 bar");

    manuals_index("-o r.db 2023/press.txt 2024/press.txt"); /* named together, so both are meant */
    manuals_assert_refused("-o r.db --same-name replace 2025/press.txt", "and of others");
}

static void odd_file_names_are_only_names(void **state)
{
    (void)state;
    manuals_write("\xD6l.txt", "Change the oil.");
    manuals_index("-o 'file:c?mode=memory' \xD6l.txt");
    support_assert_contains(manuals_index("-o 'file:c?mode=memory' --search oil").out,
                            "[{\"document\": \"?l.txt\", \"text\": \"Change the oil.\"");

    manuals_write("\033[2J\n\xC2\x9B.txt", "Bleed the brake.");
    support_assert_contains(manuals_index("-o c.db *2J*").out, "added ?[2J??.txt: 1 passage");
    assert_null(strpbrk(manuals_index("-o c.db --list").out, "\033\x9B"));
    support_assert_contains(manuals_index("-o c.db --search brake").out, "\\u001B[2J\\n\\u009B.txt");
    manuals_assert_refused("-o c.db \033[2K.txt", "?[2K.txt: No such file");
}

static void a_failed_update_changes_nothing(void **state)
{
    (void)state;
    manuals_index("-o d.db belt.txt");
    const char *before = checksum("d.db");
    manuals_assert_refused("-o d.db one.txt fan.txt two.txt",
                           "one.txt: No such file or directory\nslmctl: two.txt");
    struct support_result full =
        support_run("trap '' XFSZ; ulimit -f 8; %s index -o %s %s", support_program("slmctl"),
                    support_scratch("d.db"), support_scratch("fan.txt"));
    support_assert_contains(full.err, "cannot write");
    assert_int_equal(full.status, 1);
    assert_string_equal(checksum("d.db"), before);
    assert_string_equal(support_run("find %s -name '.slmctl*'", support_scratch("")).out, "");

    support_assert_contains(manuals_index("-o d.db --keep-going one.txt fan.txt").err, "one.txt");
    assert_string_equal(names_in("d.db"), "belt.txt\nfan.txt\n");
    manuals_assert_refused("-o nowhere/d.db fan.txt", "cannot write nowhere/d.db");
}

static void a_foreign_or_newer_file_is_never_overwritten(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "belt.txt", "is not a" },
        { "foreign.db", "foreign.db is another program's database" },
        { "newer.db", "newer.db has format version 99, from a newer release" },
        { "damaged.db", "damaged.db: the index is damaged" },
    };
    manuals_sql("foreign.db", "CREATE TABLE orders(id); PRAGMA user_version=1");
    manuals_index("-o newer.db belt.txt");
    manuals_sql("newer.db", "PRAGMA user_version=99");
    manuals_index("-o damaged.db belt.txt");
    manuals_sql("damaged.db", "DROP TABLE passages");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *before = checksum(cases[i][0]);
        manuals_assert_refused(support_format("-o %s fan.txt", cases[i][0]), cases[i][1]);
        manuals_assert_refused(support_format("-o %s --search fan", cases[i][0]), cases[i][1]);
        assert_string_equal(checksum(cases[i][0]), before);
    }
}

static void a_link_and_the_permissions_stay(void **state)
{
    (void)state;
    struct stat status;
    assert_int_equal(chmod(manuals_write("e.db", ""), 0640), 0);
    assert_int_equal(symlink("e.db", support_scratch("link.db")), 0);
    manuals_index("-o link.db belt.txt");
    manuals_index("-o link.db fan.txt");
    assert_string_equal(names_in("e.db"), "belt.txt\nfan.txt\n");
    assert_int_equal(stat(support_scratch("e.db"), &status), 0);
    assert_int_equal(status.st_mode & ACCESSPERMS, 0640);
}

/* The update waits for the lock that the shell holds, with its new file begun. */
static void an_interrupted_update_leaves_nothing(void **state)
{
    (void)state;
    const char *document = manuals_write("stopped/a.txt", "Text."), *directory = support_scratch("stopped");
    support_run("exec 9<%s; flock 9; %s index -o %s/i.db %s 9<&- & "
                "until [ $(ls -A %s | wc -l) = 2 ] || ! kill -0 $!; do sleep 0.01; done; kill $!; wait",
                directory, support_program("slmctl"), directory, document, directory);
    assert_string_equal(support_run("ls -A %s", directory).out, "a.txt\n");
}

static void simultaneous_updates_lose_nothing(void **state)
{
    (void)state;
    const char *commands = "";
    for (int i = 0; i < 6; i++)
        commands =
            support_format("%s%s index -o %s %s & ", commands, support_program("slmctl"),
                           support_scratch("f.db"), manuals_write(support_format("%d.txt", i), "Text."));
    support_run("%s wait", commands);
    assert_string_equal(names_in("f.db"), "0.txt\n1.txt\n2.txt\n3.txt\n4.txt\n5.txt\n");
}

static void wrong_usage_is_told_apart(void **state)
{
    (void)state;
    static const char *const arguments[] = {
        "belt.txt",
        "-o g.db",
        "-o '' belt.txt",
        "-o g.db --list belt.txt",
        "-o g.db --same-name both belt.txt",
        "-o g.db --document belt.txt belt.txt",
        "-o g.db --remove --search belt.txt",
    };
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        assert_int_equal(manuals_run(arguments[i]).status, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(documents_are_added_replaced_listed_and_removed),
        cmocka_unit_test(two_documents_of_one_name_can_both_be_kept),
        cmocka_unit_test(a_revision_from_another_folder_never_joins_the_old_one),
        cmocka_unit_test(odd_file_names_are_only_names),
        cmocka_unit_test(a_failed_update_changes_nothing),
        cmocka_unit_test(a_foreign_or_newer_file_is_never_overwritten),
        cmocka_unit_test(a_link_and_the_permissions_stay),
        cmocka_unit_test(an_interrupted_update_leaves_nothing),
        cmocka_unit_test(simultaneous_updates_lose_nothing),
        cmocka_unit_test(wrong_usage_is_told_apart),
    };
    return cmocka_run_group_tests(tests, write_documents, NULL);
}
