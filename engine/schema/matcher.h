/* Follows a JSON text byte by byte, in all the ways that a schema may still be read. The text has one form:
 * a space after each colon and comma and no other, and an object's declared keys first and in their order. */
#ifndef SLM_SCHEMA_MATCHER_H
#define SLM_SCHEMA_MATCHER_H

#include "schema/lexer.h"

/* States beyond these are dropped, which can rule out a valid text but never lets an invalid one in. */
#define MATCHER_MAX_STATES (SCHEMA_MAX_ALTERNATIVES + 16)
#define MATCHER_MAX_ADDITIONAL_KEYS 64 /* undeclared ones, in the objects that are open */

enum matcher_mode {
    MODE_VALUE, /* before a value of the union `node` */
    MODE_LITERAL,
    MODE_STRING,
    MODE_NUMBER,
    MODE_OPENED, /* after a bracket or a brace */
    MODE_AFTER,  /* after a value; at depth 0 that is the end */
    MODE_COMMA,  /* after one */
    MODE_MEMBER, /* before a key */
    MODE_KEY,    /* in a declared one, up to the space after its colon */
    MODE_ADDITIONAL_KEY,
    MODE_ADDITIONAL_KEY_ENDED,
    MODE_COLON,
};

/* An object or array that is open. */
struct level {
    uint16_t node, first_key;
    uint32_t count; /* items begun, or declared properties begun or passed over */
};

/* One way to read the text so far. `levels` is its stack. */
struct matcher_state {
    uint8_t mode, depth, n_keys;
    uint16_t node;
    uint16_t edge, n_matched; /* the first literal or key that starts with the n_matched bytes so far */
    uint32_t key_hash;
    union {
        struct number_lexer number;
        struct string_lexer string;
    };
    struct level levels[SCHEMA_MAX_DEPTH];
    uint32_t keys[MATCHER_MAX_ADDITIONAL_KEYS]; /* hashes: a collision only rules out a key */
};

struct matcher {
    const struct schema *schema;
    size_t n_states;
    struct matcher_state states[MATCHER_MAX_STATES];
};

void matcher_start(struct matcher *matcher, const struct schema *schema);
void matcher_copy(struct matcher *to, const struct matcher *from);
/* False if no state allows the byte. */
bool matcher_step(const struct matcher *from, char byte, struct matcher *to);
/* Whether the text so far is a whole value, and whether nothing can follow it: 1 may go on to 12. */
bool matcher_may_end(const struct matcher *matcher);
bool matcher_has_ended(const struct matcher *matcher);
/* Whether no byte but this one can come next. */
bool matcher_is_forced(const struct matcher *matcher, char byte, struct matcher *spare);
/* Drops the states that are inside a literal: the one just matched is not the start of a longer one. */
void matcher_end_literal(struct matcher *matcher);

/* For shortest.c, which has to agree with the matcher. */

/* From `edge` on, the next of the node's literals or keys that a state can still turn out to be. */
const struct schema_edge *state_next_candidate(const struct matcher_state *state, const struct schema *schema,
                                               const struct schema_edge *edge);
uint32_t state_hash_key(uint32_t hash, char byte);
bool state_is_key_taken(const struct matcher_state *state, const struct schema *schema, uint32_t hash);
/* Whether an object has a required property from this one on. */
bool state_lacks_required(const struct schema *schema, const struct level *level);

#endif
