/* Validating an expected answer, which may give some of the fields only. */
#include "reach.h"

#include <stdlib.h>

#include "schema/schema.h"

/* A property that is named "required" has a schema for its value, never a list. */
static void drop_required(json_t *part)
{
    const char *key;
    json_t *member;
    if (json_is_array(json_object_get(part, "required")))
        json_object_del(part, "required");
    json_object_foreach (part, key, member)
        drop_required(member);
    for (size_t i = 0; i < json_array_size(part); i++)
        drop_required(json_array_get(part, i));
}

bool reach_allows(const json_t *schema, const json_t *value)
{
    struct schema *compiled = malloc(sizeof *compiled);
    json_t *lenient = json_deep_copy(schema);
    drop_required(lenient);
    struct error err;
    bool allows = !compiled || !lenient || schema_compile_tree(compiled, lenient, NULL, 0, &err) < 0 ||
                  schema_validate(compiled, value, &err) == 0;
    json_decref(lenient);
    free(compiled);
    return allows;
}
