/* JSON Schema ignores a keyword that it does not know, so a misspelt one would lift a bound in silence. */
#ifndef SLMD_REQUEST_MISSPELT_H
#define SLMD_REQUEST_MISSPELT_H

#include "daemon/request/parse.h"

/* Warns of each unknown keyword in a schema, which may be NULL or malformed. */
void misspelt_warn(const json_t *schema, struct warnings *warnings);

#endif
