/* libyaml's time grows with the square of the depth and of the number of anchors, and it copies a %TAG's
 * prefix into every node. Its events, read one by one, show all three before they cost anything. */
#include "daemon/config/shape.h"

#include <stdbool.h>
#include <yaml.h>

#define MAX_ANCHORS 1024

struct shape {
    int depth, n_anchors;
};

static int follow(struct shape *shape, const yaml_event_t *event, struct error *err)
{
    switch (event->type) {
    case YAML_DOCUMENT_START_EVENT:
        if (event->data.document_start.tag_directives.start != event->data.document_start.tag_directives.end)
            return error_set(err, ERR_UNSUPPORTED, "the directive %%TAG is not supported");
        break;
    case YAML_SCALAR_EVENT:
        shape->n_anchors += event->data.scalar.anchor != NULL;
        break;
    case YAML_SEQUENCE_START_EVENT:
        shape->n_anchors += event->data.sequence_start.anchor != NULL;
        shape->depth++;
        break;
    case YAML_MAPPING_START_EVENT:
        shape->n_anchors += event->data.mapping_start.anchor != NULL;
        shape->depth++;
        break;
    default:
        shape->depth -= event->type == YAML_SEQUENCE_END_EVENT || event->type == YAML_MAPPING_END_EVENT;
    }
    if (shape->depth > CONFIG_MAX_DEPTH)
        return error_set(err, ERR_INVALID, "nested more than %d deep", CONFIG_MAX_DEPTH);
    if (shape->n_anchors > MAX_ANCHORS)
        return error_set(err, ERR_INVALID, "more than %d anchors", MAX_ANCHORS);
    return 0;
}

int config_check_shape(const char *file, const char *text, size_t n_bytes, struct error *err)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return error_set(err, ERR_MEMORY, "out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, n_bytes);
    struct shape shape = { 0 };
    yaml_event_t event;
    int result = 0;
    while (result == 0 && yaml_parser_parse(&parser, &event) && event.type != YAML_STREAM_END_EVENT) {
        if (follow(&shape, &event, err))
            result = error_prefix(err, "%s:%zu", file, event.start_mark.line + 1);
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return result;
}
