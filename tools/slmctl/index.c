/* slmctl index: builds, changes, lists and searches the index of a task's documents. */
#include <errno.h>
#include <fts.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/util.h"
#include "daemon/request/result.h"
#include "tools/slmctl/alloc.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/index/manual.h"
#include "tools/slmctl/index/update.h"

#define MAX_NAMED_OTHERS 10

struct arguments {
    const char *index_path, *encoding, *document, *same_name;
    struct index_models models;
    bool list, remove, search, keep_going;
    uint32_t max_passages;
    char **operands;
    size_t n_operands;
};

/* The rows hold a verb, a name, the numbers of pages and passages, and a path. */
static int print_documents(sqlite3 *db, const char *sql, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(db, sql, &row, err) < 0)
        return -1;
    while (sqlite3_step(row) == SQLITE_ROW) {
        const char *verb = database_text(row, 0), *name = database_text(row, 1);
        int n_pages = sqlite3_column_int(row, 2), n_passages = sqlite3_column_int(row, 3);
        fputs(verb, stdout);
        cli_put_name(name, stdout);
        fputs(": ", stdout);
        if (n_pages)
            printf("%d page%s, ", n_pages, n_pages == 1 ? "" : "s");
        printf("%d passage%s, from ", n_passages, n_passages == 1 ? "" : "s");
        cli_put_name(database_text(row, 4), stdout);
        putchar('\n');
    }
    return sqlite3_finalize(row) == SQLITE_OK ? 0 : database_fail(db, err);
}

static int print_models(sqlite3 *db, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(db, "SELECT role || ': ' || name || ', from ' || path FROM models ORDER BY role",
                         &row, err) < 0)
        return -1;
    while (sqlite3_step(row) == SQLITE_ROW) {
        cli_put_name(database_text(row, 0), stdout);
        putchar('\n');
    }
    return sqlite3_finalize(row) == SQLITE_OK ? 0 : database_fail(db, err);
}

static int list_documents(const char *path, struct error *err)
{
    const char *sql =
        "SELECT '', name, pages, (SELECT count(*) FROM passages WHERE document = documents.id), path"
        " FROM documents ORDER BY path";
    sqlite3 *db;
    int version = database_open(&db, path, err);
    if (version < 0)
        return -1;
    bool failed = print_documents(db, sql, err) < 0 || (version > 1 && print_models(db, err) < 0);
    int status = failed ? error_prefix(err, "%s", path) : 0;
    sqlite3_close(db);
    return status;
}

static int print_sources(struct documents *documents, const struct arguments *arguments, const char *text,
                         struct error *err)
{
    struct passage passages[DOCUMENTS_MAX_PASSAGES];
    const struct question question = { slice_of(text), arguments->document };
    int n_found = documents_search(documents, &question, passages, arguments->max_passages, err);
    if (n_found < 0)
        return error_prefix(err, "%s", arguments->index_path);
    if (n_found == 0)
        cli_remark("no sources: %s", err->text);
    else if (passages[0].is_weak)
        cli_remark("doubtful: " DOCUMENTS_WEAK_WARNING);
    json_t *sources =
        n_found ? result_sources(&(struct request){ .passages = passages, .n_passages = (size_t)n_found })
                : json_array();
    cli_print_json(sources, RESULT_JSON_FLAGS);
    json_decref(sources);
    return 0;
}

static int search_documents(struct arguments *arguments, struct error *err)
{
    struct documents *documents = NULL;
    int status = vectors_load_models(&arguments->models, arguments->index_path, true, err);
    if (status == 0)
        status = documents_open(&documents, arguments->index_path, arguments->models.loaded, err);
    if (status == 0 && arguments->models.encoder[0] && !documents_have_vectors(documents))
        status = error_set(err, ERR_INVALID, "%s has no vectors; give --encoder without --search to add them",
                           arguments->index_path);
    for (size_t i = 0; status == 0 && i < arguments->n_operands; i++)
        status = print_sources(documents, arguments, arguments->operands[i], err);
    documents_close(documents);
    return status;
}

struct tally {
    size_t n_read, n_unreadable;
};

/* A document that cannot be read is reported and counted, so that one run names them all. */
static int add_document(struct update *update, const char *given, const char *encoding, struct tally *tally,
                        struct error *err)
{
    struct outline outline = { 0 };
    char path[PATH_MAX];
    if (cli_progress_is_due())
        cli_remark("reading %s", given);
    bool is_found = update_absolute_path(path, given);
    int status = 0;
    if (!is_found)
        error_format(err, ERR_IO, "%s", strerror(errno));
    if (!is_found || manual_read(&outline, path, encoding, err) < 0) {
        cli_remark("slmctl: %s: %s", given, err->text);
        tally->n_unreadable++;
    } else {
        if (outline.warning[0])
            cli_remark("slmctl: warning: %s: %s", given, outline.warning);
        status = update_add(update, path, &outline, outline.has_pages, err);
        tally->n_read++;
    }
    outline_free(&outline);
    return status;
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* A directory gives the documents in it and below it, but for hidden ones. Links to directories within it are
 * not followed. */
static int add_operand(struct update *update, char *given, const char *encoding, struct tally *tally,
                       struct error *err)
{
    struct stat file;
    if (stat(given, &file) < 0 || !S_ISDIR(file.st_mode))
        return add_document(update, given, encoding, tally, err);
    FTS *tree = alloc_check(
        fts_open((char *[]){ given, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, compare_names));
    size_t n_before = tally->n_read + tally->n_unreadable, n_others = 0;
    int status = 0;
    for (FTSENT *entry; status == 0 && (entry = fts_read(tree));) {
        if (entry->fts_level > 0 && entry->fts_name[0] == '.') {
            fts_set(tree, entry, FTS_SKIP);
        } else if (entry->fts_errno) {
            cli_remark("slmctl: %s: %s", entry->fts_path, strerror(entry->fts_errno));
            tally->n_unreadable++;
        } else if (entry->fts_info != FTS_D && entry->fts_info != FTS_DP) {
            if (manual_knows_extension(entry->fts_name))
                status = add_document(update, entry->fts_path, encoding, tally, err);
            else if (n_others++ < MAX_NAMED_OTHERS)
                cli_remark("slmctl: leaving out %s, which is not named as PDF, HTML, Markdown, CSV or text",
                           entry->fts_path);
        }
    }
    fts_close(tree);
    if (n_others > MAX_NAMED_OTHERS)
        cli_remark("slmctl: leaving out %zu more such files", n_others - MAX_NAMED_OTHERS);
    if (tally->n_read + tally->n_unreadable == n_before) {
        cli_remark("slmctl: %s: this directory has no documents", given);
        tally->n_unreadable++;
    }
    return status;
}

static int add_documents(struct update *update, const struct arguments *arguments, struct error *err)
{
    struct tally tally = { 0 };
    for (size_t i = 0; i < arguments->n_operands; i++)
        if (add_operand(update, arguments->operands[i], arguments->encoding, &tally, err) < 0)
            return -1;
    if (tally.n_read == 0)
        return error_set(err, ERR_INVALID, "nothing was written to %s", arguments->index_path);
    if (tally.n_unreadable > 0 && !arguments->keep_going)
        return error_set(err, ERR_INVALID, "nothing was written to %s; --keep-going indexes what can be read",
                         arguments->index_path);
    return 0;
}

static enum same_name read_same_name(const char *flag)
{
    return !flag || (strcmp(flag, "keep") != 0 && strcmp(flag, "replace") != 0) ? SAME_NAME_REFUSE
           : flag[0] == 'k'                                                     ? SAME_NAME_KEEP
                                                                                : SAME_NAME_REPLACE;
}

static int change_index(struct arguments *arguments, struct error *err)
{
    struct update update;
    int status = update_begin(&update, arguments->index_path, err);
    if (status == 0 && !update.old_version && arguments->n_operands == 0)
        status = error_set(err, ERR_IO, "there is no index at %s", arguments->index_path);
    if (status == 0)
        status = vectors_load_models(&arguments->models, update.old_version ? arguments->index_path : NULL,
                                     false, err);
    for (size_t i = 0; status == 0 && arguments->remove && i < arguments->n_operands; i++)
        status = update_remove(&update, arguments->operands[i], err);
    if (status == 0 && !arguments->remove && arguments->n_operands > 0)
        status = add_documents(&update, arguments, err);
    if (status == 0)
        status = update_commit(&update, read_same_name(arguments->same_name), &arguments->models, err);
    if (status == 0)
        status = print_documents(update.db, "SELECT * FROM changes", err);
    update_end(&update);
    return status;
}

/* Returns an exit status, having said what is wrong. */
static int check_usage(const struct arguments *arguments)
{
    if (arguments->list + arguments->remove + arguments->search > 1)
        return cli_usage_error("give only one of --list, --remove and --search");
    if (arguments->list && arguments->n_operands > 0)
        return cli_usage_error("--list takes no argument");
    bool sets_models =
        !arguments->search && (arguments->models.encoder_flag || arguments->models.reranker_flag);
    if (!arguments->list && !sets_models && arguments->n_operands == 0)
        return cli_usage_error("name at least one %s", arguments->search ? "question" : "document");
    if (arguments->document && !arguments->search)
        return cli_usage_error("--document is for --search");
    if (arguments->same_name && read_same_name(arguments->same_name) == SAME_NAME_REFUSE)
        return cli_usage_error("--same-name takes replace or keep");
    if (!arguments->index_path[0])
        return cli_usage_error("--output needs the name of a file");
    if (arguments->encoding && !manual_knows_encoding(arguments->encoding))
        return cli_usage_error("unknown encoding '%s'; 'iconv -l' lists them", arguments->encoding);
    return EXIT_SUCCESS;
}

int index_main(int argc, char **argv)
{
    struct arguments arguments = { .max_passages = 3 };
    const struct cli_option options[] = {
        { 'o', "output", CLI_STRING, &arguments.index_path, "FILE", "the index", .required = true },
        { 0, "encoding", CLI_STRING, &arguments.encoding, "NAME",
          .help = "of text files that are not UTF-8, as iconv names it: CP1252, GB18030..." },
        { 0, "encoder", CLI_STRING, &arguments.models.encoder_flag, "FILE",
          .help = "search by meaning too; the index remembers it, until you give 'none'" },
        { 0, "reranker", CLI_STRING, &arguments.models.reranker_flag, "FILE",
          .help = "the cross-encoder that orders the sources; remembered likewise" },
        { 't', "threads", CLI_U32, &arguments.models.n_threads, "N",
          "for those (default: the physical cores)", .min = 1, .max = ENCODER_MAX_THREADS },
        { 0, "same-name", CLI_STRING, &arguments.same_name, "WHAT",
          .help = "'replace' or 'keep' a document of the same file name from another folder" },
        { 'k', "keep-going", CLI_FLAG, &arguments.keep_going,
          .help = "leave out documents that cannot be read" },
        { 0, "remove", CLI_FLAG, &arguments.remove, .help = "remove the documents, given by name or path" },
        { 0, "list", CLI_FLAG, &arguments.list, .help = "show the documents in the index" },
        { 0, "search", CLI_FLAG, &arguments.search,
          .help = "take each argument as a question, and print its sources as a line of JSON" },
        { 0, "document", CLI_STRING, &arguments.document, "NAME", .help = "for --search: only this one" },
        { 'n', "max-passages", CLI_U32, &arguments.max_passages, "N", "for --search (3)", .min = 1,
          .max = DOCUMENTS_MAX_PASSAGES },
    };
    const struct cli_syntax syntax = {
        .synopsis = "index -o FILE [OPTION]... DOCUMENT...",
        .about = "Add PDF, HTML, Markdown, CSV and text files, or directories of them, to the index that a "
                 "task's\n"
                 "`documents` names, creating it if need be. A document that is there already is replaced, "
                 "and the\n"
                 "others stay. The change is atomic, and a running daemon uses it from its next request on.",
        .options = options,
        .n_options = COUNT_OF(options),
        .max_operands = INT_MAX,
    };
    int first = cli_parse(&syntax, argc, argv);
    arguments.operands = argv + first;
    arguments.n_operands = (size_t)(argc - first);
    int status = check_usage(&arguments);
    if (status != EXIT_SUCCESS)
        return status;

    struct error err;
    status = arguments.list     ? list_documents(arguments.index_path, &err)
             : arguments.search ? search_documents(&arguments, &err)
                                : change_index(&arguments, &err);
    search_models_close(arguments.models.loaded);
    return status < 0 ? cli_fail(&err) : EXIT_SUCCESS;
}
