/* Sparkplug B payloads as JSON. Data names its metrics by aliases and leaves out their types, so the births
 * of nodes and devices are remembered. */
#ifndef SLMD_REQUEST_SPARKPLUG_H
#define SLMD_REQUEST_SPARKPLUG_H

#include "base/json_text.h"
#include "daemon/mqtt/topic.h"

#define SPARKPLUG_COMMAND_SIZE 64

struct sparkplug;

/* The most that it takes, for payloads up to that size. */
size_t sparkplug_bytes(size_t max_payload_bytes);
/* NULL if there is no memory. */
struct sparkplug *sparkplug_new(size_t max_payload_bytes);
void sparkplug_free(struct sparkplug *sparkplug);

/* False for a host's STATE, which is text. */
bool sparkplug_is_binary(const char *topic);
/* Takes any message. A birth replaces the earlier one of its sender, even if it cannot be read. When the room
 * for births is full, those that were not used for longest go. */
void sparkplug_note_birth(struct sparkplug *sparkplug, const char *topic, struct slice payload);
/* Forgets one, and writes the topic of its sender's data, which then lacks its birth. False if none is left.
 */
bool sparkplug_forget_birth(struct sparkplug *sparkplug, char data_topic[TOPIC_SIZE]);
/* Adds {"timestamp", "seq", "metrics": [{"name", "timestamp", "is_historical", "value"}]}, as far as the
 * payload has them. Fails if that does not fit. */
int sparkplug_decode(struct sparkplug *sparkplug, const char *topic, struct slice payload,
                     struct writer *json, struct error *err);
/* If the message that was decoded last, from that topic, lacked its birth: writes the command that asks its
 * edge node for a rebirth, unless one was written lately. The command holds no NUL, and gets one at its end.
 */
bool sparkplug_ask_rebirth(struct sparkplug *sparkplug, const char *topic, char command_topic[TOPIC_SIZE],
                           char command[SPARKPLUG_COMMAND_SIZE]);
/* No earlier command holds up the next. */
void sparkplug_end_pauses(struct sparkplug *sparkplug);

#endif
