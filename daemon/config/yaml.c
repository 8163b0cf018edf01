/* The tree is built from libyaml's events. Its own loader takes several times the memory, forgets whether a
 * tag was written, and needs time that grows with the square of the depth before any limit can be checked. */
#include "daemon/config/yaml.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "base/slice.h"
#include "base/util.h"

#define MAX_DEPTH 64
#define MAX_ANCHORS 1024
/* Aliases let a small file describe a huge tree, so its size is added up before any JSON is made. */
#define MAX_JSON_BYTES (8 * MIB)
#define JSON_COLLECTION_BYTES 256
#define JSON_SCALAR_BYTES 80
#define BLOCK_BYTES (32 * KIB)

struct yaml_block {
    struct yaml_block *next;
    size_t used_bytes;
    char data[];
};

struct anchor {
    const struct anchor *next;
    const char *name;
    const struct yaml_node *node; /* NULL until its end has been read */
};

struct parser {
    yaml_parser_t libyaml;
    yaml_event_t event; /* the latest */
    struct slice text;
    char *ascii; /* a byte for each character of the text, as libyaml's marks count them */
    struct yaml_tree *tree;
    const struct anchor *anchors;
    size_t n_anchors;
    struct error *err;
};

/* Zeroed memory that lives as long as the tree. */
static void *take(struct parser *p, size_t n_bytes)
{
    n_bytes = round_up(n_bytes, sizeof(void *));
    struct yaml_block *block = p->tree->blocks;
    if (!block || block->used_bytes + n_bytes > BLOCK_BYTES) {
        if (!(block = calloc(1, sizeof *block + max_size(n_bytes, BLOCK_BYTES)))) {
            error_format(p->err, ERR_MEMORY, "out of memory");
            return NULL;
        }
        block->next = p->tree->blocks;
        p->tree->blocks = block;
    }
    block->used_bytes += n_bytes;
    return block->data + block->used_bytes - n_bytes;
}

static char *take_copy(struct parser *p, const yaml_char_t *text)
{
    size_t size = strlen((const char *)text) + 1;
    char *copy = take(p, size);
    return copy ? memcpy(copy, text, size) : NULL;
}

void yaml_tree_free(struct yaml_tree *tree)
{
    for (struct yaml_block *block; (block = tree->blocks); free(block))
        tree->blocks = block->next;
}

static int describe_syntax_error(struct parser *p)
{
    const yaml_parser_t *libyaml = &p->libyaml;
    struct yaml_node at = { .line = libyaml->problem_mark.line + 1 };
    if (libyaml->error == YAML_MEMORY_ERROR)
        return error_set(p->err, ERR_MEMORY, "out of memory");
    if (libyaml->error == YAML_READER_ERROR) { /* it has an offset, but no line */
        for (size_t i = 0; i < libyaml->problem_offset; i++)
            at.line += p->text.text[i] == '\n';
        return yaml_refuse(&at, p->err, "%s; save the file as UTF-8 text", libyaml->problem);
    }
    if (libyaml->error == YAML_SCANNER_ERROR && *libyaml->buffer.pointer == '\t')
        return yaml_refuse(&at, p->err, "a tab; YAML is indented with spaces");
    if (libyaml->error == YAML_SCANNER_ERROR && *libyaml->buffer.pointer == '`')
        return yaml_refuse(&at, p->err, "a backtick; remove Markdown's fence, or quote the text");
    char context[128] = "";
    if (libyaml->context)
        snprintf(context, sizeof context, " %s on line %zu", libyaml->context,
                 libyaml->context_mark.line + 1);
    return yaml_refuse(&at, p->err,
                       "not valid YAML: %s%s; check the indentation, and quote a text that holds ': ' or ' "
                       "#' or starts with a symbol",
                       libyaml->problem, context);
}

static int next_event(struct parser *p)
{
    yaml_event_delete(&p->event);
    return yaml_parser_parse(&p->libyaml, &p->event) ? 0 : describe_syntax_error(p);
}

/* Events say nothing of comments and colons, so those are looked up in the text. */
static int make_ascii(struct parser *p, yaml_encoding_t encoding)
{
    const unsigned char *bytes = (const unsigned char *)p->text.text;
    size_t width = encoding == YAML_UTF8_ENCODING ? 1 : 2, high = encoding == YAML_UTF16LE_ENCODING;
    size_t start = width == 2 ? 2 : p->text.n_bytes >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    char *out = p->ascii = take(p, p->text.n_bytes + 1);
    for (size_t i = start; out && i + width <= p->text.n_bytes; i += width) {
        unsigned code = width == 1 ? bytes[i] : (unsigned)bytes[i + high] << 8 | bytes[i + !high];
        bool continues = width == 1 ? (code & 0xc0) == 0x80 : (code & 0xfc00) == 0xdc00;
        if (!continues)
            *out++ = (char)(code < 0x80 ? code : '?');
    }
    return p->ascii ? 0 : -1;
}

/* What follows the latest event, after any blanks. */
static const char *text_after(const struct parser *p)
{
    const char *end = p->ascii + min_size(p->event.end_mark.index, p->text.n_bytes);
    return end + strspn(end, " \t");
}

/* `on`, `off`, `yes` and `no` stay text, as they are common in an enum. So do digits after a leading zero:
 * 0042 is a fault code, and versions of YAML disagree on its value. */
static enum yaml_kind kind_of_plain(const char *text)
{
    if (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0)
        return NODE_NULL;
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return NODE_BOOLEAN;
    const char *digits = text + (*text == '-' || *text == '+');
    const char *allowed = strncmp(digits, "0x", 2) == 0 ? "0123456789abcdefABCDEFx" : "0123456789.eE+-";
    char *end;
    (void)strtod(text, &end);
    if (*end || digits[strspn(digits, allowed)] || (*digits == '0' && digits[1] >= '0' && digits[1] <= '9'))
        return NODE_STRING;
    errno = 0;
    (void)strtoll(text, &end, 0);
    return !*end && errno == 0 ? NODE_INTEGER : NODE_REAL;
}

/* As a word processor quotes a text: the typographic quotation marks are U+2018 to U+201F. */
static bool is_in_curly_quotes(const char *text)
{
    const char *marks[3] = { 0 };
    size_t n_marks = 0;
    for (const char *c = text; n_marks < 3 && (c = strstr(c, "\xe2\x80")); c += 2) {
        if ((c[2] & 0xf8) == 0x98)
            marks[n_marks++] = c;
    }
    return n_marks == 2 && marks[0] == text && marks[1][3] == '\0';
}

static int parse_scalar(struct parser *p, struct yaml_node *node)
{
    char *text = take_copy(p, p->event.data.scalar.value);
    if (!(node->text = text))
        return -1;
    if (strlen(node->text) != p->event.data.scalar.length)
        return yaml_refuse(node, p->err, "a text must not hold a NUL character");
    node->is_plain = p->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE && !p->event.data.scalar.tag;
    size_t n_bytes = p->event.data.scalar.length;
    while (node->is_plain && n_bytes >= 2 && memcmp(text + n_bytes - 2, NO_BREAK_SPACE, 2) == 0)
        text[n_bytes -= 2] = '\0';
    if (node->is_plain && strncmp(text, NO_BREAK_SPACE, 2) == 0)
        return yaml_refuse(node, p->err, "indent and part the words with ordinary spaces");
    if (node->is_plain && is_in_curly_quotes(node->text))
        return yaml_refuse(node, p->err,
                           "a text in curly quotes, which YAML reads as letters; write \"straight\" ones");
    const char *after = text_after(p);
    node->is_cut = node->is_plain && after[0] == '#' && after[1] >= '0' && after[1] <= '9';
    node->kind = node->is_plain ? kind_of_plain(node->text) : NODE_STRING;
    node->json_bytes = JSON_SCALAR_BYTES + n_bytes;
    return 0;
}

/* The kind that the latest event's tag asks for. */
static int read_tag(struct parser *p, const struct yaml_node *node, enum yaml_kind *kind)
{
    static const char *const tags[] = {
        [NODE_NULL] = YAML_NULL_TAG,  [NODE_BOOLEAN] = YAML_BOOL_TAG, [NODE_INTEGER] = YAML_INT_TAG,
        [NODE_REAL] = YAML_FLOAT_TAG, [NODE_STRING] = YAML_STR_TAG,   [NODE_LIST] = YAML_SEQ_TAG,
        [NODE_MAP] = YAML_MAP_TAG
    };
    const char *tag = (const char *)p->event.data.scalar.tag;
    for (*kind = NODE_NULL; *kind <= NODE_MAP; ++*kind) {
        if (strcmp(tag, tags[*kind]) == 0)
            return 0;
    }
    return yaml_refuse(
        node, p->err,
        "the tag %.40s is not supported; write the value itself, and quote a text that starts with !", tag);
}

static int apply_tag(struct yaml_node *node, enum yaml_kind kind, struct error *err)
{
    enum yaml_kind found =
        node->kind < NODE_LIST && kind != NODE_STRING ? kind_of_plain(node->text) : node->kind;
    if (found != kind && !(found == NODE_INTEGER && kind == NODE_REAL))
        return yaml_refuse(node, err, "the value is not of the type that its tag names");
    node->kind = kind;
    return 0;
}

static int parse_alias(struct parser *p, struct yaml_node *node)
{
    const char *name = (const char *)p->event.data.alias.anchor;
    const struct anchor *anchor = p->anchors;
    while (anchor && strcmp(anchor->name, name) != 0)
        anchor = anchor->next;
    if (!anchor)
        return yaml_refuse(node, p->err, "there is no anchor &%.40s; quote a text that starts with *", name);
    if (!anchor->node)
        return yaml_refuse(node, p->err, "&%.40s holds itself", name);
    struct yaml_node copy = *anchor->node;
    copy.next = NULL;
    copy.line = node->line;
    *node = copy;
    return 0;
}

static int check_key(const struct parser *p, const struct yaml_node *key)
{
    struct error *err = p->err;
    if (key->kind >= NODE_LIST)
        return yaml_refuse(key, err, "a key must be a plain word; quote a text that starts with {");
    if (key->is_plain && strcmp(key->text, "<<") == 0)
        return yaml_refuse(key, err, "the merge key << is not supported; an alias is");
    char after = text_after(p)[strspn(text_after(p), " \t\r\n")];
    if (after == ',' || after == '}')
        return yaml_refuse(key, err,
                           "'%.40s' is a key with no value; quote the text if it holds a comma or starts "
                           "with {, and put a space after a key's colon",
                           key->text);
    return 0;
}

static struct yaml_node *parse_node(struct parser *p, int depth);

/* `depth` counts the lists and maps around it. */
static int parse_collection(struct parser *p, struct yaml_node *node, int depth)
{
    node->kind = p->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    node->json_bytes = JSON_COLLECTION_BYTES;
    node->depth = 1;
    const struct yaml_node **link = &node->first;
    for (size_t i = 0; depth + node->depth <= MAX_DEPTH; i++) {
        if (next_event(p))
            return -1;
        if (p->event.type == YAML_MAPPING_END_EVENT || p->event.type == YAML_SEQUENCE_END_EVENT)
            return 0;
        struct yaml_node *child = parse_node(p, depth + 1);
        if (!child || (node->kind == NODE_MAP && i % 2 == 0 && check_key(p, child)))
            return -1;
        *link = child;
        link = &child->next;
        node->depth = max_size(node->depth, child->depth + 1u);
        node->json_bytes += child->json_bytes;
        if (node->json_bytes > MAX_JSON_BYTES)
            return yaml_refuse(child, p->err, "the file's schemas, tools and messages take over 8 MiB");
    }
    return yaml_refuse(node, p->err, "nested more than %d deep", MAX_DEPTH);
}

static struct anchor *add_anchor(struct parser *p, const yaml_char_t *name, const struct yaml_node *node)
{
    if (++p->n_anchors > MAX_ANCHORS) {
        yaml_refuse(node, p->err, "more than %d anchors", MAX_ANCHORS);
        return NULL;
    }
    struct anchor *anchor = take(p, sizeof *anchor);
    if (!anchor || !(anchor->name = take_copy(p, name)))
        return NULL;
    anchor->next = p->anchors;
    p->anchors = anchor;
    return anchor;
}

/* Reads from the node's first event, which is the latest, to its last. */
static struct yaml_node *parse_node(struct parser *p, int depth)
{
    struct yaml_node *node = take(p, sizeof *node);
    if (!node)
        return NULL;
    node->line = p->event.start_mark.line + 1;
    if (p->event.type == YAML_ALIAS_EVENT)
        return parse_alias(p, node) ? NULL : node;
    /* The events of scalars, lists and maps all start with an anchor and a tag. */
    const yaml_char_t *name = p->event.data.scalar.anchor;
    struct anchor *anchor = name ? add_anchor(p, name, node) : NULL;
    bool has_tag = p->event.data.scalar.tag != NULL;
    enum yaml_kind kind = NODE_NULL;
    if ((name && !anchor) || (has_tag && read_tag(p, node, &kind)))
        return NULL;
    if (p->event.type == YAML_SCALAR_EVENT ? parse_scalar(p, node) : parse_collection(p, node, depth))
        return NULL;
    if (has_tag && apply_tag(node, kind, p->err))
        return NULL;
    if (anchor)
        anchor->node = node;
    return node;
}

static int parse_document(struct parser *p)
{
    struct yaml_node start = { .line = p->event.start_mark.line + 1 };
    if (p->event.data.document_start.tag_directives.start != p->event.data.document_start.tag_directives.end)
        return yaml_refuse(&start, p->err, "the directive %%TAG is not supported");
    const struct yaml_node *root = next_event(p) ? NULL : parse_node(p, 0);
    if (!root)
        return -1;
    if (root->kind == NODE_NULL)
        return 0;
    if (p->tree->root)
        return yaml_refuse(root, p->err, "a second YAML document; remove the --- above it");
    p->tree->root = root;
    return 0;
}

int yaml_tree_parse(struct yaml_tree *tree, const char *text, size_t n_bytes, struct error *err)
{
    *tree = (struct yaml_tree){ 0 };
    struct parser p = { .text = { text, n_bytes }, .tree = tree, .err = err };
    if (!yaml_parser_initialize(&p.libyaml))
        return error_set(err, ERR_MEMORY, "out of memory");
    yaml_parser_set_input_string(&p.libyaml, (const unsigned char *)text, n_bytes);
    int result = next_event(&p) ? -1 : make_ascii(&p, p.event.data.stream_start.encoding);
    while (result == 0 && p.event.type != YAML_STREAM_END_EVENT) {
        result = next_event(&p);
        if (result == 0 && p.event.type == YAML_DOCUMENT_START_EVENT)
            result = parse_document(&p);
    }
    yaml_event_delete(&p.event);
    yaml_parser_delete(&p.libyaml);
    return result;
}

int yaml_check_whole(const struct yaml_node *node, struct error *err)
{
    return node->is_cut ? yaml_refuse(node, err, "the text ends at #, which starts a comment; quote the text")
                        : 0;
}

/* FNV-1a, with its published 64-bit prime. */
static uint64_t add_to_digest(uint64_t digest, const struct yaml_node *node)
{
    const uint64_t prime = 0x100000001b3u;
    digest = (digest ^ node->kind) * prime;
    if (node->kind < NODE_LIST) {
        for (const char *c = node->text; *c; c++)
            digest = (digest ^ (unsigned char)*c) * prime;
    } else {
        for (const struct yaml_node *child = node->first; child; child = child->next)
            digest = add_to_digest(digest, child);
    }
    return (digest ^ 0xff) * prime;
}

uint64_t yaml_digest(const struct yaml_node *map, const char *start)
{
    uint64_t sum = 0; /* so that the order of the keys does not matter */
    FOR_EACH_KEY (key, map) {
        if (strncmp(key->text, start, strlen(start)) == 0)
            sum += add_to_digest(add_to_digest(1, key), key->next);
    }
    return sum;
}
