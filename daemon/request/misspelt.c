/* Walking the parts of a schema for unknown keywords. */
#include "daemon/request/misspelt.h"

#include "base/util.h"
#include "schema/keywords.h"

#define MAX_DEPTH 64 /* the engine has not yet refused a schema for its depth */

static void walk(const json_t *part, int depth, struct warnings *warnings)
{
    static const char *const groups[] = { "properties", "$defs", "definitions", "anyOf" };
    if (!json_is_object(part) || depth == MAX_DEPTH)
        return;
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)part, key, member) {
        if (!keywords_is_known(key))
            warnings_add(warnings, "unknown schema keyword: %s", key);
    }
    walk(json_object_get(part, "items"), depth + 1, warnings);
    walk(json_object_get(part, "additionalProperties"), depth + 1, warnings);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        json_t *group = json_object_get(part, groups[i]);
        json_object_foreach (group, key, member)
            walk(member, depth + 1, warnings);
        for (size_t j = 0; j < json_array_size(group); j++)
            walk(json_array_get(group, j), depth + 1, warnings);
    }
}

void misspelt_warn(const json_t *schema, struct warnings *warnings)
{
    walk(schema, 0, warnings);
}
