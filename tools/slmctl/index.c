/* slmctl index: builds, changes, lists and searches the index of a task's documents. */
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/slmctl/cli.h"
#include "tools/slmctl/index/update.h"

struct request {
    const char *index_path, *encoding;
    bool list, remove, search, keep_going;
    uint32_t max_passages;
    char **operands;
    size_t n_operands;
};

static void print_entry(const char *verb, const struct entry *entry)
{
    printf("%s%s: ", verb, entry->name);
    if (entry->n_pages)
        printf("%u page%s, ", entry->n_pages, entry->n_pages == 1 ? "" : "s");
    printf("%u passage%s, from %s\n", entry->n_passages, entry->n_passages == 1 ? "" : "s", entry->path);
}

static int list_documents(const struct request *request, struct error *err)
{
    struct catalog catalog = { 0 };
    sqlite3 *db;
    if (database_open(&db, request->index_path, err) < 0)
        return -1;
    int status = catalog_load(&catalog, db, err) < 0 ? error_prefix(err, "%s", request->index_path) : 0;
    for (size_t i = 0; status == 0 && i < catalog.n_entries; i++)
        print_entry("", &catalog.entries[i]);
    catalog_free(&catalog);
    sqlite3_close(db);
    return status;
}

static void print_passages(const struct passage *passages, int n_passages)
{
    json_t *sources = json_array();
    for (const struct passage *p = passages; p < passages + n_passages; p++)
        json_array_append_new(sources, json_pack("{s:s, s:o*, s:s*, s:s}", "document", p->document, "page",
                                                 p->page ? json_integer(p->page) : NULL, "section",
                                                 p->section[0] ? p->section : NULL, "text", p->text));
    json_dumpf(sources, stdout, 0);
    putchar('\n');
    json_decref(sources);
}

static int search_documents(const struct request *request, struct error *err)
{
    struct documents *documents;
    struct passage passages[DOCUMENTS_MAX_PASSAGES];
    int n_found = documents_open(&documents, request->index_path, err);
    for (size_t i = 0; n_found >= 0 && i < request->n_operands; i++) {
        const char *question = request->operands[i];
        n_found =
            documents_search(documents, question, strlen(question), passages, request->max_passages, err);
        if (n_found >= 0)
            print_passages(passages, n_found);
    }
    documents_close(documents);
    return n_found < 0 ? -1 : 0;
}

static int require_text(const struct outline *outline, struct error *err)
{
    for (size_t i = 0; i < outline->n_lines; i++)
        if (outline->lines[i].kind != LINE_BLANK && outline->lines[i].kind != LINE_FURNITURE)
            return 0;
    return error_set(err, ERR_INVALID, "the file has no text");
}

/* A document that cannot be read is reported and counted, so that one run names them all. */
static int add_document(struct update *update, const char *given, const char *encoding, size_t *n_unreadable,
                        struct error *err)
{
    struct manual manual = { 0 };
    struct outline outline = { 0 };
    char *path = catalog_absolute_path(given);
    int status = 0;
    if (!path)
        error_format(err, ERR_IO, "%s", strerror(errno));
    if (!path || manual_read(&manual, path, encoding, err) < 0 || outline_read(&outline, &manual, err) < 0 ||
        require_text(&outline, err) < 0) {
        fprintf(stderr, "slmctl: %s: %s\n", given, err->text);
        ++*n_unreadable;
    } else {
        if (manual.warning[0])
            fprintf(stderr, "slmctl: warning: %s: %s\n", given, manual.warning);
        status = update_add(update, path, &outline, manual.has_pages, err);
    }
    free(outline.lines);
    free(manual.text);
    free(path);
    return status;
}

static int add_documents(struct update *update, const struct request *request, struct error *err)
{
    size_t n_unreadable = 0;
    for (size_t i = 0; i < request->n_operands; i++)
        if (add_document(update, request->operands[i], request->encoding, &n_unreadable, err) < 0)
            return -1;
    if (n_unreadable == request->n_operands)
        return error_set(err, ERR_INVALID, "nothing was written to %s", request->index_path);
    if (n_unreadable > 0 && !request->keep_going)
        return error_set(err, ERR_INVALID, "nothing was written to %s; --keep-going indexes what can be read",
                         request->index_path);
    return 0;
}

static int remove_documents(struct update *update, const struct request *request, struct error *err)
{
    if (!update->old)
        return error_set(err, ERR_IO, "there is no index at %s", request->index_path);
    for (size_t i = 0; i < request->n_operands; i++) {
        struct entry *entry = catalog_find(&update->catalog, request->operands[i], err);
        if (!entry)
            return -1;
        entry->state = ENTRY_REMOVED;
    }
    return 0;
}

static void print_changes(const struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->n_entries; i++) {
        const struct entry *entry = &catalog->entries[i];
        if (entry->state != ENTRY_KEPT)
            print_entry(entry->state == ENTRY_REMOVED ? "removed "
                        : entry->id                   ? "replaced "
                                                      : "added ",
                        entry);
        if (entry->state == ENTRY_READ && !entry->id && strchr(entry->name, '/'))
            fprintf(stderr,
                    "slmctl: warning: %s shares its file name with another document, and both are kept; "
                    "--remove drops one that is out of date\n",
                    entry->name);
    }
}

static int change_index(const struct request *request, struct error *err)
{
    struct update update;
    int status = update_begin(&update, request->index_path, err);
    if (status == 0)
        status =
            request->remove ? remove_documents(&update, request, err) : add_documents(&update, request, err);
    if (status == 0)
        status = update_commit(&update, err);
    if (status == 0)
        print_changes(&update.catalog);
    update_end(&update);
    return status;
}

/* Returns an exit status, having said what is wrong. */
static int check_usage(const struct request *request)
{
    if (request->list + request->remove + request->search > 1)
        return cli_usage_error("give only one of --list, --remove and --search");
    if (request->list && request->n_operands > 0)
        return cli_usage_error("--list takes no argument");
    if (!request->list && request->n_operands == 0)
        return cli_usage_error("name at least one %s", request->search ? "question" : "document");
    if (!request->index_path[0])
        return cli_usage_error("--output needs the name of a file");
    if (request->encoding && !manual_knows_encoding(request->encoding))
        return cli_usage_error("unknown encoding '%s'; 'iconv -l' lists them", request->encoding);
    return EXIT_SUCCESS;
}

int index_main(int argc, char **argv)
{
    struct request request = { .max_passages = 3 };
    const struct cli_option options[] = {
        { 'o', "output", CLI_STRING, &request.index_path, "FILE", "the index", .required = true },
        { 0, "encoding", CLI_STRING, &request.encoding, "NAME",
          .help = "of text files that are neither Unicode nor Windows-1252, as iconv names it" },
        { 'k', "keep-going", CLI_FLAG, &request.keep_going,
          .help = "leave out documents that cannot be read" },
        { 0, "remove", CLI_FLAG, &request.remove, .help = "remove the documents, given by name or path" },
        { 0, "list", CLI_FLAG, &request.list, .help = "show the documents in the index" },
        { 0, "search", CLI_FLAG, &request.search,
          .help = "take each argument as a question, and print its sources as a line of JSON" },
        { 'n', "max-passages", CLI_U32, &request.max_passages, "N", "for --search (3)", .min = 1,
          .max = DOCUMENTS_MAX_PASSAGES },
    };
    const struct cli_syntax syntax = {
        .synopsis = "index -o FILE [OPTION]... DOCUMENT...",
        .about =
            "Add text, Markdown and PDF files to the index that a task's `documents` names, creating it if\n"
            "need be. A document that is there already is replaced, and the others stay. The change is\n"
            "atomic, and a running daemon uses it from its next request on.",
        .options = options,
        .n_options = COUNT_OF(options),
        .max_operands = INT_MAX,
    };
    int first = cli_parse(&syntax, argc, argv);
    request.operands = argv + first;
    request.n_operands = (size_t)(argc - first);
    int status = check_usage(&request);
    if (status != EXIT_SUCCESS)
        return status;

    struct error err;
    status = request.list     ? list_documents(&request, &err)
             : request.search ? search_documents(&request, &err)
                              : change_index(&request, &err);
    return status < 0 ? cli_fail(&err) : EXIT_SUCCESS;
}
