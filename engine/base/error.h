/* A failure as a code for the program and a sentence for the person. Whoever detects it describes it,
 * callers may add where it happened, and only a program's top level prints it. */
#ifndef SLM_BASE_ERROR_H
#define SLM_BASE_ERROR_H

#include <stdbool.h>

enum error_code {
    ERR_NONE,
    ERR_INVALID,     /* malformed input */
    ERR_UNSUPPORTED, /* well formed, but not something we run */
    ERR_MEMORY,      /* an allocation failed */
    ERR_IO,
    ERR_SETTING, /* an option that cannot work with this model */
    ERR_LIMIT,   /* the memory plan exceeds the limit */
    ERR_CONTEXT, /* a prompt is longer than the context */
    ERR_BUSY,    /* no room now; there will be when running work ends */
};

struct error {
    enum error_code code;
    char text[512];
    char key[48];       /* the setting, option or field of a request that is to blame, or empty */
    bool key_is_prefix; /* the text starts with "<key>: " */
    unsigned line;      /* of the file that is to blame, or 0 */
};

void error_format(struct error *err, enum error_code code, const char *fmt, ...)
    __attribute__((format(printf, 3, 4)));
void error_format_prefix(struct error *err, const char *fmt, ...) __attribute__((format(printf, 2, 3)));
void error_record_key(struct error *err, const char *key, bool as_prefix);
/* For a caller that knows the key by a longer name. */
void error_drop_key_prefix(struct error *err);

/* All yield -1, so that failing takes one statement; as macros, static analysis sees that too. */
#define error_set(err, code, ...) (error_format(err, code, __VA_ARGS__), error_result())
/* Puts "<formatted>: " before the text and keeps the rest. */
#define error_prefix(err, ...) (error_format_prefix(err, __VA_ARGS__), error_result())
/* Records the key, and puts "<key>: " before the text. */
#define error_blame(err, key) (error_record_key(err, key, true), error_result())
/* Only records it, for a text that names the key in its own way. */
#define error_about(err, key) (error_record_key(err, key, false), error_result())
/* error_set, followed by either. */
#define error_set_blame(err, code, key, ...) (error_format(err, code, __VA_ARGS__), error_blame(err, key))
#define error_set_about(err, code, key, ...) (error_format(err, code, __VA_ARGS__), error_about(err, key))

static inline int error_result(void)
{
    return -1;
}

#endif
