/* Schemas, tools and messages that are written in YAML, as JSON. */
#ifndef SLMD_CONFIG_YAML_JSON_H
#define SLMD_CONFIG_YAML_JSON_H

#include <jansson.h>

#include "daemon/config/yaml.h"

/* Keys keep their order. On failure there is nothing to release. */
int yaml_to_json(const struct yaml_node *node, bool is_data, json_t **out, struct error *err);

#endif
