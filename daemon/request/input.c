/* Decoding a message, walking its items, and choosing those that become jobs. */
#include "daemon/request/input.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>

#include "base/util.h"
#include "daemon/config/task_graph.h"
#include "daemon/request/condition.h"
#include "daemon/request/peek.h"
#include "daemon/request/result.h"
#include "daemon/request/sizing.h"

#define ICONV_BYTES (512 * KIB) /* the tables of the largest encodings */
#define LIMIT_MARK ">"          /* follows REQUEST_FAULT_MARK if the message was too large */
#define BARRED "this input has crashed slmd again and again, so it is no longer tried"
#define N_RECENTS 16384
#define RECENT_WAYS 8 /* the places that one topic may take */

/* The last job for a result topic. Forgetting one costs a repeated result or clearing, never a lost one. */
struct recent {
    uint64_t key;
    int64_t job : 63;
    bool is_cleared : 1;
    uint64_t prompt_digest;
    double time_ms;
};

/* The items of one payload, for one task. */
struct walk {
    const struct task *task;
    struct template_values *values; /* gets each item and key in turn */
    struct json_pool *pool;
    void (*visit)(struct walk *walk);
    size_t n_items;
};

/* A message on its way to one task's jobs. */
struct reading {
    struct walk walk;
    struct input_reader *reader;
    const struct input_message *message;
    struct slice payload;
    enum verdict verdict;  /* of the conditions that are not on an item */
    struct writer extract; /* as far as all items share it */
};

struct parts {
    size_t pool_bytes, decoded_bytes, recent_bytes, pattern_bytes;
    bool has_iconv, has_sparkplug;
};

static struct parts parts_for(const struct config *config)
{
    struct parts parts = { 0 };
    size_t packet_bytes = sizing_packet_bytes(config);
    for (size_t i = 0; i < config->tasks->n_tasks; i++) {
        const struct task *task = &config->tasks->tasks[i];
        parts.has_iconv |= task->encoding != NULL;
        parts.has_sparkplug |= task->input == INPUT_SPARKPLUG;
        if (task->each || task->when || task->dedupe_ms > 0)
            parts.pool_bytes = packet_bytes;
        for (size_t j = 0; j < task->n_conditions; j++)
            if (task->conditions[j].schema)
                parts.pattern_bytes =
                    max_size(parts.pattern_bytes,
                             engine_validate_json_bytes(task->conditions[j].schema, packet_bytes));
        if (task->dedupe_ms > 0 || task->retain)
            parts.recent_bytes = N_RECENTS * sizeof(struct recent);
    }
    parts.decoded_bytes = parts.has_iconv || parts.has_sparkplug ? packet_bytes : 0;
    return parts;
}

/* input_choose_item may be searching for a pattern on another thread. */
size_t input_reader_bytes(const struct config *config)
{
    struct parts parts = parts_for(config);
    return parts.pool_bytes + parts.decoded_bytes + parts.recent_bytes + 2 * parts.pattern_bytes +
           (parts.has_iconv ? ICONV_BYTES : 0) +
           (parts.has_sparkplug ? sparkplug_bytes(sizing_packet_bytes(config)) : 0);
}

/* A part that cannot be had makes errors of the messages that need it. */
void input_reader_configure(struct input_reader *reader, const struct config *config)
{
    struct parts parts = parts_for(config);
    struct sparkplug *sparkplug = parts.has_sparkplug ? reader->sparkplug : NULL;
    if (sparkplug)
        reader->sparkplug = NULL;
    else if (parts.has_sparkplug)
        sparkplug = sparkplug_new(sizing_packet_bytes(config));
    input_reader_close(reader);
    *reader = (struct input_reader){ .config = config,
                                     .decoded = parts.decoded_bytes ? malloc(parts.decoded_bytes) : NULL,
                                     .recents = parts.recent_bytes ? calloc(1, parts.recent_bytes) : NULL,
                                     .sparkplug = sparkplug };
    reader->pool.data = parts.pool_bytes ? malloc(parts.pool_bytes) : NULL;
    reader->pool.n_bytes = reader->pool.data ? parts.pool_bytes : 0;
}

static void ask_rebirth(struct input_reader *reader, const char *data_topic, input_command_fn *on_command,
                        void *context)
{
    char topic[TOPIC_SIZE], command[SPARKPLUG_COMMAND_SIZE];
    if (reader->sparkplug && sparkplug_ask_rebirth(reader->sparkplug, data_topic, topic, command))
        on_command(context, topic, command);
}

void input_reader_note_gap(struct input_reader *reader, input_command_fn *on_command, void *context)
{
    const struct task_set *set = reader->config->tasks;
    if (!reader->sparkplug)
        return;
    sparkplug_end_pauses(reader->sparkplug);
    for (char topic[TOPIC_SIZE]; sparkplug_forget_birth(reader->sparkplug, topic);) {
        for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
            if (task->rebirth && task_match(task, topic, &(struct captures){ 0 }))
                ask_rebirth(reader, topic, on_command, context);
        }
    }
}

void input_reader_close(struct input_reader *reader)
{
    free(reader->pool.data);
    free(reader->decoded);
    free(reader->recents);
    sparkplug_free(reader->sparkplug);
}

/* False if no array or object stands at the path, or before its first star. Past a star, an element that
 * lacks the rest is passed over, as a keep-alive is. */
static bool walk_path(struct walk *walk, struct slice value, struct slice path)
{
    size_t star = slice_find(path, "*");
    bool has_star = star < path.n_bytes;
    struct json_cursor cursor = { .rest =
                                      json_text_find(value, (struct slice){ path.text, star - has_star }) };
    struct slice rest = slice_from(path, has_star ? star + 1 + (path.text[star - 1] == '[') : star);
    if (!cursor.rest.text || !json_text_is_container(cursor.rest))
        return false;
    while (json_text_next(&cursor)) {
        if (rest.n_bytes > 0) {
            walk_path(walk, cursor.value, rest);
            continue;
        }
        walk->values->sources[SOURCE_ITEM] = (struct value){ cursor.value, true };
        walk->values->sources[SOURCE_KEY] = (struct value){ cursor.key, true };
        walk->n_items++;
        walk->visit(walk);
    }
    return true;
}

/* Visits the items at the first of the task's paths that is there, or the payload once. */
static int walk_items(struct walk *walk, struct error *err)
{
    const char *each = walk->task->each;
    struct value payload = walk->values->sources[SOURCE_PAYLOAD];
    if (!each) {
        walk->n_items++;
        walk->visit(walk);
        return 0;
    }
    if (!payload.is_json && json_text_check(payload.text, err))
        return error_prefix(err, "the task takes items from a JSON payload");
    for (const char *at = each; *at; at += *at == '|') {
        struct slice path = { at, strcspn(at, "|") };
        if (walk_path(walk, payload.text, slice_from(path, strlen("payload"))))
            return 0;
        at += path.n_bytes;
    }
    return error_set(err, ERR_INVALID, "there is no array or object at %.256s, which is the task's each",
                     each);
}

/* Returns the job's number. */
static int64_t hand_over(const struct reading *reading, struct slice payload, struct slice item, bool clears)
{
    struct request job = { .payload = payload,
                           .subscriber = reading->walk.task,
                           .topic = reading->message->topic,
                           .item = item,
                           .clears = clears };
    reading->message->on_job(reading->message->context, &job);
    return job.job;
}

/* It keeps no more of the payload than its error can quote. */
static int64_t add_faulty_job(const struct reading *reading, struct slice payload, const struct error *fault)
{
    char item[sizeof fault->text + 2];
    size_t room = min_size((size_t)reading->reader->config->queue.max_request_bytes / 2, RESULT_INPUT_BYTES);
    snprintf(item, min_size(sizeof item, room), "%c%s%s", REQUEST_FAULT_MARK,
             fault->code == ERR_LIMIT ? LIMIT_MARK : "", fault->text);
    return hand_over(reading, (struct slice){ payload.text, min_size(payload.n_bytes, room) }, slice_of(item),
                     false);
}

int input_check_job(const struct request *job, struct error *err)
{
    if (job->is_barred)
        return error_set(err, ERR_INVALID, BARRED);
    if (job->item.n_bytes == 0 || job->item.text[0] != REQUEST_FAULT_MARK)
        return 0;
    bool is_limit = job->item.n_bytes > 1 && job->item.text[1] == *LIMIT_MARK;
    struct slice text = slice_from(job->item, 1 + is_limit);
    return error_set(err, is_limit ? ERR_LIMIT : ERR_INVALID, "%.*s", (int)text.n_bytes, text.text);
}

int input_check_size(const struct config *config, size_t n_bytes, struct error *err)
{
    size_t max_bytes = (size_t)config->queue.max_request_bytes;
    if (n_bytes > max_bytes)
        return error_set(err, ERR_LIMIT, "the request has %zu bytes; the limit is %zu", n_bytes, max_bytes);
    return 0;
}

static int64_t add_job(const struct reading *reading, struct slice payload, struct slice item, bool clears)
{
    struct error err;
    if (input_check_size(reading->reader->config, payload.n_bytes + item.n_bytes, &err))
        return add_faulty_job(reading, item.text ? item : payload, &err);
    return hand_over(reading, payload, item, clears);
}

/* The entry for the topic that the result would go to, or NULL if the item names none. */
static struct recent *find_recent(const struct reading *reading)
{
    const struct task *task = reading->walk.task;
    const struct input_message *message = reading->message;
    char topic[TOPIC_SIZE];
    struct error ignored;
    if (!reading->reader->recents || (task->dedupe_ms == 0 && !task->retain) ||
        (task->topics[TOPIC_PUBLISH] &&
         task_fill_topic(task->topics[TOPIC_PUBLISH], reading->walk.values, topic, &ignored)))
        return NULL;
    uint64_t key =
        payload_digest(slice_of(task->topics[TOPIC_PUBLISH] ? topic : message->topic)) + (uintptr_t)task;
    struct recent *ways = reading->reader->recents + key % (N_RECENTS - RECENT_WAYS), *oldest = ways;
    for (struct recent *recent = ways; recent < ways + RECENT_WAYS; recent++) {
        if (recent->key == key && recent->job && message->is_unanswered(message->context, recent->job))
            *recent = (struct recent){ .key = key };
        if (recent->key == key)
            return recent;
        oldest = recent->time_ms < oldest->time_ms ? recent : oldest;
    }
    *oldest = (struct recent){ .key = key };
    return oldest;
}

/* What the pool has left, for a text that is of no use once the pool is used again. */
static struct writer rest_of_pool(const struct json_pool *pool)
{
    return (struct writer){ .text = pool->data + pool->used_bytes,
                            .capacity = pool->n_bytes - pool->used_bytes };
}

/* Remembers the job, unless it is a repeat. */
static bool is_repeat(const struct reading *reading, struct recent *recent)
{
    const struct task *task = reading->walk.task;
    uint64_t digest = 0;
    if (task->dedupe_ms > 0) {
        struct writer prompt = rest_of_pool(reading->walk.pool);
        struct error ignored;
        if (template_write(&prompt, task->prompt, reading->walk.values, &ignored) == 0 &&
            prompt.n_bytes <= prompt.capacity)
            digest = payload_digest((struct slice){ prompt.text, prompt.n_bytes });
    }
    double now_ms = monotonic_ms();
    if (digest && digest == recent->prompt_digest && now_ms - recent->time_ms < (double)task->dedupe_ms)
        return true;
    *recent = (struct recent){ .key = recent->key, .prompt_digest = digest, .time_ms = now_ms };
    return false;
}

/* Ends a run of repeats, and clears a retained result if one may be there. Another member of a pool may have
 * left one. */
static void clear(const struct reading *reading, struct recent *recent, struct slice payload,
                  struct slice item)
{
    if (!recent)
        return;
    if (reading->walk.task->retain && (!recent->is_cleared || reading->reader->config->pool))
        recent->job = add_job(reading, payload, item, true);
    *recent = (struct recent){ recent->key, recent->job, .is_cleared = true, .time_ms = monotonic_ms() };
}

static void add_member(struct writer *object, const char *name, struct slice value)
{
    if (!value.text)
        return;
    writer_add(object, slice_of(object->n_bytes > 1 ? ", " : ""));
    writer_quote(object, slice_of(name));
    writer_add(object, slice_of(": "));
    writer_add(object, value);
}

/* An item's job has for its payload only what the templates use of the rest of the message. */
static void start_extract(struct reading *reading)
{
    struct json_pool *pool = reading->walk.pool;
    size_t capacity = (size_t)reading->reader->config->queue.max_request_bytes;
    char *text = json_pool_take(pool, capacity);
    reading->extract = (struct writer){ .text = text, .capacity = text ? capacity : 0 };
    writer_add(&reading->extract, slice_of("{"));
    const char *name;
    json_t *unused;
    json_object_foreach (reading->walk.task->payload_names, name, unused) {
        struct value value;
        struct error ignored;
        template_find(slice_of(name), reading->walk.values, &value, &ignored);
        add_member(&reading->extract, name, value.text);
    }
}

static int end_extract(const struct reading *reading, struct slice *text, struct error *err)
{
    struct writer extract = reading->extract;
    if (reading->walk.task->uses_key)
        add_member(&extract, "key", reading->walk.values->sources[SOURCE_KEY].text);
    writer_add(&extract, slice_of("}"));
    if (extract.n_bytes > extract.capacity)
        return error_set(err, ERR_LIMIT, "what the task uses of the payload exceeds queue.max_request_size");
    *text = reading->walk.values->extract = (struct slice){ extract.text, extract.n_bytes };
    return 0;
}

static void take_item(struct walk *walk)
{
    const struct reading *reading = (struct reading *)walk;
    struct slice payload = reading->payload, item = walk->values->sources[SOURCE_ITEM].text;
    struct error err;
    walk->values->extract = (struct slice){ 0 }; /* which lacks what only the conditions use */
    enum verdict verdict = reading->verdict;
    if (verdict > VERDICT_FAILS)
        verdict =
            verdict_of_both(verdict, conditions_judge(walk->task, true, walk->values, walk->pool, &err));
    if (verdict == VERDICT_ERROR || (item.text && end_extract(reading, &payload, &err))) {
        add_faulty_job(reading, item.text ? item : payload, &err);
        return;
    }
    struct recent *recent = verdict == VERDICT_SILENT ? NULL : find_recent(reading);
    if (verdict == VERDICT_HOLDS && !(recent && is_repeat(reading, recent))) {
        int64_t job = add_job(reading, payload, item, false);
        if (recent)
            recent->job = job;
        return;
    }
    reading->message->on_filtered(reading->message->context, walk->task);
    if (verdict == VERDICT_FAILS)
        clear(reading, recent, payload, item);
}

static int recode(const char *encoding, struct slice from, struct writer *to, struct error *err)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return error_set(err, ERR_MEMORY, "cannot read %s: %s", encoding, strerror(errno));
    size_t n_unerased = from.n_bytes; /* behind the text's terminator, a buffer may be erased to 0xff */
    while (n_unerased > 0 && from.text[n_unerased - 1] == '\xff')
        n_unerased--;
    if (n_unerased > 0 && n_unerased + 1 < from.n_bytes && !from.text[n_unerased - 1])
        from.n_bytes = n_unerased;
    char *in = (char *)from.text, *out = to->text;
    size_t n_left = from.n_bytes, room = to->capacity;
    bool is_full = iconv(converter, &in, &n_left, &out, &room) == (size_t)-1 && errno == E2BIG;
    iconv(converter, NULL, NULL, &out, &room); /* some hold a letter back, in case an accent follows */
    iconv_close(converter);
    to->n_bytes = to->capacity - room;
    if (payload_unwrap(in, n_left).n_bytes == 0) /* padding may end in half a character */
        return 0;
    if (is_full)
        return error_set(err, ERR_LIMIT, "the payload is too large as UTF-8; raise queue.max_request_size");
    return error_set(err, ERR_INVALID, "the payload is not valid %s: byte 0x%02x at offset %zu", encoding,
                     (unsigned char)*in, from.n_bytes - n_left);
}

static int decode(struct reading *reading, struct error *err)
{
    const struct task *task = reading->walk.task;
    const struct input_reader *reader = reading->reader;
    struct slice payload = reading->message->payload;
    bool is_binary = task->input == INPUT_SPARKPLUG && sparkplug_is_binary(reading->message->topic);
    if ((is_binary || task->encoding) && payload.n_bytes > 0) {
        struct writer text = { .text = reader->decoded, .capacity = sizing_packet_bytes(reader->config) };
        if (!text.text || (is_binary && !reader->sparkplug))
            return error_set(err, ERR_MEMORY, "out of memory");
        if (is_binary ? sparkplug_decode(reader->sparkplug, reading->message->topic, payload, &text, err)
                      : recode(task->encoding, payload, &text, err))
            return -1;
        payload = (struct slice){ text.text, text.n_bytes };
    }
    reading->payload = payload_unwrap(payload.text, payload.n_bytes);
    return 0;
}

/* An empty message is how a retained one is cleared, and how a PLC says that it has nothing. */
static void take_empty(const struct reading *reading)
{
    reading->walk.values->sources[SOURCE_PAYLOAD] = (struct value){ 0 };
    clear(reading, find_recent(reading), slice_of(""), (struct slice){ 0 });
}

static int take_payload(struct reading *reading, struct error *err)
{
    struct walk *walk = &reading->walk;
    const struct task *task = walk->task;
    struct slice text = payload_trim(reading->payload);
    if (text.n_bytes == 0) {
        take_empty(reading);
        return 0;
    }
    if (task->each || task->when || task->dedupe_ms > 0 || task->retain) {
        if (payload_check_text(reading->payload, true, err))
            return -1;
        walk->values->sources[SOURCE_PAYLOAD] = value_of_payload(text);
    }
    json_pool_empty(walk->pool);
    reading->verdict = conditions_judge(task, false, walk->values, walk->pool, err);
    if (reading->verdict == VERDICT_ERROR)
        return -1;
    if (task->each)
        start_extract(reading);
    if (walk_items(walk, err) && reading->verdict == VERDICT_HOLDS)
        return -1;
    if (walk->n_items == 0)
        reading->message->on_filtered(reading->message->context, task);
    return 0;
}

/* A cut may have taken only the padding of a text. */
static int check_message(const struct input_message *message, const struct task *task, struct error *err)
{
    if (message->is_barred)
        return error_set(err, ERR_INVALID, BARRED);
    struct slice payload = message->payload;
    bool is_text = !task->encoding && task->input == INPUT_TEXT;
    if (message->n_cut_bytes == 0 || (is_text && payload.n_bytes > 0 && !payload.text[payload.n_bytes - 1]))
        return 0;
    return error_set(err, ERR_LIMIT, "the message has %zu bytes; raise queue.max_request_size",
                     payload.n_bytes + message->n_cut_bytes);
}

static void read_for_task(struct input_reader *reader, const struct input_message *message,
                          const struct task *task)
{
    struct template_values values;
    task_topic_values(task, reader->config->node, message->topic, &values);
    struct reading reading = { .walk = { task, &values, &reader->pool, take_item, 0 },
                               .reader = reader,
                               .message = message,
                               .payload = message->payload };
    struct error err;
    if (check_message(message, task, &err) || decode(&reading, &err) || take_payload(&reading, &err))
        add_faulty_job(&reading, reading.payload, &err);
    if (task->rebirth)
        ask_rebirth(reader, message->topic, message->on_command, message->context);
}

void input_read(struct input_reader *reader, const struct input_message *message)
{
    const struct task_set *set = reader->config->tasks;
    if (reader->sparkplug)
        sparkplug_note_birth(reader->sparkplug, message->topic,
                             message->n_cut_bytes > 0 || message->is_barred ? slice_of("")
                                                                            : message->payload);
    for (const struct task *task = set->tasks; task < set->tasks + set->n_tasks; task++) {
        struct captures captures;
        if ((!message->is_retained || task->retained) && task_match(task, message->topic, &captures))
            read_for_task(reader, message, task);
    }
}

struct choice_of_item {
    struct walk walk;
    struct template_values chosen;
    size_t n_chosen;
};

static void consider_item(struct walk *walk)
{
    struct choice_of_item *choice = (struct choice_of_item *)walk;
    struct error ignored;
    if (conditions_judge(walk->task, true, walk->values, walk->pool, &ignored) == VERDICT_HOLDS &&
        choice->n_chosen++ == 0)
        choice->chosen = *walk->values;
}

int input_choose_item(const struct task *task, struct template_values *values, struct json_pool *pool,
                      struct error *err)
{
    struct choice_of_item choice = { .walk = { task, values, pool, consider_item, 0 } };
    enum verdict verdict = conditions_judge(task, false, values, pool, err);
    if (verdict == VERDICT_ERROR || (verdict == VERDICT_HOLDS && walk_items(&choice.walk, err)))
        return -1;
    if (choice.n_chosen == 0)
        return error_set(err, ERR_INVALID, "the payload is filtered out by the task's each or when");
    if (choice.n_chosen > 1)
        return error_set(err, ERR_INVALID, "the payload holds %zu jobs for the task; give one at a time",
                         choice.n_chosen);
    *values = choice.chosen;
    return 0;
}
