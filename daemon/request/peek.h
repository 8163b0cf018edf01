/* A first look at an incoming payload: quick, and without a tree. */
#ifndef SLMD_REQUEST_PEEK_H
#define SLMD_REQUEST_PEEK_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"
#include "daemon/config/config.h"
#include "daemon/mqtt/topic.h"

/* Without a byte order mark, and without the NULs that pad it at either end. */
struct slice payload_unwrap(const char *data, size_t n_bytes);
/* Without blanks at either end. */
struct slice payload_trim(struct slice payload);
/* Fails unless it is UTF-8 without NULs, and more than blanks. A task's may be given another encoding. */
int payload_check_text(struct slice payload, bool is_for_task, struct error *err);
bool payload_is_object(struct slice payload);
/* Finds a usable id in an object, even in one that is broken or too large to parse, so that its requester can
 * tell which request an error is about. */
bool payload_find_id(struct slice payload, char id[NAME_SIZE]);
/* The priority that an object states, or `otherwise`. */
int payload_find_priority(struct slice payload, int otherwise);
/* The start of its SHA-256: nobody can find another text that has the same. */
uint64_t payload_digest(struct slice payload);
/* The id that a JSON value stands for. */
int payload_read_id(const json_t *value, char id[NAME_SIZE], struct error *err);

#endif
