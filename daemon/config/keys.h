/* Reading keys by a table of fields, for the top of the file and for a task alike. A table ends with a row
 * that has no name. Its names are in full: "mqtt.tls.ca_file". */
#ifndef SLMD_CONFIG_KEYS_H
#define SLMD_CONFIG_KEYS_H

#include <string.h>

#include "daemon/config/config.h"
#include "daemon/config/field.h"
#include "daemon/config/yaml.h"
#include "daemon/util/text.h"

/* What a map is read into. */
struct key_target {
    const struct field *table;
    void *base;         /* of the fields' offsets */
    unsigned *lines;    /* for each row, where the file sets it; 0 where it does not */
    const char *prefix; /* of the keys' names in an error */
};

/* Whether the text is one of the words, which are parted by spaces. */
bool is_word_of(const char *text, const char *words);

/* Adds a name to a list for a message, as far as there is room. */
static inline void list_append(char *list, size_t size, const char *name)
{
    size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}

/* A key with no value keeps its default. The error has its file, line and key. */
int keys_read(struct config *config, const struct key_target *target, const struct yaml_node *map,
              struct error *err);
/* Sets a key from text that is not in the file, or adds that to a list. The error blames the key. */
int key_set(struct config *config, const struct key_target *target, const char *name, const char *text,
            struct error *err);
/* NULL if the table has no such key. */
const struct field *key_find(const struct field *table, const char *name);
/* 0 if the table has no such key, or the file does not set it. */
unsigned key_line(const struct field *table, const unsigned *lines, const char *name);
/* A field's check: the text is one topic level. */
int key_check_level(const char *text, struct error *err);

/* Records the line, which may be 0, and puts "file:line: " before the error. Yields -1. */
int config_blame_line(const struct config *config, unsigned line, struct error *err);
/* Sets *target to a copy that lives until config_free. */
int config_keep(struct config *config, const char **target, const char *text, struct error *err);

#endif
