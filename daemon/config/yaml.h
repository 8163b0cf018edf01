/* A YAML text as a small tree. Errors have their line in err->line. */
#ifndef SLMD_CONFIG_YAML_H
#define SLMD_CONFIG_YAML_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define NO_BREAK_SPACE "\xc2\xa0"

/* The scalars come first. Their kinds are those of YAML 1.2. */
enum yaml_kind { NODE_NULL, NODE_BOOLEAN, NODE_INTEGER, NODE_REAL, NODE_STRING, NODE_LIST, NODE_MAP };

struct yaml_node {
    union {
        const char *text;              /* of a scalar, as it was typed */
        const struct yaml_node *first; /* of a list; or of a map, where each key is followed by its value */
    };
    const struct yaml_node *next;
    unsigned line;
    uint32_t json_bytes; /* about what it takes as JSON */
    uint8_t kind;
    uint8_t depth; /* of the lists and maps in it, itself included */
    bool is_plain; /* a scalar with no quotes and no tag */
    bool is_cut;   /* such a scalar, followed by a comment that starts with a digit: "Pump #3" */
};

#define FOR_EACH_KEY(key, map)                                                                               \
    for (const struct yaml_node *(key) = (map)->first; (key) && (key)->next; (key) = (key)->next->next)
/* error_set for a mistake at a node. */
#define yaml_refuse(node, err, ...)                                                                          \
    (error_format(err, ERR_INVALID, __VA_ARGS__), (err)->line = (node)->line, error_result())

struct yaml_tree {
    const struct yaml_node *root; /* NULL if the text is empty */
    struct yaml_block *blocks;
};

/* Reads one document in UTF-8 or UTF-16. Call yaml_tree_free whatever the outcome. */
int yaml_tree_parse(struct yaml_tree *tree, const char *text, size_t n_bytes, struct error *err);
void yaml_tree_free(struct yaml_tree *tree);

/* Of the values under a map's keys that begin so. Comments, quotes and layout do not change it. */
uint64_t yaml_digest(const struct yaml_node *map, const char *start);

/* For a scalar that stands for free text: fails if it is cut. */
int yaml_check_whole(const struct yaml_node *node, struct error *err);

#endif
