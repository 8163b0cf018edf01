/* The outbox: letters packed end to end, oldest first. */
#include "daemon/core/outbox.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/front/route.h"

/* A reply without the answer: names, figures, a message and eight warnings, with every character escaped. */
#define MAX_FRAME_BYTES (4 * KIB)
/* Never promised, so that some two thousand requests can still be told `busy`. */
#define REFUSALS_BYTES (512 * KIB)
/* For the finals that gather while the broker is away. */
#define BACKLOG_BYTES (256 * KIB)

size_t outbox_envelope_bytes(size_t n_correlation_bytes)
{
    return sizeof(struct letter) + TOPIC_SIZE + NAME_SIZE + MAX_FRAME_BYTES +
           max_size(n_correlation_bytes, ROUTE_FREE_CORRELATION_BYTES);
}

size_t outbox_answer_bytes(size_t n_correlation_bytes, size_t answer_bytes)
{
    return 2 * (outbox_envelope_bytes(n_correlation_bytes) + answer_bytes);
}

/* One answer more than can run, since admission always keeps room for the next. */
size_t outbox_size(size_t n_requests, size_t n_running, size_t answer_bytes)
{
    return REFUSALS_BYTES + BACKLOG_BYTES + n_requests * outbox_envelope_bytes(0) +
           (n_running + 1) * outbox_answer_bytes(0, answer_bytes);
}

int outbox_open(struct outbox *outbox, size_t n_bytes, struct error *err)
{
    *outbox = (struct outbox){ .data = malloc(n_bytes), .n_bytes = n_bytes };
    return outbox->data ? 0 : error_set(err, ERR_MEMORY, "out of memory for the outbox");
}

void outbox_close(struct outbox *outbox)
{
    free(outbox->data);
    *outbox = (struct outbox){ 0 };
}

static size_t free_bytes(const struct outbox *outbox)
{
    return outbox->n_bytes - outbox->used_bytes - outbox->promised_bytes;
}

bool outbox_can_promise(const struct outbox *outbox, size_t n_bytes)
{
    return n_bytes + REFUSALS_BYTES <= free_bytes(outbox);
}

bool outbox_promise(struct outbox *outbox, size_t n_bytes, size_t keep_bytes)
{
    if (!outbox_can_promise(outbox, n_bytes + keep_bytes))
        return false;
    outbox->promised_bytes += n_bytes;
    return true;
}

void outbox_redeem(struct outbox *outbox, size_t n_bytes)
{
    assert(n_bytes <= outbox->promised_bytes);
    outbox->promised_bytes -= n_bytes;
}

struct letter *outbox_add(struct outbox *outbox, const struct mqtt_message *message, const char *id)
{
    size_t n_names_bytes = strlen(message->topic) + strlen(id) + 2;
    size_t size =
        round_up(sizeof(struct letter) + message->n_correlation_bytes + n_names_bytes + message->n_bytes,
                 _Alignof(struct letter));
    if (size > free_bytes(outbox))
        return NULL;
    struct letter *letter = (struct letter *)(outbox->data + outbox->used_bytes);
    outbox->used_bytes += size;
    *letter = (struct letter){
        .ticket = ++outbox->last_ticket,
        .is_final = message->qos > 0,
        .has_correlation = message->correlation != NULL,
        .size = (uint32_t)size,
        .n_correlation_bytes = (uint32_t)message->n_correlation_bytes,
        .n_payload_bytes = (uint32_t)message->n_bytes,
    };
    if (message->correlation)
        memcpy(letter->data, message->correlation, message->n_correlation_bytes);
    stpcpy(stpcpy(letter->data + message->n_correlation_bytes, message->topic) + 1, id);
    return letter;
}

/* The first letter for NULL; NULL after the last. */
static struct letter *next_letter(const struct outbox *outbox, const struct letter *letter)
{
    size_t offset = letter ? (size_t)((const char *)letter - outbox->data) + letter->size : 0;
    return offset < outbox->used_bytes ? (struct letter *)(outbox->data + offset) : NULL;
}

struct letter *outbox_first(const struct outbox *outbox, enum letter_state state)
{
    struct letter *letter = next_letter(outbox, NULL);
    while (letter && letter->state != state)
        letter = next_letter(outbox, letter);
    return letter;
}

struct letter *outbox_find(const struct outbox *outbox, uint64_t ticket)
{
    struct letter *letter = next_letter(outbox, NULL);
    while (letter && letter->ticket < ticket)
        letter = next_letter(outbox, letter);
    return letter && letter->ticket == ticket ? letter : NULL;
}

void outbox_rewind(struct outbox *outbox)
{
    for (struct letter *letter = next_letter(outbox, NULL); letter; letter = next_letter(outbox, letter)) {
        if (letter->state == LETTER_SENT)
            letter->state = letter->is_final ? LETTER_WAITING : LETTER_DONE;
    }
}

void outbox_sweep(struct outbox *outbox)
{
    size_t kept_bytes = 0;
    for (struct letter *letter = next_letter(outbox, NULL), *next; letter; letter = next) {
        next = next_letter(outbox, letter);
        size_t size = letter->state == LETTER_DONE ? 0 : letter->size;
        if (outbox->data + kept_bytes != (char *)letter)
            memmove(outbox->data + kept_bytes, letter, size);
        kept_bytes += size;
    }
    outbox->used_bytes = kept_bytes;
}

size_t outbox_count_finals(const struct outbox *outbox)
{
    size_t count = 0;
    for (struct letter *letter = next_letter(outbox, NULL); letter; letter = next_letter(outbox, letter))
        count += letter->is_final && letter->state != LETTER_DONE;
    return count;
}

static const char *letter_topic(const struct letter *letter)
{
    return letter->data + letter->n_correlation_bytes;
}

const char *letter_id(const struct letter *letter)
{
    return strchr(letter_topic(letter), '\0') + 1;
}

char *letter_payload(struct letter *letter)
{
    return strchr(letter_id(letter), '\0') + 1;
}

struct mqtt_message letter_message(struct letter *letter)
{
    return (struct mqtt_message){
        .topic = letter_topic(letter),
        .payload = letter_payload(letter),
        .n_bytes = letter->n_payload_bytes,
        .qos = letter->is_final,
        .correlation = letter->has_correlation ? letter->data : NULL,
        .n_correlation_bytes = letter->n_correlation_bytes,
    };
}
