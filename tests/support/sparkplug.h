/* The payloads that tools/verify/record_sparkplug.py had pysparkplug write. */
#ifndef TESTS_SUPPORT_SPARKPLUG_H
#define TESTS_SUPPORT_SPARKPLUG_H

#include "base/slice.h"

struct recorded_sparkplug {
    struct slice payload;
    const char *json; /* what went into it */
};

struct recorded_sparkplug sparkplug_recorded(const char *name);

#endif
