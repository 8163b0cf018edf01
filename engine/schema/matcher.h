/* Follows a JSON text byte by byte, in all the ways that a schema may still be read. White space is free, and
 * declared keys come in any order; other keys come once the required ones are there. */
#ifndef SLM_SCHEMA_MATCHER_H
#define SLM_SCHEMA_MATCHER_H

#include "schema/lexer.h"

/* States beyond these are dropped, which can rule out a valid text but never lets an invalid one in. */
#define MATCHER_MAX_STATES (SCHEMA_MAX_ALTERNATIVES + 16)
#define MATCHER_MAX_KEY_WORDS 96

enum matcher_mode {
    MODE_VALUE,  /* before a value of the union `node` */
    MODE_OPENED, /* after a bracket or a brace */
    MODE_AFTER,  /* after a value; at depth 0 that is the end */
    MODE_MEMBER, /* before a key */
    MODE_KEY_ENDED,
    MODE_LITERAL,
    MODE_STRING,
    MODE_NUMBER,
    MODE_KEY, /* in a declared one */
    MODE_ADDITIONAL_KEY,
};

/* As bits, the modes in which white space means nothing. */
#define MODES_BETWEEN ((1 << MODE_LITERAL) - 1)

/* An object or array that is open. */
struct level {
    uint16_t node, first_key;
    uint32_t count; /* members begun */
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
    /* For each open object, a bit per declared key that it has, and then a hash of each other key. A
     * collision only rules out a key. An array with uniqueItems has a bit per literal. */
    uint32_t keys[MATCHER_MAX_KEY_WORDS];
};

struct matcher {
    const struct schema *schema;
    char last_byte;
    bool is_guiding; /* the model's own token was refused, so allow only the plain ways to go on */
    size_t n_states;
    struct matcher_state states[MATCHER_MAX_STATES];
};

static inline bool json_is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

void matcher_start(struct matcher *matcher, const struct schema *schema);
void matcher_copy(struct matcher *to, const struct matcher *from);
/* False if no state allows the byte. */
bool matcher_step(const struct matcher *from, char byte, struct matcher *to);
/* Whether the text so far is a whole value, and whether nothing can follow it: 1 may go on to 12. */
bool matcher_may_end(const struct matcher *matcher);
bool matcher_has_ended(const struct matcher *matcher);
/* Whether the state is in an array with uniqueItems that has this one of its literals already. */
bool matcher_is_literal_taken(const struct schema *schema, const struct matcher_state *state, size_t literal);
/* A bit for each mode that some state is in. */
unsigned matcher_modes(const struct matcher *matcher);
/* The byte to write next without asking the model, or -1 where it has a choice that can change the value. */
int matcher_forced_byte(const struct matcher *matcher);
/* The literal or number just matched is not the start of a longer one. False if it cannot end here. */
bool matcher_end_scalar(struct matcher *matcher);
/* Whether the text is in a string that has reached its maxLength. */
bool matcher_is_string_full(const struct matcher *matcher);
/* Whether it is after the last item that a list may have. */
bool matcher_is_list_full(const struct matcher *matcher);
/* Whether it is in a string that has a pattern or a format, however it is read but as a literal. */
bool matcher_is_in_pattern(const struct matcher *matcher);
/* The bits of respelt_format that the open string may have; 0 if it may also be any other string. */
unsigned matcher_respelt_formats(const struct matcher *matcher);
/* The characters of the string that is open, or 0. */
size_t matcher_string_length(const struct matcher *matcher);
/* Leaves a string under a pattern only the room that its shortest end takes. */
void matcher_shorten_pattern(struct matcher *matcher);
/* Makes the free text that is open full. False if there is none, or it is shorter than it must be. */
bool matcher_fill_text(struct matcher *matcher);
/* Goes back to the last whole character of free text. False, leaving the matcher spoilt, if there is none. */
bool matcher_drop_partial_character(struct matcher *matcher);

#endif
