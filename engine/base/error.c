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
}

void error_format_prefix(struct error *err, const char *fmt, ...)
{
    char place[sizeof err->text], cause[sizeof err->text];
    va_list args;
    va_start(args, fmt);
    vsnprintf(place, sizeof place, fmt, args);
    va_end(args);
    memcpy(cause, err->text, sizeof cause);
    error_format(err, err->code, "%s: %s", place, cause);
}
