/* Follows $ref within a document. Nearly all are JSON Pointers. An anchor, or the URI of a subschema that has
 * an $id, is searched for each time, which takes no memory. */
#include "schema/references.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "schema/keywords.h"

#define MAX_URI_BYTES 512
#define MAX_SEGMENT_BYTES 512

/* NULL if the subschema has none that counts. */
static const char *id_of(const json_t *subschema, int draft)
{
    if (keywords_are_overridden(subschema, draft))
        return NULL;
    const json_t *id = json_object_get(subschema, "$id");
    return json_string_value(draft <= 4 && !id ? json_object_get(subschema, "id") : id);
}

void scope_enter(struct scope *scope, const json_t *subschema)
{
    const char *id = id_of(subschema, keywords_draft(scope->document));
    scope->resource = id && id[0] != '#' && id[0] != '\0' ? subschema : scope->resource;
}

/* --- JSON Pointers --- */

/* One character of a URI fragment. */
static char take_character(const char **cursor)
{
    const char *at = *cursor;
    if (at[0] != '%' || !isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
        return *(*cursor)++;
    *cursor += 3;
    return (char)strtol((char[]){ at[1], at[2], '\0' }, NULL, 16);
}

/* Follows the segment of a JSON Pointer that starts after *cursor's slash. */
static const json_t *descend(const json_t *parent, const char **cursor)
{
    char name[MAX_SEGMENT_BYTES];
    size_t n_bytes = 0;
    for (++*cursor; **cursor != '\0' && **cursor != '/'; n_bytes++) {
        if (n_bytes + 1 == sizeof name)
            return NULL;
        name[n_bytes] = take_character(cursor);
        if (name[n_bytes] == '~' && (**cursor == '0' || **cursor == '1'))
            name[n_bytes] = take_character(cursor) == '0' ? '~' : '/';
    }
    name[n_bytes] = '\0';
    if (json_is_array(parent) && n_bytes > 0 && strspn(name, "0123456789") == n_bytes)
        return json_array_get(parent, strtoul(name, NULL, 10));
    return json_object_get(parent, name);
}

static const json_t *follow_pointer(struct scope *scope, const char *pointer)
{
    const json_t *target = scope->resource;
    while (target && *pointer != '\0') {
        target = descend(target, &pointer);
        scope_enter(scope, target);
    }
    return target;
}

/* --- URIs and anchors --- */

/* Resolves a reference against the base in `uri`, as RFC 3986 does, and drops its fragment. */
static void join_uri(char uri[MAX_URI_BYTES], const char *reference)
{
    const char *slashes = strstr(uri, "//");
    size_t path = slashes ? slashes + 2 + strcspn(slashes + 2, "/") - uri : 0, n_kept = strlen(uri);
    if (reference[strcspn(reference, ":/#")] == ':')
        n_kept = 0;
    else if (reference[0] == '/')
        n_kept = reference[1] == '/' && slashes ? (size_t)(slashes - uri) : path;
    for (bool goes_up = !strchr("/#", reference[0]); goes_up; n_kept -= goes_up && n_kept > path + 1) {
        while (n_kept > path && uri[n_kept - 1] != '/')
            n_kept--;
        reference += strncmp(reference, "./", 2) == 0 ? 2 : 0;
        goes_up = strncmp(reference, "../", 3) == 0;
        reference += goes_up ? 3 : 0;
    }
    bool lacks_slash = slashes && n_kept == path && !strchr("/#", reference[0]);
    snprintf(uri + n_kept, MAX_URI_BYTES - n_kept, "%s%.*s", lacks_slash ? "/" : "",
             (int)strcspn(reference, "#"), reference);
}

struct search {
    /* What is wanted: this very subschema, else the resource of this URI, else this anchor. */
    const json_t *subschema;
    const char *uri, *anchor;
    const json_t *resource; /* that has the anchor; NULL to count the dynamic ones everywhere */
    size_t *n_steps, n_dynamic;
    const json_t *found;
    char found_uri[MAX_URI_BYTES];
};

struct place {
    struct search *search;
    struct scope scope;
    char uri[MAX_URI_BYTES];
};

static bool has_name(const json_t *subschema, const char *keyword, const char *name)
{
    const char *own = json_string_value(json_object_get(subschema, keyword));
    return own && strcmp(own, name) == 0;
}

static bool is_wanted(const struct place *place, const json_t *subschema, const char *id)
{
    struct search *search = place->search;
    if (!search->uri && !search->anchor)
        return subschema == search->subschema;
    if (search->uri)
        return subschema == place->scope.resource && strcmp(place->uri, search->uri) == 0;
    bool is_dynamic = search->anchor[0] == '\0' ? json_is_true(json_object_get(subschema, "$recursiveAnchor"))
                                                : has_name(subschema, "$dynamicAnchor", search->anchor);
    search->n_dynamic += is_dynamic;
    id = id ? id : json_string_value(json_object_get(subschema, "id"));
    const char *fragment = id ? strchr(id, '#') : NULL;
    return place->scope.resource == search->resource &&
           (is_dynamic || has_name(subschema, "$anchor", search->anchor) ||
            (fragment && strcmp(fragment + 1, search->anchor) == 0));
}

static bool visit(const json_t *subschema, void *outer)
{
    struct place place = *(struct place *)outer;
    const char *id = id_of(subschema, keywords_draft(place.scope.document));
    scope_enter(&place.scope, subschema);
    if (id)
        join_uri(place.uri, id);
    *place.search->n_steps += 1 + json_object_size(subschema);
    if (!is_wanted(&place, subschema, id))
        return *place.search->n_steps > KEYWORDS_MAX_STEPS ||
               keywords_visit_children(subschema, visit, &place);
    place.search->found = subschema;
    memcpy(place.search->found_uri, place.uri, MAX_URI_BYTES);
    return true;
}

static const json_t *find(const json_t *document, struct search *search)
{
    visit(document, &(struct place){ .search = search, .scope = { document, document } });
    return search->found;
}

static const json_t *find_resource(struct scope scope, const char *reference, size_t *n_steps)
{
    struct search base = { .subschema = scope.resource };
    base.n_steps = n_steps;
    find(scope.document, &base);
    join_uri(base.found_uri, reference);
    return find(scope.document, &(struct search){ .uri = base.found_uri, .n_steps = n_steps });
}

static const json_t *find_target(struct scope *scope, const char *reference, size_t *n_steps)
{
    const char *fragment = strchrnul(reference, '#');
    if (fragment > reference && !(scope->resource = find_resource(*scope, reference, n_steps)))
        return NULL;
    fragment += *fragment == '#';
    if (*fragment == '\0' || *fragment == '/')
        return follow_pointer(scope, fragment);
    return find(scope->document,
                &(struct search){ .anchor = fragment, .resource = scope->resource, .n_steps = n_steps });
}

/* A dynamic reference is a plain one while there is no second anchor for it to choose. */
static bool has_choice(const json_t *document, const char *reference, size_t *n_steps)
{
    const char *fragment = strchr(reference, '#');
    struct search search = { .anchor = fragment ? fragment + 1 : "" };
    search.n_steps = n_steps;
    find(document, &search);
    return search.n_dynamic > 1;
}

int scope_follow(struct scope *scope, const char *keyword, const char *reference, const json_t **target,
                 size_t *n_steps, struct error *err)
{
    if (strcmp(keyword, "$ref") != 0 && has_choice(scope->document, reference, n_steps))
        return error_set(err, ERR_INVALID, "\"%s\" is not supported with more than one anchor of its name",
                         keyword);
    *target = find_target(scope, reference, n_steps);
    /* Generators put an id on every subschema, and still mean the whole document. */
    if (!*target && reference[0] == '#') {
        scope->resource = scope->document;
        *target = find_target(scope, reference, n_steps);
    }
    if (*n_steps > KEYWORDS_MAX_STEPS)
        return error_set(err, ERR_INVALID,
                         "it is too large: it needs more than %d steps to find its anchors and ids",
                         KEYWORDS_MAX_STEPS);
    if (*target)
        return 0;
    if (reference[0] != '#')
        return error_set(err, ERR_INVALID, "a %s must be local, such as \"#/$defs/name\", not \"%s\"",
                         keyword, reference);
    return error_set(err, ERR_INVALID, "the %s \"%s\" leads nowhere", keyword, reference);
}
