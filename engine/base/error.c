/* Formatting of errors. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_format(struct error *err, enum error_code code, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    vsnprintf(err->text, sizeof err->text, fmt, args);
    va_end(args);
    err->code = code;
    err->key[0] = '\0';
    err->key_is_prefix = false;
    err->line = 0;
}

void error_format_prefix(struct error *err, const char *fmt, ...)
{
    char text[2 * sizeof err->text + 2];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof err->text, fmt, args);
    va_end(args);
    stpcpy(stpcpy(text + strlen(text), ": "), err->text);
    snprintf(err->text, sizeof err->text, "%.*s", (int)sizeof err->text - 1, text);
    err->key_is_prefix = false;
}

void error_record_key(struct error *err, const char *key, bool as_prefix)
{
    if (as_prefix)
        error_format_prefix(err, "%s", key);
    snprintf(err->key, sizeof err->key, "%s", key);
    err->key_is_prefix = as_prefix;
}

void error_drop_key_prefix(struct error *err)
{
    const char *cause = err->text + (err->key_is_prefix ? strlen(err->key) + 2 : 0);
    memmove(err->text, cause, strlen(cause) + 1);
    err->key_is_prefix = false;
}
