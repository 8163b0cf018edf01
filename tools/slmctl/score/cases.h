/* A task's test cases: reading them, judging answers, and printing the outcome. */
#ifndef SLMCTL_SCORE_CASES_H
#define SLMCTL_SCORE_CASES_H

#include "daemon/config/task.h"

#define MAX_CASES 10000

enum case_kind { CASES_JSON, CASES_CALLS, CASES_TEXT };

/* An answer, and what is expected, is a JSON value: the parsed answer, a list of calls, or the text (which
 * must hold each of a list of texts). null stands for no_sources. */
struct test_case {
    size_t line;
    char *input;
    bool is_request; /* the input is a caller's whole request, and not a message for the task */
    char *element; /* the item of a task's `each`, as JSON, where slmctl history has split it off; or NULL */
    const char *topic; /* or NULL */
    json_t *object, *expected;
    /* From running it. */
    json_t *answer; /* NULL after an error */
    json_t *record; /* all that is known about the run */
    double total_ms, ttft_ms;
};

struct cases {
    enum case_kind kind;
    struct test_case *items;
    size_t n_items;
};

/* Of the cases that have a say about one field, or about the whole answer. */
struct tally {
    size_t n_cases, n_right;
    size_t n_commonest; /* right if the best of the expected answers were given every time */
};

/* JSON lines, or CSV. Errors and the warnings that it prints name the line. Call cases_free whatever the
 * outcome. */
int cases_read(struct cases *cases, const char *path, const struct task *task, struct error *err);
void cases_free(struct cases *cases);
/* The object that has a tool's or a call's name; NULL if there is none. */
const json_t *cases_tool_at(const json_t *tools, size_t index);
const json_t *cases_find_tool(const json_t *name, const json_t *tools);

/* Keeps the latest schema compiled. Zero it first, and free `compiled` afterwards. */
struct checker {
    const json_t *source;
    struct schema *compiled;
    bool is_usable;
};

/* The value may lack required fields. A schema that is NULL or does not compile allows all. */
bool checker_allows(struct checker *checker, const json_t *schema, const json_t *value);

/* A new reference to what a field stands for in an answer; for calls, that is the list of their names. */
json_t *cases_part(enum case_kind kind, json_t *answer, const char *field);
bool cases_satisfies(enum case_kind kind, const json_t *expected, const json_t *answer);
bool cases_is_right(const struct cases *cases, const struct test_case *item);
/* An object whose keys are the fields that can be counted apart, in order of appearance. */
json_t *cases_fields(const struct cases *cases);
/* `field` is NULL for whole answers. */
struct tally cases_tally(const struct cases *cases, const char *field);
/* Whether the text holds the phrase, in any case, and not just as part of a longer word or number. After a
 * final '*' the phrase's last word may go on. Both are valid UTF-8. */
bool phrase_is_in(const char *phrase, const char *text);

/* All the figures of cases that have been run. `earlier` is NULL, or from statistics_read_run. */
json_t *summary_make(const struct cases *cases, const struct task *task, const struct engine_info *info,
                     const json_t *earlier);
/* The misses, and the figures as tables. */
void summary_print(const struct cases *cases, const json_t *summary);

#endif
