/* Reading Sparkplug B with protobuf-c, by the Sparkplug specification 3.0, section 6.4. */
#include "daemon/request/sparkplug.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "base/util.h"
#include "daemon/request/peek.h"
#include "daemon/util/json_pool.h"
#include "sparkplug.pb-c.c" // NOLINT(bugprone-suspicious-include): generated, and of use to this file alone

#define BIRTHS_BYTES (2 * MIB) /* some 30,000 metrics */
#define POOL_BYTES_PER_BYTE 2  /* a copy of each metric, and some 80 bytes to list it */
#define MAX_TEMPLATE_DEPTH 8
#define REBIRTH_PAUSE_MS 10000
#define N_PAUSES 1024

enum datatype {
    TYPE_UNKNOWN,
    TYPE_INT8,
    TYPE_INT16,
    TYPE_INT32,
    TYPE_INT64,
    TYPE_UINT8,
    TYPE_UINT16,
    TYPE_UINT32,
    TYPE_UINT64,
    TYPE_FLOAT,
    TYPE_DOUBLE,
    TYPE_BOOLEAN,
    TYPE_INT8_ARRAY = 22, /* and so on, in the order above */
    TYPE_DOUBLE_ARRAY = 31,
    TYPE_BOOLEAN_ARRAY,
    TYPE_STRING_ARRAY,
    TYPE_DATETIME_ARRAY,
};

/* What a birth says of a metric. */
struct definition {
    uint64_t key;
    uint32_t name_offset, datatype; /* from the start of the birth */
};

struct birth {
    struct birth *next;
    uint64_t sender;
    const char *topic;
    size_t n_bytes, n_definitions;
    struct definition definitions[]; /* by their keys, and followed by the names and the topic */
};

struct sparkplug {
    struct birth *births; /* the last one used comes first */
    struct json_pool pool;
    ProtobufCAllocator allocator;
    bool lacked_birth;
    struct pause {
        uint64_t node; /* the hash of its command topic, which also gives the index */
        double end_ms;
    } pauses[N_PAUSES];
};

struct decoder {
    struct sparkplug *sparkplug;
    const struct birth *birth; /* or NULL */
    struct writer *json;
    struct error *err;
};

size_t sparkplug_bytes(size_t max_payload_bytes)
{
    return sizeof(struct sparkplug) + BIRTHS_BYTES + POOL_BYTES_PER_BYTE * max_payload_bytes;
}

static void *take(void *pool, size_t n_bytes)
{
    return json_pool_take(pool, n_bytes);
}

static void keep(void *pool, void *block)
{
    (void)pool;
    (void)block;
}

struct sparkplug *sparkplug_new(size_t max_payload_bytes)
{
    size_t pool_bytes = POOL_BYTES_PER_BYTE * max_payload_bytes;
    struct sparkplug *sparkplug = malloc(sizeof *sparkplug + pool_bytes);
    if (sparkplug)
        *sparkplug = (struct sparkplug){ .pool = { .data = (char *)(sparkplug + 1), .n_bytes = pool_bytes },
                                         .allocator = { take, keep, &sparkplug->pool } };
    return sparkplug;
}

/* Frees those past the first that take that many bytes together. */
static void trim_births(struct birth **link, size_t max_bytes)
{
    for (; *link && (*link)->n_bytes <= max_bytes; link = &(*link)->next)
        max_bytes -= (*link)->n_bytes;
    while (*link) {
        struct birth *birth = *link;
        *link = birth->next;
        free(birth);
    }
}

bool sparkplug_forget_birth(struct sparkplug *sparkplug, char data_topic[TOPIC_SIZE])
{
    struct birth *birth = sparkplug->births;
    if (!birth)
        return false;
    struct slice type = topic_level(birth->topic, 2);
    snprintf(data_topic, TOPIC_SIZE, "%.*sDATA%s", (int)(type.text + 1 - birth->topic), birth->topic,
             type.text + type.n_bytes);
    sparkplug->births = birth->next;
    sparkplug->lacked_birth = true;
    free(birth);
    return true;
}

void sparkplug_free(struct sparkplug *sparkplug)
{
    if (sparkplug)
        trim_births(&sparkplug->births, 0);
    free(sparkplug);
}

bool sparkplug_is_binary(const char *topic)
{
    return !slice_is(topic_level(topic, 1), "STATE");
}

/* A topic is spBv1.0/<group>/<type>/<node>[/<device>]. */
static uint64_t sender_of(const char *topic)
{
    return 3 * payload_digest(topic_level(topic, 1)) + payload_digest(slice_of(topic_level(topic, 3).text));
}

/* Takes it out of the list. NULL if there is none. */
static struct birth *take_birth(struct sparkplug *sparkplug, uint64_t sender)
{
    struct birth **link = &sparkplug->births;
    while (*link && (*link)->sender != sender)
        link = &(*link)->next;
    struct birth *birth = *link;
    if (birth)
        *link = birth->next;
    return birth;
}

static void put_first(struct sparkplug *sparkplug, struct birth *birth)
{
    birth->next = sparkplug->births;
    sparkplug->births = birth;
}

static uint64_t key_of(const Sparkplug__Metric *metric)
{
    return metric->has_alias ? metric->alias : payload_digest(slice_of(metric->name ? metric->name : ""));
}

static int compare_keys(const void *a, const void *b)
{
    uint64_t x = ((const struct definition *)a)->key, y = ((const struct definition *)b)->key;
    return (x > y) - (x < y);
}

static Sparkplug__Payload *unpack_payload(struct sparkplug *sparkplug, struct slice payload)
{
    json_pool_empty(&sparkplug->pool);
    return sparkplug__payload__unpack(&sparkplug->allocator, payload.n_bytes, (const uint8_t *)payload.text);
}

/* Returns the size of the birth, and fills it in unless it is NULL. A metric that cannot be read is left out.
 */
static size_t lay_out_birth(struct sparkplug *sparkplug, const Sparkplug__Payload *payload,
                            struct birth *birth)
{
    size_t n_bytes = sizeof *birth + payload->n_metrics * sizeof *birth->definitions;
    size_t used_bytes = sparkplug->pool.used_bytes;
    for (size_t i = 0; i < payload->n_metrics; i++, sparkplug->pool.used_bytes = used_bytes) {
        const Sparkplug__Metric *metric = sparkplug__metric__unpack(
            &sparkplug->allocator, payload->metrics[i].len, payload->metrics[i].data);
        if (!metric || !metric->name)
            continue;
        if (birth) {
            birth->definitions[birth->n_definitions++] =
                (struct definition){ key_of(metric), (uint32_t)n_bytes, metric->datatype };
            memcpy((char *)birth + n_bytes, metric->name, strlen(metric->name) + 1);
        }
        n_bytes += strlen(metric->name) + 1;
    }
    return n_bytes;
}

void sparkplug_note_birth(struct sparkplug *sparkplug, const char *topic, struct slice payload)
{
    sparkplug->lacked_birth = false;
    if (!slice_is(topic_level(topic, 2), "NBIRTH") && !slice_is(topic_level(topic, 2), "DBIRTH"))
        return;
    free(take_birth(sparkplug, sender_of(topic)));
    const Sparkplug__Payload *unpacked = unpack_payload(sparkplug, payload);
    size_t n_more_bytes = strlen(topic) + 1 + 2 * sizeof(void *);
    size_t n_bytes = unpacked ? lay_out_birth(sparkplug, unpacked, NULL) + n_more_bytes : SIZE_MAX;
    if (n_bytes > BIRTHS_BYTES)
        return;
    trim_births(&sparkplug->births, BIRTHS_BYTES - n_bytes);
    struct birth *birth = malloc(n_bytes);
    if (!birth)
        return;
    *birth = (struct birth){ .sender = sender_of(topic), .n_bytes = n_bytes };
    birth->topic =
        memcpy((char *)birth + lay_out_birth(sparkplug, unpacked, birth), topic, strlen(topic) + 1);
    qsort(birth->definitions, birth->n_definitions, sizeof *birth->definitions, compare_keys);
    put_first(sparkplug, birth);
}

static int refuse(const struct decoder *decoder)
{
    return error_set(decoder->err, ERR_INVALID, "the payload %s",
                     decoder->sparkplug->pool.exhausted ? "has too many metrics; raise queue.max_request_size"
                                                        : "is not valid Sparkplug B");
}

/* With the fewest digits that give it back. */
static void write_real(struct writer *json, double value, bool is_float)
{
    char text[40];
    for (int n_digits = is_float ? FLT_DIG : DBL_DIG; n_digits <= DBL_DECIMAL_DIG; n_digits++) {
        snprintf(text, sizeof text, "%.*g", n_digits, value);
        if (is_float ? strtof(text, NULL) == value : strtod(text, NULL) == value)
            break;
    }
    writer_add(json, slice_of(isnan(value) ? "NaN" : text));
}

/* Some writers extend a negative number's sign to the field's width, and others do not. */
static void write_integer(struct writer *json, uint64_t bits, uint32_t type)
{
    int shift = type >= TYPE_INT8 && type <= TYPE_INT64 ? 64 - (8 << (type - TYPE_INT8)) : -1;
    if (shift < 0)
        writer_print(json, "%" PRIu64, bits);
    else
        writer_print(json, "%" PRId64, (int64_t)(bits << shift) >> shift);
}

/* Little-endian. Bytes of any other type are a list of their values. */
static void write_numbers(struct writer *json, ProtobufCBinaryData bytes, uint32_t array_type)
{
    static const size_t sizes[] = { 0, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8 };
    uint32_t type = array_type == TYPE_DATETIME_ARRAY ? TYPE_INT64 : TYPE_UINT8;
    if (array_type >= TYPE_INT8_ARRAY && array_type <= TYPE_DOUBLE_ARRAY)
        type = array_type - TYPE_INT8_ARRAY + TYPE_INT8;
    for (size_t at = 0; at + sizes[type] <= bytes.len; at += sizes[type]) {
        union {
            uint64_t bits;
            float single;
            double real;
        } number = { 0 };
        memcpy(&number, bytes.data + at, sizes[type]);
        writer_add(json, slice_of(at > 0 ? ", " : ""));
        if (type >= TYPE_FLOAT)
            write_real(json, type == TYPE_FLOAT ? number.single : number.real, type == TYPE_FLOAT);
        else
            write_integer(json, number.bits, type);
    }
}

/* A count of four bytes, and then bits, the highest first. */
static void write_booleans(struct writer *json, ProtobufCBinaryData bytes)
{
    uint32_t count = 0;
    if (bytes.len >= sizeof count)
        memcpy(&count, bytes.data, sizeof count);
    for (size_t i = 0; i < count && sizeof count + i / 8 < bytes.len; i++)
        writer_print(json, "%s%s", i > 0 ? ", " : "",
                     bytes.data[sizeof count + i / 8] << i % 8 & 0x80 ? "true" : "false");
}

static void write_strings(struct writer *json, ProtobufCBinaryData bytes)
{
    for (size_t at = 0, n; at < bytes.len; at += n + 1) {
        n = strnlen((char *)bytes.data + at, bytes.len - at);
        writer_add(json, slice_of(at > 0 ? ", " : ""));
        writer_quote(json, (struct slice){ (char *)bytes.data + at, n });
    }
}

static void write_array(struct writer *json, ProtobufCBinaryData bytes, uint32_t type)
{
    writer_add(json, slice_of("["));
    if (type == TYPE_BOOLEAN_ARRAY)
        write_booleans(json, bytes);
    else if (type == TYPE_STRING_ARRAY)
        write_strings(json, bytes);
    else
        write_numbers(json, bytes, type);
    writer_add(json, slice_of("]"));
}

static int write_metrics(struct decoder *decoder, const ProtobufCBinaryData *metrics, size_t n_metrics,
                         int depth);

static int write_value(struct decoder *decoder, const Sparkplug__Metric *metric, int depth)
{
    struct writer *json = decoder->json;
    const Sparkplug__Template *template;
    switch (metric->is_null ? SPARKPLUG__METRIC__VALUE__NOT_SET : metric->value_case) {
    case SPARKPLUG__METRIC__VALUE_INT_VALUE:
        write_integer(json, metric->int_value, metric->datatype);
        return 0;
    case SPARKPLUG__METRIC__VALUE_LONG_VALUE:
        write_integer(json, metric->long_value, metric->datatype);
        return 0;
    case SPARKPLUG__METRIC__VALUE_FLOAT_VALUE:
        write_real(json, metric->float_value, true);
        return 0;
    case SPARKPLUG__METRIC__VALUE_DOUBLE_VALUE:
        write_real(json, metric->double_value, false);
        return 0;
    case SPARKPLUG__METRIC__VALUE_BOOLEAN_VALUE:
        writer_add(json, slice_of(metric->boolean_value ? "true" : "false"));
        return 0;
    case SPARKPLUG__METRIC__VALUE_STRING_VALUE:
        writer_quote(json, metric->string_value.len > 0
                               ? (struct slice){ (char *)metric->string_value.data, metric->string_value.len }
                               : slice_of(""));
        return 0;
    case SPARKPLUG__METRIC__VALUE_BYTES_VALUE:
        write_array(json, metric->bytes_value, metric->datatype);
        return 0;
    case SPARKPLUG__METRIC__VALUE_TEMPLATE_VALUE:
        template = sparkplug__template__unpack(&decoder->sparkplug->allocator, metric->template_value.len,
                                               metric->template_value.data);
        return template && depth < MAX_TEMPLATE_DEPTH
                   ? write_metrics(decoder, template->metrics, template->n_metrics, depth + 1)
                   : refuse(decoder);
    default:
        writer_add(json, slice_of("null"));
        return 0;
    }
}

/* Whether its bits mean different values under different types. */
static bool needs_type(const Sparkplug__Metric *metric)
{
    if (metric->value_case == SPARKPLUG__METRIC__VALUE_INT_VALUE)
        return metric->int_value > INT32_MAX;
    if (metric->value_case == SPARKPLUG__METRIC__VALUE_LONG_VALUE)
        return metric->long_value > INT64_MAX;
    return metric->value_case == SPARKPLUG__METRIC__VALUE_BYTES_VALUE;
}

/* Adds the name and the type that the birth gave it. */
static int complete_metric(const struct decoder *decoder, const struct birth *birth,
                           Sparkplug__Metric *metric)
{
    bool has_name = metric->name && *metric->name;
    const struct definition *definition =
        birth && (!has_name || !metric->datatype)
            ? bsearch(&(struct definition){ .key = key_of(metric) }, birth->definitions, birth->n_definitions,
                      sizeof *definition, compare_keys)
            : NULL;
    if (definition) {
        metric->name = has_name ? metric->name : (char *)birth + definition->name_offset;
        metric->datatype = metric->datatype ? metric->datatype : definition->datatype;
    } else if (!has_name || (!metric->datatype && needs_type(metric))) {
        decoder->sparkplug->lacked_birth = true;
        return error_set(
            decoder->err, ERR_INVALID,
            "no birth that slmd has seen gives the %s of a metric; the task's key rebirth asks for one",
            has_name ? "type" : "name");
    }
    return 0;
}

static int write_metrics(struct decoder *decoder, const ProtobufCBinaryData *metrics, size_t n_metrics,
                         int depth)
{
    struct sparkplug *sparkplug = decoder->sparkplug;
    struct writer *json = decoder->json;
    size_t used_bytes = sparkplug->pool.used_bytes;
    writer_add(json, slice_of("["));
    for (size_t i = 0; i < n_metrics; i++, sparkplug->pool.used_bytes = used_bytes) {
        Sparkplug__Metric *metric =
            sparkplug__metric__unpack(&sparkplug->allocator, metrics[i].len, metrics[i].data);
        if (!metric)
            return refuse(decoder);
        if (complete_metric(decoder, depth == 0 ? decoder->birth : NULL, metric))
            return -1;
        writer_print(json, "%s{\"name\": ", i > 0 ? ", " : "");
        writer_quote(json, slice_of(metric->name));
        if (metric->has_timestamp)
            writer_print(json, ", \"timestamp\": %" PRIu64, metric->timestamp);
        writer_print(json, "%s, \"value\": ", metric->is_historical ? ", \"is_historical\": true" : "");
        if (write_value(decoder, metric, depth))
            return -1;
        writer_add(json, slice_of("}"));
        if (json->n_bytes + strlen("]}") > json->capacity)
            return error_set(decoder->err, ERR_LIMIT,
                             "the payload is too large as JSON; raise queue.max_request_size");
    }
    writer_add(json, slice_of("]"));
    return 0;
}

int sparkplug_decode(struct sparkplug *sparkplug, const char *topic, struct slice payload,
                     struct writer *json, struct error *err)
{
    struct birth *birth = take_birth(sparkplug, sender_of(topic));
    if (birth)
        put_first(sparkplug, birth);
    struct decoder decoder = { sparkplug, birth, json, err };
    const Sparkplug__Payload *unpacked = unpack_payload(sparkplug, payload);
    if (!unpacked)
        return refuse(&decoder);
    writer_add(json, slice_of("{"));
    if (unpacked->has_timestamp)
        writer_print(json, "\"timestamp\": %" PRIu64 ", ", unpacked->timestamp);
    if (unpacked->has_seq)
        writer_print(json, "\"seq\": %" PRIu64 ", ", unpacked->seq);
    writer_add(json, slice_of("\"metrics\": "));
    if (write_metrics(&decoder, unpacked->metrics, unpacked->n_metrics, 0))
        return -1;
    writer_add(json, slice_of("}"));
    return 0;
}

static void pack_rebirth(char command[SPARKPLUG_COMMAND_SIZE])
{
    Sparkplug__Metric metric = SPARKPLUG__METRIC__INIT;
    Sparkplug__Payload payload = SPARKPLUG__PAYLOAD__INIT;
    metric.name = "Node Control/Rebirth";
    metric.has_datatype = metric.boolean_value = true;
    metric.datatype = TYPE_BOOLEAN;
    metric.value_case = SPARKPLUG__METRIC__VALUE_BOOLEAN_VALUE;
    uint8_t bytes[SPARKPLUG_COMMAND_SIZE];
    ProtobufCBinaryData packed = { sparkplug__metric__pack(&metric, bytes), bytes };
    payload.has_timestamp = true;
    payload.timestamp = 1000 * (uint64_t)time(NULL);
    payload.n_metrics = 1;
    payload.metrics = &packed;
    command[sparkplug__payload__pack(&payload, (uint8_t *)command)] = '\0';
}

void sparkplug_end_pauses(struct sparkplug *sparkplug)
{
    memset(sparkplug->pauses, 0, sizeof sparkplug->pauses);
}

bool sparkplug_ask_rebirth(struct sparkplug *sparkplug, const char *topic, char command_topic[TOPIC_SIZE],
                           char command[SPARKPLUG_COMMAND_SIZE])
{
    struct slice type = topic_level(topic, 2), node = topic_level(topic, 3);
    if (!sparkplug->lacked_birth || !slice_contains(type, "DATA") || strlen(topic) > TOPIC_MAX_BYTES)
        return false;
    snprintf(command_topic, TOPIC_SIZE, "%.*sNCMD/%.*s", (int)(type.text - topic), topic, (int)node.n_bytes,
             node.text);
    uint64_t digest = payload_digest(slice_of(command_topic));
    struct pause *pause = &sparkplug->pauses[digest % N_PAUSES];
    if (pause->node == digest && monotonic_ms() < pause->end_ms)
        return false;
    *pause = (struct pause){ digest, monotonic_ms() + REBIRTH_PAUSE_MS };
    pack_rebirth(command);
    return true;
}
