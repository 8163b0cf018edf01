/* The outbox: a list of entries, and the count of their bytes. */
#include "daemon/core/outbox.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "daemon/core/backlog.h"
#include "daemon/util/wake.h"

struct node {
    struct outbox_entry entry;
    struct node *next;
    enum entry_state state;
    uint32_t n_bytes;
    char texts[];
};

static_assert(sizeof(struct node) + 4 * sizeof(void *) <= SIZING_OUTBOX_ENTRY_BYTES, "with malloc's share");

struct outbox {
    pthread_mutex_t lock;
    struct core *core;
    struct node *first, **end;
    size_t max_bytes;
    struct outbox_load load;
    uint64_t last_id;
    bool has_postponed;
};

struct outbox *outbox_new(struct core *core)
{
    struct outbox *outbox = malloc(sizeof *outbox);
    if (outbox)
        *outbox = (struct outbox){ PTHREAD_MUTEX_INITIALIZER, core, .end = &outbox->first };
    return outbox;
}

static void remove_node(struct outbox *outbox, struct node **link)
{
    struct node *node = *link;
    if (!(*link = node->next))
        outbox->end = link;
    outbox->load.n_bytes -= node->n_bytes;
    outbox->load.n_finals -= node->entry.kind == ENTRY_FINAL;
    free(node->entry.payload);
    free(node);
}

void outbox_free(struct outbox *outbox)
{
    while (outbox && outbox->first)
        remove_node(outbox, &outbox->first);
    free(outbox);
}

void outbox_set_size(struct outbox *outbox, size_t n_bytes)
{
    pthread_mutex_lock(&outbox->lock);
    outbox->max_bytes = n_bytes;
    pthread_mutex_unlock(&outbox->lock);
}

static bool has_room(const struct outbox *outbox, size_t n_bytes)
{
    return outbox->load.n_bytes + outbox->load.n_reserved_bytes + n_bytes <= outbox->max_bytes;
}

bool outbox_reserve(struct outbox *outbox, size_t n_bytes, size_t keep_bytes)
{
    pthread_mutex_lock(&outbox->lock);
    bool fits = has_room(outbox, n_bytes + keep_bytes + SIZING_REFUSALS_BYTES);
    outbox->load.n_reserved_bytes += fits ? n_bytes : 0;
    pthread_mutex_unlock(&outbox->lock);
    return fits;
}

void outbox_release(struct outbox *outbox, size_t n_bytes)
{
    pthread_mutex_lock(&outbox->lock);
    outbox->load.n_reserved_bytes -= n_bytes;
    pthread_mutex_unlock(&outbox->lock);
}

static struct node *copy_entry(const struct outbox_entry *entry)
{
    struct outbox_entry copy = *entry;
    const char **texts[] = { &copy.topic, &copy.request_id, &copy.error_topic, &copy.task, NULL };
    size_t n_bytes = entry->correlation.n_bytes;
    for (const char ***text = texts; *text; text++)
        n_bytes += **text ? strlen(**text) + 1 : 0;
    struct node *node = malloc(sizeof *node + n_bytes);
    if (!node)
        return NULL;
    char *at = node->texts;
    for (const char ***text = texts; *text; text++) {
        if (**text) {
            **text = strcpy(at, **text); // NOLINT(clang-analyzer-security.insecureAPI.strcpy): measured above
            at += strlen(at) + 1;
        }
    }
    if (copy.correlation.text)
        copy.correlation.text = memcpy(at, entry->correlation.text, entry->correlation.n_bytes);
    node->entry = copy;
    node->n_bytes = (uint32_t)(SIZING_OUTBOX_ENTRY_BYTES + n_bytes + strlen(entry->payload));
    return node;
}

static bool is_postponed(const struct outbox *outbox, const char *topic)
{
    const struct node *node = outbox->has_postponed ? outbox->first : NULL;
    while (node && (node->state != ENTRY_POSTPONED || strcmp(node->entry.topic, topic) != 0))
        node = node->next;
    return node != NULL;
}

static void insert_node(struct outbox *outbox, struct node **link, struct node *node, uint64_t id)
{
    node->entry.id = id;
    node->state = is_postponed(outbox, node->entry.topic) ? ENTRY_POSTPONED : ENTRY_WAITING;
    outbox->load.n_bytes += node->n_bytes;
    outbox->load.n_finals += node->entry.kind == ENTRY_FINAL;
    if (!(node->next = *link))
        outbox->end = &node->next;
    *link = node;
    wake_signal(outbox->core->main_fd);
}

uint64_t outbox_add(struct outbox *outbox, const struct outbox_entry *entry, bool must_fit)
{
    struct node *node = entry->payload ? copy_entry(entry) : NULL;
    uint64_t id = 0;
    pthread_mutex_lock(&outbox->lock);
    if (node && (!must_fit || has_room(outbox, node->n_bytes))) {
        id = ++outbox->last_id;
        insert_node(outbox, outbox->end, node, id);
    }
    pthread_mutex_unlock(&outbox->lock);
    if (id == 0) {
        free(node);
        free(entry->payload);
    }
    return id;
}

bool outbox_replace(struct outbox *outbox, const struct outbox_entry *entry, const struct outbox_entry *other)
{
    struct node *node = other->payload ? copy_entry(other) : NULL;
    if (!node) {
        free(other->payload);
        return false;
    }
    pthread_mutex_lock(&outbox->lock);
    struct node **link = &outbox->first;
    while (&(*link)->entry != entry)
        link = &(*link)->next;
    uint64_t id = entry->id;
    remove_node(outbox, link);
    insert_node(outbox, link, node, id);
    pthread_mutex_unlock(&outbox->lock);
    return true;
}

struct outbox_entry *outbox_first(struct outbox *outbox, enum entry_state state)
{
    pthread_mutex_lock(&outbox->lock);
    struct node **link = &outbox->first;
    while (*link && (*link)->state != state) {
        if ((*link)->state == ENTRY_DONE)
            remove_node(outbox, link);
        else
            link = &(*link)->next;
    }
    struct outbox_entry *entry = *link ? &(*link)->entry : NULL;
    pthread_mutex_unlock(&outbox->lock);
    return entry;
}

static struct node *find(const struct outbox *outbox, uint64_t id)
{
    struct node *node = outbox->first;
    while (node && node->entry.id < id)
        node = node->next;
    return node && node->entry.id == id && node->state != ENTRY_DONE ? node : NULL;
}

static void set_state(struct outbox *outbox, struct node *node, enum entry_state state)
{
    node->state = state;
    backlog_end_job(outbox->core->backlog, state == ENTRY_DONE ? node->entry.job : 0);
}

static void hold_later(struct node *node)
{
    for (struct node *later = node->next; later; later = later->next) {
        if (later->state > ENTRY_SENT || strcmp(later->entry.topic, node->entry.topic) != 0)
            continue;
        if (node->state == ENTRY_POSTPONED)
            later->state = ENTRY_POSTPONED;
        else if (node->entry.job && later->entry.job && later->entry.deadline_ms == 0)
            later->state = ENTRY_DIVERTED;
    }
}

void outbox_set_state(struct outbox *outbox, uint64_t id, enum entry_state state)
{
    pthread_mutex_lock(&outbox->lock);
    struct node *node = find(outbox, id);
    if (node && node->state != ENTRY_POSTPONED && node->state != ENTRY_DIVERTED) {
        set_state(outbox, node, state);
        outbox->has_postponed |= state == ENTRY_POSTPONED;
        if (state == ENTRY_POSTPONED || state == ENTRY_REFUSED)
            hold_later(node);
    }
    pthread_mutex_unlock(&outbox->lock);
}

void outbox_end(struct outbox *outbox, uint64_t id)
{
    pthread_mutex_lock(&outbox->lock);
    struct node *node = find(outbox, id);
    if (node)
        set_state(outbox, node, ENTRY_DONE);
    pthread_mutex_unlock(&outbox->lock);
}

void outbox_resume(struct outbox *outbox)
{
    pthread_mutex_lock(&outbox->lock);
    for (struct node *node = outbox->first; node; node = node->next) {
        if (node->state == ENTRY_POSTPONED)
            node->state = ENTRY_WAITING;
    }
    outbox->has_postponed = false;
    pthread_mutex_unlock(&outbox->lock);
}

void outbox_rewind(struct outbox *outbox)
{
    pthread_mutex_lock(&outbox->lock);
    for (struct node *node = outbox->first; node; node = node->next) {
        if (node->state == ENTRY_SENT)
            node->state = node->entry.qos > 0 ? ENTRY_WAITING : ENTRY_DONE;
    }
    pthread_mutex_unlock(&outbox->lock);
}

enum entry_state outbox_state(struct outbox *outbox, uint64_t id)
{
    pthread_mutex_lock(&outbox->lock);
    const struct node *node = find(outbox, id);
    enum entry_state state = node ? node->state : ENTRY_DONE;
    pthread_mutex_unlock(&outbox->lock);
    return state;
}

struct outbox_load outbox_load(struct outbox *outbox)
{
    pthread_mutex_lock(&outbox->lock);
    struct outbox_load load = outbox->load;
    pthread_mutex_unlock(&outbox->lock);
    return load;
}
