/* Checking the tools of a request, and the calls and results in its messages. */
#ifndef SLM_TEXT_TOOLSET_H
#define SLM_TEXT_TOOLSET_H

#include <stdbool.h>

#include "base/error.h"
#include "base/message.h"

/* All but the keywords of the schemas, which are checked as they are compiled. Fails with ERR_INVALID. */
int toolset_check(const struct toolset *tools, const struct message *messages, size_t n_messages,
                  struct error *err);
bool tool_is_name_byte(char byte);

#endif
