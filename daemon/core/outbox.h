/* Replies on their way out, in one buffer of fixed size. A final stays until the broker has acknowledged it.
 * Room for a request's replies is promised before it is accepted, so that they always fit. The caller does
 * the locking. Letters move only in outbox_sweep. */
#ifndef SLMD_CORE_OUTBOX_H
#define SLMD_CORE_OUTBOX_H

#include "daemon/mqtt/client.h"

enum letter_state { LETTER_WAITING, LETTER_SENT, LETTER_DONE };

struct letter {
    uint64_t ticket;              /* counts from 1 */
    const struct task *bare_task; /* whose answer alone this is, on a topic that takes no error; or NULL */
    enum letter_state state;
    bool is_final, has_correlation;
    uint8_t n_strikes; /* connections that ended just after it was sent */
    uint32_t size;     /* up to the next letter */
    uint32_t n_correlation_bytes, n_payload_bytes;
    char data[]; /* the Correlation Data, the topic and the id with their NULs, and the payload */
};

struct outbox {
    char *data;
    size_t n_bytes, used_bytes, promised_bytes;
    uint64_t last_ticket;
};

/* The most that one reply takes beside the text of an answer. */
size_t outbox_envelope_bytes(size_t n_correlation_bytes);
/* The most that a running request adds at its end: the rest of its stream, and the answer in its final. */
size_t outbox_answer_bytes(size_t n_correlation_bytes, size_t answer_bytes);
size_t outbox_size(size_t n_requests, size_t n_running, size_t answer_bytes);

int outbox_open(struct outbox *outbox, size_t n_bytes, struct error *err);
void outbox_close(struct outbox *outbox);

/* Whether so much is free beside a reserve for refusals. */
bool outbox_can_promise(const struct outbox *outbox, size_t n_bytes);
/* Sets room aside, unless that would leave less than keep_bytes and the reserve. */
bool outbox_promise(struct outbox *outbox, size_t n_bytes, size_t keep_bytes);
/* Frees promised room, for the letters that it was meant for. */
void outbox_redeem(struct outbox *outbox, size_t n_bytes);
/* Appends a letter, with room for n_bytes of payload that the caller fills; QoS 1 marks a final. NULL if it
 * does not fit in the room that is promised to nobody. */
struct letter *outbox_add(struct outbox *outbox, const struct mqtt_message *message, const char *id);

/* The oldest letter in that state, or the one with that ticket; NULL if there is none. */
struct letter *outbox_first(const struct outbox *outbox, enum letter_state state);
struct letter *outbox_find(const struct outbox *outbox, uint64_t ticket);
/* After a lost connection: finals that were sent wait again, and stream messages that were sent are done. */
void outbox_rewind(struct outbox *outbox);
/* Removes the letters that are done. */
void outbox_sweep(struct outbox *outbox);
size_t outbox_count_finals(const struct outbox *outbox);

const char *letter_id(const struct letter *letter);
char *letter_payload(struct letter *letter);
struct mqtt_message letter_message(struct letter *letter);

#endif
