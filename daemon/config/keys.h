/* The table of configuration keys, as the file reader sees it. */
#ifndef SLMD_CONFIG_KEYS_H
#define SLMD_CONFIG_KEYS_H

#include "daemon/config/config.h"
#include "daemon/config/field.h"

#define KEY_MAX_NAME 96

struct key {
    size_t index;            /* into config.lines */
    char name[KEY_MAX_NAME]; /* in full: "mqtt.tls.ca_file" */
    const struct field *field;
    size_t offset; /* into struct config */
};

size_t key_count(void);
struct key key_at(size_t index);

/* The errors of the three below leave the place and the key for the caller to add. */

/* Fails for an unknown key, naming the nearest known one. */
int key_find(struct key *key, const char *name, struct error *err);
/* Sets the value, or adds it to a list. A relative path is taken from beside the file, if there is one. */
int key_store(struct config *config, const struct field *field, void *target, const char *value,
              const char *file, struct error *err);
/* The defaults, which are all that a zeroed configuration holds afterwards. */
int key_set_defaults(struct config *config, struct error *err);

/* Small for a misspelling, for a shortened name, and for the right name in the wrong section. */
size_t key_distance(const char *name, const char *known);
/* A field's check: the text is one topic level. */
int key_check_level(const char *text, struct error *err);

/* A formatted string that lives until config_free; NULL if there is no memory. */
const char *config_keep(struct config *config, const char *fmt, ...) __attribute__((format(printf, 2, 3)));

#endif
