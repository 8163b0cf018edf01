/* Finding a key in its table, advice for one that is not there, and how a text becomes a key's value. */
#include "daemon/config/keys.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/spelling.h"
#include "base/util.h"
#include "daemon/config/yaml_json.h"
#include "daemon/mqtt/topic.h"
#include "daemon/mqtt/url.h"
#include "daemon/util/units.h"

#define KEY_MAX_NAME 128

bool is_word_of(const char *text, const char *words)
{
    for (size_t n; (n = strcspn(words, " ")) > 0; words += n + (words[n] == ' ')) {
        if (strncmp(text, words, n) == 0 && text[n] == '\0')
            return true;
    }
    return false;
}

int config_blame_line(const struct config *config, unsigned line, struct error *err)
{
    err->line = line;
    return line ? error_prefix(err, "%s:%u", config->file, line) : error_prefix(err, "%s", config->file);
}

static int keep_value(struct config *config, json_t *value, struct error *err)
{
    return json_array_append_new(config->values, value) ? error_set(err, ERR_MEMORY, "out of memory") : 0;
}

int config_keep(struct config *config, const char **target, const char *text, struct error *err)
{
    json_t *copy = json_string_nocheck(text); /* a path need not be UTF-8 */
    *target = json_string_value(copy);
    return keep_value(config, copy, err);
}

int key_check_level(const char *text, struct error *err)
{
    const char *fault = topic_level_fault(text, strlen(text));
    return fault ? error_set(err, ERR_INVALID, "must be usable as one topic level, but %s", fault) : 0;
}

const struct field *key_find(const struct field *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name ? table : NULL;
}

unsigned key_line(const struct field *table, const unsigned *lines, const char *name)
{
    const struct field *field = key_find(table, name);
    return field ? lines[field - table] : 0;
}

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool is_in_same_section(const char *a, const char *b)
{
    size_t n_bytes = (size_t)(last_part(a) - a);
    return n_bytes == (size_t)(last_part(b) - b) && strncmp(a, b, n_bytes) == 0;
}

/* Small for a misspelling, for a shortened name, for another program's name, and for the right name in the
 * wrong section. SIZE_MAX if the two have nothing in common. */
static size_t key_distance(const char *name, const struct field *known)
{
    const char *part = last_part(name), *known_part = last_part(known->name);
    size_t distance = spelling_distance(part, known_part);
    if (known->other_names && is_word_of(part, known->other_names))
        distance = 0;
    else if (strlen(part) >= 3 && (strstr(known_part, part) || strstr(part, known_part)))
        distance = min_size(distance, 2);
    else if (distance > (strlen(part) + 1) / 3)
        return SIZE_MAX;
    return is_in_same_section(name, known->name) ? 2 * distance : 3 * distance + 1;
}

static int refuse_unknown(const struct field *table, const char *name, struct error *err)
{
    const struct field *nearest = NULL;
    size_t least = SIZE_MAX;
    char names[384] = "";
    for (const struct field *field = table; field->name; field++) {
        if (field->type == FIELD_REFUSED)
            continue;
        if (key_distance(name, field) < least) {
            least = key_distance(name, field);
            nearest = field;
        }
        if (is_in_same_section(name, field->name))
            list_append(names, sizeof names, last_part(field->name));
    }
    if (!nearest)
        return error_set(err, ERR_INVALID, "unknown key%s%s", *names ? "; the keys here are " : "", names);
    return error_set(err, ERR_INVALID, "unknown key; the nearest known key is %s%s%s", nearest->name,
                     nearest->advice ? ", " : "", nearest->advice ? nearest->advice : "");
}

static int refuse_text(const struct field *field, const char *expected, const char *text, struct error *err)
{
    return error_set(err, ERR_INVALID, "must be %s%s, not '%.40s'", field->automatic ? "auto or " : "",
                     expected, text);
}

static int set_choice(const struct field *field, void *target, const char *text, struct error *err)
{
    static const struct choices flags = {
        "true or false",
        { { "true", 1 }, { "yes", 1 }, { "on", 1 }, { "false", 0 }, { "no", 0 }, { "off", 0 } }
    };
    const struct choices *choices = field->type == FIELD_FLAG ? &flags : field->choices;
    const struct choice *choice = choices->items;
    while (choice->name && strcasecmp(text, choice->name) != 0)
        choice++;
    if (!choice->name)
        return refuse_text(field, choices->description, text, err);
    if (field->type == FIELD_FLAG)
        *(bool *)target = choice->value;
    else
        *(int64_t *)target = choice->value;
    return 0;
}

/* "1.000" is a thousand in much of Europe. */
static bool has_thousands_point(const char *text)
{
    const char *point = strchr(text, '.');
    return point && strcmp(point, ".000") == 0;
}

static int set_number(const struct field *field, void *target, const char *text, struct error *err)
{
    static const struct {
        const struct unit *units;
        const char *description;
    } kinds[] = {
        [FIELD_INTEGER] = { NULL, "a whole number" },
        [FIELD_REAL] = { NULL, "a number such as 0.5" },
        [FIELD_SIZE] = { size_units, "a size such as 768MiB or 1.5 GB" },
        [FIELD_DURATION] = { duration_units, "a duration such as 500ms, 10s or 2min" },
    };
    double value;
    bool is_read = units_parse(kinds[field->type].units, text, &value) ||
                   (field->units && units_parse(field->units, text, &value));
    if (!is_read || (field->type == FIELD_INTEGER && (value != floor(value) || has_thousands_point(text))))
        return refuse_text(field, kinds[field->type].description, text, err);
    if (field_check_number(field, value, err))
        return -1;
    if (field->type == FIELD_REAL)
        *(double *)target = value;
    else
        *(int64_t *)target = llround(value);
    return 0;
}

/* A relative path is a credential, if the field may be one and the service manager has handed over such a
 * one. Otherwise it is taken from beside the file, if there is one. */
static int set_path(struct config *config, const struct field *field, const char **target, const char *text,
                    const char *file, struct error *err)
{
    char path[2 * PATH_MAX];
    if (file && starts_with(text, "~/"))
        return error_set(err, ERR_INVALID, "starts with ~, which only a shell knows; write the whole path");
    if (field->is_credential) {
        if (starts_with(text, "$CREDENTIALS_DIRECTORY/") || starts_with(text, "${CREDENTIALS_DIRECTORY}/"))
            text = strchr(text, '/') + 1;
        const char *directory = getenv("CREDENTIALS_DIRECTORY");
        if (directory && *text != '/' && snprintf(path, sizeof path, "%s/%s", directory, text) < PATH_MAX &&
            access(path, F_OK) == 0)
            return config_keep(config, target, path, err);
    }
    const char *slash = file && *text != '/' ? strrchr(file, '/') : NULL;
    snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - file) : 0, slash ? file : "", text);
    return config_keep(config, target, path, err);
}

static int set_text(struct config *config, const struct field *field, const char **target, const char *text,
                    const char *file, struct error *err)
{
    char url[BROKER_MAX_URL];
    if (field->type == FIELD_BROKER)
        return broker_parse_url(text, url, err) ? -1 : config_keep(config, target, url, err);
    if (field->may_be_none && strcasecmp(text, "none") == 0)
        return config_keep(config, target, "", err);
    if (field_check_text(field, text, err))
        return -1;
    return field->type == FIELD_PATH ? set_path(config, field, target, text, file, err)
                                     : config_keep(config, target, text, err);
}

static int store(struct config *config, const struct field *field, void *target, const char *text,
                 const char *file, struct error *err)
{
    if (field->automatic && strcasecmp(text, "auto") == 0) {
        memset(target, 0, field->type == FIELD_TEXT ? sizeof text : sizeof(int64_t));
        return 0;
    }
    struct string_list *list = target;
    switch (field->type) {
    case FIELD_FLAG:
    case FIELD_CHOICE:
        return set_choice(field, target, text, err);
    case FIELD_INTEGER:
    case FIELD_REAL:
    case FIELD_SIZE:
    case FIELD_DURATION:
        return set_number(field, target, text, err);
    case FIELD_TEXT:
    case FIELD_PATH:
    case FIELD_BROKER:
        return set_text(config, field, target, text, file, err);
    case FIELD_LIST:
        if (list->n_items == CONFIG_MAX_LIST)
            return error_set(err, ERR_INVALID, "must not have more than %d entries", CONFIG_MAX_LIST);
        return set_text(config, field, &list->items[list->n_items++], text, file, err);
    default:
        return error_set(err, ERR_INVALID,
                         "is a section: its keys go on indented lines below it, as `key: value`");
    }
}

int key_set(struct config *config, const struct key_target *target, const char *name, const char *text,
            struct error *err)
{
    const struct field *field = key_find(target->table, name);
    if (!field ? refuse_unknown(target->table, name, err)
               : store(config, field, (char *)target->base + field->offset, text, NULL, err))
        return error_blame(err, name);
    target->lines[field - target->table] = 0;
    return 0;
}

/* Whether a name or a topic is rather several, typed on one line. "db/DB1,REAL0" and "Site A/Line 1" are one.
 */
static bool looks_like_several(const char *text)
{
    const char *comma = strchr(text, ','), *slash = strchr(text, '/');
    if (*text == '-' || strstr(text, ", ") || strstr(text, "; "))
        return true;
    if (comma && (slash && slash < comma) == (strchr(comma, '/') != NULL))
        return true;
    for (const char *gap = text; slash && (gap = strpbrk(gap, " ;")); gap++) {
        if (strncmp(gap + 1, text, (size_t)(slash + 1 - text)) == 0)
            return true;
    }
    return false;
}

static int refuse_several(const char *text, struct error *err)
{
    char list[160] = "", copy[sizeof list / 2];
    snprintf(copy, sizeof copy, "%s", text);
    const char *gaps = strpbrk(text, ",;") ? ",;" : " ";
    for (char *rest = copy, *name; (name = strtok_r(NULL, gaps, &rest));)
        list_append(list, sizeof list, name + strspn(name, " -"));
    return error_set(err, ERR_INVALID,
                     "is read as a single entry; write a list as [%s], or one such entry as [\"%.80s\"]",
                     list, text);
}

static int read_scalar(struct config *config, const struct field *field, void *target,
                       const struct yaml_node *node, bool is_in_list, struct error *err)
{
    if (node->kind >= NODE_LIST)
        return error_set(err, ERR_INVALID, "must be %s (quote a text that starts with { or [, or holds ': ')",
                         field->type == FIELD_LIST ? "a list of texts" : "a single value");
    if (field->holds_names && (node->is_plain || !is_in_list) && looks_like_several(node->text))
        return refuse_several(node->text, err);
    return store(config, field, target, node->text, config->file, err);
}

/* An empty condition would pass for null, and then filter out every message that has the field. */
static int check_conditions(const struct yaml_node *node, struct error *err)
{
    if (node->kind != NODE_MAP)
        return 0;
    FOR_EACH_KEY (key, node) {
        if (key->next->kind == NODE_NULL && !*key->next->text)
            return yaml_refuse(key, err, "%.64s has no value; write null if that is meant", key->text);
    }
    return 0;
}

static int read_value(struct config *config, const struct field *field, void *target,
                      const struct yaml_node *node, struct error *err)
{
    bool is_section = field->type == FIELD_SECTION || field->type == FIELD_TASKS;
    if (is_section && node->kind == NODE_MAP)
        return 0;
    if (is_section && node->kind == NODE_LIST)
        return error_set(err, ERR_INVALID, "is a section, not a list: its keys take no leading dash");
    if (field->holds_conditions && check_conditions(node, err))
        return -1;
    if (field->type == FIELD_JSON)
        return yaml_to_json(node, field->is_data, target, err) ? -1
                                                               : keep_value(config, *(json_t **)target, err);
    if (field->type == FIELD_LIST)
        ((struct string_list *)target)->n_items = 0;
    if (field->type != FIELD_LIST || node->kind != NODE_LIST)
        return read_scalar(config, field, target, node, false, err);
    for (const struct yaml_node *item = node->first; item; item = item->next) {
        if (read_scalar(config, field, target, item, true, err))
            return -1;
    }
    return 0;
}

static int read_key(struct config *config, const struct key_target *target, const struct field *field,
                    const struct yaml_node *key, struct error *err)
{
    unsigned *line = &target->lines[field - target->table];
    if (field->type == FIELD_REFUSED)
        return error_set(err, ERR_INVALID, "%s", field->advice);
    if (*line)
        return error_set(err, ERR_INVALID, "is given twice, first on line %u", *line);
    if (field->is_free_text && yaml_check_whole(key->next, err))
        return -1;
    if (key->next->kind == NODE_NULL)
        return field->needs_value
                   ? error_set(err, ERR_INVALID, "has no entries; write [] for none, or remove the key")
                   : 0;
    *line = key->line;
    return read_value(config, field, (char *)target->base + field->offset, key->next, err);
}

static int read_section(struct config *config, const struct key_target *target, const char *section,
                        const struct yaml_node *map, struct error *err)
{
    FOR_EACH_KEY (key, map) {
        char name[KEY_MAX_NAME];
        snprintf(name, sizeof name, "%s%s%.64s", section, *section ? "." : "", key->text);
        const struct field *field = key_find(target->table, name);
        if (!field ? refuse_unknown(target->table, name, err) : read_key(config, target, field, key, err)) {
            error_format_prefix(err, "%s%s", target->prefix, name);
            return config_blame_line(config, err->line ? err->line : key->line, err);
        }
        if (field && field->type == FIELD_SECTION && key->next->kind == NODE_MAP &&
            read_section(config, target, field->name, key->next, err))
            return -1;
    }
    return 0;
}

int keys_read(struct config *config, const struct key_target *target, const struct yaml_node *map,
              struct error *err)
{
    return read_section(config, target, "", map, err);
}
