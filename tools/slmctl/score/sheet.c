/* A spreadsheet has only text, so the task's schema tells what kind of value each cell holds. */
#include "sheet.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "../alloc.h"
#include "../cli.h"
#include "base/utf8.h"
#include "daemon/request/parse.h"

#define NO_COLUMN SIZE_MAX
#define DIGITS "0123456789"

static size_t find_column(const struct csv_row *header, const char *name)
{
    for (size_t i = 0; i < header->n_cells; i++)
        if (strcasecmp(header->cells[i], name) == 0)
            return i;
    return NO_COLUMN;
}

/* The schema's own spelling of a column's name, or NULL. */
static const char *find_property(const json_t *schema, const char *name)
{
    const char *key, *found = NULL;
    json_t *property;
    json_object_foreach (json_object_get(schema, "properties"), key, property)
        if (strcmp(key, name) == 0 || (!found && strcasecmp(key, name) == 0))
            found = key;
    return found;
}

static bool is_field(const struct task *task, const char *name)
{
    bool found = find_property(task->settings.schema, name);
    for (size_t i = 0; !found && i < json_array_size(task->settings.tools); i++)
        found = find_property(parse_tool_parameters(cases_tool_at(task->settings.tools, i)), name);
    return found;
}

static int read_header(struct sheet *sheet, struct error *err)
{
    const struct csv_row *header = &sheet->table.rows[sheet->table.header];
    bool has_tools = sheet->task->settings.tools;
    sheet->input = find_column(header, "input");
    sheet->topic = is_field(sheet->task, "topic") ? NO_COLUMN : find_column(header, "topic");
    sheet->expected = find_column(header, "expected");
    if (has_tools && sheet->expected == NO_COLUMN)
        sheet->expected = find_column(header, "tool");
    size_t n_fields = 0, n_others = 0, other = NO_COLUMN;
    for (size_t i = 0; i < header->n_cells; i++) {
        const char *name = header->cells[i];
        if (name[0] && find_column(header, name) != i)
            return error_set(err, ERR_INVALID, "two columns are named %.64s", name);
        if (!name[0] || i == sheet->input || i == sheet->topic || i == sheet->expected)
            continue;
        if (is_field(sheet->task, name)) {
            n_fields++;
            continue;
        }
        n_others++;
        other = i;
        if (sheet->input != NO_COLUMN)
            cli_remark("warning: the column %.64s is not used, since the task has no such field", name);
    }
    if (sheet->input == NO_COLUMN && n_others == 1)
        sheet->input = other;
    if (sheet->input == NO_COLUMN || (sheet->expected == NO_COLUMN && (has_tools || n_fields == 0)))
        return error_set(err, ERR_INVALID, "the header needs a column input, and a column expected%s",
                         sheet->task->settings.schema ? " or one for a field of the schema" : "");
    return 0;
}

int sheet_open(struct sheet *sheet, const char *text, struct error *err)
{
    struct csv_table *table = &sheet->table;
    if (utf8_valid_bytes(text, strlen(text)) < strlen(text))
        return error_set(err, ERR_INVALID, "is not UTF-8; save it as \"CSV UTF-8\"");
    if (csv_table_read(table, text, err))
        return -1;
    for (size_t i = 0; i < table->n_rows; i++) {
        if (table->rows[i].n_cells > 1 && find_column(&table->rows[i], "input") != NO_COLUMN) {
            table->header = i;
            break;
        }
    }
    return table->n_rows > 0 ? read_header(sheet, err) : 0;
}

/* 1,500 is such a number, and so is 1.500 where semicolons suggest that the comma is the decimal mark. */
static bool has_two_readings(const struct sheet *sheet, const char *cell)
{
    const char *digits = cell + (cell[0] == '-'), *mark = digits + strspn(digits, DIGITS);
    return mark > digits && mark <= digits + 3 && *digits != '0' &&
           (*mark == ',' || (*mark == '.' && sheet->table.separator == ';')) && strlen(mark + 1) == 3 &&
           strspn(mark + 1, DIGITS) == 3;
}

/* As JSON, but also TRUE and 2,5. NULL if it is none. */
static json_t *parse_cell(const char *cell)
{
    if (strcasecmp(cell, "true") == 0 || strcasecmp(cell, "false") == 0)
        return json_boolean(tolower((unsigned char)cell[0]) == 't');
    char *text = alloc_copy(slice_of(cell)), *comma = text + strspn(text, "-" DIGITS);
    if (*comma == ',')
        *comma = '.';
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    free(text);
    return value;
}

/* A spreadsheet capitalizes what is typed into it. Returns the label that differs only in such ways, or else
 * the cell, as a new reference. */
static json_t *spell_label(const json_t *schema, const char *cell)
{
    char *folded = alloc_check(utf8proc_NFKC_Casefold((const uint8_t *)cell));
    const char *spelling = cell;
    size_t index, n_alike = 0;
    json_t *label;
    json_array_foreach (json_object_get(schema, "enum"), index, label) {
        const char *text = json_string_value(label);
        char *other = text ? alloc_check(utf8proc_NFKC_Casefold((const uint8_t *)text)) : NULL;
        if (other && strcmp(other, folded) == 0)
            spelling = n_alike++ ? cell : text;
        free(other);
    }
    free(folded);
    return json_string(spelling);
}

static json_t *spell_tool(const json_t *tools, const char *cell)
{
    json_t *names = json_array(), *schema = json_pack("{so}", "enum", names);
    for (size_t i = 0; schema && i < json_array_size(tools); i++)
        json_array_append(names, json_object_get(cases_tool_at(tools, i), "name"));
    json_t *name = spell_label(schema, cell);
    json_decref(schema);
    return name;
}

static bool allows(struct sheet *sheet, const json_t *schema, const char *key, json_t *value)
{
    json_t *whole = key && value ? json_pack("{sO}", key, value) : json_incref(value);
    bool is_allowed = whole && checker_allows(sheet->checker, schema, whole);
    json_decref(whole);
    return is_allowed;
}

/* Of a member of the schema's value, or without a key of the value itself. NULL for an empty cell, unless
 * that may stand for null. */
static json_t *read_cell(struct sheet *sheet, const json_t *schema, const char *key, const char *cell)
{
    bool is_unclear = has_two_readings(sheet, cell);
    json_t *value = is_unclear ? NULL : cell[0] ? parse_cell(cell) : json_null();
    if (allows(sheet, schema, key, value))
        return value;
    json_decref(value);
    if (!cell[0])
        return NULL;
    value = spell_label(key ? json_object_get(json_object_get(schema, "properties"), key) : schema, cell);
    if (is_unclear && !allows(sheet, schema, key, value))
        sheet->ambiguous = cell;
    return value;
}

static bool is_required(const json_t *schema, const char *key)
{
    size_t index;
    json_t *name;
    json_array_foreach (json_object_get(schema, "required"), index, name)
        if (json_is_string(name) && strcmp(json_string_value(name), key) == 0)
            return true;
    return false;
}

/* A row that lacks a required field may be no case at all, but a total or a note. */
static json_t *read_fields(struct sheet *sheet, const struct csv_row *row, const json_t *schema)
{
    const struct csv_row *header = &sheet->table.rows[sheet->table.header];
    json_t *fields = json_object();
    for (size_t i = 0; i < header->n_cells; i++) {
        const char *key = find_property(schema, header->cells[i]);
        if (!key || i == sheet->input || i == sheet->expected)
            continue;
        json_t *value = read_cell(sheet, schema, key, csv_cell(row, i));
        if (!value && is_required(schema, key))
            cli_remark("warning: line %u has no %.64s, which the schema requires", row->line, key);
        json_object_set_new(fields, key, value);
    }
    return fields;
}

static json_t *read_expected(struct sheet *sheet, const struct csv_row *row)
{
    const struct generation *settings = &sheet->task->settings;
    const char *cell = csv_cell(row, sheet->expected);
    json_t *properties = json_object_get(settings->schema, "properties");
    json_t *written = cell[0] == '{' || cell[0] == '[' ? parse_cell(cell) : NULL;
    if (written)
        return written;
    if (settings->tools && !cell[0])
        return json_array();
    if (settings->tools) {
        json_t *name = spell_tool(settings->tools, cell);
        const json_t *parameters = parse_tool_parameters(cases_find_tool(name, settings->tools));
        return json_pack("{so so}", "name", name, "arguments", read_fields(sheet, row, parameters));
    }
    if (!settings->schema)
        return !cell[0] && sheet->task->documents ? json_null() : json_string(cell);
    if (!properties)
        return read_cell(sheet, settings->schema, NULL, cell);
    json_t *fields = read_fields(sheet, row, settings->schema);
    const char *only =
        json_object_size(properties) == 1 ? json_object_iter_key(json_object_iter(properties)) : NULL;
    if (only && sheet->expected != NO_COLUMN)
        json_object_set_new(fields, only, read_cell(sheet, settings->schema, only, cell));
    return fields;
}

/* Such a row has lost its tool, or is a total, and would teach that its input wants no call. */
static bool has_only_arguments(const struct sheet *sheet, const struct csv_row *row)
{
    const struct csv_row *header = &sheet->table.rows[sheet->table.header];
    bool has_argument = false;
    for (size_t i = 0; i < header->n_cells; i++)
        has_argument |= i != sheet->input && csv_cell(row, i)[0] && is_field(sheet->task, header->cells[i]);
    return has_argument && sheet->task->settings.tools && !csv_cell(row, sheet->expected)[0];
}

json_t *sheet_read_case(struct sheet *sheet, const struct csv_row *row, struct error *err)
{
    const char *input = csv_cell(row, sheet->input), *topic = csv_cell(row, sheet->topic);
    json_t *object = alloc_check(json_pack("{ss ss* so*}", "input", input, "topic", topic[0] ? topic : NULL,
                                           "expected", read_expected(sheet, row)));
    if (row->n_cells > sheet->table.rows[sheet->table.header].n_cells)
        error_format(err, ERR_INVALID,
                     "the row has more cells than the header; quote a text that holds the separator");
    else if (!input[0])
        error_format(err, ERR_INVALID, "the input is empty");
    else if (has_only_arguments(sheet, row))
        error_format(err, ERR_INVALID, "the row has arguments, but names no tool");
    else if (sheet->ambiguous)
        error_format(err, ERR_INVALID,
                     "%s can be read in two ways; leave out a thousands separator, or write a fourth decimal",
                     sheet->ambiguous);
    else
        return object;
    json_decref(object);
    return NULL;
}
