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

/* Errors and the warnings that it prints name the line. Call cases_free whatever the outcome. */
int cases_read(struct cases *cases, const char *path, const struct task *task, struct error *err);
void cases_free(struct cases *cases);

bool cases_is_right(const struct cases *cases, const struct test_case *item);
/* An object whose keys are the fields that can be counted apart, in order of appearance. */
json_t *cases_fields(const struct cases *cases);
/* `field` is NULL for whole answers. */
struct tally cases_tally(const struct cases *cases, const char *field);
/* Whether the text holds the phrase, in any case, and not just as part of a longer word or number. After a
 * final '*' the phrase's last word may go on. Both are valid UTF-8. */
bool phrase_is_in(const char *phrase, const char *text);

/* The outcome of cases that have been run. */
void summary_print(const struct cases *cases, const struct task *task, const struct engine_info *info);
/* On one line. */
void summary_print_json(const struct cases *cases, const struct task *task, const struct engine_info *info);

#endif
