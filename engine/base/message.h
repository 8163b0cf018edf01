/* One turn of a chat. */
#ifndef SLM_BASE_MESSAGE_H
#define SLM_BASE_MESSAGE_H

#include <stddef.h>

enum role { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL };

struct message {
    enum role role;
    const char *text; /* UTF-8; needs no terminator */
    size_t n_bytes;
};

#endif
