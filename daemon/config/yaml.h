/* From the nodes of a YAML document to the values of fields. */
#ifndef SLMD_CONFIG_YAML_H
#define SLMD_CONFIG_YAML_H

#include <yaml.h>

#include "daemon/config/keys.h"

struct reader {
    struct config *config;
    const struct config *running; /* or NULL; see config_reload */
    yaml_document_t document;
    const yaml_node_t *tasks; /* read last, since they build on the rest */
    size_t fault_line;        /* of a mistake inside a value, or 0 */
    struct error *err;
};

size_t node_line(const yaml_node_t *node);
/* Of a scalar. */
const char *node_text(const yaml_node_t *node);
bool node_is_null(const yaml_node_t *node);

/* The key of a pair; NULL, with an error that names the line, if it is no scalar. */
const yaml_node_t *reader_label(struct reader *r, const yaml_node_pair_t *pair);
/* Sets *target, unless the value is null. The error leaves the place and the key for reader_blame to add. */
int reader_value(struct reader *r, const struct field *field, void *target, const yaml_node_t *node);
/* Puts "file:line: name: " before the error. Yields -1. */
int reader_blame(struct reader *r, const yaml_node_t *label, const char *name);

#endif
